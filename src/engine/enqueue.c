#include "engine/enqueue.h"

#include "graph/images.h"

#include <math.h>

ow_id ow_value_at(const ow_engine *engine, const ow_loop_position *at, ow_id id) {
    return engine->layout->graph.values[id].experts > 0 ? id + at->slice + at->expert : id;
}

// A recurrent layer that is recomputed must still go forward.
static bool runs_in_reverse(const ow_node *node) {
    return node->phase == OW_BACKWARD && !node->ahead && node->kind != OW_OP_CONVOLVE && node->kind != OW_OP_DELTA;
}

static void set_step(ow_attributes *attributes, const ow_step *step, bool vector) {
    attributes->step.gradient_scale = (float)step->gradient_scale;
    attributes->step.rate = (float)step->rate;
    attributes->step.decay = vector ? 0 : (float)step->decay;
    attributes->step.beta1 = (float)step->beta1;
    attributes->step.beta2 = (float)step->beta2;
    attributes->step.epsilon = (float)step->epsilon;
    attributes->step.correction1 = (float)(1 - pow(attributes->step.beta1, (double)step->number));
    attributes->step.correction2 = (float)(1 - pow(attributes->step.beta2, (double)step->number));
}

// What is known only now.
static void set_attributes(const ow_engine *engine, const ow_loop_position *at, int32_t tile, const ow_node *node,
                           ow_op *op) {
    const ow_value *values = engine->layout->graph.values;
    const ow_batch *batch = &engine->batch;
    if (batch->f32_products && node->is_layer)
        ow_use_f32_products(op);
    if (batch->is_sample && node->training_only)
        op->attributes.scale = 0;
    if (node->kind == OW_OP_DROPOUT) {
        op->attributes.dropout.key = ow_mix(batch->dropout_key, node->attributes.dropout.key);
        op->attributes.dropout.rate = batch->no_dropout ? 0 : node->attributes.dropout.rate;
    } else if (node->step_use == OW_AVERAGES) {
        set_step(&op->attributes, &(ow_step){-1, engine->step.averaging, 1, .number = 1}, false);
    } else if (node->step_use == OW_ADDS_GRADIENTS) {
        set_step(&op->attributes, &(ow_step){-1, 1, .number = 1}, false);
    } else if (node->kind == OW_OP_STEP) {
        set_step(&op->attributes, &engine->step, values[node->operand[OW_STEP_W]].vector);
    } else if (node->kind == OW_OP_ROPE_TABLE && batch->record_length > node->attributes.rope_table.long_after) {
        op->attributes.rope_table.long_after = 0;
    } else if (node->kind == OW_OP_DISPATCH || node->kind == OW_OP_COMBINE) {
        const bool gates = op->operand[OW_OUTPUT].cols != op->operand[OW_INPUT].cols;
        op->attributes.expert.first = ow_routing_starts(&engine->routing, at->stage, tile)[at->slice];
        op->attributes.expert.column = gates ? at->slice : 0;
        op->attributes.expert.column_step = gates;
    }
}

static ow_row_counts rows_between(const ow_engine *engine, const ow_loop_position *at, int32_t first, int32_t end) {
    ow_row_counts rows = ow_rows_between(&engine->tiles, first, end);
    for (int32_t tile = OW_MAX(first, at->first); at->stage->order && tile < end; tile++) {
        const int32_t *starts = ow_routing_starts(&engine->routing, at->stage, tile);
        rows.of_expert += starts[at->slice + at->experts] - starts[at->slice];
    }
    return rows;
}

// The tile with whose rows an operand begins; -1 for a state at either end of a pack, where there is none.
static int32_t first_tile_of(const ow_engine *engine, const ow_node *node, int operand, int32_t tile) {
    const ow_op_signature *signature = ow_op_signature_of(node->kind);
    const ow_tile_place *place = &engine->tiles.places[tile];
    if (engine->layout->graph.values[node->operand[operand]].role != OW_TILE_ROWS)
        return signature->keyed >> operand & 1 ? place->first : tile;
    if (signature->before >> operand & 1)
        return tile > place->first ? tile - 1 : -1;
    return tile + 1 < place->end ? tile : -1;
}

