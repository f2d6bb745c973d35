// The passes of an update, and decoding: what the host sends before each phase, and fetches after it.
#include "engine/run.h"
#include "op/sampling.h"

#include <math.h>

// A shared activation, for all of the batch's packs.
static ow_transfer from_host(const ow_engine *engine, ow_id id, const float *rows) {
    const ow_value *value = &engine->layout->graph.values[id];
    const int64_t count = ow_rows_of(value, ow_count_rows(engine->batch.packs, engine->batch.pack_count));
    return (ow_transfer){OW_FROM_HOST, engine->homes[id].resident, rows,
                         .bytes = (size_t)(count * value->cols) * sizeof(float)};
}

static void send(const ow_engine *engine, ow_id id, const float *rows) {
    const ow_transfer inward = from_host(engine, id, rows);
    engine->store->device->copy(engine->store->device, OW_COMPUTE, &inward);
}

static void fetch(const ow_engine *engine, ow_id id, float *rows) {
    const ow_transfer inward = from_host(engine, id, rows);
    engine->store->device->copy(engine->store->device, OW_COMPUTE,
                                &(ow_transfer){OW_TO_HOST, rows, inward.to, .bytes = inward.bytes});
}

static const ow_id *inputs_of(const ow_engine *engine, ow_phase phase) {
    return phase == OW_DECODE ? engine->layout->graph.decoding_inputs : engine->layout->graph.inputs;
}

// Replaces the batch's packs by the feed's, and sends their inputs. The feed has room for one pack's.
static ow_status take_from_feed(ow_engine *engine, const ow_feed *feed, ow_phase phase, ow_error *error) {
    ow_device *device = engine->store->device;
    const ow_pack *given = engine->batch.packs, *packs = feed->begin_group(feed->context);
    const ow_id *ids = inputs_of(engine, phase);
    size_t sent[OW_MAX_INPUTS] = {0};
    for (int32_t p = 0; p < engine->batch.pack_count; p++) {
        const float *inputs[OW_MAX_INPUTS];
        OW_TRY(ow_await_event(engine, phase, engine->inputs_sent, error));
        OW_TRY(feed->add_pack(feed->context, phase, &given[p], inputs, error));
        for (int i = 0; i < OW_MAX_INPUTS; i++) {
            const ow_value *value = &engine->layout->graph.values[ids[i]];
            const size_t bytes =
                ids[i] ? (size_t)(ow_rows_of(value, ow_count_rows(&packs[p], 1)) * value->cols) * sizeof(float) : 0;
            if (bytes > 0)
                device->copy(
                    device, OW_COMPUTE,
                    &(ow_transfer){OW_FROM_HOST, engine->homes[ids[i]].resident + sent[i], inputs[i], .bytes = bytes});
            sent[i] += bytes;
        }
        engine->inputs_sent = device->record(device, OW_COMPUTE);
    }
    engine->batch.packs = packs;
    return OW_OK;
}

// Queued operations point into their tiles, so a batch takes those of the one before the last.
static ow_status begin_batch(ow_engine *engine, const ow_batch *batch, ow_phase phase, ow_error *error) {
    ow_device *device = engine->store->device;
    OW_TRY(ow_await_event(engine, phase, engine->earlier_done, error));
    const ow_tiles unused = engine->earlier_tiles;
    engine->earlier_tiles = engine->tiles;
    engine->earlier_done = device->record(device, OW_COMPUTE);
    engine->tiles = unused;
    engine->batch = *batch;
    engine->stages_enqueued = engine->stages_done = 0;
    const ow_feed *feed = device->data_sheet ? NULL : engine->layout->job.feed;
    if (feed)
        OW_TRY(take_from_feed(engine, feed, phase, error));
    OW_TRY(ow_cut_tiles(&engine->tiles, phase == OW_DECODE ? &engine->layout->decoding_cuts : &engine->layout->cuts,
                        engine->batch.packs, batch->pack_count, error));
    device->load_packs(device, engine->tiles.tiles, engine->tiles.all,
                       engine->store->memory + engine->layout->packs_offset);
    for (int i = 0; !feed && i < OW_MAX_INPUTS; i++)
        if (inputs_of(engine, phase)[i])
            send(engine, inputs_of(engine, phase)[i], batch->inputs[i]);
    return OW_OK;
}

bool ow_engine_next_group(const ow_engine *engine, ow_batch *rest, ow_batch *group) {
    const ow_graph *graph = &engine->layout->graph;
    if (rest->pack_count == 0)
        return false;
    *group = *rest;
    group->pack_count = OW_MIN(rest->pack_count, engine->layout->cuts.group_packs);
    rest->packs += group->pack_count;
    rest->earlier_packs += group->pack_count;
    rest->pack_count -= group->pack_count;
    group->later_packs += rest->pack_count;
    for (int i = 0; i < OW_MAX_INPUTS && rest->inputs[i]; i++) {
        const ow_value *input = &graph->values[graph->inputs[i]];
        rest->inputs[i] += ow_rows_of(input, ow_count_rows(group->packs, group->pack_count)) * input->cols;
    }
    return true;
}

