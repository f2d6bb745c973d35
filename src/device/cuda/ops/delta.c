// The gated delta rule: as many blocks as the card has processors, each with a workspace of its own.
#include "device/cuda/kernels/delta.h"

#include "base/numbers.h"
#include "device/cuda/ops/rows.h"
#include "op/addressing.h"

static int64_t take(ow_delta_layout *layout, int64_t rows, int64_t cols) {
    const int64_t offset = layout->floats;
    layout->floats += ow_ceil_div(rows * cols, OW_WARP) * OW_WARP;
    return offset;
}

static ow_delta_layout layout_for(const ow_op *op, int64_t longest) {
    const ow_delta_inputs in = ow_delta_inputs_of(op);
    const int64_t rows = OW_DELTA_CHUNK, keys = in.key_size, values = in.value_size;
    const int64_t chunks = op->kind == OW_OP_DELTA ? 0 : OW_MIN(ow_ceil_div(longest, rows), OW_DELTA_SPAN_CHUNKS);
    ow_delta_layout to = {0};
    to.beta = take(&to, rows, 1);
    to.log_decay = take(&to, rows, 1);
    to.decay = take(&to, rows, 1);
    to.reach = take(&to, 2 * rows, 1);
    to.inverse_length = take(&to, 2 * rows, 1);
    to.mask = take(&to, 2 * rows, rows);
    to.mix = take(&to, 2 * rows, rows);
    to.units = take(&to, 2 * rows, keys);
    to.recalled = take(&to, 2 * rows, values);
    to.written = take(&to, rows, values);
    to.states = take(&to, (chunks + 1) * keys, values);
    if (op->kind == OW_OP_DELTA)
        return to;
    to.span_states = take(&to, ow_ceil_div(longest, OW_DELTA_SPAN) * keys, values);
    to.misses = take(&to, chunks * rows, values);
    to.d_state = take(&to, keys, values);
    to.pulls = take(&to, 2 * rows, values);
    to.d_mix = take(&to, 2 * rows, rows);
    to.d_units = take(&to, 2 * rows, keys);
    to.d_writers = take(&to, rows, keys);
    to.d_beta = take(&to, rows, 1);
    to.as_reader = take(&to, rows, 1);
    to.as_writer = take(&to, rows, 1);
    to.along = take(&to, 2 * rows, 1);
    to.state_dots = take(&to, 1, values);
    return to;
}

static int64_t block_count(const ow_cuda *cuda, const ow_op *op, int64_t segments) {
    const ow_delta_inputs in = ow_delta_inputs_of(op);
    return OW_MIN(segments * (op->kind == OW_OP_DELTA ? in.heads : in.key_heads), ow_cuda_card_of(cuda)->processors);
}

// Of the terms of DA_LOG, with which the workspace starts.
static int32_t term_cols(const ow_op *op) {
    return op->kind == OW_OP_DELTA ? 0 : op->operand[OW_DELTA_BACK_DA_LOG].cols;
}

static void run(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const int32_t rows = op->operand[0].rows;
    const ow_delta_arguments arguments = {*op,
                                          ow_cuda_pack(cuda, op),
                                          ow_delta_inputs_of(op),
                                          ow_dense_tensor(workspace, OW_F32, rows, term_cols(op)),
                                          layout_for(op, ow_longest_segment(op->pack)),
                                          (float *)((char *)workspace + ow_summed_terms_bytes(rows, term_cols(op)))};
    const ow_cuda_grid grid = {
        {block_count(cuda, op, op->pack->segment_count)}, OW_DELTA_THREADS, OW_DELTA_SHARED_BYTES};
    ow_cuda_launch(cuda, op->kind == OW_OP_DELTA ? "ow_delta" : "ow_delta_back", grid, &arguments);
    if (term_cols(op))
        ow_sum_terms(cuda, op, OW_DELTA_BACK_DA_LOG, arguments.terms);
}

static size_t workspace_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    const int32_t rows = op->operand[0].rows;
    const int64_t floats =
        block_count(cuda, op, bounds->segments) * layout_for(op, OW_MIN(bounds->pack_keys, rows)).floats;
    return ow_summed_terms_bytes(rows, term_cols(op)) + (size_t)floats * sizeof(float);
}

const ow_cuda_operation ow_cuda_delta = {run, workspace_bytes}, ow_cuda_delta_back = {run, workspace_bytes};
