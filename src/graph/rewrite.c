#include "graph/rewrite.h"

#include "base/numbers.h"
#include "graph/streams.h"
#include "graph/verify.h"

// Empties the graph's node list, and appends whatever `visit` makes of each old node.
static void rewrite(ow_graph *graph, void (*visit)(ow_graph *, ow_node, size_t index, void *context), void *context) {
    ow_node *old = graph->nodes;
    size_t count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = graph->node_capacity = 0;
    for (size_t i = 0; i < count && !graph->failed; i++) {
        graph->block = old[i].block;
        graph->loop = old[i].loop;
        visit(graph, old[i], i, context);
    }
    ow_free(old);
}

typedef struct {
    size_t first_node;
    ow_id *selected; // for each old value, its rows at the targets
} selection;

static void keep_targets_of_node(ow_graph *graph, ow_node node, size_t index, void *context) {
    const selection *state = context;
    const ow_op_signature *signature = ow_op_signature_of(node.kind);
    for (int i = 0; index >= state->first_node && i < signature->operands; i++) {
        ow_id id = node.operand[i];
        if (graph->values[id].role != OW_TOKEN_ROWS)
            continue;
        if (i < signature->outputs) {
            graph->values[id].role = OW_TARGET_ROWS;
            continue;
        }
        if (!state->selected[id]) {
            ow_id rows = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = graph->values[id].cols});
            state->selected[id] = ow_graph_add_node(graph, (ow_node){OW_OP_SELECT, .operand = {rows, id}});
        }
        node.operand[i] = state->selected[id];
    }
    ow_graph_add_node(graph, node);
}

void ow_graph_keep_targets(ow_graph *graph) {
    selection state = {graph->node_count, ow_alloc(graph->value_count, sizeof(ow_id))};
    graph->failed |= !state.selected;
    while (state.first_node > 0 && !ow_op_signature_of(graph->nodes[state.first_node - 1].kind)->mixes_rows)
        state.first_node--;
    rewrite(graph, keep_targets_of_node, &state);
    ow_free(state.selected);
    ow_graph_verify(graph, "keeping the targets");
}

// Unlike the last node of a block, the exit's first is the last norm.
void ow_graph_keep_hidden_states(ow_graph *graph, const int32_t *blocks, int count, bool normed) {
    ow_id states[OW_MAX_HIDDEN_STATES];
    size_t end = 0;
    for (int i = 0; i < count; i++) {
        while (graph->nodes[end].block <= blocks[i])
            end++;
        end += normed && blocks[i] == graph->block_count;
        states[i] = graph->nodes[end - 1].operand[0];
    }
    graph->node_count = end;
    graph->block_count = blocks[count - 1];
    ow_begin_exit(graph);
    for (int i = 0; i < count; i++) {
        const ow_value state = *ow_graph_value(graph, states[i]);
        if (state.role == OW_TOKEN_ROWS) {
            const ow_id rows = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = state.cols});
            states[i] = ow_graph_add_node(graph, (ow_node){OW_OP_SELECT, .operand = {rows, states[i]}});
        }
    }
    ow_end_with(graph, ow_side_by_side(graph, states, count));
    ow_graph_verify(graph, "keeping hidden states");
}

void ow_graph_set_arithmetic(ow_graph *graph, ow_precision precision, ow_precision of_attention, ow_attention attention,
                             bool nested) {
    for (ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->is_layer)
            node->attributes.precision = precision;
        if (node->kind == OW_OP_ATTENTION) {
            node->attributes.attention.backend = attention;
            node->attributes.attention.plain = !nested && !node->attributes.attention.by_subsegments;
        }
        if (node->kind == OW_OP_ATTENTION || node->kind == OW_OP_DELTA) {
            node->attributes.precision = of_attention;
        }
    }
}

static int weight_operand(const ow_node *node) {
    return node->kind == OW_OP_HEAD ? OW_HEAD_W : OW_LINEAR_W;
}

ow_id ow_layer_weight(const ow_node *node) {
    return node->operand[weight_operand(node)];
}

