#include "format/safetensors.h"

#include "base/numbers.h"
#include "base/path.h"

#include <stdlib.h>

// Parsed, a header takes ten times its size. A shard of 50,000 tensors has one of 6 MiB.
#define MAX_HEADER_BYTES (16 * OW_MIB)
#define LENGTH_BYTES sizeof(uint64_t)

static const char single_name[] = "model.safetensors", index_name[] = "model.safetensors.index.json";

// 0 for a type that we have no use for, whose size then goes unchecked.
static uint64_t element_bytes(const char *type) {
    if (strcmp(type, "F32") == 0)
        return 4;
    if (strcmp(type, "F16") == 0 || strcmp(type, "BF16") == 0)
        return 2;
    return strcmp(type, "U8") == 0;
}

static bool read_count(const json_t *array, size_t index, uint64_t *count) {
    const json_t *item = json_array_get(array, index);
    *count = (uint64_t)json_integer_value(item);
    return json_is_integer(item) && json_integer_value(item) >= 0;
}

static bool parse_entry(const json_t *entry, ow_stored_tensor *tensor) {
    const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    uint64_t end;
    tensor->type = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->type || !json_is_array(shape) || json_array_size(shape) > OW_MAX_DIMENSIONS ||
        !read_count(offsets, 0, &tensor->offset) || !read_count(offsets, 1, &end) || end < tensor->offset)
        return false;
    tensor->bytes = end - tensor->offset;
    tensor->dimensions = (int)json_array_size(shape);
    uint64_t expected = element_bytes(tensor->type);
    for (int i = 0; i < tensor->dimensions; i++) {
        uint64_t size;
        if (!read_count(shape, (size_t)i, &size) || __builtin_mul_overflow(expected, size, &expected))
            return false;
        tensor->shape[i] = (int64_t)size;
    }
    return element_bytes(tensor->type) == 0 || expected == tensor->bytes;
}

static ow_status add_entries(ow_checkpoint *checkpoint, ow_file *file, json_t *header, uint64_t data_start,
                             ow_error *error) {
    const uint64_t size = ow_file_size(file);
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        ow_stored_tensor tensor = {.file = file};
        if (strcmp(name, "__metadata__") == 0)
            continue;
        if (!parse_entry(entry, &tensor))
            return ow_refuse(error, "%s: the header's entry for %s is damaged; download the file again",
                             ow_file_path(file), name);
        tensor.offset += data_start;
        if (tensor.offset > size || tensor.bytes > size - tensor.offset)
            return ow_refuse(error, "%s is cut short: it ends at byte %llu, before the end of %s; download it again",
                             ow_file_path(file), (unsigned long long)size, name);
        tensor.name = ow_arena_format(&checkpoint->strings, "%s", name);
        tensor.type = ow_arena_format(&checkpoint->strings, "%s", tensor.type);
        if (!tensor.name || !tensor.type ||
            !OW_GROW(checkpoint->tensors, checkpoint->tensor_capacity, checkpoint->tensor_count + 1))
            return ow_out_of_memory(error);
        checkpoint->tensors[checkpoint->tensor_count++] = tensor;
    }
    return OW_OK;
}

static ow_status read_header(ow_file *file, json_t **header, uint64_t *data_start, ow_error *error) {
    const uint64_t size = ow_file_size(file);
    uint64_t length = 0;
    if (size >= LENGTH_BYTES)
        OW_TRY(ow_file_read(file, 0, &length, LENGTH_BYTES, error));
    if (length == 0 || length > MAX_HEADER_BYTES || length > size - LENGTH_BYTES)
        return ow_refuse(error, "%s is cut short or is no safetensors file%s; download it again", ow_file_path(file),
                         memcmp(&length, "version ", LENGTH_BYTES) == 0 ? " (it is a Git LFS pointer)" : "");
    char *text = ow_alloc(length, 1);
    ow_status status = text ? ow_file_read(file, LENGTH_BYTES, text, length, error) : ow_out_of_memory(error);
    json_error_t problem = {.text = "expected an object"};
    *header = status == OW_OK && text[0] == '{' ? json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem) : NULL;
    *data_start = LENGTH_BYTES + length;
    ow_free(text);
    if (status == OW_OK && !*header)
        return ow_refuse(error, "%s: its header is damaged (%s); download it again", ow_file_path(file), problem.text);
    return status;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const ow_stored_tensor *)a)->name, ((const ow_stored_tensor *)b)->name);
}

