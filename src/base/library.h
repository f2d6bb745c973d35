// Libraries that are loaded while the program runs, so that it starts without them. One that is loaded stays loaded.
#pragma once

#include "base/error.h"
#include "base/posix_or_windows.h"

typedef struct {
    const char *name;
    void *pointer; // the address of a function pointer, which is set
} ow_symbol;

// Refuses, with the system's reason, a library that cannot be loaded or lacks one of the symbols.
ow_status ow_library_load(const char *file, const ow_symbol *symbols, size_t count, ow_error *error);
