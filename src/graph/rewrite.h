// What is done to a family's forward graph before it runs, in this order. Families know none of it.
#pragma once

#include "graph/graph.h"

// After the last operation that mixes rows, computes the targets' rows only.
void ow_graph_keep_targets(ow_graph *graph);

// Makes a text model an encoder: its outputs are the targets' rows after these blocks, side by side. The blocks count
// from 1, and rise. With `normed`, as in transformers, the rows after the last have passed the final norm.
enum { OW_MAX_HIDDEN_STATES = 16 };
void ow_graph_keep_hidden_states(ow_graph *graph, const int32_t *blocks, int count, bool normed);

// `nested`: packs may share prefixes, or attend to a cache.
void ow_graph_set_arithmetic(ow_graph *graph, ow_precision precision, ow_precision of_attention, ow_attention attention,
                             bool nested);

// A low-rank adapter: the layer's output gains scale * dropout(x) A^T B^T.
typedef struct {
    int32_t rank; // 0 for none
    float scale, dropout;
    bool frozen; // even if the others are trainable
    ow_source a, b;
    const char *a_name, *b_name;
    const char *target; // what PEFT calls the layer: its module, or else its parameter
    bool shares_a;      // it has the A, the rank and the scale of the layer just before it, which reads the same rows
    ow_id a_id, b_id;   // set by ow_graph_adapt
} ow_adaptation;

// `adaptations` has an entry for each node, and only those of products with a weight may have a rank. In an expert
// loop every expert gets an A and a B: their names have a "#" for its number, and their sources hold them end to end.
void ow_graph_adapt(ow_graph *graph, ow_adaptation *adaptations, bool trainable);

// The same for a second adapter, whose nodes are `training_only`. Its matrices stay as they are stored, like the
// model's.
void ow_graph_add_training_adapter(ow_graph *graph, ow_adaptation *adaptations);

// Gives a head that shares the embedding's matrix one of its own. This may be done at any point.
void ow_graph_untie_head(ow_graph *graph, const char *name);

// The matrix of a node that is a layer, and its sizes however it is stored.
ow_id ow_layer_weight(const ow_node *node);
int32_t ow_layer_inputs(const ow_value *weight);
int32_t ow_layer_outputs(const ow_value *weight);

// Whether it is a layer without a residual, on the same rows as another linear node: as k_proj is to q_proj.
bool ow_is_sibling_layer(const ow_node *layer, const ow_node *other);
