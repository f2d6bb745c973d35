// The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2.
#pragma once

#include "format/tokenizer/vocabulary.h"

typedef struct ow_pattern ow_pattern;
// One thread's working memory, for any pattern.
typedef struct ow_matcher ow_matcher;

ow_status ow_pattern_compile(ow_slice source, bool literal, ow_pattern **pattern, ow_error *error);
// These two take PCRE2's own syntax. The second sets *failed if memory ran out.
ow_status ow_pcre2_compile(ow_slice source, ow_pattern **pattern, ow_error *error);
bool ow_pcre2_accepts(ow_slice source, bool *failed);
void ow_pattern_free(ow_pattern *pattern);
OW_RELEASE_AT(ow_pattern_free, ow_pattern *)

// NULL if there is no memory.
ow_matcher *ow_matcher_new(void);
void ow_matcher_free(ow_matcher *matcher);
OW_RELEASE_AT(ow_matcher_free, ow_matcher *)
// Sets the steps that one search may take, in proportion to the text.
void ow_matcher_allow(ow_matcher *matcher, size_t text_length);

// One pass over valid UTF-8. Start with only `text` set.
typedef struct {
    ow_slice text;
    ow_span match; // once there is none left, the empty range at the text's end
    bool started, found;
} ow_search;

// A match may be empty, but not where the one before it ended, nor in an empty text.
ow_status ow_pattern_next(const ow_pattern *pattern, ow_matcher *matcher, ow_search *search, ow_error *error);
