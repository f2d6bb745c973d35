// The autoencoders against what diffusers computed (tests/pipelines/make_pipelines.py), and what they refuse.
#include "support/test.h"

#include "base/numbers.h"
#include "diffusion/vae/vae.h"
#include "format/safetensors.h"
#include "os/path.h"

#include <math.h>
#include <stdio.h>

#define QWEN SOURCE_FOLDER "/tests/pipelines/qwen_image"
#define FLUX SOURCE_FOLDER "/tests/pipelines/flux2_klein"
#define WEIGHTS "diffusion_pytorch_model.safetensors"

enum { MAX_VALUES = 8192 };

static const char *const pipelines[] = {QWEN, FLUX, SOURCE_FOLDER "/tests/pipelines/z_image",
                                        SOURCE_FOLDER "/tests/pipelines/qwen_image21"};
static const ow_callbacks silent = {.size = sizeof silent};

typedef struct {
    float values[MAX_VALUES];
    int32_t shape[2];
    size_t count;
} array;

static array expected(const char *pipeline, const char *name) {
    ow_weights file = {0};
    const char *path = ow_arena_format(&file.strings, "%s/expected.safetensors", pipeline);
    assert_ok(ow_weights_add_file(&file, path, NULL, &test_error));
    const ow_stored_tensor *tensor = ow_weights_find(&file, name);
    assert_non_null(tensor);
    array result = {.shape = {(int32_t)tensor->shape[0], (int32_t)tensor->shape[1]},
                    .count = tensor->bytes / sizeof(float)};
    assert_in_range(result.count, 1, MAX_VALUES);
    assert_ok(ow_file_read(tensor->file, tensor->offset, result.values, tensor->bytes, &test_error));
    ow_weights_close(&file);
    return result;
}

static void assert_near(const float *actual, const array *wanted) {
    for (size_t i = 0; i < wanted->count; i++)
        if (!(fabsf(actual[i] - wanted->values[i]) <= 1e-4F))
            fail_msg("value %zu is %g, not %g", i, actual[i], wanted->values[i]);
}

static ow_device *devices[2]; // with 1 thread, and with 3

static int open_devices(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++)
        assert_ok(ow_device_open("cpu", 1 + 2 * i, &silent, &devices[i], &test_error));
    return 0;
}

static int close_devices(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++)
        devices[i]->close(devices[i]);
    return 0;
}

static ow_vae_options options_for(const char *folder, int threads, const ow_callbacks *report) {
    return (ow_vae_options){folder, NULL, devices[threads > 1], threads, NULL, test_path("scratch"), report};
}

static ow_vae *open_with(ow_vae_options options) {
    ow_vae *vae;
    assert_ok(ow_vae_open(&options, &vae, &test_error));
    return vae;
}

static ow_vae *open_folder(const char *folder, int threads, const ow_callbacks *report) {
    return open_with(options_for(folder, threads, report));
}

static const char *folder_of(const char *pipeline) {
    static char folder[1024];
    snprintf(folder, sizeof folder, "%s/model/vae", pipeline);
    return folder;
}

static ow_vae *open_pipeline(const char *pipeline, int threads, const ow_callbacks *report) {
    return open_folder(folder_of(pipeline), threads, report);
}

// A folder with the pipeline's config, these keys laid over it, and its weights less their last `cut` bytes.
static const char *changed_copy(const char *pipeline, const char *changes, size_t cut) {
    ow_arena arena = {0};
    json_t *config, *changed = json_loads(changes, 0, NULL);
    assert_ok(ow_json_read_object(ow_arena_format(&arena, "%s/model/vae/config.json", pipeline), &config, &test_error));
    assert_int_equal(json_object_update(config, changed), 0);
    char text[4096] = "", *weights;
    assert_in_range(json_dumpb(config, text, sizeof text - 1, 0), 1, sizeof text - 1);
    test_write("copy/config.json", text);
    size_t size;
    assert_ok(ow_read_whole_file(ow_arena_format(&arena, "%s/model/vae/" WEIGHTS, pipeline), OW_MIB, &weights, &size,
                                 &test_error));
    test_write_bytes("copy/" WEIGHTS, weights, size - cut);
    ow_free(weights);
    json_decref(config);
    json_decref(changed);
    ow_arena_free(&arena);
    return test_path("copy");
}

