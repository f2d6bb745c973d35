// Qwen4's tables of hashed n-grams, beyond what its golden shows.
#include "running.h"

#include "model/ngrams.h"

#define MODEL GOLDEN "/qwen4_ngrams/model"
#define RECORDS GOLDEN "/records.jsonl"
#define CONSTANT(name) "model.layers.1.ple.ple_embedding." name

// The numbers are those of transformers' Qwen4MoeTextNGramEmbedding for these sizes.
static void the_second_table_of_a_real_size_has_transformers_constants(void **state) {
    (void)state;
    json_auto_t *root = json_pack("{si}", "eos_token_id", 248044);
    ow_config config = {root, "config.json", &(ow_callbacks){0}, OW_OK, &test_error};
    const ow_ngram_table table = ow_configured_ngram_table(&config, 248320, 2560, 1);
    assert_ok(config.status);
    assert_memory_equal(table.multipliers, ((uint64_t[]){3352040966061, 19752442147475, 10742103100073}),
                        3 * sizeof(uint64_t));
    assert_int_equal(table.head_rows[0], 20000213);
    assert_int_equal(table.head_starts[15], 300004617);
    assert_int_equal(table.rows, 320005120);
    assert_int_equal(table.cols, 160);
}

static void no_ngram_reaches_past_an_end_token_or_the_start(void **state) {
    (void)state;
    const ow_ngram_table table = {NULL, 3, 1, .end_token = 9, {1, 16, 256}, {4096, 4096}, {0, 4096}};
    static const int32_t tokens[] = {1, 2, 9, 3, 4, 5};
    static const int32_t expected[][2] = {{0x091, 0x1991}, {0x012, 0x1912}, {0x029, 0x1129},
                                          {0x093, 0x1993}, {0x034, 0x1934}, {0x045, 0x1345}};
    for (int32_t i = 0; i < (int32_t)OW_COUNT(tokens); i++) {
        int32_t rows[2];
        ow_ngram_rows(&table, tokens, i, rows);
        assert_memory_equal(rows, expected[i], sizeof rows);
    }
}

static double loss(const char *model) {
    return loss_of((paths){model, .data = RECORDS}, "");
}

// As after a vocabulary has grown, which changes what the config gives.
static void stored_constants_count_before_the_config(void **state) {
    (void)state;
    const char *folder = copy_of(MODEL, "reseeded"), *config = text_of(folder, "config.json");
    assert_contains(config, "\"seed\": 1234");
    put_text(folder, "config.json", replaced(config, "\"seed\": 1234", "\"seed\": 7"));
    assert_close(loss(folder), loss(MODEL));
    const char *file = test_path("reseeded.gguf"), *back = test_path("back");
    assert_ok(run(OW_EXPORT, (paths){folder, .output = file}, "format=gguf type=f32"));
    assert_ok(run(OW_EXPORT, (paths){file, .output = back}, ""));
    assert_close(loss(back), loss(MODEL));
}

static void the_table_is_not_widened_with_what_was_trained(void **state) {
    (void)state;
    const char *narrow = test_path("narrow"), *trained = test_path("trained");
    assert_ok(run(OW_EXPORT, (paths){MODEL, .output = narrow}, "type=bf16"));
    assert_ok(
        run(OW_TRAIN, (paths){narrow, .data = RECORDS, .output = trained}, "method=full lr=1e-6 steps=1 warmup=0"));
    ow_weights saved = {0};
    assert_ok(ow_weights_add_model(&saved, trained, &test_error));
    assert_string_equal(ow_weights_find(&saved, "model.layers.1.ple.key_proj.weight")->type, "F32");
    assert_string_equal(ow_weights_find(&saved, CONSTANT("ngram_embedding.shard_2.weight"))->type, "BF16");
    ow_weights_close(&saved);
}

// A copy of the model, in which the tensor's first number is another.
static const char *damaged(const char *tensor, uint64_t number) {
    const char *folder = copy_of(MODEL, "damaged");
    ow_weights weights = {0};
    assert_ok(ow_weights_add_model(&weights, folder, &test_error));
    const ow_stored_tensor *found = ow_weights_find(&weights, tensor);
    const char *path = FORMAT("%s", ow_file_path(found->file));
    const uint64_t offset = found->offset;
    ow_weights_close(&weights);
    OW_SCOPED(ow_file_close_at) ow_file *file = NULL;
    assert_ok(ow_file_create(path, true, &file, &test_error));
    assert_ok(ow_file_write(file, offset, &number, sizeof number, &test_error));
    return folder;
}

static void constants_that_lead_out_of_the_table_are_refused(void **state) {
    (void)state;
    static const char *const tensors[] = {CONSTANT("layer_multipliers"), CONSTANT("ngram_heads_vocab_sizes"),
                                          CONSTANT("ngram_heads_offsets")};
    assert_true(loss(damaged(tensors[0], 3)) != loss(MODEL));
    for (size_t i = 0; i < OW_COUNT(tensors); i++)
        assert_refused(run(OW_EVAL, (paths){damaged(tensors[i], 1ULL << 62), .data = RECORDS}, ""),
                       "do not fit its config");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_second_table_of_a_real_size_has_transformers_constants),
        cmocka_unit_test(no_ngram_reaches_past_an_end_token_or_the_start),
        cmocka_unit_test(stored_constants_count_before_the_config),
        cmocka_unit_test(the_table_is_not_widened_with_what_was_trained),
        cmocka_unit_test(constants_that_lead_out_of_the_table_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, release_all);
}
