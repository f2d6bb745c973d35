// Cuts a data file into records, each as JSON text. It parses nothing, so that parsing can run in parallel.
// Another file format is another function behind ow_reader_next.
#pragma once

#include "base/text.h"
#include "data/source.h"

#define OW_CR_ADVICE "its lines end in CR alone; save the file with LF or CRLF line ends"
#define OW_MAX_RECORD_BYTES ((size_t)64 << 20)

typedef struct ow_reader ow_reader;

// JSONL or a JSON array, told apart by content. A record of more than `limit` bytes is refused. `path` must last.
ow_status ow_reader_open(const char *path, size_t limit, ow_reader **reader, ow_error *error);
void ow_reader_close(ow_reader *reader);
// Appends the next record to `text`. *line is the line that it starts on, from 1, or 0 at the end of the file.
ow_status ow_reader_next(ow_reader *reader, ow_text *text, int64_t *line, ow_error *error);
const ow_source *ow_reader_source(const ow_reader *reader);
