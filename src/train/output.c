#include "train/output.h"

#include "base/path.h"
#include "train/save.h"

#include <stdio.h>

static bool holds_result(const char *name) {
    return strcmp(name, OW_ADAPTER_WEIGHTS) == 0 || strcmp(name, OW_ADAPTER_CONFIG) == 0 ||
           strcmp(name, "model.safetensors.index.json") == 0 ||
           (ow_starts_with(name, "model") && ow_ends_with(name, ".safetensors"));
}

// A run that ended before its first update left nothing to lose.
static bool has_updates(const char *folder, ow_arena *arena) {
    const char *path = ow_arena_format(arena, "%s/" OW_METRICS_FILE, folder);
    ow_file *metrics = NULL;
    ow_error ignored;
    const bool empty = path && ow_file_open(path, &metrics, &ignored) == OW_OK && ow_file_size(metrics) == 0;
    ow_file_close(metrics);
    return !empty;
}

static ow_status check_unused(const ow_session *session, ow_arena *arena, ow_error *error) {
    const char *folder = session->options->output, *result = NULL;
    char **names;
    size_t count;
    bool ours = false;
    OW_TRY(ow_folder_list(folder, arena, &names, &count, error));
    for (size_t i = 0; i < count; i++) {
        ours |= strcmp(names[i], OW_METRICS_FILE) == 0;
        result = holds_result(names[i]) ? names[i] : result;
    }
    if (result && !ours)
        return ow_refuse(error, "--output %s holds %s, which is not from a run of oneway; name another folder", folder,
                         result);
    if (ours && !session->options->overwrite && (result || has_updates(folder, arena)))
        return ow_refuse(error, "--output %s already holds a run; name another folder, or replace it with --overwrite",
                         folder);
    return OW_OK;
}

ow_status ow_output_check(const ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    if (ow_path_same(options->output, session->folder) ||
        (options->adapter && ow_path_same(options->output, options->adapter)))
        return ow_refuse(error, "--output %s is the folder of the %s, which is only ever read; name another",
                         options->output,
                         ow_path_same(options->output, session->folder) ? "model" : "starting adapter");
    if (!ow_path_exists(options->output))
        return OW_OK;
    if (!ow_path_is_folder(options->output))
        return ow_refuse(error, "--output %s is a file; name a folder", options->output);
    ow_arena arena = {0};
    ow_status status = check_unused(session, &arena, error);
    ow_arena_free(&arena);
    return status;
}

ow_status ow_output_begin(const ow_session *session, ow_file **metrics, ow_error *error) {
    const char *folder = session->options->output;
    OW_TRY(ow_folder_make(folder, error));
    // Finding the disk full now is better than after the last update.
    const uint64_t needed = ow_saved_bytes(session), available = ow_disk_free(folder);
    if (needed > available)
        return ow_refuse(error, "--output %s has %s free, and the result takes %s", folder,
                         ow_size_label(available).text, ow_size_label(needed).text);
    char *path = ow_format("%s/" OW_METRICS_FILE, folder);
    ow_status status = path ? ow_file_create(path, false, metrics, error) : ow_out_of_memory(error);
    ow_free(path);
    return status;
}

ow_status ow_output_metrics(ow_file *file, const ow_metrics *m, bool skipped, ow_error *error) {
    char outcome[96] = "\"skipped\": true", line[512];
    if (!skipped)
        snprintf(outcome, sizeof outcome, "\"loss\": %.9g, \"grad_norm\": %.9g", m->loss, m->grad_norm);
    snprintf(line, sizeof line,
             "{\"step\": %lld, %s, \"lr\": %.9g, \"records\": %lld, \"packs\": %lld, \"tokens\": %lld, "
             "\"target_tokens\": %lld, \"computed_tokens\": %lld, \"seconds\": %.6f, \"stall_seconds\": %.6f, "
             "\"bytes_in\": %llu, \"bytes_out\": %llu, \"peak_bytes\": %llu, \"version\": 1}\n",
             (long long)m->step, outcome, m->lr, (long long)m->records, (long long)m->packs, (long long)m->tokens,
             (long long)m->target_tokens, (long long)m->computed_tokens, m->seconds, m->stall_seconds,
             (unsigned long long)m->bytes_in, (unsigned long long)m->bytes_out, (unsigned long long)m->peak_bytes);
    return ow_file_append(file, line, strlen(line), error);
}

// An overwritten run's other weights would be loaded in place of the new ones, or beside them.
static ow_status remove_stale_results(const char *folder, ow_staging *staging, ow_error *error) {
    char **names;
    size_t count;
    OW_TRY(ow_folder_list(folder, &staging->arena, &names, &count, error));
    for (size_t i = 0; i < count; i++) {
        bool stale = holds_result(names[i]);
        for (size_t f = 0; stale && f < staging->count; f++)
            stale = strcmp(ow_path_name(ow_file_path(staging->files[f])), names[i]) != 0;
        const char *path = ow_arena_format(&staging->arena, "%s/%s", folder, names[i]);
        if (stale && path)
            OW_TRY(ow_path_remove(path, error));
    }
    return OW_OK;
}

ow_status ow_output_save(ow_session *session, ow_error *error) {
    ow_staging staging = {session->options->output};
    ow_status status = ow_stage_result(session, &staging, error);
    for (size_t i = 0; status == OW_OK && i < staging.count; i++)
        status = ow_file_commit(staging.files[i], error);
    if (status == OW_OK)
        status = remove_stale_results(staging.folder, &staging, error);
    for (size_t i = 0; i < staging.count; i++)
        ow_file_close(staging.files[i]);
    ow_free(staging.files);
    ow_arena_free(&staging.arena);
    return status;
}
