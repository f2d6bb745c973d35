// Training on images, and generating them.
#include "base/numbers.h"
#include "format/image.h"
#include "options/options.h"
#include "os/path.h"
#include "support/forced_run.h"
#include "support/pipeline_golden.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/training.h"

#include <stdio.h>
#include <sys/stat.h>

#define QWEN PIPELINES "/qwen_image/model"
#define STORED_RUN SOURCE_FOLDER "/tests/diffusion/version-1"
#define SMALL "resolution=24 rank=2 alpha=6 lr=0.01 type=f32 "

static const char *const pipelines[] = {"qwen_image", "flux2_klein"};

static void every_stage_matches_diffusers_on_every_schedule(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(pipelines); i++) {
        const uint64_t planned = pipeline_golden_check(pipelines[i], "attention=flash", NULL);
        assert_int_equal(pipeline_golden_check(pipelines[i], "attention=flash", &by_block), planned);
        assert_int_equal(pipeline_golden_check(pipelines[i], "attention=flash threads=2", &finest_overlapped), planned);
    }
    pipeline_golden_check(pipelines[0], "attention=math", NULL);
}

// Noise in the columns before `plain_from`, and the grey `level` from there on.
static void write_image(const char *name, int32_t width, int32_t height, int32_t plain_from, float level) {
    float *rgb = ow_alloc(3 * (size_t)width * (size_t)height, sizeof *rgb);
    for (int32_t i = 0; i < 3 * width * height; i++)
        rgb[i] = i / 3 % width < plain_from ? (float)(2 * ow_uniform(ow_mix((uint64_t)width, (uint64_t)i)) - 1) : level;
    ow_text bytes = {0};
    assert_ok(ow_image_encode_png(rgb, width, height, &bytes, &test_error));
    test_write_bytes(name, bytes.data, bytes.length);
    ow_text_free(&bytes);
    ow_free(rgb);
}

static int write_inputs(void **state) {
    (void)state;
    write_image("images/square.png", 24, 24, 12, 0.5F);
    write_image("images/wide.png", 64, 16, 20, -0.5F);
    write_image("images/tall.png", 16, 32, 8, 1);
    test_write("images/square.txt", "a square");
    test_write("images/wide.txt", "a wide image, with a longer caption");
    test_write("images/tall.txt", "tall");
    return 0;
}

static training run_on(const char *data, const char *output, const char *words) {
    return (training){QWEN, test_path("%s", data), test_path("%s", output), words};
}

static double metric(const training *t, size_t line, const char *key) {
    json_t *lines = test_read_metrics(t->output);
    const double value = test_number(json_array_get(lines, line), key);
    json_decref(lines);
    return value;
}

static bool file_contains(const char *path, const char *part) {
    char *text;
    size_t size;
    assert_ok(ow_read_whole_file(path, OW_MIB, &text, &size, &test_error));
    const bool found = strstr(text, part) != NULL;
    ow_free(text);
    return found;
}

static void a_resumed_run_keeps_its_snapshots_and_ends_with_the_same_bytes(void **state) {
    (void)state;
    static const char words[] =
        SMALL "steps=5 ema=0.9 dropout=0.1 caption-dropout=0.5 keep-every=2 sample-prompt=<b> denoising-steps=1";
    training whole = run_on("images", "whole", words), broken = run_on("images", "broken", words);
    assert_ok(training_run(&whole, ""));
    broken.stop_after = 3;
    check_status(training_run(&broken, "offload=simplex"), OW_INTERRUPTED, "", __FILE__, __LINE__);
    broken.stop_after = 0;
    assert_ok(training_run(&broken, "resume offload=duplex threads=2"));
    assert_int_equal(broken.first_update, 4);
    assert_int_equal(test_weights_hash(broken.output), test_weights_hash(whole.output));
    assert_string_equal(test_listing(test_path("broken/snapshots")),
                        "update-000000 update-000002 update-000004 update-000005 ");
    assert_int_equal(test_weights_hash(test_path("broken/snapshots/update-000004")),
                     test_weights_hash(test_path("whole/snapshots/update-000004")));
    assert_true(file_contains(test_path("broken/report.html"), "snapshots/update-000002/sample-1.png"));
    assert_false(file_contains(test_path("broken/report.html"), "<b><"));

    assert_ok(training_run(&broken, "resume sample-prompt=other"));
    assert_true(file_contains(test_path("broken/report.html"), "update-000005/sample-1.png"));
    assert_false(file_contains(test_path("broken/report.html"), "update-000002/sample-1.png"));

    write_image("images/tall.png", 16, 32, 9, 1);
    assert_refused(training_run(&broken, "resume steps=6"), "data");
}