bool ow_is_sibling_layer(const ow_node *layer, const ow_node *other) {
    return layer->kind == OW_OP_LINEAR && layer->is_layer && !layer->operand[OW_LINEAR_RESIDUAL] &&
           layer->operand[OW_LINEAR_X] == other->operand[OW_LINEAR_X] && layer->block == other->block &&
           layer->loop.number == other->loop.number;
}

int32_t ow_layer_inputs(const ow_value *weight) {
    return weight->transposed ? weight->rows : weight->cols;
}

int32_t ow_layer_outputs(const ow_value *weight) {
    return weight->transposed ? weight->cols : weight->rows;
}

void ow_graph_untie_head(ow_graph *graph, const char *name) {
    ow_node *head = ow_graph_head(graph);
    if (!head)
        return;
    ow_value *table = &graph->values[ow_layer_weight(head)], own = *table;
    own.name = name;
    table->block = 0;
    table->lookup_only = true;
    head->operand[weight_operand(head)] = ow_graph_add_value(graph, own);
}

typedef struct {
    ow_adaptation *adaptations;
    bool trainable;
} adapting;

static ow_id dropped(ow_graph *graph, ow_id x, float rate, const char *module) {
    const ow_value input = *ow_graph_value(graph, x);
    if (input.rows > 0) // the rows of a stack have no place in the pack to draw by
        return x;
    ow_attributes attributes = {.dropout = {rate, ow_row_kind_of(&input), ow_hash(0, module, strlen(module))}};
    ow_id y = ow_graph_add_rows(graph, x, input.cols);
    return ow_graph_add_node(graph, (ow_node){OW_OP_DROPOUT, .attributes = attributes, .operand = {y, x}});
}

// B lies the wrong way to join the product with a transposed matrix, so it gets a product of its own.
static void adapt_transposed(ow_graph *graph, ow_node node, ow_node down, ow_id b) {
    const ow_attributes plain = {.scale = 1}, scaled = down.attributes;
    const ow_id y = node.operand[0], u = down.operand[OW_LINEAR_Y];
    ow_node up = {OW_OP_LINEAR, .attributes = plain,
                  .operand = {y, ow_graph_add_rows(graph, u, ow_cols_of(graph, u)), b}};
    down.attributes = plain;
    ow_graph_add_node(graph, down);
    ow_graph_add_node(graph,
                      (ow_node){OW_OP_SCALE_ROWS, .attributes = scaled, .operand = {up.operand[OW_LINEAR_X], u}});
    node.operand[0] = ow_graph_add_rows(graph, y, ow_cols_of(graph, y));
    up.operand[OW_LINEAR_RESIDUAL] = ow_graph_add_node(graph, node);
    ow_graph_add_node(graph, up);
}

// Moves the newest node ahead of the layers just before it that read the same rows. The adapters of q, k and v then lie
// together, and so do their layers, and a GPU can launch each three at once.
static void hoist_over_layers(ow_graph *graph) {
    for (size_t n = graph->node_count - 1; !graph->failed && n > 0; n--) {
        const ow_node down = graph->nodes[n];
        if (!ow_is_sibling_layer(&graph->nodes[n - 1], &down))
            return;
        graph->nodes[n] = graph->nodes[n - 1];
        graph->nodes[n - 1] = down;
    }
}

static ow_id add_factor(ow_graph *graph, ow_value factor) {
    factor.experts = graph->loop.experts;
    const ow_id id = ow_graph_add_value(graph, factor);
    for (int32_t e = 0; id && e < factor.experts; e++) {
        ow_value *own = &graph->values[id + e];
        own->name = ow_name_of_expert(graph, factor.name, e);
        own->block = graph->block;
        own->source.offset += (uint64_t)e * (uint64_t)factor.rows * ow_row_bytes(factor.source.dtype, factor.cols);
        own->source.key = ow_mix(factor.source.key, (uint64_t)e);
    }
    return id;
}