static void encoding_matches_diffusers(void **state) {
    (void)state;
    static const char *const images[][2] = {
        {"pixels.0", "latents.0"}, {"pixels.1", "latents.1"}, {"pixels.tall", "latents.tall"}};
    for (size_t p = 0; p < OW_COUNT(pipelines); p++) {
        ow_vae *vae = open_pipeline(pipelines[p], 1, &silent);
        for (size_t i = 0; i < OW_COUNT(images); i++) {
            const array pixels = expected(pipelines[p], images[i][0]), rows = expected(pipelines[p], images[i][1]);
            const int32_t height = pixels.shape[0], width = pixels.shape[1], side = ow_vae_row_side(vae);
            assert_int_equal(width / side * (height / side), rows.shape[0]);
            assert_int_equal(ow_vae_row_channels(vae), rows.shape[1]);
            float actual[MAX_VALUES];
            assert_ok(ow_vae_encode(vae, pixels.values, width, height, actual, &test_error));
            assert_near(actual, &rows);
        }
        ow_vae_close(vae);
    }
}

static void decoding_matches_diffusers(void **state) {
    (void)state;
    for (size_t p = 0; p < OW_COUNT(pipelines); p++) {
        ow_vae *vae = open_pipeline(pipelines[p], 1, &silent);
        const array rows = expected(pipelines[p], "sample.latents"), pixels = expected(pipelines[p], "sample.pixels");
        float actual[MAX_VALUES];
        assert_ok(ow_vae_decode(vae, rows.values, pixels.shape[1], pixels.shape[0], actual, &test_error));
        assert_near(actual, &pixels);
        ow_vae_close(vae);
    }
}

// Its smallest level has more than one strip, and no level a whole number of them.
static void threads_and_the_cap_change_no_bit(void **state) {
    (void)state;
    enum { WIDTH = 48, HEIGHT = 80, COUNT = 3 * WIDTH * HEIGHT };
    static const uint64_t tight = 1;
    static float pixels[COUNT], rows[2][COUNT], decoded[2][COUNT];
    for (size_t i = 0; i < COUNT; i++)
        pixels[i] = (float)(2 * ow_uniform(ow_mix(1, i)) - 1);
    for (size_t p = 0; p < OW_COUNT(pipelines); p++) {
        for (int i = 0; i < 2; i++) {
            ow_vae_options options = options_for(folder_of(pipelines[p]), 1 + 2 * i, &silent);
            options.cap = i ? &tight : NULL;
            options.scratch = test_path("scratch-%zu-%d", p, i);
            ow_vae *vae = open_with(options);
            assert_ok(ow_vae_encode(vae, pixels, WIDTH, HEIGHT, rows[i], &test_error));
            assert_ok(ow_vae_decode(vae, rows[i], WIDTH, HEIGHT, decoded[i], &test_error));
            assert_int_equal(ow_path_exists(options.scratch), i);
            ow_vae_close(vae);
        }
        assert_memory_equal(rows[0], rows[1], sizeof rows[0]);
        assert_memory_equal(decoded[0], decoded[1], sizeof decoded[0]);
    }
}

static void real_sizes_are_planned_without_weights(void **state) {
    (void)state;
    static const struct {
        const char *config;
        int32_t channels;
        size_t encode_images, decode_images; // the two largest that are needed together
    } cases[] = {
        {"{\"_class_name\": \"AutoencoderKLFlux2\"}", 128, 1024 * OW_MIB, 1536 * OW_MIB},
        {"{\"_class_name\": \"AutoencoderKLQwenImage\", \"latents_mean\": [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0],"
         " \"latents_std\": [1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}",
         64, 768 * OW_MIB, 768 * OW_MIB},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        test_write("bare/config.json", cases[i].config);
        ow_vae *vae = open_folder(test_path("bare"), 2, &silent);
        assert_int_equal(ow_vae_row_side(vae), 16);
        assert_int_equal(ow_vae_row_channels(vae), cases[i].channels);
        const ow_vae_cost encode = ow_vae_encode_cost(vae, 1024, 1024), decode = ow_vae_decode_cost(vae, 1024, 1024);
        assert_in_range(encode.most - cases[i].encode_images, 0, 64 * OW_MIB);
        assert_in_range(decode.most - cases[i].decode_images, 0, 64 * OW_MIB);
        assert_in_range(OW_MAX(encode.least, decode.least), 1, 160 * OW_MIB);
        assert_refused(ow_vae_check_weights(vae, &test_error), WEIGHTS);
        ow_vae_close(vae);
    }
}

