#include "model/diffusion/family.h"

// ComfyUI's single file has diffusers' names, but for one fused layer.
static const ow_module_renaming block_modules[] = {{"img_mlp.gate_up", {"img_mlp.gate_layer", "img_mlp.proj"}}, {NULL}};
static const ow_module_renaming outer_modules[] = {{NULL}};

static const ow_section_renaming sections[] = {
    {"transformer_blocks.", "transformer_blocks.", block_modules},
    {"", "", outer_modules},
};

// The caption runs along the diagonal. The image is centred, in the frame that follows.
static void place(ow_patch_grid grid, int32_t row, int32_t position[OW_MAX_AXES]) {
    const int32_t patch = row - grid.context;
    if (patch >= 0) {
        position[0] = grid.context;
        position[1] = patch / grid.width - (grid.height - grid.height / 2);
        position[2] = patch % grid.width - (grid.width - grid.width / 2);
    } else {
        position[0] = position[1] = position[2] = row;
    }
}

static float time_angle(float level, float frequency) {
    return level * 1000 * frequency;
}

const ow_diffusion_family ow_qwen_image21_family = {
    .name = "qwen_image21",
    .title = "Qwen-Image 2.1",
    .transformer_class = "QwenImage21Transformer2DModel",
    .pipeline_class = "QwenImage21Pipeline",
    .build = ow_qwen_image21,
    .caption = {"<|im_start|>system\nComprehend and analyze the provided prompt.<|im_end|>\n<|im_start|>user\n%s"
                "<|im_end|>\n<|im_start|>assistant\n",
                .empty = " ", .drops_first_turn = true, .most = 960, .kept_end = 5, .before_last_norm = true,
                .tokenizer_part = "processor"},
    .single_files = {{"txt_in.text_norm.weight", sections}},
    .published = {{"Qwen/Qwen-Image-2.1-Turbo", 0, "turbo"}, {"Qwen/Qwen-Image-2.1"}},
    .subsegments = OW_CAUSAL_CAPTION,
    .rope_axes = 3,
    .place = place,
    .trains_shifted = true,
    .trains_uniform = true,
    .time_angle = time_angle,
    .sampling = {40, 1},
    .distilled = {8},
};
