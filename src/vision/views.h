// From a listed image to what a tower takes: packs of patches, and its inputs.
#pragma once

#include "data/images/record_images.h"
#include "model/vision/vision.h"

// The most that any of the images that are used has.
typedef struct {
    int32_t view_tokens;
    size_t pixel_bytes;      // of all its views
    uint64_t decoding_bytes; // that it takes for a moment, on its way to those
} ow_image_bounds;

ow_image_bounds ow_bounds_of_images(const ow_vision *vision, const ow_record_images *images);
// Of a listed image, which its processor has accepted.
ow_image_layout ow_layout_of(const ow_vision *vision, const ow_record_image *image);

// Room for packs of patches, end to end.
typedef struct {
    int32_t *ids, *positions, *records;
    ow_segment *segments, *windows;
    ow_target *targets;
    int32_t merge;
    int32_t tokens, segment_count, window_count; // so far
} ow_patch_packs;

typedef struct {
    const ow_vision *vision;
    const ow_record_images *images;
    int32_t widths[OW_MAX_TOWER_INPUTS];
    float *inputs[OW_MAX_TOWER_INPUTS];
    int32_t tokens; // that the inputs hold so far
    int32_t *order, *window_sizes;
    const ow_record_image *resized; // whose views `pixels` holds, or NULL
    uint8_t *pixels;
} ow_view_reader;

// Both take room for so many tokens from the arena, and are false if memory ran out. `inputs` are the tower's.
bool ow_view_reader_init(ow_view_reader *reader, const ow_graph *graph, const ow_id *inputs, ow_image_bounds bounds,
                         int64_t tokens, ow_arena *arena);
bool ow_patch_packs_init(ow_patch_packs *packs, int32_t merge, int64_t tokens, ow_arena *arena);

// An empty pack, after the others.
ow_pack ow_begin_patch_pack(const ow_patch_packs *packs);
// Adds a view to the last of the packs, as a segment, and its patches to the reader's inputs.
ow_status ow_add_view(ow_view_reader *reader, const ow_record_image *image, int32_t view, ow_patch_packs *packs,
                      ow_pack *pack, ow_error *error);
