// What the readers of all formats share. Each format has a function that takes over a reader by setting `next`.
#pragma once

#include "base/slice.h"
#include "data/reader/reader.h"
#include "data/reader/text_source.h"
#include "data/reader/workbook.h"

// Their libraries take most of the room, so a row of Parquet or of a workbook may be only this part of what another
// record may.
enum { OW_LIBRARY_RECORD_DIVISOR = 4 };

struct ow_reader {
    const char *path;
    const ow_reader_options *options;
    size_t limit; // on a record's bytes
    size_t largest;

    ow_status (*next)(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error);
    void *format; // the format's own state, or NULL
    void (*free_format)(void *format);

    // For the formats that are text:
    ow_text_source *source;
    const char *at, *end;      // what is left of the source's current piece
    int64_t line;              // of `at`
    bool in_array, in_wrapper; // of JSON: inside the list of records, and inside an object around that

    // For those that are not:
    double share_done;
    uint64_t library_room;
};

// ---- reader.c ----

// Afterwards at == end only at the end of the file.
ow_status ow_reader_refill(ow_reader *reader, ow_error *error);
ow_status ow_reader_refuse_size(const ow_reader *reader, int64_t line, ow_error *error);
// Moves on by some bytes of the piece, and counts their lines.
void ow_reader_pass(ow_reader *reader, size_t bytes);

// ---- One for each format. Those for text start with the first piece read. ----

ow_status ow_read_as_json(ow_reader *reader);
ow_status ow_read_as_text(ow_reader *reader, ow_error *error);
// `usual` is the delimiter that the name suggests.
ow_status ow_read_as_table(ow_reader *reader, char usual, ow_error *error);
ow_status ow_read_as_parquet(ow_reader *reader, ow_error *error);
ow_status ow_read_as_workbook(ow_reader *reader, ow_error *error);
// The sheet that the workbook has entered. It takes over the workbook, and clears the pointer.
ow_status ow_read_as_sheet(ow_reader *reader, ow_workbook **workbook, size_t titles, ow_error *error);

ow_status ow_read_as_captions(ow_reader *reader, ow_error *error);
ow_status ow_read_from_callback(ow_reader *reader);

typedef struct {
    char delimiter;
    bool trims;    // a space follows each delimiter
    size_t titles; // rows above the header that are not empty
    size_t names;  // cells of the header that are not empty; 0 if there is no row
    bool fits;     // they are those of a form of record
} ow_table_layout;

// Set `best`, and the delimiter of `next`; zero the rest.
typedef struct {
    ow_table_layout *best, next;
    size_t widest_above;
    bool ended; // no later row can be the header
} ow_header_search;

// For a table's first rows, in order: improves the best, if this one does better as the header.
ow_status ow_try_as_header(const ow_table_row *row, const ow_column_map *columns, ow_header_search *search,
                           ow_error *error);
// From the start of a file.
ow_status ow_find_table_layout(ow_slice text, char usual, const ow_column_map *columns, ow_table_layout *layout,
                               ow_error *error);
