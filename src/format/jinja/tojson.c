// transformers' tojson, which is Python's json.dumps.
#include "format/jinja/builtin.h"
#include "format/jinja/unicode.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    jinja_run *run;
    bool ascii, sort_keys;
    jinja_value indent; // absent for one line
    jinja_value item_separator, key_separator;
    int level;
} encoder;

static void write_escape(jinja_run *run, int32_t code) {
    static const char named[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = code > 0 && code < 128 ? strchr(named, code) : NULL;
    if (found) {
        ow_jinja_write(run, (char[]){'\\', letters[found - named]}, 2);
        return;
    }
    char text[24];
    unsigned beyond = (unsigned)code - 0x10000;
    if (code < 0x10000)
        snprintf(text, sizeof text, "\\u%04x", (unsigned)code);
    else
        snprintf(text, sizeof text, "\\u%04x\\u%04x", 0xd800 + (beyond >> 10), 0xdc00 + (beyond & 0x3ff));
    jinja_spend(run, 4);
    jinja_write_text(run, text);
}

static void encode_string(const encoder *to, jinja_value string) {
    jinja_spend(to->run, string.length / 8);
    jinja_write_text(to->run, "\"");
    size_t copied = 0;
    for (size_t position = 0; position < string.length;) {
        uint8_t byte = (uint8_t)string.text[position];
        if (byte >= ' ' && byte != '"' && byte != '\\' && (byte < 127 || !to->ascii)) {
            position++;
            continue;
        }
        jinja_write_string(to->run, jinja_substring(string, copied, position));
        write_escape(to->run, ow_jinja_next_code(string, &position));
        copied = position;
    }
    jinja_write_string(to->run, jinja_substring(string, copied, string.length));
    jinja_write_text(to->run, "\"");
}

static void encode_scalar(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_NONE)
        jinja_write_text(run, "null");
    else if (value.kind == JINJA_BOOL)
        jinja_write_text(run, value.integer ? "true" : "false");
    else if (value.kind == JINJA_FLOAT && isnan(value.real))
        jinja_write_text(run, "NaN");
    else if (value.kind == JINJA_FLOAT && isinf(value.real))
        jinja_write_text(run, value.real < 0 ? "-Infinity" : "Infinity");
    else if (jinja_is_number(value))
        ow_jinja_print(run, value);
    else
        ow_jinja_wrong_type(run, value, "something that JSON can hold");
}

static void encode_key(const encoder *to, jinja_value key) {
    if (key.kind == JINJA_STRING) {
        encode_string(to, key);
    } else {
        jinja_write_text(to->run, "\"");
        encode_scalar(to->run, key);
        jinja_write_text(to->run, "\"");
    }
    jinja_write_string(to->run, to->key_separator);
}

static void break_line(const encoder *to) {
    if (to->indent.kind == JINJA_ABSENT)
        return;
    jinja_write_text(to->run, "\n");
    ow_jinja_write_repeated(to->run, to->indent.text, to->indent.length, to->level);
}

static const jinja_value *ordered_entries(const encoder *to, jinja_value dict) {
    const jinja_value *entries = ow_jinja_entries(to->run, dict);
    if (!to->sort_keys || dict.length == 0)
        return entries;
    size_t bytes = 2 * sizeof *entries * dict.length;
    jinja_value *sorted = memcpy(ow_jinja_alloc(to->run, bytes, 1), entries, bytes);
    ow_jinja_sort_pairs(to->run, sorted, dict.length, false);
    return sorted;
}

static void encode(encoder *to, jinja_value value);

static void encode_collection(encoder *to, jinja_value value) {
    bool is_dict = value.kind == JINJA_DICT;
    const jinja_value *entries = is_dict ? ordered_entries(to, value) : NULL;
    jinja_write_text(to->run, is_dict ? "{" : "[");
    to->level++;
    for (size_t i = 0; i < value.length; i++) {
        if (i > 0)
            jinja_write_string(to->run, to->item_separator);
        break_line(to);
        if (is_dict)
            encode_key(to, entries[2 * i]);
        encode(to, is_dict ? entries[2 * i + 1] : ow_jinja_at(to->run, value, i));
    }
    to->level--;
    if (value.length > 0)
        break_line(to);
    jinja_write_text(to->run, is_dict ? "}" : "]");
}

static void encode(encoder *to, jinja_value value) {
    jinja_enter(to->run);
    if (value.kind == JINJA_STRING)
        encode_string(to, value);
    else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_DICT)
        encode_collection(to, value);
    else
        encode_scalar(to->run, value);
    jinja_leave(to->run);
}

// (ensure_ascii, indent, separators, sort_keys)
jinja_value ow_jinja_tojson(jinja_run *run, const jinja_call *call) {
    encoder to = {.run = run,
                  .ascii = ow_jinja_truth(call->at[0]),
                  .sort_keys = ow_jinja_truth(call->at[3]),
                  .item_separator = jinja_text(jinja_is_given(call->at[1]) ? "," : ", "),
                  .key_separator = jinja_text(": ")};
    if (call->at[1].kind == JINJA_STRING)
        to.indent = call->at[1];
    else if (jinja_is_given(call->at[1]))
        to.indent = ow_jinja_arithmetic(run, JINJA_MULTIPLY, jinja_text(" "), call->at[1]);
    if (jinja_is_given(call->at[2])) {
        jinja_value separators = ow_jinja_iterate(run, call->at[2]);
        if (separators.length != 2)
            ow_jinja_refuse(run, "tojson's separators must be two strings");
        to.item_separator = ow_jinja_need_string(run, ow_jinja_at(run, separators, 0));
        to.key_separator = ow_jinja_need_string(run, ow_jinja_at(run, separators, 1));
    }
    size_t start = run->output->length;
    encode(&to, call->self);
    return ow_jinja_take(run, start);
}
