#include "store/ring.h"

#include "base/memory.h"
#include "base/numbers.h"

// More would fill the upload queue, and so block the caller, who has operations to enqueue.
enum { MOST_COMMANDS_AHEAD = 768, WAITS_IN_A_LOAD = 3 };

size_t ow_ring_room(size_t bytes) {
    return ow_round_up(bytes, OW_PAGE) + OW_PAGE;
}

static size_t total_bytes(const ow_range *range) {
    return range->rows ? range->bytes * (size_t)range->row_count : range->bytes;
}

static ow_event later(ow_event a, ow_event b) {
    return a.ticket > b.ticket ? a : b;
}

static ow_slot *slot_at(ow_ring *ring, uint64_t number) {
    return &ring->slots[number % OW_RING_SLOTS];
}

static uint64_t leased_slot(const ow_ring *ring) {
    return ring->next_slot - 1 - ring->ahead;
}

// Places a new slot after the newest, or at the start, and retires every slot up to the last that it overlaps. NULL if
// one of those is yet to be leased.
static ow_slot *open_slot(ow_ring *ring, size_t bytes) {
    size_t start = ring->next_slot > 0 ? slot_at(ring, ring->next_slot - 1)->end : 0;
    if (start + bytes > ring->bytes)
        start = 0;
    uint64_t keep_from = ring->oldest_slot + (ring->next_slot - ring->oldest_slot == OW_RING_SLOTS);
    for (uint64_t number = ring->oldest_slot; number < ring->next_slot; number++)
        if (slot_at(ring, number)->start < start + bytes && start < slot_at(ring, number)->end)
            keep_from = number + 1;
    if (keep_from > ring->next_slot - ring->ahead)
        return NULL;
    for (; ring->oldest_slot < keep_from; ring->oldest_slot++) {
        const ow_slot *old = slot_at(ring, ring->oldest_slot);
        ring->retired.computed = later(ring->retired.computed, old->computed);
        ring->retired.written = later(ring->retired.written, old->written);
    }
    ow_slot *slot = slot_at(ring, ring->next_slot++);
    *slot = (ow_slot){.start = start, .end = start + bytes};
    return slot;
}

static const ow_recent_write *last_write_into(const ow_ring *ring, const ow_range *range) {
    for (uint64_t age = 1; age <= OW_MIN(ring->write_count, OW_RING_RECENT); age++) {
        const ow_recent_write *write = &ring->recent[(ring->write_count - age) % OW_RING_RECENT];
        uint64_t end = range->rows ? UINT64_MAX : range->offset + range->bytes;
        if (write->file == range->file && write->offset < end && range->offset < write->offset + write->bytes)
            return write;
    }
    return NULL;
}

static const ow_recent_write *forwardable(const ow_ring *ring, const ow_range *range) {
    const ow_recent_write *write = ring->forwards && !range->rows ? last_write_into(ring, range) : NULL;
    bool whole = write && write->offset == range->offset && write->bytes == range->bytes;
    return whole && write->slot >= ring->oldest_slot ? write : NULL;
}

static ow_transfer inward(const ow_ring *ring, const ow_range *range) {
    const char *pinned = range->file ? NULL : ring->pinned + range->offset;
    const size_t lead = ow_read_lead(ring->device, range->offset);
    if (range->rows)
        return (ow_transfer){OW_GATHER,     range->data,  pinned,      range->file,
                             range->offset, range->bytes, range->rows, range->row_count};
    if (pinned)
        return (ow_transfer){OW_FROM_HOST, range->data, pinned, .bytes = range->bytes};
    return (ow_transfer){OW_FROM_FILE, (char *)range->data - lead, NULL,
                         range->file,  range->offset - lead,       range->bytes + lead};
}

static ow_transfer outward(const ow_ring *ring, const ow_range *range) {
    if (!range->file)
        return (ow_transfer){OW_TO_HOST, ring->pinned + range->write_offset, range->data, .bytes = range->bytes};
    return (ow_transfer){OW_TO_FILE, NULL, range->data, range->file, range->write_offset, range->bytes};
}

