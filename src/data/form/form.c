#include "data/form/form.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>

#define HAS(field) (1U << OW_FIELD_##field)
#define CHAT_EXTRAS (HAS(SYSTEM) | HAS(TOOLS) | HAS(TEMPLATE_VARIABLES))
#define PAIR (HAS(CHOSEN) | HAS(REJECTED))
#define PROMPT_EXTRAS (HAS(ANSWER) | CHAT_EXTRAS)

enum { MAX_COLUMNS_LISTED = 12, MAX_NAME_LISTED = 40, MAX_ALIASES = 5 };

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
    [OW_FIELD_CHOSEN] = "chosen",
    [OW_FIELD_REJECTED] = "rejected",
    [OW_FIELD_PROMPT_IDS] = "prompt_ids",
    [OW_FIELD_CHOSEN_IDS] = "chosen_ids",
    [OW_FIELD_REJECTED_IDS] = "rejected_ids",
    [OW_FIELD_ANSWER] = "answer",
};

// Other names under which data sets keep a field, the likeliest first.
static const char *const aliases[OW_FIELD_COUNT][MAX_ALIASES] = {
    [OW_FIELD_MESSAGES] = {"conversation"},
    [OW_FIELD_PROMPT] = {"instruction", "question", "query", "problem", "input"},
    [OW_FIELD_COMPLETION] = {"output", "response", "solution", "answer"},
    [OW_FIELD_INSTRUCTION] = {"prompt", "question", "query", "problem"},
    [OW_FIELD_INPUT] = {"context"},
    [OW_FIELD_OUTPUT] = {"completion", "response", "solution", "answer"},
    [OW_FIELD_SYSTEM] = {"system_prompt"},
    [OW_FIELD_TOOLS] = {"functions"},
    [OW_FIELD_CHOSEN] = {"chosen_response", "response_chosen"},
    [OW_FIELD_REJECTED] = {"rejected_response", "response_rejected"},
    [OW_FIELD_PROMPT_IDS] = {"prompt_input_ids"},
    [OW_FIELD_CHOSEN_IDS] = {"chosen_input_ids"},
    [OW_FIELD_REJECTED_IDS] = {"rejected_input_ids"},
    [OW_FIELD_ANSWER] = {"ground_truth", "solution", "completion", "output", "response"},
};

// The first that fits wins: data sets often keep a rendered "text" beside the columns that it was made from.
static const struct {
    ow_form form;
    unsigned required, optional;
    bool by_alias; // the required fields may have other names, or another case, as the optional ones always may
    ow_record_use use;
} forms[] = {
    {OW_FORM_TOKENIZED, HAS(INPUT_IDS),
     HAS(LABELS) | HAS(ATTENTION_MASK) | HAS(COMPLETION_MASK) | HAS(ASSISTANT_MASKS)},
    {OW_FORM_MESSAGES, HAS(MESSAGES), CHAT_EXTRAS},
    {OW_FORM_SHAREGPT, HAS(CONVERSATIONS), CHAT_EXTRAS},
    {OW_FORM_EXCHANGE, HAS(PROMPT) | HAS(COMPLETION), CHAT_EXTRAS},
    {OW_FORM_ALPACA, HAS(INSTRUCTION) | HAS(OUTPUT), HAS(INPUT) | HAS(HISTORY) | CHAT_EXTRAS},
    {OW_FORM_MESSAGES, HAS(MESSAGES), CHAT_EXTRAS, true},
    {OW_FORM_SHAREGPT, HAS(CONVERSATIONS), CHAT_EXTRAS, true},
    {OW_FORM_ALPACA, HAS(INSTRUCTION) | HAS(OUTPUT) | HAS(INPUT), HAS(HISTORY) | CHAT_EXTRAS, true},
    {OW_FORM_ALPACA, HAS(INSTRUCTION) | HAS(OUTPUT) | HAS(HISTORY), CHAT_EXTRAS, true},
    {OW_FORM_EXCHANGE, HAS(PROMPT) | HAS(COMPLETION), CHAT_EXTRAS, true},
    {OW_FORM_TEXT, HAS(TEXT), 0, true},

    {OW_FORM_TOKENIZED, HAS(PROMPT_IDS) | HAS(CHOSEN_IDS) | HAS(REJECTED_IDS), 0, true, OW_PAIRS},
    {OW_FORM_EXCHANGE, HAS(PROMPT) | PAIR, CHAT_EXTRAS, false, OW_PAIRS},
    {OW_FORM_ALPACA, HAS(INSTRUCTION) | PAIR, HAS(INPUT) | HAS(HISTORY) | CHAT_EXTRAS, false, OW_PAIRS},
    {OW_FORM_SHAREGPT, HAS(CONVERSATIONS) | PAIR, CHAT_EXTRAS, true, OW_PAIRS},
    {OW_FORM_EXCHANGE, HAS(PROMPT) | PAIR, CHAT_EXTRAS, true, OW_PAIRS},
    {OW_FORM_MESSAGES, HAS(MESSAGES) | PAIR, CHAT_EXTRAS, true, OW_PAIRS},
    {OW_FORM_EXCHANGE, PAIR, CHAT_EXTRAS, true, OW_PAIRS}, // each answer starts with the prompt

    {OW_FORM_TOKENIZED, HAS(PROMPT_IDS), HAS(ANSWER), true, OW_PROMPTS},
    {OW_FORM_EXCHANGE, HAS(PROMPT), PROMPT_EXTRAS, false, OW_PROMPTS},
    {OW_FORM_ALPACA, HAS(INSTRUCTION), HAS(INPUT) | HAS(HISTORY) | PROMPT_EXTRAS, false, OW_PROMPTS},
    {OW_FORM_EXCHANGE, HAS(PROMPT), PROMPT_EXTRAS, true, OW_PROMPTS},
    {OW_FORM_MESSAGES, HAS(MESSAGES), PROMPT_EXTRAS, true, OW_PROMPTS},
    {OW_FORM_SHAREGPT, HAS(CONVERSATIONS), PROMPT_EXTRAS, true, OW_PROMPTS},
};

