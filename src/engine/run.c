#include "engine/run.h"

#include "engine/enqueue.h"

enum { MOST_SLICES_COUNTED = 16 }; // one by one, in an expert loop of a dry run

static ow_device *device_of(const ow_engine *engine) {
    return engine->layout->job.device;
}

// Some of a group's spans, counted in the order in which a sweep takes them.
typedef struct {
    ow_phase phase;
    bool reverse;       // within each pack
    int32_t first, end; // the tiles that they have
    int32_t spans;
    bool starts_update, ends_update;
    int32_t guessed; // the first so many experts count as chosen, since they were read before the choices were known
} run;

static bool is_chosen(const ow_engine *engine, const ow_stage *stage, const run *on, int32_t expert) {
    return !stage->order || expert < on->guessed ||
           ow_routing_chose(&engine->routing, stage, on->first, on->end, expert);
}

static bool visits(const ow_engine *engine, const ow_stage *stage, const run *on, int32_t expert) {
    return stage->every_expert || is_chosen(engine, stage, on, expert);
}

static ow_range range_of(const ow_engine *engine, const ow_loop_position *at, const ow_use *use) {
    const ow_value *value = &engine->layout->graph.values[use->value];
    const ow_place *place = &engine->layout->places[use->value];
    const ow_home *home = &engine->homes[ow_value_at(engine, at, use->value)];
    const ow_row_counts span = ow_rows_between(&engine->tiles, at->first, at->end);
    const size_t stride = (size_t)place->stride;
    if (use->gathered) {
        const ow_pack *tile = &engine->tiles.tiles[at->first];
        return (ow_range){home->file, home->offset, stride, .rows = use->by_position ? tile->positions : tile->tokens,
                          .row_count = (int32_t)span.tokens};
    }
    uint64_t start = 0;
    int64_t rows = value->rows;
    if (use->per_span) {
        const ow_tile_place *tile = &engine->tiles.places[at->first];
        rows = ow_rows_of(value, span);
        if (!place->one_span)
            start =
                ow_round_up((size_t)ow_rows_of(value, tile->before) * stride, OW_PAGE) + (size_t)tile->span * OW_PAGE;
    } else if (use->sliced && !value->experts) {
        int64_t first = (int64_t)at->slice * at->stage->slice_rows;
        rows = OW_MIN(at->stage->slice_rows, value->rows - first);
        start = (uint64_t)first * stride;
    }
    return (ow_range){home->file, home->offset + start, (size_t)rows * stride,
                      .write_offset = home->next_offset + start};
}

typedef struct {
    ow_ring *ring;
    ow_range *ranges;
    size_t count;
} lease;

// On the stage's rows (`per_span`), or on its weights. An expert that is not visited only keeps its place, and so do
// the frozen weights of one that is visited for its adapter's sake.
static lease describe_lease(ow_engine *engine, const ow_loop_position *at, const run *on, bool per_span, ow_turn turn) {
    const ow_layout *layout = engine->layout;
    const ow_use *first = layout->uses + at->stage->first_use, *end = layout->uses + at->stage->end_use;
    lease taken = {per_span ? &engine->store->rows : &engine->store->weights,
                   engine->ranges + (per_span ? layout->most_ranges : 0)};
    const int32_t each = per_span ? 1 : at->experts;
    for (const ow_use *use = first; use < end; use++) {
        for (ow_loop_position one = *at; use->per_span == per_span && one.expert < each; one.expert++) {
            const bool frozen = ow_used_as_stored(&layout->graph.values[use->value]);
            const bool used = per_span || (frozen ? is_chosen : visits)(engine, at->stage, on, at->slice + one.expert);
            ow_range *range = &taken.ranges[taken.count++];
            *range = range_of(engine, &one, use);
            range->read = used && ow_use_reads(use, turn);
            range->write = used && ow_use_writes(use, turn);
        }
    }
    return taken;
}

static lease take(ow_engine *engine, const ow_loop_position *at, const run *on, bool per_span, ow_turn turn) {
    const ow_use *first = engine->layout->uses + at->stage->first_use, *end = engine->layout->uses + at->stage->end_use;
    const lease taken = describe_lease(engine, at, on, per_span, turn);
    const int32_t each = per_span ? 1 : at->experts;
    ow_ring_take(taken.ring, taken.ranges, taken.count);
    int32_t index = 0;
    for (const ow_use *use = first; use < end; use++)
        if (use->per_span == per_span)
            engine->leased[use->value] = taken.ranges[(size_t)(each * index++)].data;
    return taken;
}

