// Choosing the blocks that each row attends to. A launch has some rows, from `first_target`, and `extra` has a row of
// candidates for each.
#include "device/cuda/kernels/rows.cuh"
#include "op/addressing.h"
#include "op/index.h"

// A thread scores one block (y) for one row (x). A few heads share each load of the key.
OW_LARGE_ROW_KERNEL(ow_score_blocks) {
    enum { HEADS = 4 };
    const ow_tensor &q = args.op.operand[OW_INDEX_Q], &k = args.op.operand[OW_INDEX_K];
    const int row = args.first_target + (int)blockIdx.x, block = (int)(blockIdx.y * blockDim.x + threadIdx.x);
    const ow_segment *segment = ow_segment_of_row(&args.pack, row);
    const int finished = ow_finished_blocks(&args.op, segment, row), key = ow_key_of_block(&args.op, segment, block);
    if (block >= finished || finished <= args.op.operand[OW_INDEX_BLOCKS].cols)
        return;
    float score = 0;
    OW_NO_UNROLL
    for (int first = 0; first < q.cols; first += HEADS * k.cols) {
        float dots[HEADS] = {};
        OW_NO_UNROLL
        for (int col = 0; col < k.cols; col += OW_OCTET) {
            const octet of_key = load_octet(k, key, col);
            OW_UNROLL
            for (int head = 0; head < HEADS; head++) {
                const int start = first + head * k.cols;
                const octet of_query = fetch_octet(q, row, start + col, OW_MIN(start + k.cols, q.cols)).widened();
                FOR_OCTET(i) dots[head] = fmaf(of_query[i], of_key[i], dots[head]);
            }
        }
        OW_UNROLL
        for (int head = 0; head < HEADS; head++)
            score += fmaxf(dots[head], 0);
    }
    ((ow_candidate *)ow_row(&args.extra, blockIdx.x))[block].score = score;
}

// The choice is sequential, and no two take the same steps. So a warp has a row, and one of its lanes works.
OW_ROW_KERNEL(ow_choose_among_blocks) {
    if (warp_number() >= args.extra.rows || lane() != 0)
        return;
    const int row = args.first_target + (int)warp_number();
    ow_choose_blocks(&args.op, ow_segment_of_row(&args.pack, row), row,
                     (ow_candidate *)ow_row(&args.extra, warp_number()));
}
