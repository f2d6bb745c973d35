// The text of a file or pipe as UTF-8, however it is packed and encoded.
//
// A byte order mark, or zeros among the first bytes, mean UTF-16 or UTF-32. Otherwise the text around the first byte
// that is not ASCII decides, once for the file, between UTF-8 and Windows-1252.
#pragma once

#include "base/unpacker.h"

typedef struct ow_source ow_source;

// `window_limit` is as for ow_unpacker_open.
ow_status ow_source_open(const char *path, uint64_t window_limit, ow_source **source, ow_error *error);
void ow_source_close(ow_source *source);
// Whether the unpacked bytes start so. Only before the first ow_source_next.
bool ow_source_starts_with(const ow_source *source, const char *signature, size_t length);
// The next piece, which lasts until the next call. *length is 0 at the end. A leading byte order mark is left out, and
// the first piece covers at least 32 KiB of the file, if it has that much.
// Text that is not well formed is handed on as bytes that are not UTF-8, for a parser to find on its line.
ow_status ow_source_next(ow_source *source, const char **text, size_t *length, ow_error *error);
// True once the text has been taken for Windows-1252, which is a guess.
bool ow_source_is_windows_1252(const ow_source *source);
const ow_unpacker *ow_source_bytes(const ow_source *source);
