// Sharing memory among values by when they are alive.
#pragma once

#include "graph/graph.h"

// Where an operation can work in place and its input is not needed again, makes the input and the output one value.
void ow_graph_work_in_place(ow_graph *graph);

// A buffer that is alive from moment `first` to moment `last`, both included.
typedef struct {
    int32_t first, last;
    ow_id value;
    uint64_t bytes;
    uint64_t offset; // the result
} ow_lifetime;

// Gives each buffer an offset, so that two that are alive together do not overlap, and sets *total to the end of the
// highest. Offsets are sums of sizes. The array is reordered. False if memory ran out.
bool ow_place_lifetimes(ow_lifetime *lifetimes, size_t count, uint64_t *total);
