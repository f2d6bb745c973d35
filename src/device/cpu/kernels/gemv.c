// The product for decoding, whose few rows cannot pay for packing: each stored weight is read once, as it lies.
//
// Each element is a dot product. Within a chunk of k each lane sums its own values in order; then the lanes are added
// up, and then the chunks. That order is the same for any number of rows. A lone row takes its weights straight from
// memory. More rows share them from a widened copy in the first-level cache.
//
// The factors are f32, whatever the precision, but for bf16 on AVX-512's own instructions for it. There a lane holds a
// pair of them, which halves the arithmetic.
#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/panel.h"
#include "device/cpu/kernels/rows.h"
#include "device/cpu/kernels/stored_blocks.h"
#include "device/cpu/low_precision/low_precision.h"
#include "op/subtensor.h"

enum {
    CHUNK = 1024,
    BAND = 64,                      // rows of A at a time; a chunk of them stays in the second-level cache
    STRIP = 64,                     // columns of C at a time
    FOUR = 4,                       // rows of B that are multiplied together
    TILE = REGISTERS == 32 ? 6 : 3, // and rows of A
    LINE = 64,
    TASKS_PER_THREAD = 4,
    LEAST_TASK = 32 << 10, // multiply-adds
    LONG_TASK = 4 << 20,   // likewise: long enough to hide the wait for its first weights, which nothing has prefetched
};

typedef float quad __attribute__((vector_size(16)));

typedef struct {
    ow_gemm gemm; // of one band. Each A is f32, or bf16 if it goes in pairs, and is padded with zeros to whole vectors
    int64_t task_cols;
} band_job;

// Element i is the sum of the lanes of sums[i].
OW_INLINE quad sum_lanes_of_four(const vec sums[FOUR]) {
    const vec low = SHUFFLE_QUADS(sums[0], sums[1], 0, 4, 1, 5) + SHUFFLE_QUADS(sums[0], sums[1], 2, 6, 3, 7);
    const vec high = SHUFFLE_QUADS(sums[2], sums[3], 0, 4, 1, 5) + SHUFFLE_QUADS(sums[2], sums[3], 2, 6, 3, 7);
    const vec all = SHUFFLE_QUADS(low, high, 0, 1, 4, 5) + SHUFFLE_QUADS(low, high, 2, 3, 6, 7);
    quad parts[LANES / 4];
    memcpy(parts, &all, sizeof parts);
    for (int i = 1; i < LANES / 4; i++)
        parts[0] += parts[i];
    return parts[0];
}

OW_INLINE void add_four(float *to, const vec sums[FOUR], float scale) {
    quad total;
    memcpy(&total, to, sizeof total);
    total += sum_lanes_of_four(sums) * scale;
    memcpy(to, &total, sizeof total);
}

// Past the end of a matrix that is no address of ours, which a prefetch does not mind but pointer arithmetic would.
OW_INLINE void prefetch(const void *from, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)offset)); // NOLINT(performance-no-int-to-ptr)
}

// ---- Pairs ----

// The processor is asked at run time, so the compiler is not told of these instructions.
#ifdef OW_HAS_AVX512_BF16
static bool goes_in_pairs(const ow_cpu *cpu, const ow_gemm *gemm) {
    return gemm->precision == OW_PRECISION_BF16 && cpu->bf16 == &ow_bf16_8x32_avx512_bf16;
}

OW_INLINE bool has_pairs(const ow_gemm_term *term) {
    return term->a.dtype == OW_BF16;
}

OW_INLINE vec round_to_pairs(vec first, vec second) {
    __asm__ volatile("vcvtne2ps2bf16 %0, %1, %0" : "+v"(first) : "v"(second));
    return first;
}

OW_INLINE vec add_products(bool pairs, vec weights, vec values, vec sum) {
    if (!pairs)
        return vec_fma_in_place(weights, values, sum);
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(values));
    return sum;
}
#else
#define goes_in_pairs(cpu, gemm) false
#define has_pairs(term) false
#define round_to_pairs(first, second) (first)
#define add_products(pairs, weights, values, sum) ((void)(pairs), vec_fma_in_place(weights, values, sum))
#endif

// ---- One row ----

