// Reads a whole data file into a store, parsing and tokenizing in parallel.
#pragma once

#include "data/markers.h"
#include "data/record_store.h"

// The store is left finished. Records, warnings and the first error are the same for any number of threads.
ow_status ow_load_records(const ow_dataset_options *options, const ow_callbacks *report, ow_record_store *store,
                          ow_markers *markers, uint64_t *least_memory, ow_error *error);
