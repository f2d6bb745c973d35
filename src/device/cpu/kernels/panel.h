// Small products and transposes in registers, on padded matrices in the cache: under tiled attention and the delta
// rule.
#pragma once

#include "base/numbers.h"
#include "device/cpu/kernels/simd.h"

enum {
    // The micro-kernel holds STEP_ROWS x PANEL_VECTORS sums in registers.
    STEP_ROWS = REGISTERS / 4,
    PANEL_VECTORS = 3,
    PANEL = PANEL_VECTORS * LANES,
};

// For loops over registers. Given a count, clang would unroll by it before inlining has made the bounds known.
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return ow_ceil_div(value, multiple) * multiple;
}

// C[rows,vectors*LANES] = A[rows,depth] B[depth,vectors*LANES]. `rows` is whole steps, and
// `vectors` at most PANEL_VECTORS.
typedef struct {
    float *c;
    const float *a, *b;
    int64_t c_stride, a_stride, b_stride;
    int64_t rows, depth;
    int vectors;
} panel_product;

void OW_ISA_NAME(ow_panel_multiply)(const panel_product *product);
// The same, added to C.
void OW_ISA_NAME(ow_panel_add)(const panel_product *product);
// C = C * kept + A B, where A is stored as [depth,rows]. `kept` has a factor for each lane; NULL stands for ones.
void OW_ISA_NAME(ow_panel_accumulate)(const panel_product *product, const float *kept);

#if LANES == 8
OW_INLINE void transpose(vec rows[LANES]) {
    vec pairs[8], quads[8];
    UNROLLED
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLLED
    for (int i = 0; i < 8; i += 2) {
        int pair = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_shuffle_ps(pairs[pair], pairs[pair + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[pair], pairs[pair + 2], 0xee);
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}
#else
// Interleaves half of `a` with half of `b`.
#define ZIP_4(i) (i), (i) + LANES, (i) + 1, (i) + 1 + LANES
#if LANES == 16
#define ZIP_LANES(i) ZIP_4(i), ZIP_4((i) + 2), ZIP_4((i) + 4), ZIP_4((i) + 6)
#else
#define ZIP_LANES(i) ZIP_4(i)
#endif
#if defined(__clang__)
#define ZIP(a, b, from) __builtin_shufflevector(a, b, ZIP_LANES(from))
#else
#define ZIP(a, b, from) __builtin_shuffle(a, b, (ivec){ZIP_LANES(from)})
#endif

// Each round rotates the bits of (row, lane) by one.
OW_INLINE void transpose(vec rows[LANES]) {
    UNROLLED
    for (int round = 0; round < (LANES == 16 ? 4 : 2); round++) {
        vec zipped[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i += 2) {
            zipped[i] = ZIP(rows[i / 2], rows[(i + LANES) / 2], 0);
            zipped[i + 1] = ZIP(rows[i / 2], rows[(i + LANES) / 2], LANES / 2);
        }
        UNROLLED
        for (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
}
#endif
