// DeepSeek-V3 and R1, and Kimi K2. Attention is latent: queries, keys and values are made from narrow vectors, and all
// heads share the part of the key that rotates.
#include "graph/streams.h"
#include "model/family.h"

#include <math.h>

typedef struct {
    ow_transformer t;
    int32_t query_rank, kv_rank;                 // the first is 0 if queries are made in one step
    int32_t plain_size, rotary_size, value_size; // of a head
    bool interleaved;
} deepseek;

// These ignore rms_norm_eps.
static ow_id latent_norm(const ow_transformer *t, const char *part, ow_id x) {
    return ow_rmsnorm(t->graph, ow_part(t, part), x, (ow_norm_shape){1e-6F});
}

static ow_id rotate(const deepseek *m, ow_id x, ow_id rotations) {
    return (m->interleaved ? ow_rope_neighbours : ow_rope)(m->t.graph, x, rotations, m->rotary_size);
}

static ow_id join_heads(const deepseek *m, ow_id plain, ow_id rotated) {
    const ow_transformer *t = &m->t;
    plain = ow_widen_heads(t->graph, plain, t->heads, 0, t->head_size);
    return ow_add(t->graph, ow_widen_heads(t->graph, rotated, t->heads, m->plain_size, t->head_size), plain, 1);
}

// `first` is what the block's input was projected to.
static ow_id queries(const deepseek *m, ow_id first, ow_id rotations) {
    const ow_transformer *t = &m->t;
    ow_id q = !m->query_rank ? first
                             : ow_project(t, "self_attn.q_b_proj", latent_norm(t, "self_attn.q_a_layernorm", first),
                                          (ow_linear_shape){t->heads * (m->plain_size + m->rotary_size)});
    ow_id rotated = rotate(m, ow_head_columns(t->graph, q, t->heads, m->plain_size, m->rotary_size), rotations);
    return join_heads(m, ow_head_columns(t->graph, q, t->heads, 0, m->plain_size), rotated);
}

// Attention has one size of head, so the values, which are narrower than the keys, are padded with zeros.
static ow_id latent_attention(const deepseek *m, ow_id x, ow_id rotations, ow_id residual) {
    const ow_transformer *t = &m->t;
    ow_graph *graph = t->graph;
    ow_id q = m->query_rank ? ow_project(t, "self_attn.q_a_proj", x, (ow_linear_shape){m->query_rank, t->qkv_bias})
                            : ow_project(t, "self_attn.q_proj", x,
                                         (ow_linear_shape){t->heads * (m->plain_size + m->rotary_size)});
    ow_id both =
        ow_project(t, "self_attn.kv_a_proj_with_mqa", x, (ow_linear_shape){m->kv_rank + m->rotary_size, t->qkv_bias});
    q = queries(m, q, rotations);
    ow_id rotated = rotate(m, ow_columns(graph, both, m->kv_rank, m->rotary_size), rotations);
    ow_id latent = latent_norm(t, "self_attn.kv_a_layernorm", ow_columns(graph, both, 0, m->kv_rank));
    ow_id kv =
        ow_project(t, "self_attn.kv_b_proj", latent, (ow_linear_shape){t->heads * (m->plain_size + m->value_size)});
    ow_id plain = ow_head_columns(graph, kv, t->heads, 0, m->plain_size);
    ow_id k = join_heads(m, plain, ow_repeat(graph, rotated, m->rotary_size, t->heads));
    ow_id v = ow_widen_heads(graph, ow_head_columns(graph, kv, t->heads, m->plain_size, m->value_size), t->heads, 0,
                             t->head_size);
    ow_id mixed = ow_attend(graph, q, k, v, (ow_attention_shape){t->head_size, t->score_scale});
    return ow_project(t, "self_attn.o_proj", ow_head_columns(graph, mixed, t->heads, 0, m->value_size),
                      (ow_linear_shape){t->hidden, t->output_bias, residual});
}

static deepseek read_deepseek(ow_config *config, ow_graph *graph) {
    enum { LARGEST_PART = OW_MAX_WIDTH / OW_MAX_HEADS / 2 };
    ow_config_defaults(config, "{\"vocab_size\": 129280, \"hidden_size\": 7168, \"num_hidden_layers\": 61, "
                               "\"num_attention_heads\": 128, \"head_dim\": 64, \"q_lora_rank\": 1536, "
                               "\"intermediate_size\": 18432, \"moe_intermediate_size\": 2048, "
                               "\"n_routed_experts\": 256, \"n_shared_experts\": 1, \"num_experts_per_tok\": 8, "
                               "\"n_group\": 8, \"topk_group\": 4, \"routed_scaling_factor\": 2.5, "
                               "\"norm_topk_prob\": true, \"first_k_dense_replace\": 3, "
                               "\"qk_nope_head_dim\": 128, \"qk_rope_head_dim\": 64, "
                               "\"rope_interleave\": true, \"max_position_embeddings\": 4096}");
    deepseek m = {ow_read_transformer(config, graph, "hidden_act")};
    m.query_rank = ow_config_count(config, "q_lora_rank", OW_MAX_WIDTH);
    m.kv_rank = ow_config_size(config, "kv_lora_rank", 512, OW_MAX_WIDTH);
    m.plain_size = ow_config_size(config, "qk_nope_head_dim", OW_REQUIRED, LARGEST_PART);
    m.rotary_size = ow_config_size(config, "qk_rope_head_dim", OW_REQUIRED, LARGEST_PART);
    m.value_size = ow_config_size(config, "v_head_dim", 128, LARGEST_PART);
    m.interleaved = ow_config_flag(config, config->root, "rope_interleave", false);
    m.t.qkv_bias = m.t.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    m.t.head_size = OW_MAX(m.plain_size + m.rotary_size, m.value_size);
    m.t.score_scale = ow_rope_score_factor(config) / sqrtf((float)(m.plain_size + m.rotary_size));
    if (m.t.kv_heads != m.t.heads)
        ow_config_refuse(config, "in latent attention, num_key_value_heads must equal num_attention_heads");
    return m;
}

void ow_deepseek_v3(ow_config *config, ow_graph *graph) {
    deepseek m = read_deepseek(config, graph);
    ow_transformer *t = &m.t;
    const ow_grouped_mixture mixture = ow_read_grouped_mixture(t);
    ow_id x = ow_embed_tokens(t, 1);
    ow_id rotations = ow_configured_rope(config, graph, (ow_rope_request){m.rotary_size});
    for (int32_t i = 0; i < t->layers; i++) {
        ow_begin_layer(t, i);
        x = latent_attention(&m, ow_norm(t, "input_layernorm", x), rotations, x);
        x = ow_grouped_feed_forward(t, &mixture, i, ow_norm(t, "post_attention_layernorm", x), x);
    }
    ow_end_transformer(t, x);
}
