#include "graph/streams.h"

static ow_id rows_of(ow_graph *graph, ow_role role, ow_id as_wide_as) {
    return ow_graph_add_value(graph, (ow_value){role, .cols = ow_cols_of(graph, as_wide_as)});
}

ow_id ow_input(ow_graph *graph, int index, ow_role role, int32_t cols) {
    return graph->inputs[index] = ow_graph_add_value(graph, (ow_value){role, .cols = cols, .shared = true});
}

ow_id ow_stacked_input(ow_graph *graph, int index, ow_role role, int32_t height, int32_t cols) {
    return graph->inputs[index] =
               ow_graph_add_value(graph, (ow_value){role, .rows = height, .cols = cols, .shared = true});
}

// The engine shows this operation each stack as one wide row: see ow_layout_op.
ow_id ow_unstack(ow_graph *graph, ow_id stacks, int32_t place) {
    const int32_t cols = ow_cols_of(graph, stacks);
    const ow_id y = rows_of(graph, ow_graph_value(graph, stacks)->role, stacks);
    return ow_graph_add_node(
        graph, (ow_node){OW_OP_COLUMNS, .attributes = {.columns = {place * cols, cols, cols}}, .operand = {y, stacks}});
}

void ow_end_with(ow_graph *graph, ow_id rows) {
    graph->outputs = rows;
    if (rows)
        graph->values[rows].shared = true;
}

ow_id ow_join(ow_graph *graph, ow_streams streams) {
    const ow_id y = rows_of(graph, OW_TOKEN_ROWS, streams.context);
    return ow_graph_add_node(graph, (ow_node){OW_OP_JOIN, .operand = {y, streams.context, streams.targets}});
}

ow_streams ow_split(ow_graph *graph, ow_id rows) {
    ow_streams streams;
    streams.context = rows_of(graph, OW_CONTEXT_ROWS, rows);
    streams.targets = rows_of(graph, OW_TARGET_ROWS, rows);
    ow_graph_add_node(graph, (ow_node){OW_OP_SPLIT, .operand = {streams.context, streams.targets, rows}});
    return streams;
}

static ow_id modulate(ow_graph *graph, ow_id x, ow_id by, ow_id residual, ow_attributes attributes) {
    attributes.modulate.rows = ow_row_kind_of(ow_graph_value(graph, x));
    const ow_id y = ow_graph_add_rows(graph, x, ow_cols_of(graph, x));
    return ow_graph_add_node(graph,
                             (ow_node){OW_OP_MODULATE, .attributes = attributes, .operand = {y, x, by, residual}});
}

ow_id ow_modulate(ow_graph *graph, ow_id x, ow_id by, int32_t scale, int32_t shift) {
    const int32_t cols = ow_cols_of(graph, x);
    return modulate(graph, x, by, 0,
                    (ow_attributes){.modulate = {1, scale * cols, shift == OW_NO_SHIFT ? -1 : shift * cols}});
}

ow_id ow_gated_add(ow_graph *graph, ow_id x, ow_id by, int32_t gate, ow_id residual) {
    return modulate(graph, x, by, residual, (ow_attributes){.modulate = {0, gate * ow_cols_of(graph, x), -1}});
}

// sigmoid(2 x) - sigmoid(-2 x)
ow_id ow_tanh(ow_graph *graph, ow_id x) {
    const ow_id falling = ow_glu(graph, OW_SIGMOID, ow_add(graph, x, 0, -2), 0);
    const ow_id rising = ow_glu(graph, OW_SIGMOID, ow_add(graph, x, 0, 2), 0);
    return ow_add(graph, ow_add(graph, falling, 0, -1), rising, 1);
}

ow_id ow_add_vector(ow_graph *graph, const char *name, ow_id x) {
    ow_node node = {OW_OP_SCALE_ROWS, .attributes = {.scale = 1}, .operand = {0, x}};
    node.operand[OW_SCALE_BIAS] = ow_vector(graph, name, ow_cols_of(graph, x));
    node.operand[OW_OUTPUT] = ow_graph_add_rows(graph, x, ow_cols_of(graph, x));
    return ow_graph_add_node(graph, node);
}

ow_id ow_rope_neighbours(ow_graph *graph, ow_id x, ow_id table, int32_t head_size) {
    const ow_id y = ow_rope(graph, x, table, head_size);
    if (y)
        graph->nodes[graph->node_count - 1].attributes.rope.neighbours = true;
    return y;
}
