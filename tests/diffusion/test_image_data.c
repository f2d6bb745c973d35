// What the options for images make of a run: its epochs, its noise levels, its edits and its file.
#include "diffusion/diffusion.h"
#include "format/image.h"
#include "support/forced_run.h"
#include "support/pipeline_golden.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/training.h"

#include <math.h>
#include <stdio.h>

#define QWEN PIPELINES "/qwen_image/model"
#define KLEIN PIPELINES "/flux2_klein"
#define EDIT SOURCE_FOLDER "/tests/diffusion/edit"
#define STORED_RUN SOURCE_FOLDER "/tests/diffusion/version-1"
#define SMALL "resolution=16 rank=2 caption-dropout=0 overwrite "

// Noise that depends on `seed`.
static void paint(const char *name, uint64_t seed, bool mirrored) {
    enum { SIDE = 16 };
    float rgb[SIDE * SIDE * 3];
    for (uint64_t i = 0; i < OW_COUNT(rgb); i++) {
        const uint64_t x = i / 3 % SIDE, place = i - 3 * x + 3 * (mirrored ? SIDE - 1 - x : x);
        rgb[place] = (float)(2 * ow_uniform(ow_mix(seed, i)) - 1);
    }
    ow_text bytes = {0};
    assert_ok(ow_image_encode_png(rgb, SIDE, SIDE, &bytes, &test_error));
    test_write_bytes(name, bytes.data, bytes.length);
    ow_text_free(&bytes);
}

static int write_inputs(void **state) {
    (void)state;
    paint("set/3_sks dog/a.png", 1, false);
    paint("set/1_sks dog/b.png", 2, false);
    for (uint64_t i = 0; i < 9; i++) {
        char name[64];
        snprintf(name, sizeof name, "set/reg/1_dog/%d.png", (int)i);
        paint(name, 10 + i, false);
    }
    paint("one/1_a/a.png", 1, false);
    paint("mirrored/1_a/a.png", 1, true);
    return 0;
}

static const char *with_path(const char *words, const char *path) {
    static char all[1024];
    snprintf(all, sizeof all, "%s%s", words, path);
    return all;
}

static double metric(const training *t, size_t line, const char *key) {
    json_t *lines = test_read_metrics(t->output);
    const double value = test_number(json_array_get(lines, line), key);
    json_decref(lines);
    return value;
}

static void an_epoch_has_repeats_and_resolutions_and_as_many_regularisation_images(void **state) {
    (void)state;
    training t = {QWEN, test_path("set"), test_path("epoch"), SMALL "epochs=1 batch-size=64"};
    assert_ok(training_run(&t, ""));
    assert_int_equal(metric(&t, 0, "records"), 3 + 1 + 9);
    assert_contains(t.said, "name their folder with --reg-data");
    assert_ok(training_run(&t, with_path("resolution=16,24 reg-data=", test_path("set/reg"))));
    assert_int_equal(metric(&t, 0, "records"), 2 * 2 * (3 + 1));
    assert_int_equal(metric(&t, 0, "target_tokens"), 2 * (3 + 1) * (4 + 9));
    // One image is held out once, and none of its repeats is trained on.
    assert_ok(training_run(&t, with_path("repeats=5 eval-split=1 reg-data=", test_path("set/reg"))));
    assert_contains(t.said, "holding out 1 of 2 records");
    assert_int_equal(metric(&t, 1, "records"), 2 * 5);
    assert_refused(training_run(&t, "repeats=1,2"), "a number for each of the 1 --data");
}

static void no_folders_number_and_no_missing_caption_passes_in_silence(void **state) {
    (void)state;
    paint("odd/2_dog/3_close/a.png", 1, false);
    paint("odd/0_old/4_dog/b.png", 2, false);
    paint("odd/05_cat/c.png", 3, false);
    training t = {QWEN, test_path("odd"), test_path("numbered"), SMALL "epochs=1 batch-size=64 trigger=sks"};
    assert_ok(training_run(&t, ""));
    assert_int_equal(metric(&t, 0, "records"), 3 + 1);
    assert_contains(t.said, "0 repeats, unless --repeats is given (1): 0_old/4_dog/b.png");
    assert_contains(t.said, "no leading zero (1): 05_cat");
    assert_contains(t.said, "whole caption, having none of their own (1): 05_cat/c.png");
    assert_ok(training_run(&t, "repeats=2"));
    assert_int_equal(metric(&t, 0, "records"), 3 * 2);
}

