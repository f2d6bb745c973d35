// Each normalizer, pre-tokenizer and decoder against Hugging Face's. components/make_components.py wrote the cases.
#include "support/test.h"

#include "base/slice.h"
#include "format/tokenizer.h"

#include <stdio.h>

static const char *cases_path = SOURCE_FOLDER "/tests/format/components/cases.json";

// A case without a model of its own has a token for each byte, and a bar after each word.
static ow_tokenizer *load(const json_t *settings) {
    json_t *vocabulary = json_object();
    for (unsigned byte = 0; byte < 256; byte++) {
        char token[8];
        snprintf(token, sizeof token, "<0x%02X>", byte);
        json_object_set_new(vocabulary, token, json_integer(byte));
    }
    json_auto_t *file = json_pack("{s{sb ss so} s{ss}}", "model", "byte_fallback", true, "end_of_word_suffix", "|",
                                  "vocab", vocabulary, "decoder", "type", "ByteFallback");
    assert_int_equal(json_object_update(file, (json_t *)settings), 0);
    assert_int_equal(json_dump_file(file, test_write("case/tokenizer.json", ""), 0), 0);
    ow_tokenizer *tokenizer;
    assert_ok(ow_tokenizer_load(test_path("case"), &tokenizer, &test_error));
    return tokenizer;
}

// Returns how many texts differ.
static size_t check_case(const json_t *texts, const json_t *expected, size_t number) {
    ow_tokenizer *tokenizer = load(json_object_get(expected, "tokenizer"));
    size_t differing = 0;
    ow_encoder *encoder;
    ow_tokens tokens = {0};
    assert_ok(ow_encoder_new(tokenizer, &encoder, &test_error));
    for (size_t t = 0; t < json_array_size(texts); t++) {
        const ow_slice text = ow_slice_of_json(json_array_get(texts, t));
        const ow_slice wanted = ow_slice_of_json(json_array_get(json_object_get(expected, "decoded"), t));
        const json_t *ids = json_array_get(json_object_get(expected, "ids"), t);
        OW_SCOPED(ow_text_free) ow_text decoded = {0};
        assert_ok(ow_encode(encoder, text.data, text.length, true, &tokens, &test_error));
        bool same = !ids || json_array_size(ids) == tokens.count;
        for (size_t i = 0; i < tokens.count; i++) {
            same &= !ids || json_integer_value(json_array_get(ids, i)) == tokens.ids[i];
            assert_in_range(tokens.ends[i], i ? tokens.ends[i - 1] : 0, text.length);
            ow_decode_next(tokenizer, tokens.ids, i, &decoded);
        }
        if (!same || decoded.length != wanted.length || !ow_slice_starts_with(ow_slice_of_text(&decoded), wanted)) {
            print_error("case %zu, text %zu gives %s\"%s\"\n", number, t, same ? "" : "other ids, and ",
                        ow_slice_of_text(&decoded).data);
            differing++;
        }
    }
    ow_tokens_free(&tokens);
    ow_encoder_free(encoder);
    ow_tokenizer_free(tokenizer);
    return differing;
}

static void components_do_as_hugging_faces(void **state) {
    (void)state;
    json_auto_t *root = json_load_file(cases_path, JSON_ALLOW_NUL, NULL);
    const json_t *cases = json_object_get(root, "cases");
    assert_true(json_array_size(cases) >= 36);
    size_t differing = 0;
    for (size_t i = 0; i < json_array_size(cases); i++)
        differing += check_case(json_object_get(root, "texts"), json_array_get(cases, i), i);
    assert_int_equal(differing, 0);
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(components_do_as_hugging_faces)};
    cases_path = count > 1 ? arguments[1] : cases_path;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
