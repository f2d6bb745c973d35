// Cutting attention into blocks and tiles, and moving them into and out of the workspace.
#include "device/cpu/kernels/flash.h"
#include "op/addressing.h"

static void number_lanes(query_block *block) {
    int64_t group = block->a->group, row = block->segment->first_row + block->first / group;
    int64_t member = block->first % group;
    block->lanes = round_up(block->count, LANES);
    for (int64_t lane = 0; lane < block->lanes; lane++) {
        block->row[lane] = (int32_t)row;
        block->head[lane] = (int32_t)(block->kv_head * group + member);
        if (lane + 1 < block->count && ++member == group)
            member = 0, row++;
    }
}

void OW_ISA_NAME(ow_each_block)(const attention *a, range rows, int64_t kv_head, int64_t queries, ow_block_body *body,
                                void *context) {
    const ow_pack *pack = a->pack;
    query_block block;
    block.a = a;
    block.kv_head = kv_head;
    for (int64_t i = ow_segment_of_row(pack, rows.first) - pack->segments;
         i < pack->segment_count && pack->segments[i].first_row < rows.end; i++) {
        const ow_segment *segment = block.segment = &pack->segments[i];
        int64_t total = segment->rows * a->group, limit = (rows.end - segment->first_row) * a->group;
        block.first = OW_MAX(rows.first - segment->first_row, 0) * a->group / queries * queries;
        for (; block.first < total && OW_MIN(block.first + queries, total) <= limit; block.first += queries) {
            block.count = OW_MIN(queries, total - block.first);
            number_lanes(&block);
            body(&block, context);
        }
    }
}

// Where the vector that starts at `lane` begins among a block's panels.
static int64_t panel_offset(const attention *a, int64_t lane) {
    return lane / PANEL * PANEL * padded_size(a) + lane % PANEL;
}

OW_INLINE void find_heads(const query_block *block, const ow_tensor *tensor, int64_t lane, row_view heads[LANES]) {
    UNROLLED
    for (int i = 0; i < LANES; i++)
        heads[i] = head_at(block->a, tensor, block->row[lane + i], block->head[lane + i]);
}

void OW_ISA_NAME(ow_load_panels)(const query_block *block, const ow_tensor *tensor, float factor, float *panels) {
    const attention *a = block->a;
    for (int64_t lane = 0; lane < block->lanes; lane += LANES) {
        row_view heads[LANES];
        float *panel = panels + panel_offset(a, lane);
        find_heads(block, tensor, lane, heads);
        EACH_VECTOR(a->size, {
            vec square[LANES];
            UNROLLED
            for (int i = 0; i < LANES; i++)
                square[i] = view_load(heads[i], at, lanes);
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                vec_store(panel + (at + i) * PANEL, square[i] * factor);
        });
        for (int64_t padding = round_up(a->size, LANES); padding < padded_size(a); padding++)
            vec_store(panel + padding * PANEL, (vec){0});
    }
}

void OW_ISA_NAME(ow_store_panels)(const query_block *block, const ow_tensor *tensor, const float *factors,
                                  const float *panels) {
    for (int64_t lane = 0; lane < block->lanes; lane += LANES) {
        const float *panel = panels + panel_offset(block->a, lane);
        vec factor = factors ? vec_load(factors + lane) : vec_splat(1);
        row_view heads[LANES];
        find_heads(block, tensor, lane, heads);
        EACH_VECTOR(block->a->size, {
            vec square[LANES];
            UNROLLED
            for (int i = 0; i < LANES; i++)
                square[i] = vec_load(panel + (at + i) * PANEL) * factor;
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                vec_store_first((float *)heads[i].data + at, square[i], lanes);
        });
    }
}

// Where the allowed tiles of `source` that the block sees start and end, as keys of `source`.
static range tile_span(const key_tile *tile, const ow_segment *source) {
    const query_block *block = tile->block;
    int64_t first_row = block->segment->first_row;
    int64_t first = ow_visible_keys(block->a->window, block->segment, block->row[0] - first_row, source).first;
    int64_t end =
        ow_visible_keys(block->a->window, block->segment, block->row[block->count - 1] - first_row, source).end;
    first = OW_MAX(first, round_up(clamp(tile->allowed.first - source->first_key, 0, source->keys), TILE_KEYS));
    end = OW_MIN(end, round_up(clamp(tile->allowed.end - source->first_key, 0, source->keys), TILE_KEYS));
    return (range){first, end};
}

static void mark_seen_keys(key_tile *tile) {
    const query_block *block = tile->block;
    for (int64_t lane = 0; lane < block->lanes; lane++) {
        range seen = ow_visible_keys(block->a->window, block->segment, block->row[lane] - block->segment->first_row,
                                     tile->source);
        tile->seen_first[lane] = (int32_t)seen.first;
        tile->seen_end[lane] = (int32_t)seen.end;
    }
}

