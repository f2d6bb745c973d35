// Where tensors live: in device memory, in pinned host memory, in the file that they came from, or in a scratch file;
// and the two rings through which all but the first kind stream.
#pragma once

#include "store/ring.h"

// A tensor's home. Its rows lie end to end.
typedef struct {
    char *resident; // device memory, or NULL if it streams from `file`
    ow_file *file;  // NULL too if it streams from the store's pinned memory
    uint64_t offset;
    uint64_t next_offset; // of its next generation; equal to `offset` if it has none
} ow_home;

typedef struct {
    size_t memory_bytes; // for all that is resident
    size_t weight_ring_bytes, row_ring_bytes;
    uint64_t scratch_bytes, pinned_bytes;
} ow_store_sizes;

// The host buffer through which ow_store_put and ow_store_get move a piece of a tensor.
#define OW_STORE_PIECE ((size_t)1 << 20)

typedef struct {
    ow_device *device;
    ow_store_sizes sizes;
    char *memory, *pinned;
    ow_file *scratch; // NULL if none is needed; reads as zeros until written
    ow_ring weights, rows;
    char *piece; // host memory: OW_STORE_PIECE bytes, and a page
} ow_store;

// What a store of these sizes takes of the device's memory, and beside that of the host's.
size_t ow_store_device_bytes(const ow_store_sizes *sizes);
size_t ow_store_host_bytes(const ow_store_sizes *sizes);

// Claims all its memory and disk space at once. `scratch_folder` is as for ow_scratch_folder.
ow_status ow_store_open(ow_device *device, const ow_store_sizes *sizes, const char *scratch_folder, ow_store **store,
                        ow_error *error);
void ow_store_close(ow_store *store);

// These two wait for the device, and move at most OW_STORE_PIECE bytes.
// Writes the start of `piece` into a tensor. In a file, `offset` is a multiple of OW_PAGE.
ow_status ow_store_put(ow_store *store, const ow_home *home, uint64_t offset, size_t bytes, ow_error *error);
// Makes a part of a tensor readable at *data, until the next call.
ow_status ow_store_get(ow_store *store, const ow_home *home, uint64_t offset, size_t bytes, const void **data,
                       ow_error *error);
