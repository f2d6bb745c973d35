// A device: memory, and queues that run operations and transfers behind the caller's back.
//
// Invariants:
// 1. Each queue runs its commands in order. Between queues there is no order but that of `wait`.
// 2. `run`, `copy`, `call` and `wait` only enqueue, so whatever a command points to must last until it has run. They
// block
//    while a queue is full, which is all that keeps the caller from running arbitrarily far ahead.
// 3. After a transfer fails, or after `abandon`, queued work is skipped, but events still happen, so nothing hangs.
// 4. Device memory is read and written by the device alone.
// 5. One thread calls a device's functions.
#pragma once

#include "base/memory.h"
#include "base/report.h"
#include "device/profile.h"
#include "op/op.h"
#include "os/file.h"

// Weights and activations are uploaded on separate queues: on one, the next block's weights would wait behind every
// pack of this block.
typedef enum { OW_COMPUTE, OW_UPLOAD_WEIGHTS, OW_UPLOAD_ROWS, OW_DOWNLOAD, OW_QUEUE_COUNT } ow_queue;

// The moment when a queue has run its first `ticket` commands. A zeroed event has always happened.
typedef struct {
    ow_queue queue;
    uint64_t ticket;
} ow_event;

typedef struct {
    enum {
        OW_WITHIN_DEVICE, // `from` to `to`, as are the next two
        OW_FROM_HOST,
        OW_TO_HOST,
        OW_FROM_FILE, // on the CPU, whole pages: `offset` and `to` are page-aligned, and `bytes` is rounded up
        OW_TO_FILE,   // likewise, and to the file on every device
        OW_GATHER,    // to[i] = the rows[i]-th row of `bytes` bytes of the table at `offset`, or at `from` if no file
    } kind;
    void *to;
    const void *from;
    ow_file *file;
    uint64_t offset;
    size_t bytes;
    const int32_t *rows; // host memory
    int32_t row_count;
} ow_transfer;

// Pinned memory is the host's, and a device transfers to and from it without a copy in between.
typedef enum { OW_DEVICE_MEMORY, OW_PINNED_MEMORY } ow_memory_kind;

// What a card has, and what it is taken to sustain.
typedef struct {
    uint64_t memory_bytes;
    double flops_per_second[OW_PRECISION_COUNT], memory_bytes_per_second, bus_bytes_per_second;
} ow_data_sheet;

// The kernels and products that a GPU has launched, and the bytes of its memory that each read and wrote.
typedef struct {
    uint64_t launches, bytes;
    double seconds; // estimated from a data sheet
} ow_tally;

typedef struct ow_device ow_device;
typedef struct ow_link ow_link;

struct ow_device {
    const char *name;   // "cpu"
    const char *detail; // what runs the operations: "avx2"
    ow_precision fastest_float;
    // The grid on which a pack's rows are cut (engine/tiles.h). With `merges_tiles`, a row's result has the same bits
    // whichever other rows an operation is given, so those that go row by row may take several tiles at once.
    int32_t tile_rows;
    bool merges_tiles;
    int64_t cell_elements;     // for ow_cell_rows: the grid on which it cuts a matrix, and that slices lie on
    uint32_t bf16_activations; // bit p: with products of precision p, it holds activations in bf16
    int32_t experts_at_once;   // the most that one run may serve; 0 stands for 1
    bool shares_ram;           // it is a GPU whose memory comes out of the host's
    bool suits_cudnn;          // whose attention repeats bit for bit here, and has tensor instructions that flash lacks
    // Not NULL on a dry device, which stands for a card: its memory cannot be touched, and its queues only add to
    // `tally`.
    const ow_data_sheet *data_sheet;

    // Running totals, which may be read and set while the queues are empty.
    double stall_seconds; // that the compute queue has waited for the others
    ow_tally tally;
    bool denied[OW_PINNED_MEMORY + 1]; // by kind: the latest store could not have its memory
    ow_profile *profile;               // the caller's; NULL unless operations are to be timed

