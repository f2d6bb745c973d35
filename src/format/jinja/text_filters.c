// Filters that make or change text, and `default` and `attr`.
#include "format/jinja/builtin.h"
#include "format/jinja/unicode.h"

static jinja_value string(jinja_run *run, const jinja_call *call) {
    return ow_jinja_to_string(run, call->self);
}

static jinja_value safe(jinja_run *run, const jinja_call *call) {
    jinja_value text = string(run, call);
    text.flavor = JINJA_MARKUP;
    return text;
}

// The variant says whether markup is escaped again.
static jinja_value escape(jinja_run *run, const jinja_call *call) {
    jinja_value text = string(run, call);
    return ow_jinja_escape(run, call->variant ? jinja_string(text.text, text.length) : text);
}

static jinja_value trim(jinja_run *run, const jinja_call *call) {
    return ow_jinja_strip(run, string(run, call), call->at[0], JINJA_BOTH);
}

static jinja_value change_case(jinja_run *run, const jinja_call *call) {
    return ow_jinja_change_case(run, string(run, call), (jinja_casing)call->variant);
}

// Unlike str.title, it starts a word only after white space, a hyphen or an opening bracket.
static jinja_value title(jinja_run *run, const jinja_call *call) {
    jinja_value text = string(run, call);
    size_t start = run->output->length;
    for (size_t word = 0, position = 0, initial_end = 0; position < text.length;) {
        bool is_initial = position == word;
        int32_t code = ow_jinja_next_code(text, &position);
        if (is_initial)
            initial_end = position;
        if (position < text.length && !ow_jinja_is_space(code) && !(code > 0 && code < 128 && strchr("-({[<", code)))
            continue;
        jinja_write_string(run, ow_jinja_change_case(run, jinja_substring(text, word, initial_end), JINJA_UPPER));
        jinja_write_string(run, ow_jinja_change_case(run, jinja_substring(text, initial_end, position), JINJA_LOWER));
        word = position;
    }
    return ow_jinja_take(run, start);
}

static jinja_value replace(jinja_run *run, const jinja_call *call) {
    jinja_value replaced =
        ow_jinja_replace(run, string(run, call), ow_jinja_to_string(run, call->at[0]),
                         ow_jinja_to_string(run, call->at[1]), jinja_integer_or(run, call->at[2], -1));
    replaced.flavor = JINJA_PLAIN;
    return replaced;
}

static jinja_value center(jinja_run *run, const jinja_call *call) {
    return ow_jinja_pad(run, string(run, call), jinja_integer_or(run, call->at[0], 80), jinja_text(" "), JINJA_BOTH);
}

static jinja_value indent(jinja_run *run, const jinja_call *call) {
    jinja_value margin = call->at[0];
    if (margin.kind != JINJA_STRING)
        margin = ow_jinja_arithmetic(run, JINJA_MULTIPLY, jinja_text(" "), jinja_or(margin, jinja_int(4)));
    jinja_value text = ow_jinja_concatenate(run, ow_jinja_need_string(run, call->self), jinja_text("\n"));
    jinja_value lines = ow_jinja_split_lines(run, text, false);
    size_t start = run->output->length;
    for (size_t i = 0; i < lines.length; i++) {
        if (i > 0)
            jinja_write_text(run, "\n");
        if (i == 0 ? ow_jinja_truth(call->at[1]) : lines.items[i].length > 0 || ow_jinja_truth(call->at[2]))
            jinja_write_string(run, margin);
        jinja_write_string(run, lines.items[i]);
    }
    return jinja_derived(ow_jinja_take(run, start), call->self);
}

static jinja_value truncate_text(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_UNDEFINED)
        return call->self;
    jinja_value text = ow_jinja_need_string(run, call->self);
    jinja_value end = ow_jinja_need_string(run, jinja_or(call->at[2], jinja_text("...")));
    int64_t length = jinja_integer_or(run, call->at[0], 255), leeway = jinja_integer_or(run, call->at[3], 5);
    int64_t end_length = (int64_t)ow_jinja_count_codes(run, end);
    if (length < end_length || leeway < 0)
        ow_jinja_refuse(run, "'truncate' needs a length that holds its ending, and a leeway that is not negative");
    if ((int64_t)ow_jinja_count_codes(run, text) - length <= leeway)
        return text;
    text = jinja_substring(text, 0, ow_jinja_code_offset(run, text, length - end_length));
    int64_t space = ow_jinja_truth(call->at[1]) ? -1 : ow_jinja_find_last(run, text, jinja_text(" "));
    return ow_jinja_concatenate(run, space < 0 ? text : jinja_substring(text, 0, (size_t)space), end);
}

