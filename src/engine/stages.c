// Cuts a graph into stages, and lists what each of them streams.
#include "engine/stages.h"

#include "base/numbers.h"
#include "graph/tiling.h"

static ow_id gradient_of_once(const ow_node *node) {
    return node->operand[node->kind != OW_OP_STEP              ? OW_INPUT
                         : node->step_use == OW_ADDS_GRADIENTS ? OW_STEP_W
                                                               : OW_STEP_G];
}

static bool is_sliced_by(const ow_node *node, ow_id id) {
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        if (node->operand[i] == id && ow_op_signature_of(node->kind)->sliced >> i & 1)
            return true;
    return false;
}

static bool runs_whole_block(const ow_layout *layout, const ow_node *node) {
    return !layout->choices.by_operation && node->phase != OW_STEP && node->block >= 1 &&
           node->block <= layout->graph.block_count;
}

// A product of the reference's with the same frozen matrix.
static bool is_reference_of(const ow_node *lead, const ow_node *node) {
    for (int i = 0; node->reference && node != lead && i < OW_MAX_OPERANDS; i++)
        if (node->operand[i] && is_sliced_by(node, node->operand[i]) && is_sliced_by(lead, node->operand[i]))
            return true;
    return false;
}

static bool is_same_part(const ow_node *a, const ow_node *b) {
    return a->phase == b->phase && a->block == b->block && a->ahead == b->ahead;
}

// What is done to a final gradient joins the stage that made it, slice by slice, while it is still in memory.
static bool joins_stage(const ow_layout *layout, const ow_node *lead, const ow_node *node) {
    if (!is_same_part(lead, node) || node->loop.number != lead->loop.number)
        return false;
    return node->loop.experts > 0 || runs_whole_block(layout, node) || is_reference_of(lead, node) ||
           (ow_runs_once(node) && is_sliced_by(lead, gradient_of_once(node)));
}

static void choose_slices(const ow_layout *layout, ow_stage *stage) {
    const ow_graph *graph = &layout->graph;
    const ow_node *lead = &graph->nodes[stage->first_node];
    const ow_device *device = layout->job.device;
    size_t row_bytes = 0, unit = 0;
    for (const ow_node *node = lead; node < graph->nodes + stage->end_node; node++) {
        for (int i = 0; i < OW_MAX_OPERANDS; i++) {
            const ow_value *value = &graph->values[node->operand[i]];
            bool counted = node != lead && (node->reference || node->operand[i] == gradient_of_once(node));
            if (!node->operand[i] || !is_sliced_by(node, node->operand[i]) || counted ||
                ow_stays_resident(&layout->job, &layout->choices, value))
                continue;
            size_t bytes = ow_row_bytes(value->dtype, value->cols);
            row_bytes += bytes;
            stage->total_rows = value->rows;
            unit = OW_MAX(unit, (size_t)ow_cell_rows(device->cell_elements, value->rows, value->cols));
            while ((layout->job.duplex || value->dtype == OW_F32) && unit * bytes % OW_PAGE != 0)
                unit *= 2; // a slice that is written back must start on a page
        }
    }
    if (row_bytes == 0)
        return;
    int64_t units = OW_MAX((int64_t)((size_t)layout->choices.slice_kib * OW_KIB / row_bytes / unit), 1);
    int64_t total_units = ow_ceil_div(stage->total_rows, (int64_t)unit);
    int64_t even_units = ow_ceil_div(total_units, ow_ceil_div(total_units, units));
    stage->slice_rows = (int32_t)OW_MIN(even_units * (int64_t)unit, stage->total_rows);
}

// All that the device takes at once, or as many as a slice holds of those that stream.
static int32_t experts_in_slice(const ow_layout *layout, const ow_stage *stage) {
    const ow_graph *graph = &layout->graph;
    size_t bytes = 0;
    for (const ow_node *node = graph->nodes + stage->first_node; node < graph->nodes + stage->end_node; node++)
        for (const ow_id *id = node->operand; id < node->operand + OW_MAX_OPERANDS; id++)
            if (graph->values[*id].experts && !ow_stays_resident(&layout->job, &layout->choices, &graph->values[*id]))
                bytes += ow_value_bytes(&graph->values[*id]);
    const size_t most = stage->order ? (size_t)OW_MIN(layout->job.device->experts_at_once, stage->experts) : 1;
    return (int32_t)OW_MAX(bytes ? OW_MIN((size_t)layout->choices.slice_kib * OW_KIB / bytes, most) : most, 1);
}

// The other experts' weights are used when the first's are.
static void describe_loop(ow_layout *layout, ow_stage *stage) {
    const ow_graph *graph = &layout->graph;
    stage->experts = graph->nodes[stage->first_node].loop.experts;
    for (const ow_node *node = graph->nodes + stage->first_node; node < graph->nodes + stage->end_node; node++) {
        stage->every_expert |= ow_runs_once(node);
        if (node->kind == OW_OP_DISPATCH)
            stage->order = node->operand[OW_ORDER];
        for (const ow_id *id = node->operand; id < node->operand + OW_MAX_OPERANDS; id++)
            for (int32_t e = 1; layout->places[*id].last_node == node - graph->nodes && e < graph->values[*id].experts;
                 e++)
                layout->places[*id + e] = layout->places[*id];
    }
    stage->slice_experts = experts_in_slice(layout, stage);
    const ow_stage *first = layout->stages;
    while (first->order != stage->order)
        first++;
    stage->sorts = stage->order && first == stage;
    stage->routing = stage->sorts ? layout->routings++ : first->routing;
    if (stage->sorts) {
        const ow_value *order = &graph->values[stage->order];
        const int64_t rows = ow_rows_of(order, ow_cuts_at(layout, stage->first_node)->group);
        layout->most_experts = OW_MAX(layout->most_experts, stage->experts);
        layout->most_choices = OW_MAX(layout->most_choices, (size_t)(rows * order->cols));
    }
}

