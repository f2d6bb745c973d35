// The backward of each operation.
#include "graph/rewrite.h"
#include "graph/walk.h"

static void emit_weight_gradient(ow_walk *w, ow_id weight, ow_id dy, ow_id x, const ow_node *product) {
    if (!ow_wants(w, weight))
        return;
    const ow_attributes attributes = {1, product->attributes.precision,
                                      product->attributes.bf16_adapter && !product->is_layer};
    ow_emit_into(w, weight, (ow_node){OW_OP_WEIGHT_GRAD, .attributes = attributes, .operand = {0, dy, ow_need(w, x)}});
    ow_weight_used(w, weight);
}

// For an adapter's u = scale * x A^T, given du = scale * (the gradient of u).
static void emit_down_gradient(ow_walk *w, const ow_node *down, ow_id du) {
    emit_weight_gradient(w, down->operand[OW_LINEAR_W], du, down->operand[OW_LINEAR_X], down);
}

static void emit_adapter_term(ow_walk *w, const ow_node *down, ow_id du) {
    ow_emit_into(w, down->operand[OW_LINEAR_X],
                 (ow_node){OW_OP_LINEAR_BACK, .attributes = {1, .bf16_adapter = down->attributes.bf16_adapter},
                           .operand = {0, du, down->operand[OW_LINEAR_W]}});
}

enum { MOST_SIBLINGS = 4 };

typedef struct {
    ow_node node, down; // the second makes its adapter's u
    ow_id dy, du;
    ow_id factor; // dy as its products read it
} layer_back;

// As an expert's gate and up do.
static bool share_adapter_input(const ow_node *layer, const ow_node *other) {
    return layer->kind == OW_OP_LINEAR && layer->operand[OW_LINEAR_U] &&
           layer->operand[OW_LINEAR_U] == other->operand[OW_LINEAR_U];
}

// With bf16 activations the time goes to passes over rows. So layers on the same rows go backward as one, and like
// products of theirs lie together, where a GPU makes one pass for them. Layers that share a u always do, so that its
// gradient is summed before A's is made. Last first, as the walk would take them.
static int take_siblings(ow_walk *w, size_t index, layer_back layers[MOST_SIBLINGS]) {
    const ow_node *last = &w->graph->nodes[index];
    const bool groups = last->attributes.bf16_adapter && ow_is_sibling_layer(last, last) && !last->loop.experts;
    int count = 0;
    for (size_t n = index + 1; n-- > 0 && count < MOST_SIBLINGS;) {
        const ow_node *node = &w->graph->nodes[n];
        ow_fact *y = &w->facts[node->operand[OW_LINEAR_Y]];
        if (count > 0 && node->reference)
            continue;
        if (count > 0 && !((groups ? ow_is_sibling_layer(node, last) : share_adapter_input(node, last)) && y->gradient))
            break;
        layers[count++] = (layer_back){*node, w->graph->nodes[w->facts[node->operand[OW_LINEAR_U]].producer],
                                       y->gradient, .factor = y->gradient};
        y->gradient = 0; // so that the walk passes it by
    }
    return count;
}

// An f32 dy that several products would each round is rounded once.
static void round_factor(ow_walk *w, layer_back *layer) {
    const ow_node *node = &layer->node;
    const ow_value dy = *ow_graph_value(w->graph, layer->dy);
    if (!node->attributes.bf16_adapter || !node->is_layer || node->loop.experts || dy.dtype != OW_F32 ||
        !(node->operand[OW_LINEAR_U] || ow_wants(w, node->operand[OW_LINEAR_W])))
        return;
    layer->factor = ow_graph_add_value(w->graph, (ow_value){dy.role, OW_BF16, dy.rows, dy.cols, .is_gradient = true});
    ow_graph_add_node(w->graph, (ow_node){OW_OP_SCALE_ROWS, .attributes = {1}, .operand = {layer->factor, layer->dy}});
}

static void emit_up_gradient(ow_walk *w, const layer_back *layer) {
    const ow_id *in = layer->node.operand;
    emit_weight_gradient(w, in[OW_LINEAR_B], layer->factor, in[OW_LINEAR_U], &layer->down);
}

