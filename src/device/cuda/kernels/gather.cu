// Operations that move rows or columns. Where several rows add into one, a single thread adds them, in order.
#include "device/cuda/kernels/rows.cuh"
#include "op/addressing.h"

OW_ROW_KERNEL(ow_embed) {
    const ow_tensor &y = args.op.operand[OW_EMBED_Y], &table = args.op.operand[OW_EMBED_TABLE];
    const span part = span_of(y.rows, y.cols);
    FOR_COLUMNS(col, part) {
        const int row = args.op.attributes.embed.gathered ? part.row : ow_embedded_rows(&args.op, &args.pack)[part.row];
        at(y, part.row, col) = args.op.attributes.scale * stored_at(table, row, col);
    }
}

// Always adds. A thread has one column, and the tokens of the class blockIdx.y.
OW_ROW_KERNEL(ow_embed_back) {
    const ow_tensor &table = args.op.operand[OW_EMBED_BACK_DTABLE], &dy = args.op.operand[OW_EMBED_BACK_DY];
    const int col = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    for (int t = 0; col < dy.cols && t < dy.rows; t++) {
        const int row = ow_embedded_rows(&args.op, &args.pack)[t] - args.op.first_row;
        if (row >= 0 && row < table.rows && row % OW_TOKEN_CLASSES == (int)blockIdx.y)
            at(table, row, col) += args.op.attributes.scale * at(dy, t, col);
    }
}

OW_ROW_KERNEL(ow_select) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const span part = span_of(y.rows, y.cols);
    FOR_COLUMNS(col, part) {
        at(y, part.row, col) = at(x, args.pack.targets[part.row].row, col);
    }
}

// The first index below `count` for which `reached` holds, given that it holds for all after; else `count`.
template <class Test> OW_DEVICE int first_where(int count, Test reached) {
    int low = 0;
    while (low < count) {
        const int middle = (low + count) / 2;
        if (reached(middle))
            count = middle;
        else
            low = middle + 1;
    }
    return low;
}

OW_ROW_KERNEL(ow_select_back) {
    const ow_tensor &dx = args.op.operand[OW_OUTPUT], &dy = args.op.operand[OW_INPUT];
    const ow_target *targets = args.pack.targets;
    const span part = span_of(dx.rows, dx.cols);
    const int first = first_where(dy.rows, [&](int p) { return targets[p].row >= part.row; });
    FOR_COLUMNS(col, part) {
        float sum = ow_op_adds(&args.op, OW_OUTPUT) ? at(dx, part.row, col) : 0;
        for (int p = first; p < dy.rows && targets[p].row == part.row; p++)
            sum += at(dy, p, col);
        at(dx, part.row, col) = sum;
    }
}

OW_ROW_KERNEL(ow_cache_write) {
    const ow_tensor &cache = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const span part = span_of(x.rows, x.cols);
    const ow_segment *own = ow_segment_of_row(&args.pack, part.row);
    FOR_COLUMNS(col, part) {
        at(cache, own->first_key + own->keys - own->rows + part.row - own->first_row, col) = at(x, part.row, col);
    }
}

// Over the spans of the narrow side. The inverse always adds.
OW_ROW_KERNEL(ow_columns) {
    const auto &columns = args.op.attributes.columns;
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const span part = span_of(y.rows, columns.inverse ? x.cols : y.cols);
    FOR_COLUMNS(picked, part) {
        const int spread = columns.first + picked / columns.width * columns.period + picked % columns.width;
        if (columns.inverse)
            at(y, part.row, spread) += at(x, part.row, picked);
        else
            at(y, part.row, picked) = at(x, part.row, spread);
    }
}
