// Resolves a record's columns to fields, in one way for every objective. A column that changes what the record means is
// honoured or refused.
#pragma once

#include "data/form/columns.h"

typedef enum { OW_FORM_TOKENIZED, OW_FORM_MESSAGES, OW_FORM_EXCHANGE, OW_FORM_SEGMENTS, OW_FORM_TEXT } ow_form;

// As ow_columns_parse, and refuses fields that no one form has.
ow_status ow_columns_of(const ow_dataset_options *options, ow_column_map *columns, ow_error *error);
// Whether any form could read a column of this name, as more than a qualifier. "documents" does not count, since
// it is as often the key of a file's list of records.
bool ow_column_is_known(const ow_column_map *columns, ow_slice name);
// Whether the column's value may matter, for more than being there.
bool ow_column_is_read(const ow_column_map *columns, ow_slice name);
// Whether the object's keys are those of a form, whatever their values.
bool ow_keys_fit_a_form(json_t *record, const ow_column_map *columns);

// It borrows from the record. A field that is missing, null or no part of the form is NULL. A prompt or an answer is a
// string or a list of messages.
typedef struct {
    ow_form form;
    json_t *values[OW_FIELD_COUNT];
    const char *names[OW_FIELD_COUNT]; // of their columns
    const ow_column_map *columns;
    json_t *made;            // a list that owns the values that the record does not
    bool prompt_is_rendered; // from an instruction beside it, so it may hold the input already
    bool is_excluded;        // its label or weight says that it must not be learnt
    bool keeps_empty_answer;
    bool has_image_column; // even an empty one, so "<image>" in its text stands for an image
} ow_fields;

// It may change the record. Free the fields even after a refusal.
ow_status ow_fields_of(json_t *record, const ow_column_map *columns, ow_fields *fields, ow_error *error);
void ow_fields_free(ow_fields *fields);
// Appends which columns were taken for fields of other names, and which are not read; nothing if there are neither.
void ow_describe_fields(json_t *record, const ow_fields *fields, ow_text *text);

// ---- field_values.c ----

// Gives the value its field's type: JSON inside a table's cell is parsed, and a number, a boolean or an object that
// serves as text becomes JSON text.
ow_status ow_decode_field(ow_fields *fields, ow_field field, ow_error *error);
// Takes over `value`, which is NULL if memory ran out.
ow_status ow_set_field(ow_fields *fields, ow_field field, json_t *value, ow_error *error);
// Refuses a field that is there but is no string.
ow_status ow_expect_string(const ow_fields *fields, ow_field field, ow_error *error);

// ---- qualifiers.c ----

// Heeds the label, the weight, and columns of images or sound.
ow_status ow_heed_qualifiers(ow_fields *fields, ow_error *error);
