// Tells a record's form from its columns.
#pragma once

#include "data/form/columns.h"

typedef enum {
    OW_FORM_TOKENIZED,
    OW_FORM_MESSAGES,
    OW_FORM_SHAREGPT,
    OW_FORM_EXCHANGE,
    OW_FORM_ALPACA,
    OW_FORM_TEXT
} ow_form;

// As ow_columns_parse, and refuses fields that no one form has.
ow_status ow_columns_of(const ow_dataset_options *options, ow_column_map *columns, ow_error *error);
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
