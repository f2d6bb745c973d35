// Finds the markers, such as <|im_end|> and <think>, that conversations hold once they are in a chat template.
#pragma once

#include "base/memory.h"
#include "data/convert/example.h"
#include "format/tokenizer.h"

// A zeroed one is empty.
typedef struct {
    ow_marker *items;
    size_t count, capacity;
    ow_arena texts;
} ow_markers;

// `uses` has a zeroed byte for each token of the vocabulary, which all of the example's are in.
void ow_note_token_uses(uint8_t *uses, const ow_example *example);
// Adds the markers among the tokens that `uses` has noted. Each token is listed once, in the order of ids.
ow_status ow_markers_add(ow_markers *markers, const ow_tokenizer *tokenizer, const uint8_t *uses, int32_t vocabulary,
                         ow_error *error);
void ow_markers_free(ow_markers *markers);
