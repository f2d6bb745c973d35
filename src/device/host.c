// The device whose memory is the host's: a thread for each queue, and an executor for the operations.
#include "device/device.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/thread.h"
#include "device/executor.h"
#include "device/transfer.h"

enum { QUEUE_DEPTH = 1024, BYTES_BETWEEN_POLLS = 64 << 20 };

typedef struct {
    enum { RUN, COPY, WAIT } kind;
    void *workspace;
    union {
        ow_op op;
        ow_transfer transfer;
        ow_event event;
    };
} command;

typedef struct host host;

typedef struct {
    host *owner;
    ow_thread *thread;
    command *commands; // command n is at n % QUEUE_DEPTH
    char *window;      // pages that gathered rows pass through
    uint64_t submitted, done;
    uint64_t wake_at; // the earliest ticket that someone sleeps on; waking all after every command would cost compute
    bool idle;
} queue;

struct host {
    ow_device device;
    ow_executor *executor;
    ow_callbacks report;
    ow_monitor *monitor; // guards all below
    queue queues[OW_QUEUE_COUNT];
    bool skipping, closing;
    ow_status status;
    ow_error failure;
    double stall_seconds;
};

#define QUEUE_BYTES (ow_round_up(QUEUE_DEPTH * sizeof(command), OW_PAGE) + OW_GATHER_WINDOW)

// Inside the monitor.
static void keep_failure(host *self, ow_status status, const ow_error *error) {
    if (status == OW_OK || self->skipping)
        return;
    self->status = status;
    self->failure = *error;
    self->skipping = true;
}

static bool is_stopped(host *self) {
    ow_error error;
    const ow_status status = ow_check_stop(&self->report, &error);
    ow_monitor_enter(self->monitor);
    keep_failure(self, status, &error);
    ow_monitor_leave(self->monitor);
    return status != OW_OK;
}

// Touching gigabytes takes seconds, which a stop does not wait for.
static void *allocate(ow_device *device, ow_memory_kind kind, size_t bytes) {
    (void)kind;
    volatile char *memory = ow_pages_alloc(bytes);
    for (size_t at = 0; memory && at < bytes; at += OW_PAGE) {
        if (at > 0 && at % BYTES_BETWEEN_POLLS == 0 && is_stopped((host *)device))
            break;
        memory[at] = 0;
    }
    return (void *)memory;
}

static void release(ow_device *self, ow_memory_kind kind, void *memory, size_t bytes) {
    (void)self, (void)kind;
    ow_pages_free(memory, bytes);
}

// Inside the monitor. It may return early, so callers test their condition again.
static void sleep_on(host *self, ow_event event, double seconds) {
    queue *other = &self->queues[event.queue];
    other->wake_at = OW_MIN(other->wake_at, event.ticket);
    ow_monitor_wait_at_most(self->monitor, seconds);
}

static bool has_happened(const host *self, ow_event event) {
    return self->queues[event.queue].done >= event.ticket;
}

// Inside the monitor, which it leaves while it works.
static void execute(host *self, queue *own, const command *next) {
    if (next->kind == WAIT) {
        double start = ow_seconds();
        while (!has_happened(self, next->event))
            sleep_on(self, next->event, 60);
        if (own == &self->queues[OW_COMPUTE])
            self->stall_seconds += ow_seconds() - start;
        return;
    }
    if (self->skipping)
        return;
    ow_monitor_leave(self->monitor);
    ow_error error;
    ow_status status = OW_OK;
    if (next->kind == RUN)
        self->executor->run(self->executor, &next->op, next->workspace);
    else
        status = ow_transfer_on_host(&next->transfer, own->window, &error);
    ow_monitor_enter(self->monitor);
    keep_failure(self, status, &error);
}

static void serve(void *argument) {
    queue *own = argument;
    host *self = own->owner;
    ow_monitor_enter(self->monitor);
    while (own->done < own->submitted || !self->closing) {
        if (own->done == own->submitted) {
            own->idle = true;
            ow_monitor_wait(self->monitor);
            continue;
        }
        execute(self, own, &own->commands[own->done % QUEUE_DEPTH]);
        if (++own->done >= own->wake_at) {
            own->wake_at = UINT64_MAX;
            ow_monitor_wake_all(self->monitor);
        }
    }
    ow_monitor_leave(self->monitor);
}

static void submit(ow_device *device, ow_queue index, const command *next) {
    host *self = (host *)device;
    queue *own = &self->queues[index];
    ow_monitor_enter(self->monitor);
    while (own->submitted - own->done == QUEUE_DEPTH)
        sleep_on(self, (ow_event){index, own->done + QUEUE_DEPTH / 8}, 0.2);
    own->commands[own->submitted++ % QUEUE_DEPTH] = *next;
    if (own->idle)
        ow_monitor_wake_all(self->monitor);
    own->idle = false;
    ow_monitor_leave(self->monitor);
}

static int32_t cell_rows(const ow_device *device, int32_t rows) {
    (void)device, (void)rows;
    return OW_CELL_ROWS;
}

static const char *refusal(const ow_device *device, const ow_op *op) {
    (void)device;
    return ow_attends(op->kind) && op->attributes.attention.backend == OW_ATTENTION_CUDNN
               ? "cudnn runs only on an NVIDIA GPU, and the device is the CPU"
               : NULL;
}

// Operations read packs where they are.
static size_t pack_bytes(const ow_device *device, const ow_pack_bounds *bounds) {
    (void)device, (void)bounds;
    return 0;
}

static void load_packs(ow_device *device, const ow_pack *packs, int32_t count, void *memory) {
    (void)device, (void)packs, (void)count, (void)memory;
}

