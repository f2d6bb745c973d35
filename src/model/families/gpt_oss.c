// GPT-OSS: attention with sinks, and experts with biases and a clamped gate, whose two halves are interleaved.
#include "model/family.h"

static ow_id experts(const ow_transformer *t, const ow_mixture *mixture, bool transposed, ow_id x) {
    ow_graph *graph = t->graph;
    ow_id logits = ow_project(t, "mlp.router", x, (ow_linear_shape){mixture->experts, true, .router = true});
    const ow_expert expert = ow_begin_experts(graph, x, logits, mixture->routing);
    ow_id both = ow_project(t, "mlp.experts.#.gate_up_proj", expert.x,
                            (ow_linear_shape){2 * mixture->width, true, 0, transposed});
    ow_id gate = ow_alternate_columns(graph, both, 1, 0);
    ow_id up = ow_alternate_columns(graph, both, 1, 1);
    ow_id y = ow_project(t, "mlp.experts.#.down_proj", ow_glu(graph, OW_CLAMPED_SILU, gate, up),
                         (ow_linear_shape){t->hidden, true, 0, transposed});
    return ow_end_experts(graph, expert, ow_times(graph, y, expert.gates));
}

void ow_gpt_oss(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config,
                       "{\"head_dim\": 64, \"sliding_window\": 128, \"rms_norm_eps\": 1e-5, "
                       "\"max_position_embeddings\": 131072, \"rope_theta\": 150000, \"num_experts_per_tok\": 4, "
                       "\"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
                       "\"original_max_position_embeddings\": 4096}}");
    ow_transformer t = ow_read_transformer(config, graph, "hidden_act");
    t.qkv_bias = t.output_bias = ow_config_flag(config, config->root, "attention_bias", true);
    const ow_mixture mixture = ow_read_mixture(&t, "num_local_experts", "num_experts_per_tok", "intermediate_size");
    if (ow_config_number(config, config->root, "swiglu_limit", 7) != 7)
        ow_config_refuse(config, "a swiglu_limit other than 7 is not supported");
    const char *stored_as =
        ow_config_text(config, ow_config_get(config->root, "quantization_config"), "quant_method", "");
    const bool transposed = strcmp(stored_as, "mxfp4") != 0 && strcmp(stored_as, "gguf") != 0;
    if (strcmp(stored_as, "mxfp4") == 0) // the published configs name no dtype for the other weights
        ow_config_defaults(config, "{\"dtype\": \"bfloat16\"}");

    ow_id x = ow_embed_tokens(&t, 1);
    ow_id rotations = ow_configured_rope(config, graph, (ow_rope_request){t.head_size});
    for (int32_t i = 0; i < t.layers; i++) {
        ow_begin_layer(&t, i);
        ow_id sinks = ow_vector(graph, ow_part(&t, "self_attn.sinks"), t.heads);
        x = ow_self_attention(&t, ow_norm(&t, "input_layernorm", x), rotations,
                              ow_configured_window(config, i, i % 2 == 0), sinks, x);
        x = ow_add(graph, experts(&t, &mixture, transposed, ow_norm(&t, "post_attention_layernorm", x)), x, 1);
    }
    ow_end_transformer(&t, x);
}
