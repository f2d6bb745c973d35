// How an update's rows are cut. From large to small:
//
//   group   the packs that go forward and backward together; the planner chooses how many
//   pack    records laid end to end
//   span    consecutive tiles of one pack, whose activations are in memory together; the planner chooses how many
//   tile    a pack's rows between two multiples of the device's tile_rows
//
// Tiles are fixed by shape, and every sum over rows is made tile by tile, in one order: packs first to last, and within
// a pack backward from its last tile to its first, as attention and recurrent layers need. So neither choice changes a
// bit. To an operation a tile is a pack, whose segments may have keys in earlier tiles.
#pragma once

#include "graph/graph.h"

// How many rows each kind of activation has.
typedef struct {
    int64_t tokens, targets, context, segments, tiles, of_expert;
} ow_row_counts;

static inline int64_t ow_rows_of(const ow_value *activation, ow_row_counts counts) {
    const int64_t by_role[] = {counts.tokens, counts.targets, counts.context, counts.segments,
                               counts.tiles,  counts.context, counts.context, counts.of_expert};
    return by_role[activation->role - OW_TOKEN_ROWS] * OW_MAX(activation->rows, 1);
}

// See graph/streams.h. Its rows lie without gaps, so that a stack can be taken for one row.
static inline bool ow_is_stack(const ow_value *value) {
    return (value->role == OW_CONTEXT_ROWS || value->role == OW_SEGMENT_ROWS) && value->rows > 0;
}

// Those of so many packs together.
ow_row_counts ow_count_rows(const ow_pack *packs, int32_t count);

// The most that each of the cuts holds. All of a span's rows may choose one expert.
typedef struct {
    ow_row_counts update, group, span, tile;
    int64_t pack_rows, keys; // the second is a record's length, for attention's cost
    int32_t groups, group_packs, spans_per_pack, span_tiles, tile_rows;
    ow_pack_bounds tiles; // of a group, with its tiles as the packs
    int32_t stack;        // the height of the graph's stacks that attend, or 0
} ow_cuts;

// A `group_packs` or `span_tiles` of 0 is all of them, and a `tile_rows` of 0 leaves packs whole.
ow_cuts ow_cuts_of(const ow_pack_bounds *bounds, int32_t group_packs, int32_t span_tiles, int32_t tile_rows);

// The same cuts of a smaller update, to tell its cost. Only the totals and `pack_keys` of `size` are read.
ow_cuts ow_cuts_for(ow_cuts cuts, const ow_pack_bounds *size);

// The most in an update.
static inline int64_t ow_span_count(const ow_cuts *cuts) {
    const int64_t packs = (int64_t)cuts->groups * cuts->group_packs;
    return OW_MIN(packs * cuts->spans_per_pack, packs + cuts->update.tokens / OW_MAX(cuts->span.tokens, 1));
}

typedef struct {
    ow_row_counts before; // the rows of the group's earlier tiles
    int32_t first, end;   // the tiles of its pack
    int32_t span;         // counted in the group
} ow_tile_place;

// A group, cut into tiles.
typedef struct {
    ow_pack *tiles;
    ow_tile_place *places; // one more than the tiles: the last has only `before`
    int32_t count;
    int32_t twins; // 0, or `count`: so many more follow, each a tile whose subsegments stand in for its segments
    // With stacks that attend, `count` more follow those: each tile's context, with a segment for each stack.
    int32_t stacked;
    ow_segment *segments, *stacks;
    ow_target *targets;
    int32_t first_of_tower, all; // after those come each tile's `tower` packs, if the bounds have any
} ow_tiles;

// What a device must hold of a group: its tiles, their twins, and their towers' packs.
ow_pack_bounds ow_bounds_with_twins(const ow_cuts *cuts);
// Of the packs of patches alone.
ow_pack_bounds ow_tower_bounds(const ow_cuts *cuts);
size_t ow_tiles_bytes(const ow_cuts *cuts);
// For any group within either of the cuts. False if memory ran out; they must be freed either way.
bool ow_tiles_init(ow_tiles *tiles, const ow_cuts *cuts, const ow_cuts *others);
void ow_tiles_free(ow_tiles *tiles);
// The tiles point into the packs. It fails for packs that are beyond the bounds.
ow_status ow_cut_tiles(ow_tiles *tiles, const ow_cuts *cuts, const ow_pack *packs, int32_t count, ow_error *error);
// The rows of the tiles from `first` up to `end`.
ow_row_counts ow_rows_between(const ow_tiles *tiles, int32_t first, int32_t end);
