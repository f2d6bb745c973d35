// Strings and numbers, spelled as in Python.
#include "format/jinja/parser.h"
#include "format/jinja/unicode.h"

#include <stdio.h>
#include <stdlib.h>

// NUL past the end.
static char peek(jinja_value source, size_t position) {
    if (position >= source.length)
        return '\0';
    return source.text[position];
}

static int digit_value(char character) {
    if (character >= '0' && character <= '9')
        return character - '0';
    int letter = character | 0x20;
    return letter >= 'a' && letter <= 'z' ? letter - 'a' + 10 : 36;
}

static void write_numeric_escape(jinja_run *run, jinja_value source, size_t *position, int base, int digits) {
    int64_t code = 0;
    for (; digits > 0 && digit_value(peek(source, *position)) < base; digits--)
        code = code * base + digit_value(source.text[(*position)++]);
    if ((base == 16 && digits > 0) || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        ow_jinja_refuse(run, "an escape in a string is cut short, or is not a character");
    ow_jinja_write_code(run, (int32_t)code);
}

// *position is just after the backslash.
static void write_escape(jinja_run *run, jinja_value source, size_t *position) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    if (digit_value(peek(source, *position)) < 8) {
        write_numeric_escape(run, source, position, 8, 3);
        return;
    }
    int32_t code = ow_jinja_next_code(source, position);
    const char *letter = code > 0 && code < 128 ? strchr(letters, code) : NULL;
    if (letter) {
        ow_jinja_write(run, &meanings[letter - letters], 1);
    } else if (code == 'x' || code == 'u' || code == 'U') {
        int wide = code == 'u' ? 4 : 8;
        write_numeric_escape(run, source, position, 16, code == 'x' ? 2 : wide);
    } else if (code == 'N') {
        ow_jinja_refuse(run, "\\N{...} is not supported; write the character itself");
    } else if (code > 127) {
        ow_jinja_print_escape(run, code); // Jinja escapes the character first, and the two backslashes make one
    } else if (code != '\n') {
        jinja_write_text(run, "\\");
        ow_jinja_write_code(run, code);
    }
}

jinja_value ow_jinja_read_string(jinja_run *run, jinja_value source, size_t *position) {
    size_t start = run->output->length;
    char quote = source.text[(*position)++];
    while (*position < source.length) {
        char character = source.text[(*position)++];
        if (character == quote)
            return ow_jinja_take(run, start);
        if (character == '\\' && *position < source.length)
            write_escape(run, source, position);
        else
            ow_jinja_write(run, &character, 1);
    }
    ow_jinja_refuse(run, "a string has no closing %c", quote);
}

// Where the digits from `position` end. One underscore may stand between two.
static size_t skip_digits(jinja_value source, size_t position, int base) {
    while (digit_value(peek(source, position)) < base) {
        position++;
        position += peek(source, position) == '_' && digit_value(peek(source, position + 1)) < base;
    }
    return position;
}

static int prefix_base(jinja_value source, size_t position) {
    if (peek(source, position) != '0')
        return 0;
    switch (peek(source, position + 1) | 0x20) {
    case 'b':
        return 2;
    case 'o':
        return 8;
    case 'x':
        return 16;
    default:
        return 0;
    }
}

jinja_value ow_jinja_read_integer(jinja_value source, size_t *position, int base) {
    size_t start = *position;
    int prefix = prefix_base(source, start);
    if (prefix != 0 && (base == 0 || base == prefix)) {
        base = prefix;
        start += 2;
    } else if (base == 0) {
        base = 10;
    }
    size_t end = skip_digits(source, start, base);
    int64_t number = 0;
    for (size_t i = start; i < end; i++)
        if (source.text[i] != '_' && (__builtin_mul_overflow(number, base, &number) ||
                                      __builtin_add_overflow(number, digit_value(source.text[i]), &number)))
            return jinja_absent();
    if (end == start)
        return jinja_absent();
    *position = end;
    return jinja_int(number);
}

// Reads "e-12", if that comes next.
static int64_t read_exponent(jinja_value source, size_t *position) {
    if ((peek(source, *position) | 0x20) != 'e')
        return 0;
    char sign = peek(source, *position + 1);
    size_t end = *position + 1 + (sign == '-' || sign == '+');
    jinja_value digits = ow_jinja_read_integer(source, &end, 10);
    if (digits.kind == JINJA_ABSENT)
        return 0;
    *position = end;
    int64_t size = OW_MIN(digits.integer, INT32_MAX);
    return sign == '-' ? -size : size;
}

jinja_value ow_jinja_read_float(jinja_run *run, jinja_value source, size_t *position, bool strict) {
    size_t start = *position, point = skip_digits(source, start, 10), digits_end = point;
    if (peek(source, point) == '.' && (!strict || digit_value(peek(source, point + 1)) < 10))
        digits_end = skip_digits(source, point + 1, 10);
    size_t end = digits_end;
    int64_t exponent = read_exponent(source, &end);
    if ((point == start && digits_end <= point + 1) || (strict && end == point))
        return jinja_absent();
    // The point moves into the exponent, since how strtod spells it depends on the locale.
    enum { EXPONENT_ROOM = 24 };
    char *plain = ow_jinja_alloc(run, digits_end - start + EXPONENT_ROOM, 1), *next = plain;
    for (size_t i = start; i < digits_end; i++) {
        if (digit_value(source.text[i]) < 10) {
            *next++ = source.text[i];
            exponent -= i > point;
        }
    }
    snprintf(next, EXPONENT_ROOM, "e%lld", (long long)exponent);
    *position = end;
    return jinja_float(strtod(plain, NULL));
}