#if defined(__AVX512F__)
// A vector holds all 16 values that a block's codes can stand for, so one permutation looks them up. The scale comes
// from a table, since converting it takes the units that permute. For q8_0, and on AVX2, the table is slower.
OW_INLINE vec q4_0_levels(const uint8_t *unit) {
    uint16_t scale;
    memcpy(&scale, unit, sizeof scale);
    return ow_f16_values[scale] * (vec){-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
}

OW_INLINE vec q4_0_lanes(const uint8_t *unit, int first) {
    return _mm512_permutexvar_ps((__m512i)(stored_bytes(unit + 2) >> (first / 4)), q4_0_levels(unit));
}

// The levels are there twice, since this permutation heeds a fifth bit.
OW_INLINE vec q4_0_pairs(const uint8_t *unit) {
    const __m512i bytes = _mm512_cvtepu8_epi16(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(unit + 2))));
    const vec levels = q4_0_levels(unit);
    return (vec)_mm512_permutexvar_epi16(_mm512_mask_srli_epi16(bytes, 0xffff0000, bytes, 4),
                                         (__m512i)round_to_pairs(levels, levels));
}
#else
// A high half is left where it is, 16 times too large.
OW_INLINE vec q4_0_lanes(const uint8_t *unit, int first) {
    const ivec codes = stored_bytes(unit + 2 + first % 16) & (first < 16 ? 0x0f : 0xf0);
    const vec scale = splat_f16(unit);
    return vec_fma(first < 16 ? scale : scale * 0x1p-4F, __builtin_convertvector(codes, vec), scale * -8);
}

#define q4_0_pairs(unit) ((vec){0})
#endif

// The values that ow_widen gives, but for the sign of a zero.
OW_INLINE void stored_unit(ow_dtype dtype, const uint8_t *unit, vec values[UNIT / LANES]) {
    UNROLLED
    for (int i = 0; i < UNIT; i += LANES)
        values[i / LANES] = dtype == OW_Q8_0
                                ? splat_f16(unit) * __builtin_convertvector(stored_bytes(unit + 2 + i), vec)
                            : dtype == OW_Q4_0 ? q4_0_lanes(unit, i)
                                               : stored_floats(dtype, (const char *)unit, i);
}

OW_INLINE vec stored_pairs(ow_dtype dtype, const uint8_t *unit) {
    vec values[UNIT / LANES];
    if (dtype == OW_BF16) {
        memcpy(values, unit, sizeof *values);
        return values[0];
    }
    stored_unit(dtype, unit, values);
    return dtype == OW_Q4_0 ? q4_0_pairs(unit) : round_to_pairs(values[0], values[1]);
}

OW_INLINE vec add_unit(bool pairs, ow_dtype dtype, const uint8_t *unit, const float *a, vec sum) {
    vec values[UNIT / LANES];
    if (pairs)
        return add_products(true, stored_pairs(dtype, unit), vec_load(a), sum);
    stored_unit(dtype, unit, values);
    UNROLLED
    for (int64_t v = 0; v < UNIT / LANES; v++)
        sum = vec_fma(values[v], vec_load(a + v * LANES), sum);
    return sum;
}

OW_INLINE void multiply_row_as(bool pairs, ow_dtype dtype, const ow_gemm_term *term, int64_t first, int64_t count,
                               float *totals) {
    const int64_t unit_bytes = ow_has_blocks(dtype) ? ow_shape_of_block(dtype).bytes : UNIT * 2;
    const int64_t stride = term->b.stride, depth = term->b.cols,
                  lead = OW_MAX(FOUR, ow_ceil_div(8192, FOUR * stride) * FOUR) * stride;
    for (int64_t col = 0; col < count; col += FOUR) {
        const uint8_t *unit = ow_row(&term->b, first + col), *later = unit;
        const float *a = term->a.data;
        for (int64_t k = 0; k < depth;) {
            vec sums[FOUR] = {{0}};
            for (const int64_t end = OW_MIN(k + CHUNK, depth); k < end;
                 k += UNIT, unit += unit_bytes, later += FOUR * unit_bytes) {
                UNROLLED
                for (int64_t byte = 0; byte < FOUR * unit_bytes;
                     byte += LINE) // later rows, in the order in which they lie
                    prefetch(later, lead + byte);
                UNROLLED
                for (int i = 0; i < FOUR; i++)
                    sums[i] = add_unit(pairs, dtype, unit + i * stride, a + (k >> pairs), sums[i]);
            }
            add_four(totals + col, sums, term->scale);
        }
    }
}

// False if the shape or the dtype has no such code.
OW_INLINE bool multiply_row(bool pairs, const ow_gemm_term *term, int64_t first, int64_t count, float *totals) {
    if (term->a.rows != 1 || count % FOUR != 0 || term->b.cols % UNIT != 0)
        return false;
    if (term->b.dtype == OW_BF16)
        multiply_row_as(pairs, OW_BF16, term, first, count, totals);
    else if (term->b.dtype == OW_F16)
        multiply_row_as(pairs, OW_F16, term, first, count, totals);
    else if (term->b.dtype == OW_Q8_0)
        multiply_row_as(pairs, OW_Q8_0, term, first, count, totals);
    else if (term->b.dtype == OW_Q4_0)
        multiply_row_as(pairs, OW_Q4_0, term, first, count, totals);
    else
        return false;
    return true;
}

