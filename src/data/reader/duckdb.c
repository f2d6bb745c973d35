#include "data/reader/duckdb.h"

#include "base/library.h"
#include "base/memory.h"
#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The layouts of DuckDB's stable C interface.
typedef struct {
    uint64_t counts[3];
    void *pointers[3];
} query_result;

enum { INLINE_BYTES = 12 };

typedef struct {
    uint32_t length;
    char prefix[4]; // a string of up to INLINE_BYTES starts here, and runs on over the pointer
    const char *pointer;
} string_cell;

// Each is the function duckdb_NAME. Those that return an int return 0 for success.
typedef struct {
    int (*create_config)(void **config);
    int (*set_config)(void *config, const char *name, const char *value);
    void (*destroy_config)(void **config);
    int (*open_ext)(const char *path, void **database, void *config, char **message);
    void (*free)(void *memory);
    void (*close)(void **database);
    int (*connect)(void *database, void **connection);
    void (*disconnect)(void **connection);
    int (*prepare)(void *connection, const char *query, void **statement);
    const char *(*prepare_error)(void *statement);
    void (*destroy_prepare)(void **statement);
    int (*bind_varchar)(void *statement, uint64_t index, const char *value);
    int (*execute_prepared_streaming)(void *statement, query_result *result);
    const char *(*result_error)(query_result *result);
    void (*destroy_result)(query_result *result);
    void *(*fetch_chunk)(query_result result);
    void (*destroy_data_chunk)(void **chunk);
    uint64_t (*data_chunk_get_size)(void *chunk);
    void *(*data_chunk_get_vector)(void *chunk, uint64_t column);
    void *(*vector_get_data)(void *vector);
    uint64_t *(*vector_get_validity)(void *vector);
} functions;

struct ow_database {
    functions duckdb;
    void *handle, *connection, *statement, *chunk;
    query_result result;
    bool has_result;
    uint64_t row; // the next of the chunk
};

