// Operations that treat each row by itself: norms, rotations, activations, dropout and scaling.
#include "device/ref/ref.h"

#include <math.h>

// 1 / sqrt(mean(x^2) + epsilon) over the `size` columns from `first`.
static double inverse_rms(const ow_op *op, const ow_tensor *x, int32_t row, int32_t first, int32_t size) {
    double squares = 0;
    for (int32_t col = first; col < first + size; col++)
        squares += ow_ref_get(x, row, col) * ow_ref_get(x, row, col);
    return 1 / sqrt(squares / size + op->attributes.norm.epsilon);
}

static double norm_weight(const ow_op *op, const ow_tensor *w, int32_t col) {
    return ow_ref_get_stored(w, 0, col) + op->attributes.norm.weight_offset;
}

void ow_ref_rmsnorm(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_NORM_Y], *x = &op->operand[OW_NORM_X]; // [R,C]
    const ow_tensor *w = &op->operand[OW_NORM_W];                               // [1,G]
    for (int32_t row = 0; row < x->rows; row++) {
        for (int32_t first = 0; first < x->cols; first += w->cols) {
            double inverse = inverse_rms(op, x, row, first, w->cols);
            for (int32_t i = 0; i < w->cols; i++)
                ow_ref_set(y, row, first + i, ow_ref_get(x, row, first + i) * inverse * norm_weight(op, w, i));
        }
    }
}

// With n = x * inverse and g = dy * weight:  dx = inverse * (g - n * mean(g * n)),  and dw gains dy * n.
static void rmsnorm_back_group(const ow_op *op, int32_t row, int32_t first, double *dw_sums) {
    const ow_tensor *dx = &op->operand[OW_NORM_BACK_DX], *dy = &op->operand[OW_NORM_BACK_DY]; // [R,C]
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X];                                        // [R,C]
    const ow_tensor *w = &op->operand[OW_NORM_BACK_W];                                        // [1,G]
    double inverse = inverse_rms(op, x, row, first, w->cols), mean = 0;
    for (int32_t i = 0; i < w->cols; i++) {
        double dy_n = ow_ref_get(dy, row, first + i) * ow_ref_get(x, row, first + i) * inverse;
        dw_sums[i] += dy_n;
        mean += dy_n * norm_weight(op, w, i) / w->cols;
    }
    for (int32_t i = 0; ow_ref_present(dx) && i < w->cols; i++) {
        double g = ow_ref_get(dy, row, first + i) * norm_weight(op, w, i), n = ow_ref_get(x, row, first + i) * inverse;
        ow_ref_put(dx, row, first + i, inverse * (g - n * mean), ow_op_adds(op, OW_NORM_BACK_DX));
    }
}

void ow_ref_rmsnorm_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *dw = &op->operand[OW_NORM_BACK_DW], *w = &op->operand[OW_NORM_BACK_W]; // [1,G]
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X];                                      // [R,C]
    double *dw_sums = ow_ref_zeros(scratch, w->cols);
    for (int32_t row = 0; row < x->rows; row++)
        for (int32_t first = 0; first < x->cols; first += w->cols)
            rmsnorm_back_group(op, row, first, dw_sums);
    for (int32_t i = 0; i < dw->cols; i++)
        ow_ref_put(dw, 0, i, dw_sums[i], ow_op_adds(op, OW_NORM_BACK_DW));
}

void ow_ref_rope_table(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *table = &op->operand[OW_ROPE_TABLE_TABLE];             // [T,2F]
    const ow_tensor *frequencies = &op->operand[OW_ROPE_TABLE_FREQUENCIES]; // [1,F]
    for (int32_t t = 0; t < table->rows; t++) {
        for (int32_t i = 0; i < frequencies->cols; i++) {
            // Rounded to f32 on purpose: models were trained with that rounding, which is large at far positions.
            double angle = (float)op->pack->positions[t] * (float)ow_ref_get(frequencies, 0, i);
            ow_ref_set(table, t, i, op->attributes.scale * cos(angle));
            ow_ref_set(table, t, frequencies->cols + i, op->attributes.scale * sin(angle));
        }
    }
}