// In bf16, dB follows du at once, and what it needs is made before them.
static void emit_adapter_gradients(ow_walk *w, layer_back *layers, int count) {
    const bool bf16 = layers->node.attributes.bf16_adapter;
    for (int i = 0; i < count; i++) {
        layer_back *layer = &layers[i];
        const ow_id u = layer->node.operand[OW_LINEAR_U], b = layer->node.operand[OW_LINEAR_B];
        if (!u)
            continue;
        if (bf16 && ow_wants(w, b)) {
            ow_need(w, layer->down.operand[OW_LINEAR_X]);
            ow_need(w, u);
        }
        const bool adds = i > 0 && share_adapter_input(&layer->node, &layers[i - 1].node);
        layer->du = ow_graph_add_node(
            w->graph, (ow_node){OW_OP_LINEAR_BACK, .add = adds, .attributes = layer->down.attributes,
                                .operand = {adds ? layers[i - 1].du : ow_rows_like(w, u), layer->factor, b}});
        if (adds)
            layers[i - 1].du = 0;
        if (bf16)
            emit_up_gradient(w, layer);
    }
    for (const layer_back *layer = layers; layer < layers + count; layer++) {
        if (layer->du)
            emit_down_gradient(w, &layer->down, layer->du);
        if (layer->node.operand[OW_LINEAR_U] && !bf16)
            emit_up_gradient(w, layer);
    }
}

// Weight gradients come first, so that the input is dead before its gradient needs room. Where there is one du A, a
// product takes it as extra depth; those of siblings begin the sum together.
static void linear_back(ow_walk *w, size_t index) {
    layer_back layers[MOST_SIBLINGS] = {0};
    const int count = take_siblings(w, index, layers);
    const ow_id x = layers->node.operand[OW_LINEAR_X];
    const bool folded =
        share_adapter_input(&layers[count - 1].node, &layers->node) && layers->down.operand[OW_LINEAR_X] == x;
    for (layer_back *layer = layers; layer < layers + count; layer++)
        round_factor(w, layer);
    emit_adapter_gradients(w, layers, count);
    for (const layer_back *layer = layers; layer < layers + count; layer++) {
        const ow_id bias = layer->node.operand[OW_LINEAR_BIAS];
        emit_weight_gradient(w, layer->node.operand[OW_LINEAR_W], layer->factor, x, &layer->node);
        ow_emit_into(w, bias, (ow_node){OW_OP_BIAS_GRAD, .operand = {0, layer->dy}});
        ow_weight_used(w, bias);
    }
    for (const layer_back *layer = layers; !folded && layer < layers + count; layer++)
        if (layer->du)
            emit_adapter_term(w, &layer->down, layer->du);
    for (const layer_back *layer = layers; layer < layers + count; layer++) {
        ow_emit_into(w, x,
                     (ow_node){OW_OP_LINEAR_BACK, .attributes = layer->node.attributes,
                               .operand = {0, layer->factor, layer->node.operand[OW_LINEAR_W], folded ? layer->du : 0,
                                           folded && layer->du ? layer->down.operand[OW_LINEAR_W] : 0}});
        ow_hand_over(w, layer->node.operand[OW_LINEAR_RESIDUAL], layer->dy);
    }
}

// y = x W, with W stored as [inputs, outputs].
static void transposed_back(ow_walk *w, const ow_node *node, ow_id dy) {
    const ow_id x = node->operand[OW_LINEAR_X], weight = node->operand[OW_LINEAR_W];
    if (ow_wants(w, weight))
        ow_emit_into(w, weight,
                     (ow_node){OW_OP_WEIGHT_GRAD, .attributes = node->attributes, .operand = {0, ow_need(w, x), dy}});
    ow_weight_used(w, weight);
    if (ow_wants(w, x)) {
        const ow_node back = {OW_OP_LINEAR, .attributes = node->attributes,
                              .operand = {ow_rows_like(w, x), dy, weight}};
        ow_hand_over(w, x, ow_graph_add_node(w->graph, back));
    }
}

