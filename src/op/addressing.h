// Which row or column an operation takes, for every device. `pack` is the operation's, or a device's copy of it.
#pragma once

#include "op/op.h"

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

// The row of OW_OP_ROPE_TABLE's FREQUENCIES that serves one of the pack's rows.
OW_EVERYWHERE int32_t ow_frequencies_row(const ow_op *op, const ow_pack *pack, int64_t row) {
    if (op->operand[OW_ROPE_TABLE_FREQUENCIES].rows == 1)
        return 0;
    const ow_segment *segment = ow_segment_of_row(pack, row);
    return segment->first_position + segment->keys > op->attributes.rope_table.long_after;
}

// The row that ORDER names for an expert's n-th, in OW_OP_DISPATCH and OW_OP_COMBINE.
OW_EVERYWHERE int32_t ow_ordered_row(const ow_op *op, int64_t n) {
    const ow_tensor *order = &op->operand[OW_ORDER];
    const int64_t entry = op->attributes.expert.first + n;
    return (int32_t)((const float *)ow_row(order, entry / order->cols))[entry % order->cols];
}

// Whether a segment goes on from what `carried`, a HISTORY or STATE, holds.
OW_EVERYWHERE bool ow_resumes(const ow_segment *segment, const ow_tensor *carried) {
    return carried->cols > 0 && segment->keys > segment->rows;
}

// A segment's index-th row of OW_OP_CONVOLVE's X, where the index may be as low as 1 - J. NULL stands for zeros.
OW_EVERYWHERE const float *ow_convolved_row(const ow_op *op, const ow_segment *segment, int64_t index) {
    const ow_tensor *history = &op->operand[OW_CONVOLVE_HISTORY];
    if (index >= 0)
        return (const float *)ow_row(&op->operand[OW_CONVOLVE_X], segment->first_row + index);
    if (!ow_resumes(segment, history))
        return NULL;
    return (const float *)ow_row(history, (segment->record + 1L) * (op->operand[OW_CONVOLVE_W].cols - 1) + index);
}
