// What the kernels on either side of one execution of a cuDNN graph are launched with.
#pragma once

#include "device/cuda/cudnn_graph.h"
#include "device/cuda/kernels/rows.h"

typedef struct {
    ow_cudnn_shape shape;
    const ow_segment *segments; // those of this execution, in device memory
    int32_t segment_count;
    int32_t first_row, rows; // of the pack, that they cover
    int32_t staged_rows;     // rows, and zeros after them
    // The operand behind each of the matrices and the statistics, and whether cuDNN reads it.
    ow_tensor operands[OW_CUDNN_STATISTICS + 1];
    bool is_input[OW_CUDNN_STATISTICS + 1];
    void *buffers[OW_CUDNN_BUFFERS];
} ow_cudnn_arguments;
