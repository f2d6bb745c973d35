#include "data/form/form.h"

#include "base/numbers.h"

#include <string.h>

#define CHAT_EXTRAS (OW_HAS(SYSTEM) | OW_HAS(TOOLS) | OW_HAS(TEMPLATE_VARIABLES))
#define PAIR (OW_HAS(CHOSEN) | OW_HAS(REJECTED))
#define PROMPT_EXTRAS (OW_HAS(ANSWER) | CHAT_EXTRAS)

enum { MAX_COLUMNS_LISTED = 12, MAX_NAME_LISTED = 40 };

// The first that fits wins: data sets often keep a rendered "text" beside the columns that it was made from.
static const struct {
    ow_form form;
    unsigned required, optional;
    bool by_alias; // the required fields may have other names, or another case, as the optional ones always may
    ow_record_use use;
} forms[] = {
    {OW_FORM_TOKENIZED, OW_HAS(INPUT_IDS),
     OW_HAS(LABELS) | OW_HAS(ATTENTION_MASK) | OW_HAS(COMPLETION_MASK) | OW_HAS(ASSISTANT_MASKS)},
    {OW_FORM_MESSAGES, OW_HAS(MESSAGES), CHAT_EXTRAS},
    {OW_FORM_SHAREGPT, OW_HAS(CONVERSATIONS), CHAT_EXTRAS},
    {OW_FORM_EXCHANGE, OW_HAS(PROMPT) | OW_HAS(COMPLETION), CHAT_EXTRAS},
    {OW_FORM_ALPACA, OW_HAS(INSTRUCTION) | OW_HAS(OUTPUT), OW_HAS(INPUT) | OW_HAS(HISTORY) | CHAT_EXTRAS},
    {OW_FORM_MESSAGES, OW_HAS(MESSAGES), CHAT_EXTRAS, true},
    {OW_FORM_SHAREGPT, OW_HAS(CONVERSATIONS), CHAT_EXTRAS, true},
    {OW_FORM_ALPACA, OW_HAS(INSTRUCTION) | OW_HAS(OUTPUT) | OW_HAS(INPUT), OW_HAS(HISTORY) | CHAT_EXTRAS, true},
    {OW_FORM_ALPACA, OW_HAS(INSTRUCTION) | OW_HAS(OUTPUT) | OW_HAS(HISTORY), CHAT_EXTRAS, true},
    {OW_FORM_EXCHANGE, OW_HAS(PROMPT) | OW_HAS(COMPLETION), CHAT_EXTRAS, true},
    {OW_FORM_TEXT, OW_HAS(TEXT), 0, true},

    {OW_FORM_TOKENIZED, OW_HAS(PROMPT_IDS) | OW_HAS(CHOSEN_IDS) | OW_HAS(REJECTED_IDS), 0, true, OW_PAIRS},
    {OW_FORM_EXCHANGE, OW_HAS(PROMPT) | PAIR, CHAT_EXTRAS, false, OW_PAIRS},
    {OW_FORM_ALPACA, OW_HAS(INSTRUCTION) | PAIR, OW_HAS(INPUT) | OW_HAS(HISTORY) | CHAT_EXTRAS, false, OW_PAIRS},
    {OW_FORM_SHAREGPT, OW_HAS(CONVERSATIONS) | PAIR, CHAT_EXTRAS, true, OW_PAIRS},
    {OW_FORM_EXCHANGE, OW_HAS(PROMPT) | PAIR, CHAT_EXTRAS, true, OW_PAIRS},
    {OW_FORM_MESSAGES, OW_HAS(MESSAGES) | PAIR, CHAT_EXTRAS, true, OW_PAIRS},
    {OW_FORM_EXCHANGE, PAIR, CHAT_EXTRAS, true, OW_PAIRS}, // each answer starts with the prompt

    {OW_FORM_TOKENIZED, OW_HAS(PROMPT_IDS), OW_HAS(ANSWER), true, OW_PROMPTS},
    {OW_FORM_EXCHANGE, OW_HAS(PROMPT), PROMPT_EXTRAS, false, OW_PROMPTS},
    {OW_FORM_ALPACA, OW_HAS(INSTRUCTION), OW_HAS(INPUT) | OW_HAS(HISTORY) | PROMPT_EXTRAS, false, OW_PROMPTS},
    {OW_FORM_EXCHANGE, OW_HAS(PROMPT), PROMPT_EXTRAS, true, OW_PROMPTS},
    {OW_FORM_MESSAGES, OW_HAS(MESSAGES), PROMPT_EXTRAS, true, OW_PROMPTS},
    {OW_FORM_SHAREGPT, OW_HAS(CONVERSATIONS), PROMPT_EXTRAS, true, OW_PROMPTS},
};

static bool takes_renamed(size_t form, const ow_column_map *columns) {
    return forms[form].use == columns->use && (columns->renamed & ~(forms[form].required | forms[form].optional)) == 0;
}

