#include "train/pictures/cache.h"

#include "base/file.h"
#include "base/path.h"

#include <string.h>

typedef struct {
    char magic[8];
    int32_t rows, cols;
} header;

static header header_of(const ow_cached *entry) {
    return (header){"OWROWS\1", entry->rows, entry->cols};
}

static size_t bytes_of(const ow_cached *entry) {
    return (size_t)entry->rows * (size_t)entry->cols * sizeof(float);
}

ow_status ow_cache_folder(const char *scratch, char **folder, ow_error *error) {
    char *parent;
    OW_TRY(ow_scratch_folder(scratch, &parent, error));
    *folder = ow_format("%s/pictures", parent);
    ow_free(parent);
    return *folder ? ow_folder_make(*folder, error) : ow_out_of_memory(error);
}

static ow_status open_with(ow_status (*open)(const char *, ow_file **, ow_error *), const char *folder,
                           const ow_cached *entry, ow_file **file, ow_error *error) {
    char *path = ow_format("%s/%s.rows", folder, entry->key);
    *file = NULL;
    const ow_status status = path ? open(path, file, error) : ow_out_of_memory(error);
    ow_free(path);
    return status;
}

// `rows` may be NULL.
static ow_status read_entry(const char *folder, const ow_cached *entry, float *rows, ow_error *error) {
    const header wanted = header_of(entry);
    header found;
    ow_file *file;
    ow_status status = open_with(ow_file_open, folder, entry, &file, error);
    if (status == OW_OK)
        status = ow_file_read(file, 0, &found, sizeof found, error);
    if (status == OW_OK &&
        (memcmp(&found, &wanted, sizeof found) != 0 || ow_file_size(file) != sizeof found + bytes_of(entry)))
        status = ow_fail(error, "%s is damaged", ow_file_path(file));
    if (status == OW_OK && rows)
        status = ow_file_read(file, sizeof found, rows, bytes_of(entry), error);
    ow_file_close(file);
    return status;
}

bool ow_cache_has(const char *folder, const ow_cached *entry) {
    ow_error ignored;
    return read_entry(folder, entry, NULL, &ignored) == OW_OK;
}

ow_status ow_cache_get(const char *folder, const ow_cached *entry, float *rows, ow_error *error) {
    if (read_entry(folder, entry, rows, error) == OW_OK)
        return OW_OK;
    return ow_fail(error, "%s; the same command with --resume makes that file again", error->message);
}

ow_status ow_cache_put(const char *folder, const ow_cached *entry, const float *rows, ow_error *error) {
    const header first = header_of(entry);
    ow_file *file;
    ow_status status = open_with(ow_file_stage, folder, entry, &file, error);
    if (status == OW_OK)
        status = ow_file_write(file, 0, &first, sizeof first, error);
    if (status == OW_OK)
        status = ow_file_write(file, sizeof first, rows, bytes_of(entry), error);
    if (status == OW_OK)
        status = ow_file_commit(file, error);
    ow_file_close(file);
    return status;
}
