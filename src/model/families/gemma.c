// Gemma 2 and 3: a norm on each side of attention and of the MLP, and sliding windows in most layers.
#include "model/family.h"

#include <math.h>

static ow_transformer read_gemma(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"hidden_size\": 2304, \"intermediate_size\": 9216, \"num_hidden_layers\": 26, "
                               "\"num_attention_heads\": 8, \"num_key_value_heads\": 4, \"head_dim\": 256, "
                               "\"hidden_activation\": \"gelu_pytorch_tanh\", \"tie_word_embeddings\": true, "
                               "\"query_pre_attn_scalar\": 256, \"sliding_window\": 4096}");
    ow_transformer t = ow_read_transformer(config, graph, "hidden_activation");
    t.norm.weight_offset = 1;
    t.qkv_bias = t.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    t.score_scale = 1 / sqrtf((float)ow_config_size(config, "query_pre_attn_scalar", OW_REQUIRED, INT32_MAX));
    t.logit_cap = (float)ow_config_number(config, config->root, "final_logit_softcapping", 0);
    ow_refuse_if_set(config, "use_bidirectional_attention");
    return t;
}

// Without layer_types, the last of every `pattern` layers sees the whole record.
static void build(ow_transformer t, ow_id x, ow_id full_rotations, ow_id sliding_rotations, int32_t pattern) {
    const int32_t width = ow_config_size(t.config, "intermediate_size", OW_REQUIRED, OW_MAX_WIDTH);
    for (int32_t i = 0; i < t.layers; i++) {
        const bool slides = ow_layer_is(t.config, i, "sliding_attention", (i + 1) % pattern != 0);
        ow_begin_layer(&t, i);
        ow_id y = ow_self_attention(&t, ow_norm(&t, "input_layernorm", x), slides ? sliding_rotations : full_rotations,
                                    ow_configured_window(t.config, i, slides), 0, 0);
        x = ow_add(t.graph, ow_norm(&t, "post_attention_layernorm", y), x, 1);
        y = ow_gated_mlp(&t, "mlp", ow_norm(&t, "pre_feedforward_layernorm", x), width, 0);
        x = ow_add(t.graph, ow_norm(&t, "post_feedforward_layernorm", y), x, 1);
    }
    ow_end_transformer(&t, x);
}

void ow_gemma2(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"vocab_size\": 256000, \"max_position_embeddings\": 8192, "
                               "\"attn_logit_softcapping\": 50.0, \"final_logit_softcapping\": 30.0}");
    ow_transformer t = read_gemma(config, graph);
    t.score_cap = (float)ow_config_number(config, config->root, "attn_logit_softcapping", 0);
    ow_id x = ow_embed_tokens(&t, sqrtf((float)t.hidden));
    ow_id rotations = ow_configured_rope(config, graph, (ow_rope_request){t.head_size});
    build(t, x, rotations, rotations, 2);
}

void ow_gemma3(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"vocab_size\": 262208, \"max_position_embeddings\": 131072, \"rope_theta\": 1e6}");
    ow_transformer t = read_gemma(config, graph);
    t.normed_heads = true;
    ow_refuse_if_set(config, "attn_logit_softcapping"); // transformers ignores it here, and llama.cpp does not
    ow_id x = ow_embed_tokens(&t, sqrtf((float)t.hidden));
    ow_id full = ow_configured_rope(config, graph, (ow_rope_request){t.head_size, .layer_type = "full_attention"});
    ow_id sliding =
        ow_configured_rope(config, graph, (ow_rope_request){t.head_size, .layer_type = "sliding_attention"});
    build(t, x, full, sliding, ow_config_size(config, "sliding_window_pattern", 6, INT32_MAX));
}
