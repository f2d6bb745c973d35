// Krea 2: a caption comes as a stack of the text encoder's hidden states for each token. Blocks attend within each
// stack, a weighted sum fuses it, and other blocks attend along the caption. Then come blocks of one stream, which
// share their modulation but for a bias.
#include "model/diffusion/layers.h"

typedef struct {
    ow_diffusion d;
    int32_t key_width, width;
} block_shape;

static ow_id norm(const ow_diffusion *d, const char *module, const char *part, ow_id x) {
    return ow_rmsnorm(d->graph, ow_within(d->graph, module, part), x, (ow_norm_shape){d->epsilon, d->norm_offset});
}

static ow_id attention(const block_shape *shape, ow_id x) {
    const ow_diffusion *d = &shape->d;
    const ow_id gate = ow_block_layer(d, "attn.to_gate", x, d->hidden);
    x = ow_glu(d->graph, OW_SIGMOID, gate, ow_self_attend(d, "attn", x, shape->key_width));
    return ow_block_layer(d, "attn.to_out.0", x, d->hidden);
}

static ow_id feed_forward(const block_shape *shape, ow_id x) {
    static const char *const parts[] = {"ff.gate", "ff.up", "ff.down"};
    return ow_swiglu(&shape->d, parts, x, shape->width);
}

static ow_id text_blocks(block_shape shape, const char *list, int32_t count, ow_id x) {
    ow_diffusion *d = &shape.d;
    for (int32_t i = 0; i < count; i++) {
        d->block = ow_name(d->graph, "text_fusion.%s.%d", list, i);
        ow_begin_block(d->graph);
        x = ow_add(d->graph, attention(&shape, norm(d, d->block, "norm1", x)), x, 1);
        x = ow_add(d->graph, feed_forward(&shape, norm(d, d->block, "norm2", x)), x, 1);
    }
    return x;
}

static ow_id with_table(ow_graph *graph, const char *module, ow_id by) {
    return ow_add_vector(graph, ow_within(graph, module, "scale_shift_table"), by);
}

// Attention and the MLP each have a scale, a shift and a gate.
static ow_id modulated_block(const block_shape *shape, ow_id x, ow_id shared_by) {
    const ow_diffusion *d = &shape->d;
    ow_graph *graph = d->graph;
    const ow_id by = with_table(graph, d->block, shared_by);
    x = ow_gated_add(graph, attention(shape, ow_modulate(graph, norm(d, d->block, "norm1", x), by, 0, 1)), by, 2, x);
    return ow_gated_add(graph, feed_forward(shape, ow_modulate(graph, norm(d, d->block, "norm2", x), by, 3, 4)), by, 5,
                        x);
}

static int32_t read_key_width(ow_config *config, const ow_diffusion *d, const char *key, int32_t usual) {
    const int32_t width = d->head_size * ow_config_size(config, key, usual, OW_MAX_HEADS);
    if (d->hidden % width != 0)
        ow_config_refuse(config, "%s must divide the number of heads", key);
    return width;
}

static block_shape read_text_shape(ow_config *config, ow_diffusion d) {
    const int32_t heads = ow_config_size(config, "text_num_attention_heads", 20, OW_MAX_HEADS);
    d.hidden = ow_config_size(config, "text_hidden_dim", 2560, OW_MAX_WIDTH / OW_MAX_STACK);
    d.head_size = OW_MAX(d.hidden / heads, 1);
    d.rotations = 0;
    if (d.hidden % heads != 0)
        ow_config_refuse(config, "text_num_attention_heads must divide text_hidden_dim");
    const int32_t key_width = read_key_width(config, &d, "text_num_key_value_heads", 20);
    return (block_shape){d, key_width, ow_config_size(config, "text_intermediate_size", 6912, OW_MAX_WIDTH)};
}

