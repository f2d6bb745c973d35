#include "device/cpu/kernels/gemm_pack.h"

#include "device/cpu/kernels/stored_vectors.h"

// Values that have no direct path are first widened onto the stack, this many of a row at a time.
enum { STAGE = 2 * OW_GROUP };

// `count` is a multiple of LANES.
OW_INLINE void spread_row(ow_dtype dtype, const char *row, int64_t count, float scale, float *to,
                          int64_t panel_floats) {
    int64_t done = 0;
    for (; done + TILE_COLS <= count; done += TILE_COLS, to += panel_floats) {
#pragma GCC unroll 4
        for (int j = 0; j < TILE_COLS; j += LANES)
            vec_store(to + j, scale * stored_floats(dtype, row, done + j));
    }
    for (; done < count; done += LANES, to += LANES)
        vec_store(to, scale * stored_floats(dtype, row, done));
}

OW_INLINE void spread_rows(ow_dtype dtype, const ow_gemm_term *term, ow_gemm_range steps, ow_gemm_range cols,
                           float *panels, int64_t panel_floats) {
    const char *row = (const char *)ow_row(&term->b, steps.first) + cols.first * (dtype == OW_F32 ? 4 : 2);
    const int64_t stride = term->b.stride;
    const float scale = term->scale;
    for (int64_t k = 0; k < steps.count; k++)
        spread_row(dtype, row + k * stride, cols.count, scale, panels + k * TILE_COLS, panel_floats);
}

static void spread_staged_rows(const ow_gemm_term *term, ow_gemm_range steps, ow_gemm_range cols, float *panels,
                               int64_t panel_floats) {
    _Alignas(LINE_BYTES) float stage[STAGE + LANES];
    for (int64_t k = 0; k < steps.count; k++) {
        for (int64_t done = 0; done < cols.count; done += STAGE) {
            int64_t count = OW_MIN(STAGE, cols.count - done);
            OW_ISA_NAME(ow_widen)(&term->b, steps.first + k, cols.first + done, count, stage);
            vec_store(stage + count, (vec){0});
            spread_row(OW_F32, (const char *)stage, ow_ceil_div(count, LANES) * LANES, term->scale,
                       panels + done / TILE_COLS * panel_floats + k * TILE_COLS, panel_floats);
        }
    }
}

// B is [k,n].
static void pack_rows(const ow_gemm_term *term, ow_gemm_range steps, ow_gemm_range cols, float *panels,
                      int64_t panel_floats) {
    ow_dtype dtype = term->b.dtype;
    ow_gemm_range direct = cols;
    if (dtype > OW_BF16)
        direct.count = 0;
    else if (cols.count % LANES != 0)
        direct.count -= cols.count % TILE_COLS;
    if (dtype == OW_BF16)
        spread_rows(OW_BF16, term, steps, direct, panels, panel_floats);
    else if (dtype == OW_F16)
        spread_rows(OW_F16, term, steps, direct, panels, panel_floats);
    else if (dtype == OW_F32)
        spread_rows(OW_F32, term, steps, direct, panels, panel_floats);
    if (direct.count < cols.count)
        spread_staged_rows(term, steps, (ow_gemm_range){cols.first + direct.count, cols.count - direct.count},
                           panels + direct.count / TILE_COLS * panel_floats, panel_floats);
}

// Turns LANES rows into one vector of each of a panel's rows. Returns how many it has made: a multiple of 4.
static int64_t transpose_f32(const char *from, int64_t stride, int64_t count, float scale, float *to) {
    int64_t done = 0;
    for (; done + 4 <= count; done += 4) {
        vec columns[4];
        stored_columns(from + done * 4, stride, columns);
#pragma GCC unroll 4
        for (int64_t j = 0; j < 4; j++)
            vec_store(to + (done + j) * TILE_COLS, scale * columns[j]);
    }
    return done;
}

// The same, in multiples of 8. Pairs of values are transposed as one word, which halves the shuffles.
static int64_t transpose_bf16(const char *from, int64_t stride, int64_t count, float scale, float *to) {
    int64_t done = 0;
    for (; done + 8 <= count; done += 8) {
        vec pairs[4];
        stored_columns(from + done * 2, stride, pairs);
#pragma GCC unroll 4
        for (int64_t j = 0; j < 4; j++) {
            vec_store(to + (done + 2 * j) * TILE_COLS, scale * (vec)((uvec)pairs[j] << 16));
            vec_store(to + (done + 2 * j + 1) * TILE_COLS, scale * (vec)((uvec)pairs[j] & 0xffff0000U));
        }
    }
    return done;
}

// For any dtype, any number of steps, and up to LANES columns.
static void transpose_staged(const ow_gemm_term *term, ow_gemm_range steps, ow_gemm_range cols, float *to) {
    _Alignas(LINE_BYTES) float stage[LANES][STAGE];
    memset(stage + cols.count, 0, (size_t)(LANES - cols.count) * sizeof stage[0]);
    for (int64_t done = 0; done < steps.count; done += STAGE) {
        int64_t count = OW_MIN(STAGE, steps.count - done);
        for (int64_t j = 0; j < cols.count; j++)
            OW_ISA_NAME(ow_widen)(&term->b, cols.first + j, steps.first + done, count, stage[j]);
        int64_t k = transpose_f32((const char *)stage, sizeof stage[0], count, term->scale, to + done * TILE_COLS);
        for (; k < count; k++)
            for (int j = 0; j < LANES; j++)
                to[(done + k) * TILE_COLS + j] = term->scale * stage[j][k];
    }
}

// B is [n,k].
static void pack_transposed(const ow_gemm_term *term, ow_gemm_range steps, ow_gemm_range cols, float *panels,
                            int64_t panel_floats) {
    const ow_tensor *b = &term->b;
    for (int64_t j = 0; j < cols.count; j += LANES) {
        ow_gemm_range lanes = {cols.first + j, OW_MIN(LANES, cols.count - j)};
        const char *from = ow_row(b, lanes.first);
        float *to = panels + j / TILE_COLS * panel_floats + j % TILE_COLS;
        int64_t done = 0;
        if (lanes.count == LANES && b->dtype == OW_BF16)
            done = transpose_bf16(from + steps.first * 2, b->stride, steps.count, term->scale, to);
        else if (lanes.count == LANES && b->dtype == OW_F32)
            done = transpose_f32(from + steps.first * 4, b->stride, steps.count, term->scale, to);
        if (done < steps.count)
            transpose_staged(term, (ow_gemm_range){steps.first + done, steps.count - done}, lanes,
                             to + done * TILE_COLS);
    }
}

void OW_ISA_NAME(ow_gemm_pack)(const ow_gemm_term *term, ow_gemm_range steps, ow_gemm_range cols, float *panels,
                               int64_t panel_floats) {
    if (steps.count > 0)
        (term->b_transposed ? pack_transposed : pack_rows)(term, steps, cols, panels, panel_floats);
}
