#include "support/vision_golden.h"

#include "base/numbers.h"
#include "format/safetensors.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <math.h>

const char *vision_golden_at(size_t index) {
    static const char *const names[] = {"idefics3", "qwen2_5_vl",   "qwen3_vl",     "qwen3_vl_moe",  "qwen3_5",
                                        "gemma3",   "gemma4_small", "gemma4_large", "gemma4_unified"};
    return index < OW_COUNT(names) ? names[index] : NULL;
}

typedef struct {
    const char *name, *words, *adapter;
    json_t *all;
    const json_t *expected;
    ow_options *options;
    ow_arena arena;
} golden;

static void set(golden *g, const char *option, const char *value) {
    assert_ok(ow_options_set(g->options, option, value, &test_error));
}

static void open_golden(golden *g, ow_command command, bool with_tower) {
    const char *kind = with_tower ? "with_tower" : "text_only";
    assert_ok(ow_json_read_object(ow_arena_format(&g->arena, VISION_GOLDENS "/%s/expected.json", g->name), &g->all,
                                  &test_error));
    g->expected = json_object_get(g->all, kind);
    g->adapter = ow_arena_format(&g->arena, VISION_GOLDENS "/%s/%s", g->name, kind);
    g->options = ow_options_new(command);
    set(g, "model", ow_arena_format(&g->arena, VISION_GOLDENS "/%s/model", g->name));
    set(g, "adapter", g->adapter);
    set(g, "scratch", test_path("scratch"));
    test_set_options(g->options, "device=cpu precision=f32 threads=1");
    test_set_options(g->options, g->words);
}

static void close_golden(golden *g) {
    ow_options_free(g->options);
    json_decref(g->all);
    ow_arena_free(&g->arena);
}

static const float *values_of(golden *g, const ow_weights *file, const ow_stored_tensor *like) {
    const ow_stored_tensor *tensor = ow_weights_find(file, like->name);
    if (!tensor || tensor->bytes != like->bytes)
        fail_msg("%s: an adapter lacks %s", g->name, like->name);
    float *values = ow_arena_alloc(&g->arena, like->bytes, 1);
    assert_ok(ow_file_read(tensor->file, tensor->offset, values, like->bytes, &test_error));
    return values;
}

// As for the language models' goldens: each tensor's error counts against its change.
static void check_weights(golden *g) {
    enum { START, WANTED, GOT, FILES };
    const char *const paths[FILES] = {ow_arena_format(&g->arena, "%s/adapter_model.safetensors", g->adapter),
                                      ow_arena_format(&g->arena, "%s/stepped.safetensors", g->adapter),
                                      test_path("out/adapter_model.safetensors")};
    ow_weights files[FILES] = {0};
    for (int i = 0; i < FILES; i++)
        assert_ok(ow_weights_add_file(&files[i], paths[i], NULL, &test_error));
    assert_int_equal(files[GOT].tensor_count, files[WANTED].tensor_count);
    for (const ow_stored_tensor *t = files[WANTED].tensors; t < files[WANTED].tensors + files[WANTED].tensor_count;
         t++) {
        const float *start = values_of(g, &files[START], t), *wanted = values_of(g, &files[WANTED], t),
                    *got = values_of(g, &files[GOT], t);
        double error = 0, change = 0, size = 0;
        for (size_t i = 0; i < t->bytes / sizeof(float); i++) {
            error += pow(got[i] - wanted[i], 2);
            change += pow(wanted[i] - start[i], 2);
            size += pow(wanted[i], 2);
        }
        if (!(sqrt(error) <= 2e-4 * sqrt(change) + 0x1p-22 * sqrt(size)))
            fail_msg("%s with %s: %s is off by %g in a change of %g", g->name, g->words, t->name, sqrt(error),
                     sqrt(change));
    }
    for (int i = 0; i < FILES; i++)
        ow_weights_close(&files[i]);
}

static void check_figure(const golden *g, const json_t *line, const char *key, double expected, double relative) {
    if (!(fabs(test_number(line, key) - expected) <= relative * expected))
        fail_msg("%s with %s: %s is %.9g, not %.9g", g->name, g->words, key, test_number(line, key), expected);
}

void vision_golden_check_training(const char *name, bool with_tower, const char *words) {
    golden g = {name, words};
    open_golden(&g, OW_TRAIN, with_tower);
    set(&g, "data", VISION_GOLDENS "/records.jsonl");
    set(&g, "output", test_path("out"));
    test_set_options(g.options, "optimizer=sgd lr=16 max-grad-norm=0 schedule=constant warmup=0 steps=1 batch-size=5 "
                                "no-shuffle overwrite");
    assert_ok(ow_run(g.options, NULL, &test_error));
    json_t *lines = test_read_metrics(test_path("out"));
    const json_t *line = json_array_get(lines, 0), *ids = json_object_get(g.all, "ids");
    size_t tokens = 0;
    for (size_t i = 0; i < json_array_size(ids); i++)
        tokens += json_array_size(json_array_get(ids, i));
    check_figure(&g, line, "tokens", (double)tokens, 0);
    const bool rounds = strstr(words, "precision=bf16") != NULL;
    check_figure(&g, line, "loss", test_number(g.expected, "loss"), rounds ? 0.03 : 3e-5);
    check_figure(&g, line, "grad_norm", test_number(g.expected, "grad_norm"), rounds ? 0.03 : 3e-5);
    json_decref(lines);
    if (!rounds)
        check_weights(&g);
    close_golden(&g);
}

void vision_golden_check_decoding(const char *name, bool with_tower, const char *words) {
    golden g = {name, words};
    open_golden(&g, OW_GENERATE, with_tower);
    const json_t *tokens = json_object_get(g.expected, "greedy_tokens");
    set(&g, "image", VISION_GOLDENS "/tie.png");
    set(&g, "prompt", "what is in this picture?");
    test_set_options(g.options,
                     ow_arena_format(&g.arena, "json temperature=0 max-new-tokens=%zu", json_array_size(tokens)));
    test_listener listener;
    test_listen(&listener);
    assert_ok(ow_run(g.options, &listener.callbacks, &test_error));
    json_t *result = json_loadb(listener.output.data, listener.output.length, 0, NULL);
    if (!json_equal(json_object_get(result, "token_ids"), tokens))
        fail_msg("%s with %s: it made %s", name, words, listener.output.data);
    json_decref(result);
    test_listener_free(&listener);
    close_golden(&g);
}
