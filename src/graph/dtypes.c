#include "graph/dtypes.h"

#include "graph/verify.h"

static bool needs_f32(const ow_graph *graph, const ow_node *node, int operand) {
    const ow_value *value = &graph->values[node->operand[operand]],
                   *w = &graph->values[node->operand[OW_LINEAR_BACK_W]];
    const bool sums_cells = node->kind == OW_OP_LINEAR_BACK && operand == OW_LINEAR_BACK_DX &&
                            ow_cell_rows(graph->cell_elements, w->rows, w->cols) < w->rows;
    return !ow_may_be_bf16(node->kind, operand) || node->add >> operand & 1 || sums_cells || value->shared ||
           value->role == OW_SEGMENT_ROWS;
}

static bool makes_scores(const ow_node *node, int operand) {
    return node->kind == OW_OP_ROPE ||
           (node->kind == OW_OP_ATTENTION && (operand == OW_ATTN_Q || operand == OW_ATTN_K));
}

static bool gives_bf16(const ow_graph *graph, const ow_node *node) {
    const ow_id *in = node->operand;
    const bool follows = graph->values[in[ow_op_signature_of(node->kind)->outputs]].dtype == OW_BF16;
    switch (node->kind) {
    case OW_OP_RMSNORM:
    case OW_OP_GLU:
    case OW_OP_ATTENTION:
        return true;
    case OW_OP_LINEAR:
    case OW_OP_LINEAR_BACK:
        return node->is_layer && !in[OW_LINEAR_RESIDUAL];
    case OW_OP_SCALE_ROWS:
        return follows && !in[OW_SCALE_RESIDUAL];
    case OW_OP_MODULATE:
        return follows && !in[OW_MODULATE_RESIDUAL];
    default:
        return follows;
    }
}

void ow_graph_use_bf16(ow_graph *graph, int64_t cell_elements, bool f32_scores) {
    bool *wide = graph->failed ? NULL : ow_alloc(graph->value_count, sizeof *wide);
    graph->failed |= !wide;
    graph->cell_elements = cell_elements;
    for (const ow_node *node = graph->nodes; wide && node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < OW_MAX_OPERANDS; i++)
            wide[node->operand[i]] |=
                !node->operand[i] || needs_f32(graph, node, i) || (f32_scores && makes_scores(node, i));
    for (ow_node *node = graph->nodes; wide && node < graph->nodes + graph->node_count; node++) {
        for (int i = 0; i < ow_op_signature_of(node->kind)->outputs; i++)
            if (!wide[node->operand[i]] && gives_bf16(graph, node))
                graph->values[node->operand[i]].dtype = OW_BF16;
        node->attributes.bf16_adapter =
            node->is_layer || node->training_only || graph->values[node->operand[OW_LINEAR_W]].adapter;
    }
    ow_free(wide);
    ow_graph_verify(graph, "choosing dtypes");
}

void ow_graph_widen_sums(ow_graph *graph) {
    for (const ow_node *node = graph->nodes; !graph->failed && node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < OW_MAX_OPERANDS; i++) // the forward head makes gradients too
            if (graph->values[node->operand[i]].is_gradient && needs_f32(graph, node, i))
                graph->values[node->operand[i]].dtype = OW_F32;
}
