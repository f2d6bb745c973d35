// Filters over sequences and dicts. Those that are generators in Jinja work their items out at once, but the result
// is still a generator: always true, without a length, and good for one pass.
#include "format/jinja/parser.h"
#include "format/jinja/render.h"
#include "format/jinja/unicode.h"

static jinja_value generator(jinja_run *run, const jinja_builder *items) {
    return ow_jinja_new_cell(run, JINJA_GENERATOR, jinja_built(JINJA_LIST, items));
}

// Follows a path such as "function.name" or "rows.0". `fallback`, if given, stands in for what is undefined.
static jinja_value follow(jinja_run *run, jinja_value value, jinja_value path, jinja_value fallback) {
    for (bool more = jinja_is_given(path); more;) {
        jinja_value key = path;
        int64_t dot = path.kind == JINJA_STRING ? ow_jinja_find(run, path, jinja_text("."), 0) : -1;
        more = dot >= 0;
        if (more) {
            key = jinja_substring(path, 0, (size_t)dot);
            path = jinja_substring(path, (size_t)dot + 1, path.length);
        }
        if (key.kind == JINJA_STRING) {
            size_t end = 0;
            jinja_value index = ow_jinja_read_integer(key, &end, 10);
            jinja_spend(run, key.length / 4);
            key = end == key.length ? jinja_or(index, key) : key;
        }
        value = ow_jinja_item(run, value, key);
        if (value.kind == JINJA_UNDEFINED && jinja_is_given(fallback))
            value = fallback;
    }
    return value;
}

static jinja_value folded(jinja_run *run, jinja_value key, jinja_value case_sensitive) {
    return key.kind == JINJA_STRING && !ow_jinja_truth(case_sensitive) ? ow_jinja_change_case(run, key, JINJA_LOWER)
                                                                       : key;
}

static jinja_value key_of(jinja_run *run, jinja_value item, jinja_value path, jinja_value case_sensitive) {
    return folded(run, follow(run, item, path, jinja_absent()), case_sensitive);
}

static jinja_value length(jinja_run *run, const jinja_call *call) {
    jinja_value value = call->self;
    if (value.kind == JINJA_STRING)
        return jinja_int((int64_t)ow_jinja_count_codes(run, value));
    if (value.kind == JINJA_LOOP)
        return jinja_int((int64_t)ow_jinja_loop_length(value.loop));
    if (value.kind == JINJA_UNDEFINED)
        return jinja_int(0);
    if (value.kind < JINJA_LIST || value.kind > JINJA_DICT)
        ow_jinja_wrong_type(run, value, "something with a length");
    return jinja_int(value.length);
}

static jinja_value list(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self);
    if (items.kind == JINJA_LIST)
        return items;
    jinja_builder collected = ow_jinja_collect(run, items);
    return jinja_built(JINJA_LIST, &collected);
}

// The variant is the index: 0 or -1.
static jinja_value first_or_last(jinja_run *run, const jinja_call *call) {
    jinja_value value = call->self;
    if (value.kind == JINJA_STRING)
        return ow_jinja_item(run, call->variant < 0 ? value : jinja_string(value.text, value.length),
                             jinja_int(call->variant));
    if (value.kind == JINJA_GENERATOR && call->variant < 0)
        ow_jinja_wrong_type(run, value, "a list for 'last'");
    jinja_value items = ow_jinja_iterate(run, value);
    if (items.length == 0)
        return jinja_undefined(jinja_text(call->variant < 0 ? "last" : "first"));
    if (value.kind == JINJA_GENERATOR)
        value.cell->content = jinja_sequence(JINJA_LIST, items.items + 1, items.length - 1);
    return ow_jinja_at(run, items, call->variant < 0 ? items.length - 1 : 0);
}

