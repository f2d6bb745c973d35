// One chunk of the gated delta rule.
#include "device/cpu/kernels/delta.h"
#include "device/cpu/kernels/gemm.h"

// A decay below this becomes 0, before its products become subnormal and slow.
#define FAINT 0x1p-50F

// Of the panel that starts `left` columns before the end. Four vectors go as two and two, since one alone is slow.
static int next_vectors(int64_t left) {
    return left == 4L * LANES ? 2 : (int)OW_MIN(left / LANES, PANEL_VECTORS);
}

static panel_product panel_at(matrix c, matrix a, matrix b, product_size size, int64_t col) {
    return (panel_product){c.data + col, a.data,     b.data + col,
                           c.stride,     a.stride,   b.stride,
                           size.rows,    size.depth, next_vectors(size.cols - col)};
}

void OW_ISA_NAME(ow_small_multiply)(matrix c, matrix a, matrix b, product_size size, bool add) {
    for (int64_t col = 0; col < size.cols && !(add && size.depth == 0);) {
        const panel_product panel = panel_at(c, a, b, size, col);
        (add ? OW_ISA_NAME(ow_panel_add) : OW_ISA_NAME(ow_panel_multiply))(&panel);
        col += (int64_t)panel.vectors * LANES;
    }
}

void OW_ISA_NAME(ow_small_accumulate)(matrix c, matrix a, matrix b, product_size size, float kept) {
    float factors[PANEL];
    for (int i = 0; i < PANEL; i++)
        factors[i] = kept;
    for (int64_t col = 0; col < size.cols && !(kept == 1 && size.depth == 0);) {
        const panel_product panel = panel_at(c, a, b, size, col);
        OW_ISA_NAME(ow_panel_accumulate)(&panel, kept == 1 ? NULL : factors);
        col += (int64_t)panel.vectors * LANES;
    }
}

void OW_ISA_NAME(ow_small_transpose)(matrix to, matrix from, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t col = 0; col < cols; col += LANES) {
            vec square[LANES];
            UNROLLED
            for (int i = 0; i < LANES; i++)
                square[i] = vec_load(row_of(from, row + i) + col);
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                vec_store(row_of(to, col + i) + row, square[i]);
        }
    }
}

void OW_ISA_NAME(ow_chunk_open)(chunk *c, const ow_op *op, room *from) {
    c->op = op;
    c->in = ow_delta_inputs_of(op);
    c->key_cols = round_up(c->in.key_size, GRAIN);
    c->value_cols = round_up(c->in.value_size, GRAIN);
    c->mask = take_matrix(from, 2L * CHUNK, CHUNK);
    c->mix = take_matrix(from, 2L * CHUNK, CHUNK);
    c->units = take_matrix(from, 2L * CHUNK, c->key_cols);
    c->keys_transposed = take_matrix(from, c->key_cols, CHUNK);
    c->recalled = take_matrix(from, 2L * CHUNK, c->value_cols);
    c->written = take_matrix(from, CHUNK, c->value_cols);
}

void OW_ISA_NAME(ow_chunk_choose_head)(chunk *c, const ow_segment *segment, int32_t head) {
    float a_log;
    OW_ISA_NAME(ow_widen)(&c->in.a_log, 0, head, 1, &a_log);
    c->segment = segment;
    c->head = head;
    c->rate = expf(a_log);
}

// A head's rows lie far apart, where the hardware does not foresee them.
OW_INLINE void prefetch_row(const chunk *c, int64_t row) {
    const float *qkv = ow_row(&c->in.qkv, row), *query = qkv + ow_delta_query_col(&c->in, c->head);
    const float *key = qkv + ow_delta_key_col(&c->in, c->head), *value = qkv + ow_delta_value_col(&c->in, c->head);
    for (int64_t col = 0; col < c->in.key_size; col += 16) {
        __builtin_prefetch(key + col, 0, 2);
        if (c->stacked > c->rows)
            __builtin_prefetch(query + col, 0, 2);
    }
    for (int64_t col = 0; col < c->in.value_size; col += 16)
        __builtin_prefetch(value + col, 0, 2);
}

// Each row of D is the row above times its own decay, with a 1 on the diagonal.
static void load_gates(chunk *c) {
    float from_start = 1;
    for (int64_t i = 0; i < c->rows; i++) {
        const bool real = i < c->count;
        if (real)
            prefetch_row(c, c->first_row + i);
        c->beta[i] = real ? ow_sigmoid(*float_at(&c->in.b, c->first_row + i, c->head)) : 0;
        c->log_decay[i] = real ? ow_delta_log_decay(c->rate, *float_at(&c->in.a, c->first_row + i, c->head)) : 0;
        const float decay = expf(c->log_decay[i]);
        from_start = from_start * decay < FAINT ? 0 : from_start * decay;
        c->reach[i] = -from_start;
        c->reach[c->rows + i] = from_start;
        for (int64_t j = 0; j < c->rows; j += LANES) {
            vec below = i > 0 ? vec_load(row_of(c->mask, c->rows + i - 1) + j) * decay : (vec){0};
            below = vec_select(below < FAINT, (vec){0}, below);
            vec_store(row_of(c->mask, i) + j, -below);
            vec_store(row_of(c->mask, c->rows + i) + j,
                      vec_select(vec_lane_numbers() == (int32_t)(i - j), vec_splat(1), below));
        }
    }
}

