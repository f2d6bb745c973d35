// The embedded kernels, and the packs that they read.
#include "device/cuda/state.h"

#include "base/numbers.h"

#include <stdarg.h>
#include <stdio.h>

void ow_cuda_fail(ow_cuda *cuda, const char *format, ...) {
    ow_error error;
    va_list values;
    va_start(values, format);
    vsnprintf(error.message, sizeof error.message, format, values);
    va_end(values);
    ow_monitor_enter(cuda->monitor);
    if (cuda->status == OW_OK) {
        cuda->status = OW_FAILED;
        cuda->failure = error;
    }
    atomic_store(&cuda->skipping, true);
    ow_monitor_leave(cuda->monitor);
}

bool ow_cuda_check(ow_cuda *cuda, CUresult result, const char *call) {
    if (result != CUDA_SUCCESS)
        ow_cuda_fail(cuda, "the GPU failed in %s: %s", call, ow_driver_describe(&cuda->api, result));
    return result == CUDA_SUCCESS;
}

const ow_cuda_card *ow_cuda_card_of(const ow_cuda *cuda) {
    return &cuda->card;
}

void *ow_cuda_compute_stream(const ow_cuda *cuda) {
    return cuda->queues[OW_COMPUTE].stream;
}

// Large enough that a product with one cell fills a card, and small enough that a matrix has two.
int32_t ow_cuda_cell_rows(int32_t rows) {
    int32_t cell = OW_CELL_ROWS;
    while (cell < 8 * OW_CELL_ROWS && 4 * cell <= rows)
        cell *= 2;
    return cell;
}

// ---- Kernels ----

bool ow_cuda_load_modules(ow_cuda *cuda) {
    CUresult result = CUDA_SUCCESS;
    for (int i = 0; result == CUDA_SUCCESS && i < OW_CUDA_MODULES && ow_cuda_images[i]; i++)
        result = cuda->api.cuModuleLoadData(&cuda->modules[i], ow_cuda_images[i]);
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        ow_cuda_fail(cuda, "this oneway has no kernels for the GPU (%s); build it with -DONEWAY_CUDA_ARCHITECTURES=%d",
                     cuda->description, cuda->card.capability);
    return ow_cuda_check(cuda, result, "cuModuleLoadData");
}

void ow_cuda_unload_modules(ow_cuda *cuda) {
    for (int i = 0; i < OW_CUDA_MODULES && cuda->modules[i]; i++)
        cuda->api.cuModuleUnload(cuda->modules[i]);
}

// NULL, with a failure kept, if there is none of that name.
static CUfunction find_kernel(ow_cuda *cuda, const char *name, size_t shared_bytes) {
    int index = 0;
    while (index < OW_CUDA_KERNELS && cuda->kernels[index].name && strcmp(cuda->kernels[index].name, name) != 0)
        index++;
    bool found = index < OW_CUDA_KERNELS && cuda->kernels[index].name;
    for (int i = 0; !found && index < OW_CUDA_KERNELS && i < OW_CUDA_MODULES && cuda->modules[i]; i++) {
        const CUresult result = cuda->api.cuModuleGetFunction(&cuda->kernels[index].function, cuda->modules[i], name);
        found = result != CUDA_ERROR_NOT_FOUND && ow_cuda_check(cuda, result, "cuModuleGetFunction");
    }
    if (!found) {
        ow_cuda_fail(cuda, "the kernel %s was not built for this GPU", name);
        return NULL;
    }
    cuda->kernels[index].name = name;
    if (shared_bytes > OW_MAX(cuda->kernels[index].shared_bytes, 48 * OW_KIB)) { // more must be asked for
        OW_DRIVER(cuda, cuFuncSetAttribute, cuda->kernels[index].function,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shared_bytes);
        cuda->kernels[index].shared_bytes = shared_bytes;
    }
    return cuda->kernels[index].function;
}

void ow_cuda_launch(ow_cuda *cuda, const char *kernel, ow_cuda_grid grid, const void *arguments) {
    CUfunction function = grid.blocks[0] > 0 ? find_kernel(cuda, kernel, grid.shared_bytes) : NULL;
    void *parameters[] = {(void *)arguments};
    if (function)
        ow_cuda_check(cuda,
                      cuda->api.cuLaunchKernel(function, (unsigned)grid.blocks[0], (unsigned)OW_MAX(grid.blocks[1], 1),
                                               (unsigned)OW_MAX(grid.blocks[2], 1), (unsigned)grid.threads, 1, 1,
                                               (unsigned)grid.shared_bytes, ow_cuda_compute_stream(cuda), parameters,
                                               NULL),
                      kernel);
}

// ---- Packs: in device memory, each is its tokens, positions, records, segments and targets, end to end ----

static size_t bytes_of_arrays(int64_t rows, int64_t segments, int64_t targets) {
    return 3 * (size_t)rows * sizeof(int32_t) + (size_t)segments * sizeof(ow_segment) +
           (size_t)targets * sizeof(ow_target);
}

size_t ow_cuda_pack_bytes(const ow_device *device, const ow_pack_bounds *bounds) {
    (void)device;
    return bytes_of_arrays(bounds->rows, bounds->segments, bounds->targets);
}

// Packs are asked for in order, so the cursor seldom has far to go.
static ow_pack twin_of(ow_cuda *cuda, int64_t index) {
    if (index < cuda->cursor_pack)
        cuda->cursor_offset = (size_t)(cuda->cursor_pack = 0);
    for (; cuda->cursor_pack < index; cuda->cursor_pack++) {
        const ow_pack *passed = &cuda->packs[cuda->cursor_pack];
        cuda->cursor_offset += bytes_of_arrays(passed->rows, passed->segment_count, passed->target_count);
    }
    ow_pack twin = cuda->packs[index];
    twin.tokens = (const int32_t *)(cuda->packs_memory + cuda->cursor_offset);
    twin.positions = twin.tokens + twin.rows;
    twin.records = twin.positions + twin.rows;
    twin.segments = (const ow_segment *)(twin.records + twin.rows);
    twin.targets = (const ow_target *)(twin.segments + twin.segment_count);
    return twin;
}

ow_pack ow_cuda_pack(ow_cuda *cuda, const ow_op *op) {
    return twin_of(cuda, op->pack - cuda->packs);
}

static void send(ow_device *device, const void *to, const void *from, int32_t count, size_t size) {
    if (from)
        ow_cuda_copy(device, OW_COMPUTE, &(ow_transfer){OW_FROM_HOST, (void *)to, from, .bytes = (size_t)count * size});
}

void ow_cuda_load_packs(ow_device *device, const ow_pack *packs, int32_t count, void *memory) {
    ow_cuda *cuda = (ow_cuda *)device;
    cuda->packs = packs;
    cuda->packs_memory = memory;
    cuda->cursor_offset = (size_t)(cuda->cursor_pack = 0);
    for (const ow_pack *pack = packs; pack < packs + count; pack++) {
        const ow_pack twin = twin_of(cuda, pack - packs);
        send(device, twin.tokens, pack->tokens, pack->rows, sizeof(int32_t));
        send(device, twin.positions, pack->positions, pack->rows, sizeof(int32_t));
        send(device, twin.records, pack->records, pack->rows, sizeof(int32_t));
        send(device, twin.segments, pack->segments, pack->segment_count, sizeof(ow_segment));
        send(device, twin.targets, pack->targets, pack->target_count, sizeof(ow_target));
    }
}
