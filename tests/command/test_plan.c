// What `plan` says of a run's time and disk. A card's times follow from its data sheet, so they repeat.
#include "base/text.h"
#include "support/folders.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char said[8192];
static const char *model = "model", *data = "short"; // the second may be NULL

static void hear(void *user, const char *text, size_t length) {
    (void)user;
    snprintf(said, sizeof said, "%.*s", (int)length, text);
}

static const char *plan(const char *words) {
    ow_options *options = ow_options_new(OW_PLAN);
    assert_ok(ow_options_set(options, "model", test_path("%s", model), &test_error));
    if (data)
        assert_ok(ow_options_set(options, "data", test_path("%s.jsonl", data), &test_error));
    assert_ok(ow_options_set(options, "scratch", test_path("scratch"), &test_error));
    test_set_options(options, "gpu=rtx3060 memory=2G device-memory=2G batch-size=2");
    test_set_options(options, words);
    assert_ok(ow_run(options, &(ow_callbacks){sizeof(ow_callbacks), .output = hear}, &test_error));
    ow_options_free(options);
    return said;
}

static double planned(const char *key, const char *words) {
    char all[768];
    snprintf(all, sizeof all, "json %s", words);
    assert_contains(plan(all), key);
    return strtod(strchr(strstr(said, key), ':') + 1, NULL);
}

static void add_record(ow_text *records, int first_token, int length) {
    for (int i = 0; i < length; i++)
        ow_text_addf(records, i == 0 ? "{\"input_ids\": [%d" : ", %d", (first_token + i) % 4000);
    ow_text_add(records, "], \"labels\": [-100, -100");
    for (int i = 2; i < length; i++)
        ow_text_addf(records, ", %d", (first_token + i) % 4000);
    ow_text_add(records, "]}\n");
}

// A model of 5 GiB, which fits neither cap; 32 short records, alone and with a long one.
static int write_files(void **state) {
    (void)state;
    test_write("model/config.json",
               "{\"model_type\": \"llama\", \"hidden_size\": 8192, \"intermediate_size\": 32768, "
               "\"num_hidden_layers\": 3, \"num_attention_heads\": 64, \"num_key_value_heads\": 8, "
               "\"vocab_size\": 4000, \"max_position_embeddings\": 32768, \"torch_dtype\": \"bfloat16\"}");
    test_copy_file(SOURCE_FOLDER "/examples/tiny-model/tokenizer.json", test_path("model/tokenizer.json"));
    OW_SCOPED(ow_text_free) ow_text records = {0};
    for (int record = 0; record < 32; record++)
        add_record(&records, 1 + record, 64);
    test_write("short.jsonl", records.data);
    add_record(&records, 0, 32768);
    test_write("mixed.jsonl", records.data);
    return 0;
}

static void a_runs_time_has_its_evaluations(void **state) {
    (void)state;
    const double training = planned("run_seconds", "steps=8");
    assert_within(training, 8 * planned("update_seconds", "steps=8"), 0.01);
    const double twice = planned("run_seconds", "steps=8 eval-split=2 eval-every=8") - training;
    assert_true(twice > 0.5 * training / 8 && twice < 1.5 * training / 8); // each reads half of an update's weights
    assert_within(planned("run_seconds", "steps=8 eval-split=2 eval-every=1") - training, twice / 2 * 9, 0.01);
}

// Each new token is a pass over the weights, as the loss is.
static void an_evaluations_time_has_its_answers(void **state) {
    (void)state;
    const double training = planned("run_seconds", "steps=1"), losses = planned("run_seconds", "steps=1 eval-split=2");
    const double scores = planned("run_seconds", "steps=1 eval-split=2 metric=exact max-new-tokens=20");
    assert_in_range((scores - losses) / (losses - training), 14, 26);
}

static void one_long_record_makes_only_its_own_update_long(void **state) {
    (void)state;
    const double short_ones = planned("run_seconds", "epochs=1");
    data = "mixed";
    const double all = planned("run_seconds", "epochs=1"), longest = planned("update_seconds", "epochs=1"),
                 writes = planned("disk_write_bytes", "memory=800M"), spills = planned("spill_bytes", "memory=800M");
    data = "short";
    assert_true(longest > short_ones / 4);
    assert_true(all > 0.5 * (short_ones + longest) && all < 1.5 * (short_ones + longest));
    assert_true(writes > 0 && writes < spills);
}

