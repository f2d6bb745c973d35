// Attention sinks. A warp has one head of one row.
#include "device/cuda/kernels/rows.cuh"

OW_ROW_KERNEL(ow_sink) {
    const ow_tensor &o = args.op.operand[OW_SINK_O], &lse = args.op.operand[OW_SINK_LSE];
    if (warp_number() >= (int64_t)lse.rows * lse.cols)
        return;
    const int row = (int)(warp_number() / lse.cols), head = (int)(warp_number() % lse.cols), size = o.cols / lse.cols;
    const float keys = at(lse, row, head), sink = stored_at(args.op.operand[OW_SINK_SINKS], 0, head);
    const float lesser = expf(-fabsf(keys - sink)), share = (keys > sink ? 1 : lesser) / (1 + lesser);
    sync_warp(); // NEW_LSE may be LSE
    if (lane() == 0)
        at(args.op.operand[OW_SINK_NEW_LSE], row, head) = fmaxf(keys, sink) + log1pf(lesser);
    for (int col = head * size + lane(); col < (head + 1) * size; col += OW_WARP)
        at(args.op.operand[OW_SINK_NEW_O], row, col) = share * at(o, row, col);
}

// Leaves each row's terms of DSINKS in `extra`.
OW_ROW_KERNEL(ow_sink_grad) {
    const ow_tensor &o = args.op.operand[OW_SINK_GRAD_O], &lse = args.op.operand[OW_SINK_GRAD_LSE];
    if (warp_number() >= (int64_t)lse.rows * lse.cols)
        return;
    const int row = (int)(warp_number() / lse.cols), head = (int)(warp_number() % lse.cols), size = o.cols / lse.cols;
    const float product =
        warp_dot(&at(args.op.operand[OW_SINK_GRAD_DO], row, head * size), &at(o, row, head * size), size);
    if (lane() == 0)
        at(args.extra, row, head) =
            -product * expf(stored_at(args.op.operand[OW_SINK_GRAD_SINKS], 0, head) - at(lse, row, head));
}
