// Cuts a data file into records. It parses no JSON, so that parsing can run in parallel.
#pragma once

#include "base/report.h"
#include "data/form/form.h"

#define OW_MAX_RECORD_BYTES ((size_t)64 << 20)
// On its way to tokens a record takes up to 96 times its size, so the largest takes three quarters of the room. The
// last quarter is for the records that the threads convert side by side.
#define OW_ROOM_PER_RECORD_BYTE 128

typedef struct ow_reader ow_reader;

ow_named_format ow_format_by_name(const char *path);

typedef struct {
    const ow_column_map *columns; // by which a table's header is found
    uint64_t room;                // the memory that reading and converting may take
    const ow_callbacks *report;
    const char *encoding;           // as for ow_text_source_open
    ow_named_format unnamed_format; // of a file whose name says nothing; JSON if this says nothing either
    const char *sheet;              // of a workbook; NULL for the one that has records
    bool is_held_out; // this and the next are as in a data set's options, and are for a folder of captioned images
    const char *held_out_path;
} ow_reader_options;

typedef enum {
    OW_RECORD_JSON,
    OW_RECORD_TYPED_ROW, // JSON in which each object has the keys of all its fellows, with null for those it lacks
    OW_RECORD_TEXT,      // UTF-8: a document, or its last part
    OW_RECORD_TEXT_PART, // the next record goes on with it
    OW_RECORD_GIVEN,     // JSON from a callback, whose number is no line
} ow_record_kind;

typedef struct {
    int64_t line; // that it starts on, or for Parquet and a workbook its row, from 1; 0 at the end of the file
    ow_record_kind kind;
} ow_record_start;

// `path` and `options` must last.
ow_status ow_reader_open(const char *path, const ow_reader_options *options, ow_reader **reader, ow_error *error);
void ow_reader_close(ow_reader *reader);
OW_RELEASE_AT(ow_reader_close, ow_reader *)
// Appends the next record to `text`.
ow_status ow_reader_next(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error);
// From 0 to 1; 0 for a pipe.
double ow_reader_share_done(const ow_reader *reader);
// The minimum room in which all that it has read so far could be read.
uint64_t ow_reader_minimum_room(const ow_reader *reader);
