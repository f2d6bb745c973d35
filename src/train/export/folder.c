// A merged model as a folder that transformers loads: the source's names, config and tokenizer, in 16 bits or more.
#include "train/export/exporter.h"

#include "base/folder_tree.h"
#include "base/path.h"
#include "format/hub.h"
#include "train/options/file.h"

#define SHARD_BYTES (4 * (uint64_t)OW_GIB)
#define INDEX "model.safetensors.index.json"
#define CONFIG "config.json"
#define GENERATION "generation_config.json"
#define TEMPLATE "chat_template.jinja"
#define NAMED_TEMPLATES "additional_chat_templates"

// What a model folder holds beside its weights. The config is last, so that a folder with one is whole.
static const char *const companions[] = {"tokenizer.json",
                                         "tokenizer_config.json",
                                         "tokenizer.model",
                                         "special_tokens_map.json",
                                         "added_tokens.json",
                                         "vocab.json",
                                         "merges.txt",
                                         "preprocessor_config.json",
                                         "processor_config.json",
                                         "video_preprocessor_config.json",
                                         TEMPLATE,
                                         "chat_template.json",
                                         (NAMED_TEMPLATES "/default.jinja"),
                                         (NAMED_TEMPLATES "/tool_use.jinja"),
                                         GENERATION,
                                         CONFIG};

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
    ow_file *file;
    ow_status status = ow_export_stage(out, path_in(out, out->output, name), &file);
    if (status == OW_OK)
        status = ow_json_write(file, value, out->error);
    json_decref(value);
    return status;
}

static ow_status stage_shard(ow_exporter *out, const char *path, size_t first, size_t end) {
    json_t *metadata = json_pack("{ss}", "format", "pt");
    ow_file *file = NULL;
    const ow_status status =
        path ? ow_safetensors_stage(path, out->tensors + first, end - first, metadata, &file, out->error)
             : ow_out_of_memory(out->error);
    json_decref(metadata);
    if (status == OW_OK)
        return ow_export_keep(out, file);
    ow_file_close(file);
    return status;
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
        out, INDEX,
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

// A template of the user's may end an answer with a token that the model's configs do not know for that.
static ow_status generation_config(ow_exporter *out, json_t **config) {
    const ow_session *session = out->session;
    ow_prompting prompting = {0};
    *config = NULL;
    ow_status status = ow_export_template_file(session) ? ow_prompting_load(session, &prompting, out->error) : OW_OK;
    if (status == OW_OK && prompting.new_stop)
        status = ow_json_read_optional(session->folder, GENERATION, config, out->error);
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

static ow_status stage_copy(ow_exporter *out, const char *path, const char *name) {
    char buffer[32 << 10];
    ow_file *from, *to;
    if (strchr(name, '/'))
        OW_TRY(ow_folder_make(path_in(out, out->output, NAMED_TEMPLATES), out->error));
    OW_TRY(ow_export_stage(out, path_in(out, out->output, name), &to));
    OW_TRY(ow_file_open(path, &from, out->error));
    ow_status status = OW_OK;
    for (size_t got = 1; status == OW_OK && got > 0;) {
        status = ow_file_read_next(from, buffer, sizeof buffer, &got, out->error);
        if (status == OW_OK)
            status = ow_file_append(to, buffer, got, out->error);
    }
    ow_file_close(from);
    return status;
}

static ow_status stage_companions(ow_exporter *out, json_t *generation) {
    const char *template = ow_export_template_file(out->session);
    for (const char *const *name = companions; name < companions + OW_COUNT(companions); name++) {
        const char *source = path_in(out, out->session->folder, *name);
        if (template && strstr(*name, "chat_template"))
            source = strcmp(*name, TEMPLATE) == 0 ? template : "";
        if (strcmp(*name, CONFIG) == 0)
            OW_TRY(stage_json(out, CONFIG, merged_config(out)));
        else if (strcmp(*name, GENERATION) == 0 && generation)
            OW_TRY(stage_json(out, GENERATION, json_incref(generation)));
        else if (!source || ow_path_exists(source))
            OW_TRY(source ? stage_copy(out, source, *name) : ow_out_of_memory(out->error));
    }
    return OW_OK;
}

// By the names that transformers gives them, so that a copy such as model-old.safetensors is the user's.
static bool holds_weights(const char *name) {
    const char *mark = ow_hub_shard_mark(name);
    return strcmp(name, "model.safetensors") == 0 || strcmp(name, INDEX) == 0 ||
           (ow_starts_with(name, "model") && mark == name + strlen("model") && ow_ends_with(name, ".safetensors"));
}

// Lists the paths of the model that the folder holds already, if it may be replaced.
static ow_status find_earlier(ow_exporter *out, ow_names *earlier) {
    const ow_session *session = out->session;
    if (!ow_path_is_folder(out->output))
        return OW_OK;
    if (ow_path_same(out->output, session->folder))
        return ow_refuse(out->error, "--output %s is the model's folder, which is only ever read; name another",
                         out->output);
    const char *run = path_in(out, out->output, OW_RUN_FILE);
    if (run && ow_path_exists(run)) // its weights would be lost, and its options taken for this model's
        return ow_refuse(out->error, "--output %s holds a run of training (" OW_RUN_FILE "); name another folder",
                         out->output);
    char **names;
    size_t count;
    OW_TRY(ow_folder_list(out->output, &out->arena, &names, &count, out->error));
    for (size_t i = 0; i < count + OW_COUNT(companions); i++) {
        const char *name = i < count ? names[i] : companions[i - count], *path = path_in(out, out->output, name);
        if (strcmp(name, OW_ADAPTER_CONFIG) == 0)
            return ow_refuse(out->error, "--output %s holds an adapter, which would hide a model; name another folder",
                             out->output);
        if (i < count && !holds_weights(name))
            continue;
        OW_TRY(ow_export_check_target(out, path));
        if (ow_path_exists(path) && !ow_names_add(earlier, path))
            return ow_out_of_memory(out->error);
    }
    return OW_OK;
}

// What is left of an earlier model could be loaded in place of this one's files.
static ow_status remove_stale(ow_exporter *out, const ow_names *earlier) {
    for (size_t i = 0; i < earlier->count; i++) {
        bool replaced = false;
        for (size_t k = 0; k < out->staged_count; k++)
            replaced |= strcmp(ow_file_path(out->staged[k]), earlier->items[i]) == 0;
        if (!replaced)
            OW_TRY(ow_path_remove(earlier->items[i], out->error));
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