static bool is_renamed(const ow_column_map *columns, ow_field field) {
    return columns->renamed >> field & 1U;
}

static bool takes_renamed(size_t form, const ow_column_map *columns) {
    return forms[form].use == columns->use && (columns->renamed & ~(forms[form].required | forms[form].optional)) == 0;
}

static ow_status rename_column(char *pair, ow_column_map *columns, ow_error *error) {
    pair += strspn(pair, " ");
    char *equals = strchr(pair, '=');
    if (!equals || !equals[1])
        return ow_refuse(error, "--columns: \"%s\" is not FIELD=COLUMN, as in prompt=question,completion=answer", pair);
    *equals = '\0';
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        if (strcmp(pair, field_names[field]) != 0)
            continue;
        if (is_renamed(columns, field))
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

ow_status ow_columns_of(const ow_dataset_options *options, ow_column_map *columns, ow_error *error) {
    const char *option = options->columns;
    *columns = (ow_column_map){.storage = option ? ow_strdup(option) : NULL, options->use, options->keeps_columns};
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
    return ow_refuse(
        error,
        "--columns %s mixes the fields of different forms of record, or has one that this --objective does not read",
        option);
}

ow_status ow_columns_parse(const char *option, ow_column_map *columns, ow_error *error) {
    return ow_columns_of(&(ow_dataset_options){.columns = option}, columns, error);
}

void ow_columns_free(ow_column_map *columns) {
    ow_free(columns->storage);
    columns->storage = NULL;
}

bool ow_column_is_known(const ow_column_map *columns, ow_slice name) {
    unsigned read = 0;
    for (size_t form = 0; form < OW_COUNT(forms); form++)
        read |= forms[form].use == columns->use ? forms[form].required | forms[form].optional : 0;
    bool known = false;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        if (!(read >> field & 1U))
            continue;
        known |= ow_slice_spells(name, columns->names[field]);
        for (size_t i = 0; i < MAX_ALIASES && aliases[field][i] && !is_renamed(columns, field); i++)
            known |= ow_slice_spells(name, aliases[field][i]);
    }
    return known;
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

// Whether --columns gives the column to a field.
static bool is_claimed(const ow_column_map *columns, const char *key) {
    for (ow_field field = 0; columns->renamed && field < OW_FIELD_COUNT; field++)
        if (is_renamed(columns, field) && ow_slice_spells(ow_slice_of_string(key), columns->names[field]))
            return true;
    return false;
}

// The record's own spelling of a column's name, or NULL.
static const char *find_key(json_t *record, const char *name) {
    if (json_object_get(record, name))
        return name;
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (ow_slice_spells(ow_slice_of_string(json_object_iter_key(at)), name))
            return json_object_iter_key(at);
    return NULL;
}

// The column that holds the field, or NULL.
static const char *find_column(json_t *record, const ow_column_map *columns, ow_field field, bool by_alias) {
    const char *name = columns->names[field];
    if (is_renamed(columns, field))
        return find_key(record, name);
    const char *key = by_alias ? find_key(record, name) : json_object_get(record, name) ? name : NULL;
    key = key && is_claimed(columns, key) ? NULL : key;
    for (size_t i = 0; by_alias && !key && i < MAX_ALIASES && aliases[field][i]; i++)
        key = is_claimed(columns, aliases[field][i]) ? NULL : find_key(record, aliases[field][i]);
    return key;
}

// Sets the `wanted` fields. Returns those that have a value, and adds those that are null to *nulls.
static unsigned look_up(json_t *record, unsigned wanted, bool by_alias, ow_fields *fields, unsigned *nulls) {
    unsigned present = 0;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        const char *name = wanted >> field & 1U ? find_column(record, fields->columns, field, by_alias) : NULL;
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
        if (is_renamed(columns, field) && !find_key(record, columns->names[field]))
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
                         field_names[field]);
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
