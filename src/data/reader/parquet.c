// Parquet: each row becomes a JSON object. Columns that no form reads, which may hold images, are not
// decoded; they are there as `true`, so that messages can name them, or for media as whether the row has any.
// For a model that takes images, their bytes become data URLs.
//
// Two thirds of the room are DuckDB's: the library itself, and working memory. Its own limit, at two thirds of the
// latter, does not count the two chunks of rows that it hands out, which a dictionary can make far larger than the
// file. So a first pass measures the largest chunk.
#include "data/reader/state.h"

#include "base/numbers.h"
#include "data/reader/database.h"
#include "format/folder.h"
#include "os/path.h"

#include <string.h>

#define LIBRARY_BYTES (36 * OW_MIB) // its code, and an empty database
#define MIN_WORKING_BYTES (30 * OW_MIB)
#define WORKING_BYTES_PER_CHUNK_BYTE 8
#define MAX_SCHEMA_BYTES OW_MIB
#define SCAN "read_parquet($1, binary_as_string = %s, hive_partitioning = false)"

typedef struct {
    ow_database *database;
    ow_text pattern, rows_query;
    ow_text media; // the name of a column of images or sound, if there is one
    int64_t rows, done;
} parquet;

static void free_parquet(void *format) {
    parquet *self = format;
    ow_database_close(self->database);
    ow_text_free(&self->pattern);
    ow_text_free(&self->rows_query);
    ow_text_free(&self->media);
    ow_free(self);
}

static uint64_t room_for(uint64_t working_bytes) {
    return (LIBRARY_BYTES + OW_MAX(working_bytes, MIN_WORKING_BYTES)) / 2 * 3;
}

static ow_status claim_room(ow_reader *reader, uint64_t working_bytes, ow_error *error) {
    const uint64_t room = reader->options->room;
    reader->library_room = room_for(working_bytes);
    if (room >= reader->library_room)
        return OW_OK;
    return ow_refuse(error,
                     "its rows, which are read %d at a time, do not fit in memory; raise --memory by %s%lluM, or "
                     "convert it to JSONL",
                     OW_DATABASE_CHUNK_ROWS, working_bytes ? "" : "at least ",
                     (unsigned long long)(reader->library_room - room) / OW_MIB + 1);
}

static ow_status explain(const ow_reader *reader, ow_status status, ow_error *error) {
    if (status != OW_REFUSED)
        return status;
    const parquet *self = reader->format;
    if (self->media.length > 0 && strstr(error->message, "Invalid string encoding")) // their bytes, taken for text
        return ow_refuse(error,
                         "%s has \"%.60s\", which a language model would not be shown here; use records of text alone, "
                         "or if the text stands by itself, give --columns images=,videos=,audios=",
                         reader->path, self->media.data);
    if (ow_starts_with(error->message, "Out of Memory"))
        return ow_refuse(error,
                         "%s: its rows, which are read %d at a time, do not fit in memory; raise --memory, or convert "
                         "it to JSONL",
                         reader->path, OW_DATABASE_CHUNK_ROWS);
    return ow_in_context(status, error, "%s cannot be read as Parquet: ", reader->path);
}

static ow_status next_row(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    parquet *self = reader->format;
    bool found;
    OW_TRY(explain(reader, ow_database_next(self->database, reader->limit, text, &found, error), error));
    if (!found)
        return OW_OK;
    *start = (ow_record_start){++self->done, OW_RECORD_TYPED_ROW};
    reader->share_done = (double)self->done / (double)OW_MAX(self->rows, self->done);
    return OW_OK;
}

// DuckDB takes a path for a pattern, or for a URL. This one is absolute, and matches only itself.
static ow_status make_pattern(const char *path, ow_text *pattern, ow_error *error) {
    OW_SCOPED(ow_free_at) char *absolute = ow_path_absolute(path);
    if (!absolute)
        return ow_refuse(error, "it has no path of its own");
    for (const char *at = absolute; *at; at++)
        ow_text_addf(pattern, strchr("*?[", *at) ? "[%c]" : "%c", *at);
    return pattern->failed ? ow_out_of_memory(error) : OW_OK;
}

// The one value that the query gives.
static ow_status ask(const parquet *self, const char *query, json_t **answer, ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text text = {0};
    bool found;
    OW_TRY(ow_database_query(self->database, query, self->pattern.data, error));
    OW_TRY(ow_database_next(self->database, MAX_SCHEMA_BYTES, &text, &found, error));
    *answer = found ? json_loadb(text.data, text.length, JSON_DECODE_ANY, NULL) : NULL;
    return *answer ? OW_OK : ow_refuse(error, "its list of columns is too long, or broken");
}

// Whether the type, as SQL spells it, may hold one that only DuckDB can write as JSON.
static bool has_rare_type(const char *type, bool takes_images) {
    static const char *const rare[] = {"TIME",     "DATE", "DECIMAL", "UUID", "BLOB",
                                       "INTERVAL", "ENUM", "HUGEINT", "MAP",  "VARIANT"};
    for (size_t i = 0; i < OW_COUNT(rare); i++)
        if (strstr(type, rare[i]) && !(takes_images && strcmp(rare[i], "BLOB") == 0))
            return true;
    return false;
}

