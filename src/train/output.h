// The output folder: what may be written there, the metrics, and the trained weights.
#pragma once

#include "train/session.h"

#define OW_METRICS_FILE "metrics.jsonl"

// Refuses a folder that is an input, or that holds a run and may not be overwritten. Touches nothing.
ow_status ow_output_check(const ow_session *session, ow_error *error);

// Makes the folder and an empty metrics file.
ow_status ow_output_begin(const ow_session *session, ow_file **metrics, ow_error *error);
// A skipped update, whose loss or gradient was not finite, gets a line without those two.
ow_status ow_output_metrics(ow_file *file, const ow_metrics *metrics, bool skipped, ow_error *error);

// The adapter, or the whole model. Files appear only when all are written.
ow_status ow_output_save(ow_session *session, ow_error *error);
