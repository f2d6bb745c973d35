// The CUDA device. The driver and cuBLASLt are loaded when it is opened, so the program runs without them.
#pragma once

#include "device/device.h"

extern const bool ow_built_with_cuda;

// True if the machine has an NVIDIA GPU, whether or not it can be used.
bool ow_cuda_card_exists(void);

// Refuses, with the reason and the fix, in a build without CUDA, or where the driver, a library or the card is missing
// or too old.
ow_status ow_cuda_device_open(int index, ow_device **device, ow_error *error);
