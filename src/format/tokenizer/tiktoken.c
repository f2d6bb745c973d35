// Kimi's tiktoken.model: a line for each token, with its bytes in Base64 and its rank, which is also its id.
#include "format/tokenizer/internal.h"

#include "base/base64.h"
#include "base/numbers.h"
#include "format/folder.h"
#include "format/tokenizer/alphabet.h"
#include "format/utf8.h"

#include <stdlib.h>

#define MAX_FILE_BYTES (64 * OW_MIB)

// The first limit bounds the search for a token's halves.
enum { MAX_TOKEN_BYTES = 1024, RESERVED_TOKENS = 256 };

static ow_status add_line(ow_vocabulary *vocabulary, char *line, ow_error *error) {
    char *space = strchr(line, ' '), *end = line, spelling[2 * MAX_TOKEN_BYTES];
    const long long id = space ? strtoll(space + 1, &end, 10) : -1;
    size_t size = 0, length = 0;
    if (space)
        *space = '\0';
    if (id < 0 || id >= OW_MAX_TOKEN_IDS || end == space + 1 || end[strspn(end, " \r")] ||
        !ow_decode_base64(line, &size) || size == 0 || size > MAX_TOKEN_BYTES)
        return ow_refuse(error,
                         "a line must be a token of up to %d bytes in Base64, a space and its id; download the "
                         "file again",
                         MAX_TOKEN_BYTES);
    if (ow_vocabulary_text(vocabulary, (int32_t)id).data)
        return ow_refuse(error, "the id %lld is listed twice", id);
    for (size_t i = 0; i < size; i++)
        length += ow_alphabet_spell((uint8_t)line[i], spelling + length);
    return ow_vocabulary_add(vocabulary, (ow_slice){spelling, length}, (int32_t)id, error);
}

// tiktoken joins the two neighbours that make the token of lowest rank. So every way to cut a token into two others is
// a merge, in the order of the tokens.
static ow_status derive_merges(ow_bpe *bpe, ow_error *error) {
    const ow_vocabulary *vocabulary = &bpe->vocabulary;
    for (int32_t id = 0; id < (int32_t)vocabulary->id_count; id++) {
        const ow_slice token = ow_vocabulary_text(vocabulary, id);
        for (size_t cut = 1; cut < token.length; cut++) {
            const ow_slice left = {token.data, cut}, right = {token.data + cut, token.length - cut};
            if (!ow_utf8_continues(token.data[cut]) && ow_vocabulary_find(vocabulary, left) >= 0 &&
                ow_vocabulary_find(vocabulary, right) >= 0)
                OW_TRY(ow_bpe_add_merge(bpe, left, right, token, error));
        }
    }
    return OW_OK;
}

ow_status ow_tiktoken_read(ow_bpe *bpe, const char *folder, ow_error *error) {
    OW_SCOPED(ow_free_at) char *path = ow_format("%s/" OW_TIKTOKEN_FILE, folder), *data = NULL;
    size_t size = 0;
    OW_TRY(path ? ow_read_whole_file(path, MAX_FILE_BYTES, &data, &size, error) : ow_out_of_memory(error));
    if (ow_starts_with(data, "version https://git-lfs"))
        return ow_refuse(error, "%s is a Git LFS pointer; fetch the file itself with git lfs pull", path);
    for (size_t start = ow_starts_with(data, "\xef\xbb\xbf") ? 3 : 0, number = 1; start < size; number++) {
        char *line = data + start, *newline = memchr(line, '\n', size - start);
        start = newline ? (size_t)(newline - data) + 1 : size;
        if (newline)
            *newline = '\0';
        if (line[strspn(line, " \r")])
            OW_TRY(ow_in_context(add_line(&bpe->vocabulary, line, error), error, "%s:%zu: ", path, number));
    }
    return derive_merges(bpe, error);
}

// Ids after the vocabulary are reserved, and the settings name some of them.
static ow_status reserve_tokens(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error) {
    const int32_t first = (int32_t)tokenizer->bpe.vocabulary.id_count;
    for (int32_t id = first; id < first + RESERVED_TOKENS; id++) {
        const char *name = ow_arena_format(&tokenizer->arena, "<|reserved_token_%d|>", id);
        if (!name)
            return ow_out_of_memory(error);
        ow_added_token token = {ow_slice_of_string(name), id, .special = true};
        for (size_t i = 0; i < source->config_tokens.count; i++)
            if (source->config_tokens.items[i].id == id)
                token = source->config_tokens.items[i];
        if (!ow_added_list_append(&source->file_tokens, token))
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

ow_status ow_tiktoken_complete(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error) {
    const char *name = ow_setting_text(source->config, "tokenizer_class", "");
    if (strcmp(name, "TikTokenTokenizer") != 0)
        return ow_refuse(error,
                         "it does not say how to split text, which is known only for Kimi's tokenizer_class "
                         "TikTokenTokenizer, and tokenizer_config.json names \"%s\"; add a tokenizer.json",
                         name);
    json_auto_t *pipeline =
        json_pack("{s{ss s[{ss s{ss}} {ss sb sb}]} s{ss}}", "pre_tokenizer", "type", "Sequence", "pretokenizers",
                  "type", "Split", "pattern", "Regex", OW_KIMI_PATTERN, "type", "ByteLevel", "add_prefix_space", false,
                  "use_regex", false, "decoder", "type", "ByteLevel");
    if (json_object_update(source->pipeline, pipeline) != 0 ||
        json_object_set_new(source->model, "ignore_merges", json_true()) != 0)
        return ow_out_of_memory(error);
    return reserve_tokens(tokenizer, source, error);
}
