#include "graph/build.h"

#include <stdarg.h>
#include <stdio.h>

const char *ow_name(ow_graph *graph, const char *format, ...) {
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    const char *name = ow_arena_format(&graph->names, "%s", text);
    graph->failed |= !name;
    return name ? name : "";
}

void ow_begin_block(ow_graph *graph) {
    graph->block = ++graph->block_count;
}

void ow_begin_exit(ow_graph *graph) {
    graph->block = graph->block_count + 1;
}

static int32_t cols_of(const ow_graph *graph, ow_id id) {
    return ow_graph_value(graph, id)->cols;
}

static ow_id matrix(ow_graph *graph, const char *module, int32_t rows, int32_t cols) {
    const char *name = ow_name(graph, "%s.weight", module);
    return ow_graph_add_value(graph,
                              (ow_value){OW_WEIGHT, .rows = rows, .cols = cols, .lookup_only = true, .name = name});
}

static ow_id vector(ow_graph *graph, const char *module, const char *part, int32_t size) {
    const char *name = ow_name(graph, "%s.%s", module, part);
    return ow_graph_add_value(graph, (ow_value){OW_WEIGHT, .rows = 1, .cols = size, .vector = true, .name = name});
}

ow_id ow_embedding(ow_graph *graph, const char *module, int32_t vocabulary, int32_t hidden) {
    ow_id table = matrix(graph, module, vocabulary, hidden);
    ow_id y = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = hidden});
    return ow_graph_add_node(graph, (ow_node){OW_OP_EMBED, .attributes = {.scale = 1}, .operand = {y, table}});
}

ow_id ow_rmsnorm(ow_graph *graph, const char *module, ow_id x, float epsilon) {
    return ow_head_rmsnorm(graph, module, x, cols_of(graph, x), epsilon);
}

ow_id ow_head_rmsnorm(ow_graph *graph, const char *module, ow_id x, int32_t head_size, float epsilon) {
    ow_id weight = vector(graph, module, "weight", head_size);
    ow_id y = ow_graph_add_rows(graph, x, cols_of(graph, x));
    return ow_graph_add_node(graph,
                             (ow_node){OW_OP_RMSNORM, .attributes = {.norm = {epsilon}}, .operand = {y, x, weight}});
}

ow_id ow_linear(ow_graph *graph, const char *module, ow_id x, ow_linear_shape shape) {
    ow_node node = {OW_OP_LINEAR, .attributes = {.scale = 1}, .module = module};
    node.operand[OW_LINEAR_X] = x;
    node.operand[OW_LINEAR_W] = matrix(graph, module, shape.outputs, cols_of(graph, x));
    node.operand[OW_LINEAR_BIAS] = shape.bias ? vector(graph, module, "bias", shape.outputs) : 0;
    node.operand[OW_LINEAR_RESIDUAL] = shape.residual;
    node.operand[OW_LINEAR_Y] = ow_graph_add_rows(graph, x, shape.outputs);
    return ow_graph_add_node(graph, node);
}

ow_id ow_glu(ow_graph *graph, ow_activation activation, ow_id gate, ow_id up) {
    ow_id y = ow_graph_add_rows(graph, gate, cols_of(graph, gate));
    return ow_graph_add_node(graph,
                             (ow_node){OW_OP_GLU, .attributes = {.glu = {activation}}, .operand = {y, gate, up}});
}

ow_id ow_rope_table(ow_graph *graph, const float *frequencies, int32_t count, float scale) {
    ow_id constant =
        ow_graph_add_value(graph, (ow_value){OW_WEIGHT, .rows = 1, .cols = count, .source = {.values = frequencies}});
    ow_id table = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = 2 * count});
    return ow_graph_add_node(graph,
                             (ow_node){OW_OP_ROPE_TABLE, .attributes = {.scale = scale}, .operand = {table, constant}});
}

ow_id ow_rope(ow_graph *graph, ow_id x, ow_id table, int32_t head_size) {
    ow_id y = ow_graph_add_rows(graph, x, cols_of(graph, x));
    return ow_graph_add_node(graph,
                             (ow_node){OW_OP_ROPE, .attributes = {.rope = {head_size}}, .operand = {y, x, table}});
}

ow_id ow_attend(ow_graph *graph, ow_id q, ow_id k, ow_id v, int32_t head_size, float scale, int32_t window) {
    ow_id o = ow_graph_add_rows(graph, q, cols_of(graph, q));
    ow_id lse = ow_graph_add_rows(graph, q, cols_of(graph, q) / head_size);
    ow_attributes attributes = {.scale = scale, .attention = {.head_size = head_size, .window = window}};
    return ow_graph_add_node(graph, (ow_node){OW_OP_ATTENTION, .attributes = attributes, .operand = {o, lse, q, k, v}});
}

void ow_head(ow_graph *graph, const char *module, const char *weight_module, ow_id x, int32_t vocabulary) {
    ow_id tied = ow_graph_find(graph, ow_name(graph, "%s.weight", weight_module));
    ow_node node = {OW_OP_HEAD, .attributes = {.scale = 1}, .module = module};
    node.operand[OW_HEAD_X] = x;
    node.operand[OW_HEAD_W] = tied ? tied : matrix(graph, weight_module, vocabulary, cols_of(graph, x));
    node.operand[OW_HEAD_STATE] = ow_graph_add_rows(graph, x, ow_head_state_cols(0, 0));
    node.operand[OW_HEAD_SCORES] = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = 2, .shared = true});
    graph->scores = ow_graph_add_node(graph, node);
}