// For a backward operation with the operands (a gradient for each of the first inputs, dy, the forward's from
// `first_read` on). It can add to the gradients of weights, and with `adds` to those of rows too.
static void mirror_back(ow_walk *w, const ow_node *node, ow_id dy, ow_op_kind kind, int first_read, bool adds) {
    const ow_op_signature *forward = ow_op_signature_of(node->kind);
    const ow_id *inputs = node->operand + forward->outputs;
    const int input_count = ow_op_signature_of(kind)->outputs;
    ow_node back = {kind, .attributes = node->attributes};
    bool accumulated[OW_MAX_OPERANDS];
    back.operand[input_count] = dy;
    for (int i = first_read; i < forward->operands; i++)
        back.operand[input_count + 1 + i - first_read] = ow_need(w, node->operand[i]);
    for (int i = 0; i < input_count; i++) {
        accumulated[i] = adds || !ow_is_activation(ow_graph_value(w->graph, inputs[i]));
        if (accumulated[i])
            ow_accumulate(w, &back, i, inputs[i]);
        else
            back.operand[i] = ow_rows_like(w, inputs[i]);
    }
    if (forward->recurrent) // D_AFTER is the next tile's D_BEFORE
        back.operand[ow_op_signature_of(kind)->operands - 1] = back.operand[input_count - 1];
    ow_graph_add_node(w->graph, back);
    for (int i = 0; i < input_count; i++) {
        if (!accumulated[i])
            ow_hand_over(w, inputs[i], back.operand[i]);
        else if (ow_graph_value(w->graph, inputs[i])->role == OW_WEIGHT)
            ow_weight_used(w, inputs[i]);
    }
}

// The attention before it gets no gradient of its own: see OW_OP_SINK.
static void sink_back(ow_walk *w, const ow_node *node, ow_id dy) {
    const ow_id o = node->operand[OW_SINK_NEW_O], lse = node->operand[OW_SINK_NEW_LSE];
    const ow_id sinks = node->operand[OW_SINK_SINKS];
    ow_node attention = w->graph->nodes[w->facts[node->operand[OW_SINK_O]].producer];
    attention.operand[OW_ATTN_O] = o;
    attention.operand[OW_ATTN_LSE] = lse;
    if (ow_wants(w, sinks))
        ow_emit_into(w, sinks,
                     (ow_node){OW_OP_SINK_GRAD, .attributes = node->attributes,
                               .operand = {0, dy, ow_need(w, o), ow_need(w, lse), sinks}});
    ow_weight_used(w, sinks);
    mirror_back(w, &attention, dy, OW_OP_ATTENTION_BACK, OW_ATTN_O, false);
}

// No graph has both a bias and a scale here, or factors that are trained weights.
static void scale_rows_back(ow_walk *w, const ow_node *node, ow_id dy) {
    const ow_id x = node->operand[OW_INPUT], factors = node->operand[OW_FACTORS];
    const ow_id bias = node->operand[OW_SCALE_BIAS], residual = node->operand[OW_SCALE_RESIDUAL];
    const ow_node scaled = {OW_OP_SCALE_ROWS, .attributes = node->attributes, .operand = {0, dy}};
    if (ow_wants(w, factors))
        ow_emit_into(w, factors,
                     (ow_node){OW_OP_ROW_DOT, .attributes = node->attributes, .operand = {0, dy, ow_need(w, x)}});
    ow_emit_into(w, bias, (ow_node){OW_OP_BIAS_GRAD, .operand = {0, dy}});
    ow_weight_used(w, bias);
    ow_emit_into(w, residual, scaled);
    if (!factors && node->attributes.scale == 1)
        ow_hand_over(w, x, dy);
    else if (ow_wants(w, x))
        ow_emit_into(
            w, x, (ow_node){OW_OP_SCALE_ROWS, .attributes = node->attributes, .operand = {0, dy, ow_need(w, factors)}});
}

static void rope_back(ow_walk *w, const ow_node *node, ow_id dy) {
    ow_node back = {OW_OP_ROPE, .attributes = node->attributes};
    back.attributes.rope.inverse = true;
    back.operand[OW_ROPE_X] = dy;
    back.operand[OW_ROPE_TABLE] = ow_need(w, node->operand[OW_ROPE_TABLE]);
    back.operand[OW_ROPE_Y] = ow_rows_like(w, node->operand[OW_ROPE_X]);
    ow_hand_over(w, node->operand[OW_ROPE_X], ow_graph_add_node(w->graph, back));
}

