#include "data/chat/chat.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/slice.h"
#include "data/chat/images.h"
#include "data/chat/template_source.h"

#include <string.h>

#define PROBE "7310594" // text that no template writes by itself, or changes
#define QUESTION "{\"role\": \"user\", \"content\": \"b\"}"
#define ANSWER "{\"role\": \"assistant\", \"content\": \"c\", \"reasoning_content\": \"d\", \"thinking\": \"d\"}"
#define CALL(arguments)                                                                                             \
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"call00001\", \"type\": \"function\"," \
    " \"function\": {\"name\": \"e\", \"arguments\": " arguments "}}]}"

static const char *const special_tokens[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

// A copy of the messages in which those with images, or `all`, have their content as a list of parts. NULL if memory
// ran out.
static json_t *with_parts(const json_t *messages, bool all) {
    json_t *copies = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *copy = json_copy(message);
        json_t *content = json_object_get(message, "content");
        json_t *parts = json_object_get(message, "images") ? ow_parts_with_images(message)
                        : all                              ? json_pack("[{s:s, s:O}]", "type", "text", "text", content)
                                                           : json_incref(content);
        json_object_del(copy, "images");
        const bool filled = json_object_set_new(copy, "content", parts) == 0;
        if (json_array_append_new(copies, copy) != 0 || !filled) {
            json_decref(copies);
            return NULL;
        }
    }
    return copies;
}

static bool define(json_t *variables, const char *name, json_t *value) {
    return json_object_set_new_nocheck(variables, name, value) == 0;
}

static bool define_all(const ow_chat *chat, const ow_conversation *conversation, bool prompt_answer,
                       json_t *variables) {
    for (size_t i = 0; i < OW_COUNT(special_tokens); i++) {
        const char *text = ow_tokenizer_special_text(chat->tokenizer, special_tokens[i]);
        if (text && !define(variables, special_tokens[i], json_string_nocheck(text)))
            return false;
    }
    json_t *messages = conversation->messages;
    return define(variables, "documents",
                  conversation->documents ? json_incref(conversation->documents) : json_null()) &&
           define(variables, "tools", conversation->tools ? json_incref(conversation->tools) : json_null()) &&
           (!chat->options.no_default_system || define(variables, OW_NO_DEFAULT_SYSTEM, json_true())) &&
           (!chat->options.arguments || json_object_update(variables, (json_t *)chat->options.arguments) == 0) &&
           (!conversation->variables || json_object_update(variables, conversation->variables) == 0) &&
           define(variables, "add_generation_prompt", json_boolean(prompt_answer)) &&
           define(variables, "messages",
                  chat->wants_parts || ow_conversation_has_images(conversation)
                      ? with_parts(messages, chat->wants_parts)
                      : json_incref(messages));
}

ow_status ow_chat_render(const ow_chat *chat, const ow_conversation *conversation, bool prompt_answer,
                         ow_rendering *rendering, ow_error *error) {
    json_auto_t *variables = json_object();
    rendering->room = chat->options.room;
    if (!variables || !define_all(chat, conversation, prompt_answer, variables))
        return ow_out_of_memory(error);
    return ow_template_render(chat->template, variables, rendering, error);
}

ow_status ow_chat_probe_with(const ow_chat *chat, const char *messages, json_t *variables, bool prompt_answer,
                             ow_rendering *rendering, ow_error *error) {
    ow_conversation conversation = {.messages = json_loads(messages, 0, NULL), .variables = json_incref(variables)};
    ow_status status = conversation.messages ? ow_chat_render(chat, &conversation, prompt_answer, rendering, error)
                                             : ow_out_of_memory(error);
    ow_conversation_free(&conversation);
    if (status != OW_REFUSED || rendering->lacked_room)
        return status;
    ow_text_truncate(&rendering->text, 0);
    return OW_OK;
}

ow_status ow_chat_probe(const ow_chat *chat, const char *messages, bool prompt_answer, ow_rendering *rendering,
                        ow_error *error) {
    return ow_chat_probe_with(chat, messages, NULL, prompt_answer, rendering, error);
}

ow_status ow_chat_end_of_turn(const ow_chat *chat, int32_t *id, ow_error *error) {
    static const char exchange[] = "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"" PROBE "\"}]";
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    OW_SCOPED(ow_encoder_free_at) ow_encoder *encoder = NULL;
    OW_SCOPED(ow_tokens_free) ow_tokens tokens = {0};
    *id = -1;
    OW_TRY(ow_chat_probe(chat, exchange, false, &rendering, error));
    const char *answer = rendering.text.length > 0 ? strstr(rendering.text.data, PROBE) : NULL;
    if (!answer)
        return OW_OK;
    OW_TRY(ow_encoder_new(chat->tokenizer, &encoder, error));
    OW_TRY(ow_encode(encoder, answer, strlen(answer), false, &tokens, error));
    for (size_t i = 0; *id < 0 && i < tokens.count; i++)
        if (ow_tokenizer_is_special(chat->tokenizer, tokens.ids[i]))
            *id = tokens.ids[i];
    return OW_OK;
}