// Without shuffling, the second update has only a regularisation image.
static void the_weight_scales_a_regularisation_images_loss_and_gradient(void **state) {
    (void)state;
    training t = {QWEN, test_path("one"), test_path("weighed"), SMALL "steps=2 batch-size=1 no-shuffle"};
    assert_ok(training_run(&t, with_path("reg-data=", test_path("set/reg"))));
    const double own = metric(&t, 0, "loss"), loss = metric(&t, 1, "loss"), norm = metric(&t, 1, "grad_norm");
    assert_ok(training_run(&t, with_path("reg-weight=0.25 reg-data=", test_path("set/reg"))));
    assert_true(metric(&t, 0, "loss") == own);
    assert_within(metric(&t, 1, "loss") / loss, 0.25, 1e-6);
    assert_within(metric(&t, 1, "grad_norm") / norm, 0.25, 1e-6);
}

// The rate is too low to change a weight, so each update's loss is that of what it drew.
static void assert_draws_from_both(const char *words, const char *data, const char *first, const char *second) {
    enum { UPDATES = 8 };
    const char *const folders[] = {data, first, second};
    double losses[3][UPDATES];
    for (size_t i = 0; i < 3; i++) {
        training t = {QWEN, test_path("%s", folders[i]), test_path("drawn"), SMALL "steps=8 batch-size=1 lr=1e-30"};
        assert_ok(training_run(&t, i == 0 ? words : ""));
        for (size_t k = 0; k < UPDATES; k++)
            losses[i][k] = metric(&t, k, "loss");
    }
    int firsts = 0;
    for (size_t k = 0; k < UPDATES; k++) {
        assert_true((losses[0][k] == losses[1][k]) != (losses[0][k] == losses[2][k]));
        firsts += losses[0][k] == losses[1][k];
    }
    assert_in_range(firsts, 1, UPDATES - 1);
}

static void each_update_draws_a_flip_and_a_caption(void **state) {
    (void)state;
    assert_draws_from_both("flip", "one", "one", "mirrored");
    static const char *const files[][2] = {
        {"lines", "[trigger] dog\r\n\r\ncat"}, {"line1", "sks dog"}, {"line2", "sks cat"}};
    for (size_t i = 0; i < OW_COUNT(files); i++) {
        paint(with_path(files[i][0], "/a.png"), 1, false);
        test_write(with_path(files[i][0], "/a.txt"), files[i][1]);
    }
    assert_draws_from_both("caption-variants trigger=sks", "lines", "line1", "line2");
    training t = {QWEN, test_path("lines"), test_path("drawn"), SMALL};
    assert_refused(training_run(&t, ""), "say what that stands for with --trigger");
}

static void all_of_it_resumes_to_the_same_bytes(void **state) {
    (void)state;
    const char *words = with_path("resolution=16,24 rank=2 steps=4 flip trigger=x timesteps=uniform type=f32 reg-data=",
                                  test_path("set/reg"));
    training whole = {QWEN, test_path("set"), test_path("whole"), ""}, broken = whole;
    broken.output = test_path("broken");
    assert_ok(training_run(&whole, words));
    broken.stop_after = 2;
    check_status(training_run(&broken, words), OW_INTERRUPTED, "", __FILE__, __LINE__);
    broken.stop_after = 0;
    assert_refused(training_run(&broken, "resume timestep-shift=3"), "--timestep-shift was 1, and is now 3");
    assert_ok(training_run(&broken, "resume offload=simplex"));
    assert_int_equal(test_weights_hash(broken.output), test_weights_hash(whole.output));
}

static void noise_levels_follow_their_distribution(void **state) {
    enum { DRAWS = 20000 };
    const ow_pipeline pipeline = {.shift_base = 0.5, .shift_slope = 0.01};
    const struct {
        ow_options options;
        double level, share_below;
    } cases[] = {
        {{.timestep_shift = 1}, 1 / (1 + exp(-1)), 0.8413},
        {{.timestep_shift = 3}, 0.75, 0.5},
        {{.timestep_shift = 0}, 1 / (1 + exp(-1.5)), 0.5},
        {{.timesteps = OW_TIMESTEPS_UNIFORM, .timestep_shift = 1}, 0.2, 0.2},
        {{.timesteps = OW_TIMESTEPS_UNIFORM, .timestep_shift = 3}, 0.5, 0.25},
    };
    (void)state;
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        double below = 0;
        for (uint64_t k = 0; k < DRAWS; k++)
            below += ow_training_level(&cases[i].options, &pipeline, 100, ow_mix(i, k)) < cases[i].level;
        assert_within(below / DRAWS, cases[i].share_below, 0.012);
    }
}