static jinja_value reverse(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_STRING)
        return ow_jinja_reversed(run, call->self);
    jinja_value reversed = ow_jinja_reversed(run, list(run, call));
    return call->self.kind == JINJA_GENERATOR ? reversed : ow_jinja_new_cell(run, JINJA_GENERATOR, reversed);
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self), separator = ow_jinja_to_string(run, call->at[0]);
    size_t start = run->output->length;
    for (size_t i = 0; i < items.length; i++) {
        if (i > 0)
            jinja_write_string(run, separator);
        ow_jinja_print(run, follow(run, ow_jinja_at(run, items, i), call->at[1], jinja_absent()));
    }
    return ow_jinja_take(run, start);
}

static jinja_value items_of_dict(jinja_run *run, const jinja_call *call) {
    jinja_builder pairs = {0};
    if (call->self.kind != JINJA_UNDEFINED)
        pairs = ow_jinja_collect(run, ow_jinja_view(run, call->self, JINJA_ITEMS));
    return generator(run, &pairs);
}

// The filter or test that the argument at `index` names. *rest gets the arguments after it.
static const jinja_builtin *named_by_argument(jinja_run *run, const jinja_call *call, size_t index, bool is_test,
                                              jinja_arguments *rest) {
    *rest = *call->arguments;
    if (index >= rest->positional.length)
        ow_jinja_refuse(run, "'map' needs the name of a filter, or attribute=");
    jinja_value name = ow_jinja_need_string(run, rest->positional.items[index]);
    rest->positional.items += index + 1;
    rest->positional.length -= (uint32_t)index + 1;
    const jinja_builtin *builtin = is_test ? ow_jinja_find_test(run, name) : ow_jinja_find_filter(run, name);
    if (!builtin)
        ow_jinja_refuse_unknown(run, is_test ? "test" : "filter", name);
    return builtin;
}

static jinja_value map(jinja_run *run, const jinja_call *call) {
    jinja_builder items = {0};
    if (ow_jinja_truth(call->self))
        items = ow_jinja_collect(run, call->self);
    jinja_value keywords = call->arguments->keywords, path = ow_jinja_lookup(run, keywords, jinja_text("attribute"));
    if (call->arguments->positional.length == 0 && path.kind != JINJA_ABSENT) {
        jinja_value fallback = ow_jinja_lookup(run, keywords, jinja_text("default"));
        if (keywords.length > 1U + (fallback.kind != JINJA_ABSENT))
            ow_jinja_refuse(run, "'map' takes only default= beside attribute=");
        for (size_t i = 0; i < items.count; i++)
            items.items[i] = follow(run, items.items[i], path, fallback);
    } else if (items.count > 0) {
        jinja_arguments rest;
        const jinja_builtin *filter = named_by_argument(run, call, 0, false, &rest);
        for (size_t i = 0; i < items.count; i++)
            items.items[i] = ow_jinja_apply(run, filter, items.items[i], &rest);
    }
    return generator(run, &items);
}

enum { REJECT = 0, SELECT = 1, BY_ATTRIBUTE = 2 };

