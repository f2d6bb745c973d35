// The CUDA device's state, shared by the files of this folder.
//
// Each of the device's queues is a stream, and the caller's thread enqueues on all of them. Nothing waits for the whole
// device but `finish`. The host's share of a transfer runs as a host function, on a thread of the driver's.
#pragma once

#include "base/thread.h"
#include "device/cuda/driver.h"
#include "device/cuda/launch.h"

#include <stdatomic.h>

enum {
    OW_CUDA_EVENTS = 1024, // for each queue; the caller runs no further ahead than these
    OW_CUDA_STALLS = 256,
    OW_CUDA_JOBS = 256,
    OW_CUDA_MODULES = 32,
    OW_CUDA_KERNELS = 256,
    OW_CUDA_PINNED = 8,
};

// One chunk of a transfer that passes through pinned memory.
typedef struct {
    ow_cuda *owner;
    ow_transfer transfer; // the host's side
    char *window;
    CUevent ready, done; // the chunk is full; the chunk is empty again
} ow_cuda_job;

typedef struct {
    CUstream stream;
    CUevent events[OW_CUDA_EVENTS]; // ticket n is at n % OW_CUDA_EVENTS
    uint64_t tickets;
    bool busy; // something was enqueued after the last ticket

    CUstream host_stream; // reads and writes files, beside the copies on `stream`
    char *staging;
    ow_cuda_job jobs[OW_CUDA_JOBS];
    uint64_t job_count;
} ow_cuda_queue;

struct ow_cuda {
    ow_device device;
    ow_driver api;
    ow_cuda_card card;
    char description[160];
    CUdevice handle;
    CUcontext context;

    ow_cuda_queue queues[OW_QUEUE_COUNT];
    CUevent stalls[OW_CUDA_STALLS][2]; // timed, before and after a wait of the compute queue
    uint64_t stalls_begun, stalls_counted;
    double stall_seconds;

    struct {
        char *start;
        size_t bytes;
    } pinned[OW_CUDA_PINNED];

    CUmodule modules[OW_CUDA_MODULES];
    struct {
        const char *name;
        CUfunction function;
        size_t shared_bytes; // that it has been allowed
    } kernels[OW_CUDA_KERNELS];
    struct ow_blas *blas;
    struct ow_cudnn *cudnn; // NULL until an operation asks for it

    const ow_pack *packs;
    char *packs_memory;
    int64_t cursor_pack; // the pack whose arrays start at cursor_offset
    size_t cursor_offset;

    atomic_bool skipping;
    ow_monitor *monitor; // guards the next two, which host functions set too
    ow_status status;
    ow_error failure;
};

// Every entry into the device begins with this. The driver acts on the thread's current context, and since the last
// call another device, or the program around the library, may have made its own current.
static inline ow_cuda *ow_cuda_enter(const ow_device *device) {
    ow_cuda *cuda = (ow_cuda *)device;
    if (cuda->context)
        cuda->api.cuCtxSetCurrent(cuda->context);
    return cuda;
}

// Calls the driver, keeps a failure, and is true on success.
#define OW_DRIVER(cuda, function, ...) ow_cuda_check(cuda, (cuda)->api.function(__VA_ARGS__), #function)
bool ow_cuda_check(ow_cuda *cuda, CUresult result, const char *call);

static inline CUdeviceptr ow_device_address(const void *pointer) {
    return (CUdeviceptr)(uintptr_t)pointer;
}

// queues.c
bool ow_cuda_open_queues(ow_cuda *cuda);
void ow_cuda_close_queues(ow_cuda *cuda);
// transfers.c
bool ow_cuda_open_staging(ow_cuda *cuda, ow_cuda_queue *queue);
void ow_cuda_close_staging(ow_cuda *cuda, ow_cuda_queue *queue);
void ow_cuda_copy(ow_device *device, ow_queue index, const ow_transfer *transfer);
// launch.c
bool ow_cuda_load_modules(ow_cuda *cuda);
void ow_cuda_unload_modules(ow_cuda *cuda);
size_t ow_cuda_pack_bytes(const ow_device *device, const ow_pack_bounds *bounds);
void ow_cuda_load_packs(ow_device *device, const ow_pack *packs, int32_t count, void *memory);
// blas.c
ow_status ow_blas_open(ow_cuda *cuda, ow_error *error);
void ow_blas_close(ow_cuda *cuda);
// nccl.c
ow_status ow_nccl_open(ow_device *device, const char *library, ow_error *error);
// ops/cudnn_cache.c
void ow_cudnn_close(ow_cuda *cuda);

// The embedded kernels: a fat binary for each file in kernels/, and NULL after the last. The build writes this.
extern const void *const ow_cuda_images[];
