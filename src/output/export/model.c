// A whole model as a folder that transformers loads, under the source's names: a merge, or a full fine-tune.
#include "output/export/exporter.h"

#include "os/path.h"

#define SHARD_BYTES (4 * (uint64_t)OW_GIB)
#define SINGLE_FILE "model.safetensors"

// One past the last tensor of the shard that starts at `first`.
static size_t shard_end(const ow_exporter *out, size_t first) {
    uint64_t bytes = out->tensors[first].bytes;
    size_t end = first + 1;
    while (end < out->tensor_count && (bytes += out->tensors[end].bytes) <= SHARD_BYTES)
        end++;
    return end;
}

static ow_status stage_shards_by_size(ow_exporter *out) {
    size_t shards = 0;
    for (size_t first = 0; first < out->tensor_count; first = shard_end(out, first))
        shards++;
    for (size_t first = 0, number = 1; first < out->tensor_count; first = shard_end(out, first), number++) {
        const char *name = shards == 1
                               ? SINGLE_FILE
                               : ow_arena_format(&out->arena, "model-%05zu-of-%05zu.safetensors", number, shards);
        OW_TRY(ow_stage_tensors(&out->staging, name ? ow_export_path(out, name) : NULL, out->tensors + first,
                                shard_end(out, first) - first, NULL, out->error));
    }
    return OW_OK;
}

// A run lists its files before it knows their dtype, so it keeps the source's shards.
static ow_status stage_shards_as_stored(ow_exporter *out) {
    const ow_weights *source = &out->model->weights;
    ow_stored_tensor *shard = ow_arena_alloc(&out->arena, out->tensor_count, sizeof *shard);
    if (!shard)
        return ow_out_of_memory(out->error);
    ow_stored_tensor *const end = out->tensors + out->tensor_count;
    for (ow_stored_tensor *tensor = out->tensors; tensor < end; tensor++) {
        const ow_stored_tensor *stored = ow_weights_find(source, tensor->name);
        tensor->file = stored ? stored->file : source->files[0];
    }
    for (size_t i = 0; i < source->file_count; i++) {
        size_t count = 0;
        for (const ow_stored_tensor *tensor = out->tensors; tensor < end; tensor++)
            if (tensor->file == source->files[i])
                shard[count++] = *tensor;
        OW_TRY(ow_stage_tensors(&out->staging, ow_export_path(out, ow_path_name(ow_file_path(source->files[i]))), shard,
                                count, NULL, out->error));
        count = 0;
        for (ow_stored_tensor *tensor = out->tensors; tensor < end; tensor++)
            if (tensor->file == source->files[i])
                *tensor = shard[count++];
    }
    return OW_OK;
}

bool ow_shard_needs_index(const ow_file *shard) {
    return strcmp(ow_path_name(ow_file_path(shard)), SINGLE_FILE) != 0;
}

static ow_status stage_weights(ow_exporter *out) {
    OW_TRY(ow_export_is_saving(out) ? stage_shards_as_stored(out) : stage_shards_by_size(out));
    if (!ow_shard_needs_index(out->staging.files[0]))
        return OW_OK;
    json_t *map = json_object();
    for (const ow_stored_tensor *t = out->tensors; t < out->tensors + out->tensor_count; t++)
        json_object_set_new(map, t->name, json_string(ow_path_name(ow_file_path(t->file))));
    return ow_export_stage_json(
        out, OW_SHARD_INDEX,
        json_pack("{s{sI} so}", "metadata", "total_size", (json_int_t)ow_export_bytes(out), "weight_map", map));
}

static ow_status stage_config(ow_exporter *out) {
    const ow_model *model = out->model;
    json_t *config = json_deep_copy(model->config), *parts[] = {config, json_object_get(config, "text_config")};
    for (size_t i = 0; i < OW_COUNT(parts); i++) {
        json_object_del(parts[i], "quantization_config");
        if (model->tied && ow_export_has_own_head(out))
            json_object_set_new(parts[i], "tie_word_embeddings", json_false());
    }
    if (json_object_get(json_object_get(config, "rope_parameters"), "factors"))
        ow_warn(out->report, "the GGUF file's rope factors follow no rule that transformers has, so only oneway "
                             "reads this config.json; for others, copy the rope settings of the original model");
    ow_export_describe_dtypes(out, config);
    return ow_export_stage_json(out, OW_MODEL_CONFIG, config);
}

static ow_status list_tensors(void *out) {
    return ow_export_list_folder_tensors(out);
}

// The config comes last, so that a folder with one is whole.
ow_status ow_export_write_model(ow_exporter *out, json_t *companions) {
    OW_TRY(ow_export_choose_dtypes(out, list_tensors, out));
    OW_TRY(ow_export_make_room(out, out->output));
    OW_TRY(stage_weights(out));
    OW_TRY(ow_stage_companions(companions, out->output, &out->staging, out->error));
    OW_TRY(stage_config(out));
    OW_TRY(ow_export_write_pieces(out));
    return ow_export_commit(out);
}
