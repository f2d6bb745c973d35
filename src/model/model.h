// A model folder, opened: its family's forward graph, with each weight bound to its place in a file.
#pragma once

#include "base/report.h"
#include "format/safetensors.h"
#include "graph/graph.h"

enum { OW_MAX_STOP_TOKENS = 16 };

typedef struct {
    const char *folder, *family;
    json_t *config; // config.json, whole
    ow_graph graph;
    ow_checkpoint checkpoint;
    int32_t vocabulary, max_positions;
    int32_t stop_tokens[OW_MAX_STOP_TOKENS]; // every end-of-sequence id that its configs name
    int stop_token_count;
    uint64_t parameters, stored_bytes; // by the config
} ow_model;

// Reads the config alone: weights get the dtype that it names, and no source. `folder` must outlast the model, which
// must be closed whatever this returns.
ow_status ow_model_open(const char *folder, const ow_callbacks *report, ow_model *model, ow_error *error);
// Finds every weight in the folder's files.
ow_status ow_model_bind(ow_model *model, const ow_callbacks *report, ow_error *error);
void ow_model_close(ow_model *model);

// NULL, or why this model's records of up to `length` tokens cannot share a prefix.
const char *ow_model_obstacle_to_sharing(const ow_model *model, int32_t length);

// The source of a tensor that must have this shape; `rows` is 0 for a vector.
ow_status ow_source_of(const ow_stored_tensor *tensor, int64_t rows, int64_t cols, ow_source *source, ow_error *error);
// The weight that a stored tensor holds, or 0. The head of a tied model holds the embedding.
ow_id ow_model_weight_of(const ow_model *model, const ow_stored_tensor *tensor);
