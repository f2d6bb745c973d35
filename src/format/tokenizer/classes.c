// transformers 5 runs tokenizer.json as it is only for some tokenizers. For the classes below it keeps the vocabulary,
// the merges and the post-processor, and builds the rest anew. The ids can differ, and these are the ones that count.
#include "format/tokenizer/internal.h"

#include "base/numbers.h"

#define QWEN_PATTERN(letters, word_characters)                                                                  \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" letters "+|\\p{N}| ?[^\\s" word_characters "\\p{N}]+" \
    "[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define END_OF_TEXT "<|endoftext|>"

static json_t *byte_level(const json_t *config, bool use_regex) {
    return json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space",
                     ow_setting_flag(config, "add_prefix_space", false), "use_regex", use_regex);
}

json_t *ow_replace_component(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

json_t *ow_mark_decoder(bool strip) {
    return json_pack("{ss s[o {ss} {ss} {ss ss si si}]}", "type", "Sequence", "decoders",
                     ow_replace_component(OW_SPACE_MARK, " "), "type", "ByteFallback", "type", "Fuse", "type", "Strip",
                     "content", " ", "start", (int)strip, "stop", 0);
}

static json_t *gpt2_pipeline(const json_t *config) {
    return json_pack("{sn so s{ss}}", "normalizer", "pre_tokenizer", byte_level(config, true), "decoder", "type",
                     "ByteLevel");
}

// Qwen3.5 as published names Qwen2's class, and declares its own pattern. transformers overlooks that, and so cuts
// Hindi or Thai at every vowel sign, as the model never saw them.
static json_t *qwen_pipeline(const json_t *config, const char *usual_pattern) {
    const char *pattern = ow_setting_text(config, "pretokenize_regex", usual_pattern);
    json_t *split = json_pack("{ss s{ss} ss}", "type", "Split", "pattern", "Regex", pattern, "behavior", "Isolated");
    return json_pack("{s{ss} s{ss s[oo]} s{ss}}", "normalizer", "type", "NFC", "pre_tokenizer", "type", "Sequence",
                     "pretokenizers", split, byte_level(config, false), "decoder", "type", "ByteLevel");
}

static json_t *qwen2_pipeline(const json_t *config) {
    return qwen_pipeline(config, QWEN_PATTERN("\\p{L}", "\\p{L}"));
}

static json_t *qwen3_5_pipeline(const json_t *config) {
    return qwen_pipeline(config, QWEN_PATTERN("[\\p{L}\\p{M}]", "\\p{L}\\p{M}"));
}

static json_t *llama_pipeline(const json_t *config) {
    bool prefix = ow_setting_flag(config, "add_prefix_space", true);
    const char *scheme = ow_setting_flag(config, "legacy", false) ? "always" : "first";
    return json_pack("{sn s{ss ss ss sb} so}", "normalizer", "pre_tokenizer", "type", "Metaspace", "replacement",
                     OW_SPACE_MARK, "prepend_scheme", prefix ? scheme : "never", "split", false, "decoder",
                     ow_mark_decoder(prefix));
}

static json_t *gemma_pipeline(const json_t *config) {
    (void)config;
    return json_pack("{so sn so}", "normalizer", ow_replace_component(" ", OW_SPACE_MARK), "pre_tokenizer", "decoder",
                     ow_mark_decoder(false));
}

static const char *const default_keys[] = {"bos_token", "eos_token", "unk_token", "pad_token", "mask_token"};

typedef struct {
    const char *name;
    json_t *(*pipeline)(const json_t *config);
    bool byte_fallback, uses_unknown, resets_special_tokens;
    const char *defaults[OW_COUNT(default_keys)];
} tokenizer_class;

static const tokenizer_class classes[] = {
    {"GPT2Tokenizer", gpt2_pipeline, .defaults = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"Qwen2Tokenizer", qwen2_pipeline, .resets_special_tokens = true,
     .defaults = {NULL, END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"Qwen3_5Tokenizer", qwen3_5_pipeline, .defaults = {NULL, END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"LlamaTokenizer", llama_pipeline, .byte_fallback = true, .defaults = {"<s>", "</s>", "<unk>"}},
    {"GemmaTokenizer", gemma_pipeline, .byte_fallback = true, .uses_unknown = true,
     .defaults = {"<bos>", "<eos>", "<unk>", "<pad>", "<mask>"}},
};

#define AS_SAVED "TokenizersBackend"

// The class of a model type, for a tokenizer that names none. One that overrules wins even over a named class.
static const struct {
    const char *model_type, *class_name;
    bool overrules;
} model_classes[] = {
    {"qwen2", "Qwen2Tokenizer", true},  {"mistral", AS_SAVED, true},         {"phi3", AS_SAVED, true},
    {"gpt2", "GPT2Tokenizer"},          {"qwen3", "Qwen2Tokenizer"},         {"qwen3_moe", "Qwen2Tokenizer"},
    {"qwen3_5", "Qwen3_5Tokenizer"},    {"qwen3_5_moe", "Qwen3_5Tokenizer"}, {"gemma2", "GemmaTokenizer"},
    {"gemma3", "GemmaTokenizer"},       {"gemma3_text", "GemmaTokenizer"},   {"qwen3_5_text", "Qwen3_5Tokenizer"},
    {"mistral3", AS_SAVED, true},       {"ministral", AS_SAVED, true},       {"ministral3", AS_SAVED, true},
    {"granite", AS_SAVED, true},        {"glm4_moe", AS_SAVED, true},        {"qwen4", "Qwen3_5Tokenizer"},
    {"qwen4_text", "Qwen3_5Tokenizer"}, {"qwen4_moe", "Qwen3_5Tokenizer"},   {"qwen4_moe_text", "Qwen3_5Tokenizer"},
};

static const char *choose_class_name(const ow_tokenizer_source *source) {
    const char *named = ow_setting_text(source->config, "tokenizer_class", NULL);
    const char *model_type = ow_setting_text(source->config, "model_type", "");
    for (size_t i = 0; i < OW_COUNT(model_classes); i++) {
        const bool usable = source->has_tokenizer_json || strcmp(model_classes[i].class_name, AS_SAVED) != 0;
        if (strcmp(model_classes[i].model_type, model_type) == 0 && usable && (!named || model_classes[i].overrules))
            return model_classes[i].class_name;
    }
    return named ? named : AS_SAVED;
}

static const tokenizer_class *find_class(const char *name) {
    for (size_t i = 0; i < OW_COUNT(classes); i++) {
        size_t length = strlen(classes[i].name);
        if (ow_starts_with(name, classes[i].name) && (!name[length] || strcmp(name + length, "Fast") == 0))
            return &classes[i];
    }
    return NULL;
}

static bool set_defaults(const tokenizer_class *chosen, json_t *config) {
    for (size_t i = 0; i < OW_COUNT(default_keys); i++)
        if (chosen->defaults[i] && !json_object_get(config, default_keys[i]) &&
            json_object_set_new(config, default_keys[i], json_string(chosen->defaults[i])) != 0)
            return false;
    return true;
}

static bool rebuild(const tokenizer_class *chosen, ow_tokenizer_source *source) {
    if (!set_defaults(chosen, source->config))
        return false;
    const json_t *unknown = chosen->uses_unknown ? json_object_get(source->config, "unk_token") : NULL;
    json_t *pipeline = chosen->pipeline(source->config);
    json_t *model =
        json_pack("{sb sb sn sn sn sb ss?}", "byte_fallback", chosen->byte_fallback, "fuse_unk", chosen->byte_fallback,
                  "dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges", false, "unk_token",
                  ow_setting_text(unknown, "content", json_string_value(unknown)));
    bool done = json_object_update(source->pipeline, pipeline) == 0 && json_object_update(source->model, model) == 0;
    json_decref(pipeline);
    json_decref(model);
    source->rebuilt = true;
    source->resets_special_tokens = chosen->resets_special_tokens;
    return done;
}

ow_status ow_tokenizer_apply_class(ow_tokenizer_source *source, ow_error *error) {
    const char *name = choose_class_name(source);
    const tokenizer_class *chosen = find_class(name);
    if (!source->has_tokenizer_json && (!chosen || chosen->byte_fallback))
        return ow_refuse(error,
                         "vocab.json and merges.txt do not say how to split text for the class %s; add tokenizer.json, "
                         "or set tokenizer_class in tokenizer_config.json to GPT2Tokenizer or Qwen2Tokenizer",
                         name);
    if (!chosen)
        return OW_OK;
    // Some models name a class of the wrong kind, which would mangle every text. The file is right about those.
    bool file_is_byte_level =
        strcmp(ow_setting_text(json_object_get(source->pipeline, "decoder"), "type", ""), "ByteLevel") == 0;
    if (chosen->byte_fallback ? file_is_byte_level : ow_setting_flag(source->model, "byte_fallback", false))
        return OW_OK;
    return rebuild(chosen, source) ? OW_OK : ow_out_of_memory(error);
}
