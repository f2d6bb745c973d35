// Z-Image, Krea 2 and Qwen-Image 2.1, and the training adapter (tests/pipelines/make_pipelines.py).
#include "base/numbers.h"
#include "diffusion/diffusion.h"
#include "format/image.h"
#include "model/diffusion/single_file.h"
#include "support/forced_run.h"
#include "support/pipeline_golden.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/training.h"

#define Z_IMAGE PIPELINES "/z_image"
#define SMALL "resolution=32 rank=2 lr=0.01 "

static const char *const pipelines[] = {"z_image", "krea2", "qwen_image21"};
static const ow_callbacks silent = {.size = sizeof silent};
static ow_arena strings;

static const char *file_of(const char *pipeline, const char *name) {
    return ow_arena_format(&strings, PIPELINES "/%s/%s", pipeline, name);
}

static void every_stage_matches_diffusers_on_every_schedule(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(pipelines); i++) {
        const uint64_t planned = pipeline_golden_check(pipelines[i], "attention=flash", NULL);
        assert_int_equal(pipeline_golden_check(pipelines[i], "attention=flash threads=2", &finest_overlapped), planned);
        pipeline_golden_check(pipelines[i], "attention=math", &by_block);
    }
}

// ---- Single files ----

static char *bytes_of(ow_file *file, uint64_t offset, size_t size) {
    char *bytes = ow_alloc(size, 1);
    assert_ok(ow_file_read(file, offset, bytes, size, &test_error));
    return bytes;
}

// As comfyui.json describes it.
static const char *write_single_file(const char *pipeline, const ow_weights *original) {
    json_auto_t *list = json_load_file(file_of(pipeline, "comfyui.json"), 0, NULL), *metadata = json_object();
    const size_t count = json_array_size(list);
    ow_stored_tensor *tensors = ow_arena_alloc(&strings, count, sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(list, i), *shape = json_array_get(entry, 1);
        const char *name = json_string_value(json_array_get(entry, 0));
        tensors[i] = (ow_stored_tensor){ow_arena_format(&strings, "model.diffusion_model.%s", name), "BF16",
                                        (int)json_array_size(shape), .bytes = 2};
        for (int d = 0; d < tensors[i].dimensions; d++) {
            tensors[i].shape[d] = json_integer_value(json_array_get(shape, (size_t)d));
            tensors[i].bytes *= (uint64_t)tensors[i].shape[d];
        }
    }
    ow_file *file;
    assert_ok(
        ow_safetensors_stage(test_path("%s.safetensors", pipeline), tensors, count, metadata, &file, &test_error));
    for (size_t i = 0; i < count; i++) {
        const json_t *parts = json_array_get(json_array_get(list, i), 2);
        for (size_t p = 0; p < json_array_size(parts); p++) {
            const ow_stored_tensor *part = ow_weights_find(original, json_string_value(json_array_get(parts, p)));
            OW_SCOPED(ow_free_at) char *bytes = bytes_of(part->file, part->offset, part->bytes);
            assert_ok(ow_file_write(file, tensors[i].offset + p * part->bytes, bytes, part->bytes, &test_error));
        }
    }
    assert_ok(ow_file_commit(file, &test_error));
    ow_file_close(file);
    return test_path("%s.safetensors", pipeline);
}

static void a_single_file_gives_every_weight_and_has_none_left_over(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(pipelines); i++) {
        const char *folder = file_of(pipelines[i], "model/transformer");
        test_listener listener;
        ow_model original, single;
        test_listen(&listener);
        assert_ok(ow_model_open(folder, &listener.callbacks, &original, &test_error));
        assert_ok(ow_model_bind(&original, &listener.callbacks, &test_error));
        assert_ok(ow_model_open(folder, &listener.callbacks, &single, &test_error));
        assert_ok(ow_open_single_file(&single, write_single_file(pipelines[i], &original.weights), &test_error));
        assert_ok(ow_model_bind(&single, &listener.callbacks, &test_error));
        assert_int_equal(listener.messages.length, 0);
        for (size_t id = 0; id < original.graph.value_count; id++) {
            const ow_value *wanted = &original.graph.values[id], *found = &single.graph.values[id];
            if (!wanted->name)
                continue;
            const size_t size = ow_value_bytes(wanted);
            OW_SCOPED(ow_free_at) char *own = bytes_of(wanted->source.file, wanted->source.offset, size);
            OW_SCOPED(ow_free_at) char *other = bytes_of(found->source.file, found->source.offset, size);
            assert_memory_equal(other, own, size);
        }
        ow_model_close(&original);
        ow_model_close(&single);
        test_listener_free(&listener);
    }
}

// ---- Training ----

