// config.json from the metadata of a GGUF file.
#include "model/gguf/settings.h"

#include "base/numbers.h"
#include "model/family.h"
#include "model/training_marks.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    const ow_gguf *gguf;
    const ow_gguf_architecture *architecture;
    ow_config problems; // its root is the file's settings
    json_t *config;
} reader;

static void set(reader *in, const char *key, json_t *value) {
    ow_gguf_set(&in->problems, in->config, key, value);
}

static bool has_tensor(const reader *in, const char *name) {
    return ow_weights_find(&in->gguf->weights, name) != NULL;
}

static void copy_table(reader *in) {
    for (const ow_gguf_setting *s = ow_gguf_setting_table; s->key; s++) {
        const json_t *value = json_object_get(in->problems.root, s->key);
        if (ow_gguf_setting_for(in->architecture, s->key) != s || !s->config_key)
            continue;
        if (json_is_array(value) && in->architecture->traits & OW_GGUF_GEMMA4)
            value = json_array_get(value, 0);
        if (json_is_array(value) && in->architecture->traits & OW_GGUF_SHORT_CONV && strcmp(s->key, KV_HEADS) == 0)
            continue; // see read_convolving_layers
        if (value ? !json_is_number(value) : s->needed)
            ow_config_refuse(&in->problems, "%s.%s must be one number", in->architecture->name, s->key);
        else if (value && (json_number_value(value) != 0 || s->needed))
            set(in, s->config_key, json_deep_copy(value));
    }
}

// A setting of the config so far.
static int32_t size_of(reader *in, const char *key, int32_t fallback, int32_t most) {
    ow_config config = in->problems;
    config.root = in->config;
    const int32_t size = ow_config_size(&config, key, fallback, most);
    in->problems.status = config.status;
    return size;
}

// Gemma 4's full layers, and those that share keys, differ from the others.
static void read_gemma4_layer(reader *in, size_t layer, bool full) {
    const json_t *settings = in->problems.root;
    const json_t *kv_heads = json_array_get(json_object_get(settings, KV_HEADS), layer);
    const json_t *width = json_array_get(json_object_get(settings, FEED_FORWARD), layer);
    char name[OW_GGUF_NAME_BYTES];
    snprintf(name, sizeof name, "blk.%zu.attn_v.weight", layer);
    if (kv_heads)
        set(in, full ? "num_global_key_value_heads" : "num_key_value_heads", json_deep_copy(kv_heads));
    if (width && !json_equal(width, json_object_get(in->config, "intermediate_size")))
        set(in, "use_double_wide_mlp", json_true());
    if (full && !json_object_get(in->config, "attention_k_eq_v"))
        set(in, "attention_k_eq_v", json_boolean(!has_tensor(in, name)));
}

// A list of flags may be one of numbers.
static bool is_set(const json_t *flag) {
    return json_is_true(flag) || json_number_value(flag) != 0;
}

static void read_layer_kinds(reader *in, int32_t layers) {
    const uint32_t traits = in->architecture->traits;
    const char *key = !(traits & OW_GGUF_DELTA)                       ? PATTERN
                      : json_object_get(in->problems.root, RECURRENT) ? RECURRENT
                                                                      : INTERVAL;
    const json_t *pattern = json_object_get(in->problems.root, key);
    int32_t period =
        json_is_array(pattern) ? 1 : ow_config_size(&in->problems, key, in->architecture->period, INT32_MAX);
    if (traits & OW_GGUF_SLIDING_ROPE && !json_object_get(in->config, "sliding_window"))
        period = 1;
    json_t *types = json_array();
    for (size_t i = 0; i < (size_t)layers; i++) {
        const bool full = json_is_array(pattern) ? !is_set(json_array_get(pattern, i)) : (i + 1) % (size_t)period == 0;
        json_array_append_new(types, json_string(full                     ? "full_attention"
                                                 : traits & OW_GGUF_DELTA ? "linear_attention"
                                                                          : "sliding_attention"));
        if (traits & OW_GGUF_GEMMA4)
            read_gemma4_layer(in, i, full);
    }
    set(in, "layer_types", types);
}

