// Adds up what a schedule's stages compute and move, and the room that they need for it.
#include "engine/stages.h"

#include "base/numbers.h"
#include "engine/routing.h"
#include "graph/images.h"

// What laying out one element for a CPU's product costs, in the arithmetic that would take as long.
enum { PACKING_FLOPS = 48 };

double ow_cost_work(const ow_cost *cost) {
    return cost->flops + PACKING_FLOPS * cost->packed_elements;
}

// The bytes of a use in its largest lease; or over all the update's rows, or the whole matrix, or one expert's.
static uint64_t use_bytes(const ow_layout *layout, const ow_stage *stage, const ow_use *use, bool one_lease) {
    const ow_value *value = &layout->graph.values[use->value];
    const ow_cuts *cuts = ow_cuts_at(layout, stage->first_node);
    const ow_row_counts counts = one_lease ? cuts->span : cuts->update;
    int64_t rows = one_lease && use->sliced && !value->experts ? stage->slice_rows : value->rows;
    if (use->per_span)
        rows = use->gathered ? counts.tokens : ow_rows_of(value, counts);
    return (uint64_t)(rows * layout->places[use->value].stride);
}

// How many of these rows pass through a stage's experts, all told.
static int64_t routed_rows(const ow_layout *layout, const ow_stage *stage, ow_row_counts rows) {
    const ow_value *order = &layout->graph.values[stage->order];
    return stage->order ? ow_rows_of(order, rows) * order->cols : 0;
}

static int64_t choices_in_run(const ow_layout *layout, const ow_stage *stage) {
    const ow_cuts *cuts = ow_cuts_at(layout, stage->first_node);
    return routed_rows(layout, stage, stage->swept ? cuts->span : cuts->group);
}

// That get rows in one run. Outside expert loops, its slices.
static int32_t most_experts(const ow_layout *layout, const ow_stage *stage) {
    return stage->order ? (int32_t)OW_MIN(stage->experts, choices_in_run(layout, stage)) : ow_slice_count(stage);
}

// Adds the leases of one run, so many times.
static void count_run(const ow_use *use, ow_turn turn, uint64_t times, uint64_t *reads, uint64_t *writes) {
    for (; turn.index < turn.count; turn.index++) {
        *reads += ow_use_reads(use, turn) ? times : 0;
        *writes += ow_use_writes(use, turn) ? times : 0;
    }
}

// `cost` is the stage's own.
static void count_transfers(const ow_layout *layout, const ow_stage *stage, ow_cost *cost) {
    const ow_cuts *cuts = ow_cuts_at(layout, stage->first_node);
    const bool lone_span = stage->swept || cuts->group_packs * cuts->spans_per_pack == 1;
    for (const ow_use *use = layout->uses + stage->first_use; use < layout->uses + stage->end_use; use++) {
        const bool once = use->per_span ? lone_span : use->sliced && !stage->experts;
        const bool spill = use->per_span && !use->gathered;
        const bool of_all = stage->every_expert && !ow_used_as_stored(&layout->graph.values[use->value]);
        const int32_t experts = of_all ? stage->experts : most_experts(layout, stage);
        const int32_t leases = once ? 1 : use->per_span ? OW_MIN(experts, ow_slice_count(stage)) : experts;
        const uint64_t runs = use->per_span ? 1 : (uint64_t)ow_run_count(layout, stage);
        uint64_t in = 0, out = 0;
        count_run(use, (ow_turn){0, leases, true, runs == 1}, 1, &in, &out);
        if (runs > 1) {
            count_run(use, (ow_turn){0, leases, false, false}, runs - 2, &in, &out);
            count_run(use, (ow_turn){0, leases, false, true}, 1, &in, &out);
        }
        in *= use_bytes(layout, stage, use, false);
        out *= use_bytes(layout, stage, use, false);
        *(spill ? &cost->spill_in : &cost->bytes_in) += in;
        *(spill ? &cost->spill_out : &cost->bytes_out) += out;
        if (layout->places[use->value].where == OW_IN_PINNED)
            cost->pinned_bytes += in + out;
        else
            cost->disk_writes += out;
    }
    if (layout->graph.nodes[stage->first_node].phase == OW_STEP)
        cost->step_bytes = cost->bytes_in + cost->bytes_out;
}