// ---- Several rows ----

typedef float widened_rows[FOUR][CHUNK + 16]; // padded, so that the rows fall into different cache sets

// `depth` counts lanes' values, so a pair counts once.
OW_INLINE void multiply_tile(bool pairs, int rows, const ow_gemm_term *term, const float *a, widened_rows b,
                             int64_t depth, float *totals) {
    const int64_t stride = term->a.stride / (int64_t)sizeof(float);
    vec sums[TILE][FOUR];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < FOUR; i++)
            sums[row][i] = (vec){0};
    }
#pragma GCC unroll 1
    for (int64_t k = 0; k < depth; k += LANES) {
        vec values[TILE];
        UNROLLED
        for (int row = 0; row < rows; row++)
            values[row] = vec_load(a + row * stride + k);
        UNROLLED
        for (int i = 0; i < FOUR; i++) {
            const vec weights = vec_load(b[i] + k);
            UNROLLED
            for (int row = 0; row < rows; row++)
                sums[row][i] = add_products(pairs, weights, values[row], sums[row][i]);
        }
    }
    UNROLLED
    for (int64_t row = 0; row < rows; row++)
        add_four(totals + row * STRIP, sums[row], term->scale);
}

// Its loop needs every register, so none may be held for a caller's values.
static __attribute__((noinline)) void multiply_whole_tile(const ow_gemm_term *term, const float *a, widened_rows b,
                                                          int64_t depth, float *totals) {
    if (has_pairs(term))
        multiply_tile(true, TILE, term, a, b, depth, totals);
    else
        multiply_tile(false, TILE, term, a, b, depth, totals);
}

OW_INLINE void widen_row(bool pairs, const ow_tensor *b, int64_t row, int64_t k, int64_t depth, float *to) {
    const int64_t last = (depth - 1) / (LANES << pairs) * (LANES << pairs);
    if (pairs && b->dtype == OW_BF16) {
        vec_store(to + last / 2, (vec){0});
        memcpy(to, (const char *)ow_row(b, row) + byte_of(b, k), (size_t)depth * sizeof(uint16_t));
        return;
    }
    if (pairs && b->dtype == OW_Q4_0) {
        const uint8_t *unit = (const uint8_t *)ow_row(b, row) + byte_of(b, k);
        for (int64_t at = 0; at < depth; at += UNIT, unit += ow_shape_of_block(OW_Q4_0).bytes)
            vec_store(to + at / 2, q4_0_pairs(unit));
        return;
    }
    memset(to + last, 0, sizeof(vec) << pairs);
    OW_ISA_NAME(ow_widen)(b, row, k, depth, to);
    for (int64_t at = 0; pairs && at < depth; at += 2L * LANES)
        vec_store(to + at / 2, round_to_pairs(vec_load(to + at), vec_load(to + at + LANES)));
}

OW_INLINE void widen_four(bool pairs, const ow_tensor *b, int64_t first, int64_t count, int64_t k, int64_t depth,
                          widened_rows to) {
    const int64_t start = byte_of(b, k), end = byte_of(b, k + depth);
    for (int64_t i = 0; i < FOUR; i++) {
        const int64_t row = first + OW_MIN(i, count - 1);
        for (int64_t byte = start; byte < end + LINE; byte += LINE)
            prefetch(ow_row(b, row), 2L * FOUR * b->stride + byte);
        widen_row(pairs, b, row, k, depth, to[i]);
    }
}

OW_INLINE void multiply_rows(bool pairs, const ow_gemm_term *term, int64_t first, int64_t count, float *totals) {
    _Alignas(LINE) widened_rows b;
    for (int64_t k = 0; k < term->b.cols; k += CHUNK) {
        const int64_t depth = OW_MIN(CHUNK, term->b.cols - k), lanes = (depth + pairs) >> pairs;
        for (int64_t col = 0; col < count; col += FOUR) {
            widen_four(pairs, &term->b, first + col, count - col, k, depth, b);
            for (int64_t row = 0, rows; row < term->a.rows; row += rows) {
                const int64_t left = term->a.rows - row;
                const float *a = float_at(&term->a, row, k >> pairs);
                rows = left >= TILE && left != TILE + 1 ? TILE : OW_MIN(left, 2); // one alone keeps too few sums going
                if (rows == TILE)
                    multiply_whole_tile(term, a, b, lanes, totals + row * STRIP + col);
                else if (rows == 2)
                    multiply_tile(pairs, 2, term, a, b, lanes, totals + row * STRIP + col);
                else
                    multiply_tile(pairs, 1, term, a, b, lanes, totals + row * STRIP + col);
            }
        }
    }
}