// For OW_OP_COLUMNS and OW_OP_REPEAT, of which each direction is the other's backward. Only the inverse can add.
static void columns_back(ow_walk *w, const ow_node *node, ow_id dy) {
    const ow_id x = node->operand[OW_INPUT];
    ow_node back = {node->kind, .attributes = node->attributes, .operand = {0, dy}};
    bool *inverse = node->kind == OW_OP_COLUMNS ? &back.attributes.columns.inverse : &back.attributes.repeat.inverse;
    *inverse = !*inverse;
    if (*inverse) {
        ow_emit_into(w, x, back);
        return;
    }
    back.operand[OW_OUTPUT] = ow_rows_like(w, x);
    ow_hand_over(w, x, ow_graph_add_node(w->graph, back));
}

static void modulate_back(ow_walk *w, const ow_node *node, ow_id dy) {
    ow_node back = {OW_OP_MODULATE, .attributes = node->attributes, .operand = {0, dy, node->operand[OW_MODULATE_BY]}};
    back.attributes.modulate.shift = -1;
    ow_emit_into(w, node->operand[OW_INPUT], back);
    ow_hand_over(w, node->operand[OW_MODULATE_RESIDUAL], dy);
}

static void join_back(ow_walk *w, const ow_node *node, ow_id dy) {
    const ow_id context = node->operand[OW_JOIN_CONTEXT], targets = node->operand[OW_JOIN_TARGETS];
    ow_node back = {OW_OP_SPLIT, .operand = {[OW_SPLIT_X] = dy}};
    back.operand[OW_SPLIT_CONTEXT] = ow_rows_like(w, context);
    ow_value unread = *ow_graph_value(w->graph, back.operand[OW_SPLIT_CONTEXT]);
    unread.role = OW_TARGET_ROWS;
    back.operand[OW_SPLIT_TARGETS] = targets ? ow_rows_like(w, targets) : ow_graph_add_value(w->graph, unread);
    ow_graph_add_node(w->graph, back);
    ow_hand_over(w, context, back.operand[OW_SPLIT_CONTEXT]);
    ow_hand_over(w, targets, back.operand[OW_SPLIT_TARGETS]);
}

// Either stream may have no gradient: nothing reads the context after the last attention.
static void split_back(ow_walk *w, const ow_node *node) {
    const ow_id x = node->operand[OW_SPLIT_X];
    const ow_id context = w->facts[node->operand[OW_SPLIT_CONTEXT]].gradient,
                targets = w->facts[node->operand[OW_SPLIT_TARGETS]].gradient;
    if (context || targets)
        ow_hand_over(
            w, x,
            ow_graph_add_node(w->graph, (ow_node){OW_OP_JOIN, .operand = {ow_rows_like(w, x), context, targets}}));
}

static void select_anew(ow_walk *w, ow_id x, ow_id dy) {
    ow_hand_over(w, x, ow_graph_add_node(w->graph, (ow_node){OW_OP_SELECT, .operand = {ow_rows_like(w, x), dy}}));
}

// A tower's tokens take each patch once, in any order, so the inverse order takes their gradient back.
static void select_back(ow_walk *w, ow_id x, ow_id dy) {
    if (ow_graph_value(w->graph, x)->role == OW_PATCH_ROWS)
        select_anew(w, x, dy);
    else
        ow_emit_into(w, x, (ow_node){OW_OP_SELECT_BACK, .operand = {0, dy}});
}

static ow_id times_d_outputs(ow_walk *w, ow_id rows, float scale) {
    return ow_graph_add_node(w->graph, (ow_node){OW_OP_SCALE_ROWS, .attributes = {.scale = scale},
                                                 .operand = {ow_rows_like(w, rows), rows, w->graph->d_outputs}});
}

