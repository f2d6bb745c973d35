// A metadata.jsonl or metadata.csv: a row for each image, with its caption and its mask.
#pragma once

#include "base/memory.h"
#include "base/report.h"

typedef struct {
    const char *image, *mask; // file names as it has them, until the next row; the second may be NULL
    const char *caption;      // or NULL
    const char *mask_column;
    const char *conversation_column; // one that holds a question, an answer or messages; or NULL
} ow_metadata_row;

typedef struct {
    ow_status (*take)(void *context, const ow_metadata_row *row);
    void *context;
    ow_arena *captions;
} ow_metadata_sink;

// A refusal in `error`, the sink's too, gets the row's place before it.
ow_status ow_read_metadata(const char *path, const char *encoding, const ow_metadata_sink *sink,
                           const ow_callbacks *report, ow_error *error);
