// Values, which behave as Python's do. They are immutable (but for namespaces, generators and loops) and are passed
// by copy. Strings, lists and dicts that come from JSON are read in place.
#pragma once

#include "format/jinja/run.h"

typedef enum {
    JINJA_ABSENT, // no value at all: an argument that was not given, a key that was not found
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW, // of a dict's keys, values or items
    JINJA_DICT,
    JINJA_GENERATOR,
    JINJA_NAMESPACE,
    JINJA_CYCLER,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

typedef enum {
    JINJA_PLAIN,
    JINJA_JSON,   // a list or dict held in `json`
    JINJA_MARKUP, // a string marked safe, which escapes what is added to it
    JINJA_UNSAFE, // undefined, because it names a method that would change a value
    JINJA_GROUP,  // a pair from groupby, whose halves have names
    JINJA_KEYS,   // this and the next two: what a view shows
    JINJA_VALUES,
    JINJA_ITEMS,
} jinja_flavor;

typedef struct jinja_value {
    uint8_t kind, flavor;
    uint32_t length; // bytes of a string, items of a sequence, pairs of a dict
    union {
        int64_t integer; // also a bool
        double real;
        const char *text;                // UTF-8 with no NUL after it; for undefined, the name that was missing
        const struct jinja_value *items; // a dict alternates keys and values; a range has start, stop and step
        const json_t *json;
        struct jinja_cell *cell; // generator, namespace, cycler
        struct jinja_loop *loop;
        const struct jinja_macro *macro;
        const struct jinja_function *function;
    };
} jinja_value;

// What may change: the items that a generator has left, a namespace's dict, a cycler's items and its place in them.
typedef struct jinja_cell {
    jinja_value content;
    uint32_t position;
} jinja_cell;

// Grows into a sequence or a dict. A zeroed one is empty.
typedef struct {
    jinja_value *items;
    size_t count, capacity;
} jinja_builder;

static inline jinja_value jinja_absent(void) {
    return (jinja_value){.kind = JINJA_ABSENT};
}

static inline jinja_value jinja_none(void) {
    return (jinja_value){.kind = JINJA_NONE};
}

static inline jinja_value jinja_bool(bool truth) {
    return (jinja_value){.kind = JINJA_BOOL, .integer = truth};
}

static inline jinja_value jinja_int(int64_t integer) {
    return (jinja_value){.kind = JINJA_INT, .integer = integer};
}

static inline jinja_value jinja_float(double real) {
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

static inline jinja_value jinja_string(const char *text, size_t length) {
    return (jinja_value){.kind = JINJA_STRING, .length = (uint32_t)length, .text = text};
}

static inline jinja_value jinja_text(const char *text) {
    return jinja_string(text, strlen(text));
}

// Bytes [start, end), still markup if the whole was.
static inline jinja_value jinja_substring(jinja_value string, size_t start, size_t end) {
    string.text += start;
    string.length = (uint32_t)(end - start);
    return string;
}

// A string made from `source`, which is markup if that was.
static inline jinja_value jinja_derived(jinja_value string, jinja_value source) {
    string.flavor = source.flavor;
    return string;
}

static inline jinja_value jinja_undefined(jinja_value name) {
    name.kind = JINJA_UNDEFINED;
    name.flavor = JINJA_PLAIN;
    return name;
}

static inline jinja_value jinja_sequence(jinja_kind kind, const jinja_value *items, size_t count) {
    return (jinja_value){.kind = (uint8_t)kind, .length = (uint32_t)count, .items = items};
}

static inline jinja_value jinja_built(jinja_kind kind, const jinja_builder *builder) {
    return jinja_sequence(kind, builder->items, kind == JINJA_DICT ? builder->count / 2 : builder->count);
}

static inline bool jinja_is_integer(jinja_value value) {
    return value.kind == JINJA_INT || value.kind == JINJA_BOOL;
}

static inline bool jinja_is_number(jinja_value value) {
    return jinja_is_integer(value) || value.kind == JINJA_FLOAT;
}

// A list, tuple or range.
static inline bool jinja_is_indexed(jinja_value value) {
    return value.kind >= JINJA_LIST && value.kind <= JINJA_RANGE;
}

// For an optional argument whose default is None.
static inline bool jinja_is_given(jinja_value value) {
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

static inline jinja_value jinja_or(jinja_value value, jinja_value if_absent) {
    return value.kind == JINJA_ABSENT ? if_absent : value;
}

static inline bool jinja_same_text(jinja_value first, jinja_value second) {
    return first.length == second.length && memcmp(first.text, second.text, first.length) == 0;
}

static inline bool jinja_spells(jinja_value string, const char *word) {
    return jinja_same_text(string, jinja_text(word));
}

static inline void jinja_write_string(jinja_run *run, jinja_value string) {
    ow_jinja_write(run, string.text, string.length);
}

// The arguments of a "%.*s" that quotes a string in a message.
#define JINJA_QUOTE(string) (int)OW_MIN((string).length, 200U), (string).text

// ---- value.c ----

jinja_value ow_jinja_from_json(jinja_run *run, const json_t *json);
// Removes what was written from `start` on, and returns it as a string.
jinja_value ow_jinja_take(jinja_run *run, size_t start);
jinja_value ow_jinja_new_cell(jinja_run *run, jinja_kind kind, jinja_value content);
jinja_value ow_jinja_pair(jinja_run *run, jinja_value first, jinja_value second);
void ow_jinja_push(jinja_run *run, jinja_builder *builder, jinja_value value);
// Sets a key of a dict under construction.
void ow_jinja_put(jinja_run *run, jinja_builder *builder, jinja_value key, jinja_value value);

const char *ow_jinja_type_name(jinja_value value);
// Refuses with "expected `wanted`", or with the name that is undefined.
_Noreturn void ow_jinja_wrong_type(jinja_run *run, jinja_value value, const char *wanted);
jinja_value ow_jinja_need_string(jinja_run *run, jinja_value value);
int64_t ow_jinja_need_integer(jinja_run *run, jinja_value value);
double ow_jinja_need_real(jinja_run *run, jinja_value value);
bool ow_jinja_truth(jinja_value value);

// What a loop over the value would see, as something that ow_jinja_at can read. It uses a generator up.
jinja_value ow_jinja_iterate(jinja_run *run, jinja_value value);
jinja_value ow_jinja_at(jinja_run *run, jinja_value sequence, size_t index);
// The same items, in a new array.
jinja_builder ow_jinja_collect(jinja_run *run, jinja_value value);
// Absent if the dict has no such key.
jinja_value ow_jinja_lookup(jinja_run *run, jinja_value dict, jinja_value key);
// Keys and values in turn.
const jinja_value *ow_jinja_entries(jinja_run *run, jinja_value dict);
jinja_value ow_jinja_view(jinja_run *run, jinja_value dict, jinja_flavor shown);

// ---- operators.c ----

typedef enum {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_EQUAL,
    JINJA_NOT_EQUAL,
    JINJA_LESS,
    JINJA_LESS_EQUAL,
    JINJA_GREATER,
    JINJA_GREATER_EQUAL,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

// JINJA_ADD to JINJA_POWER.
jinja_value ow_jinja_arithmetic(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right);
// Of two strings; the result is not markup.
jinja_value ow_jinja_concatenate(jinja_run *run, jinja_value left, jinja_value right);

// ---- compare.c ----

bool ow_jinja_equal(jinja_run *run, jinja_value left, jinja_value right);
// JINJA_EQUAL to JINJA_NOT_IN.
bool ow_jinja_compare(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right);
// Sorts `count` pairs of a key and a value by key, keeping the order of equals.
void ow_jinja_sort_pairs(jinja_run *run, jinja_value *pairs, size_t count, bool reverse);

// ---- access.c ----

// value.name, which prefers the method; `method` is ow_jinja_find_method(name).
struct jinja_builtin;
jinja_value ow_jinja_attribute(jinja_run *run, jinja_value value, jinja_value name, const struct jinja_builtin *method);
// value[key], which prefers the item.
jinja_value ow_jinja_item(jinja_run *run, jinja_value value, jinja_value key);
// Follows a path such as "function.name" or "rows.0". `fallback`, if given, stands in for what is undefined.
jinja_value ow_jinja_follow(jinja_run *run, jinja_value value, jinja_value path, jinja_value fallback);
// `bounds` are start, stop and step.
jinja_value ow_jinja_slice(jinja_run *run, jinja_value value, const jinja_value bounds[3]);
// value[::-1]
jinja_value ow_jinja_reversed(jinja_run *run, jinja_value value);

// ---- print.c ----

// As Python's str and repr.
void ow_jinja_print(jinja_run *run, jinja_value value);
void ow_jinja_print_repr(jinja_run *run, jinja_value value);
jinja_value ow_jinja_to_string(jinja_run *run, jinja_value value);
// \xe9, \u20ac or \U0001f600.
void ow_jinja_print_escape(jinja_run *run, int32_t code);
// As markup, with HTML's special characters escaped unless it was markup already.
jinja_value ow_jinja_escape(jinja_run *run, jinja_value value);

// ---- interpolate.c ----

// format % values
jinja_value ow_jinja_percent(jinja_run *run, jinja_value format, jinja_value values);
// format.format(*values, **keywords)
jinja_value ow_jinja_format(jinja_run *run, jinja_value format, jinja_value values, jinja_value keywords);
