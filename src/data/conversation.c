#include "data/conversation.h"

#include "base/numbers.h"
#include "data/slice.h"

#include <ctype.h>
#include <string.h>

static const struct {
    const char *alias, *role;
} role_aliases[] = {
    {"human", "user"},    {"gpt", "assistant"},    {"chatgpt", "assistant"},      {"model", "assistant"},
    {"bot", "assistant"}, {"observation", "tool"}, {"function_response", "tool"},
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

ow_status ow_conversation_add(ow_conversation *conversation, const char *role, json_t *content, ow_error *error) {
    if (!conversation->messages)
        conversation->messages = json_array();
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

// ---- Tools ----

// Tools and calls are often kept as JSON inside a string, and one alone without a list. *list is owned.
static ow_status read_list(json_t *value, const char *name, json_t **list, ow_error *error) {
    json_error_t problem = {0};
    ow_slice text = ow_slice_of_json(value);
    *list = json_is_string(value) ? json_loadb(text.data, text.length, JSON_ALLOW_NUL, &problem) : json_incref(value);
    if (json_is_object(*list)) {
        *list = json_pack("[o]", *list);
        return *list ? OW_OK : ow_out_of_memory(error);
    }
    if (!json_is_array(*list))
        return ow_refuse(error, "%s must be a list, or a string that holds one as JSON%s%s", name,
                         problem.text[0] ? ": " : "", problem.text);
    return OW_OK;
}

// {"name", ...} becomes {"type": "function", "function": {"name", ...}}.
static ow_status wrap_functions(json_t *list, ow_error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        if (!ow_tool_name(item))
            return ow_refuse(error, "a tool or a call of one has no \"name\"");
        if (!json_object_get(item, "function") &&
            json_array_set_new(list, i, json_pack("{s:s, s:O}", "type", "function", "function", item)) != 0)
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

static ow_status read_tools(const ow_fields *fields, ow_conversation *conversation, ow_error *error) {
    json_t *tools = fields->values[OW_FIELD_TOOLS];
    if (!tools || is_text(tools, ""))
        return OW_OK;
    OW_TRY(read_list(tools, "\"tools\"", &conversation->tools, error));
    if (json_array_size(conversation->tools) == 0) { // some templates announce an empty list
        json_decref(conversation->tools);
        conversation->tools = NULL;
    }
    return fields->form == OW_FORM_SHAREGPT ? wrap_functions(conversation->tools, error) : OW_OK;
}

// ---- One message ----

static void remove_empty_keys(json_t *message) {
    for (void *at = json_object_iter(message), *next; at; at = next) {
        next = json_object_iter_next(message, at);
        const json_t *value = json_object_iter_value(at);
        if (json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0))
            json_object_del(message, json_object_iter_key(at));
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

static ow_status read_function_call(json_t *message, ow_error *error) {
    json_t *calls;
    ow_status status = read_list(json_object_get(message, "content"), "a function_call", &calls, error);
    if (status == OW_OK)
        status = wrap_functions(calls, error);
    if (status == OW_OK)
        status = set(message, "tool_calls", json_incref(calls), error);
    json_decref(calls);
    OW_TRY(status);
    json_object_del(message, "content");
    return set(message, "role", json_string("assistant"), error);
}

// In any case, and with any white space around it.
static bool spells(const json_t *role, const char *name) {
    ow_slice text = ow_slice_trim(ow_slice_of_json(role));
    size_t same = 0;
    while (same < text.length && name[same] && tolower((unsigned char)text.data[same]) == name[same])
        same++;
    return same == text.length && !name[same];
}

static ow_status normalise_role(json_t *message, ow_error *error) {
    const json_t *role = json_object_get(message, "role");
    if (!json_is_string(role))
        return ow_refuse(error, "it has no \"role\"; a message is {\"role\": \"user\", \"content\": \"...\"}");
    if (spells(role, "function_call"))
        return read_function_call(message, error);
    for (size_t i = 0; i < OW_COUNT(known_roles); i++)
        if (spells(role, known_roles[i]))
            return is_text(role, known_roles[i]) ? OW_OK : set(message, "role", json_string(known_roles[i]), error);
    for (size_t i = 0; i < OW_COUNT(role_aliases); i++)
        if (spells(role, role_aliases[i].alias))
            return set(message, "role", json_string(role_aliases[i].role), error);
    return OW_OK;
}

static ow_status normalise_message(json_t *message, ow_error *error) {
    remove_empty_keys(message);
    OW_TRY(move_key(message, "from", "role", error));
    OW_TRY(move_key(message, "value", "content", error));
    OW_TRY(normalise_role(message, error));
    const json_t *weight = json_object_get(message, "weight"), *content = json_object_get(message, "content");
    if (weight && (!json_is_number(weight) || (json_number_value(weight) != 0 && json_number_value(weight) != 1)))
        return ow_refuse(error, "its \"weight\" must be 0 or 1");
    if (json_is_array(content) || (!content && json_object_get(message, "tool_calls")))
        return join_parts(message, content, error);
    return json_is_string(content) ? OW_OK
                                   : ow_refuse(error, "its \"content\" must be a string or a list of text parts");
}

// ---- The forms ----

static ow_status add_messages(const ow_fields *fields, ow_field field, ow_conversation *conversation, ow_error *error) {
    const json_t *list = fields->values[field];
    const char *name = fields->columns->names[field];
    if (!json_is_array(list))
        return ow_refuse(error, "\"%s\" must be a list of messages%s", name,
                         fields->form == OW_FORM_EXCHANGE ? " or a string" : "");
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *message = json_array_get(list, i);
        ow_status status = normalise_message(message, error);
        if (status != OW_OK) {
            ow_error_prefix(error, "message %zu of \"%s\": ", i + 1, name);
            return status;
        }
        if (field == OW_FIELD_PROMPT && ow_message_is_from(message, "assistant"))
            OW_TRY(set(message, "weight", json_integer(0), error));
        OW_TRY(append(conversation->messages, json_incref(message), error));
    }
    return OW_OK;
}

static ow_status add_side(const ow_fields *fields, ow_field field, const char *role, ow_conversation *conversation,
                          ow_error *error) {
    if (json_is_string(fields->values[field]))
        return ow_conversation_add(conversation, role, json_incref(fields->values[field]), error);
    return add_messages(fields, field, conversation, error);
}

static ow_status add_history(const json_t *history, ow_conversation *conversation, ow_error *error) {
    bool valid = !history || json_is_array(history);
    for (size_t i = 0; valid && i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);
        json_t *question = json_array_get(pair, 0), *answer = json_array_get(pair, 1);
        valid = json_array_size(pair) == 2 && json_is_string(question) && json_is_string(answer);
        if (valid) {
            OW_TRY(ow_conversation_add(conversation, "user", json_incref(question), error));
            OW_TRY(ow_conversation_add(conversation, "assistant", json_incref(answer), error));
        }
    }
    return valid ? OW_OK : ow_refuse(error, "\"history\" must be a list of [instruction, output] pairs of strings");
}

static ow_status add_alpaca(const ow_fields *fields, ow_conversation *conversation, ow_error *error) {
    OW_TRY(ow_expect_string(fields, OW_FIELD_INSTRUCTION, error));
    OW_TRY(ow_expect_string(fields, OW_FIELD_INPUT, error));
    OW_TRY(ow_expect_string(fields, OW_FIELD_OUTPUT, error));
    OW_TRY(add_history(fields->values[OW_FIELD_HISTORY], conversation, error));
    ow_slice instruction = ow_slice_of_json(fields->values[OW_FIELD_INSTRUCTION]);
    ow_slice input = ow_slice_of_json(fields->values[OW_FIELD_INPUT]);
    ow_text prompt = {0};
    ow_text_append(&prompt, instruction.data, instruction.length);
    ow_text_add(&prompt, instruction.length > 0 && input.length > 0 ? "\n\n" : "");
    ow_text_append(&prompt, input.data, input.length);
    OW_TRY(ow_conversation_add(conversation, "user", string_from(&prompt), error));
    return ow_conversation_add(conversation, "assistant", json_incref(fields->values[OW_FIELD_OUTPUT]), error);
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
        return ow_refuse(error, "\"%s\" must be an object", fields->columns->names[OW_FIELD_TEMPLATE_VARIABLES]);
    OW_TRY(ow_expect_string(fields, OW_FIELD_SYSTEM, error));
    OW_TRY(add_turns(fields, conversation, error));
    OW_TRY(add_system(fields->values[OW_FIELD_SYSTEM], conversation->messages, error));
    return read_tools(fields, conversation, error);
}
