// Parquet: DuckDB turns each row into a JSON object. Columns that no form reads, which may hold pictures, are not
// decoded; they are there as `true`, so that messages can name them.
//
// Half of the room is DuckDB's. Its own limit counts only some of what it takes, hence UNCOUNTED_FACTOR.
#include "data/reader/state.h"

#include "base/numbers.h"
#include "base/path.h"
#include "data/reader/duckdb.h"

#include <stdlib.h>
#include <string.h>

#define LIBRARY_BYTES (48 * OW_MIB) // its code, and an empty database
#define LEAST_WORKING_BYTES (16 * OW_MIB)
#define UNCOUNTED_FACTOR 2
#define WORKING_BYTES_PER_CHUNK_BYTE 16 // at most, of a chunk's JSON; measured
#define SCAN "read_parquet($1, binary_as_string = true, hive_partitioning = false)"

typedef struct {
    ow_database *database;
    ow_text pattern;
    int64_t rows, done;
    uint64_t chunk_bytes;
} parquet;

static void free_parquet(void *format) {
    parquet *self = format;
    ow_database_close(self->database);
    ow_text_free(&self->pattern);
    ow_free(self);
}

static uint64_t room_for(uint64_t working_bytes) {
    return 2 * (LIBRARY_BYTES + OW_MAX(working_bytes, LEAST_WORKING_BYTES));
}

static ow_status explain(const ow_reader *reader, ow_status status, ow_error *error) {
    if (status != OW_REFUSED)
        return status;
    if (ow_starts_with(error->message, "Out of Memory"))
        return ow_refuse(error,
                         "%s: its rows, which are read %d at a time, do not fit in memory; raise --memory, or convert "
                         "it to JSONL",
                         reader->path, OW_DATABASE_CHUNK_ROWS);
    ow_error_prefix(error, "%s cannot be read as Parquet: ", reader->path);
    return status;
}

static ow_status next_row(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    parquet *self = reader->format;
    ow_slice row;
    OW_TRY(explain(reader, ow_database_next(self->database, &row, error), error));
    if (!row.data)
        return OW_OK;
    self->chunk_bytes = (self->done % OW_DATABASE_CHUNK_ROWS ? self->chunk_bytes : 0) + row.length;
    *start = (ow_record_start){++self->done, OW_RECORD_TYPED_ROW};
    reader->share_done = (double)self->done / (double)OW_MAX(self->rows, self->done);
    const uint64_t room = OW_MIN(room_for(WORKING_BYTES_PER_CHUNK_BYTE * self->chunk_bytes), reader->options->room);
    reader->library_room = OW_MAX(reader->library_room, room);
    if (row.length > reader->limit)
        return ow_reader_refuse_size(reader, self->done, error);
    ow_text_append(text, row.data, row.length);
    return OW_OK;
}

// DuckDB takes a path for a pattern, or for a URL. This one is absolute, and matches only itself.
static ow_status make_pattern(const char *path, ow_text *pattern, ow_error *error) {
    char *absolute = ow_path_absolute(path);
    if (!absolute)
        return ow_refuse(error, "it has no path of its own");
    for (const char *at = absolute; *at; at++)
        ow_text_addf(pattern, strchr("*?[", *at) ? "[%c]" : "%c", *at);
    ow_free(absolute);
    return pattern->failed ? ow_out_of_memory(error) : OW_OK;
}

static void add_identifier(ow_text *query, ow_slice name) {
    ow_text_add(query, "\"");
    for (size_t i = 0; i < name.length; i++)
        ow_text_addf(query, name.data[i] == '"' ? "\"\"" : "%c", name.data[i]);
    ow_text_add(query, "\"");
}

static ow_status write_query(const parquet *self, const ow_column_map *columns, ow_text *query, ow_error *error) {
    OW_TRY(ow_database_query(self->database, "SELECT column_name FROM (DESCRIBE FROM " SCAN ")", self->pattern.data,
                             error));
    ow_text_add(query, "SELECT to_json(struct_pack(");
    for (const char *separator = "";; separator = ", ") {
        ow_slice name;
        OW_TRY(ow_database_next(self->database, &name, error));
        if (!name.data)
            break;
        ow_text_add(query, separator);
        add_identifier(query, name);
        ow_text_add(query, " := ");
        if (ow_column_is_known(columns, name))
            add_identifier(query, name);
        else
            ow_text_add(query, "true");
    }
    ow_text_add(query, ")) FROM " SCAN);
    return query->failed ? ow_out_of_memory(error) : OW_OK;
}

static ow_status count_rows(parquet *self, ow_error *error) {
    ow_slice count;
    OW_TRY(ow_database_query(self->database, "SELECT num_rows::VARCHAR FROM parquet_file_metadata($1)",
                             self->pattern.data, error));
    OW_TRY(ow_database_next(self->database, &count, error));
    for (size_t i = 0; i < OW_MIN(count.length, 18); i++)
        self->rows = self->rows * 10 + (count.data[i] - '0');
    return OW_OK;
}

static ow_status start_scan(const ow_reader *reader, parquet *self, ow_error *error) {
    OW_TRY(make_pattern(reader->path, &self->pattern, error));
    OW_TRY(count_rows(self, error));
    ow_text query = {0};
    ow_status status = write_query(self, reader->options->columns, &query, error);
    if (status == OW_OK)
        status = ow_database_query(self->database, query.data, self->pattern.data, error);
    ow_text_free(&query);
    return status;
}

ow_status ow_read_as_parquet(ow_reader *reader, ow_error *error) {
    const uint64_t room = reader->options->room;
    reader->library_room = room_for(0);
    if (room < reader->library_room)
        return ow_refuse(error,
                         "%s: reading Parquet takes more memory; raise --memory by %lluM, or convert it to JSONL",
                         reader->path, (unsigned long long)(reader->library_room - room) / OW_MIB + 1);
    parquet *self = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    reader->format = self;
    reader->free_format = free_parquet;
    reader->next = next_row;
    reader->limit = (size_t)OW_MIN(room / 2 / OW_ROOM_PER_RECORD_BYTE, reader->limit);
    const ow_status status = ow_database_open((room / 2 - LIBRARY_BYTES) / UNCOUNTED_FACTOR, &self->database, error);
    if (status != OW_OK) {
        ow_error_prefix(error, "%s: ", reader->path);
        return status;
    }
    return explain(reader, start_scan(reader, self, error), error);
}