// Release 0.1.0 wrote the checkpoint after 2 updates, so it holds the hashes of images, masks, captions and encoders to
// that release's. Never write it again. The losses are those of that release's unbroken run.
static void a_checkpoint_of_version_1_resumes(void **state) {
    (void)state;
    training t = {QWEN, STORED_RUN "/images", test_path("stored"), "resolution=24 rank=1 targets=to_v lr=0.01 ema=0.9"};
    test_copy_folder(STORED_RUN "/checkpoints", test_path("stored/checkpoints"));
    assert_ok(training_run(&t, "resume steps=4"));
    assert_int_equal(t.first_update, 3);
    assert_within(metric(&t, 0, "loss"), 2.84142128, 1e-4);
    assert_within(metric(&t, 1, "loss"), 2.89301159, 1e-4);
}

static void another_scheduler_is_not_resumed_with(void **state) {
    (void)state;
    training t = run_on("images", "shifted", SMALL "resume steps=1");
    assert_ok(training_run(&t, ""));
    test_copy_folder(QWEN, t.model = test_path("pipeline"));
    assert_ok(training_run(&t, "steps=2"));
    test_write("pipeline/scheduler/scheduler_config.json", "{\"_class_name\": \"FlowMatchEulerDiscreteScheduler\"}");
    assert_refused(training_run(&t, "steps=3"), "another scheduler_config.json");
}

// The held-out loss comes from the weights in memory, with their own alpha.
static void the_saved_lora_has_its_scale_folded_in(void **state) {
    (void)state;
    char words[600];
    training first = run_on("images", "first", SMALL "steps=2 lr=0.05"),
             second = run_on("images", "second", "resolution=24 steps=1 lr=1e-12");
    snprintf(words, sizeof words, "eval-data=%s eval-every=2", first.data);
    assert_ok(training_run(&first, words));
    snprintf(words, sizeof words, "eval-data=%s adapter=%s", first.data, first.output);
    assert_ok(training_run(&second, words));
    assert_within(metric(&second, 0, "eval_loss"), metric(&first, 3, "eval_loss"), 1e-5);
}

static void it_is_the_average_that_is_measured(void **state) {
    (void)state;
    char words[600];
    training first = run_on("images", "averaged", SMALL "steps=3 lr=0.05 ema=0.9"),
             second = run_on("images", "again", "resolution=24 steps=1 lr=1e-12");
    snprintf(words, sizeof words, "eval-data=%s eval-every=3", first.data);
    assert_ok(training_run(&first, words));
    snprintf(words, sizeof words, "eval-data=%s adapter=%s/best", first.data, first.output);
    assert_ok(training_run(&second, words));
    assert_within(metric(&second, 0, "eval_loss"), metric(&first, 4, "eval_loss"), 1e-5);
}

// After the first update the average has moved nine tenths of the way, and B starts at 0. So with SGD, which leaves A
// alone while B is 0, it is the result of a smaller step.
static void the_average_is_what_is_saved(void **state) {
    (void)state;
    training t = run_on("images", "average", SMALL "overwrite steps=1 optimizer=sgd");
    ow_weights files[2] = {0};
    float values[2][4];
    for (int i = 0; i < 2; i++) {
        assert_ok(training_run(&t, i ? "lr=0.9" : "lr=1 ema=0.99"));
        assert_ok(ow_weights_add_file(&files[i], test_path("average/" OW_IMAGE_ADAPTER_WEIGHTS), NULL, &test_error));
        const ow_stored_tensor *b =
            ow_weights_find(&files[i], "transformer.transformer_blocks.0.attn.to_v.lora_B.weight");
        assert_non_null(b);
        assert_ok(ow_file_read(b->file, b->offset, values[i], sizeof values[i], &test_error));
        ow_weights_close(&files[i]);
    }
    for (size_t i = 0; i < OW_COUNT(values[0]); i++)
        assert_within(values[0][i] / values[1][i], 1, 1e-4);
}

static uint64_t file_hash(const char *path) {
    char *bytes;
    size_t size;
    assert_ok(ow_read_whole_file(path, OW_MIB, &bytes, &size, &test_error));
    const uint64_t hash = ow_hash(0, bytes, size);
    ow_free(bytes);
    return hash;
}

