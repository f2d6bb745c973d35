// A ring of slots in device memory, through which ranges of files, and of pinned memory, stream.
//
// The caller takes a lease on the ranges that its next operations use, enqueues those operations, and releases the
// lease. Neither call waits: they enqueue transfers, and events that order them. So reads run ahead of compute by as
// much as the ring holds, and write-backs trail behind it. A caller that will have to wait itself can have leases read
// ahead before it takes them.
//
// Invariants:
// 1. A ring has one lease at a time, in one contiguous slot. Slots are reused oldest first.
// 2. Nothing is written into a slot before the operations and write-backs of the slots that it overlaps have ended.
// 3. A read sees every write-back that this ring enqueued before it.
// 4. A range that is written back starts on a page, and owns the rest of its last page.
#pragma once

#include "device/device.h"

typedef struct {
    ow_file *file; // NULL for the ring's `pinned` memory
    uint64_t offset;
    size_t bytes;
    bool read, write;      // a range that is neither is working space
    uint64_t write_offset; // where it is written: `offset`, or its place in the next generation
    const int32_t *rows;   // not NULL: gather these `row_count` rows of `bytes` each from the table at `offset`
    int32_t row_count;
    void *data; // set by ow_ring_take
} ow_range;

typedef struct {
    size_t start, end;
    ow_event loaded, computed, written;
} ow_slot;

// A write-back whose bytes may still lie in their slot.
typedef struct {
    const ow_file *file;
    uint64_t offset, slot;
    size_t bytes;
    void *data;
    ow_event written;
} ow_recent_write;

enum { OW_RING_SLOTS = 256, OW_RING_RECENT = 256 };

// Set the first six fields, and zero the rest.
typedef struct {
    ow_device *device;
    ow_queue upload;
    char *memory;
    size_t bytes;
    bool forwards; // a range that was just written back is copied from its slot, not read again
    char *pinned;

    uint64_t bytes_in, bytes_gathered, bytes_out;
    ow_slot slots[OW_RING_SLOTS];
    uint64_t oldest_slot, next_slot;
    uint64_t ahead;  // how many of the newest slots were read ahead, and are yet to be leased
    ow_slot retired; // the latest events of all slots before the oldest
    ow_recent_write recent[OW_RING_RECENT];
    uint64_t write_count;
    ow_event forgotten; // the latest write-back that has left `recent`
} ow_ring;

// The room that a range of this size takes in a slot, wherever it starts.
size_t ow_ring_room(size_t bytes);

// The ranges' room must not exceed the ring. Later operations on the compute queue find their bytes at `data`.
void ow_ring_take(ow_ring *ring, ow_range *ranges, size_t count);
void ow_ring_release(ow_ring *ring, const ow_range *ranges, size_t count);

// Begins the reads of a later lease, unless those that are ahead already leave no room. Such leases must be the next
// to be taken, in order, and none may read what one before it writes. Call it between leases, if the ring does not
// forward.
bool ow_ring_read_ahead(ow_ring *ring, ow_range *ranges, size_t count);
// For a caller that was interrupted, and will not take them.
void ow_ring_drop_ahead(ow_ring *ring);
