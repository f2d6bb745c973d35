#include "support/pipeline_golden.h"

#include "base/numbers.h"
#include "diffusion/diffusion.h"
#include "os/path.h"
#include "support/forced_run.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "train/update.h"

#include <math.h>

enum { IMAGES = 2, MOST_ROWS = 1100, MOST_PATCHES = 32, MOST_VALUES = 512 * 24 };

static const double tolerance = 1e-4;

typedef struct {
    const char *name;
    json_t *facts;
    ow_weights expected;
    run r;
} golden;

typedef struct {
    float values[MOST_VALUES];
    size_t count;
} array;

// It lasts for the next two calls.
static const array *read_array(const ow_stored_tensor *tensor) {
    static array arrays[3];
    static size_t calls;
    array *result = &arrays[calls++ % OW_COUNT(arrays)];
    assert_non_null(tensor);
    result->count = tensor->bytes / sizeof(float);
    assert_in_range(result->count, 1, MOST_VALUES);
    assert_ok(ow_file_read(tensor->file, tensor->offset, result->values, tensor->bytes, &test_error));
    return result;
}

static const array *expected(golden *g, const char *stage, const char *which) {
    return read_array(ow_weights_find(&g->expected, ow_arena_format(&g->expected.strings, "%s.%s", stage, which)));
}

// To within the tolerance of the largest value.
static void compare(golden *g, const char *stage, const char *which, const float *actual) {
    const array *wanted = expected(g, stage, which);
    double largest = 1e-3;
    for (size_t i = 0; i < wanted->count; i++)
        largest = fmax(largest, fabsf(wanted->values[i]));
    for (size_t i = 0; i < wanted->count; i++)
        if (!(fabsf(actual[i] - wanted->values[i]) <= tolerance * largest))
            fail_msg("%s: value %zu of %s.%s is %g, not %g", g->name, i, stage, which, actual[i], wanted->values[i]);
}

static const char *const numbers[IMAGES] = {"0", "1"};

static const json_t *image(const golden *g, int32_t index) {
    return json_array_get(json_object_get(g->facts, "images"), (size_t)index);
}

// The captions are the sample prompts, so the session encodes them without any data.
static void open_session(golden *g, const char *words, const ow_choices *choices) {
    static const ow_pack_bounds bounds = {IMAGES,    MOST_ROWS,    MOST_PATCHES, MOST_ROWS,
                                          MOST_ROWS, MOST_PATCHES, IMAGES,       MOST_ROWS};
    static int sessions;
    run *r = &g->r;
    *r = (run){ow_options_new(OW_TRAIN), {sizeof r->callbacks}};
    const char *const paths[][2] = {
        {"model", ow_arena_format(&g->expected.strings, PIPELINES "/%s/model", g->name)},
        {"adapter", ow_arena_format(&g->expected.strings, PIPELINES "/%s/adapter", g->name)},
        {"data", "unread"},
        {"output", test_path("stepped")},
        {"scratch", test_path("scratch-%d", sessions++)},
        {"sample-prompt", json_string_value(json_object_get(image(g, 0), "caption"))},
        {"sample-prompt", json_string_value(json_object_get(image(g, 1), "caption"))},
    };
    for (size_t i = 0; i < OW_COUNT(paths); i++)
        assert_ok(ow_options_add(r->options, paths[i][0], paths[i][1], &test_error));
    test_set_options(r->options,
                     "device=cpu precision=f32 type=f32 threads=1 optimizer=sgd denoising-steps=4 guidance=3");
    test_set_options(r->options,
                     ow_arena_format(&g->expected.strings, "width=%g height=%g", test_number(image(g, 0), "width"),
                                     test_number(image(g, 0), "height")));
    const char *second = ow_arena_format(&g->expected.strings, PIPELINES "/%s/training_adapter", g->name);
    if (ow_path_exists(second))
        assert_ok(ow_options_add(r->options, "training-adapter", second, &test_error));
    test_set_options(r->options, words);
    assert_ok(ow_task_open(&r->task, r->options, &r->callbacks, &test_error));
    assert_ok(ow_task_plan(&r->task, &bounds, &test_error));
    run_force(r, choices ? *choices : resident); // with all packs in one group
    assert_ok(ow_task_start(&r->task, &test_error));
}

static void check_text(golden *g) {
    static const struct {
        int32_t prompt;
        const char *which;
    } texts[] = {{OW_EMPTY_PROMPT, "empty"}, {OW_FIRST_SAMPLE_PROMPT, "0"}, {OW_FIRST_SAMPLE_PROMPT + 1, "1"}};
    static float rows[MOST_VALUES];
    const ow_diffusion_task *diffusion = g->r.task.state;
    for (size_t i = 0; i < OW_COUNT(texts); i++) {
        const ow_features *entry = &diffusion->prompts[texts[i].prompt].encoded;
        assert_int_equal(entry->rows * entry->cols, expected(g, "text", texts[i].which)->count);
        assert_ok(ow_features_read(diffusion->cache, entry, rows, &test_error));
        compare(g, "text", texts[i].which, rows);
    }
}