ow_status ow_checkpoint_settle(ow_checkpoint *checkpoint, ow_error *error) {
    ow_stored_tensor *tensors = checkpoint->tensors;
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (!tensors[i].hidden)
            tensors[count++] = tensors[i];
    checkpoint->tensor_count = count;
    checkpoint->unsettled = 0;
    if (count > 0)
        qsort(tensors, count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return ow_refuse(error, "%s is in both %s and %s", tensors[i].name, ow_file_path(tensors[i - 1].file),
                             ow_file_path(tensors[i].file));
    return OW_OK;
}

ow_status ow_checkpoint_open_file(ow_checkpoint *checkpoint, const char *path, ow_file **file, ow_error *error) {
    if (!OW_GROW(checkpoint->files, checkpoint->file_capacity, checkpoint->file_count + 1))
        return ow_out_of_memory(error);
    OW_TRY(ow_file_open(path, file, error));
    checkpoint->files[checkpoint->file_count++] = *file;
    return OW_OK;
}

ow_status ow_checkpoint_add_view(ow_checkpoint *checkpoint, const char *path, ow_view view, ow_file **file,
                                 ow_error *error) {
    if (!OW_GROW(checkpoint->views, checkpoint->view_capacity, checkpoint->view_count + 1))
        return ow_out_of_memory(error);
    OW_TRY(ow_file_view(path, view, file, error));
    checkpoint->views[checkpoint->view_count++] = *file;
    return OW_OK;
}

ow_status ow_checkpoint_add_tensor(ow_checkpoint *checkpoint, ow_stored_tensor tensor, ow_dtype dtype,
                                   ow_error *error) {
    static const char *const floats[] = {[OW_F32] = "F32", [OW_F16] = "F16", [OW_BF16] = "BF16"};
    tensor.name = ow_arena_format(&checkpoint->strings, "%s", tensor.name);
    tensor.type = dtype <= OW_BF16 ? floats[dtype] : ow_dtype_name(dtype);
    tensor.described = true;
    tensor.hidden = false;
    tensor.dtype = dtype;
    tensor.bytes = ow_row_bytes(dtype, tensor.dimensions > 0 ? tensor.shape[tensor.dimensions - 1] : 1);
    for (int i = 0; i < tensor.dimensions - 1; i++)
        tensor.bytes *= (uint64_t)tensor.shape[i];
    if (!tensor.name || !OW_GROW(checkpoint->tensors, checkpoint->tensor_capacity, checkpoint->tensor_count + 1))
        return ow_out_of_memory(error);
    checkpoint->tensors[checkpoint->tensor_count++] = tensor;
    checkpoint->unsettled++;
    return OW_OK;
}

void ow_checkpoint_hide(ow_checkpoint *checkpoint, const ow_stored_tensor *tensor) {
    checkpoint->tensors[tensor - checkpoint->tensors].hidden = true;
}

ow_status ow_checkpoint_add_file(ow_checkpoint *checkpoint, const char *path, json_t **metadata, ow_error *error) {
    ow_file *file;
    OW_TRY(ow_checkpoint_open_file(checkpoint, path, &file, error));
    json_t *header;
    uint64_t data_start;
    OW_TRY(read_header(file, &header, &data_start, error));
    ow_status status = add_entries(checkpoint, file, header, data_start, error);
    if (metadata)
        *metadata = json_incref(json_object_get(header, "__metadata__"));
    json_decref(header);
    return status == OW_OK ? ow_checkpoint_settle(checkpoint, error) : status;
}

static bool folder_has(const char *folder, const char *name) {
    char *path = ow_format("%s/%s", folder, name);
    bool found = path && ow_path_exists(path);
    ow_free(path);
    return found;
}

bool ow_checkpoint_exists(const char *folder) {
    return folder_has(folder, single_name) || folder_has(folder, index_name);
}

static ow_status add_shard(ow_checkpoint *checkpoint, const char *folder, const char *name, ow_error *error) {
    if (!name || strpbrk(name, "/\\"))
        return ow_refuse(error, "%s/%s: the shard '%s' is not a file in the model's own folder", folder, index_name,
                         name ? name : "(no name)");
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (strcmp(ow_path_name(ow_file_path(checkpoint->files[i])), name) == 0)
            return OW_OK;
    const char *path = ow_arena_format(&checkpoint->strings, "%s/%s", folder, name);
    if (path && !ow_path_exists(path))
        return ow_refuse(error, "%s is missing, though %s lists it; download it again", path, index_name);
    return path ? ow_checkpoint_add_file(checkpoint, path, NULL, error) : ow_out_of_memory(error);
}

ow_status ow_checkpoint_add_model(ow_checkpoint *checkpoint, const char *folder, ow_error *error) {
    if (folder_has(folder, single_name))
        return add_shard(checkpoint, folder, single_name, error);
    json_t *index, *shard;
    OW_TRY(ow_json_read_optional(folder, index_name, &index, error));
    if (!index && (folder_has(folder, "pytorch_model.bin") || folder_has(folder, "pytorch_model.bin.index.json")))
        return ow_refuse(error,
                         "%s holds its weights as a pickle (pytorch_model.bin), which can run code and is not "
                         "read; load it in transformers and call save_pretrained to get safetensors",
                         folder);
    if (!index)
        return ow_refuse(error, "%s has neither %s nor %s", folder, single_name, index_name);
    json_t *map = json_object_get(index, "weight_map");
    ow_status status =
        json_object_size(map) > 0 ? OW_OK : ow_refuse(error, "%s/%s has no weight_map", folder, index_name);
    const char *tensor;
    json_object_foreach(map, tensor, shard) {
        if (status == OW_OK)
            status = add_shard(checkpoint, folder, json_string_value(shard), error);
    }
    json_decref(index);
    return status;
}

void ow_checkpoint_close(ow_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->file_count; i++)
        ow_file_close(checkpoint->files[i]);
    for (size_t i = 0; i < checkpoint->view_count; i++)
        ow_file_close(checkpoint->views[i]);
    ow_free(checkpoint->files);
    ow_free(checkpoint->views);
    ow_free(checkpoint->tensors);
    ow_arena_free(&checkpoint->strings);
    *checkpoint = (ow_checkpoint){0};
}