void ow_ref_rope(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_ROPE_Y], *x = &op->operand[OW_ROPE_X]; // [T,heads*D]
    const ow_tensor *table = &op->operand[OW_ROPE_TABLE];                       // [T,2F]
    const int32_t head_size = op->attributes.rope.head_size, half = table->cols / 2;
    const double direction = op->attributes.rope.inverse ? -1 : 1;
    for (int32_t t = 0; t < x->rows; t++) {
        for (int32_t first = 0; first < x->cols; first += head_size) {
            for (int32_t i = 0; i < half; i++) {
                double cosine = ow_ref_get(table, t, i), sine = direction * ow_ref_get(table, t, half + i);
                double a = ow_ref_get(x, t, first + i), b = ow_ref_get(x, t, first + half + i);
                ow_ref_set(y, t, first + i, a * cosine - b * sine);
                ow_ref_set(y, t, first + half + i, b * cosine + a * sine);
            }
            for (int32_t i = 2 * half; i < head_size; i++)
                ow_ref_set(y, t, first + i, ow_ref_get(x, t, first + i));
        }
    }
}

typedef struct {
    double value, slope;
} activated;

// Both activations are x * sigmoid(z): SiLU with z = x, and GELU because (1 + tanh(u)) / 2 = sigmoid(2u).
static activated activate(ow_activation activation, double x) {
    const double sqrt_2_over_pi = 0.7978845608028654, cubic = 0.044715;
    double z = activation == OW_SILU ? x : 2 * sqrt_2_over_pi * (x + cubic * x * x * x);
    double z_slope = activation == OW_SILU ? 1 : 2 * sqrt_2_over_pi * (1 + 3 * cubic * x * x);
    double sigmoid = 1 / (1 + exp(-z));
    return (activated){x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid) * z_slope};
}

void ow_ref_glu(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_GLU_Y], *gate = &op->operand[OW_GLU_GATE], *up = &op->operand[OW_GLU_UP];
    for (int32_t row = 0; row < y->rows; row++) {
        for (int32_t col = 0; col < y->cols; col++) {
            activated active = activate(op->attributes.glu.activation, ow_ref_get(gate, row, col));
            ow_ref_set(y, row, col, active.value * ow_ref_get(up, row, col));
        }
    }
}

void ow_ref_glu_back(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *operand = op->operand; // all [R,C]
    for (int32_t row = 0; row < operand[OW_GLU_BACK_DY].rows; row++) {
        for (int32_t col = 0; col < operand[OW_GLU_BACK_DY].cols; col++) {
            // All is read before anything is written, as the outputs may be the inputs.
            double dy = ow_ref_get(&operand[OW_GLU_BACK_DY], row, col);
            double gate = ow_ref_get(&operand[OW_GLU_BACK_GATE], row, col);
            double up = ow_ref_get(&operand[OW_GLU_BACK_UP], row, col);
            activated active = activate(op->attributes.glu.activation, gate);
            ow_ref_set(&operand[OW_GLU_BACK_DGATE], row, col, dy * up * active.slope);
            ow_ref_set(&operand[OW_GLU_BACK_DUP], row, col, dy * active.value);
        }
    }
}

void ow_ref_dropout(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT]; // [R,C]
    const float rate = op->attributes.dropout.rate;
    for (int32_t row = 0; row < x->rows; row++) {
        uint32_t row_key = ow_dropout_row_key(&op->attributes, op->pack, row);
        for (int32_t col = 0; col < x->cols; col++) {
            bool kept = ow_dropout_keeps(row_key, (uint32_t)col, ow_dropout_threshold(rate));
            ow_ref_put(y, row, col, kept ? ow_ref_get(x, row, col) / (1.0 - rate) : 0, ow_op_adds(op, OW_OUTPUT));
        }
    }
}

void ow_ref_scale_rows(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT]; // [R,C]
    const ow_tensor *factors = &op->operand[OW_FACTORS];                       // [R,1]
    for (int32_t row = 0; row < x->rows; row++) {
        double factor = op->attributes.scale * (ow_ref_present(factors) ? ow_ref_get(factors, row, 0) : 1);
        for (int32_t col = 0; col < x->cols; col++)
            ow_ref_put(y, row, col, factor * ow_ref_get(x, row, col), ow_op_adds(op, OW_OUTPUT));
    }
}
