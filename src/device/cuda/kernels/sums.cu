// Operations with sums along or down the rows. Each is cut by shape alone, and its parts are added in order.
#include "device/cuda/kernels/rows.cuh"

// A warp has one group of one row; `row` is -1 past the last. Its values are normalized as (x - center) * inverse_rms.
struct group {
    int row, start;
    float center, inverse_rms;
};

// The mean of term(i) over a group, if the norm is centered, and else 0.
template <class Term> OW_DEVICE float center_of(const ow_op &op, int size, Term term) {
    if (!op.attributes.norm.centered)
        return 0;
    float sum = 0;
    for (int i = lane(); i < size; i += OW_WARP)
        sum += term(i);
    return warp_sum(sum) / (float)size;
}

OW_DEVICE group group_of(const ow_op &op, const ow_tensor &x, int size) {
    const int per_row = x.cols / size;
    if (warp_number() >= (int64_t)x.rows * per_row)
        return {-1, 0, 0, 0};
    const int row = (int)(warp_number() / per_row), start = (int)(warp_number() % per_row) * size;
    const float center = center_of(op, size, [&](int i) { return at(x, row, start + i); });
    float squares = 0;
    for (int i = lane(); i < size; i += OW_WARP)
        squares += (at(x, row, start + i) - center) * (at(x, row, start + i) - center);
    return {row, start, center, 1 / sqrtf(warp_sum(squares) / (float)size + op.attributes.norm.epsilon)};
}

OW_DEVICE float normalized(const ow_tensor &x, const group &g, int i) {
    return (at(x, g.row, g.start + i) - g.center) * g.inverse_rms;
}

OW_ROW_KERNEL(ow_rmsnorm) {
    const ow_tensor &y = args.op.operand[OW_NORM_Y], &x = args.op.operand[OW_NORM_X], &w = args.op.operand[OW_NORM_W];
    const group g = group_of(args.op, x, w.cols);
    for (int i = lane(); g.row >= 0 && i < w.cols; i += OW_WARP)
        at(y, g.row, g.start + i) = normalized(x, g, i) * (stored_at(w, 0, i) + args.op.attributes.norm.weight_offset);
}

// Makes DX, and leaves each group's center and inverse RMS in `extra`, if there is one.
OW_ROW_KERNEL(ow_rmsnorm_back) {
    const ow_tensor &dx = args.op.operand[OW_NORM_BACK_DX], &dy = args.op.operand[OW_NORM_BACK_DY];
    const ow_tensor &x = args.op.operand[OW_NORM_BACK_X], &w = args.op.operand[OW_NORM_BACK_W];
    const group g = group_of(args.op, x, w.cols);
    if (g.row >= 0 && args.extra.data && lane() < 2)
        at(args.extra, g.row, g.start / w.cols * 2 + lane()) = lane() == 0 ? g.center : g.inverse_rms;
    if (g.row < 0 || !dx.data)
        return;
    const auto pulled = [&](int i) {
        return at(dy, g.row, g.start + i) * (stored_at(w, 0, i) + args.op.attributes.norm.weight_offset);
    };
    const float center = center_of(args.op, w.cols, pulled);
    float along = 0;
    for (int i = lane(); i < w.cols; i += OW_WARP)
        along += pulled(i) * normalized(x, g, i);
    along = warp_sum(along) / (float)w.cols;
    for (int i = lane(); i < w.cols; i += OW_WARP)
        put(dx, g.row, g.start + i, g.inverse_rms * (pulled(i) - center - along * normalized(x, g, i)),
            ow_op_adds(&args.op, OW_NORM_BACK_DX));
}

OW_ROW_KERNEL(ow_row_dot) {
    const ow_tensor &x = args.op.operand[OW_INPUT], &other = args.op.operand[OW_ROW_DOT_OTHER];
    const int64_t row = warp_number();
    if (row >= x.rows)
        return;
    const float product = args.op.attributes.scale * warp_dot(&at(x, row, 0), &at(other, row, 0), x.cols);
    if (lane() == 0)
        put(args.op.operand[OW_OUTPUT], row, 0, product, ow_op_adds(&args.op, OW_OUTPUT));
}

// Sums operand 1 down part blockIdx.y of its rows, and over its groups, into that row of operand 0. With an operand 2,
// each term is first multiplied by its element of that, normalized as `extra` says.
OW_ROW_KERNEL(ow_sum_down) {
    const ow_tensor &sums = args.op.operand[0], &terms = args.op.operand[1], &factors = args.op.operand[2];
    const int col = (int)(blockIdx.x * blockDim.x + threadIdx.x), part = (int)blockIdx.y;
    if (col >= sums.cols)
        return;
    float sum = 0;
    for (int64_t row = (int64_t)terms.rows * part / sums.rows; row < (int64_t)terms.rows * (part + 1) / sums.rows;
         row++)
        for (int g = 0, i = col; i < terms.cols; g++, i += sums.cols)
            sum += at(terms, row, i) *
                   (factors.data ? (at(factors, row, i) - at(args.extra, row, 2 * g)) * at(args.extra, row, 2 * g + 1)
                                 : 1);
    put(sums, part, col, sum, ow_op_adds(&args.op, 0));
}

OW_DEVICE double shuffle_xor_double(double value, int mask) {
    float halves[2];
    memcpy(halves, &value, sizeof value);
    halves[0] = shuffle_xor(halves[0], mask);
    halves[1] = shuffle_xor(halves[1], mask);
    memcpy(&value, halves, sizeof value);
    return value;
}

OW_DEVICE double warp_sum_double(double value) {
    for (int mask = OW_WARP / 2; mask > 0; mask /= 2)
        value += shuffle_xor_double(value, mask);
    return value;
}

// Leaves a double for each span in `extra`.
OW_ROW_KERNEL(ow_square_spans) {
    const ow_tensor &x = args.op.operand[OW_INPUT];
    const span part = span_of(x.rows, x.cols);
    double sum = 0;
    FOR_COLUMNS(col, part) {
        sum += (double)at(x, part.row, col) * at(x, part.row, col);
    }
    sum = warp_sum_double(sum);
    if (lane() == 0 && part.end > 0)
        ((double *)args.extra.data)[warp_number()] = sum;
}

// One warp adds up the spans, a cell at a time.
OW_ROW_KERNEL(ow_add_squares) {
    const ow_tensor &x = args.op.operand[OW_INPUT];
    float *result = (float *)args.op.operand[OW_OUTPUT].data; // aligned only for floats
    const int64_t per_cell = OW_CELL_ROWS * ow_spans_per_row(x.cols), count = x.rows * ow_spans_per_row(x.cols);
    float halves[2] = {0, 0};
    if (args.op.first_row > 0 || ow_op_adds(&args.op, OW_OUTPUT))
        halves[0] = result[0], halves[1] = result[1];
    double total;
    memcpy(&total, halves, sizeof total);
    for (int64_t first = 0; first < count; first += per_cell) {
        double sum = 0;
        for (int64_t i = first + lane(); i < OW_MIN(first + per_cell, count); i += OW_WARP)
            sum += ((const double *)args.extra.data)[i];
        total += warp_sum_double(sum);
    }
    sync_warp();
    memcpy(halves, &total, sizeof total);
    if (lane() == 0)
        result[0] = halves[0], result[1] = halves[1];
}
