// Whole runs on records with images, with the tiny Idefics3: its tower frozen, and with an adapter.
#include "support/test.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "format/safetensors.h"
#include "os/path.h"
#include "support/tiny_model.h"
#include "support/training.h"

#include <math.h>
#include <string.h>

#define GOLDENS SOURCE_FOLDER "/tests/vision/goldens"
#define MODEL GOLDENS "/idefics3/model"
#define RECORDS GOLDENS "/records.jsonl"
#define ASKED(image) "{\"images\": [\"" image "\"], \"prompt\": \"what is in this picture?\", "

static const char *const targets[] = {"targets=all-linear", "targets=all-linear,vision"};
static const char *const adapters[] = {GOLDENS "/idefics3/text_only", GOLDENS "/idefics3/with_tower"};

static int set_up(void **state) {
    (void)state;
    test_copy_file(GOLDENS "/tie.png", test_path("tie.png"));
    test_copy_file(GOLDENS "/twin.png", test_path("twin.png"));
    return 0;
}

// What it printed, as JSON: the first value, or NULL. `adapter`, `data` and `output` may be NULL.
static json_t *run(ow_command command, const char *model, const char *adapter, const char *data, const char *output,
                   const char *words) {
    const char *const given[][2] = {
        {"model", model}, {"adapter", adapter}, {"data", data}, {"output", output}, {"scratch", test_path("scratch")}};
    ow_options *options = ow_options_new(command);
    test_listener listener;
    test_listen(&listener);
    for (size_t i = 0; i < OW_COUNT(given); i++)
        if (given[i][1])
            assert_ok(ow_options_set(options, given[i][0], given[i][1], &test_error));
    test_set_options(options, command == OW_EXPORT ? "" : "device=cpu precision=f32 threads=1");
    test_set_options(options, words);
    assert_ok(ow_run(options, &listener.callbacks, &test_error));
    json_t *result = json_loadb(listener.output.data, listener.output.length, JSON_DISABLE_EOF_CHECK, NULL);
    test_listener_free(&listener);
    ow_options_free(options);
    return result;
}

static double loss_of(const char *model, const char *adapter) {
    json_auto_t *result = run(OW_EVAL, model, adapter, RECORDS, NULL, "json");
    return test_number(result, "loss");
}

static double figure_of(const training *t, size_t update, const char *key) {
    json_auto_t *lines = test_read_metrics(t->output);
    return test_number(json_array_get(lines, update), key);
}

static void the_plan_counts_the_tower_among_the_weights_to_come(void **state) {
    (void)state;
    const char *bare = test_path("bare");
    OW_SCOPED(ow_weights_close) ow_weights weights = {0};
    double stored = 0;
    assert_ok(ow_weights_add_model(&weights, MODEL, &test_error));
    for (size_t i = 0; i < weights.tensor_count; i++)
        stored += 2 * (double)weights.tensors[i].bytes; // they are in bf16, but the config says f32
    test_copy_folder(MODEL, bare);
    assert_ok(ow_path_remove(test_path("bare/model.safetensors"), &test_error));
    for (size_t i = 0; i < OW_COUNT(targets); i++) {
        OW_SCOPED(ow_free_at) char *words = ow_format("json %s", targets[i]);
        json_auto_t *without = run(OW_PLAN, bare, NULL, RECORDS, NULL, words),
                    *with = run(OW_PLAN, MODEL, NULL, RECORDS, NULL, words);
        assert_within(test_number(without, "disk_bytes") - test_number(with, "disk_bytes"), stored, 0);
    }
}

