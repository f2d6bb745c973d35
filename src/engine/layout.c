// Makes a schedule, and adds up what it costs.
#include "engine/layout.h"

#include "base/numbers.h"
#include "engine/routing.h"
#include "engine/stages.h"
#include "graph/backward.h"
#include "graph/liveness.h"
#include "graph/reference.h"

ow_row_counts ow_count_rows(const ow_pack *packs, int32_t count) {
    ow_row_counts counts = {0};
    for (const ow_pack *pack = packs; pack < packs + count; pack++) {
        counts.tokens += pack->rows;
        counts.targets += pack->target_count;
        counts.context += pack->context_count;
        counts.segments += pack->segment_count;
    }
    return counts;
}

ow_row_counts ow_most_rows(const ow_pack_bounds *bounds, bool one_pack) {
    const int64_t of_expert = OW_MAX(bounds->pack_rows, bounds->pack_targets);
    if (!one_pack)
        return (ow_row_counts){bounds->rows, bounds->targets, bounds->context, bounds->segments, of_expert};
    return (ow_row_counts){bounds->pack_rows, bounds->pack_targets, OW_MIN(bounds->context, bounds->pack_rows),
                           bounds->segments, of_expert};
}

ow_op ow_layout_op(const ow_layout *layout, const ow_stage *stage, const ow_node *node, ow_row_counts rows,
                   int32_t first_row) {
    ow_op op = {node->kind, node->add, first_row, .attributes = node->attributes};
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        const ow_value *value = &layout->graph.values[node->operand[i]];
        const ow_place *place = &layout->places[node->operand[i]];
        ow_tensor *tensor = &op.operand[i];
        if (!node->operand[i])
            continue;
        *tensor = (ow_tensor){NULL, place->stride, value->rows, value->cols, value->dtype};
        if (ow_is_activation(value))
            tensor->rows = (int32_t)ow_rows_of(value, rows);
        if (ow_op_signature_of(node->kind)->sliced >> i & 1) {
            op.total_rows = value->rows;
            tensor->rows = stage->total_rows > 0 ? OW_MIN(stage->slice_rows, value->rows - first_row) : value->rows;
        }
        if (node->kind == OW_OP_EMBED && i == OW_EMBED_TABLE && place->where != OW_IN_MEMORY) {
            op.attributes.embed.gathered = true;
            tensor->rows = (int32_t)rows.tokens;
        }
    }
    return op;
}

void ow_job_graph(const ow_job *job, int32_t recomputed_blocks, const bool *steps_early, ow_graph *graph) {
    ow_graph_copy(job->forward, graph);
    if (job->reference && !graph->failed)
        ow_graph_add_reference(graph);
    if (job->trains)
        ow_graph_derive_backward(graph,
                                 &(ow_backward_options){job->adamw, recomputed_blocks, steps_early, job->averages});
    if (job->decoding.packs > 0)
        ow_graph_derive_decoding(graph, job->cache, job->bounds.packs == 0);
}

static void derive(ow_layout *layout) {
    const ow_job *job = &layout->job;
    const int32_t blocks = job->forward->block_count;
    bool *early = ow_alloc((size_t)blocks + 2, sizeof *early);
    for (int32_t block = 0; early && block < blocks + 2; block++) // a resident weight has no second generation
        early[block] =
            job->steps_early && !ow_stays_resident(job, &layout->choices, &(ow_value){OW_STATE, .block = block});
    ow_job_graph(job, blocks - layout->choices.kept_blocks, early, &layout->graph);
    layout->graph.failed |= !early;
    ow_free(early);
}

// The bytes of a use over all the update, or in its largest lease; an expert's count for one expert.
static uint64_t use_bytes(const ow_layout *layout, const ow_stage *stage, const ow_use *use, bool one_lease) {
    const ow_value *value = &layout->graph.values[use->value];
    const ow_row_counts counts = ow_most_rows(ow_bounds_at(layout, stage->first_node), one_lease);
    int64_t rows = one_lease && use->sliced && !value->experts ? stage->slice_rows : value->rows;
    if (use->per_pack)
        rows = use->gathered ? counts.tokens : ow_rows_of(value, counts);
    return (uint64_t)(rows * layout->places[use->value].stride);
}

// How many rows pass through a stage's experts, all told.
static int64_t routed_rows(const ow_layout *layout, const ow_stage *stage) {
    const ow_value *order = &layout->graph.values[stage->order];
    return stage->order ? ow_rows_of(order, ow_most_rows(ow_bounds_at(layout, stage->first_node), false)) * order->cols
                        : 0;
}

static int32_t most_slices(const ow_layout *layout, const ow_stage *stage) {
    return stage->experts && !stage->every_expert ? (int32_t)OW_MIN(stage->experts, routed_rows(layout, stage))
                                                  : ow_slice_count(stage);
}

static void count_transfers(const ow_layout *layout, const ow_stage *stage, ow_cost *cost) {
    const uint64_t before = cost->bytes_in + cost->bytes_out;
    for (const ow_use *use = layout->uses + stage->first_use; use < layout->uses + stage->end_use; use++) {
        const bool once =
            use->per_pack ? ow_bounds_at(layout, stage->first_node)->packs == 1 : use->sliced && !stage->experts;
        const bool spill = use->per_pack && !use->gathered;
        const int32_t leases = once ? 1 : most_slices(layout, stage);
        const uint64_t bytes = use_bytes(layout, stage, use, false);
        uint64_t in = 0, out = 0;
        for (int32_t i = 0; i < leases; i++) {
            in += ow_use_reads(use, i) ? bytes : 0;
            out += ow_use_writes(use, i, leases) ? bytes : 0;
        }
        *(spill ? &cost->spill_in : &cost->bytes_in) += in;
        *(spill ? &cost->spill_out : &cost->bytes_out) += out;
        if (layout->places[use->value].where == OW_IN_PINNED)
            cost->pinned_bytes += in + out;
        else
            cost->disk_writes += out;
    }
    if (layout->graph.nodes[stage->first_node].phase == OW_STEP)
        cost->step_bytes += cost->bytes_in + cost->bytes_out - before;
}

