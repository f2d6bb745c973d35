// Writes the values of a DuckDB vector as JSON. DuckDB's own to_json takes several times the memory.
#pragma once

#include "base/memory.h"
#include "base/text.h"
#include "data/reader/duckdb.h"

// A vector with those inside it. It lasts as long as its chunk and its arena.
typedef struct ow_vector ow_vector;

// Refuses a type that duckdb_type does not list.
ow_status ow_vector_open(const ow_duckdb *duckdb, void *handle, ow_arena *arena, const ow_vector **vector,
                         ow_error *error);
// It gives up, leaving the JSON broken, soon after the text is longer than `limit`.
void ow_vector_append(const ow_vector *vector, uint64_t row, size_t limit, ow_text *text);
// Appends SQL for the bytes that a value of the vector's type takes in memory. `value` is SQL for such a value.
void ow_vector_append_size(const ow_vector *vector, const char *value, ow_text *query);
void ow_append_sql_name(ow_text *query, const char *name);
