// The methods of Python's str.
#include "format/jinja/builtin.h"
#include "format/jinja/unicode.h"

static jinja_value strip(jinja_run *run, const jinja_call *call) {
    return ow_jinja_strip(run, call->self, call->at[0], (jinja_side)call->variant);
}

static jinja_value change_case(jinja_run *run, const jinja_call *call) {
    return ow_jinja_change_case(run, call->self, (jinja_casing)call->variant);
}

static jinja_value has_casing(jinja_run *run, const jinja_call *call) {
    return jinja_bool(ow_jinja_has_casing(run, call->self, (jinja_casing)call->variant));
}

static bool is_ascii(int32_t code) {
    return code < 128;
}

static bool is_numeric(int32_t code) {
    return ow_jinja_is_alphanumeric(code) && !ow_jinja_is_letter(code);
}

enum { SPACE, LETTER, DIGIT, NUMERIC, ALPHANUMERIC, PRINTABLE, ASCII };

static jinja_value is_all(jinja_run *run, const jinja_call *call) {
    static bool (*const classes[])(int32_t code) = {[SPACE] = ow_jinja_is_space,
                                                    [LETTER] = ow_jinja_is_letter,
                                                    [DIGIT] = ow_jinja_is_digit,
                                                    [NUMERIC] = is_numeric,
                                                    [ALPHANUMERIC] = ow_jinja_is_alphanumeric,
                                                    [PRINTABLE] = ow_jinja_is_printable,
                                                    [ASCII] = is_ascii};
    for (size_t position = 0; position < call->self.length;) {
        jinja_spend(run, 1);
        if (!classes[call->variant](ow_jinja_next_code(call->self, &position)))
            return jinja_bool(false);
    }
    return jinja_bool(call->self.length > 0 || call->variant >= PRINTABLE);
}

jinja_value ow_jinja_window(jinja_run *run, const jinja_call *call) {
    if (call->at[1].kind == JINJA_ABSENT)
        return call->self;
    return ow_jinja_slice(run, call->self,
                          (jinja_value[]){call->at[1], jinja_or(call->at[2], jinja_none()), jinja_none()});
}

static bool has_end(jinja_run *run, jinja_value string, jinja_value part, int side) {
    jinja_spend_bytes(run, ow_jinja_need_string(run, part).length);
    return part.length <= string.length &&
           memcmp(string.text + (side == JINJA_LEFT ? 0 : string.length - part.length), part.text, part.length) == 0;
}

static jinja_value starts_or_ends_with(jinja_run *run, const jinja_call *call) {
    jinja_value string = ow_jinja_window(run, call);
    jinja_value choices = call->at[0].kind == JINJA_TUPLE ? call->at[0] : jinja_sequence(JINJA_TUPLE, call->at, 1);
    for (size_t i = 0; i < choices.length; i++)
        if (has_end(run, string, choices.items[i], call->variant))
            return jinja_bool(true);
    return jinja_bool(false);
}

static jinja_value remove_end(jinja_run *run, const jinja_call *call) {
    jinja_value string = call->self, part = call->at[0];
    if (!has_end(run, string, part, call->variant))
        return string;
    size_t start = call->variant == JINJA_LEFT ? part.length : 0;
    return jinja_substring(string, start, start + string.length - part.length);
}

static int64_t find_from(jinja_run *run, jinja_value string, jinja_value part, int side) {
    ow_jinja_need_string(run, part);
    return side == JINJA_LEFT ? ow_jinja_find(run, string, part, 0) : ow_jinja_find_last(run, string, part);
}

static jinja_value find(jinja_run *run, const jinja_call *call) {
    jinja_value window = ow_jinja_window(run, call);
    int64_t found = find_from(run, window, call->at[0], call->variant);
    if (found < 0)
        return jinja_int(-1);
    size_t offset = (size_t)(window.text - call->self.text + found);
    return jinja_int((int64_t)ow_jinja_count_codes(run, jinja_substring(call->self, 0, offset)));
}

jinja_value ow_jinja_string_index(jinja_run *run, const jinja_call *call) {
    jinja_value index = find(run, call);
    if (index.integer < 0)
        ow_jinja_refuse(run, "'%.*s' is not in the string", JINJA_QUOTE(call->at[0]));
    return index;
}

