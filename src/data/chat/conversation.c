#include "data/chat/conversation.h"

#include "base/numbers.h"
#include "data/chat/tool_calls.h"
#include "data/form/values.h"

const char *ow_tool_name(const json_t *tool) {
    const json_t *function = json_object_get(tool, "function");
    return json_string_value(json_object_get(function ? function : tool, "name"));
}

// Takes over `message`, which is NULL if memory ran out.
static ow_status insert(json_t *messages, size_t index, json_t *message, ow_error *error) {
    return json_array_insert_new(messages, index, message) == 0 ? OW_OK : ow_out_of_memory(error);
}

static json_t *message_of(const char *role, json_t *content) {
    return json_pack("{s:s, s:O}", "role", role, "content", content);
}

static json_t *last_of(const json_t *messages) {
    return json_array_get(messages, json_array_size(messages) - 1);
}

static bool is_system(const json_t *message) {
    return ow_message_is_from(message, "system") || ow_message_is_from(message, "developer");
}

bool ow_conversation_has_system(const ow_conversation *conversation) {
    return is_system(json_array_get(conversation->messages, 0));
}

ow_status ow_conversation_default_system(ow_conversation *conversation, const char *system, ow_error *error) {
    if (!system || ow_conversation_has_system(conversation))
        return OW_OK;
    json_t *message = json_pack("{s:s, s:s}", "role", "system", "content", system);
    return message ? insert(conversation->messages, 0, message, error) : ow_refuse(error, "--system is not UTF-8 text");
}

void ow_conversation_free(ow_conversation *conversation) {
    json_decref(conversation->messages);
    json_decref(conversation->tools);
    json_decref(conversation->variables);
    json_decref(conversation->documents);
    *conversation = (ow_conversation){0};
}

// ---- Lists of messages ----

// A round is ["question", "answer"] in a history, or {"human", "assistant"} in ms-swift's ShareGPT.
static bool read_round(const json_t *item, json_t **question, json_t **answer) {
    *question = json_array_size(item) == 2 ? json_array_get(item, 0) : json_object_get(item, "human");
    *answer = json_array_size(item) == 2 ? json_array_get(item, 1) : json_object_get(item, "assistant");
    return json_is_string(*question) && json_is_string(*answer);
}

static ow_status add_list(const ow_fields *fields, ow_field field, json_t *messages, ow_error *error) {
    const json_t *list = fields->values[field];
    const ow_message_options options = {fields->columns->train_on_all, fields->columns->unread & OW_HAS(REASONING),
                                        fields->columns->takes_images};
    const size_t settled = json_array_size(messages);
    if (!json_is_array(list))
        return ow_refuse(error, "\"%s\" must be a list of messages%s", fields->names[field],
                         field == OW_FIELD_HISTORY ? ", or of [question, answer] pairs of strings" : "");
    bool has_legacy_calls = false; // OpenAI's older form, whose results have the role "function"
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *message = json_array_get(list, i), *question, *answer;
        if (read_round(message, &question, &answer)) {
            OW_TRY(insert(messages, json_array_size(messages), message_of("user", question), error));
            OW_TRY(insert(messages, json_array_size(messages), message_of("assistant", answer), error));
            continue;
        }
        has_legacy_calls |= json_is_object(json_object_get(message, "function_call"));
        const ow_status status = ow_add_message(message, options, messages, settled, error);
        OW_TRY(ow_in_context(status, error, "message %zu of \"%s\": ", i + 1, fields->names[field]));
        if (has_legacy_calls && ow_message_is_from(message, "function") &&
            json_object_set_new(message, "role", json_string("tool")) != 0)
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

static ow_status make_context(json_t *messages, ow_error *error) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (ow_message_is_from(message, "assistant") && json_object_set_new(message, "weight", json_integer(0)) != 0)
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

bool ow_prompt_holds(const json_t *messages, const json_t *text) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!ow_message_is_from(message, "assistant") && ow_text_holds(json_object_get(message, "content"), text))
            return true;
    }
    return false;
}

// ---- The prompt ----

