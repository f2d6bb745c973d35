#include "data/prompt.h"

#include "data/chat.h"
#include "data/plain.h"

static ow_status encode_turn(const ow_chat *chat, ow_encoder *encoder, const char *prompt, ow_tokens *tokens,
                             ow_error *error) {
    json_t *content = json_string(prompt);
    if (!content)
        return ow_refuse(error, "--prompt is not UTF-8 text");
    ow_conversation conversation = {0};
    ow_rendering rendering = {0};
    ow_status status = ow_conversation_add(&conversation, "user", content, error);
    if (status == OW_OK)
        status = ow_chat_render(chat, &conversation, true, &rendering, error);
    ow_slice text = ow_slice_of_text(&rendering.text);
    if (status == OW_OK)
        status = ow_encode(encoder, text.data, text.length, false, tokens, error);
    ow_rendering_free(&rendering);
    ow_conversation_free(&conversation);
    return status;
}

ow_status ow_prompt_encode(const ow_tokenizer *tokenizer, const char *model_folder, const char *chat_template, bool raw,
                           const char *prompt, ow_tokens *tokens, ow_error *error) {
    ow_encoder *encoder;
    OW_TRY(ow_encoder_new(tokenizer, &encoder, error));
    ow_chat chat = {0};
    ow_status status = raw ? OW_OK : ow_chat_load(tokenizer, model_folder, chat_template, false, &chat, error);
    if (status == OW_OK)
        status = chat.template ? encode_turn(&chat, encoder, prompt, tokens, error)
                               : ow_encode_plain(tokenizer, encoder, ow_slice_of_string(prompt), tokens, error);
    ow_chat_free(&chat);
    ow_encoder_free(encoder);
    return status;
}