static void adapt_node(ow_graph *graph, ow_node node, size_t index, void *context) {
    const adapting *state = context;
    ow_adaptation *lora = &state->adaptations[index];
    if (lora->rank == 0) {
        ow_graph_add_node(graph, node);
        return;
    }
    const bool head = node.kind == OW_OP_HEAD;
    const ow_value base = graph->values[ow_layer_weight(&node)];
    ow_value a = {OW_WEIGHT, OW_F32, lora->rank, ow_layer_inputs(&base), .name = lora->a_name, .source = lora->a};
    ow_value b = {OW_WEIGHT, OW_F32, ow_layer_outputs(&base), lora->rank, .name = lora->b_name, .source = lora->b};
    a.adapter = b.adapter = true;
    a.trainable = b.trainable = state->trainable && !lora->frozen;
    if (lora->shares_a) {
        lora->a_id = lora[-1].a_id;
        node.operand[OW_LINEAR_U] = graph->nodes[graph->node_count - 1].operand[OW_LINEAR_U];
        node.operand[OW_LINEAR_B] = lora->b_id = add_factor(graph, b);
        ow_graph_add_node(graph, node);
        return;
    }

    ow_id x = node.operand[head ? OW_HEAD_X : OW_LINEAR_X];
    ow_node down = {OW_OP_LINEAR, .attributes = {.scale = lora->scale}};
    down.operand[OW_LINEAR_X] = lora->dropout > 0 ? dropped(graph, x, lora->dropout, node.module) : x;
    down.operand[OW_LINEAR_W] = lora->a_id = add_factor(graph, a);
    down.operand[OW_LINEAR_Y] = ow_graph_add_rows(graph, x, lora->rank);
    lora->b_id = add_factor(graph, b);
    if (base.transposed) {
        adapt_transposed(graph, node, down, lora->b_id);
        return;
    }
    node.operand[head ? OW_HEAD_U : OW_LINEAR_U] = ow_graph_add_node(graph, down);
    node.operand[head ? OW_HEAD_B : OW_LINEAR_B] = lora->b_id;
    hoist_over_layers(graph);
    if (head)
        graph->values[node.operand[OW_HEAD_STATE]].cols = ow_head_state_cols(0, lora->rank);
    ow_graph_add_node(graph, node);
}

void ow_graph_adapt(ow_graph *graph, ow_adaptation *adaptations, bool trainable) {
    rewrite(graph, adapt_node, &(adapting){adaptations, trainable});
    ow_graph_verify(graph, "adding adapters");
}

// The layer's product has room for one adapter, so this one's term comes as its residual.
static void add_training_term(ow_graph *graph, ow_node node, size_t index, void *context) {
    const ow_adaptation *lora = (const ow_adaptation *)context + index;
    if (lora->rank > 0) {
        const ow_id x = node.operand[OW_LINEAR_X];
        const int32_t inputs = ow_cols_of(graph, x), outputs = ow_cols_of(graph, node.operand[OW_LINEAR_Y]);
        ow_node down = {OW_OP_LINEAR, .attributes = {.scale = lora->scale}, .operand = {0, x}, .training_only = true};
        ow_node up = {OW_OP_LINEAR, .attributes = {.scale = 1}, .training_only = true};
        down.operand[OW_LINEAR_W] = ow_graph_add_value(
            graph, (ow_value){OW_WEIGHT, lora->a.dtype, lora->rank, inputs, .name = lora->a_name, .source = lora->a});
        down.operand[OW_LINEAR_Y] = ow_graph_add_rows(graph, x, lora->rank);
        up.operand[OW_LINEAR_X] = ow_graph_add_node(graph, down);
        up.operand[OW_LINEAR_W] = ow_graph_add_value(
            graph, (ow_value){OW_WEIGHT, lora->b.dtype, outputs, lora->rank, .name = lora->b_name, .source = lora->b});
        up.operand[OW_LINEAR_RESIDUAL] = node.operand[OW_LINEAR_RESIDUAL];
        up.operand[OW_LINEAR_Y] = ow_graph_add_rows(graph, x, outputs);
        node.operand[OW_LINEAR_RESIDUAL] = ow_graph_add_node(graph, up);
    }
    ow_graph_add_node(graph, node);
}

void ow_graph_add_training_adapter(ow_graph *graph, ow_adaptation *adaptations) {
    rewrite(graph, add_training_term, adaptations);
    ow_graph_verify(graph, "adding the training adapter");
}
