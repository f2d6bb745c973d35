#include "engine/dry_run.h"

static int32_t share_of(int64_t total, int64_t index, int64_t count) {
    return (int32_t)(total * (index + 1) / count - total * index / count);
}

// The arrays that tiles are cut from.
static bool give_rows(ow_pack *pack, const int32_t *zeros, ow_arena *arena) {
    ow_target *targets = ow_arena_alloc(arena, (size_t)pack->target_count, sizeof *targets);
    for (int32_t i = 0; targets && i < pack->target_count; i++)
        targets[i].row = (int32_t)((int64_t)i * pack->rows / pack->target_count);
    pack->tokens = pack->positions = pack->records = zeros;
    pack->targets = targets;
    return targets && zeros;
}

// Its context becomes its image tokens, in views as large as any.
static bool give_tower(ow_pack *pack, const ow_pack_bounds *bounds, ow_arena *arena) {
    const int32_t tokens = pack->context_count, rows = tokens * (int32_t)bounds->merge;
    const int32_t size = (int32_t)bounds->view_patches, count = (int32_t)ow_ceil_div(rows, size);
    ow_pack *tower = ow_arena_alloc(arena, OW_TOWER_PACKS, sizeof *tower);
    ow_segment *views = ow_arena_alloc(arena, (size_t)count + 1, sizeof *views);
    if (!tower || !views)
        return false;
    for (int32_t v = 0; v < count; v++)
        views[v] =
            (ow_segment){v * size, OW_MIN(size, rows - v * size), v * size, OW_MIN(size, rows - v * size), 0, -1};
    tower[OW_PATCHES_PACK] = (ow_pack){rows, count, tokens, .segments = views};
    tower[OW_WINDOWS_PACK] = (ow_pack){rows, count, .segments = views};
    tower[OW_INVERSE_PACK] = tower[OW_PLACES_PACK] = (ow_pack){.target_count = tokens};
    pack->tower = tower;
    return true;
}

// The first `count` packs of the largest update. `cached` keys precede each segment's rows.
static ow_batch even_batch(const ow_pack_bounds *bounds, int64_t count, int32_t cached, ow_arena *arena) {
    const int32_t *zeros = ow_arena_alloc(arena, (size_t)bounds->pack_rows, sizeof *zeros);
    ow_pack *packs = ow_arena_alloc(arena, (size_t)count, sizeof *packs);
    ow_segment *segment = ow_arena_alloc(arena, (size_t)(bounds->segments + bounds->packs), sizeof *segment);
    for (int32_t p = 0, record = 0; packs && segment && p < count; p++) {
        ow_pack *pack = &packs[p];
        const int32_t rows = (int32_t)OW_MIN(share_of(bounds->rows, p, bounds->packs), bounds->pack_rows);
        *pack =
            (ow_pack){.segment_count = OW_MAX(share_of(bounds->segments, p, bounds->packs), 1), .segments = segment};
        pack->target_count = (int32_t)OW_MIN(share_of(bounds->targets, p, bounds->packs), bounds->pack_targets);
        pack->context_count = OW_MIN(share_of(bounds->context, p, bounds->packs), rows);
        for (int32_t s = 0; s < pack->segment_count; s++, pack->rows += segment++->rows) {
            const int32_t own = share_of(rows, s, pack->segment_count);
            const int32_t context = bounds->merge > 0 ? 0 : share_of(pack->context_count, s, pack->segment_count);
            *segment = (ow_segment){pack->rows, own,      pack->rows,   cached + own,      0,
                                    -1,         record++, context == 0, .context = context};
        }
        if (!give_rows(pack, zeros, arena) || (bounds->merge > 0 && !give_tower(pack, bounds, arena)))
            return (ow_batch){0};
    }
    return (ow_batch){segment ? packs : NULL, (int32_t)count};
}

static ow_status run_update(ow_engine *engine, const ow_pack_bounds *size, int32_t most_packs, ow_arena *arena,
                            ow_error *error) {
    const ow_job *job = &engine->layout->job;
    const ow_batch batch = even_batch(size, OW_MIN(size->packs, most_packs), 0, arena);
    const ow_step step = {.number = 1};
    double norm;
    if (!batch.packs)
        return ow_out_of_memory(error);
    OW_TRY(ow_engine_run(engine, &batch, &(ow_scoring){0}, job->trains ? &step : NULL, &norm, error));
    return job->trains ? ow_engine_step(engine, &step, error) : OW_OK;
}

static ow_status run_token(ow_engine *engine, ow_arena *arena, ow_error *error) {
    const ow_cache_size cache = engine->layout->cache;
    const int64_t count = cache.sequences;
    const ow_pack_bounds rows = {1, count, count, .rows = count, .targets = count, .segments = count};
    const ow_batch batch = even_batch(&rows, 1, cache.keys / cache.sequences / 2, arena);
    return batch.packs ? ow_engine_decode(engine, &batch, NULL, 0, error) : ow_out_of_memory(error);
}

static ow_status count_work(ow_engine *engine, const ow_pack_bounds *size, int32_t most_packs, ow_dry_run *counts,
                            ow_error *error) {
    const ow_job *job = &engine->layout->job;
    ow_tally *tally = &job->device->tally;
    ow_arena arena = {0};
    *tally = (ow_tally){0};
    ow_status status = job->decoding.packs > 0 ? run_token(engine, &arena, error) : OW_OK;
    counts->token = *tally;
    *tally = (ow_tally){0};
    if (status == OW_OK && size->packs > 0)
        status = run_update(engine, size, most_packs, &arena, error);
    counts->update = *tally;
    ow_arena_free(&arena);
    return status;
}

ow_status ow_dry_run_on(ow_engine *engine, int32_t most_packs, ow_dry_run *counts, ow_error *error) {
    return count_work(engine, &engine->layout->job.bounds, most_packs, counts, error);
}

ow_status ow_layout_dry_run(const ow_layout *layout, const ow_pack_bounds *size, const ow_callbacks *report,
                            ow_dry_run *counts, ow_error *error) {
    ow_engine *engine;
    OW_TRY(ow_engine_open(layout, NULL, report, &engine, error));
    engine->samples_loops = true;
    const ow_status status = count_work(engine, size, INT32_MAX, counts, error);
    ow_engine_close(engine);
    return status;
}
