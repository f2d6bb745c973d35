// Attributes, items and slices. What is not there is undefined; only reaching into something undefined is an error.
#include "format/jinja/parser.h"
#include "format/jinja/render.h"
#include "format/jinja/unicode.h"

// What Python would find with getattr, or absent.
static jinja_value own_attribute(jinja_run *run, jinja_value value, jinja_value name, const jinja_builtin *method) {
    if (method && (method->owners & 1U << value.kind)) {
        if (method->function)
            return ow_jinja_new_function(run, method, value);
        jinja_value forbidden = jinja_undefined(name);
        forbidden.flavor = JINJA_UNSAFE;
        return forbidden;
    }
    if (value.kind == JINJA_NAMESPACE) // the sandbox hides private names
        return name.length > 0 && name.text[0] == '_' ? jinja_absent()
                                                      : ow_jinja_lookup(run, value.cell->content, name);
    if (value.kind == JINJA_LOOP)
        return ow_jinja_loop_attribute(value.loop, name);
    if (value.kind == JINJA_CYCLER && jinja_spells(name, "current"))
        return value.cell->content.items[value.cell->position];
    if (value.kind == JINJA_MACRO && jinja_spells(name, "name"))
        return value.macro->node->value;
    if (value.kind == JINJA_TUPLE && value.flavor == JINJA_GROUP &&
        (jinja_spells(name, "grouper") || jinja_spells(name, "list")))
        return value.items[jinja_spells(name, "list")];
    return jinja_absent();
}

jinja_value ow_jinja_attribute(jinja_run *run, jinja_value value, jinja_value name, const jinja_builtin *method) {
    if (value.kind == JINJA_UNDEFINED)
        ow_jinja_wrong_type(run, value, "a value");
    jinja_value found = own_attribute(run, value, name, method);
    if (found.kind == JINJA_ABSENT && value.kind == JINJA_DICT)
        found = ow_jinja_lookup(run, value, name);
    return jinja_or(found, jinja_undefined(name));
}

static jinja_value character_at(jinja_run *run, jinja_value string, int64_t index) {
    size_t start = ow_jinja_code_offset(run, string, index), end = start;
    if (start == string.length || (index < -1 && start == 0 && ow_jinja_code_offset(run, string, index + 1) == 0))
        return jinja_absent();
    ow_jinja_next_code(string, &end);
    return jinja_substring(string, start, end);
}

jinja_value ow_jinja_item(jinja_run *run, jinja_value value, jinja_value key) {
    if (value.kind == JINJA_UNDEFINED)
        ow_jinja_wrong_type(run, value, "a value");
    jinja_value found = jinja_absent();
    if (value.kind == JINJA_DICT && key.kind != JINJA_LIST && key.kind != JINJA_DICT) {
        found = ow_jinja_lookup(run, value, key);
    } else if (value.kind == JINJA_STRING && jinja_is_integer(key)) {
        found = character_at(run, value, key.integer);
    } else if (jinja_is_indexed(value) && jinja_is_integer(key)) {
        int64_t index = key.integer < 0 ? key.integer + value.length : key.integer;
        if (index >= 0 && index < value.length)
            found = ow_jinja_at(run, value, (size_t)index);
    }
    if (found.kind != JINJA_ABSENT)
        return found;
    if (key.kind != JINJA_STRING)
        return jinja_undefined(jinja_text("an item that was asked for"));
    return jinja_or(own_attribute(run, value, key, ow_jinja_find_method(run, key)), jinja_undefined(key));
}

jinja_value ow_jinja_follow(jinja_run *run, jinja_value value, jinja_value path, jinja_value fallback) {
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

static int64_t clamp_bound(jinja_value bound, int64_t length, int64_t step, bool is_start) {
    int64_t lowest = step < 0 ? -1 : 0, highest = length + lowest;
    if (bound.kind == JINJA_NONE)
        return is_start == (step > 0) ? lowest : highest;
    int64_t index = bound.integer < 0 ? bound.integer + length : bound.integer;
    return OW_MAX(lowest, OW_MIN(index, highest));
}

static jinja_value slice_range(jinja_run *run, jinja_value range, int64_t start, int64_t stop, int64_t step) {
    jinja_value *bounds = ow_jinja_alloc(run, 3, sizeof *bounds);
    bounds[0] = ow_jinja_at(run, range, (size_t)start);
    bounds[1] = ow_jinja_at(run, range, (size_t)stop);
    bounds[2] = ow_jinja_arithmetic(run, JINJA_MULTIPLY, range.items[2], jinja_int(step));
    range.items = bounds;
    return range;
}

static jinja_value slice_sequence(jinja_run *run, jinja_value sequence, const jinja_value bounds[3], int64_t step) {
    int64_t start = clamp_bound(bounds[0], sequence.length, step, true);
    int64_t stop = clamp_bound(bounds[1], sequence.length, step, false);
    int64_t span = step > 0 ? stop - start : start - stop;
    size_t count = span > 0 ? (size_t)((span - 1) / (step > 0 ? step : -step) + 1) : 0;
    if (sequence.kind == JINJA_RANGE)
        return jinja_sequence(JINJA_RANGE, slice_range(run, sequence, start, stop, step).items, count);
    if (step == 1 && count > 0 && sequence.flavor != JINJA_JSON)
        return jinja_sequence(sequence.kind, sequence.items + start, count);
    jinja_value *items = ow_jinja_alloc(run, count, sizeof *items);
    for (size_t i = 0; i < count; i++)
        items[i] = ow_jinja_at(run, sequence, (size_t)(start + (int64_t)i * step));
    return jinja_sequence(sequence.kind, items, count);
}

static jinja_value slice_string(jinja_run *run, jinja_value string, const jinja_value bounds[3], int64_t step) {
    if (step == 1) {
        size_t start = bounds[0].kind == JINJA_NONE ? 0 : ow_jinja_code_offset(run, string, bounds[0].integer);
        size_t end =
            bounds[1].kind == JINJA_NONE ? string.length : ow_jinja_code_offset(run, string, bounds[1].integer);
        return jinja_substring(string, start, OW_MAX(start, end));
    }
    jinja_value characters = slice_sequence(run, ow_jinja_iterate(run, string), bounds, step);
    size_t start = run->output->length;
    for (size_t i = 0; i < characters.length; i++)
        jinja_write_string(run, characters.items[i]);
    return jinja_derived(ow_jinja_take(run, start), string);
}

jinja_value ow_jinja_slice(jinja_run *run, jinja_value value, const jinja_value bounds[3]) {
    if (value.kind != JINJA_STRING && !jinja_is_indexed(value))
        ow_jinja_wrong_type(run, value, "a string or a list to slice");
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != JINJA_NONE)
            ow_jinja_need_integer(run, bounds[i]);
    int64_t step = bounds[2].kind == JINJA_NONE ? 1 : OW_MAX(bounds[2].integer, -INT64_MAX);
    if (step == 0)
        ow_jinja_refuse(run, "the step of a slice cannot be zero");
    return value.kind == JINJA_STRING ? slice_string(run, value, bounds, step)
                                      : slice_sequence(run, value, bounds, step);
}

jinja_value ow_jinja_reversed(jinja_run *run, jinja_value value) {
    return ow_jinja_slice(run, value, (jinja_value[]){jinja_none(), jinja_none(), jinja_int(-1)});
}