// The keys that fill up a step are zeros.
static void copy_tile(const key_tile *tile, const ow_tensor *tensor, float *copy) {
    const attention *a = tile->block->a;
    int64_t size = a->size, padded = padded_size(a), stride = tile_stride(a), source_stride = tensor->stride;
    const row_view first = head_at(a, tensor, tile->source->first_key + tile->first, tile->block->kv_head);
    range held = tile->held;
    for (int64_t key = held.first / STEP_ROWS * STEP_ROWS; key < round_up(held.end, STEP_ROWS); key++) {
        float *to = copy + key * stride;
        if (key < held.first || key >= held.end) {
            memset(to, 0, float_bytes(padded));
            continue;
        }
        const row_view from = {first.data + key * source_stride, first.is_bf16};
        vec_store(to + padded - LANES, (vec){0});
        EACH_VECTOR(size, vec_store(to + at, view_load(from, at, lanes)));
    }
}

bool OW_ISA_NAME(ow_next_tile)(key_tile *tile) {
    const attention *a = tile->block->a;
    const ow_segment *source = tile->source ? tile->source : tile->block->segment;
    range span = tile_span(tile, source);
    if (tile->source)
        span.end = tile->first;
    while (span.first >= span.end) {
        source = ow_parent_of(a->pack, source);
        if (!source)
            return false;
        span = tile_span(tile, source);
    }
    if (source != tile->source) {
        tile->source = source;
        mark_seen_keys(tile);
    }
    tile->first = (span.end - 1) / TILE_KEYS * TILE_KEYS;
    tile->held = (range){OW_MAX(span.first - tile->first, 0), span.end - tile->first};
    copy_tile(tile, &a->k, tile->keys);
    copy_tile(tile, &a->v, tile->values);
    return true;
}

// For one vector of queries. Only keys that some of its lanes see and others do not are touched.
static void hide_keys(const key_tile *tile, int64_t lane, range keys, float *scores, int64_t stride) {
    int32_t origin = (int32_t)tile->first;
    ivec first = (ivec)vec_load(tile->seen_first + lane) - origin, end = (ivec)vec_load(tile->seen_end + lane) - origin;
    const vec hidden = vec_splat(-INFINITY);
    for (int32_t key = (int32_t)keys.first; key < OW_MIN(first[LANES - 1], keys.end); key++)
        vec_store(scores + key * stride, vec_select(first > key, hidden, vec_load(scores + key * stride)));
    for (int32_t key = (int32_t)OW_MAX(end[0], keys.first); key < keys.end; key++)
        vec_store(scores + key * stride, vec_select(end > key, vec_load(scores + key * stride), hidden));
}

// Likewise for the keys that BLOCKS hides. The heads of one row lie in neighbouring lanes.
static void hide_blocks(const key_tile *tile, int64_t lane, range keys, float *scores, int64_t stride) {
    const attention *a = tile->block->a;
    const int32_t *rows = tile->block->row + lane;
    for (int64_t first = keys.first; first < keys.end; first += OW_KEPT_KEYS) {
        const int32_t position = tile->source->first_position + (int32_t)(tile->first + first);
        ivec kept = {0};
        for (int i = 0; i < LANES; i++)
            kept[i] = i > 0 && rows[i] == rows[i - 1]
                          ? kept[i - 1]
                          : (int32_t)ow_kept_keys(ow_blocks_of_row(&a->blocks, a->block, tile->block->segment, rows[i]),
                                                  position);
        for (int64_t key = first; key < OW_MIN(first + OW_KEPT_KEYS, keys.end); key++, kept >>= 1)
            vec_store(scores + key * stride,
                      vec_select(-(kept & 1), vec_load(scores + key * stride), vec_splat(-INFINITY)));
    }
}

void OW_ISA_NAME(ow_panel_scores)(const key_tile *tile, int64_t lane, range keys, const float *panel, float *scores,
                                  int64_t stride) {
    const attention *a = tile->block->a;
    panel_product product = {
        .c = scores + keys.first * stride,
        .a = tile->keys + keys.first * tile_stride(a),
        .b = panel,
        .c_stride = stride,
        .a_stride = tile_stride(a),
        .b_stride = PANEL,
        .rows = keys.end - keys.first,
        .depth = a->size,
        .vectors = panel_vectors(tile->block, lane),
    };
    OW_ISA_NAME(ow_panel_multiply)(&product);
    for (int v = 0; v < product.vectors; v++, lane += LANES, scores += LANES) {
        if (a->soft_cap != 0)
            for (int64_t key = keys.first; key < keys.end; key++)
                vec_store(scores + key * stride, capped_score(a, vec_load(scores + key * stride)));
        hide_keys(tile, lane, keys, scores, stride);
        if (a->blocks.cols > 0)
            hide_blocks(tile, lane, keys, scores, stride);
    }
}
