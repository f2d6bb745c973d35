#include "data/chat/conversation.h"

#include "base/numbers.h"
#include "data/chat/tool_calls.h"

#include <string.h>

static const struct {
    const char *alias, *role;
} role_aliases[] = {
    {"human", "user"},    {"gpt", "assistant"},    {"chatgpt", "assistant"},      {"model", "assistant"},
    {"bot", "assistant"}, {"observation", "tool"}, {"function_response", "tool"}, {"tool_response", "tool"},
};

static const char *const known_roles[] = {"system", "developer", "user", "assistant", "tool", "ipython", "function"};

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

bool ow_message_is_from(const json_t *message, const char *role) {
    return is_text(json_object_get(message, "role"), role);
}

bool ow_has_unknown_role(const ow_conversation *conversation) {
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        bool known = false;
        for (size_t role = 0; role < OW_COUNT(known_roles); role++)
            known |= ow_message_is_from(json_array_get(conversation->messages, i), known_roles[role]);
        if (!known)
            return true;
    }
    return false;
}

bool ow_message_is_trained(const json_t *message) {
    const json_t *weight = json_object_get(message, "weight");
    return !weight || json_number_value(weight) != 0;
}

const char *ow_tool_name(const json_t *tool) {
    const json_t *function = json_object_get(tool, "function");
    return json_string_value(json_object_get(function ? function : tool, "name"));
}

// Each takes over `value`, which is NULL if memory ran out.
static ow_status set(json_t *object, const char *key, json_t *value, ow_error *error) {
    return json_object_set_new_nocheck(object, key, value) == 0 ? OW_OK : ow_out_of_memory(error);
}

static ow_status append(json_t *list, json_t *value, ow_error *error) {
    return json_array_append_new(list, value) == 0 ? OW_OK : ow_out_of_memory(error);
}

// Frees `text`. NULL if memory ran out.
static json_t *string_from(ow_text *text) {
    ow_slice bytes = ow_slice_of_text(text);
    json_t *string = text->failed ? NULL : json_stringn_nocheck(bytes.data, bytes.length);
    ow_text_free(text);
    return string;
}

// Takes over `content`, a string or NULL if memory ran out.
static ow_status add_message(ow_conversation *conversation, const char *role, json_t *content, ow_error *error) {
    return append(conversation->messages, json_pack("{s:s, s:o}", "role", role, "content", content), error);
}

bool ow_conversation_has_system(const ow_conversation *conversation) {
    const json_t *first = json_array_get(conversation->messages, 0);
    return ow_message_is_from(first, "system") || ow_message_is_from(first, "developer");
}

ow_status ow_conversation_default_system(ow_conversation *conversation, const char *system, ow_error *error) {
    if (!system || ow_conversation_has_system(conversation))
        return OW_OK;
    json_t *message = json_pack("{s:s, s:s}", "role", "system", "content", system);
    if (!message)
        return ow_refuse(error, "--system is not UTF-8 text");
    return json_array_insert_new(conversation->messages, 0, message) == 0 ? OW_OK : ow_out_of_memory(error);
}

void ow_conversation_free(ow_conversation *conversation) {
    json_decref(conversation->messages);
    json_decref(conversation->tools);
    json_decref(conversation->variables);
    *conversation = (ow_conversation){0};
}

// ---- One message ----

static void remove_empty_keys(json_t *message) {
    for (void *at = json_object_iter(message), *next; at; at = next) {
        next = json_object_iter_next(message, at);
        const json_t *value = json_object_iter_value(at);
        const char *key = json_object_iter_key(at);
        if (json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0 && strcmp(key, "content") != 0))
            json_object_del(message, key);
    }
}

static ow_status move_key(json_t *message, const char *from, const char *to, ow_error *error) {
    json_t *value = json_object_get(message, from);
    if (!value || json_object_get(message, to))
        return OW_OK;
    OW_TRY(set(message, to, json_incref(value), error));
    json_object_del(message, from);
    return OW_OK;
}

static ow_status join_parts(json_t *message, const json_t *parts, ow_error *error) {
    ow_text text = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *string = json_is_string(part) ? part : json_object_get(part, "text");
        if (!json_is_string(string)) {
            ow_text_free(&text);
            return ow_refuse(error, "its content has a part that is not text; only text can be trained on");
        }
        ow_text_append(&text, json_string_value(string), json_string_length(string));
    }
    return set(message, "content", string_from(&text), error);
}

