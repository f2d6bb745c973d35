// The few POSIX calls that tests use and MinGW lacks. Every test for Windows is compiled with this first.
#pragma once

#include <direct.h>
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline int setenv(const char *name, const char *value, int overwrite) {
    return overwrite || !getenv(name) ? _putenv_s(name, value) : 0;
}

static inline int unsetenv(const char *name) {
    return _putenv_s(name, "");
}

static inline char *mkdtemp(char *name) {
    return _mktemp(name) && _mkdir(name) == 0 ? name : NULL;
}

static inline void *memmem(const void *all, size_t size, const void *part, size_t part_size) {
    for (size_t at = 0; at + part_size <= size; at++)
        if (memcmp((const char *)all + at, part, part_size) == 0)
            return (char *)all + at;
    return NULL;
}
