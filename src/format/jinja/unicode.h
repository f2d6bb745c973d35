// Strings as Python sees them: rows of code points. Positions here are in bytes unless they say otherwise.
#pragma once

#include "format/jinja/value.h"
#include "format/utf8.h"

typedef enum { JINJA_LEFT = 1, JINJA_RIGHT = 2, JINJA_BOTH = 3 } jinja_side;
typedef enum { JINJA_LOWER, JINJA_UPPER, JINJA_CAPITALIZE, JINJA_TITLE, JINJA_SWAP_CASE } jinja_casing;

// The code point at *position, which moves past it. A byte that is not UTF-8 reads as U+FFFD.
int32_t ow_jinja_next_code(jinja_value string, size_t *position);
void ow_jinja_write_code(jinja_run *run, int32_t code);
size_t ow_jinja_count_codes(jinja_run *run, jinja_value string);
// Where code point `index` starts, counted from the end if negative, and held within the string.
size_t ow_jinja_code_offset(jinja_run *run, jinja_value string, int64_t index);

bool ow_jinja_is_space(int32_t code);
bool ow_jinja_is_letter(int32_t code);
bool ow_jinja_is_digit(int32_t code);
bool ow_jinja_is_alphanumeric(int32_t code);
bool ow_jinja_is_printable(int32_t code);
// Whether it has cased letters, and JINJA_LOWER, JINJA_UPPER or JINJA_TITLE would leave them as they are.
bool ow_jinja_has_casing(jinja_run *run, jinja_value string, jinja_casing casing);
jinja_value ow_jinja_change_case(jinja_run *run, jinja_value string, jinja_casing casing);

// The first match at or after `from`, and the last of all; -1 if there is none.
int64_t ow_jinja_find(jinja_run *run, jinja_value string, jinja_value part, size_t from);
int64_t ow_jinja_find_last(jinja_run *run, jinja_value string, jinja_value part);
// Strips white space, unless `characters` is given.
jinja_value ow_jinja_strip(jinja_run *run, jinja_value string, jinja_value characters, jinja_side sides);
// A negative `limit` replaces all.
jinja_value ow_jinja_replace(jinja_run *run, jinja_value string, jinja_value old, jinja_value new, int64_t limit);
jinja_value ow_jinja_split_lines(jinja_run *run, jinja_value string, bool keep_ends);
// Fills up to `width` code points on those sides.
jinja_value ow_jinja_pad(jinja_run *run, jinja_value string, int64_t width, jinja_value fill, jinja_side sides);
