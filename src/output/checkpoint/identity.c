// Stored checkpoints depend on every hash here: a new one needs a new key beside the old.
#include "output/checkpoint/identity.h"

#include "base/numbers.h"
#include "data/chat/template_source.h"
#include "options/resolved.h"
#include "options/reward_command.h"
#include "options/table.h"
#include "os/path.h"
#include "output/checkpoint/folder.h"
#include "output/folder.h"
#include "session/caps.h"

// Raise it when a file that was accepted gives other tokens than it did. A checkpoint without it has 1.
enum { DATA_VERSION = 2 };
// Of the rules that choose a folder's files and the records of --eval-split. A run keeps those that it began with, and
// a checkpoint without it has 1.
enum { SELECTION_VERSION = 2 };

// ---- Taking it ----

// 0 if the run starts from none.
static ow_status hash_adapter(const ow_session *session, const ow_adapter *adapter, ow_weight_hashes *hashes,
                              ow_error *error) {
    OW_TRY(ow_hash_weights(&adapter->start, session->threads, session->report, hashes, error));
    for (int32_t i = 0; session->options->adapter && i < adapter->layers; i++) {
        const ow_adapted_layer *layer = &adapter->adapted[i];
        hashes->sampled += ow_hash(ow_hash_text(0, layer->module), &layer->scale, sizeof layer->scale);
    }
    return OW_OK;
}

static uint64_t fingerprint_files(const ow_weights *weights) {
    uint64_t sum = 0;
    for (size_t i = 0; i < weights->file_count; i++)
        sum += ow_file_fingerprint(weights->files[i]);
    return sum;
}

static ow_status open_copied(const ow_result *result, ow_weights *copied, ow_error *error) {
    const char *template = result->session->options->chat_template;
    ow_file *file;
    if (template && !ow_is_chatml(template))
        OW_TRY(ow_weights_open_file(copied, template, &file, error));
    json_auto_t *names = result->session->job.full ? ow_saved_names(result) : NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const char *path = ow_arena_format(&copied->strings, "%s/%s", result->pretrained->folder, name);
        if (path && ow_path_exists(path) && !ow_ends_with(name, ".safetensors"))
            OW_TRY(ow_weights_open_file(copied, path, &file, error));
    }
    return OW_OK;
}

static json_t *hash_digits(uint64_t hash) {
    return json_sprintf("%016llx", (unsigned long long)hash);
}

// `keys` is as "a|b".
static uint64_t hash_keys(const json_t *description, const char *keys) {
    uint64_t hash = 0;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)description, key, value) {
        hash += ow_word_index(keys, key) >= 0 ? ow_hash_text(ow_hash_json(value), key) : 0;
    }
    return hash;
}

ow_status ow_identify(const ow_result *result, const ow_data *data, const ow_run_hashes *hashes, ow_identity *identity,
                      ow_error *error) {
    const ow_session *session = result->session;
    const ow_weights *files = &session->model->weights;
    *identity = (ow_identity){.updates = ow_stream_update_count(data->stream),
                              .holds_out = data->held_out,
                              .files = fingerprint_files(files)};
    ow_weight_hashes weights, adapter, second;
    uint64_t reward = 0;
    OW_TRY(open_copied(result, &identity->copied, error));
    ow_spare_page_cache(files, ow_session_peak(session), session->cap);
    OW_TRY(ow_hash_weights(files, session->threads, session->report, &weights, error));
    OW_TRY(hash_adapter(session, &result->pretrained->adapter, &adapter, error));
    OW_TRY(hash_adapter(session, &result->pretrained->training_adapter, &second, error));
    if (session->options->reward_command)
        OW_TRY(ow_hash_reward_command(session->options->reward_command, &reward, error));
    const struct {
        const char *key;
        json_t *value;
    } parts[] = {
        {"options", ow_defining_options(ow_settled_options(session))},
        {"config", hash_digits(ow_hash_json(session->model->config))},
        {"weights", hash_digits(weights.sampled + hashes->encoders.sampled)},
        {"all_weights", hash_digits(weights.whole + hashes->encoders.whole)},
        {"adapter", hash_digits(adapter.sampled + second.sampled)},
        {"all_adapter", hash_digits(adapter.whole + second.whole)},
        {"data", hash_digits(ow_dataset_fingerprint(data->dataset))},
        {"data_version", json_integer(DATA_VERSION)},
        {"selection_version", json_integer(data->by_first_rules ? 1 : SELECTION_VERSION)},
        {"held_out", hash_digits(data->held_out ? ow_dataset_fingerprint(data->held_out) : 0)},
        {"scheduler", hash_digits(hashes->scheduler)},
        {"completions", hash_digits(hashes->completions)},
        {"reward", hash_digits(reward)},
        {"device", json_string(session->device->name)},
        {"kernels", json_string(session->device->detail)},
        {"ranks", json_integer(session->cluster->ranks)},
    };
    identity->description = json_object();
    int failures = 0;
    for (size_t i = 0; i < OW_COUNT(parts); i++)
        failures -= json_object_set_new(identity->description, parts[i].key, parts[i].value);
    identity->weights = weights.sampled;
    identity->inputs = ow_mix(
        hash_keys(identity->description, "config|weights|all_weights|adapter|all_adapter|scheduler|completions|reward"),
        (uint64_t)identity->updates);
    return failures ? ow_out_of_memory(error) : OW_OK;
}

