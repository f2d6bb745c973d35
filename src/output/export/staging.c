#include "output/export/staging.h"

static ow_status make_room(ow_staging *staging, const char *path, ow_error *error) {
    if (!path || !OW_GROW(staging->files, staging->capacity, staging->count + 1))
        return ow_out_of_memory(error);
    return OW_OK;
}

ow_status ow_stage_file(ow_staging *staging, const char *path, ow_file **file, ow_error *error) {
    OW_TRY(make_room(staging, path, error));
    OW_TRY(ow_file_stage(path, file, error));
    staging->files[staging->count++] = *file;
    return OW_OK;
}

ow_status ow_stage_text(ow_staging *staging, const char *path, const char *text, ow_error *error) {
    ow_file *file;
    OW_TRY(ow_stage_file(staging, path, &file, error));
    return ow_file_append(file, text, strlen(text), error);
}

ow_status ow_stage_json(ow_staging *staging, const char *path, const json_t *value, ow_error *error) {
    ow_file *file;
    OW_TRY(ow_stage_file(staging, path, &file, error));
    return ow_json_write(file, value, error);
}

ow_status ow_stage_copy(ow_staging *staging, const char *path, const char *source, ow_error *error) {
    char buffer[32 << 10];
    OW_SCOPED(ow_file_close_at) ow_file *from = NULL;
    ow_file *to;
    OW_TRY(ow_stage_file(staging, path, &to, error));
    OW_TRY(ow_file_open(source, &from, error));
    for (size_t got = 1; got > 0;) {
        OW_TRY(ow_file_read_next(from, buffer, sizeof buffer, &got, error));
        OW_TRY(ow_file_append(to, buffer, got, error));
    }
    return OW_OK;
}

ow_status ow_stage_tensors(ow_staging *staging, const char *path, ow_stored_tensor *tensors, size_t count, json_t *more,
                           ow_error *error) {
    OW_TRY(make_room(staging, path, error));
    json_auto_t *metadata = json_pack("{ss}", "format", "pt");
    if (more && json_object_update(metadata, more) != 0)
        return ow_out_of_memory(error);
    ow_file *file = NULL;
    const ow_status status =
        metadata ? ow_safetensors_stage(path, tensors, count, metadata, &file, error) : ow_out_of_memory(error);
    if (file)
        staging->files[staging->count++] = file;
    return status;
}

ow_status ow_staging_commit(const ow_staging *staging, ow_error *error) {
    for (size_t i = 0; i < staging->count; i++)
        OW_TRY(ow_file_commit(staging->files[i], error));
    return OW_OK;
}

void ow_staging_close(ow_staging *staging) {
    for (size_t i = 0; i < staging->count; i++)
        ow_file_close(staging->files[i]);
    ow_free(staging->files);
    *staging = (ow_staging){0};
}
