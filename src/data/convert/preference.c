#include "data/convert/preference.h"

#include "base/numbers.h"
#include "format/json.h"

#include <string.h>

// The field that holds the prompt, in each form of a pair or a prompt.
static ow_field prompt_field(const ow_fields *fields) {
    static const ow_field by_form[] = {[OW_FORM_TOKENIZED] = OW_FIELD_PROMPT_IDS,
                                       [OW_FORM_MESSAGES] = OW_FIELD_MESSAGES,
                                       [OW_FORM_SHAREGPT] = OW_FIELD_CONVERSATIONS,
                                       [OW_FORM_EXCHANGE] = OW_FIELD_PROMPT,
                                       [OW_FORM_ALPACA] = OW_FIELD_INSTRUCTION};
    return by_form[fields->form];
}

// ---- Pairs ----

// How many messages both answers start with. Each keeps one of its own.
static size_t common_messages(const json_t *chosen, const json_t *rejected) {
    size_t same = 0;
    while (same + 1 < OW_MIN(json_array_size(chosen), json_array_size(rejected)) &&
           json_equal(json_array_get(chosen, same), json_array_get(rejected, same)))
        same++;
    return same;
}

static bool starts_with_an_answer(const json_t *messages) {
    static const char *const roles[] = {"assistant", "gpt", "function_call"};
    const json_t *first = json_array_get(messages, 0), *role = json_object_get(first, "role");
    bool found = false;
    for (size_t i = 0; i < OW_COUNT(roles); i++)
        found |= ow_slice_spells(ow_slice_of_json(role ? role : json_object_get(first, "from")), roles[i]);
    return found;
}

static const json_t *content_of(const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    return content ? content : json_object_get(message, "value");
}

// Whether the prompt is messages that the chosen answer does not repeat.
static bool stands_apart(const json_t *prompt, const json_t *chosen) {
    for (size_t i = 0; i < json_array_size(prompt); i++)
        for (size_t j = 0; j < json_array_size(chosen); j++)
            if (json_equal(content_of(json_array_get(prompt, i)), content_of(json_array_get(chosen, j))))
                return false;
    return json_array_size(prompt) > 0;
}

static json_t *copy_of_messages(const json_t *list, size_t first, size_t end) {
    json_t *copy = json_array();
    for (size_t i = first; i < end; i++)
        if (json_array_append_new(copy, json_deep_copy(json_array_get(list, i))) != 0) {
            json_decref(copy);
            return NULL;
        }
    return copy;
}

// Each side gets copies, since reading messages changes them.
ow_status ow_pair_side_of(const ow_fields *pair, ow_field answer, ow_pair_side *side, ow_error *error) {
    const json_t *given = pair->values[answer], *prompt = pair->values[prompt_field(pair)];
    ow_fields *fields = &side->fields;
    *side = (ow_pair_side){*pair};
    // Answers that are whole conversations bring their own prompt, which a "prompt" column only repeats.
    const size_t common =
        prompt && (starts_with_an_answer(given) || stands_apart(prompt, pair->values[OW_FIELD_CHOSEN]))
            ? 0
            : common_messages(pair->values[OW_FIELD_CHOSEN], pair->values[OW_FIELD_REJECTED]);
    const bool is_text = !prompt && json_is_string(given),
               is_alpaca = pair->form == OW_FORM_ALPACA && common == 0 && json_is_string(given);
    if (is_text || is_alpaca) {
        fields->form = is_text ? OW_FORM_TEXT : OW_FORM_ALPACA;
        fields->fell_through = false;
        fields->values[is_text ? OW_FIELD_TEXT : OW_FIELD_OUTPUT] = pair->values[answer];
        return OW_OK;
    }
    if (!prompt && common == 0)
        return ow_refuse(error, "there is no \"prompt\", and the two answers do not start with the same messages");
    if (pair->form == OW_FORM_ALPACA && common == 0)
        return ow_expect_string(pair, answer, error);
    side->prompt = common > 0 ? copy_of_messages(given, 0, common) : json_deep_copy(prompt);
    side->answer = json_is_array(given)    ? copy_of_messages(given, common, json_array_size(given))
                   : json_is_object(given) ? json_pack("[o]", json_deep_copy(given))
                                           : json_deep_copy(given);
    fields->form = OW_FORM_EXCHANGE;
    fields->values[OW_FIELD_PROMPT] = side->prompt;
    fields->names[OW_FIELD_PROMPT] = pair->names[common > 0 ? answer : prompt_field(pair)];
    fields->values[OW_FIELD_COMPLETION] = side->answer;
    fields->names[OW_FIELD_COMPLETION] = pair->names[answer];
    return side->prompt && side->answer ? OW_OK : ow_out_of_memory(error);
}

void ow_pair_side_free(ow_pair_side *side) {
    json_decref(side->prompt);
    json_decref(side->answer);
}

ow_status ow_join_pair(ow_example *chosen, const ow_example *rejected, ow_error *error) {
    const size_t second = chosen->second = chosen->length;
    chosen->events |= rejected->events;
    OW_TRY(ow_example_resize(chosen, second + rejected->length, error));
    for (size_t i = 0; i < rejected->length; i++) {
        chosen->ids[second + i] = rejected->ids[i];
        chosen->labels[second + i] = rejected->labels[i];
    }
    // Of two whole texts, the prompt is what both start with.
    for (size_t i = 0;
         chosen->is_text && i + 1 < OW_MIN(second, rejected->length) && chosen->ids[i] == rejected->ids[i]; i++)
        chosen->labels[i] = chosen->labels[second + i] = OW_NO_TARGET;
    return OW_OK;
}

// ---- Prompts ----

ow_status ow_write_prompt_note(json_t *record, const ow_fields *fields, ow_text *note, ow_error *error) {
    json_t *object = fields->columns->keeps_columns ? json_copy(record) : json_object();
    json_t *answer = fields->values[OW_FIELD_ANSWER];
    json_object_del(object, "completion"); // that name is for what the model writes
    ow_text_truncate(note, 0);
    const bool whole = json_object_set(object, "prompt", fields->values[prompt_field(fields)]) == 0 &&
                       (!answer || json_object_set(object, "answer", answer) == 0);
    ow_json_append(note, whole ? object : NULL, JSON_SORT_KEYS);
    json_decref(object);
    return note->failed ? ow_out_of_memory(error) : OW_OK;
}
