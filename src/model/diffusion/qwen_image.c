#include "model/diffusion/family.h"

static void centre(int32_t width, int32_t height, int32_t patch, int32_t position[OW_MAX_AXES]) {
    position[1] = patch / width - (height - height / 2);
    position[2] = patch % width - (width - width / 2);
}

// Each image is centred, and the caption runs along the diagonal beyond them.
static void place(ow_patch_grid grid, int32_t row, int32_t position[OW_MAX_AXES]) {
    int32_t longest = OW_MAX(grid.width, grid.height);
    for (int32_t i = 0; i < grid.control_count; i++)
        longest = OW_MAX(longest, OW_MAX(grid.controls[i].width, grid.controls[i].height));
    if (row >= grid.context)
        centre(grid.width, grid.height, row - grid.context, position);
    else
        position[0] = position[1] = position[2] = longest / 2 + row;
}

static void place_control(ow_patch_grid grid, int32_t control, int32_t patch, int32_t position[OW_MAX_AXES]) {
    position[0] = control + 1;
    centre(grid.controls[control].width, grid.controls[control].height, patch, position);
}

static float time_angle(float level, float frequency) {
    return 1000 * (level * frequency);
}

#define EDIT_TEMPLATE                                                                                             \
    "<|im_start|>system\nDescribe the key features of the input image (color, shape, size, texture, objects, "    \
    "background), then explain how the user's text instruction should alter or modify the image. Generate a new " \
    "image that "                                                                                                 \
    "meets the user's requirements while maintaining consistency with the original input where "                  \
    "appropriate.<|im_end|>\n<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n"

#define SHARED                                                                                        \
    .name = "qwen_image", .transformer_class = "QwenImageTransformer2DModel", .build = ow_qwen_image, \
    .single_files = {{"transformer_blocks.0.img_mod.1.weight"}}, .rope_axes = 3, .place = place,      \
    .time_angle = time_angle, .rescales_guidance = true, .sampling = {20, 4},                         \
    .distilled = {4, .refuses_guidance = true}

// The versions 2509 and 2511.
static const ow_diffusion_family edit_plus = {
    SHARED,
    .title = "Qwen-Image-Edit",
    .pipeline_class = "QwenImageEditPlusPipeline",
    .caption = {EDIT_TEMPLATE, .empty = " ", .dropped = 64, .most = 1024, .picture_pixels = 384 * 384,
                .numbers_pictures = true},
    .place_control = place_control,
    .needs_control = true,
};

static const ow_diffusion_family edit = {
    SHARED,
    .title = "Qwen-Image-Edit",
    .pipeline_class = "QwenImageEditPipeline",
    .variant = &edit_plus,
    .caption = {EDIT_TEMPLATE, .empty = " ", .dropped = 64, .most = 1024, .picture_pixels = 1024 * 1024},
    .place_control = place_control,
    .needs_control = true,
};

const ow_diffusion_family ow_qwen_image_family = {
    SHARED,
    .title = "Qwen-Image",
    .pipeline_class = "QwenImagePipeline",
    .variant = &edit,
    .caption = {OW_QWEN_IMAGE_TEMPLATE, .empty = " ", .dropped = 34, .most = 512},
    .published = {{"Qwen/Qwen-Image-Edit-2511", 0, "2511"},
                  {"Qwen/Qwen-Image-Edit-2509", 0, "2509"},
                  {"Qwen/Qwen-Image-Edit", 0, "edit"},
                  {"Qwen/Qwen-Image-Layered", 0, "layered"},
                  {"Qwen/Qwen-Image"}},
};