static ow_status load_library(functions *duckdb, ow_error *error) {
#define SYMBOL(name) \
    { "duckdb_" #name, (void *)&duckdb->name }
    const ow_symbol symbols[] = {SYMBOL(create_config),
                                 SYMBOL(set_config),
                                 SYMBOL(destroy_config),
                                 SYMBOL(open_ext),
                                 SYMBOL(free),
                                 SYMBOL(close),
                                 SYMBOL(connect),
                                 SYMBOL(disconnect),
                                 SYMBOL(prepare),
                                 SYMBOL(prepare_error),
                                 SYMBOL(destroy_prepare),
                                 SYMBOL(bind_varchar),
                                 SYMBOL(execute_prepared_streaming),
                                 SYMBOL(result_error),
                                 SYMBOL(destroy_result),
                                 SYMBOL(fetch_chunk),
                                 SYMBOL(destroy_data_chunk),
                                 SYMBOL(data_chunk_get_size),
                                 SYMBOL(data_chunk_get_vector),
                                 SYMBOL(vector_get_data),
                                 SYMBOL(vector_get_validity)};
#undef SYMBOL
    static const char *const usual[] = {OW_BUILD_FOLDER "/duckdb/libduckdb.so", "libduckdb.so", "libduckdb.dylib"};
    const char *chosen = getenv("ONEWAY_DUCKDB");
    ow_error cause, later;
    for (size_t i = 0; i < (chosen && *chosen ? 1 : OW_COUNT(usual)); i++)
        if (ow_library_load(chosen && *chosen ? chosen : usual[i], symbols, OW_COUNT(symbols), i ? &later : &cause) ==
            OW_OK)
            return OW_OK;
    return ow_refuse(error,
                     "reading Parquet needs DuckDB's library (%s); `cmake --build %s --target duckdb` installs it, or "
                     "set ONEWAY_DUCKDB to a libduckdb",
                     cause.message, OW_BUILD_FOLDER);
}

static ow_status start(ow_database *self, void *config, uint64_t memory_limit, ow_error *error) {
    const functions *duckdb = &self->duckdb;
    char limit[32];
    snprintf(limit, sizeof limit, "%lluKiB", (unsigned long long)(OW_MIN(memory_limit, 1024 * OW_GIB) / OW_KIB));
    const char *const settings[][2] = {
        {"autoinstall_known_extensions", "false"},
        {"autoload_known_extensions", "false"},
        {"enable_external_file_cache", "false"},
        {"temp_directory", ""},
        {"threads", "1"},
        {"memory_limit", limit},
    };
    for (size_t i = 0; i < OW_COUNT(settings); i++)
        if (duckdb->set_config(config, settings[i][0], settings[i][1]) != 0)
            return ow_refuse(error, "this DuckDB has no setting %s; use version 1.3 or later", settings[i][0]);
    char *message = NULL;
    const bool opened = duckdb->open_ext(NULL, &self->handle, config, &message) == 0 &&
                        duckdb->connect(self->handle, &self->connection) == 0;
    if (!opened)
        ow_error_set(error, "DuckDB cannot start: %s", message ? message : "out of memory");
    duckdb->free(message);
    return opened ? OW_OK : OW_REFUSED;
}

ow_status ow_database_open(uint64_t memory_limit, ow_database **database, ow_error *error) {
    ow_database *self = *database = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    OW_TRY(load_library(&self->duckdb, error));
    void *config;
    if (self->duckdb.create_config(&config) != 0)
        return ow_out_of_memory(error);
    const ow_status status = start(self, config, memory_limit, error);
    self->duckdb.destroy_config(&config);
    return status;
}

static void end_query(ow_database *self) {
    if (self->chunk)
        self->duckdb.destroy_data_chunk(&self->chunk);
    if (self->has_result)
        self->duckdb.destroy_result(&self->result);
    if (self->statement)
        self->duckdb.destroy_prepare(&self->statement);
    self->has_result = false;
}

void ow_database_close(ow_database *database) {
    if (!database)
        return;
    end_query(database);
    if (database->connection)
        database->duckdb.disconnect(&database->connection);
    if (database->handle)
        database->duckdb.close(&database->handle);
    ow_free(database);
}

// The lines after the first are about SQL and settings, which the user has not written.
static ow_status refuse_with(const char *message, ow_error *error) {
    message = message ? message : "unknown error";
    return ow_refuse(error, "%.*s", (int)strcspn(message, "\n"), message);
}

ow_status ow_database_query(ow_database *database, const char *query, const char *parameter, ow_error *error) {
    const functions *duckdb = &database->duckdb;
    end_query(database);
    if (duckdb->prepare(database->connection, query, &database->statement) != 0 ||
        duckdb->bind_varchar(database->statement, 1, parameter) != 0)
        return refuse_with(duckdb->prepare_error(database->statement), error);
    database->has_result = true;
    if (duckdb->execute_prepared_streaming(database->statement, &database->result) != 0)
        return refuse_with(duckdb->result_error(&database->result), error);
    return OW_OK;
}

ow_status ow_database_next(ow_database *database, ow_slice *row, ow_error *error) {
    const functions *duckdb = &database->duckdb;
    *row = (ow_slice){NULL, 0};
    while (!database->chunk || database->row == duckdb->data_chunk_get_size(database->chunk)) {
        duckdb->destroy_data_chunk(&database->chunk);
        database->chunk = duckdb->fetch_chunk(database->result);
        database->row = 0;
        if (!database->chunk) {
            const char *message = duckdb->result_error(&database->result);
            return message ? refuse_with(message, error) : OW_OK;
        }
    }
    void *vector = duckdb->data_chunk_get_vector(database->chunk, 0);
    const uint64_t *valid = duckdb->vector_get_validity(vector), index = database->row++;
    const string_cell *cell = (const string_cell *)duckdb->vector_get_data(vector) + index;
    if (valid && !(valid[index / 64] >> index % 64 & 1U))
        *row = ow_slice_of_string("");
    else if (cell->length <= INLINE_BYTES)
        *row = (ow_slice){(const char *)cell + offsetof(string_cell, prefix), cell->length};
    else
        *row = (ow_slice){cell->pointer, cell->length};
    return OW_OK;
}
