// Whole training runs through the public interface, and the folders that they leave.
#pragma once

#include "base/text.h"
#include "support/folders.h"

typedef struct {
    const char *model, *data, *output;
    const char *words;                    // options, as for test_set_options
    void (*after_update)(int64_t update); // or NULL
    int64_t stop_after;                   // if not 0, it is interrupted once this update has ended
    int64_t first_update, last_update;    // that the latest run reported; 0 if none
    char said[8192];                      // its messages, as far as they fit
} training;

// On one thread of the CPU, in f32, unless the words say otherwise; `more_words` win. The message of a failure is in
// test_error. It asserts nothing and keeps no memory, so it may run while faults are injected.
ow_status training_run(training *t, const char *more_words);
// The lines of the folder's metrics.jsonl, without what depends on the machine and the schedule, for ow_free.
char *training_history(const char *folder);
