#include "format/tokenizer/alphabet.h"

#include <string.h>
#include <utf8proc.h>

// Printable Latin-1 spells itself. The other bytes (0 to 32, 127 to 160, and 173) take U+0100 onwards, in order.
enum { FIRST_CONTROL = 0x100, FIRST_UPPER_CONTROL = 0x121, SOFT_HYPHEN = 0x143 };

static int32_t alphabet_code(int32_t byte) {
    if (byte <= 32)
        return FIRST_CONTROL + byte;
    if (byte >= 127 && byte <= 160)
        return FIRST_UPPER_CONTROL + byte - 127;
    return byte == 173 ? SOFT_HYPHEN : byte;
}

size_t ow_alphabet_spell(uint8_t byte, char *spelling) {
    return (size_t)utf8proc_encode_char(alphabet_code(byte), (uint8_t *)spelling);
}

int ow_alphabet_byte(int32_t code) {
    if (code < FIRST_CONTROL)
        return alphabet_code(code) == code ? code : -1;
    if (code < FIRST_UPPER_CONTROL)
        return code - FIRST_CONTROL;
    if (code < SOFT_HYPHEN)
        return code - FIRST_UPPER_CONTROL + 127;
    return code == SOFT_HYPHEN ? 173 : -1;
}

static int hex_digit(char digit) {
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    return digit >= 'A' && digit <= 'F' ? digit - 'A' + 10 : -1;
}

int ow_fallback_byte(const char *token, size_t length) {
    if (length != 6 || memcmp(token, "<0x", 3) != 0 || token[5] != '>')
        return -1;
    int high = hex_digit(token[3]), low = hex_digit(token[4]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}
