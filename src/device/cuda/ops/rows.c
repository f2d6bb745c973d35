// The operations that are one or a few kernels along the rows.
#include "device/cuda/ops/rows.h"

#include "device/cuda/blas.h"

ow_row_arguments ow_row_arguments_of(ow_cuda *cuda, const ow_op *op) {
    return (ow_row_arguments){*op, op->pack ? ow_cuda_pack(cuda, op) : (ow_pack){0}};
}

void ow_launch_warps(ow_cuda *cuda, const char *kernel, int64_t warps, const ow_row_arguments *arguments) {
    const int threads = (int)OW_MIN(warps, OW_ROW_WARPS) * OW_WARP;
    ow_cuda_launch(cuda, kernel, (ow_cuda_grid){{ow_ceil_div(warps, OW_ROW_WARPS)}, threads}, arguments);
}

void ow_launch_spans(ow_cuda *cuda, const char *kernel, int64_t rows, int64_t cols, const ow_row_arguments *arguments) {
    ow_launch_warps(cuda, kernel, rows * ow_spans_per_row(cols), arguments);
}

// A thread for each column, in each of `parts`.
static void launch_columns(ow_cuda *cuda, const char *kernel, int64_t cols, int64_t parts,
                           const ow_row_arguments *arguments) {
    ow_cuda_launch(cuda, kernel, (ow_cuda_grid){{ow_ceil_div(cols, OW_ROW_THREADS), parts}, OW_ROW_THREADS}, arguments);
}

void ow_cuda_convert(ow_cuda *cuda, ow_tensor to, ow_tensor from, int32_t first_col) {
    ow_launch_spans(cuda, "ow_convert", to.rows, to.cols,
                    &(ow_row_arguments){{.first_row = first_col, .operand = {to, from}}});
}

ow_tensor ow_dense_tensor(void *data, ow_dtype dtype, int64_t rows, int64_t cols) {
    return (ow_tensor){data, ow_blas_stride(dtype, cols), (int32_t)rows, (int32_t)cols, dtype};
}

size_t ow_dense_bytes(ow_dtype dtype, int64_t rows, int64_t cols) {
    return ow_round_up((size_t)(rows * ow_blas_stride(dtype, cols)), OW_WORKSPACE_ALIGNMENT);
}

// ---- One kernel over the spans of one operand ----

#define OVER_SPANS(name, shaped_as)                                                                               \
    static void run_##name(ow_cuda *cuda, const ow_op *op, void *workspace) {                                     \
        (void)workspace;                                                                                          \
        const ow_row_arguments arguments = ow_row_arguments_of(cuda, op);                                         \
        ow_launch_spans(cuda, "ow_" #name, op->operand[shaped_as].rows, op->operand[shaped_as].cols, &arguments); \
    }                                                                                                             \
    const ow_cuda_operation ow_cuda_##name = {run_##name};

OVER_SPANS(embed, OW_EMBED_Y)
OVER_SPANS(rope_table, OW_ROPE_TABLE_TABLE)
OVER_SPANS(rope, OW_ROPE_Y)
OVER_SPANS(glu, OW_GLU_Y)
OVER_SPANS(glu_back, OW_GLU_BACK_DY)
OVER_SPANS(cache_write, OW_INPUT)
OVER_SPANS(select, OW_OUTPUT)
OVER_SPANS(select_back, OW_OUTPUT)
OVER_SPANS(dropout, OW_OUTPUT)
OVER_SPANS(scale_rows, OW_OUTPUT)
OVER_SPANS(step, OW_STEP_W)

static void run_embed_back(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_row_arguments arguments = ow_row_arguments_of(cuda, op);
    if (!ow_op_adds(op, OW_EMBED_BACK_DTABLE))
        ow_cuda_convert(cuda, op->operand[OW_EMBED_BACK_DTABLE], (ow_tensor){0}, 0);
    launch_columns(cuda, "ow_embed_back", op->operand[OW_EMBED_BACK_DY].cols, OW_TOKEN_CLASSES, &arguments);
}

const ow_cuda_operation ow_cuda_embed_back = {run_embed_back};

// ---- Sums ----

// The operation's `output` = `terms` summed down their rows, in parts and then across those; see ow_sum_down.
static void sum_down(ow_cuda *cuda, const ow_op *op, int output, ow_row_arguments terms, void *workspace) {
    const ow_tensor result = op->operand[output];
    const int64_t count = OW_MAX(OW_MIN(terms.op.operand[1].rows / 16, OW_SUM_PARTS), 1);
    terms.op.operand[0] = ow_dense_tensor(workspace, OW_F32, count, result.cols);
    launch_columns(cuda, "ow_sum_down", result.cols, count, &terms);
    const ow_row_arguments across = {{.add = ow_op_adds(op, output), .operand = {result, terms.op.operand[0]}}};
    launch_columns(cuda, "ow_sum_down", result.cols, 1, &across);
}

static void run_bias_grad(ow_cuda *cuda, const ow_op *op, void *workspace) {
    sum_down(cuda, op, OW_OUTPUT, (ow_row_arguments){{.operand = {[1] = op->operand[OW_INPUT]}}}, workspace);
}

static size_t bias_grad_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    return ow_dense_bytes(OW_F32, OW_SUM_PARTS, op->operand[OW_OUTPUT].cols);
}

const ow_cuda_operation ow_cuda_bias_grad = {run_bias_grad, bias_grad_bytes};

static void run_rmsnorm(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_tensor *x = &op->operand[OW_NORM_X];
    ow_launch_warps(cuda, "ow_rmsnorm", (int64_t)x->rows * (x->cols / op->operand[OW_NORM_W].cols),
                    &(ow_row_arguments){*op});
}

const ow_cuda_operation ow_cuda_rmsnorm = {run_rmsnorm};

static void run_rmsnorm_back(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X], *dw = &op->operand[OW_NORM_BACK_DW];
    const int64_t groups = x->cols / op->operand[OW_NORM_BACK_W].cols;
    const ow_tensor inverse_rms = ow_dense_tensor(dw->cols ? workspace : NULL, OW_F32, x->rows, groups);
    ow_launch_warps(cuda, "ow_rmsnorm_back", x->rows * groups, &(ow_row_arguments){*op, .extra = inverse_rms});
    if (dw->cols)
        sum_down(cuda, op, OW_NORM_BACK_DW,
                 (ow_row_arguments){{.operand = {[1] = op->operand[OW_NORM_BACK_DY], *x}}, .extra = inverse_rms},
                 (char *)workspace + ow_dense_bytes(OW_F32, x->rows, groups));
}

static size_t rmsnorm_back_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X];
    const int32_t size = op->operand[OW_NORM_BACK_DW].cols;
    return size ? ow_dense_bytes(OW_F32, x->rows, x->cols / size) + ow_dense_bytes(OW_F32, OW_SUM_PARTS, size) : 0;
}

const ow_cuda_operation ow_cuda_rmsnorm_back = {run_rmsnorm_back, rmsnorm_back_bytes};

static void run_sum_squares(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const ow_row_arguments arguments = {*op, .extra = {workspace}};
    ow_launch_spans(cuda, "ow_square_spans", op->operand[OW_INPUT].rows, op->operand[OW_INPUT].cols, &arguments);
    ow_launch_warps(cuda, "ow_add_squares", 1, &arguments);
}

static size_t sum_squares_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    return (size_t)(op->operand[OW_INPUT].rows * ow_spans_per_row(op->operand[OW_INPUT].cols)) * sizeof(double);
}

const ow_cuda_operation ow_cuda_sum_squares = {run_sum_squares, sum_squares_bytes};
