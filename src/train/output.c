#include "train/output.h"

#include "base/checksum.h"
#include "base/path.h"
#include "data/reader/inputs.h"
#include "train/checkpoint/folder.h"
#include "train/journal.h"
#include "train/metrics.h"
#include "train/options/file.h"
#include "train/options/resolved.h"
#include "train/save.h"
#include "train/shortage.h"

#include <stdlib.h>

#define MANIFEST OW_RUN_MANIFEST
#define LOCK "%s/.oneway-lock"

enum { MANIFEST_VERSION = 1 };

typedef struct {
    const ow_session *session;
    const char *folder;
    json_t *earlier;       // the manifest that the folder holds, or NULL
    json_t *names;         // of the files that this run writes
    json_t *journal_names; // those among them that hold nothing of their own
    ow_arena arena;
    uint64_t failures; // of allocations, before: after another, a name or a path may be missing
} output;

static const char *path_of(output *out, const char *name) {
    const char *path = ow_arena_format(&out->arena, "%s/%s", out->folder, name);
    return path ? path : "";
}

static ow_status open_output(const ow_session *session, output *out, ow_error *error) {
    *out = (output){session, session->options->output, .failures = ow_failed_allocations()};
    out->names = ow_saved_names(session);
    out->journal_names = ow_journal_names(session);
    if (json_array_append_new(out->names, json_string(OW_METRICS_FILE)) != 0 ||
        json_array_extend(out->names, out->journal_names) != 0)
        return ow_out_of_memory(error);
    OW_TRY(ow_json_read_optional(out->folder, MANIFEST, &out->earlier, error));
    OW_TRY(ow_check_no_shortage(out->failures, error));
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

static ow_status close_output(output *out, ow_status status, ow_error *error) {
    json_decref(out->journal_names);
    json_decref(out->earlier);
    json_decref(out->names);
    ow_arena_free(&out->arena);
    OW_TRY(ow_check_no_shortage(out->failures, error));
    return status;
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

static bool is_input(const ow_options *options, const char *path) {
    for (size_t i = 0; i < options->data_list.count; i++)
        if (ow_path_same(path, options->data_list.items[i]))
            return true;
    return (options->eval_data && ow_path_same(path, options->eval_data)) ||
           (options->chat_template && ow_path_same(path, options->chat_template));
}

// Differs between two runs whose options, data or size of result differ. NULL if memory ran out.
static json_t *result_mark(const ow_session *session) {
    json_t *options = ow_defining_options(session);
    char *text = options ? json_dumps(options, JSON_SORT_KEYS) : NULL;
    json_t *mark = text ? json_sprintf("%08x-%016llx-%llu", (unsigned)ow_crc32(0, text, strlen(text)),
                                       (unsigned long long)ow_dataset_fingerprint(session->dataset),
                                       (unsigned long long)ow_saved_bytes(session))
                        : NULL;
    free(text);
    json_decref(options);
    return mark;
}

// Without a checkpoint --resume starts afresh, but it still takes no change that a checkpoint would refuse.
static ow_status check_fresh_start(output *out, ow_error *error) {
    const json_t *saved = json_object_get(out->earlier, "result");
    if (!json_is_string(saved) || !out->session->stream)
        return OW_OK;
    json_t *mark = result_mark(out->session);
    if (!mark)
        return ow_out_of_memory(error);
    const bool same = json_equal(mark, saved);
    json_decref(mark);
    if (same)
        return OW_OK;
    return ow_refuse(error,
                     "--resume: %s holds a result but no checkpoint, and this is another run, which would start afresh "
                     "and replace it; train on from it as the %s, into another --output, or use --overwrite",
                     out->folder, out->session->options->method == OW_METHOD_FULL ? "--model" : "--adapter");
}

static ow_status check_earlier_run(output *out, ow_error *error) {
    const ow_options *options = out->session->options;
    ow_checkpoint_list checkpoints;
    const ow_status status = ow_checkpoint_list_read(out->folder, &checkpoints, error);
    bool holds_run = checkpoints.count > 0; // one that ended before its first update left nothing to lose
    ow_checkpoint_list_free(&checkpoints);
    OW_TRY(status);
    if (options->resume && !holds_run)
        OW_TRY(check_fresh_start(out, error));
    for (size_t i = 0; earlier_name(out, i); i++) {
        const char *name = earlier_name(out, i), *path = path_of(out, name);
        holds_run = holds_run || (ow_path_size(path) > 0 && !lists(out->journal_names, name));
        if (is_input(options, path))
            return ow_refuse(error, "%s is an input, and this run would replace it; name another --output", path);
    }
    if (holds_run && !options->overwrite && !options->resume)
        return ow_refuse(error,
                         "--output %s already holds a run; go on with it with --resume, replace it with --overwrite, "
                         "or name another folder",
                         out->folder);
    return OW_OK;
}

static ow_status check_files(output *out, uint64_t free_bytes, ow_error *error) {
    OW_TRY(check_earlier_run(out, error));
    for (size_t n = 0; n < json_array_size(out->names); n++) {
        const char *name = json_string_value(json_array_get(out->names, n));
        if (!lists(json_object_get(out->earlier, "files"), name) && ow_path_exists(path_of(out, name)))
            return ow_refuse(error,
                             "--output %s holds %s, which is not from a run of oneway and would be replaced; "
                             "name another folder",
                             out->folder, name);
    }
    if (!lists(json_object_get(out->earlier, "files"), OW_ADAPTER_TEMPLATE) &&
        ow_path_exists(path_of(out, OW_ADAPTER_TEMPLATE)))
        return ow_refuse(error,
                         "--output %s holds a " OW_ADAPTER_TEMPLATE " of yours, which would pass for the one that was "
                         "trained; move it, or name another folder",
                         out->folder);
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
    if (is_input(options, options->output))
        return ow_refuse(error, "--output %s is where the data is, which is only ever read; name another",
                         options->output);
    if (options->chat_template && ow_path_exists(options->chat_template) && ow_path_size(options->chat_template) == 0)
        return ow_refuse(error, "--chat-template %s is empty or a pipe; name a file, since it is saved with the result",
                         options->chat_template);
    uint64_t free_bytes;
    ow_status status = ow_folder_check(options->output, &free_bytes, error);
    if (status != OW_OK)
        return status == OW_REFUSED ? ow_refuse(error, "--output: %s; name another folder", error->message) : status;
    output out;
    status = open_output(session, &out, error);
    if (status == OW_OK)
        status = check_files(&out, free_bytes, error);
    return close_output(&out, status, error);
}

static ow_status take_lock(const ow_session *session, ow_output_lock *lock, ow_error *error) {
    const char *folder = session->options->output;
    if (ow_lock_try(lock->path, &lock->lock, error) != OW_OK) // some network file systems have no locks
        ow_warn(session->report, "%s; see to it that no other run uses %s", error->message, folder);
    else if (!lock->lock)
        return ow_refuse(error, "--output %s is in use by a run that has not ended; stop it, or name another folder",
                         folder);
    return ow_output_check(session, error); // another run may have come and gone since the last check
}

ow_status ow_output_lock_take(const ow_session *session, ow_output_lock *lock, ow_error *error) {
    const char *folder = session->options->output;
    *lock = (ow_output_lock){ow_format(LOCK, folder), .made = ow_path_exists(folder) ? NULL : folder};
    if (!lock->path)
        return ow_out_of_memory(error);
    OW_TRY(ow_folder_make(folder, error));
    return take_lock(session, lock, error);
}

void ow_output_lock_release(ow_output_lock *lock) {
    ow_error ignored;
    if (lock->lock)
        (void)ow_path_remove(lock->path, &ignored);
    ow_lock_release(lock->lock);
    if (lock->made) // it goes only if it is empty
        (void)ow_path_remove(lock->made, &ignored);
    ow_free(lock->path);
}

static ow_status write_manifest(output *out, json_t *result, ow_error *error) {
    if (json_equal(json_object_get(out->earlier, "files"), out->names) &&
        json_equal(json_object_get(out->earlier, "result"), result))
        return OW_OK;
    const char *path = path_of(out, MANIFEST);
    OW_TRY(ow_check_no_shortage(out->failures, error));
    ow_file *file;
    OW_TRY(ow_file_stage(path, &file, error));
    json_t *manifest = json_pack("{si sO sO}", "version", MANIFEST_VERSION, "files", out->names, "result", result);
    ow_status status = ow_json_write(file, manifest, error);
    if (status == OW_OK)
        status = ow_file_commit(file, error);
    json_decref(manifest);
    ow_file_close(file);
    return status;
}

static void remove_abandoned(output *out, const char *name) {
    const char *path = path_of(out, name);
    if (*path)
        ow_remove_abandoned(path);
}

static ow_status list_files(output *out, ow_error *error) {
    for (size_t i = 0; earlier_name(out, i); i++) {
        const char *name = earlier_name(out, i);
        if (!lists(out->names, name) && json_array_append_new(out->names, json_string(name)) != 0)
            return ow_out_of_memory(error);
        remove_abandoned(out, name);
    }
    remove_abandoned(out, MANIFEST);
    return write_manifest(out, json_false(), error);
}

ow_status ow_output_begin(const ow_session *session, ow_error *error) {
    output out;
    ow_status status = open_output(session, &out, error);
    if (status == OW_OK)
        status = list_files(&out, error);
    return close_output(&out, status, error);
}

static ow_status remove_stale(output *out, ow_error *error) {
    for (size_t i = 0; earlier_name(out, i); i++)
        if (!lists(out->names, earlier_name(out, i)))
            OW_TRY(ow_path_remove(path_of(out, earlier_name(out, i)), error));
    json_t *mark = result_mark(out->session);
    const ow_status status = mark ? write_manifest(out, mark, error) : ow_out_of_memory(error);
    json_decref(mark);
    return status;
}

ow_status ow_output_finish(const ow_session *session, ow_error *error) {
    output out;
    ow_status status = open_output(session, &out, error);
    if (status == OW_OK)
        status = remove_stale(&out, error);
    return close_output(&out, status, error);
}

ow_status ow_output_check_saved(const char *folder, const ow_callbacks *report, ow_error *error) {
    output out = {.folder = folder, .failures = ow_failed_allocations()};
    ow_error ignored; // the weights may be sound though the list is not
    bool has_weights = false;
    if (!folder || ow_json_read_optional(folder, MANIFEST, &out.earlier, &ignored) != OW_OK ||
        !json_is_false(json_object_get(out.earlier, "result")))
        return close_output(&out, OW_OK, error);
    for (size_t i = 0; earlier_name(&out, i); i++)
        has_weights |=
            ow_ends_with(earlier_name(&out, i), ".safetensors") && ow_path_exists(path_of(&out, earlier_name(&out, i)));
    ow_error_set(error,
                 "the latest run in %s has not saved its result%s. If it has stopped, `oneway train --config "
                 "%s/" OW_RUN_FILE " --output %s --resume` goes on; a run saves at its end, and on Ctrl-C",
                 folder, has_weights ? ": these weights are from before it, and its options may not be theirs" : "",
                 folder, folder);
    if (has_weights)
        ow_warn(report, "%s", error->message);
    return close_output(&out, has_weights ? OW_OK : OW_REFUSED, error);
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
    return close_output(&out, OW_OK, &ignored) == OW_OK ? sum : 0;
}
