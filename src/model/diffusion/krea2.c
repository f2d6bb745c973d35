#include "model/diffusion/family.h"

// Krea's own names, which ComfyUI's single file has.
static const ow_module_renaming outer_modules[] = {
    {"first", {"img_in"}},
    {"tmlp.0", {"time_embed.linear_1"}},
    {"tmlp.2", {"time_embed.linear_2"}},
    {"tproj.1", {"time_mod_proj"}},
    {"txtfusion.projector", {"text_fusion.projector"}},
    {"txtmlp.0", {"txt_in.norm"}},
    {"txtmlp.1", {"txt_in.linear_1"}},
    {"txtmlp.3", {"txt_in.linear_2"}},
    {"last.modulation.lin", {"final_layer.scale_shift_table"}},
    {"last.norm", {"final_layer.norm"}},
    {"last.linear", {"final_layer.linear"}},
    {NULL},
};

static const ow_module_renaming block_modules[] = {
    {"mod.lin", {"scale_shift_table"}},
    {"prenorm", {"norm1"}},
    {"attn.wq", {"attn.to_q"}},
    {"attn.wk", {"attn.to_k"}},
    {"attn.wv", {"attn.to_v"}},
    {"attn.gate", {"attn.to_gate"}},
    {"attn.qknorm.qnorm", {"attn.norm_q"}},
    {"attn.qknorm.knorm", {"attn.norm_k"}},
    {"attn.wo", {"attn.to_out.0"}},
    {"postnorm", {"norm2"}},
    {"mlp.gate", {"ff.gate"}},
    {"mlp.up", {"ff.up"}},
    {"mlp.down", {"ff.down"}},
    {NULL},
};

static const ow_section_renaming sections[] = {
    {"blocks.", "transformer_blocks.", block_modules},
    {"txtfusion.layerwise_blocks.", "text_fusion.layerwise_blocks.", block_modules},
    {"txtfusion.refiner_blocks.", "text_fusion.refiner_blocks.", block_modules},
    {"", "", outer_modules},
};

// All words lie at the origin.
static void place(ow_patch_grid grid, int32_t row, int32_t position[OW_MAX_AXES]) {
    const int32_t patch = row - grid.context;
    if (patch >= 0) {
        position[1] = patch / grid.width;
        position[2] = patch % grid.width;
    }
}

static float time_angle(float level, float frequency) {
    return level * 1000 * frequency;
}

const ow_diffusion_family ow_krea2_family = {
    .name = "krea2",
    .title = "Krea 2",
    .transformer_class = "Krea2Transformer2DModel",
    .pipeline_class = "Krea2Pipeline",
    .build = ow_krea2,
    .caption = {OW_QWEN_IMAGE_TEMPLATE, .empty = "", .dropped = 34, .most = 512, .kept_end = 5, .block_count = 12,
                .blocks = {2, 5, 8, 11, 14, 17, 20, 23, 26, 29, 32, 35}},
    .single_files = {{"txtfusion.projector.weight", sections}, {"text_fusion.projector.weight"}},
    .published = {{"krea/Krea-2-Turbo", 0, "turbo"}, {"krea/Krea-2-Raw"}},
    .subsegments = OW_STREAMS_APART,
    .rope_axes = 3,
    .place = place,
    .time_angle = time_angle,
    .sampling = {28, 5.5},
    .distilled = {8, .sampling_shift = 1.15},
};
