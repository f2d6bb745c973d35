// Quick measurements of this machine, for a plan's estimate of time. Each takes a fraction of a second.
#pragma once

#include "device/device.h"

// The speed of a product with a bf16 matrix.
ow_status ow_measure_products(ow_device *device, ow_precision precision, double *flops_per_second, ow_error *error);
// The speeds, in bytes per second, of copies between pinned memory and the device.
ow_status ow_measure_bus(ow_device *device, double *up, double *down, ow_error *error);
// The speed of reading a file, within its first `size` bytes. The caller has made it bypass the page cache.
ow_status ow_measure_reading(ow_file *file, uint64_t size, double *bytes_per_second, ow_error *error);
