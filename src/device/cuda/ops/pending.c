// Temporary: each attention back end deletes its line here, and the last one deletes this file.
#include "device/cuda/launch.h"

static const char *missing(const ow_cuda *cuda, const ow_op *op) {
    (void)cuda, (void)op;
    return "it is not built";
}

const ow_cuda_operation ow_cuda_cudnn_attention = {.refusal = missing};
