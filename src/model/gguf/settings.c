// The table of settings, and a GGUF file's metadata from a model.
#include "model/gguf/settings.h"

#include "base/numbers.h"

#include <math.h>

#define WHOLE(name) offsetof(ow_gguf_outline, name), false
#define REAL(name) offsetof(ow_gguf_outline, name), true

const ow_gguf_setting ow_gguf_setting_table[] = {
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

    {"attention.layer_norm_rms_epsilon", "norm_eps", OW_GGUF_SHORT_CONV, REAL(epsilon), true},
    {"shortconv.l_cache", "conv_L_cache", OW_GGUF_SHORT_CONV, WHOLE(taps), true},

    {"embedding_scale", "embedding_multiplier", OW_GGUF_MULTIPLIERS, REAL(embedding_scale)},
    {"residual_scale", "residual_multiplier", OW_GGUF_MULTIPLIERS, REAL(residual_scale)},
    {"attention.scale", "attention_multiplier", OW_GGUF_MULTIPLIERS, REAL(score_scale)},
    {"logit_scale", "logits_scaling", OW_GGUF_MULTIPLIERS, REAL(logit_divisor), true},

    {"expert_count", "n_routed_experts", OW_GGUF_GROUPED_EXPERTS, WHOLE(experts), true},
    {"expert_shared_count", "n_shared_experts", OW_GGUF_GROUPED_EXPERTS, WHOLE(shared_experts), true},
    {"expert_group_count", "n_group", OW_GGUF_GROUPED_EXPERTS, WHOLE(groups)},
    {"expert_group_used_count", "topk_group", OW_GGUF_GROUPED_EXPERTS, WHOLE(chosen_groups)},
    {"expert_weights_scale", "routed_scaling_factor", OW_GGUF_GROUPED_EXPERTS, REAL(routed_scale)},
    {DENSE_LAYERS, "first_k_dense_replace", OW_GGUF_GROUPED_EXPERTS, WHOLE(dense_layers)},
    {"attention.kv_lora_rank", "kv_lora_rank", OW_GGUF_LATENT, WHOLE(kv_rank), true},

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

    {"hyper_connection.count", "hc_count", OW_GGUF_QWEN4, WHOLE(streams), true},
    {"hyper_connection.low_rank", "hc_lowrank", OW_GGUF_QWEN4, WHOLE(gate_rank), true},
    {"attention.indexer.head_count", "indexer_n_heads", OW_GGUF_QWEN4, WHOLE(index_heads), true},
    {"attention.indexer.key_length", "indexer_head_dim", OW_GGUF_QWEN4, WHOLE(index_size), true},
    {"attention.indexer.top_k", "indexer_budget", OW_GGUF_QWEN4, WHOLE(index_budget), true},
    {NULL},
};

const ow_gguf_setting *ow_gguf_setting_for(const ow_gguf_architecture *architecture, const char *key) {
    for (const ow_gguf_setting *s = ow_gguf_setting_table; s->key; s++)
        if ((s->traits & ~architecture->traits) == 0 && strcmp(s->key, key) == 0)
            return s;
    return NULL;
}

void ow_gguf_set(ow_config *problems, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new_nocheck(object, key, value) != 0 && problems->status == OW_OK)
        problems->status = ow_out_of_memory(problems->error);
}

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
    if (outline->traits & OW_GGUF_SHORT_CONV)
        ow_gguf_set(problems, values, KV_HEADS, each_layer(outline, offsetof(ow_gguf_layer, kv_heads), false));
    if (architecture->period == 0) {
        if (outline->window > 0 && outline->window < outline->positions)
            ow_warn(problems->report, "llama.cpp runs %s without its sliding window, so results differ past %d tokens",
                    architecture->model_type, outline->window);
        if (outline->window > 0 && (is_full(outline->full) || outline->traits & OW_GGUF_SKIPS_ROPE))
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
    if (o->raw_gates && !(o->traits & OW_GGUF_GROUPED_EXPERTS))
        ow_config_refuse(problems, "llama.cpp's %s always has norm_topk_prob", name);
    for (int32_t i = 0; i < o->layer_count; i++)
        if (o->traits & OW_GGUF_EXPERTS && !(o->traits & OW_GGUF_GEMMA4) && !o->layers[i].has_experts &&
            i >= o->dense_layers)
            ow_config_refuse(problems, "llama.cpp's %s has experts in every layer", name);
    for (int32_t i = 0; o->traits & OW_GGUF_SKIPS_ROPE && i < o->layer_count; i++)
        if (!o->layers[i].rope != ((i + 1) % 4 == 0))
            ow_config_refuse(problems,
                             "llama.cpp's %s needs no_rope_layers with a 0 in every fourth layer and no other", name);
    if (o->traits & OW_GGUF_SHORT_CONV && o->taps < 2)
        ow_config_refuse(problems, "llama.cpp's %s needs a layer with a convolution, and a conv_L_cache over 1", name);
    if (caps_scores ? o->score_cap == 0 || o->logit_cap == 0 : o->score_cap != 0)
        ow_config_refuse(problems, "llama.cpp's %s %s has attn_logit_softcapping%s", name,
                         caps_scores ? "always" : "never", caps_scores ? " and final_logit_softcapping" : "");
    if (o->traits & OW_GGUF_GEMMA4 && o->logit_cap != 30)
        ow_warn(problems->report,
                "some builds of llama.cpp, such as 8646, take gemma4's final_logit_softcapping to be 30");
    if (o->key_size != o->value_size)
        ow_warn(problems->report,
                "llama.cpp will not load this %s, since linear_key_head_dim is not linear_value_head_dim", name);
    if (!(o->traits & (OW_GGUF_QUERY_SCALAR | OW_GGUF_GEMMA4 | OW_GGUF_MULTIPLIERS | OW_GGUF_LATENT)) &&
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
    for (const ow_gguf_setting *s = ow_gguf_setting_table; s->key; s++) {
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
    if (outline->traits & OW_GGUF_ROPE && problems.status == OW_OK)
        ow_gguf_rope_to_settings(outline, &problems, settings);
    if (outline->traits & OW_GGUF_GROUPED_EXPERTS)
        ow_gguf_deepseek_to_settings(outline, &problems, values);
    if (outline->traits & OW_GGUF_QWEN4)
        ow_gguf_qwen4_to_settings(outline, &problems, values);
    return problems.status;
}
