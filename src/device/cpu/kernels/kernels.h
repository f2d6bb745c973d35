// The kernel of each operation, as this instruction set's compilation defines it.
#pragma once

#include "device/cpu/cpu.h"
#include "device/cpu/kernels/simd.h"

#define OW_KERNEL(name) OW_ISA_NAME(ow_kernel_##name)

extern const ow_cpu_kernel OW_KERNEL(embed), OW_KERNEL(embed_back), OW_KERNEL(rmsnorm), OW_KERNEL(rmsnorm_back),
    OW_KERNEL(linear), OW_KERNEL(linear_back), OW_KERNEL(weight_grad), OW_KERNEL(bias_grad), OW_KERNEL(rope_table),
    OW_KERNEL(rope), OW_KERNEL(glu), OW_KERNEL(glu_back), OW_KERNEL(attention), OW_KERNEL(attention_back),
    OW_KERNEL(cache_write), OW_KERNEL(select), OW_KERNEL(select_back), OW_KERNEL(dropout), OW_KERNEL(scale_rows),
    OW_KERNEL(head), OW_KERNEL(head_grad), OW_KERNEL(sum_squares), OW_KERNEL(step), OW_KERNEL(sink),
    OW_KERNEL(sink_grad), OW_KERNEL(convolve), OW_KERNEL(convolve_back), OW_KERNEL(delta), OW_KERNEL(delta_back),
    OW_KERNEL(route), OW_KERNEL(route_back), OW_KERNEL(dispatch), OW_KERNEL(combine), OW_KERNEL(columns),
    OW_KERNEL(row_dot), OW_KERNEL(join), OW_KERNEL(split), OW_KERNEL(modulate), OW_KERNEL(sample);
extern const ow_cpu_kernel OW_KERNEL(index), OW_KERNEL(repeat);
