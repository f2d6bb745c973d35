#include "model/diffusion/family.h"

// The image is centred, and its caption runs along the diagonal beyond it.
static void place(ow_patch_grid grid, int32_t row, int32_t position[OW_MAX_AXES]) {
    const int32_t patch = row - grid.context;
    if (patch >= 0) {
        position[1] = patch / grid.width - (grid.height - grid.height / 2);
        position[2] = patch % grid.width - (grid.width - grid.width / 2);
    } else {
        position[0] = position[1] = position[2] = OW_MAX(grid.width, grid.height) / 2 + row;
    }
}

static float time_angle(float level, float frequency) {
    return 1000 * (level * frequency);
}

const ow_diffusion_family ow_qwen_image_family = {
    .name = "qwen_image",
    .title = "Qwen-Image",
    .transformer_class = "QwenImageTransformer2DModel",
    .pipeline_class = "QwenImagePipeline",
    .build = ow_qwen_image,
    .caption = {OW_QWEN_IMAGE_TEMPLATE, .empty = " ", .dropped = 34, .most = 512},
    .single_files = {{"transformer_blocks.0.img_mod.1.weight"}},
    .published = {{"Qwen/Qwen-Image-Edit-2511", 0, "2511"},
                  {"Qwen/Qwen-Image-Edit-2509", 0, "2509"},
                  {"Qwen/Qwen-Image-Edit", 0, "edit"},
                  {"Qwen/Qwen-Image-Layered", 0, "layered"},
                  {"Qwen/Qwen-Image"}},
    .rope_axes = 3,
    .place = place,
    .time_angle = time_angle,
    .rescales_guidance = true,
    .sampling = {20, 4},
    .distilled = {4, .refuses_guidance = true},
};
