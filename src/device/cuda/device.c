// Opens a card, and holds its memory and its table of operations.
#include "device/cuda.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "device/cuda/state.h"
#include "device/link.h"

#include <stdio.h>

const bool ow_built_with_cuda = true;

enum { OLDEST_CAPABILITY = 75 };

// For what the driver takes later: kernels that it loads lazily, their stacks, and the desktop's needs.
#define RESERVE_BYTES (384 * OW_MIB)

static const ow_cuda_operation *operation_of(const ow_op *op) {
    static const ow_cuda_operation *const attention[OW_ATTENTION_COUNT] = {
        [OW_ATTENTION_MATH] = &ow_cuda_math_attention,
        [OW_ATTENTION_FLASH] = &ow_cuda_flash_attention,
        [OW_ATTENTION_CUDNN] = &ow_cuda_cudnn_attention,
    };
    static const ow_cuda_operation *const others[OW_OP_COUNT] = {
        [OW_OP_EMBED] = &ow_cuda_embed,
        [OW_OP_EMBED_BACK] = &ow_cuda_embed_back,
        [OW_OP_RMSNORM] = &ow_cuda_rmsnorm,
        [OW_OP_RMSNORM_BACK] = &ow_cuda_rmsnorm_back,
        [OW_OP_LINEAR] = &ow_cuda_linear,
        [OW_OP_LINEAR_BACK] = &ow_cuda_linear_back,
        [OW_OP_WEIGHT_GRAD] = &ow_cuda_weight_grad,
        [OW_OP_BIAS_GRAD] = &ow_cuda_bias_grad,
        [OW_OP_ROPE_TABLE] = &ow_cuda_rope_table,
        [OW_OP_ROPE] = &ow_cuda_rope,
        [OW_OP_GLU] = &ow_cuda_glu,
        [OW_OP_GLU_BACK] = &ow_cuda_glu_back,
        [OW_OP_SINK] = &ow_cuda_sink,
        [OW_OP_SINK_GRAD] = &ow_cuda_sink_grad,
        [OW_OP_CONVOLVE] = &ow_cuda_convolve,
        [OW_OP_CONVOLVE_BACK] = &ow_cuda_convolve_back,
        [OW_OP_DELTA] = &ow_cuda_delta,
        [OW_OP_DELTA_BACK] = &ow_cuda_delta_back,
        [OW_OP_ROUTE] = &ow_cuda_route,
        [OW_OP_ROUTE_BACK] = &ow_cuda_route_back,
        [OW_OP_DISPATCH] = &ow_cuda_dispatch,
        [OW_OP_COMBINE] = &ow_cuda_combine,
        [OW_OP_JOIN] = &ow_cuda_join,
        [OW_OP_SPLIT] = &ow_cuda_split,
        [OW_OP_MODULATE] = &ow_cuda_modulate,
        [OW_OP_COLUMNS] = &ow_cuda_columns,
        [OW_OP_CACHE_WRITE] = &ow_cuda_cache_write,
        [OW_OP_SELECT] = &ow_cuda_select,
        [OW_OP_SELECT_BACK] = &ow_cuda_select_back,
        [OW_OP_DROPOUT] = &ow_cuda_dropout,
        [OW_OP_SCALE_ROWS] = &ow_cuda_scale_rows,
        [OW_OP_ROW_DOT] = &ow_cuda_row_dot,
        [OW_OP_HEAD] = &ow_cuda_head,
        [OW_OP_HEAD_GRAD] = &ow_cuda_head_grad,
        [OW_OP_SUM_SQUARES] = &ow_cuda_sum_squares,
        [OW_OP_STEP] = &ow_cuda_step,
    };
    return others[op->kind] ? others[op->kind] : attention[op->attributes.attention.backend];
}

static const char *refusal(const ow_device *device, const ow_op *op) {
    const ow_cuda *cuda = ow_cuda_enter(device);
    if (op->attributes.precision == OW_PRECISION_INT8)
        return "int8 products run only on the CPU; --quantize int8 stores weights in 8 bits on any device";
    if (op->attributes.precision == OW_PRECISION_BF16 && device->fastest_float != OW_PRECISION_BF16)
        return "this GPU has no bf16 products, which begin with sm_80";
    return operation_of(op)->refusal ? operation_of(op)->refusal(cuda, op) : NULL;
}

static size_t prepare(ow_device *device, const ow_op *op, const ow_pack_bounds *bounds) {
    ow_cuda *cuda = ow_cuda_enter(device);
    const bool failed = atomic_load(&cuda->skipping); // a graph that did not build would take seconds to fail again
    return operation_of(op)->workspace_bytes && !failed ? operation_of(op)->workspace_bytes(cuda, op, bounds) : 0;
}

static void run(ow_device *device, const ow_op *op, void *workspace) {
    ow_cuda *cuda = ow_cuda_enter(device);
    if (atomic_load(&cuda->skipping))
        return;
    cuda->queues[OW_COMPUTE].busy = true;
    operation_of(op)->run(cuda, op, workspace);
}

static int32_t cell_rows(const ow_device *device, int32_t rows) {
    (void)device;
    return ow_cuda_cell_rows(rows);
}

static uint64_t free_bytes(ow_device *device) {
    size_t available = 0, total = 0;
    ow_cuda_enter(device)->api.cuMemGetInfo(&available, &total);
    return available - OW_MIN(available, RESERVE_BYTES);
}

