// Files that take their names only when all of them are written, so that a failure or Ctrl-C leaves none.
#pragma once

#include "format/safetensors.h"

// A zeroed one is empty. It owns the files.
typedef struct {
    ow_file **files; // in the order in which they are committed
    size_t count, capacity;
} ow_staging;

// For each, a `path` of NULL means that there was no memory for it.
ow_status ow_stage_file(ow_staging *staging, const char *path, ow_file **file, ow_error *error);
ow_status ow_stage_text(ow_staging *staging, const char *path, const char *text, ow_error *error);
ow_status ow_stage_json(ow_staging *staging, const char *path, const json_t *value, ow_error *error);
ow_status ow_stage_copy(ow_staging *staging, const char *path, const char *source, ow_error *error);
// As ow_safetensors_stage, with the metadata that transformers looks for, and `more` unless that is NULL.
ow_status ow_stage_tensors(ow_staging *staging, const char *path, ow_stored_tensor *tensors, size_t count, json_t *more,
                           ow_error *error);

ow_status ow_staging_commit(const ow_staging *staging, ow_error *error);
void ow_staging_close(ow_staging *staging);
