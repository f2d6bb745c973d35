// The CPU executor's parts. The files in kernels/ are compiled once for each vector width (see kernels/simd.h), and
// each compilation yields one ow_cpu_kernels table. low_precision/ adds bf16 and int8 products to them.
#pragma once

#include "device/executor.h"
#include "os/thread.h"

typedef struct ow_cpu ow_cpu;

// One operation's code, with the contract of the same members of ow_executor. A NULL workspace_bytes means none.
typedef struct {
    void (*run)(const ow_cpu *cpu, const ow_op *op, void *workspace);
    size_t (*workspace_bytes)(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds);
} ow_cpu_kernel;

typedef struct {
    const ow_cpu_kernel *op[OW_OP_COUNT];
} ow_cpu_kernels;

// A micro-kernel for bf16 or int8 products; see low_precision/low_precision.h.
typedef struct ow_low_precision_kernel ow_low_precision_kernel;

struct ow_cpu {
    ow_executor executor;
    const ow_cpu_kernels *kernels;
    const ow_low_precision_kernel *bf16, *int8; // NULL where this instruction set has none
    ow_pool *pool;
    size_t level2_bytes; // may steer blocking, but never the order of a sum
};

// Each f16 code's value. It is filled when the program loads.
extern float ow_f16_values[UINT16_MAX + 1];