// The keys or the queries, into the rows of `units` from `first` on.
static void load_units(chunk *c, int64_t first, int32_t col) {
    for (int64_t i = 0; i < c->count; i++) {
        const float *raw = float_at(&c->in.qkv, c->first_row + i, col);
        c->inverse_length[first + i] = 1 / sqrtf(floats_dot(raw, raw, c->in.key_size) + OW_DELTA_EPSILON);
        load_padded(row_of(c->units, first + i), raw, c->inverse_length[first + i], c->in.key_size, c->key_cols);
    }
    clear_matrix(part_from(c->units, first + c->count, 0), c->rows - c->count);
}

void OW_ISA_NAME(ow_chunk_load)(chunk *c, int64_t first, bool with_queries) {
    c->first_row = c->segment->first_row + first;
    c->count = OW_MIN(CHUNK, c->segment->rows - first);
    c->rows = round_up(c->count, GRAIN);
    c->stacked = with_queries ? 2 * c->rows : c->rows;
    load_gates(c);
    load_units(c, 0, ow_delta_key_col(&c->in, c->head));
    if (with_queries)
        load_units(c, c->rows, ow_delta_query_col(&c->in, c->head));
}

void OW_ISA_NAME(ow_chunk_mix)(const chunk *c) {
    OW_ISA_NAME(ow_small_transpose)(c->keys_transposed, c->units, c->rows, c->key_cols);
    OW_ISA_NAME(ow_small_multiply)
    (c->mix, c->units, c->keys_transposed, (product_size){c->stacked, c->rows, c->key_cols}, false);
    for (int64_t i = 0; i < c->stacked; i++)
        for (int64_t j = 0; j < c->rows; j += LANES)
            vec_store(row_of(c->mix, i) + j, vec_load(row_of(c->mix, i) + j) * vec_load(row_of(c->mask, i) + j));
}

// Forward substitution within the step of rows from `first`, whose misses have the terms of all earlier rows.
static void substitute(const chunk *c, matrix misses, int64_t first) {
    const matrix mix = part_from(c->mix, first, first), missed = part_from(misses, first, 0);
    const matrix written = part_from(c->written, first, 0);
    const float *beta = c->beta + first;
    for (int64_t col = 0, cols = c->value_cols; col < cols; col += LANES) {
        vec earlier[STEP_ROWS];
        UNROLLED
        for (int i = 0; i < STEP_ROWS; i++) {
            vec miss = vec_load(row_of(missed, i) + col);
            UNROLLED
            for (int j = 0; j < i; j++)
                miss = vec_fma(vec_splat(row_of(mix, i)[j]), earlier[j], miss);
            earlier[i] = miss * beta[i];
            vec_store(row_of(missed, i) + col, miss);
            vec_store(row_of(written, i) + col, earlier[i]);
        }
    }
}

void OW_ISA_NAME(ow_chunk_solve)(const chunk *c, matrix state, bool fresh, matrix misses) {
    const product_size recall = {c->stacked, c->value_cols, fresh ? 0 : c->key_cols};
    OW_ISA_NAME(ow_small_multiply)(c->recalled, c->units, state, recall, false);
    for (int64_t i = 0; i < c->rows; i++) {
        floats_scale(row_of(misses, i), row_of(c->recalled, i), c->reach[i], c->value_cols);
        if (i < c->count)
            floats_add(row_of(misses, i), float_at(&c->in.qkv, c->first_row + i, ow_delta_value_col(&c->in, c->head)),
                       c->in.value_size);
    }
    for (int64_t first = 0; first < c->rows; first += STEP_ROWS) {
        const product_size earlier = {STEP_ROWS, c->value_cols, first};
        OW_ISA_NAME(ow_small_multiply)
        (part_from(misses, first, 0), part_from(c->mix, first, 0), c->written, earlier, true);
        substitute(c, misses, first);
    }
}

void OW_ISA_NAME(ow_chunk_advance)(const chunk *c, matrix state) {
    const product_size size = {c->key_cols, c->value_cols, c->count};
    for (int64_t j = 0; j < c->count; j++)
        floats_scale(row_of(c->written, j), row_of(c->written, j), decay_to_end(c, j), c->value_cols);
    OW_ISA_NAME(ow_small_accumulate)(state, c->units, c->written, size, whole_decay(c));
}
