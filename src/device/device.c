#include "device/device.h"

#include "base/text.h"
#include "device/executor.h"

#include <stdlib.h>

ow_status ow_device_open(const char *name, int threads, ow_device **device, ow_error *error) {
    if (name && ow_starts_with(name, "cuda"))
        return ow_refuse(error, "--device %s: this build has no CUDA back end; use --device cpu", name);
    if (name && strcmp(name, "cpu") != 0)
        return ow_refuse(error, "--device %s: no such device; use --device cpu", name);
    const char *isa = getenv("ONEWAY_ISA");
    ow_executor *executor;
    if (isa && strcmp(isa, "ref") == 0)
        OW_TRY(ow_ref_executor_open(&executor, error));
    else
        OW_TRY(ow_cpu_executor_open(isa && *isa ? isa : NULL, threads, &executor, error));
    return ow_host_device_open(executor, device, error);
}