static void write_image(const char *name, int32_t width, int32_t height) {
    OW_SCOPED(ow_free_at) float *rgb = ow_alloc(3 * (size_t)width * (size_t)height, sizeof *rgb);
    for (int32_t i = 0; i < 3 * width * height; i++)
        rgb[i] = (float)(2 * ow_uniform(ow_mix((uint64_t)width, (uint64_t)i)) - 1);
    OW_SCOPED(ow_text_free) ow_text bytes = {0};
    assert_ok(ow_image_encode_png(rgb, width, height, &bytes, &test_error));
    test_write_bytes(name, bytes.data, bytes.length);
}

static int write_inputs(void **state) {
    (void)state;
    write_image("images/square.png", 32, 32);
    write_image("images/wide.png", 64, 16);
    test_write("images/square.txt", "a square");
    test_write("images/wide.txt", "a wide image, with a longer caption");
    return 0;
}

static int free_strings(void **state) {
    (void)state;
    ow_arena_free(&strings);
    return 0;
}

static training run_of(const char *pipeline, const char *output, const char *words) {
    return (training){file_of(pipeline, "model"), test_path("images"), test_path("%s-%s", pipeline, output), words};
}

static double first_loss(const training *t) {
    json_auto_t *lines = test_read_metrics(t->output);
    return test_number(json_array_get(lines, 0), "loss");
}

static void streaming_changes_no_bit_and_bf16_comes_near(void **state) {
    (void)state;
    static const char words[] = SMALL "steps=2 dropout=0.1 caption-dropout=0.5";
    for (size_t i = 0; i < OW_COUNT(pipelines); i++) {
        training held = run_of(pipelines[i], "held", words), streamed = run_of(pipelines[i], "streamed", words),
                 rounded = run_of(pipelines[i], "rounded", words);
        assert_ok(training_run(&held, ""));
        assert_ok(training_run(&streamed, "offload=simplex offload-fraction=1 threads=2"));
        assert_int_equal(test_weights_hash(streamed.output), test_weights_hash(held.output));
        assert_ok(training_run(&rounded, "precision=bf16"));
        assert_within(first_loss(&rounded), first_loss(&held), 0.02 * first_loss(&held));
    }
}

// The goldens show that it counts in training and not in samples.
static void a_training_adapter_is_not_saved_and_must_stay_the_same(void **state) {
    (void)state;
    training plain = run_of("z_image", "plain", SMALL "steps=1 targets=to_v"),
             t = run_of("z_image", "second", plain.words);
    const char *path = test_path("second.safetensors");
    const char *words = ow_arena_format(&strings, "resume training-adapter=%s", path);
    test_copy_file(Z_IMAGE "/training_adapter/" OW_IMAGE_ADAPTER_WEIGHTS, path);
    assert_ok(training_run(&plain, ""));
    assert_ok(training_run(&t, words));
    assert_not_within(first_loss(&t), first_loss(&plain), 1e-3);
    ow_weights saved = {0};
    assert_ok(ow_weights_add_file(&saved, ow_arena_format(&strings, "%s/" OW_IMAGE_ADAPTER_WEIGHTS, t.output), NULL,
                                  &test_error));
    assert_int_equal(saved.tensor_count, 2 * 4); // A and B, in two refiners and two layers
    ow_weights_close(&saved);
    test_copy_file(Z_IMAGE "/adapter/" OW_IMAGE_ADAPTER_WEIGHTS, path);
    assert_refused(training_run(&t, ow_arena_format(&strings, "%s steps=2", words)), "adapter");
}

static void training_a_distilled_model_without_one_earns_a_warning(void **state) {
    (void)state;
    training bare = run_of("krea2", "bare", SMALL "steps=1"), helped = run_of("krea2", "helped", bare.words);
    assert_ok(training_run(&bare, ""));
    assert_contains(bare.said, "--training-adapter");
    assert_ok(training_run(&helped, "training-adapter=" PIPELINES "/krea2/adapter"));
    assert_null(strstr(helped.said, "--training-adapter"));
    assert_refused(training_run(&helped, "overwrite training-adapter=" Z_IMAGE "/adapter"), "z_image/adapter");
}

// ---- Configs ----

// A copy of the pipeline, with these keys laid over one of its files.
static const char *changed_copy(const char *pipeline, const char *file, const char *changes) {
    static int copies;
    const char *folder = ow_arena_format(&strings, "copy-%d", copies++);
    test_copy_folder(file_of(pipeline, "model"), test_path("%s", folder));
    json_auto_t *config = json_load_file(test_path("%s/%s", folder, file), 0, NULL),
                *changed = json_loads(changes, 0, NULL);
    assert_int_equal(json_object_update(config, changed), 0);
    assert_int_equal(json_dump_file(config, test_path("%s/%s", folder, file), 0), 0);
    return test_path("%s", folder);
}

