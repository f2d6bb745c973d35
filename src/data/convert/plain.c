#include "data/convert/plain.h"

#include <string.h>

ow_status ow_encode_plain(const ow_tokenizer *tokenizer, ow_encoder *encoder, ow_slice text, ow_tokens *tokens,
                          ow_error *error) {
    OW_TRY(ow_encode(encoder, text.data, text.length, true, tokens, error));
    if (tokens->count < 2 || tokens->ids[0] != tokens->ids[1] || tokens->ends[0] != 0 ||
        tokens->ids[0] != ow_tokenizer_special_id(tokenizer, "bos_token"))
        return OW_OK;
    tokens->count--;
    memmove(tokens->ids, tokens->ids + 1, tokens->count * sizeof *tokens->ids);
    memmove(tokens->ends, tokens->ends + 1, tokens->count * sizeof *tokens->ends);
    return OW_OK;
}
