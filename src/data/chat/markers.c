#include "data/chat/markers.h"

#include "data/chat/turn_format.h"
#include "tensor/pack.h"

enum { PRESENT = 1, TRAINED = 2, SHORTEST_TAG = 5 };

void ow_note_token_uses(uint8_t *uses, const ow_example *example) {
    for (size_t i = 0; i < example->length; i++)
        if (!ow_is_image_id(example->ids[i]))
            uses[example->ids[i]] |= i > 0 && example->labels[i] >= 0 ? PRESENT | TRAINED : PRESENT;
}

// Tokenizers leave some markers, such as <think>, out of their special tokens, so that decoding keeps them.
static bool is_marker(const ow_tokenizer *tokenizer, int32_t id, ow_slice text) {
    return ow_tokenizer_is_special(tokenizer, id) ||
           (text.length >= SHORTEST_TAG && ow_leading_tag(text).length == text.length);
}

static bool add(ow_markers *markers, int32_t id, ow_slice text, bool is_target) {
    const char *copy = ow_arena_strndup(&markers->texts, text.data, text.length);
    if (!copy || !OW_GROW(markers->items, markers->capacity, markers->count + 1))
        return false;
    markers->items[markers->count++] = (ow_marker){id, copy, is_target};
    return true;
}

ow_status ow_markers_add(ow_markers *markers, const ow_tokenizer *tokenizer, const uint8_t *uses, int32_t vocabulary,
                         ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text text = {0};
    for (int32_t id = 0; id < vocabulary; id++) {
        if (!uses[id])
            continue;
        ow_text_truncate(&text, 0);
        ow_decode_token(tokenizer, id, false, &text);
        const ow_slice token = ow_slice_of_text(&text);
        if (text.failed || (is_marker(tokenizer, id, token) && !add(markers, id, token, uses[id] & TRAINED)))
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

void ow_markers_free(ow_markers *markers) {
    ow_free(markers->items);
    ow_arena_free(&markers->texts);
    *markers = (ow_markers){0};
}
