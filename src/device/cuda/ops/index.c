// Choosing the blocks that each row attends to, for as many rows at a time as the workspace has candidates for.
#include "op/index.h"
#include "device/cuda/ops/rows.h"
#include "op/addressing.h"

enum { ROWS_AT_ONCE = 1024, CANDIDATE_FLOATS = sizeof(ow_candidate) / sizeof(float) };

// Of the rows that have a choice.
typedef struct {
    int32_t most; // candidates of one
    uint64_t rows, keys, scores, candidates;
} choice_counts;

static choice_counts count_choices(const ow_op *op, int32_t first, int32_t end) {
    choice_counts counts = {0};
    for (int32_t row = first; row < end; row++) {
        const ow_segment *segment = ow_segment_of_row(op->pack, row);
        const int32_t finished = ow_finished_blocks(op, segment, row), all = ow_candidate_count(op, segment, row);
        if (finished <= op->operand[OW_INDEX_BLOCKS].cols)
            continue;
        counts.most = OW_MAX(counts.most, all);
        counts.rows++;
        counts.keys += row + 1 == OW_MIN(end, segment->first_row + segment->rows) ? (uint64_t)finished : 0;
        counts.scores += (uint64_t)finished;
        counts.candidates += (uint64_t)all;
    }
    return counts;
}

static void run(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const ow_tensor *q = &op->operand[OW_INDEX_Q];
    ow_row_arguments arguments = ow_row_arguments_of(cuda, op);
    for (int32_t first = 0; first < q->rows; first += ROWS_AT_ONCE) {
        const int32_t rows = OW_MIN(ROWS_AT_ONCE, q->rows - first);
        const choice_counts counts = count_choices(op, first, first + rows);
        const uint64_t read = counts.rows * (uint64_t)q->cols + counts.keys * (uint64_t)op->operand[OW_INDEX_K].cols;
        const uint64_t chosen = (uint64_t)rows * (uint64_t)op->operand[OW_INDEX_BLOCKS].cols;
        arguments.first_target = first;
        arguments.extra = ow_dense_tensor(workspace, OW_F32, rows, (int64_t)counts.most * CANDIDATE_FLOATS);
        if (counts.most > 0)
            ow_cuda_launch(
                cuda, "ow_score_blocks",
                (ow_cuda_grid){{rows, ow_ceil_div(counts.most, OW_ROW_THREADS)}, OW_ROW_THREADS}, &arguments,
                (ow_cuda_cost){(read + counts.scores) * sizeof(float), 2.0 * (double)counts.scores * q->cols});
        ow_launch_warps(cuda, "ow_choose_among_blocks", rows, &arguments,
                        2 * counts.candidates * sizeof(ow_candidate) + chosen * sizeof(float));
    }
}

static size_t workspace_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda;
    return ow_dense_bytes(OW_F32, OW_MIN(op->operand[OW_INDEX_Q].rows, ROWS_AT_ONCE),
                          (int64_t)ow_most_candidates(op, bounds) * CANDIDATE_FLOATS);
}

const ow_cuda_operation ow_cuda_index = {run, workspace_bytes};
