// Llama 1 to 3, with SmolLM and TinyLlama; and Mistral and Qwen 2 and 3, which differ from it in a few switches.
#include "model/family.h"

#include <math.h>

typedef struct {
    ow_transformer t;
    bool may_slide;
    int32_t first_sliding;
    ow_mixture mixture; // zeros in a dense model
} llama;

static bool has_experts(const llama *m, int32_t layer) {
    ow_config *config = m->t.config;
    const json_t *dense = ow_config_get(config->root, "mlp_only_layers");
    for (size_t i = 0; i < json_array_size(dense); i++)
        if (json_number_value(json_array_get(dense, i)) == layer)
            return false;
    return m->mixture.experts > 0 && (layer + 1) % ow_config_size(config, "decoder_sparse_step", 1, INT32_MAX) == 0;
}

static ow_id feed_forward(const llama *m, int32_t layer, ow_id x) {
    const ow_transformer *t = &m->t;
    ow_id normed = ow_norm(t, "post_attention_layernorm", x);
    if (!has_experts(m, layer))
        return ow_gated_mlp(t, "mlp", normed, ow_config_size(t->config, "intermediate_size", OW_REQUIRED, OW_MAX_WIDTH),
                            x);
    ow_id logits = ow_project(t, "mlp.gate", normed, (ow_linear_shape){m->mixture.experts, .router = true});
    return ow_add(t->graph, ow_expert_mlps(t, "mlp.experts", &m->mixture, normed, logits), x, 1);
}

static void build(llama m) {
    ow_transformer *t = &m.t;
    ow_id x = ow_embed_tokens(t, 1);
    ow_id rotations = ow_configured_rope(t->config, t->graph, (ow_rope_request){t->head_size});
    for (int32_t i = 0; i < t->layers; i++) {
        const int32_t window = m.may_slide ? ow_configured_window(t->config, i, i >= m.first_sliding) : 0;
        ow_begin_layer(t, i);
        x = ow_self_attention(t, ow_norm(t, "input_layernorm", x), rotations, window, 0, x);
        x = feed_forward(&m, i, x);
    }
    ow_end_transformer(t, x);
}

void ow_llama(ow_config *config, ow_graph *graph) {
    llama m = {ow_read_transformer(config, graph, "hidden_act")};
    m.t.qkv_bias = m.t.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    m.t.mlp_bias = ow_config_flag(config, config->root, "mlp_bias", false);
    build(m);
}

void ow_mistral(ow_config *config, ow_graph *graph) {
    build((llama){ow_read_transformer(config, graph, "hidden_act"), .may_slide = true});
}

static llama read_qwen(ow_config *config, ow_graph *graph, bool third) {
    llama m = {ow_read_transformer(config, graph, "hidden_act")};
    m.may_slide = ow_config_flag(config, config->root, "use_sliding_window", false);
    m.first_sliding = (int32_t)fmin(ow_config_number(config, config->root, "max_window_layers", 28), OW_MAX_BLOCKS);
    m.t.output_bias = third && ow_config_flag(config, config->root, "attention_bias", false);
    m.t.qkv_bias = m.t.output_bias || !third;
    m.t.normed_heads = third;
    return m;
}

void ow_qwen2(ow_config *config, ow_graph *graph) {
    build(read_qwen(config, graph, false));
}

void ow_qwen3(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"head_dim\": 128}");
    build(read_qwen(config, graph, true));
}

void ow_qwen3_moe(ow_config *config, ow_graph *graph) {
    llama m = read_qwen(config, graph, true);
    m.first_sliding = 0;
    m.mixture = ow_read_mixture(&m.t, "num_experts", "num_experts_per_tok", "moe_intermediate_size");
    m.mixture.routing.normalized = ow_config_flag(config, config->root, "norm_topk_prob", false);
    build(m);
}
