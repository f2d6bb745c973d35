// Qwen2.5-VL's tower. Most of its blocks attend within square windows, so the patches lie window by window.
#include "model/vision/qwen.h"

static void read_settings(ow_vision *vision, ow_config *model, ow_config *processor) {
    ow_qwen_vision *q = ow_qwen_read(vision, model, processor,
                                     "{\"depth\": 32, \"hidden_size\": 3584, \"patch_size\": 14, "
                                     "\"fullatt_block_indexes\": [7, 15, 23, 31]}",
                                     (const int32_t[]){16, 24, 24});
    if (!q)
        return;
    q->window = ow_config_size(model, "window_size", 112, OW_MAX_VIEW_SIDE) / q->group / q->patch;
    if (q->window == 0)
        ow_config_refuse(model, "the vision tower's window_size must hold a token's patches");
}

// The windows at the right and at the bottom may be smaller.
static void fill(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, ow_tower_view *view) {
    const ow_qwen_vision *q = vision->settings;
    int32_t place = 0;
    for (int32_t top = 0; top < layout->down; top += q->window) {
        for (int32_t left = 0; left < layout->across; left += q->window) {
            const int32_t first = place;
            for (int32_t y = top; y < OW_MIN(top + q->window, layout->down); y++)
                for (int32_t x = left; x < OW_MIN(left + q->window, layout->across); x++)
                    ow_qwen_fill_token(vision, layout, pixels, y * layout->across + x, place++, view);
            view->window_sizes[view->window_count++] = (place - first) * vision->merge;
        }
    }
}

static ow_id norm(ow_graph *graph, const char *module, const char *part, ow_id x) {
    return ow_rmsnorm(graph, ow_within(graph, module, part), x, (ow_norm_shape){1e-6F});
}

static void build(const ow_vision *vision, ow_config *config, ow_graph *graph) {
    const ow_qwen_vision *q = vision->settings;
    config->root = json_object_get(config->root, "vision_config");
    const int32_t width = ow_config_size(config, "intermediate_size", 3420, OW_MAX_WIDTH);
    ow_transformer t = {config, graph, .hidden = q->hidden, .mlp_bias = true,
                        .activation = ow_configured_activation(config, "hidden_act", "silu")};
    ow_id x = ow_qwen_embed_patches(q, graph, 0);
    for (int32_t i = 0; i < q->blocks; i++) {
        t.layer = ow_name(graph, "model.visual.blocks.%d", i);
        ow_begin_block(graph);
        x = ow_qwen_attention(q, graph, t.layer, norm(graph, t.layer, "norm1", x), x,
                              !ow_qwen_lists(config, "fullatt_block_indexes", i));
        x = ow_gated_mlp(&t, "mlp", norm(graph, t.layer, "norm2", x), width, x);
    }
    ow_begin_exit(graph);
    x = ow_merge_patches(vision, graph, norm(graph, "model.visual.merger", "ln_q", x));
    x = ow_linear(graph, "model.visual.merger.mlp.0", x, (ow_linear_shape){vision->merge * q->hidden, true});
    const ow_linear_shape last = {ow_config_size(config, "out_hidden_size", 3584, OW_MAX_WIDTH), true};
    ow_end_with(graph, ow_linear(graph, "model.visual.merger.mlp.2", ow_glu(graph, OW_GELU, x, 0), last));
}

const ow_vision_family ow_qwen2_5_vl_vision = {"qwen2_5_vl",
                                               read_settings,
                                               ow_qwen_lay_out,
                                               ow_qwen_spell,
                                               .fill = fill,
                                               .build = build,
                                               .rewrite_text = ow_qwen_rewrite_text,
                                               .describe_row = ow_qwen_describe_row,
                                               .renames = {{"model.visual.", "visual."}}};