static void release(const lease *taken) {
    ow_ring_release(taken->ring, taken->ranges, taken->count);
}

static void run_nodes(ow_engine *engine, const ow_loop_position *at, bool once) {
    const ow_node *nodes = engine->layout->graph.nodes;
    for (const ow_node *node = nodes + at->stage->first_node; node < nodes + at->stage->end_node; node++)
        if (ow_runs_once(node) == once && !(node->kind == OW_OP_SUM_SQUARES && engine->defers_squares))
            ow_enqueue_node(engine, at, node);
}

// Reports how far the device has come, and asks whether to go on.
static ow_status check_in(ow_engine *engine, ow_phase phase, ow_error *error) {
    const int32_t before = engine->stages_done;
    while (engine->batch.task && engine->stages_done < engine->stages_enqueued &&
           device_of(engine)->happened(device_of(engine), engine->stage_ends[engine->stages_done]))
        engine->stages_done++;
    const ow_batch *group = &engine->batch;
    const uint64_t stages = (uint64_t)engine->layout->phase_starts[OW_STEP];
    if (engine->stages_done > before && phase != OW_STEP)
        ow_progress(engine->report, group->task,
                    (uint64_t)group->earlier_packs * stages +
                        (uint64_t)group->pack_count * (uint64_t)engine->stages_done,
                    (uint64_t)(group->earlier_packs + group->pack_count + group->later_packs) * stages);
    return phase == OW_STEP ? OW_OK : ow_check_stop(engine->report, error);
}

ow_status ow_await_event(ow_engine *engine, ow_phase phase, ow_event event, ow_error *error) {
    ow_device *device = device_of(engine);
    for (int64_t waited = 1; event.ticket > 0 && !device->happened(device, event); waited++) // in milliseconds
        if (!device->drain(device, 0.001) && waited % 100 == 0)
            OW_TRY(check_in(engine, phase, error));
    return OW_OK;
}

ow_status ow_settle(ow_engine *engine, ow_phase phase, ow_status status, ow_error *error) {
    ow_device *device = device_of(engine);
    for (bool drained = false; status == OW_OK && !drained;) {
        drained = device->drain(device, 0.1);
        status = check_in(engine, phase, error);
    }
    if (status != OW_OK)
        device->abandon(device);
    OW_TRY(device->finish(device, error));
    return status;
}

// Moves to the span after at's, or from no tiles to the first of the pack that begins at at->first.
static void next_span(const ow_engine *engine, bool reverse, ow_loop_position *at) {
    const ow_tile_place *places = engine->tiles.places;
    const int32_t size = ow_cuts_at(engine->layout, at->stage->first_node)->span_tiles;
    int32_t tile = at->end;
    if (reverse && at->first == at->end)
        tile = places[at->first].end - 1;
    else if (reverse)
        tile = at->first > places[at->first].first ? at->first - 1 : places[places[at->first].end].end - 1;
    at->first = tile - (tile - places[tile].first) % size;
    at->end = OW_MIN(at->first + size, places[tile].end);
}

static void set_flag(void *flag) {
    *(bool *)flag = true;
}

// As ow_settle, but transfers that nothing waits for go on.
static ow_status await_compute(ow_engine *engine, ow_phase phase, ow_error *error) {
    ow_device *device = device_of(engine);
    if (device->data_sheet || engine->store->weights.ahead == 0)
        return ow_settle(engine, phase, OW_OK, error);
    bool ran = false; // it stays so after a failure
    device->call(device, set_flag, &ran);
    const ow_status status = ow_await_event(engine, phase, device->record(device, OW_COMPUTE), error);
    return status == OW_OK && ran ? OW_OK : ow_settle(engine, phase, status, error);
}

