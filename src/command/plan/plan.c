// The `plan` command: what a run would do, in how much memory and time.
#include "base/decimal.h"
#include "base/numbers.h"
#include "command/commands.h"
#include "command/plan/forecast.h"
#include "data/images/feature_cache.h"
#include "format/folder.h"
#include "model/gguf/unpack.h"
#include "model/quantize.h"
#include "os/folder_tree.h"
#include "output/kept.h"
#include "session/arithmetic.h"
#include "session/caps.h"
#include "session/disk_use.h"

#include <math.h>

typedef struct {
    uint64_t peak;
    ow_caps minimum;
    ow_forecast time;
    ow_pace pace;
} findings;

static double needed_rate(const findings *f) {
    return ow_cost_needed_rate(&f->time.cost, f->time.rates.flops_per_second);
}

static void explain_sampling(const ow_session *session, const findings *f, ow_text *text) {
    const ow_layout *layout = &session->layout;
    ow_text_addf(
        text,
        "sampling: %d completions, %d at a time, in up to %lld passes; each moves %s in and %s out, and all take %s\n",
        layout->job.cache.sequences, layout->cache.sequences,
        (long long)layout->job.decoding_passes * layout->decoding_groups,
        ow_size_label(layout->decoding_cost.bytes_in).text, ow_size_label(layout->decoding_cost.bytes_out).text,
        ow_duration_label(ow_cost_seconds(layout, &layout->sampling_cost, f->time.rates)).text);
    if (session->options->reuse > 1)
        ow_text_addf(text, "reuse: the figures are for one of the update's %lld steps\n",
                     (long long)session->options->reuse);
}

static void explain_counts(const findings *f, ow_text *text) {
    ow_text_addf(text, "GPU: that update makes %llu launches, which read and write %s of VRAM",
                 (unsigned long long)f->time.counts.update.launches, ow_size_label(f->time.counts.update.bytes).text);
    if (f->time.counts.token.launches > 0)
        ow_text_addf(text, "; decoding a token makes %llu, which move %s",
                     (unsigned long long)f->time.counts.token.launches, ow_size_label(f->time.counts.token.bytes).text);
    ow_text_add(text, "\n");
}

static void explain_time(const ow_task *task, const ow_forecast *f, ow_text *text) {
    ow_text_addf(text, "time: about %s for that update, at %.0f GFLOP/s", ow_duration_label(f->update_seconds).text,
                 f->cost.flops / f->compute_seconds / 1e9);
    if (task->data.stream)
        ow_text_addf(text, "; %s for the run of %lld", ow_duration_label(ow_run_seconds(f)).text,
                     (long long)ow_stream_update_count(task->data.stream));
    if (f->evaluation_seconds > 0)
        ow_text_addf(text, ", with %s%s of evaluation", task->scored.scorer ? "up to " : "",
                     ow_duration_label(f->evaluation_seconds).text);
    if (f->sample_seconds > 0)
        ow_text_addf(text, "%s %s of samples", f->evaluation_seconds > 0 ? " and" : ", with",
                     ow_duration_label(f->sample_seconds).text);
    else if (f->sampling_seconds > 0)
        ow_text_addf(text, "; %s each time that samples are taken", ow_duration_label(f->sampling_seconds).text);
    ow_text_add(text,
                task->session.device->data_sheet ? "; an estimate from the card's data sheet, never measured\n" : "\n");
}

static uint64_t bytes_to_download(const ow_task *task) {
    return task->pretrained.has_weights ? 0 : task->session.model->stored_bytes + task->session.model->tower_bytes;
}

static const char *uncounted_weights(const ow_model *model) {
    if (model->is_diffusion)
        return " beside the encoders'";
    return model->multimodal && model->tower_bytes == 0 ? " beside the vision tower's" : "";
}

