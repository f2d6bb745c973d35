// The f32 micro-kernel: one tile of C, held in registers from its start value to its last product.
//
// Contract. For i < rows and j < cols, with 1 <= rows <= TILE_ROWS and 1 <= cols <= TILE_COLS:
//     sum = start ? start[i][j] : 0;  if (bias) sum += bias[j];
//     for each span, and each k < depth, in order:  sum = fma(A[i][k], B[k][j], sum);
//     c[i][j] = sum.
// 1. `start` may be `c`. Of those two and of A, only the elements named above are touched.
// 2. B's rows and `bias` are read in whole vectors, so they must be readable up to the next multiple of LANES.
// 3. Nothing needs more alignment than a float's. A span's depth may be 0.
// 4. The lookahead is advanced and prefetched, never read.
#pragma once

#include "base/numbers.h"
#include "device/cpu/kernels/simd.h"

#include <stdbool.h>

// The sums, one row of B and one value of A fill the registers. B streams from the level-2 cache, so tiles are as tall
// as they can be while their rows stay at most two cache lines wide.
#if LANES == 16
#define TILE_ROWS 12
#define TILE_VECTORS 2
#elif REGISTERS == 32
#define TILE_ROWS 6
#define TILE_VECTORS 4
#elif LANES == 8
#define TILE_ROWS 6
#define TILE_VECTORS 2
#else
#define TILE_ROWS 4 // without fused multiply-adds, products need registers too
#define TILE_VECTORS 2
#endif

enum { TILE_COLS = TILE_VECTORS * LANES, LINE_BYTES = 64, LOOKAHEAD_PERIOD = 16 };

// A rectangle of memory that will be needed soon. A tile prefetches `pace` bytes of it for every LOOKAHEAD_PERIOD
// steps of k, so that the misses hide behind arithmetic and never come in a burst.
typedef struct {
    uintptr_t next, row_end; // within the current row
    int64_t row_bytes, stride;
    int64_t rows; // that are left
    int64_t pace; // a multiple of LINE_BYTES
} ow_lookahead;

// Strides are in bytes.
typedef struct {
    const char *a; // A[i][k] is float k of row i; if a_transposed, float i of row k
    int64_t a_stride;
    const char *b;
    int64_t b_stride; // read only if a_transposed: otherwise B is a packed panel, whose rows are TILE_COLS floats
    int64_t depth;
} ow_tile_span;

typedef struct {
    char *c;
    const char *start;
    int64_t c_stride, start_stride;
    const float *bias;
    ow_lookahead *lookahead;
    ow_tile_span spans[2];
    int span_count;
    bool a_transposed;
    bool start_last; // the sum begins at 0, and start[i][j] is added to it at the end; not with a_transposed
} ow_tile;

void OW_ISA_NAME(ow_tile_run)(const ow_tile *tile, int rows, int cols);