static void add_column(const json_t *column, const ow_column_map *columns, parquet *self) {
    ow_text *query = &self->rows_query;
    const ow_slice name = ow_slice_of_json(json_array_get(column, 0));
    ow_append_sql_name(query, name.data);
    const char *type = ow_slice_of_json(json_array_get(column, 1)).data;
    const bool is_read = ow_column_is_read(columns, name);
    if (!is_read && ow_column_may_hold(columns, name, OW_MEDIA_FIELDS)) {
        ow_text_add(&self->media, self->media.length > 0 ? "" : name.data);
        const bool has_length = ow_ends_with(type, "[]") || strcmp(type, "VARCHAR") == 0;
        ow_text_add(query, has_length ? " := (len(" : " := ((");
        ow_append_sql_name(query, name.data);
        ow_text_add(query, has_length ? ") > 0)" : ") IS NOT NULL)");
        return;
    }
    if (!columns->keeps_columns && !is_read) {
        ow_text_add(query, " := true");
        return;
    }
    ow_text_add(query, has_rare_type(type, columns->takes_images) ? " := to_json(" : " := (");
    ow_append_sql_name(query, name.data);
    ow_text_add(query, ")");
}

static ow_status write_rows_query(parquet *self, const ow_column_map *columns, ow_error *error) {
    json_auto_t *schema = NULL;
    const char *as_text = columns->takes_images ? "false" : "true";
    OW_SCOPED(ow_free_at)
    char *query = ow_format("SELECT list([column_name, column_type]) FROM (DESCRIBE FROM " SCAN ")", as_text);
    OW_TRY(query ? ask(self, query, &schema, error) : ow_out_of_memory(error));
    ow_text_add(&self->rows_query, "SELECT struct_pack(");
    for (size_t i = 0; i < json_array_size(schema); i++) {
        ow_text_add(&self->rows_query, i > 0 ? ", " : "");
        add_column(json_array_get(schema, i), columns, self);
    }
    ow_text_addf(&self->rows_query, ") AS record FROM " SCAN, as_text);
    return self->rows_query.failed ? ow_out_of_memory(error) : OW_OK;
}

// Counts the rows too. A chunk may start anywhere, so it is bounded by nine neighbouring eighths of one.
static ow_status measure_chunks(parquet *self, uint64_t *largest, ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text query = {0}, first_row = {0};
    json_auto_t *answer = NULL;
    bool found;
    ow_text_addf(&query, "%s LIMIT 1", self->rows_query.data);
    OW_TRY(query.failed ? ow_out_of_memory(error)
                        : ow_database_query(self->database, query.data, self->pattern.data, error));
    OW_TRY(ow_database_next(self->database, 0, &first_row, &found, error));
    if (!found)
        return OW_OK;
    ow_text_truncate(&query, 0);
    ow_text_addf(&query, "WITH sizes AS (SELECT row_number() OVER () // %d AS eighth, ", OW_DATABASE_CHUNK_ROWS / 8);
    ow_vector_append_size(ow_database_values(self->database), "record", &query);
    ow_text_addf(&query,
                 " AS bytes FROM (%s)), runs AS (SELECT count(*) AS size, sum(sum(bytes)) OVER (ORDER BY eighth "
                 "ROWS 8 PRECEDING) AS bytes FROM sizes GROUP BY eighth) "
                 "SELECT [sum(size)::BIGINT, max(bytes)::BIGINT] FROM runs",
                 self->rows_query.data);
    OW_TRY(query.failed ? ow_out_of_memory(error) : ask(self, query.data, &answer, error));
    self->rows = json_integer_value(json_array_get(answer, 0));
    *largest = (uint64_t)json_integer_value(json_array_get(answer, 1));
    return OW_OK;
}

static ow_status survey(const ow_reader *reader, parquet *self, uint64_t *chunk_bytes, ow_error *error) {
    OW_TRY(make_pattern(reader->path, &self->pattern, error));
    OW_TRY(write_rows_query(self, reader->options->columns, error));
    return measure_chunks(self, chunk_bytes, error);
}

static ow_status check_signature(const char *path, ow_error *error) {
    char start[sizeof OW_LFS_POINTER] = {0};
    OW_SCOPED(ow_file_close_at) ow_file *file = NULL;
    OW_TRY(ow_file_open(path, &file, error));
    OW_TRY(ow_file_read(file, 0, start, OW_MIN(ow_file_size(file), sizeof start - 1), error));
    if (ow_starts_with(start, "PAR1"))
        return OW_OK;
    return ow_refuse(error, "%s is %s", path,
                     ow_starts_with(start, OW_LFS_POINTER)
                         ? OW_LFS_ADVICE
                         : "not Parquet, though its name says so; Parquet cannot be read from a pipe or an archive");
}

ow_status ow_read_as_parquet(ow_reader *reader, ow_error *error) {
    OW_TRY(check_signature(reader->path, error));
    OW_TRY(ow_in_context(claim_room(reader, 0, error), error, "%s: ", reader->path));
    parquet *self = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    const uint64_t room = reader->options->room, working_bytes = room / 3 * 2 - LIBRARY_BYTES;
    reader->format = self;
    reader->free_format = free_parquet;
    reader->next = next_row;
    reader->limit = (size_t)OW_MIN(room / OW_LIBRARY_RECORD_DIVISOR / OW_ROOM_PER_RECORD_BYTE, reader->limit);
    OW_TRY(ow_in_context(ow_database_open(working_bytes / 3 * 2, &self->database, error), error, "%s: ", reader->path));
    uint64_t chunk_bytes = 0;
    OW_TRY(explain(reader, survey(reader, self, &chunk_bytes, error), error));
    OW_TRY(ow_in_context(claim_room(reader, WORKING_BYTES_PER_CHUNK_BYTE * chunk_bytes, error), error,
                         "%s: ", reader->path));
    return explain(reader, ow_database_query(self->database, self->rows_query.data, self->pattern.data, error), error);
}