static void bad_configs_are_refused_by_key(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {QWEN, "{\"_class_name\": \"AutoencoderTiny\"}", "\"AutoencoderTiny\""},
        {QWEN, "{\"attn_scales\": [0.5]}", "attn_scales"},
        {QWEN, "{\"input_channels\": 4}", "input_channels"},
        {QWEN, "{\"base_dim\": 0}", "base_dim"},
        {QWEN, "{\"dim_mult\": [1, 2.5, 2]}", "dim_mult"},
        {QWEN, "{\"dim_mult\": [1, 1, 1, 1, 1, 1, 1, 1, 1]}", "dim_mult"},
        {QWEN, "{\"temperal_downsample\": [true]}", "temperal_downsample"},
        {QWEN, "{\"latents_mean\": [0, 0, 0]}", "latents_mean"},
        {QWEN, "{\"latents_std\": [1, 1, 0, 1]}", "latents_std"},
        {FLUX, "{\"act_fn\": \"relu\"}", "act_fn"},
        {FLUX, "{\"patch_size\": [1, 1]}", "patch_size"},
        {FLUX, "{\"out_channels\": 4}", "out_channels"},
        {FLUX, "{\"norm_num_groups\": 8}", "norm_num_groups"},
        {FLUX, "{\"block_out_channels\": \"wide\"}", "block_out_channels"},
        {FLUX, "{\"decoder_block_out_channels\": [8, 8]}", "decoder_block_out_channels"},
        {FLUX, "{\"up_block_types\": [\"UpDecoderBlock2D\", \"AttnUpDecoderBlock2D\", 3]}", "up_block_types"},
        {FLUX, "{\"latent_channels\": 100000}", "latent_channels"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_vae *vae;
        const ow_vae_options options = options_for(changed_copy(cases[i][0], cases[i][1], 0), 1, &silent);
        assert_refused(ow_vae_open(&options, &vae, &test_error), cases[i][2]);
        assert_contains(test_error.message, "copy/config.json");
        assert_null(vae);
    }
}

static void an_unknown_key_is_named(void **state) {
    (void)state;
    test_listener listener;
    test_listen(&listener);
    for (size_t p = 0; p < OW_COUNT(pipelines); p++)
        ow_vae_close(open_pipeline(pipelines[p], 1, &listener.callbacks));
    assert_int_equal(listener.messages.length, 0);
    ow_vae_close(open_folder(changed_copy(QWEN, "{\"scaling_factor\": 8}", 0), 1, &listener.callbacks));
    assert_contains(listener.messages.data, "scaling_factor");
    test_listener_free(&listener);
}

// Encoding finds a fault of the decoder too, which would otherwise show only hours into training.
static void weights_that_do_not_fit_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *pipeline, *changes;
        size_t cut;
        const char *cause;
    } cases[] = {
        {QWEN, "{\"base_dim\": 8}", 0, "encoder.conv_in.weight does not have the shape"},
        {FLUX, "{\"layers_per_block\": 2}", 0, "no tensor encoder.down_blocks.0.resnets.1"},
        {FLUX, "{\"decoder_block_out_channels\": [4, 12, 16]}", 0, "decoder.up_blocks.2.resnets.0.conv1.weight"},
        {FLUX, "{}", 100, WEIGHTS},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_vae *vae = open_folder(changed_copy(cases[i].pipeline, cases[i].changes, cases[i].cut), 1, &silent);
        float pixels[8 * 8 * 3] = {0}, rows[16];
        for (int attempt = 0; attempt < 2; attempt++)
            assert_refused(ow_vae_encode(vae, pixels, 8, 8, rows, &test_error), cases[i].cause);
        ow_vae_close(vae);
    }
}

static bool stop_at_zero(void *polls_left) {
    return --*(int *)polls_left == 0;
}

static void odd_sizes_and_interruptions_leave_it_usable(void **state) {
    (void)state;
    int polls_left = 5;
    const ow_callbacks impatient = {.size = sizeof impatient, .user = &polls_left, .should_stop = stop_at_zero};
    ow_vae *vae = open_pipeline(FLUX, 1, &impatient);
    const array pixels = expected(FLUX, "pixels.0"), rows = expected(FLUX, "latents.0");
    const int32_t height = pixels.shape[0], width = pixels.shape[1];
    float actual[MAX_VALUES];
    assert_refused(ow_vae_encode(vae, pixels.values, 12, 8, actual, &test_error), "multiples of 8");
    assert_refused(ow_vae_decode(vae, rows.values, 8, 0, actual, &test_error), "multiples of 8");
    assert_int_equal(ow_vae_encode(vae, pixels.values, width, height, actual, &test_error), OW_INTERRUPTED);
    assert_ok(ow_vae_encode(vae, pixels.values, width, height, actual, &test_error));
    assert_near(actual, &rows);
    ow_vae_close(vae);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoding_matches_diffusers),
        cmocka_unit_test(decoding_matches_diffusers),
        cmocka_unit_test(threads_and_the_cap_change_no_bit),
        cmocka_unit_test(real_sizes_are_planned_without_weights),
        cmocka_unit_test(bad_configs_are_refused_by_key),
        cmocka_unit_test(an_unknown_key_is_named),
        cmocka_unit_test(weights_that_do_not_fit_are_refused),
        cmocka_unit_test(odd_sizes_and_interruptions_leave_it_usable),
    };
    return cmocka_run_group_tests(tests, open_devices, close_devices);
}
