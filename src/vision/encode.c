// Runs a frozen tower on the views that the feature cache lacks, under the run's caps.
#include "vision/vision.h"

#include "os/pages.h"
#include "session/arithmetic.h"
#include "session/caps.h"
#include "session/hashes.h"
#include "session/pretrained.h"

#include <math.h>

// Raise it with any change to the features that an image gives, so that those in the cache are not used.
enum { PREPROCESSING_VERSION = 1 };

// So many patches pass the weights together. Each view is a pack of its own, so that its rows do not depend on which
// others the cache lacked.
enum { BATCH_PATCHES = 4096, BATCH_VIEWS = 64 };

typedef struct {
    ow_vision_run *run;
    ow_options options;
    ow_model model;     // only its graph is its own
    ow_session session; // it borrows the device
    ow_arena memory;
    int32_t room; // in tokens
    ow_view_reader reader;
    ow_patch_packs patches;
    ow_pack packs[BATCH_VIEWS];
    ow_features entries[BATCH_VIEWS];
    int32_t count;
} encoder;

ow_features ow_features_of_view(const ow_vision_run *self, const ow_record_image *image, int32_t view) {
    const ow_graph *graph = &self->session->model->graph;
    const ow_image_layout layout = ow_layout_of(&self->vision, image);
    ow_features entry = {.rows = layout.tokens, ow_cols_of(graph, graph->inputs[OW_IMAGE_FEATURES])};
    ow_sha256 hash = ow_sha256_start();
    ow_sha256_add(&hash, &self->tower_key, sizeof self->tower_key);
    ow_sha256_add(&hash, image->key, OW_SHA256_DIGITS);
    ow_sha256_add(&hash, &layout, sizeof layout);
    ow_sha256_add(&hash, &view, sizeof view);
    ow_sha256_hex(&hash, entry.key);
    return entry;
}

// `runs` is false for sizing it. In 8 bits, features would be too coarse to keep.
static ow_status open_encoder(ow_vision_run *run, bool runs, encoder **opened, ow_error *error) {
    const ow_session *parent = run->session;
    const bool in_8_bits = parent->precision == OW_PRECISION_INT8 || parent->precision == OW_PRECISION_FP8;
    encoder *e = *opened = ow_alloc(1, sizeof *e);
    if (!e)
        return ow_out_of_memory(error);
    e->run = run;
    e->options = (ow_options){OW_EVAL,
                              .model = parent->options->model,
                              .scratch = parent->options->scratch,
                              .memory = parent->options->memory,
                              .device_memory = runs ? parent->options->device_memory : 0,
                              .offload = OW_OFFLOAD_SIMPLEX,
                              .offload_fraction = -1,
                              .precision = in_8_bits ? OW_AUTO : 1 + (int)parent->precision};
    e->model = (ow_model){parent->model->folder, parent->model->family};
    e->session = (ow_session){&e->options,     parent->report,
                              parent->cluster, &e->model,
                              parent->threads, runs ? parent->cap : UINT64_MAX / 2,
                              parent->device,  .needs.advice = "with a lower --max-pixels"};
    OW_TRY(ow_vision_build_tower(&run->vision, parent->model, &e->model.graph, error));
    if (runs)
        OW_TRY(ow_bind_tower(parent->model, &e->model.graph, error));
    return ow_choose_arithmetic(&e->session, false, error);
}

static void close_encoder(encoder **e) {
    if (*e) {
        (*e)->session.device = NULL;
        ow_session_close(&(*e)->session);
        ow_graph_free(&(*e)->model.graph);
        ow_arena_free(&(*e)->memory);
    }
    ow_free(*e);
    ow_memory_trim();
}

static ow_status plan_encoder(encoder *e, ow_error *error) {
    const ow_vision_run *run = e->run;
    const int64_t merge = run->vision.merge, view = run->bounds.view_tokens;
    e->room = (int32_t)OW_MAX(BATCH_PATCHES / merge, view);
    e->reader = (ow_view_reader){&run->vision, &run->images};
    if (!ow_view_reader_init(&e->reader, &e->model.graph, e->model.graph.inputs, run->bounds, e->room, &e->memory) ||
        !ow_patch_packs_init(&e->patches, run->vision.merge, e->room, &e->memory))
        return ow_out_of_memory(error);
    e->session.needs.reserved += e->memory.used + run->bounds.decoding_bytes;
    ow_session_set_job(&e->session, &(ow_pack_bounds){BATCH_VIEWS, view * merge, view, view * merge, e->room * merge,
                                                      e->room, BATCH_VIEWS, .subsegments = e->room});
    return ow_session_plan(&e->session, error);
}

