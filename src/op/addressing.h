// Which row or column an operation takes, for every device. `pack` is the operation's, or a device's copy of it.
#pragma once

#include "op/op.h"

#include <math.h>

// The table's row for each of the pack's rows, in OW_OP_EMBED and its backward.
OW_EVERYWHERE const int32_t *ow_embedded_rows(const ow_op *op, const ow_pack *pack) {
    return op->attributes.embed.by_position ? pack->positions : pack->tokens;
}

// The first segment that ends after `row`, or the end of the segments.
OW_EVERYWHERE const ow_segment *ow_segment_of_row(const ow_pack *pack, int64_t row) {
    int32_t low = 0, high = pack->segment_count;
    while (low < high) {
        const int32_t middle = (low + high) / 2;
        if (pack->segments[middle].first_row + pack->segments[middle].rows > row)
            high = middle;
        else
            low = middle + 1;
    }
    return pack->segments + low;
}

// NULL for a root.
static inline const ow_segment *ow_parent_of(const ow_pack *pack, const ow_segment *segment) {
    return segment->parent < 0 ? NULL : &pack->segments[segment->parent];
}

static inline int32_t ow_longest_segment(const ow_pack *pack) {
    int32_t longest = 0;
    for (int32_t i = 0; i < pack->segment_count; i++)
        longest = OW_MAX(longest, pack->segments[i].rows);
    return longest;
}

// The row of OW_OP_ROPE_TABLE's FREQUENCIES that serves one of the pack's rows.
OW_EVERYWHERE int32_t ow_frequencies_row(const ow_op *op, const ow_pack *pack, int64_t row) {
    if (op->operand[OW_ROPE_TABLE_FREQUENCIES].rows == 1)
        return 0;
    const ow_segment *segment = ow_segment_of_row(pack, row);
    return segment->first_position + segment->keys + segment->rest > op->attributes.rope_table.long_after;
}

// The length of the rotations that OW_OP_ROPE_TABLE makes for one of the pack's rows.
OW_EVERYWHERE float ow_rope_table_scale(const ow_op *op, const ow_pack *pack, int64_t row) {
    if (op->attributes.rope_table.growth_period == 0)
        return op->attributes.scale;
    const int32_t periods = pack->positions[row] / op->attributes.rope_table.growth_period;
    return op->attributes.scale * (1 + op->attributes.rope_table.growth * logf(1 + (float)periods));
}

// The row that ORDER names for an expert's n-th, in OW_OP_DISPATCH and OW_OP_COMBINE.
OW_EVERYWHERE int32_t ow_ordered_row(const ow_op *op, int64_t n) {
    const ow_tensor *order = &op->operand[OW_ORDER];
    const int32_t entry = op->attributes.expert.first + (int32_t)n;
    return (int32_t)((const float *)ow_row(order, entry / order->cols))[entry % order->cols];
}

// The first of the `rows` rows of BEFORE or D_BEFORE that hold a segment's state, or NULL if it has none there. In
// decoding each record has its own. Of a tile, only the first segment can go on, and only the last be continued.
OW_EVERYWHERE float *ow_state_before(const ow_tensor *states, const ow_segment *segment, int64_t rows) {
    return states->cols > 0 && segment->keys > segment->rows
               ? (float *)ow_row(states, segment->in_tile ? 0 : segment->record * rows)
               : NULL;
}

// The same for AFTER and D_AFTER.
OW_EVERYWHERE float *ow_state_after(const ow_tensor *states, const ow_segment *segment, int64_t rows) {
    return states->cols > 0 && (!segment->in_tile || segment->rest > 0)
               ? (float *)ow_row(states, segment->in_tile ? 0 : segment->record * rows)
               : NULL;
}

// Another row of such a state.
OW_EVERYWHERE float *ow_state_row(const ow_tensor *states, float *state, int64_t row) {
    return state ? (float *)((char *)state + row * states->stride) : NULL;
}

// A segment's index-th row of a convolution's X, where the index may be as low as minus its reach. NULL stands for
// zeros.
OW_EVERYWHERE const float *ow_convolved_row(const ow_op *op, const ow_segment *segment, int64_t index) {
    const ow_tensor *x = &op->operand[op->kind == OW_OP_CONVOLVE ? (int)OW_CONVOLVE_X : (int)OW_CONVOLVE_BACK_X];
    const ow_tensor *before = x + (OW_CONVOLVE_BEFORE - OW_CONVOLVE_X);
    const int64_t reach = ow_convolution_reach(op);
    if (index >= 0)
        return (const float *)ow_row(x, segment->first_row + index);
    return ow_state_row(before, ow_state_before(before, segment, reach), reach + index);
}

// The gradient that this row of X has as a part of AFTER, or NULL.
OW_EVERYWHERE const float *ow_convolved_row_d_after(const ow_op *op, const ow_segment *segment, int64_t index) {
    const ow_tensor *d_after = &op->operand[OW_CONVOLVE_BACK_D_AFTER];
    const int64_t reach = ow_convolution_reach(op), row = index - (segment->rows - reach);
    return row < 0 ? NULL : ow_state_row(d_after, ow_state_after(d_after, segment, reach), row);
}

// Where its whole gradient goes: into DX or D_BEFORE. NULL for nowhere.
OW_EVERYWHERE float *ow_convolved_row_gradient(const ow_op *op, const ow_segment *segment, int64_t index) {
    const ow_tensor *dx = &op->operand[OW_CONVOLVE_BACK_DX], *d_before = &op->operand[OW_CONVOLVE_BACK_D_BEFORE];
    const int64_t reach = ow_convolution_reach(op);
    if (index >= 0)
        return dx->cols > 0 ? (float *)ow_row(dx, segment->first_row + index) : NULL;
    return ow_state_row(d_before, ow_state_before(d_before, segment, reach), reach + index);
}

// Where a row of an operand lies among the pack's rows.
OW_EVERYWHERE int32_t ow_pack_row(const ow_pack *pack, ow_row_kind kind, int32_t row) {
    if (kind != OW_OF_CONTEXT)
        return kind == OW_OF_TARGETS ? pack->targets[row].row : row;
    const ow_segment *segment = pack->segments;
    for (; row >= segment->context; segment++)
        row -= segment->context;
    return segment->first_row + row;
}

typedef struct {
    int32_t segment;
    bool is_context;
    int32_t index; // among the pack's context, or among its other rows
} ow_stream_row;

// A pack of images has few segments.
OW_EVERYWHERE ow_stream_row ow_stream_row_of(const ow_pack *pack, int32_t row) {
    int32_t s = 0, context_before = 0;
    for (; row >= pack->segments[s].first_row + pack->segments[s].rows; s++)
        context_before += pack->segments[s].context;
    const int32_t within = row - pack->segments[s].first_row, context = pack->segments[s].context;
    const ow_stream_row place = {s, within < context,
                                 within < context ? context_before + within : row - context_before - context};
    return place;
}

// The row of BY for a row of OW_OP_MODULATE.
OW_EVERYWHERE int32_t ow_modulating_row(const ow_op *op, const ow_pack *pack, int32_t row) {
    return ow_stream_row_of(pack, ow_pack_row(pack, op->attributes.modulate.rows, row)).segment;
}
