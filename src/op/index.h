// OW_OP_INDEX's choice among scored blocks, for every device.
//
// Ties are common, since every block that no head likes scores 0. They are decided as torch.topk decides them on a CPU,
// so that a run equals transformers'. That is whatever its selection leaves in the first places: a quickselect on the
// median of three, or a heap where few are wanted or the pivots are poor. So the order of the steps here is part of the
// result, and so are the unfinished blocks of the record, which take part with a score of -infinity.
#pragma once

#include "op/attention.h"

#include <math.h>

typedef struct {
    float score;
    int32_t block;
} ow_candidate;

// The blocks that a row may choose.
OW_EVERYWHERE int32_t ow_finished_blocks(const ow_op *op, const ow_segment *segment, int64_t row) {
    return (ow_position_of_row(segment, row) + 1) / op->attributes.index.block;
}

// Those of its whole record. In decoding, where that has no length yet, those that have begun.
OW_EVERYWHERE int32_t ow_candidate_count(const ow_op *op, const ow_segment *segment, int64_t row) {
    const int32_t length =
        op->attributes.decodes ? ow_position_of_row(segment, row) + 1 : segment->keys + segment->rest;
    return (int32_t)ow_ceil_div(length, op->attributes.index.block);
}

OW_EVERYWHERE int32_t ow_most_candidates(const ow_op *op, const ow_pack_bounds *bounds) {
    return (int32_t)ow_ceil_div(bounds->pack_keys, op->attributes.index.block);
}

// The row of K.
OW_EVERYWHERE int32_t ow_key_of_block(const ow_op *op, const ow_segment *segment, int32_t block) {
    return segment->first_key + (block + 1) * op->attributes.index.block - 1;
}

OW_EVERYWHERE void ow_swap_candidates(ow_candidate *all, int32_t a, int32_t b) {
    const ow_candidate held = all[a];
    all[a] = all[b];
    all[b] = held;
}

// In a heap with the worst on top: the hole sinks to the bottom, and `entry` rises from there.
OW_EVERYWHERE void ow_fill_heap(ow_candidate *heap, int32_t count, int32_t top, ow_candidate entry) {
    int32_t hole = top;
    for (int32_t child = 2 * hole + 1; child < count; hole = child, child = 2 * hole + 1) {
        child += child + 1 < count && heap[child + 1].score <= heap[child].score;
        heap[hole] = heap[child];
    }
    for (; hole > top && heap[(hole - 1) / 2].score > entry.score; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = entry;
}

OW_EVERYWHERE void ow_select_by_heap(ow_candidate *all, int32_t count, int32_t wanted) {
    for (int32_t parent = wanted / 2 - 1; parent >= 0; parent--)
        ow_fill_heap(all, wanted, parent, all[parent]);
    for (int32_t i = wanted; i < count; i++)
        if (all[i].score > all[0].score)
            ow_fill_heap(all, wanted, 0, all[i]);
}

// Returns a cut, before which none is worse than any after it. There are at least four.
OW_EVERYWHERE int32_t ow_partition(ow_candidate *all, int32_t first, int32_t end) {
    const int32_t a = first + 1, b = first + (end - first) / 2, c = end - 1;
    const bool a_b = all[a].score > all[b].score, a_c = all[a].score > all[c].score, b_c = all[b].score > all[c].score;
    ow_swap_candidates(all, first, a_b ? (b_c ? b : a_c ? c : a) : (a_c ? a : b_c ? c : b));
    const float pivot = all[first].score;
    for (int32_t low = a, high = c;; low++, high--) {
        while (all[low].score > pivot)
            low++;
        while (pivot > all[high].score)
            high--;
        if (low >= high)
            return low;
        ow_swap_candidates(all, low, high);
    }
}

// Leaves the `wanted` best in the first places, and anything in the others. No score is NaN.
OW_EVERYWHERE void ow_select_best(ow_candidate *all, int32_t count, int32_t wanted) {
    enum { FEW = 64 };
    int32_t first = 0, end = count, rounds = 0;
    for (int32_t rest = count; rest > 1 && wanted > count / FEW; rest /= 2)
        rounds += 2;
    for (; end - first > 3 && rounds > 0; rounds--) {
        const int32_t cut = ow_partition(all, first, end);
        first = cut < wanted ? cut : first;
        end = cut < wanted ? end : cut;
    }
    if (end - first > 3) {
        ow_select_by_heap(all + first, end - first, wanted - first);
        return;
    }
    for (int32_t next = first + 1; next < end; next++)
        for (int32_t i = next; i > first && all[i].score > all[i - 1].score; i--)
            ow_swap_candidates(all, i, i - 1);
}

// Writes a row of BLOCKS. `all` has room for the row's candidates. If there is a choice, the finished have their
// scores.
OW_EVERYWHERE void ow_choose_blocks(const ow_op *op, const ow_segment *segment, int64_t row, ow_candidate *all) {
    const int32_t wanted = op->operand[OW_INDEX_BLOCKS].cols, finished = ow_finished_blocks(op, segment, row);
    float *chosen = (float *)ow_row(&op->operand[OW_INDEX_BLOCKS], row);
    if (finished <= wanted) {
        for (int32_t block = 0; block < wanted; block++)
            chosen[block] = (float)block;
        return;
    }
    const int32_t count = ow_candidate_count(op, segment, row);
    for (int32_t block = 0; block < count; block++) {
        all[block].score = block < finished ? fminf(all[block].score, INFINITY) : -INFINITY;
        all[block].block = block;
    }
    ow_select_best(all, count, wanted);
    for (int32_t block = 0; block < finished; block++) // from here on a score marks the block of that number
        all[block].score = 0;
    for (int32_t place = 0; place < wanted; place++)
        all[all[place].block].score = 1;
    for (int32_t block = 0; block < finished; block++)
        if (all[block].score != 0)
            *chosen++ = (float)block;
}
