#include "data/reader/database.h"

#include "base/numbers.h"

#include <stdio.h>
#include <string.h>

struct ow_database {
    ow_duckdb duckdb;
    void *handle, *connection, *statement, *chunk;
    duckdb_result result;
    bool has_result;
    const ow_vector *values; // of the chunk
    ow_arena arena;          // for those
    uint64_t row;            // the next of the chunk
};

static ow_status start(ow_database *self, void *config, uint64_t memory_limit, ow_error *error) {
    const ow_duckdb *duckdb = &self->duckdb;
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
    OW_TRY(ow_duckdb_load(&self->duckdb, error));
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
    ow_arena_free(&self->arena);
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
    const ow_duckdb *duckdb = &database->duckdb;
    end_query(database);
    if (duckdb->prepare(database->connection, query, &database->statement) != 0 ||
        duckdb->bind_varchar(database->statement, 1, parameter) != 0)
        return refuse_with(duckdb->prepare_error(database->statement), error);
    database->has_result = true;
    if (duckdb->execute_prepared_streaming(database->statement, &database->result) != 0)
        return refuse_with(duckdb->result_error(&database->result), error);
    return OW_OK;
}

ow_status ow_database_next(ow_database *database, size_t limit, ow_text *text, bool *found, ow_error *error) {
    const ow_duckdb *duckdb = &database->duckdb;
    *found = false;
    while (!database->chunk || database->row == duckdb->data_chunk_get_size(database->chunk)) {
        duckdb->destroy_data_chunk(&database->chunk);
        ow_arena_free(&database->arena);
        database->chunk = duckdb->fetch_chunk(database->result);
        database->row = 0;
        if (!database->chunk) {
            const char *message = duckdb->result_error(&database->result);
            return message ? refuse_with(message, error) : OW_OK;
        }
        OW_TRY(ow_vector_open(duckdb, duckdb->data_chunk_get_vector(database->chunk, 0), &database->arena,
                              &database->values, error));
    }
    ow_vector_append(database->values, database->row++, text->length + limit, text);
    *found = true;
    return text->failed ? ow_out_of_memory(error) : OW_OK;
}

const ow_vector *ow_database_values(const ow_database *database) {
    return database->values;
}
