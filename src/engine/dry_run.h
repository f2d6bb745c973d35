// Counts a schedule's work, by running it on a dry device.
#pragma once

#include "engine/engine.h"

typedef struct {
    ow_tally update; // of the size that was asked for, in records of one length; its rows choose experts evenly
    ow_tally token;  // one pass of decoding, with a row for each sequence and the cache half full; zeros if none
} ow_dry_run;

// `size` lies within the job's bounds.
ow_status ow_layout_dry_run(const ow_layout *layout, const ow_pack_bounds *size, const ow_callbacks *report,
                            ow_dry_run *counts, ow_error *error);
// The same, with an engine that is open, and on the first packs of the largest update.
ow_status ow_dry_run_on(ow_engine *engine, int32_t most_packs, ow_dry_run *counts, ow_error *error);
