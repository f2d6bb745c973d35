// The output folder: which files are ours to replace, and the metrics.
//
// A run lists the files that it will write in oneway-run.json: {"version": 1, "files": [names]}. No other file is ever
// replaced or removed.
#pragma once

#include "train/session.h"

// Refuses a folder that is an input, that cannot take the result, that holds a run and may not be overwritten, or in
// which a file of the user's is in the way. Touches nothing.
ow_status ow_output_check(const ow_session *session, ow_error *error);

// Makes the folder and starts the metrics. An earlier run's other files stay, and are listed with this run's.
ow_status ow_output_begin(const ow_session *session, ow_file **metrics, ow_error *error);
// After the save: removes the earlier run's files that it did not replace.
ow_status ow_output_finish(const ow_session *session, ow_error *error);
// Of the weights that a run has left in the folder; 0 if there are none.
uint64_t ow_output_fingerprint(const ow_session *session);
// A skipped update, whose loss or gradient was not finite, gets a line without those two.
ow_status ow_output_metrics(ow_file *file, const ow_metrics *metrics, bool skipped, ow_error *error);
