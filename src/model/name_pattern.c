#include "model/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MATCH_LIMIT = 100000 };

ow_match ow_match_name(const char *pattern, const char *name, size_t length) {
    int cause, found = 0;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &cause, &offset, NULL);
    pcre2_match_data *match = code ? pcre2_match_data_create_from_pattern(code, NULL) : NULL;
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    if (match && limits && pcre2_set_match_limit(limits, MATCH_LIMIT) == 0)
        found = pcre2_match(code, (PCRE2_SPTR)name, length, 0, 0, match, limits);
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return found > 0 ? OW_MATCH : found == PCRE2_ERROR_NOMATCH ? OW_NO_MATCH : OW_UNUSABLE_PATTERN;
}
