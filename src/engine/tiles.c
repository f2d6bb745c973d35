#include "engine/tiles.h"

#include "op/addressing.h"

ow_row_counts ow_count_rows(const ow_pack *packs, int32_t count) {
    ow_row_counts counts = {.tiles = count};
    for (const ow_pack *pack = packs; pack < packs + count; pack++) {
        counts.tokens += pack->rows;
        counts.targets += pack->target_count;
        counts.context += pack->context_count;
        counts.segments += pack->segment_count;
    }
    return counts;
}

static ow_row_counts part_of_pack(const ow_pack_bounds *bounds, int64_t tiles, int64_t tile_rows) {
    const int64_t rows = OW_MIN(tiles * tile_rows, bounds->pack_rows);
    const int64_t targets =
        rows < bounds->pack_rows ? OW_MIN(bounds->pack_targets, rows + bounds->pack_repeats) : bounds->pack_targets;
    return (ow_row_counts){
        rows, targets, OW_MIN(bounds->context, rows), bounds->segments, tiles, OW_MAX(rows, targets)};
}

ow_cuts ow_cuts_of(const ow_pack_bounds *bounds, int32_t group_packs, int32_t span_tiles, int32_t tile_rows) {
    const int64_t packs = group_packs > 0 ? OW_MIN(group_packs, bounds->packs) : bounds->packs;
    const int64_t rows = tile_rows > 0 ? tile_rows : OW_MAX(bounds->pack_rows, 1);
    const int64_t tiles = OW_MAX(ow_ceil_div(bounds->pack_rows, rows), 1);
    ow_cuts cuts = {.pack_rows = bounds->pack_rows,
                    .keys = bounds->pack_keys,
                    .groups = packs ? (int32_t)ow_ceil_div(bounds->packs, packs) : 0,
                    .group_packs = (int32_t)packs,
                    .tile_rows = (int32_t)rows};
    cuts.span_tiles = (int32_t)(span_tiles > 0 ? OW_MIN(span_tiles, tiles) : tiles);
    cuts.spans_per_pack = (int32_t)ow_ceil_div(tiles, cuts.span_tiles);
    cuts.tile = part_of_pack(bounds, 1, rows);
    cuts.span = part_of_pack(bounds, cuts.span_tiles, rows);
    cuts.update = (ow_row_counts){bounds->rows, bounds->targets, bounds->context, bounds->segments,
                                  OW_MIN(bounds->packs * tiles, bounds->packs + bounds->rows / rows)};
    cuts.group = (ow_row_counts){
        OW_MIN(bounds->rows, packs * bounds->pack_rows), OW_MIN(bounds->targets, packs * bounds->pack_targets),
        OW_MIN(bounds->context, packs * bounds->pack_rows), bounds->segments, OW_MIN(packs * tiles, cuts.update.tiles)};
    cuts.tiles = (ow_pack_bounds){cuts.group.tiles,
                                  cuts.tile.tokens,
                                  cuts.tile.targets,
                                  bounds->pack_keys,
                                  cuts.group.tokens,
                                  cuts.group.targets,
                                  bounds->segments + (cuts.group.tiles - packs) * (1 + bounds->ancestors),
                                  cuts.group.context,
                                  .subsegments = bounds->subsegments,
                                  .merge = bounds->merge,
                                  .view_patches = bounds->view_patches};
    return cuts;
}

ow_cuts ow_cuts_for(ow_cuts cuts, const ow_pack_bounds *size) {
    const int64_t context = cuts.update.context > 0 ? size->rows - size->targets : 0;
    cuts.keys = size->pack_keys;
    cuts.group_packs = (int32_t)OW_MIN(cuts.group_packs, size->packs);
    cuts.groups = (int32_t)ow_ceil_div(size->packs, cuts.group_packs);
    cuts.update = (ow_row_counts){size->rows, size->targets, context, size->segments,
                                  OW_MIN(cuts.update.tiles, size->packs + size->rows / cuts.tile_rows)};
    cuts.group.tokens = OW_MIN(cuts.group.tokens, size->rows);
    cuts.group.targets = OW_MIN(cuts.group.targets, size->targets);
    return cuts;
}

// Only packs of several tiles have their segments and targets copied.
static bool cuts_packs(const ow_cuts *cuts) {
    return cuts->pack_rows > cuts->tile_rows;
}

ow_pack_bounds ow_tower_bounds(const ow_cuts *cuts) {
    const int64_t merge = cuts->tiles.merge, of_pack = cuts->tile.context, all = cuts->group.context;
    return (ow_pack_bounds){
        cuts->tiles.packs, of_pack * merge, of_pack, cuts->tiles.view_patches, all * merge, all, all};
}

