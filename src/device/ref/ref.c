// The table of operations, and the workspace that they take.
#include "device/ref/ref.h"

#include "base/memory.h"
#include "device/executor.h"
#include "op/index.h"

static ow_ref_operation *const operations[OW_OP_COUNT] = {
    [OW_OP_EMBED] = ow_ref_embed,
    [OW_OP_EMBED_BACK] = ow_ref_embed_back,
    [OW_OP_RMSNORM] = ow_ref_rmsnorm,
    [OW_OP_RMSNORM_BACK] = ow_ref_rmsnorm_back,
    [OW_OP_LINEAR] = ow_ref_linear,
    [OW_OP_LINEAR_BACK] = ow_ref_linear_back,
    [OW_OP_WEIGHT_GRAD] = ow_ref_weight_grad,
    [OW_OP_BIAS_GRAD] = ow_ref_bias_grad,
    [OW_OP_ROPE_TABLE] = ow_ref_rope_table,
    [OW_OP_ROPE] = ow_ref_rope,
    [OW_OP_GLU] = ow_ref_glu,
    [OW_OP_GLU_BACK] = ow_ref_glu_back,
    [OW_OP_ATTENTION] = ow_ref_attention,
    [OW_OP_ATTENTION_BACK] = ow_ref_attention_back,
    [OW_OP_INDEX] = ow_ref_index,
    [OW_OP_SINK] = ow_ref_sink,
    [OW_OP_SINK_GRAD] = ow_ref_sink_grad,
    [OW_OP_CONVOLVE] = ow_ref_convolve,
    [OW_OP_CONVOLVE_BACK] = ow_ref_convolve_back,
    [OW_OP_DELTA] = ow_ref_delta,
    [OW_OP_DELTA_BACK] = ow_ref_delta_back,
    [OW_OP_ROUTE] = ow_ref_route,
    [OW_OP_ROUTE_BACK] = ow_ref_route_back,
    [OW_OP_DISPATCH] = ow_ref_dispatch,
    [OW_OP_COMBINE] = ow_ref_combine,
    [OW_OP_JOIN] = ow_ref_join,
    [OW_OP_SPLIT] = ow_ref_split,
    [OW_OP_MODULATE] = ow_ref_modulate,
    [OW_OP_COLUMNS] = ow_ref_columns,
    [OW_OP_REPEAT] = ow_ref_repeat,
    [OW_OP_CACHE_WRITE] = ow_ref_cache_write,
    [OW_OP_SELECT] = ow_ref_select,
    [OW_OP_SELECT_BACK] = ow_ref_select_back,
    [OW_OP_DROPOUT] = ow_ref_dropout,
    [OW_OP_SCALE_ROWS] = ow_ref_scale_rows,
    [OW_OP_ROW_DOT] = ow_ref_row_dot,
    [OW_OP_HEAD] = ow_ref_head,
    [OW_OP_HEAD_GRAD] = ow_ref_head_grad,
    [OW_OP_SUM_SQUARES] = ow_ref_sum_squares,
    [OW_OP_STEP] = ow_ref_step,
    [OW_OP_SAMPLE] = ow_ref_sample,
};

void ow_ref_clear_unless_added(const ow_op *op, int output) {
    const ow_tensor *tensor = &op->operand[output];
    for (int32_t row = 0; !ow_op_adds(op, output) && row < tensor->rows; row++)
        memset(ow_row(tensor, row), 0, ow_row_bytes(tensor->dtype, tensor->cols));
}

void ow_ref_widen_row(const ow_tensor *tensor, int64_t row, double *values) {
    for (int64_t col = 0; col < tensor->cols; col++)
        values[col] = ow_ref_get_stored(tensor, row, col);
}

double ow_ref_dot(const ow_tensor *tensor, int64_t row, const double *values) {
    double sum = 0;
    for (int64_t col = 0; col < tensor->cols; col++)
        sum += ow_ref_get(tensor, row, col) * values[col];
    return sum;
}

static size_t elements(const ow_tensor *tensor) {
    return (size_t)tensor->rows * (size_t)tensor->cols;
}

// The doubles that an operation takes from its scratch.
static size_t scratch_count(const ow_op *op, const ow_pack_bounds *bounds) {
    const ow_tensor *operand = op->operand;
    switch (op->kind) {
    case OW_OP_EMBED_BACK:
    case OW_OP_SELECT_BACK:
        return (size_t)operand[0].cols;
    case OW_OP_RMSNORM_BACK:
        return (size_t)operand[OW_NORM_BACK_W].cols;
    case OW_OP_LINEAR:
        return (size_t)operand[OW_LINEAR_W].cols + (size_t)operand[OW_LINEAR_B].cols;
    case OW_OP_LINEAR_BACK:
        return (size_t)operand[OW_LINEAR_BACK_W].cols + elements(&operand[OW_LINEAR_BACK_DX]);
    case OW_OP_ATTENTION:
        return (size_t)op->attributes.attention.head_size;
    case OW_OP_ATTENTION_BACK:
        return (size_t)op->attributes.attention.head_size + 2 * elements(&operand[OW_ATTN_BACK_K]);
    case OW_OP_INDEX:
        return (size_t)ow_most_candidates(op, bounds) * sizeof(ow_candidate) / sizeof(double);
    case OW_OP_CONVOLVE_BACK:
        return (size_t)operand[OW_CONVOLVE_BACK_W].cols;
    case OW_OP_DELTA:
        return 3 * ((size_t)operand[0].rows + 1) * ((size_t)op->attributes.delta.key_size + 1);
    case OW_OP_DELTA_BACK:
        return 5 * ((size_t)operand[0].rows + 1) * ((size_t)op->attributes.delta.key_size + 1) +
               (size_t)operand[OW_DELTA_BACK_A].cols;
    case OW_OP_ROUTE:
    case OW_OP_ROUTE_BACK:
        return 5 * (size_t)operand[0].cols;
    case OW_OP_HEAD:
        return (size_t)(operand[OW_HEAD_X].rows + 1) * (size_t)(operand[OW_HEAD_X].cols + operand[OW_HEAD_U].cols);
    case OW_OP_HEAD_GRAD:
        return 2 * (size_t)(operand[OW_HEAD_GRAD_X].cols + operand[OW_HEAD_GRAD_U].cols);
    case OW_OP_SAMPLE:
        return 2 * (size_t)operand[OW_SAMPLE_LOGITS].cols;
    default:
        return 0;
    }
}

static size_t workspace_bytes(const ow_executor *self, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)self;
    return scratch_count(op, bounds) * sizeof(double);
}

static void run(const ow_executor *self, const ow_op *op, void *workspace) {
    (void)self;
    for (int32_t e = 0; e < OW_MAX(op->experts.count, 1); e++) {
        const ow_op own = ow_op_of_experts(op, e, 1);
        operations[op->kind](&own, &(ow_ref_scratch){workspace});
    }
}

static void close_ref(ow_executor *self) {
    ow_free(self);
}

ow_status ow_ref_executor_open(ow_executor **executor, ow_error *error) {
    *executor = ow_alloc(1, sizeof **executor);
    if (!*executor)
        return ow_out_of_memory(error);
    **executor = (ow_executor){"ref", OW_PRECISION_F32, workspace_bytes, run, close_ref};
    return OW_OK;
}