static jinja_value word_count(jinja_run *run, const jinja_call *call) {
    jinja_value text = string(run, call);
    jinja_spend(run, text.length);
    int64_t count = 0;
    bool in_word = false;
    for (size_t position = 0; position < text.length;) {
        int32_t code = ow_jinja_next_code(text, &position);
        bool belongs = code == '_' || ow_jinja_is_alphanumeric(code);
        count += belongs && !in_word;
        in_word = belongs;
    }
    return jinja_int(count);
}

static jinja_value format(jinja_run *run, const jinja_call *call) {
    jinja_value positional = call->arguments->positional, keywords = call->arguments->keywords;
    if (positional.length > 0 && keywords.length > 0)
        ow_jinja_refuse(run, "'format' takes arguments with names or without, not both");
    return ow_jinja_percent(run, string(run, call), keywords.length > 0 ? keywords : positional);
}

static void write_url_part(jinja_run *run, jinja_value value, bool in_query) {
    jinja_value text = ow_jinja_to_string(run, value);
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = (uint8_t)text.text[i];
        if (byte > 0 && byte < 128 && (ow_jinja_is_alphanumeric(byte) || strchr(in_query ? "_.-~" : "_.-~/", byte)))
            ow_jinja_write(run, text.text + i, 1);
        else if (byte == ' ' && in_query)
            jinja_write_text(run, "+");
        else
            ow_jinja_write(run, (char[]){'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]}, 3);
    }
}

static jinja_value url_encode(jinja_run *run, const jinja_call *call) {
    size_t start = run->output->length;
    if (call->self.kind <= JINJA_STRING) {
        write_url_part(run, call->self, false);
        return ow_jinja_take(run, start);
    }
    jinja_value pairs =
        call->self.kind == JINJA_DICT ? ow_jinja_view(run, call->self, JINJA_ITEMS) : ow_jinja_iterate(run, call->self);
    for (size_t i = 0; i < pairs.length; i++) {
        jinja_value pair = ow_jinja_iterate(run, ow_jinja_at(run, pairs, i));
        if (pair.length != 2)
            ow_jinja_refuse(run, "'urlencode' needs a string, a dict or pairs");
        jinja_write_text(run, i > 0 ? "&" : "");
        write_url_part(run, ow_jinja_at(run, pair, 0), true);
        jinja_write_text(run, "=");
        write_url_part(run, ow_jinja_at(run, pair, 1), true);
    }
    return ow_jinja_take(run, start);
}

static jinja_value or_default(jinja_run *run, const jinja_call *call) {
    (void)run;
    bool missing = call->self.kind == JINJA_UNDEFINED || (ow_jinja_truth(call->at[1]) && !ow_jinja_truth(call->self));
    return missing ? jinja_or(call->at[0], jinja_text("")) : call->self;
}

// Like a dot, but it never looks at a dict's items.
static jinja_value attribute(jinja_run *run, const jinja_call *call) {
    jinja_value name = ow_jinja_need_string(run, call->at[0]);
    const jinja_builtin *method = ow_jinja_find_method(run, name);
    if (call->self.kind == JINJA_DICT && !(method && (method->owners & 1U << JINJA_DICT)))
        return jinja_undefined(name);
    return ow_jinja_attribute(run, call->self, name, method);
}

const jinja_builtin ow_jinja_text_filters[] = {
    {"string", string},
    {"safe", safe},
    {"escape", escape, false},
    {"e", escape, false},
    {"forceescape", escape, true},
    {"trim", trim, 0, 0, {"chars"}},
    {"lower", change_case, JINJA_LOWER},
    {"upper", change_case, JINJA_UPPER},
    {"capitalize", change_case, JINJA_CAPITALIZE},
    {"title", title},
    {"replace", replace, 0, 2, {"old", "new", "count"}},
    {"center", center, 0, 0, {"width"}},
    {"indent", indent, 0, 0, {"width", "first", "blank"}},
    {"truncate", truncate_text, 0, 0, {"length", "killwords", "end", "leeway"}},
    {"wordcount", word_count},
    {"format", format, 0, JINJA_ANY_ARGUMENTS},
    {"urlencode", url_encode},
    {"tojson", ow_jinja_tojson, 0, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"default", or_default, 0, 0, {"default_value", "boolean"}},
    {"d", or_default, 0, 0, {"default_value", "boolean"}},
    {"attr", attribute, 0, 1, {"name"}},
    {0},
};
