// Writing trained weights in the forms that PEFT and transformers load, a piece at a time.
#pragma once

#include "train/session.h"

// Files that are written but not yet in place. The caller commits and closes them.
typedef struct {
    const char *folder;
    ow_file **files;
    size_t count, capacity;
    ow_arena arena;
} ow_staging;

// About what the result takes on disk.
uint64_t ow_saved_bytes(const ow_session *session);
ow_status ow_stage_result(ow_session *session, ow_staging *staging, ow_error *error);
