// The text of a file or pipe as UTF-8, whatever it is encoded in. Decompression belongs here.
#pragma once

#include "base/error.h"

typedef struct ow_source ow_source;

// A file that is compressed or binary, by its first bytes, is refused with the name of its format.
ow_status ow_source_open(const char *path, ow_source **source, ow_error *error);
void ow_source_close(ow_source *source);
// The next piece, which lasts until the next call. *length is 0 at the end. A leading byte order mark is left out.
// Text that is not well formed is handed on as bytes that are not UTF-8, for the parser to find on its line.
ow_status ow_source_next(ow_source *source, const char **text, size_t *length, ow_error *error);
// How many of the file's bytes have been read, and how many it has: 0 for a pipe.
void ow_source_progress(const ow_source *source, uint64_t *done, uint64_t *total);