// The prompt, and then each column that belongs to it after a blank line.
static ow_status add_question(const ow_fields *fields, json_t *messages, ow_error *error) {
    const json_t *prompt = fields->values[OW_FIELD_PROMPT];
    ow_text text = {0};
    for (ow_field field = OW_FIELD_PROMPT; field <= OW_FIELD_CONTEXT; field++) {
        const json_t *value = fields->values[field];
        const bool may_repeat = field == OW_FIELD_QUESTION || fields->prompt_is_rendered;
        const bool repeats = json_equal(prompt, value) || (may_repeat && ow_text_holds(prompt, value));
        if (json_string_length(value) == 0 || (field != OW_FIELD_PROMPT && repeats))
            continue;
        ow_text_add(&text, text.length > 0 ? "\n\n" : "");
        ow_text_append(&text, json_string_value(value), json_string_length(value));
    }
    json_t *content = text.failed ? NULL : json_stringn_nocheck(ow_slice_of_text(&text).data, text.length);
    ow_text_free(&text);
    return insert(messages, 0, json_pack("{s:s, s:o}", "role", "user", "content", content), error);
}

// Messages have no place for such a column, so they must have been made with it.
static ow_status check_held(const ow_fields *fields, const json_t *messages, ow_error *error) {
    for (ow_field field = OW_FIELD_QUESTION; field <= OW_FIELD_CONTEXT; field++)
        if (!ow_is_empty(fields->values[field]) && !ow_prompt_holds(messages, fields->values[field]))
            return ow_refuse(
                error, "no message holds the text of \"%s\"; put it into one, or to leave it out, give --columns %s=",
                fields->names[field], ow_field_name(field));
    return OW_OK;
}

// Data sets letter, number and list choices in too many ways to guess which one the answer refers to.
static ow_status check_choices(const ow_fields *fields, const json_t *messages, ow_error *error) {
    const json_t *choices = fields->values[OW_FIELD_CHOICES];
    const json_t *list = json_object_get(choices, "text") ? json_object_get(choices, "text") : choices;
    const json_t *last = json_is_array(list) ? last_of(list) : json_is_object(list) ? json_object_get(list, "A") : list;
    if (!last || ow_is_empty(last) || json_is_object(last) || ow_prompt_holds(messages, last))
        return OW_OK;
    return ow_refuse(error,
                     "the prompt does not show its \"%s\"; to add them as they are, give --columns input=%s, or to "
                     "leave them out, --columns choices=",
                     fields->names[OW_FIELD_CHOICES], fields->names[OW_FIELD_CHOICES]);
}

// After the system message, unless the messages start with it already.
static ow_status add_history(const ow_fields *fields, json_t *messages, ow_error *error) {
    if (ow_is_empty(fields->values[OW_FIELD_HISTORY]))
        return OW_OK;
    json_auto_t *history = json_array();
    OW_TRY(history ? add_list(fields, OW_FIELD_HISTORY, history, error) : ow_out_of_memory(error));
    const size_t start = is_system(json_array_get(messages, 0)), count = json_array_size(history),
                 first = start && is_system(json_array_get(history, 0));
    bool repeats = true;
    for (size_t i = first; i < count; i++)
        repeats &= json_equal(json_object_get(json_array_get(history, i), "content"),
                              json_object_get(json_array_get(messages, start + i - first), "content"));
    for (size_t i = first; !repeats && i < count; i++)
        OW_TRY(insert(messages, start + i - first, json_incref(json_array_get(history, i)), error));
    return OW_OK;
}

// A history's answers are trained, as in LLaMA-Factory, where those in a prompt are not. A pair trains neither.
static ow_status add_prompt(const ow_fields *fields, json_t *messages, ow_error *error) {
    const ow_field field = fields->form == OW_FORM_MESSAGES ? OW_FIELD_MESSAGES : OW_FIELD_PROMPT;
    const bool is_text = json_is_string(fields->values[field]);
    OW_TRY(is_text ? add_question(fields, messages, error) : add_list(fields, field, messages, error));
    if (field == OW_FIELD_PROMPT && !fields->columns->train_on_all)
        OW_TRY(make_context(messages, error));
    OW_TRY(add_history(fields, messages, error));
    if (fields->columns->use != OW_EXAMPLES)
        OW_TRY(make_context(messages, error));
    OW_TRY(is_text ? OW_OK : check_held(fields, messages, error));
    return check_choices(fields, messages, error);
}

// ---- The answer ----

