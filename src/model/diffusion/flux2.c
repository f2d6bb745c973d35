#include "model/diffusion/family.h"

// Black Forest Labs' own names, which a single file may have.
static const ow_module_renaming outer_modules[] = {
    {"img_in", {"x_embedder"}},
    {"txt_in", {"context_embedder"}},
    {"time_in.in_layer", {"time_guidance_embed.timestep_embedder.linear_1"}},
    {"time_in.out_layer", {"time_guidance_embed.timestep_embedder.linear_2"}},
    {"guidance_in.in_layer", {"time_guidance_embed.guidance_embedder.linear_1"}},
    {"guidance_in.out_layer", {"time_guidance_embed.guidance_embedder.linear_2"}},
    {"double_stream_modulation_img.lin", {"double_stream_modulation_img.linear"}},
    {"double_stream_modulation_txt.lin", {"double_stream_modulation_txt.linear"}},
    {"single_stream_modulation.lin", {"single_stream_modulation.linear"}},
    {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, true},
    {"final_layer.linear", {"proj_out"}},
    {NULL},
};

static const ow_module_renaming double_modules[] = {
    {"img_attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
    {"img_attn.norm.query_norm", {"attn.norm_q"}},
    {"img_attn.norm.key_norm", {"attn.norm_k"}},
    {"img_attn.proj", {"attn.to_out.0"}},
    {"img_mlp.0", {"ff.linear_in"}},
    {"img_mlp.2", {"ff.linear_out"}},
    {"txt_attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}},
    {"txt_attn.norm.query_norm", {"attn.norm_added_q"}},
    {"txt_attn.norm.key_norm", {"attn.norm_added_k"}},
    {"txt_attn.proj", {"attn.to_add_out"}},
    {"txt_mlp.0", {"ff_context.linear_in"}},
    {"txt_mlp.2", {"ff_context.linear_out"}},
    {NULL},
};

static const ow_module_renaming single_modules[] = {
    {"linear1", {"attn.to_qkv_mlp_proj"}},
    {"linear2", {"attn.to_out"}},
    {"norm.query_norm", {"attn.norm_q"}},
    {"norm.key_norm", {"attn.norm_k"}},
    {NULL},
};

static const ow_section_renaming sections[] = {
    {"double_blocks.", "transformer_blocks.", double_modules},
    {"single_blocks.", "single_transformer_blocks.", single_modules},
    {"", "", outer_modules},
};

// Words have an axis of their own.
static void place(ow_patch_grid grid, int32_t row, int32_t position[OW_MAX_AXES]) {
    const int32_t patch = row - grid.context;
    if (patch >= 0) {
        position[1] = patch / grid.width;
        position[2] = patch % grid.width;
    } else {
        position[3] = row;
    }
}

// Each control image is a frame of its own, ten after the last.
static void place_control(ow_patch_grid grid, int32_t control, int32_t patch, int32_t position[OW_MAX_AXES]) {
    position[0] = 10 * (control + 1);
    position[1] = patch / grid.controls[control].width;
    position[2] = patch % grid.controls[control].width;
}

static float time_angle(float level, float frequency) {
    return level * 1000 * frequency;
}

// Black Forest Labs' fit: one line in the patches for 10 steps and one for 200, and between them a line in the steps.
static double fitted_shift(int64_t patches, int64_t steps) {
    const double at_10 = 8.73809524e-05 * (double)patches + 1.89833333,
                 at_200 = 0.00016927 * (double)patches + 0.45666666;
    return patches > 4300 ? at_200 : at_200 + (at_200 - at_10) / 190 * (double)(steps - 200);
}

const ow_diffusion_family ow_flux2_family = {
    .name = "flux2",
    .title = "FLUX.2 klein",
    .transformer_class = "Flux2Transformer2DModel",
    .pipeline_class = "Flux2KleinPipeline",
    .build = ow_flux2,
    .caption = {.empty = "", .most = 512, .pads = true, .block_count = 3, .blocks = {9, 18, 27}},
    .single_files = {{"double_stream_modulation_img.lin.weight", sections},
                     {"double_stream_modulation_img.linear.weight"}},
    .published = {{"black-forest-labs/FLUX.2-klein-base-4B", 3072, "base"},
                  {"black-forest-labs/FLUX.2-klein-4B", 3072},
                  {"black-forest-labs/FLUX.2-klein-base-9B", 4096, "base"},
                  {"black-forest-labs/FLUX.2-klein-9B", 4096}},
    .rope_axes = 4,
    .place = place,
    .place_control = place_control,
    .trains_shifted = true,
    .time_angle = time_angle,
    .sampling_shift = fitted_shift,
    .sampling = {20, 4},
    .distilled = {4, .refuses_guidance = true},
};
