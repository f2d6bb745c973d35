// Gated linear units. Both activations are x * sigmoid(z): z is x for SiLU, and a cubic in x for GELU.
#include "device/cpu/kernels/rows.h"

#define GELU_LINEAR 1.59576912160573071176F // 2 sqrt(2 / pi)
#define GELU_CUBIC (0.044715F * GELU_LINEAR)

OW_INLINE vec exp_of_minus_z(vec x, bool gelu) {
    if (!gelu)
        return vec_exp2(x * -OW_LOG2_E);
    return vec_exp2(x * vec_fma(x * x, vec_splat(-GELU_CUBIC * OW_LOG2_E), vec_splat(-GELU_LINEAR * OW_LOG2_E)));
}

OW_INLINE void glu_row(const ow_op *op, int64_t row, bool gelu) {
    const float *gate = ow_row(&op->operand[OW_GLU_GATE], row), *up = ow_row(&op->operand[OW_GLU_UP], row);
    float *y = ow_row(&op->operand[OW_GLU_Y], row);
    EACH_VECTOR(op->operand[OW_GLU_Y].cols, {
        vec x = vec_load_first(gate + at, lanes);
        vec_store_first(y + at, x / (1 + exp_of_minus_z(x, gelu)) * vec_load_first(up + at, lanes), lanes);
    });
}

static void glu_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    for (int64_t row = first; row < end; row++) {
        if (op->attributes.glu.activation == OW_GELU_TANH)
            glu_row(op, row, true);
        else
            glu_row(op, row, false);
    }
}

static void glu(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *y = &op->operand[OW_GLU_Y];
    OW_ISA_NAME(ow_each_rows)(cpu, op, y->rows, 2 * element_count(y), glu_rows, workspace);
}

OW_INLINE void glu_back_row(const ow_op *op, int64_t row, bool gelu) {
    const ow_tensor *operand = op->operand;
    const float *gate = ow_row(&operand[OW_GLU_BACK_GATE], row), *up = ow_row(&operand[OW_GLU_BACK_UP], row);
    const float *dy = ow_row(&operand[OW_GLU_BACK_DY], row);
    float *dgate = ow_row(&operand[OW_GLU_BACK_DGATE], row), *dup = ow_row(&operand[OW_GLU_BACK_DUP], row);
    EACH_VECTOR(operand[OW_GLU_BACK_DY].cols, {
        vec x = vec_load_first(gate + at, lanes), gradient = vec_load_first(dy + at, lanes);
        vec sigmoid = 1 / (1 + exp_of_minus_z(x, gelu)), activation = x * sigmoid, rest = 1 - sigmoid;
        if (gelu)
            rest *= vec_fma(x * x, vec_splat(3 * GELU_CUBIC), vec_splat(GELU_LINEAR));
        vec slope = vec_fma(activation, rest, sigmoid);
        vec_store_first(dgate + at, gradient * vec_load_first(up + at, lanes) * slope, lanes);
        vec_store_first(dup + at, gradient * activation, lanes);
    });
}

static void glu_back_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    for (int64_t row = first; row < end; row++) {
        if (op->attributes.glu.activation == OW_GELU_TANH)
            glu_back_row(op, row, true);
        else
            glu_back_row(op, row, false);
    }
}

static void glu_back(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *dy = &op->operand[OW_GLU_BACK_DY];
    OW_ISA_NAME(ow_each_rows)(cpu, op, dy->rows, 3 * element_count(dy), glu_back_rows, workspace);
}

const ow_cpu_kernel OW_KERNEL(glu) = {glu, NULL};
const ow_cpu_kernel OW_KERNEL(glu_back) = {glu_back, NULL};
