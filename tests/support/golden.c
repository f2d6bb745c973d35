#include "support/golden.h"

#include "base/numbers.h"
#include "device/executor.h"
#include "model/model.h"
#include "os/path.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <math.h>

#define GOLDEN SOURCE_FOLDER "/tests/golden"

static ow_arena arena; // of one case

struct golden {
    const char *folder, *variant;
    const json_t *expected;
    bool adamw;
};

// Each is relative. The weights' error counts against their change.
typedef struct {
    double evaluation, loss, grad_norm, sgd_weights, adamw_weights;
} tolerances;

static bool has_seven_bits(void) {
    const char *isa = getenv("ONEWAY_ISA");
    return strcmp(isa ? isa : ow_cpu_isa_at(0), "avx2") == 0;
}

// bf16 keeps 8 bits of each factor, and a gradient passes through many products. AdamW scales every gradient to about
// 1, and a small one's rounding with it. That shows in f32 too, in one row of one case's DeltaNet decay, where the
// reference device, in doubles, is as far from PyTorch (5e-4 of the change) as the CPU is. The CPU's low precisions
// get about twice their largest error.
static tolerances tolerances_for(const golden *g) {
    if (strstr(g->variant, "precision=int8"))
        return !strstr(g->variant, "device=cuda") && has_seven_bits() ? (tolerances){0.007, 0.008, 0.1, 0.4, 0.6}
                                                                      : (tolerances){0.007, 0.004, 0.05, 0.2, 0.4};
    if (strstr(g->variant, "precision=f16")) // with three more bits, it is held to the CPU's bf16
        return (tolerances){0.001, 0.0015, 0.01, 0.04, 0.15};
    if (strstr(g->variant, "precision=bf16"))
        return strstr(g->variant, "device=cuda") ? (tolerances){0.01, 0.03, 0.03, 0.15, 0.15}
                                                 : (tolerances){0.001, 0.0015, 0.01, 0.04, 0.15};
    const double factor = g->adamw && ow_ends_with(g->folder, "/qwen3_5_moe") ? 10 : 1;
    return (tolerances){1e-5, factor * 3e-5, factor * 3e-5, 2e-4, factor * 2e-4};
}

static const char *inside(const char *folder, const char *name) {
    return ow_arena_format(&arena, "%s/%s", folder, name);
}

static void assert_near(const golden *g, const char *what, double actual, double expected, double relative) {
    if (!(fabs(actual - expected) <= relative * fabs(expected)))
        fail_msg("%s with %s: %s is %.9g, not %.9g", g->folder, g->variant, what, actual, expected);
}

static float *read_values(const ow_weights *files, const ow_stored_tensor *like, ow_dtype *dtype) {
    const ow_stored_tensor *tensor = ow_weights_find(files, like->name);
    assert_non_null(tensor);
    assert_int_equal(tensor->dimensions, like->dimensions);
    assert_memory_equal(tensor->shape, like->shape, (size_t)like->dimensions * sizeof like->shape[0]);
    const int64_t count = (int64_t)(like->bytes / sizeof(float));
    void *stored = ow_arena_alloc(&arena, tensor->bytes, 1);
    float *values = ow_arena_alloc(&arena, like->bytes, 1);
    assert_ok(ow_stored_dtype(tensor, dtype, &test_error));
    assert_ok(ow_file_read(tensor->file, tensor->offset, stored, tensor->bytes, &test_error));
    ow_row_to_f32(*dtype, stored, count, 0, count, values);
    return values;
}