static jinja_value select_or_reject(jinja_run *run, const jinja_call *call) {
    jinja_builder kept = {0};
    if (!ow_jinja_truth(call->self))
        return generator(run, &kept);
    jinja_value items = ow_jinja_iterate(run, call->self), positional = call->arguments->positional;
    size_t paths = (call->variant & BY_ATTRIBUTE) != 0;
    if (positional.length < paths)
        ow_jinja_refuse(run, "'selectattr' and 'rejectattr' need the name of an attribute");
    jinja_arguments rest;
    const jinja_builtin *test =
        positional.length > paths && items.length > 0 ? named_by_argument(run, call, paths, true, &rest) : NULL;
    for (size_t i = 0; i < items.length; i++) {
        jinja_value item = ow_jinja_at(run, items, i);
        jinja_value tested = paths ? follow(run, item, positional.items[0], jinja_absent()) : item;
        if (ow_jinja_truth(test ? ow_jinja_apply(run, test, tested, &rest) : tested) == (call->variant & SELECT))
            ow_jinja_push(run, &kept, item);
    }
    return generator(run, &kept);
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
        ow_jinja_push(run, &pairs, folded(run, follow(run, item, call->at[0], call->at[1]), call->at[2]));
        ow_jinja_push(run, &pairs, item);
    }
    jinja_value sorted = sorted_items(run, &pairs, false);
    for (size_t start = 0, end = 1; 2 * start < pairs.count; end++) {
        if (2 * end < pairs.count && ow_jinja_equal(run, pairs.items[2 * start], pairs.items[2 * end]))
            continue;
        jinja_value group = ow_jinja_pair(run, follow(run, sorted.items[start], call->at[0], call->at[1]),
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
    return generator(run, &kept);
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

static jinja_value sum(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self), total = jinja_or(call->at[1], jinja_int(0));
    for (size_t i = 0; i < items.length; i++)
        total = ow_jinja_arithmetic(run, JINJA_ADD, total,
                                    follow(run, ow_jinja_at(run, items, i), call->at[0], jinja_absent()));
    return total;
}

static size_t need_positive(jinja_run *run, jinja_value value) {
    if (ow_jinja_need_integer(run, value) < 1)
        ow_jinja_refuse(run, "'batch' and 'slice' need a count of at least 1");
    return (size_t)value.integer;
}

// Items [start, end) as a list, filled up to `size` if a filler is given.
static jinja_value filled_row(jinja_run *run, jinja_value items, size_t start, size_t end, size_t size,
                              jinja_value filler) {
    jinja_builder row = {0};
    for (size_t i = start; i < end; i++)
        ow_jinja_push(run, &row, ow_jinja_at(run, items, i));
    while (jinja_is_given(filler) && row.count < size)
        ow_jinja_push(run, &row, filler);
    return jinja_built(JINJA_LIST, &row);
}

static jinja_value batch(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self);
    size_t size = need_positive(run, call->at[0]);
    jinja_builder rows = {0};
    for (size_t start = 0; start < items.length; start += size)
        ow_jinja_push(run, &rows, filled_row(run, items, start, OW_MIN(start + size, items.length), size, call->at[1]));
    return generator(run, &rows);
}

static jinja_value slice(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self);
    size_t count = need_positive(run, call->at[0]), size = items.length / count, longer = items.length % count;
    jinja_builder rows = {0};
    for (size_t row = 0, start = 0; row < count; row++) {
        size_t end = start + size + (row < longer);
        ow_jinja_push(run, &rows, filled_row(run, items, start, end, size + 1, call->at[1]));
        start = end;
    }
    return generator(run, &rows);
}

const jinja_builtin ow_jinja_sequence_filters[] = {
    {"length", length},
    {"count", length},
    {"list", list},
    {"first", first_or_last, 0},
    {"last", first_or_last, -1},
    {"reverse", reverse},
    {"join", join, 0, 0, {"d", "attribute"}},
    {"items", items_of_dict},
    {"map", map, 0, JINJA_ANY_ARGUMENTS},
    {"select", select_or_reject, SELECT, JINJA_ANY_ARGUMENTS},
    {"reject", select_or_reject, REJECT, JINJA_ANY_ARGUMENTS},
    {"selectattr", select_or_reject, SELECT | BY_ATTRIBUTE, JINJA_ANY_ARGUMENTS},
    {"rejectattr", select_or_reject, REJECT | BY_ATTRIBUTE, JINJA_ANY_ARGUMENTS},
    {"sort", sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", sort_dict, 0, 0, {"case_sensitive", "by", "reverse"}},
    {"groupby", group_by, 0, 1, {"attribute", "default", "case_sensitive"}},
    {"unique", unique, 0, 0, {"case_sensitive", "attribute"}},
    {"min", extreme, JINJA_LESS, 0, {"case_sensitive", "attribute"}},
    {"max", extreme, JINJA_GREATER, 0, {"case_sensitive", "attribute"}},
    {"sum", sum, 0, 0, {"attribute", "start"}},
    {"batch", batch, 0, 1, {"linecount", "fill_with"}},
    {"slice", slice, 0, 1, {"slices", "fill_with"}},
    {0},
};
