// Lets a text model's graph take images: as rows of features from the host, or through a vision tower of its own.
#pragma once

#include "graph/graph.h"

// The inputs of such a graph. The first three have a row for each token: 1 for text and 0 for an image's; whatever its
// family adds; and an image's features, or zeros. A tower's inputs take the place of the last.
enum { OW_IS_TEXT, OW_ROW_FACTS, OW_IMAGE_FEATURES, OW_FIRST_TOWER_INPUT };
enum { OW_MAX_TOWER_INPUTS = OW_MAX_INPUTS - OW_FIRST_TOWER_INPUT };

// The features have `depth` parts side by side, each as wide as the model. The first replaces the token's embedding,
// and part d is added after block d.
void ow_graph_take_images(ow_graph *graph, int32_t depth);

// Makes the text model's attention go by the subsegments of tensor/subsegments.h: in all layers, or in those that
// slide.
void ow_graph_see_whole_images(ow_graph *graph, bool only_where_sliding);

// After ow_graph_take_images, and before adapters: makes the features in the graph itself. `emit` adds a tower as it
// would to an empty graph, with `merge` patches for each token. Its blocks then come before the text model's.
void ow_graph_join_tower(ow_graph *graph, int32_t merge, void (*emit)(void *context, ow_graph *graph), void *context);

static inline bool ow_graph_has_tower(const ow_graph *graph) {
    return graph->inputs[OW_FIRST_TOWER_INPUT] &&
           ow_graph_value(graph, graph->inputs[OW_FIRST_TOWER_INPUT])->role == OW_PATCH_ROWS;
}

// Which of a pack's `tower` packs the node runs on, or -1 for the pack itself.
int ow_tower_pack_of(const ow_graph *graph, const ow_node *node);

// OW_OP_SELECT merges a tower's patches: where one operand is k times narrower than the other, each k of its rows are
// taken for one. That needs no device's help, only rows without gaps. This is that operand, or -1.
int ow_folded_operand(const ow_graph *graph, const ow_node *node);