// The error counts against the size of the change, so that an update that is small must still be right.
static void check_tensor(const golden *g, const ow_weights *start, const ow_weights *expected, const ow_weights *actual,
                         const ow_stored_tensor *tensor) {
    ow_dtype start_dtype, wanted_dtype, dtype;
    const float *before = read_values(start, tensor, &start_dtype), *got = read_values(actual, tensor, &dtype);
    const float *wanted = read_values(expected, tensor, &wanted_dtype);
    assert_int_equal(dtype, start_dtype);
    double error = 0, change = 0, size = 0;
    for (size_t i = 0; i < tensor->bytes / sizeof(float); i++) {
        error += pow(got[i] - wanted[i], 2);
        change += pow(wanted[i] - before[i], 2);
        size += pow(wanted[i], 2);
    }
    const double rounding = dtype == OW_BF16 ? 0x1p-8 : dtype == OW_F16 ? 0x1p-11 : 0x1p-22;
    const double allowed = g->adamw ? tolerances_for(g).adamw_weights : tolerances_for(g).sgd_weights;
    if (!(sqrt(error) <= allowed * sqrt(change) + rounding * sqrt(size)))
        fail_msg("%s with %s: %s is off by %g in a change of %g", g->folder, g->variant, tensor->name, sqrt(error),
                 sqrt(change));
}

static void add_weights(ow_weights *files, const char *folder, bool lora) {
    assert_ok(lora ? ow_weights_add_file(files, inside(folder, "adapter_model.safetensors"), NULL, &test_error)
                   : ow_weights_add_model(files, folder, &test_error));
}

static void check_weights(const golden *g, const char *run, bool lora, const char *output) {
    ow_weights start = {0}, expected = {0}, actual = {0};
    add_weights(&start, inside(g->folder, lora ? "adapter" : "model"), lora);
    add_weights(&actual, output, lora);
    const char *path = ow_arena_format(&arena, "%s/%s.safetensors", g->folder, run);
    assert_ok(ow_weights_add_file(&expected, path, NULL, &test_error));
    assert_int_equal(actual.tensor_count, expected.tensor_count);
    for (const ow_stored_tensor *t = expected.tensors; t < expected.tensors + expected.tensor_count; t++) {
        bool same = true;
        if (strcmp(t->type, "I64") == 0)
            assert_ok(ow_same_contents(t, ow_weights_find(&actual, t->name), &same, &test_error));
        else
            check_tensor(g, &start, &expected, &actual, t);
        assert_true(same);
    }
    ow_weights_close(&start);
    ow_weights_close(&expected);
    ow_weights_close(&actual);
}

static void check_metrics(const golden *g, const json_t *updates, const char *output) {
    static const char *const keys[] = {"loss", "grad_norm", "lr"};
    const double allowed[] = {tolerances_for(g).loss, tolerances_for(g).grad_norm, 3e-5};
    json_t *lines = test_read_metrics(output);
    assert_int_equal(json_array_size(lines), json_array_size(updates));
    for (size_t i = 0; i < json_array_size(lines); i++)
        for (size_t k = 0; k < OW_COUNT(keys); k++)
            assert_near(g, keys[k], test_number(json_array_get(lines, i), keys[k]),
                        test_number(json_array_get(updates, i), keys[k]), allowed[k]);
    const json_t *first = json_array_get(lines, 0);
    if (strstr(g->variant, "no-share-prefix"))
        assert_true(test_number(first, "computed_tokens") == test_number(first, "tokens"));
    else if (!strstr(g->folder, "qwen3_5") && !strstr(g->folder, "qwen4") && !strstr(g->folder, "lfm2") &&
             !strstr(g->folder, "phi3") && // these cannot share
             test_number(first, "packs") == 1 && test_number(first, "records") > 2)
        assert_true(test_number(first, "computed_tokens") < test_number(first, "tokens"));
    json_decref(lines);
}

static ow_options *options_for(const golden *g, ow_command command, bool with_adapter) {
    ow_options *options = ow_options_new(command);
    assert_ok(ow_options_set(options, "model", inside(g->folder, "model"), &test_error));
    if (with_adapter)
        assert_ok(ow_options_set(options, "adapter", inside(g->folder, "adapter"), &test_error));
    if (command != OW_GENERATE)
        assert_ok(ow_options_set(options, "data", GOLDEN "/records.jsonl", &test_error));
    assert_ok(ow_options_set(options, "scratch", test_path("scratch"), &test_error));
    test_set_options(options, "device=cpu precision=f32 threads=2");
    test_set_options(options, g->variant);
    return options;
}

