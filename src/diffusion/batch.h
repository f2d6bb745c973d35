// Lays images and their captions out as packs, with the inputs that a diffusion transformer takes beside them.
#pragma once

#include "engine/engine.h"
#include "model/diffusion/pipeline.h"

// A zeroed one is empty.
typedef struct {
    const ow_pipeline *pipeline;
    ow_pack *packs;
    int32_t pack_count;
    ow_row_counts used;
    int32_t *positions, *records;
    ow_segment *segments, *subsegments; // an image has two of the second
    ow_target *targets;
    float *inputs[OW_MAX_INPUTS];
    int32_t widths[OW_MAX_INPUTS], heights[OW_MAX_INPUTS]; // a stack counts as one wide row, of so many parts
    // In training, for each patch its velocity and then its weight. In sampling, the image so far, without weights.
    float *latents;
    float *emphases; // in training, for each patch the factor on its loss
    char *memory;
    size_t bytes;
} ow_image_batch;

size_t ow_image_batch_bytes(const ow_graph *graph, const ow_pack_bounds *bounds);
// It must be freed whatever this returns.
ow_status ow_image_batch_reserve(ow_image_batch *batch, const ow_pipeline *pipeline, const ow_graph *graph,
                                 const ow_pack_bounds *bounds, ow_error *error);
void ow_image_batch_free(ow_image_batch *batch);

void ow_image_batch_clear(ow_image_batch *batch);
void ow_image_batch_begin_pack(ow_image_batch *batch);

// What the caller has yet to fill in.
typedef struct {
    float *caption, *patches, *latents, *emphases;
} ow_image_rows;

// Adds a segment to the latest pack. The grid is not yet padded.
ow_image_rows ow_image_batch_add(ow_image_batch *batch, ow_patch_grid grid, float level, int32_t record);
// Sets the engine's packs and inputs.
void ow_image_batch_fill(const ow_image_batch *batch, ow_batch *to);