static size_t prepare(ow_device *device, const ow_op *op, const ow_pack_bounds *bounds) {
    const ow_executor *executor = ((host *)device)->executor;
    return executor->workspace_bytes(executor, op, bounds);
}

static void run(ow_device *device, const ow_op *op, void *workspace) {
    submit(device, OW_COMPUTE, &(command){RUN, workspace, .op = *op});
}

static void copy(ow_device *device, ow_queue index, const ow_transfer *transfer) {
    submit(device, index, &(command){COPY, .transfer = *transfer});
}

// Only the caller's thread changes `submitted`, so it may read it outside the monitor.
static ow_event record(ow_device *device, ow_queue index) {
    return (ow_event){index, ((host *)device)->queues[index].submitted};
}

static void wait_for(ow_device *device, ow_queue index, ow_event event) {
    if (event.ticket > 0 && event.queue != index)
        submit(device, index, &(command){WAIT, .event = event});
}

static bool happened(ow_device *device, ow_event event) {
    host *self = (host *)device;
    ow_monitor_enter(self->monitor);
    bool result = has_happened(self, event);
    ow_monitor_leave(self->monitor);
    return result;
}

static bool drain(ow_device *device, double seconds) {
    host *self = (host *)device;
    double end = ow_seconds() + seconds;
    ow_queue index = 0;
    ow_monitor_enter(self->monitor);
    while (index < OW_QUEUE_COUNT) {
        double left = end - ow_seconds();
        if (has_happened(self, record(device, index)))
            index++;
        else if (left > 0)
            sleep_on(self, record(device, index), left);
        else
            break;
    }
    ow_monitor_leave(self->monitor);
    return index == OW_QUEUE_COUNT;
}

static void abandon(ow_device *device) {
    host *self = (host *)device;
    ow_monitor_enter(self->monitor);
    self->skipping = true;
    ow_monitor_leave(self->monitor);
    if (self->executor->skip)
        self->executor->skip(self->executor, true);
}

static bool await_room(ow_device *device, double seconds) {
    host *self = (host *)device;
    const queue *own = &self->queues[OW_COMPUTE];
    ow_monitor_enter(self->monitor);
    if (own->submitted - own->done > QUEUE_DEPTH * 3 / 4)
        sleep_on(self, (ow_event){OW_COMPUTE, own->done + QUEUE_DEPTH / 8}, seconds);
    const bool room = own->submitted - own->done <= QUEUE_DEPTH * 3 / 4;
    ow_monitor_leave(self->monitor);
    return room;
}

static ow_status finish(ow_device *device, ow_error *error) {
    host *self = (host *)device;
    while (!drain(device, 60))
        continue;
    if (self->executor->skip)
        self->executor->skip(self->executor, false);
    ow_monitor_enter(self->monitor);
    ow_status status = self->status;
    if (status != OW_OK)
        *error = self->failure;
    self->status = OW_OK;
    self->skipping = false;
    ow_monitor_leave(self->monitor);
    return status;
}

static double stall_seconds(ow_device *device) {
    host *self = (host *)device;
    ow_monitor_enter(self->monitor);
    double seconds = self->stall_seconds;
    ow_monitor_leave(self->monitor);
    return seconds;
}

static void close_host(ow_device *device) {
    host *self = (host *)device;
    if (self->monitor) {
        ow_monitor_enter(self->monitor);
        self->closing = self->skipping = true;
        ow_monitor_wake_all(self->monitor);
        ow_monitor_leave(self->monitor);
    }
    for (int i = 0; i < OW_QUEUE_COUNT; i++) {
        ow_thread_join(self->queues[i].thread);
        release(device, OW_DEVICE_MEMORY, self->queues[i].window, QUEUE_BYTES);
    }
    ow_monitor_free(self->monitor);
    self->executor->close(self->executor);
    ow_free(self);
}

static ow_status start_queues(host *self, ow_error *error) {
    self->monitor = ow_monitor_new();
    for (int i = 0; i < OW_QUEUE_COUNT; i++) {
        char *memory = self->monitor ? allocate(&self->device, OW_DEVICE_MEMORY, QUEUE_BYTES) : NULL;
        if (!memory)
            return ow_out_of_memory(error);
        self->queues[i] = (queue){self, NULL, (command *)(memory + OW_GATHER_WINDOW), memory, .wake_at = UINT64_MAX};
        OW_TRY(ow_thread_start(serve, &self->queues[i], &self->queues[i].thread, error));
    }
    return OW_OK;
}

ow_status ow_host_device_open(ow_executor *executor, const ow_callbacks *report, ow_device **device, ow_error *error) {
    host *self = ow_alloc(1, sizeof *self);
    if (!self) {
        executor->close(executor);
        return ow_out_of_memory(error);
    }
    self->executor = executor;
    self->report = *report;
    self->device = (ow_device){
        .name = "cpu",
        .detail = executor->name,
        .fastest_float = executor->fastest_float,
        .allocate = allocate,
        .release = release,
        .cell_rows = cell_rows,
        .refusal = refusal,
        .pack_bytes = pack_bytes,
        .load_packs = load_packs,
        .prepare = prepare,
        .run = run,
        .copy = copy,
        .record = record,
        .wait = wait_for,
        .happened = happened,
        .await_room = await_room,
        .drain = drain,
        .abandon = abandon,
        .finish = finish,
        .stall_seconds = stall_seconds,
        .close = close_host,
    };
    ow_status status = start_queues(self, error);
    if (status == OW_OK)
        *device = &self->device;
    else
        close_host(&self->device);
    return status;
}