static void read_convolving_layers(reader *in, int32_t layers) {
    const json_t *listed = json_object_get(in->problems.root, KV_HEADS);
    json_t *types = json_array();
    for (size_t i = 0; i < (size_t)layers; i++) {
        const json_t *kv_heads = json_array_get(listed, i);
        const bool convolves = json_is_array(listed) && !is_set(kv_heads);
        json_array_append_new(types, json_string(convolves ? "conv" : "full_attention"));
        if (is_set(kv_heads))
            set(in, "num_key_value_heads", json_deep_copy(kv_heads));
    }
    set(in, "layer_types", types);
}

static void read_multipliers(reader *in, int32_t head_size) {
    if (!json_object_get(in->config, "attention_multiplier"))
        set(in, "attention_multiplier", json_real(1 / sqrt(head_size)));
    if (json_is_false(json_object_get(in->problems.root, "rope.scaling.finetuned"))) // llama.cpp's switch for the rope
        ow_config_refuse(&in->problems, "%s without a rope is not supported", in->architecture->name);
}

// What llama.cpp works out for itself, and the families would guess otherwise.
static void read_implied(reader *in, int64_t vocabulary) {
    const ow_gguf_architecture *architecture = in->architecture;
    const json_t *settings = in->problems.root;
    // Later layers that only help to guess ahead are of no use here.
    const int32_t layers =
        size_of(in, "num_hidden_layers", OW_REQUIRED, OW_MAX_BLOCKS) -
        (int32_t)fmin(ow_config_number(&in->problems, settings, "nextn_predict_layers", 0), OW_MAX_BLOCKS);
    const int32_t hidden = size_of(in, "hidden_size", OW_REQUIRED, OW_MAX_WIDTH);
    const int32_t heads = size_of(in, "num_attention_heads", OW_REQUIRED, OW_MAX_HEADS);
    const int32_t head_size = size_of(in, "head_dim", hidden / heads, OW_MAX_WIDTH);
    set(in, "num_hidden_layers", json_integer(layers));
    set(in, "head_dim", json_integer(head_size));
    set(in, "num_key_value_heads", json_integer(size_of(in, "num_key_value_heads", heads, OW_MAX_HEADS)));
    if (architecture->period > 0 || json_object_get(settings, PATTERN))
        read_layer_kinds(in, OW_MAX(layers, 0));
    if (json_object_get(in->config, "sliding_window") && ow_starts_with(architecture->name, "qwen"))
        json_object_update_new(in->config, json_pack("{sb si}", "use_sliding_window", true, "max_window_layers", 0));
    if (json_object_get(in->config, "sliding_window") && architecture->traits & OW_GGUF_SKIPS_ROPE)
        set(in, "use_sliding_window", json_true());
    if (architecture->traits & OW_GGUF_SHORT_CONV)
        read_convolving_layers(in, OW_MAX(layers, 0));
    if (architecture->traits & OW_GGUF_MULTIPLIERS)
        read_multipliers(in, head_size);
    if (strcmp(architecture->model_type, "llama") == 0 || architecture->traits & OW_GGUF_MULTIPLIERS) {
        set(in, "attention_bias", json_boolean(has_tensor(in, "blk.0.attn_q.bias")));
        set(in, "mlp_bias", json_boolean(has_tensor(in, "blk.0.ffn_up.bias")));
    }
    if (architecture->traits & OW_GGUF_QUERY_SCALAR) {
        const double scalar = ow_config_number(&in->problems, settings, QUERY_SCALAR,
                                               ow_gguf_query_scalar(architecture, layers, hidden, heads, head_size));
        set(in, "query_pre_attn_scalar",
            scalar == floor(scalar) && scalar < 1e9 ? json_integer((json_int_t)scalar) : json_real(scalar));
    }
    if (architecture->traits & OW_GGUF_DELTA)
        set(in, "linear_value_head_dim",
            json_integer(ow_config_size(&in->problems, "ssm.inner_size", OW_REQUIRED, OW_MAX_WIDTH) /
                         size_of(in, "linear_num_value_heads", OW_REQUIRED, OW_MAX_HEADS)));
    if (architecture->traits & OW_GGUF_GEMMA4) {
        set(in, "vocab_size_per_layer_input", json_integer(vocabulary));
        set(in, "enable_moe_block", json_boolean(json_object_get(in->config, "num_experts")));
    }
    if (!(architecture->traits & OW_GGUF_EXPERTS) && json_number_value(json_object_get(settings, "expert_count")) > 0)
        ow_config_refuse(&in->problems, "%s with experts, such as Mixtral, is not supported", architecture->name);
    if (json_is_false(json_object_get(settings, "attention.causal")))
        ow_config_refuse(&in->problems, "its attention is not causal, so it is no language model");
    ow_gguf_rope_to_config(in->gguf, architecture, &in->problems, in->config);
    if (architecture->traits & OW_GGUF_GROUPED_EXPERTS)
        ow_gguf_deepseek_to_config(in->gguf, architecture, &in->problems, in->config);
    if (architecture->traits & OW_GGUF_QWEN4)
        ow_gguf_qwen4_to_config(in->gguf, &in->problems, in->config);
}

