// The stream of updates: which records form each one, and how they are packed.
#pragma once

#include "base/pack.h"
#include "data/dataset.h"

typedef struct ow_stream ow_stream;

typedef struct {
    int64_t epochs, steps;            // `steps` wins unless it is 0
    int64_t batch_size, batch_tokens; // `batch_tokens` wins unless it is 0
    int64_t pack_tokens;
    bool shuffle, share_prefixes;
    uint64_t seed;
} ow_stream_options;

// It points into the stream, and lasts until the stream's next call.
typedef struct {
    int32_t pack_count, record_count;
    const ow_pack *packs;
    const int32_t *records; // indices in the data, in the update's order
    int64_t tokens, target_tokens, computed_tokens;
} ow_update;

// Goes once through all the run's updates to find their exact bounds, and allocates and touches all that it will need.
ow_status ow_stream_open(ow_dataset *dataset, const ow_stream_options *options, const ow_callbacks *report,
                         ow_stream **stream, ow_error *error);
void ow_stream_close(ow_stream *stream);

int64_t ow_stream_update_count(const ow_stream *stream);
const ow_pack_bounds *ow_stream_bounds(const ow_stream *stream);
// Sums over the whole run.
typedef struct {
    int64_t records, packs, tokens, target_tokens, computed_tokens;
} ow_stream_totals;
const ow_stream_totals *ow_stream_totals_of(const ow_stream *stream);

// Reads and packs update `index`, from 0. It depends on the data, the options and the index alone, is cheapest when
// called in order, and allocates nothing.
ow_status ow_stream_get(ow_stream *stream, int64_t index, ow_update *update, ow_error *error);
