// Derives the backward pass and the optimizer step from a forward graph.
#pragma once

#include "graph/graph.h"

typedef struct {
    bool adamw;
    // Blocks 1 to this keep only their inputs, and run forward again before their backward. Later blocks keep what
    // their backward needs, but for what is cheap to make again.
    int32_t recomputed_blocks;
    // For each block, entry and exit included: its weights step as soon as their gradients are final, not in the
    // step phase. NULL for none.
    const bool *steps_early;
    bool by_spans; // a block runs on a part of a pack at a time, so what crosses tiles is recomputed ahead of it
    bool averages; // each weight gets a moving average; then none may step early
    // What outlasts an expert loop is held for a whole group. So a recomputed block makes only the loop's inputs before
    // it, and its attention once more after it.
    bool recomputes_around_loops;
} ow_backward_options;

// Appends the backward and step phases, and sets `d_outputs` and `sum_squares`. The options change where nodes stand
// and which are repeated, but no number that is computed.
void ow_graph_derive_backward(ow_graph *graph, const ow_backward_options *options);
