#include "data/prompt.h"

#include "data/convert/plain.h"

static ow_status encode_rendered(const ow_chat *chat, ow_encoder *encoder, const json_t *messages, ow_tokens *tokens,
                                 ow_error *error) {
    ow_conversation conversation = {.messages = json_deep_copy(messages)};
    ow_rendering rendering = {0};
    ow_status status = conversation.messages
                           ? ow_conversation_default_system(&conversation, chat->options.system, error)
                           : ow_out_of_memory(error);
    if (status == OW_OK)
        status = ow_chat_render(chat, &conversation, true, &rendering, error);
    ow_slice text = ow_slice_of_text(&rendering.text);
    if (status == OW_OK)
        status = ow_encode(encoder, text.data, text.length, false, tokens, error);
    ow_rendering_free(&rendering);
    ow_conversation_free(&conversation);
    return status;
}

static ow_status encode_joined(const ow_tokenizer *tokenizer, ow_encoder *encoder, const json_t *messages,
                               ow_tokens *tokens, ow_error *error) {
    ow_text text = {0};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        ow_slice content = ow_slice_of_json(json_object_get(json_array_get(messages, i), "content"));
        ow_text_append(&text, content.data, content.length);
    }
    ow_status status = text.failed ? ow_out_of_memory(error)
                                   : ow_encode_plain(tokenizer, encoder, ow_slice_of_text(&text), tokens, error);
    ow_text_free(&text);
    return status;
}

ow_status ow_prompt_encode_chat(const ow_tokenizer *tokenizer, const ow_chat_options *options, bool raw,
                                const json_t *messages, ow_tokens *tokens, ow_error *error) {
    ow_encoder *encoder;
    OW_TRY(ow_encoder_new(tokenizer, &encoder, error));
    ow_chat chat = {0};
    ow_status status = raw ? OW_OK : ow_chat_load(tokenizer, options, false, &chat, error);
    if (status == OW_OK && chat.template)
        status = encode_rendered(&chat, encoder, messages, tokens, error);
    else if (status == OW_OK && (options->system || options->arguments))
        status = ow_refuse(error, "%s needs a chat template; %s", options->system ? "--system" : "--template-arg",
                           raw ? "leave out --raw" : "the model has none, so give --chat-template FILE");
    else if (status == OW_OK)
        status = encode_joined(tokenizer, encoder, messages, tokens, error);
    ow_chat_free(&chat);
    ow_encoder_free(encoder);
    return status;
}
