// GPT-2: learned positions, layer norms, and matrices stored as [inputs, outputs].
#include "model/family.h"

#include <math.h>

typedef struct {
    ow_graph *graph;
    int32_t hidden, head_size, width;
    float epsilon;
    ow_activation activation;
    bool transposed;
    const char *layer;
} gpt2;

static ow_id project(const gpt2 *m, const char *part, ow_id x, int32_t outputs, ow_id residual) {
    return ow_linear(m->graph, ow_within(m->graph, m->layer, part), x,
                     (ow_linear_shape){outputs, true, residual, m->transposed});
}

static ow_id block(const gpt2 *m, ow_id x, float score_scale) {
    ow_graph *graph = m->graph;
    ow_id qkv = project(m, "attn.c_attn", ow_layernorm(graph, ow_within(graph, m->layer, "ln_1"), x, m->epsilon),
                        3 * m->hidden, 0);
    ow_id q = ow_columns(graph, qkv, 0, m->hidden);
    ow_id k = ow_columns(graph, qkv, m->hidden, m->hidden);
    ow_id v = ow_columns(graph, qkv, 2 * m->hidden, m->hidden);
    x = project(m, "attn.c_proj", ow_attend(graph, q, k, v, (ow_attention_shape){m->head_size, score_scale}), m->hidden,
                x);
    ow_id wide =
        project(m, "mlp.c_fc", ow_layernorm(graph, ow_within(graph, m->layer, "ln_2"), x, m->epsilon), m->width, 0);
    return project(m, "mlp.c_proj", ow_glu(graph, m->activation, wide, 0), m->hidden, x);
}

static gpt2 read_gpt2(ow_config *config, ow_graph *graph) {
    gpt2 m = {graph, ow_config_size(config, "n_embd", 768, OW_MAX_WIDTH)};
    const int32_t heads = ow_config_size(config, "n_head", 12, OW_MIN(m.hidden, OW_MAX_HEADS));
    m.head_size = m.hidden / heads;
    if (m.hidden % heads != 0 || m.head_size > OW_MAX_WIDTH / OW_MAX_HEADS)
        ow_config_refuse(config, "n_embd must be n_head times a head's size, of at most %d",
                         OW_MAX_WIDTH / OW_MAX_HEADS);
    m.width = ow_config_size(config, "n_inner", 4 * m.hidden, OW_MAX_WIDTH);
    m.epsilon = (float)ow_config_number(config, config->root, "layer_norm_epsilon", 1e-5);
    m.activation = ow_configured_activation(config, "activation_function", "gelu_new");
    m.transposed = !ow_config_get(config->root, "quantization_config"); // quantizers turn the matrices round
    ow_refuse_if_set(config, "add_cross_attention");
    ow_skip_dropout(config);
    return m;
}

void ow_gpt2(ow_config *config, ow_graph *graph) {
    gpt2 m = read_gpt2(config, graph);
    const int32_t vocabulary = ow_config_size(config, "vocab_size", 50257, OW_MAX_VOCABULARY);
    const int32_t positions = ow_config_size(config, "n_positions", 1024, OW_MAX_VOCABULARY);
    const int32_t layers = ow_config_size(config, "n_layer", 12, OW_MAX_BLOCKS);
    const bool by_layer = ow_config_flag(config, config->root, "scale_attn_by_inverse_layer_idx", false);
    const float scale =
        ow_config_flag(config, config->root, "scale_attn_weights", true) ? 1 / sqrtf((float)m.head_size) : 1;
    const char *table = ow_within(graph, config->base, "wte");

    ow_id x = ow_embedding(graph, table, vocabulary, m.hidden, 1);
    x = ow_add(graph, x, ow_position_embedding(graph, ow_within(graph, config->base, "wpe"), positions, m.hidden), 1);
    for (int32_t i = 0; i < layers; i++) {
        m.layer = ow_name(graph, "%s.h.%d", config->base, i);
        ow_begin_block(graph);
        x = block(&m, x, by_layer ? scale / (float)(i + 1) : scale);
    }
    ow_begin_exit(graph);
    x = ow_layernorm(graph, ow_within(graph, config->base, "ln_f"), x, m.epsilon);
    ow_head(graph, "lm_head", ow_config_flag(config, config->root, "tie_word_embeddings", true) ? table : "lm_head", x,
            vocabulary, 0);
}
