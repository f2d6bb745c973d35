// The layers of a model that is given rows of numbers, not tokens: a diffusion transformer. A segment is one image.
// Its rows are the context (the caption) and then the targets (the image's patches), which a block may treat as two
// streams.
#pragma once

#include "graph/build.h"

// Rows that the host supplies, as the batch's input of this index.
ow_id ow_input(ow_graph *graph, int index, ow_role role, int32_t cols);

// A stack is so many consecutive rows in place of one row of context or of a segment. Layers take each of them as a
// row, and attention takes each stack as a record. All stacks that attend have one height.
enum { OW_MAX_STACK = 16 };
ow_id ow_stacked_input(ow_graph *graph, int index, ow_role role, int32_t height, int32_t cols);
// One row of each stack.
ow_id ow_unstack(ow_graph *graph, ow_id stacks, int32_t place);

// Ends the graph: the host gets these rows as its outputs.
void ow_end_with(ow_graph *graph, ow_id rows);

typedef struct {
    ow_id context, targets;
} ow_streams;

// Without targets, their rows are zeros.
ow_id ow_join(ow_graph *graph, ow_streams streams);
ow_streams ow_split(ow_graph *graph, ow_id rows);

// `by` has a row for each segment, in parts as wide as x, which `scale`, `shift` and `gate` count.
// x * (1 + scale) + shift
enum { OW_NO_SHIFT = -1 };
ow_id ow_modulate(ow_graph *graph, ow_id x, ow_id by, int32_t scale, int32_t shift);
// residual + x * gate
ow_id ow_gated_add(ow_graph *graph, ow_id x, ow_id by, int32_t gate, ow_id residual);

// It is made of several operations, so it suits the few rows that modulate.
ow_id ow_tanh(ow_graph *graph, ow_id x);
// Adds to each row the weight of this whole name.
ow_id ow_add_vector(ow_graph *graph, const char *name, ow_id x);

// ow_rope, where the pairs of a head are neighbours.
ow_id ow_rope_neighbours(ow_graph *graph, ow_id x, ow_id table, int32_t head_size);
