// Options in a YAML file: a mapping from their names to values, or to lists of values, with `version: 1`.
#pragma once

#include "train/options.h"

#define OW_RUN_FILE "run.yaml"

// One value of one option, as it would be typed.
typedef struct {
    const char *name, *value; // the value is NULL for a flag that is on
    size_t line;
} ow_option_entry;

// A zeroed one is empty.
typedef struct {
    const char *path;
    ow_option_entry *entries;
    size_t count, capacity;
    ow_arena strings;
} ow_option_file;

// Reads a file of options for `command`. Their names are checked, and their values are not. It must be freed whatever
// this returns.
ow_status ow_option_file_read(const char *path, ow_command command, ow_option_file *file, ow_error *error);
void ow_option_file_free(ow_option_file *file);
// `options` is as ow_resolved_options gives it. One that is not UTF-8 is left out, with a warning.
ow_status ow_option_file_write(const char *path, json_t *options, const ow_callbacks *report, ow_error *error);
