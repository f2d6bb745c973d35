#include "model/config.h"

#include <math.h>
#include <stdarg.h>

void ow_config_refuse(ow_config *config, const char *format, ...) {
    va_list values;
    va_start(values, format);
    ow_refuse_once(&config->status, config->error, config->path, format, values);
    va_end(values);
}

void ow_config_defaults(ow_config *config, const char *json) {
    json_t *defaults = json_loads(json, 0, NULL);
    if ((!defaults || json_object_update_missing(config->root, defaults)) && config->status == OW_OK)
        config->status = ow_out_of_memory(config->error);
    json_decref(defaults);
}

const json_t *ow_config_get(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

double ow_config_number(ow_config *config, const json_t *object, const char *key, double fallback) {
    const json_t *value = ow_config_get(object, key);
    if (!value && fallback != OW_REQUIRED)
        return fallback;
    if (json_is_number(value) && json_number_value(value) >= 0)
        return json_number_value(value);
    ow_config_refuse(config, value ? "\"%s\" must be a number that is not negative" : "\"%s\" is missing", key);
    return 1;
}

int32_t ow_config_size(ow_config *config, const char *key, int32_t fallback, int32_t most) {
    double size = ow_config_number(config, config->root, key, fallback);
    if (size >= 1 && size <= most && size == floor(size))
        return (int32_t)size;
    ow_config_refuse(config, "\"%s\" must be a whole number from 1 to %d", key, most);
    return 1;
}

int32_t ow_config_count(ow_config *config, const char *key, int32_t most) {
    return ow_config_number(config, config->root, key, 0) == 0 ? 0 : ow_config_size(config, key, OW_REQUIRED, most);
}

bool ow_config_flag(ow_config *config, const json_t *object, const char *key, bool fallback) {
    const json_t *value = ow_config_get(object, key);
    if (value && !json_is_boolean(value))
        ow_config_refuse(config, "\"%s\" must be true or false", key);
    return value ? json_is_true(value) : fallback;
}

const char *ow_config_text(ow_config *config, const json_t *object, const char *key, const char *fallback) {
    const json_t *value = ow_config_get(object, key);
    if (value && !json_is_string(value))
        ow_config_refuse(config, "\"%s\" must be text", key);
    return json_is_string(value) ? json_string_value(value) : fallback;
}
