// Llama 1 to 3, with SmolLM and TinyLlama; and Mistral, Ministral 3, Qwen 2 and 3, and SmolLM3, which differ from it in
// a few switches.
#include "model/family.h"

#include <math.h>

typedef struct {
    ow_transformer t;
    bool may_slide;
    bool skips_rope;    // in some layers, and only those slide by default
    bool grows_queries; // at far positions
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

// Despite its name, no_rope_layers has a 1 for each layer that has a rope.
static bool has_rope(const llama *m, int32_t layer) {
    ow_config *config = m->t.config;
    const json_t *flags = ow_config_get(config->root, "no_rope_layers"), *flag = json_array_get(flags, (size_t)layer);
    if (!m->skips_rope)
        return true;
    if (!flags)
        return (layer + 1) % ow_config_size(config, "no_rope_layer_interval", 4, INT32_MAX) != 0;
    if (!json_is_number(flag) && !json_is_boolean(flag))
        ow_config_refuse(config, "no_rope_layers must give each layer a 0 or a 1");
    return json_is_true(flag) || json_number_value(flag) != 0;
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
    if (m.grows_queries)
        t->query_rotations = ow_configured_query_rope(t->config, t->graph, rotations);
    for (int32_t i = 0; i < t->layers; i++) {
        const bool turns = has_rope(&m, i), usually_slides = m.skips_rope ? !turns : i >= m.first_sliding;
        const int32_t window = m.may_slide ? ow_configured_window(t->config, i, usually_slides) : 0;
        ow_begin_layer(t, i);
        x = ow_self_attention(t, ow_norm(t, "input_layernorm", x), turns ? rotations : 0, window, 0, x);
        x = feed_forward(&m, i, x);
    }
    ow_end_transformer(t, x);
}

static llama read_llama(ow_config *config, ow_graph *graph) {
    llama m = {ow_read_transformer(config, graph, "hidden_act")};
    m.t.qkv_bias = m.t.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    m.t.mlp_bias = ow_config_flag(config, config->root, "mlp_bias", false);
    return m;
}

void ow_llama(ow_config *config, ow_graph *graph) {
    build(read_llama(config, graph));
}

void ow_smollm3(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"num_key_value_heads\": 4, \"rope_theta\": 2e6, \"tie_word_embeddings\": true, "
                               "\"sliding_window\": null, \"max_position_embeddings\": 32768}");
    llama m = read_llama(config, graph);
    m.skips_rope = true;
    m.may_slide = ow_config_flag(config, config->root, "use_sliding_window", false);
    for (int32_t i = 0; !m.may_slide && i < m.t.layers; i++) // transformers' back ends disagree on these
        if (ow_configured_window(config, i, false) > 0)
            ow_config_refuse(config, "layer_types has sliding layers, but use_sliding_window is false");
    build(m);
}

void ow_mistral(ow_config *config, ow_graph *graph) {
    build((llama){ow_read_transformer(config, graph, "hidden_act"), .may_slide = true});
}

void ow_ministral3(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"num_key_value_heads\": 8, \"head_dim\": 128, \"rms_norm_eps\": 1e-5, "
                               "\"sliding_window\": null, \"max_position_embeddings\": 262144}");
    if (!ow_config_get(config->root, "rope_scaling"))
        ow_config_defaults(config,
                           "{\"rope_parameters\": {\"rope_type\": \"yarn\", \"rope_theta\": 1e6, \"factor\": 16, "
                           "\"original_max_position_embeddings\": 16384, \"mscale\": 1, "
                           "\"mscale_all_dim\": 1, \"llama_4_scaling_beta\": 0.1}}");
    build((llama){ow_read_transformer(config, graph, "hidden_act"), .may_slide = true, .grows_queries = true});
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

// transformers normalizes its gates whatever the config says.
void ow_qwen3_vl_moe(ow_config *config, ow_graph *graph) {
    json_object_del(config->root, "norm_topk_prob");
    ow_config_defaults(config, "{\"norm_topk_prob\": true}");
    ow_qwen3_moe(config, graph);
}
