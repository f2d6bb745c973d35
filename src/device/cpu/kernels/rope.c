// Rotary position embeddings: the table of angles, and the turn.
#include "device/cpu/kernels/rows.h"
#include "op/addressing.h"

typedef double doubles __attribute__((vector_size(8 * LANES)));

// Computed in double, so that the results are the nearest floats, or next to them, for angles up to 2^29.
static void cosine_and_sine(vec angle, vec *cosine, vec *sine) {
    // pi / 2 in two parts. The first has 24 bits, so its product with the quarter turns is exact.
    const double quarter_high = 0x1.921fb6p0, quarter_low = -4.37113900018624283e-8, rounder = 0x1.8p52;
    doubles wide = __builtin_convertvector(angle, doubles);
    doubles quarters = (wide * 0.63661977236758134308 + rounder) - rounder;
    doubles rest = (wide - quarters * quarter_high) - quarters * quarter_low, square = rest * rest;
    doubles even = (doubles){0} + 1, odd = even; // Taylor's series, from their last terms
#pragma GCC unroll 6
    for (int power = 12; power > 0; power -= 2) {
        even = 1 - even * square * (1.0 / (power * (power - 1)));
        odd = 1 - odd * square * (1.0 / (power * (power + 1)));
    }
    vec rest_cosine = __builtin_convertvector(even, vec), rest_sine = __builtin_convertvector(odd * rest, vec);
    uvec quadrant = (uvec) __builtin_convertvector(quarters, ivec);
    ivec swapped = (quadrant & 1) != 0;
    *cosine = (vec)((uvec)vec_select(swapped, rest_sine, rest_cosine) ^ ((quadrant + 1) & 2) << 30);
    *sine = (vec)((uvec)vec_select(swapped, rest_cosine, rest_sine) ^ (quadrant & 2) << 30);
}

static void table_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    int64_t half = op->operand[OW_ROPE_TABLE_FREQUENCIES].cols;
    for (int64_t row = first; row < end; row++) {
        const float *frequencies =
            ow_row(&op->operand[OW_ROPE_TABLE_FREQUENCIES], ow_frequencies_row(op, op->pack, row));
        float *table = ow_row(&op->operand[OW_ROPE_TABLE_TABLE], row), position = (float)op->pack->positions[row];
        const float scale = ow_rope_table_scale(op, op->pack, row);
        EACH_VECTOR(half, {
            vec cosine, sine;
            cosine_and_sine(vec_load_first(frequencies + at, lanes) * position, &cosine, &sine);
            vec_store_first(table + at, cosine * scale, lanes);
            vec_store_first(table + half + at, sine * scale, lanes);
        });
    }
}

static void rope_table(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *table = &op->operand[OW_ROPE_TABLE_TABLE];
    OW_ISA_NAME(ow_each_rows)(cpu, op, table->rows, 4 * element_count(table), table_rows, workspace);
}

OW_INLINE void turn_head(row_view y, row_view x, const float *table, int64_t half, float direction) {
    EACH_VECTOR(half, {
        vec cosine = vec_load_first(table + at, lanes), sine = vec_load_first(table + half + at, lanes) * direction;
        vec low = view_load(x, at, lanes), high = view_load(x, half + at, lanes);
        view_store(y, at, low * cosine - high * sine, lanes);
        view_store(y, half + at, high * cosine + low * sine, lanes);
    });
}

static void turn_neighbours(row_view y, row_view x, const float *table, int64_t half, float direction) {
    for (int64_t i = 0; i < half; i++) {
        const float cosine = table[i], sine = table[half + i] * direction, low = view_get(x, 2 * i),
                    high = view_get(x, 2 * i + 1);
        view_set(y, 2 * i, low * cosine - high * sine);
        view_set(y, 2 * i + 1, high * cosine + low * sine);
    }
}

static void rope_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    int64_t size = op->attributes.rope.head_size, turned = op->operand[OW_ROPE_TABLE].cols;
    int64_t cols = op->operand[OW_ROPE_X].cols;
    float direction = op->attributes.rope.inverse ? -1 : 1;
    for (int64_t row = first; row < end; row++) {
        const float *table = ow_row(&op->operand[OW_ROPE_TABLE], row);
        for (int64_t column = 0; column < cols; column += size) {
            const row_view x = view_at(&op->operand[OW_ROPE_X], row, column),
                           y = view_at(&op->operand[OW_ROPE_Y], row, column);
            if (op->attributes.rope.neighbours)
                turn_neighbours(y, x, table, turned / 2, direction);
            else
                turn_head(y, x, table, turned / 2, direction);
            if (turned < size && y.data != x.data)
                view_copy(view_from(y, turned), view_from(x, turned), size - turned);
        }
    }
}

static void rope(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_ROPE_X];
    OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, element_count(x), rope_rows, workspace);
}

const ow_cpu_kernel OW_KERNEL(rope_table) = {rope_table, NULL};
const ow_cpu_kernel OW_KERNEL(rope) = {rope, NULL};