static void size_rings(ow_layout *layout, const ow_stage *stage) {
    size_t weight_room = 0, row_room = 0;
    for (const ow_use *use = layout->uses + stage->first_use; use < layout->uses + stage->end_use; use++)
        *(use->per_span ? &row_room : &weight_room) +=
            ow_ring_room(use_bytes(layout, stage, use, true)) *
            (size_t)(layout->graph.values[use->value].experts ? stage->slice_experts : 1);
    // The embedding's rows are read once, at the start, so that room for more than one span of them would gain little.
    bool gathers = stage->end_use > stage->first_use && layout->graph.nodes[stage->first_node].kind == OW_OP_EMBED;
    size_t depth = (size_t)layout->choices.ring_depth;
    layout->sizes.weight_ring_bytes = OW_MAX(layout->sizes.weight_ring_bytes, weight_room * depth);
    layout->sizes.row_ring_bytes =
        OW_MAX(layout->sizes.row_ring_bytes, row_room * (gathers ? 1 : OW_MIN(depth, OW_OVERLAPPING_DEPTH)));
}

// The length of a causal record whose rows attend to as many keys, on average.
static int64_t attended_length(const ow_node *node, int64_t length) {
    if (!ow_attends(node->kind))
        return length;
    const int64_t window = node->attributes.attention.window;
    if (window > 0 && window < length)
        length = 2 * window - window * window / length;
    return node->attributes.attention.bidirectional ? 2 * length : length;
}

// Returns the workspace that the stage needs.
static size_t count_compute(const ow_layout *layout, const ow_stage *stage, ow_cost *cost) {
    const ow_cuts *cuts = ow_cuts_at(layout, stage->first_node);
    ow_row_counts all = cuts->update;
    all.of_expert = routed_rows(layout, stage, all);
    ow_pack_bounds of_text = cuts->tiles;
    of_text.segments = OW_MAX(of_text.segments, of_text.subsegments);
    size_t workspace = 0;
    for (int32_t n = stage->first_node; n < stage->end_node; n++) {
        const ow_node *node = &layout->graph.nodes[n];
        const bool takes_span = ow_takes_span(layout, node);
        const bool in_tower = of_text.merge > 0 && ow_tower_pack_of(&layout->graph, node) >= 0;
        const ow_pack_bounds tiles = in_tower ? ow_tower_bounds(cuts) : of_text;
        const ow_row_counts most = ow_rows_in_slice(layout, stage, takes_span ? cuts->span : cuts->tile);
        ow_op op = ow_layout_op(layout, stage, node, most, cuts->pack_rows, 0);
        size_t needed = layout->job.device->prepare(layout->job.device, &op, &tiles);
        workspace = OW_MAX(workspace, needed);
        if (layout->job.measures_in_f32 && node->is_layer && node->phase == OW_FORWARD) {
            ow_use_f32_products(&op);
            needed = layout->job.device->prepare(layout->job.device, &op, &tiles);
            workspace = OW_MAX(workspace, needed);
        }
        op = ow_layout_op(layout, &(ow_stage){0}, node, all, 0, 0);
        const double flops = ow_op_flops(&op, attended_length(node, in_tower ? tiles.pack_keys : cuts->keys));
        cost->flops += flops;
        cost->attention_flops += ow_attends(node->kind) ? flops : 0;
        if (takes_span && stage->total_rows > 0 && !ow_runs_once(node))
            cost->packed_elements += flops / 2 / stage->total_rows * (ow_slice_count(stage) - 1);
        op = ow_layout_op(layout, &(ow_stage){0}, node, (ow_row_counts){1, 1, 1, 1, 1, most_experts(layout, stage)}, 0,
                          0);
        cost->packed_elements += (takes_span || node->phase == OW_DECODE) && !ow_runs_once(node)
                                     ? ow_op_flops(&op, 0) / 2 * (double)ow_span_count(cuts)
                                     : 0;
    }
    return workspace;
}

static void add_cost(ow_cost *sum, const ow_cost *cost, int64_t count) {
    const uint64_t times = (uint64_t)count;
    sum->flops += (double)times * cost->flops;
    sum->attention_flops += (double)times * cost->attention_flops;
    sum->packed_elements += (double)times * cost->packed_elements;
    sum->bytes_in += times * cost->bytes_in;
    sum->bytes_out += times * cost->bytes_out;
    sum->spill_in += times * cost->spill_in;
    sum->spill_out += times * cost->spill_out;
    sum->step_bytes += times * cost->step_bytes;
    sum->pinned_bytes += times * cost->pinned_bytes;
    sum->disk_writes += times * cost->disk_writes;
    for (size_t i = 0; i < OW_COUNT(sum->loops); i++) {
        sum->loops[i].work += (double)times * cost->loops[i].work;
        sum->loops[i].bytes += (double)times * cost->loops[i].bytes;
        sum->loops[i].disk_bytes += (double)times * cost->loops[i].disk_bytes;
    }
}

