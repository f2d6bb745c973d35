// A linear layer with an optional adapter, and its gradients. `n` counts rows of the slice of W at hand, and `output`
// is that row's place in the whole matrix.
#include "device/ref/ref.h"

void ow_ref_linear(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *y = &op->operand[OW_LINEAR_Y];               // [R,N]
    const ow_tensor *x = &op->operand[OW_LINEAR_X];               // [R,K]
    const ow_tensor *w = &op->operand[OW_LINEAR_W];               // a slice of [N,K]
    const ow_tensor *u = &op->operand[OW_LINEAR_U];               // [R,r]
    const ow_tensor *b = &op->operand[OW_LINEAR_B];               // [N,r]
    const ow_tensor *bias = &op->operand[OW_LINEAR_BIAS];         // [1,N]
    const ow_tensor *residual = &op->operand[OW_LINEAR_RESIDUAL]; // [R,N]
    double *w_row = ow_ref_zeros(scratch, w->cols), *b_row = ow_ref_zeros(scratch, b->cols);
    for (int32_t n = 0; n < w->rows; n++) {
        int32_t output = op->first_row + n;
        ow_ref_widen_row(w, n, w_row);
        ow_ref_widen_row(b, output, b_row);
        for (int32_t row = 0; row < y->rows; row++) {
            double sum = op->attributes.scale * ow_ref_dot(x, row, w_row) + ow_ref_dot(u, row, b_row);
            if (ow_ref_present(bias))
                sum += ow_ref_get_stored(bias, 0, output);
            if (ow_ref_present(residual))
                sum += ow_ref_get(residual, row, output);
            ow_ref_set(y, row, output, sum);
        }
    }
}

// sums[R,K] += scale * LEFT[:, first : first + RIGHT's rows] RIGHT, with `right_row` as room for K values.
static void add_product(double *sums, double scale, const ow_tensor *left, int32_t first, const ow_tensor *right,
                        double *right_row) {
    for (int32_t n = 0; n < right->rows; n++) {
        ow_ref_widen_row(right, n, right_row);
        for (int64_t row = 0; row < left->rows; row++) {
            double factor = scale * ow_ref_get(left, row, first + n);
            for (int32_t k = 0; k < right->cols; k++)
                sums[row * right->cols + k] += factor * right_row[k];
        }
    }
}

void ow_ref_linear_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *dx = &op->operand[OW_LINEAR_BACK_DX]; // [R,K]
    const ow_tensor *dy = &op->operand[OW_LINEAR_BACK_DY]; // [R,N]
    const ow_tensor *w = &op->operand[OW_LINEAR_BACK_W];   // a slice of [N,K]
    const ow_tensor *du = &op->operand[OW_LINEAR_BACK_DU]; // [R,r]
    const ow_tensor *a = &op->operand[OW_LINEAR_BACK_A];   // [r,K]
    double *sums = ow_ref_zeros(scratch, (int64_t)dx->rows * dx->cols), *one_row = ow_ref_zeros(scratch, w->cols);
    add_product(sums, op->attributes.scale, dy, op->first_row, w, one_row);
    if (ow_ref_present(du) && ow_ref_is_last(op, w))
        add_product(sums, 1, du, 0, a, one_row);
    for (int64_t row = 0; row < dx->rows; row++)
        for (int32_t k = 0; k < dx->cols; k++)
            ow_ref_put(dx, row, k, sums[row * dx->cols + k], ow_ref_adds_to_whole(op, OW_LINEAR_BACK_DX));
}

void ow_ref_weight_grad(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *dw = &op->operand[OW_WEIGHT_GRAD_DW]; // a slice of [N,K]
    const ow_tensor *dy = &op->operand[OW_WEIGHT_GRAD_DY]; // [R,N]
    const ow_tensor *x = &op->operand[OW_WEIGHT_GRAD_X];   // [R,K]
    for (int32_t n = 0; n < dw->rows; n++) {
        for (int32_t k = 0; k < dw->cols; k++) {
            double sum = 0;
            for (int32_t row = 0; row < x->rows; row++)
                sum += ow_ref_get(dy, row, op->first_row + n) * ow_ref_get(x, row, k);
            ow_ref_put(dw, n, k, sum, ow_op_adds(op, OW_WEIGHT_GRAD_DW));
        }
    }
}

void ow_ref_bias_grad(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *db = &op->operand[OW_OUTPUT]; // [1,N]
    const ow_tensor *dy = &op->operand[OW_INPUT];  // [R,N]
    for (int32_t n = 0; n < db->cols; n++) {
        double sum = 0;
        for (int32_t row = 0; row < dy->rows; row++)
            sum += ow_ref_get(dy, row, n);
        ow_ref_put(db, 0, n, sum, ow_op_adds(op, OW_OUTPUT));
    }
}
