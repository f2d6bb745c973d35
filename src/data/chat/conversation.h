// Every form of conversation, brought into the one that chat templates take.
#pragma once

#include "data/form/form.h"

// It owns its values. Each message is an object whose "role" and "content" are strings, with no null in it.
typedef struct {
    json_t *messages;
    json_t *tools;     // a list, or NULL
    json_t *variables; // more for the template, or NULL
} ow_conversation;

// For any form but tokenized and text. It may change the fields' values. Free the result even after a refusal.
ow_status ow_conversation_of(const ow_fields *fields, ow_conversation *conversation, ow_error *error);
void ow_conversation_free(ow_conversation *conversation);
// Puts a system message first, unless there is one, or `system` is NULL.
ow_status ow_conversation_default_system(ow_conversation *conversation, const char *system, ow_error *error);
bool ow_conversation_has_system(const ow_conversation *conversation);

bool ow_has_unknown_role(const ow_conversation *conversation);
bool ow_message_is_from(const json_t *message, const char *role);
// False for one with "weight": 0, which is what the answers inside a prompt get.
bool ow_message_is_trained(const json_t *message);
// The name in a tool's description or in a call of it; NULL if there is none.
const char *ow_tool_name(const json_t *tool);
