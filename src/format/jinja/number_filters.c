// Filters that make or change numbers.
#include "format/jinja/parser.h"
#include "format/jinja/unicode.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// As Python's float(text) if `base` is negative, and otherwise as int(text, base). Absent where those would raise.
static jinja_value parse_number(jinja_run *run, jinja_value text, int base) {
    text = ow_jinja_strip(run, text, jinja_absent(), JINJA_BOTH);
    jinja_spend(run, 16 + text.length / 2);
    bool negative = text.length > 0 && text.text[0] == '-';
    size_t position = negative || (text.length > 0 && text.text[0] == '+');
    jinja_value number =
        base < 0 ? ow_jinja_read_float(run, text, &position, false) : ow_jinja_read_integer(text, &position, base);
    if (base < 0 && number.kind == JINJA_ABSENT && text.length <= strlen("-infinity")) {
        jinja_value word = ow_jinja_change_case(run, jinja_substring(text, position, text.length), JINJA_LOWER);
        if (jinja_spells(word, "inf") || jinja_spells(word, "infinity") || jinja_spells(word, "nan"))
            number = jinja_float(word.text[0] == 'n' ? NAN : INFINITY);
        position = text.length;
    }
    if (number.kind == JINJA_ABSENT || position < text.length)
        return jinja_absent();
    return ow_jinja_arithmetic(run, JINJA_MULTIPLY, number, jinja_int(negative ? -1 : 1));
}

// A float, or absent if the value cannot be one.
static jinja_value as_float(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING)
        return parse_number(run, value, -1);
    if (jinja_is_number(value) || value.kind == JINJA_UNDEFINED)
        return jinja_float(ow_jinja_need_real(run, value));
    return jinja_absent();
}

static jinja_value to_float(jinja_run *run, const jinja_call *call) {
    return jinja_or(as_float(run, call->self), jinja_or(call->at[0], jinja_float(0)));
}

static jinja_value to_integer(jinja_run *run, const jinja_call *call) {
    if (jinja_is_integer(call->self))
        return jinja_int(call->self.integer);
    int64_t base = jinja_integer_or(run, call->at[1], 10);
    if (call->self.kind == JINJA_STRING && base >= 0 && base <= 36) {
        jinja_value integer = parse_number(run, call->self, (int)base);
        if (integer.kind != JINJA_ABSENT)
            return integer;
    }
    jinja_value number = as_float(run, call->self);
    if (number.kind == JINJA_ABSENT || !isfinite(number.real))
        return jinja_or(call->at[0], jinja_int(0));
    if (fabs(number.real) >= 0x1p63)
        ow_jinja_refuse(run, "an integer does not fit in 64 bits");
    return jinja_int((int64_t)number.real);
}

static jinja_value absolute(jinja_run *run, const jinja_call *call) {
    bool negative = signbit(ow_jinja_need_real(run, call->self));
    return ow_jinja_arithmetic(run, JINJA_MULTIPLY, call->self, jinja_int(negative ? -1 : 1));
}

// To the nearest, as the number reads in decimal, with ties to even.
static double round_to(jinja_run *run, double real, int64_t digits) {
    enum { MOST_DIGITS = 330 }; // that a double has on either side of the point
    if (digits > MOST_DIGITS)
        return real;
    if (digits < 0) {
        double unit = pow(10, -(double)digits);
        return isinf(unit) ? 0 * real : nearbyint(real / unit) * unit;
    }
    char text[2 * MOST_DIGITS];
    jinja_spend(run, 64 + (size_t)snprintf(text, sizeof text, "%.*f", (int)digits, real));
    return strtod(text, NULL);
}

static jinja_value round_number(jinja_run *run, const jinja_call *call) {
    double real = ow_jinja_need_real(run, call->self);
    int64_t digits = jinja_integer_or(run, call->at[0], 0);
    jinja_value method = ow_jinja_need_string(run, jinja_or(call->at[1], jinja_text("common")));
    if (jinja_spells(method, "ceil") || jinja_spells(method, "floor")) {
        double scale = pow(10, (double)digits);
        double whole = jinja_spells(method, "ceil") ? ceil(real * scale) : floor(real * scale);
        return jinja_float(whole == 0 ? 0 : whole / scale);
    }
    if (!jinja_spells(method, "common"))
        ow_jinja_refuse(run, "the method of 'round' must be common, ceil or floor");
    if (call->self.kind == JINJA_FLOAT)
        return jinja_float(round_to(run, real, digits));
    if (digits >= 0)
        return jinja_int(call->self.integer);
    return to_integer(run, &(jinja_call){.self = jinja_float(round_to(run, real, digits))});
}

const jinja_builtin ow_jinja_number_filters[] = {
    {"int", to_integer, 0, 0, {"default", "base"}},
    {"float", to_float, 0, 0, {"default"}},
    {"abs", absolute},
    {"round", round_number, 0, 0, {"precision", "method"}},
    {0},
};