void ow_identity_free(ow_identity *identity) {
    json_decref(identity->description);
    ow_weights_close(&identity->copied);
}

// ---- Comparing ----

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

// A key that the checkpoint lacks is from a later release.
static bool differs(const json_t *stored, const json_t *now, const char *key) {
    const json_t *then = json_object_get(stored, key);
    return then && !json_equal(then, json_object_get(now, key));
}

static bool was_read_differently(const json_t *stored) {
    return json_integer_value(json_object_get(stored, "data_version")) < DATA_VERSION;
}

bool ow_chose_data_by_first_rules(const json_t *stored) {
    return json_integer_value(json_object_get(stored, "selection_version")) < SELECTION_VERSION;
}

// Ends the message. A run that was killed has its weights only in the checkpoint.
static void advise_training_on(const ow_session *session, const json_t *stored, ow_error *error) {
    const char *output = session->options->output;
    const bool full = strcmp(text_of(json_object_get(stored, "options"), "method"), "full") == 0;
    if (ow_output_is_unsaved(output))
        ow_error_set(error, "%s save its weights with --resume --steps %lld (any --data will do), and", error->message,
                     (long long)json_integer_value(json_object_get(stored, "step")));
    ow_error_set(error, "%s train on from its result with %s %s, into another --output", error->message,
                 full ? "--model" : "--adapter", output);
}

static ow_status refuse_changes(const ow_session *session, const json_t *stored, ow_text *changes, ow_error *error) {
    if (changes->failed || changes->length == 0)
        return changes->failed ? ow_out_of_memory(error) : OW_OK;
    ow_error_set(error, "--resume: this is not the run in %s: %.500sgo back to what it had, or",
                 session->options->output, changes->data);
    advise_training_on(session, stored, error);
    return OW_REFUSED;
}

void ow_explain_refused_data(const ow_session *session, const json_t *stored, ow_error *error) {
    if (!was_read_differently(stored))
        return;
    ow_error_set(error,
                 "%.550s. An earlier oneway began this run, and read data by other rules (see CHANGELOG.md); if it "
                 "cannot go on,",
                 error->message);
    advise_training_on(session, stored, error);
}

static bool may_differ(const ow_session *session, const json_t *stored, const char *name, const char *now) {
    const ow_option *option = ow_option_find(name);
    const char *initial = option->in_first_image_runs ? option->in_first_image_runs : option->info.initial;
    if (!json_object_get(json_object_get(stored, "options"), name)) // it is newer than the checkpoint
        return !ow_option_given(session->options, name) || (initial && strcmp(now, initial) == 0);
    // Another kind of device may lack the back end, and changes the last bits anyway.
    return strcmp(name, "attention") == 0 && strcmp(text_of(stored, "device"), session->device->name) != 0;
}

ow_status ow_compare_options(const ow_session *session, const json_t *stored, ow_error *error) {
    json_auto_t *options = ow_defining_options(ow_settled_options(session));
    json_t *value;
    OW_SCOPED(ow_text_free) ow_text changes = {.failed = !options};
    const char *name;
    json_object_foreach(options, name, value) {
        const char *then = text_of(json_object_get(stored, "options"), name), *now = text_of(options, name);
        if (strcmp(then, now) != 0 && !may_differ(session, stored, name, now))
            ow_text_addf(&changes, "--%s was %.60s, and is now %.60s%s; ", name, *then ? then : "not given",
                         *now ? now : "not given",
                         *now && !ow_option_given(session->options, name) ? " by default" : "");
    }
    return refuse_changes(session, stored, &changes, error);
}

// Of what only further updates would use.
static void list_changed_inputs(const ow_session *session, const json_t *stored, const json_t *now, ow_text *changes) {
    if (differs(stored, now, "data") && was_read_differently(stored))
        ow_text_add(
            changes,
            "--data gives other tokens than it gave the earlier oneway that began the run, which guessed encodings and "
            "ignored some keys of a record (see CHANGELOG.md), or its records, the tokenizer or the chat template "
            "changed; ");
    else if (differs(stored, now, "data"))
        ow_text_add(
            changes,
            "--data gives other tokens (its records, their order, the tokenizer or the chat template changed); ");
    if (differs(stored, now, "scheduler"))
        ow_text_add(changes, "--model has another scheduler_config.json or tokenizer; ");
    if (differs(stored, now, "completions"))
        ow_text_add(changes, "--model has other stop tokens, or another generation_config.json or tokenizer; ");
    if (differs(stored, now, "reward") && !ow_has_failure_mark(session->options->output))
        ow_text_add(changes, "--reward-command has another script or other arguments; ");
}

