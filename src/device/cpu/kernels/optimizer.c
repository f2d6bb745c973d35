// The gradient's norm and the optimizer's step.
#include "device/cpu/kernels/rows.h"

#include <math.h>

// The norm is summed in double, where no square of a float overflows or vanishes.
typedef double doubles __attribute__((vector_size(4 * LANES)));

typedef struct {
    doubles low, high;
} square_sums;

OW_INLINE void add_squares(square_sums *sums, vec value) {
    typedef double whole __attribute__((vector_size(8 * LANES)));
    union {
        whole all;
        square_sums halves;
    } wide = {__builtin_convertvector(value, whole)};
    sums->low += wide.halves.low * wide.halves.low;
    sums->high += wide.halves.high * wide.halves.high;
}

static double sum_of_squares(const ow_tensor *x, int64_t first, int64_t end) {
    square_sums even = {0}, odd = {0};
    int64_t paired = x->cols - x->cols % (2 * LANES);
    for (int64_t row = first; row < end; row++) {
        const float *values = ow_row(x, row);
        for (int64_t at = 0; at < paired; at += 2L * LANES) {
            add_squares(&even, vec_load(values + at));
            add_squares(&odd, vec_load(values + at + LANES));
        }
        EACH_VECTOR(x->cols - paired, add_squares(&even, vec_load_first(values + paired + at, lanes)));
    }
    doubles all = (even.low + even.high) + (odd.low + odd.high);
    double sum = 0;
    for (int i = 0; i < LANES / 2; i++)
        sum += all[i];
    return sum;
}

// The sums of pieces are added in order. A piece's rows divide OW_CELL_ROWS, so slicing cannot move its edges.
enum { BATCH_PIECES = 512 };

typedef struct {
    int64_t first_row, piece_rows;
    double sums[BATCH_PIECES];
} piece_batch;

static void sum_pieces(const ow_op *op, void *context, int64_t first, int64_t end) {
    piece_batch *batch = context;
    const ow_tensor *x = &op->operand[OW_INPUT];
    for (int64_t piece = first; piece < end; piece++) {
        int64_t row = batch->first_row + piece * batch->piece_rows;
        batch->sums[piece] = sum_of_squares(x, row, OW_MIN(row + batch->piece_rows, x->rows));
    }
}

static void sum_squares(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    (void)workspace;
    const ow_tensor *x = &op->operand[OW_INPUT];
    double total = 0;
    if (ow_op_adds(op, OW_OUTPUT) || op->first_row > 0)
        memcpy(&total, op->operand[OW_OUTPUT].data, sizeof total);
    piece_batch batch;
    batch.piece_rows = OW_CELL_ROWS;
    while (batch.piece_rows > 1 && batch.piece_rows * x->cols > TASK_WORK)
        batch.piece_rows /= 2;
    for (batch.first_row = 0; batch.first_row < x->rows; batch.first_row += BATCH_PIECES * batch.piece_rows) {
        int64_t rows = OW_MIN(x->rows - batch.first_row, BATCH_PIECES * batch.piece_rows);
        int64_t pieces = ow_ceil_div(rows, batch.piece_rows);
        OW_ISA_NAME(ow_each_rows)(cpu, op, pieces, rows * x->cols, sum_pieces, &batch);
        for (int64_t piece = 0; piece < pieces; piece++)
            total += batch.sums[piece];
    }
    memcpy(op->operand[OW_OUTPUT].data, &total, sizeof total);
}

// Each steps `count` values from the start of `row`.
static void step_sgd(const ow_op *op, int64_t row, int64_t count) {
    const ow_attributes with = op->attributes;
    const float *g = ow_row(&op->operand[OW_STEP_G], row);
    float *w = ow_row(&op->operand[OW_STEP_W], row);
    EACH_VECTOR(count, {
        vec weight = vec_load_first(w + at, lanes), gradient = vec_load_first(g + at, lanes) * with.step.gradient_scale;
        gradient = vec_fma(weight, vec_splat(with.step.decay), gradient);
        vec_store_first(w + at, vec_fma(gradient, vec_splat(-with.step.rate), weight), lanes);
    });
}

static void step_adamw(const ow_op *op, int64_t row, int64_t count) {
    const ow_attributes with = op->attributes;
    const float *g = ow_row(&op->operand[OW_STEP_G], row);
    float *w = ow_row(&op->operand[OW_STEP_W], row);
    float *m = ow_row(&op->operand[OW_STEP_M], row), *v = ow_row(&op->operand[OW_STEP_V], row);
    float kept = 1 - with.step.rate * with.step.decay, size = with.step.rate / with.step.correction1;
    vec unbias = vec_splat(1 / sqrtf(with.step.correction2));
    EACH_VECTOR(count, {
        vec gradient = vec_load_first(g + at, lanes) * with.step.gradient_scale, mean = vec_load_first(m + at, lanes);
        mean = vec_fma(gradient - mean, vec_splat(1 - with.step.beta1), mean);
        vec square =
            vec_fma(gradient * (1 - with.step.beta2), gradient, vec_load_first(v + at, lanes) * with.step.beta2);
        vec change = mean * size / vec_fma(vec_sqrt(square), unbias, vec_splat(with.step.epsilon));
        vec_store_first(m + at, mean, lanes);
        vec_store_first(v + at, square, lanes);
        vec_store_first(w + at, vec_load_first(w + at, lanes) * kept - change, lanes);
    });
}

static void step_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    // Rows that lie end to end are stepped as one: an adapter's may be shorter than a vector.
    int64_t together = end - first, cols = op->operand[OW_STEP_W].cols;
    for (int i = OW_STEP_W; i <= OW_STEP_G; i++)
        if (op->operand[i].cols && op->operand[i].stride != (int64_t)float_bytes(cols))
            together = 1;
    for (int64_t row = first; row < end; row += together) {
        if (op->operand[OW_STEP_M].cols)
            step_adamw(op, row, together * cols);
        else
            step_sgd(op, row, together * cols);
    }
}

static void step(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *w = &op->operand[OW_STEP_W];
    OW_ISA_NAME(ow_each_rows)(cpu, op, w->rows, 4 * element_count(w), step_rows, workspace);
}

const ow_cpu_kernel OW_KERNEL(sum_squares) = {sum_squares, NULL};
const ow_cpu_kernel OW_KERNEL(step) = {step, NULL};
