#include "train/output.h"

#include "base/path.h"
#include "train/save.h"

#include <stdio.h>

#define MANIFEST "oneway-run.json"
#define METRICS "metrics.jsonl"

enum { MANIFEST_VERSION = 1 };

typedef struct {
    const ow_session *session;
    const char *folder;
    json_t *earlier; // the manifest that the folder holds, or NULL
    json_t *names;   // of the files that this run writes
    ow_arena arena;
} output;

static const char *path_of(output *out, const char *name) {
    const char *path = ow_arena_format(&out->arena, "%s/%s", out->folder, name);
    return path ? path : "";
}

static ow_status open_output(const ow_session *session, output *out, ow_error *error) {
    *out = (output){session, session->options->output, .names = ow_saved_names(session)};
    if (json_array_append_new(out->names, json_string(METRICS)) != 0)
        return ow_out_of_memory(error);
    OW_TRY(ow_json_read_optional(out->folder, MANIFEST, &out->earlier, error));
    const json_t *files = json_object_get(out->earlier, "files");
    bool valid = json_integer_value(json_object_get(out->earlier, "version")) == MANIFEST_VERSION;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_string_value(json_array_get(files, i));
        valid = valid && name && !strpbrk(name, "/\\");
    }
    if (out->earlier && !valid)
        return ow_refuse(error, "%s is damaged, or from a newer oneway; name another --output", path_of(out, MANIFEST));
    return OW_OK;
}

static void close_output(output *out) {
    json_decref(out->earlier);
    json_decref(out->names);
    ow_arena_free(&out->arena);
}

// NULL past the last.
static const char *earlier_name(const output *out, size_t index) {
    return json_string_value(json_array_get(json_object_get(out->earlier, "files"), index));
}

static bool lists(const json_t *names, const char *name) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    return false;
}

static uint64_t size_of(const char *path) {
    ow_file *file;
    ow_error ignored;
    const uint64_t size = ow_file_open(path, &file, &ignored) == OW_OK ? ow_file_size(file) : 0;
    ow_file_close(file);
    return size;
}

static ow_status check_files(output *out, uint64_t free_bytes, ow_error *error) {
    const ow_options *options = out->session->options;
    uint64_t earlier_bytes = 0;
    for (size_t i = 0; earlier_name(out, i); i++) {
        const char *path = path_of(out, earlier_name(out, i));
        earlier_bytes += size_of(path);
        if (ow_path_same(path, options->data) || (options->chat_template && ow_path_same(path, options->chat_template)))
            return ow_refuse(error, "%s is an input, and this run would replace it; name another --output", path);
    }
    if (earlier_bytes > 0 && !options->overwrite) // a run that ended before its first update left nothing to lose
        return ow_refuse(error, "--output %s already holds a run; name another folder, or replace it with --overwrite",
                         out->folder);
    for (size_t n = 0; n < json_array_size(out->names); n++) {
        const char *name = json_string_value(json_array_get(out->names, n));
        if (!lists(json_object_get(out->earlier, "files"), name) && ow_path_exists(path_of(out, name)))
            return ow_refuse(error,
                             "--output %s holds %s, which is not from a run of oneway and would be replaced; "
                             "name another folder",
                             out->folder, name);
    }
    const uint64_t needed = ow_saved_bytes(out->session);
    if (needed > free_bytes) // an earlier result stays until this one is whole
        return ow_refuse(error, "--output %s has %s free, and the result takes %s", out->folder,
                         ow_size_label(free_bytes).text, ow_size_label(needed).text);
    return OW_OK;
}

ow_status ow_output_check(const ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    const bool is_model = ow_path_same(options->output, session->folder);
    if (is_model || (options->adapter && ow_path_same(options->output, options->adapter)))
        return ow_refuse(error, "--output %s is the folder of the %s, which is only ever read; name another",
                         options->output, is_model ? "model" : "starting adapter");
    if (options->chat_template && ow_path_exists(options->chat_template) && size_of(options->chat_template) == 0)
        return ow_refuse(error, "--chat-template %s is empty or a pipe; name a file, since it is saved with the result",
                         options->chat_template);
    uint64_t free_bytes;
    if (ow_folder_check(options->output, &free_bytes, error) != OW_OK)
        return ow_refuse(error, "--output: %s; name another folder", error->message);
    output out;
    ow_status status = open_output(session, &out, error);
    if (status == OW_OK)
        status = check_files(&out, free_bytes, error);
    close_output(&out);
    return status;
}

static ow_status write_manifest(output *out, ow_error *error) {
    ow_file *file;
    OW_TRY(ow_file_stage(path_of(out, MANIFEST), &file, error));
    json_t *manifest = json_pack("{si sO}", "version", MANIFEST_VERSION, "files", out->names);
    ow_status status = ow_json_write(file, manifest, error);
    if (status == OW_OK)
        status = ow_file_commit(file, error);
    json_decref(manifest);
    ow_file_close(file);
    return status;
}

static ow_status claim(output *out, ow_file **metrics, ow_error *error) {
    OW_TRY(ow_folder_make(out->folder, error));
    for (size_t i = 0; earlier_name(out, i); i++) {
        const char *name = earlier_name(out, i);
        if (!lists(out->names, name) && json_array_append_new(out->names, json_string(name)) != 0)
            return ow_out_of_memory(error);
    }
    OW_TRY(write_manifest(out, error));
    OW_TRY(ow_path_remove(path_of(out, METRICS), error));
    return ow_file_create(path_of(out, METRICS), false, metrics, error);
}

ow_status ow_output_begin(const ow_session *session, ow_file **metrics, ow_error *error) {
    output out;
    ow_status status = open_output(session, &out, error);
    if (status == OW_OK)
        status = claim(&out, metrics, error);
    close_output(&out);
    return status;
}

static ow_status remove_stale(output *out, ow_error *error) {
    for (size_t i = 0; earlier_name(out, i); i++)
        if (!lists(out->names, earlier_name(out, i)))
            OW_TRY(ow_path_remove(path_of(out, earlier_name(out, i)), error));
    return write_manifest(out, error);
}

ow_status ow_output_finish(const ow_session *session, ow_error *error) {
    output out;
    ow_status status = open_output(session, &out, error);
    if (status == OW_OK)
        status = remove_stale(&out, error);
    close_output(&out);
    return status;
}

uint64_t ow_output_fingerprint(const ow_session *session) {
    output out;
    ow_error ignored;
    uint64_t sum = 0;
    const bool valid = open_output(session, &out, &ignored) == OW_OK;
    for (size_t i = 0; valid && earlier_name(&out, i); i++) {
        const char *name = earlier_name(&out, i);
        ow_file *file = NULL;
        if (ow_ends_with(name, ".safetensors") && ow_file_open(path_of(&out, name), &file, &ignored) == OW_OK)
            sum += ow_file_fingerprint(file);
        ow_file_close(file);
    }
    close_output(&out);
    return sum;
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