static void explain_in_words(const ow_task *task, const findings *f, ow_text *text) {
    const ow_session *session = &task->session;
    const ow_layout *layout = &session->layout;
    const ow_store_sizes *sizes = &layout->sizes;
    const ow_cost *cost = &f->time.cost;
    const size_t rings = sizes->weight_ring_bytes + sizes->row_ring_bytes;
    ow_describe_session(session, &task->pretrained.adapter, text);
    ow_text_addf(text, "  resident weights and state  %s\n",
                 ow_size_label(layout->workspace_offset - layout->activation_bytes).text);
    ow_text_addf(text, "  activations                 %s", ow_size_label(layout->activation_bytes).text);
    if (layout->choices.spilled > 0)
        ow_text_addf(text, "; %d tensor%s spilled to scratch", layout->choices.spilled,
                     layout->choices.spilled == 1 ? " is" : "s are");
    ow_text_addf(text, "\n  rings                       %s", ow_size_label(rings).text);
    if (rings > 0)
        ow_text_addf(text, ", %d deep", layout->choices.ring_depth);
    ow_text_addf(
        text, "\n  program, data and workspace %s\n",
        ow_size_label((f->minimum.device ? ow_layout_footprint(layout) + session->needs.reserved_on_card : f->peak) -
                      rings - layout->workspace_offset)
            .text);
    ow_text_addf(text, "minimum memory: --memory %lluM", (unsigned long long)(f->minimum.host / OW_MIB));
    if (f->minimum.device > 0)
        ow_text_addf(text, " --device-memory %lluM\nbus: %s %s/s", (unsigned long long)(f->minimum.device / OW_MIB),
                     session->device->data_sheet ? "is assumed to carry" : "carries",
                     ow_size_label((uint64_t)f->time.rates.bus_bytes_per_second).text);
    ow_text_add(text, "\n");
    ow_text_addf(text,
                 "largest update: %lld tokens in %lld pack%s; weights and state move %s in and %s out, activations %s "
                 "in and %s out\n",
                 (long long)f->time.largest.rows, (long long)f->time.largest.packs,
                 f->time.largest.packs == 1 ? "" : "s", ow_size_label(cost->bytes_in).text,
                 ow_size_label(cost->bytes_out).text, ow_size_label(cost->spill_in).text,
                 ow_size_label(cost->spill_out).text);
    if (layout->job.decoding_passes > 0)
        explain_sampling(session, f, text);
    ow_text_addf(text, "disk: needs %s/s to keep up, and %s %s/s\n", ow_size_label((uint64_t)needed_rate(f)).text,
                 task->pretrained.has_weights ? "reads" : "is assumed to read",
                 ow_size_label((uint64_t)f->time.rates.bytes_per_second).text);
    ow_explain_pace(f->pace, text);
    if (session->device->data_sheet)
        explain_counts(f, text);
    explain_time(task, &f->time, text);
    if (!task->pretrained.has_weights)
        ow_text_addf(text, "files: about %s of weights%s, %s; %s is free where they go\n",
                     ow_size_label(bytes_to_download(task)).text, uncounted_weights(session->model),
                     ow_path_is_folder(session->options->model) ? "which are not in the folder yet"
                                                                : "to download unless they are cached",
                     ow_size_label(ow_disk_free(task->pretrained.folder)).text);
}

// Frees the path, which is NULL if the run has no such cache.
static void explain_cache(ow_text *text, uint64_t bytes, const char *contents, char *path) {
    if (path)
        ow_text_addf(text, "cache: %s of %s, in %s\n", ow_size_label(bytes).text, contents, path);
    ow_free(path);
}

