#include "output/export/exporter.h"

#include "base/numbers.h"
#include "options/file.h"
#include "os/path.h"

// For a header with a large vocabulary, or the tokenizer's files.
#define SPARE_DISK (48 * OW_MIB)

ow_status ow_export_add_tensor(ow_exporter *out, ow_stored_tensor tensor, ow_dtype dtype) {
    static const char *const floats[] = {[OW_F32] = "F32", [OW_F16] = "F16", [OW_BF16] = "BF16"};
    tensor.name = ow_arena_format(&out->arena, "%s", tensor.name);
    tensor.dtype = dtype;
    if (!tensor.type) {
        tensor.type = dtype <= OW_BF16 ? floats[dtype] : ow_dtype_name(dtype);
        tensor.bytes = ow_row_bytes(dtype, tensor.dimensions > 0 ? tensor.shape[tensor.dimensions - 1] : 1);
        for (int i = 0; i < tensor.dimensions - 1; i++)
            tensor.bytes *= (uint64_t)tensor.shape[i];
    }
    if (!tensor.name || !OW_GROW(out->tensors, out->tensor_capacity, out->tensor_count + 1))
        return ow_out_of_memory(out->error);
    out->tensors[out->tensor_count++] = tensor;
    return OW_OK;
}

size_t ow_export_find_recent(const ow_exporter *out, const char *name) {
    for (size_t i = out->tensor_count; i > 0 && i + 4 > out->tensor_count; i--)
        if (strcmp(out->tensors[i - 1].name, name) == 0)
            return i - 1;
    return out->tensor_count;
}

ow_status ow_export_add_piece(ow_exporter *out, ow_piece piece) {
    if (!OW_GROW(out->pieces, out->piece_capacity, out->piece_count + 1))
        return ow_out_of_memory(out->error);
    out->pieces[out->piece_count++] = piece;
    return OW_OK;
}

// An adapter's table lies in another file than the model's tensor does.
static ow_source base_of(const ow_model *model, const ow_value *value) {
    const ow_stored_tensor *stored = value->tensor ? ow_weights_find(&model->weights, value->tensor) : NULL;
    if (!stored || stored->file == value->source.file)
        return stored && value->trainable ? value->source : (ow_source){0};
    ow_source base;
    return ow_source_of(stored, value->rows, value->cols, &base, &(ow_error){""}) == OW_OK ? base : (ow_source){0};
}

ow_piece ow_export_piece_of(const ow_exporter *out, ow_id weight, bool as_head) {
    const ow_value *value = &out->model->graph.values[weight];
    const ow_adapter *adapter = &out->pretrained->adapter;
    ow_piece piece = {value->name, value->source, value->rows, value->cols, .by_input = value->transposed};
    for (const ow_adapted_layer *layer = adapter->adapted; layer && layer < adapter->adapted + adapter->layers; layer++)
        if (weight >= layer->weight && weight < layer->weight + OW_MAX(layer->experts, 1) &&
            (as_head || weight != ow_model_embedding(out->model)))
            piece.adapted = layer;
    piece.expert = piece.adapted ? weight - piece.adapted->weight : 0;
    piece.base = base_of(out->model, value);
    if (value->trainable) {
        const ow_id average = out->trained->values[weight].average;
        piece.trained = average ? average : weight;
        piece.source = (ow_source){.dtype = OW_F32};
    }
    return piece;
}

bool ow_export_has_own_head(const ow_exporter *out) {
    const ow_model *model = out->model;
    return ow_model_head(model) != ow_model_embedding(model) ||
           ow_export_piece_of(out, ow_model_head(model), true).adapted;
}

bool ow_export_writes_folder(const ow_options *options) {
    return options->format == OW_FORMAT_SAFETENSORS || options->format == OW_FORMAT_PEFT;
}

static bool is_in(const ow_weights *weights, const char *path) {
    for (size_t i = 0; i < weights->file_count; i++)
        if (ow_path_same(path, ow_file_path(weights->files[i])))
            return true;
    return false;
}

static ow_status find_in_folder(const char *folder, const char *path, bool *found, ow_error *error) {
    static const char *const others[] = {OW_SHARD_INDEX, OW_ADAPTER_CONFIG, OW_RUN_FILE};
    OW_SCOPED(ow_names_free) ow_names names = {0};
    OW_TRY(ow_list_companions(folder, &names, error));
    for (size_t i = 0; i < OW_COUNT(others) + names.count; i++) {
        const char *input =
            ow_arena_format(&names.arena, "%s/%s", folder, i < names.count ? names.items[i] : others[i - names.count]);
        if (!input)
            return ow_out_of_memory(error);
        *found |= ow_path_same(path, input);
    }
    return OW_OK;
}

