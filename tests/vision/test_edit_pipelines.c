// Qwen-Image-Edit, whose text encoder sees the control images. make_edit_golden.py wrote what diffusers computes.
#include "diffusion/diffusion.h"
#include "support/pipeline_golden.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/training.h"
#include "task/task.h"

#include <math.h>

#define EDIT SOURCE_FOLDER "/tests/vision/edit"
#define PLUS "QwenImageEditPlusPipeline"

static void set_key(const char *file, const char *key, json_t *value) {
    json_t *config;
    assert_ok(ow_json_read_object(test_path("model/%s", file), &config, &test_error));
    assert_int_equal(json_object_set_new(config, key, value), 0);
    assert_int_equal(json_dump_file(config, test_path("model/%s", file), 0), 0);
    json_decref(config);
}

static const char *write_model(const char *pipeline, bool zero_cond_t) {
    const char *model = test_path("model");
    test_copy_folder(PIPELINES "/qwen_image/model", model);
    test_copy_folder(EDIT "/model/tokenizer", test_path("model/tokenizer"));
    test_copy_folder(EDIT "/model/processor", test_path("model/processor"));
    test_copy_file(EDIT "/model/text_encoder/config.json", test_path("model/text_encoder/config.json"));
    set_key("model_index.json", "_class_name", json_string(pipeline));
    set_key("transformer/config.json", "zero_cond_t", json_boolean(zero_cond_t));
    return model;
}

static float *read_expected(const char *name, size_t *count) {
    OW_SCOPED(ow_weights_close) ow_weights file = {0};
    assert_ok(ow_weights_add_file(&file, EDIT "/expected.safetensors", NULL, &test_error));
    const ow_stored_tensor *tensor = ow_weights_find(&file, name);
    float *values = ow_alloc(tensor->bytes, 1);
    assert_ok(ow_file_read(tensor->file, tensor->offset, values, tensor->bytes, &test_error));
    *count = tensor->bytes / sizeof *values;
    return values;
}

// To within 1e-4 of the largest value, as for the other pipelines.
static void compare(const char *name, const float *actual, size_t actual_count) {
    size_t count;
    OW_SCOPED(ow_free_at) float *wanted = read_expected(name, &count);
    assert_int_equal(actual_count, count);
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(wanted[i]));
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(actual[i] - wanted[i]) <= 1e-4 * largest))
            fail_msg("value %zu of %s is %g, not %g", i, name, actual[i], wanted[i]);
}

static void compare_prompt(const ow_diffusion_task *task, int32_t prompt, const char *name) {
    const ow_features *entry = &task->prompts[prompt].encoded;
    const size_t count = (size_t)entry->rows * (size_t)entry->cols;
    OW_SCOPED(ow_free_at) float *rows = ow_alloc(count, sizeof *rows);
    assert_ok(ow_features_read(task->cache, entry, rows, &test_error));
    compare(name, rows, count);
}

static ow_options *generating(const char *model, int controls) {
    static const char *const files[] = {EDIT "/wide.png", EDIT "/tall.png"};
    ow_options *options = ow_options_new(OW_GENERATE);
    assert_ok(ow_options_set(options, "model", model, &test_error));
    assert_ok(ow_options_set(options, "prompt", "paint the wall red", &test_error));
    assert_ok(ow_options_set(options, "output", test_path("edited.png"), &test_error));
    assert_ok(ow_options_set(options, "scratch", test_path("scratch"), &test_error));
    for (int i = 0; i < controls; i++)
        assert_ok(ow_options_add(options, "control", files[i], &test_error));
    test_set_options(options, "device=cpu precision=f32 threads=1 resolution=32 denoising-steps=2 guidance=3");
    return options;
}

// `latents` is NULL, or what it samples from the golden's noise.
static void check_pipeline(const char *pipeline, bool zero_cond_t, const char *latents) {
    const ow_callbacks silent = {sizeof silent};
    ow_options *options = generating(write_model(pipeline, zero_cond_t), latents ? 2 : 1);
    ow_task task;
    assert_ok(ow_task_open(&task, options, &silent, &test_error));
    assert_ok(ow_task_launch(&task, &test_error));
    ow_diffusion_task *diffusion = task.state;
    compare_prompt(diffusion, OW_FIRST_SAMPLE_PROMPT, latents ? "text.plus" : "text.first");
    if (latents) {
        size_t count;
        OW_SCOPED(ow_free_at) float *noise = read_expected("noise", &count);
        compare_prompt(diffusion, diffusion->prompts[OW_FIRST_SAMPLE_PROMPT].unconditional, "text.negative");
        memcpy(diffusion->batch.latents, noise, count * sizeof *noise);
        assert_ok(ow_denoise(diffusion, OW_FIRST_SAMPLE_PROMPT, &test_error));
        compare(latents, diffusion->batch.latents, count);
    }
    assert_ok(ow_task_end(&task, OW_OK, &test_error));
    ow_options_free(options);
}

static void each_version_encodes_and_samples_as_diffusers_does(void **state) {
    (void)state;
    check_pipeline(PLUS, false, "latents.same_time");
    check_pipeline(PLUS, true, "latents.zero_cond_t");
    check_pipeline("QwenImageEditPipeline", false, NULL);
}

static void the_first_version_takes_one_control_image(void **state) {
    (void)state;
    ow_options *options = generating(write_model("QwenImageEditPipeline", false), 2);
    assert_refused(ow_run(options, NULL, &test_error), "2 control images, but Qwen-Image-Edit takes one");
    ow_options_free(options);
}

// Two images share a pack, and have one caption but different control images.
static void it_trains_to_the_same_bytes_however_it_is_streamed(void **state) {
    (void)state;
    test_write("after/a.txt", "turn it");
    test_write("after/b.txt", "turn it");
    test_copy_folder(test_path("after"), test_path("before"));
    test_copy_file(EDIT "/wide.png", test_path("after/a.png"));
    test_copy_file(EDIT "/tall.png", test_path("after/b.png"));
    test_copy_file(EDIT "/tall.png", test_path("before/a.png"));
    test_copy_file(EDIT "/wide.png", test_path("before/b.png"));
    OW_SCOPED(ow_free_at)
    char *words =
        ow_format("control=%s resolution=32 steps=2 rank=2 caption-dropout=0.9 overwrite", test_path("before"));
    training t = {write_model(PLUS, true), test_path("after"), test_path("out"), words};
    assert_ok(training_run(&t, "offload=none"));
    const uint64_t resident = test_weights_hash(t.output);
    assert_ok(training_run(&t, "offload=simplex threads=2"));
    assert_int_equal(test_weights_hash(t.output), resident);
    assert_ok(training_run(&t, "caption-dropout=0"));
    assert_int_not_equal(test_weights_hash(t.output), resident);
    assert_refused(training_run(&t, "flip"), "--flip");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_version_encodes_and_samples_as_diffusers_does),
        cmocka_unit_test(the_first_version_takes_one_control_image),
        cmocka_unit_test(it_trains_to_the_same_bytes_however_it_is_streamed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
