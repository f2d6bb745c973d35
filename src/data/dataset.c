#include "data/dataset.h"

#include "base/memory.h"
#include "data/loader.h"

struct ow_dataset {
    char *path;
    ow_record_store store;
    ow_markers markers;
    uint64_t least_memory;
};

ow_status ow_dataset_open(const ow_dataset_options *options, const ow_callbacks *report, ow_dataset **dataset,
                          ow_error *error) {
    *dataset = NULL;
    if (options->max_length < 2)
        return ow_refuse(error, "--max-length must be at least 2: a token, and a target to follow it");
    ow_dataset *opened = ow_alloc(1, sizeof *opened);
    if (!opened)
        return ow_out_of_memory(error);
    opened->path = ow_strdup(options->path);
    ow_status status =
        opened->path ? ow_load_records(options, report, &opened->store, &opened->markers, &opened->least_memory, error)
                     : ow_out_of_memory(error);
    if (status == OW_OK)
        *dataset = opened;
    else
        ow_dataset_close(opened);
    return status;
}

void ow_dataset_close(ow_dataset *dataset) {
    if (!dataset)
        return;
    ow_record_store_free(&dataset->store);
    ow_markers_free(&dataset->markers);
    ow_free(dataset->path);
    ow_free(dataset);
}

uint64_t ow_dataset_least_memory(const ow_dataset *dataset) {
    return dataset->least_memory;
}

uint64_t ow_dataset_fingerprint(const ow_dataset *dataset) {
    return dataset->store.fingerprint;
}

const ow_marker *ow_dataset_markers(const ow_dataset *dataset, size_t *count) {
    *count = dataset->markers.count;
    return dataset->markers.items;
}

int32_t ow_dataset_count(const ow_dataset *dataset) {
    return (int32_t)dataset->store.count;
}

ow_record_size ow_dataset_size_of(const ow_dataset *dataset, int32_t record) {
    return dataset->store.entries[record].size;
}

ow_status ow_dataset_read(ow_dataset *dataset, int32_t record, int32_t *ids, int32_t *labels, ow_error *error) {
    return ow_record_store_read(&dataset->store, record, ids, labels, error);
}

void ow_dataset_describe(ow_dataset *dataset, int32_t record, ow_text *text) {
    int64_t line;
    ow_error ignored;
    if (ow_record_store_line(&dataset->store, record, &line, &ignored) == OW_OK)
        ow_text_addf(text, "%s:%lld", dataset->path, (long long)line);
    else
        ow_text_addf(text, "record %d of %s", record + 1, dataset->path);
}
