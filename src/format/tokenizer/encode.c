// Runs a text through the stages, depth first: each piece that a stage makes is finished before the next is looked for.
#include "format/tokenizer/internal.h"

#include "base/numbers.h"
#include "format/utf8.h"

// Together these keep every position within 32 bits.
#define MAX_TEXT_BYTES OW_GIB
#define MAX_REWRITTEN_BYTES (3 * OW_GIB)
// No normal form lengthens a text over 11 times. The limit stops replacements that feed one another.
#define MAX_GROWTH 32

struct ow_encoder {
    const ow_tokenizer *tokenizer;
    ow_bpe_worker *worker;
    ow_matcher *matcher;
    ow_rewrite rewrites[OW_MAX_STAGES];
    // Of the call in progress.
    ow_tokens *tokens;
    ow_error *error;
    size_t longest_rewrite;
};

// `offset` is its place in the text as the latest rewrite left it. `first` is true if it starts the whole text.
typedef struct {
    ow_slice text;
    size_t offset;
    bool first;
} text_piece;

typedef ow_status piece_encoder(ow_encoder *encoder, size_t stage, const text_piece *piece);
static piece_encoder normalize, pre_tokenize;

void ow_tokens_free(ow_tokens *tokens) {
    ow_free(tokens->ids);
    ow_free(tokens->ends);
    *tokens = (ow_tokens){0};
}

ow_status ow_encoder_new(const ow_tokenizer *tokenizer, ow_encoder **encoder, ow_error *error) {
    *encoder = ow_alloc(1, sizeof **encoder);
    if (!*encoder)
        return ow_out_of_memory(error);
    **encoder = (ow_encoder){tokenizer, ow_bpe_worker_new(&tokenizer->bpe), ow_matcher_new()};
    if ((*encoder)->worker && (*encoder)->matcher)
        return OW_OK;
    ow_encoder_free(*encoder);
    *encoder = NULL;
    return ow_out_of_memory(error);
}

void ow_encoder_free(ow_encoder *encoder) {
    if (!encoder)
        return;
    ow_bpe_worker_free(encoder->worker);
    ow_matcher_free(encoder->matcher);
    for (size_t i = 0; i < OW_MAX_STAGES; i++)
        ow_rewrite_free(&encoder->rewrites[i]);
    ow_free(encoder);
}

static inline ow_status encode_part(ow_encoder *encoder, piece_encoder *next, size_t stage, const text_piece *whole,
                                    size_t start, size_t end) {
    if (start >= end)
        return OW_OK;
    text_piece part = {{whole->text.data + start, end - start}, whole->offset + start, whole->first && start == 0};
    return next(encoder, stage, &part);
}

static ow_status encode_around_added(ow_encoder *encoder, const ow_added_trie *trie, piece_encoder *next, size_t stage,
                                     const text_piece *piece) {
    ow_added_search search = {piece->text};
    size_t done = 0;
    for (const ow_added_token *token; (token = ow_added_find(trie, &search)); done = search.range.end) {
        OW_TRY(encode_part(encoder, next, stage, piece, done, search.range.start));
        if (!ow_tokens_append(encoder->tokens, token->id, piece->offset + search.range.end))
            return ow_out_of_memory(encoder->error);
    }
    return encode_part(encoder, next, stage, piece, done, piece->text.length);
}

// A token that strips white space can reach past the tokens that follow it.
static void keep_rising(ow_tokens *tokens, size_t from) {
    for (size_t i = tokens->count; i > from + 1; i--)
        tokens->ends[i - 2] = OW_MIN(tokens->ends[i - 2], tokens->ends[i - 1]);
}

static ow_status encode_rewritten(ow_encoder *encoder, piece_encoder *next, size_t stage, const text_piece *piece) {
    ow_rewrite *rewrite = &encoder->rewrites[stage];
    text_piece result = {.first = piece->first};
    OW_TRY(ow_rewrite_run(rewrite, &encoder->tokenizer->stages[stage], encoder->matcher, piece->text, piece->first,
                          &result.text, encoder->error));
    if (rewrite->edit_count == 0)
        return next(encoder, stage + 1, piece);
    result.first &= rewrite->edits[0].to_end > 0 || rewrite->edits[0].from_end == 0; // unless its start was dropped
    if (result.text.length > encoder->longest_rewrite)
        return ow_refuse(encoder->error, "the tokenizer's normalizer makes this text too long");
    ow_tokens *tokens = encoder->tokens;
    size_t start = tokens->count;
    OW_TRY(encode_part(encoder, next, stage + 1, &result, 0, result.text.length));
    keep_rising(tokens, start);
    if (tokens->count > start)
        ow_rewrite_map_back(rewrite, tokens->ends + start, tokens->count - start, piece->offset);
    return OW_OK;
}

