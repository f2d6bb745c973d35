// The short causal convolution.
#include "device/cuda/kernels/convolve.h"
#include "device/cuda/kernels/rows.cuh"
#include "op/addressing.h"

OW_DEVICE int own_col() {
    return (int)blockIdx.x * OW_CONVOLVED_COLS + lane() * OW_OCTET;
}

// A row of a state, which is f32 and has as many columns as `like`. No row gives zeros.
OW_DEVICE ow_tensor state_row(const float *row, const ow_tensor &like) {
    return {(void *)row, 0, 1, row ? like.cols : 0, OW_F32};
}

// Of the row that ow_convolved_row names.
OW_DEVICE octet convolved_octet(const ow_op &op, const ow_tensor &x, const ow_segment *own, int index, int col) {
    const ow_tensor row = index >= 0 ? ow_tensor{ow_row(&x, own->first_row + index), 0, 1, x.cols, x.dtype}
                                     : state_row(ow_convolved_row(&op, own, index), x);
    return load_octet(row, 0, col);
}

// Brings the block's weights to shared memory, as [taps][2][lanes][4].
OW_DEVICE void take_weights(const ow_tensor &w) {
    for (int i = (int)threadIdx.x; i < w.cols * OW_CONVOLVED_COLS; i += OW_ROW_THREADS) {
        const int col =
            (int)blockIdx.x * OW_CONVOLVED_COLS + i / 4 % OW_WARP * OW_OCTET + i / (4 * OW_WARP) % 2 * 4 + i % 4;
        ((float *)shared_memory())[i] = col < w.rows ? stored_at(w, col, i / OW_CONVOLVED_COLS) : 0;
    }
    __syncthreads();
}

OW_DEVICE void add_tap(octet &sum, int tap, const octet &x) {
    const uint4 *own = (const uint4 *)shared_memory() + 2 * tap * OW_WARP + lane();
    const octet weights = fetched_octet{own[0], own[OW_WARP], true}.widened();
    FOR_OCTET(i) sum[i] = fmaf(weights[i], x[i], sum[i]);
}

// Calls use(segment, row in it) for the pack's rows from `first` up to `end`. Any before 0 count in the first segment.
template <class F> OW_DEVICE void each_row(const ow_pack &pack, int first, int end, F use) {
    const ow_segment *own = ow_segment_of_row(&pack, first);
    for (int row = first; row < end; row++) {
        while (row >= own->first_row + own->rows)
            own++;
        use(own, row - own->first_row);
    }
}

// The same for the warp's run, where the first run begins at `start`.
template <class F> OW_DEVICE void each_own_row(const ow_pack &pack, int start, F use) {
    const int first = start + (int)blockIdx.y * OW_CONVOLVED_ROWS + (int)threadIdx.x / OW_WARP * OW_CONVOLVED_RUN;
    each_row(pack, first, OW_MIN(first + OW_CONVOLVED_RUN, pack.rows), use);
}

OW_ROW_KERNEL(ow_convolve) {
    const ow_tensor *operand = args.op.operand;
    const int taps = operand[OW_CONVOLVE_W].cols, step = args.op.attributes.convolve.gap + 1, col = own_col();
    take_weights(operand[OW_CONVOLVE_W]);
    each_own_row(args.pack, 0, [&](const ow_segment *own, int index) {
        octet sum = {};
        OW_NO_UNROLL
        for (int j = 0; j < taps; j++)
            add_tap(sum, j, convolved_octet(args.op, operand[OW_CONVOLVE_X], own, index - (taps - 1 - j) * step, col));
        store_octet(operand[OW_CONVOLVE_Y], own->first_row + index, col, sum);
    });
}

