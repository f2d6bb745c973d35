// One message, brought from the forms that data sets hold into the one that chat templates take.
#pragma once

#include "format/json.h"

// Templates differ in the key that they read reasoning from, so a message has its reasoning under each.
enum { OW_REASONING_KEYS = 3 };
extern const char *const ow_reasoning_keys[OW_REASONING_KEYS];

// In a message's content, stands for the next of its "images". It is U+FDD0, which Unicode keeps for such use.
#define OW_IMAGE_PLACE "\xef\xb7\x90"

typedef struct {
    bool train_on_all, drops_reasoning, takes_images;
} ow_message_options;

// Changes the message, and appends it to `messages`. Results of tools among its parts become messages before it, and
// calls that go on with the assistant's turn join the last message, unless that is one of the first `settled`.
ow_status ow_add_message(json_t *message, ow_message_options options, json_t *messages, size_t settled,
                         ow_error *error);
// Takes over `reasoning`, a string or NULL if memory ran out.
ow_status ow_set_reasoning(json_t *message, json_t *reasoning, ow_error *error);
bool ow_message_has_reasoning(const json_t *message);

bool ow_message_is_from(const json_t *message, const char *role);
// False for one with "weight": 0, which stands for every mark that a turn must not be learnt.
bool ow_message_is_trained(const json_t *message);
// Whether it has neither text, reasoning nor tool calls.
bool ow_message_is_empty(const json_t *message);
