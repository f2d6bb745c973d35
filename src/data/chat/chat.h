// A model's chat template, called as transformers' apply_chat_template calls it.
#pragma once

#include "data/chat/conversation.h"
#include "format/template.h"
#include "format/tokenizer.h"

// A template that oneway has saved applies the system message of its training, unless this variable is defined.
#define OW_NO_DEFAULT_SYSTEM "no_default_system"

// What it points to must last as long as the chat. Any but the first may be NULL or 0.
typedef struct {
    const char *model_folder;
    const char *file;                // as for ow_read_template_source: it replaces the model's template
    const char *system;              // the system message of a conversation that has none
    const json_t *arguments;         // an object of variables for the template; a record's own win
    int64_t now;                     // what the template takes for the time, in seconds since 1970; 0 for the clock's
    uint64_t room;                   // as a rendering has it
    bool no_default_system;          // --system ''
    struct ow_record_images *images; // where a prompt's images are listed
} ow_chat_options;

typedef struct {
    ow_chat_options options;
    ow_template *template; // NULL if the model has none
    const ow_tokenizer *tokenizer;
    bool wants_parts;             // it takes content only as [{"type": "text", "text": ...}]
    bool wants_arguments_as_text; // of tool calls
} ow_chat;

// The tokenizer must last.
ow_status ow_chat_load(const ow_tokenizer *tokenizer, const ow_chat_options *options, bool tools, ow_chat *chat,
                       ow_error *error);
void ow_chat_free(ow_chat *chat);

// Threads may share a chat. `prompt_answer` is add_generation_prompt.
ow_status ow_chat_render(const ow_chat *chat, const ow_conversation *conversation, bool prompt_answer,
                         ow_rendering *rendering, ow_error *error);
// The same for messages given as JSON, to see what the template does. One that it refuses gives no text.
ow_status ow_chat_probe(const ow_chat *chat, const char *messages, bool prompt_answer, ow_rendering *rendering,
                        ow_error *error);
// With variables as a record has them, or NULL.
ow_status ow_chat_probe_with(const ow_chat *chat, const char *messages, json_t *variables, bool prompt_answer,
                             ow_rendering *rendering, ow_error *error);
// The first special token after an answer, or -1. A base model that was taught a template ends its turn with it, though
// its configs do not name it.
ow_status ow_chat_end_of_turn(const ow_chat *chat, int32_t *id, ow_error *error);
// Whether a trial conversation comes out otherwise as the variable is given, left out, or has other values.
ow_status ow_chat_heeds(const ow_chat *chat, const char *variable, bool *heeded, ow_error *error);