// A block is a warp, and has a segment (y). Oldest first, since a short segment's newer rows move up.
OW_ROW_KERNEL(ow_keep_history) {
    const ow_tensor &after = args.op.operand[OW_CONVOLVE_AFTER];
    const ow_segment *own = args.pack.segments + blockIdx.y;
    const int reach = ow_convolution_reach(&args.op);
    float *state = ow_state_after(&after, own, reach);
    for (int j = 0; state && j < reach; j++)
        store_octet(state_row(ow_state_row(&after, state, j), after), 0, own_col(),
                    convolved_octet(args.op, args.op.operand[OW_CONVOLVE_X], own, own->rows - reach + j, own_col()));
}

// Its rows begin with those of D_BEFORE. Only a tile's first segment can have a state before it.
OW_ROW_KERNEL(ow_convolve_back) {
    const ow_op &op = args.op;
    const ow_tensor &dx = op.operand[OW_CONVOLVE_BACK_DX], &dy = op.operand[OW_CONVOLVE_BACK_DY];
    const int taps = op.operand[OW_CONVOLVE_BACK_W].cols, step = op.attributes.convolve.gap + 1, col = own_col();
    take_weights(op.operand[OW_CONVOLVE_BACK_W]);
    each_own_row(args.pack, -op.operand[OW_CONVOLVE_BACK_D_BEFORE].rows, [&](const ow_segment *own, int index) {
        if (index < -ow_convolution_reach(&op))
            return;
        octet sum = load_octet(state_row(ow_convolved_row_d_after(&op, own, index), dy), 0, col);
        OW_NO_UNROLL
        for (int back = 0, reader = index; back < taps && reader < own->rows; back++, reader += step)
            if (reader >= 0)
                add_tap(sum, taps - 1 - back, load_octet(dy, own->first_row + reader, col));
        const ow_tensor to = index >= 0 ? ow_tensor{ow_row(&dx, own->first_row + index), 0, 1, dx.cols, dx.dtype}
                                        : state_row(ow_convolved_row_gradient(&op, own, index), dy);
        if (index >= 0 && ow_op_adds(&op, OW_CONVOLVE_BACK_DX)) {
            const octet before = load_octet(to, 0, col);
            FOR_OCTET(i) sum[i] += before[i];
        }
        store_octet(to, 0, col, sum);
    });
}

// Row blockIdx.y of extra[parts,J*C] gets the transposed DW of that part of the pack's rows. A warp has a tap.
OW_ROW_KERNEL(ow_convolve_parts) {
    const ow_tensor &dy = args.op.operand[OW_CONVOLVE_BACK_DY];
    const int taps = args.op.operand[OW_CONVOLVE_BACK_W].cols, part = (int)blockIdx.y, col = own_col();
    const auto start_of = [&](int64_t index) { return (int)(dy.rows * index / args.extra.rows); };
    for (int tap = (int)threadIdx.x / OW_WARP; tap < taps; tap += OW_ROW_WARPS) {
        const int back = (taps - 1 - tap) * (args.op.attributes.convolve.gap + 1);
        octet sum = {};
        each_row(args.pack, start_of(part), start_of(part + 1), [&](const ow_segment *own, int index) {
            const fetched_octet fetched = fetch_octet(dy, own->first_row + index, col);
            const octet x = convolved_octet(args.op, args.op.operand[OW_CONVOLVE_BACK_X], own, index - back, col);
            const octet gradient = fetched.widened();
            FOR_OCTET(i) sum[i] = fmaf(gradient[i], x[i], sum[i]);
        });
        store_octet(args.extra, part, tap * dy.cols + col, sum, (tap + 1) * dy.cols);
    }
}

OW_ROW_KERNEL(ow_convolve_add_parts) {
    const ow_tensor &dw = args.op.operand[OW_CONVOLVE_BACK_DW];
    const int index = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (index >= args.extra.cols)
        return;
    float sum = 0;
    for (int part = 0; part < args.extra.rows; part++)
        sum += at(args.extra, part, index);
    put(dw, index % dw.rows, index / dw.rows, sum, ow_op_adds(&args.op, OW_CONVOLVE_BACK_DW));
}