// The rings must have their sizes. Of the ring, the stage before may hold one lease.
static ow_loops_cost loop_cost(const ow_layout *layout, const ow_stage *stage, const ow_cost *cost) {
    const size_t ring = layout->sizes.weight_ring_bytes;
    const bool reads_ahead = !stage->sorts || ow_nearly_all_chosen(stage, choices_in_run(layout, stage));
    const size_t room = reads_ahead ? ring - ring / (size_t)layout->choices.ring_depth : 0;
    const double moved = (double)ow_moved_bytes(cost),
                 beyond = moved - (double)room * (double)ow_run_count(layout, stage);
    return beyond > 0 ? (ow_loops_cost){ow_cost_work(cost), beyond, beyond * (1 - (double)cost->pinned_bytes / moved)}
                      : (ow_loops_cost){0};
}

// Returns the workspace that the stage needs.
static size_t add_stage(const ow_layout *layout, const ow_stage *stage, ow_cost *sum) {
    const ow_phase phase = layout->graph.nodes[stage->first_node].phase;
    ow_cost cost = {0};
    count_transfers(layout, stage, &cost);
    const size_t workspace = count_compute(layout, stage, &cost);
    if (stage->order && phase < OW_STEP && ow_moved_bytes(&cost) > 0)
        cost.loops[phase] = loop_cost(layout, stage, &cost);
    add_cost(sum, &cost, 1);
    return workspace;
}

static ow_cost cost_of_phases(const ow_layout *layout, const ow_pack_bounds *size, ow_phase first, ow_phase last) {
    ow_layout resized = *layout; // which borrows its tables
    ow_cuts *cuts = first == OW_DECODE ? &resized.decoding_cuts : &resized.cuts;
    ow_cost cost = {0};
    *cuts = ow_cuts_for(*cuts, size);
    for (int32_t s = layout->phase_starts[first]; s < layout->phase_starts[last + 1]; s++)
        add_stage(&resized, &layout->stages[s], &cost);
    return cost;
}

ow_cost ow_update_cost(const ow_layout *layout, const ow_pack_bounds *size, ow_phase last) {
    return cost_of_phases(layout, size, OW_FORWARD, last);
}

// Its rows are too few to hide a transfer.
static ow_cost decoding_pass_cost(const ow_layout *layout, int64_t sequences, int64_t rows) {
    const ow_pack_bounds *most = &layout->job.decoding;
    const ow_pack_bounds size = {OW_MIN(ow_ceil_div(rows, most->pack_rows), most->packs), .pack_keys = most->pack_keys,
                                 .rows = rows, .targets = sequences, .segments = sequences};
    ow_cost cost = cost_of_phases(layout, &size, OW_DECODE, OW_DECODE);
    cost.step_bytes = cost.bytes_in + cost.bytes_out;
    return cost;
}

// A group's first pass has its prompts, and the others a row for each sequence.
ow_cost ow_decoding_cost(const ow_layout *layout, ow_decoding_work work) {
    ow_cost cost = {0};
    if (work.passes == 0)
        return cost;
    const int64_t groups = ow_ceil_div(work.sequences, layout->cache.sequences);
    const int64_t sequences = ow_ceil_div(work.sequences, groups);
    const ow_cost first = decoding_pass_cost(layout, sequences, OW_MAX(work.prompt_rows / groups, sequences)),
                  later = decoding_pass_cost(layout, sequences, sequences);
    add_cost(&cost, &first, groups);
    add_cost(&cost, &later, groups * (work.passes - 1));
    return cost;
}

size_t ow_add_up_stages(ow_layout *layout) {
    const ow_job *job = &layout->job;
    size_t workspace = 0;
    for (const ow_stage *stage = layout->stages; stage < layout->stages + layout->stage_count; stage++)
        size_rings(layout, stage);
    for (const ow_stage *stage = layout->stages; stage < layout->stages + layout->stage_count; stage++) {
        const bool apart = job->trains && stage >= layout->stages + layout->phase_starts[OW_DECODE];
        ow_cost unused = {0}, *cost = apart ? &unused : &layout->cost;
        const size_t needed = add_stage(layout, stage, cost);
        workspace = OW_MAX(workspace, needed);
    }
    if (job->decoding.packs > 0)
        layout->decoding_cost = decoding_pass_cost(layout, layout->cache.sequences, layout->cache.sequences);
    layout->answering_cost = ow_decoding_cost(layout, job->answers);
    layout->sampling_cost =
        ow_decoding_cost(layout, (ow_decoding_work){job->cache.sequences, job->decoding.rows, job->decoding_passes});
    add_cost(&layout->cost, &layout->sampling_cost, 1);
    return workspace;
}