static void size_rings(ow_layout *layout, const ow_stage *stage) {
    size_t weight_room = 0, row_room = 0;
    for (const ow_use *use = layout->uses + stage->first_use; use < layout->uses + stage->end_use; use++)
        *(use->per_pack ? &row_room : &weight_room) += ow_ring_room(use_bytes(layout, stage, use, true));
    // The embedding's rows are read once, at the start, so that room for more than one pack of them would gain little.
    bool gathers = stage->end_use > stage->first_use && layout->graph.nodes[stage->first_node].kind == OW_OP_EMBED;
    size_t depth = (size_t)layout->choices.ring_depth;
    layout->sizes.weight_ring_bytes = OW_MAX(layout->sizes.weight_ring_bytes, weight_room * depth);
    layout->sizes.row_ring_bytes = OW_MAX(layout->sizes.row_ring_bytes, row_room * (gathers ? 1 : depth));
}

// Returns the workspace that the stage needs.
static size_t count_compute(const ow_layout *layout, const ow_stage *stage, ow_cost *cost) {
    const ow_pack_bounds *bounds = ow_bounds_at(layout, stage->first_node);
    ow_row_counts all = ow_most_rows(bounds, false);
    all.of_expert = routed_rows(layout, stage);
    size_t workspace = 0;
    for (int32_t n = stage->first_node; n < stage->end_node; n++) {
        const ow_node *node = &layout->graph.nodes[n];
        ow_op op = ow_layout_op(layout, stage, node, ow_most_rows(bounds, true), 0);
        size_t needed = layout->job.device->prepare(layout->job.device, &op, bounds);
        workspace = OW_MAX(workspace, needed);
        op = ow_layout_op(layout, &(ow_stage){0}, node, all, 0);
        cost->flops += ow_op_flops(&op, bounds->pack_keys);
    }
    return workspace;
}

// The first pass is as large as the bounds. The others have a row for each target: too few to hide a transfer.
static void add_decoding_passes(ow_layout *layout) {
    const ow_job *job = &layout->job;
    const ow_cost *pass = &layout->decoding_cost;
    const uint64_t passes = (uint64_t)job->decoding_passes;
    if (passes == 0)
        return;
    ow_cost *cost = &layout->cost;
    cost->flops +=
        pass->flops * (1 + (double)(passes - 1) * (double)job->decoding.targets / (double)job->decoding.rows);
    cost->bytes_in += passes * pass->bytes_in;
    cost->bytes_out += passes * pass->bytes_out;
    cost->step_bytes += passes * (pass->bytes_in + pass->bytes_out);
    cost->pinned_bytes += passes * OW_MIN(pass->pinned_bytes, pass->bytes_in + pass->bytes_out);
    cost->disk_writes += passes * OW_MIN(pass->disk_writes, pass->bytes_out);
}

ow_status ow_layout_make(const ow_job *job, const ow_choices *choices, ow_layout *layout, ow_error *error) {
    *layout = (ow_layout){*job, *choices};
    derive(layout);
    ow_graph_work_in_place(&layout->graph);
    if (layout->graph.failed || !ow_cut_stages(layout) || !ow_place_values(layout) || !ow_list_uses(layout)) {
        ow_layout_free(layout);
        return ow_out_of_memory(error);
    }
    size_t workspace = 0;
    for (const ow_stage *stage = layout->stages; stage < layout->stages + layout->stage_count; stage++) {
        const bool apart = job->trains && stage >= layout->stages + layout->phase_starts[OW_DECODE];
        ow_cost *cost = apart ? &layout->decoding_cost : &layout->cost;
        size_rings(layout, stage);
        count_transfers(layout, stage, cost);
        size_t needed = count_compute(layout, stage, cost);
        workspace = OW_MAX(workspace, needed);
    }
    add_decoding_passes(layout);
    layout->packs_offset = layout->workspace_offset + ow_round_up(workspace, OW_PAGE);
    const size_t for_packs = job->device->pack_bytes(job->device, &job->bounds),
                 for_decoding = job->device->pack_bytes(job->device, &job->decoding);
    layout->sizes.memory_bytes = layout->packs_offset + ow_round_up(OW_MAX(for_packs, for_decoding), OW_PAGE);
    return OW_OK;
}

void ow_layout_free(ow_layout *layout) {
    ow_graph_free(&layout->graph);
    ow_free(layout->places);
    ow_free(layout->stages);
    ow_free(layout->uses);
    *layout = (ow_layout){0};
}

size_t ow_layout_host_bytes(const ow_layout *layout) {
    const ow_graph *graph = &layout->graph;
    const size_t tables =
        graph->node_capacity * (sizeof(ow_node) + sizeof(ow_stage) + sizeof(ow_event) + sizeof(ow_use)) +
        graph->value_capacity * (sizeof(ow_value) + sizeof(ow_place) + sizeof(ow_home) + sizeof(void *));
    return tables + ow_routing_bytes(layout) + ow_store_host_bytes(&layout->sizes) +
           (layout->job.device->free_bytes ? 0 : ow_store_device_bytes(&layout->sizes));
}

size_t ow_layout_footprint(const ow_layout *layout) {
    return layout->job.device->free_bytes ? ow_store_device_bytes(&layout->sizes) : ow_layout_host_bytes(layout);
}
