// Describes a loaded tokenizer in a GGUF file's metadata, so that llama.cpp gives the same ids.
#include "format/gguf/conventions.h"

#include "base/numbers.h"
#include "format/tokenizer/alphabet.h"
#include "format/utf8.h"

#include <stdio.h>

typedef struct {
    ow_gguf_writer *writer;
    const ow_gguf_vocabulary *vocabulary;
    const ow_tokenizer *tokenizer;
    const ow_callbacks *report;
    int32_t *ranks; // for each row, 1 + the rank of the first merge that makes its token, or 0
    ow_error *error;
} packer;

static void put(packer *p, const char *key, json_t *value) {
    char whole[64];
    snprintf(whole, sizeof whole, OW_GGUF_TOKENIZER "%s", key);
    ow_gguf_put(p->writer, whole, value);
}

// ---- How text is cut into words ----

// One pattern has many spellings, so patterns are compared by how they cut this.
static const char probe[] =
    "He's I'LL we'Re they'd 'tis\tcamelCaseWORDs HTTPServer x1 12 345 6789 12345678 1.5e-3 \xc2\xbd\xd9\xa3\n\n"
    "a/b;//\n/c!\r\n\r\n  (d)  ...?! $5+^~|`_e_ \n \t\n   f   "
    "e\xcc\x81t\xc3\xa9 \xe0\xa4\x95\xe0\xa4\xbf\xe0\xa4\xa4 \xe4\xb8\xad\xe6\x96\x87\xe3\x80\x82\xed\x95\x9c"
    "\xf0\x9f\xa6\x99\xc2\xa0g  ";

static ow_status cuts_alike(const ow_pattern *pattern, const char *source, bool *alike, ow_error *error) {
    const ow_slice text = ow_slice_of_string(probe);
    OW_SCOPED(ow_pattern_free_at) ow_pattern *other = NULL;
    OW_SCOPED(ow_matcher_free_at) ow_matcher *matcher = ow_matcher_new();
    OW_TRY(matcher ? ow_pattern_compile(ow_slice_of_string(source), false, &other, error) : ow_out_of_memory(error));
    ow_matcher_allow(matcher, text.length);
    ow_search one = {text}, two = {text};
    do {
        OW_TRY(ow_pattern_next(other, matcher, &two, error));
        OW_TRY(ow_pattern_next(pattern, matcher, &one, error));
        *alike = one.found == two.found && one.match.start == two.match.start && one.match.end == two.match.end;
    } while (*alike && one.found);
    return OW_OK;
}

static ow_status splits_as(const packer *p, const ow_gguf_splitter *splitter, bool *alike) {
    const ow_tokenizer *tokenizer = p->tokenizer;
    const char *const *pattern = splitter->patterns;
    *alike = true;
    for (const ow_tokenizer_stage *s = tokenizer->stages; *alike && s < tokenizer->stages + tokenizer->stage_count;
         s++) {
        if (s->kind == OW_STAGE_NORMAL_FORM && s->compose && !s->compatibility)
            continue;
        // Words are also kept by removing all that does not match.
        *alike = s->kind == OW_STAGE_SPLIT && *pattern &&
                 (s->behavior == OW_SPLIT_ISOLATED || (s->behavior == OW_SPLIT_REMOVED && s->invert));
        if (*alike)
            OW_TRY(cuts_alike(s->pattern, *pattern++, alike, p->error));
    }
    *alike = *alike && !*pattern;
    return OW_OK;
}

static ow_status put_byte_level(packer *p) {
    const ow_gguf_splitter *found = NULL, *splitter;
    const bool ignores_merges = p->tokenizer->bpe.ignore_merges;
    for (size_t i = 0; (splitter = ow_gguf_splitter_at(i)); i++) {
        bool alike;
        OW_TRY(splits_as(p, splitter, &alike));
        if (alike &&
            (!found || (found->ignores_merges != ignores_merges && splitter->ignores_merges == ignores_merges)))
            found = splitter;
    }
    if (!found)
        return ow_refuse(p->error, "the tokenizer cuts text into words in a way that has no known name in llama.cpp; "
                                   "export with --format safetensors, and convert that with llama.cpp");
    put(p, "model", json_string("gpt2"));
    put(p, "pre", json_stringn(found->names, strcspn(found->names, " ")));
    return OW_OK;
}