bool ow_has_new_held_out(const ow_identity *identity, const json_t *stored) {
    return differs(stored, identity->description, "held_out");
}

ow_status ow_compare_identity(const ow_session *session, const ow_identity *identity, const json_t *stored,
                              bool only_saves, ow_error *error) {
    const json_t *now = identity->description;
    OW_TRY(ow_compare_options(session, stored, error));
    OW_SCOPED(ow_text_free) ow_text changes = {0};
    if (differs(stored, now, "config"))
        ow_text_add(&changes, "--model has another config; ");
    if (differs(stored, now, "weights") || differs(stored, now, "all_weights"))
        ow_text_add(&changes, "--model has other weights; ");
    if (differs(stored, now, "adapter") || differs(stored, now, "all_adapter"))
        ow_text_add(&changes, "it starts from another --adapter; ");
    if (!only_saves)
        list_changed_inputs(session, stored, now, &changes);
    OW_TRY(refuse_changes(session, stored, &changes, error));
    if (!only_saves && differs(stored, now, "reward"))
        ow_note(session->report, "the run failed, and goes on with a --reward-command that has changed since");
    if (differs(stored, now, "ranks"))
        ow_warn(session->report,
                "the run began on another number of ranks, so its last bits may differ from an unbroken run's");
    if (differs(stored, now, "device") || differs(stored, now, "kernels"))
        ow_warn(session->report,
                "the run began on %s (%s) and goes on on %s (%s), so its last bits may differ from an unbroken run's",
                text_of(stored, "device"), text_of(stored, "kernels"), session->device->name, session->device->detail);
    if (identity->holds_out && ow_has_new_held_out(identity, stored))
        ow_warn(session->report, "the held-out records are new to this run, so no earlier held-out loss compares, and "
                                 "the best is chosen anew");
    return OW_OK;
}

// What would make ranks train different things, or make different calls.
ow_status ow_compare_ranks(ow_session *session, const ow_identity *identity, ow_error *error) {
    const json_t *own = identity->description;
    const struct {
        const char *name;
        uint64_t hash;
    } parts[] = {
        {"--model", hash_keys(own, "config|weights|all_weights|scheduler|completions")},
        {"--adapter", hash_keys(own, "adapter|all_adapter")},
        {"--data", ow_hash_json(json_object_get(own, "data"))},
        {"held-out data", ow_hash_json(json_object_get(own, "held_out"))},
        {"kind of device", ow_hash_json(json_object_get(own, "device"))},
        {"options (or what `auto` chose for --precision or --attention)",
         ow_mix(ow_mix(ow_hash_json(json_object_get(own, "options")), (uint64_t)session->options->eval_every),
                ow_mix((uint64_t)identity->updates, (uint64_t)session->options->patience))},
    };
    for (size_t i = 0; i < OW_COUNT(parts); i++) {
        uint64_t first = parts[i].hash;
        OW_TRY(ow_cluster_copy(session->cluster, &first, sizeof first, error));
        if (first != parts[i].hash)
            return ow_refuse(error, "it differs from rank 0 in its %s; give all ranks the same", parts[i].name);
    }
    return ow_cluster_meet(session->cluster, error);
}

static ow_status check_files(const ow_session *session, ow_identity *identity, ow_error *error) {
    const ow_weights *weights = &session->model->weights;
    for (size_t i = 0; i < weights->file_count; i++)
        OW_TRY(ow_file_check_unchanged(weights->files[i], error));
    for (size_t i = 0; i < identity->copied.file_count; i++)
        OW_TRY(ow_file_check_unchanged(identity->copied.files[i], error));
    const uint64_t files = fingerprint_files(weights);
    if (files == identity->files)
        return OW_OK;
    // Either a chmod or a backup's hard link, which must not end a run, or a write whose time was set back.
    uint64_t hash;
    OW_TRY(ow_hash_weight_sample(weights, &(ow_callbacks){0}, &hash, error));
    if (hash != identity->weights)
        return ow_fail(error, "the weights in %s were changed", session->options->model);
    identity->files = files;
    return OW_OK;
}

ow_status ow_check_model_unchanged(const ow_session *session, ow_identity *identity, ow_error *error) {
    if (check_files(session, identity, error) == OW_OK)
        return OW_OK;
    return ow_fail(error, "%s, during the run; put back what was there", error->message);
}
