// Queries through DuckDB, which reads Parquet for us, and is loaded when a database is first opened. A database lives
// in memory, runs on the calling thread, and loads no extension, so that it has no way to reach the network.
#pragma once

#include "data/reader/vectors.h"

typedef struct ow_database ow_database;

// A missing library is OW_REFUSED, with the command that installs it. Close the result even after a failure.
ow_status ow_database_open(uint64_t memory_limit, ow_database **database, ow_error *error);
void ow_database_close(ow_database *database);

// Starts a query with one column, in which $1 stands for `parameter`. It ends the one before it.
// A failure is OW_REFUSED, with DuckDB's own message.
ow_status ow_database_query(ow_database *database, const char *query, const char *parameter, ow_error *error);
// Appends the next row's value as JSON. One of more than `limit` bytes may be left unfinished.
ow_status ow_database_next(ow_database *database, size_t limit, ow_text *text, bool *found, ow_error *error);
// The vector that the last row came from.
const ow_vector *ow_database_values(const ow_database *database);

// Rows are made this many at a time.
enum { OW_DATABASE_CHUNK_ROWS = 2048 };