static ow_status put_sentencepiece(packer *p) {
    const ow_tokenizer *tokenizer = p->tokenizer;
    bool prefix = false, only_first = false,
         plain = tokenizer->bpe.byte_fallback && !ow_bpe_has_affixes(&tokenizer->bpe);
    for (const ow_tokenizer_stage *s = tokenizer->stages; s < tokenizer->stages + tokenizer->stage_count; s++) {
        prefix |= s->kind == OW_STAGE_PREPEND;
        only_first |= s->kind == OW_STAGE_PREPEND && s->only_first;
        plain &= s->kind == OW_STAGE_SPLIT || (s->content.data && strcmp(s->content.data, OW_SPACE_MARK) == 0);
    }
    if (!plain)
        return ow_refuse(p->error,
                         "the tokenizer is neither byte-level BPE nor plain SentencePiece with byte fallback, "
                         "so llama.cpp has no like of it; export with --format safetensors");
    // llama.cpp adds the space at the start and after every special token, or nowhere. A tokenizer that adds it only at
    // the start adds none to a prompt that opens with such a token.
    prefix &= !(only_first && p->vocabulary->prompts_open_with_marker);
    if (only_first)
        ow_note(p->report,
                prefix ? "llama.cpp puts a space after each special token, which this tokenizer does not"
                       : "llama.cpp will tokenize chats as this tokenizer does, but puts no space before plain text");
    put(p, "model", json_string(p->vocabulary->kind ? p->vocabulary->kind : "llama"));
    put(p, "pre", json_string("default"));
    put(p, "add_space_prefix", json_boolean(prefix));
    return OW_OK;
}

// ---- Tokens ----

static ow_slice text_of(const packer *p, int32_t id) {
    const ow_added_token *added = ow_tokenizer_added(p->tokenizer, id);
    return added ? added->content : ow_vocabulary_text(&p->tokenizer->bpe.vocabulary, id);
}

static ow_token_kind kind_of(const packer *p, int32_t id) {
    const ow_added_token *added = ow_tokenizer_added(p->tokenizer, id);
    const ow_slice text = text_of(p, id);
    if (!text.data)
        return OW_TOKEN_UNUSED;
    if (p->tokenizer->bpe.byte_fallback && ow_fallback_byte(text.data, text.length) >= 0)
        return OW_TOKEN_BYTE;
    if (added && added->special)
        return id == p->tokenizer->bpe.unknown_id ? OW_TOKEN_UNKNOWN : OW_TOKEN_CONTROL;
    // Gemma adds runs of the space's mark, which text reaches through merges alone.
    return added && !(p->ranks[id] && strstr(text.data, OW_SPACE_MARK)) ? OW_TOKEN_USER_DEFINED : OW_TOKEN_NORMAL;
}

static void put_tokens(packer *p) {
    const int32_t rows = p->vocabulary->rows;
    ow_gguf_put_list(p->writer, OW_GGUF_TOKENIZER "tokens", OW_GGUF_TEXT, (uint64_t)rows);
    for (int32_t id = 0; id < rows; id++) {
        char padding[32];
        snprintf(padding, sizeof padding, "[PAD%d]", id);
        const ow_slice text = text_of(p, id).data ? text_of(p, id) : ow_slice_of_string(padding);
        ow_gguf_put_text(p->writer, text.data, text.length);
    }
    ow_gguf_put_list(p->writer, OW_GGUF_TOKENIZER "token_type", OW_GGUF_I32, (uint64_t)rows);
    for (int32_t id = 0; id < rows; id++)
        ow_gguf_put_number(p->writer, OW_GGUF_I32, kind_of(p, id));
}

// The earlier a token's merge, the higher its score.
static void put_scores(packer *p) {
    ow_gguf_put_list(p->writer, OW_GGUF_TOKENIZER "scores", OW_GGUF_F32, (uint64_t)p->vocabulary->rows);
    for (int32_t id = 0; id < p->vocabulary->rows; id++)
        ow_gguf_put_number(p->writer, OW_GGUF_F32, p->ranks[id] ? -p->ranks[id] : -1e9);
}

static void put_merges(packer *p) {
    const ow_bpe *bpe = &p->tokenizer->bpe;
    ow_text joined = {0};
    ow_gguf_put_list(p->writer, OW_GGUF_TOKENIZER "merges", OW_GGUF_TEXT, bpe->merge_count);
    for (size_t rank = 0; rank < bpe->merge_count; rank++) {
        const ow_slice left = text_of(p, bpe->merges[rank].left), right = text_of(p, bpe->merges[rank].right);
        ow_text_truncate(&joined, 0);
        ow_text_append(&joined, left.data, left.length);
        ow_text_add(&joined, " ");
        ow_text_append(&joined, right.data, right.length);
        ow_gguf_put_text(p->writer, joined.data, joined.length);
    }
    p->writer->pending.failed |= joined.failed;
    ow_text_free(&joined);
}

// ---- Special tokens ----

