// Filters over sequences and dicts, but for those that compare items.
#include "format/jinja/render.h"
#include "format/jinja/unicode.h"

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
        ow_jinja_print(run, ow_jinja_follow(run, ow_jinja_at(run, items, i), call->at[1], jinja_absent()));
    }
    return ow_jinja_take(run, start);
}

static jinja_value items_of_dict(jinja_run *run, const jinja_call *call) {
    jinja_builder pairs = {0};
    if (call->self.kind != JINJA_UNDEFINED)
        pairs = ow_jinja_collect(run, ow_jinja_view(run, call->self, JINJA_ITEMS));
    return jinja_generator(run, &pairs);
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
            items.items[i] = ow_jinja_follow(run, items.items[i], path, fallback);
    } else if (items.count > 0) {
        jinja_arguments rest;
        const jinja_builtin *filter = named_by_argument(run, call, 0, false, &rest);
        for (size_t i = 0; i < items.count; i++)
            items.items[i] = ow_jinja_apply(run, filter, items.items[i], &rest);
    }
    return jinja_generator(run, &items);
}

enum { REJECT = 0, SELECT = 1, BY_ATTRIBUTE = 2 };

static jinja_value select_or_reject(jinja_run *run, const jinja_call *call) {
    jinja_builder kept = {0};
    if (!ow_jinja_truth(call->self))
        return jinja_generator(run, &kept);
    jinja_value items = ow_jinja_iterate(run, call->self), positional = call->arguments->positional;
    size_t paths = (call->variant & BY_ATTRIBUTE) != 0;
    if (positional.length < paths)
        ow_jinja_refuse(run, "'selectattr' and 'rejectattr' need the name of an attribute");
    jinja_arguments rest;
    const jinja_builtin *test =
        positional.length > paths && items.length > 0 ? named_by_argument(run, call, paths, true, &rest) : NULL;
    for (size_t i = 0; i < items.length; i++) {
        jinja_value item = ow_jinja_at(run, items, i);
        jinja_value tested = paths ? ow_jinja_follow(run, item, positional.items[0], jinja_absent()) : item;
        if (ow_jinja_truth(test ? ow_jinja_apply(run, test, tested, &rest) : tested) == (call->variant & SELECT))
            ow_jinja_push(run, &kept, item);
    }
    return jinja_generator(run, &kept);
}

static jinja_value sum(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->self), total = jinja_or(call->at[1], jinja_int(0));
    for (size_t i = 0; i < items.length; i++)
        total = ow_jinja_arithmetic(run, JINJA_ADD, total,
                                    ow_jinja_follow(run, ow_jinja_at(run, items, i), call->at[0], jinja_absent()));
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
    return jinja_generator(run, &rows);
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
    return jinja_generator(run, &rows);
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
    {"sum", sum, 0, 0, {"attribute", "start"}},
    {"batch", batch, 0, 1, {"linecount", "fill_with"}},
    {"slice", slice, 0, 1, {"slices", "fill_with"}},
    {0},
};