static ow_status shows_content(const ow_chat *chat, bool *shown, ow_error *error) {
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    OW_TRY(ow_chat_probe(chat, "[{\"role\": \"user\", \"content\": \"" PROBE "\"}]", true, &rendering, error));
    ow_slice text = ow_slice_of_text(&rendering.text);
    *shown = ow_slice_find(text, 0, ow_slice_of_string(PROBE)) != OW_NOT_FOUND &&
             ow_slice_find(text, 0, ow_slice_of_string("'" PROBE "'}]")) == OW_NOT_FOUND; // a list, merely printed
    return OW_OK;
}

static ow_status renders(const ow_chat *chat, const char *messages, bool *rendered, ow_error *error) {
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    OW_TRY(ow_chat_probe(chat, messages, false, &rendering, error));
    *rendered = rendering.text.length > 0;
    return OW_OK;
}

static ow_status learn_arguments(ow_chat *chat, ow_error *error) {
    bool takes_objects;
    OW_TRY(renders(chat, "[" QUESTION "," CALL("{\"key\": 1}") "]", &takes_objects, error));
    return takes_objects ? OW_OK
                         : renders(chat, "[" QUESTION "," CALL("\"{}\"") "]", &chat->wants_arguments_as_text, error);
}

// Of the texts that the trial conversations give.
static ow_status hash_trials(const ow_chat *chat, json_t *variables, uint64_t *hash, ow_error *error) {
    static const char *const trials[] = {
        "[" QUESTION "]",
        "[" QUESTION "," ANSWER "," QUESTION "," ANSWER "]",
        "[{\"role\": \"system\", \"content\": \"a\"}," QUESTION "," CALL("{}") "]",
    };
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    *hash = 0;
    for (size_t i = 0; i < OW_COUNT(trials); i++) {
        OW_TRY(ow_chat_probe_with(chat, trials[i], variables, i == 0, &rendering, error));
        *hash = ow_hash(*hash, rendering.text.data, rendering.text.length);
    }
    return OW_OK;
}

ow_status ow_chat_heeds(const ow_chat *chat, const char *variable, bool *heeded, ow_error *error) {
    json_auto_t *without = json_copy((json_t *)chat->options.arguments);
    json_auto_t *others = json_pack("[{s:b}, {s:b}, {s:s}]", variable, 1, variable, 0, variable, PROBE);
    json_object_del(without, variable);
    ow_chat bare = *chat;
    bare.options.arguments = without;
    uint64_t given = 0, other = 0;
    *heeded = false;
    OW_TRY(without && others ? hash_trials(chat, NULL, &given, error) : ow_out_of_memory(error));
    for (size_t i = 0; i <= json_array_size(others); i++) { // the last has no value
        OW_TRY(hash_trials(&bare, json_array_get(others, i), &other, error));
        *heeded |= other != given;
    }
    return OW_OK;
}

static ow_status load_given(ow_chat *chat, ow_error *error) {
    const char *name = chat->options.file;
    OW_SCOPED(ow_text_free) ow_text source = {0};
    OW_TRY(ow_read_template_source(name, chat->tokenizer, &source, error));
    return ow_in_context(ow_template_parse(ow_slice_of_text(&source).data, source.length, name, &chat->template, error),
                         error, "--chat-template: ");
}

ow_status ow_chat_load(const ow_tokenizer *tokenizer, const ow_chat_options *options, bool tools, ow_chat *chat,
                       ow_error *error) {
    *chat = (ow_chat){.options = *options, .tokenizer = tokenizer};
    OW_TRY(options->file ? load_given(chat, error)
                         : ow_template_load(options->model_folder, tools, &chat->template, error));
    if (!chat->template)
        return OW_OK;
    if (options->now != 0)
        ow_template_set_time(chat->template, options->now);
    bool shown;
    OW_TRY(shows_content(chat, &shown, error));
    chat->wants_parts = !shown;
    if (!shown)
        OW_TRY(shows_content(chat, &shown, error));
    chat->wants_parts &= shown;
    return learn_arguments(chat, error);
}

void ow_chat_free(ow_chat *chat) {
    if (chat->template)
        ow_template_free(chat->template);
    chat->template = NULL;
}
