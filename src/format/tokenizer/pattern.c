#include "format/tokenizer/pattern.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "format/tokenizer/oniguruma.h"
#include "format/utf8.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

struct ow_pattern {
    pcre2_code *code; // NULL for a literal
    bool compiled_to_machine_code;
    size_t literal_length;
    char literal[];
};

struct ow_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    const PCRE2_SIZE *found;
};

static pcre2_code *compile(ow_slice source, int *problem) {
    PCRE2_SIZE position;
    return pcre2_compile((PCRE2_SPTR)source.data, source.length,
                         PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, problem, &position, NULL);
}

bool ow_pcre2_accepts(ow_slice source, bool *failed) {
    int problem;
    pcre2_code *code = compile(source, &problem);
    const bool accepted = code != NULL;
    *failed |= !accepted && problem == PCRE2_ERROR_HEAP_FAILED;
    pcre2_code_free(code);
    return accepted;
}

ow_status ow_pcre2_compile(ow_slice source, ow_pattern **pattern, ow_error *error) {
    int problem;
    pcre2_code *code = compile(source, &problem);
    if (!code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(problem, message, sizeof message);
        return ow_refuse(error, "%s", (const char *)message);
    }
    *pattern = ow_alloc(1, sizeof **pattern);
    if (!*pattern) {
        pcre2_code_free(code);
        return ow_out_of_memory(error);
    }
    (*pattern)->code = code;
    // Where the system forbids a JIT, the interpreter finds the same matches.
    (*pattern)->compiled_to_machine_code = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
    return OW_OK;
}

ow_status ow_pattern_compile(ow_slice source, bool literal, ow_pattern **pattern, ow_error *error) {
    *pattern = NULL;
    if (!source.data)
        return ow_refuse(error, "a pattern needs a \"String\" or a \"Regex\"");
    if (literal && source.length > 0) {
        *pattern = ow_alloc(1, sizeof **pattern + source.length);
        if (!*pattern)
            return ow_out_of_memory(error);
        memcpy((*pattern)->literal, source.data, source.length);
        (*pattern)->literal_length = source.length;
        return OW_OK;
    }
    OW_SCOPED(ow_text_free) ow_text translated = {0};
    ow_text_add(&translated, "");
    ow_status status = ow_translate_oniguruma(source, &translated, error);
    if (status == OW_OK)
        status = ow_pcre2_compile(ow_slice_of_text(&translated), pattern, error);
    return ow_in_context(status, error,
                         "the pattern %.*s: ", (int)ow_utf8_valid_prefix(source.data, OW_MIN(source.length, 200)),
                         source.data);
}

void ow_pattern_free(ow_pattern *pattern) {
    if (pattern)
        pcre2_code_free(pattern->code);
    ow_free(pattern);
}

ow_matcher *ow_matcher_new(void) {
    ow_matcher *matcher = ow_alloc(1, sizeof *matcher);
    if (!matcher)
        return NULL;
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context) {
        ow_matcher_free(matcher);
        return NULL;
    }
    matcher->found = pcre2_get_ovector_pointer(matcher->data);
    return matcher;
}

void ow_matcher_free(ow_matcher *matcher) {
    if (!matcher)
        return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    ow_free(matcher);
}

void ow_matcher_allow(ow_matcher *matcher, size_t text_length) {
    pcre2_set_match_limit(matcher->context, (uint32_t)OW_MIN(100000 + 16 * (uint64_t)text_length, UINT32_MAX));
}

static inline ow_status find(const ow_pattern *pattern, ow_matcher *matcher, size_t from, ow_search *search,
                             ow_error *error) {
    const ow_slice text = search->text;
    search->match = (ow_span){text.length, text.length};
    search->found = false;
    if (text.length == 0 || from > text.length)
        return OW_OK;
    if (!pattern->code) {
        const size_t start = ow_slice_find(text, from, (ow_slice){pattern->literal, pattern->literal_length});
        search->found = start != OW_NOT_FOUND;
        if (search->found)
            search->match = (ow_span){start, start + pattern->literal_length};
        return OW_OK;
    }
    int result = (pattern->compiled_to_machine_code ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text.data, text.length, from, PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    if (result == PCRE2_ERROR_NOMATCH)
        return OW_OK;
    if (result < 0) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(result, message, sizeof message);
        return ow_refuse(error, "the tokenizer's pattern cannot cope with this text: %s", (const char *)message);
    }
    search->match = (ow_span){matcher->found[0], matcher->found[1]};
    search->found = true;
    return OW_OK;
}

ow_status ow_pattern_next(const ow_pattern *pattern, ow_matcher *matcher, ow_search *search, ow_error *error) {
    const size_t from = search->match.end;
    const bool follows_a_match = search->started;
    search->started = true;
    OW_TRY(find(pattern, matcher, from, search, error));
    if (!search->found || !follows_a_match || search->match.end > from)
        return OW_OK;
    const size_t width = from < search->text.length ? ow_utf8_width(search->text.data[from]) : 1;
    return find(pattern, matcher, from + width, search, error);
}
