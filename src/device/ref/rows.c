// Operations that treat each row by itself: norms, rotations, activations, dropout and scaling.
#include "device/ref/ref.h"
#include "op/addressing.h"
#include "op/dropout.h"

#include <math.h>

// The `size` columns from `first` are normalized as (x - center) * inverse.
typedef struct {
    double center, inverse;
} moments;

static moments moments_of(const ow_op *op, const ow_tensor *x, int32_t row, int32_t first, int32_t size) {
    double center = 0, squares = 0;
    for (int32_t col = first; op->attributes.norm.centered && col < first + size; col++)
        center += ow_ref_get(x, row, col) / size;
    for (int32_t col = first; col < first + size; col++)
        squares += (ow_ref_get(x, row, col) - center) * (ow_ref_get(x, row, col) - center);
    return (moments){center, 1 / sqrt(squares / size + op->attributes.norm.epsilon)};
}

static double normalized(const ow_tensor *x, int32_t row, int32_t col, moments group) {
    return (ow_ref_get(x, row, col) - group.center) * group.inverse;
}

static double norm_weight(const ow_op *op, const ow_tensor *w, int32_t col) {
    return ow_ref_get_stored(w, 0, col % w->cols) + op->attributes.norm.weight_offset;
}

void ow_ref_rmsnorm(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_NORM_Y], *x = &op->operand[OW_NORM_X]; // [R,C]
    const ow_tensor *w = &op->operand[OW_NORM_W];                               // [1,G]
    const int32_t size = ow_norm_group(op);
    for (int32_t row = 0; row < x->rows; row++) {
        for (int32_t first = 0; first < x->cols; first += size) {
            moments group = moments_of(op, x, row, first, size);
            for (int32_t i = 0; i < size; i++)
                ow_ref_set(y, row, first + i, normalized(x, row, first + i, group) * norm_weight(op, w, first + i));
        }
    }
}

// With n the normalized x and g = dy * weight:  dx = inverse * (g - n * mean(g * n)),  and dw gains dy * n.
// Centering takes mean(g) from g.
static void rmsnorm_back_group(const ow_op *op, int32_t row, int32_t first, double *dw_sums) {
    const ow_tensor *dx = &op->operand[OW_NORM_BACK_DX], *dy = &op->operand[OW_NORM_BACK_DY]; // [R,C]
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X];                                        // [R,C]
    const ow_tensor *w = &op->operand[OW_NORM_BACK_W];                                        // [1,G]
    const int32_t size = ow_norm_group(op);
    const moments group = moments_of(op, x, row, first, size);
    double mean = 0, g_center = 0;
    for (int32_t i = 0; i < size; i++) {
        double dy_n = ow_ref_get(dy, row, first + i) * normalized(x, row, first + i, group);
        dw_sums[(first + i) % w->cols] += dy_n;
        if (op->attributes.norm.centered)
            g_center += ow_ref_get(dy, row, first + i) * norm_weight(op, w, first + i) / size;
        mean += dy_n * norm_weight(op, w, first + i) / size;
    }
    for (int32_t i = 0; ow_ref_present(dx) && i < size; i++) {
        double g = ow_ref_get(dy, row, first + i) * norm_weight(op, w, first + i) - g_center,
               n = normalized(x, row, first + i, group);
        ow_ref_put(dx, row, first + i, group.inverse * (g - n * mean), ow_op_adds(op, OW_NORM_BACK_DX));
    }
}

void ow_ref_rmsnorm_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *dw = &op->operand[OW_NORM_BACK_DW], *w = &op->operand[OW_NORM_BACK_W]; // [1,G]
    const ow_tensor *x = &op->operand[OW_NORM_BACK_X];                                      // [R,C]
    double *dw_sums = ow_ref_zeros(scratch, w->cols);
    for (int32_t row = 0; row < x->rows; row++)
        for (int32_t first = 0; first < x->cols; first += ow_norm_group(op))
            rmsnorm_back_group(op, row, first, dw_sums);
    for (int32_t i = 0; i < dw->cols; i++)
        ow_ref_put(dw, 0, i, dw_sums[i], ow_op_adds(op, OW_NORM_BACK_DW));
}

void ow_ref_rope_table(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *table = &op->operand[OW_ROPE_TABLE_TABLE];             // [T,2F]
    const ow_tensor *frequencies = &op->operand[OW_ROPE_TABLE_FREQUENCIES]; // [1,F] or [2,F]
    for (int32_t t = 0; t < table->rows; t++) {
        const int32_t row = ow_frequencies_row(op, op->pack, t);
        for (int32_t i = 0; i < frequencies->cols; i++) {
            // Rounded to f32 on purpose: models were trained with that rounding, which is large at far positions.
            double angle = (float)op->pack->positions[t] * (float)ow_ref_get(frequencies, row, i);
            ow_ref_set(table, t, i, ow_rope_table_scale(op, op->pack, t) * cos(angle));
            ow_ref_set(table, t, frequencies->cols + i, ow_rope_table_scale(op, op->pack, t) * sin(angle));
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
                const bool neighbours = op->attributes.rope.neighbours;
                const int32_t low = first + (neighbours ? 2 * i : i), high = low + (neighbours ? 1 : half);
                double a = ow_ref_get(x, t, low), b = ow_ref_get(x, t, high);
                ow_ref_set(y, t, low, a * cosine - b * sine);
                ow_ref_set(y, t, high, b * cosine + a * sine);
            }
            for (int32_t i = 2 * half; i < head_size; i++)
                ow_ref_set(y, t, first + i, ow_ref_get(x, t, first + i));
        }
    }
}

