#include "format/utf8.h"

#include <string.h>
#include <utf8proc.h>

size_t ow_utf8_valid_prefix(const char *text, size_t length) {
    size_t position = 0;
    while (position < length) {
        uint64_t eight;
        if (length - position >= sizeof eight) {
            memcpy(&eight, text + position, sizeof eight);
            if (!(eight & 0x8080808080808080U)) {
                position += sizeof eight;
                continue;
            }
        }
        int32_t code;
        utf8proc_ssize_t width =
            utf8proc_iterate((const uint8_t *)text + position, (utf8proc_ssize_t)(length - position), &code);
        if (width <= 0)
            break;
        position += (size_t)width;
    }
    return position;
}