// With alpha equal to the rank, a saved LoRA has the bits of the one in memory.
static void samples_show_the_average_and_leave_the_run_alone(void **state) {
    (void)state;
    training plain = run_on("images", "unsampled", SMALL "alpha=2 steps=3 lr=0.1 ema=0.9"),
             sampled = run_on("images", "sampled", plain.words),
             reloaded = run_on("images", "reloaded", "resolution=24 steps=1 sample-prompt=a denoising-steps=1");
    assert_ok(training_run(&plain, ""));
    assert_ok(training_run(&sampled, "offload=duplex sample-prompt=a denoising-steps=1 sample-every=1"));
    assert_int_equal(test_weights_hash(sampled.output), test_weights_hash(plain.output));
    char words[600];
    snprintf(words, sizeof words, "adapter=%s", plain.output);
    assert_ok(training_run(&reloaded, words));
    assert_int_equal(file_hash(test_path("sampled/snapshots/update-000003/sample-1.png")),
                     file_hash(test_path("reloaded/snapshots/update-000000/sample-1.png")));
}

// Decoding is not all that the run needs, so the cap for that alone would only earn a second refusal.
static void a_cap_too_low_to_decode_is_refused_with_the_least_of_the_run(void **state) {
    (void)state;
    training t = run_on("images", "capped", SMALL "steps=1");
    assert_refused(training_run(&t, "memory=1M"), "the least that it needs is --memory ");
}

static void a_mask_says_which_patches_count(void **state) {
    (void)state;
    training t = run_on("masked", "masked-run", SMALL "overwrite steps=1 caption=a");
    write_image("masked/a.png", 24, 24, 12, 0);
    assert_ok(training_run(&t, ""));
    const double plain = metric(&t, 0, "loss");
    write_image("masked/a-masklabel.png", 24, 24, 0, 0); // the mean does not change with an even weight
    assert_ok(training_run(&t, ""));
    assert_within(metric(&t, 0, "loss"), plain, 1e-5);
    write_image("masked/a-masklabel.png", 24, 24, 8, -1);
    assert_ok(training_run(&t, ""));
    assert_not_within(metric(&t, 0, "loss"), plain, 1e-3);
    write_image("masked/a-masklabel.png", 24, 24, 0, -1);
    assert_refused(training_run(&t, ""), "all black");
}

static size_t cached_files(void) {
    ow_arena arena = {0};
    char **names;
    size_t count;
    assert_ok(ow_folder_list(test_path("cached-scratch/pictures"), &arena, &names, &count, &test_error));
    ow_arena_free(&arena);
    return count;
}

static void the_cache_goes_by_content(void **state) {
    (void)state;
    training t = run_on("cached-data", "cached", SMALL "overwrite steps=1");
    write_image("cached-data/a.png", 24, 24, 12, 0);
    test_write("cached-data/a.txt", "one");
    assert_ok(training_run(&t, ""));
    const size_t before = cached_files();
    write_image("cached-data/copy.png", 24, 24, 12, 0);
    test_write("cached-data/copy.txt", "one");
    assert_ok(training_run(&t, ""));
    assert_int_equal(cached_files(), before);
    test_write("cached-data/copy.txt", "two");
    write_image("cached-data/a.png", 24, 24, 13, 0);
    assert_ok(training_run(&t, ""));
    assert_int_equal(cached_files(), before + 2);
}

static void the_cache_is_private_and_notices_damage(void **state) {
    (void)state;
    training t = run_on("images", "damaged", SMALL "overwrite steps=2 batch-size=3");
    assert_ok(training_run(&t, ""));
    const uint64_t sound = test_weights_hash(t.output);
    const char *cache = test_path("damaged-scratch/pictures");
    for (const char *name = test_listing(cache); *name; name += strcspn(name, " ") + 1)
        test_flip_byte(test_path("damaged-scratch/pictures/%.*s", (int)strcspn(name, " "), name), -7);
    assert_ok(training_run(&t, ""));
    assert_int_equal(test_weights_hash(t.output), sound);
#ifndef _WIN32
    struct stat info;
    assert_true(stat(cache, &info) == 0 && !(info.st_mode & (S_IRWXG | S_IRWXO)));
#endif
}

