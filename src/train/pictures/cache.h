// What the encoders made of a picture or a caption, kept in the scratch folder under a hash of all that went into it.
//
// An entry is pictures/HASH.rows: the 8 bytes "OWROWS" 1 0, of which the 1 is the format's version; its rows and
// columns, as 32-bit numbers; and the rows, in f32. All are little-endian.
#pragma once

#include "base/error.h"
#include "base/sha256.h"

#include <stdbool.h>

typedef struct {
    char key[OW_SHA256_DIGITS + 1];
    int32_t rows, cols;
} ow_cached;

// For ow_free; it is made if it is missing. `scratch` is as for ow_scratch_folder.
ow_status ow_cache_folder(const char *scratch, char **folder, ow_error *error);
// False too for an entry that is damaged, or of another version.
bool ow_cache_has(const char *folder, const ow_cached *entry);
ow_status ow_cache_put(const char *folder, const ow_cached *entry, const float *rows, ow_error *error);
ow_status ow_cache_get(const char *folder, const ow_cached *entry, float *rows, ow_error *error);
