// Rows times a factor or a mask, and their plain sum.
#include "device/cpu/kernels/rows.h"

// ow_dropout_keeps, for the columns from `first` on.
OW_INLINE ivec keeps(uint32_t row_key, int64_t first, uint32_t threshold) {
    uvec bits = (uvec)vec_lane_numbers() * 0x9e3779b9U + (row_key + (uint32_t)first * 0x9e3779b9U);
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return (bits ^ (bits >> 16)) >= threshold;
}

static void dropout_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    uint32_t threshold = ow_dropout_threshold(op->attributes.dropout.rate);
    float factor = 1 / (1 - op->attributes.dropout.rate);
    bool adds = ow_op_adds(op, OW_OUTPUT);
    for (int64_t row = first; row < end; row++) {
        const float *x = ow_row(&op->operand[OW_INPUT], row);
        float *y = ow_row(&op->operand[OW_OUTPUT], row);
        uint32_t row_key = ow_dropout_row_key(&op->attributes, op->pack, (int32_t)row);
        EACH_VECTOR(op->operand[OW_INPUT].cols, {
            vec kept = (vec)((ivec)(vec_load_first(x + at, lanes) * factor) & keeps(row_key, at, threshold));
            vec_store_first(y + at, adds ? vec_load_first(y + at, lanes) + kept : kept, lanes);
        });
    }
}

static void dropout(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_INPUT];
    OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, 2 * element_count(x), dropout_rows, workspace);
}

static void scale_range(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT], *factors = &op->operand[OW_FACTORS];
    for (int64_t row = first; row < end; row++) {
        float factor = op->attributes.scale * (factors->cols ? *(const float *)ow_row(factors, row) : 1);
        if (ow_op_adds(op, OW_OUTPUT))
            floats_add_scaled(ow_row(y, row), ow_row(x, row), factor, x->cols);
        else
            floats_scale(ow_row(y, row), ow_row(x, row), factor, x->cols);
    }
}

static void scale_rows(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_INPUT];
    OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, element_count(x), scale_range, workspace);
}

static void add_rows(const ow_op *op, void *context, int64_t first, int64_t end, float *sums) {
    (void)context;
    const ow_tensor *dy = &op->operand[OW_INPUT];
    for (int64_t row = first; row < end; row++)
        floats_add(sums, ow_row(dy, row), dy->cols);
}

static void bias_grad(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    OW_ISA_NAME(ow_sum_rows)(cpu, op, OW_OUTPUT, OW_INPUT, add_rows, NULL, workspace);
}

static size_t bias_grad_workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cpu, (void)bounds;
    return OW_ISA_NAME(ow_sum_rows_workspace_bytes)(op, OW_OUTPUT, OW_INPUT);
}

const ow_cpu_kernel OW_KERNEL(dropout) = {dropout, NULL};
const ow_cpu_kernel OW_KERNEL(scale_rows) = {scale_rows, NULL};
const ow_cpu_kernel OW_KERNEL(bias_grad) = {bias_grad, bias_grad_workspace_bytes};
