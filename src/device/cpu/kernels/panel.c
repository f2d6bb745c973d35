#include "device/cpu/kernels/panel.h"

#include <stdbool.h>

typedef vec step_sums[STEP_ROWS][PANEL_VECTORS];

// `vectors` and one of A's two strides are constants wherever this is inlined.
OW_INLINE void multiply_step(step_sums sums, const panel_product *product, const float *a, int64_t next_row,
                             int64_t next_term, int vectors) {
    UNROLLED
    for (int row = 0; row < STEP_ROWS; row++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[row][v] = (vec){0};
    }
    const float *b = product->b;
    int64_t b_stride = product->b_stride;
    // Unrolled by the compiler: written out, the terms make GCC shuffle the sums between registers.
#pragma GCC unroll 4
    for (int64_t left = product->depth; left > 0; left--, a += next_term, b += b_stride) {
        vec columns[PANEL_VECTORS];
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            columns[v] = vec_load(b + v * LANES);
        UNROLLED
        for (int row = 0; row < STEP_ROWS; row++) {
            vec factor = vec_splat(a[row * next_row]);
            UNROLLED
            for (int v = 0; v < vectors; v++)
                sums[row][v] = vec_fma(factor, columns[v], sums[row][v]);
#if defined(OW_ISA_neon)
            if (row % 4 == 3) // GCC would load all of the factors first, and push sums out of their registers
                __asm__ volatile("" ::: "memory");
#endif
        }
    }
}

OW_INLINE void multiply(panel_product product, bool add, int vectors) {
    for (int64_t first = 0; first < product.rows; first += STEP_ROWS) {
        step_sums sums;
        multiply_step(sums, &product, product.a + first * product.a_stride, product.a_stride, 1, vectors);
        UNROLLED
        for (int row = 0; row < STEP_ROWS; row++, product.c += product.c_stride) {
            UNROLLED
            for (int64_t v = 0; v < vectors; v++)
                vec_store(product.c + v * LANES, add ? vec_load(product.c + v * LANES) + sums[row][v] : sums[row][v]);
        }
    }
}

OW_INLINE void accumulate(panel_product product, const float *kept, int vectors) {
    for (int64_t first = 0; first < product.rows; first += STEP_ROWS) {
        step_sums sums;
        multiply_step(sums, &product, product.a + first, 1, product.a_stride, vectors);
        UNROLLED
        for (int row = 0; row < STEP_ROWS; row++, product.c += product.c_stride) {
            UNROLLED
            for (int64_t v = 0; v < vectors; v++) {
                vec old = vec_load(product.c + v * LANES);
                vec_store(product.c + v * LANES,
                          kept ? vec_fma(old, vec_load(kept + v * LANES), sums[row][v]) : old + sums[row][v]);
            }
        }
    }
}

void OW_ISA_NAME(ow_panel_multiply)(const panel_product *product) {
    if (product->vectors == 3)
        multiply(*product, false, 3);
    else if (product->vectors == 2)
        multiply(*product, false, 2);
    else
        multiply(*product, false, 1);
}

void OW_ISA_NAME(ow_panel_add)(const panel_product *product) {
    if (product->vectors == 3)
        multiply(*product, true, 3);
    else if (product->vectors == 2)
        multiply(*product, true, 2);
    else
        multiply(*product, true, 1);
}

void OW_ISA_NAME(ow_panel_accumulate)(const panel_product *product, const float *kept) {
    if (product->vectors == 3)
        accumulate(*product, kept, 3);
    else if (product->vectors == 2)
        accumulate(*product, kept, 2);
    else
        accumulate(*product, kept, 1);
}
