#include "data/form/columns.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NAMES = 8 };

// A field's own name, and then those under which other trainers and data sets keep it.
static const char *const names[OW_FIELD_COUNT][MAX_NAMES + 1] = {
    [OW_FIELD_INPUT_IDS] = {"input_ids"},
    [OW_FIELD_LABELS] = {"labels"},
    [OW_FIELD_SHIFT_LABELS] = {"shift_labels"},
    [OW_FIELD_ATTENTION_MASK] = {"attention_mask"},
    [OW_FIELD_COMPLETION_MASK] = {"completion_mask"},
    [OW_FIELD_ASSISTANT_MASKS] = {"assistant_masks", "assistant_mask"},
    [OW_FIELD_LOSS_MASK] = {"loss_mask", "loss_scale", "response_mask"},
    [OW_FIELD_SEQ_LENGTHS] = {"seq_lengths", "seq_lens", "cu_seqlens"},
    [OW_FIELD_POSITION_IDS] = {"position_ids"},
    [OW_FIELD_PROMPT_IDS] = {"prompt_ids", "prompt_input_ids"},
    [OW_FIELD_CHOSEN_IDS] = {"chosen_ids", "chosen_input_ids"},
    [OW_FIELD_REJECTED_IDS] = {"rejected_ids", "rejected_input_ids"},
    [OW_FIELD_SEGMENTS] = {"segments"},
    [OW_FIELD_MESSAGES] = {"messages", "conversations", "conversation", "input.messages"},
    [OW_FIELD_PROMPT] = {"prompt", "instruction", "question", "query", "problem", "input"},
    [OW_FIELD_QUESTION] = {"question", "query", "problem"},
    [OW_FIELD_INPUT] = {"input"},
    [OW_FIELD_CONTEXT] = {"context", "contexts", "article", "passage"},
    [OW_FIELD_CHOICES] = {"choices", "options"},
    [OW_FIELD_HISTORY] = {"history", "chat_history", "conversation_history"},
    [OW_FIELD_SYSTEM] = {"system", "system_prompt", "system_message", "system_instruction"},
    [OW_FIELD_DOCUMENTS] = {"documents", "document"},
    [OW_FIELD_TOOLS] = {"tools", "functions", "input.tools"},
    [OW_FIELD_TEMPLATE_VARIABLES] = {"chat_template_kwargs"},
    [OW_FIELD_ENABLE_THINKING] = {"enable_thinking"},
    [OW_FIELD_COMPLETION] = {"completion", "output", "response", "solution", "answer", "target", "generation"},
    [OW_FIELD_REASONING] = {"reasoning", "reasoning_content", "thinking"},
    [OW_FIELD_TEXT] = {"text"},
    [OW_FIELD_CHOSEN] = {"chosen", "chosen_response", "response_chosen", "preferred_output", "chosen_messages"},
    [OW_FIELD_REJECTED] = {"rejected", "rejected_response", "response_rejected", "non_preferred_output",
                           "rejected_messages"},
    [OW_FIELD_REJECTED_TOOLS] = {"rejected_tools"},
    [OW_FIELD_ANSWER] = {"answer", "ground_truth", "reward_model.ground_truth", "reference_answer", "solution",
                         "completion", "output", "response"},
    [OW_FIELD_LABEL] = {"label", "kto_tag", "labels"},
    [OW_FIELD_WEIGHT] = {"weight", "sample_weight", "loss_weight", "loss", "train"},
    [OW_FIELD_IMAGES] = {"images", "image", "image_path", "image_paths", "image_url", "image_urls", "rejected_images",
                         "pixel_values"},
    [OW_FIELD_VIDEOS] = {"videos", "video", "video_path", "video_url"},
    [OW_FIELD_AUDIOS] = {"audios", "audio", "audio_path", "audio_url"},
};

const char *ow_field_name(ow_field field) {
    return names[field][0];
}

bool ow_names_field(const char *name, ow_field field) {
    const bool has_two = (OW_HAS(MESSAGES) | OW_HAS(PROMPT) | OW_HAS(COMPLETION)) >> field & 1U;
    const ow_slice text = ow_slice_of_string(name);
    return ow_slice_spells(text, names[field][0]) || (has_two && ow_slice_spells(text, names[field][1]));
}

// ---- --columns ----

static ow_status rename_column(char *pair, ow_column_map *columns, ow_error *error) {
    pair += strspn(pair, " ");
    char *equals = strchr(pair, '=');
    if (!equals)
        return ow_refuse(error, "--columns: \"%s\" is not FIELD=COLUMN, as in prompt=question,completion=answer", pair);
    *equals = '\0';
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        if (!ow_names_field(pair, field))
            continue;
        if (columns->given[field])
            return ow_refuse(error, "--columns names \"%s\" twice", ow_field_name(field));
        columns->given[field] = equals + 1;
        *(equals[1] ? &columns->renamed : &columns->unread) |= (ow_field_set)1 << field;
        return OW_OK;
    }
    return ow_refuse(error,
                     "--columns: \"%s\" is no field; before \"=\" comes a field, such as prompt, completion, messages, "
                     "system or text, and after it your column",
                     pair);
}

