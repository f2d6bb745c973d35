// How long a planned run would take, and what would shorten it.
#pragma once

#include "engine/dry_run.h"
#include "task/task.h"

typedef struct {
    ow_rates rates;
    double f32_flops_per_second;            // 0 unless samples need it
    ow_pack_bounds largest;                 // update. The layout's bounds cover samples too, and so may be larger
    ow_cost cost;                           // of that update
    ow_dry_run counts;                      // zeros but on a dry device
    double update_seconds, compute_seconds; // of the largest update
    double waiting;                         // the share of a usual update in which compute waits for transfers
    double sampling_seconds;                // of taking the samples once
    // Of the whole run. Without data, the first is that of one update's tokens.
    double training_seconds, evaluation_seconds, sample_seconds;
} ow_forecast;

static inline double ow_run_seconds(const ow_forecast *f) {
    return f->training_seconds + f->evaluation_seconds + f->sample_seconds;
}

// How often evaluations or samples are taken: before the first update, every `period` unless that is 0, and at the end.
double ow_occasions(int64_t updates, int64_t period);
// The same for the samples of a run that takes any.
double ow_sample_occasions(const ow_task *task, int64_t updates);
// Measures the disk and the bus, into `rates`.
ow_status ow_measure_transfers(const ow_session *session, ow_rates *rates, ow_error *error);
// For the task's run, or a variant of it: in this layout and precision, with updates that are `growth` times as large.
// The forecast must have `largest` and the rates of transfers already. It measures that of arithmetic if it is 0.
ow_status ow_forecast_run(const ow_task *task, const ow_layout *layout, ow_precision precision, int64_t growth,
                          ow_forecast *forecast, ow_error *error);

// pace.c. An update reads the same weights however many tokens it has, so from some size on the disk keeps up
// with compute. This is that size for a fast SSD, under the run's caps.
typedef struct {
    bool applies;   // weights stream from the disk, once for all of an update's tokens
    int64_t tokens; // 0 if memory holds too few at a time
} ow_pace;

ow_status ow_find_pace(const ow_task *task, const ow_forecast *forecast, ow_pace *pace, ow_error *error);
void ow_explain_pace(ow_pace pace, ow_text *text);

// advice.c. If the run would take a day or more, or would wait for transfers, this plans it again with other options,
// and appends the few that shorten it most.
ow_status ow_advise(const ow_task *task, const ow_forecast *forecast, ow_text *text, ow_error *error);