static ow_status explain_unpacked_gguf(const char *folder, ow_text *text, ow_error *error) {
    OW_SCOPED(ow_names_free) ow_names names = {0};
    uint64_t bytes = 0;
    OW_TRY(ow_folder_tree(folder, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = ow_arena_format(&names.arena, "%s/%s", folder, names.items[i]);
        text->failed |= !path;
        bytes += path ? ow_path_size(path) : 0;
    }
    ow_text_addf(text, "cache: %s of the GGUF file's config and tokenizer, in %s\n", ow_size_label(bytes).text, folder);
    return OW_OK;
}

static uint64_t describe_output(const ow_task *task, ow_text *text) {
    const int64_t updates = task->data.stream ? ow_stream_update_count(task->data.stream) : task->options->steps;
    return ow_describe_output_size(&task->result, updates, text);
}

static uint64_t output_bytes(const ow_task *task) {
    OW_SCOPED(ow_text_free) ow_text unused = {0};
    return describe_output(task, &unused);
}

typedef struct {
    const char *name;
    uint64_t bytes;
} disk_part;

// Returns the most that the run has on disks at once, beside what is there already. Lists its parts in `text`, if any.
static uint64_t add_up_disk(const ow_task *task, ow_text *text) {
    const ow_session *session = &task->session;
    const disk_part parts[] = {
        {"weights to download", bytes_to_download(task)},
        {"their quantized copy", ow_quantize_cache_bytes(session->model)},
        {"encoded images", task->type->cached_bytes ? task->type->cached_bytes(task) : 0},
        {"scratch", ow_machine_scratch_bytes(session)},
        {"the output", output_bytes(task)},
    };
    uint64_t all = 0;
    for (const disk_part *part = parts; part < parts + OW_COUNT(parts); all += part++->bytes)
        if (text && part->bytes > 0)
            ow_text_addf(text, "%s%s for %s", all > 0 ? ", " : "", ow_size_label(part->bytes).text, part->name);
    return all;
}

// Unlike scratch files, caches outlast the run.
static ow_status explain_disk_use(const ow_task *task, ow_text *text, ow_error *error) {
    const ow_pretrained *pretrained = &task->pretrained;
    char *path;
    ow_text_addf(text, "disk space: up to %s: ", ow_size_label(add_up_disk(task, NULL)).text);
    add_up_disk(task, text);
    ow_text_add(text, "\n");
    OW_TRY(ow_describe_writes(&task->session, task->data.stream, text, error));
    ow_text_add(text, "\n");
    describe_output(task, text);
    OW_TRY(ow_quantize_cache_path(&pretrained->model, task->options->scratch, &path, error));
    explain_cache(text, ow_quantize_cache_bytes(&pretrained->model), "quantized weights", path);
    if (ow_folder_has(pretrained->folder, OW_GGUF_CHECKSUM_FILE))
        OW_TRY(explain_unpacked_gguf(pretrained->folder, text, error));
    if (!task->type->cached_bytes || task->type->cached_bytes(task) == 0)
        return OW_OK;
    OW_TRY(ow_features_folder(task->options->scratch, &path, error));
    explain_cache(text, task->type->cached_bytes(task),
                  task->session.model->is_diffusion ? "encoded images and captions" : "encoded images", path);
    return OW_OK;
}

static void explain_in_json(const ow_task *task, const findings *f, ow_text *text) {
    const ow_session *session = &task->session;
    static const char *const offloads[] = {"auto", "none", "simplex", "duplex"};
    const ow_layout *layout = &session->layout;
    const ow_choices *choices = &layout->choices;
    ow_text_addf(text, "{\"peak_bytes\": %llu, \"min_bytes\": %llu, \"offload\": \"%s\", \"attention\": \"%s\", ",
                 (unsigned long long)f->peak, (unsigned long long)f->minimum.host, offloads[ow_layout_offload(layout)],
                 ow_attention_name(session->attention));
    if (f->minimum.device > 0)
        ow_text_addf(text, "\"device_bytes\": %zu, \"min_device_bytes\": %llu, \"pinned_bytes\": %llu, ",
                     ow_layout_footprint(layout) + (size_t)session->needs.reserved_on_card,
                     (unsigned long long)f->minimum.device, (unsigned long long)layout->sizes.pinned_bytes);
    if (session->device->data_sheet)
        ow_text_addf(text, "\"launches\": %llu, \"device_traffic_bytes\": %llu, ",
                     (unsigned long long)f->time.counts.update.launches,
                     (unsigned long long)f->time.counts.update.bytes);
    if (f->time.counts.token.launches > 0)
        ow_text_addf(text, "\"decoding_launches\": %llu, \"decoding_traffic_bytes\": %llu, ",
                     (unsigned long long)f->time.counts.token.launches, (unsigned long long)f->time.counts.token.bytes);
    ow_text_addf(
        text,
        "\"blocks\": %d, \"resident_blocks\": %d, \"recomputed_blocks\": %d, \"sliced\": %s, \"ring_depth\": %d, ",
        layout->graph.block_count, choices->resident_blocks, layout->graph.block_count - choices->kept_blocks,
        choices->by_operation ? "true" : "false", choices->ring_depth);
    if (layout->job.decoding_passes > 0)
        ow_text_addf(text, "\"sampling_passes\": %lld, \"sampling_bytes_per_pass\": %llu, ",
                     (long long)layout->job.decoding_passes * layout->decoding_groups,
                     (unsigned long long)layout->decoding_cost.bytes_in + layout->decoding_cost.bytes_out);
    ow_text_addf(text, "\"scratch_bytes\": %llu, \"bytes_in\": %llu, \"bytes_out\": %llu, \"spill_bytes\": %llu, ",
                 (unsigned long long)layout->sizes.scratch_bytes, (unsigned long long)f->time.cost.bytes_in,
                 (unsigned long long)f->time.cost.bytes_out,
                 (unsigned long long)f->time.cost.spill_in + f->time.cost.spill_out);
    ow_text_addf(text, "\"waiting_share\": %s, ", ow_decimal(fmax(f->time.waiting, 0), 3).text);
    if (f->pace.tokens > 0)
        ow_text_addf(text, "\"compute_bound_tokens\": %lld, ", (long long)f->pace.tokens);
    ow_text_addf(text, "\"output_bytes\": %llu, ", (unsigned long long)output_bytes(task));
    if (task->data.stream)
        ow_text_addf(text, "\"run_seconds\": %s, ", ow_decimal(ow_run_seconds(&f->time), 6).text);
    if (f->time.sample_seconds > 0)
        ow_text_addf(text, "\"sample_seconds\": %s, ", ow_decimal(f->time.sample_seconds, 6).text);
    ow_text_addf(text, "\"disk_bytes\": %llu, \"disk_write_bytes\": %llu, ",
                 (unsigned long long)add_up_disk(task, NULL),
                 (unsigned long long)ow_run_disk_writes(session, task->data.stream));
    ow_text_addf(text, "\"needed_bytes_per_second\": %.0f, \"disk_bytes_per_second\": %.0f, \"update_seconds\": %s}\n",
                 needed_rate(f), f->time.rates.bytes_per_second, ow_decimal(f->time.update_seconds, 6).text);
}

// The data's bounds do not tell its captions from its other rows.
static ow_pack_bounds largest_update(const ow_task *task, ow_pack_bounds of_data) {
    const ow_pack_bounds *planned = &task->session.job.bounds;
    of_data.context = OW_MIN(planned->context, of_data.rows - of_data.targets);
    of_data.subsegments = planned->subsegments;
    return task->options->media == OW_IMAGES ? of_data : *planned;
}

// Empties the text.
static ow_status print(const ow_session *session, ow_text *text, ow_error *error) {
    if (text->failed)
        return ow_out_of_memory(error);
    if (text->length > 0)
        ow_output(session->report, text->data, text->length);
    ow_text_truncate(text, 0);
    return OW_OK;
}

ow_status ow_explain_plan(ow_task *task, ow_error *error) {
    const ow_session *session = &task->session;
    if (task->options->data)
        OW_TRY(ow_task_read_data(task, error));
    const ow_pack_bounds bounds = task->data.stream ? ow_data_bounds(&task->data) : task->type->assume_bounds(task);
    OW_TRY(ow_task_open_log(task, error)); // its memory counts, as in training
    OW_TRY(ow_task_plan(task, &bounds, error));
    findings f = {ow_session_peak(session), .time.largest = largest_update(task, bounds)};
    OW_TRY(ow_session_minimum(session, &f.minimum, error));
    OW_TRY(ow_measure_transfers(session, &f.time.rates, error));
    OW_TRY(ow_forecast_run(task, &session->layout, session->precision, 1, &f.time, error));
    OW_TRY(ow_find_pace(task, &f.time, &f.pace, error));
    OW_SCOPED(ow_text_free) ow_text text = {0};
    (session->options->json ? explain_in_json : explain_in_words)(task, &f, &text);
    if (!session->options->json) {
        OW_TRY(explain_disk_use(task, &text, error));
        // The advice plans several more runs, which takes a while on a large model.
        OW_TRY(print(session, &text, error));
        OW_TRY(ow_advise(task, &f.time, &text, error));
    }
    return print(session, &text, error);
}