// The forward head makes its inputs' gradients too, but for the loss's derivative: so it is given those outputs here.
static void head_back(ow_walk *w, size_t index) {
    ow_graph *graph = w->graph;
    const ow_node head = graph->nodes[index];
    const ow_id x = head.operand[OW_HEAD_X], u = head.operand[OW_HEAD_U];
    const ow_id weight = head.operand[OW_HEAD_W], b = head.operand[OW_HEAD_B];
    ow_id dx = ow_wants(w, x) ? ow_rows_like(w, x) : 0, du = u ? ow_rows_like(w, u) : 0;
    graph->nodes[index].operand[OW_HEAD_DX] = dx;
    graph->nodes[index].operand[OW_HEAD_DU] = du;
    graph->values[head.operand[OW_HEAD_STATE]].cols = ow_head_state_cols(graph->values[dx].cols, graph->values[u].cols);
    if (ow_wants(w, weight) || ow_wants(w, b)) {
        ow_node back = {OW_OP_HEAD_GRAD, .attributes = head.attributes,
                        .operand = {0, 0, graph->d_outputs, graph->outputs, ow_need(w, x), weight, u, b}};
        ow_accumulate(w, &back, OW_HEAD_GRAD_DW, weight);
        ow_accumulate(w, &back, OW_HEAD_GRAD_DB, b);
        ow_graph_add_node(graph, back);
        ow_weight_used(w, weight);
        ow_weight_used(w, b);
    }
    if (dx)
        ow_hand_over(w, x, times_d_outputs(w, dx, 1));
    if (du) {
        const ow_node down = graph->nodes[w->facts[u].producer];
        du = times_d_outputs(w, du, down.attributes.scale);
        emit_down_gradient(w, &down, du);
        emit_adapter_term(w, &down, du);
    }
}

void ow_apply_rule(ow_walk *w, size_t index) {
    const ow_node node = w->graph->nodes[index];
    const ow_id dy = w->facts[node.operand[0]].gradient, input = node.operand[OW_INPUT];
    if (node.kind == OW_OP_HEAD && !node.reference)
        head_back(w, index);
    if (node.kind == OW_OP_SPLIT)
        split_back(w, &node);
    // An adapter's first product has no gradient either: its layer has dealt with it.
    if (!dy || !ow_wants(w, node.operand[0]))
        return;
    switch (node.kind) {
    case OW_OP_EMBED:
        ow_emit_into(w, input, (ow_node){OW_OP_EMBED_BACK, .attributes = node.attributes, .operand = {0, dy}});
        ow_weight_used(w, input);
        break;
    case OW_OP_RMSNORM:
        mirror_back(w, &node, dy, OW_OP_RMSNORM_BACK, OW_NORM_X, true);
        break;
    case OW_OP_LINEAR:
        linear_back(w, index);
        break;
    case OW_OP_ROPE:
        rope_back(w, &node, dy);
        break;
    case OW_OP_GLU:
        mirror_back(w, &node, dy, OW_OP_GLU_BACK, OW_GLU_GATE, false);
        break;
    case OW_OP_ATTENTION:
        mirror_back(w, &node, dy, OW_OP_ATTENTION_BACK, OW_ATTN_O, false);
        break;
    case OW_OP_LINEAR_BACK:
        transposed_back(w, &node, dy);
        break;
    case OW_OP_SINK:
        sink_back(w, &node, dy);
        break;
    case OW_OP_CONVOLVE:
        mirror_back(w, &node, dy, OW_OP_CONVOLVE_BACK, OW_CONVOLVE_X, true);
        break;
    case OW_OP_DELTA:
        mirror_back(w, &node, dy, OW_OP_DELTA_BACK, OW_DELTA_QKV, false);
        break;
    case OW_OP_ROUTE:
        mirror_back(w, &node, dy, OW_OP_ROUTE_BACK, OW_ROUTE_LOGITS, false);
        break;
    case OW_OP_DISPATCH:
        ow_emit_into(w, input, (ow_node){OW_OP_COMBINE, .operand = {0, dy, node.operand[OW_ORDER]}});
        break;
    case OW_OP_COMBINE:
        ow_emit_into(w, input, (ow_node){OW_OP_DISPATCH, .operand = {0, dy, node.operand[OW_ORDER]}});
        break;
    case OW_OP_COLUMNS:
    case OW_OP_REPEAT:
        columns_back(w, &node, dy);
        break;
    case OW_OP_SCALE_ROWS:
        scale_rows_back(w, &node, dy);
        break;
    case OW_OP_MODULATE:
        modulate_back(w, &node, dy);
        break;
    case OW_OP_JOIN:
        join_back(w, &node, dy);
        break;
    case OW_OP_SELECT:
        select_back(w, input, dy);
        break;
    case OW_OP_SELECT_BACK:
        select_anew(w, input, dy);
        break;
    case OW_OP_DROPOUT:
        ow_emit_into(w, input, (ow_node){OW_OP_DROPOUT, .attributes = node.attributes, .operand = {0, dy}});
        break;
    case OW_OP_SPLIT:
        break;
    default:
        ow_graph_fail(w->graph, "%s has no backward rule", ow_op_signature_of(node.kind)->name);
    }
}
