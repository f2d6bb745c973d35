#include "graph/tiling.h"

#include "graph/images.h"
#include "graph/verify.h"

bool ow_graph_can_be_tiled(const ow_graph *graph) {
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (ow_folded_operand(graph, node) >= 0 ||
            (node->kind == OW_OP_ATTENTION &&
             (node->attributes.attention.bidirectional || node->attributes.attention.by_subsegments ||
              node->attributes.attention.backend == OW_ATTENTION_CUDNN)))
            return false;
    return !ow_graph_has_tower(graph);
}

ow_value ow_state_of(const ow_graph *graph, const ow_node *node) {
    const int32_t cols = ow_cols_of(graph, node->operand[OW_OUTPUT]);
    if (node->kind == OW_OP_CONVOLVE) {
        const int32_t taps = ow_cols_of(graph, node->operand[OW_CONVOLVE_W]);
        return (ow_value){OW_TILE_ROWS, .rows = ow_reach_of_taps(&node->attributes, taps), .cols = cols};
    }
    const int32_t heads = OW_MAX(ow_cols_of(graph, node->operand[OW_DELTA_A]), 1);
    return (ow_value){OW_TILE_ROWS, .rows = heads * node->attributes.delta.key_size, .cols = cols / heads};
}

void ow_graph_carry_states(ow_graph *graph) {
    for (ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const ow_op_signature *signature = ow_op_signature_of(node->kind);
        if (signature->recurrent && ow_state_of(graph, node).rows > 0)
            node->operand[signature->outputs - 1] = node->operand[signature->operands - 1] =
                ow_graph_add_value(graph, ow_state_of(graph, node));
    }
    ow_graph_verify(graph, "carrying states");
}

bool ow_crosses_tiles(const ow_graph *graph, const ow_node *node, int operand) {
    return ow_op_signature_of(node->kind)->keyed >> operand & 1 ||
           ow_graph_value(graph, node->operand[operand])->role == OW_TILE_ROWS;
}
