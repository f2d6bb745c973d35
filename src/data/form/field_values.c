// The values of a record's fields, once its form is known.
#include "data/form/form.h"

#include <string.h>

#define TEXTS                                                                                                      \
    (OW_HAS(PROMPT) | OW_HAS(COMPLETION) | OW_HAS(INSTRUCTION) | OW_HAS(INPUT) | OW_HAS(OUTPUT) | OW_HAS(CHOSEN) | \
     OW_HAS(REJECTED))
#define STRUCTURES                                                                                                     \
    (OW_HAS(INPUT_IDS) | OW_HAS(LABELS) | OW_HAS(ATTENTION_MASK) | OW_HAS(COMPLETION_MASK) | OW_HAS(ASSISTANT_MASKS) | \
     OW_HAS(MESSAGES) | OW_HAS(CONVERSATIONS) | OW_HAS(HISTORY) | OW_HAS(TEMPLATE_VARIABLES) | OW_HAS(PROMPT_IDS) |    \
     OW_HAS(CHOSEN_IDS) | OW_HAS(REJECTED_IDS))

static ow_status decode_field(json_t *record, ow_fields *fields, ow_field field, ow_error *error) {
    json_t *value = fields->values[field];
    const ow_slice text = ow_slice_trim(ow_slice_of_json(value));
    if (json_is_integer(value) && TEXTS >> field & 1U) {
        value = json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_is_string(value) && STRUCTURES >> field & 1U) {
        json_error_t problem;
        const char *empty = field == OW_FIELD_INPUT_IDS || field == OW_FIELD_MESSAGES || field == OW_FIELD_CONVERSATIONS
                                ? "[]"
                                : "null";
        value = text.length > 0 ? json_loadb(text.data, text.length, JSON_ALLOW_NUL, &problem)
                                : json_loads(empty, JSON_DECODE_ANY, &problem);
        if (!value)
            return ow_refuse(error, "\"%s\" is a string, which must then hold JSON, with double quotes: %s",
                             fields->names[field], problem.text);
    } else {
        return OW_OK;
    }
    if (json_object_set_new_nocheck(record, fields->names[field], value) != 0)
        return ow_out_of_memory(error);
    for (ow_field other = 0; other < OW_FIELD_COUNT; other++) // --columns may give one column to two fields
        if (fields->values[other] && strcmp(fields->names[other], fields->names[field]) == 0)
            fields->values[other] = json_is_null(value) ? NULL : value;
    return OW_OK;
}

ow_status ow_decode_fields(json_t *record, ow_fields *fields, ow_error *error) {
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
        OW_TRY(decode_field(record, fields, field, error));
    return OW_OK;
}

ow_status ow_expect_string(const ow_fields *fields, ow_field field, ow_error *error) {
    if (fields->values[field] && !json_is_string(fields->values[field]))
        return ow_refuse(error, "\"%s\" must be a string", fields->names[field]);
    return OW_OK;
}
