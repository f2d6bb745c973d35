// The operations that are one or a few kernels along the rows.
#include "device/cuda/ops/rows.h"

#include "device/cuda/blas.h"

ow_row_arguments ow_row_arguments_of(ow_cuda *cuda, const ow_op *op) {
    return (ow_row_arguments){*op, op->pack ? ow_cuda_pack(cuda, op) : (ow_pack){0}};
}

void ow_launch_warps(ow_cuda *cuda, const char *kernel, int64_t warps, const ow_row_arguments *arguments,
                     uint64_t bytes) {
    const int threads = (int)OW_MIN(warps, OW_ROW_WARPS) * OW_WARP;
    ow_cuda_launch(cuda, kernel, (ow_cuda_grid){{ow_ceil_div(warps, OW_ROW_WARPS)}, threads}, arguments,
                   (ow_cuda_cost){bytes});
}

void ow_launch_spans(ow_cuda *cuda, const char *kernel, int64_t rows, int64_t cols, const ow_row_arguments *arguments,
                     uint64_t bytes) {
    ow_launch_warps(cuda, kernel, rows * ow_spans_per_row(cols), arguments, bytes);
}

void ow_launch_columns(ow_cuda *cuda, const char *kernel, int64_t cols, int64_t parts,
                       const ow_row_arguments *arguments, uint64_t bytes) {
    ow_cuda_launch(cuda, kernel, (ow_cuda_grid){{ow_ceil_div(cols, OW_ROW_THREADS), parts}, OW_ROW_THREADS}, arguments,
                   (ow_cuda_cost){bytes});
}

static int32_t size_bits_for(int64_t threads) {
    int32_t bits = 0;
    while (1 << bits < OW_MIN(threads, OW_TEAM_THREADS))
        bits++;
    return bits;
}

// A thread has two octets, as far as a block goes: enough loads to be under way, and to pay for finding its place.
ow_teams ow_teams_of(const ow_tensor *like, int32_t width) {
    enum { PER_THREAD = 2 * OW_OCTET, WIDEST = OW_TEAM_THREADS * PER_THREAD };
    width = width ? width : OW_MAX(OW_MIN(like->cols, WIDEST), 1);
    return (ow_teams){like->rows, like->cols, width, (int32_t)ow_ceil_div(like->cols, width),
                      size_bits_for(ow_ceil_div(width, PER_THREAD))};
}

int64_t ow_team_blocks(const ow_teams *teams) {
    return ow_ceil_div((int64_t)teams->rows * teams->per_row, OW_TEAM_THREADS >> teams->size_bits);
}

ow_cuda_grid ow_team_grid(int64_t blocks) {
    return (ow_cuda_grid){{blocks}, OW_TEAM_THREADS, OW_TEAM_SHARED_BYTES};
}

static void launch_teams(ow_cuda *cuda, const char *kernel, ow_teams teams, ow_row_arguments arguments,
                         uint64_t bytes) {
    arguments.teams = teams;
    ow_cuda_launch(cuda, kernel, ow_team_grid(ow_team_blocks(&teams)), &arguments, (ow_cuda_cost){bytes});
}

ow_tensor ow_as_plain_floats(ow_cuda *cuda, ow_tensor row, void *room) {
    if (ow_has_plain_floats(&row))
        return row;
    const ow_tensor widened = ow_dense_tensor(room, OW_F32, 1, row.cols);
    ow_cuda_convert(cuda, widened, row, 0);
    return widened;
}

ow_tensor ow_dense_tensor(void *data, ow_dtype dtype, int64_t rows, int64_t cols) {
    return (ow_tensor){data, ow_blas_stride(dtype, cols), (int32_t)rows, (int32_t)cols, dtype};
}

size_t ow_dense_bytes(ow_dtype dtype, int64_t rows, int64_t cols) {
    return ow_round_up((size_t)(rows * ow_blas_stride(dtype, cols)), OW_WORKSPACE_ALIGNMENT);
}

// ---- One kernel over one operand ----

#define OVER_SPANS(name, shaped_as)                                                                              \
    static void run_##name(ow_cuda *cuda, const ow_op *op, void *workspace) {                                    \
        (void)workspace;                                                                                         \
        const ow_row_arguments arguments = ow_row_arguments_of(cuda, op);                                        \
        ow_launch_spans(cuda, "ow_" #name, op->operand[shaped_as].rows, op->operand[shaped_as].cols, &arguments, \
                        ow_op_bytes(op));                                                                        \
    }                                                                                                            \
    const ow_cuda_operation ow_cuda_##name = {run_##name};

