// Qwen3.5, dense or with experts. Most layers are a Gated DeltaNet; the others are attention with a gated output.
#include "model/families/qwen3_5.h"

ow_id ow_qwen_delta_net(const ow_qwen_hybrid *m, ow_id x, ow_id residual) {
    const ow_transformer *t = &m->t;
    ow_graph *graph = t->graph;
    const int32_t keys = m->key_heads * m->key_size, values = m->value_heads * m->value_size;
    ow_id qkv = ow_project(t, "linear_attn.in_proj_qkv", x, (ow_linear_shape){2 * keys + values});
    qkv = ow_glu(graph, t->activation, ow_convolve(graph, ow_part(t, "linear_attn.conv1d"), qkv, m->taps, 1), 0);
    ow_id a = ow_project(t, "linear_attn.in_proj_a", x,
                         (ow_linear_shape){m->value_heads, .bias_name = ow_part(t, "linear_attn.dt_bias")});
    ow_id b = ow_project(t, "linear_attn.in_proj_b", x, (ow_linear_shape){m->value_heads});
    ow_id a_log = ow_vector(graph, ow_part(t, "linear_attn.A_log"), m->value_heads);
    ow_id mixed = ow_delta_rule(graph, qkv, a, b, a_log, m->key_heads, m->key_size);
    ow_id gate = ow_project(t, "linear_attn.in_proj_z", x, (ow_linear_shape){values});
    mixed = ow_rmsnorm(graph, ow_part(t, "linear_attn.norm"), mixed,
                       (ow_norm_shape){t->norm.epsilon, .head_size = m->value_size});
    return ow_project(t, "linear_attn.out_proj", ow_glu(graph, m->output_gate, gate, mixed),
                      (ow_linear_shape){t->hidden, .residual = residual});
}

// Each head's query is followed by its gate.
ow_id ow_qwen_gated_attention(const ow_transformer *t, ow_id x, ow_id rotations, ow_key_blocks blocks, ow_id residual) {
    ow_graph *graph = t->graph;
    const ow_linear_shape keys = {t->kv_heads * t->head_size, t->qkv_bias};
    ow_id both = ow_project(t, "self_attn.q_proj", x, (ow_linear_shape){2 * t->heads * t->head_size, t->qkv_bias});
    ow_id k = ow_project(t, "self_attn.k_proj", x, keys);
    ow_id v = ow_project(t, "self_attn.v_proj", x, keys);
    ow_id gate = ow_alternate_columns(graph, both, t->head_size, 1);
    ow_id q = ow_position_heads(t, "self_attn.q_norm", ow_alternate_columns(graph, both, t->head_size, 0), rotations);
    k = ow_position_heads(t, "self_attn.k_norm", k, rotations);
    ow_id mixed = ow_attend(graph, q, k, v, (ow_attention_shape){t->head_size, t->score_scale, .blocks = blocks});
    return ow_project(t, "self_attn.o_proj", ow_glu(graph, OW_SIGMOID, gate, mixed),
                      (ow_linear_shape){t->hidden, t->output_bias, residual});
}

ow_id ow_qwen_feed_forward(const ow_qwen_hybrid *m, ow_id x, ow_id residual) {
    const ow_transformer *t = &m->t;
    ow_graph *graph = t->graph;
    if (!m->mixture.experts)
        return ow_gated_mlp(t, "mlp", x, m->width, residual);
    ow_id share = ow_glu(graph, OW_SIGMOID, ow_project(t, "mlp.shared_expert_gate", x, (ow_linear_shape){1}), 0);
    ow_id shared = ow_times(graph, ow_gated_mlp(t, "mlp.shared_expert", x, m->width, 0), share);
    shared = residual ? ow_add(graph, shared, residual, 1) : shared;
    ow_id logits = ow_project(t, "mlp.gate", x, (ow_linear_shape){m->mixture.experts, .router = true});
    return ow_add(graph, ow_expert_mlps(t, "mlp.experts", &m->mixture, x, logits), shared, 1);
}

ow_qwen_hybrid ow_read_qwen_hybrid(ow_config *config, ow_graph *graph, bool has_experts) {
    enum { LARGEST_HEAD = OW_MAX_WIDTH / OW_MAX_HEADS, MOST_TAPS = 16 };
    ow_config_defaults(config, "{\"head_dim\": 256, \"max_position_embeddings\": 32768}");
    ow_qwen_hybrid m = {ow_read_transformer(config, graph, "hidden_act")};
    m.t.norm.weight_offset = 1;
    m.t.normed_heads = true;
    m.t.qkv_bias = m.t.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    m.key_heads = ow_config_size(config, "linear_num_key_heads", 16, OW_MAX_HEADS);
    m.value_heads = ow_config_size(config, "linear_num_value_heads", 32, OW_MAX_HEADS);
    m.key_size = ow_config_size(config, "linear_key_head_dim", 128, LARGEST_HEAD);
    m.value_size = ow_config_size(config, "linear_value_head_dim", 128, LARGEST_HEAD);
    m.taps = ow_config_size(config, "linear_conv_kernel_dim", 4, MOST_TAPS);
    m.width = ow_config_size(config, has_experts ? "shared_expert_intermediate_size" : "intermediate_size", OW_REQUIRED,
                             OW_MAX_WIDTH);
    if (has_experts)
        m.mixture = ow_read_mixture(&m.t, "num_experts", "num_experts_per_tok", "moe_intermediate_size");
    if (m.value_heads % m.key_heads != 0)
        ow_config_refuse(config, "linear_num_value_heads must be a multiple of linear_num_key_heads");
    if (!ow_config_flag(config, config->root, "attn_output_gate", true))
        ow_config_refuse(config, "\"attn_output_gate\": false is not supported");
    return m;
}

bool ow_qwen_is_linear(const ow_qwen_hybrid *m, int32_t layer) {
    const int32_t interval = ow_config_size(m->t.config, "full_attention_interval", 4, INT32_MAX);
    return ow_layer_is(m->t.config, layer, "linear_attention", (layer + 1) % interval != 0);
}

static void build(ow_config *config, ow_graph *graph, bool has_experts) {
    ow_config_defaults(config, "{\"partial_rotary_factor\": 0.25}");
    ow_qwen_hybrid m = ow_read_qwen_hybrid(config, graph, has_experts);
    ow_transformer *t = &m.t;
    const char *gate = ow_config_text(config, config->root, "output_gate_type", "silu");
    if (strcmp(gate, "silu") != 0 && strcmp(gate, "swish") != 0)
        ow_refuse_if_set(config, "output_gate_type");
    ow_id x = ow_embed_tokens(t, 1);
    ow_id rotations = ow_configured_rope(t->config, t->graph, (ow_rope_request){t->head_size, .partial = true});
    for (int32_t i = 0; i < t->layers; i++) {
        ow_begin_layer(t, i);
        ow_id normed = ow_norm(t, "input_layernorm", x);
        x = ow_qwen_is_linear(&m, i) ? ow_qwen_delta_net(&m, normed, x)
                                     : ow_qwen_gated_attention(t, normed, rotations, (ow_key_blocks){0}, x);
        x = ow_qwen_feed_forward(&m, ow_norm(t, "post_attention_layernorm", x), x);
    }
    ow_end_transformer(t, x);
}

void ow_qwen3_5(ow_config *config, ow_graph *graph) {
    build(config, graph, false);
}

void ow_qwen3_5_moe(ow_config *config, ow_graph *graph) {
    build(config, graph, true);
}
