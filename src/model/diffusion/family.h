// A diffusion family: all that sets its pipeline apart. Each is a descriptor in this folder, a forward-only file in
// model/families/, and a row in family.c.
#pragma once

#include "model/diffusion/layers.h"

enum { OW_MOST_CONTROLS = 4 };

// An image as the transformer sees it: its caption's rows, its patches row by row, and then those of each control
// image, which have no noise.
typedef struct {
    int32_t context, width, height;
    int32_t control_count;
    struct {
        int32_t width, height;
    } controls[OW_MOST_CONTROLS];
    int32_t padding; // so many of the context's last rows pad the image: see ow_pad_grid
} ow_patch_grid;

// With those of the control images.
static inline int32_t ow_grid_patches(ow_patch_grid grid) {
    int32_t patches = grid.width * grid.height;
    for (int32_t i = 0; i < grid.control_count; i++)
        patches += grid.controls[i].width * grid.controls[i].height;
    return patches;
}

// How a caption becomes the rows that the transformer reads.
typedef struct {
    const char *template; // with %s for the caption; NULL for the tokenizer's chat template, without thinking
    const char *empty;    // what stands for no caption
    int32_t dropped;      // so many tokens at the template's start give no row
    int32_t most;         // tokens after those; a longer caption is cut
    bool pads;            // a shorter one is padded to that length, and the padding's rows are read too
    // A row is the text encoder's hidden states after so many blocks, side by side; without any, its last one, but for
    // `unread_blocks`.
    int32_t block_count, blocks[OW_MAX_STACK], unread_blocks;
    bool before_last_norm;
    bool drops_first_turn;      // in place of `dropped`: the system's
    int32_t kept_end;           // a caption that is cut keeps so many tokens of the template's end
    const char *tokenizer_part; // the pipeline's folder for it, if that is not "tokenizer"
    // Not 0: the control images come before the caption, scaled to about so many pixels (diffusion/sight.h).
    int32_t picture_pixels;
    bool numbers_pictures; // otherwise there is only one
} ow_caption_recipe;

#define OW_QWEN_IMAGE_TEMPLATE                                                                                      \
    "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, quantity, text, spatial " \
    "relationships of the objects and background:<|im_end|>\n<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n"

// What attention sees in the blocks that go `by_subsegments`.
typedef enum {
    OW_NO_SUBSEGMENTS,
    OW_STREAMS_APART,  // the caption and the image each see only themselves
    OW_CAUSAL_CAPTION, // the caption is causal, and the image sees all
} ow_subsegments;

// A module's rows are dealt out evenly to the modules that diffusers has for it; without any, it is dropped. `from` may
// also be a tensor's whole name.
typedef struct {
    const char *from, *to[3];
    bool halves_swapped; // shift and scale, where diffusers has scale and shift
} ow_module_renaming;

// The modules whose names start with `from` and a block's number. The last section of a list has an empty `from`.
typedef struct {
    const char *from, *to;
    const ow_module_renaming *modules; // up to one without a name
} ow_section_renaming;

// One way to keep the transformer in a single file.
typedef struct {
    const char *tensor;                  // the end of a name that only such a file has
    const ow_section_renaming *sections; // NULL if it has diffusers' names
} ow_single_file_layout;

// A pipeline on the hub, whose configs and tokenizer serve single files. Models that differ only in their training have
// the same tensors, so the file's name tells them apart.
typedef struct {
    const char *name;
    int32_t width;    // 0, or the most columns that the layout's `tensor` may have
    const char *word; // NULL, or a part of the file's name, in lower case
} ow_published_pipeline;

typedef struct ow_diffusion_family {
    const char *name, *title;                       // as ow_model's `family`, and for messages
    const char *transformer_class, *pipeline_class; // in diffusers
    const struct ow_diffusion_family
        *variant; // NULL, or another pipeline of the same transformer, which may have one too
    ow_family *build;
    ow_caption_recipe caption;
    ow_single_file_layout single_files[2];
    ow_published_pipeline published[6]; // a file is taken for the first that suits it

    int32_t row_multiple; // not 0: the caption and the image are each padded to a multiple of so many rows
    ow_subsegments subsegments;
    int32_t rope_axes;
    // Sets a row's position on those axes on which it is not 0.
    void (*place)(ow_patch_grid grid, int32_t row, int32_t position[OW_MAX_AXES]);
    // The same for a patch of a control image. NULL if the family does not edit.
    void (*place_control)(ow_patch_grid grid, int32_t control, int32_t patch, int32_t position[OW_MAX_AXES]);
    bool needs_control;  // it only edits
    bool trains_shifted; // --timestep-shift is `dynamic` unless told, and not 1
    bool trains_uniform; // --timesteps is `uniform` unless told
    // In f32, and in the model's own order of products: an angle of 1000 rounds coarsely.
    float (*time_angle)(float level, float frequency);
    // NULL, or the shift that sampling takes in place of the scheduler's dynamic one.
    double (*sampling_shift)(int64_t patches, int64_t steps);
    bool rescales_guidance; // a guided velocity keeps the norm of the prompt's own
    struct {
        int32_t steps;
        double guidance;
    } sampling; // unless told
    struct {
        int32_t steps;
        double known_by_shift; // not 0: the scheduler's `shift`, where the pipeline has no other sign of it
        double sampling_shift; // not 0: in place of the scheduler's dynamic one
        bool refuses_guidance;
    } distilled; // its version that samples in a few steps
} ow_diffusion_family;

// NULL past the last.
const ow_diffusion_family *ow_diffusion_family_at(size_t index);
// By the config's _class_name. Refuses the config, and gives NULL, if there is none.
const ow_diffusion_family *ow_find_diffusion_family(ow_config *config);
// Of an open diffusion transformer, by its `family`.
const ow_diffusion_family *ow_diffusion_family_named(const char *name);
// Appends their titles to a message.
void ow_list_diffusion_families(ow_error *error);
