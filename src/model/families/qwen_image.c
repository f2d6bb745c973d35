// Qwen-Image: every block has two streams, and modulation layers of its own.
#include "model/diffusion/layers.h"

static ow_id feed_forward(const ow_diffusion *d, const char *part, ow_id x, ow_id by) {
    ow_graph *graph = d->graph;
    ow_id wide = ow_block_layer(d, ow_within(graph, part, "net.0.proj"), ow_modulated_norm(d, x, by, 3), 4 * d->hidden);
    ow_id y = ow_block_layer(d, ow_within(graph, part, "net.2"), ow_glu(graph, OW_GELU_TANH, wide, 0), d->hidden);
    return ow_gated_add(graph, y, by, 5, x);
}

void ow_qwen_image(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config,
                       "{\"attention_head_dim\": 128, \"num_attention_heads\": 24, \"axes_dims_rope\": [16, 56, 56]}");
    ow_diffusion d = ow_read_diffusion(config, graph, 3, true);
    const int32_t channels = ow_config_size(config, "in_channels", 64, OW_MAX_WIDTH);
    const int32_t blocks = ow_config_size(config, "num_layers", 60, OW_MAX_BLOCKS);
    if (ow_config_size(config, "patch_size", 2, 2) != 2 ||
        4 * ow_config_size(config, "out_channels", 16, OW_MAX_WIDTH) != channels)
        ow_config_refuse(config, "patch_size must be 2, and in_channels 4 times out_channels");
    d.by_subsegments = ow_config_flag(config, config->root, "zero_cond_t", false); // see controls_at_zero
    ow_refuse_if_set(config, "use_additional_t_cond");
    ow_refuse_if_set(config, "use_layer3d_rope");

    ow_streams x;
    x.context =
        ow_input(graph, OW_CAPTION, OW_CONTEXT_ROWS, ow_config_size(config, "joint_attention_dim", 3584, OW_MAX_WIDTH));
    x.context =
        ow_frozen_layer(&d, "txt_in", ow_rmsnorm(graph, "txt_norm", x.context, (ow_norm_shape){d.epsilon}), d.hidden);
    x.targets = ow_frozen_layer(&d, "img_in", ow_input(graph, OW_NOISY_PATCHES, OW_TARGET_ROWS, channels), d.hidden);
    const ow_id time = ow_embed_time(&d, "time_text_embed.timestep_embedder", 256);
    for (int32_t i = 0; i < blocks; i++) {
        d.block = ow_name(graph, "transformer_blocks.%d", i);
        ow_begin_block(graph);
        ow_streams by;
        by.context = ow_frozen_layer(&d, ow_within(graph, d.block, "txt_mod.1"), time, 6 * d.hidden);
        by.targets = ow_frozen_layer(&d, ow_within(graph, d.block, "img_mod.1"), time, 6 * d.hidden);
        x = ow_joint_attention(&d, x, by);
        x.context = feed_forward(&d, "txt_mlp", x.context, by.context);
        x.targets = feed_forward(&d, "img_mlp", x.targets, by.targets);
    }
    ow_begin_exit(graph);
    ow_end_diffusion(&d, x.targets, time, channels);
}
