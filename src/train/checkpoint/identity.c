// Stored checkpoints depend on every hash here: to change one, raise OW_SNAPSHOT_VERSION and keep the old.
#include "train/checkpoint/identity.h"

#include "base/checksum.h"
#include "base/numbers.h"
#include "base/path.h"
#include "train/caps.h"
#include "train/options/resolved.h"
#include "train/pictures/studio.h"
#include "train/save.h"

#define ADVICE "go back to what it had, or start again with --overwrite in place of --resume"

// Weights are read whole up to this size. Beyond it about this much is read, in windows spread over every tensor.
#define SAMPLED_BYTES (64 * OW_MIB)
#define LARGEST_WINDOW (64 * OW_KIB)

// ---- Hashes ----

static uint64_t hash_text(uint64_t key, const char *text) {
    return ow_hash(key, text, strlen(text));
}

// Neither spacing, nor the order of keys, nor how a number is spelt counts; nor who saved the file, and from where.
static uint64_t hash_json(const json_t *value) {
    const double number = json_number_value(value);
    if (json_is_number(value))
        return ow_hash(0, &number, sizeof number);
    if (json_is_string(value))
        return hash_text(1, json_string_value(value));
    uint64_t hash = json_is_true(value) + 2U * json_is_false(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        hash = ow_mix(hash, hash_json(json_array_get(value, i)));
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        if (strcmp(key, "transformers_version") != 0 && strcmp(key, "_name_or_path") != 0)
            hash += hash_text(hash_json(member), key);
    }
    return hash;
}

// Of about `share` bytes, with the tensor's first and last among them.
static ow_status hash_tensor(const ow_stored_tensor *tensor, uint64_t share, char *buffer, uint64_t *hash,
                             ow_error *error) {
    const uint64_t window = OW_MIN(OW_MAX(share / 2, OW_PAGE), LARGEST_WINDOW), windows = OW_MAX(share / window, 2);
    const bool whole = tensor->bytes <= OW_MAX(share, windows * window);
    *hash = ow_mix(hash_text(hash_text(*hash, tensor->name), tensor->type), tensor->bytes);
    for (uint64_t i = 0; whole ? i * window < tensor->bytes : i < windows; i++) {
        const uint64_t start = whole ? i * window : (tensor->bytes - window) * i / (windows - 1);
        const size_t bytes = OW_MIN(window, tensor->bytes - start);
        OW_TRY(ow_file_read(tensor->file, tensor->offset + start, buffer, bytes, error));
        *hash = ow_mix(*hash, ow_crc32(0, buffer, bytes));
    }
    return OW_OK;
}

// Tensors are in order of name, so it does not matter how they are spread over files.
static ow_status hash_weights(const ow_checkpoint *weights, const ow_callbacks *report, uint64_t *hash,
                              ow_error *error) {
    uint64_t total = 0;
    for (size_t i = 0; i < weights->tensor_count; i++)
        total += weights->tensors[i].bytes;
    char *buffer = ow_alloc(LARGEST_WINDOW, 1);
    ow_status status = buffer ? OW_OK : ow_out_of_memory(error);
    *hash = 0;
    for (size_t i = 0; status == OW_OK && i < weights->tensor_count; i++) {
        const uint64_t share = SAMPLED_BYTES / (total > SAMPLED_BYTES ? weights->tensor_count : 1);
        status = ow_check_stop(report, error);
        if (status == OW_OK)
            status = hash_tensor(&weights->tensors[i], share, buffer, hash, error);
    }
    ow_free(buffer);
    return status;
}

ow_status ow_hash_model(const json_t *config, const ow_checkpoint *weights, const ow_callbacks *report, uint64_t *hash,
                        ow_error *error) {
    OW_TRY(hash_weights(weights, report, hash, error));
    *hash = ow_mix(*hash, hash_json(config));
    return OW_OK;
}

