// The layers that a family is written in. Each declares its weights by the checkpoint's names, and returns its output.
// `module` is a name such as "model.layers.0.mlp.up_proj", to which ".weight" and ".bias" are added.
#pragma once

#include "graph/graph.h"

// A string that lasts as long as the graph.
const char *ow_name(ow_graph *graph, const char *format, ...) OW_PRINTF(2, 3);

// Call before each of the model's blocks, and before what follows the last.
void ow_begin_block(ow_graph *graph);
void ow_begin_exit(ow_graph *graph);

ow_id ow_embedding(ow_graph *graph, const char *module, int32_t vocabulary, int32_t hidden);
ow_id ow_rmsnorm(ow_graph *graph, const char *module, ow_id x, float epsilon);
// Over each head of x on its own, with one weight for all heads.
ow_id ow_head_rmsnorm(ow_graph *graph, const char *module, ow_id x, int32_t head_size, float epsilon);

typedef struct {
    int32_t outputs;
    bool bias;
    ow_id residual; // added to the result; 0 for none
} ow_linear_shape;

ow_id ow_linear(ow_graph *graph, const char *module, ow_id x, ow_linear_shape shape);
ow_id ow_glu(ow_graph *graph, ow_activation activation, ow_id gate, ow_id up);

// `frequencies` must last as long as the graph.
ow_id ow_rope_table(ow_graph *graph, const float *frequencies, int32_t count, float scale);
ow_id ow_rope(ow_graph *graph, ow_id x, ow_id table, int32_t head_size);
// `window` is 0, or how many positions back a row sees, its own included.
ow_id ow_attend(ow_graph *graph, ow_id q, ow_id k, ow_id v, int32_t head_size, float scale, int32_t window);

// Ends the graph. `weight_module` is `module`, or the embedding's where the two are tied.
void ow_head(ow_graph *graph, const char *module, const char *weight_module, ow_id x, int32_t vocabulary);
