#include "train/session.h"

#include "base/numbers.h"
#include "base/path.h"
#include "base/system.h"
#include "format/hub.h"
#include "graph/rewrite.h"
#include "model/quantize.h"
#include "train/compute.h"

enum { DEFAULT_MAX_LENGTH = 4096 };

// For what is first touched after planning: code, the threads' stacks, and the buffers of saving.
#define LATE_BYTES (3 * OW_MIB)
#define LATE_BYTES_PER_THREAD (64 * OW_KIB)
// A GPU's driver loads a library's kernels when they are first used.
#define LATE_DRIVER_BYTES (256 * OW_MIB)
// More than ow_layout_host_bytes comes to for a GPU with nothing pinned.
#define UNPINNED_BYTES (32 * OW_MIB)
// The memory that the process has when it plans differs a little from run to run. A cap that we name allows for that.
#define RERUN_MARGIN (2 * OW_MIB)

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

uint64_t ow_session_peak(const ow_session *session) {
    return OW_MAX(session->overhead + ow_layout_host_bytes(&session->layout), ow_peak_resident_bytes());
}

ow_status ow_session_least(const ow_session *session, ow_caps *least, ow_error *error) {
    size_t footprint;
    const uint64_t peak = ow_peak_resident_bytes(),
                   for_data = session->dataset ? ow_dataset_least_memory(session->dataset) : 0;
    const uint64_t so_far = OW_MAX(peak, for_data);
    OW_TRY(ow_plan_least(&session->job, &session->budget, &footprint, error));
    const bool own_memory = session->device->free_bytes != NULL;
    least->device = own_memory ? ow_round_up(footprint, OW_MIB) : 0;
    least->host = ow_round_up(
        OW_MAX(session->overhead + (own_memory ? UNPINNED_BYTES : footprint), so_far) + RERUN_MARGIN, OW_MIB);
    return OW_OK;
}

static ow_status refuse_cap(const ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    ow_caps least;
    OW_TRY(ow_session_least(session, &least, error));
    const bool on_card = least.device > session->budget.bytes;
    const bool pinned =
        options->offload == OW_OFFLOAD_NONE || (options->offload_fraction >= 0 && options->offload_fraction < 1);
    const char *by_default = on_card ? ", what the GPU has free" : ", four fifths of the free memory";
    return ow_refuse(error, "this run does not fit in %s%s; the least that it needs is %s %lluM%s",
                     ow_size_label(on_card ? session->budget.bytes : session->cap).text,
                     (on_card ? options->device_memory : options->memory) ? "" : by_default,
                     on_card ? "--device-memory" : "--memory",
                     (unsigned long long)((on_card ? least.device : least.host) / OW_MIB),
                     pinned                            ? ", or less if it may stream every block (--offload auto)"
                     : options->command == OW_GENERATE ? ""
                                                       : ", or less with a lower --pack-tokens or --max-length");
}

// On a card the planner spends the card's memory, and what the host's cap leaves is pinned for what streams.
static ow_status set_budget(ow_session *session, bool *host_fits, ow_error *error) {
    const ow_options *options = session->options;
    ow_device *device = session->device;
    session->overhead += device->free_bytes ? LATE_DRIVER_BYTES : 0;
    const uint64_t host = session->cap - OW_MIN(session->cap, session->overhead);
    session->budget = (ow_budget){host, (ow_offload)options->offload, options->offload_fraction, session->report};
    *host_fits = ow_peak_resident_bytes() <= session->cap && (!device->free_bytes || host >= UNPINNED_BYTES);
    if (!device->free_bytes)
        return OW_OK;
    const uint64_t available = device->free_bytes(device);
    if (options->device_memory > available)
        ow_warn(session->report, "--device-memory is more than the %s that the GPU has free, which is used",
                ow_size_label(available).text);
    session->budget.bytes = options->device_memory > 0 ? OW_MIN(options->device_memory, available) : available;
    session->budget.host_bytes = host;
    return ow_check_stop(session->report, error);
}

static size_t score_count(const ow_session *session) {
    const ow_graph *graph = &session->model.graph;
    return (size_t)session->job.bounds.targets * (size_t)graph->values[graph->scores].cols;
}

