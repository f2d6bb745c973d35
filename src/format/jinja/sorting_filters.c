// Filters that compare items by a key: an item itself or a path into it, in lower case unless the template says.
#include "format/jinja/builtin.h"
#include "format/jinja/unicode.h"

static jinja_value folded(jinja_run *run, jinja_value key, jinja_value case_sensitive) {
    return key.kind == JINJA_STRING && !ow_jinja_truth(case_sensitive) ? ow_jinja_change_case(run, key, JINJA_LOWER)
                                                                       : key;
}

static jinja_value key_of(jinja_run *run, jinja_value item, jinja_value path, jinja_value case_sensitive) {
    return folded(run, ow_jinja_follow(run, item, path, jinja_absent()), case_sensitive);
}

// `pairs` holds a key and an item in turn. Returns the items in the order of their keys.
static jinja_value sorted_items(jinja_run *run, const jinja_builder *pairs, bool reverse) {
    size_t count = pairs->count / 2;
    ow_jinja_sort_pairs(run, pairs->items, count, reverse);
    jinja_builder items = ow_jinja_collect(run, ow_jinja_view(run, jinja_built(JINJA_DICT, pairs), JINJA_VALUES));
    return jinja_built(JINJA_LIST, &items);
}

// A list with a key for each of the paths, which commas separate.
static jinja_value sort_key(jinja_run *run, jinja_value item, jinja_value paths, jinja_value case_sensitive) {
    jinja_builder keys = {0};
    for (int64_t comma; paths.kind == JINJA_STRING && (comma = ow_jinja_find(run, paths, jinja_text(","), 0)) >= 0;) {
        ow_jinja_push(run, &keys, key_of(run, item, jinja_substring(paths, 0, (size_t)comma), case_sensitive));
        paths = jinja_substring(paths, (size_t)comma + 1, paths.length);
    }
    ow_jinja_push(run, &keys, key_of(run, item, paths, case_sensitive));
    return jinja_built(JINJA_LIST, &keys);
}

static jinja_value sort(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self);
    jinja_builder pairs = {0};
    for (size_t i = 0; i < items.length; i++) {
        jinja_value item = ow_jinja_at(run, items, i);
        ow_jinja_push(run, &pairs, sort_key(run, item, call->at[2], call->at[1]));
        ow_jinja_push(run, &pairs, item);
    }
    return sorted_items(run, &pairs, ow_jinja_truth(call->at[0]));
}

static jinja_value sort_dict(jinja_run *run, const jinja_call *call) {
    jinja_value by = ow_jinja_need_string(run, jinja_or(call->at[1], jinja_text("key")));
    if (!jinja_spells(by, "key") && !jinja_spells(by, "value"))
        ow_jinja_refuse(run, "'dictsort' sorts by \"key\" or by \"value\"");
    const jinja_value *entries = ow_jinja_entries(run, call->self);
    jinja_builder pairs = {0};
    for (size_t i = 0; i < call->self.length; i++) {
        ow_jinja_push(run, &pairs, folded(run, entries[2 * i + jinja_spells(by, "value")], call->at[0]));
        ow_jinja_push(run, &pairs, jinja_sequence(JINJA_TUPLE, entries + 2 * i, 2));
    }
    return sorted_items(run, &pairs, ow_jinja_truth(call->at[2]));
}

static jinja_value group_by(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self);
    jinja_builder pairs = {0}, groups = {0};
    for (size_t i = 0; i < items.length; i++) {
        jinja_value item = ow_jinja_at(run, items, i);
        ow_jinja_push(run, &pairs, folded(run, ow_jinja_follow(run, item, call->at[0], call->at[1]), call->at[2]));
        ow_jinja_push(run, &pairs, item);
    }
    jinja_value sorted = sorted_items(run, &pairs, false);
    for (size_t start = 0, end = 1; 2 * start < pairs.count; end++) {
        if (2 * end < pairs.count && ow_jinja_equal(run, pairs.items[2 * start], pairs.items[2 * end]))
            continue;
        jinja_value group = ow_jinja_pair(run, ow_jinja_follow(run, sorted.items[start], call->at[0], call->at[1]),
                                          jinja_sequence(JINJA_LIST, sorted.items + start, end - start));
        group.flavor = JINJA_GROUP;
        ow_jinja_push(run, &groups, group);
        start = end;
    }
    return jinja_built(JINJA_LIST, &groups);
}

static jinja_value unique(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self);
    jinja_builder seen = {0}, kept = {0};
    for (size_t i = 0; i < items.length; i++) {
        jinja_value item = ow_jinja_at(run, items, i);
        ow_jinja_put(run, &seen, key_of(run, item, call->at[1], call->at[0]), item);
        if (seen.count > 2 * kept.count)
            ow_jinja_push(run, &kept, item);
    }
    return jinja_generator(run, &kept);
}

// The variant is the comparison that a better item passes.
static jinja_value extreme(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self);
    jinja_value best = jinja_undefined(jinja_text(call->variant == JINJA_LESS ? "min" : "max")), best_key = best;
    for (size_t i = 0; i < items.length; i++) {
        jinja_value item = ow_jinja_at(run, items, i), key = key_of(run, item, call->at[1], call->at[0]);
        if (i == 0 || ow_jinja_compare(run, (jinja_operator)call->variant, key, best_key)) {
            best = item;
            best_key = key;
        }
    }
    return best;
}

const jinja_builtin ow_jinja_sorting_filters[] = {
    {"sort", sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", sort_dict, 0, 0, {"case_sensitive", "by", "reverse"}},
    {"groupby", group_by, 0, 1, {"attribute", "default", "case_sensitive"}},
    {"unique", unique, 0, 0, {"case_sensitive", "attribute"}},
    {"min", extreme, JINJA_LESS, 0, {"case_sensitive", "attribute"}},
    {"max", extreme, JINJA_GREATER, 0, {"case_sensitive", "attribute"}},
    {0},
};
