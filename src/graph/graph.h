// A model as a list of operations on numbered values. A family emits the forward pass (graph/build.h), and a rewrite
// adds adapters (graph/rewrite.h). The other phases are derived from it (graph/backward.h, graph/decode.h).
//
// Invariants:
// 1. Nodes run in list order, and those of one block and phase lie together.
// 2. Block 0 is the entry (embedding), blocks 1 to block_count are the model's, and the last is the exit (head).
// 3. In a forward graph each activation is written by one node.
// 4. After a failure all calls go on harmlessly, so a caller asks ow_graph_status once, at the end.
// 5. The nodes of an expert loop lie together, and run once for each expert, on the rows that chose it. Rows enter and
//    leave through OW_OP_DISPATCH and OW_OP_COMBINE alone. Every weight in a loop has a value for each expert.
#pragma once

#include "base/memory.h"
#include "op/op.h"
#include "os/file.h"

// An index into `values`. 0 is none.
typedef int32_t ow_id;

typedef enum {
    OW_ABSENT,
    OW_TOKEN_ROWS,   // an activation with a row for each row of a pack
    OW_TARGET_ROWS,  // an activation with a row for each target of a pack
    OW_CONTEXT_ROWS, // likewise for each row of context: an image's caption
    OW_SEGMENT_ROWS, // likewise for each segment: what conditions it. It is never made again, and takes no gradient
    OW_TILE_ROWS,    // a recurrent layer's state, or its gradient: `rows` rows for each tile of a pack
    OW_PATCH_ROWS,   // of a vision tower inside a text model's graph: `rows` rows for each of a pack's image tokens
    OW_IMAGE_ROWS,   // likewise, with a row for each
    OW_EXPERT_ROWS,  // an activation of an expert loop, with a row for each of a pack's that chose the expert
    OW_WEIGHT,
    OW_GRADIENT, // of a weight; lasts for one update
    OW_STATE,    // starts as zeros and lasts for the run: optimizer moments
    OW_CACHE,    // what decoding carries from one pack to the next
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
    int32_t rows, cols; // rows is 0 for any other activation, but for a stack (graph/streams.h)
    int32_t block;      // of a weight and what belongs to it: the last that uses it
    int32_t experts;    // not 0: this is the first expert's, and the other experts' have the ids that follow
    bool shared;        // the host reads or writes it
    bool is_gradient;   // of an activation
    bool trainable;
    bool stepped;       // a step is derived for it: it is trainable, and the loss depends on it
    bool adapter;       // it is saved in the adapter
    bool vector;        // the checkpoint has it with one dimension
    bool transposed;    // a layer's matrix that the checkpoint has as [inputs, outputs]
    bool fixed;         // a number in the checkpoint that even full fine-tuning leaves alone
    bool to_quantize;   // its dtype is --quantize's, not its file's
    bool lookup_only;   // no operation reads it but by row number
    bool in_tower;      // a weight of a vision tower
    const char *name;   // of a weight, as in the checkpoint
    const char *tensor; // once it is bound, the stored tensor that holds it: its own, or that of many experts
    ow_id moments[2];   // of a trainable weight, once its step is derived: AdamW's state
    ow_id average;      // likewise: its moving average, if the run keeps one
    ow_source source;
} ow_value;

typedef enum { OW_FORWARD, OW_BACKWARD, OW_STEP, OW_DECODE, OW_PHASE_COUNT } ow_phase;

// With the right settings, an OW_OP_STEP also moves an average towards its weight, or adds one gradient to another.
typedef enum { OW_OPTIMIZES, OW_AVERAGES, OW_ADDS_GRADIENTS } ow_step_use;

// Zeros outside expert loops.
typedef struct {
    int32_t number; // tells it from its neighbours
    int32_t experts;
} ow_loop;

typedef struct {
    ow_op_kind kind;
    ow_phase phase;
    int32_t block;
    uint32_t add;
    ow_attributes attributes;
    ow_id operand[OW_MAX_OPERANDS];
    const char *module; // of a layer that can take an adapter: "model.layers.0.mlp.up_proj"
    ow_loop loop;
    // In a forward graph, a product with one of the model's large matrices: what --precision and --quantize are for.
    // Where the matrix is transposed, the operation is OW_OP_LINEAR_BACK.
    bool is_layer;
    bool reference; // it belongs to the reference model: see graph/reference.h
    bool ahead;     // in backward: it recomputes what crosses tiles, for all of them, before the rest of its block
    ow_step_use step_use;
    bool training_only; // a product of the training adapter, which counts as zeros in a sample
} ow_node;

