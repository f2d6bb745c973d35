// The layers that a family is written in. Each declares its weights by the checkpoint's names, and returns its output.
// `module` is a name such as "model.layers.0.mlp.up_proj", to which ".weight" and ".bias" are added.
#pragma once

#include "graph/graph.h"

// A string that lasts as long as the graph.
const char *ow_name(ow_graph *graph, const char *format, ...) OW_PRINTF(2, 3);
// "module.part"
const char *ow_within(ow_graph *graph, const char *module, const char *part);

// The name with the expert's number in place of its "#", if it has one.
const char *ow_name_of_expert(ow_graph *graph, const char *name, int32_t expert);

// Call before each of the model's blocks, and before what follows the last.
void ow_begin_block(ow_graph *graph);
void ow_begin_exit(ow_graph *graph);

// A weight with one dimension, by its whole name.
ow_id ow_vector(ow_graph *graph, const char *name, int32_t size);
// A single number that is never trained.
ow_id ow_fixed_number(ow_graph *graph, const char *name);
// Likewise, so many of them.
ow_id ow_fixed_vector(ow_graph *graph, const char *name, int32_t size);

ow_id ow_embedding(ow_graph *graph, const char *module, int32_t vocabulary, int32_t hidden, float scale);
ow_id ow_position_embedding(ow_graph *graph, const char *module, int32_t positions, int32_t hidden);
// The sum of two rows of one table, by its whole name: those at the row's token and at its position.
ow_id ow_embedding_of_two_axes(ow_graph *graph, const char *name, int32_t rows, int32_t hidden);

typedef struct {
    float epsilon;
    float weight_offset;
    int32_t head_size; // not 0: over each head on its own, with one weight for all heads
    bool centered;
    int32_t group; // not 0: over each group of so many columns, with a weight for every column
} ow_norm_shape;

// With a NULL `module` it has no weight.
ow_id ow_rmsnorm(ow_graph *graph, const char *module, ow_id x, ow_norm_shape shape);
ow_id ow_rmsnorm_by(ow_graph *graph, ow_id weight, ow_id x, ow_norm_shape shape);
ow_id ow_layernorm(ow_graph *graph, const char *module, ow_id x, float epsilon);

typedef struct {
    int32_t outputs;
    bool bias;
    ow_id residual;  // added to the result; 0 for none
    bool transposed; // the checkpoint has the matrix as [inputs, outputs]
    bool router;     // it stays in f32, and takes no adapter
    bool no_adapter;
    const char *bias_name;   // of a bias that is not the module's own
    const char *weight_name; // of a matrix that is a bare parameter
} ow_linear_shape;

ow_id ow_linear(ow_graph *graph, const char *module, ow_id x, ow_linear_shape shape);
// `up` may be 0.
ow_id ow_glu(ow_graph *graph, ow_activation activation, ow_id gate, ow_id up);
// Between two fixed numbers, by their whole names. They count once they are bound, and ow_read_clamps has run.
ow_id ow_clamp(ow_graph *graph, ow_id x, const char *low, const char *high);
ow_status ow_read_clamps(ow_graph *graph, ow_error *error);
// (x - shifts) * factors, column by column. Both are vectors, by their whole names.
ow_id ow_standardize(ow_graph *graph, ow_id x, const char *shifts, const char *factors);
// Element by element.
ow_id ow_product(ow_graph *graph, ow_id x, ow_id other);
// scale * (x + other); `other` may be 0.
ow_id ow_add(ow_graph *graph, ow_id x, ow_id other, float scale);
// Adds the module's bias to each row.
ow_id ow_add_bias(ow_graph *graph, const char *module, ow_id x);
// `factors` is an activation of one column, or a fixed number.
ow_id ow_times(ow_graph *graph, ow_id x, ow_id factors);
// So many columns of x, from `first`.
ow_id ow_columns(ow_graph *graph, ow_id x, int32_t first, int32_t count);
// Of runs of `width` columns that alternate in x, the even ones (`which` is 0) or the odd ones (1).
ow_id ow_alternate_columns(ow_graph *graph, ow_id x, int32_t width, int32_t which);
// Of each head of x, `count` columns from `first`.
ow_id ow_head_columns(ow_graph *graph, ow_id x, int32_t heads, int32_t first, int32_t count);
// The reverse: each head of x is put at column `first` of a head of `size` columns, whose others are zeros.
ow_id ow_widen_heads(ow_graph *graph, ow_id x, int32_t heads, int32_t first, int32_t size);
// Each run of `width` columns, so many times in a row.
ow_id ow_repeat(ow_graph *graph, ow_id x, int32_t width, int32_t times);
// The sum of the runs of `width` columns that x consists of.
ow_id ow_sum_runs(ow_graph *graph, ow_id x, int32_t width);
// The sum of each group of so many consecutive columns.
ow_id ow_sum_groups(ow_graph *graph, ow_id x, int32_t group);
ow_id ow_side_by_side(ow_graph *graph, const ow_id *parts, int count);

