// Making values, and reading what they hold.
#include "format/jinja/unicode.h"

static uint32_t checked_length(jinja_run *run, size_t length) {
    if (length > JINJA_MAX_OUTPUT)
        ow_jinja_refuse(run, "it is given a value of more than %d MiB", JINJA_MAX_OUTPUT >> 20);
    return (uint32_t)length;
}

jinja_value ow_jinja_from_json(jinja_run *run, const json_t *json) {
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        return (jinja_value){JINJA_DICT, JINJA_JSON, checked_length(run, json_object_size(json)), .json = json};
    case JSON_ARRAY:
        return (jinja_value){JINJA_LIST, JINJA_JSON, checked_length(run, json_array_size(json)), .json = json};
    case JSON_STRING:
        return jinja_string(json_string_value(json), checked_length(run, json_string_length(json)));
    case JSON_INTEGER:
        return jinja_int(json_integer_value(json));
    case JSON_REAL:
        return jinja_float(json_real_value(json));
    case JSON_NULL:
        return jinja_none();
    default:
        return jinja_bool(json_is_true(json));
    }
}

jinja_value ow_jinja_take(jinja_run *run, size_t start) {
    size_t length = run->output->length - start;
    if (length == 0)
        return jinja_text("");
    char *text = memcpy(ow_jinja_alloc(run, length, 1), run->output->data + start, length);
    ow_text_truncate(run->output, start);
    return jinja_string(text, length);
}

jinja_value ow_jinja_new_cell(jinja_run *run, jinja_kind kind, jinja_value content) {
    jinja_cell *cell = ow_jinja_alloc(run, 1, sizeof *cell);
    cell->content = content;
    return (jinja_value){.kind = (uint8_t)kind, .cell = cell};
}

jinja_value ow_jinja_pair(jinja_run *run, jinja_value first, jinja_value second) {
    jinja_value *items = ow_jinja_alloc(run, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return jinja_sequence(JINJA_TUPLE, items, 2);
}

void ow_jinja_push(jinja_run *run, jinja_builder *builder, jinja_value value) {
    if (builder->count == builder->capacity) {
        builder->capacity = OW_MAX(2 * builder->capacity, 4U);
        jinja_value *items = ow_jinja_alloc(run, builder->capacity, sizeof *items);
        if (builder->count > 0)
            memcpy(items, builder->items, builder->count * sizeof *items);
        builder->items = items;
    }
    builder->items[builder->count++] = value;
}

static void check_key(jinja_run *run, jinja_value key) {
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT)
        ow_jinja_refuse(run, "a %s cannot be the key of a dict", ow_jinja_type_name(key));
}

void ow_jinja_put(jinja_run *run, jinja_builder *builder, jinja_value key, jinja_value value) {
    check_key(run, key);
    for (size_t i = 0; i < builder->count; i += 2) {
        if (ow_jinja_equal(run, builder->items[i], key)) {
            builder->items[i + 1] = value;
            return;
        }
    }
    ow_jinja_push(run, builder, key);
    ow_jinja_push(run, builder, value);
}

const char *ow_jinja_type_name(jinja_value value) {
    static const char *const names[] = {
        [JINJA_ABSENT] = "nothing",      [JINJA_UNDEFINED] = "undefined", [JINJA_NONE] = "none",
        [JINJA_BOOL] = "boolean",        [JINJA_INT] = "integer",         [JINJA_FLOAT] = "float",
        [JINJA_STRING] = "string",       [JINJA_LIST] = "list",           [JINJA_TUPLE] = "tuple",
        [JINJA_RANGE] = "range",         [JINJA_VIEW] = "dict view",      [JINJA_DICT] = "dict",
        [JINJA_GENERATOR] = "generator", [JINJA_NAMESPACE] = "namespace", [JINJA_CYCLER] = "cycler",
        [JINJA_LOOP] = "loop",           [JINJA_MACRO] = "macro",         [JINJA_FUNCTION] = "function"};
    return names[value.kind];
}

void ow_jinja_wrong_type(jinja_run *run, jinja_value value, const char *wanted) {
    if (value.flavor == JINJA_UNSAFE)
        ow_jinja_refuse(run, "'%.*s' would change a value, which is not allowed; use a namespace", JINJA_QUOTE(value));
    if (value.kind == JINJA_UNDEFINED)
        ow_jinja_refuse(run, "'%.*s' is undefined", JINJA_QUOTE(value));
    ow_jinja_refuse(run, "expected %s, but got %s", wanted, ow_jinja_type_name(value));
}

jinja_value ow_jinja_need_string(jinja_run *run, jinja_value value) {
    if (value.kind != JINJA_STRING)
        ow_jinja_wrong_type(run, value, "a string");
    return value;
}

int64_t ow_jinja_need_integer(jinja_run *run, jinja_value value) {
    if (!jinja_is_integer(value))
        ow_jinja_wrong_type(run, value, "an integer");
    return value.integer;
}

