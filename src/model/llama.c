// Llama 1 to 3, with SmolLM and TinyLlama; and Mistral and Qwen 2 and 3, which differ from it in a few switches.
#include "model/family.h"

#include <math.h>

typedef struct {
    int32_t hidden, intermediate, heads, kv_heads, head_size;
    float epsilon;
    bool qkv_bias, output_bias, mlp_bias, normed_heads;
    bool may_slide;
    int32_t first_sliding;
    ow_activation activation;
    ow_id rotations;
} llama;

// `name` is "q" or "k".
static ow_id rotated_heads(ow_graph *graph, const llama *m, const char *layer, const char *name, int32_t heads,
                           ow_id x) {
    x = ow_linear(graph, ow_name(graph, "%s.self_attn.%s_proj", layer, name), x,
                  (ow_linear_shape){heads * m->head_size, m->qkv_bias});
    if (m->normed_heads)
        x = ow_head_rmsnorm(graph, ow_name(graph, "%s.self_attn.%s_norm", layer, name), x, m->head_size, m->epsilon);
    return ow_rope(graph, x, m->rotations, m->head_size);
}

static ow_id attention(ow_graph *graph, const llama *m, const char *layer, int32_t window, ow_id x) {
    ow_id normed = ow_rmsnorm(graph, ow_name(graph, "%s.input_layernorm", layer), x, m->epsilon);
    ow_id q = rotated_heads(graph, m, layer, "q", m->heads, normed);
    ow_id k = rotated_heads(graph, m, layer, "k", m->kv_heads, normed);
    ow_id v = ow_linear(graph, ow_name(graph, "%s.self_attn.v_proj", layer), normed,
                        (ow_linear_shape){m->kv_heads * m->head_size, m->qkv_bias});
    ow_id mixed = ow_attend(graph, q, k, v, m->head_size, 1 / sqrtf((float)m->head_size), window);
    return ow_linear(graph, ow_name(graph, "%s.self_attn.o_proj", layer), mixed,
                     (ow_linear_shape){m->hidden, m->output_bias, .residual = x});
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

// Without a head_dim, heads have `usual_head_size`, or if that is 0 share out the hidden size.
static llama read_config(ow_config *config, int32_t usual_head_size) {
    llama m = {0};
    m.hidden = ow_config_size(config, "hidden_size", OW_REQUIRED, OW_MAX_WIDTH);
    m.intermediate = ow_config_size(config, "intermediate_size", OW_REQUIRED, OW_MAX_WIDTH);
    m.heads = ow_config_size(config, "num_attention_heads", OW_REQUIRED, OW_MAX_HEADS);
    m.kv_heads = ow_config_size(config, "num_key_value_heads", m.heads, m.heads);
    m.head_size = ow_config_size(config, "head_dim", usual_head_size ? usual_head_size : m.hidden / m.heads,
                                 OW_MAX_WIDTH / OW_MAX_HEADS);
    m.epsilon = (float)ow_config_number(config, config->root, "rms_norm_eps", 1e-6);
    m.activation = ow_configured_activation(config, "hidden_act", "silu");
    ow_skip_dropout(config, "attention_dropout");
    if (m.heads % m.kv_heads != 0)
        ow_config_refuse(config, "num_attention_heads must be a multiple of num_key_value_heads");
    return m;
}

static void build(ow_config *config, ow_graph *graph, llama m) {
    const int32_t vocabulary = ow_config_size(config, "vocab_size", OW_REQUIRED, OW_MAX_VOCABULARY);
    const int32_t layers = ow_config_size(config, "num_hidden_layers", OW_REQUIRED, OW_MAX_BLOCKS);
    const bool tied = ow_config_flag(config, config->root, "tie_word_embeddings", false);

    ow_id x = ow_embedding(graph, "model.embed_tokens", vocabulary, m.hidden);
    m.rotations = ow_configured_rope(config, graph, m.head_size, 10000);
    for (int32_t i = 0; i < layers; i++) {
        const char *layer = ow_name(graph, "model.layers.%d", i);
        ow_begin_block(graph);
        x = attention(graph, &m, layer, m.may_slide ? ow_configured_window(config, i, m.first_sliding) : 0, x);
        x = feed_forward(graph, &m, layer, x);
    }
    ow_begin_exit(graph);
    x = ow_rmsnorm(graph, "model.norm", x, m.epsilon);
    ow_head(graph, "lm_head", tied ? "model.embed_tokens" : "lm_head", x, vocabulary);
}

void ow_llama(ow_config *config, ow_graph *graph) {
    llama m = read_config(config, 0);
    m.qkv_bias = m.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    m.mlp_bias = ow_config_flag(config, config->root, "mlp_bias", false);
    build(config, graph, m);
}

void ow_mistral(ow_config *config, ow_graph *graph) {
    llama m = read_config(config, 0);
    m.may_slide = true;
    build(config, graph, m);
}

static llama read_qwen_config(ow_config *config, int32_t usual_head_size) {
    llama m = read_config(config, usual_head_size);
    m.may_slide = ow_config_flag(config, config->root, "use_sliding_window", false);
    m.first_sliding = (int32_t)fmin(ow_config_number(config, config->root, "max_window_layers", 28), OW_MAX_BLOCKS);
    return m;
}

void ow_qwen2(ow_config *config, ow_graph *graph) {
    llama m = read_qwen_config(config, 0);
    m.qkv_bias = true;
    build(config, graph, m);
}

void ow_qwen3(ow_config *config, ow_graph *graph) {
    llama m = read_qwen_config(config, 128);
    m.qkv_bias = m.output_bias = ow_config_flag(config, config->root, "attention_bias", false);
    m.normed_heads = true;
    build(config, graph, m);
}