enum { OW_MAX_INPUTS = 8 };

// A zeroed graph is empty.
typedef struct {
    ow_value *values;
    ow_node *nodes;
    size_t value_count, value_capacity, node_count, node_capacity;
    int32_t block_count;
    int32_t loop_count;
    int32_t block; // that new nodes join, as they do the next two
    ow_phase phase;
    ow_loop loop;
    ow_id inputs[OW_MAX_INPUTS]; // rows that the host supplies beside the packs
    ow_id decoding_inputs[OW_MAX_INPUTS];
    ow_id outputs; // for the host: [targets, 2] as OW_OP_HEAD makes them, or the output of a model without a head
    ow_id reference_outputs;
    ow_id logits, draws, tokens, suppressed; // of decoding's OW_OP_SAMPLE. The last is the model's, and may be 0
    ow_id d_outputs;   // from the host: the loss's derivative by each log-probability, or by each number of that output
    ow_id sum_squares; // of all gradients
    ow_id embedding;   // the table of tokens; 0 if there is none
    struct ow_ngram_table *ngram_tables; // whose rows are the first inputs: see graph/ngrams.h
    int32_t ngram_table_count;
    int64_t cell_elements; // see ow_graph_use_bf16
    ow_arena names;
    bool is_trial; // it is only priced, and never run, so ow_graph_verify spends no time on it
    bool failed;
    char fault[160]; // why it failed; empty if memory ran out
} ow_graph;

void ow_graph_free(ow_graph *graph);
// The copy borrows the original's names.
void ow_graph_copy(const ow_graph *original, ow_graph *copy);

// For a broken invariant. It keeps the first failure.
void ow_graph_fail(ow_graph *graph, const char *format, ...) OW_PRINTF(2, 3);
ow_status ow_graph_status(const ow_graph *graph, ow_error *error);

// A value with `experts` is added that many times.
ow_id ow_graph_add_value(ow_graph *graph, ow_value value);
// An f32 activation with the same kind of rows as `like`.
ow_id ow_graph_add_rows(ow_graph *graph, ow_id like, int32_t cols);
// Appends the node in the current block, phase and loop, and returns its first operand.
ow_id ow_graph_add_node(ow_graph *graph, ow_node node);
// New nodes join a new expert loop; with 0 experts, none.
void ow_graph_begin_loop(ow_graph *graph, int32_t experts);

const ow_value *ow_graph_value(const ow_graph *graph, ow_id id);
// The node that makes the outputs: a language model's head. It is NULL if the graph has failed.
ow_node *ow_graph_head(const ow_graph *graph);
// The weight of that name, or 0.
ow_id ow_graph_find(const ow_graph *graph, const char *name);

static inline int32_t ow_cols_of(const ow_graph *graph, ow_id id) {
    return ow_graph_value(graph, id)->cols;
}

static inline bool ow_is_activation(const ow_value *value) {
    return value->role >= OW_TOKEN_ROWS && value->role <= OW_EXPERT_ROWS;
}

static inline ow_row_kind ow_row_kind_of(const ow_value *value) {
    return value->role == OW_TARGET_ROWS || value->role == OW_IMAGE_ROWS ? OW_OF_TARGETS
           : value->role == OW_CONTEXT_ROWS                              ? OW_OF_CONTEXT
                                                                         : OW_OF_TOKENS;
}

// How many values an id stands for.
static inline int32_t ow_expert_count(const ow_value *value) {
    return value->experts > 0 ? value->experts : 1;
}

// True for a node that runs once in an update, after all its packs.
static inline bool ow_runs_once(const ow_node *node) {
    return node->kind == OW_OP_SUM_SQUARES || node->kind == OW_OP_STEP;
}

// The size of a value that is no activation.
static inline size_t ow_value_bytes(const ow_value *value) {
    return (size_t)value->rows * ow_row_bytes(value->dtype, value->cols);
}
