// Queries through DuckDB, which reads Parquet for us. It is loaded when a database is first opened, and building needs
// no header of it. A database lives in memory, runs on the calling thread, and can load no extension, so that it has no
// way to reach the network.
#pragma once

#include "data/slice.h"

typedef struct ow_database ow_database;

// A missing library is OW_REFUSED, with the command that installs it. Close the result even after a failure.
ow_status ow_database_open(uint64_t memory_limit, ow_database **database, ow_error *error);
void ow_database_close(ow_database *database);

// Starts a query with one column, of text, in which $1 stands for `parameter`. It ends the one before it.
// A failure is OW_REFUSED, with DuckDB's own message.
ow_status ow_database_query(ow_database *database, const char *query, const char *parameter, ow_error *error);
// The next row, which lasts until the next call. Its data is NULL at the end, and a null is empty.
ow_status ow_database_next(ow_database *database, ow_slice *row, ow_error *error);

// Rows are made this many at a time.
enum { OW_DATABASE_CHUNK_ROWS = 2048 };