// Takes the calls out of message[key], and puts them under "tool_calls".
static ow_status read_calls(json_t *message, const char *key, ow_error *error) {
    json_t *calls = json_incref(json_object_get(message, key));
    if (!calls)
        return OW_OK;
    json_object_del(message, key);
    const ow_status status = ow_add_tool_calls(message, calls, error);
    json_decref(calls);
    return status;
}

static ow_status read_function_call(json_t *message, ow_error *error) {
    OW_TRY(read_calls(message, "tool_calls", error));
    OW_TRY(read_calls(message, "content", error));
    return set(message, "role", json_string("assistant"), error);
}

// In any case, and with any white space around it.
static bool spells(const json_t *role, const char *name) {
    return ow_slice_spells(ow_slice_trim(ow_slice_of_json(role)), name);
}

static ow_status normalise_role(json_t *message, ow_error *error) {
    const json_t *role = json_object_get(message, "role");
    if (!json_is_string(role))
        return ow_refuse(error, "it has no \"role\"; a message is {\"role\": \"user\", \"content\": \"...\"}");
    if (spells(role, "function_call") || spells(role, "tool_call"))
        return read_function_call(message, error);
    for (size_t i = 0; i < OW_COUNT(known_roles); i++)
        if (spells(role, known_roles[i]))
            return is_text(role, known_roles[i]) ? OW_OK : set(message, "role", json_string(known_roles[i]), error);
    for (size_t i = 0; i < OW_COUNT(role_aliases); i++)
        if (spells(role, role_aliases[i].alias))
            return set(message, "role", json_string(role_aliases[i].role), error);
    return OW_OK;
}

static bool is_structured_result(const json_t *message, const json_t *content) {
    const json_t *first = json_array_get(content, 0);
    const bool is_part = json_is_string(json_object_get(first, "text")) && json_object_get(first, "type");
    const bool is_result = ow_message_is_from(message, "tool") || ow_message_is_from(message, "ipython") ||
                           ow_message_is_from(message, "function");
    return is_result && content && !json_is_string(content) && !is_part;
}

static ow_status normalise_message(json_t *message, ow_error *error) {
    remove_empty_keys(message);
    OW_TRY(move_key(message, "from", "role", error));
    OW_TRY(move_key(message, "value", "content", error));
    OW_TRY(normalise_role(message, error));
    const json_t *weight = json_object_get(message, "weight"), *content = json_object_get(message, "content");
    if (weight && (!json_is_number(weight) || (json_number_value(weight) != 0 && json_number_value(weight) != 1)))
        return ow_refuse(error, "its \"weight\" must be 0 or 1");
    OW_TRY(read_calls(message, "tool_calls", error));
    OW_TRY(read_calls(message, "function_call", error));
    if (is_structured_result(message, content))
        return set(message, "content", ow_json_as_text(content), error);
    if (json_is_array(content) || (!content && json_object_get(message, "tool_calls")))
        return join_parts(message, content, error);
    return json_is_string(content) ? OW_OK
                                   : ow_refuse(error, "its \"content\" must be a string or a list of text parts");
}

// ---- The forms ----

static ow_status add_messages(const ow_fields *fields, ow_field field, ow_conversation *conversation, ow_error *error) {
    const json_t *list = fields->values[field];
    const char *name = fields->names[field];
    if (!json_is_array(list))
        return ow_refuse(error, "\"%s\" must be a list of messages%s", name,
                         fields->form == OW_FORM_EXCHANGE ? " or a string" : "");
    bool has_legacy_calls = false; // OpenAI's older form, whose results have the role "function"
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *message = json_array_get(list, i);
        has_legacy_calls |= json_is_object(json_object_get(message, "function_call"));
        ow_status status = normalise_message(message, error);
        if (status != OW_OK) {
            ow_error_prefix(error, "message %zu of \"%s\": ", i + 1, name);
            return status;
        }
        if (has_legacy_calls && ow_message_is_from(message, "function"))
            OW_TRY(set(message, "role", json_string("tool"), error));
        if (field == OW_FIELD_PROMPT && ow_message_is_from(message, "assistant"))
            OW_TRY(set(message, "weight", json_integer(0), error));
        OW_TRY(append(conversation->messages, json_incref(message), error));
    }
    return OW_OK;
}