// The first run fills the cache, and the others find it.
static void results_depend_on_neither_the_schedule_nor_a_resume(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(targets); i++) {
        OW_SCOPED(ow_free_at)
        char *words = ow_format("%s rank=2 lr=0.01 steps=3 batch-size=4 pack-tokens=100 dropout=0.1", targets[i]);
        training t = {MODEL, RECORDS, test_path("same%zu", i), words};
        assert_ok(training_run(&t, ""));
        assert_int_equal(strstr(t.said, "encoded images") != NULL, i == 0);
        const uint64_t hash = test_weights_hash(t.output);
        assert_ok(training_run(&t, "overwrite threads=2 offload=simplex offload-fraction=1"));
        assert_int_equal(test_weights_hash(t.output), hash);
        t.stop_after = 1;
        assert_int_equal(training_run(&t, "overwrite offload=duplex"), OW_INTERRUPTED);
        t.stop_after = 0;
        test_remove_folder(test_path("same%zu-scratch", i));
        assert_ok(training_run(&t, "resume"));
        assert_int_equal(t.first_update, 2);
        assert_int_equal(test_weights_hash(t.output), hash);
    }
}

static void a_run_goes_on_only_with_its_own_images(void **state) {
    (void)state;
    test_copy_file(GOLDENS "/tie.png", test_path("a.png"));
    training t = {MODEL, test_write("a.jsonl", ASKED("a.png") "\"completion\": \"a dog.\"}"), test_path("own"),
                  "rank=1 steps=2", .stop_after = 1};
    assert_int_equal(training_run(&t, ""), OW_INTERRUPTED);
    test_copy_file(GOLDENS "/twin.png", test_path("a.png"));
    assert_refused(training_run(&t, "resume"), "--data");
    test_flip_byte(test_path("a.png"), -40);
    for (size_t i = 0; i < OW_COUNT(targets); i++) {
        training broken = {MODEL, t.data, test_path("broken"), targets[i]};
        assert_refused(training_run(&broken, ""), "a.jsonl:1: ");
        assert_int_equal(broken.last_update, 0);
    }
    enum { LARGE = 9 << 20 };
    OW_SCOPED(ow_free_at) char *zeros = ow_alloc(LARGE, 1);
    test_write_bytes("a.png", zeros, LARGE);
    assert_refused(training_run(&t, "overwrite memory=32M"), "over a quarter of the memory");
    t.data = test_write("text.jsonl", "{\"text\": \"no image.\"}");
    assert_refused(training_run(&t, "overwrite targets=vision"), "the data has no images");
}

static void held_out_captions_are_not_trained_on(void **state) {
    (void)state;
    static const char *const layouts[][3] = {{"split/train", "split/test", "split"},
                                             {"nested", "nested/own", "nested/own"}};
    for (size_t i = 0; i < OW_COUNT(layouts); i++) {
        for (int held_out = 0; held_out < 2; held_out++) {
            OW_SCOPED(ow_free_at) char *caption = ow_format("%s/a.txt", layouts[i][held_out]);
            test_write(caption, held_out ? "not a dog at all." : "a dog.");
            test_copy_file(GOLDENS "/tie.png", test_path("%s/a.png", layouts[i][held_out]));
        }
        OW_SCOPED(ow_free_at)
        char *words = ow_format("eval-data=%s rank=1 epochs=1 overwrite", test_path("%s", layouts[i][2]));
        training t = {MODEL, test_path(i == 0 ? "split" : "nested"), test_path("held"), words};
        assert_ok(training_run(&t, ""));
        json_auto_t *own = run(OW_EVAL, MODEL, NULL, test_path("%s", layouts[0][0]), NULL, "json");
        assert_within(figure_of(&t, 1, "loss"), test_number(own, "loss"), 1e-5); // after the first held-out loss
        assert_null(strstr(t.said, "nothing is really held out"));
    }
}

// An adapter starts as its reference, so each pair's loss is log 2. Its answers share their prompt, with its image.
static void pairs_are_learnt(void **state) {
    (void)state;
    const char *pairs =
        test_write("pairs.jsonl", ASKED("tie.png") "\"chosen\": \"dog\", \"rejected\": \"cat\"}\n" ASKED(
                                      "twin.png") "\"chosen\": \"cat\", \"rejected\": \"dog\"}\n");
    for (size_t i = 0; i < OW_COUNT(targets); i++) {
        training t = {MODEL, pairs, test_path("pairs"), "objective=dpo rank=2 lr=0.01 warmup=0 steps=6 overwrite"};
        assert_ok(training_run(&t, targets[i]));
        assert_within(figure_of(&t, 0, "loss"), log(2), 1e-6);
        assert_true(figure_of(&t, 5, "loss") < 0.68); // which takes telling the images apart
        assert_true(figure_of(&t, 0, "computed_tokens") < 0.6 * figure_of(&t, 0, "tokens"));
    }
}

