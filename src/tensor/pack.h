// A pack: records laid end to end without padding. `data` makes packs and operations read them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A run of rows with consecutive positions. A row attends to every key of the segment's ancestors (its shared prefix)
// and to the segment's own keys: if `causal`, only to those up to its own.
//
// Keys are rows of the attention's K and V. In training they are the segment's own rows: first_key == first_row and
// keys == rows. In decoding K and V are a cache, and the rows are the last `rows` of the segment's `keys`. So they are
// in a tile (engine/tiles.h), whose K and V begin with those of its pack's earlier tiles. A segment may have no rows.
typedef struct {
    int32_t first_row, rows;
    int32_t first_key, keys;
    int32_t first_position; // of its first key
    int32_t parent;         // an earlier segment, or -1
    int32_t record;         // index in the data of the first record that runs through it
    bool causal, in_tile;
    int32_t context; // of an image: so many of its first rows are its caption, and all the others are targets
    int32_t rest;    // its rows in later tiles
} ow_segment;

// The model's output at `row` is scored against `token`. A shared row has a target for each record that trains on it.
typedef struct {
    int32_t row, token;
    int32_t record; // index in the data
} ow_target;

// In records, ids from this one on stand for the tokens of images (data/images/record_images.h). No device sees them.
enum { OW_FIRST_IMAGE_ID = 1 << 22 };

static inline bool ow_is_image_id(int32_t id) {
    return id >= OW_FIRST_IMAGE_ID;
}

// What a vision tower inside the graph runs on, beside a pack of text (graph/images.h).
enum {
    OW_PATCHES_PACK, // a segment for each view, and a target for each image token, at its run of patches
    OW_WINDOWS_PACK, // the same rows in other segments
    OW_INVERSE_PACK, // only targets: one for each run of patches, at its image token
    OW_PLACES_PACK,  // only targets: one for each image token, at its row of the text's pack
    OW_TOWER_PACKS
};

// Segments tile the rows in order, and a segment's descendants follow it directly (depth first).
// Targets are sorted by row.
typedef struct ow_pack {
    int32_t rows, segment_count, target_count;
    const int32_t *tokens;    // [rows]
    const int32_t *positions; // [rows]
    const int32_t *records;   // [rows]: the record of the row's segment
    const ow_segment *segments;
    const ow_target *targets;
    int32_t context_count; // the sum of its segments'
    // NULL, or the same rows and keys in other segments, for the attention that asks for them: there an image among
    // text is a segment that is not causal, or an image's windows are segments that do not see each other.
    const ow_segment *subsegments;
    int32_t subsegment_count;
    const struct ow_pack *tower; // NULL, or [OW_TOWER_PACKS]; `context_count` then counts its image tokens
} ow_pack;

// The most that any update of a run holds. Buffers are sized from this.
typedef struct {
    int64_t packs;
    int64_t pack_rows, pack_targets; // in one pack
    int64_t pack_keys;               // that one row attends to: the longest record
    int64_t rows, targets, segments; // in all of an update's packs
    int64_t context;                 // likewise
    int64_t pack_repeats;            // in one pack: its targets beyond one for a row
    int64_t ancestors;               // of one segment
    int64_t subsegments;             // in all of an update's packs, if any has them; a pack without counts its segments
    int64_t merge, view_patches;     // if packs have a `tower`: the patches of an image token, and the most of a view
} ow_pack_bounds;

// Widens the bounds to cover the others too.
void ow_cover_bounds(ow_pack_bounds *bounds, const ow_pack_bounds *other);
