#include "data/form/columns.h"

#include "base/memory.h"

#include <string.h>

enum { MAX_ALIASES = 5 };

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

const char *ow_field_name(ow_field field) {
    return field_names[field];
}

static bool is_renamed(const ow_column_map *columns, ow_field field) {
    return columns->renamed >> field & 1U;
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

ow_status ow_columns_parse(const ow_dataset_options *options, ow_column_map *columns, ow_error *error) {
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
    return OW_OK;
}

void ow_columns_free(ow_column_map *columns) {
    ow_free(columns->storage);
    columns->storage = NULL;
}

bool ow_column_may_hold(const ow_column_map *columns, ow_slice name, ow_field field) {
    bool may = ow_slice_spells(name, columns->names[field]);
    for (size_t i = 0; i < MAX_ALIASES && aliases[field][i] && !is_renamed(columns, field); i++)
        may |= ow_slice_spells(name, aliases[field][i]);
    return may;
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

const char *ow_find_column(json_t *record, const ow_column_map *columns, ow_field field, bool by_alias) {
    const char *name = columns->names[field];
    if (is_renamed(columns, field))
        return find_key(record, name);
    const char *key = by_alias ? find_key(record, name) : json_object_get(record, name) ? name : NULL;
    key = key && is_claimed(columns, key) ? NULL : key;
    for (size_t i = 0; by_alias && !key && i < MAX_ALIASES && aliases[field][i]; i++)
        key = is_claimed(columns, aliases[field][i]) ? NULL : find_key(record, aliases[field][i]);
    return key;
}
