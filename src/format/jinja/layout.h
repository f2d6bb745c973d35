// Writing a number or a string as a field of a format asks: digits, sign, groups, width and fill.
#pragma once

#include "format/jinja/value.h"

typedef struct {
    jinja_value fill;
    char align; // one of <>^=, or NUL
    char sign;  // + or a space, to stand before a number that is not negative; or NUL
    char group; // between thousands, or NUL
    char type;
    bool prefix;              // 0x and its like
    int64_t width, precision; // precision is -1 if not given
} jinja_layout;

static inline bool jinja_is_one_of(char character, const char *choices) {
    return character != '\0' && strchr(choices, character);
}

void ow_jinja_lay_out_number(jinja_run *run, jinja_value value, const jinja_layout *as);
void ow_jinja_lay_out_text(jinja_run *run, jinja_value text, const jinja_layout *as);