// The one place where the host waits within a pass: what is read next depends on the routers' choices.
static ow_status sort_choices(ow_engine *engine, const ow_stage *stage, const run *on, ow_error *error) {
    ow_device *device = device_of(engine);
    ow_routing_tables *tables = &engine->routing;
    const size_t before = ow_routing_entries(tables, stage, ow_rows_between(&engine->tiles, 0, on->first));
    const size_t bytes =
        ow_routing_entries(tables, stage, ow_rows_between(&engine->tiles, on->first, on->end)) * sizeof(float);
    char *on_device = engine->homes[stage->order].resident + before * sizeof(float);
    device->copy(device, OW_COMPUTE, &(ow_transfer){OW_TO_HOST, tables->choices, on_device, .bytes = bytes});
    OW_TRY(await_compute(engine, on->phase, error));
    for (size_t i = 0; device->data_sheet && i < bytes / sizeof(float); i++) // a dry run's rows choose evenly
        tables->choices[i] = (float)(i % (size_t)stage->experts);
    ow_routing_sort(tables, stage, &engine->tiles, on->first, on->end);
    device->copy(device, OW_COMPUTE, &(ow_transfer){OW_FROM_HOST, on_device, tables->order, .bytes = bytes});
    return OW_OK;
}

static ow_status run_slice(ow_engine *engine, ow_loop_position at, const run *on, ow_error *error) {
    const lease weights = take(engine, &at, on, false, at.turn);
    for (int32_t span = 0; span < on->spans; span++) {
        do
            OW_TRY(check_in(engine, on->phase, error));
        while (!device_of(engine)->await_room(device_of(engine), 0.1));
        at.first_span = on->starts_update && span == 0;
        if (on->spans > 1)
            next_span(engine, on->reverse, &at);
        const lease rows = on->spans > 1 ? take(engine, &at, on, true, at.turn) : (lease){0};
        run_nodes(engine, &at, false);
        release(&rows);
    }
    for (; on->ends_update && at.expert < at.experts; at.expert++) // so the norm's terms keep one order
        run_nodes(engine, &at, true);
    release(&weights);
    return OW_OK;
}

// False after the last. In an expert loop, a slice begins with an expert that is visited.
static bool next_slice(const ow_engine *engine, const run *on, ow_loop_position *at) {
    const int32_t end = at->stage->experts ? at->stage->experts : ow_slice_count(at->stage);
    at->slice += at->experts;
    while (at->slice < end && !visits(engine, at->stage, on, at->slice))
        at->slice++;
    at->experts = OW_MIN(OW_MAX(at->stage->slice_experts, 1), end - at->slice);
    return at->slice < end;
}

// Begins to read the experts after the `last` slice that has been, as far as the ring has room.
static void read_ahead(ow_engine *engine, const run *on, ow_loop_position *last) {
    for (ow_loop_position at = *last; at.stage->order && next_slice(engine, on, &at); *last = at) {
        const lease next = describe_lease(engine, &at, on, false, at.turn);
        if (!ow_ring_read_ahead(next.ring, next.ranges, next.count))
            return;
    }
}

// So the disk works while the block's attention and router do.
static void guess_experts(ow_engine *engine, run *on, ow_loop_position *last) {
    const ow_stage *stage = last->stage;
    const size_t choices =
        ow_routing_entries(&engine->routing, stage, ow_rows_between(&engine->tiles, on->first, on->end));
    if (!ow_nearly_all_chosen(stage, (int64_t)choices))
        return;
    on->guessed = stage->experts;
    read_ahead(engine, on, last);
    on->guessed = last->slice + last->experts;
}

// A dry run's rows choose evenly, so one slice stands for all the rest. The largest models have millions of launches.
static ow_status count_remaining_slices(ow_engine *engine, ow_loop_position at, const run *on, ow_error *error) {
    ow_tally *tally = &device_of(engine)->tally;
    const uint64_t others = (uint64_t)(at.turn.count - at.turn.index - 1);
    OW_TRY(ow_settle(engine, on->phase, OW_OK, error));
    const ow_tally before = *tally;
    OW_TRY(ow_settle(engine, on->phase, run_slice(engine, at, on, error), error));
    tally->launches += others * (tally->launches - before.launches);
    tally->bytes += others * (tally->bytes - before.bytes);
    tally->seconds += (double)others * (tally->seconds - before.seconds);
    ow_ring_drop_ahead(&engine->store->weights);
    return OW_OK;
}

