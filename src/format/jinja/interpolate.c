// Python's two ways to fill in a string: the % operator and str.format.
#include "format/jinja/builtin.h"
#include "format/jinja/layout.h"
#include "format/jinja/unicode.h"

#include <math.h>

typedef struct {
    jinja_run *run;
    jinja_value text;
    size_t position;
} reader;

static reader start_reading(jinja_run *run, jinja_value format) {
    if (format.flavor == JINJA_MARKUP)
        ow_jinja_refuse(run, "a format that is marked 'safe' is not supported; mark the result instead");
    return (reader){run, format, 0};
}

// The next character if it is one of `choices`, or else NUL.
static char accept(reader *from, const char *choices) {
    if (from->position == from->text.length || !jinja_is_one_of(from->text.text[from->position], choices))
        return '\0';
    return from->text.text[from->position++];
}

static jinja_value read_until(reader *from, const char *stops) {
    size_t start = from->position;
    while (from->position < from->text.length && !jinja_is_one_of(from->text.text[from->position], stops))
        from->position++;
    jinja_spend(from->run, 1 + (from->position - start) / 2);
    return jinja_substring(from->text, start, from->position);
}

static int64_t read_count(reader *from) {
    int64_t count = 0;
    for (char digit; (digit = accept(from, "0123456789"));)
        count = OW_MIN(count * 10 + digit - '0', INT32_MAX);
    return count;
}

static _Noreturn void refuse_format(const reader *from) {
    ow_jinja_refuse(from->run, "the format '%.*s' is malformed, or does not match its values", JINJA_QUOTE(from->text));
}