// `frequencies` must last as long as the graph. If `long_after` is not 0, `count` more follow, for longer records.
ow_id ow_rope_table(ow_graph *graph, const float *frequencies, int32_t count, float scale, int32_t long_after);
// Another table like `table`, whose rotations grow longer with the position: see rope_table.growth.
ow_id ow_growing_rope_table(ow_graph *graph, ow_id table, float growth, int32_t period);
// With a `table` of 0 it returns x.
ow_id ow_rope(ow_graph *graph, ow_id x, ow_id table, int32_t head_size);

// The blocks of keys that each row attends to. Zeros for all keys.
typedef struct {
    ow_id chosen;
    int32_t size;
} ow_key_blocks;

// See OW_OP_INDEX.
ow_key_blocks ow_index_blocks(ow_graph *graph, ow_id q, ow_id k, int32_t size, int32_t count);

typedef struct {
    int32_t head_size;
    float scale;
    int32_t window; // 0, or how many positions back a row sees, its own included
    float soft_cap; // 0 for none
    ow_id sinks;    // a vector with a score for each head; 0 for none
    bool bidirectional;
    bool by_subsegments; // see ow_pack
    ow_key_blocks blocks;
} ow_attention_shape;

ow_id ow_attend(ow_graph *graph, ow_id q, ow_id k, ow_id v, ow_attention_shape shape);
// Each column on its own, over a row and those before it in its record.
ow_id ow_convolve(ow_graph *graph, const char *module, ow_id x, int32_t taps, int32_t dilation);
// The mean of a row and the `count` - 1 before it, where those before its record are zeros.
ow_id ow_moving_mean(ow_graph *graph, ow_id x, int32_t count);
// Each row is the one so many before it in its record, or zeros.
ow_id ow_delay(ow_graph *graph, ow_id x, int32_t rows);
// See OW_OP_DELTA.
ow_id ow_delta_rule(ow_graph *graph, ow_id qkv, ow_id a, ow_id b, ow_id a_log, int32_t key_heads, int32_t key_size);

// What one expert is given: the rows that chose it, and each one's gate.
typedef struct {
    ow_id x, gates;
    ow_id all_rows, order; // for ow_end_experts
} ow_expert;

typedef struct {
    int32_t chosen;
    bool normalized;
    ow_id scales; // a vector with a factor for each expert; 0 for none
    float gain;   // not 0: one such factor for all
    bool sigmoid; // takes the place of the softmax
    ow_id bias;   // see OW_OP_ROUTE for these three
    int32_t groups, chosen_groups;
} ow_routing;

// The layers between these two are every expert's. Their modules' names have a "#" where its number goes.
ow_expert ow_begin_experts(ow_graph *graph, ow_id x, ow_id logits, ow_routing routing);
// The sum, for each row, of its experts' results, which have been multiplied by their gates.
ow_id ow_end_experts(ow_graph *graph, ow_expert expert, ow_id result);

// Ends the graph. `weight_module` is `module`, or the embedding's where the two are tied. `soft_cap` is 0 for none.
void ow_head(ow_graph *graph, const char *module, const char *weight_module, ow_id x, int32_t vocabulary,
             float soft_cap);
