#include "graph/walk.h"

#include "graph/dtypes.h"
#include "graph/tiling.h"
#include "graph/verify.h"

// ---- Values that backward reads ----

static bool is_cheap(const ow_node *node) {
    return node->kind == OW_OP_RMSNORM || node->kind == OW_OP_GLU || node->kind == OW_OP_DROPOUT ||
           (node->kind == OW_OP_REPEAT && !node->attributes.repeat.inverse) || node->kind == OW_OP_SELECT ||
           (node->kind == OW_OP_MODULATE && !node->operand[OW_MODULATE_RESIDUAL]);
}

static bool is_recomputed(const ow_walk *w, const ow_node *node) {
    return node->block >= 1 && node->block <= w->options->recomputed_blocks;
}

static ow_id copy_of_rows(ow_walk *w, ow_id id, bool is_gradient) {
    const ow_value *like = ow_graph_value(w->graph, id);
    return id ? ow_graph_add_value(
                    w->graph, (ow_value){like->role, like->dtype, like->rows, like->cols, .is_gradient = is_gradient})
              : 0;
}

static ow_id recompute(ow_walk *w, ow_id id);

// Repeats the expert loop that ends with node `last`. Its inputs are made first, since they are not each
// expert's; and no rows that an earlier repeat made have outlasted it.
// NOLINTNEXTLINE(misc-no-recursion): as deep as `recompute`
static void repeat_loop(ow_walk *w, size_t last, ow_id (*get)(ow_walk *, ow_id)) {
    ow_graph *graph = w->graph;
    const ow_loop loop = graph->nodes[last].loop;
    for (size_t n = last; graph->nodes[n].loop.number == loop.number; n--) {
        if (graph->nodes[n].kind == OW_OP_DISPATCH)
            get(w, graph->nodes[n].operand[OW_INPUT]);
        if (n < last)
            w->facts[graph->nodes[n].operand[0]].recomputed = 0;
    }
    ow_graph_begin_loop(graph, loop.experts);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than one block is long
static ow_id recompute(ow_walk *w, ow_id id) {
    ow_graph *graph = w->graph;
    const ow_value value = *ow_graph_value(graph, id);
    if (!ow_is_activation(&value) || value.shared || value.role == OW_SEGMENT_ROWS)
        return id;
    ow_node node = graph->nodes[w->facts[id].producer];
    if (node.block != graph->block || !(is_recomputed(w, &node) || is_cheap(&node) || value.role == OW_EXPERT_ROWS))
        return id;
    if (w->facts[id].recomputed)
        return w->facts[id].recomputed;
    if (node.kind == OW_OP_COMBINE)
        repeat_loop(w, (size_t)w->facts[id].producer, recompute);
    const ow_op_signature *signature = ow_op_signature_of(node.kind);
    for (int i = signature->outputs; i < signature->operands - signature->recurrent; i++)
        node.operand[i] = recompute(w, node.operand[i]);
    for (int i = 0; i < signature->outputs; i++) {
        ow_fact *output = &w->facts[node.operand[i]];
        if (graph->values[node.operand[i]].role != OW_TILE_ROWS || !output->recomputed) // else it was made ahead
            output->recomputed = graph->values[node.operand[i]].shared ? 0 : copy_of_rows(w, node.operand[i], false);
        node.operand[i] = output->recomputed;
    }
    if (signature->recurrent)
        node.operand[signature->operands - 1] = node.operand[signature->outputs - 1];
    if (is_cheap(&node)) {
        w->facts[id].next_transient = w->transient;
        w->transient = id;
    }
    ow_graph_add_node(graph, node);
    if (node.kind == OW_OP_COMBINE)
        ow_graph_begin_loop(graph, 0);
    return w->facts[id].recomputed;
}

// Cheap values on the way are let go, so that they hold no memory until their own turn.
ow_id ow_need(ow_walk *w, ow_id id) {
    const ow_id result = recompute(w, id);
    for (; w->transient; w->transient = w->facts[w->transient].next_transient)
        if (w->transient != id)
            w->facts[w->transient].recomputed = 0;
    return result;
}

static size_t first_of_block(const ow_graph *graph, size_t node) {
    while (node > 0 && graph->nodes[node - 1].block == graph->block)
        node--;
    return node;
}

// Lets go of what was recomputed for the block's nodes up to `last`, but for what crosses tiles and the inputs of the
// `loop` that ends there, if that is not 0.
static void forget_recomputed(ow_walk *w, size_t last, int32_t loop) {
    const ow_node *nodes = w->graph->nodes;
    for (size_t n = first_of_block(w->graph, last); n <= last; n++) {
        for (const ow_id *id = nodes[n].operand; id < nodes[n].operand + OW_MAX_OPERANDS; id++) {
            bool stays = w->facts[*id].crosses_tiles;
            for (size_t m = last; loop && nodes[m].loop.number == loop; m--)
                stays |= nodes[m].kind == OW_OP_DISPATCH && nodes[m].operand[OW_INPUT] == *id;
            w->facts[*id].recomputed = stays ? w->facts[*id].recomputed : 0;
        }
    }
}

// A block's backward takes a pack's last tile first, and that reads keys, values and states of all the earlier ones. So
// these are made first. Nothing else that was made on the way is kept, since that would take a whole pack's memory too.
static void recompute_ahead(ow_walk *w, size_t last) {
    ow_graph *graph = w->graph;
    const size_t start = graph->node_count;
    const size_t first = first_of_block(graph, last);
    size_t last_wanted = last;
    while (last_wanted > first && !ow_wants(w, graph->nodes[last_wanted].operand[0]))
        last_wanted--;
    for (size_t n = first; n <= last_wanted; n++) {
        const ow_node node = graph->nodes[n];
        // A node without a gradient is still run again, to give a later layer its input.
        const bool runs = ow_wants(w, node.operand[0]) || (is_recomputed(w, &node) && !node.reference);
        for (int i = 0; runs && i < OW_MAX_OPERANDS; i++)
            if (ow_crosses_tiles(graph, &node, i))
                w->facts[node.operand[i]].crosses_tiles = ow_need(w, node.operand[i]) != 0;
    }
    forget_recomputed(w, last, 0);
    for (size_t n = start; n < graph->node_count; n++)
        graph->nodes[n].ahead = true;
}

// ---- Gradients ----

ow_id ow_rows_like(ow_walk *w, ow_id id) {
    return copy_of_rows(w, id, true);
}

static ow_id tensor_like(ow_walk *w, ow_id weight, ow_role role) {
    const ow_value *like = ow_graph_value(w->graph, weight);
    return ow_graph_add_value(w->graph, (ow_value){role, OW_F32, like->rows, like->cols, like->block, like->experts});
}

void ow_accumulate(ow_walk *w, ow_node *node, int index, ow_id id) {
    ow_fact *known = &w->facts[id];
    if (!known->needs_gradient)
        return;
    if (known->gradient)
        node->add |= 1U << index;
    else
        known->gradient =
            ow_is_activation(&w->graph->values[id]) ? ow_rows_like(w, id) : tensor_like(w, id, OW_GRADIENT);
    node->operand[index] = known->gradient;
}

void ow_emit_into(ow_walk *w, ow_id id, ow_node node) {
    ow_accumulate(w, &node, 0, id);
    if (ow_wants(w, id))
        ow_graph_add_node(w->graph, node);
}

void ow_hand_over(ow_walk *w, ow_id id, ow_id rows) {
    if (w->facts[id].gradient)
        ow_emit_into(w, id, (ow_node){OW_OP_SCALE_ROWS, .attributes = {.scale = 1}, .operand = {0, rows}});
    else if (ow_wants(w, id))
        w->facts[id].gradient = rows;
}

static void emit_step(ow_walk *w, ow_id weight) {
    ow_id first = w->options->adamw ? tensor_like(w, weight, OW_STATE) : 0;
    ow_id second = w->options->adamw ? tensor_like(w, weight, OW_STATE) : 0;
    for (int32_t e = 0; e < ow_expert_count(&w->graph->values[weight]); e++) {
        ow_value *value = &w->graph->values[weight + e];
        value->stepped = true;
        value->moments[0] = first ? first + e : 0;
        value->moments[1] = second ? second + e : 0;
    }
    ow_graph_add_node(w->graph, (ow_node){OW_OP_STEP, .operand = {weight, first, second, w->facts[weight].gradient}});
}

// SGD makes a moving average, where the gradient is minus the weight and the decay is 1.
static void emit_average(ow_walk *w, ow_id weight) {
    const ow_id average = tensor_like(w, weight, OW_STATE);
    for (int32_t e = 0; average && e < ow_expert_count(&w->graph->values[weight]); e++) {
        w->graph->values[weight + e].average = average + e;
        w->graph->values[average + e].source = w->graph->values[weight + e].source;
    }
    ow_graph_add_node(w->graph, (ow_node){OW_OP_STEP, .operand = {average, 0, 0, weight}, .step_use = OW_AVERAGES});
}

static bool steps_early(const ow_walk *w, ow_id weight) {
    return w->options->steps_early && w->options->steps_early[w->graph->values[weight].block];
}

// Each use of a weight sums a gradient of its own over the whole update, so that their order does not depend on groups.
void ow_weight_used(ow_walk *w, ow_id weight) {
    ow_fact *known = &w->facts[weight];
    if (!known->needs_gradient)
        return;
    if (known->earlier_uses)
        ow_graph_add_node(w->graph, (ow_node){OW_OP_STEP, .operand = {known->gradient, 0, 0, known->earlier_uses},
                                              .step_use = OW_ADDS_GRADIENTS});
    if (--known->pending_uses > 0) {
        known->earlier_uses = known->gradient;
        known->gradient = 0;
        return;
    }
    ow_graph_add_node(
        w->graph, (ow_node){OW_OP_SUM_SQUARES, .add = w->summed, .operand = {w->graph->sum_squares, known->gradient}});
    w->summed = true;
    if (steps_early(w, weight))
        emit_step(w, weight);
}

// For each weight that steps after backward. Like steps lie together, so that a GPU can launch them together.
static void emit_late(ow_walk *w, void (*emit)(ow_walk *, ow_id)) {
    ow_graph *graph = w->graph;
    for (ow_id id = 1; (size_t)id < w->value_count && !graph->failed; id++) {
        graph->block = graph->values[id].block;
        if (!graph->values[id].trainable || !w->facts[id].gradient || steps_early(w, id))
            continue;
        ow_graph_begin_loop(graph, graph->values[id].experts);
        emit(w, id);
    }
}

static void learn_facts(ow_walk *w) {
    const ow_graph *graph = w->graph;
    for (size_t id = 1; id < w->value_count; id++)
        w->facts[id].needs_gradient = graph->values[id].trainable;
    for (size_t n = 0; n < graph->node_count; n++) {
        const ow_node *node = &graph->nodes[n];
        const ow_op_signature *signature = ow_op_signature_of(node->kind);
        bool needs_gradient = false;
        for (int i = signature->outputs; i < signature->operands; i++) {
            needs_gradient |= ow_wants(w, node->operand[i]) && !signature->discrete;
            w->facts[node->operand[i]].pending_uses++;
        }
        for (int i = 0; i < signature->outputs; i++)
            if (node->operand[i])
                w->facts[node->operand[i]] = (ow_fact){.producer = (int32_t)n, .needs_gradient = needs_gradient};
    }
}

void ow_graph_derive_backward(ow_graph *graph, const ow_backward_options *options) {
    const bool has_head = !graph->failed && ow_graph_head(graph)->kind == OW_OP_HEAD;
    const int32_t cols = has_head ? 1 : ow_cols_of(graph, graph->outputs);
    graph->d_outputs = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = cols, .shared = true});
    graph->sum_squares = ow_graph_add_value(graph, (ow_value){OW_RESULT, .rows = 1, .cols = 2, .shared = true});
    ow_walk w = {graph, options, ow_alloc(graph->value_count, sizeof(ow_fact)), graph->value_count};
    graph->failed |= !w.facts;
    if (!graph->failed)
        learn_facts(&w);
    if (!graph->failed && !has_head)
        w.facts[graph->outputs].gradient = graph->d_outputs;
    graph->phase = OW_BACKWARD;
    for (size_t index = graph->node_count; index-- > 0 && !graph->failed;) {
        const ow_node node = graph->nodes[index];
        const bool enters_block = graph->block != node.block;
        graph->block = node.block;
        if (!node.loop.experts || enters_block)
            ow_graph_begin_loop(graph, 0);
        if (enters_block && options->by_spans)
            recompute_ahead(&w, index);
        if (node.kind == OW_OP_COMBINE && w.facts[node.operand[0]].gradient) {
            repeat_loop(&w, index, ow_need);
            if (options->recomputes_around_loops)
                forget_recomputed(&w, index, node.loop.number);
        }
        ow_apply_rule(&w, index);
    }
    graph->phase = OW_STEP;
    emit_late(&w, emit_step);
    if (options->averages)
        emit_late(&w, emit_average);
    ow_free(w.facts);
    ow_graph_widen_sums(graph);
    ow_graph_verify(graph, "deriving backward");
}
