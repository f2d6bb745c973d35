// LFM2 and 2.5. Most layers mix rows by a short convolution between two gates; the others are attention.
#include "model/family.h"

#include <math.h>

enum { MOST_TAPS = 16 };

static ow_id short_convolution(const ow_transformer *t, ow_id x, ow_id residual) {
    ow_graph *graph = t->graph;
    const bool bias = ow_config_flag(t->config, t->config->root, "conv_bias", false);
    const int32_t taps = ow_config_size(t->config, "conv_L_cache", 3, MOST_TAPS);
    ow_id all = ow_project(t, "conv.in_proj", x, (ow_linear_shape){3 * t->hidden, bias});
    ow_id input_gate = ow_columns(graph, all, 0, t->hidden);
    ow_id output_gate = ow_columns(graph, all, t->hidden, t->hidden);
    ow_id y = ow_product(graph, input_gate, ow_columns(graph, all, 2 * t->hidden, t->hidden));
    y = ow_convolve(graph, ow_part(t, "conv.conv"), y, taps, 1);
    if (bias)
        y = ow_add_bias(graph, ow_part(t, "conv.conv"), y);
    return ow_project(t, "conv.out_proj", ow_product(graph, output_gate, y),
                      (ow_linear_shape){t->hidden, bias, residual});
}

static ow_id attention(const ow_transformer *t, ow_id x, ow_id rotations, ow_id residual) {
    const ow_linear_shape keys = {t->kv_heads * t->head_size};
    ow_id q = ow_project(t, "self_attn.q_proj", x, (ow_linear_shape){t->heads * t->head_size});
    ow_id k = ow_project(t, "self_attn.k_proj", x, keys);
    ow_id v = ow_project(t, "self_attn.v_proj", x, keys);
    q = ow_position_heads(t, "self_attn.q_layernorm", q, rotations);
    k = ow_position_heads(t, "self_attn.k_layernorm", k, rotations);
    ow_id mixed = ow_attend(t->graph, q, k, v, (ow_attention_shape){t->head_size, t->score_scale});
    return ow_project(t, "self_attn.out_proj", mixed, (ow_linear_shape){t->hidden, .residual = residual});
}

static ow_id feed_forward(const ow_transformer *t, ow_id x, int32_t width, ow_id residual) {
    ow_id gate = ow_project(t, "feed_forward.w1", x, (ow_linear_shape){width});
    ow_id up = ow_project(t, "feed_forward.w3", x, (ow_linear_shape){width});
    return ow_project(t, "feed_forward.w2", ow_glu(t->graph, OW_SILU, gate, up),
                      (ow_linear_shape){t->hidden, .residual = residual});
}

// The config states the width of an MLP without a gate, and how to narrow and round it.
static int32_t mlp_width(ow_config *config) {
    const char *key = ow_config_get(config->root, "block_ff_dim") ? "block_ff_dim" : "intermediate_size";
    const int32_t stated = ow_config_size(config, key, 12288, OW_MAX_WIDTH);
    if (!ow_config_flag(config, config->root, "block_auto_adjust_ff_dim", true))
        return stated;
    double width = floor(2.0 * stated / 3);
    if (!json_is_null(json_object_get(config->root, "block_ffn_dim_multiplier"))) {
        const double step = ow_config_size(config, "block_multiple_of", 256, OW_MAX_WIDTH);
        width =
            ceil(floor(width * ow_config_number(config, config->root, "block_ffn_dim_multiplier", 1)) / step) * step;
    }
    if (width >= 1 && width <= OW_MAX_WIDTH)
        return (int32_t)width;
    ow_config_refuse(config, "%s and block_ffn_dim_multiplier must give a width from 1 to %d", key, OW_MAX_WIDTH);
    return 1;
}

// The first models list their layers of attention, in place of layer_types.
static bool convolves(ow_config *config, int32_t layer) {
    const json_t *attending = ow_config_get(config->root, "full_attn_idxs");
    bool usually = attending != NULL;
    for (size_t i = 0; i < json_array_size(attending); i++)
        usually &= json_number_value(json_array_get(attending, i)) != layer;
    return ow_layer_is(config, layer, "conv", usually);
}

void ow_lfm2(ow_config *config, ow_graph *graph) {
    json_t *tied = json_object_get(config->root, "tie_embedding");
    graph->failed |= tied && json_object_set(config->root, "tie_word_embeddings", tied) != 0;
    ow_config_defaults(config, "{\"num_key_value_heads\": 8, \"rope_theta\": 1e6, \"tie_word_embeddings\": true, "
                               "\"max_position_embeddings\": 128000}");
    ow_transformer t = ow_read_transformer(config, graph, "hidden_act");
    t.norm.epsilon = (float)ow_config_number(config, config->root, "norm_eps", 1e-5);
    t.normed_heads = true;
    const int32_t width = mlp_width(config);
    ow_id x = ow_embed_tokens(&t, 1);
    ow_id rotations = ow_configured_rope(config, graph, (ow_rope_request){t.head_size});
    for (int32_t i = 0; i < t.layers; i++) {
        ow_begin_layer(&t, i);
        ow_id normed = ow_norm(&t, "operator_norm", x);
        x = convolves(config, i) ? short_convolution(&t, normed, x) : attention(&t, normed, rotations, x);
        x = feed_forward(&t, ow_norm(&t, "ffn_norm", x), width, x);
    }
    ow_begin_exit(graph);
    ow_add_head(&t, ow_rmsnorm(graph, ow_within(graph, config->base, "embedding_norm"), x, t.norm));
}
