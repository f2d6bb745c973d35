#include "format/jinja/layout.h"

#include "format/jinja/unicode.h"

#include <math.h>
#include <stdio.h>

enum { MAX_PRECISION = 100 };

static void write_integer_digits(jinja_run *run, uint64_t magnitude, const jinja_layout *as) {
    unsigned base = 10;
    if (jinja_is_one_of(as->type, "xX"))
        base = 16;
    else if (jinja_is_one_of(as->type, "ob"))
        base = as->type == 'o' ? 8 : 2;
    char digits[64];
    size_t first = sizeof digits;
    do
        digits[--first] = (as->type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[magnitude % base];
    while ((magnitude /= base) > 0);
    ow_jinja_write_repeated(run, "0", 1, as->precision - (int64_t)(sizeof digits - first));
    ow_jinja_write(run, digits + first, sizeof digits - first);
}

static void write_real_digits(jinja_run *run, double magnitude, const jinja_layout *as) {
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
    while (whole < digits.length && jinja_is_one_of(digits.text[whole], "0123456789"))
        whole++;
    for (size_t i = 0; i < digits.length; i++) {
        if (i > 0 && i < whole && (whole - i) % 3 == 0)
            ow_jinja_write(run, &separator, 1);
        ow_jinja_write(run, digits.text + i, 1);
    }
    return ow_jinja_take(run, start);
}

// `lead` is a number's sign and prefix.
static void write_aligned(jinja_run *run, jinja_value lead, jinja_value text, const jinja_layout *as, char align) {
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

void ow_jinja_lay_out_number(jinja_run *run, jinja_value value, const jinja_layout *as) {
    size_t start = run->output->length, lead_length = 0;
    double real = ow_jinja_need_real(run, value);
    if (jinja_is_one_of(as->type, "dxXob") || (as->type == '\0' && jinja_is_integer(value))) {
        uint64_t bits = (uint64_t)ow_jinja_need_integer(run, value);
        write_integer_digits(run, real < 0 ? 0 - bits : bits, as);
    } else {
        write_real_digits(run, fabs(real), as);
    }
    jinja_value digits = ow_jinja_take(run, start);
    char lead[3] = "";
    if (signbit(real) || as->sign)
        lead[lead_length++] = (char)(signbit(real) ? '-' : as->sign);
    if (as->prefix && jinja_is_one_of(as->type, "xXob")) {
        lead[lead_length++] = '0';
        lead[lead_length++] = as->type;
    }
    write_aligned(run, jinja_string(lead, lead_length), as->group ? group_thousands(run, digits, as->group) : digits,
                  as, (char)(as->align ? as->align : '>'));
}

void ow_jinja_lay_out_text(jinja_run *run, jinja_value text, const jinja_layout *as) {
    if (as->precision >= 0)
        text = jinja_substring(text, 0, ow_jinja_code_offset(run, text, as->precision));
    write_aligned(run, jinja_text(""), text, as, (char)(as->align ? as->align : '<'));
}
