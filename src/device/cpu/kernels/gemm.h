// The matrix product under every linear operation: C[m,n] = start + bias + the sum of the terms, in that order.
//
// In f32 each element of C is one chain of fused multiply-adds, in order of k, that begins with its start value. So
// blocking, threads, and cutting k into several calls that each start from C cannot change a bit. bf16 and
// int8 keep that property for cuts of k, and of n, at multiples of OW_CELL_ROWS.
#pragma once

#include "device/cpu/kernels/kernels.h"

// scale * A[m,k] B[k,n]. The scale is applied to B's values as they are packed.
typedef struct {
    ow_tensor a;       // f32, or bf16 in the first term: [m,k], or [k,m] if a_transposed
    ow_tensor b;       // stored: [k,n], or [n,k] if b_transposed
    bool a_transposed; // never together with b_transposed
    bool b_transposed;
    float scale;
} ow_gemm_term;

typedef struct {
    ow_tensor c;
    ow_tensor start;  // [m,n], which may be C itself; absent for zeros
    const void *bias; // NULL, or n stored values of bias_dtype (f32, f16 or bf16)
    ow_dtype bias_dtype;
    int term_count;
    ow_gemm_term terms[2];
    ow_precision precision; // of terms[0]; terms[1] is an adapter's, and always f32
    bool start_last; // in f32, the start is added to the finished sum. There is one term, of at most OW_CELL_ROWS steps
} ow_gemm;

// Runs on the pool. The workspace suffices for any product with no larger m, n and k; its `data` pointers may be NULL.
void OW_ISA_NAME(ow_gemm_run)(const ow_cpu *cpu, const ow_gemm *gemm, void *workspace);
size_t OW_ISA_NAME(ow_gemm_workspace_bytes)(const ow_cpu *cpu, const ow_gemm *gemm);

// The same where A must be packed: it is bf16, or the precision is not f32. Only ow_gemm_run calls these.
void OW_ISA_NAME(ow_low_precision_gemm_run)(const ow_cpu *cpu, const ow_gemm *gemm, void *workspace);
size_t OW_ISA_NAME(ow_low_precision_gemm_workspace_bytes)(const ow_cpu *cpu, const ow_gemm *gemm);

// For decoding: every B is transposed, C may be bf16, and the precision may be raised to f32. Its sums have another
// order.
void OW_ISA_NAME(ow_gemv_run)(const ow_cpu *cpu, const ow_gemm *gemm, void *workspace);
size_t OW_ISA_NAME(ow_gemv_workspace_bytes)(const ow_gemm *gemm);

// ow_row_to_f32, vectorised: values [first, first + count) of one row of a stored tensor.
void OW_ISA_NAME(ow_widen)(const ow_tensor *tensor, int64_t row, int64_t first, int64_t count, float *values);
