// Parts of a tensor. An absent tensor stays absent, and one that has only a shape yields only a shape.
#pragma once

#include "op/op.h"

static inline ow_tensor subtensor_rows(ow_tensor tensor, int64_t first, int64_t count) {
    if (tensor.data)
        tensor.data = ow_row(&tensor, first);
    tensor.rows = (int32_t)count;
    return tensor;
}

// Not for quantized tensors.
static inline ow_tensor subtensor_cols(ow_tensor tensor, int64_t first, int64_t count) {
    if (tensor.data)
        tensor.data = (char *)tensor.data + ow_row_bytes(tensor.dtype, first);
    if (tensor.cols > 0)
        tensor.cols = (int32_t)count;
    return tensor;
}