// Gives an operand its address, and notes in `parts` what it is.
static void locate(ow_engine *engine, const ow_loop_position *at, const ow_node *node, int operand, int32_t tile,
                   ow_op *op) {
    const ow_id id = node->operand[operand];
    const ow_place *place = &engine->layout->places[id];
    const ow_value *value = &engine->layout->graph.values[id];
    const int32_t first = id ? first_tile_of(engine, node, operand, tile) : -1;
    ow_tensor *tensor = &op->operand[operand];
    engine->parts[operand].value = first < 0 ? 0 : ow_value_at(engine, at, id);
    if (first < 0) {
        *tensor = (ow_tensor){0};
        return;
    }
    int64_t in_value = ow_op_signature_of(node->kind)->sliced >> operand & 1 ? op->first_row : 0, in_span = 0;
    if (ow_is_activation(value)) {
        in_value = ow_rows_of(value, rows_between(engine, at, 0, first));
        in_span = ow_rows_of(value, rows_between(engine, at, at->first, first));
    } else if (node->kind == OW_OP_EMBED && op->attributes.embed.gathered) {
        in_span = rows_between(engine, at, at->first, first).tokens;
    }
    const size_t in_lease = value->experts ? (size_t)at->expert * ow_ring_room(ow_value_bytes(value)) : 0;
    engine->parts[operand].offset = (uint64_t)(in_value * place->stride);
    tensor->data = place->where != OW_IN_MEMORY ? engine->leased[id] + in_lease + in_span * place->stride
                                                : engine->homes[ow_value_at(engine, at, id)].resident +
                                                      (place->one_span ? in_span : in_value) * place->stride;
}

// On the tiles from `first` up to `end`. `adds` says that the gradients of weights hold something.
static void enqueue(ow_engine *engine, const ow_loop_position *at, const ow_node *node, int32_t first, int32_t end,
                    bool adds) {
    const ow_layout *layout = engine->layout;
    const ow_op_signature *signature = ow_op_signature_of(node->kind);
    const ow_tile_place *place = &engine->tiles.places[first];
    ow_op op =
        ow_layout_op(layout, at->stage, node, rows_between(engine, at, first, end),
                     ow_rows_between(&engine->tiles, place->first, end).tokens, at->slice * at->stage->slice_rows);
    op.pack = &engine->tiles.tiles[first];
    const int of_tower = ow_graph_has_tower(&layout->graph) ? ow_tower_pack_of(&layout->graph, node) : -1;
    if (of_tower >= 0)
        op.pack = &engine->tiles.tiles[engine->tiles.first_of_tower + first * OW_TOWER_PACKS + of_tower];
    else if (ow_attends(node->kind) && node->attributes.attention.by_subsegments)
        op.pack += engine->tiles.twins;
    if (ow_attends(node->kind) && ow_is_stack(&layout->graph.values[node->operand[0]]))
        op.pack += engine->tiles.count + engine->tiles.twins;
    if (op.experts.count) {
        op.experts.count = at->experts;
        op.experts.starts = ow_routing_starts(&engine->routing, at->stage, first) + at->slice;
    }
    for (int i = 0; i < signature->operands; i++) {
        locate(engine, at, node, i, first, &op);
        if (i < signature->outputs &&
            (signature->keyed >> i & 1 ? end < place->end
                                       : adds && layout->graph.values[node->operand[i]].role == OW_GRADIENT))
            op.add |= 1U << i;
    }
    if (at->stage->experts && at->turn.index + at->expert > 0 &&
        (node->kind == OW_OP_COMBINE || node->kind == OW_OP_SUM_SQUARES))
        op.add |= 1U << OW_OUTPUT;
    set_attributes(engine, at, first, node, &op);
    layout->job.device->run(layout->job.device, &op, engine->store->memory + layout->workspace_offset);
}

void ow_enqueue_node(ow_engine *engine, const ow_loop_position *at, const ow_node *node) {
    if (ow_runs_once(node) || ow_takes_span(engine->layout, node)) {
        enqueue(engine, at, node, at->first, at->end, false);
        return;
    }
    for (int32_t i = 0; i < at->end - at->first; i++) {
        const int32_t tile = runs_in_reverse(node) ? at->end - 1 - i : at->first + i;
        enqueue(engine, at, node, tile, tile + 1, !at->first_span || i > 0);
    }
}