static void the_caches_are_listed_with_their_sizes(void **state) {
    (void)state;
    const char *model = QWEN;
    run r;
    run_prepare(&r, &(setting){&model, SMALL "steps=1 quantize=int8"}, "", test_path("images"));
    ow_options *options = ow_options_copy(r.options);
    options->command = OW_PLAN;
    test_listener heard = {0};
    test_listen(&heard);
    assert_ok(ow_run(options, &heard.callbacks, &test_error));
    assert_ok(ow_task_start(&r.task, &test_error));
    char quantized[1024], features[1024], *end;
    const char *line = strstr(heard.output.data, "cache: ");
    assert_non_null(line);
    const double kib = strtod(line + strlen("cache: "), &end);
    assert_int_equal(sscanf(end,
                            " KiB of quantized weights, in %1023[^\n]\ncache: %*[1-9]%*[^o]of encoded images and "
                            "captions, in %1023[^\n]",
                            quantized, features),
                     2);
    assert_within((double)ow_path_size(quantized) - 1024 * kib, 1.5 * OW_PAGE, 1.5 * OW_PAGE); // its header
    assert_true(ow_path_is_folder(features));
    test_listener_free(&heard);
    ow_options_free(options);
    run_close(&r);
}

static void modulation_layers_are_read_for_the_forward_pass_alone(void **state) {
    (void)state;
    const char *model = QWEN;
    run r;
    run_prepare(&r, &(setting){&model, SMALL "steps=1"}, "", test_path("images"));
    run_force(&r, by_operation);
    const ow_graph *graph = &r.session.layout.graph;
    int forward = 0;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (int i = 0; i < OW_MAX_OPERANDS; i++) {
            const char *name = graph->values[node->operand[i]].name;
            if (name && strstr(name, "_mod.1.weight")) {
                assert_int_equal(node->phase, OW_FORWARD);
                forward++;
            }
        }
    }
    assert_int_equal(forward, 2 * RUN_BLOCKS);
    run_close(&r);
}

static void quantized_bases_come_near(void **state) {
    (void)state;
    static const char *const kinds[] = {"quantize=fp8", "quantize=int8", "quantize=nf4"};
    training t = run_on("images", "quantized", SMALL "overwrite steps=1");
    assert_ok(training_run(&t, ""));
    const double exact = metric(&t, 0, "loss");
    for (size_t i = 0; i < OW_COUNT(kinds); i++) {
        assert_ok(training_run(&t, kinds[i]));
        assert_within(metric(&t, 0, "loss") / exact, 1, 0.1);
        assert_true(metric(&t, 0, "loss") != exact);
    }
}

static void what_does_not_apply_is_refused_by_name(void **state) {
    (void)state;
    training t = run_on("images", "refused", "resolution=24");
    assert_refused(training_run(&t, "method=full"), "--method");
    assert_refused(training_run(&t, "system=hello"), "--system");
    assert_refused(training_run(&t, "sample-prompt=a width=20"), "--width");
    t.model = QWEN "/transformer";
    assert_refused(training_run(&t, ""), "model_index.json");
    t.model = QWEN "/transformer/diffusion_pytorch_model.safetensors";
    assert_refused(training_run(&t, ""), "--transformer");
    t.model = SOURCE_FOLDER "/examples/tiny-model";
    assert_refused(training_run(&t, ""), "--resolution");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_stage_matches_diffusers_on_every_schedule),
        cmocka_unit_test(a_resumed_run_keeps_its_snapshots_and_ends_with_the_same_bytes),
        cmocka_unit_test(a_checkpoint_of_version_1_resumes),
        cmocka_unit_test(another_scheduler_is_not_resumed_with),
        cmocka_unit_test(the_saved_lora_has_its_scale_folded_in),
        cmocka_unit_test(the_average_is_what_is_saved),
        cmocka_unit_test(it_is_the_average_that_is_measured),
        cmocka_unit_test(samples_show_the_average_and_leave_the_run_alone),
        cmocka_unit_test(a_cap_too_low_to_decode_is_refused_with_the_least_of_the_run),
        cmocka_unit_test(a_mask_says_which_patches_count),
        cmocka_unit_test(the_cache_goes_by_content),
        cmocka_unit_test(the_cache_is_private_and_notices_damage),
        cmocka_unit_test(the_caches_are_listed_with_their_sizes),
        cmocka_unit_test(modulation_layers_are_read_for_the_forward_pass_alone),
        cmocka_unit_test(quantized_bases_come_near),
        cmocka_unit_test(what_does_not_apply_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
