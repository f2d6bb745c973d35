// A diffusers pipeline: which one it is, its noise levels, and how it places an image's rows for the transformer.
#pragma once

#include "model/diffusion/family.h"
#include "model/model.h"

#define OW_PIPELINE_INDEX "model_index.json"

enum { OW_MOST_FIXED_LEVELS = 64 };

typedef struct {
    const ow_diffusion_family *family;
    bool distilled;        // it samples in a few steps, and without guidance
    bool controls_at_zero; // the transformer takes control images to have no noise, whatever the image's level
    ow_rope_axes rope;
    // Noise levels are moved towards 1 by adding a shift to their logit: base + slope * an image's patches.
    double shift_base, shift_slope;
    double last_level;         // of sampling, before the step to 0; 0 if the scheduler does not fix it
    ow_caption_recipe caption; // the family's, with the blocks that the pipeline names
    // If it has any, sampling takes these in place of evenly spaced levels, and shifts them as it would those.
    int32_t fixed_level_count;
    double fixed_levels[OW_MOST_FIXED_LEVELS];
} ow_pipeline;

static inline bool ow_has_subsegments(const ow_pipeline *pipeline) {
    return pipeline->family->subsegments != OW_NO_SUBSEGMENTS || pipeline->controls_at_zero;
}

// `folder` holds the index, or is NULL if only the transformer's config is known.
ow_status ow_pipeline_open(const char *folder, const ow_model *transformer, ow_pipeline *pipeline, ow_error *error);

// What the scheduler adds to the logit of a noise level, for an image of this size.
double ow_scheduled_shift(const ow_pipeline *pipeline, int64_t patches);
// For sampling: the level at which step `step` of `steps` begins. After the last it is 0.
float ow_sampling_level(const ow_pipeline *pipeline, int64_t patches, int64_t step, int64_t steps);

// The grid whose context also has the rows that pad its caption, and then those that pad its image.
ow_patch_grid ow_pad_grid(const ow_pipeline *pipeline, ow_patch_grid grid);

// The inputs OW_TIME and OW_ROTATIONS, for one image.
void ow_time_features(const ow_pipeline *pipeline, float level, int32_t count, float *features);
void ow_patch_rotations(const ow_pipeline *pipeline, ow_patch_grid grid, float *rotations);
