// The CUDA device. The driver and cuBLASLt are loaded when it is opened, so the program runs without them.
#pragma once

#include "base/system.h"
#include "device/device.h"

extern const bool ow_built_with_cuda;

// How many GPUs the driver shows; 0 if it does not start.
int ow_cuda_card_count(void);

// True if the machine has an NVIDIA GPU, whether or not it can be used. A container or a virtual machine may show its
// card to the driver alone.
static inline bool ow_cuda_card_exists(void) {
    return ow_nvidia_card_present() || ow_cuda_card_count() > 0;
}

// Refuses, with the reason and the fix, in a build without CUDA, or where the driver, a library or the card is missing
// or too old.
ow_status ow_cuda_device_open(int index, ow_device **device, ow_error *error);