// 0 if the run starts from none.
static ow_status hash_adapter(const ow_session *session, uint64_t *hash, ow_error *error) {
    const ow_adapter *adapter = &session->adapter;
    OW_TRY(hash_weights(&adapter->start, session->report, hash, error));
    for (int32_t i = 0; session->options->adapter && i < adapter->layers; i++) {
        const ow_adapted_layer *layer = &adapter->adapted[i];
        *hash += ow_hash(hash_text(0, layer->module), &layer->scale, sizeof layer->scale);
    }
    return OW_OK;
}

static uint64_t fingerprint_files(const ow_checkpoint *weights) {
    uint64_t sum = 0;
    for (size_t i = 0; i < weights->file_count; i++)
        sum += ow_file_fingerprint(weights->files[i]);
    return sum;
}

static ow_status open_copied(const ow_session *session, ow_checkpoint *copied, ow_error *error) {
    const char *template = session->options->chat_template;
    ow_file *file;
    if (template)
        OW_TRY(ow_checkpoint_open_file(copied, template, &file, error));
    json_t *names = session->job.full ? ow_saved_names(session) : NULL;
    ow_status status = OW_OK;
    for (size_t i = 0; status == OW_OK && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const char *path = ow_arena_format(&copied->strings, "%s/%s", session->folder, name);
        if (path && ow_path_exists(path) && !ow_ends_with(name, ".safetensors"))
            status = ow_checkpoint_open_file(copied, path, &file, error);
    }
    json_decref(names);
    return status;
}

static json_t *hash_digits(uint64_t hash) {
    return json_sprintf("%016llx", (unsigned long long)hash);
}

ow_status ow_identify(const ow_session *session, ow_identity *identity, ow_error *error) {
    const ow_checkpoint *weights = &session->model.checkpoint;
    *identity = (ow_identity){.files = fingerprint_files(weights)};
    uint64_t adapter;
    OW_TRY(open_copied(session, &identity->copied, error));
    ow_spare_page_cache(session, weights);
    OW_TRY(hash_weights(weights, session->report, &identity->weights, error));
    OW_TRY(hash_adapter(session, &adapter, error));
    const struct {
        const char *key;
        json_t *value;
    } parts[] = {
        {"options", ow_defining_options(session)},
        {"config", hash_digits(hash_json(session->model.config))},
        {"weights", hash_digits(identity->weights + (session->studio ? session->studio->encoders : 0))},
        {"adapter", hash_digits(adapter)},
        {"data", hash_digits(ow_dataset_fingerprint(session->dataset))},
        {"held_out", hash_digits(session->held_out ? ow_dataset_fingerprint(session->held_out) : 0)},
        {"device", json_string(session->device->name)},
        {"kernels", json_string(session->device->detail)},
    };
    identity->description = json_object();
    int failures = 0;
    for (size_t i = 0; i < OW_COUNT(parts); i++)
        failures -= json_object_set_new(identity->description, parts[i].key, parts[i].value);
    return failures ? ow_out_of_memory(error) : OW_OK;
}

void ow_identity_free(ow_identity *identity) {
    json_decref(identity->description);
    ow_checkpoint_close(&identity->copied);
}

// ---- Comparing ----

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool differs(const json_t *first, const json_t *second, const char *key) {
    return strcmp(text_of(first, key), text_of(second, key)) != 0;
}

// Frees the list.
static ow_status refuse_changes(const ow_session *session, ow_text *changes, ow_error *error) {
    const ow_status status = changes->failed ? ow_out_of_memory(error)
                             : changes->length > 0
                                 ? ow_refuse(error, "--resume: this is not the run in %s: %.600s" ADVICE,
                                             session->options->output, changes->data)
                                 : OW_OK;
    ow_text_free(changes);
    return status;
}

static bool may_differ(const ow_session *session, const json_t *stored, const char *name) {
    if (!json_object_get(json_object_get(stored, "options"), name)) // it is newer than the checkpoint
        return !ow_option_given(session->options, name);
    // Another kind of device may lack the back end, and changes the last bits anyway.
    return strcmp(name, "attention") == 0 && strcmp(text_of(stored, "device"), session->device->name) != 0;
}

