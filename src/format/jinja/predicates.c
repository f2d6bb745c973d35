// Jinja's tests: what may follow "is".
#include "format/jinja/builtin.h"
#include "format/jinja/unicode.h"

// The variant has a bit for each kind that passes.
static jinja_value has_kind(jinja_run *run, const jinja_call *call) {
    (void)run;
    return jinja_bool((unsigned)call->variant & 1U << call->self.kind);
}

static jinja_value is_constant(jinja_run *run, const jinja_call *call) {
    (void)run;
    return jinja_bool(call->self.kind == JINJA_BOOL && call->self.integer == call->variant);
}

static jinja_value is_escaped(jinja_run *run, const jinja_call *call) {
    (void)run;
    return jinja_bool(call->self.flavor == JINJA_MARKUP);
}

static jinja_value compares(jinja_run *run, const jinja_call *call) {
    return jinja_bool(ow_jinja_compare(run, (jinja_operator)call->variant, call->self, call->at[0]));
}

static jinja_value has_remainder(jinja_run *run, const jinja_call *call) {
    jinja_value remainder = ow_jinja_arithmetic(run, JINJA_MODULO, call->self, jinja_or(call->at[0], jinja_int(2)));
    return jinja_bool(ow_jinja_equal(run, remainder, jinja_int(call->variant)));
}

static jinja_value has_casing(jinja_run *run, const jinja_call *call) {
    return jinja_bool(ow_jinja_has_casing(run, ow_jinja_to_string(run, call->self), (jinja_casing)call->variant));
}

static jinja_value is_same(jinja_run *run, const jinja_call *call) {
    jinja_value first = call->self, second = call->at[0];
    if (first.kind != second.kind || first.kind == JINJA_UNDEFINED)
        return jinja_bool(false);
    if (first.kind <= JINJA_STRING)
        return jinja_bool(ow_jinja_equal(run, first, second));
    return jinja_bool(first.items == second.items && first.length == second.length);
}

static jinja_value names_filter(jinja_run *run, const jinja_call *call) {
    return jinja_bool(call->self.kind == JINJA_STRING && ow_jinja_find_filter(run, call->self));
}

static jinja_value names_test(jinja_run *run, const jinja_call *call) {
    return jinja_bool(call->self.kind == JINJA_STRING && ow_jinja_find_test(run, call->self));
}

// Undefined has a length, items and a call, so it passes the tests that look for those.
enum {
    UNDEFINED = 1 << JINJA_UNDEFINED,
    NUMBER = 1 << JINJA_BOOL | 1 << JINJA_INT | 1 << JINJA_FLOAT,
    SEQUENCE = UNDEFINED | 1 << JINJA_STRING | 1 << JINJA_LIST | 1 << JINJA_TUPLE | 1 << JINJA_RANGE | 1 << JINJA_DICT,
    ITERABLE = SEQUENCE | 1 << JINJA_VIEW | 1 << JINJA_GENERATOR | 1 << JINJA_LOOP,
    CALLABLE = UNDEFINED | 1 << JINJA_LOOP | 1 << JINJA_MACRO | 1 << JINJA_FUNCTION,
};

const jinja_builtin ow_jinja_tests[] = {
    {"defined", has_kind, ~UNDEFINED},
    {"undefined", has_kind, UNDEFINED},
    {"none", has_kind, 1 << JINJA_NONE},
    {"boolean", has_kind, 1 << JINJA_BOOL},
    {"integer", has_kind, 1 << JINJA_INT},
    {"float", has_kind, 1 << JINJA_FLOAT},
    {"number", has_kind, NUMBER},
    {"string", has_kind, 1 << JINJA_STRING},
    {"mapping", has_kind, 1 << JINJA_DICT},
    {"sequence", has_kind, SEQUENCE},
    {"iterable", has_kind, ITERABLE},
    {"callable", has_kind, CALLABLE},
    {"true", is_constant, 1},
    {"false", is_constant, 0},
    {"escaped", is_escaped},
    {"odd", has_remainder, 1},
    {"even", has_remainder, 0},
    {"divisibleby", has_remainder, 0, 1, {"num"}},
    {"lower", has_casing, JINJA_LOWER},
    {"upper", has_casing, JINJA_UPPER},
    {"sameas", is_same, 0, 1, {"other"}},
    {"filter", names_filter},
    {"test", names_test},
    {"in", compares, JINJA_IN, 1, {"seq"}},
    {"==", compares, JINJA_EQUAL, 1, {"other"}},
    {"eq", compares, JINJA_EQUAL, 1, {"other"}},
    {"equalto", compares, JINJA_EQUAL, 1, {"other"}},
    {"!=", compares, JINJA_NOT_EQUAL, 1, {"other"}},
    {"ne", compares, JINJA_NOT_EQUAL, 1, {"other"}},
    {"<", compares, JINJA_LESS, 1, {"other"}},
    {"lt", compares, JINJA_LESS, 1, {"other"}},
    {"lessthan", compares, JINJA_LESS, 1, {"other"}},
    {"<=", compares, JINJA_LESS_EQUAL, 1, {"other"}},
    {"le", compares, JINJA_LESS_EQUAL, 1, {"other"}},
    {">", compares, JINJA_GREATER, 1, {"other"}},
    {"gt", compares, JINJA_GREATER, 1, {"other"}},
    {"greaterthan", compares, JINJA_GREATER, 1, {"other"}},
    {">=", compares, JINJA_GREATER_EQUAL, 1, {"other"}},
    {"ge", compares, JINJA_GREATER_EQUAL, 1, {"other"}},
    {0},
};
