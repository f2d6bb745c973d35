// The result of training, which is written by the code that exports.
#pragma once

#include "output/export/exporter.h"
#include "session/session.h"

typedef struct {
    ow_session *session;
    ow_pretrained *pretrained;
    json_t *companions;    // the files that go beside the weights, for json_decref: see export/companions.h
    const int64_t *update; // while the run trains: the last that changed the weights
} ow_result;

// One that writes to `output`. It takes trained weights from the session's engine, if that is open.
ow_exporter ow_exporter_of(const ow_result *result, const char *output, ow_error *error);

// Refuses a --type that cannot be saved, and settles the files that go beside the weights. Call it before planning.
ow_status ow_prepare_saving(ow_result *result, ow_error *error);
// About what the result takes on disk: with a model in its source's dtypes and an adapter in f32; and at most.
uint64_t ow_saved_bytes(const ow_result *result);
uint64_t ow_most_saved_bytes(const ow_result *result);
// A new array of the result's file names, as far as the model's files are known yet; NULL if memory ran out.
json_t *ow_saved_names(const ow_result *result);
// The adapter, or the whole model, into the output folder. Files appear only when all are written.
ow_status ow_save(const ow_result *result, const char *folder, const ow_callbacks *report, ow_error *error);
