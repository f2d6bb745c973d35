// The regular expressions with which configs pick modules by name.
#pragma once

#include <stddef.h>

typedef enum { OW_NO_MATCH, OW_MATCH, OW_UNUSABLE_PATTERN } ow_match;

// As Python's re.match, on the first `length` bytes of the name. A pattern that takes too long is unusable.
ow_match ow_match_name(const char *pattern, const char *name, size_t length);
