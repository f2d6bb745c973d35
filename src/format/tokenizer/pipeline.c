// Turns tokenizer.json's components into stages, affixes and a decoding. What has no such form is refused by name.
#include "format/tokenizer/pipeline.h"

#define MAX_NESTING 8

ow_status ow_refuse_component(const char *role, const char *type, ow_error *error) {
    return ow_refuse(error, "the %s \"%s\" is not supported; train on tokenized records (input_ids) instead", role,
                     type);
}

ow_status ow_read_content(ow_tokenizer *tokenizer, const json_t *component, const char *key, const char *otherwise,
                          ow_slice *content, ow_error *error) {
    const json_t *value = json_object_get(component, key);
    const size_t length = json_string_length(value);
    if (otherwise && !ow_setting_is_set(value)) {
        *content = ow_slice_of_string(otherwise);
        return OW_OK;
    }
    if (!json_is_string(value) || length > OW_MAX_CONTENT_BYTES)
        return ow_refuse(error, "\"%s\" must be a string of at most %d bytes", key, OW_MAX_CONTENT_BYTES);
    *content = (ow_slice){ow_arena_strndup(&tokenizer->arena, json_string_value(value), length), length};
    return content->data ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_read_pattern(const json_t *component, ow_pattern **pattern, ow_error *error) {
    const json_t *either = json_object_get(component, "pattern"), *literal = json_object_get(either, "String");
    const json_t *source = literal ? literal : json_object_get(either, "Regex");
    return ow_pattern_compile((ow_slice){json_string_value(source), json_string_length(source)}, literal != NULL,
                              pattern, error);
}

// Older files have add_prefix_space in place of the scheme.
const char *ow_prepend_scheme(const json_t *metaspace) {
    return ow_setting_flag(metaspace, "add_prefix_space", true) ? ow_setting_text(metaspace, "prepend_scheme", "always")
                                                                : "never";
}

ow_status ow_add_stage(ow_tokenizer *tokenizer, ow_tokenizer_stage stage, ow_error *error) {
    if (tokenizer->stage_count == OW_MAX_STAGES) {
        ow_pattern_free(stage.pattern);
        return ow_refuse(error, "the normalizer and the pre-tokenizer have over %d steps", OW_MAX_STAGES);
    }
    tokenizer->stages[tokenizer->stage_count++] = stage;
    return OW_OK;
}

ow_status ow_add_regex_stage(ow_tokenizer *tokenizer, ow_tokenizer_stage stage, const char *regex, ow_error *error) {
    OW_TRY(ow_pattern_compile(ow_slice_of_string(regex), false, &stage.pattern, error));
    return ow_add_stage(tokenizer, stage, error);
}

// Calls `read` for a component, or for each one that a Sequence lists under `list_key`.
static ow_status read_components(ow_tokenizer *tokenizer, const json_t *component, const char *list_key,
                                 ow_component_reader *read, int depth, ow_error *error) {
    if (!ow_setting_is_set(component))
        return OW_OK;
    const char *type = ow_setting_text(component, "type", "");
    if (!ow_is_type(type, "Sequence"))
        return read(tokenizer, component, type, error);
    const json_t *list = json_object_get(component, list_key);
    if (!json_is_array(list) || depth == MAX_NESTING)
        return ow_refuse(error, "a Sequence needs a list of %s, nested at most %d deep", list_key, MAX_NESTING);
    for (size_t i = 0; i < json_array_size(list); i++)
        OW_TRY(read_components(tokenizer, json_array_get(list, i), list_key, read, depth + 1, error));
    return OW_OK;
}

static ow_status add_to_affix(ow_token_affix *affix, const json_t *id, ow_error *error) {
    if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= OW_MAX_TOKEN_IDS ||
        affix->count == OW_MAX_AFFIX_TOKENS)
        return ow_refuse(error, "the post-processor may add up to %d valid ids on each side", OW_MAX_AFFIX_TOKENS);
    affix->ids[affix->count++] = (int32_t)json_integer_value(id);
    return OW_OK;
}

static ow_status extend_affix(ow_token_affix *affix, const json_t *ids, ow_error *error) {
    if (!json_is_array(ids))
        return ow_refuse(error, "the post-processor's template names a token that its special_tokens lack");
    for (size_t i = 0; i < json_array_size(ids); i++)
        OW_TRY(add_to_affix(affix, json_array_get(ids, i), error));
    return OW_OK;
}

