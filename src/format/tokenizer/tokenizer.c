// Loading a tokenizer, and what can be asked of a loaded one.
#include "format/tokenizer/internal.h"

#include "base/numbers.h"
#include "format/folder.h"

#define MAX_SENTENCEPIECE_BYTES (16 * OW_MIB)

static bool has_json_vocabulary(const char *folder) {
    return ow_folder_has(folder, "tokenizer.json") ||
           (ow_folder_has(folder, "vocab.json") && ow_folder_has(folder, "merges.txt"));
}

bool ow_tokenizer_exists(const char *folder) {
    return has_json_vocabulary(folder) || ow_folder_has(folder, OW_TIKTOKEN_FILE);
}

bool ow_tokenizer_has_settings(const char *folder) {
    return ow_folder_has(folder, "tokenizer_config.json") || ow_folder_has(folder, "special_tokens_map.json") ||
           ow_folder_has(folder, "added_tokens.json");
}

static ow_status read_sentencepiece(const char *folder, char **data, size_t *size, ow_error *error) {
    OW_SCOPED(ow_free_at) char *path = ow_format("%s/tokenizer.model", folder);
    return path ? ow_read_whole_file(path, MAX_SENTENCEPIECE_BYTES, data, size, error) : ow_out_of_memory(error);
}

// An adapter's tokenizer.model is not parsed, so it must be the model's.
static ow_status compare_sentencepiece(const char *folder, const char *adapter_folder, ow_error *error) {
    if (!ow_folder_has(folder, "tokenizer.model") || !ow_folder_has(adapter_folder, "tokenizer.model"))
        return OW_OK;
    OW_SCOPED(ow_free_at) char *models = NULL, *adapters = NULL;
    size_t model_size = 0, adapter_size = 0;
    OW_TRY(read_sentencepiece(folder, &models, &model_size, error));
    OW_TRY(read_sentencepiece(adapter_folder, &adapters, &adapter_size, error));
    if (model_size != adapter_size || memcmp(models, adapters, model_size) != 0)
        return ow_refuse(error, "%s/tokenizer.model is not the model's" OW_LACKS_VOCABULARY, adapter_folder);
    return OW_OK;
}

static ow_status build(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error) {
    OW_TRY(source->from_tiktoken ? ow_tiktoken_complete(tokenizer, source, error)
                                 : ow_tokenizer_apply_class(source, error));
    OW_TRY(ow_tokenizer_build_pipeline(tokenizer, source, error));
    OW_TRY(ow_bpe_finish(&tokenizer->bpe, error));
    return ow_tokenizer_add_tokens(tokenizer, source, error);
}

static ow_status load(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error) {
    tokenizer->special_texts = json_object();
    if (!tokenizer->special_texts || !source->pipeline || !source->model || !source->config)
        return ow_out_of_memory(error);
    OW_TRY(ow_tokenizer_read_files(tokenizer, source, error));
    return ow_in_context(build(tokenizer, source, error), error, "%s/%s: ", source->folder,
                         source->has_tokenizer_json ? "tokenizer.json"
                         : source->from_tiktoken    ? OW_TIKTOKEN_FILE
                                                    : "vocab.json");
}

ow_status ow_tokenizer_load(const char *folder, ow_tokenizer **tokenizer, ow_error *error) {
    return ow_tokenizer_load_with(folder, NULL, tokenizer, error);
}

ow_status ow_tokenizer_load_with(const char *folder, const char *adapter_folder, ow_tokenizer **tokenizer,
                                 ow_error *error) {
    *tokenizer = NULL;
    if (adapter_folder && ow_path_same(adapter_folder, folder))
        adapter_folder = NULL;
    if (adapter_folder)
        OW_TRY(compare_sentencepiece(folder, adapter_folder, error));
    if (!ow_tokenizer_exists(folder)) {
        if (ow_folder_has(folder, "tokenizer.model"))
            return ow_refuse(error,
                             "%s has only SentencePiece's tokenizer.model; load it with transformers' AutoTokenizer "
                             "and call save_pretrained, which writes tokenizer.json",
                             folder);
        return ow_refuse(error, "%s has no tokenizer: it needs tokenizer.json, or vocab.json and merges.txt", folder);
    }
    ow_tokenizer *loaded = ow_alloc(1, sizeof *loaded);
    ow_tokenizer_source source = {.folder = folder,
                                  .adapter_folder = adapter_folder,
                                  .has_tokenizer_json = ow_folder_has(folder, "tokenizer.json"),
                                  .from_tiktoken = !has_json_vocabulary(folder),
                                  .pipeline = json_object(),
                                  .model = json_object(),
                                  .config = json_object()};
    ow_status status = loaded ? load(loaded, &source, error) : ow_out_of_memory(error);
    json_decref(source.pipeline);
    json_decref(source.model);
    json_decref(source.config);
    ow_free(source.file_tokens.items);
    ow_free(source.config_tokens.items);
    if (status == OW_OK)
        *tokenizer = loaded;
    else
        ow_tokenizer_free(loaded);
    return status;
}

void ow_tokenizer_free(ow_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    for (size_t i = 0; i < tokenizer->stage_count; i++)
        ow_pattern_free(tokenizer->stages[i].pattern);
    for (size_t i = 0; i < tokenizer->decoding.count; i++)
        ow_pattern_free(tokenizer->decoding.steps[i].pattern);
    ow_bpe_free(&tokenizer->bpe);
    ow_vocabulary_free(&tokenizer->added_indices);
    ow_free(tokenizer->added.items);
    ow_free(tokenizer->added_by_id);
    ow_free(tokenizer->raw_trie.nodes);
    ow_free(tokenizer->normalized_trie.nodes);
    json_decref(tokenizer->special_texts);
    ow_arena_free(&tokenizer->arena);
    ow_free(tokenizer);
}

int32_t ow_tokenizer_size(const ow_tokenizer *tokenizer) {
    return tokenizer->size;
}

const char *ow_tokenizer_special_text(const ow_tokenizer *tokenizer, const char *key) {
    return ow_setting_text(tokenizer->special_texts, key, NULL);
}

int32_t ow_tokenizer_special_id(const ow_tokenizer *tokenizer, const char *key) {
    const char *text = ow_tokenizer_special_text(tokenizer, key);
    return text ? ow_tokenizer_find(tokenizer, ow_slice_of_string(text)) : -1;
}

const ow_added_token *ow_tokenizer_added(const ow_tokenizer *tokenizer, int32_t id) {
    if (id < 0 || id >= tokenizer->size || tokenizer->added_by_id[id] == 0)
        return NULL;
    return &tokenizer->added.items[tokenizer->added_by_id[id] - 1];
}

bool ow_tokenizer_is_special(const ow_tokenizer *tokenizer, int32_t id) {
    const ow_added_token *token = ow_tokenizer_added(tokenizer, id);
    return token && token->special;
}
