// Values as text, as Python's str and repr write them.
#include "format/jinja/render.h"
#include "format/jinja/unicode.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void print_integer(jinja_run *run, int64_t integer) {
    char text[24];
    jinja_spend(run, 8);
    snprintf(text, sizeof text, "%lld", (long long)integer);
    jinja_write_text(run, text);
}

// The fewest digits that read back as `real`, which is positive or zero. Returns the power of ten of the first.
static int shortest_digits(jinja_run *run, double real, char digits[static 18]) {
    char text[40];
    for (int precision = isnormal(real) ? 14 : 0; precision <= 16; precision++) {
        jinja_spend(run, 64);
        snprintf(text, sizeof text, "%.*e", precision, real);
        double nearest = strtod(text, NULL);
        if (nearest == real)
            break;
        // Doubles lie twice as far apart above a power of two as below it, so the next decimal up may still do.
        char *last = text + strcspn(text, "e") - 1;
        if (nearest < real && *last < '9') {
            ++*last;
            if (strtod(text, NULL) == real)
                break;
        }
    }
    size_t count = 0;
    const char *next = text;
    for (; *next != 'e'; next++)
        if (*next >= '0' && *next <= '9')
            digits[count++] = *next;
    while (count > 1 && digits[count - 1] == '0')
        count--;
    digits[count] = '\0';
    return (int)strtol(next + 1, NULL, 10);
}

static void print_float(jinja_run *run, double real) {
    if (signbit(real) && !isnan(real))
        jinja_write_text(run, "-");
    if (!isfinite(real)) {
        jinja_write_text(run, isnan(real) ? "nan" : "inf");
        return;
    }
    static const char zeros[] = "0000000000000000";
    char digits[18] = "", text[64];
    int exponent = shortest_digits(run, fabs(real), digits), count = (int)strlen(digits), whole = exponent + 1;
    if (exponent < -4 || exponent >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, exponent);
    else if (whole <= 0)
        snprintf(text, sizeof text, "0.%.*s%s", -whole, zeros, digits);
    else if (whole >= count)
        snprintf(text, sizeof text, "%s%.*s.0", digits, whole - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", whole, digits, digits + whole);
    jinja_write_text(run, text);
}

void ow_jinja_print_escape(jinja_run *run, int32_t code) {
    char text[16];
    jinja_spend(run, 4);
    if (code < 0x100)
        snprintf(text, sizeof text, "\\x%02x", (unsigned)code);
    else
        snprintf(text, sizeof text, code < 0x10000 ? "\\u%04x" : "\\U%08x", (unsigned)code);
    jinja_write_text(run, text);
}

static void print_quoted(jinja_run *run, jinja_value string) {
    char quote = memchr(string.text, '\'', string.length) && !memchr(string.text, '"', string.length) ? '"' : '\'';
    jinja_spend(run, string.length / 2);
    ow_jinja_write(run, &quote, 1);
    size_t copied = 0;
    for (size_t start = 0, end = 0; start < string.length; start = end) {
        int32_t code = ow_jinja_next_code(string, &end);
        if (code != quote && code != '\\' && ow_jinja_is_printable(code))
            continue;
        jinja_write_string(run, jinja_substring(string, copied, start));
        copied = end;
        const char named[] = {quote, '\\', '\n', '\r', '\t'}, letters[] = {quote, '\\', 'n', 'r', 't'};
        const char *found = code < 128 ? memchr(named, code, sizeof named) : NULL;
        if (found)
            ow_jinja_write(run, (char[]){'\\', letters[found - named]}, 2);
        else
            ow_jinja_print_escape(run, code);
    }
    jinja_write_string(run, jinja_substring(string, copied, string.length));
    ow_jinja_write(run, &quote, 1);
}

static void print_items(jinja_run *run, const char *open, jinja_value sequence, const char *close) {
    jinja_write_text(run, open);
    for (size_t i = 0; i < sequence.length; i++) {
        jinja_write_text(run, i > 0 ? ", " : "");
        ow_jinja_print_repr(run, ow_jinja_at(run, sequence, i));
    }
    jinja_write_text(run, close);
}

static void print_dict(jinja_run *run, const char *open, jinja_value dict, const char *close) {
    const jinja_value *entries = ow_jinja_entries(run, dict);
    jinja_write_text(run, open);
    for (size_t i = 0; i < dict.length; i++) {
        jinja_write_text(run, i > 0 ? ", " : "");
        ow_jinja_print_repr(run, entries[2 * i]);
        jinja_write_text(run, ": ");
        ow_jinja_print_repr(run, entries[2 * i + 1]);
    }
    jinja_write_text(run, close);
}

static void print_object(jinja_run *run, jinja_value value) {
    static const char *const views[] = {"dict_keys([", "dict_values([", "dict_items(["};
    switch (value.kind) {
    case JINJA_LIST:
        print_items(run, "[", value, "]");
        break;
    case JINJA_TUPLE:
        print_items(run, "(", value, value.length == 1 ? ",)" : ")");
        break;
    case JINJA_RANGE:
        print_items(run, "range(", jinja_sequence(JINJA_TUPLE, value.items, value.items[2].integer == 1 ? 2 : 3), ")");
        break;
    case JINJA_VIEW:
        print_items(run, views[value.flavor - JINJA_KEYS], value, "])");
        break;
    case JINJA_DICT:
        print_dict(run, "{", value, "}");
        break;
    case JINJA_NAMESPACE:
        print_dict(run, "<Namespace {", value.cell->content, "}>");
        break;
    case JINJA_MACRO:
        print_items(run, "<Macro ", jinja_sequence(JINJA_TUPLE, &value.macro->node->value, 1), ">");
        break;
    default: // Python would write its address, which no one can have meant to train on
        ow_jinja_refuse(run, "a %s cannot be written as text; is a call or a '| list' missing?",
                        ow_jinja_type_name(value));
    }
}

void ow_jinja_print_repr(jinja_run *run, jinja_value value) {
    jinja_enter(run);
    if (value.kind == JINJA_STRING) {
        jinja_write_text(run, value.flavor == JINJA_MARKUP ? "Markup(" : "");
        print_quoted(run, value);
        jinja_write_text(run, value.flavor == JINJA_MARKUP ? ")" : "");
    } else if (value.kind <= JINJA_NONE) {
        jinja_write_text(run, value.kind == JINJA_NONE ? "None" : "Undefined");
    } else if (value.kind == JINJA_BOOL) {
        jinja_write_text(run, value.integer ? "True" : "False");
    } else if (value.kind == JINJA_INT) {
        print_integer(run, value.integer);
    } else if (value.kind == JINJA_FLOAT) {
        print_float(run, value.real);
    } else {
        print_object(run, value);
    }
    jinja_leave(run);
}

void ow_jinja_print(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING)
        jinja_write_string(run, value);
    else if (value.kind > JINJA_UNDEFINED)
        ow_jinja_print_repr(run, value);
}

jinja_value ow_jinja_to_string(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING)
        return value;
    size_t start = run->output->length;
    ow_jinja_print(run, value);
    return ow_jinja_take(run, start);
}

jinja_value ow_jinja_escape(jinja_run *run, jinja_value value) {
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    jinja_value string = ow_jinja_to_string(run, value);
    if (string.flavor == JINJA_MARKUP)
        return string;
    for (size_t i = 0; i < OW_COUNT(entities); i++)
        string = ow_jinja_replace(run, string, jinja_text(entities[i][0]), jinja_text(entities[i][1]), -1);
    string.flavor = JINJA_MARKUP;
    return string;
}
