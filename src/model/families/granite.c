// Granite 3 and 4.1: a Llama whose config scales the embeddings, the scores, each layer's result and the logits.
#include "model/family.h"

static float multiplier(ow_config *config, const char *key) {
    const double value = ow_config_number(config, config->root, key, 1);
    if (value >= 1e-9 && value <= 1e9)
        return (float)value;
    ow_config_refuse(config, "\"%s\" must be from 1e-9 to 1e9", key);
    return 1;
}

void ow_granite(ow_config *config, ow_graph *graph) {
    ow_transformer t = ow_read_transformer(config, graph, "hidden_act");
    t.qkv_bias = t.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    t.mlp_bias = ow_config_flag(config, config->root, "mlp_bias", false);
    t.score_scale = multiplier(config, "attention_multiplier");
    const float share = multiplier(config, "residual_multiplier");
    const int32_t width = ow_config_size(config, "intermediate_size", OW_REQUIRED, OW_MAX_WIDTH);
    ow_id x = ow_embed_tokens(&t, multiplier(config, "embedding_multiplier"));
    ow_id rotations = ow_configured_rope(config, graph, (ow_rope_request){t.head_size});
    for (int32_t i = 0; i < t.layers; i++) {
        ow_begin_layer(&t, i);
        ow_id y = ow_self_attention(&t, ow_norm(&t, "input_layernorm", x), rotations, 0, 0, 0);
        x = ow_add(graph, ow_add(graph, y, 0, share), x, 1);
        y = ow_gated_mlp(&t, "mlp", ow_norm(&t, "post_attention_layernorm", x), width, 0);
        x = ow_add(graph, ow_add(graph, y, 0, share), x, 1);
    }
    ow_begin_exit(graph);
    x = ow_rmsnorm(graph, ow_within(graph, config->base, "norm"), x, t.norm);
    ow_add_head(&t, ow_add(graph, x, 0, 1 / multiplier(config, "logits_scaling")));
}
