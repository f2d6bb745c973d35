// Stands in for this folder in a build without CUDA.
#include "device/cuda.h"

const bool ow_built_with_cuda = false;

int ow_cuda_card_count(void) {
    return 0;
}

ow_status ow_cuda_device_open(int index, ow_device **device, ow_error *error) {
    (void)index, (void)device;
    return ow_refuse(error,
                     "this oneway was built without CUDA; install the CUDA toolkit, with nvcc, and build it again");
}