// A folder is refused as a whole where it is the model's or the adapter's, so only its weights are compared here.
static ow_status find_among_inputs(const ow_pretrained *pretrained, const char *path, bool *found, ow_error *error) {
    const ow_options *options = pretrained->options;
    *found = is_in(&pretrained->model.weights, path) || is_in(&pretrained->adapter.start, path);
    if (ow_export_writes_folder(options) || !ow_path_exists(path))
        return OW_OK;
    *found |= options->chat_template && ow_path_same(path, options->chat_template);
    OW_TRY(find_in_folder(pretrained->folder, path, found, error));
    return options->adapter ? find_in_folder(options->adapter, path, found, error) : OW_OK;
}

ow_status ow_export_check_target(const ow_exporter *out, const char *path) {
    if (!path)
        return ow_out_of_memory(out->error);
    bool is_input;
    OW_TRY(find_among_inputs(out->pretrained, path, &is_input, out->error));
    if (is_input)
        return ow_refuse(out->error, "%s is an input, which is only ever read; name another --output", path);
    if (ow_path_is_folder(path))
        return ow_refuse(out->error, "%s is a folder, and this export is to be a file; name another --output", path);
    if (ow_path_exists(path) && !out->options->overwrite)
        return ow_refuse(out->error, "%s exists; name another --output, or replace it with --overwrite", path);
    return OW_OK;
}

ow_status ow_export_fetch_weights(ow_exporter *out) {
    OW_TRY(ow_pretrained_fetch(out->pretrained, out->error));
    return ow_adapter_check_copies(&out->pretrained->adapter, &out->pretrained->model, out->error);
}

uint64_t ow_export_bytes(const ow_exporter *out) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < out->tensor_count; i++)
        bytes += out->tensors[i].bytes;
    return bytes;
}

ow_status ow_export_make_room(ow_exporter *out, const char *folder) {
    const uint64_t needed = ow_export_bytes(out) + SPARE_DISK;
    uint64_t free_bytes;
    if (ow_export_is_saving(out))
        return OW_OK;
    if (ow_folder_check(folder, &free_bytes, out->error) != OW_OK) {
        ow_error_prefix(out->error, "--output: ");
        return OW_REFUSED;
    }
    if (needed > free_bytes)
        return ow_refuse(out->error, "--output %s has %s free, and the export takes %s", out->output,
                         ow_size_label(free_bytes).text, ow_size_label(needed).text);
    OW_TRY(ow_export_check_memory(out));
    return ow_folder_make(folder, out->error);
}

const char *ow_export_path(ow_exporter *out, const char *name) {
    return ow_arena_format(&out->arena, "%s/%s", out->output, name);
}

ow_status ow_export_stage_json(ow_exporter *out, const char *name, json_t *value) {
    const ow_status status = ow_stage_json(&out->staging, ow_export_path(out, name), value, out->error);
    json_decref(value);
    return status;
}

// A config may have lost a key for want of memory.
ow_status ow_export_commit(ow_exporter *out) {
    OW_TRY(ow_check_allocations(out->earlier_failures, out->error));
    OW_TRY(ow_staging_commit(&out->staging, out->error));
    if (!ow_export_is_saving(out))
        ow_note(out->report, "wrote %s (%s)", out->output, ow_size_label(ow_export_bytes(out)).text);
    return OW_OK;
}

static void release(ow_exporter *out) {
    ow_staging_close(&out->staging);
    ow_free(out->tensors);
    ow_free(out->pieces);
    ow_arena_free(&out->arena);
}

// A run that refused to save would have been for nothing.
ow_status ow_export_run(ow_exporter fresh, ow_status (*write)(ow_exporter *)) {
    fresh.earlier_failures = ow_failed_allocations();
    ow_exporter out = fresh;
    OW_TRY(ow_export_read_type(&out));
    ow_status status = write(&out);
    if (out.too_large && (!out.has_type || ow_export_is_saving(&out))) {
        ow_warn(out.report, "the weights are written in f32, since %s has values too large for f16", out.too_large);
        release(&out);
        out = fresh;
        out.has_type = true;
        out.type = OW_F32;
        status = write(&out);
    }
    release(&out);
    return status;
}