static ow_status enqueue_group(ow_engine *engine, const ow_batch *group, const ow_scoring *scoring, bool backward,
                               ow_error *error) {
    const ow_graph *graph = &engine->layout->graph;
    ow_device *device = engine->store->device;
    OW_TRY(begin_batch(engine, group, OW_FORWARD, error));
    OW_TRY(ow_enqueue_phase(engine, OW_FORWARD, error));
    fetch(engine, graph->outputs, scoring->outputs);
    if (scoring->reference_outputs)
        fetch(engine, graph->reference_outputs, scoring->reference_outputs);
    if (scoring->score)
        device->call(device, scoring->score, scoring->context);
    if (!backward)
        return OW_OK;
    send(engine, graph->d_outputs, scoring->d_outputs);
    return ow_enqueue_phase(engine, OW_BACKWARD, error);
}

ow_status ow_engine_forward(ow_engine *engine, const ow_batch *batch, float *outputs, ow_error *error) {
    const ow_graph *graph = &engine->layout->graph;
    ow_status status = OW_OK;
    for (ow_batch rest = *batch, group; status == OW_OK && ow_engine_next_group(engine, &rest, &group);) {
        status = enqueue_group(engine, &group, &(ow_scoring){outputs}, false, error);
        if (outputs)
            outputs += ow_count_rows(group.packs, group.pack_count).targets * graph->values[graph->outputs].cols;
    }
    return ow_settle(engine, OW_FORWARD, status, error);
}

ow_status ow_engine_run(ow_engine *engine, const ow_batch *batch, const ow_scoring *scoring, const ow_step *step,
                        double *norm, ow_error *error) {
    ow_device *device = engine->store->device;
    ow_status status = OW_OK;
    double sum = 0;
    if (step)
        engine->step = *step;
    for (ow_batch rest = *batch, group; status == OW_OK && ow_engine_next_group(engine, &rest, &group);)
        status = enqueue_group(engine, &group, scoring, step != NULL, error);
    if (status == OW_OK && step && batch->pack_count > 0)
        device->copy(device, OW_COMPUTE,
                     &(ow_transfer){OW_TO_HOST, &sum, engine->homes[engine->layout->graph.sum_squares].resident,
                                    .bytes = sizeof sum});
    OW_TRY(ow_settle(engine, OW_FORWARD, status, error));
    if (step)
        *norm = sqrt(sum);
    return OW_OK;
}

// Which of its target's draws one is, given that of the draw before.
static int32_t next_place(const ow_draw *draws, int32_t index, int32_t place) {
    return index > 0 && draws[index - 1].target == draws[index].target ? place + 1 : 0;
}

static ow_status enqueue_decoding(ow_engine *engine, const ow_batch *batch, ow_error *error) {
    OW_TRY(begin_batch(engine, batch, OW_DECODE, error));
    send(engine, engine->layout->graph.draws, engine->draws);
    OW_TRY(ow_enqueue_phase(engine, OW_DECODE, error));
    fetch(engine, engine->layout->graph.tokens, engine->tokens);
    return OW_OK;
}

ow_status ow_engine_decode(ow_engine *engine, const ow_batch *batch, ow_draw *draws, int32_t count, ow_error *error) {
    const int32_t most = ow_cols_of(&engine->layout->graph, engine->layout->graph.tokens);
    const int64_t cols = ow_draws_cols(most), targets = ow_count_rows(batch->packs, batch->pack_count).targets;
    for (int64_t i = 0; i < targets * cols; i++) // no token is wanted, and no temperature is over 0
        engine->draws[i] = -1;
    for (int32_t i = 0, place = 0; i < count; i++) {
        float *row = engine->draws + draws[i].target * cols;
        place = next_place(draws, i, place);
        ow_draws_set(row, OW_DRAW_TEMPERATURE, draws[i].temperature);
        ow_draws_set(row, OW_DRAW_TOP_P, draws[i].top_p);
        ow_draws_set(row, OW_DRAW_UNIFORMS + place, draws[i].uniform);
    }
    OW_TRY(ow_settle(engine, OW_DECODE, enqueue_decoding(engine, batch, error), error));
    for (int32_t i = 0, place = 0; i < count; i++) {
        place = next_place(draws, i, place);
        draws[i].token = (int32_t)engine->tokens[(int64_t)draws[i].target * most + place];
    }
    return OW_OK;
}

ow_status ow_engine_step(ow_engine *engine, const ow_step *step, ow_error *error) {
    engine->step = *step;
    OW_TRY(ow_settle(engine, OW_STEP, ow_enqueue_phase(engine, OW_STEP, error), error));
    for (ow_home *home = engine->homes; home < engine->homes + engine->layout->graph.value_count; home++)
        *home = (ow_home){home->resident, home->file, .offset = home->next_offset, .next_offset = home->offset};
    return OW_OK;
}

ow_traffic ow_engine_traffic(const ow_engine *engine) {
    const ow_store *store = engine->store;
    return (ow_traffic){store->weights.bytes_in + store->rows.bytes_gathered, store->weights.bytes_out,
                        store->device->stall_seconds};
}