static void find_sweeps(ow_layout *layout) {
    ow_stage *stages = layout->stages;
    for (int32_t first = 0, end; first < layout->stage_count; first = end) {
        const ow_node *lead = &layout->graph.nodes[stages[first].first_node];
        const bool swept = layout->cuts.spans_per_pack > 1 && lead->phase < OW_STEP && !runs_whole_block(layout, lead);
        for (end = first + 1;
             swept && end < layout->stage_count && is_same_part(lead, &layout->graph.nodes[stages[end].first_node]);)
            end++;
        for (ow_stage *stage = stages + first; stage < stages + end; stage++) {
            stage->first_of_sweep = first;
            stage->end_of_sweep = end;
            stage->swept = swept;
        }
    }
}

bool ow_cut_stages(ow_layout *layout) {
    const ow_graph *graph = &layout->graph;
    layout->stages = ow_alloc(graph->node_count, sizeof *layout->stages);
    layout->places = ow_alloc(graph->value_count, sizeof *layout->places);
    if (!layout->stages || !layout->places)
        return false;
    for (int32_t n = 0; (size_t)n < graph->node_count; n++) {
        const ow_node *node = &graph->nodes[n];
        if (n == 0 || !joins_stage(layout, &graph->nodes[layout->stages[layout->stage_count - 1].first_node], node))
            layout->stages[layout->stage_count++].first_node = n;
        int32_t stage = layout->stage_count - 1;
        layout->stages[stage].end_node = n + 1;
        for (int later = (int)node->phase + 1; later <= OW_PHASE_COUNT; later++)
            layout->phase_starts[later] = layout->stage_count;
        for (int i = 0; i < OW_MAX_OPERANDS; i++) {
            ow_place *place = &layout->places[node->operand[i]];
            if (node->operand[i] && place->where == OW_NOWHERE)
                *place = (ow_place){OW_IN_MEMORY, .first_node = n, .first_stage = stage};
            place->last_node = n;
            place->last_stage = stage;
            place->crosses_spans |= ow_cuts_at(layout, n)->spans_per_pack > 1 && ow_crosses_tiles(graph, node, i);
        }
    }
    find_sweeps(layout);
    for (ow_stage *stage = layout->stages; stage < layout->stages + layout->stage_count; stage++) {
        if (graph->nodes[stage->first_node].loop.experts > 0)
            describe_loop(layout, stage);
        else if (!runs_whole_block(layout, &graph->nodes[stage->first_node]))
            choose_slices(layout, stage);
    }
    return true;
}

static void note_use(ow_layout *layout, int32_t stage_index, const ow_node *node, int operand) {
    ow_stage *stage = &layout->stages[stage_index];
    const ow_id id = node->operand[operand];
    const ow_value *value = &layout->graph.values[id];
    const ow_place *place = &layout->places[id];
    ow_use *use = &layout->uses[stage->first_use];
    while (use < layout->uses + layout->use_count && use->value != id)
        use++;
    if (use == layout->uses + layout->use_count) {
        bool lasting = value->role == OW_WEIGHT || value->role == OW_STATE || value->role == OW_CACHE;
        bool gathered = ow_gathers(&layout->graph, node, operand);
        layout->uses[layout->use_count++] = (ow_use){
            .value = id,
            .per_span = gathered || ow_is_activation(value),
            .gathered = gathered,
            .by_position = gathered && node->attributes.embed.by_position,
            .sliced = value->experts > 0 || (stage->total_rows > 0 && is_sliced_by(node, id)),
            .read = lasting || place->first_stage < stage_index,
            .changed = layout->job.duplex && ow_used_as_stored(value) && !gathered,
            .needed = lasting || place->last_stage > stage_index,
            .at_end = value->trainable || value->role == OW_STATE,
        };
    }
    use->changed |= operand < ow_op_signature_of(node->kind)->outputs;
    use->sums = use->changed && value->role == OW_GRADIENT;
}

bool ow_list_uses(ow_layout *layout) {
    const ow_graph *graph = &layout->graph;
    size_t streamed = 0;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < OW_MAX_OPERANDS; i++)
            streamed += layout->places[node->operand[i]].where > OW_IN_MEMORY;
    layout->uses = ow_alloc(streamed, sizeof *layout->uses);
    for (int32_t s = 0; layout->uses && s < layout->stage_count; s++) {
        ow_stage *stage = &layout->stages[s];
        stage->first_use = layout->use_count;
        for (const ow_node *node = graph->nodes + stage->first_node; node < graph->nodes + stage->end_node; node++)
            for (int i = 0; i < OW_MAX_OPERANDS; i++)
                if (layout->places[node->operand[i]].where > OW_IN_MEMORY)
                    note_use(layout, s, node, i);
        stage->end_use = layout->use_count;
        layout->most_ranges =
            OW_MAX(layout->most_ranges, (stage->end_use - stage->first_use) * OW_MAX(stage->slice_experts, 1));
    }
    return layout->uses != NULL;
}