static ow_status add_answer(const ow_fields *fields, json_t *messages, ow_error *error) {
    json_t *answer = fields->values[OW_FIELD_COMPLETION], *reasoning = fields->values[OW_FIELD_REASONING];
    const size_t first = json_array_size(messages);
    if (!answer)
        return OW_OK;
    OW_TRY(json_is_string(answer) ? insert(messages, first, message_of("assistant", answer), error)
                                  : add_list(fields, OW_FIELD_COMPLETION, messages, error));
    if (ow_message_is_from(json_array_get(messages, first - 1), "assistant") &&
        ow_message_is_from(json_array_get(messages, first), "assistant"))
        return ow_refuse(error,
                         "the prompt ends with the assistant's message, which the answer may continue or follow; "
                         "to continue it, move its text to the start of each answer");
    // An answer that is a whole conversation repeats a prompt of one message.
    if (first == 1 && ow_prompt_holds(answer, json_object_get(json_array_get(messages, 0), "content")) &&
        !ow_is_answer(json_array_get(answer, 0)))
        json_array_remove(messages, 0);
    json_t *last = last_of(messages);
    if (ow_is_empty(reasoning) || ow_truth_of(reasoning) >= 0 || !ow_message_is_from(last, "assistant") ||
        ow_message_has_reasoning(last) || ow_text_holds(json_object_get(last, "content"), reasoning))
        return OW_OK;
    OW_TRY(ow_expect_string(fields, OW_FIELD_REASONING, error));
    return ow_set_reasoning(last, json_incref(reasoning), error);
}

// ---- Around them ----

// Some data has its system prompt both in a column and as the first message.
static ow_status add_system(const ow_fields *fields, json_t *messages, ow_error *error) {
    json_t *system = fields->values[OW_FIELD_SYSTEM];
    const json_t *first = json_array_get(messages, 0);
    OW_TRY(ow_expect_string(fields, OW_FIELD_SYSTEM, error));
    if (json_string_length(system) == 0 ||
        (ow_message_is_from(first, "system") && json_equal(json_object_get(first, "content"), system)))
        return OW_OK;
    return insert(messages, 0, message_of("system", system), error);
}

static ow_status read_variables(const ow_fields *fields, json_t **variables, ow_error *error) {
    json_t *given = fields->values[OW_FIELD_TEMPLATE_VARIABLES];
    const json_t *thinking = fields->values[OW_FIELD_ENABLE_THINKING];
    const double thinks = ow_number_of(thinking);
    if (given && !json_is_object(given))
        return ow_refuse(error, "\"%s\" must be an object", fields->names[OW_FIELD_TEMPLATE_VARIABLES]);
    if (thinks != 0 && thinks != 1 && !ow_is_empty(thinking))
        return ow_refuse(error, "\"%s\" must be true or false", fields->names[OW_FIELD_ENABLE_THINKING]);
    const json_t *own = json_object_get(given, "enable_thinking");
    if (!json_is_boolean(own) && thinks != 0 && thinks != 1) {
        *variables = json_incref(given);
        return OW_OK;
    }
    const bool is_on = json_is_boolean(own) ? json_is_true(own) : thinks == 1;
    *variables = json_pack("{s:b s:b}", "enable_thinking", is_on, "thinking", is_on); // the second is DeepSeek's name
    return *variables && (!given || json_object_update(*variables, given) == 0) ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_conversation_of(const ow_fields *fields, ow_conversation *conversation, ow_error *error) {
    *conversation = (ow_conversation){json_array(), .drops_reasoning = fields->columns->unread & OW_HAS(REASONING)};
    if (!conversation->messages)
        return ow_out_of_memory(error);
    if (json_array_size(fields->values[OW_FIELD_DOCUMENTS]) > 0)
        conversation->documents = json_incref(fields->values[OW_FIELD_DOCUMENTS]);
    conversation->documents_name = fields->names[OW_FIELD_DOCUMENTS];
    OW_TRY(read_variables(fields, &conversation->variables, error));
    OW_TRY(add_prompt(fields, conversation->messages, error));
    OW_TRY(add_answer(fields, conversation->messages, error));
    OW_TRY(add_system(fields, conversation->messages, error));
    return ow_read_tools(fields, conversation, error);
}
