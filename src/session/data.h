// A run's records, and the updates that they form. A task reads the datasets, and the rest is the same for all tasks.
#pragma once

#include "data/stream.h"
#include "distributed/cluster.h"
#include "engine/layout.h"
#include "options/options.h"

// A zeroed one is empty.
typedef struct {
    ow_dataset *dataset, *held_out; // the second is NULL if nothing is held out
    ow_stream *stream, *held_out_stream;
    bool shares_prefixes;
    bool by_first_rules; // the run was begun by release 0.1.0, and keeps its choice of files and of held-out records
} ow_data;

// Holds out what --eval-split asks for, unless the task has done so.
ow_status ow_data_split(ow_data *data, const ow_options *options, const ow_callbacks *report, ow_error *error);
// Forms the updates, and this rank's share of each.
ow_status ow_data_stream(ow_data *data, const ow_options *options, const ow_cluster *cluster,
                         const ow_callbacks *report, ow_error *error);
void ow_data_close(ow_data *data);

// --eval-every, or its default, for data that has a held-out part.
int64_t ow_held_out_period(const ow_options *options, const ow_data *data);
// What covers every update, held-out ones too.
ow_pack_bounds ow_data_bounds(const ow_data *data);
// Of the stream's mean update, if its records were in so many: with OW_STEP to train on it, and with OW_FORWARD to
// evaluate it. How long completions will be is not known, so an update that samples them counts as the largest.
ow_cost ow_usual_update_cost(const ow_layout *layout, const ow_stream *stream, int64_t updates, ow_phase last);
// For a plan without data: updates of such records, each of which is so many `sequences`.
ow_pack_bounds ow_assumed_bounds(const ow_options *options, int64_t sequences, int64_t context, int64_t targets);
// The most records and tokens in a rank's share of any update; without data, as `assumed` has them.
ow_stream_totals ow_data_largest_share(const ow_data *data, const ow_pack_bounds *assumed);
