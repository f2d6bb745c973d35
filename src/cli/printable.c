#include "printable.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

// The length of the character at `bytes`, or 0 if it is not well-formed UTF-8.
static size_t decode(const unsigned char *bytes, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    if (*code < 0xc0 || *code >= 0xf8)
        return 0;
    size_t length = 2U + (*code >= 0xe0) + (*code >= 0xf0);
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool steers_the_terminal(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

void printable_copy(char *out, size_t size, const char *text, bool ascii) {
    size_t used = 0;
    while (*text) {
        uint32_t code;
        size_t length = decode((const unsigned char *)text, &code);
        char shown[16];
        if (length > 0 && !steers_the_terminal(code) && !(ascii && length > 1))
            snprintf(shown, sizeof shown, "%.*s", (int)length, text);
        else if (*text == '\n' || *text == '\t')
            snprintf(shown, sizeof shown, "\\%c", *text == '\n' ? 'n' : 't');
        else if (length > 1)
            snprintf(shown, sizeof shown, "\\u%04x", (unsigned)code);
        else
            snprintf(shown, sizeof shown, "\\x%02x", (unsigned char)*text);
        size_t added = strlen(shown);
        if (used + added >= size)
            break;
        memcpy(out + used, shown, added);
        used += added;
        text += length > 0 ? length : 1;
    }
    out[used] = '\0';
}
