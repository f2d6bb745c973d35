// Tells a record's form from its columns.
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

typedef enum {
    OW_FORM_TOKENIZED,
    OW_FORM_MESSAGES,
    OW_FORM_SHAREGPT,
    OW_FORM_EXCHANGE,
    OW_FORM_ALPACA,
    OW_FORM_TEXT
} ow_form;

// Which column holds each field.
typedef struct {
    const char *names[OW_FIELD_COUNT];
    unsigned renamed; // a bit for each field that --columns names
    char *storage;
    ow_record_use use; // this and the next are as in the data set's options
    bool keeps_columns;
} ow_column_map;

// Free the result even after a refusal.
ow_status ow_columns_of(const ow_dataset_options *options, ow_column_map *columns, ow_error *error);
// The same for examples. `option` is "prompt=a,completion=b", or NULL.
ow_status ow_columns_parse(const char *option, ow_column_map *columns, ow_error *error);
void ow_columns_free(ow_column_map *columns);
// Whether any form could read a column of this name.
bool ow_column_is_known(const ow_column_map *columns, ow_slice name);

// It borrows from the record. A field that is missing, null or no part of the form is NULL.
typedef struct {
    ow_form form;
    json_t *values[OW_FIELD_COUNT];
    const char *names[OW_FIELD_COUNT]; // of their columns
    const ow_column_map *columns;
    bool fell_through; // it has the columns of an earlier form, some filled and some null
} ow_fields;

ow_status ow_fields_of(json_t *record, const ow_column_map *columns, ow_fields *fields, ow_error *error);
// Mends what tables do to values: a list or an object is JSON inside a string, and an answer of digits is a number.
ow_status ow_decode_fields(json_t *record, ow_fields *fields, ow_error *error);
// Appends which columns were taken for fields of other names, and which are not read; nothing if there are neither.
void ow_describe_fields(json_t *record, const ow_fields *fields, ow_text *text);
// Refuses a field that is there but is no string.
ow_status ow_expect_string(const ow_fields *fields, ow_field field, ow_error *error);
