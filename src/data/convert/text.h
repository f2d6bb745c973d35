// Text and conversations to tokens and labels, on one thread.
#pragma once

#include "data/chat/answers.h"
#include "data/chat/images.h"
#include "data/convert/formats.h"

// It starts with the first three fields set, and the others zeroed.
typedef struct {
    const ow_dataset_options *options;
    ow_formats *formats;
    uint64_t room;                 // for a rendering
    const ow_tokenizer *tokenizer; // this and the next three are set when first needed
    ow_encoder *encoder;
    int32_t eos;
    const ow_chat_format *chats[2];     // without tools, and with
    ow_turn_format own_turn_formats[2]; // under the variables of the last record that had some
    ow_tokens tokens;
    ow_text text;
    ow_answers answers;
    ow_example turn;        // one answer of a conversation that is trained turn by turn
    uint8_t *token_uses;    // as ow_note_token_uses has them; NULL until a template is used
    ow_image_origin origin; // of the record. Its file is NULL unless records come in order, as their images must
} ow_text_worker;

// For any form but the tokenized one. It may change the fields' values.
ow_status ow_convert_text_fields(ow_text_worker *self, const ow_fields *fields, ow_example *example, ow_error *error);
// With an EOS if the document `ends` with this text.
ow_status ow_convert_plain_text(ow_text_worker *self, ow_slice text, bool ends, ow_example *example, ow_error *error);
void ow_text_worker_free(ow_text_worker *self);
