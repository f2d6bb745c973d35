// The parts that vision towers share.
#include "model/vision/family.h"

#include <math.h>

void *ow_vision_settings(ow_vision *vision, ow_config *config, size_t bytes) {
    void *settings = ow_arena_alloc(&vision->memory, 1, bytes);
    if (!settings)
        config->status = ow_out_of_memory(config->error);
    return settings;
}

void ow_copy_patch(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, int32_t x, int32_t y,
                   int32_t side, float *patch) {
    for (int channel = 0; channel < 3; channel++)
        for (int64_t row = y; row < y + side; row++)
            for (int64_t col = x; col < x + side; col++)
                *patch++ = ow_normalize_pixel(vision, pixels[(row * layout->width + col) * 3 + channel], channel);
}

void ow_fill_square_view(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, int32_t side,
                         ow_tower_view *view) {
    const int32_t across = layout->width / side, group = (int32_t)lround(sqrt(vision->merge));
    for (int32_t patch = 0; patch < across * across; patch++) {
        const int32_t token = patch / vision->merge, within = patch % vision->merge;
        const int32_t x = token % (across / group) * group + within % group,
                      y = token / (across / group) * group + within / group;
        ow_copy_patch(vision, layout, pixels, x * side, y * side, side,
                      view->inputs[0] + (int64_t)patch * 3 * side * side);
        view->positions[patch] = y * across + x;
    }
}

ow_id ow_merge_patches(const ow_vision *vision, ow_graph *graph, ow_id x) {
    const ow_id y = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = vision->merge * ow_cols_of(graph, x)});
    return ow_graph_add_node(graph, (ow_node){OW_OP_SELECT, .operand = {y, x}});
}

ow_id ow_pool_patches(const ow_vision *vision, ow_graph *graph, ow_id x, float scale) {
    const int32_t cols = ow_cols_of(graph, x);
    const ow_id merged = ow_merge_patches(vision, graph, x);
    ow_id sum = 0;
    for (int32_t i = 0; i < vision->merge; i++)
        sum = ow_add(graph, ow_columns(graph, merged, i * cols, cols), sum,
                     i + 1 < vision->merge ? 1 : scale / (float)vision->merge);
    return sum;
}

typedef struct {
    int32_t hidden, wide, head_size;
    float epsilon;
    ow_activation activation;
} siglip;

static ow_id project(ow_graph *graph, const char *layer, const char *part, ow_id x, int32_t outputs, ow_id residual) {
    return ow_linear(graph, ow_within(graph, layer, part), x, (ow_linear_shape){outputs, true, residual});
}

static ow_id siglip_block(const siglip *m, ow_graph *graph, const char *layer, ow_id x) {
    ow_begin_block(graph);
    ow_id normed = ow_layernorm(graph, ow_within(graph, layer, "layer_norm1"), x, m->epsilon);
    const ow_id q = project(graph, layer, "self_attn.q_proj", normed, m->hidden, 0);
    const ow_id k = project(graph, layer, "self_attn.k_proj", normed, m->hidden, 0);
    const ow_id v = project(graph, layer, "self_attn.v_proj", normed, m->hidden, 0);
    const ow_attention_shape shape = {m->head_size, 1 / sqrtf((float)m->head_size), .bidirectional = true};
    x = project(graph, layer, "self_attn.out_proj", ow_attend(graph, q, k, v, shape), m->hidden, x);
    normed = ow_layernorm(graph, ow_within(graph, layer, "layer_norm2"), x, m->epsilon);
    const ow_id wide = ow_glu(graph, m->activation, project(graph, layer, "mlp.fc1", normed, m->wide, 0), 0);
    return project(graph, layer, "mlp.fc2", wide, m->hidden, x);
}

ow_id ow_siglip(ow_config *config, ow_graph *graph, const char *module) {
    const int32_t side = ow_config_size(config, "patch_size", 16, OW_MAX_PATCH_SIDE);
    const int32_t across = ow_config_size(config, "image_size", 224, OW_MAX_VIEW_SIDE) / side;
    const int32_t layers = ow_config_size(config, "num_hidden_layers", 12, OW_MAX_BLOCKS);
    const int32_t heads = ow_config_size(config, "num_attention_heads", 12, OW_MAX_HEADS);
    siglip m = {ow_config_size(config, "hidden_size", 768, OW_MAX_HEADS * 16)};
    m.wide = ow_config_size(config, "intermediate_size", 3072, OW_MAX_WIDTH);
    m.head_size = OW_MAX(m.hidden / heads, 1);
    m.epsilon = (float)ow_config_number(config, config->root, "layer_norm_eps", 1e-6);
    m.activation = ow_configured_activation(config, "hidden_act", "gelu_pytorch_tanh");
    if (m.hidden % heads != 0)
        ow_config_refuse(config, "the vision tower's hidden_size must be a multiple of its num_attention_heads");

    const ow_id patches = ow_input(graph, 0, OW_TOKEN_ROWS, 3 * side * side);
    const ow_id places = ow_position_embedding(graph, ow_within(graph, module, "embeddings.position_embedding"),
                                               across * across, m.hidden);
    ow_id x = ow_linear(graph, ow_within(graph, module, "embeddings.patch_embedding"), patches,
                        (ow_linear_shape){m.hidden, true, places, .no_adapter = true});
    for (int32_t i = 0; i < layers; i++)
        x = siglip_block(&m, graph, ow_name(graph, "%s.encoder.layers.%d", module, i), x);
    ow_begin_exit(graph);
    return ow_layernorm(graph, ow_within(graph, module, "post_layernorm"), x, m.epsilon);
}