static ow_status run_stage(ow_engine *engine, const ow_stage *stage, run spans, ow_error *error) {
    run *on = &spans;
    ow_loop_position at = {
        stage, 0, {0, 0, on->starts_update, on->ends_update}, on->first, on->spans > 1 ? on->first : on->end};
    ow_loop_position last_read = at;
    if (stage->sorts) {
        guess_experts(engine, on, &last_read);
        OW_TRY(sort_choices(engine, stage, on, error));
    }
    for (ow_loop_position ahead = at; next_slice(engine, on, &ahead);)
        at.turn.count++;
    // A lone span's rows stay leased while the slices go by.
    const lease rows = on->spans == 1 ? take(engine, &at, on, true, (ow_turn){0, 1}) : (lease){0};
    for (; next_slice(engine, on, &at); at.turn.index++) {
        if (engine->samples_loops && stage->order && at.turn.count > MOST_SLICES_COUNTED && at.turn.index > 0) {
            OW_TRY(count_remaining_slices(engine, at, on, error));
            break;
        }
        read_ahead(engine, on, &last_read);
        OW_TRY(run_slice(engine, at, on, error));
    }
    release(&rows);
    return OW_OK;
}

static ow_status run_sweep(ow_engine *engine, const ow_stage *first, ow_error *error) {
    const ow_node *lead = &engine->layout->graph.nodes[first->first_node];
    const int32_t tiles = lead->phase == OW_STEP ? 0 : engine->tiles.count;
    const run all = {lead->phase,
                     lead->phase == OW_BACKWARD && !lead->ahead,
                     0,
                     tiles,
                     tiles ? engine->tiles.places[tiles - 1].span + 1 : 0,
                     !tiles || engine->batch.earlier_packs == 0,
                     !tiles || engine->batch.later_packs == 0};
    if (!first->swept)
        return run_stage(engine, first, all, error);
    ow_loop_position at = {first};
    for (int32_t span = 0; span < all.spans; span++) {
        next_span(engine, all.reverse, &at);
        const run one = {all.phase,
                         all.reverse,
                         at.first,
                         at.end,
                         1,
                         all.starts_update && span == 0,
                         all.ends_update && span + 1 == all.spans};
        for (const ow_stage *stage = first; stage < engine->layout->stages + first->end_of_sweep; stage++)
            OW_TRY(run_stage(engine, stage, one, error));
    }
    return OW_OK;
}

// Where all gradients are resident their squares can wait, and be summed in the same order in a few launches.
static bool can_defer_squares(const ow_layout *layout) {
    const ow_graph *graph = &layout->graph;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == OW_OP_SUM_SQUARES &&
            (node->loop.experts > 0 || layout->places[node->operand[OW_INPUT]].where != OW_IN_MEMORY))
            return false;
    return true;
}

static void sum_squares(ow_engine *engine, const ow_stage *stage) {
    const ow_node *nodes = engine->layout->graph.nodes;
    for (const ow_node *node = nodes + stage->first_node; node < nodes + stage->end_node; node++)
        for (ow_loop_position at = {stage}; node->kind == OW_OP_SUM_SQUARES && at.slice < ow_slice_count(stage);
             at.slice++)
            ow_enqueue_node(engine, &at, node);
}

ow_status ow_enqueue_phase(ow_engine *engine, ow_phase phase, ow_error *error) {
    const ow_layout *layout = engine->layout;
    ow_device *device = device_of(engine);
    const int32_t first = layout->phase_starts[phase], end = layout->phase_starts[phase + 1];
    ow_ring_drop_ahead(&engine->store->weights);
    engine->defers_squares = phase == OW_BACKWARD && engine->batch.later_packs == 0 && can_defer_squares(layout);
    for (int32_t s = first; s < end;) {
        OW_TRY(run_sweep(engine, &layout->stages[s], error));
        // Only progress needs these events, and a GPU launches nothing together across one.
        const ow_event done =
            engine->batch.task && phase != OW_STEP ? device->record(device, OW_COMPUTE) : (ow_event){0};
        for (const int32_t end_of_sweep = layout->stages[s].end_of_sweep; s < end_of_sweep; s++)
            engine->stage_ends[s] = done;
        engine->stages_enqueued = s;
    }
    for (int32_t s = first; engine->defers_squares && s < end; s++)
        sum_squares(engine, &layout->stages[s]);
    return OW_OK;
}
