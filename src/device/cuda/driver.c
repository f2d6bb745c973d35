#include "device/cuda/driver.h"

#include "base/library.h"
#include "base/numbers.h"

#include <stdlib.h>

const char *ow_driver_describe(const ow_driver *api, CUresult result) {
    const char *text = NULL;
    return api->cuGetErrorString(result, &text) == CUDA_SUCCESS && text ? text : "an unknown error";
}

ow_status ow_driver_load(ow_driver *api, ow_error *error) {
    enum { MAJOR = CUDA_VERSION / 1000 };
    const ow_symbol symbols[] = {OW_DRIVER_FUNCTIONS(OW_FUNCTION_SYMBOL)};
    if (ow_library_load(OW_POSIX_OR_WINDOWS("libcuda.so.1", "nvcuda.dll"), symbols, OW_COUNT(symbols), error) != OW_OK)
        return ow_refuse(error, "cannot load the NVIDIA driver (%s); install one for CUDA %d or later", error->message,
                         MAJOR);
    int version = 0;
    if (api->cuDriverGetVersion(&version) != CUDA_SUCCESS || version / 1000 < MAJOR)
        return ow_refuse(error,
                         "the NVIDIA driver is for CUDA %d.%d, and this oneway was built for %d; update the "
                         "driver, or build with an older toolkit",
                         version / 1000, version % 1000 / 10, MAJOR);
    const CUresult result = api->cuInit(0);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"); // which nvidia-smi does not heed
    if (visible && (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_INVALID_DEVICE))
        return ow_refuse(error, "CUDA_VISIBLE_DEVICES='%s' leaves the driver no GPU; correct or unset it", visible);
    if (result != CUDA_SUCCESS)
        return ow_refuse(error, "the NVIDIA driver does not start: %s; see what nvidia-smi says",
                         ow_driver_describe(api, result));
    return OW_OK;
}
