// The layers that most families share, under the names that Llama gave them.
#include "model/family.h"

#include <math.h>

ow_transformer ow_read_transformer(ow_config *config, ow_graph *graph, const char *activation_key) {
    ow_transformer t = {config, graph};
    t.vocabulary = ow_config_size(config, "vocab_size", OW_REQUIRED, OW_MAX_VOCABULARY);
    t.layers = ow_config_size(config, "num_hidden_layers", OW_REQUIRED, OW_MAX_BLOCKS);
    t.hidden = ow_config_size(config, "hidden_size", OW_REQUIRED, OW_MAX_WIDTH);
    t.heads = ow_config_size(config, "num_attention_heads", OW_REQUIRED, OW_MAX_HEADS);
    t.kv_heads = ow_config_size(config, "num_key_value_heads", t.heads, t.heads);
    t.head_size = ow_config_size(config, "head_dim", t.hidden / t.heads, OW_MAX_WIDTH / OW_MAX_HEADS);
    t.norm.epsilon = (float)ow_config_number(config, config->root, "rms_norm_eps", 1e-6);
    t.activation = ow_configured_activation(config, activation_key, "silu");
    t.score_scale = 1 / sqrtf((float)t.head_size);
    ow_skip_dropout(config);
    if (t.heads % t.kv_heads != 0)
        ow_config_refuse(config, "num_attention_heads must be a multiple of num_key_value_heads");
    return t;
}

ow_id ow_embed_tokens(const ow_transformer *t, float scale) {
    return ow_embedding(t->graph, ow_within(t->graph, t->config->base, "embed_tokens"), t->vocabulary, t->hidden,
                        scale);
}

void ow_begin_layer(ow_transformer *t, int32_t index) {
    t->layer = ow_name(t->graph, "%s.layers.%d", t->config->base, index);
    ow_begin_block(t->graph);
}

void ow_end_transformer(const ow_transformer *t, ow_id x) {
    ow_begin_exit(t->graph);
    ow_add_head(t, ow_rmsnorm(t->graph, ow_within(t->graph, t->config->base, "norm"), x, t->norm));
}

void ow_add_head(const ow_transformer *t, ow_id x) {
    const bool tied = ow_config_flag(t->config, t->config->root, "tie_word_embeddings", false);
    ow_head(t->graph, "lm_head", tied ? ow_within(t->graph, t->config->base, "embed_tokens") : "lm_head", x,
            t->vocabulary, t->logit_cap);
}

const char *ow_part(const ow_transformer *t, const char *part) {
    return ow_within(t->graph, t->layer, part);
}

ow_id ow_norm(const ow_transformer *t, const char *part, ow_id x) {
    return ow_rmsnorm(t->graph, ow_part(t, part), x, t->norm);
}

ow_id ow_project(const ow_transformer *t, const char *part, ow_id x, ow_linear_shape shape) {
    return ow_linear(t->graph, ow_part(t, part), x, shape);
}

ow_id ow_position_heads(const ow_transformer *t, const char *norm, ow_id x, ow_id rotations) {
    if (t->normed_heads)
        x = ow_rmsnorm(t->graph, ow_part(t, norm), x,
                       (ow_norm_shape){t->norm.epsilon, t->norm.weight_offset, t->head_size});
    return ow_rope(t->graph, x, rotations, t->head_size);
}

ow_id ow_self_attention(const ow_transformer *t, ow_id x, ow_id rotations, int32_t window, ow_id sinks,
                        ow_id residual) {
    const ow_linear_shape queries = {t->heads * t->head_size, t->qkv_bias},
                          keys = {t->kv_heads * t->head_size, t->qkv_bias};
    // Like operations lie together, so that a GPU can launch them together.
    ow_id q = ow_project(t, "self_attn.q_proj", x, queries);
    ow_id k = ow_project(t, "self_attn.k_proj", x, keys);
    ow_id v = ow_project(t, "self_attn.v_proj", x, keys);
    q = ow_position_heads(t, "self_attn.q_norm", q, t->query_rotations ? t->query_rotations : rotations);
    k = ow_position_heads(t, "self_attn.k_norm", k, rotations);
    ow_id mixed =
        ow_attend(t->graph, q, k, v, (ow_attention_shape){t->head_size, t->score_scale, window, t->score_cap, sinks});
    return ow_project(t, "self_attn.o_proj", mixed, (ow_linear_shape){t->hidden, t->output_bias, residual});
}

static ow_id widen(const ow_transformer *t, const char *part, ow_id x, int32_t width) {
    const ow_linear_shape wide = {width, t->mlp_bias};
    ow_id gate = ow_project(t, ow_within(t->graph, part, "gate_proj"), x, wide);
    ow_id up = ow_project(t, ow_within(t->graph, part, "up_proj"), x, wide);
    return ow_glu(t->graph, t->activation, gate, up);
}

ow_id ow_gated_mlp(const ow_transformer *t, const char *part, ow_id x, int32_t width, ow_id residual) {
    ow_id wide = widen(t, part, x, width);
    return ow_project(t, ow_within(t->graph, part, "down_proj"), wide,
                      (ow_linear_shape){t->hidden, t->mlp_bias, residual});
}

ow_mixture ow_read_mixture(const ow_transformer *t, const char *count_key, const char *chosen_key,
                           const char *width_key) {
    ow_config *config = t->config;
    if (!ow_config_get(config->root, count_key)) // transformers takes either name
        count_key = strcmp(count_key, "num_experts") == 0 ? "num_local_experts" : "num_experts";
    ow_mixture mixture = {
        ow_config_size(config, count_key, OW_REQUIRED, OW_MIN(OW_MAX_EXPERTS, OW_MAX_ALL_EXPERTS / t->layers))};
    mixture.width = ow_config_size(config, width_key, OW_REQUIRED, OW_MAX_WIDTH);
    mixture.routing = (ow_routing){ow_config_size(config, chosen_key, OW_REQUIRED, mixture.experts), true};
    if (ow_config_flag(config, config->root, "output_router_logits", false) && config->status == OW_OK)
        ow_warn(config->report, "%s: output_router_logits is set, but the routers' balancing loss is left out",
                config->path);
    return mixture;
}

// The gate goes before the last product, so that backward need not make that product again.
ow_id ow_expert_mlps(const ow_transformer *t, const char *part, const ow_mixture *mixture, ow_id x, ow_id logits) {
    const ow_expert expert = ow_begin_experts(t->graph, x, logits, mixture->routing);
    const char *own = ow_within(t->graph, part, "#");
    ow_id wide = ow_times(t->graph, widen(t, own, expert.x, mixture->width), expert.gates);
    return ow_end_experts(t->graph, expert,
                          ow_project(t, ow_within(t->graph, own, "down_proj"), wide, (ow_linear_shape){t->hidden}));
}
