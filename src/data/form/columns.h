// Which column of a record holds each field: the one of its name, of a usual other name, or the one that --columns
// gives.
#pragma once

#include "data/dataset.h"
#include "data/slice.h"

typedef enum {
    OW_FIELD_INPUT_IDS,
    OW_FIELD_LABELS,
    OW_FIELD_ATTENTION_MASK,
    OW_FIELD_COMPLETION_MASK,
    OW_FIELD_ASSISTANT_MASKS,
    OW_FIELD_MESSAGES,
    OW_FIELD_CONVERSATIONS,
    OW_FIELD_PROMPT,
    OW_FIELD_COMPLETION,
    OW_FIELD_INSTRUCTION,
    OW_FIELD_INPUT,
    OW_FIELD_OUTPUT,
    OW_FIELD_HISTORY,
    OW_FIELD_SYSTEM,
    OW_FIELD_TOOLS,
    OW_FIELD_TEMPLATE_VARIABLES,
    OW_FIELD_TEXT,
    OW_FIELD_CHOSEN,
    OW_FIELD_REJECTED,
    OW_FIELD_PROMPT_IDS,
    OW_FIELD_CHOSEN_IDS,
    OW_FIELD_REJECTED_IDS,
    OW_FIELD_ANSWER,
    OW_FIELD_COUNT
} ow_field;

// A field's bit, in a set of them.
#define OW_HAS(field) (1U << OW_FIELD_##field)

typedef struct {
    const char *names[OW_FIELD_COUNT];
    unsigned renamed; // a bit for each field that --columns names
    char *storage;
    ow_record_use use; // this and the next are as in the data set's options
    bool keeps_columns;
} ow_column_map;

const char *ow_field_name(ow_field field);
// Free the result even after a refusal.
ow_status ow_columns_parse(const ow_dataset_options *options, ow_column_map *columns, ow_error *error);
void ow_columns_free(ow_column_map *columns);
bool ow_column_may_hold(const ow_column_map *columns, ow_slice name, ow_field field);
// The record's key for the field, or NULL. `by_alias` also tries the field's other names, and any case.
const char *ow_find_column(json_t *record, const ow_column_map *columns, ow_field field, bool by_alias);
