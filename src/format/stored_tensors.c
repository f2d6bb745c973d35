// A model's list of tensors and files, whichever format they come from.
#include "format/safetensors.h"

#include <stdlib.h>

static const char *const float_types[] = {[OW_F32] = "F32", [OW_F16] = "F16", [OW_BF16] = "BF16"};

static int compare_names(const void *a, const void *b) {
    return strcmp(((const ow_stored_tensor *)a)->name, ((const ow_stored_tensor *)b)->name);
}

ow_status ow_weights_settle(ow_weights *weights, ow_error *error) {
    ow_stored_tensor *tensors = weights->tensors;
    size_t count = 0;
    for (size_t i = 0; i < weights->tensor_count; i++)
        if (!tensors[i].hidden)
            tensors[count++] = tensors[i];
    weights->tensor_count = count;
    weights->unsettled = 0;
    if (count == 0)
        return OW_OK;
    tensors = ow_realloc(tensors, count, sizeof *tensors);
    if (!tensors)
        return ow_out_of_memory(error);
    weights->tensors = tensors;
    weights->tensor_capacity = count;
    qsort(tensors, count, sizeof *tensors, compare_names);
    for (const ow_stored_tensor *t = tensors; t + 1 < tensors + count; t++) {
        if (compare_names(t, t + 1) != 0)
            continue;
        if (t[0].file == t[1].file)
            return ow_refuse(error, "%s is damaged: it holds %s twice; download it again", ow_file_path(t->file),
                             t->name);
        return ow_refuse(error, "%s is in both %s and %s", t->name, ow_file_path(t[0].file), ow_file_path(t[1].file));
    }
    return OW_OK;
}

ow_status ow_weights_open_file(ow_weights *weights, const char *path, ow_file **file, ow_error *error) {
    if (!OW_GROW(weights->files, weights->file_capacity, weights->file_count + 1))
        return ow_out_of_memory(error);
    OW_TRY(ow_file_open(path, file, error));
    weights->files[weights->file_count++] = *file;
    return OW_OK;
}

ow_status ow_weights_add_view(ow_weights *weights, const char *path, ow_view view, ow_file **file, ow_error *error) {
    if (!OW_GROW(weights->views, weights->view_capacity, weights->view_count + 1))
        return ow_out_of_memory(error);
    OW_TRY(ow_file_view(path, view, file, error));
    weights->views[weights->view_count++] = (ow_owned_view){*file, view.context};
    return OW_OK;
}

ow_status ow_weights_add_tensor(ow_weights *weights, ow_stored_tensor tensor, ow_dtype dtype, ow_error *error) {
    tensor.type = dtype <= OW_BF16 ? float_types[dtype] : ow_dtype_name(dtype);
    tensor.described = true;
    tensor.hidden = false;
    tensor.dtype = dtype;
    tensor.bytes = ow_row_bytes(dtype, tensor.dimensions > 0 ? tensor.shape[tensor.dimensions - 1] : 1);
    for (int i = 0; i < tensor.dimensions - 1; i++)
        tensor.bytes *= (uint64_t)tensor.shape[i];
    return ow_weights_add_as_stored(weights, tensor, error);
}

ow_status ow_weights_add_as_stored(ow_weights *weights, ow_stored_tensor tensor, ow_error *error) {
    tensor.name = ow_arena_format(&weights->strings, "%s", tensor.name);
    if (!tensor.name || !OW_GROW(weights->tensors, weights->tensor_capacity, weights->tensor_count + 1))
        return ow_out_of_memory(error);
    weights->tensors[weights->tensor_count++] = tensor;
    weights->unsettled++;
    return OW_OK;
}

void ow_weights_hide(ow_weights *weights, const ow_stored_tensor *tensor) {
    weights->tensors[tensor - weights->tensors].hidden = true;
}

void ow_weights_close(ow_weights *weights) {
    for (size_t i = 0; i < weights->file_count; i++)
        ow_file_close(weights->files[i]);
    for (size_t i = 0; i < weights->view_count; i++) {
        ow_file_close(weights->views[i].file);
        if (weights->views[i].release)
            weights->views[i].release(weights->views[i].context);
    }
    ow_free(weights->files);
    ow_free(weights->views);
    ow_free(weights->tensors);
    ow_arena_free(&weights->strings);
    *weights = (ow_weights){0};
}

const ow_stored_tensor *ow_weights_find(const ow_weights *weights, const char *name) {
    if (weights->tensor_count == 0)
        return NULL;
    return bsearch(&(ow_stored_tensor){name}, weights->tensors, weights->tensor_count - weights->unsettled,
                   sizeof *weights->tensors, compare_names);
}

ow_status ow_stored_dtype(const ow_stored_tensor *tensor, ow_dtype *dtype, ow_error *error) {
    *dtype = tensor->dtype;
    if (tensor->described)
        return OW_OK;
    for (*dtype = OW_F32; *dtype <= OW_BF16; ++*dtype)
        if (strcmp(tensor->type, float_types[*dtype]) == 0)
            return OW_OK;
    return ow_refuse(error,
                     "%s: %s is stored as %s, without the scales of a known quantization; use the unquantized model",
                     ow_file_path(tensor->file), tensor->name, tensor->type);
}
