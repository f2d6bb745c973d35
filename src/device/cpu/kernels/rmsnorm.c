// RMSNorm, centered or not. The workspace starts with the weights, widened and with their offset added.
#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/rows.h"

#include <math.h>

static void widen_weights(const ow_op *op, int operand, float *weights) {
    const ow_tensor *stored = &op->operand[operand];
    float offset = op->attributes.norm.weight_offset;
    OW_ISA_NAME(ow_widen)(stored, 0, 0, stored->cols, weights);
    EACH_VECTOR(stored->cols, vec_store_first(weights + at, vec_load_first(weights + at, lanes) + offset, lanes));
}

static float inverse_rms(const ow_op *op, float squares, int64_t count) {
    return 1 / sqrtf(squares / (float)count + op->attributes.norm.epsilon);
}

// What is taken from a group's values: their mean, or 0.
static float center_of(const ow_op *op, row_view x, int64_t size) {
    vec sum = {0};
    if (op->attributes.norm.centered)
        EACH_VECTOR(size, sum += view_load(x, at, lanes));
    return vec_sum_lanes(sum) / (float)size;
}

OW_INLINE vec load_centered(row_view x, int64_t at, int lanes, float center) {
    return vec_first_or(view_load(x, at, lanes) - center, lanes, 0);
}

static float sum_of_squares(row_view x, int64_t size, float center) {
    if (center == 0)
        return view_dot(x, x, size);
    vec squares = {0};
    EACH_VECTOR(size, {
        vec value = load_centered(x, at, lanes, center);
        squares = vec_fma(value, value, squares);
    });
    return vec_sum_lanes(squares);
}

static void normalize_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    int64_t size = ow_norm_group(op);
    for (int64_t row = first; row < end; row++) {
        for (int64_t column = 0; column < op->operand[OW_NORM_X].cols; column += size) {
            const row_view x = view_at(&op->operand[OW_NORM_X], row, column),
                           y = view_at(&op->operand[OW_NORM_Y], row, column);
            const float *weights = (const float *)context + (op->attributes.norm.group ? column : 0);
            float center = center_of(op, x, size), inverse = inverse_rms(op, sum_of_squares(x, size, center), size);
            EACH_VECTOR(size, {
                vec normal = load_centered(x, at, lanes, center) * inverse;
                view_store(y, at, normal * vec_load_first(weights + at, lanes), lanes);
            });
        }
    }
}

static void rmsnorm(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_NORM_X];
    widen_weights(op, OW_NORM_W, workspace);
    OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, element_count(x), normalize_rows, workspace);
}

static size_t rmsnorm_workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cpu, (void)bounds;
    return float_bytes(op->operand[OW_NORM_W].cols);
}

// One group of one row. `dx` and `dw` may be absent.
static void group_back(const ow_op *op, row_view x, row_view dy, float *weights, row_view dx, float *dw) {
    int64_t size = ow_norm_group(op);
    float center = center_of(op, x, size);
    float pull_center = op->attributes.norm.centered ? view_dot(dy, view_of_floats(weights), size) / (float)size : 0;
    vec squares = {0}, products = {0};
    EACH_VECTOR(size, {
        vec value = load_centered(x, at, lanes, center);
        squares = vec_fma(value, value, squares);
        products = vec_fma(view_load(dy, at, lanes) * vec_load_first(weights + at, lanes), value, products);
    });
    float inverse = inverse_rms(op, vec_sum_lanes(squares), size);
    vec along_x = vec_splat(-vec_sum_lanes(products) * inverse / (float)size);
    bool adds = ow_op_adds(op, OW_NORM_BACK_DX);
    EACH_VECTOR(size, {
        vec normal = load_centered(x, at, lanes, center) * inverse, gradient = view_load(dy, at, lanes);
        if (dw)
            vec_store_first(dw + at, vec_fma(gradient, normal, vec_load_first(dw + at, lanes)), lanes);
        if (dx.data) {
            vec result =
                vec_fma(normal, along_x, gradient * vec_load_first(weights + at, lanes) - pull_center) * inverse;
            view_store(dx, at, adds ? view_load(dx, at, lanes) + result : result, lanes);
        }
    });
}

static void back_rows(const ow_op *op, void *weights, int64_t first, int64_t end, float *dw) {
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X], *dy = &op->operand[OW_NORM_BACK_DY];
    const ow_tensor *dx = &op->operand[OW_NORM_BACK_DX];
    for (int64_t row = first; row < end; row++) {
        for (int64_t column = 0; column < x->cols; column += ow_norm_group(op)) {
            const int64_t own = op->attributes.norm.group ? column : 0;
            group_back(op, view_at(x, row, column), view_at(dy, row, column), (float *)weights + own,
                       optional_view(dx, row, column), dw ? dw + own : NULL);
        }
    }
}

static void back_rows_without_dw(const ow_op *op, void *weights, int64_t first, int64_t end) {
    back_rows(op, weights, first, end, NULL);
}

static void rmsnorm_back(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X];
    float *weights = workspace, *rest = weights + padded_floats(op->operand[OW_NORM_BACK_W].cols);
    widen_weights(op, OW_NORM_BACK_W, weights);
    if (op->operand[OW_NORM_BACK_DW].cols)
        OW_ISA_NAME(ow_sum_rows)(cpu, op, OW_NORM_BACK_DW, OW_NORM_BACK_X, back_rows, weights, rest);
    else
        OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, 2 * element_count(x), back_rows_without_dw, weights);
}

static size_t rmsnorm_back_workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cpu, (void)bounds;
    return float_bytes(padded_floats(op->operand[OW_NORM_BACK_W].cols)) +
           OW_ISA_NAME(ow_sum_rows_workspace_bytes)(op, OW_NORM_BACK_DW, OW_NORM_BACK_X);
}

const ow_cpu_kernel OW_KERNEL(rmsnorm) = {rmsnorm, rmsnorm_workspace_bytes};
const ow_cpu_kernel OW_KERNEL(rmsnorm_back) = {rmsnorm_back, rmsnorm_back_workspace_bytes};
