// Qwen-Image 2.1: blocks of one stream, which all share their modulation. The caption is causal, does not see the
// image, and is modulated as if there were no noise.
#include "model/diffusion/layers.h"

// Each has four parts: attention's, and then the MLP's. Of `scales` the even ones are used, and of `gates` the odd
// ones.
typedef struct {
    ow_streams scales, gates;
} modulation;

static ow_id modulated_rows(const ow_diffusion *d, ow_streams x, const modulation *by, int32_t scale) {
    x.context = ow_modulate(d->graph, ow_plain_norm(d, x.context), by->scales.context, scale, OW_NO_SHIFT);
    x.targets = ow_modulate(d->graph, ow_plain_norm(d, x.targets), by->scales.targets, scale, OW_NO_SHIFT);
    return ow_join(d->graph, x);
}

static ow_streams add_gated(ow_graph *graph, ow_id rows, const modulation *by, int32_t gate, ow_streams x) {
    const ow_streams y = ow_split(graph, rows);
    x.context = ow_gated_add(graph, y.context, by->gates.context, gate, x.context);
    x.targets = ow_gated_add(graph, y.targets, by->gates.targets, gate, x.targets);
    return x;
}

static ow_id attention(const ow_diffusion *d, ow_id x) {
    return ow_block_layer(d, "attn.to_out.0", ow_self_attend(d, "attn", x, d->hidden), d->hidden);
}

static ow_id embed_caption(const ow_diffusion *d, int32_t width) {
    ow_graph *graph = d->graph;
    ow_id x = ow_rmsnorm(graph, "txt_in.text_norm", ow_input(graph, OW_CAPTION, OW_CONTEXT_ROWS, width),
                         (ow_norm_shape){d->epsilon, .weight_offset = 1});
    x = ow_glu(graph, OW_GELU_TANH, ow_frozen_layer(d, "txt_in.in_layer", x, d->hidden), 0);
    return ow_frozen_layer(d, "txt_in.out_layer", x, d->hidden);
}

void ow_qwen_image21(ow_config *config, ow_graph *graph) {
    static const char *const mlp[] = {"img_mlp.gate_layer", "img_mlp.proj", "img_mlp.out"};
    ow_config_defaults(config,
                       "{\"attention_head_dim\": 128, \"num_attention_heads\": 32, \"axes_dims_rope\": [16, 56, 56]}");
    ow_diffusion d = ow_read_diffusion(config, graph, 3, false);
    d.by_subsegments = true;
    const int32_t channels = ow_config_size(config, "in_channels", 64, OW_MAX_WIDTH);
    const int32_t blocks = ow_config_size(config, "num_layers", 32, OW_MAX_BLOCKS);
    const int32_t width = d.hidden * ow_config_size(config, "mlp_ratio", 3, 16);
    if (ow_config_size(config, "patch_size", 1, 1) != 1 ||
        ow_config_size(config, "out_channels", channels, OW_MAX_WIDTH) != channels)
        ow_config_refuse(config, "out_channels must equal in_channels");
    const bool clean_caption = ow_config_flag(config, config->root, "causal_condition", true);

    ow_streams x;
    x.context = embed_caption(&d, ow_config_size(config, "context_in_dim", 4096, OW_MAX_WIDTH));
    x.targets = ow_frozen_layer(&d, "img_in", ow_input(graph, OW_NOISY_PATCHES, OW_TARGET_ROWS, channels), d.hidden);
    const ow_id times = ow_embed_times(&d, "time_text_embed.timestep_embedder",
                                       ow_stacked_input(graph, OW_TIME, OW_SEGMENT_ROWS, 2, 256));
    const ow_id both = ow_frozen_layer(&d, "modulation.1", times, 4 * d.hidden);
    modulation by;
    by.scales.targets = ow_unstack(graph, both, 0);
    by.scales.context = ow_unstack(graph, both, clean_caption);
    by.gates.targets = ow_tanh(graph, by.scales.targets);
    by.gates.context = ow_tanh(graph, by.scales.context);
    for (int32_t i = 0; i < blocks; i++) {
        d.block = ow_name(graph, "transformer_blocks.%d", i);
        ow_begin_block(graph);
        x = add_gated(graph, attention(&d, modulated_rows(&d, x, &by, 0)), &by, 1, x);
        x = add_gated(graph, ow_swiglu(&d, mlp, modulated_rows(&d, x, &by, 2), width), &by, 3, x);
    }
    ow_begin_exit(graph);
    const ow_id scale = ow_frozen_layer(&d, "norm_out.linear", ow_unstack(graph, times, 0), d.hidden);
    const ow_id patches = ow_modulate(graph, ow_plain_norm(&d, x.targets), scale, 0, OW_NO_SHIFT);
    ow_end_with(graph, ow_frozen_layer(&d, "proj_out", patches, channels));
}