static jinja_value need_separator(jinja_run *run, jinja_value separator) {
    if (ow_jinja_need_string(run, separator).length == 0)
        ow_jinja_refuse(run, "the separator is empty");
    return separator;
}

static jinja_value partition(jinja_run *run, const jinja_call *call) {
    jinja_value string = call->self, separator = need_separator(run, call->at[0]);
    int64_t found = find_from(run, string, separator, call->variant);
    size_t start = call->variant == JINJA_LEFT ? string.length : 0, end = start;
    if (found >= 0) {
        start = (size_t)found;
        end = start + separator.length;
    }
    jinja_value *parts = ow_jinja_alloc(run, 3, sizeof *parts);
    parts[0] = jinja_substring(string, 0, start);
    parts[1] = jinja_substring(string, start, end);
    parts[2] = jinja_substring(string, end, string.length);
    return jinja_sequence(JINJA_TUPLE, parts, 3);
}

// Where the white space nearest to that side starts, or -1. Sets its size.
static int64_t find_space(jinja_run *run, jinja_value string, int side, size_t *size) {
    for (size_t passed = 0; passed < string.length; passed += *size) {
        size_t start = side == JINJA_LEFT ? passed : ow_utf8_previous(string.text, string.length - passed), end = start;
        int32_t code = ow_jinja_next_code(string, &end);
        jinja_spend(run, 1);
        *size = end - start;
        if (ow_jinja_is_space(code))
            return (int64_t)start;
    }
    return -1;
}

static jinja_value split(jinja_run *run, const jinja_call *call) {
    bool on_space = !jinja_is_given(call->at[0]), forward = call->variant == JINJA_LEFT;
    size_t size = on_space ? 0 : need_separator(run, call->at[0]).length;
    jinja_value rest = call->self;
    jinja_builder parts = {0};
    for (int64_t limit = jinja_integer_or(run, call->at[1], -1);; limit -= limit > 0) {
        if (on_space)
            rest = ow_jinja_strip(run, rest, jinja_absent(), (jinja_side)call->variant);
        if (limit == 0)
            break;
        int64_t found =
            on_space ? find_space(run, rest, call->variant, &size) : find_from(run, rest, call->at[0], call->variant);
        if (found < 0)
            break;
        jinja_value before = jinja_substring(rest, 0, (size_t)found);
        jinja_value after = jinja_substring(rest, (size_t)found + size, rest.length);
        ow_jinja_push(run, &parts, forward ? before : after);
        rest = forward ? after : before;
    }
    if (!on_space || rest.length > 0)
        ow_jinja_push(run, &parts, rest);
    jinja_value list = jinja_built(JINJA_LIST, &parts);
    return forward ? list : ow_jinja_reversed(run, list);
}

static jinja_value split_lines(jinja_run *run, const jinja_call *call) {
    return ow_jinja_split_lines(run, call->self, ow_jinja_truth(call->at[0]));
}

static jinja_value replace(jinja_run *run, const jinja_call *call) {
    jinja_value old = ow_jinja_need_string(run, call->at[0]), new = ow_jinja_need_string(run, call->at[1]);
    bool markup = call->self.flavor == JINJA_MARKUP;
    jinja_value replaced = ow_jinja_replace(run, call->self, old, markup ? ow_jinja_escape(run, new) : new,
                                            jinja_integer_or(run, call->at[2], -1));
    return jinja_derived(replaced, call->self);
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    jinja_value items = ow_jinja_iterate(run, call->at[0]);
    size_t start = run->output->length;
    for (size_t i = 0; i < items.length; i++) {
        if (i > 0)
            jinja_write_string(run, call->self);
        jinja_value item = ow_jinja_need_string(run, ow_jinja_at(run, items, i));
        jinja_write_string(run, call->self.flavor == JINJA_MARKUP ? ow_jinja_escape(run, item) : item);
    }
    return jinja_derived(ow_jinja_take(run, start), call->self);
}

static jinja_value pad(jinja_run *run, const jinja_call *call) {
    jinja_value fill = ow_jinja_need_string(run, jinja_or(call->at[1], jinja_text(" ")));
    if (ow_jinja_count_codes(run, fill) != 1)
        ow_jinja_refuse(run, "the fill must be one character");
    return ow_jinja_pad(run, call->self, ow_jinja_need_integer(run, call->at[0]), fill, (jinja_side)call->variant);
}