ow_pack_bounds ow_bounds_with_twins(const ow_cuts *cuts) {
    ow_pack_bounds all = cuts->tiles;
    if (all.subsegments > 0) {
        all.packs *= 2;
        all.rows *= 2;
        all.segments += OW_MAX(all.subsegments, all.segments);
    }
    if (cuts->stack > 0) {
        all.packs += cuts->tiles.packs;
        all.rows += all.context * cuts->stack;
        all.segments += all.context;
    }
    if (all.merge > 0) {
        const ow_pack_bounds tower = ow_tower_bounds(cuts);
        all.packs += OW_TOWER_PACKS * tower.packs;
        all.rows += 2 * tower.rows;
        all.segments += 2 * tower.segments;
        all.targets += 3 * tower.targets;
    }
    return all;
}

static size_t most_stacks(const ow_cuts *cuts) {
    return cuts->stack > 0 ? (size_t)cuts->tile.context : 0;
}

size_t ow_tiles_bytes(const ow_cuts *cuts) {
    const size_t copies =
        (size_t)cuts->tiles.segments * sizeof(ow_segment) + (size_t)cuts->tiles.targets * sizeof(ow_target);
    return (size_t)(ow_bounds_with_twins(cuts).packs + 1) * (sizeof(ow_pack) + sizeof(ow_tile_place)) +
           (cuts_packs(cuts) ? copies : 0) + most_stacks(cuts) * sizeof(ow_segment);
}

bool ow_tiles_init(ow_tiles *tiles, const ow_cuts *cuts, const ow_cuts *others) {
    const size_t count = (size_t)OW_MAX(ow_bounds_with_twins(cuts).packs, ow_bounds_with_twins(others).packs) + 1;
    *tiles = (ow_tiles){ow_alloc(count, sizeof(ow_pack)), ow_alloc(count, sizeof(ow_tile_place))};
    tiles->segments = ow_alloc(cuts_packs(cuts) ? (size_t)cuts->tiles.segments : 0, sizeof(ow_segment));
    tiles->targets = ow_alloc(cuts_packs(cuts) ? (size_t)cuts->tiles.targets : 0, sizeof(ow_target));
    tiles->stacks = ow_alloc(most_stacks(cuts), sizeof(ow_segment));
    for (int32_t i = 0; tiles->stacks && (size_t)i < most_stacks(cuts); i++)
        tiles->stacks[i] = (ow_segment){i * cuts->stack, cuts->stack, i * cuts->stack, cuts->stack, .parent = -1};
    return tiles->stacks && tiles->tiles && tiles->places && tiles->segments && tiles->targets;
}

void ow_tiles_free(ow_tiles *tiles) {
    ow_free(tiles->tiles);
    ow_free(tiles->places);
    ow_free(tiles->segments);
    ow_free(tiles->targets);
    ow_free(tiles->stacks);
}

// What the pack's rows from `first` up to `end` have of a segment. Keys go on counting from the pack's first row.
static ow_segment part_of_segment(ow_segment segment, int32_t first, int32_t end) {
    const int32_t own_end = OW_MIN(segment.first_row + segment.rows, end);
    segment.rest = segment.first_row + segment.rows - own_end;
    segment.keys = own_end - segment.first_row;
    segment.first_row = OW_MAX(segment.first_row - first, 0);
    segment.rows = OW_MAX(own_end - first - segment.first_row, 0);
    segment.in_tile = true;
    return segment;
}

// A tile's segments are the ancestors of its first row's, and then those that have rows in it. In depth-first order,
// any later one's parent is among them too. Returns their count, or -1 if there are more than `room`.
static int32_t cut_segments(const ow_pack *pack, int32_t first, int32_t end, ow_segment *parts, int64_t room) {
    const ow_segment *leading = ow_segment_of_row(pack, first), *last = ow_segment_of_row(pack, end - 1);
    int32_t depth = 0;
    for (const ow_segment *own = leading; own->parent >= 0; own = ow_parent_of(pack, own))
        depth++;
    const int32_t count = depth + (int32_t)(last - leading) + 1;
    if (count > room)
        return -1;
    for (int32_t i = depth, index = (int32_t)(leading - pack->segments); i >= 0;
         index = pack->segments[index].parent, i--)
        parts[i] = part_of_segment(pack->segments[index], first, end);
    for (int32_t i = 0; i < count; i++) {
        if (i > depth)
            parts[i] = part_of_segment(leading[i - depth], first, end);
        const int32_t parent_key = parts[i].parent < 0 ? -1 : pack->segments[parts[i].parent].first_key;
        parts[i].parent = i - 1;
        while (parts[i].parent >= 0 && parts[parts[i].parent].first_key != parent_key)
            parts[i].parent = parts[parts[i].parent].parent;
    }
    return count;
}

