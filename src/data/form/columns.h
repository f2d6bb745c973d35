// Which column of a record holds each field: the one of its name, of a usual other name, or the one that --columns
// gives.
#pragma once

#include "base/slice.h"
#include "data/dataset.h"
#include "data/form/field_format.h"

// Where one column could serve two fields of a form, the earlier field takes it.
typedef enum {
    OW_FIELD_INPUT_IDS,
    OW_FIELD_LABELS,
    OW_FIELD_SHIFT_LABELS,
    OW_FIELD_ATTENTION_MASK,
    OW_FIELD_COMPLETION_MASK,
    OW_FIELD_ASSISTANT_MASKS,
    OW_FIELD_LOSS_MASK,
    OW_FIELD_SEQ_LENGTHS,
    OW_FIELD_POSITION_IDS,
    OW_FIELD_PROMPT_IDS,
    OW_FIELD_CHOSEN_IDS,
    OW_FIELD_REJECTED_IDS,
    OW_FIELD_SEGMENTS,
    OW_FIELD_MESSAGES,
    OW_FIELD_PROMPT,
    OW_FIELD_QUESTION, // beside an instruction
    OW_FIELD_INPUT,
    OW_FIELD_CONTEXT,
    OW_FIELD_CHOICES,
    OW_FIELD_HISTORY,
    OW_FIELD_SYSTEM,
    OW_FIELD_DOCUMENTS,
    OW_FIELD_TOOLS,
    OW_FIELD_TEMPLATE_VARIABLES,
    OW_FIELD_ENABLE_THINKING,
    OW_FIELD_COMPLETION,
    OW_FIELD_REASONING,
    OW_FIELD_TEXT,
    OW_FIELD_CHOSEN,
    OW_FIELD_REJECTED,
    OW_FIELD_REJECTED_TOOLS,
    OW_FIELD_ANSWER,
    OW_FIELD_LABEL,
    OW_FIELD_WEIGHT,
    OW_FIELD_IMAGES,
    OW_FIELD_VIDEOS,
    OW_FIELD_AUDIOS,
    OW_FIELD_COUNT
} ow_field;

typedef uint64_t ow_field_set;
#define OW_HAS(field) ((ow_field_set)1 << OW_FIELD_##field)
#define OW_VERDICT_FIELDS (OW_HAS(LABEL) | OW_HAS(WEIGHT))
#define OW_MEDIA_FIELDS (OW_HAS(IMAGES) | OW_HAS(VIDEOS) | OW_HAS(AUDIOS))

typedef struct {
    const char *given[OW_FIELD_COUNT]; // by --columns; or the option whose format builds the field
    ow_field_set renamed, unread;      // the fields that it gives a column, and those that it gives none
    char *storage;
    ow_record_use use; // this and the next three are as in the data set's options
    bool keeps_columns, train_on_all, takes_images;
    ow_field_format formats[2]; // of the prompt, and of the answer
    ow_arena arena;
} ow_column_map;

const char *ow_field_name(ow_field field);
// Whether the name is the field's own, or Alpaca's or ShareGPT's for it.
bool ow_names_field(const char *name, ow_field field);
// Free the result even after a refusal.
ow_status ow_columns_parse(const ow_dataset_options *options, ow_column_map *columns, ow_error *error);
void ow_columns_free(ow_column_map *columns);

// NULL unless a format builds the field.
const ow_field_format *ow_format_of(const ow_column_map *columns, ow_field field);
bool ow_column_is_in_a_format(const ow_column_map *columns, ow_slice name);

// The names to look for the field under, the likeliest first, and NULL after the last. A name may be a dotted path.
const char *ow_column_candidate(const ow_column_map *columns, ow_field field, size_t index);
// Whether the path is the column's name, in any case, or leads into that column.
bool ow_path_is_in_column(const char *path, ow_slice column);
bool ow_column_may_hold(const ow_column_map *columns, ow_slice name, ow_field_set fields);
// The value at a path such as "a.b.0", or NULL. *name becomes the record's own spelling of a path that has no dots.
// Unless `made` is NULL, the path may lead into JSON inside a string, as a table holds it; that list then keeps the
// parsed value.
json_t *ow_find_column(json_t *record, const char **name, json_t *made);
