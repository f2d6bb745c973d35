// The functions of NVIDIA's driver that the device calls.
#pragma once

#include "base/error.h"

#include <cuda.h>

// Where cuda.h renames a function, as cuMemAlloc to cuMemAlloc_v2, both the member and the symbol follow it.
// clang-format off
#define OW_DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) \
    X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemsetD8Async) \
    X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuStreamCreate) X(cuStreamDestroy) \
    X(cuStreamWaitEvent) X(cuStreamQuery) X(cuStreamSynchronize) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) \
    X(cuEventQuery) X(cuEventSynchronize) X(cuEventElapsedTime) X(cuLaunchHostFunc) X(cuModuleLoadData) \
    X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernel) X(cuDeviceGetUuid)
// clang-format on

#define OW_FUNCTION_MEMBER(name) __typeof__(name) *(name);
#define OW_QUOTED(name) #name
// For a table of ow_symbol, over a structure `api` of such members.
#define OW_FUNCTION_SYMBOL(name) {OW_QUOTED(name), (void *)&api->name},

typedef struct {
    OW_DRIVER_FUNCTIONS(OW_FUNCTION_MEMBER)
} ow_driver;

// Loads and initialises it. Refuses one that is missing or too old, with the fix.
ow_status ow_driver_load(ow_driver *api, ow_error *error);
const char *ow_driver_describe(const ow_driver *api, CUresult result);