// Whether a stretch of text joins the one before it, given which of them are matches.
static inline bool joins(ow_split_behavior behavior, bool previous, bool current) {
    return (behavior == OW_SPLIT_MERGED_WITH_PREVIOUS && current && !previous) ||
           (behavior == OW_SPLIT_MERGED_WITH_NEXT && previous && !current) ||
           (behavior == OW_SPLIT_CONTIGUOUS && previous == current);
}

static ow_status encode_split(ow_encoder *encoder, size_t stage, const text_piece *piece) {
    const ow_tokenizer_stage *split = &encoder->tokenizer->stages[stage];
    ow_search search = {piece->text};
    size_t start = 0; // of the part that is being gathered
    bool previous = false, in_match = true;
    // Each turn takes one stretch: a match, which may be empty, or the gap before one.
    for (size_t position = 0; position < piece->text.length;) {
        if (in_match)
            OW_TRY(ow_pattern_next(split->pattern, encoder->matcher, &search, encoder->error));
        in_match = position == search.match.start;
        const bool current = in_match != split->invert;
        if (!joins(split->behavior, previous, current)) {
            OW_TRY(encode_part(encoder, pre_tokenize, stage + 1, piece, start, position));
            start = position;
        }
        position = in_match ? search.match.end : search.match.start;
        if (current && split->behavior == OW_SPLIT_REMOVED)
            start = position;
        previous = current;
    }
    return encode_part(encoder, pre_tokenize, stage + 1, piece, start, piece->text.length);
}

static ow_status pre_tokenize(ow_encoder *encoder, size_t stage, const text_piece *piece) {
    if (stage == encoder->tokenizer->stage_count)
        return ow_bpe_encode(encoder->worker, piece->text, piece->offset, encoder->tokens)
                   ? OW_OK
                   : ow_out_of_memory(encoder->error);
    if (encoder->tokenizer->stages[stage].kind == OW_STAGE_SPLIT)
        return encode_split(encoder, stage, piece);
    return encode_rewritten(encoder, pre_tokenize, stage, piece);
}

static ow_status normalize(ow_encoder *encoder, size_t stage, const text_piece *piece) {
    if (stage < encoder->tokenizer->normalizer_count)
        return encode_rewritten(encoder, normalize, stage, piece);
    return encode_around_added(encoder, &encoder->tokenizer->normalized_trie, pre_tokenize, stage, piece);
}

static ow_status append_affix(ow_tokens *tokens, const ow_token_affix *affix, size_t end, ow_error *error) {
    for (size_t i = 0; i < affix->count; i++)
        if (!ow_tokens_append(tokens, affix->ids[i], end))
            return ow_out_of_memory(error);
    return OW_OK;
}

ow_status ow_encode(ow_encoder *encoder, const char *text, size_t length, bool add_special, ow_tokens *tokens,
                    ow_error *error) {
    const ow_tokenizer *tokenizer = encoder->tokenizer;
    tokens->count = 0;
    if (length > MAX_TEXT_BYTES)
        return ow_refuse(error, "a text is over %s; cut it into several", ow_size_label(MAX_TEXT_BYTES).text);
    size_t valid = ow_utf8_valid_prefix(text, length);
    if (valid < length)
        return ow_refuse(error, "the text is not UTF-8 at byte %zu; convert it to UTF-8", valid);
    encoder->tokens = tokens;
    encoder->error = error;
    encoder->longest_rewrite = (size_t)OW_MIN(((uint64_t)length + 8) * MAX_GROWTH, MAX_REWRITTEN_BYTES);
    ow_matcher_allow(encoder->matcher, length);

    if (add_special)
        OW_TRY(append_affix(tokens, &tokenizer->before, 0, error));
    text_piece whole = {{text, length}, 0, true};
    OW_TRY(encode_around_added(encoder, &tokenizer->raw_trie, normalize, 0, &whole));
    // What the tokenizer drops belongs to the token after it, or at the end to the last.
    if (tokens->count > 0)
        tokens->ends[tokens->count - 1] = (uint32_t)length;
    keep_rising(tokens, 0);
    return add_special ? append_affix(tokens, &tokenizer->after, length, error) : OW_OK;
}