static ow_status open_task(run *r, const char *model, const char *prompt) {
    *r = (run){ow_options_new(OW_GENERATE), silent};
    assert_ok(ow_options_add(r->options, "model", model, &test_error));
    assert_ok(ow_options_add(r->options, "prompt", prompt, &test_error));
    test_set_options(r->options, "device=cpu threads=1 output=unwritten.png");
    return ow_task_open(&r->task, r->options, &r->callbacks, &test_error);
}

static void z_image_turbo_is_known_by_its_shift(void **state) {
    (void)state;
    run base, turbo;
    assert_ok(open_task(&base, Z_IMAGE "/model", "a"));
    assert_ok(open_task(&turbo, changed_copy("z_image", "scheduler/scheduler_config.json", "{\"shift\": 3.0}"), "a"));
    assert_int_equal(base.task.options->denoising_steps, 30);
    assert_within(base.task.options->guidance, 4, 0);
    assert_int_equal(turbo.task.options->denoising_steps, 8);
    assert_within(turbo.task.options->guidance, 1, 0);
    run_close(&base);
    run_close(&turbo);
}

static void qwen_image_21_takes_its_steps_from_the_pipeline(void **state) {
    (void)state;
    run r;
    assert_ok(open_task(&r, PIPELINES "/qwen_image21/model", "a"));
    assert_int_equal(r.task.options->denoising_steps, 4);
    assert_int_equal(r.task.options->timesteps, OW_TIMESTEPS_UNIFORM);
    run_close(&r);
    training t = run_of("qwen_image21", "steps", SMALL "steps=1 sample-prompt=a denoising-steps=5");
    assert_refused(training_run(&t, ""), "fixes its 4 steps");
}

static void krea_2_keeps_the_end_of_its_template_when_it_cuts(void **state) {
    (void)state;
    char text[700] = "";
    memset(text, 'x', sizeof text - 1);
    run r;
    assert_ok(open_task(&r, PIPELINES "/krea2/model", text));
    const ow_diffusion_task *task = r.task.state;
    const ow_encoded_prompt *cut = &task->prompts[OW_FIRST_SAMPLE_PROMPT], *empty = &task->prompts[OW_EMPTY_PROMPT];
    assert_int_equal(cut->encoded.rows, 512);
    assert_memory_equal(cut->ids + cut->count - 5, empty->ids + empty->count - 5, 5 * sizeof *cut->ids);
    assert_int_equal(cut->ids[cut->count - 6], cut->ids[cut->count - 7]);
    run_close(&r);
}

static void what_would_compute_otherwise_is_refused(void **state) {
    (void)state;
    static const char *const cases[][4] = {
        {"z_image", "transformer/config.json", "{\"siglip_feat_dim\": 1152}", "siglip_feat_dim"},
        {"z_image", "transformer/config.json", "{\"all_patch_size\": [2, 4]}", "all_patch_size"},
        {"z_image", "transformer/config.json", "{\"n_heads\": 64}", "n_heads"},
        {"krea2", "transformer/config.json", "{\"num_key_value_heads\": 3}", "num_key_value_heads"},
        {"krea2", "transformer/config.json", "{\"num_text_layers\": 17}", "num_text_layers"},
        {"krea2", "model_index.json", "{\"text_encoder_select_layers\": [2, 2, 3]}", "text_encoder_select_layers"},
        {"krea2", "model_index.json", "{\"patch_size\": 1}", "patch_size"},
        {"qwen_image21", "transformer/config.json", "{\"out_channels\": 4}", "out_channels"},
        {"qwen_image21", "vae/config.json", "{\"is_residual\": false}", "is_residual"},
        {"qwen_image21", "vae/config.json", "{\"dim_mult\": [1, 1, 2, 4, 5]}", "shortcuts"},
        {"z_image", "vae/config.json", "{\"scaling_factor\": 0}", "scaling_factor"},
        {"qwen_image21", "model_index.json", "{\"sample_sigmas\": [1, 0.5, 0]}", "sample_sigmas"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        run r;
        assert_refused(open_task(&r, changed_copy(cases[i][0], cases[i][1], cases[i][2]), "a"), cases[i][3]);
        assert_contains(test_error.message, cases[i][1]);
        run_close(&r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_stage_matches_diffusers_on_every_schedule),
        cmocka_unit_test(a_single_file_gives_every_weight_and_has_none_left_over),
        cmocka_unit_test(streaming_changes_no_bit_and_bf16_comes_near),
        cmocka_unit_test(a_training_adapter_is_not_saved_and_must_stay_the_same),
        cmocka_unit_test(training_a_distilled_model_without_one_earns_a_warning),
        cmocka_unit_test(z_image_turbo_is_known_by_its_shift),
        cmocka_unit_test(qwen_image_21_takes_its_steps_from_the_pipeline),
        cmocka_unit_test(krea_2_keeps_the_end_of_its_template_when_it_cuts),
        cmocka_unit_test(what_would_compute_otherwise_is_refused),
    };
    return cmocka_run_group_tests(tests, write_inputs, free_strings);
}
