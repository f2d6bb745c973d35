// Safetensors files: finding tensors in one or in a model's shards, and writing new ones.
#pragma once

#include "base/memory.h"
#include "format/json.h"
#include "os/file.h"
#include "tensor/dtype.h"

enum { OW_MAX_DIMENSIONS = 8 };

typedef struct {
    const char *name;
    const char *type; // as the file spells it: "BF16"
    int dimensions;
    int64_t shape[OW_MAX_DIMENSIONS];
    ow_file *file;
    uint64_t offset, bytes; // from the start of the file
    bool described;         // by ow_weights_add_tensor, and so with rows of `dtype`
    bool hidden;            // it goes at the next ow_weights_settle
    ow_dtype dtype;
} ow_stored_tensor;

typedef struct {
    ow_file *file;
    void *context;
    void (*release)(void *context); // called at the end, if whoever added the view has set it
} ow_owned_view;

// A zeroed one is empty.
typedef struct {
    ow_file **files;           // the real ones
    ow_stored_tensor *tensors; // sorted by name
    size_t file_count, file_capacity, tensor_count, tensor_capacity;
    size_t unsettled; // so many of the last tensors are not yet in order
    ow_owned_view *views;
    size_t view_count, view_capacity;
    ow_arena strings; // and whatever else must last as long, such as a view's context
} ow_weights;

// Adds one file's tensors, having checked its header against its size. `metadata`, unless NULL, gets a new reference to
// the header's metadata, or NULL.
ow_status ow_weights_add_file(ow_weights *weights, const char *path, json_t **metadata, ow_error *error);
// True if the folder has model.safetensors or an index of shards.
bool ow_weights_exists(const char *folder);
ow_status ow_weights_add_model(ow_weights *weights, const char *folder, ow_error *error);
void ow_weights_close(ow_weights *weights);
// Makes the files that an index names, at least one, the keys of the object `shards`. None leads out of the folder.
ow_status ow_read_shard_names(const char *folder, const char *index_name, json_t *shards, ow_error *error);

// For readers of other formats. They open files and views, which `weights` then owns, add the tensors that lie in
// them, hide those that these replace, and settle. Until then a search finds the hidden and not the added.
ow_status ow_weights_open_file(ow_weights *weights, const char *path, ow_file **file, ow_error *error);
ow_status ow_weights_add_view(ow_weights *weights, const char *path, ow_view view, ow_file **file, ow_error *error);
// Takes the tensor's name (a copy), shape, file and offset; its last dimension is a row of `dtype`. The caller has
// checked that the file holds it. Tensors may move in memory.
ow_status ow_weights_add_tensor(ow_weights *weights, ow_stored_tensor tensor, ow_dtype dtype, ow_error *error);
// The same for one whose type and bytes are set too, and need be no dtype's.
ow_status ow_weights_add_as_stored(ow_weights *weights, ow_stored_tensor tensor, ow_error *error);
void ow_weights_hide(ow_weights *weights, const ow_stored_tensor *tensor);
// As ow_weights_add_file, for one of many. The caller releases `metadata` even if this fails.
ow_status ow_weights_add_unsettled(ow_weights *weights, const char *path, json_t **metadata, ow_error *error);
// Refuses a name that is there twice.
ow_status ow_weights_settle(ow_weights *weights, ow_error *error);

const ow_stored_tensor *ow_weights_find(const ow_weights *weights, const char *name);
// Refuses a safetensors type other than F32, F16 and BF16.
ow_status ow_stored_dtype(const ow_stored_tensor *tensor, ow_dtype *dtype, ow_error *error);

// Stages a file with the header for these tensors, whose name, type, shape and bytes are set, and sets their file and
// offset. The caller writes their data and commits. `metadata` is an object of strings.
ow_status ow_safetensors_stage(const char *path, ow_stored_tensor *tensors, size_t count, const json_t *metadata,
                               ow_file **file, ow_error *error);
