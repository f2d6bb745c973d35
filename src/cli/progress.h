// What a line of progress says, and how it is fitted to a width. Nothing here prints.
#pragma once

#include "oneway.h"

enum { PROGRESS_FIELDS = 4, PROGRESS_LINE_BYTES = 320 };

// All of it is ASCII. An empty title means that there is nothing to show.
typedef struct {
    char title[96];
    double fraction;                  // negative if unknown
    char fields[PROGRESS_FIELDS][40]; // empty ones are skipped; the last are the first to go where room is short
} progress;

// Sums over the updates so far, in which older ones count for less. Starts zeroed.
typedef struct {
    double updates, tokens, seconds;
} progress_pace;

progress progress_of_update(const ow_metrics *metrics, progress_pace *pace);
// `rate` is in units per second, or 0 if unknown.
progress progress_of_task(const char *task, uint64_t done, uint64_t total, double rate);

// At most `columns` wide, with a bar where that fits. With 0 columns: every field, and no bar.
void progress_render(const progress *state, int columns, char line[PROGRESS_LINE_BYTES]);
