#include "train/session.h"

#include "base/numbers.h"
#include "base/path.h"
#include "base/system.h"
#include "format/hub.h"
#include "graph/rewrite.h"
#include "model/quantize.h"
#include "train/caps.h"
#include "train/compute.h"

enum { DEFAULT_MAX_LENGTH = 4096 };

bool ow_session_trains(const ow_session *session) {
    return session->options->command == OW_TRAIN || session->options->command == OW_PLAN;
}

// NULL, or why records may not share prefixes though the user did not forbid it.
static const char *obstacle_to_sharing(const ow_session *session) {
    if (ow_session_trains(session) && session->options->dropout > 0)
        return "dropout gives each its own noise";
    return session->options->attention == 1 + OW_ATTENTION_CUDNN ? "cudnn attention cannot do that" : NULL;
}

bool ow_session_shares_prefixes(const ow_session *session) {
    return !session->options->no_share_prefix && !obstacle_to_sharing(session);
}

static ow_status open_device(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    OW_TRY(ow_device_open(options->device, session->threads, session->report, &session->device, error));
    if (!session->device->free_bytes && options->device_memory > 0)
        return ow_refuse(error, "--device-memory has no effect on the CPU, whose memory --memory caps; leave it out");
    return OW_OK;
}

static bool is_local(const ow_session *session) {
    return ow_path_is_folder(session->options->model);
}

static ow_status bind_weights(ow_session *session, ow_error *error) {
    session->has_weights = true;
    return ow_model_bind(&session->model, session->report, error);
}

// A hub model's weights are fetched only once the run is known to fit, so that no mistake costs a download.
static ow_status open_model(ow_session *session, ow_error *error) {
    const ow_command command = session->options->command;
    OW_TRY(ow_hub_resolve(session->options->model, false, session->report, &session->folder, error));
    OW_TRY(ow_model_open(session->folder, session->report, &session->model, error));
    if (command == OW_INSPECT || !is_local(session) || (command == OW_PLAN && !ow_checkpoint_exists(session->folder)))
        return OW_OK;
    return bind_weights(session, error);
}

static ow_status fetch_weights(ow_session *session, ow_error *error) {
    char *folder;
    OW_TRY(ow_hub_resolve(session->options->model, true, session->report, &folder, error));
    const bool same = ow_path_same(folder, session->folder);
    ow_free(folder);
    if (!same)
        return ow_fail(error, "%s changed on the hub just now; run the command again", session->options->model);
    return bind_weights(session, error);
}

static ow_status choose_what_trains(ow_session *session, ow_error *error) {
    static const ow_dtype quantized[] = {
        [OW_QUANTIZE_FP8] = OW_FP8, [OW_QUANTIZE_INT8] = OW_INT8, [OW_QUANTIZE_NF4] = OW_NF4};
    const ow_options *options = session->options;
    ow_graph *graph = &session->model.graph;
    if (options->quantize != OW_QUANTIZE_NONE)
        ow_quantize_mark(&session->model, quantized[options->quantize]);
    if (ow_session_trains(session) && options->method == OW_METHOD_FULL) {
        for (ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
            value->trainable = value->name != NULL;
            value->dtype = OW_F32;
        }
        return OW_OK;
    }
    if (!ow_session_trains(session) && !options->adapter)
        return OW_OK;
    const ow_adapter_options lora = {options->adapter,
                                     options->targets ? options->targets : "all-linear",
                                     (int32_t)options->rank,
                                     options->alpha,
                                     ow_session_trains(session) ? options->dropout : 0,
                                     (uint64_t)options->seed,
                                     ow_session_trains(session),
                                     options->model};
    return ow_adapter_attach(&session->model, &lora, session->report, &session->adapter, error);
}

ow_status ow_session_open(ow_session *session, const ow_options *options, const ow_callbacks *report, ow_error *error) {
    *session = (ow_session){options, report, options->threads > 0 ? (int)options->threads : ow_physical_cores()};
    session->cap = options->memory > 0 ? options->memory : ow_available_bytes() / 5 * 4;
    if (options->command == OW_INSPECT)
        return open_model(session, error);
    OW_TRY(open_device(session, error));
    OW_TRY(open_model(session, error));
    ow_graph_keep_targets(&session->model.graph);
    if (session->model.graph.failed)
        return ow_out_of_memory(error);
    OW_TRY(ow_choose_arithmetic(session, error));
    return choose_what_trains(session, error);
}

