// The linear operations, each as one matrix product.
#include "device/cpu/kernels/gemm.h"
#include "op/subtensor.h"

static ow_gemm linear_product(const ow_op *op) {
    const ow_tensor *operand = op->operand, *w = &operand[OW_LINEAR_W];
    ow_tensor b = subtensor_rows(operand[OW_LINEAR_B], op->first_row, w->rows);
    return (ow_gemm){
        .c = subtensor_cols(operand[OW_LINEAR_Y], op->first_row, w->rows),
        .start = subtensor_cols(operand[OW_LINEAR_RESIDUAL], op->first_row, w->rows),
        .bias = subtensor_cols(operand[OW_LINEAR_BIAS], op->first_row, w->rows).data,
        .bias_dtype = operand[OW_LINEAR_BIAS].dtype,
        .term_count = operand[OW_LINEAR_U].cols > 0 ? 2 : 1,
        .terms = {{.a = operand[OW_LINEAR_X], .b = *w, .b_transposed = true, .scale = op->attributes.scale},
                  {.a = operand[OW_LINEAR_U], .b = b, .b_transposed = true, .scale = 1}},
        .precision = op->attributes.precision,
    };
}

static ow_gemm linear_back_product(const ow_op *op) {
    const ow_tensor *operand = op->operand, *w = &operand[OW_LINEAR_BACK_W], *dx = &operand[OW_LINEAR_BACK_DX];
    ow_tensor dy = subtensor_cols(operand[OW_LINEAR_BACK_DY], op->first_row, w->rows);
    // An operation that is only being sized stands for every slice, the last one too.
    bool is_last = !w->data || op->first_row + w->rows == operand[OW_LINEAR_BACK_DY].cols;
    return (ow_gemm){
        .c = *dx,
        .start = ow_op_adds(op, OW_LINEAR_BACK_DX) || op->first_row > 0 ? *dx : (ow_tensor){0},
        .term_count = is_last && operand[OW_LINEAR_BACK_DU].cols > 0 ? 2 : 1,
        .terms = {{.a = dy, .b = *w, .scale = op->attributes.scale},
                  {.a = operand[OW_LINEAR_BACK_DU], .b = operand[OW_LINEAR_BACK_A], .scale = 1}},
        .precision = op->attributes.precision,
    };
}

static ow_gemm weight_grad_product(const ow_op *op) {
    const ow_tensor *operand = op->operand, *dw = &operand[OW_WEIGHT_GRAD_DW];
    ow_tensor dy = subtensor_cols(operand[OW_WEIGHT_GRAD_DY], op->first_row, dw->rows);
    return (ow_gemm){
        .c = *dw,
        .start = ow_op_adds(op, OW_WEIGHT_GRAD_DW) ? *dw : (ow_tensor){0},
        .term_count = 1,
        .terms = {{.a = dy, .b = operand[OW_WEIGHT_GRAD_X], .a_transposed = true, .scale = 1}},
        .precision = op->attributes.precision == OW_PRECISION_INT8 ? OW_PRECISION_F32 : op->attributes.precision,
    };
}

static ow_gemm product_of(const ow_op *op) {
    if (op->kind == OW_OP_LINEAR)
        return linear_product(op);
    return op->kind == OW_OP_LINEAR_BACK ? linear_back_product(op) : weight_grad_product(op);
}

static void run(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    ow_gemm gemm = product_of(op);
    OW_ISA_NAME(ow_gemm_run)(cpu, &gemm, workspace);
}

static size_t workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)bounds;
    ow_gemm gemm = product_of(op);
    return OW_ISA_NAME(ow_gemm_workspace_bytes)(cpu, &gemm);
}

const ow_cpu_kernel OW_KERNEL(linear) = {run, workspace_bytes};
const ow_cpu_kernel OW_KERNEL(linear_back) = {run, workspace_bytes};
const ow_cpu_kernel OW_KERNEL(weight_grad) = {run, workspace_bytes};