// Our own pages, registered: exactly as many as asked for, and fit for direct reads.
static void *pin(ow_cuda *cuda, size_t bytes) {
    int slot = 0;
    while (slot < OW_CUDA_PINNED && cuda->pinned[slot].start)
        slot++;
    char *memory = slot < OW_CUDA_PINNED ? ow_pages_alloc(bytes) : NULL;
    if (!memory || cuda->api.cuMemHostRegister(memory, ow_round_up(OW_MAX(bytes, 1), OW_PAGE), 0) != CUDA_SUCCESS) {
        ow_pages_free(memory, bytes);
        return NULL;
    }
    cuda->pinned[slot].bytes = bytes;
    return cuda->pinned[slot].start = memory;
}

static void *allocate(ow_device *device, ow_memory_kind kind, size_t bytes) {
    ow_cuda *cuda = ow_cuda_enter(device);
    CUdeviceptr address;
    if (kind == OW_PINNED_MEMORY)
        return pin(cuda, bytes);
    if (cuda->api.cuMemAlloc(&address, OW_MAX(bytes, 1)) != CUDA_SUCCESS)
        return NULL;
    OW_DRIVER(cuda, cuMemsetD8Async, address, 0, bytes, ow_cuda_compute_stream(cuda));
    OW_DRIVER(cuda, cuStreamSynchronize, ow_cuda_compute_stream(cuda));
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static void release(ow_device *device, ow_memory_kind kind, void *memory, size_t bytes) {
    ow_cuda *cuda = ow_cuda_enter(device);
    if (kind == OW_DEVICE_MEMORY) {
        cuda->api.cuMemFree(ow_device_address(memory));
        return;
    }
    for (int slot = 0; slot < OW_CUDA_PINNED; slot++) {
        if (cuda->pinned[slot].start == memory) {
            cuda->pinned[slot].start = NULL;
            cuda->pinned[slot].bytes = 0;
        }
    }
    cuda->api.cuMemHostUnregister(memory);
    ow_pages_free(memory, bytes);
}

static void close_cuda(ow_device *device) {
    ow_cuda *cuda = ow_cuda_enter(device);
    if (device->link)
        device->link->close(device->link);
    if (cuda->context) {
        ow_cuda_close_queues(cuda);
        ow_cudnn_close(cuda);
        ow_blas_close(cuda);
        ow_cuda_unload_modules(cuda);
        cuda->api.cuDevicePrimaryCtxRelease(cuda->handle);
    }
    ow_monitor_free(cuda->monitor);
    ow_free(cuda);
}

static int attribute(ow_cuda *cuda, CUdevice_attribute which) {
    int value = 0;
    OW_DRIVER(cuda, cuDeviceGetAttribute, &value, which, cuda->handle);
    return value;
}

static ow_status find_card(ow_cuda *cuda, int index, ow_error *error) {
    int count = 0;
    char name[128] = "";
    OW_DRIVER(cuda, cuDeviceGetCount, &count);
    if (index >= count)
        return ow_refuse(error, "there is no GPU number %d: the driver sees %d, counted from 0", index, count);
    OW_DRIVER(cuda, cuDeviceGet, &cuda->handle, index);
    OW_DRIVER(cuda, cuDeviceGetName, name, sizeof name, cuda->handle);
    cuda->card.capability = 10 * attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                            attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    cuda->card.processors = attribute(cuda, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    snprintf(cuda->description, sizeof cuda->description, "%s, sm_%d", name, cuda->card.capability);
    if (cuda->status == OW_OK && cuda->card.capability < OLDEST_CAPABILITY)
        return ow_refuse(error, "the GPU (%s) is older than sm_%d", cuda->description, OLDEST_CAPABILITY);
    return OW_OK;
}

static ow_status start(ow_cuda *cuda, int index, ow_error *error) {
    OW_TRY(ow_driver_load(&cuda->api, error));
    OW_TRY(find_card(cuda, index, error));
    cuda->device.fastest_float = cuda->card.capability >= 80 ? OW_PRECISION_BF16 : OW_PRECISION_F32;
    const bool ok = cuda->status == OW_OK && OW_DRIVER(cuda, cuDevicePrimaryCtxRetain, &cuda->context, cuda->handle) &&
                    OW_DRIVER(cuda, cuCtxSetCurrent, cuda->context) && ow_cuda_open_queues(cuda) &&
                    ow_cuda_load_modules(cuda);
    if (!ok)
        return ow_refuse(error, "%s", cuda->status == OW_OK ? "the driver cannot pin memory" : cuda->failure.message);
    return ow_blas_open(cuda, error);
}

int ow_cuda_card_count(void) {
    ow_driver api;
    ow_error ignored;
    int count = 0;
    return ow_driver_load(&api, &ignored) == OW_OK && api.cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

ow_status ow_cuda_device_open(int index, ow_device **device, ow_error *error) {
    ow_cuda *cuda = ow_alloc(1, sizeof *cuda);
    if (!cuda)
        return ow_out_of_memory(error);
    cuda->device = (ow_device){
        .name = "cuda",
        .detail = cuda->description,
        .free_bytes = free_bytes,
        .allocate = allocate,
        .release = release,
        .cell_rows = cell_rows,
        .refusal = refusal,
        .pack_bytes = ow_cuda_pack_bytes,
        .load_packs = ow_cuda_load_packs,
        .prepare = prepare,
        .run = run,
        .copy = ow_cuda_copy,
        .close = close_cuda,
        .open_link = ow_nccl_open,
    };
    cuda->monitor = ow_monitor_new();
    const ow_status status = cuda->monitor ? start(cuda, index, error) : ow_out_of_memory(error);
    if (status == OW_OK)
        *device = &cuda->device;
    else
        close_cuda(&cuda->device);
    return status;
}
