// Stepping through UTF-8. Only ow_utf8_width and ow_utf8_code need it to be valid.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline bool ow_utf8_continues(char byte) {
    return ((uint8_t)byte & 0xc0) == 0x80;
}

static inline size_t ow_utf8_width(char first) {
    uint8_t byte = (uint8_t)first;
    return byte < 0x80 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

static inline int32_t ow_utf8_code(const char *text) {
    size_t width = ow_utf8_width(text[0]);
    int32_t code = (uint8_t)text[0] & (width == 1 ? 0x7f : 0x7f >> width);
    for (size_t i = 1; i < width; i++)
        code = code << 6 | ((uint8_t)text[i] & 0x3f);
    return code;
}

// Where the character before `position` starts.
static inline size_t ow_utf8_previous(const char *text, size_t position) {
    do
        position--;
    while (position > 0 && ow_utf8_continues(text[position]));
    return position;
}

// How many leading bytes of any text are valid UTF-8.
size_t ow_utf8_valid_prefix(const char *text, size_t length);