ow_status ow_size_tower(ow_vision_run *self, ow_error *error) {
    ow_memory_needs *needs = &self->session->needs;
    OW_SCOPED(close_encoder) encoder *e = NULL;
    ow_caps caps;
    OW_TRY(open_encoder(self, false, &e, error));
    ow_count_tower(self->session->model, &e->model.graph);
    OW_TRY(plan_encoder(e, error));
    OW_TRY(ow_session_minimum(&e->session, &caps, error));
    needs->most_elsewhere = ow_session_peak(&e->session);
    needs->minimum_elsewhere = caps.host;
    needs->elsewhere_on_card = caps.device;
    return OW_OK;
}

// Other arithmetic gives other last bits, which must not depend on what an earlier run left in the cache. Planning may
// change the back end of attention.
static ow_status make_key(const encoder *e, uint64_t *key, ow_error *error) {
    const ow_session *session = &e->session;
    const ow_graph *graph = &e->model.graph;
    ow_weights own = e->run->session->model->weights;
    OW_SCOPED(ow_free_at) ow_stored_tensor *tensors = ow_alloc(graph->value_count, sizeof *tensors);
    if (!tensors)
        return ow_out_of_memory(error);
    size_t count = 0;
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++)
        if (value->in_tower)
            tensors[count++] = *ow_weights_find(&own, value->name);
    own.tensors = tensors;
    own.tensor_count = count;
    ow_weight_hashes weights;
    OW_TRY(ow_hash_weights(&own, session->threads, session->report, &weights, error));
    const ow_vision *vision = &e->run->vision;
    const uint64_t parts[] = {PREPROCESSING_VERSION,
                              weights.sampled,
                              weights.whole,
                              ow_hash_json(vision->config),
                              ow_hash_json(vision->processor),
                              (uint64_t)vision->max_pixels,
                              ow_hash_text(0, session->device->detail),
                              session->precision,
                              session->attention};
    *key = 0;
    for (size_t i = 0; i < OW_COUNT(parts); i++)
        *key = ow_mix(*key, parts[i]);
    return OW_OK;
}

static ow_status flush(encoder *e, ow_error *error) {
    if (e->count == 0)
        return OW_OK;
    if (!e->session.engine)
        OW_TRY(ow_session_start(&e->session, error));
    ow_batch batch = {e->packs, e->count};
    for (int i = 0; i < OW_MAX_TOWER_INPUTS; i++)
        batch.inputs[i] = e->reader.widths[i] > 0 ? e->reader.inputs[i] : NULL;
    OW_TRY(ow_engine_forward(e->session.engine, &batch, e->session.outputs, error));
    const float *rows = e->session.outputs;
    for (const ow_features *entry = e->entries; entry < e->entries + e->count; entry++) {
        const int64_t count = (int64_t)entry->rows * entry->cols;
        for (int64_t i = 0; i < count; i++)
            if (!isfinite(rows[i]))
                return ow_refuse(error, "the vision tower's output is not finite; check the files in %s",
                                 e->model.folder);
        OW_TRY(ow_features_write(e->run->cache, entry, rows, error));
        rows += count;
    }
    e->count = e->reader.tokens = e->patches.tokens = e->patches.segment_count = e->patches.window_count = 0;
    return OW_OK;
}

static ow_status encode_image(encoder *e, const ow_record_image *image, ow_error *error) {
    const ow_vision_run *run = e->run;
    for (int32_t view = 0; view < ow_layout_of(&run->vision, image).views; view++) {
        const ow_features entry = ow_features_of_view(run, image, view);
        if (ow_features_are_cached(run->cache, &entry))
            continue;
        if (e->count == BATCH_VIEWS || e->reader.tokens + entry.rows > e->room)
            OW_TRY(flush(e, error));
        if (e->count == 0)
            ow_progress(e->session.report, "encoding images", (uint64_t)(image - run->images.items), run->images.count);
        e->entries[e->count] = entry;
        e->packs[e->count] = ow_begin_patch_pack(&e->patches);
        OW_TRY(ow_add_view(&e->reader, image, view, &e->patches, &e->packs[e->count++], error));
    }
    return ow_check_stop(e->session.report, error);
}

ow_status ow_run_tower(ow_vision_run *self, ow_error *error) {
    const ow_record_images *images = &self->images;
    OW_SCOPED(close_encoder) encoder *e = NULL;
    OW_TRY(open_encoder(self, true, &e, error));
    OW_TRY(plan_encoder(e, error));
    ow_spare_page_cache(&self->session->model->weights, ow_session_peak(&e->session), self->session->cap);
    OW_TRY(make_key(e, &self->tower_key, error));
    for (const ow_record_image *image = images->items; image < images->items + images->count; image++)
        if (image->is_used)
            OW_TRY(encode_image(e, image, error));
    OW_TRY(flush(e, error));
    if (e->session.engine)
        ow_progress(e->session.report, "encoding images", images->count, images->count);
    return OW_OK;
}