#define IN_TEAMS(name, shaped_as)                                                                               \
    static void run_##name(ow_cuda *cuda, const ow_op *op, void *workspace) {                                   \
        (void)workspace;                                                                                        \
        launch_teams(cuda, "ow_" #name, ow_teams_of(&op->operand[shaped_as], 0), ow_row_arguments_of(cuda, op), \
                     ow_op_bytes(op));                                                                          \
    }                                                                                                           \
    const ow_cuda_operation ow_cuda_##name = {run_##name};

OVER_SPANS(rope_table, OW_ROPE_TABLE_TABLE)
IN_TEAMS(embed, OW_EMBED_Y)
IN_TEAMS(glu, OW_GLU_Y)
IN_TEAMS(glu_back, OW_GLU_BACK_DY)
IN_TEAMS(select, OW_OUTPUT)
IN_TEAMS(select_back, OW_OUTPUT)
IN_TEAMS(dropout, OW_OUTPUT)
IN_TEAMS(join, OW_JOIN_Y)
IN_TEAMS(split, OW_SPLIT_X)

// For kernels that always add.
static void clear_unless_added(ow_cuda *cuda, const ow_op *op) {
    if (!ow_op_adds(op, OW_OUTPUT))
        ow_cuda_convert(cuda, op->operand[OW_OUTPUT], (ow_tensor){0}, 0);
}

static void run_embed_back(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_row_arguments arguments = ow_row_arguments_of(cuda, op);
    clear_unless_added(cuda, op);
    ow_launch_columns(cuda, "ow_embed_back", op->operand[OW_EMBED_BACK_DY].cols, OW_TOKEN_CLASSES, &arguments,
                      ow_op_bytes(op));
}

const ow_cuda_operation ow_cuda_embed_back = {run_embed_back};

static void run_columns(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_tensor *narrow = &op->operand[op->attributes.columns.inverse ? OW_INPUT : OW_OUTPUT];
    if (op->attributes.columns.inverse)
        clear_unless_added(cuda, op);
    launch_teams(cuda, "ow_columns", ow_teams_of(narrow, 0), (ow_row_arguments){*op}, ow_op_bytes(op));
}

const ow_cuda_operation ow_cuda_columns = {run_columns};

static void run_repeat(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    const bool inverse = op->attributes.repeat.inverse;
    const int32_t width = op->attributes.repeat.width;
    const ow_teams teams = width > 1 ? ow_teams_of(y, width)
                           : inverse ? ow_teams_of(x, x->cols / y->cols)
                                     : ow_teams_of(y, y->cols / x->cols);
    launch_teams(cuda, inverse ? "ow_sum_repeats" : "ow_repeat", teams, (ow_row_arguments){*op}, ow_op_bytes(op));
}

const ow_cuda_operation ow_cuda_repeat = {run_repeat};

// ---- Sums ----

// The operation's `output` = `terms` summed down their rows, in parts and then across those; see ow_sum_down.
static void sum_down(ow_cuda *cuda, const ow_op *op, int output, ow_row_arguments terms, void *workspace) {
    enum { PER_THREAD = 8 };
    const ow_tensor result = op->operand[output], *summed = &terms.op.operand[1], *factors = &terms.op.operand[2];
    const ow_tensor parts = ow_dense_tensor(workspace, OW_F32, ow_sum_parts(summed->rows), summed->cols);
    terms.op.operand[0] = parts;
    launch_teams(cuda, "ow_sum_down", ow_teams_of(&parts, factors->cols ? ow_norm_group(op) : 0), terms,
                 ow_tensor_bytes(&parts) + ow_tensor_bytes(summed) + ow_tensor_bytes(factors));
    ow_teams across = ow_teams_of(&result, OW_OCTET);
    across.size_bits = size_bits_for((int64_t)parts.rows * (parts.cols / result.cols) / PER_THREAD);
    launch_teams(cuda, "ow_sum_across", across,
                 (ow_row_arguments){{.add = ow_op_adds(op, output), .operand = {result, parts}}},
                 ow_tensor_bytes(&parts) + ow_tensor_bytes(&result));
}

void ow_sum_terms(ow_cuda *cuda, const ow_op *op, int output, ow_tensor terms) {
    sum_down(cuda, op, output, (ow_row_arguments){{.operand = {[1] = terms}}},
             (char *)terms.data + ow_dense_bytes(OW_F32, terms.rows, terms.cols));
}

size_t ow_summed_terms_bytes(int64_t rows, int64_t cols) {
    return ow_dense_bytes(OW_F32, rows, cols) + ow_dense_bytes(OW_F32, OW_SUM_PARTS, cols);
}

static void run_bias_grad(ow_cuda *cuda, const ow_op *op, void *workspace) {
    sum_down(cuda, op, OW_OUTPUT, (ow_row_arguments){{.operand = {[1] = op->operand[OW_INPUT]}}}, workspace);
}

static size_t bias_grad_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    return ow_dense_bytes(OW_F32, OW_SUM_PARTS, op->operand[OW_OUTPUT].cols);
}

