// Reading config.json. The first problem is kept and later reads give harmless values, so that a family reads straight
// through and its caller checks once.
#pragma once

#include "base/report.h"
#include "format/json.h"

typedef struct {
    json_t *root;
    const char *path;
    const ow_callbacks *report;
    ow_status status;
    ow_error *error;
    const char *base; // the module that holds a model's embedding and blocks: "model"
} ow_config;

// Adds the keys of this JSON object that the root lacks. transformers leaves out of a config what has its usual value.
void ow_config_defaults(ow_config *config, const char *json);

// Keeps the problem, with the file's path before it, unless there is one already.
void ow_config_refuse(ow_config *config, const char *format, ...) OW_PRINTF(2, 3);

// Each reads a key of `object`, which is the root or a part of it. A null counts as missing.
enum { OW_REQUIRED = -1 };
const json_t *ow_config_get(const json_t *object, const char *key);
// A whole number from 1 to `most`.
int32_t ow_config_size(ow_config *config, const char *key, int32_t fallback, int32_t most);
// From 0 to `most`, and 0 if missing.
int32_t ow_config_count(ow_config *config, const char *key, int32_t most);
// Finite, and not negative.
double ow_config_number(ow_config *config, const json_t *object, const char *key, double fallback);
bool ow_config_flag(ow_config *config, const json_t *object, const char *key, bool fallback);
const char *ow_config_text(ow_config *config, const json_t *object, const char *key, const char *fallback);
