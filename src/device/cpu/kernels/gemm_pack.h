// Packing: a block of a term's B, widened and scaled, in the order in which tiles read it.
#pragma once

#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/gemm_tile.h"

typedef struct {
    int64_t first, count;
} ow_gemm_range;

// Writes scale * B[steps, cols] as panels of TILE_COLS columns, `panel_floats` apart. A panel is steps.count rows of
// TILE_COLS floats. The last vector is padded with zeros; vectors wholly past the last column are left alone.
void OW_ISA_NAME(ow_gemm_pack)(const ow_gemm_term *term, ow_gemm_range steps, ow_gemm_range cols, float *panels,
                               int64_t panel_floats);