// `conversion` is s, r or c.
static jinja_value convert(jinja_run *run, jinja_value value, char conversion) {
    size_t start = run->output->length;
    if (conversion == 'r') {
        ow_jinja_print_repr(run, value);
    } else if (conversion == 'c' && (value.kind != JINJA_STRING || ow_jinja_count_codes(run, value) != 1)) {
        int64_t code = ow_jinja_need_integer(run, value);
        if (code < 0 || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
            ow_jinja_refuse(run, "%lld is not a character", (long long)code);
        ow_jinja_write_code(run, (int32_t)code);
    } else {
        return ow_jinja_to_string(run, value);
    }
    return ow_jinja_take(run, start);
}

static jinja_layout read_percent_layout(reader *from) {
    jinja_layout as = {.align = '>', .precision = -1};
    for (char flag; (flag = accept(from, "-0+ #"));) {
        if (flag == '-' || (flag == '0' && as.align != '<'))
            as.align = flag == '-' ? '<' : '=';
        else if (flag == '+' || (flag == ' ' && !as.sign))
            as.sign = flag;
        as.prefix |= flag == '#';
    }
    as.width = read_count(from);
    if (accept(from, "."))
        as.precision = read_count(from);
    as.type = accept(from, "srcdiuxXoeEfFgG");
    if (!as.type)
        refuse_format(from);
    if (jinja_is_one_of(as.type, "iu"))
        as.type = 'd';
    if (jinja_is_one_of(as.type, "src") && as.align == '=')
        as.align = '>';
    as.fill = jinja_text(as.align == '=' ? "0" : " ");
    return as;
}

static void write_percent_field(reader *from, jinja_value value) {
    if (value.kind == JINJA_ABSENT)
        refuse_format(from);
    jinja_layout as = read_percent_layout(from);
    if (as.type == 'd' && value.kind == JINJA_FLOAT && fabs(value.real) < 0x1p63)
        value = jinja_int((int64_t)value.real);
    if (jinja_is_one_of(as.type, "src"))
        ow_jinja_lay_out_text(from->run, convert(from->run, value, as.type), &as);
    else
        ow_jinja_lay_out_number(from->run, value, &as);
}

jinja_value ow_jinja_percent(jinja_run *run, jinja_value format, jinja_value values) {
    reader from = start_reading(run, format);
    jinja_value row = values.kind == JINJA_TUPLE ? values : jinja_sequence(JINJA_TUPLE, &values, 1);
    size_t start = run->output->length, used = 0;
    for (;;) {
        jinja_write_string(run, read_until(&from, "%"));
        if (!accept(&from, "%"))
            break;
        if (accept(&from, "%")) {
            jinja_write_text(run, "%");
        } else if (values.kind == JINJA_DICT && accept(&from, "(")) {
            jinja_value key = read_until(&from, ")");
            accept(&from, ")");
            write_percent_field(&from, ow_jinja_lookup(run, values, key));
        } else {
            write_percent_field(&from, used < row.length ? row.items[used++] : jinja_absent());
        }
    }
    // Python lets a lone value go unused if it has items, as it might be a mapping.
    unsigned may_go_unused = 1U << JINJA_DICT | 1U << JINJA_LIST | 1U << JINJA_RANGE | 1U << JINJA_UNDEFINED;
    if (used < row.length && !(may_go_unused & 1U << values.kind))
        refuse_format(&from);
    return ow_jinja_take(run, start);
}

// [[fill]align][sign][#][0][width][,][.precision][type]
static jinja_layout read_brace_layout(reader *from, bool is_number) {
    jinja_layout as = {.fill = jinja_text(" "), .precision = -1};
    ow_jinja_next_code(from->text, &from->position);
    size_t fill_end = from->position;
    if ((as.align = accept(from, "<>^="))) {
        as.fill = jinja_substring(from->text, 0, fill_end);
    } else {
        from->position = 0;
        as.align = accept(from, "<>^=");
    }
    bool has_fill = from->position > 1;
    if (!accept(from, "-"))
        as.sign = accept(from, "+ ");
    as.prefix = accept(from, "#");
    if (accept(from, "0") && !has_fill) {
        as.fill = jinja_text("0");
        if (!as.align && is_number)
            as.align = '=';
    }
    as.width = read_count(from);
    as.group = accept(from, ",_");
    if (accept(from, "."))
        as.precision = read_count(from);
    as.type = accept(from, is_number ? "dxXobeEfFgG%" : "s");
    if (from->position < from->text.length || (as.group && !is_number))
        refuse_format(from);
    return as;
}

// A field's name that is all digits is an index.
static jinja_value read_key(reader *from, const char *stops) {
    jinja_value name = read_until(from, stops);
    reader digits = {from->run, name, 0};
    int64_t index = read_count(&digits);
    return name.length > 0 && digits.position == name.length ? jinja_int(index) : name;
}

static jinja_value read_field(reader *from, jinja_value values, jinja_value keywords, int64_t *next) {
    jinja_run *run = from->run;
    jinja_value key = read_key(from, ".[!:}"), value = jinja_absent();
    if (key.kind == JINJA_STRING && key.length == 0)
        key = jinja_int((*next)++);
    if (key.kind == JINJA_STRING)
        value = ow_jinja_lookup(run, keywords, key);
    else if (key.integer < values.length)
        value = values.items[key.integer];
    if (value.kind == JINJA_ABSENT)
        refuse_format(from);
    for (char step; (step = accept(from, ".["));) {
        if (step == '.') {
            jinja_value name = read_until(from, ".[!:}");
            value = ow_jinja_attribute(run, value, name, ow_jinja_find_method(run, name));
        } else {
            value = ow_jinja_item(run, value, read_key(from, "]"));
            accept(from, "]");
        }
    }
    return accept(from, "!") ? convert(run, value, accept(from, "sr")) : value;
}

static void write_brace_field(reader *from, jinja_value value) {
    reader spec = {from->run, accept(from, ":") ? read_until(from, "}") : jinja_text(""), 0};
    if (!accept(from, "}"))
        refuse_format(from);
    if (spec.text.length == 0) {
        ow_jinja_print(from->run, value);
        return;
    }
    jinja_layout as = read_brace_layout(&spec, jinja_is_number(value));
    if (jinja_is_integer(value) && as.precision >= 0 && !jinja_is_one_of(as.type, "eEfFgG%"))
        refuse_format(&spec);
    if (jinja_is_number(value))
        ow_jinja_lay_out_number(from->run, value, &as);
    else
        ow_jinja_lay_out_text(from->run, ow_jinja_need_string(from->run, value), &as);
}

jinja_value ow_jinja_format(jinja_run *run, jinja_value format, jinja_value values, jinja_value keywords) {
    reader from = start_reading(run, format);
    size_t start = run->output->length;
    for (int64_t next = 0;;) {
        jinja_write_string(run, read_until(&from, "{}"));
        const char brace[] = {accept(&from, "{}"), '\0'};
        if (!brace[0])
            return ow_jinja_take(run, start);
        if (accept(&from, brace))
            jinja_write_text(run, brace);
        else if (brace[0] == '}')
            refuse_format(&from);
        else
            write_brace_field(&from, read_field(&from, values, keywords, &next));
    }
}