const ow_stored_tensor *ow_checkpoint_find(const ow_checkpoint *checkpoint, const char *name) {
    if (checkpoint->tensor_count == 0)
        return NULL;
    return bsearch(&(ow_stored_tensor){name}, checkpoint->tensors, checkpoint->tensor_count - checkpoint->unsettled,
                   sizeof *checkpoint->tensors, compare_names);
}

ow_status ow_stored_dtype(const ow_stored_tensor *tensor, ow_dtype *dtype, ow_error *error) {
    static const char *const types[] = {[OW_F32] = "F32", [OW_F16] = "F16", [OW_BF16] = "BF16"};
    *dtype = tensor->dtype;
    if (tensor->described)
        return OW_OK;
    for (*dtype = OW_F32; *dtype <= OW_BF16; ++*dtype)
        if (strcmp(tensor->type, types[*dtype]) == 0)
            return OW_OK;
    return ow_refuse(error, "%s: %s is stored as %s; only F32, F16 and BF16 are read, so use the unquantized model",
                     ow_file_path(tensor->file), tensor->name, tensor->type);
}

// Offsets are left relative to the data's start.
static void write_entry(ow_text *header, const ow_stored_tensor *tensor) {
    ow_text_add(header, ",");
    ow_json_append_string(header, tensor->name, strlen(tensor->name));
    ow_text_addf(header, ":{\"dtype\":\"%s\",\"shape\":[", tensor->type);
    for (int i = 0; i < tensor->dimensions; i++)
        ow_text_addf(header, "%s%lld", i ? "," : "", (long long)tensor->shape[i]);
    const unsigned long long start = tensor->offset;
    ow_text_addf(header, "],\"data_offsets\":[%llu,%llu]}", start, start + tensor->bytes);
}

ow_status ow_safetensors_stage(const char *path, ow_stored_tensor *tensors, size_t count, const json_t *metadata,
                               ow_file **file, ow_error *error) {
    char described[1024];
    size_t described_length = json_dumpb(metadata, described, sizeof described, JSON_COMPACT);
    ow_text header = {.failed = described_length == 0 || described_length > sizeof described};
    uint64_t data_bytes = 0;
    ow_text_addf(&header, "________{\"__metadata__\":%.*s", header.failed ? 0 : (int)described_length, described);
    for (ow_stored_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        tensor->offset = data_bytes;
        data_bytes += tensor->bytes;
        write_entry(&header, tensor);
    }
    ow_text_addf(&header, "}%*s", (int)(ow_round_up(header.length + 1, OW_PAGE) - header.length - 1), "");
    *file = NULL;
    ow_status status = header.failed ? ow_out_of_memory(error) : ow_file_stage(path, file, error);
    if (status == OW_OK)
        status = ow_file_reserve(*file, header.length + data_bytes, error);
    if (status == OW_OK) {
        uint64_t length = header.length - LENGTH_BYTES;
        memcpy(header.data, &length, LENGTH_BYTES);
        status = ow_file_write(*file, 0, header.data, header.length, error);
    }
    for (size_t i = 0; i < count; i++) {
        tensors[i].file = *file;
        tensors[i].offset += header.length;
    }
    ow_text_free(&header);
    return status;
}
