// A merged model as a folder that transformers loads: the source's names, config and tokenizer, in 16 bits or more.
#include "train/export/exporter.h"

#include "format/folder.h"
#include "format/hub.h"
#include "train/options/file.h"

#define SHARD_BYTES (4 * (uint64_t)OW_GIB)

static const char *path_in(ow_exporter *out, const char *folder, const char *name) {
    return ow_arena_format(&out->arena, "%s/%s", folder, name);
}

// One past the last tensor of the shard that starts at `first`.
static size_t shard_end(const ow_exporter *out, size_t first) {
    uint64_t bytes = out->tensors[first].bytes;
    size_t end = first + 1;
    while (end < out->tensor_count && (bytes += out->tensors[end].bytes) <= SHARD_BYTES)
        end++;
    return end;
}

// Takes over the value.
static ow_status stage_json(ow_exporter *out, const char *name, json_t *value) {
    const ow_status status = ow_stage_json(&out->staging, path_in(out, out->output, name), value, out->error);
    json_decref(value);
    return status;
}

static ow_status stage_shard(ow_exporter *out, const char *path, size_t first, size_t end) {
    return ow_stage_tensors(&out->staging, path, out->tensors + first, end - first, out->error);
}

static ow_status stage_weights(ow_exporter *out) {
    size_t shards = 0;
    for (size_t first = 0; first < out->tensor_count; first = shard_end(out, first))
        shards++;
    if (shards == 1)
        return stage_shard(out, path_in(out, out->output, "model.safetensors"), 0, out->tensor_count);
    for (size_t first = 0, number = 1; first < out->tensor_count; first = shard_end(out, first), number++)
        OW_TRY(stage_shard(
            out, ow_arena_format(&out->arena, "%s/model-%05zu-of-%05zu.safetensors", out->output, number, shards),
            first, shard_end(out, first)));
    json_t *map = json_object();
    for (const ow_stored_tensor *t = out->tensors; t < out->tensors + out->tensor_count; t++)
        json_object_set_new(map, t->name, json_string(ow_path_name(ow_file_path(t->file))));
    return stage_json(
        out, OW_SHARD_INDEX,
        json_pack("{s{sI} so}", "metadata", "total_size", (json_int_t)ow_export_bytes(out), "weight_map", map));
}

// In the config's own spelling.
static json_t *merged_config(const ow_exporter *out) {
    static const char *const dtypes[] = {[OW_F32] = "float32", [OW_F16] = "float16", [OW_BF16] = "bfloat16"};
    static const char *const dtype_keys[] = {"dtype", "torch_dtype"};
    const ow_model *model = &out->session->model;
    json_t *config = json_deep_copy(model->config), *parts[] = {config, json_object_get(config, "text_config")};
    for (size_t i = 0; i < OW_COUNT(parts); i++) {
        json_object_del(parts[i], "quantization_config");
        if (model->tied && ow_export_has_own_head(out))
            json_object_set_new(parts[i], "tie_word_embeddings", json_false());
        for (size_t k = 0; out->has_type && k < OW_COUNT(dtype_keys); k++)
            if (json_object_get(parts[i], dtype_keys[k]))
                json_object_set_new(parts[i], dtype_keys[k], json_string(dtypes[out->type]));
    }
    if (json_object_get(json_object_get(config, "rope_parameters"), "factors"))
        ow_warn(out->session->report,
                "the GGUF file's rope factors follow no rule that transformers has, so only oneway "
                "reads this config.json; for others, copy the rope settings of the original model");
    return config;
}

// True for the result of a full fine-tune with --chat-template, which has kept its base's stop tokens.
static bool was_taught_a_template(ow_exporter *out) {
    const char *path = path_in(out, out->session->folder, OW_RUN_FILE);
    if (!path || !ow_path_exists(path))
        return false;
    ow_option_file run;
    ow_error ignored; // it may be another trainer's
    bool taught = false;
    if (ow_option_file_read(path, OW_TRAIN, &run, &ignored) == OW_OK)
        for (size_t i = 0; i < run.count; i++)
            taught |= strcmp(run.entries[i].name, "chat-template") == 0;
    ow_option_file_free(&run);
    return taught;
}

