// The files are a tokenizer's. The preface is a text, which is encoded and decoded.
#include "fuzz/fuzz.h"

#include "base/numbers.h"
#include "format/tokenizer.h"

static void check_tokens(const ow_tokenizer *tokenizer, const ow_tokens *tokens, size_t length) {
    ow_text decoded = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        assert_in_range(tokens->ids[i], 0, ow_tokenizer_size(tokenizer) - 1);
        assert_in_range(tokens->ends[i], i ? tokens->ends[i - 1] : 0, length);
        ow_decode_token(tokenizer, tokens->ids[i], i == 0, &decoded);
        ow_decode_next(tokenizer, tokens->ids, i, &decoded);
    }
    for (int32_t id = -1; id <= OW_MIN(ow_tokenizer_size(tokenizer), 64); id++)
        ow_decode_token(tokenizer, id, ow_tokenizer_is_special(tokenizer, id), &decoded);
    ow_text_free(&decoded);
}

void fuzz_check_tokenizer(const char *folder, const char *text, size_t length) {
    ow_tokenizer *tokenizer;
    if (!fuzz_accepted(ow_tokenizer_load(folder, &tokenizer, &test_error)))
        return;
    assert_true(ow_tokenizer_special_id(tokenizer, "eos_token") < ow_tokenizer_size(tokenizer));
    ow_encoder *encoder;
    ow_tokens tokens = {0}, cached = {0};
    assert_ok(ow_encoder_new(tokenizer, &encoder, &test_error));
    if (fuzz_accepted(ow_encode(encoder, text, length, true, &tokens, &test_error))) {
        check_tokens(tokenizer, &tokens, length);
        assert_ok(ow_encode(encoder, text, length, true, &cached, &test_error));
        assert_int_equal(cached.count, tokens.count);
        assert_memory_equal(cached.ids, tokens.ids, tokens.count * sizeof *tokens.ids);
        assert_memory_equal(cached.ends, tokens.ends, tokens.count * sizeof *tokens.ends);
    }
    ow_tokens_free(&tokens);
    ow_tokens_free(&cached);
    ow_encoder_free(encoder);
    ow_tokenizer_free(tokenizer);
}

void fuzz_tokenizer(const fuzz_bundle *bundle) {
    fuzz_write_bundle(bundle);
    fuzz_check_tokenizer(fuzz_folder(), bundle->preface.data, bundle->preface.size);
}