static ow_status plan(ow_session *session, const ow_pack_bounds *bounds, ow_error *error) {
    const ow_options *options = session->options;
    const ow_graph *graph = &session->model.graph;
    session->job = (ow_job){
        .device = session->device,
        .forward = graph,
        .bounds = *bounds,
        .trains = ow_session_trains(session),
        .adamw = options->optimizer == OW_OPTIMIZER_ADAMW,
        .full = ow_session_trains(session) && options->method == OW_METHOD_FULL,
        .steps_early = options->max_grad_norm == 0,
        .duplex = options->offload == OW_OFFLOAD_DUPLEX,
    };
    ow_memory_trim();
    session->overhead = ow_resident_bytes() + LATE_BYTES + (size_t)session->threads * LATE_BYTES_PER_THREAD +
                        (score_count(session) + (size_t)bounds->targets) * sizeof(float) +
                        (options->quantize != OW_QUANTIZE_NONE ? ow_quantize_footprint(&session->model) : 0);
    bool fits = false;
    OW_TRY(set_budget(session, &fits, error));
    if (fits)
        OW_TRY(ow_plan_fastest(&session->job, &session->budget, &session->layout, &fits, error));
    OW_TRY(session->device->finish(session->device, error)); // preparing an operation can fail
    return fits ? OW_OK : refuse_cap(session, error);
}

// `plan` only warns of what would stop a run.
static ow_status check_scratch(const ow_session *session, ow_error *error) {
    const uint64_t needed = session->layout.sizes.scratch_bytes;
    char *folder;
    if (needed == 0)
        return OW_OK;
    OW_TRY(ow_scratch_folder(session->options->scratch, &folder, error));
    const uint64_t available = ow_disk_free(folder);
    if (ow_folder_is_in_ram(folder))
        ow_warn(session->report, "--scratch %s is in RAM, so the run takes %s beyond its cap", folder,
                ow_size_label(needed).text);
    ow_error_set(error,
                 "the run needs %s of scratch, and %s has %s free; free some space, name another folder with "
                 "--scratch, or raise --memory",
                 ow_size_label(needed).text, folder, ow_size_label(available).text);
    ow_free(folder);
    if (needed > available && session->options->command == OW_PLAN)
        ow_warn(session->report, "%s", error->message);
    return needed <= available || session->options->command == OW_PLAN ? OW_OK : OW_REFUSED;
}

ow_status ow_session_plan(ow_session *session, const ow_pack_bounds *bounds, ow_error *error) {
    OW_TRY(ow_test_operations(session, ow_session_trains(session), error));
    OW_TRY(plan(session, bounds, error));
    OW_TRY(check_scratch(session, error));
    if (!session->has_weights && session->options->command != OW_PLAN) {
        ow_layout_free(&session->layout); // the files may have another dtype than the config names
        OW_TRY(fetch_weights(session, error));
        OW_TRY(plan(session, bounds, error));
    }
    if (session->has_weights)
        OW_TRY(ow_adapter_check_copies(&session->adapter, &session->model, error));
    session->scores = ow_alloc(score_count(session), sizeof(float));
    session->factors = ow_alloc((size_t)bounds->targets, sizeof(float));
    return session->scores && session->factors ? OW_OK : ow_out_of_memory(error);
}

// The page cache would be a second copy of the files, outside the cap, so they pass through it only if both fit.
static void spare_page_cache(const ow_session *session, const ow_checkpoint *files) {
    uint64_t bytes = ow_session_peak(session);
    for (size_t i = 0; i < files->file_count; i++)
        bytes += ow_file_size(files->files[i]);
    for (size_t i = 0; bytes > session->cap && i < files->file_count; i++)
        ow_file_bypass_cache(files->files[i]);
}

// Some systems, such as WSL, let a driver pin only a part of the RAM, and say so only when asked for more.
static ow_status pin_what_can_be(ow_session *session, ow_error *error) {
    ow_device *device = session->device;
    for (uint64_t bytes; (bytes = session->layout.sizes.pinned_bytes) > 0;) {
        void *trial = device->allocate(device, OW_PINNED_MEMORY, bytes);
        if (trial) {
            device->release(device, OW_PINNED_MEMORY, trial, bytes);
            break;
        }
        ow_warn(session->report, "the driver cannot pin %s of RAM, so more streams from the disk",
                ow_size_label(bytes).text);
        ow_choices choices = session->layout.choices;
        choices.host_bytes = ow_layout_host_bytes(&session->layout) - bytes + bytes / 2;
        ow_layout_free(&session->layout);
        OW_TRY(ow_layout_make(&session->job, &choices, &session->layout, error));
    }
    return OW_OK;
}

ow_status ow_session_start(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    OW_TRY(pin_what_can_be(session, error));
    spare_page_cache(session, &session->model.checkpoint);
    if (options->quantize != OW_QUANTIZE_NONE) {
        OW_TRY(ow_quantize_bind(&session->model, options->scratch, session->threads, session->report,
                                &session->quantized, error));
        spare_page_cache(session, &session->quantized);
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