static ow_status add_format(const char *option, const char *text, ow_field field, ow_column_map *columns,
                            ow_error *error) {
    if (!text)
        return OW_OK;
    if (columns->given[field])
        return ow_refuse(error, "%s builds the %s, and --columns names that too; leave out one of them", option,
                         ow_field_name(field));
    columns->given[field] = option;
    columns->renamed |= (ow_field_set)1 << field;
    ow_field_format *format = &columns->formats[field != OW_FIELD_PROMPT];
    OW_TRY(ow_field_format_parse(option, text, &columns->arena, format, error));
    if (format->count == 1 && !(field == OW_FIELD_PROMPT && columns->takes_images)) // one question suits many images
        return ow_refuse(error, "%s names no column, so all records would get the same text; write one as {column}",
                         option);
    return OW_OK;
}

// A format is the whole prompt, so no column follows it unless --columns says so.
static ow_status add_formats(const ow_dataset_options *options, ow_column_map *columns, ow_error *error) {
    for (ow_field field = OW_FIELD_QUESTION; options->prompt_format && field <= OW_FIELD_CHOICES; field++)
        columns->given[field] = columns->given[field] ? columns->given[field] : "";
    OW_TRY(add_format("--prompt-format", options->prompt_format, OW_FIELD_PROMPT, columns, error));
    return add_format("--completion-format", options->completion_format,
                      options->use == OW_PROMPTS ? OW_FIELD_ANSWER : OW_FIELD_COMPLETION, columns, error);
}

ow_status ow_columns_parse(const ow_dataset_options *options, ow_column_map *columns, ow_error *error) {
    const char *option = options->columns;
    *columns = (ow_column_map){.storage = option ? ow_strdup(option) : NULL,
                               options->use,
                               options->keeps_columns,
                               options->train_on_all,
                               .takes_images = options->images != NULL};
    if (option && !columns->storage)
        return ow_out_of_memory(error);
    for (char *pair = columns->storage, *next; pair; pair = next) {
        next = strchr(pair, ',');
        if (next)
            *next++ = '\0';
        OW_TRY(rename_column(pair, columns, error));
    }
    if (options->use == OW_PROMPTS && columns->renamed & OW_HAS(COMPLETION) && !columns->given[OW_FIELD_ANSWER]) {
        columns->given[OW_FIELD_ANSWER] = columns->given[OW_FIELD_COMPLETION]; // so training's --columns serve
        columns->given[OW_FIELD_COMPLETION] = NULL;
        columns->renamed ^= OW_HAS(COMPLETION) | OW_HAS(ANSWER);
    }
    for (ow_field field = OW_FIELD_LABEL; options->unscored && field <= OW_FIELD_WEIGHT; field++)
        columns->given[field] = columns->given[field] ? columns->given[field] : "";
    return add_formats(options, columns, error);
}

void ow_columns_free(ow_column_map *columns) {
    ow_arena_free(&columns->arena);
    ow_free(columns->storage);
    columns->storage = NULL;
}

// ---- Finding ----

const ow_field_format *ow_format_of(const ow_column_map *columns, ow_field field) {
    const ow_field_format *format = &columns->formats[field != OW_FIELD_PROMPT];
    return format->option && format->option == columns->given[field] ? format : NULL;
}

bool ow_column_is_in_a_format(const ow_column_map *columns, ow_slice name) {
    return ow_field_format_reads(&columns->formats[0], name) || ow_field_format_reads(&columns->formats[1], name);
}

const char *ow_column_candidate(const ow_column_map *columns, ow_field field, size_t index) {
    const char *given = columns->given[field];
    if (given)
        return index == 0 && *given ? given : NULL;
    return names[field][index];
}

bool ow_path_is_in_column(const char *path, ow_slice column) {
    return ow_slice_spells(column, path) || (strlen(path) > column.length && path[column.length] == '.' &&
                                             ow_slice_starts_with(ow_slice_of_string(path), column));
}

bool ow_column_may_hold(const ow_column_map *columns, ow_slice name, ow_field_set fields) {
    const char *path;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
        for (size_t i = 0; fields >> field & 1U && (path = ow_column_candidate(columns, field, i)); i++)
            if (ow_path_is_in_column(path, name))
                return true;
    return false;
}

// One step of a path: a key, or an index that counts from the end if it is negative.
static json_t *step_into(json_t *value, ow_slice step, json_t *made) {
    const ow_slice text = ow_slice_of_json(value);
    if (made && text.length > 0) {
        value = json_loadb(text.data, text.length, JSON_ALLOW_NUL, NULL);
        if (json_array_append_new(made, value) != 0)
            return NULL;
    }
    if (json_is_array(value)) {
        char *end;
        const long index = strtol(step.data, &end, 10);
        const bool is_index = step.length > 0 && end == step.data + step.length;
        return is_index ? json_array_get(value, (size_t)index + (index < 0 ? json_array_size(value) : 0)) : NULL;
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (strlen(json_object_iter_key(at)) == step.length &&
            memcmp(json_object_iter_key(at), step.data, step.length) == 0)
            return json_object_iter_value(at);
    return NULL;
}

json_t *ow_find_column(json_t *record, const char **name, json_t *made) {
    json_t *value = NULL;
    const char *path = *name;
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at)) {
        const char *key = json_object_iter_key(at);
        if ((*key | ' ') == (*path | ' ') && ow_slice_spells(ow_slice_of_string(key), path) &&
            (!value || strcmp(key, path) == 0)) {
            value = json_object_iter_value(at);
            *name = key;
        }
    }
    if (value || !strchr(path, '.'))
        return value;
    for (value = record; value && *path; path += *path == '.') {
        const ow_slice step = {path, strcspn(path, ".")};
        value = step_into(value, step, made);
        path += step.length;
    }
    return value;
}
