#include "model/diffusion/family.h"

enum { ROW_MULTIPLE = 32 };

// The names in ComfyUI's single file, where they are not diffusers'.
static const ow_module_renaming outer_modules[] = {
    {"x_embedder", {"all_x_embedder.2-1"}},
    {"final_layer.linear", {"all_final_layer.2-1.linear"}},
    {"final_layer.adaLN_modulation.1", {"all_final_layer.2-1.adaLN_modulation.1"}},
    {"norm_final"},
    {NULL},
};

static const ow_module_renaming block_modules[] = {
    {"attention.qkv", {"attention.to_q", "attention.to_k", "attention.to_v"}},
    {"attention.q_norm", {"attention.norm_q"}},
    {"attention.k_norm", {"attention.norm_k"}},
    {"attention.out", {"attention.to_out.0"}},
    {NULL},
};

static const ow_section_renaming sections[] = {
    {"layers.", "layers.", block_modules},
    {"noise_refiner.", "noise_refiner.", block_modules},
    {"context_refiner.", "context_refiner.", block_modules},
    {"", "", outer_modules},
};

// The caption and its padding count from 1 along the first axis, and the image follows. Its padding lies at the origin.
static void place(ow_patch_grid grid, int32_t row, int32_t position[OW_MAX_AXES]) {
    const int32_t patch = row - grid.context, caption = grid.context - grid.padding;
    if (patch >= 0) {
        position[0] = caption + 1;
        position[1] = patch / grid.width;
        position[2] = patch % grid.width;
    } else if (row < caption) {
        position[0] = row + 1;
    }
}

static float time_angle(float level, float frequency) {
    return (1 - level) * 1000 * frequency;
}

const ow_diffusion_family ow_z_image_family = {
    .name = "z_image",
    .title = "Z-Image",
    .transformer_class = "ZImageTransformer2DModel",
    .pipeline_class = "ZImagePipeline",
    .build = ow_z_image,
    .caption = {"<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n", .empty = "", .most = 512,
                .unread_blocks = 1},
    .single_files = {{"context_refiner.0.attention.qkv.weight", sections}, {"all_x_embedder.2-1.weight"}},
    // De-Turbo has had its distillation trained out.
    .published = {{"Tongyi-MAI/Z-Image", 0, "de_turbo"},
                  {"Tongyi-MAI/Z-Image-Turbo", 0, "turbo"},
                  {"Tongyi-MAI/Z-Image"}},
    .row_multiple = ROW_MULTIPLE,
    .subsegments = OW_STREAMS_APART,
    .rope_axes = 3,
    .place = place,
    .time_angle = time_angle,
    .sampling = {30, 4},
    .distilled = {8, .known_by_shift = 3},
};