// ---- Tasks ----

OW_INLINE void add_term(bool pairs, const ow_gemm_term *term, int64_t first, int64_t count, float *totals) {
    if (!multiply_row(pairs, term, first, count, totals))
        multiply_rows(pairs, term, first, count, totals);
}

static void run_strip(const ow_gemm *gemm, int64_t first, int64_t count) {
    _Alignas(LINE) float totals[BAND][STRIP], bias[STRIP] = {0};
    if (gemm->bias)
        OW_ISA_NAME(ow_widen)
    (&(ow_tensor){(void *)gemm->bias, 0, 1, gemm->c.cols, gemm->bias_dtype}, 0, first, count, bias);
    for (int64_t row = 0; row < gemm->c.rows; row++) {
        memcpy(totals[row], bias, sizeof bias);
        if (gemm->start.data)
            floats_add(totals[row], float_at(&gemm->start, row, first), count);
    }
    for (const ow_gemm_term *term = gemm->terms; term < gemm->terms + gemm->term_count; term++) {
        if (has_pairs(term))
            add_term(true, term, first, count, totals[0]);
        else
            add_term(false, term, first, count, totals[0]);
    }
    for (int64_t row = 0; row < gemm->c.rows; row++)
        view_copy(view_at(&gemm->c, row, first), view_of_floats(totals[row]), count);
}

static void run_task(void *context, int64_t index, int worker) {
    const band_job *job = context;
    const int64_t end = OW_MIN((index + 1) * job->task_cols, job->gemm.c.cols);
    (void)worker;
    for (int64_t first = index * job->task_cols; first < end; first += STRIP)
        run_strip(&job->gemm, first, OW_MIN(STRIP, end - first));
}

static int64_t band_stride(const ow_tensor *a) {
    return (int64_t)float_bytes(padded_floats(a->cols) | 16);
}

// Replaces A by a copy of some of its rows, and returns the copy's end.
static char *copy_band(ow_tensor *a, ow_dtype dtype, int64_t first, int64_t rows, char *to) {
    const ow_tensor copy = {to, band_stride(a), (int32_t)rows, a->cols, dtype};
    const size_t used = ow_row_bytes(dtype, a->cols);
    for (int64_t row = 0; row < rows; row++) {
        memset((char *)ow_row(&copy, row) + used, 0, (size_t)copy.stride - used);
        view_copy(view_at(&copy, row, 0), view_at(a, first + row, 0), a->cols);
    }
    *a = copy;
    return to + copy.rows * copy.stride;
}

static int64_t task_count(int64_t work, int64_t threads) {
    const int64_t each = OW_MIN(ow_ceil_div(work, LONG_TASK * threads), TASKS_PER_THREAD);
    return OW_MAX(OW_MIN(work / LEAST_TASK, each * threads), 1);
}

void OW_ISA_NAME(ow_gemv_run)(const ow_cpu *cpu, const ow_gemm *gemm, void *workspace) {
    for (int64_t row = 0; row < gemm->c.rows && gemm->c.cols > 0; row += BAND) {
        const int64_t rows = OW_MIN(BAND, gemm->c.rows - row), work = rows * gemm->c.cols * gemm->terms[0].b.cols;
        const int64_t tasks = task_count(work, ow_pool_size(cpu->pool));
        band_job job = {*gemm, round_up(ow_ceil_div(gemm->c.cols, tasks), 8)};
        job.gemm.c = subtensor_rows(gemm->c, row, rows);
        job.gemm.start = subtensor_rows(gemm->start, row, rows);
        char *room = workspace;
        for (ow_gemm_term *term = job.gemm.terms; term < job.gemm.terms + gemm->term_count; term++)
            room = copy_band(&term->a, term == job.gemm.terms && goes_in_pairs(cpu, gemm) ? OW_BF16 : OW_F32, row, rows,
                             room);
        ow_pool_run(cpu->pool, ow_ceil_div(gemm->c.cols, job.task_cols), run_task, &job);
    }
}

size_t OW_ISA_NAME(ow_gemv_workspace_bytes)(const ow_gemm *gemm) {
    return (size_t)(OW_MIN(BAND, gemm->c.rows) * (band_stride(&gemm->terms[0].a) + band_stride(&gemm->terms[1].a)));
}