// A template of the user's may end an answer with a token that the model's configs do not know for that. *config stays
// NULL if the source's will do.
static ow_status generation_config(ow_exporter *out, json_t **config) {
    const ow_session *session = out->session;
    if (!ow_replacing_template(session) && !was_taught_a_template(out))
        return OW_OK;
    ow_prompting prompting = {0};
    ow_status status = ow_prompting_load(session, &prompting, out->error);
    if (status == OW_OK && prompting.new_stop)
        status = ow_json_read_optional(session->folder, OW_GENERATION_CONFIG, config, out->error);
    if (status == OW_OK && prompting.new_stop) {
        json_t *stops = json_array();
        for (size_t i = 0; i < prompting.stop_count; i++)
            json_array_append_new(stops, json_integer(prompting.stops[i]));
        *config = *config ? *config : json_object();
        status = json_object_set_new(*config, "eos_token_id", stops) == 0 ? OW_OK : ow_out_of_memory(out->error);
    }
    ow_prompting_free(&prompting);
    return status;
}

static ow_status stage_companions(ow_exporter *out, json_t *generation) {
    ow_names names = {0};
    ow_status status = ow_list_result_companions(out->session, &names, out->error);
    if (status == OW_OK && generation)
        status = stage_json(out, OW_GENERATION_CONFIG, json_incref(generation));
    for (size_t i = 0; status == OW_OK && i < names.count; i++) {
        const char *name = names.items[i];
        if (strcmp(name, OW_MODEL_CONFIG) == 0)
            status = stage_json(out, name, merged_config(out));
        else if (!generation || strcmp(name, OW_GENERATION_CONFIG) != 0)
            status = ow_stage_companion(out->session, name, out->output, &out->staging, out->error);
    }
    ow_names_free(&names);
    return status;
}

// By the names that transformers gives them, so that a copy such as model-old.safetensors is the user's.
static bool holds_weights(const char *name) {
    const char *mark = ow_hub_shard_mark(name);
    return strcmp(name, "model.safetensors") == 0 || strcmp(name, OW_SHARD_INDEX) == 0 ||
           (ow_starts_with(name, "model") && mark == name + strlen("model") && ow_ends_with(name, ".safetensors"));
}

// Lists the files of the model that the folder holds already, if it may be replaced.
static ow_status find_earlier(ow_exporter *out, ow_names *earlier) {
    const ow_session *session = out->session;
    if (!ow_path_is_folder(out->output))
        return OW_OK;
    if (ow_path_same(out->output, session->folder))
        return ow_refuse(out->error, "--output %s is the model's folder, which is only ever read; name another",
                         out->output);
    if (ow_folder_has(out->output, OW_RUN_FILE)) // its weights would be lost, and its options taken for this model's
        return ow_refuse(out->error, "--output %s holds a run of training (" OW_RUN_FILE "); name another folder",
                         out->output);
    char **names;
    size_t count;
    OW_TRY(ow_folder_list(out->output, &out->arena, &names, &count, out->error));
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names[i], OW_ADAPTER_CONFIG) == 0)
            return ow_refuse(out->error, "--output %s holds an adapter, which would hide a model; name another folder",
                             out->output);
        if (holds_weights(names[i]) && !ow_names_add(earlier, names[i]))
            return ow_out_of_memory(out->error);
    }
    OW_TRY(ow_list_companions(out->output, earlier, out->error));
    for (size_t i = 0; i < earlier->count; i++)
        OW_TRY(ow_export_check_target(out, path_in(out, out->output, earlier->items[i])));
    return OW_OK;
}

// What is left of an earlier model could be loaded in place of this one's files.
static ow_status remove_stale(ow_exporter *out, const ow_names *earlier) {
    for (size_t i = 0; i < earlier->count; i++) {
        const char *path = path_in(out, out->output, earlier->items[i]);
        if (!path)
            return ow_out_of_memory(out->error);
        bool replaced = false;
        for (size_t k = 0; k < out->staging.count; k++)
            replaced |= strcmp(ow_file_path(out->staging.files[k]), path) == 0;
        if (!replaced)
            OW_TRY(ow_path_remove(path, out->error));
    }
    return OW_OK;
}

static ow_status write_folder(ow_exporter *out, ow_names *earlier, json_t **generation) {
    OW_TRY(find_earlier(out, earlier));
    OW_TRY(generation_config(out, generation));
    OW_TRY(ow_export_fetch_weights(out));
    OW_TRY(ow_export_list_folder_tensors(out));
    OW_TRY(ow_export_make_room(out, out->output));
    OW_TRY(stage_weights(out));
    OW_TRY(stage_companions(out, *generation));
    OW_TRY(ow_export_write_pieces(out));
    OW_TRY(ow_export_commit(out));
    return remove_stale(out, earlier);
}

ow_status ow_export_folder(ow_exporter *out) {
    ow_names earlier = {0};
    json_t *generation = NULL;
    const ow_status status = write_folder(out, &earlier, &generation);
    json_decref(generation);
    ow_names_free(&earlier);
    return status;
}