int32_t ow_session_max_length(const ow_session *session) {
    int64_t chosen = session->options->max_length;
    return chosen > 0 ? (int32_t)chosen : OW_MIN(DEFAULT_MAX_LENGTH, session->model.max_positions);
}

ow_status ow_session_read_data(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    const ow_model *model = &session->model;
    if (ow_session_max_length(session) > model->max_positions)
        ow_warn(session->report, "--max-length %d is past the %d positions that the model was made for",
                ow_session_max_length(session), model->max_positions);
    const ow_dataset_options reading = {
        .path = options->data,
        .model_folder = session->folder,
        .chat_template = options->chat_template,
        .adapter_template = options->raw ? NULL : session->adapter.chat_template,
        .columns = options->columns,
        .scratch = options->scratch,
        .raw = options->raw,
        .train_on_all = options->train_on == OW_TRAIN_ON_ALL,
        .max_length = ow_session_max_length(session),
        .vocabulary = model->vocabulary,
        .eos = model->stop_token_count > 0 ? model->stop_tokens[0] : -1,
        .threads = session->threads,
        .memory = session->cap,
    };
    return ow_dataset_open(&reading, session->report, &session->dataset, error);
}

ow_status ow_session_stream(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    if (!options->no_share_prefix && obstacle_to_sharing(session))
        ow_note(session->report, "records do not share prefixes, since %s", obstacle_to_sharing(session));
    const ow_stream_options streaming = {
        .epochs = ow_session_trains(session) ? options->epochs : 1,
        .steps = ow_session_trains(session) ? options->steps : 0,
        .batch_size = options->batch_size,
        .batch_tokens = options->batch_tokens,
        .pack_tokens = options->pack_tokens,
        .shuffle = ow_session_trains(session) && !options->no_shuffle,
        .share_prefixes = ow_session_shares_prefixes(session),
        .seed = (uint64_t)options->seed,
    };
    return ow_stream_open(session->dataset, &streaming, session->report, &session->stream, error);
}

ow_status ow_session_plan(ow_session *session, const ow_pack_bounds *bounds, ow_error *error) {
    OW_TRY(ow_test_operations(session, ow_session_trains(session), error));
    OW_TRY(ow_fit_schedule(session, bounds, error));
    OW_TRY(ow_check_scratch(session, error));
    if (!session->has_weights && session->options->command != OW_PLAN) {
        ow_layout_free(&session->layout); // the files may have another dtype than the config names
        OW_TRY(fetch_weights(session, error));
        OW_TRY(ow_fit_schedule(session, bounds, error));
    }
    if (session->has_weights)
        OW_TRY(ow_adapter_check_copies(&session->adapter, &session->model, error));
    session->scores = ow_alloc(ow_score_count(session), sizeof(float));
    session->factors = ow_alloc((size_t)bounds->targets, sizeof(float));
    return session->scores && session->factors ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_session_start(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    OW_TRY(ow_pin_what_can_be(session, error));
    ow_spare_page_cache(session, &session->model.checkpoint);
    if (options->quantize != OW_QUANTIZE_NONE) {
        OW_TRY(ow_quantize_bind(&session->model, options->scratch, session->threads, session->report,
                                &session->quantized, error));
        ow_spare_page_cache(session, &session->quantized);
        for (size_t id = 0; id < session->model.graph.value_count; id++) // the layout has a copy of the graph
            session->layout.graph.values[id].source = session->model.graph.values[id].source;
    }
    ow_memory_trim();
    return ow_engine_open(&session->layout, options->scratch, session->report, &session->engine, error);
}

ow_status ow_session_score(ow_session *session, const ow_batch *batch, double *loss, ow_error *error) {
    OW_TRY(ow_engine_forward(session->engine, batch, session->scores, error));
    const float *score = session->scores;
    *loss = 0;
    for (int32_t pack = 0; pack < batch->pack_count; pack++)
        for (int32_t target = 0; target < batch->packs[pack].target_count; target++, score += 2)
            *loss -= *score;
    return OW_OK;
}

void ow_session_close(ow_session *session) {
    ow_engine_close(session->engine);
    ow_free(session->scores);
    ow_free(session->factors);
    ow_layout_free(&session->layout);
    if (session->device)
        session->device->close(session->device);
    if (session->stream)
        ow_stream_close(session->stream);
    if (session->dataset)
        ow_dataset_close(session->dataset);
    ow_checkpoint_close(&session->quantized);
    ow_adapter_close(&session->adapter);
    ow_model_close(&session->model);
    ow_free(session->folder);
}
