#include "data/prompt.h"

#include "base/memory.h"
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

ow_status ow_prompt_of_record(ow_dataset *dataset, int32_t record, ow_tokens *tokens, ow_error *error) {
    const size_t length = (size_t)ow_dataset_size_of(dataset, record).length;
    ow_tokens_free(tokens);
    *tokens = (ow_tokens){ow_alloc(length, sizeof(int32_t)), ow_alloc(length, sizeof(uint32_t)), 0, length};
    int32_t *labels = ow_alloc(length, sizeof *labels);
    ow_status status = tokens->ids && tokens->ends && labels
                           ? ow_dataset_read(dataset, record, tokens->ids, labels, error)
                           : ow_out_of_memory(error);
    while (status == OW_OK && tokens->count < length && labels[tokens->count] == OW_NO_TARGET)
        tokens->count++;
    ow_free(labels);
    return status;
}
