// The gradient's norm and the optimizers' step.
#include "device/ref/ref.h"

#include <math.h>

void ow_ref_sum_squares(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *x = &op->operand[OW_INPUT]; // a slice
    void *total = op->operand[OW_OUTPUT].data;   // a double, at an address that may suit only a float
    double sum = 0;
    if (ow_ref_adds_to_whole(op, OW_OUTPUT))
        memcpy(&sum, total, sizeof sum);
    for (int32_t row = 0; row < x->rows; row++)
        for (int32_t col = 0; col < x->cols; col++)
            sum += ow_ref_get(x, row, col) * ow_ref_get(x, row, col);
    memcpy(total, &sum, sizeof sum);
}

// Updates an element's two moments, and returns the direction in which it moves.
static double adam_direction(const ow_op *op, int32_t row, int32_t col, double g) {
    const ow_tensor *m = &op->operand[OW_STEP_M], *v = &op->operand[OW_STEP_V];
    const double beta1 = op->attributes.step.beta1, beta2 = op->attributes.step.beta2;
    double mean = beta1 * ow_ref_get(m, row, col) + (1 - beta1) * g;
    double square = beta2 * ow_ref_get(v, row, col) + (1 - beta2) * g * g;
    ow_ref_set(m, row, col, mean);
    ow_ref_set(v, row, col, square);
    return mean / op->attributes.step.correction1 /
           (sqrt(square / op->attributes.step.correction2) + op->attributes.step.epsilon);
}

void ow_ref_step(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *w = &op->operand[OW_STEP_W], *gradient = &op->operand[OW_STEP_G];
    const double rate = op->attributes.step.rate, decay = op->attributes.step.decay;
    for (int32_t row = 0; row < w->rows; row++) {
        for (int32_t col = 0; col < w->cols; col++) {
            double g = op->attributes.step.gradient_scale * ow_ref_get(gradient, row, col);
            double direction = ow_ref_present(&op->operand[OW_STEP_M]) ? adam_direction(op, row, col, g) : g;
            ow_ref_set(w, row, col, ow_ref_get(w, row, col) * (1 - rate * decay) - rate * direction);
        }
    }
}