// The baseline and the last evaluation are taken anyway.
static void advice_keeps_the_evaluations_that_no_option_spares(void **state) {
    (void)state;
    const char *words = "eval-split=28 memory=800M device-memory=1G quantize=nf4";
    char given[96], rarer[96], line[96];
    snprintf(given, sizeof given, "%s steps=8 eval-every=1", words);
    snprintf(rarer, sizeof rarer, "%s steps=8 eval-every=4", words);
    snprintf(line, sizeof line, "  %-27s %s\n", "--eval-every 4",
             ow_duration_label(planned("run_seconds", rarer)).text);
    assert_contains(plan(given), line);
    snprintf(given, sizeof given, "%s steps=1 eval-every=1", words);
    assert_null(strstr(plan(given), "--eval-every"));
}

static void the_disk_has_room_for_the_quantized_copy(void **state) {
    (void)state;
    const double weights = 3 * 8192.0 * (3 * 32768 + 2 * 8192 + 2 * 1024), plain = planned("disk_bytes", "steps=1");
    assert_true(plain > 2 * weights);
    assert_within(planned("disk_bytes", "steps=1 quantize=int8") - plain, weights * 17 / 16, 0.02);
}

static void advice_has_the_times_of_the_runs_that_it_names(void **state) {
    (void)state;
    const double given = planned("run_seconds", "epochs=1"), quantized = planned("run_seconds", "quantize=nf4");
    char line[96];
    snprintf(line, sizeof line, "  %-27s %s\n", "--quantize nf4", ow_duration_label(quantized).text);
    assert_true(quantized < 0.5 * given);
    assert_contains(plan("epochs=1"), line);
    assert_contains(said, "  no --device-memory ");
    assert_null(strstr(plan("device-memory=10G"), "advice"));
}

// Of 16 experts a token takes one. So their loops, with most of the bytes, have little of the arithmetic.
static void a_fast_disk_keeps_up_from_the_size_that_is_named(void **state) {
    (void)state;
    test_write(
        "experts/config.json",
        "{\"model_type\": \"qwen3_moe\", \"hidden_size\": 4096, \"moe_intermediate_size\": 4096, "
        "\"intermediate_size\": 4096, \"num_experts\": 16, \"num_experts_per_tok\": 1, \"num_hidden_layers\": 3, "
        "\"num_attention_heads\": 32, \"vocab_size\": 4000, \"torch_dtype\": \"bfloat16\"}");
    model = "experts";
    data = NULL;
    char words[96];
    const double tokens =
        planned("compute_bound_tokens", "max-length=2048 device-memory=11G offload=simplex memory=800M");
    for (int enough = 0; enough < 2; enough++) {
        snprintf(words, sizeof words, "max-length=2048 device-memory=11G offload=simplex memory=800M batch-size=%.0f",
                 (enough ? 1.3 : 0.7) * tokens / 2048);
        assert_int_equal(planned("needed_bytes_per_second", words) <= 7e9, enough);
    }
    model = "model";
    data = "short";
}

// Updates of two images of 16 px, and samples of 512 px.
static void samples_take_their_time_and_are_no_update(void **state) {
    (void)state;
    test_copy_folder(SOURCE_FOLDER "/tests/pipelines/shapes", test_path("pipeline"));
    model = "pipeline";
    data = NULL;
    char images[512], words[640];
    snprintf(images, sizeof images, "data=" SOURCE_FOLDER "/tests/diffusion/version-1/images resolution=16 steps=8");
    const double update = planned("update_seconds", images), launches = planned("launches", images),
                 run = planned("run_seconds", images);
    char size[64];
    snprintf(size, sizeof size, "%.32s", strstr(plan(images), "largest update"));
    snprintf(words, sizeof words, "%s sample-prompt=a width=512 height=512 keep-every=8", images);
    assert_contains(plan(words), size);
    assert_within(planned("update_seconds", words), update, update / 10);
    assert_within(planned("launches", words), launches, launches / 10);
    const double twice = planned("sample_seconds", words);
    assert_within(planned("run_seconds", words) - twice, run, run / 10);
    // At updates 0, 2, 3, 4, 6 and 8.
    snprintf(words, sizeof words, "%s sample-prompt=a width=512 height=512 keep-every=2 sample-every=3", images);
    assert_within(planned("sample_seconds", words), 3 * twice, twice / 1000);
    model = "model";
    data = "short";
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_runs_time_has_its_evaluations),
                                       cmocka_unit_test(an_evaluations_time_has_its_answers),
                                       cmocka_unit_test(one_long_record_makes_only_its_own_update_long),
                                       cmocka_unit_test(advice_keeps_the_evaluations_that_no_option_spares),
                                       cmocka_unit_test(the_disk_has_room_for_the_quantized_copy),
                                       cmocka_unit_test(advice_has_the_times_of_the_runs_that_it_names),
                                       cmocka_unit_test(samples_take_their_time_and_are_no_update),
                                       cmocka_unit_test(a_fast_disk_keeps_up_from_the_size_that_is_named)};
    return cmocka_run_group_tests(tests, write_files, NULL);
}