double ow_jinja_need_real(jinja_run *run, jinja_value value) {
    if (!jinja_is_number(value))
        ow_jinja_wrong_type(run, value, "a number");
    return value.kind == JINJA_FLOAT ? value.real : (double)value.integer;
}

bool ow_jinja_truth(jinja_value value) {
    if (value.kind <= JINJA_NONE)
        return false;
    if (value.kind <= JINJA_INT)
        return value.integer != 0;
    if (value.kind == JINJA_FLOAT)
        return value.real != 0;
    return value.kind > JINJA_DICT || value.length > 0;
}

static jinja_value characters_of(jinja_run *run, jinja_value string) {
    jinja_builder characters = {.capacity = ow_jinja_count_codes(run, string)};
    characters.items = ow_jinja_alloc(run, characters.capacity, sizeof *characters.items);
    for (size_t start = 0, end = 0; start < string.length; start = end) {
        ow_jinja_next_code(string, &end);
        ow_jinja_push(run, &characters, jinja_string(string.text + start, end - start));
    }
    return jinja_built(JINJA_LIST, &characters);
}

jinja_value ow_jinja_iterate(jinja_run *run, jinja_value value) {
    if (jinja_is_indexed(value) || value.kind == JINJA_VIEW)
        return value;
    if (value.kind == JINJA_DICT)
        return ow_jinja_view(run, value, JINJA_KEYS);
    if (value.kind == JINJA_STRING)
        return characters_of(run, value);
    if (value.kind == JINJA_UNDEFINED)
        return jinja_sequence(JINJA_LIST, NULL, 0);
    if (value.kind != JINJA_GENERATOR)
        ow_jinja_wrong_type(run, value, "something to loop over");
    jinja_value left = value.cell->content;
    value.cell->content.length = 0;
    return left;
}

jinja_value ow_jinja_at(jinja_run *run, jinja_value sequence, size_t index) {
    jinja_spend(run, 1);
    if (sequence.flavor == JINJA_JSON)
        return ow_jinja_from_json(run, json_array_get(sequence.json, index));
    const jinja_value *items = sequence.items;
    if (sequence.kind == JINJA_RANGE)
        return jinja_int((int64_t)((uint64_t)items[0].integer + index * (uint64_t)items[2].integer));
    if (sequence.kind != JINJA_VIEW)
        return items[index];
    if (sequence.flavor == JINJA_ITEMS)
        return jinja_sequence(JINJA_TUPLE, items + 2 * index, 2);
    return items[2 * index + (sequence.flavor == JINJA_VALUES)];
}

jinja_builder ow_jinja_collect(jinja_run *run, jinja_value value) {
    jinja_value sequence = ow_jinja_iterate(run, value);
    jinja_value *items = ow_jinja_alloc(run, sequence.length, sizeof *items);
    for (size_t i = 0; i < sequence.length; i++)
        items[i] = ow_jinja_at(run, sequence, i);
    return (jinja_builder){items, sequence.length, sequence.length};
}

static const json_t *json_member(jinja_run *run, const json_t *object, jinja_value key) {
    jinja_spend(run, 1 + key.length / 8);
#if JANSSON_VERSION_HEX >= 0x020e00
    return json_object_getn(object, key.text, key.length);
#else
    size_t start = run->output->length;
    jinja_write_string(run, key);
    const json_t *member = memchr(key.text, 0, key.length) ? NULL : json_object_get(object, run->output->data + start);
    ow_text_truncate(run->output, start);
    return member;
#endif
}

jinja_value ow_jinja_lookup(jinja_run *run, jinja_value dict, jinja_value key) {
    check_key(run, key);
    if (dict.flavor == JINJA_JSON) {
        const json_t *member = key.kind == JINJA_STRING ? json_member(run, dict.json, key) : NULL;
        return member ? ow_jinja_from_json(run, member) : jinja_absent();
    }
    for (size_t i = 0; i < dict.length; i++)
        if (ow_jinja_equal(run, dict.items[2 * i], key))
            return dict.items[2 * i + 1];
    return jinja_absent();
}

const jinja_value *ow_jinja_entries(jinja_run *run, jinja_value dict) {
    if (dict.kind != JINJA_DICT)
        ow_jinja_wrong_type(run, dict, "a dict");
    if (dict.flavor != JINJA_JSON)
        return dict.items;
    jinja_value *entries = ow_jinja_alloc(run, dict.length, 2 * sizeof *entries), *next = entries;
    json_t *object = (json_t *)dict.json; // iterating changes nothing
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member)) {
        *next = jinja_text(json_object_iter_key(member));
        jinja_spend_bytes(run, next++->length);
        *next++ = ow_jinja_from_json(run, json_object_iter_value(member));
    }
    return entries;
}

jinja_value ow_jinja_view(jinja_run *run, jinja_value dict, jinja_flavor shown) {
    return (jinja_value){JINJA_VIEW, (uint8_t)shown, dict.length, .items = ow_jinja_entries(run, dict)};
}
