#include "graph/backward.h"

// What the walk knows about a value of the forward graph.
typedef struct {
    int32_t producer;     // its node, for an activation
    int32_t pending_uses; // of a trainable weight: nodes whose backward has yet to add to its gradient
    bool needs_gradient;  // it depends on a trainable weight
    ow_id gradient;
    ow_id again;   // its recomputed twin in the current block
    bool fleeting; // that twin was cheap, and made only on the way to another value
} fact;

typedef struct {
    ow_graph *graph;
    const ow_backward_options *options;
    fact *facts;
    size_t value_count;
    bool summed; // a gradient has been added to the sum of squares
} walk;

// ---- Values that backward reads ----

static bool is_cheap(ow_op_kind kind) {
    return kind == OW_OP_RMSNORM || kind == OW_OP_GLU || kind == OW_OP_DROPOUT || kind == OW_OP_SELECT;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than one block is long
static ow_id recall(walk *w, ow_id id) {
    ow_graph *graph = w->graph;
    if (!ow_is_activation(ow_graph_value(graph, id)))
        return id;
    ow_node node = graph->nodes[w->facts[id].producer];
    bool recomputed = node.block >= 1 && node.block <= w->options->recomputed_blocks;
    if (node.block != graph->block || !(recomputed || is_cheap(node.kind)))
        return id;
    if (w->facts[id].again)
        return w->facts[id].again;
    const ow_op_signature *signature = ow_op_signature_of(node.kind);
    for (int i = signature->outputs; i < signature->operands; i++)
        node.operand[i] = recall(w, node.operand[i]);
    for (int i = 0; i < signature->outputs; i++) {
        fact *output = &w->facts[node.operand[i]];
        output->again = ow_graph_add_rows(graph, node.operand[i], graph->values[node.operand[i]].cols);
        output->fleeting = is_cheap(node.kind);
        node.operand[i] = output->again;
    }
    ow_graph_add_node(graph, node);
    return w->facts[id].again;
}

// A forward value as the backward pass can read it: kept, or made again here. Cheap values on the way are let go, so
// that they hold no memory until their own turn.
static ow_id need(walk *w, ow_id id) {
    size_t first_new = w->graph->node_count;
    ow_id result = recall(w, id);
    w->facts[id].fleeting = false;
    for (size_t other = 1; w->graph->node_count > first_new && other < w->value_count; other++)
        if (w->facts[other].fleeting)
            w->facts[other].again = w->facts[other].fleeting = false;
    return result;
}

// ---- Gradients ----

static bool wants(const walk *w, ow_id id) {
    return w->facts[id].needs_gradient;
}

static ow_id rows_like(walk *w, ow_id id) {
    return ow_graph_add_rows(w->graph, id, ow_graph_value(w->graph, id)->cols);
}

static ow_id tensor_like(walk *w, ow_id weight, ow_role role) {
    const ow_value *like = ow_graph_value(w->graph, weight);
    return ow_graph_add_value(w->graph, (ow_value){role, OW_F32, like->rows, like->cols, like->block});
}

// Makes the node's operand `index` the gradient of `id`, if that needs one: written the first time, added to after.
static void accumulate(walk *w, ow_node *node, int index, ow_id id) {
    fact *known = &w->facts[id];
    if (!known->needs_gradient)
        return;
    if (known->gradient)
        node->add |= 1U << index;
    else
        known->gradient = ow_is_activation(&w->graph->values[id]) ? rows_like(w, id) : tensor_like(w, id, OW_GRADIENT);
    node->operand[index] = known->gradient;
}

// Emits a node whose first operand is the gradient of `id`, if that needs one.
static void emit_into(walk *w, ow_id id, ow_node node) {
    accumulate(w, &node, 0, id);
    if (wants(w, id))
        ow_graph_add_node(w->graph, node);
}

// Adds finished rows to a gradient. They become that gradient if it has none, so nothing else may read them afterwards.
static void hand_over(walk *w, ow_id id, ow_id rows) {
    if (w->facts[id].gradient)
        emit_into(w, id, (ow_node){OW_OP_SCALE_ROWS, .attributes = {.scale = 1}, .operand = {0, rows}});
    else if (wants(w, id))
        w->facts[id].gradient = rows;
}

static void emit_step(walk *w, ow_id weight) {
    ow_id first = w->options->adamw ? tensor_like(w, weight, OW_STATE) : 0;
    ow_id second = w->options->adamw ? tensor_like(w, weight, OW_STATE) : 0;
    w->graph->values[weight].moments[0] = first;
    w->graph->values[weight].moments[1] = second;
    ow_graph_add_node(w->graph, (ow_node){OW_OP_STEP, .operand = {weight, first, second, w->facts[weight].gradient}});
}

static bool steps_early(const walk *w, ow_id weight) {
    return w->options->steps_early && w->options->steps_early[w->graph->values[weight].block];
}

// The hook for a final gradient: call it after each node that adds to a weight's.
static void weight_used(walk *w, ow_id weight) {
    fact *known = &w->facts[weight];
    if (!known->needs_gradient || --known->pending_uses > 0)
        return;
    ow_graph_add_node(
        w->graph, (ow_node){OW_OP_SUM_SQUARES, .add = w->summed, .operand = {w->graph->sum_squares, known->gradient}});
    w->summed = true;
    if (steps_early(w, weight))
        emit_step(w, weight);
}

static void emit_weight_gradient(walk *w, ow_id weight, ow_id dy, ow_id x, ow_precision precision) {
    if (!wants(w, weight))
        return;
    ow_attributes attributes = {.scale = 1, .precision = precision};
    emit_into(w, weight, (ow_node){OW_OP_WEIGHT_GRAD, .attributes = attributes, .operand = {0, dy, need(w, x)}});
    weight_used(w, weight);
}

// ---- One rule for each operation ----

// For an adapter's u = scale * x A^T, given du = scale * (the gradient of u). With `folded`, the layer's own backward
// product adds du A to the gradient of x.
static void adapter_back(walk *w, const ow_node *down, ow_id du, bool folded) {
    ow_id x = down->operand[OW_LINEAR_X], a = down->operand[OW_LINEAR_W];
    emit_weight_gradient(w, a, du, x, OW_PRECISION_F32);
    if (!folded)
        emit_into(w, x, (ow_node){OW_OP_LINEAR_BACK, .attributes = {.scale = 1}, .operand = {0, du, a}});
}

// Weight gradients come first, so that the input is dead before its gradient needs room.
static void linear_back(walk *w, const ow_node *node, ow_id dy) {
    const ow_id *in = node->operand;
    ow_node back = {OW_OP_LINEAR_BACK, .attributes = node->attributes, .operand = {0, dy, in[OW_LINEAR_W]}};
    if (in[OW_LINEAR_U]) {
        const ow_node down = w->graph->nodes[w->facts[in[OW_LINEAR_U]].producer];
        ow_id du = rows_like(w, in[OW_LINEAR_U]);
        ow_graph_add_node(w->graph, (ow_node){OW_OP_LINEAR_BACK, .attributes = down.attributes,
                                              .operand = {du, dy, in[OW_LINEAR_B]}});
        bool folded = down.operand[OW_LINEAR_X] == in[OW_LINEAR_X];
        adapter_back(w, &down, du, folded);
        emit_weight_gradient(w, in[OW_LINEAR_B], dy, in[OW_LINEAR_U], OW_PRECISION_F32);
        back.operand[OW_LINEAR_BACK_DU] = folded ? du : 0;
        back.operand[OW_LINEAR_BACK_A] = folded ? down.operand[OW_LINEAR_W] : 0;
    }
    emit_weight_gradient(w, in[OW_LINEAR_W], dy, in[OW_LINEAR_X], node->attributes.precision);
    emit_into(w, in[OW_LINEAR_BIAS], (ow_node){OW_OP_BIAS_GRAD, .operand = {0, dy}});
    weight_used(w, in[OW_LINEAR_BIAS]);
    emit_into(w, in[OW_LINEAR_X], back);
    hand_over(w, in[OW_LINEAR_RESIDUAL], dy);
}

static void rmsnorm_back(walk *w, const ow_node *node, ow_id dy) {
    ow_id x = node->operand[OW_NORM_X], weight = node->operand[OW_NORM_W];
    ow_node back = {OW_OP_RMSNORM_BACK, .attributes = node->attributes, .operand = {0, 0, dy, need(w, x), weight}};
    accumulate(w, &back, OW_NORM_BACK_DX, x);
    accumulate(w, &back, OW_NORM_BACK_DW, weight);
    ow_graph_add_node(w->graph, back);
    weight_used(w, weight);
}

// For a backward operation with the operands (a gradient for each input, dy, the forward's from `first_read` on).
static void mirror_back(walk *w, const ow_node *node, ow_id dy, ow_op_kind kind, int first_read) {
    const ow_op_signature *forward = ow_op_signature_of(node->kind);
    const ow_id *inputs = node->operand + forward->outputs;
    const int input_count = forward->operands - forward->outputs;
    ow_node back = {kind, .attributes = node->attributes};
    back.operand[input_count] = dy;
    for (int i = first_read; i < forward->operands; i++)
        back.operand[input_count + 1 + i - first_read] = need(w, node->operand[i]);
    for (int i = 0; i < input_count; i++)
        back.operand[i] = rows_like(w, inputs[i]);
    ow_graph_add_node(w->graph, back);
    for (int i = 0; i < input_count; i++)
        hand_over(w, inputs[i], back.operand[i]);
}

static void rope_back(walk *w, const ow_node *node, ow_id dy) {
    ow_node back = {OW_OP_ROPE, .attributes = node->attributes};
    back.attributes.rope.inverse = true;
    back.operand[OW_ROPE_X] = dy;
    back.operand[OW_ROPE_TABLE] = need(w, node->operand[OW_ROPE_TABLE]);
    back.operand[OW_ROPE_Y] = rows_like(w, dy);
    hand_over(w, node->operand[OW_ROPE_X], ow_graph_add_node(w->graph, back));
}

static ow_id times_factors(walk *w, ow_id rows, float scale) {
    return ow_graph_add_node(w->graph, (ow_node){OW_OP_SCALE_ROWS, .attributes = {.scale = scale},
                                                 .operand = {rows_like(w, rows), rows, w->graph->factors}});
}

// The forward head makes its inputs' gradients too, but for each target's factor: so it is given those outputs here.
static void head_back(walk *w, size_t index) {
    ow_graph *graph = w->graph;
    const ow_node head = graph->nodes[index];
    const ow_id x = head.operand[OW_HEAD_X], u = head.operand[OW_HEAD_U];
    const ow_id weight = head.operand[OW_HEAD_W], b = head.operand[OW_HEAD_B];
    ow_id dx = wants(w, x) ? rows_like(w, x) : 0, du = u ? rows_like(w, u) : 0;
    graph->nodes[index].operand[OW_HEAD_DX] = dx;
    graph->nodes[index].operand[OW_HEAD_DU] = du;
    graph->values[head.operand[OW_HEAD_STATE]].cols = ow_head_state_cols(graph->values[dx].cols, graph->values[u].cols);
    if (wants(w, weight) || wants(w, b)) {
        ow_node back = {OW_OP_HEAD_GRAD, .attributes = head.attributes,
                        .operand = {0, 0, graph->factors, graph->scores, need(w, x), weight, u, b}};
        accumulate(w, &back, OW_HEAD_GRAD_DW, weight);
        accumulate(w, &back, OW_HEAD_GRAD_DB, b);
        ow_graph_add_node(graph, back);
        weight_used(w, weight);
        weight_used(w, b);
    }
    if (dx)
        hand_over(w, x, times_factors(w, dx, 1));
    if (du) {
        const ow_node down = graph->nodes[w->facts[u].producer];
        adapter_back(w, &down, times_factors(w, du, down.attributes.scale), false);
    }
}

static void node_back(walk *w, size_t index) {
    const ow_node node = w->graph->nodes[index];
    const ow_id dy = w->facts[node.operand[0]].gradient, input = node.operand[OW_INPUT];
    w->graph->block = node.block;
    if (node.kind == OW_OP_HEAD)
        head_back(w, index);
    if (!dy) // nothing trainable lies below it, or it is an adapter's first product, which its layer has dealt with
        return;
    switch (node.kind) {
    case OW_OP_EMBED:
        emit_into(w, input, (ow_node){OW_OP_EMBED_BACK, .attributes = node.attributes, .operand = {0, dy}});
        weight_used(w, input);
        break;
    case OW_OP_RMSNORM:
        rmsnorm_back(w, &node, dy);
        break;
    case OW_OP_LINEAR:
        linear_back(w, &node, dy);
        break;
    case OW_OP_ROPE:
        rope_back(w, &node, dy);
        break;
    case OW_OP_GLU:
        mirror_back(w, &node, dy, OW_OP_GLU_BACK, OW_GLU_GATE);
        break;
    case OW_OP_ATTENTION:
        mirror_back(w, &node, dy, OW_OP_ATTENTION_BACK, OW_ATTN_O);
        break;
    case OW_OP_SELECT:
        emit_into(w, input, (ow_node){OW_OP_SELECT_BACK, .operand = {0, dy}});
        break;
    case OW_OP_DROPOUT:
        emit_into(w, input, (ow_node){OW_OP_DROPOUT, .attributes = node.attributes, .operand = {0, dy}});
        break;
    default: // no forward graph passes a gradient through the others
        break;
    }
}

static void learn_facts(walk *w) {
    const ow_graph *graph = w->graph;
    for (size_t id = 1; id < w->value_count; id++)
        w->facts[id].needs_gradient = graph->values[id].trainable;
    for (size_t n = 0; n < graph->node_count; n++) {
        const ow_node *node = &graph->nodes[n];
        const ow_op_signature *signature = ow_op_signature_of(node->kind);
        bool needs_gradient = false;
        for (int i = signature->outputs; i < signature->operands; i++) {
            needs_gradient |= wants(w, node->operand[i]);
            w->facts[node->operand[i]].pending_uses++;
        }
        for (int i = 0; i < signature->outputs; i++)
            if (node->operand[i])
                w->facts[node->operand[i]] = (fact){.producer = (int32_t)n, .needs_gradient = needs_gradient};
    }
}

void ow_graph_derive_backward(ow_graph *graph, const ow_backward_options *options) {
    graph->factors = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = 1, .shared = true});
    graph->sum_squares = ow_graph_add_value(graph, (ow_value){OW_RESULT, .rows = 1, .cols = 2, .shared = true});
    walk w = {graph, options, ow_alloc(graph->value_count, sizeof(fact)), graph->value_count};
    graph->failed |= !w.facts;
    if (!graph->failed)
        learn_facts(&w);
    graph->phase = OW_BACKWARD;
    for (size_t index = graph->node_count; index-- > 0 && !graph->failed;)
        node_back(&w, index);
    graph->phase = OW_STEP;
    for (ow_id id = 1; (size_t)id < w.value_count && !graph->failed; id++) {
        graph->block = graph->values[id].block;
        if (graph->values[id].trainable && w.facts[id].gradient && !steps_early(&w, id))
            emit_step(&w, id);
    }
    ow_free(w.facts);
}
