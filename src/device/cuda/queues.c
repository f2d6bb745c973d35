// The device's streams, and the events that order them.
#include "device/cuda/state.h"

#include "base/system.h"

static ow_event record(ow_device *device, ow_queue index) {
    ow_cuda *cuda = ow_cuda_enter(device);
    ow_cuda_queue *queue = &cuda->queues[index];
    if (queue->busy) {
        CUevent event = queue->events[++queue->tickets % OW_CUDA_EVENTS];
        OW_DRIVER(cuda, cuEventSynchronize, event); // so any ticket that has lost its event has happened
        OW_DRIVER(cuda, cuEventRecord, event, queue->stream);
        queue->busy = false;
    }
    return (ow_event){index, queue->tickets};
}

static bool happened(ow_device *device, ow_event event) {
    ow_cuda *cuda = ow_cuda_enter(device);
    const ow_cuda_queue *queue = &cuda->queues[event.queue];
    return event.ticket == 0 || event.ticket + OW_CUDA_EVENTS <= queue->tickets ||
           cuda->api.cuEventQuery(queue->events[event.ticket % OW_CUDA_EVENTS]) != CUDA_ERROR_NOT_READY;
}

static void count_oldest_stall(ow_cuda *cuda) {
    CUevent *pair = cuda->stalls[cuda->stalls_counted++ % OW_CUDA_STALLS];
    float milliseconds = 0;
    if (OW_DRIVER(cuda, cuEventSynchronize, pair[1]) &&
        OW_DRIVER(cuda, cuEventElapsedTime, &milliseconds, pair[0], pair[1]))
        cuda->stall_seconds += milliseconds * 1e-3;
}

static void wait_for(ow_device *device, ow_queue index, ow_event event) {
    ow_cuda *cuda = ow_cuda_enter(device);
    ow_cuda_queue *queue = &cuda->queues[index];
    if (event.queue == index || happened(device, event))
        return;
    if (index == OW_COMPUTE && cuda->stalls_begun - cuda->stalls_counted == OW_CUDA_STALLS)
        count_oldest_stall(cuda);
    CUevent *pair = index == OW_COMPUTE ? cuda->stalls[cuda->stalls_begun++ % OW_CUDA_STALLS] : NULL;
    if (pair)
        OW_DRIVER(cuda, cuEventRecord, pair[0], queue->stream);
    OW_DRIVER(cuda, cuStreamWaitEvent, queue->stream, cuda->queues[event.queue].events[event.ticket % OW_CUDA_EVENTS],
              0);
    if (pair)
        OW_DRIVER(cuda, cuEventRecord, pair[1], queue->stream);
    queue->busy = true;
}

// A transfer ends on its queue's own stream, so the host streams need no asking.
static bool drain(ow_device *device, double seconds) {
    ow_cuda *cuda = ow_cuda_enter(device);
    const double start = ow_seconds();
    for (int index = 0; index < OW_QUEUE_COUNT;) {
        const double waited = ow_seconds() - start;
        if (cuda->api.cuStreamQuery(cuda->queues[index].stream) != CUDA_ERROR_NOT_READY)
            index++;
        else if (waited >= seconds)
            return false;
        else if (waited > 0.01) // a decoded token takes less, and should not wait for a wake-up
            ow_sleep(0.0005);
    }
    return true;
}

static void abandon(ow_device *device) {
    atomic_store(&((ow_cuda *)device)->skipping, true);
}

static ow_status finish(ow_device *device, ow_error *error) {
    ow_cuda *cuda = ow_cuda_enter(device);
    for (ow_cuda_queue *queue = cuda->queues; queue < cuda->queues + OW_QUEUE_COUNT; queue++) {
        if (queue->stream)
            OW_DRIVER(cuda, cuStreamSynchronize, queue->stream);
        if (queue->host_stream)
            OW_DRIVER(cuda, cuStreamSynchronize, queue->host_stream);
    }
    while (cuda->stalls_counted < cuda->stalls_begun)
        count_oldest_stall(cuda);
    ow_monitor_enter(cuda->monitor);
    const ow_status status = cuda->status;
    if (status != OW_OK)
        *error = cuda->failure;
    cuda->status = OW_OK;
    atomic_store(&cuda->skipping, false);
    ow_monitor_leave(cuda->monitor);
    return status;
}

static double stall_seconds(ow_device *device) {
    return ((ow_cuda *)device)->stall_seconds;
}

bool ow_cuda_open_queues(ow_cuda *cuda) {
    ow_device *device = &cuda->device;
    device->record = record;
    device->wait = wait_for;
    device->happened = happened;
    device->drain = drain;
    device->abandon = abandon;
    device->finish = finish;
    device->stall_seconds = stall_seconds;
    bool ok = true;
    for (ow_cuda_queue *queue = cuda->queues; ok && queue < cuda->queues + OW_QUEUE_COUNT; queue++) {
        ok = OW_DRIVER(cuda, cuStreamCreate, &queue->stream, CU_STREAM_NON_BLOCKING) &&
             ow_cuda_open_staging(cuda, queue);
        for (int i = 0; ok && i < OW_CUDA_EVENTS; i++)
            ok = OW_DRIVER(cuda, cuEventCreate, &queue->events[i], CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
    }
    for (int i = 0; ok && i < 2 * OW_CUDA_STALLS; i++)
        ok = OW_DRIVER(cuda, cuEventCreate, &cuda->stalls[i / 2][i % 2], CU_EVENT_BLOCKING_SYNC);
    return ok;
}

void ow_cuda_close_queues(ow_cuda *cuda) {
    ow_error ignored;
    abandon(&cuda->device);
    (void)finish(&cuda->device, &ignored);
    for (ow_cuda_queue *queue = cuda->queues; queue < cuda->queues + OW_QUEUE_COUNT; queue++) {
        ow_cuda_close_staging(cuda, queue);
        for (int i = 0; i < OW_CUDA_EVENTS && queue->events[i]; i++)
            cuda->api.cuEventDestroy(queue->events[i]);
        if (queue->stream)
            cuda->api.cuStreamDestroy(queue->stream);
    }
    for (int i = 0; i < 2 * OW_CUDA_STALLS && cuda->stalls[i / 2][i % 2]; i++)
        cuda->api.cuEventDestroy(cuda->stalls[i / 2][i % 2]);
}
