// Choosing the blocks that each row attends to. A few rows at a time, all their heads meet the keys in one product.
#include "op/index.h"
#include "base/memory.h"
#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/rows.h"

enum { ROWS_AT_ONCE = 16 };

typedef struct {
    const ow_segment *segment;
    int64_t first_row, heads;
    int32_t most;             // candidates of a row
    ow_tensor queries, dots;  // [rows*heads,D] and [rows*heads,blocks]
    ow_candidate *candidates; // [ROWS_AT_ONCE,most]
    void *gemm_workspace;
} index_job;

static ow_tensor take_matrix(char *workspace, size_t *used, int64_t rows, int64_t cols) {
    const ow_tensor matrix = {workspace ? workspace + *used : NULL, (int64_t)float_bytes(padded_floats(cols)),
                              (int32_t)rows, (int32_t)cols, OW_F32};
    *used += ow_round_up((size_t)(rows * matrix.stride), OW_PAGE);
    return matrix;
}

// Returns the bytes before the product's own. `workspace` may be NULL.
static size_t lay_out(const ow_op *op, int32_t most, char *workspace, index_job *job) {
    const int32_t size = op->operand[OW_INDEX_K].cols;
    size_t used = 0;
    *job = (index_job){.heads = op->operand[OW_INDEX_Q].cols / size, .most = most};
    job->queries = take_matrix(workspace, &used, ROWS_AT_ONCE * job->heads, size);
    job->dots = take_matrix(workspace, &used, ROWS_AT_ONCE * job->heads, most);
    job->candidates =
        take_matrix(workspace, &used, ROWS_AT_ONCE, most * (int64_t)(sizeof(ow_candidate) / sizeof(float))).data;
    job->gemm_workspace = workspace ? workspace + used : NULL;
    return used;
}

static ow_gemm product_of(const index_job *job, ow_tensor keys) {
    return (ow_gemm){
        .c = job->dots, .term_count = 1, .terms = {{job->queries, keys, .b_transposed = true, .scale = 1}}};
}

static void multiply(const ow_cpu *cpu, const ow_op *op, index_job *job, int64_t rows, int32_t blocks) {
    const ow_tensor *k = &op->operand[OW_INDEX_K];
    job->queries.rows = job->dots.rows = (int32_t)(rows * job->heads);
    job->dots.cols = blocks;
    for (int64_t i = 0; i < job->queries.rows; i++)
        memcpy(ow_row(&job->queries, i),
               float_at(&op->operand[OW_INDEX_Q], job->first_row + i / job->heads, i % job->heads * k->cols),
               float_bytes(k->cols));
    const ow_gemm gemm = product_of(job, (ow_tensor){ow_row(k, ow_key_of_block(op, job->segment, 0)),
                                                     k->stride * op->attributes.index.block, blocks, k->cols, OW_F32});
    OW_ISA_NAME(ow_gemm_run)(cpu, &gemm, job->gemm_workspace);
}

static void choose_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    const index_job *job = context;
    for (int64_t i = first; i < end; i++) {
        ow_candidate *all = job->candidates + i * job->most;
        const int32_t finished = ow_finished_blocks(op, job->segment, job->first_row + i);
        EACH_VECTOR(finished > op->operand[OW_INDEX_BLOCKS].cols ? finished : 0, {
            vec scores = {0};
            for (int64_t head = 0; head < job->heads; head++)
                scores += vec_max(vec_load_first(float_at(&job->dots, i * job->heads + head, at), lanes), (vec){0});
            for (int lane = 0; lane < lanes; lane++)
                all[at + lane].score = scores[lane];
        });
        ow_choose_blocks(op, job->segment, job->first_row + i, all);
    }
}

static void run(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    for (const ow_segment *own = op->pack->segments; own < op->pack->segments + op->pack->segment_count; own++) {
        const int64_t end = own->first_row + own->rows;
        index_job job;
        lay_out(op, own->rows > 0 ? ow_candidate_count(op, own, end - 1) : 0, workspace, &job);
        job.segment = own;
        for (job.first_row = own->first_row; job.first_row < end; job.first_row += ROWS_AT_ONCE) {
            const int64_t rows = OW_MIN(ROWS_AT_ONCE, end - job.first_row);
            const int32_t blocks = ow_finished_blocks(op, own, job.first_row + rows - 1);
            if (blocks > op->operand[OW_INDEX_BLOCKS].cols)
                multiply(cpu, op, &job, rows, blocks);
            OW_ISA_NAME(ow_each_rows)(cpu, op, rows, rows * blocks * (job.heads + 32), choose_rows, &job);
        }
    }
}

static size_t workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    index_job job;
    const size_t used = lay_out(op, OW_MAX(ow_most_candidates(op, bounds), 1), NULL, &job);
    const ow_gemm gemm = product_of(&job, (ow_tensor){.rows = job.most, .cols = job.queries.cols});
    return used + OW_ISA_NAME(ow_gemm_workspace_bytes)(cpu, &gemm);
}

const ow_cpu_kernel OW_KERNEL(index) = {run, workspace_bytes};