// Alone or with a shared prompt, completions are drawn from the same logits.
static void grpo_samples_from_the_images(void **state) {
    (void)state;
    const char *prompts = test_write(
        "prompts.jsonl", ASKED("tie.png") "\"answer\": \"^[a-m]\"}\n" ASKED("twin.png") "\"answer\": \"^[n-z]\"}\n");
    for (size_t i = 0; i < OW_COUNT(targets); i++) {
        OW_SCOPED(ow_free_at)
        char *words = ow_format("%s objective=grpo reward=regex group-size=4 max-new-tokens=3 steps=1 rank=1 overwrite",
                                targets[i]);
        training t = {MODEL, prompts, test_path("grpo"), words};
        assert_ok(training_run(&t, ""));
        const double norm = figure_of(&t, 0, "grad_norm");
        assert_true(norm > 0);
        assert_ok(training_run(&t, "no-share-prefix"));
        assert_within(figure_of(&t, 0, "grad_norm"), norm, 1e-4 * norm);
    }
}

static void a_test_set_gets_the_answers_of_transformers(void **state) {
    (void)state;
    static const char *const kinds[] = {"text_only", "with_tower"};
    json_auto_t *expected = json_load_file(GOLDENS "/idefics3/expected.json", 0, NULL);
    for (size_t i = 0; i < OW_COUNT(adapters); i++) {
        json_auto_t *answer =
            run(OW_GENERATE, MODEL, adapters[i], RECORDS, NULL, "json temperature=0 max-new-tokens=10");
        assert_true(json_equal(json_object_get(answer, "token_ids"),
                               json_object_get(json_object_get(expected, kinds[i]), "greedy_tokens")));
        OW_SCOPED(ow_free_at)
        char *records = ow_format(ASKED("tie.png") "\"answer\": \"%s\"}\n" ASKED("twin.png") "\"answer\": \"none\"}",
                                  json_string_value(json_object_get(answer, "text")));
        json_auto_t *scores = run(OW_EVAL, MODEL, adapters[i], test_write("test.jsonl", records), NULL,
                                  "json metric=exact max-new-tokens=10");
        assert_within(test_number(scores, "score"), 0.5, 0);
        assert_within(test_number(scores, "base_score"), 0, 0);
    }
}

static void a_merged_folder_has_the_adapted_tower(void **state) {
    (void)state;
    json_auto_t *expected = json_load_file(GOLDENS "/idefics3/expected.json", 0, NULL);
    json_decref(run(OW_EXPORT, MODEL, adapters[1], NULL, test_path("merged"), "type=f32"));
    assert_within(loss_of(test_path("merged"), NULL), test_number(json_object_get(expected, "with_tower"), "loss"),
                  1e-5);
}

static void a_full_fine_tune_keeps_its_tower(void **state) {
    (void)state;
    training t = {MODEL, RECORDS, test_path("full"), "method=full lr=0.01 warmup=0 steps=2 batch-size=5 type=f32"};
    assert_ok(training_run(&t, ""));
    assert_within(figure_of(&t, 0, "loss"), loss_of(MODEL, NULL), 1e-5);
    assert_true(loss_of(t.output, NULL) < figure_of(&t, 1, "loss"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_plan_counts_the_tower_among_the_weights_to_come),
        cmocka_unit_test(results_depend_on_neither_the_schedule_nor_a_resume),
        cmocka_unit_test(a_run_goes_on_only_with_its_own_images),
        cmocka_unit_test(held_out_captions_are_not_trained_on),
        cmocka_unit_test(pairs_are_learnt),
        cmocka_unit_test(grpo_samples_from_the_images),
        cmocka_unit_test(a_test_set_gets_the_answers_of_transformers),
        cmocka_unit_test(a_merged_folder_has_the_adapted_tower),
        cmocka_unit_test(a_full_fine_tune_keeps_its_tower),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
