// The methods of dicts, sequences, loops and cyclers, and the two that strings share with sequences.
#include "format/jinja/render.h"
#include "format/jinja/unicode.h"

static jinja_value get(jinja_run *run, const jinja_call *call) {
    return jinja_or(ow_jinja_lookup(run, call->self, call->at[0]), jinja_or(call->at[1], jinja_none()));
}

static jinja_value view(jinja_run *run, const jinja_call *call) {
    return ow_jinja_view(run, call->self, (jinja_flavor)call->variant);
}

static jinja_value copy(jinja_run *run, const jinja_call *call) {
    (void)run;
    return call->self;
}

static jinja_value index_of(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_STRING)
        return ow_jinja_string_index(run, call);
    jinja_value window = ow_jinja_window(run, call);
    int64_t start = jinja_integer_or(run, call->at[1], 0);
    if (start < 0)
        start = OW_MAX(start + call->self.length, 0);
    for (size_t i = 0; i < window.length; i++)
        if (ow_jinja_equal(run, ow_jinja_at(run, window, i), call->at[0]))
            return jinja_int(start + (int64_t)i);
    ow_jinja_refuse(run, "'index' does not find the value in the %s", ow_jinja_type_name(call->self));
}

static jinja_value count(jinja_run *run, const jinja_call *call) {
    jinja_value window = ow_jinja_window(run, call), wanted = call->at[0];
    int64_t total = 0;
    if (window.kind != JINJA_STRING) {
        for (size_t i = 0; i < window.length; i++)
            total += ow_jinja_equal(run, ow_jinja_at(run, window, i), wanted);
    } else if (ow_jinja_need_string(run, wanted).length == 0) {
        total = (int64_t)ow_jinja_count_codes(run, window) + 1;
    } else {
        for (int64_t at = 0; (at = ow_jinja_find(run, window, wanted, (size_t)at)) >= 0; at += wanted.length)
            total++;
    }
    return jinja_int(total);
}

static jinja_value cycle(jinja_run *run, const jinja_call *call) {
    jinja_value choices = call->arguments->positional;
    if (choices.length == 0)
        ow_jinja_refuse(run, "loop.cycle needs something to cycle through");
    return choices.items[call->self.loop->index % choices.length];
}

static jinja_value changed(jinja_run *run, const jinja_call *call) {
    jinja_loop *loop = call->self.loop;
    if (ow_jinja_equal(run, loop->last_changed, call->arguments->positional))
        return jinja_bool(false);
    jinja_builder values = ow_jinja_collect(run, call->arguments->positional);
    loop->last_changed = jinja_built(JINJA_TUPLE, &values);
    return jinja_bool(true);
}

static jinja_value next(jinja_run *run, const jinja_call *call) {
    jinja_cell *cycler = call->self.cell;
    jinja_value current = ow_jinja_at(run, cycler->content, cycler->position);
    cycler->position = (cycler->position + 1) % cycler->content.length;
    return current;
}

static jinja_value reset(jinja_run *run, const jinja_call *call) {
    (void)run;
    call->self.cell->position = 0;
    return jinja_none();
}

enum {
    DICT = 1U << JINJA_DICT,
    LIST = 1U << JINJA_LIST,
    SEQUENCE = LIST | 1U << JINJA_TUPLE | 1U << JINJA_RANGE | 1U << JINJA_STRING,
    LOOP = 1U << JINJA_LOOP,
    CYCLER = 1U << JINJA_CYCLER,
};

const jinja_builtin ow_jinja_object_methods[] = {
    {"get", get, 0, 1, {"key", "default"}, DICT},
    {"keys", view, JINJA_KEYS, 0, {0}, DICT},
    {"values", view, JINJA_VALUES, 0, {0}, DICT},
    {"items", view, JINJA_ITEMS, 0, {0}, DICT},
    {"copy", copy, 0, 0, {0}, DICT | LIST},
    {"index", index_of, JINJA_LEFT, 1, {"value", "start", "end"}, SEQUENCE},
    {"count", count, 0, 1, {"value", "start", "end"}, SEQUENCE},
    {"cycle", cycle, 0, JINJA_ANY_ARGUMENTS, {0}, LOOP},
    {"changed", changed, 0, JINJA_ANY_ARGUMENTS, {0}, LOOP},
    {"next", next, 0, 0, {0}, CYCLER},
    {"reset", reset, 0, 0, {0}, CYCLER},
    {"append", .owners = LIST},
    {"extend", .owners = LIST},
    {"insert", .owners = LIST},
    {"remove", .owners = LIST},
    {"reverse", .owners = LIST},
    {"sort", .owners = LIST},
    {"clear", .owners = DICT | LIST},
    {"pop", .owners = DICT | LIST},
    {"popitem", .owners = DICT},
    {"setdefault", .owners = DICT},
    {"update", .owners = DICT},
    {0},
};