typedef struct {
    double value, slope;
} activated;

// x * sigmoid(z), where z is a function of x.
static activated swish(double x, double z, double z_slope) {
    double sigmoid = 1 / (1 + exp(-z));
    return (activated){x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid) * z_slope};
}

static activated activate(const ow_op *op, double x) {
    const double gelu = 2 * 0.7978845608028654, cubic = 0.044715; // as (1 + tanh(u)) / 2 = sigmoid(2u)
    const double gain = OW_CLAMPED_SILU_GAIN, limit = OW_GLU_LIMIT, sigmoid = 1 / (1 + exp(-x));
    const double low = op->attributes.glu.low, high = op->attributes.glu.high;
    switch (op->attributes.glu.activation) {
    case OW_SILU:
        return swish(x, x, 1);
    case OW_GELU_TANH:
        return swish(x, gelu * (x + cubic * x * x * x), gelu * (1 + 3 * cubic * x * x));
    case OW_SIGMOID:
        return (activated){sigmoid, sigmoid * (1 - sigmoid)};
    case OW_GELU: {
        const double below = 0.5 * erfc(-x * sqrt(0.5)), density = 0.3989422804014327 * exp(-0.5 * x * x);
        return (activated){x * below, below + x * density};
    }
    case OW_CLAMP:
        return x < low ? (activated){low, 0} : x > high ? (activated){high, 0} : (activated){x, 1};
    case OW_ROOT_SIGMOID: {
        const double root = sqrt(fmax(fabs(x), OW_ROOT_FLOOR)), value = 1 / (1 + exp(x == 0 ? 0 : -copysign(root, x)));
        return (activated){value, fabs(x) < OW_ROOT_FLOOR ? 0 : value * (1 - value) / (2 * root)};
    }
    default:
        return x > limit ? (activated){swish(limit, gain * limit, gain).value, 0} : swish(x, gain * x, gain);
    }
}

static activated up_factor(const ow_op *op, const ow_tensor *up, int32_t row, int32_t col) {
    if (!ow_ref_present(up))
        return (activated){1, 0};
    const double x = ow_ref_get(up, row, col);
    if (op->attributes.glu.activation != OW_CLAMPED_SILU)
        return (activated){x, 1};
    return fabs(x) > OW_GLU_LIMIT ? (activated){1 + copysign(OW_GLU_LIMIT, x), 0} : (activated){1 + x, 1};
}

void ow_ref_glu(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_GLU_Y], *gate = &op->operand[OW_GLU_GATE], *up = &op->operand[OW_GLU_UP];
    for (int32_t row = 0; row < y->rows; row++) {
        for (int32_t col = 0; col < y->cols; col++) {
            activated active = activate(op, ow_ref_get(gate, row, col));
            ow_ref_set(y, row, col, active.value * up_factor(op, up, row, col).value);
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
            activated up = up_factor(op, &operand[OW_GLU_BACK_UP], row, col);
            activated active = activate(op, gate);
            ow_ref_set(&operand[OW_GLU_BACK_DGATE], row, col, dy * up.value * active.slope);
            if (ow_ref_present(&operand[OW_GLU_BACK_DUP]))
                ow_ref_set(&operand[OW_GLU_BACK_DUP], row, col, dy * active.value * up.slope);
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
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];                        // [R,C]
    const ow_tensor *factors = &op->operand[OW_FACTORS];                                              // [R,1] or [1,1]
    const ow_tensor *bias = &op->operand[OW_SCALE_BIAS], *residual = &op->operand[OW_SCALE_RESIDUAL]; // [1,C] and [R,C]
    for (int32_t row = 0; row < x->rows; row++) {
        double factor = ow_ref_present(factors) ? ow_ref_get_stored(factors, factors->rows == 1 ? 0 : row, 0) : 1;
        for (int32_t col = 0; col < x->cols; col++) {
            double sum = factor * ow_ref_get(x, row, col);
            sum += ow_ref_present(bias) ? ow_ref_get_stored(bias, 0, col) : 0;
            sum += ow_ref_present(residual) ? ow_ref_get(residual, row, col) : 0;
            ow_ref_put(y, row, col, op->attributes.scale * sum, ow_op_adds(op, OW_OUTPUT));
        }
    }
}

void ow_ref_row_dot(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *x = &op->operand[OW_INPUT], *other = &op->operand[OW_ROW_DOT_OTHER]; // [R,C]
    for (int32_t row = 0; row < x->rows; row++) {
        double sum = 0;
        for (int32_t col = 0; col < x->cols; col++)
            sum += ow_ref_get(x, row, col) * ow_ref_get(other, row, col);
        ow_ref_put(&op->operand[OW_OUTPUT], row, 0, op->attributes.scale * sum, ow_op_adds(op, OW_OUTPUT));
    }
}
