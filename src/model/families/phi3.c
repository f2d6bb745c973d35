// Phi-3, 3.5 and 4: Llama with one matrix for queries, keys and values, and one for the MLP's two halves.
#include "model/family.h"

static ow_id attention(const ow_transformer *t, ow_id x, ow_id rotations, int32_t window) {
    ow_graph *graph = t->graph;
    const int32_t queries = t->heads * t->head_size, keys = t->kv_heads * t->head_size;
    ow_id qkv =
        ow_project(t, "self_attn.qkv_proj", ow_norm(t, "input_layernorm", x), (ow_linear_shape){queries + 2 * keys});
    ow_id q = ow_rope(graph, ow_columns(graph, qkv, 0, queries), rotations, t->head_size);
    ow_id k = ow_rope(graph, ow_columns(graph, qkv, queries, keys), rotations, t->head_size);
    ow_id v = ow_columns(graph, qkv, queries + keys, keys);
    ow_id mixed = ow_attend(graph, q, k, v, (ow_attention_shape){t->head_size, t->score_scale, window});
    return ow_project(t, "self_attn.o_proj", mixed, (ow_linear_shape){t->hidden, .residual = x});
}

static ow_id feed_forward(const ow_transformer *t, ow_id x, int32_t width) {
    ow_id both =
        ow_project(t, "mlp.gate_up_proj", ow_norm(t, "post_attention_layernorm", x), (ow_linear_shape){2 * width});
    ow_id gate = ow_columns(t->graph, both, 0, width);
    ow_id up = ow_columns(t->graph, both, width, width);
    return ow_project(t, "mlp.down_proj", ow_glu(t->graph, t->activation, gate, up),
                      (ow_linear_shape){t->hidden, .residual = x});
}

void ow_phi3(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"rms_norm_eps\": 1e-5, \"sliding_window\": null, \"max_position_embeddings\": 4096, "
                               "\"original_max_position_embeddings\": 4096}");
    ow_transformer t = ow_read_transformer(config, graph, "hidden_act");
    const int32_t width = ow_config_size(config, "intermediate_size", OW_REQUIRED, OW_MAX_WIDTH);
    ow_id x = ow_embed_tokens(&t, 1);
    ow_id rotations = ow_configured_rope(config, graph, (ow_rope_request){t.head_size, .partial = true});
    for (int32_t i = 0; i < t.layers; i++) {
        ow_begin_layer(&t, i);
        x = attention(&t, x, rotations, ow_configured_window(config, i, true));
        x = feed_forward(&t, x, width);
    }
    ow_end_transformer(&t, x);
}