static void assert_saved_as(const char *folder, const char *type, const char *step, const char *trigger) {
    ow_weights file = {0};
    json_t *metadata;
    assert_ok(ow_weights_add_file(&file, test_path("%s/" OW_IMAGE_ADAPTER_WEIGHTS, folder), &metadata, &test_error));
    assert_string_equal(file.tensors->type, type);
    assert_string_equal(json_string_value(json_object_get(metadata, "ss_steps")), step);
    const char *phrase = json_string_value(json_object_get(metadata, "modelspec.trigger_phrase"));
    assert_string_equal(phrase ? phrase : "none", trigger);
    json_decref(metadata);
    ow_weights_close(&file);
}

static void assert_run_file_has(const char *folder, const char *lines) {
    char *text;
    size_t size;
    assert_ok(ow_read_whole_file(test_path("%s/run.yaml", folder), OW_MIB, &text, &size, &test_error));
    assert_contains(text, lines);
    ow_free(text);
}

static void a_new_run_has_safe_defaults_and_says_what_it_saved(void **state) {
    (void)state;
    training t = {QWEN, test_path("one"), test_path("new"), SMALL "steps=3 keep-every=2 trigger=sks"};
    assert_ok(training_run(&t, ""));
    assert_within(metric(&t, 0, "lr"), 1e-4, 1e-10);
    assert_run_file_has("new", "rank: 2\nalpha: 2\n");
    assert_run_file_has("new", "timestep-shift: '1'\n");
    assert_contains(t.said, "a photo of sks");
    assert_saved_as("new", "BF16", "3", "sks");
    assert_saved_as("new/snapshots/update-000002", "BF16", "2", "sks");
}

// The loss is that of release 0.1.0's unbroken run, to which these names said nothing.
static void a_run_of_version_1_keeps_its_shift_its_dtype_and_its_reading_of_folders(void **state) {
    (void)state;
    training t = {QWEN, test_path("old"), test_path("stored"), "resume"};
    test_copy_folder(STORED_RUN "/images", test_path("old/7_shapes"));
    test_write("old/scan.tif", "II*");
    test_copy_folder(STORED_RUN "/checkpoints", test_path("stored/checkpoints"));
    assert_refused(training_run(&t, "steps=3 timestep-shift=1"), "--timestep-shift");
    assert_ok(training_run(&t, "steps=3"));
    assert_run_file_has("stored", "alpha: 32\n");
    assert_ok(training_run(&t, "steps=4"));
    assert_within(metric(&t, 1, "loss"), 2.89301159, 1e-4);
    assert_saved_as("stored", "F32", "4", "none");
}

static void targets_are_parts_of_names_unless_they_end_one(void **state) {
    static const struct {
        const char *model, *words;
        int32_t layers;
    } cases[] = {
        {QWEN, "targets=attn,img_mlp", 3 * (8 + 2)},
        {QWEN, "targets=^(?!.*blocks.0).*_mlp", 2 * 4},
        {KLEIN "/model", "targets=to_q", 2},
        {KLEIN "/model", "targets=^.*\\Qto_q", 2 + 2},
    };
    (void)state;
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_options *options = ow_options_new(OW_PLAN);
        assert_ok(ow_options_set(options, "model", cases[i].model, &test_error));
        test_set_options(options, with_path("device=cpu ", cases[i].words));
        ow_task task;
        assert_ok(ow_task_open(&task, options, &(ow_callbacks){0}, &test_error));
        assert_int_equal(task.pretrained.adapter.layers, cases[i].layers);
        assert_ok(ow_task_end(&task, OW_OK, &test_error));
        ow_options_free(options);
    }
}

// ---- Edits ----

static ow_image read_image(const char *path) {
    char *bytes;
    size_t size;
    ow_image image;
    assert_ok(ow_read_whole_file(path, OW_MIB, &bytes, &size, &test_error));
    assert_ok(ow_image_decode(bytes, size, 0, &image, &test_error));
    ow_free(bytes);
    return image;
}

