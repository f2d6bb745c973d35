// Llama 1 to 3, SmolLM and TinyLlama.
#include "model/family.h"

#include <math.h>

typedef struct {
    int32_t hidden, intermediate, heads, kv_heads, head_size;
    float epsilon;
    bool attention_bias, mlp_bias;
    ow_activation activation;
    ow_id rotations;
} llama;

static ow_id attention(ow_graph *graph, const llama *m, const char *layer, ow_id x) {
    const ow_linear_shape queries = {m->heads * m->head_size, m->attention_bias};
    const ow_linear_shape keys = {m->kv_heads * m->head_size, m->attention_bias};
    ow_id normed = ow_rmsnorm(graph, ow_name(graph, "%s.input_layernorm", layer), x, m->epsilon);
    ow_id q = ow_linear(graph, ow_name(graph, "%s.self_attn.q_proj", layer), normed, queries);
    q = ow_rope(graph, q, m->rotations, m->head_size);
    ow_id k = ow_linear(graph, ow_name(graph, "%s.self_attn.k_proj", layer), normed, keys);
    k = ow_rope(graph, k, m->rotations, m->head_size);
    ow_id v = ow_linear(graph, ow_name(graph, "%s.self_attn.v_proj", layer), normed, keys);
    ow_id mixed = ow_attend(graph, q, k, v, m->head_size, 1 / sqrtf((float)m->head_size));
    return ow_linear(graph, ow_name(graph, "%s.self_attn.o_proj", layer), mixed,
                     (ow_linear_shape){m->hidden, m->attention_bias, .residual = x});
}

static ow_id feed_forward(ow_graph *graph, const llama *m, const char *layer, ow_id x) {
    const ow_linear_shape wide = {m->intermediate, m->mlp_bias};
    ow_id normed = ow_rmsnorm(graph, ow_name(graph, "%s.post_attention_layernorm", layer), x, m->epsilon);
    ow_id gate = ow_linear(graph, ow_name(graph, "%s.mlp.gate_proj", layer), normed, wide);
    ow_id up = ow_linear(graph, ow_name(graph, "%s.mlp.up_proj", layer), normed, wide);
    ow_id gated = ow_glu(graph, m->activation, gate, up);
    return ow_linear(graph, ow_name(graph, "%s.mlp.down_proj", layer), gated,
                     (ow_linear_shape){m->hidden, m->mlp_bias, .residual = x});
}

static llama read_config(ow_config *config) {
    llama m = {0};
    m.hidden = ow_config_size(config, "hidden_size", OW_REQUIRED, OW_MAX_WIDTH);
    m.intermediate = ow_config_size(config, "intermediate_size", OW_REQUIRED, OW_MAX_WIDTH);
    m.heads = ow_config_size(config, "num_attention_heads", OW_REQUIRED, OW_MAX_HEADS);
    m.kv_heads = ow_config_size(config, "num_key_value_heads", m.heads, m.heads);
    m.head_size = ow_config_size(config, "head_dim", m.hidden / m.heads, OW_MAX_WIDTH / OW_MAX_HEADS);
    m.epsilon = (float)ow_config_number(config, config->root, "rms_norm_eps", 1e-6);
    m.attention_bias = ow_config_flag(config, config->root, "attention_bias", false);
    m.mlp_bias = ow_config_flag(config, config->root, "mlp_bias", false);
    m.activation = ow_configured_activation(config, "hidden_act", "silu");
    ow_skip_dropout(config, "attention_dropout");
    if (m.heads % m.kv_heads != 0)
        ow_config_refuse(config, "num_attention_heads must be a multiple of num_key_value_heads");
    return m;
}

void ow_llama(ow_config *config, ow_graph *graph) {
    llama m = read_config(config);
    const int32_t vocabulary = ow_config_size(config, "vocab_size", OW_REQUIRED, OW_MAX_VOCABULARY);
    const int32_t layers = ow_config_size(config, "num_hidden_layers", OW_REQUIRED, OW_MAX_BLOCKS);
    const bool tied = ow_config_flag(config, config->root, "tie_word_embeddings", false);

    ow_id x = ow_embedding(graph, "model.embed_tokens", vocabulary, m.hidden);
    m.rotations = ow_configured_rope(config, graph, m.head_size, 10000);
    for (int32_t i = 0; i < layers; i++) {
        const char *layer = ow_name(graph, "model.layers.%d", i);
        ow_begin_block(graph);
        x = feed_forward(graph, &m, layer, attention(graph, &m, layer, x));
    }
    ow_begin_exit(graph);
    x = ow_rmsnorm(graph, "model.norm", x, m.epsilon);
    ow_head(graph, "lm_head", tied ? "model.embed_tokens" : "lm_head", x, vocabulary);
}
