// Python's two ways to fill in a string: the % operator and str.format.
#include "format/jinja/builtin.h"
#include "format/jinja/unicode.h"

#include <math.h>
#include <stdio.h>

enum { MAX_PRECISION = 100 };

typedef struct {
    jinja_value fill;
    char align; // one of <>^=, or NUL
    char sign;  // + or a space, to stand before a number that is not negative; or NUL
    char group; // between thousands, or NUL
    char type;
    bool prefix;              // 0x and its like
    int64_t width, precision; // precision is -1 if not given
} layout;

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

static bool is_one_of(char character, const char *choices) {
    return character != '\0' && strchr(choices, character);
}

// The next character if it is one of `choices`, or else NUL.
static char accept(reader *from, const char *choices) {
    if (from->position == from->text.length || !is_one_of(from->text.text[from->position], choices))
        return '\0';
    return from->text.text[from->position++];
}

static jinja_value read_until(reader *from, const char *stops) {
    size_t start = from->position;
    while (from->position < from->text.length && !is_one_of(from->text.text[from->position], stops))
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

static void write_integer_digits(jinja_run *run, uint64_t magnitude, const layout *as) {
    unsigned base = 10;
    if (is_one_of(as->type, "xX"))
        base = 16;
    else if (is_one_of(as->type, "ob"))
        base = as->type == 'o' ? 8 : 2;
    char digits[64];
    size_t first = sizeof digits;
    do
        digits[--first] = (as->type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[magnitude % base];
    while ((magnitude /= base) > 0);
    ow_jinja_write_repeated(run, "0", 1, as->precision - (int64_t)(sizeof digits - first));
    ow_jinja_write(run, digits + first, sizeof digits - first);
}

static void write_real_digits(jinja_run *run, double magnitude, const layout *as) {
    if (as->type == '\0' && as->precision < 0) {
        ow_jinja_print(run, jinja_float(magnitude));
        return;
    }
    if (as->precision > MAX_PRECISION)
        ow_jinja_refuse(run, "a format asks for more than %d digits", MAX_PRECISION);
    char format[] = "%.*g", text[320 + MAX_PRECISION];
    if (as->type != '\0')
        format[3] = (char)(as->type == '%' ? 'f' : as->type);
    snprintf(text, sizeof text, format, as->precision < 0 ? 6 : (int)as->precision,
             as->type == '%' ? 100 * magnitude : magnitude);
    jinja_spend(run, 64 + strlen(text));
    char *comma = strchr(text, ','); // from the locale
    if (comma)
        *comma = '.';
    jinja_write_text(run, text);
    if (as->type == '%')
        jinja_write_text(run, "%");
    else if (as->type == '\0' && !strpbrk(text, ".en"))
        jinja_write_text(run, ".0");
}

static jinja_value group_thousands(jinja_run *run, jinja_value digits, char separator) {
    size_t start = run->output->length, whole = 0;
    while (whole < digits.length && is_one_of(digits.text[whole], "0123456789"))
        whole++;
    for (size_t i = 0; i < digits.length; i++) {
        if (i > 0 && i < whole && (whole - i) % 3 == 0)
            ow_jinja_write(run, &separator, 1);
        ow_jinja_write(run, digits.text + i, 1);
    }
    return ow_jinja_take(run, start);
}

// `lead` is a number's sign and prefix.
static void write_aligned(jinja_run *run, jinja_value lead, jinja_value text, const layout *as, char align) {
    int64_t missing = OW_MAX(as->width - lead.length - (int64_t)ow_jinja_count_codes(run, text), 0);
    int64_t after = align == '<' ? missing : 0;
    if (align == '^')
        after = missing - missing / 2;
    ow_jinja_write_repeated(run, as->fill.text, as->fill.length, align == '=' ? 0 : missing - after);
    jinja_write_string(run, lead);
    ow_jinja_write_repeated(run, as->fill.text, as->fill.length, align == '=' ? missing : 0);
    jinja_write_string(run, text);
    ow_jinja_write_repeated(run, as->fill.text, as->fill.length, after);
}

static void write_number(jinja_run *run, jinja_value value, const layout *as) {
    size_t start = run->output->length, lead_length = 0;
    double real = ow_jinja_need_real(run, value);
    if (is_one_of(as->type, "dxXob") || (as->type == '\0' && jinja_is_integer(value))) {
        uint64_t bits = (uint64_t)ow_jinja_need_integer(run, value);
        write_integer_digits(run, real < 0 ? 0 - bits : bits, as);
    } else {
        write_real_digits(run, fabs(real), as);
    }
    jinja_value digits = ow_jinja_take(run, start);
    char lead[3] = "";
    if (signbit(real) || as->sign)
        lead[lead_length++] = (char)(signbit(real) ? '-' : as->sign);
    if (as->prefix && is_one_of(as->type, "xXob")) {
        lead[lead_length++] = '0';
        lead[lead_length++] = as->type;
    }
    write_aligned(run, jinja_string(lead, lead_length), as->group ? group_thousands(run, digits, as->group) : digits,
                  as, (char)(as->align ? as->align : '>'));
}

static void write_text(jinja_run *run, jinja_value text, const layout *as, char align) {
    if (as->precision >= 0)
        text = jinja_substring(text, 0, ow_jinja_code_offset(run, text, as->precision));
    write_aligned(run, jinja_text(""), text, as, align);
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

static layout read_percent_layout(reader *from) {
    layout as = {.align = '>', .precision = -1};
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
    if (is_one_of(as.type, "iu"))
        as.type = 'd';
    if (is_one_of(as.type, "src") && as.align == '=')
        as.align = '>';
    as.fill = jinja_text(as.align == '=' ? "0" : " ");
    return as;
}

static void write_percent_field(reader *from, jinja_value value) {
    if (value.kind == JINJA_ABSENT)
        refuse_format(from);
    layout as = read_percent_layout(from);
    if (as.type == 'd' && value.kind == JINJA_FLOAT && fabs(value.real) < 0x1p63)
        value = jinja_int((int64_t)value.real);
    if (is_one_of(as.type, "src"))
        write_text(from->run, convert(from->run, value, as.type), &as, as.align);
    else
        write_number(from->run, value, &as);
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
static layout read_brace_layout(reader *from, bool is_number) {
    layout as = {.fill = jinja_text(" "), .precision = -1};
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
    layout as = read_brace_layout(&spec, jinja_is_number(value));
    if (jinja_is_integer(value) && as.precision >= 0 && !is_one_of(as.type, "eEfFgG%"))
        refuse_format(&spec);
    if (jinja_is_number(value))
        write_number(from->run, value, &as);
    else
        write_text(from->run, ow_jinja_need_string(from->run, value), &as, (char)(as.align ? as.align : '<'));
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