const ow_cuda_operation ow_cuda_bias_grad = {run_bias_grad, bias_grad_bytes};

// The workspace has room for W, and with a DW for each group's moments and for the parts of the sum.
static void run_rmsnorm_back(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X], *w = &op->operand[OW_NORM_BACK_W];
    const bool has_dw = op->operand[OW_NORM_BACK_DW].cols > 0;
    char *after_w = (char *)workspace + ow_dense_bytes(OW_F32, 1, w->cols);
    const ow_tensor moments =
        ow_dense_tensor(has_dw ? after_w : NULL, OW_F32, x->rows, 2L * (x->cols / ow_norm_group(op)));
    ow_row_arguments arguments = {*op, .extra = moments};
    arguments.op.operand[OW_NORM_BACK_W] = ow_as_plain_floats(cuda, *w, workspace);
    launch_teams(cuda, "ow_rmsnorm_back", ow_teams_of(x, ow_norm_group(op)), arguments, ow_op_bytes(op));
    if (has_dw)
        sum_down(cuda, op, OW_NORM_BACK_DW,
                 (ow_row_arguments){{.operand = {[1] = op->operand[OW_NORM_BACK_DY], *x}}, .extra = moments},
                 after_w + ow_dense_bytes(OW_F32, moments.rows, moments.cols));
}

static size_t rmsnorm_back_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X];
    const size_t for_dw = ow_dense_bytes(OW_F32, x->rows, 2L * (x->cols / ow_norm_group(op))) +
                          ow_dense_bytes(OW_F32, OW_SUM_PARTS, x->cols);
    return ow_dense_bytes(OW_F32, 1, op->operand[OW_NORM_BACK_W].cols) +
           (op->operand[OW_NORM_BACK_DW].cols ? for_dw : 0);
}

const ow_cuda_operation ow_cuda_rmsnorm_back = {run_rmsnorm_back, rmsnorm_back_bytes};

static void run_row_dot(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_tensor *x = &op->operand[OW_INPUT];
    launch_teams(cuda, "ow_row_dot", ow_teams_of(x, x->cols), (ow_row_arguments){*op}, ow_op_bytes(op));
}

const ow_cuda_operation ow_cuda_row_dot = {run_row_dot};

static void run_sink(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_tensor *o = &op->operand[OW_SINK_O];
    launch_teams(cuda, "ow_sink", ow_teams_of(o, o->cols / op->operand[OW_SINK_LSE].cols), (ow_row_arguments){*op},
                 ow_op_bytes(op));
}

const ow_cuda_operation ow_cuda_sink = {run_sink};

static void run_sink_grad(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const ow_tensor *o = &op->operand[OW_SINK_GRAD_O], *lse = &op->operand[OW_SINK_GRAD_LSE];
    const ow_tensor terms = ow_dense_tensor(workspace, OW_F32, lse->rows, lse->cols);
    launch_teams(cuda, "ow_sink_grad", ow_teams_of(o, o->cols / lse->cols), (ow_row_arguments){*op, .extra = terms},
                 ow_op_bytes(op) + ow_tensor_bytes(&terms));
    ow_sum_terms(cuda, op, OW_SINK_GRAD_DSINKS, terms);
}

static size_t sink_grad_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    return ow_summed_terms_bytes(op->operand[OW_SINK_GRAD_LSE].rows, op->operand[OW_SINK_GRAD_LSE].cols);
}

const ow_cuda_operation ow_cuda_sink_grad = {run_sink_grad, sink_grad_bytes};

static void run_route(ow_cuda *cuda, const ow_op *op, void *workspace) {
    (void)workspace;
    ow_launch_warps(cuda, "ow_route", op->operand[OW_ROUTE_LOGITS].rows, &(ow_row_arguments){*op}, ow_op_bytes(op));
}

const ow_cuda_operation ow_cuda_route = {run_route};

static void run_route_back(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const ow_tensor terms = ow_dense_tensor(workspace, OW_F32, op->operand[OW_ROUTE_BACK_LOGITS].rows,
                                            op->operand[OW_ROUTE_BACK_DSCALES].cols);
    ow_launch_warps(cuda, "ow_route_back", terms.rows, &(ow_row_arguments){*op, .extra = terms},
                    ow_op_bytes(op) + ow_tensor_bytes(&terms));
    if (terms.cols)
        ow_sum_terms(cuda, op, OW_ROUTE_BACK_DSCALES, terms);
}

static size_t route_back_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    return ow_summed_terms_bytes(op->operand[OW_ROUTE_BACK_LOGITS].rows, op->operand[OW_ROUTE_BACK_DSCALES].cols);
}

const ow_cuda_operation ow_cuda_route_back = {run_route_back, route_back_bytes};