static ow_status add_side(const ow_fields *fields, ow_field field, const char *role, ow_conversation *conversation,
                          ow_error *error) {
    if (!fields->values[field])
        return OW_OK;
    if (json_is_string(fields->values[field]))
        return add_message(conversation, role, json_incref(fields->values[field]), error);
    return add_messages(fields, field, conversation, error);
}

static ow_status add_history(const json_t *history, bool trained, ow_conversation *conversation, ow_error *error) {
    bool valid = !history || json_is_array(history);
    for (size_t i = 0; valid && i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);
        json_t *question = json_array_get(pair, 0), *answer = json_array_get(pair, 1);
        valid = json_array_size(pair) == 2 && json_is_string(question) && json_is_string(answer);
        if (valid) {
            OW_TRY(add_message(conversation, "user", json_incref(question), error));
            OW_TRY(add_message(conversation, "assistant", json_incref(answer), error));
            if (!trained)
                OW_TRY(set(json_array_get(conversation->messages, 2 * i + 1), "weight", json_integer(0), error));
        }
    }
    return valid ? OW_OK : ow_refuse(error, "\"history\" must be a list of [instruction, output] pairs of strings");
}

static ow_status add_alpaca(const ow_fields *fields, ow_conversation *conversation, ow_error *error) {
    OW_TRY(ow_expect_string(fields, OW_FIELD_INSTRUCTION, error));
    OW_TRY(ow_expect_string(fields, OW_FIELD_INPUT, error));
    OW_TRY(ow_expect_string(fields, OW_FIELD_OUTPUT, error));
    OW_TRY(add_history(fields->values[OW_FIELD_HISTORY], fields->columns->use == OW_EXAMPLES, conversation, error));
    ow_slice instruction = ow_slice_of_json(fields->values[OW_FIELD_INSTRUCTION]);
    ow_slice input = ow_slice_of_json(fields->values[OW_FIELD_INPUT]);
    ow_text prompt = {0};
    ow_text_append(&prompt, instruction.data, instruction.length);
    ow_text_add(&prompt, instruction.length > 0 && input.length > 0 ? "\n\n" : "");
    ow_text_append(&prompt, input.data, input.length);
    OW_TRY(add_message(conversation, "user", string_from(&prompt), error));
    return add_side(fields, OW_FIELD_OUTPUT, "assistant", conversation, error);
}

static ow_status add_turns(const ow_fields *fields, ow_conversation *conversation, ow_error *error) {
    switch (fields->form) {
    case OW_FORM_ALPACA:
        return add_alpaca(fields, conversation, error);
    case OW_FORM_EXCHANGE:
        OW_TRY(add_side(fields, OW_FIELD_PROMPT, "user", conversation, error));
        return add_side(fields, OW_FIELD_COMPLETION, "assistant", conversation, error);
    case OW_FORM_SHAREGPT:
        return add_messages(fields, OW_FIELD_CONVERSATIONS, conversation, error);
    default:
        return add_messages(fields, OW_FIELD_MESSAGES, conversation, error);
    }
}

// Some data has its system prompt both in a column and as the first message.
static ow_status add_system(json_t *system, json_t *messages, ow_error *error) {
    const json_t *first = json_array_get(messages, 0);
    if (json_string_length(system) == 0 ||
        (ow_message_is_from(first, "system") && json_equal(json_object_get(first, "content"), system)))
        return OW_OK;
    json_t *message = json_pack("{s:s, s:O}", "role", "system", "content", system);
    return json_array_insert_new(messages, 0, message) == 0 ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_conversation_of(const ow_fields *fields, ow_conversation *conversation, ow_error *error) {
    *conversation = (ow_conversation){.messages = json_array(),
                                      .variables = json_incref(fields->values[OW_FIELD_TEMPLATE_VARIABLES])};
    if (!conversation->messages)
        return ow_out_of_memory(error);
    if (conversation->variables && !json_is_object(conversation->variables))
        return ow_refuse(error, "\"%s\" must be an object", fields->names[OW_FIELD_TEMPLATE_VARIABLES]);
    OW_TRY(ow_expect_string(fields, OW_FIELD_SYSTEM, error));
    OW_TRY(add_turns(fields, conversation, error));
    OW_TRY(add_system(fields->values[OW_FIELD_SYSTEM], conversation->messages, error));
    return ow_read_tools(fields, conversation, error);
}