static void put_other_stops(packer *p, int32_t eos) {
    for (size_t i = 0, used = 0; i < p->vocabulary->stop_count; i++) {
        const int32_t id = p->vocabulary->stops[i];
        if (id == eos)
            continue;
        if (used < OW_COUNT(ow_gguf_stop_keys))
            put(p, ow_gguf_stop_keys[used++], json_integer(id));
        else if (text_of(p, id).data)
            ow_note(p->report,
                    "a GGUF file names three tokens that end an answer, so llama.cpp stops at token %d (%s) only if it "
                    "knows that text",
                    id, text_of(p, id).data);
    }
}

static void put_special_tokens(packer *p) {
    const ow_gguf_vocabulary *vocabulary = p->vocabulary;
    const ow_token_affix *before = &p->tokenizer->before, *after = &p->tokenizer->after;
    const ow_gguf_special *special;
    int32_t eos = -1;
    for (size_t i = 0; (special = ow_gguf_special_at(i)); i++) {
        int32_t id = ow_tokenizer_special_id(p->tokenizer, special->key);
        if (strcmp(special->key, "bos_token") == 0 && before->count > 0)
            id = before->ids[0];
        if (strcmp(special->key, "eos_token") == 0)
            eos = id = id < 0 && vocabulary->stop_count > 0 ? vocabulary->stops[0] : id;
        if (id >= 0 && id < vocabulary->rows)
            put(p, special->gguf_key, json_integer(id));
    }
    put_other_stops(p, eos);
    put(p, "add_bos_token", json_boolean(before->count > 0));
    put(p, "add_eos_token", json_boolean(after->count > 0));
    if (before->count > 1 || after->count > 1 || (after->count == 1 && after->ids[0] != eos))
        ow_warn(p->report, "the tokenizer puts more than BOS and EOS around a text, and llama.cpp does not");
}

// Given a name like Phi-3's, llama.cpp strips, and fails unless it finds Phi-3's tokens.
static void put_name(packer *p) {
    static const char *const needed[] = {"<unk>", "<s>", "</s>", "<|endoftext|>"};
    const ow_added_list *added = &p->tokenizer->added;
    bool strips = false;
    for (size_t i = 0; i < added->count; i++)
        strips |= added->items[i].rstrip;
    for (size_t i = 0; i < OW_COUNT(needed); i++)
        strips = strips && ow_tokenizer_find(p->tokenizer, ow_slice_of_string(needed[i])) >= 0;
    const char *name = p->vocabulary->name;
    if (strips != ow_gguf_name_strips(name) || ow_utf8_valid_prefix(name, strlen(name)) < strlen(name))
        name = strips ? "Phi-3" : "model";
    ow_gguf_put(p->writer, "general.name", json_string(name));
}

static ow_status pack(packer *p) {
    const ow_bpe *bpe = &p->tokenizer->bpe;
    const int32_t rows = p->vocabulary->rows;
    if ((int32_t)bpe->vocabulary.id_count > rows)
        return ow_refuse(p->error,
                         "the tokenizer has %zu tokens and the model only %d; they belong to different models",
                         bpe->vocabulary.id_count, rows);
    if (p->tokenizer->size > rows)
        ow_note(p->report, "%d added tokens, such as %s, have no row in the model, and are left out",
                p->tokenizer->size - rows, text_of(p, rows).data);
    for (size_t rank = bpe->merge_count; rank > 0; rank--)
        p->ranks[bpe->merges[rank - 1].merged] = (int32_t)rank;
    OW_TRY(bpe->byte_level ? put_byte_level(p) : put_sentencepiece(p));
    put_name(p);
    put_tokens(p);
    if (!bpe->byte_level)
        put_scores(p);
    if (bpe->byte_level || p->vocabulary->kind)
        put_merges(p);
    put_special_tokens(p);
    for (size_t i = 0; i < OW_COUNT(ow_gguf_template_keys); i++)
        if (p->vocabulary->templates[i])
            ow_gguf_put(p->writer, ow_gguf_template_keys[i], json_string_nocheck(p->vocabulary->templates[i]));
    return OW_OK;
}

ow_status ow_gguf_put_tokenizer(ow_gguf_writer *writer, const ow_gguf_vocabulary *vocabulary,
                                const ow_callbacks *report) {
    packer p = {writer, vocabulary, vocabulary->tokenizer, report, .error = writer->error};
    if (!p.tokenizer) {
        ow_warn(report, "the model has no tokenizer, so the GGUF file takes token ids and no text");
        put(&p, "model", json_string("no_vocab"));
        return OW_OK;
    }
    OW_SCOPED(ow_free_at) int32_t *ranks = p.ranks = ow_alloc((size_t)vocabulary->rows, sizeof *p.ranks);
    return ranks ? pack(&p) : ow_out_of_memory(p.error);
}
