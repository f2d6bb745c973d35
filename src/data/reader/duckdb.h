// The part of DuckDB's stable C interface that we use, so that building needs no header of it.
#pragma once

#include "base/error.h"

typedef struct {
    uint64_t counts[3];
    void *pointers[3];
} duckdb_result;

enum { DUCKDB_INLINE_BYTES = 12 };

typedef struct {
    uint32_t length;
    char prefix[4]; // a string of up to DUCKDB_INLINE_BYTES starts here, and runs on over the pointer
    const char *pointer;
} duckdb_string;

typedef struct {
    uint64_t offset, length;
} duckdb_list_entry;

typedef enum {
    DUCKDB_BOOLEAN = 1,
    DUCKDB_INT8,
    DUCKDB_INT16,
    DUCKDB_INT32,
    DUCKDB_INT64,
    DUCKDB_UINT8,
    DUCKDB_UINT16,
    DUCKDB_UINT32,
    DUCKDB_UINT64,
    DUCKDB_FLOAT,
    DUCKDB_DOUBLE,
    DUCKDB_VARCHAR = 17,
    DUCKDB_BLOB,
    DUCKDB_LIST = 24,
    DUCKDB_STRUCT = 25,
    DUCKDB_NULL = 36,
} duckdb_type;

// Each is the function duckdb_NAME. Those that return an int return 0 for success. A `char *` is for `free`.
#define OW_DUCKDB_FUNCTIONS(X)                                                        \
    X(void, free, void *memory)                                                       \
    X(int, create_config, void **config)                                              \
    X(int, set_config, void *config, const char *name, const char *value)             \
    X(void, destroy_config, void **config)                                            \
    X(int, open_ext, const char *path, void **database, void *config, char **message) \
    X(void, close, void **database)                                                   \
    X(int, connect, void *database, void **connection)                                \
    X(void, disconnect, void **connection)                                            \
    X(int, prepare, void *connection, const char *query, void **statement)            \
    X(const char *, prepare_error, void *statement)                                   \
    X(void, destroy_prepare, void **statement)                                        \
    X(int, bind_varchar, void *statement, uint64_t index, const char *value)          \
    X(int, execute_prepared_streaming, void *statement, duckdb_result *result)        \
    X(const char *, result_error, duckdb_result *result)                              \
    X(void, destroy_result, duckdb_result *result)                                    \
    X(void *, fetch_chunk, duckdb_result result)                                      \
    X(void, destroy_data_chunk, void **chunk)                                         \
    X(uint64_t, data_chunk_get_size, void *chunk)                                     \
    X(void *, data_chunk_get_vector, void *chunk, uint64_t column)                    \
    X(void *, vector_get_data, void *vector)                                          \
    X(uint64_t *, vector_get_validity, void *vector)                                  \
    X(void *, list_vector_get_child, void *vector)                                    \
    X(void *, struct_vector_get_child, void *vector, uint64_t index)                  \
    X(void *, vector_get_column_type, void *vector)                                   \
    X(void, destroy_logical_type, void **type)                                        \
    X(duckdb_type, get_type_id, void *type)                                           \
    X(char *, logical_type_get_alias, void *type)                                     \
    X(uint64_t, struct_type_child_count, void *type)                                  \
    X(char *, struct_type_child_name, void *type, uint64_t index)

typedef struct {
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
    OW_DUCKDB_FUNCTIONS(MEMBER)
#undef MEMBER
} ow_duckdb;

// A missing library is OW_REFUSED, with the command that installs it.
ow_status ow_duckdb_load(ow_duckdb *duckdb, ow_error *error);