static void check_sample(golden *g) {
    ow_diffusion_task *diffusion = g->r.task.state;
    const array *noise = expected(g, "noise", "0");
    memcpy(diffusion->batch.latents, noise->values, noise->count * sizeof(float));
    assert_ok(ow_denoise(diffusion, OW_FIRST_SAMPLE_PROMPT, &test_error));
    compare(g, "sample", "latents", diffusion->batch.latents);
    static float pixels[MOST_VALUES];
    assert_ok(ow_vae_decode(diffusion->vae, diffusion->batch.latents, (int32_t)g->r.options->width,
                            (int32_t)g->r.options->height, pixels, &test_error));
    compare(g, "sample", "pixels", pixels);
}

static void add_image(golden *g, int32_t index) {
    ow_diffusion_task *diffusion = g->r.task.state;
    const json_t *facts = image(g, index);
    const ow_features *caption = &diffusion->prompts[OW_FIRST_SAMPLE_PROMPT + index].encoded;
    const ow_patch_grid grid = {caption->rows, (int32_t)test_number(facts, "width") / diffusion->side,
                                (int32_t)test_number(facts, "height") / diffusion->side};
    const int64_t patches = (int64_t)grid.width * grid.height, channels = diffusion->channels;
    const float level = (float)test_number(facts, "sigma");
    const ow_image_rows input = ow_image_batch_add(&diffusion->batch, grid, level, index);
    assert_ok(ow_features_read(diffusion->cache, caption, input.caption, &test_error));
    const array *latents = expected(g, "latents", numbers[index]), *noise = expected(g, "noise", numbers[index]);
    for (int64_t patch = 0; patch < patches; patch++) {
        memcpy(input.latents + patch * (channels + 1), latents->values + patch * channels,
               (size_t)channels * sizeof(float));
        input.latents[patch * (channels + 1) + channels] = 1;
    }
    memcpy(input.patches, noise->values, noise->count * sizeof(float));
    ow_add_noise(&input, patches, diffusion->channels, level);
}

static ow_loss check_prediction(golden *g, bool one_pack) {
    const ow_session *session = &g->r.session;
    ow_objective *objective = &g->r.task.objective;
    ow_diffusion_task *diffusion = g->r.task.state;
    ow_image_batch *batch = &diffusion->batch;
    ow_image_batch_clear(batch);
    for (int32_t i = 0; i < IMAGES; i++) {
        if (i == 0 || !one_pack)
            ow_image_batch_begin_pack(batch);
        add_image(g, i);
    }
    ow_minibatch minibatch = {.update.target_tokens = batch->used.targets, .labels = batch->latents};
    ow_image_batch_fill(batch, &minibatch.batch);
    ow_loss loss = {0};
    assert_ok(objective->type->prepare(objective, &minibatch, &loss, &test_error));
    assert_ok(ow_run_minibatch(objective, &minibatch, NULL, &loss, NULL, &test_error));
    compare(g, "prediction", "0", session->outputs);
    compare(g, "prediction", "1", session->outputs + expected(g, "prediction", "0")->count);
    assert_within(loss.sum / loss.divisor, test_number(g->facts, "loss"), tolerance);
    return loss;
}

// A step of SGD at a rate of 1 takes the gradient off the adapter.
static void check_gradients(golden *g, ow_loss loss) {
    ow_session *session = &g->r.session;
    const ow_step step = {1 / loss.divisor, 1, .number = 1};
    double norm;
    const ow_batch scored = session->engine->batch;
    assert_ok(ow_engine_run(session->engine, &scored, &(ow_scoring){session->outputs, .d_outputs = session->d_outputs},
                            &step, &norm, &test_error));
    assert_ok(ow_engine_step(session->engine, &step, &test_error));
    test_write("stepped/made", "");
    assert_ok(ow_save(&g->r.task.result, session->options->output, session->report, &test_error));
    ow_weights stepped = {0};
    assert_ok(ow_weights_add_file(&stepped, test_path("stepped/" OW_IMAGE_ADAPTER_WEIGHTS), NULL, &test_error));
    const ow_weights *start = &g->r.task.pretrained.adapter.start;
    assert_int_equal(stepped.tensor_count, start->tensor_count);
    for (const ow_stored_tensor *tensor = start->tensors; tensor < start->tensors + start->tensor_count; tensor++) {
        static float gradient[MOST_VALUES];
        const array *before = read_array(tensor), *after = read_array(ow_weights_find(&stepped, tensor->name));
        for (size_t i = 0; i < before->count; i++)
            gradient[i] = before->values[i] - after->values[i];
        compare(g, "gradient", tensor->name, gradient);
    }
    ow_weights_close(&stepped);
}

uint64_t pipeline_golden_check(const char *name, const char *words, const ow_choices *choices) {
    golden g = {name};
    ow_arena *arena = &g.expected.strings;
    assert_ok(ow_json_read_object(ow_arena_format(arena, PIPELINES "/%s/expected.json", name), &g.facts, &test_error));
    assert_ok(ow_weights_add_file(&g.expected, ow_arena_format(arena, PIPELINES "/%s/expected.safetensors", name), NULL,
                                  &test_error));
    open_session(&g, words, choices);
    check_text(&g);
    if (!choices) {
        check_sample(&g);
        check_prediction(&g, false);
    }
    check_gradients(&g, check_prediction(&g, true));
    run_close(&g.r);
    ow_weights_close(&g.expected);
    json_decref(g.facts);
    return test_weights_hash(test_path("stepped"));
}
