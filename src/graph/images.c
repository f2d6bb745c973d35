#include "graph/images.h"

#include "base/numbers.h"
#include "graph/streams.h"
#include "graph/verify.h"

// The graph's nodes, for ow_free. It is left with none.
static ow_node *set_nodes_aside(ow_graph *graph, size_t *count) {
    ow_node *nodes = graph->nodes;
    *count = graph->failed ? 0 : graph->node_count;
    graph->nodes = NULL;
    graph->node_count = graph->node_capacity = 0;
    return nodes;
}

static void add_again(ow_graph *graph, ow_node node, int32_t block) {
    graph->block = block;
    graph->loop = node.loop;
    ow_graph_add_node(graph, node);
}

// Makes the node's output that of a sum with a part of the features, so that its readers need not change.
static void add_with_features(ow_graph *graph, ow_node node, int32_t part, int32_t depth) {
    const ow_id sum = node.operand[OW_OUTPUT], all = graph->inputs[OW_IMAGE_FEATURES];
    const int32_t cols = ow_cols_of(graph, sum);
    const ow_id own = node.operand[OW_OUTPUT] = ow_graph_add_rows(graph, sum, cols);
    add_again(graph, node, node.block);
    ow_id features = depth > 1 ? ow_columns(graph, all, part * cols, cols) : all;
    if (ow_graph_value(graph, sum)->role == OW_TARGET_ROWS)
        features = ow_graph_add_node(
            graph, (ow_node){OW_OP_SELECT, .operand = {ow_graph_add_rows(graph, sum, cols), features}});
    ow_graph_add_node(graph, (ow_node){OW_OP_SCALE_ROWS, .attributes = {.scale = 1},
                                       .operand = {sum, own, part == 0 ? graph->inputs[OW_IS_TEXT] : 0, 0, features}});
}

void ow_graph_take_images(ow_graph *graph, int32_t depth) {
    size_t count;
    OW_SCOPED(ow_free_at) ow_node *nodes = set_nodes_aside(graph, &count);
    ow_input(graph, OW_IS_TEXT, OW_TOKEN_ROWS, 1);
    ow_input(graph, OW_IMAGE_FEATURES, OW_TOKEN_ROWS, depth * ow_cols_of(graph, graph->embedding));
    for (size_t n = 0; n < count && !graph->failed; n++) {
        const ow_node *node = &nodes[n];
        const bool embeds = node->kind == OW_OP_EMBED && node->operand[OW_EMBED_TABLE] == graph->embedding;
        const bool ends_block = node->block > 0 && n + 1 < count && nodes[n + 1].block != node->block;
        if (embeds || (ends_block && node->block < depth))
            add_with_features(graph, *node, node->block, depth);
        else
            add_again(graph, *node, node->block);
    }
    ow_graph_verify(graph, "taking images");
}

void ow_graph_see_whole_images(ow_graph *graph, bool only_where_sliding) {
    for (ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->kind == OW_OP_ATTENTION && ow_tower_pack_of(graph, node) < 0 &&
            (!only_where_sliding || node->attributes.attention.window > 0)) {
            node->attributes.attention.by_subsegments = true;
            node->attributes.attention.plain = false;
        }
    }
}

// Emits the tower, and returns the tokens that it makes. They are its last block's.
static ow_id add_tower(ow_graph *graph, int32_t merge, void (*emit)(void *, ow_graph *), void *context) {
    const ow_graph text = *graph;
    memset(graph->inputs, 0, sizeof graph->inputs);
    graph->block = graph->block_count = 0;
    emit(context, graph);
    const ow_id tokens = graph->outputs;
    for (ow_value *value = graph->values + text.value_count; value < graph->values + graph->value_count; value++) {
        value->lookup_only = false; // the engine gathers rows only by the text's tokens
        if (value->role == OW_TOKEN_ROWS)
            *value = (ow_value){OW_PATCH_ROWS, value->dtype, merge, value->cols, .shared = value->shared};
        if (value->role == OW_TARGET_ROWS)
            *value = (ow_value){OW_IMAGE_ROWS, value->dtype, 0, value->cols};
    }
    memmove(graph->inputs + OW_FIRST_TOWER_INPUT, graph->inputs, OW_MAX_TOWER_INPUTS * sizeof *graph->inputs);
    memcpy(graph->inputs, text.inputs, OW_FIRST_TOWER_INPUT * sizeof *graph->inputs);
    graph->outputs = text.outputs;
    graph->block_count++;
    return tokens;
}

// Marks the node's outputs if it reads a marked value, and says whether it does.
static bool spread_marks(const ow_node *node, bool *marked) {
    bool reads = false;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        reads |= marked[node->operand[i]];
    for (int i = 0; i < ow_op_signature_of(node->kind)->outputs; i++)
        marked[node->operand[i]] = reads && node->operand[i];
    return reads;
}

// What the text model's entry makes of the features moves to the tower's last block, and the rest of it stays.
void ow_graph_join_tower(ow_graph *graph, int32_t merge, void (*emit)(void *, ow_graph *), void *context) {
    const ow_id features = graph->inputs[OW_IMAGE_FEATURES];
    const size_t text_values = graph->value_count;
    const int32_t text_blocks = graph->block_count;
    size_t count;
    OW_SCOPED(ow_free_at) ow_node *nodes = set_nodes_aside(graph, &count);
    OW_SCOPED(ow_free_at) bool *sees = ow_alloc(text_values, sizeof *sees);
    graph->failed |= !sees;
    if (graph->failed)
        return;
    sees[features] = true;
    graph->values[features].shared = false;
    graph->inputs[OW_IMAGE_FEATURES] = 0;
    for (size_t n = 0; nodes[n].block == 0; n++)
        if (!spread_marks(&nodes[n], sees))
            add_again(graph, nodes[n], 0);
    const ow_id tokens = add_tower(graph, merge, emit, context);
    const int32_t shift = graph->block_count;
    add_again(graph, (ow_node){OW_OP_SELECT_BACK, .operand = {features, tokens}}, shift);
    for (size_t n = 0; n < count; n++)
        if (nodes[n].block > 0 || sees[nodes[n].operand[OW_OUTPUT]])
            add_again(graph, nodes[n], nodes[n].block + shift);
    graph->block_count += text_blocks;
    ow_graph_verify(graph, "joining the vision tower");
}

int ow_tower_pack_of(const ow_graph *graph, const ow_node *node) {
    bool of_images = false, of_text = false;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        const ow_role role = graph->values[node->operand[i]].role;
        of_images |= role == OW_PATCH_ROWS || role == OW_IMAGE_ROWS;
        of_text |= role == OW_TOKEN_ROWS;
    }
    if (!of_images || of_text)
        return of_images ? OW_PLACES_PACK : -1;
    if (ow_attends(node->kind) && node->attributes.attention.by_subsegments)
        return OW_WINDOWS_PACK;
    const bool unmerges = node->kind == OW_OP_SELECT && graph->values[node->operand[OW_OUTPUT]].role == OW_PATCH_ROWS;
    return unmerges ? OW_INVERSE_PACK : OW_PATCHES_PACK;
}

int ow_folded_operand(const ow_graph *graph, const ow_node *node) {
    if (node->kind != OW_OP_SELECT)
        return -1;
    const int32_t output = ow_cols_of(graph, node->operand[OW_OUTPUT]),
                  input = ow_cols_of(graph, node->operand[OW_INPUT]);
    return output > input ? OW_INPUT : output < input ? OW_OUTPUT : -1;
}