static void upload(ow_ring *ring, const ow_range *range) {
    ow_device *device = ring->device;
    const ow_recent_write *write = last_write_into(ring, range);
    if (write)
        device->wait(device, ring->upload, write->written);
    const ow_transfer transfer = inward(ring, range);
    device->copy(device, ring->upload, &transfer);
    *(range->rows ? &ring->bytes_gathered : &ring->bytes_in) += total_bytes(range);
}

static void forward(ow_ring *ring, const ow_range *range, const ow_recent_write *write) {
    ow_device *device = ring->device;
    device->copy(device, OW_COMPUTE, &(ow_transfer){OW_WITHIN_DEVICE, range->data, write->data, .bytes = range->bytes});
    slot_at(ring, write->slot)->computed = device->record(device, OW_COMPUTE);
}

static void place_ranges(const ow_ring *ring, const ow_slot *slot, ow_range *ranges, size_t count) {
    char *place = ring->memory + slot->start;
    for (ow_range *range = ranges; range < ranges + count; range++) {
        range->data = place + (range->rows ? 0 : ow_read_lead(ring->device, range->offset));
        place += ow_ring_room(total_bytes(range));
    }
}

bool ow_ring_read_ahead(ow_ring *ring, ow_range *ranges, size_t count) {
    ow_device *device = ring->device;
    size_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += ow_ring_room(total_bytes(&ranges[i]));
    ow_slot *slot =
        count > 0 && ring->ahead * (count + WAITS_IN_A_LOAD) < MOST_COMMANDS_AHEAD ? open_slot(ring, room) : NULL;
    if (!slot)
        return false;
    place_ranges(ring, slot, ranges, count);
    device->wait(device, ring->upload, ring->retired.computed);
    device->wait(device, ring->upload, later(ring->retired.written, ring->forgotten));
    for (const ow_range *range = ranges; range < ranges + count; range++)
        if (range->read && range->bytes > 0 && !forwardable(ring, range))
            upload(ring, range);
    slot->loaded = device->record(device, ring->upload);
    ring->ahead++;
    return true;
}

void ow_ring_drop_ahead(ow_ring *ring) {
    ring->ahead = 0;
}

void ow_ring_take(ow_ring *ring, ow_range *ranges, size_t count) {
    if (count == 0)
        return;
    if (ring->ahead == 0)
        ow_ring_read_ahead(ring, ranges, count);
    ring->ahead--;
    const ow_slot *slot = slot_at(ring, leased_slot(ring));
    place_ranges(ring, slot, ranges, count);
    ring->device->wait(ring->device, OW_COMPUTE, slot->loaded);
    for (const ow_range *range = ranges; range < ranges + count; range++) {
        const ow_recent_write *write = range->read ? forwardable(ring, range) : NULL;
        if (write)
            forward(ring, range, write);
    }
}

static void write_back(ow_ring *ring, const ow_range *range, ow_slot *slot) {
    ow_device *device = ring->device;
    if (slot->written.ticket == 0)
        device->wait(device, OW_DOWNLOAD, slot->computed);
    const ow_transfer transfer = outward(ring, range);
    device->copy(device, OW_DOWNLOAD, &transfer);
    slot->written = device->record(device, OW_DOWNLOAD);
    ow_recent_write *write = &ring->recent[ring->write_count++ % OW_RING_RECENT];
    ring->forgotten = write->written;
    *write = (ow_recent_write){range->file,  range->write_offset, leased_slot(ring),
                               range->bytes, range->data,         slot->written};
    ring->bytes_out += range->bytes;
}

void ow_ring_release(ow_ring *ring, const ow_range *ranges, size_t count) {
    if (count == 0)
        return;
    ow_slot *slot = slot_at(ring, leased_slot(ring));
    slot->computed = ring->device->record(ring->device, OW_COMPUTE);
    for (const ow_range *range = ranges; range < ranges + count; range++)
        if (range->write && range->bytes > 0)
            write_back(ring, range, slot);
}
