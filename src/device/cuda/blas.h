// One call of cuBLASLt, on operands that it can read as they are.
#pragma once

#include "device/cuda/launch.h"

enum { OW_BLAS_ALIGNMENT = 16, OW_BLAS_WORKSPACE = 4 << 20 };

// The stride of a matrix's densest form that is aligned.
static inline int64_t ow_blas_stride(ow_dtype dtype, int64_t cols) {
    return ((int64_t)ow_row_bytes(dtype, cols) + OW_BLAS_ALIGNMENT - 1) / OW_BLAS_ALIGNMENT * OW_BLAS_ALIGNMENT;
}

// A and B are both f32 or both bf16, no size is 0, and every address and stride is a multiple of OW_BLAS_ALIGNMENT.
void ow_blas_multiply(ow_cuda *cuda, const ow_cuda_product *product, void *workspace);
