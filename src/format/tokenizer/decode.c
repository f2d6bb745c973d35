// From one token back to its bytes. Each step rewrites the token alone, so that text can be shown as it is generated.
#include "format/tokenizer/internal.h"

#include "base/numbers.h"
#include "format/tokenizer/alphabet.h"
#include "format/utf8.h"

// Replacements that feed one another stop at this length.
#define MAX_DECODED_BYTES OW_MIB

typedef struct {
    ow_slice token;   // as the steps so far have left it
    ow_text texts[2]; // they take turns to hold it
    int turn;
    bool first, last, failed;
} decoding_token;

static void free_token(decoding_token *t) {
    ow_text_free(&t->texts[0]);
    ow_text_free(&t->texts[1]);
}

static ow_text *begin_rewrite(decoding_token *t) {
    ow_text *result = &t->texts[t->turn];
    ow_text_truncate(result, 0);
    return result;
}

// `rest` is the first byte of the token that has not been dealt with.
static void end_rewrite(decoding_token *t, size_t rest) {
    ow_text *result = &t->texts[t->turn];
    ow_text_append(result, t->token.data + rest, t->token.length - rest);
    t->failed |= result->failed;
    t->token = result->failed || !result->data ? ow_slice_of_string("") : ow_slice_of_text(result);
    t->turn ^= 1;
}

static void replace(decoding_token *t, ow_slice mark, ow_slice replacement) {
    size_t done = 0, at = ow_slice_find(t->token, 0, mark);
    if (at == OW_NOT_FOUND)
        return;
    ow_text *result = begin_rewrite(t);
    for (; at != OW_NOT_FOUND && result->length < MAX_DECODED_BYTES; at = ow_slice_find(t->token, done, mark)) {
        ow_text_append(result, t->token.data + done, at - done);
        ow_text_append(result, replacement.data, replacement.length);
        done = at + mark.length;
    }
    end_rewrite(t, done);
}

// A token that ends within a character is left as it is, as is what the pattern cannot cope with.
static void replace_matches(decoding_token *t, const ow_decoder_step *step) {
    if (ow_utf8_valid_prefix(t->token.data, t->token.length) < t->token.length)
        return;
    OW_SCOPED(ow_matcher_free_at) ow_matcher *matcher = ow_matcher_new();
    t->failed |= !matcher;
    if (!matcher)
        return;
    ow_matcher_allow(matcher, t->token.length);
    ow_text *result = begin_rewrite(t);
    ow_search search = {t->token};
    ow_error ignored;
    size_t done = 0;
    for (; result->length < MAX_DECODED_BYTES && ow_pattern_next(step->pattern, matcher, &search, &ignored) == OW_OK &&
           search.found;
         done = search.match.end) {
        ow_text_append(result, t->token.data + done, search.match.start - done);
        ow_text_append(result, step->content.data, step->content.length);
    }
    end_rewrite(t, done);
}

// A token with any character from outside the alphabet, as an added one may have, stands for its own text.
static void unspell(decoding_token *t) {
    const ow_slice token = t->token;
    if (ow_utf8_valid_prefix(token.data, token.length) < token.length)
        return;
    ow_text *result = begin_rewrite(t);
    for (size_t i = 0; i < token.length; i += ow_utf8_width(token.data[i])) {
        const int byte = ow_alphabet_byte(ow_utf8_code(token.data + i));
        if (byte < 0)
            return;
        ow_text_append(result, &(char){(char)byte}, 1);
    }
    end_rewrite(t, token.length);
}

static void fall_back(decoding_token *t) {
    const int byte = ow_fallback_byte(t->token.data, t->token.length);
    if (byte < 0)
        return;
    ow_text_append(begin_rewrite(t), &(char){(char)byte}, 1);
    end_rewrite(t, t->token.length);
}

static void strip(decoding_token *t, ow_slice mark, size_t start, size_t stop) {
    ow_slice *token = &t->token;
    for (; start > 0 && mark.length > 0 && ow_slice_starts_with(*token, mark); start--)
        *token = ow_slice_part(*token, mark.length, token->length);
    for (; stop > 0 && mark.length > 0 && token->length >= mark.length &&
           memcmp(token->data + token->length - mark.length, mark.data, mark.length) == 0;
         stop--)
        token->length -= mark.length;
}

