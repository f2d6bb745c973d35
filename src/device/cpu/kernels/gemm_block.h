// One thread's work on one cache-sized block of an f32 product.
#pragma once

#include "device/cpu/kernels/gemm_pack.h"

// How a block's operands reach the tiles.
typedef enum {
    OW_GEMM_PACK_B,          // B is packed; rows of A are read in place
    OW_GEMM_PACK_B_GATHER_A, // A is transposed, and each strip of it is copied, as many panels will read it
    OW_GEMM_STREAM_A,        // A is transposed and B is thin: A is read once, in place, a few of its rows at a time
    OW_GEMM_STREAM_B,        // A is transposed and thin: B, in f32, is read in that way
} ow_gemm_method;

enum { GEMM_MAX_BLOCK_COLS = 1024, GEMM_MAX_GATHERED_DEPTH = 768 };

// A thread's workspace.
typedef struct {
    float bias[GEMM_MAX_BLOCK_COLS];
    float gathered[GEMM_MAX_GATHERED_DEPTH * TILE_ROWS];
    float panels[]; // for each panel, (steps.count + the appended term's k + 1) * TILE_COLS
} ow_gemm_scratch;

typedef struct {
    ow_gemm_range rows, cols, steps;
} ow_gemm_extent;

typedef struct {
    const ow_gemm *gemm;
    const ow_gemm_term *term;
    const ow_gemm_term *appended; // NULL, or a term that follows in whole; only with OW_GEMM_PACK_B
    ow_gemm_method method;
    bool begins;         // the sums begin here, with start and bias; otherwise they go on from C
    ow_gemm_extent here; // of `term`
    ow_gemm_extent next; // what this thread will do next, to be prefetched; it has no steps if nothing follows
} ow_gemm_block;

static inline int64_t ow_gemm_depth(const ow_gemm_term *term) {
    return term->b_transposed ? term->b.cols : term->b.rows;
}

void OW_ISA_NAME(ow_gemm_block_run)(const ow_gemm_block *block, ow_gemm_scratch *scratch);
