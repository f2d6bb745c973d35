// GLM-4.5, 4.6 and 4.7: ordinary attention, of which half of each head rotates, and DeepSeek-V3's experts.
#include "model/family.h"

void ow_glm4_moe(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"partial_rotary_factor\": 0.5, \"rms_norm_eps\": 1e-5, \"num_key_value_heads\": 8, "
                               "\"intermediate_size\": 10944, \"moe_intermediate_size\": 1408, "
                               "\"n_routed_experts\": 128, \"n_shared_experts\": 1, \"num_experts_per_tok\": 8, "
                               "\"topk_group\": 1, \"norm_topk_prob\": true, \"first_k_dense_replace\": 1, "
                               "\"max_position_embeddings\": 131072}");
    ow_transformer t = ow_read_transformer(config, graph, "hidden_act");
    t.qkv_bias = ow_config_flag(config, config->root, "attention_bias", false);
    t.normed_heads = ow_config_flag(config, config->root, "use_qk_norm", false);
    const ow_grouped_mixture mixture = ow_read_grouped_mixture(&t);
    ow_id x = ow_embed_tokens(&t, 1);
    ow_id rotations = ow_configured_rope(config, graph, (ow_rope_request){t.head_size, .partial = true});
    for (int32_t i = 0; i < t.layers; i++) {
        ow_begin_layer(&t, i);
        x = ow_self_attention(&t, ow_norm(&t, "input_layernorm", x), rotations, 0, 0, x);
        x = ow_grouped_feed_forward(&t, &mixture, i, ow_norm(&t, "post_attention_layernorm", x), x);
    }
    ow_end_transformer(&t, x);
}