static void clean(decoding_token *t) {
    static const char *const changes[][2] = {{" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
                                             {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
                                             {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    for (size_t i = 0; i < OW_COUNT(changes); i++)
        replace(t, ow_slice_of_string(changes[i][0]), ow_slice_of_string(changes[i][1]));
}

static void join_word_piece(decoding_token *t, ow_slice prefix) {
    if (ow_slice_starts_with(t->token, prefix)) {
        strip(t, prefix, 1, 0);
        return;
    }
    ow_text_add(begin_rewrite(t), " ");
    end_rewrite(t, 0);
}

static void run_step(decoding_token *t, const ow_decoder_step *step) {
    const ow_slice space = {" ", 1}, nothing = {"", 0};
    switch (step->kind) {
    case OW_DECODE_BYTE_LEVEL:
        unspell(t);
        break;
    case OW_DECODE_BYTE_FALLBACK:
        if (!step->fused)
            fall_back(t);
        break;
    case OW_DECODE_REPLACE:
        if (step->pattern)
            replace_matches(t, step);
        else
            replace(t, step->mark, step->content);
        break;
    case OW_DECODE_STRIP:
        strip(t, step->mark, t->first || !step->fused ? step->start : 0, t->last || !step->fused ? step->stop : 0);
        break;
    case OW_DECODE_METASPACE:
        replace(t, step->mark, step->drops_first && (t->first || step->fused) ? nothing : space);
        break;
    case OW_DECODE_WORD_PIECE:
        if (!t->first && !step->fused)
            join_word_piece(t, step->mark);
        if (step->cleans)
            clean(t);
        break;
    case OW_DECODE_WORD_END:
        replace(t, step->mark, t->last || step->fused ? nothing : space);
        break;
    case OW_DECODE_CTC:
        replace(t, step->mark, nothing);
        if (step->cleans) {
            clean(t);
            replace(t, step->content, space);
        }
        break;
    }
}

static void decode(const ow_tokenizer *tokenizer, int32_t id, bool first, bool last, ow_text *text) {
    const ow_decoding *decoding = &tokenizer->decoding;
    const ow_added_token *added = ow_tokenizer_added(tokenizer, id);
    OW_SCOPED(free_token)
    decoding_token t = {added ? added->decoded : ow_vocabulary_text(&tokenizer->bpe.vocabulary, id), .first = first,
                        .last = last};
    if (!t.token.data)
        return;
    if (decoding->space_between && !first)
        ow_text_add(text, " ");
    for (size_t i = 0; i < decoding->count; i++)
        run_step(&t, &decoding->steps[i]);
    ow_text_append(text, t.token.data, t.token.length);
    text->failed |= t.failed;
}

void ow_decode_token(const ow_tokenizer *tokenizer, int32_t id, bool first, ow_text *text) {
    decode(tokenizer, id, first, false, text);
}

// What a token lacked while it was the last, such as the space for its word's end.
static void add_held_back(const ow_tokenizer *tokenizer, int32_t id, bool first, ow_text *text) {
    OW_SCOPED(ow_text_free) ow_text shown = {0}, whole = {0};
    decode(tokenizer, id, first, true, &shown);
    decode(tokenizer, id, first, false, &whole);
    if (whole.length > shown.length && ow_slice_starts_with(ow_slice_of_text(&whole), ow_slice_of_text(&shown)))
        ow_text_append(text, whole.data + shown.length, whole.length - shown.length);
    text->failed |= shown.failed || whole.failed;
}

void ow_decode_next(const ow_tokenizer *tokenizer, const int32_t *ids, size_t index, ow_text *text) {
    const ow_decoding *decoding = &tokenizer->decoding;
    if (ow_tokenizer_is_special(tokenizer, ids[index]))
        return;
    size_t shown = index; // one past the token that was shown before it
    while (shown > 0 && ow_tokenizer_is_special(tokenizer, ids[shown - 1]))
        shown--;
    if (shown > 0 && decoding->skips_repeats && ids[shown - 1] == ids[index])
        return;
    if (shown > 0 && decoding->minds_last)
        add_held_back(tokenizer, ids[shown - 1], shown == 1, text);
    decode(tokenizer, ids[index], index == 0, true, text);
}