static void assert_edited_as_by_diffusers(const char *path) {
    const ow_image got = read_image(path), wanted = read_image(EDIT "/edited.png");
    assert_true(got.width == wanted.width && got.height == wanted.height);
    for (int32_t i = 0; i < 3 * got.width * got.height; i++)
        assert_within(got.origin[i], wanted.origin[i], 1);
    ow_free(got.memory);
    ow_free(wanted.memory);
}

// `pairs` has names and values in turn, and ends with NULL.
static ow_status run_klein(ow_command command, const char *words, const char *const *pairs) {
    OW_SCOPED(ow_options_free_at) ow_options *options = ow_options_new(command);
    test_set_options(options, "device=cpu threads=1 precision=f32 resolution=24 denoising-steps=2 guidance=3");
    test_set_options(options, words);
    assert_ok(ow_options_set(options, "model", KLEIN "/model", &test_error));
    assert_ok(ow_options_set(options, "adapter", KLEIN "/adapter", &test_error));
    assert_ok(ow_options_set(options, "scratch", test_path("edit-scratch"), &test_error));
    for (; *pairs; pairs += 2)
        assert_ok(ow_options_add(options, pairs[0], pairs[1], &test_error));
    return ow_run(options, &(ow_callbacks){sizeof(ow_callbacks)}, &test_error);
}

static void an_edit_trains_and_samples_as_in_diffusers(void **state) {
    (void)state;
    const char *first = EDIT "/controls/a_0.png", *second = EDIT "/controls/a_1.png", *targets = EDIT "/targets",
               *controls = EDIT "/controls";
    const training t = {.output = test_path("edit")};
    assert_ok(run_klein(OW_TRAIN, "steps=1 batch-size=1 caption-dropout=0",
                        (const char *[]){"data", targets, "control", controls, "output", t.output, "sample-prompt",
                                         "make it red", "sample-control", first, "sample-control", second, NULL}));
    json_t *expected;
    assert_ok(ow_json_read_object(EDIT "/expected.json", &expected, &test_error));
    assert_within(metric(&t, 0, "loss"), test_number(expected, "loss"), 1e-4);
    assert_within(metric(&t, 0, "grad_norm"), test_number(expected, "grad_norm"), 1e-4);
    json_decref(expected);
    assert_edited_as_by_diffusers(test_path("edit/snapshots/update-000000/sample-1.png"));
    assert_ok(run_klein(OW_GENERATE, "offload=simplex",
                        (const char *[]){"prompt", "make it red", "control", first, "control", second, "output",
                                         test_path("edited.png"), NULL}));
    assert_edited_as_by_diffusers(test_path("edited.png"));
}

static void an_edit_model_is_not_trained_as_text_to_image(void **state) {
    (void)state;
    training t = {QWEN, test_path("one"), test_path("refused"), SMALL "steps=1"};
    assert_refused(training_run(&t, with_path("control=", test_path("mirrored"))), "Qwen-Image takes no control image");
    test_copy_file(QWEN "/transformer/diffusion_pytorch_model.safetensors",
                   test_path("Qwen_Image_Edit_2509.safetensors"));
    assert_refused(training_run(&t, with_path("transformer=", test_path("Qwen_Image_Edit_2509.safetensors"))),
                   "an edit model");
    test_copy_file(test_path("Qwen_Image_Edit_2509.safetensors"), test_path("special_edition.safetensors"));
    assert_ok(training_run(&t, with_path("transformer=", test_path("special_edition.safetensors"))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epoch_has_repeats_and_resolutions_and_as_many_regularisation_images),
        cmocka_unit_test(no_folders_number_and_no_missing_caption_passes_in_silence),
        cmocka_unit_test(the_weight_scales_a_regularisation_images_loss_and_gradient),
        cmocka_unit_test(each_update_draws_a_flip_and_a_caption),
        cmocka_unit_test(all_of_it_resumes_to_the_same_bytes),
        cmocka_unit_test(noise_levels_follow_their_distribution),
        cmocka_unit_test(a_new_run_has_safe_defaults_and_says_what_it_saved),
        cmocka_unit_test(a_run_of_version_1_keeps_its_shift_its_dtype_and_its_reading_of_folders),
        cmocka_unit_test(targets_are_parts_of_names_unless_they_end_one),
        cmocka_unit_test(an_edit_trains_and_samples_as_in_diffusers),
        cmocka_unit_test(an_edit_model_is_not_trained_as_text_to_image),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