// The projector has an input for each row of a stack. Given which one a row is, it gives that row's weight in the sum.
static ow_id fuse_caption(ow_config *config, block_shape text) {
    ow_graph *graph = text.d.graph;
    const int32_t height = ow_config_size(config, "num_text_layers", 12, OW_MAX_STACK);
    if (height < 2)
        ow_config_refuse(config, "num_text_layers must be 2 or more");
    ow_id stacks = ow_stacked_input(graph, OW_CAPTION, OW_CONTEXT_ROWS, height, text.d.hidden);
    const ow_id places = ow_stacked_input(graph, OW_CONTEXT_KINDS, OW_CONTEXT_ROWS, height, height);
    stacks = text_blocks(text, "layerwise_blocks",
                         ow_config_size(config, "num_layerwise_text_blocks", 2, OW_MAX_BLOCKS / 4), stacks);
    stacks = ow_times(graph, stacks, ow_frozen_layer(&text.d, "text_fusion.projector", places, 1));
    ow_id words = ow_unstack(graph, stacks, 0);
    for (int32_t i = 1; i < height; i++)
        words = ow_add(graph, ow_unstack(graph, stacks, i), words, 1);
    text.d.by_subsegments = true;
    return text_blocks(text, "refiner_blocks", ow_config_size(config, "num_refiner_text_blocks", 2, OW_MAX_BLOCKS / 4),
                       words);
}

static ow_id two_layers(const ow_diffusion *d, const char *module, ow_id x) {
    x = ow_glu(d->graph, OW_GELU_TANH, ow_frozen_layer(d, ow_within(d->graph, module, "linear_1"), x, d->hidden), 0);
    return ow_frozen_layer(d, ow_within(d->graph, module, "linear_2"), x, d->hidden);
}

void ow_krea2(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config,
                       "{\"attention_head_dim\": 128, \"num_attention_heads\": 48, \"axes_dims_rope\": [32, 48, "
                       "48], \"rope_theta\": 1000}");
    ow_diffusion ends = ow_read_diffusion(config, graph, 3, true);
    ends.epsilon = (float)ow_config_number(config, config->root, "norm_eps", 1e-5);
    ends.norm_offset = 1;
    block_shape shape = {ends, read_key_width(config, &ends, "num_key_value_heads", 12)};
    shape.width = ow_config_size(config, "intermediate_size", 16384, OW_MAX_WIDTH);
    shape.d.bias = false;
    const int32_t channels = ow_config_size(config, "in_channels", 64, OW_MAX_WIDTH);
    const int32_t blocks = ow_config_size(config, "num_layers", 28, OW_MAX_BLOCKS / 2);
    const int32_t features = ow_config_size(config, "timestep_embed_dim", 256, OW_MAX_WIDTH);
    if (features % 2)
        ow_config_refuse(config, "timestep_embed_dim must be even");

    const ow_id time = two_layers(&ends, "time_embed", ow_input(graph, OW_TIME, OW_SEGMENT_ROWS, features));
    const ow_id by = ow_frozen_layer(&ends, "time_mod_proj", ow_glu(graph, OW_GELU_TANH, time, 0), 6 * ends.hidden);
    ow_streams x;
    x.targets =
        ow_frozen_layer(&ends, "img_in", ow_input(graph, OW_NOISY_PATCHES, OW_TARGET_ROWS, channels), ends.hidden);
    x.context = fuse_caption(config, read_text_shape(config, shape.d));
    x.context = two_layers(&ends, "txt_in", norm(&ends, "txt_in", "norm", x.context));
    ow_id rows = ow_join(graph, x);
    for (int32_t i = 0; i < blocks; i++) {
        shape.d.block = ow_name(graph, "transformer_blocks.%d", i);
        ow_begin_block(graph);
        rows = modulated_block(&shape, rows, by);
    }
    ow_begin_exit(graph);
    const ow_id last_by = with_table(graph, "final_layer", ow_side_by_side(graph, (const ow_id[]){time, time}, 2));
    rows = ow_modulate(graph, norm(&ends, "final_layer", "norm", ow_split(graph, rows).targets), last_by, 0, 1);
    ow_end_with(graph, ow_frozen_layer(&ends, "final_layer.linear", rows, channels));
}
