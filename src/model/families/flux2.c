// FLUX.2 klein: blocks of two streams, then blocks of one, whose attention and MLP lie side by side. All blocks of a
// kind share their modulation.
#include "model/diffusion/layers.h"

#include <math.h>

// The gate and the other half lie side by side, from column `first`.
static ow_id gated(ow_graph *graph, ow_id both, int32_t first, int32_t width) {
    ow_id gate = ow_columns(graph, both, first, width);
    ow_id up = ow_columns(graph, both, first + width, width);
    return ow_glu(graph, OW_SILU, gate, up);
}

static ow_id feed_forward(const ow_diffusion *d, const char *part, ow_id x, ow_id by, int32_t width) {
    ow_graph *graph = d->graph;
    ow_id both = ow_block_layer(d, ow_within(graph, part, "linear_in"), ow_modulated_norm(d, x, by, 3), 2 * width);
    ow_id y = ow_block_layer(d, ow_within(graph, part, "linear_out"), gated(graph, both, 0, width), d->hidden);
    return ow_gated_add(graph, y, by, 5, x);
}

static ow_id single_block(const ow_diffusion *d, ow_id x, ow_id by, int32_t width) {
    ow_graph *graph = d->graph;
    const int32_t hidden = d->hidden;
    ow_id all = ow_block_layer(d, "attn.to_qkv_mlp_proj", ow_modulated_norm(d, x, by, 0), 3 * hidden + 2 * width);
    ow_id q = ow_norm_heads(d, "attn.norm_q", ow_columns(graph, all, 0, hidden));
    ow_id k = ow_norm_heads(d, "attn.norm_k", ow_columns(graph, all, hidden, hidden));
    ow_id v = ow_columns(graph, all, 2 * hidden, hidden);
    ow_id halves[2];
    halves[1] = gated(graph, all, 3 * hidden, width);
    halves[0] = ow_attend_all(d, q, k, v);
    return ow_gated_add(graph, ow_block_layer(d, "attn.to_out", ow_side_by_side(graph, halves, 2), hidden), by, 2, x);
}

void ow_flux2(ow_config *config, ow_graph *graph) {
    ow_config_defaults(config, "{\"attention_head_dim\": 128, \"axes_dims_rope\": [32, 32, 32, 32], \"rope_theta\": "
                               "2000, \"guidance_embeds\": true}");
    ow_diffusion d = ow_read_diffusion(config, graph, 4, false);
    const int32_t channels = ow_config_size(config, "in_channels", 128, OW_MAX_WIDTH);
    const int32_t doubles = ow_config_size(config, "num_layers", OW_REQUIRED, OW_MAX_BLOCKS / 2);
    const int32_t singles = ow_config_size(config, "num_single_layers", OW_REQUIRED, OW_MAX_BLOCKS / 2);
    const int32_t width =
        (int32_t)fmin(fmax(d.hidden * ow_config_number(config, config->root, "mlp_ratio", 3), 1), OW_MAX_WIDTH);
    const int32_t features = ow_config_size(config, "timestep_guidance_channels", 256, OW_MAX_WIDTH);
    if (ow_config_size(config, "patch_size", 1, 1) != 1 ||
        ow_config_size(config, "out_channels", channels, OW_MAX_WIDTH) != channels || features % 2)
        ow_config_refuse(config, "out_channels must equal in_channels, and timestep_guidance_channels be even");

    ow_streams x, by;
    x.context = ow_input(graph, OW_CAPTION, OW_CONTEXT_ROWS,
                         ow_config_size(config, "joint_attention_dim", OW_REQUIRED, OW_MAX_WIDTH));
    x.context = ow_frozen_layer(&d, "context_embedder", x.context, d.hidden);
    x.targets =
        ow_frozen_layer(&d, "x_embedder", ow_input(graph, OW_NOISY_PATCHES, OW_TARGET_ROWS, channels), d.hidden);
    const ow_id time = ow_embed_time(&d, "time_guidance_embed.timestep_embedder", features);
    by.context = ow_frozen_layer(&d, "double_stream_modulation_txt.linear", time, 6 * d.hidden);
    by.targets = ow_frozen_layer(&d, "double_stream_modulation_img.linear", time, 6 * d.hidden);
    const ow_id single_by = ow_frozen_layer(&d, "single_stream_modulation.linear", time, 3 * d.hidden);
    for (int32_t i = 0; i < doubles; i++) {
        d.block = ow_name(graph, "transformer_blocks.%d", i);
        ow_begin_block(graph);
        x = ow_joint_attention(&d, x, by);
        x.context = feed_forward(&d, "ff_context", x.context, by.context, width);
        x.targets = feed_forward(&d, "ff", x.targets, by.targets, width);
    }
    ow_id rows = ow_join(graph, x);
    for (int32_t i = 0; i < singles; i++) {
        d.block = ow_name(graph, "single_transformer_blocks.%d", i);
        ow_begin_block(graph);
        rows = single_block(&d, rows, single_by, width);
    }
    ow_begin_exit(graph);
    ow_end_diffusion(&d, ow_split(graph, rows).targets, time, channels);
}