static void read_config(reader *in) {
    static const char *const token_keys[][2] = {{"bos_token_id", "tokenizer.ggml.bos_token_id"},
                                                {"eos_token_id", "tokenizer.ggml.eos_token_id"},
                                                {"pad_token_id", "tokenizer.ggml.padding_token_id"}};
    const ow_gguf_architecture *architecture = in->architecture;
    const ow_stored_tensor *table_of_tokens = ow_weights_find(&in->gguf->weights, "token_embd.weight");
    if (!table_of_tokens) {
        ow_config_refuse(&in->problems, "it has no token_embd.weight, so it is no whole model");
        return;
    }
    const int64_t vocabulary = table_of_tokens->shape[0];
    set(in, "architectures", json_pack("[s]", architecture->class_name));
    set(in, "model_type", json_string(architecture->model_type));
    set(in, "dtype",
        json_string(table_of_tokens->dtype == OW_F32 ? "float32"
                    : table_of_tokens->dtype == OW_F16 && !(architecture->traits & OW_GGUF_GEMMA) // it overflows
                        ? "float16"
                        : "bfloat16"));
    set(in, "quantization_config", json_pack("{ss}", "quant_method", "gguf"));
    set(in, "vocab_size", json_integer(vocabulary));
    set(in, "tie_word_embeddings", json_boolean(!has_tensor(in, "output.weight")));
    for (size_t i = 0; i < OW_COUNT(token_keys); i++) {
        const json_t *id = json_object_get(in->gguf->values, token_keys[i][1]);
        const bool valid = json_is_integer(id) && json_integer_value(id) >= 0 && json_integer_value(id) < vocabulary;
        set(in, token_keys[i][0], valid ? json_deep_copy(id) : json_null());
    }
    static const char *const marks[] = {OW_NEEDS_F32_WEIGHTS, OW_NEEDS_F32_PRODUCTS};
    for (size_t i = 0; i < OW_COUNT(marks); i++)
        if (json_is_true(json_object_get(in->gguf->values, marks[i])))
            set(in, marks[i], json_true());
    copy_table(in);
    if (architecture->traits & OW_GGUF_ROPE && in->problems.status == OW_OK)
        read_implied(in, vocabulary);
}

ow_status ow_gguf_config_of(const ow_gguf *gguf, const ow_callbacks *report, json_t **config, ow_error *error) {
    reader in = {gguf};
    *config = NULL;
    OW_TRY(ow_gguf_architecture_named(gguf, &in.architecture, error));
    json_t *settings = json_object(), *value;
    in.problems = (ow_config){settings, gguf->path, report, OW_OK, error};
    in.config = *config = json_loads(in.architecture->fixed ? in.architecture->fixed : "{}", 0, NULL);
    const size_t length = strlen(in.architecture->name);
    const char *key;
    json_object_foreach(gguf->values, key, value) {
        if (ow_starts_with(key, in.architecture->name) && key[length] == '.')
            ow_gguf_set(&in.problems, settings, key + length + 1, json_incref(value));
    }
    read_config(&in);
    json_decref(settings);
    return in.problems.status;
}