static jinja_value zero_fill(jinja_run *run, const jinja_call *call) {
    jinja_value string = call->self;
    size_t sign = string.length > 0 && (string.text[0] == '-' || string.text[0] == '+');
    int64_t width = ow_jinja_need_integer(run, call->at[0]);
    jinja_value digits = ow_jinja_pad(run, jinja_substring(string, sign, string.length),
                                      OW_MAX(width, 0) - (int64_t)sign, jinja_text("0"), JINJA_LEFT);
    return jinja_derived(ow_jinja_concatenate(run, jinja_substring(string, 0, sign), digits), string);
}

static jinja_value format(jinja_run *run, const jinja_call *call) {
    return ow_jinja_format(run, call->self, call->arguments->positional, call->arguments->keywords);
}

enum { STRING = 1U << JINJA_STRING };

const jinja_builtin ow_jinja_string_methods[] = {
    {"strip", strip, JINJA_BOTH, 0, {"chars"}, STRING},
    {"lstrip", strip, JINJA_LEFT, 0, {"chars"}, STRING},
    {"rstrip", strip, JINJA_RIGHT, 0, {"chars"}, STRING},
    {"lower", change_case, JINJA_LOWER, 0, {0}, STRING},
    {"upper", change_case, JINJA_UPPER, 0, {0}, STRING},
    {"capitalize", change_case, JINJA_CAPITALIZE, 0, {0}, STRING},
    {"title", change_case, JINJA_TITLE, 0, {0}, STRING},
    {"swapcase", change_case, JINJA_SWAP_CASE, 0, {0}, STRING},
    {"islower", has_casing, JINJA_LOWER, 0, {0}, STRING},
    {"isupper", has_casing, JINJA_UPPER, 0, {0}, STRING},
    {"istitle", has_casing, JINJA_TITLE, 0, {0}, STRING},
    {"isspace", is_all, SPACE, 0, {0}, STRING},
    {"isalpha", is_all, LETTER, 0, {0}, STRING},
    {"isdigit", is_all, DIGIT, 0, {0}, STRING},
    {"isdecimal", is_all, DIGIT, 0, {0}, STRING},
    {"isnumeric", is_all, NUMERIC, 0, {0}, STRING},
    {"isalnum", is_all, ALPHANUMERIC, 0, {0}, STRING},
    {"isprintable", is_all, PRINTABLE, 0, {0}, STRING},
    {"isascii", is_all, ASCII, 0, {0}, STRING},
    {"startswith", starts_or_ends_with, JINJA_LEFT, 1, {"prefix", "start", "end"}, STRING},
    {"endswith", starts_or_ends_with, JINJA_RIGHT, 1, {"suffix", "start", "end"}, STRING},
    {"removeprefix", remove_end, JINJA_LEFT, 1, {"prefix"}, STRING},
    {"removesuffix", remove_end, JINJA_RIGHT, 1, {"suffix"}, STRING},
    {"find", find, JINJA_LEFT, 1, {"sub", "start", "end"}, STRING},
    {"rfind", find, JINJA_RIGHT, 1, {"sub", "start", "end"}, STRING},
    {"rindex", ow_jinja_string_index, JINJA_RIGHT, 1, {"sub", "start", "end"}, STRING},
    {"partition", partition, JINJA_LEFT, 1, {"sep"}, STRING},
    {"rpartition", partition, JINJA_RIGHT, 1, {"sep"}, STRING},
    {"split", split, JINJA_LEFT, 0, {"sep", "maxsplit"}, STRING},
    {"rsplit", split, JINJA_RIGHT, 0, {"sep", "maxsplit"}, STRING},
    {"splitlines", split_lines, 0, 0, {"keepends"}, STRING},
    {"replace", replace, 0, 2, {"old", "new", "count"}, STRING},
    {"join", join, 0, 1, {"iterable"}, STRING},
    {"ljust", pad, JINJA_RIGHT, 1, {"width", "fillchar"}, STRING},
    {"rjust", pad, JINJA_LEFT, 1, {"width", "fillchar"}, STRING},
    {"center", pad, JINJA_BOTH, 1, {"width", "fillchar"}, STRING},
    {"zfill", zero_fill, 0, 1, {"width"}, STRING},
    {"format", format, 0, JINJA_ANY_ARGUMENTS, {0}, STRING},
    {0},
};
