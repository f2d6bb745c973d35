// The rule for which keys a row attends to, for every back end.
#pragma once

#include "op/op.h"

typedef struct {
    int64_t first, end;
} ow_key_range;

// The keys of `source`, which is `segment` or an ancestor, that a row of `segment` sees. Rows and keys count from their
// segment's first. Neither end of the range falls as the row grows.
OW_EVERYWHERE ow_key_range ow_visible_keys(int64_t window, const ow_segment *segment, int64_t row,
                                           const ow_segment *source) {
    const int64_t own_key = segment->keys - segment->rows + row;
    const int64_t oldest = segment->first_position + own_key - window + 1 - source->first_position;
    const ow_key_range visible = {window ? OW_MAX(OW_MIN(oldest, source->keys), 0) : 0,
                                  source == segment && segment->causal ? own_key + 1 : source->keys};
    return visible;
}

// What BLOCKS leaves to one row.
typedef struct {
    const float *blocks;
    int32_t count, size; // of the blocks, and of each
    int32_t unfinished;  // the position at which the row's unfinished block begins
} ow_kept_blocks;

OW_EVERYWHERE int32_t ow_position_of_row(const ow_segment *segment, int64_t row_in_pack) {
    return segment->first_position + segment->keys - segment->rows + (int32_t)row_in_pack - segment->first_row;
}

OW_EVERYWHERE ow_kept_blocks ow_blocks_of_row(const ow_tensor *blocks, int32_t size, const ow_segment *segment,
                                              int64_t row_in_pack) {
    const ow_kept_blocks kept = {(const float *)ow_row(blocks, row_in_pack), blocks->cols, size,
                                 (ow_position_of_row(segment, row_in_pack) + 1) / size * size};
    return kept;
}

// The bits from `from` up to `to`, as far as those lie among 32.
OW_EVERYWHERE uint32_t ow_bits_between(int32_t from, int32_t to) {
    return from >= 32 || to <= 0 ? 0 : ~0U << OW_MAX(from, 0) & ~0U >> (32 - OW_MIN(to, 32));
}

enum { OW_KEPT_KEYS = 32 };

// Bit i, of OW_KEPT_KEYS, is set if the row keeps the key at position `first` + i.
OW_EVERYWHERE uint32_t ow_kept_keys(ow_kept_blocks kept, int32_t first) {
    int32_t low = 0;
    for (int32_t high = kept.count; low < high;) {
        const int32_t middle = (low + high) / 2;
        if (((int32_t)kept.blocks[middle] + 1) * kept.size > first)
            high = middle;
        else
            low = middle + 1;
    }
    uint32_t bits = ow_bits_between(kept.unfinished - first, OW_KEPT_KEYS);
    for (; low < kept.count && (int32_t)kept.blocks[low] * kept.size < first + OW_KEPT_KEYS; low++) {
        const int32_t start = (int32_t)kept.blocks[low] * kept.size - first;
        bits |= ow_bits_between(start, start + kept.size);
    }
    return bits;
}