ow_status ow_compare_options(const ow_session *session, const json_t *stored, ow_error *error) {
    json_t *options = ow_defining_options(session), *value;
    ow_text changes = {.failed = !options};
    const char *name;
    json_object_foreach(options, name, value) {
        const char *then = text_of(json_object_get(stored, "options"), name), *now = text_of(options, name);
        if (strcmp(then, now) != 0 && !may_differ(session, stored, name))
            ow_text_addf(&changes, "--%s was %.60s, and is now %.60s%s; ", name, *then ? then : "not given",
                         *now ? now : "not given",
                         *now && !ow_option_given(session->options, name) ? " by default" : "");
    }
    json_decref(options);
    return refuse_changes(session, &changes, error);
}

ow_status ow_compare_identity(const ow_session *session, const ow_identity *identity, const json_t *stored,
                              ow_error *error) {
    static const char *const contents[][2] = {
        {"config", "--model has another config"},
        {"weights", "--model has other weights"},
        {"adapter", "it starts from another --adapter"},
        {"data", "--data gives other tokens (its records, their order, the tokenizer or the chat template changed)"},
    };
    const json_t *now = identity->description;
    OW_TRY(ow_compare_options(session, stored, error));
    ow_text changes = {0};
    for (size_t i = 0; i < OW_COUNT(contents); i++)
        if (differs(stored, now, contents[i][0]))
            ow_text_addf(&changes, "%s; ", contents[i][1]);
    OW_TRY(refuse_changes(session, &changes, error));
    if (differs(stored, now, "device") || differs(stored, now, "kernels"))
        ow_warn(session->report,
                "the run began on %s (%s) and goes on on %s (%s), so its last bits may differ from an unbroken run's",
                text_of(stored, "device"), text_of(stored, "kernels"), session->device->name, session->device->detail);
    if (session->held_out && differs(stored, now, "held_out"))
        ow_warn(session->report, "the held-out records are new to this run, so no earlier held-out loss compares");
    return OW_OK;
}

// What would make ranks train different things, or make different calls.
ow_status ow_compare_ranks(ow_session *session, const ow_identity *identity, ow_error *error) {
    const json_t *own = identity->description;
    const struct {
        const char *name;
        uint64_t hash;
    } parts[] = {
        {"--model", ow_mix(hash_json(json_object_get(own, "config")), hash_json(json_object_get(own, "weights")))},
        {"--adapter", hash_json(json_object_get(own, "adapter"))},
        {"--data", hash_json(json_object_get(own, "data"))},
        {"held-out data", hash_json(json_object_get(own, "held_out"))},
        {"kind of device", hash_json(json_object_get(own, "device"))},
        {"options (or what `auto` chose for --precision or --attention)",
         ow_mix(ow_mix(hash_json(json_object_get(own, "options")), (uint64_t)session->options->eval_every),
                (uint64_t)ow_stream_update_count(session->stream))},
    };
    for (size_t i = 0; i < OW_COUNT(parts); i++) {
        uint64_t first = parts[i].hash;
        OW_TRY(ow_cluster_copy(&session->cluster, &first, sizeof first, error));
        if (first != parts[i].hash)
            return ow_refuse(error, "it differs from rank 0 in its %s; give all ranks the same", parts[i].name);
    }
    return ow_cluster_meet(&session->cluster, error);
}

static ow_status check_files(const ow_session *session, ow_identity *identity, ow_error *error) {
    const ow_checkpoint *weights = &session->model.checkpoint;
    for (size_t i = 0; i < weights->file_count; i++)
        OW_TRY(ow_file_check_unchanged(weights->files[i], error));
    for (size_t i = 0; i < identity->copied.file_count; i++)
        OW_TRY(ow_file_check_unchanged(identity->copied.files[i], error));
    const uint64_t files = fingerprint_files(weights);
    if (files == identity->files)
        return OW_OK;
    // Either a chmod or a backup's hard link, which must not end a run, or a write whose time was set back.
    uint64_t hash;
    OW_TRY(hash_weights(weights, &(ow_callbacks){0}, &hash, error));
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
