// A model as a list of operations on numbered values. A family emits the forward pass (graph/build.h); rewrites add
// adapters and decoding (graph/rewrite.h); the backward pass is derived (graph/backward.h).
//
// Invariants:
// 1. Nodes run in list order, and those of one block and phase lie together.
// 2. Block 0 is the entry (embedding), blocks 1 to block_count are the model's, and the last is the exit (head).
// 3. In a forward graph each activation is written by one node.
// 4. If memory runs out, `failed` is set and all calls go on harmlessly, so a caller checks once, at the end.
#pragma once

#include "base/file.h"
#include "base/memory.h"
#include "op/op.h"

// An index into `values`. 0 is none.
typedef int32_t ow_id;

typedef enum {
    OW_ABSENT,
    OW_TOKEN_ROWS,  // an activation with a row for each row of a pack
    OW_TARGET_ROWS, // an activation with a row for each target of a pack
    OW_WEIGHT,
    OW_GRADIENT, // of a weight; lasts for one update
    OW_STATE,    // starts as zeros and lasts for the run: optimizer moments, a decoding cache
    OW_RESULT,   // a few numbers for the host
} ow_role;

// Where a weight's first values come from. With none of these they are zeros.
typedef struct {
    ow_file *file;
    uint64_t offset;
    ow_dtype dtype;      // as the file has it
    const float *values; // computed on the host
    float bound;         // not 0: uniform in (-bound, bound), drawn from `key`
    uint64_t key;
} ow_source;

typedef struct {
    ow_role role;
    ow_dtype dtype;
    int32_t rows, cols; // rows is 0 for an activation
    int32_t block;      // of a weight and what belongs to it: the last that uses it
    bool shared;        // the host reads or writes it
    bool trainable, adapter;
    bool vector;      // the checkpoint has it with one dimension
    bool lookup_only; // no operation reads it but by row number
    const char *name; // of a weight, as in the checkpoint
    ow_id moments[2]; // of a trainable weight, once its step is derived: AdamW's state
    ow_source source;
} ow_value;

typedef enum { OW_FORWARD, OW_BACKWARD, OW_STEP, OW_PHASE_COUNT } ow_phase;

typedef struct {
    ow_op_kind kind;
    ow_phase phase;
    int32_t block;
    uint32_t add;
    ow_attributes attributes;
    ow_id operand[OW_MAX_OPERANDS];
    const char *module; // of a layer that can take an adapter: "model.layers.0.mlp.up_proj"
} ow_node;

// A zeroed graph is empty.
typedef struct {
    ow_value *values;
    ow_node *nodes;
    size_t value_count, value_capacity, node_count, node_capacity;
    int32_t block_count;
    int32_t block; // that new nodes join
    ow_phase phase;
    ow_id scores;      // [targets, 2], as OW_OP_HEAD makes them; in decoding, the logits
    ow_id factors;     // [targets, 1]: the loss's derivative by each log-probability, from the host
    ow_id sum_squares; // of all gradients
    ow_arena names;
    bool failed;
} ow_graph;

void ow_graph_free(ow_graph *graph);
// The copy borrows the original's names.
void ow_graph_copy(const ow_graph *original, ow_graph *copy);

ow_id ow_graph_add_value(ow_graph *graph, ow_value value);
// An f32 activation with the same kind of rows as `like`.
ow_id ow_graph_add_rows(ow_graph *graph, ow_id like, int32_t cols);
// Appends the node in the current block and phase, and returns its first operand.
ow_id ow_graph_add_node(ow_graph *graph, ow_node node);

const ow_value *ow_graph_value(const ow_graph *graph, ow_id id);
// The weight of that name, or 0.
ow_id ow_graph_find(const ow_graph *graph, const char *name);

static inline bool ow_is_activation(const ow_value *value) {
    return value->role == OW_TOKEN_ROWS || value->role == OW_TARGET_ROWS;
}

// True for a node that runs once in an update, after all its packs.
static inline bool ow_runs_once(const ow_node *node) {
    return node->kind == OW_OP_SUM_SQUARES || node->kind == OW_OP_STEP;
}

// The size of a value that is no activation.
static inline size_t ow_value_bytes(const ow_value *value) {
    return (size_t)value->rows * ow_row_bytes(value->dtype, value->cols);
}