static bool add_tile(ow_tiles *self, const ow_cuts *cuts, const ow_pack *pack, int32_t first_row, int32_t *target) {
    ow_pack *tile = &self->tiles[self->count];
    const ow_row_counts before = self->places[self->count].before;
    *tile = *pack;
    if (pack->rows > cuts->tile_rows) {
        ow_segment *segments = self->segments + before.segments;
        ow_target *targets = self->targets + before.targets;
        const int32_t end = OW_MIN(first_row + cuts->tile_rows, pack->rows);
        *tile = (ow_pack){end - first_row,
                          cut_segments(pack, first_row, end, segments, cuts->tiles.segments - before.segments),
                          0,
                          pack->tokens + first_row,
                          pack->positions + first_row,
                          pack->records + first_row,
                          segments,
                          targets};
        for (; *target < pack->target_count && pack->targets[*target].row < end; ++*target) {
            targets[tile->target_count] = pack->targets[*target];
            targets[tile->target_count++].row -= first_row;
        }
    }
    self->places[++self->count].before =
        (ow_row_counts){before.tokens + tile->rows, before.targets + tile->target_count,
                        before.context + tile->context_count, before.segments + tile->segment_count, before.tiles + 1};
    const int32_t in_span = first_row / cuts->tile_rows % cuts->span_tiles + 1;
    return tile->segment_count >= 0 && tile->target_count <= cuts->tile.targets &&
           ow_rows_between(self, self->count - in_span, self->count).targets <= cuts->span.targets;
}

// Only whole packs have twins: a graph that reads subsegments is not tiled.
static bool add_twins(ow_tiles *self, const ow_cuts *cuts) {
    int64_t subsegments = 0;
    self->twins = 0;
    for (const ow_pack *tile = self->tiles; tile < self->tiles + self->count; tile++)
        self->twins = tile->subsegments ? self->count : self->twins;
    for (int32_t i = 0; i < self->twins && cuts->tiles.subsegments > 0; i++) {
        const ow_pack *tile = &self->tiles[i];
        self->tiles[self->count + i] =
            (ow_pack){tile->rows, tile->subsegments ? tile->subsegment_count : tile->segment_count,
                      .segments = tile->subsegments ? tile->subsegments : tile->segments};
        subsegments += self->tiles[self->count + i].segment_count;
    }
    return self->twins == 0 ||
           (subsegments > 0 && subsegments <= OW_MAX(cuts->tiles.subsegments, cuts->tiles.segments));
}

static bool add_stacked(ow_tiles *self, const ow_cuts *cuts) {
    self->stacked = cuts->stack > 0 ? self->count : 0;
    for (int32_t i = 0; i < self->stacked; i++) {
        const int32_t stacks = self->tiles[i].context_count;
        if (stacks > cuts->tile.context)
            return false;
        self->tiles[self->count + self->twins + i] = (ow_pack){stacks * cuts->stack, stacks, .segments = self->stacks};
    }
    return true;
}

static bool add_tower_packs(ow_tiles *self, const ow_cuts *cuts) {
    self->first_of_tower = self->all = self->count + self->twins + self->stacked;
    for (int32_t i = 0; cuts->tiles.merge > 0 && i < self->count * OW_TOWER_PACKS; i++) {
        const ow_pack *tower = self->tiles[i / OW_TOWER_PACKS].tower;
        self->tiles[self->all++] = tower ? tower[i % OW_TOWER_PACKS] : (ow_pack){0};
    }
    return cuts->tiles.merge == 0 || self->places[self->count].before.context <= cuts->group.context;
}

ow_status ow_cut_tiles(ow_tiles *self, const ow_cuts *cuts, const ow_pack *packs, int32_t count, ow_error *error) {
    const ow_row_counts all = ow_count_rows(packs, count);
    bool fits = count <= cuts->group_packs && all.tokens <= cuts->group.tokens && all.targets <= cuts->group.targets;
    self->count = 0;
    for (int32_t p = 0, spans = 0; fits && p < count; p++) {
        const int32_t first = self->count, tiles = OW_MAX((int32_t)ow_ceil_div(packs[p].rows, cuts->tile_rows), 1);
        fits = packs[p].rows <= cuts->pack_rows;
        for (int32_t t = 0, target = 0; fits && t < tiles; t++) {
            self->places[first + t] =
                (ow_tile_place){self->places[first + t].before, first, first + tiles, spans + t / cuts->span_tiles};
            fits = add_tile(self, cuts, &packs[p], t * cuts->tile_rows, &target);
        }
        spans += (int32_t)ow_ceil_div(tiles, cuts->span_tiles);
    }
    return fits && add_twins(self, cuts) && add_stacked(self, cuts) && add_tower_packs(self, cuts)
               ? OW_OK
               : ow_fail(error, "a pack is larger than was planned, which is a fault of oneway's; please report it");
}

ow_row_counts ow_rows_between(const ow_tiles *tiles, int32_t first, int32_t end) {
    const ow_row_counts a = tiles->places[first].before, b = tiles->places[end].before;
    return (ow_row_counts){b.tokens - a.tokens, b.targets - a.targets, b.context - a.context, b.segments - a.segments,
                           end - first};
}
