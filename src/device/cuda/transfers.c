// Transfers. Pinned memory is copied to and from directly. Files and other host memory pass through a queue's few
// pinned chunks, so that the disk works on one chunk while the bus carries another.
#include "device/cuda/state.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "device/transfer.h"

enum { CHUNKS = 2, CHUNK_BYTES = 4 << 20, STAGING_BYTES = CHUNKS * CHUNK_BYTES + OW_GATHER_WINDOW };

bool ow_cuda_open_staging(ow_cuda *cuda, ow_cuda_queue *queue) {
    queue->staging = cuda->device.allocate(&cuda->device, OW_PINNED_MEMORY, STAGING_BYTES);
    bool ok = queue->staging && OW_DRIVER(cuda, cuStreamCreate, &queue->host_stream, CU_STREAM_NON_BLOCKING);
    for (ow_cuda_job *job = queue->jobs; ok && job < queue->jobs + OW_CUDA_JOBS; job++) {
        job->owner = cuda;
        job->window = queue->staging + (size_t)CHUNKS * CHUNK_BYTES;
        ok = OW_DRIVER(cuda, cuEventCreate, &job->ready, CU_EVENT_DISABLE_TIMING) &&
             OW_DRIVER(cuda, cuEventCreate, &job->done, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
    }
    return ok;
}

void ow_cuda_close_staging(ow_cuda *cuda, ow_cuda_queue *queue) {
    for (const ow_cuda_job *job = queue->jobs; job < queue->jobs + OW_CUDA_JOBS && job->ready; job++) {
        cuda->api.cuEventDestroy(job->ready);
        if (job->done)
            cuda->api.cuEventDestroy(job->done);
    }
    if (queue->host_stream)
        cuda->api.cuStreamDestroy(queue->host_stream);
    if (queue->staging)
        cuda->device.release(&cuda->device, OW_PINNED_MEMORY, queue->staging, STAGING_BYTES);
}

// Runs on the driver's thread, and may not call the driver.
static void CUDA_CB do_host_side(void *argument) {
    const ow_cuda_job *job = argument;
    ow_error error;
    if (!atomic_load(&job->owner->skipping) && ow_transfer_on_host(&job->transfer, job->window, &error) != OW_OK)
        ow_cuda_fail(job->owner, "%s", error.message);
}

// The job whose chunk was used CHUNKS jobs ago is the one to wait for. An event that was never recorded has happened.
static ow_cuda_job *next_job(ow_cuda *cuda, ow_cuda_queue *queue, CUstream filler, char **chunk) {
    const uint64_t number = queue->job_count++;
    ow_cuda_job *job = &queue->jobs[number % OW_CUDA_JOBS];
    OW_DRIVER(cuda, cuEventSynchronize, job->done);
    OW_DRIVER(cuda, cuStreamWaitEvent, filler, queue->jobs[(number + OW_CUDA_JOBS - CHUNKS) % OW_CUDA_JOBS].done, 0);
    *chunk = queue->staging + number % CHUNKS * CHUNK_BYTES;
    return job;
}

static void hand_over(ow_cuda *cuda, CUevent event, CUstream from, CUstream to) {
    OW_DRIVER(cuda, cuEventRecord, event, from);
    OW_DRIVER(cuda, cuStreamWaitEvent, to, event, 0);
}

// The host's side of the bytes [done, done + bytes) of a transfer.
static ow_transfer part_of(const ow_transfer *whole, size_t done, size_t bytes) {
    ow_transfer part = *whole;
    if (whole->kind == OW_GATHER) {
        part.rows += done / whole->bytes;
        part.row_count = (int32_t)(bytes / whole->bytes);
        return part;
    }
    part.offset += done;
    part.bytes = bytes;
    part.from = whole->kind == OW_FROM_HOST ? (const char *)whole->from + done : NULL;
    part.to = whole->kind == OW_TO_HOST ? (char *)whole->to + done : NULL;
    return part;
}

static void stage_inward(ow_cuda *cuda, ow_cuda_queue *queue, const ow_transfer *transfer) {
    const bool gathers = transfer->kind == OW_GATHER;
    const size_t total = gathers ? transfer->bytes * (size_t)transfer->row_count : transfer->bytes;
    const size_t most = gathers ? CHUNK_BYTES / transfer->bytes * transfer->bytes : CHUNK_BYTES;
    for (size_t done = 0; done < total; done += most) {
        const size_t bytes = OW_MIN(total - done, most);
        char *chunk;
        ow_cuda_job *job = next_job(cuda, queue, queue->host_stream, &chunk);
        if (done == 0) // the read must come after all that the queue has waited for
            hand_over(cuda, job->ready, queue->stream, queue->host_stream);
        job->transfer = part_of(transfer, done, bytes);
        job->transfer.to = chunk;
        OW_DRIVER(cuda, cuLaunchHostFunc, queue->host_stream, do_host_side, job);
        hand_over(cuda, job->ready, queue->host_stream, queue->stream);
        OW_DRIVER(cuda, cuMemcpyHtoDAsync, ow_device_address(transfer->to) + done, chunk, bytes, queue->stream);
        OW_DRIVER(cuda, cuEventRecord, job->done, queue->stream);
    }
}

static void stage_outward(ow_cuda *cuda, ow_cuda_queue *queue, const ow_transfer *transfer) {
    for (size_t done = 0; done < transfer->bytes; done += CHUNK_BYTES) {
        const size_t bytes = OW_MIN(transfer->bytes - done, (size_t)CHUNK_BYTES);
        char *chunk;
        ow_cuda_job *job = next_job(cuda, queue, queue->stream, &chunk);
        job->transfer = part_of(transfer, done, bytes);
        job->transfer.from = chunk;
        OW_DRIVER(cuda, cuMemcpyDtoHAsync, chunk, ow_device_address(transfer->from) + done, bytes, queue->stream);
        hand_over(cuda, job->ready, queue->stream, queue->host_stream);
        OW_DRIVER(cuda, cuLaunchHostFunc, queue->host_stream, do_host_side, job);
        OW_DRIVER(cuda, cuEventRecord, job->done, queue->host_stream);
        if (done + bytes == transfer->bytes)
            OW_DRIVER(cuda, cuStreamWaitEvent, queue->stream, job->done, 0);
    }
}

static bool is_pinned(const ow_cuda *cuda, const void *memory) {
    for (int i = 0; i < OW_CUDA_PINNED; i++)
        if ((uintptr_t)memory - (uintptr_t)cuda->pinned[i].start < cuda->pinned[i].bytes)
            return true;
    return false;
}

void ow_cuda_copy(ow_device *device, ow_queue index, const ow_transfer *transfer) {
    ow_cuda *cuda = ow_cuda_enter(device);
    ow_cuda_queue *queue = &cuda->queues[index];
    const CUdeviceptr to = ow_device_address(transfer->to), from = ow_device_address(transfer->from);
    if (atomic_load(&cuda->skipping) || transfer->bytes == 0)
        return;
    queue->busy = true;
    if (transfer->kind == OW_WITHIN_DEVICE)
        OW_DRIVER(cuda, cuMemcpyDtoDAsync, to, from, transfer->bytes, queue->stream);
    else if (transfer->kind == OW_FROM_HOST && is_pinned(cuda, transfer->from))
        OW_DRIVER(cuda, cuMemcpyHtoDAsync, to, transfer->from, transfer->bytes, queue->stream);
    else if (transfer->kind == OW_TO_HOST && is_pinned(cuda, transfer->to))
        OW_DRIVER(cuda, cuMemcpyDtoHAsync, transfer->to, from, transfer->bytes, queue->stream);
    else if (transfer->kind == OW_TO_HOST || transfer->kind == OW_TO_FILE)
        stage_outward(cuda, queue, transfer);
    else
        stage_inward(cuda, queue, transfer);
}
