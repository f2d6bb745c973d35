// What makes the operands and tolerances of a case.
//
// Inputs are uniform within a known amplitude, 1 unless said otherwise, so a tolerance follows from the sizes alone.
// Rounding errors are taken to be independent: n of them add up to sqrt(n) times one, and each bound below is at least
// six standard deviations. A term that is lost or counted twice is far outside them.
#pragma once

#include "base/numbers.h"
#include "support/op_case.h"

#include <math.h>

static const double f32_step = 0x1p-23, bf16_step = 0x1p-7, int8_step = 1.0 / 127, fp8_step = 0x1p-3,
                    f16_step = 0x1p-10;

// Of an f32 sum of `terms` terms, whose partial sums are about `size`.
static inline double sum_error(double terms, double size) {
    return f32_step * (2 * sqrt(terms) + 4) * size;
}

// Of a sum of `terms` products, each at most `size`. A bf16 factor is off in proportion to itself, and an int8 factor
// in proportion to the largest of its group, which is about twice as much.
static inline double product_error(ow_precision precision, double terms, double size) {
    double factor_error = precision == OW_PRECISION_BF16   ? bf16_step
                          : precision == OW_PRECISION_INT8 ? 2 * int8_step
                          : precision == OW_PRECISION_FP8  ? fp8_step
                          : precision == OW_PRECISION_F16  ? f16_step
                                                           : 0;
    return sum_error(terms, sqrt(terms) * size) + factor_error * sqrt(terms) * size;
}

static inline bool coin(op_case *c) {
    return op_random(c) & 1;
}

static inline bool variant_bit(const op_case *c, int bit) {
    return c->variant >> bit & 1;
}

// Any 18 variants in a row, from a multiple of 6, pair every dtype with every precision.
static inline ow_dtype variant_dtype(const op_case *c) {
    return (ow_dtype)(c->variant % 6);
}

static inline ow_dtype float_dtype(op_case *c) {
    return (ow_dtype)(op_random(c) % (OW_BF16 + 1));
}

static inline ow_precision choose_precision(op_case *c) {
    const ow_precision chosen = (ow_precision)((c->variant + c->variant / 6) % 3);
    return c->op.attributes.precision =
               chosen == OW_PRECISION_INT8 && c->in_place_of_int8 ? c->in_place_of_int8 : chosen;
}

static inline void input(op_case *c, int operand, int32_t rows, int32_t cols, double amplitude) {
    c->op.operand[operand] = op_random_tensor(c, rows, cols, OW_F32, amplitude);
}

static inline void stored(op_case *c, int operand, int32_t rows, int32_t cols, ow_dtype dtype, double amplitude) {
    c->op.operand[operand] = op_random_tensor(c, rows, cols, dtype, amplitude);
    c->stored |= 1U << operand;
}

static inline void output(op_case *c, int operand, int32_t rows, int32_t cols, double error) {
    c->op.operand[operand] = (ow_tensor){.rows = rows, .cols = cols};
    c->tolerance[operand] = (op_tolerance){error, error > 0 ? 2 * f32_step : 0};
}

// An output that is read as well.
static inline void updated(op_case *c, int operand, int32_t rows, int32_t cols, double error) {
    output(c, operand, rows, cols, error);
    input(c, operand, rows, cols, 1);
}

// An output marked "+", which gains `terms` terms.
static inline void summed(op_case *c, int operand, int32_t rows, int32_t cols, double error, double terms, bool add) {
    if (add)
        updated(c, operand, rows, cols, error + sum_error(terms, 1));
    else
        output(c, operand, rows, cols, error);
    c->op.add |= add ? 1U << operand : 0;
}

// Gets the rows and the shape's columns; one that works on keys gets the rows of those instead of columns.
typedef void op_maker(op_case *c, int32_t rows, int32_t cols);

// op_mixing.c
int32_t op_rows_of_kind(const op_case *c, ow_row_kind kind);
op_maker op_join, op_split, op_modulate, op_route, op_route_back, op_dispatch, op_combine, op_columns, op_convolve,
    op_index, op_repeat, op_convolve_back, op_delta, op_delta_back;
