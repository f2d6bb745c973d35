// Between config.json and the metadata of a GGUF file.
#include "model/gguf/mapping.h"

#include "base/numbers.h"
#include "model/family.h"

#include <math.h>
#include <stdio.h>

#define WINDOW "attention.sliding_window"
#define PATTERN "attention.sliding_window_pattern"
#define INTERVAL "full_attention_interval"
#define KV_HEADS "attention.head_count_kv"
#define FEED_FORWARD "feed_forward_length"
#define QUERY_SCALAR OW_GGUF_OWN "query_pre_attn_scalar"

typedef struct {
    const char *key, *config_key; // the second is NULL for a key that only llama.cpp needs
    uint32_t traits;
    size_t field; // of an ow_gguf_outline. It is not written if it is 0, unless `needed`.
    bool real, needed;
} setting;

#define WHOLE(name) offsetof(ow_gguf_outline, name), false
#define REAL(name) offsetof(ow_gguf_outline, name), true

// Of rows with the same key, the first that fits gives config.json its value.
static const setting table[] = {
    {"block_count", "n_layer", OW_GGUF_GPT2, WHOLE(layer_count), true},
    {"context_length", "n_positions", OW_GGUF_GPT2, WHOLE(positions), true},
    {"embedding_length", "n_embd", OW_GGUF_GPT2, WHOLE(hidden), true},
    {FEED_FORWARD, "n_inner", OW_GGUF_GPT2, WHOLE(feed_forward)},
    {"attention.head_count", "n_head", OW_GGUF_GPT2, WHOLE(heads), true},
    {"attention.layer_norm_epsilon", "layer_norm_epsilon", OW_GGUF_GPT2, REAL(epsilon), true},

    {"attention.key_length", "global_head_dim", OW_GGUF_GEMMA4, WHOLE(head_size), true},
    {"attention.key_length_swa", "head_dim", OW_GGUF_GEMMA4, WHOLE(sliding_head_size), true},
    {"attention.value_length_swa", NULL, OW_GGUF_GEMMA4, WHOLE(sliding_head_size)},
    {"attention.shared_kv_layers", "num_kv_shared_layers", OW_GGUF_GEMMA4, WHOLE(shared_layers)},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input", OW_GGUF_GEMMA4, WHOLE(per_layer_width), true},
    {"expert_used_count", "top_k_experts", OW_GGUF_GEMMA4, WHOLE(chosen)},

    {"expert_count", "num_local_experts", OW_GGUF_GPT_OSS, WHOLE(experts), true},
    {"expert_feed_forward_length", "intermediate_size", OW_GGUF_GPT_OSS, WHOLE(expert_width), true},
    {FEED_FORWARD, NULL, OW_GGUF_GPT_OSS, WHOLE(feed_forward)},

    {"block_count", "num_hidden_layers", OW_GGUF_ROPE, WHOLE(layer_count), true},
    {"context_length", "max_position_embeddings", OW_GGUF_ROPE, WHOLE(positions), true},
    {"embedding_length", "hidden_size", OW_GGUF_ROPE, WHOLE(hidden), true},
    {FEED_FORWARD, "intermediate_size", OW_GGUF_ROPE, WHOLE(feed_forward)},
    {"attention.head_count", "num_attention_heads", OW_GGUF_ROPE, WHOLE(heads), true},
    {KV_HEADS, "num_key_value_heads", OW_GGUF_ROPE, WHOLE(kv_heads)},
    {"attention.key_length", "head_dim", OW_GGUF_ROPE, WHOLE(head_size)},
    {"attention.value_length", NULL, OW_GGUF_ROPE, WHOLE(head_size)},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", OW_GGUF_ROPE, REAL(epsilon), true},
    {WINDOW, "sliding_window", OW_GGUF_ROPE, WHOLE(window)},
    {"attn_logit_softcapping", "attn_logit_softcapping", OW_GGUF_GEMMA2, REAL(score_cap)},
    {"final_logit_softcapping", "final_logit_softcapping", OW_GGUF_GEMMA, REAL(logit_cap)},

    {"expert_count", "num_experts", OW_GGUF_EXPERTS, WHOLE(experts)},
    {"expert_used_count", "num_experts_per_tok", OW_GGUF_EXPERTS, WHOLE(chosen)},
    {"expert_feed_forward_length", "moe_intermediate_size", OW_GGUF_EXPERTS, WHOLE(expert_width)},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size", OW_GGUF_EXPERTS | OW_GGUF_DELTA,
     WHOLE(shared_expert_width)},

    {"ssm.conv_kernel", "linear_conv_kernel_dim", OW_GGUF_DELTA, WHOLE(taps), true},
    {"ssm.group_count", "linear_num_key_heads", OW_GGUF_DELTA, WHOLE(key_heads), true},
    {"ssm.state_size", "linear_key_head_dim", OW_GGUF_DELTA, WHOLE(key_size), true},
    {"ssm.time_step_rank", "linear_num_value_heads", OW_GGUF_DELTA, WHOLE(value_heads), true},
};

