#include "data/prompt.h"

#include "data/chat/images.h"
#include "data/convert/plain.h"

static ow_status encode_rendered(const ow_chat *chat, ow_encoder *encoder, const json_t *messages, ow_tokens *tokens,
                                 ow_error *error) {
    OW_SCOPED(ow_conversation_free) ow_conversation conversation = {.messages = json_deep_copy(messages)};
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    if (!conversation.messages)
        return ow_out_of_memory(error);
    OW_TRY(ow_conversation_default_system(&conversation, chat->options.system, error));
    OW_TRY(ow_place_images(&conversation, NULL, false, error));
    OW_TRY(ow_chat_render(chat, &conversation, true, &rendering, error));
    const ow_image_encoding how = {chat->options.images, .encoder = encoder};
    OW_TRY(ow_encode_with_images(&how, conversation.messages, &rendering.text, tokens, error));
    if (how.images)
        ow_record_images_use(how.images, tokens->ids, tokens->count);
    return OW_OK;
}

static ow_status encode_joined(const ow_tokenizer *tokenizer, ow_encoder *encoder, const json_t *messages,
                               ow_tokens *tokens, ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text text = {0};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        ow_slice content = ow_slice_of_json(json_object_get(json_array_get(messages, i), "content"));
        ow_text_append(&text, content.data, content.length);
    }
    return text.failed ? ow_out_of_memory(error)
                       : ow_encode_plain(tokenizer, encoder, ow_slice_of_text(&text), tokens, error);
}

ow_status ow_prompt_encode_chat(const ow_tokenizer *tokenizer, const ow_chat_options *options, bool raw,
                                const json_t *messages, ow_tokens *tokens, ow_error *error) {
    OW_SCOPED(ow_encoder_free_at) ow_encoder *encoder = NULL;
    OW_SCOPED(ow_chat_free) ow_chat chat = {0};
    OW_TRY(ow_encoder_new(tokenizer, &encoder, error));
    if (!raw)
        OW_TRY(ow_chat_load(tokenizer, options, false, &chat, error));
    if (chat.template)
        return encode_rendered(&chat, encoder, messages, tokens, error);
    if (json_object_get(json_array_get(messages, 0), "images"))
        return ow_refuse(error, "--image needs a chat template; the model has none, so give --chat-template FILE");
    if (options->system || options->arguments)
        return ow_refuse(error, "%s needs a chat template; %s", options->system ? "--system" : "--template-arg",
                         raw ? "leave out --raw" : "the model has none, so give --chat-template FILE");
    return encode_joined(tokenizer, encoder, messages, tokens, error);
}