void golden_check_training(const golden *g) {
    const char *output = test_path("out"), *name, *key;
    json_t *run, *value;
    assert_true(json_object_size(json_object_get(g->expected, "runs")) > 0);
    json_object_foreach(json_object_get(g->expected, "runs"), name, run) {
        json_t *settings = json_object_get(run, "options");
        const bool lora = strcmp(json_string_value(json_object_get(settings, "method")), "lora") == 0;
        ow_options *options = options_for(g, OW_TRAIN, lora);
        json_object_foreach(settings, key, value) {
            assert_ok(ow_options_set(options, key, json_string_value(value), &test_error));
        }
        assert_ok(ow_options_set(options, "output", output, &test_error));
        test_set_options(options, "no-shuffle overwrite");
        assert_ok(ow_run(options, NULL, &test_error));
        const golden judged = {g->folder, g->variant, g->expected, strstr(name, "adamw") != NULL};
        check_metrics(&judged, json_object_get(run, "updates"), output);
        check_weights(&judged, name, lora, output);
        ow_options_free(options);
    }
}

// Frees the options.
static json_t *json_result(ow_options *options) {
    test_listener listener;
    test_listen(&listener);
    test_set_options(options, "json");
    assert_ok(ow_run(options, &listener.callbacks, &test_error));
    json_t *result = json_loadb(listener.output.data, listener.output.length, 0, NULL);
    assert_non_null(result);
    test_listener_free(&listener);
    ow_options_free(options);
    return result;
}

void golden_check_evaluation(const golden *g) {
    const json_t *run = json_object_get(json_object_get(g->expected, "runs"), "lora_gradient");
    json_t *result = json_result(options_for(g, OW_EVAL, true));
    assert_near(g, "the loss", test_number(result, "loss"),
                test_number(json_array_get(json_object_get(run, "updates"), 0), "loss"), tolerances_for(g).evaluation);
    json_decref(result);
}

void golden_check_decoding(const golden *g) {
    const json_t *tokens = json_object_get(g->expected, "greedy_tokens");
    ow_options *options = options_for(g, OW_GENERATE, true);
    const char *prompt = json_string_value(json_object_get(g->expected, "prompt"));
    assert_ok(ow_options_set(options, "prompt", prompt, &test_error));
    test_set_options(options, ow_arena_format(&arena, "raw temperature=0 max-new-tokens=%zu", json_array_size(tokens)));
    json_t *result = json_result(options);
    if (!json_equal(json_object_get(result, "token_ids"), tokens))
        fail_msg("%s with %s: it made %s", g->folder, g->variant, json_dumps(result, 0));
    json_decref(result);
}

void golden_for_one(const char *name, void (*check)(const golden *), const char *variant) {
    const char *folder = inside(GOLDEN, name);
    json_t *expected;
    assert_ok(ow_json_read_object(inside(folder, "expected.json"), &expected, &test_error));
    check(&(golden){folder, variant, expected});
    json_decref(expected);
    ow_arena_free(&arena);
}

void golden_for_each(void (*check)(const golden *), const char *variant) {
    ow_arena listing = {0};
    char **names;
    size_t count, cases = 0;
    assert_ok(ow_folder_list(GOLDEN, &listing, &names, &count, &test_error));
    for (size_t i = 0; i < count; i++) {
        if (!ow_path_exists(ow_arena_format(&listing, "%s/%s/expected.json", GOLDEN, names[i])))
            continue;
        golden_for_one(names[i], check, variant);
        cases++;
    }
    assert_true(cases > 0);
    ow_arena_free(&listing);
}