    // What it can still allocate, less a reserve for its driver. NULL where its memory is the host's.
    uint64_t (*free_bytes)(ow_device *self);
    // Zeroed and already resident; NULL if there is no room. It is page-aligned on the host, and to 256 bytes on a GPU.
    // If the user asks to stop meanwhile, not all of it may be resident, and that counts as a failed transfer.
    void *(*allocate)(ow_device *self, ow_memory_kind kind, size_t bytes);
    void (*release)(ow_device *self, ow_memory_kind kind, void *memory, size_t bytes);

    // NULL if it runs this operation, judged by shapes and attributes alone; otherwise why it does not.
    const char *(*refusal)(const ow_device *self, const ow_op *op);
    // Before operations on an update's packs, the device copies what it needs of them into `memory`, which is its own
    // and has pack_bytes. Each operation's `pack` then points into this same array.
    size_t (*pack_bytes)(const ow_device *self, const ow_pack_bounds *bounds);
    void (*load_packs)(ow_device *self, const ow_pack *packs, int32_t count, void *memory);

    // The workspace that this operation needs, by its shapes alone; see ow_executor.
    size_t (*prepare)(ow_device *self, const ow_op *op, const ow_pack_bounds *bounds);
    void (*run)(ow_device *self, const ow_op *op, void *workspace);
    void (*copy)(ow_device *self, ow_queue queue, const ow_transfer *transfer);
    // Calls the function on another thread, in its turn on the compute queue: after all earlier work there has ended,
    // and before any later work begins. The other queues go on meanwhile. It is skipped as other work is.
    void (*call)(ow_device *self, void (*function)(void *context), void *context);
    ow_event (*record)(ow_device *self, ow_queue queue);
    void (*wait)(ow_device *self, ow_queue queue, ow_event event);
    bool (*happened)(ow_device *self, ow_event event);

    // Blocks until a stage's operations can be enqueued without blocking, or for about `seconds`; true in the first
    // case.
    bool (*await_room)(ow_device *self, double seconds);
    // Blocks until all queues are empty, or for about `seconds`; true in the first case.
    bool (*drain)(ow_device *self, double seconds);
    void (*abandon)(ow_device *self);
    // Drains, returns the first failure since the last call, and makes the device usable again.
    ow_status (*finish)(ow_device *self, ow_error *error);
    void (*close)(ow_device *self);

    // See link.h. NULL where there is no such thing. It may set `link` even if it fails. `library` may be NULL.
    ow_status (*open_link)(ow_device *self, const char *library, ow_error *error);
    ow_link *link; // closed with the device
};

// A device's tile_rows: `usual`, unless the variable ONEWAY_TILE_ROWS gives another, as tests on short records do.
int32_t ow_tile_rows(int32_t usual);

// True for a GPU.
static inline bool ow_has_own_memory(const ow_device *device) {
    return device->free_bytes != NULL;
}

static inline bool ow_holds_bf16(const ow_device *device, ow_precision precision) {
    return device->bf16_activations >> precision & 1;
}

// How far past a page's start a read of a file at `offset` lands. The CPU reads whole pages straight into place. A GPU
// passes them through the host, so a tensor arrives aligned wherever it lies in its file.
static inline size_t ow_read_lead(const ow_device *device, uint64_t offset) {
    return ow_has_own_memory(device) ? 0 : offset % OW_PAGE;
}

// `name` is the value of --device, or NULL for the best. The variable ONEWAY_ISA names a CPU instruction set, or "ref".
ow_status ow_device_open(const char *name, int threads, const ow_callbacks *report, ow_device **device,
                         ow_error *error);

// The same, for a process whose own GPU is number `card`: that is what NULL and "cuda" then stand for.
ow_status ow_device_open_own(const char *name, int card, int threads, const ow_callbacks *report, ow_device **device,
                             ow_error *error);

// Queues around an executor, which the device takes over even if this fails.
typedef struct ow_executor ow_executor;
ow_status ow_host_device_open(ow_executor *executor, const ow_callbacks *report, ow_device **device, ow_error *error);
