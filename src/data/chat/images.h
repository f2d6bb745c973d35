// The images in a conversation, on their way to tokens.
//
// A message that has images lists their sources under "images", and its content has an OW_IMAGE_PLACE for each. The
// template gets those as parts, and writes the model's mark for each. The processor's spelling then replaces the mark.
#pragma once

#include "data/chat/conversation.h"
#include "data/images/record_images.h"
#include "format/tokenizer.h"

// Gives each place its source: that of its own part, or else the next of `column`, which may be NULL. "<image>" in the
// text is a place too, if the record `has_column` or any image. With no place at all, the column's images go before the
// user's first message. Wrong counts are refused.
ow_status ow_place_images(ow_conversation *conversation, const json_t *column, bool has_column, ow_error *error);
bool ow_conversation_has_images(const ow_conversation *conversation);
// After that: whether a prompt still has "<image>" as text.
bool ow_has_lone_mark(const ow_conversation *conversation);
// The content of a message that has images, as a list of parts. NULL if memory ran out.
json_t *ow_parts_with_images(const json_t *message);

// Encodes a rendered conversation, whose images are added to the list. Their tokens get their own ids. `text` gets
// their spellings, and the spans move with it.
typedef struct {
    ow_record_images *images;
    ow_image_origin origin;
    ow_encoder *encoder;
    ow_span *spans;
    size_t span_count;
} ow_image_encoding;
ow_status ow_encode_with_images(const ow_image_encoding *how, const json_t *messages, ow_text *text, ow_tokens *tokens,
                                ow_error *error);