void ow_gguf_set(ow_config *problems, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new_nocheck(object, key, value) != 0 && problems->status == OW_OK)
        problems->status = ow_out_of_memory(problems->error);
}

// ---- From a model ----

static bool is_full(const ow_gguf_layer *layer) {
    return layer->head_size > 0 && layer->window == 0;
}

static json_t *each_layer(const ow_gguf_outline *outline, size_t field, bool as_flags) {
    json_t *list = json_array();
    for (const ow_gguf_layer *layer = outline->layers; layer < outline->layers + outline->layer_count; layer++) {
        const int32_t value = *(const int32_t *)((const char *)layer + field);
        if (json_array_append_new(list, as_flags ? json_boolean(value) : json_integer(value)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static void put_layer_kinds(const ow_gguf_outline *outline, ow_config *problems, json_t *values) {
    const ow_gguf_architecture *architecture = outline->architecture;
    const int32_t layers = outline->layer_count;
    if (architecture->period == 0) {
        if (outline->window > 0 && outline->window < outline->positions)
            ow_warn(problems->report, "llama.cpp runs %s without its sliding window, so results differ past %d tokens",
                    architecture->model_type, outline->window);
        if (outline->window > 0 && is_full(outline->full))
            ow_gguf_set(problems, values, PATTERN, each_layer(outline, offsetof(ow_gguf_layer, window), true));
        return;
    }
    if (outline->window == 0 && !(outline->traits & OW_GGUF_DELTA))
        ow_gguf_set(problems, values, WINDOW, json_integer(outline->positions));
    if (outline->traits & OW_GGUF_GEMMA4) {
        ow_gguf_set(problems, values, PATTERN, each_layer(outline, offsetof(ow_gguf_layer, window), true));
        if (outline->full->kv_heads != outline->kv_heads)
            ow_gguf_set(problems, values, KV_HEADS, each_layer(outline, offsetof(ow_gguf_layer, kv_heads), false));
        if (outline->layers[layers - 1].feed_forward != outline->feed_forward)
            ow_gguf_set(problems, values, FEED_FORWARD,
                        each_layer(outline, offsetof(ow_gguf_layer, feed_forward), false));
        return;
    }
    const int32_t period = is_full(outline->full) ? (int32_t)(outline->full - outline->layers) + 1 : layers + 1;
    for (int32_t i = 0; i < layers; i++)
        if (is_full(&outline->layers[i]) != ((i + 1) % period == 0))
            ow_config_refuse(problems,
                             "llama.cpp needs layer_types with full attention in every Nth layer and no other");
    if (outline->traits & OW_GGUF_DELTA || period != architecture->period)
        ow_gguf_set(problems, values, outline->traits & OW_GGUF_DELTA ? INTERVAL : PATTERN, json_integer(period));
}

static void check_fit(const ow_gguf_outline *o, ow_config *problems) {
    const char *name = o->architecture->name;
    const bool caps_scores = o->traits & OW_GGUF_GEMMA2;
    if (o->other_activation)
        ow_config_refuse(problems, "llama.cpp's %s has another activation function", name);
    if (o->raw_gates)
        ow_config_refuse(problems, "llama.cpp's %s always has norm_topk_prob", name);
    for (int32_t i = 0; i < o->layer_count; i++)
        if (o->traits & OW_GGUF_EXPERTS && !(o->traits & OW_GGUF_GEMMA4) && !o->layers[i].has_experts)
            ow_config_refuse(problems, "llama.cpp's %s has experts in every layer", name);
    if (caps_scores ? o->score_cap == 0 || o->logit_cap == 0 : o->score_cap != 0)
        ow_config_refuse(problems, "llama.cpp's %s %s has attn_logit_softcapping%s", name,
                         caps_scores ? "always" : "never", caps_scores ? " and final_logit_softcapping" : "");
    if (o->traits & OW_GGUF_GEMMA4 && o->logit_cap != 30)
        ow_warn(problems->report,
                "some builds of llama.cpp, such as 8646, take gemma4's final_logit_softcapping to be 30");
    if (o->key_size != o->value_size)
        ow_warn(problems->report,
                "llama.cpp will not load this %s, since linear_key_head_dim is not linear_value_head_dim", name);
    if (!(o->traits & (OW_GGUF_QUERY_SCALAR | OW_GGUF_GEMMA4)) &&
        fabsf(o->score_scale * sqrtf((float)o->head_size) - 1) > 1e-5F)
        ow_config_refuse(problems, "llama.cpp's %s always divides scores by the root of the head's size", name);
    const bool whole =
        o->traits & OW_GGUF_WHOLE_WIDTH ||
        (o->traits & OW_GGUF_NEIGHBOURS_ROTATE && json_is_true(json_object_get(problems->root, "attention_bias")));
    if (whole && o->heads * o->head_size != o->hidden)
        ow_warn(problems->report, "llama.cpp will not load this %s, since head_dim is not hidden_size / heads", name);
}

ow_status ow_gguf_settings_of(const ow_gguf_outline *outline, const ow_callbacks *report, ow_gguf_settings *settings,
                              ow_error *error) {
    const ow_model *model = outline->model;
    ow_config problems = {model->text_config, "this model cannot be a GGUF file", report, OW_OK, error};
    json_t *values = json_object();
    *settings = (ow_gguf_settings){values};
    for (const setting *s = table; s < table + OW_COUNT(table); s++) {
        const void *field = (const char *)outline + s->field;
        const double number = s->real ? (double)*(const float *)field : (double)*(const int32_t *)field;
        if ((s->traits & ~outline->traits) == 0 && (number != 0 || s->needed))
            ow_gguf_set(&problems, values, s->key, s->real ? json_real(number) : json_integer((json_int_t)number));
    }
    ow_gguf_set(&problems, values, "vocab_size", json_integer(model->vocabulary));
    if (outline->traits & OW_GGUF_DELTA)
        ow_gguf_set(&problems, values, "ssm.inner_size", json_integer(outline->value_heads * outline->value_size));
    if (outline->traits & OW_GGUF_QUERY_SCALAR)
        ow_gguf_set(&problems, values, QUERY_SCALAR,
                    json_real(round(1e3 / ((double)outline->score_scale * outline->score_scale)) / 1e3));
    check_fit(outline, &problems);
    put_layer_kinds(outline, &problems, values);
    if (outline->traits & OW_GGUF_ROPE)
        ow_gguf_rope_to_settings(outline, &problems, settings);
    return problems.status;
}

// ---- From a file ----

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
    return ow_checkpoint_find(&in->gguf->checkpoint, name) != NULL;
}

static const setting *setting_for(const reader *in, const char *key) {
    for (const setting *s = table; s < table + OW_COUNT(table); s++)
        if ((s->traits & ~in->architecture->traits) == 0 && strcmp(s->key, key) == 0)
            return s;
    return NULL;
}

static void copy_table(reader *in) {
    for (const setting *s = table; s < table + OW_COUNT(table); s++) {
        const json_t *value = json_object_get(in->problems.root, s->key);
        if (setting_for(in, s->key) != s || !s->config_key)
            continue;
        if (json_is_array(value) && in->architecture->traits & OW_GGUF_GEMMA4)
            value = json_array_get(value, 0);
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

static void read_layer_kinds(reader *in, int32_t layers) {
    const uint32_t traits = in->architecture->traits;
    const char *key = traits & OW_GGUF_DELTA ? INTERVAL : PATTERN;
    const json_t *pattern = json_object_get(in->problems.root, key);
    int32_t period =
        json_is_array(pattern) ? 1 : ow_config_size(&in->problems, key, in->architecture->period, INT32_MAX);
    if (traits & OW_GGUF_SLIDING_ROPE && !json_object_get(in->config, "sliding_window"))
        period = 1;
    json_t *types = json_array();
    for (size_t i = 0; i < (size_t)layers; i++) {
        const bool full =
            json_is_array(pattern) ? !json_is_true(json_array_get(pattern, i)) : (i + 1) % (size_t)period == 0;
        json_array_append_new(types, json_string(full                     ? "full_attention"
                                                 : traits & OW_GGUF_DELTA ? "linear_attention"
                                                                          : "sliding_attention"));
        if (traits & OW_GGUF_GEMMA4)
            read_gemma4_layer(in, i, full);
    }
    set(in, "layer_types", types);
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
    if (strcmp(architecture->model_type, "llama") == 0) {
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
}

static void warn_of_unknown(const reader *in) {
    static const char *const read_elsewhere[] = {"rope.",
                                                 PATTERN,
                                                 INTERVAL,
                                                 OW_GGUF_OWN,
                                                 "vocab_size",
                                                 "expert_count",
                                                 "expert_used_count",
                                                 "ssm.inner_size",
                                                 "nextn_predict_layers",
                                                 "attention.causal",
                                                 KV_HEADS};
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)in->problems.root, key, value) {
        bool known = setting_for(in, key) != NULL;
        for (size_t i = 0; i < OW_COUNT(read_elsewhere); i++)
            known |= ow_starts_with(key, read_elsewhere[i]);
        if (!known)
            ow_warn(in->problems.report, "%s: %s.%s is not used", in->gguf->path, in->architecture->name, key);
    }
}

static void read_config(reader *in) {
    static const char *const token_keys[][2] = {{"bos_token_id", "tokenizer.ggml.bos_token_id"},
                                                {"eos_token_id", "tokenizer.ggml.eos_token_id"},
                                                {"pad_token_id", "tokenizer.ggml.padding_token_id"}};
    const ow_gguf_architecture *architecture = in->architecture;
    const ow_stored_tensor *table_of_tokens = ow_checkpoint_find(&in->gguf->checkpoint, "token_embd.weight");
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
    copy_table(in);
    if (architecture->traits & OW_GGUF_ROPE && in->problems.status == OW_OK)
        read_implied(in, vocabulary);
    if (in->problems.status == OW_OK)
        warn_of_unknown(in);
}

ow_status ow_gguf_config_of(const ow_gguf *gguf, const ow_callbacks *report, json_t **config, ow_error *error) {
    reader in = {gguf};
    *config = NULL;
    const char *type = json_string_value(json_object_get(gguf->values, "general.type"));
    if (type && strcmp(type, "adapter") == 0)
        return ow_refuse(error, "%s holds an adapter for llama.cpp, not a model; name its base", gguf->path);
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