static ow_status read_post_processor(ow_tokenizer *tokenizer, const json_t *component, const char *type,
                                     ow_error *error) {
    if (ow_is_type(type, "ByteLevel")) // it only trims offsets
        return OW_OK;
    if (tokenizer->before.count + tokenizer->after.count > 0)
        return ow_refuse_component("second post-processor", type, error);
    if (ow_is_type(type, "BertProcessing") || ow_is_type(type, "RobertaProcessing")) {
        OW_TRY(add_to_affix(&tokenizer->before, json_array_get(json_object_get(component, "cls"), 1), error));
        return add_to_affix(&tokenizer->after, json_array_get(json_object_get(component, "sep"), 1), error);
    }
    if (!ow_is_type(type, "TemplateProcessing"))
        return ow_refuse_component("post-processor", type, error);
    const json_t *items = json_object_get(component, "single"), *tokens = json_object_get(component, "special_tokens");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_object_get(item, "Sequence")) {
            texts++;
            continue;
        }
        const char *name = ow_setting_text(json_object_get(item, "SpecialToken"), "id", "");
        const json_t *ids = json_object_get(json_object_get(tokens, name), "ids");
        OW_TRY(extend_affix(texts ? &tokenizer->after : &tokenizer->before, ids, error));
    }
    return texts == 1 ? OW_OK : ow_refuse(error, "the post-processor's template must hold the text once");
}

static ow_status read_model_options(ow_tokenizer *tokenizer, const json_t *model, ow_error *error) {
    ow_bpe *bpe = &tokenizer->bpe;
    const char *type = ow_setting_text(model, "type", "BPE");
    if (!ow_is_type(type, "BPE"))
        return ow_refuse_component("model", type, error);
    if (bpe->vocabulary.count == 0)
        return ow_refuse(error, "there is no BPE vocabulary");
    if (json_number_value(json_object_get(model, "dropout")) != 0) // a text's tokens would be random
        return ow_refuse_component("BPE option", "dropout", error);
    OW_TRY(ow_read_content(tokenizer, model, "continuing_subword_prefix", "", &bpe->inner_prefix, error));
    OW_TRY(ow_read_content(tokenizer, model, "end_of_word_suffix", "", &bpe->last_suffix, error));
    bpe->byte_fallback = ow_setting_flag(model, "byte_fallback", false);
    bpe->fuse_unknown = ow_setting_flag(model, "fuse_unk", false);
    bpe->ignore_merges = ow_setting_flag(model, "ignore_merges", false);
    const char *unknown = ow_setting_text(model, "unk_token", NULL);
    bpe->unknown_id = unknown ? ow_vocabulary_find(&bpe->vocabulary, ow_slice_of_string(unknown)) : -1;
    return OW_OK;
}

// "truncation" and "padding" are left alone: transformers turns both off unless a call asks for them.
ow_status ow_tokenizer_build_pipeline(ow_tokenizer *tokenizer, const ow_tokenizer_source *source, ow_error *error) {
    const json_t *pipeline = source->pipeline, *decoder = json_object_get(pipeline, "decoder");
    OW_TRY(read_model_options(tokenizer, source->model, error));
    OW_TRY(read_components(tokenizer, json_object_get(pipeline, "normalizer"), "normalizers", ow_read_normalizer, 0,
                           error));
    tokenizer->normalizer_count = tokenizer->stage_count;
    OW_TRY(read_components(tokenizer, json_object_get(pipeline, "pre_tokenizer"), "pretokenizers",
                           ow_read_pre_tokenizer, 0, error));
    if (tokenizer->bpe.byte_level && !ow_bpe_can_read_bytes(&tokenizer->bpe))
        OW_TRY(ow_add_spelling_stage(tokenizer, error));
    OW_TRY(read_components(tokenizer, json_object_get(pipeline, "post_processor"), "processors", read_post_processor, 0,
                           error));
    tokenizer->decoding.space_between = !ow_setting_is_set(decoder);
    return read_components(tokenizer, decoder, "decoders", ow_read_decoder, 0, error);
}
