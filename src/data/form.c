#include "data/form.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>

#define HAS(field) (1U << OW_FIELD_##field)
#define CHAT_EXTRAS (HAS(SYSTEM) | HAS(TOOLS) | HAS(TEMPLATE_VARIABLES))

enum { MAX_COLUMNS_LISTED = 12, MAX_NAME_LISTED = 40 };

static const char *const field_names[OW_FIELD_COUNT] = {
    [OW_FIELD_INPUT_IDS] = "input_ids",
    [OW_FIELD_LABELS] = "labels",
    [OW_FIELD_ATTENTION_MASK] = "attention_mask",
    [OW_FIELD_COMPLETION_MASK] = "completion_mask",
    [OW_FIELD_ASSISTANT_MASKS] = "assistant_masks",
    [OW_FIELD_MESSAGES] = "messages",
    [OW_FIELD_CONVERSATIONS] = "conversations",
    [OW_FIELD_PROMPT] = "prompt",
    [OW_FIELD_COMPLETION] = "completion",
    [OW_FIELD_INSTRUCTION] = "instruction",
    [OW_FIELD_INPUT] = "input",
    [OW_FIELD_OUTPUT] = "output",
    [OW_FIELD_HISTORY] = "history",
    [OW_FIELD_SYSTEM] = "system",
    [OW_FIELD_TOOLS] = "tools",
    [OW_FIELD_TEMPLATE_VARIABLES] = "chat_template_kwargs",
    [OW_FIELD_TEXT] = "text",
};

// The first that fits wins: data sets often keep a rendered "text" beside the columns that it was made from.
static const struct {
    ow_form form;
    unsigned required, optional;
} forms[] = {
    {OW_FORM_TOKENIZED, HAS(INPUT_IDS),
     HAS(LABELS) | HAS(ATTENTION_MASK) | HAS(COMPLETION_MASK) | HAS(ASSISTANT_MASKS)},
    {OW_FORM_MESSAGES, HAS(MESSAGES), CHAT_EXTRAS},
    {OW_FORM_SHAREGPT, HAS(CONVERSATIONS), CHAT_EXTRAS},
    {OW_FORM_EXCHANGE, HAS(PROMPT) | HAS(COMPLETION), CHAT_EXTRAS},
    {OW_FORM_ALPACA, HAS(INSTRUCTION) | HAS(OUTPUT), HAS(INPUT) | HAS(HISTORY) | CHAT_EXTRAS},
    {OW_FORM_TEXT, HAS(TEXT), 0},
};

static bool takes_renamed(size_t form, const ow_columns *columns) {
    return (columns->renamed & ~(forms[form].required | forms[form].optional)) == 0;
}

static ow_status rename_column(char *pair, ow_columns *columns, ow_error *error) {
    pair += strspn(pair, " ");
    char *equals = strchr(pair, '=');
    if (!equals || !equals[1])
        return ow_refuse(error, "--columns: \"%s\" is not FIELD=COLUMN, as in prompt=question,completion=answer", pair);
    *equals = '\0';
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        if (strcmp(pair, field_names[field]) != 0)
            continue;
        if (columns->renamed >> field & 1U)
            return ow_refuse(error, "--columns names \"%s\" twice", pair);
        columns->names[field] = equals + 1;
        columns->renamed |= 1U << field;
        return OW_OK;
    }
    return ow_refuse(error,
                     "--columns: \"%s\" is no field; before \"=\" comes a field, such as prompt, completion, messages, "
                     "system or text, and after it your column",
                     pair);
}

ow_status ow_columns_parse(const char *option, ow_columns *columns, ow_error *error) {
    *columns = (ow_columns){.storage = option ? ow_strdup(option) : NULL};
    memcpy((void *)columns->names, (const void *)field_names, sizeof field_names);
    if (option && !columns->storage)
        return ow_out_of_memory(error);
    for (char *pair = columns->storage, *next; pair; pair = next) {
        next = strchr(pair, ',');
        if (next)
            *next++ = '\0';
        OW_TRY(rename_column(pair, columns, error));
    }
    for (size_t form = 0; form < OW_COUNT(forms); form++)
        if (takes_renamed(form, columns))
            return OW_OK;
    return ow_refuse(error, "--columns %s mixes the fields of different forms of record", option);
}

void ow_columns_free(ow_columns *columns) {
    ow_free(columns->storage);
    columns->storage = NULL;
}

// `missing` is a column that --columns names, or NULL.
static ow_status refuse_columns(json_t *record, const char *missing, ow_error *error) {
    if (!missing && json_object_get(record, "rejected"))
        return ow_refuse(error, "this version does not train on pairs of \"chosen\" and \"rejected\"; to train on the "
                                "chosen answers alone, use --columns completion=chosen");
    ow_text found = {0};
    size_t listed = 0;
    for (void *at = json_object_iter(record); at && listed < MAX_COLUMNS_LISTED;
         at = json_object_iter_next(record, at)) {
        const char *name = json_object_iter_key(at);
        ow_text_add(&found, listed++ ? ", " : "");
        ow_json_append_string(&found, name, OW_MIN(strlen(name), MAX_NAME_LISTED));
        ow_text_add(&found, json_is_null(json_object_iter_value(at)) ? " (null)" : "");
    }
    ow_text_add(&found, listed == 0 ? "none" : listed < json_object_size(record) ? ", ..." : "");
    if (found.failed)
        ow_error_set(error, "the record's columns are of no known form; see --columns");
    else if (missing)
        ow_error_set(error, "--columns names \"%s\", but the record's columns are %s", missing, found.data);
    else
        ow_error_set(error,
                     "the record's columns are %s, which is no known form (messages; prompt and completion; text; "
                     "input_ids; alpaca; sharegpt); say what they hold, as in --columns prompt=A,completion=B",
                     found.data);
    ow_text_free(&found);
    return OW_REFUSED;
}

ow_status ow_fields_of(json_t *record, const ow_columns *columns, ow_fields *fields, ow_error *error) {
    json_t *values[OW_FIELD_COUNT];
    unsigned present = 0, nulls = 0;
    bool fell_through = false;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        values[field] = json_object_get(record, columns->names[field]);
        if (!values[field] && columns->renamed >> field & 1U)
            return refuse_columns(record, columns->names[field], error);
        if (values[field] && !json_is_null(values[field]))
            present |= 1U << field;
        else if (values[field])
            nulls |= 1U << field;
    }
    for (size_t form = 0; form < OW_COUNT(forms); form++) {
        if (!takes_renamed(form, columns))
            continue;
        if ((forms[form].required & ~present) != 0) {
            fell_through |= (forms[form].required & present) && (forms[form].required & nulls);
            continue;
        }
        unsigned used = present & (forms[form].required | forms[form].optional);
        *fields = (ow_fields){.form = forms[form].form, .columns = columns, .fell_through = fell_through};
        for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
            fields->values[field] = used >> field & 1U ? values[field] : NULL;
        return OW_OK;
    }
    return refuse_columns(record, NULL, error);
}

ow_status ow_expect_string(const ow_fields *fields, ow_field field, ow_error *error) {
    if (fields->values[field] && !json_is_string(fields->values[field]))
        return ow_refuse(error, "\"%s\" must be a string", fields->columns->names[field]);
    return OW_OK;
}