ow_status ow_columns_of(const ow_dataset_options *options, ow_column_map *columns, ow_error *error) {
    OW_TRY(ow_columns_parse(options, columns, error));
    for (size_t form = 0; form < OW_COUNT(forms); form++)
        if (takes_renamed(form, columns))
            return OW_OK;
    return ow_refuse(
        error,
        "--columns %s mixes the fields of different forms of record, or has one that this --objective does not read",
        options->columns);
}

bool ow_column_is_known(const ow_column_map *columns, ow_slice name) {
    unsigned read = 0;
    for (size_t form = 0; form < OW_COUNT(forms); form++)
        read |= forms[form].use == columns->use ? forms[form].required | forms[form].optional : 0;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
        if (read >> field & 1U && ow_column_may_hold(columns, name, field))
            return true;
    return false;
}

// `missing` is a column that --columns names, or NULL.
static ow_status refuse_columns(json_t *record, ow_record_use use, const char *missing, ow_error *error) {
    static const char *const expected[][2] = {
        [OW_EXAMPLES] =
            {"no known form (messages; prompt and completion; question and answer; text; input_ids; alpaca; sharegpt)",
             "prompt=A,completion=B"},
        [OW_PAIRS] = {"no pair (prompt, chosen and rejected; or prompt_ids, chosen_ids and rejected_ids)",
                      "prompt=A,chosen=B,rejected=C"},
        [OW_PROMPTS] = {"no prompt (prompt, question, messages or prompt_ids)", "prompt=A,answer=B"},
    };
    if (!missing && use == OW_EXAMPLES &&
        (json_object_get(record, "rejected") || json_object_get(record, "rejected_ids")))
        return ow_refuse(error, "pairs of \"chosen\" and \"rejected\" need --objective dpo or orpo; to use the "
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
        ow_error_set(error, "the record's columns are %s, which is %s; say what they hold, as in --columns %s",
                     found.data, expected[use][0], expected[use][1]);
    ow_text_free(&found);
    return OW_REFUSED;
}

// Sets the `wanted` fields. Returns those that have a value, and adds those that are null to *nulls.
static unsigned look_up(json_t *record, unsigned wanted, bool by_alias, ow_fields *fields, unsigned *nulls) {
    unsigned present = 0;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        const char *name = wanted >> field & 1U ? ow_find_column(record, fields->columns, field, by_alias) : NULL;
        json_t *value = name ? json_object_get(record, name) : NULL;
        if (!value)
            continue;
        fields->names[field] = name;
        fields->values[field] = json_is_null(value) ? NULL : value;
        *(json_is_null(value) ? nulls : &present) |= 1U << field;
    }
    return present;
}

ow_status ow_fields_of(json_t *record, const ow_column_map *columns, ow_fields *fields, ow_error *error) {
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
        if (columns->renamed >> field & 1U && !ow_find_column(record, columns, field, false))
            return refuse_columns(record, columns->use, columns->names[field], error);
    bool fell_through = false;
    const char *lacking = NULL; // the first column that a form needs, and that is null
    for (size_t form = 0; form < OW_COUNT(forms); form++) {
        if (!takes_renamed(form, columns))
            continue;
        *fields = (ow_fields){.form = forms[form].form, .columns = columns, .fell_through = fell_through};
        unsigned nulls = 0;
        const unsigned present = look_up(record, forms[form].required, forms[form].by_alias, fields, &nulls);
        if (present == forms[form].required && !(lacking && present == PAIR)) {
            look_up(record, forms[form].optional, true, fields, &nulls);
            return OW_OK;
        }
        fell_through |= present && nulls;
        for (ow_field field = 0; field < OW_FIELD_COUNT && (present | nulls) == forms[form].required; field++)
            lacking = !lacking && nulls >> field & 1U ? fields->names[field] : lacking;
    }
    if (lacking)
        return ow_refuse(error, "\"%.60s\" has no value; fill it in, or remove the record", lacking);
    return refuse_columns(record, columns->use, NULL, error);
}

static bool is_read(const ow_fields *fields, const char *key) {
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
        if (fields->names[field] && strcmp(fields->names[field], key) == 0)
            return true;
    return false;
}

void ow_describe_fields(json_t *record, const ow_fields *fields, ow_text *text) {
    const size_t start = text->length;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        const char *name = fields->names[field];
        if (name && !ow_slice_spells(ow_slice_of_string(name), fields->columns->names[field]))
            ow_text_addf(text, "%s\"%s\" as the %s", text->length > start ? ", " : "reading ", name,
                         ow_field_name(field));
    }
    size_t unread = 0;
    for (void *at = json_object_iter(record); at && unread <= MAX_COLUMNS_LISTED;
         at = json_object_iter_next(record, at)) {
        const char *name = json_object_iter_key(at);
        if (is_read(fields, name) || fields->columns->keeps_columns)
            continue;
        ow_text_add(text, unread > 0 ? ", " : text->length > start ? "; columns not read: " : "columns not read: ");
        if (unread++ == MAX_COLUMNS_LISTED)
            ow_text_add(text, "...");
        else
            ow_json_append_string(text, name, OW_MIN(strlen(name), MAX_NAME_LISTED));
    }
}
