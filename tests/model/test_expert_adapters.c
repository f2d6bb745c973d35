// A LoRA on experts, beyond what the goldens hold against PEFT: schedules, resuming, exports and refusals.
#include "format/gguf.h"
#include "model/adapter/experts.h"
#include "support/forced_run.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/training.h"

#define GOLDEN SOURCE_FOLDER "/tests/golden"
#define QWEN GOLDEN "/qwen3_moe_lora_on_experts"
#define OSS GOLDEN "/gpt_oss_lora_on_experts"
#define FRESH "targets=all-linear,experts rank=4 "

static const char *const qwen = QWEN "/model", *const oss = OSS "/model";

static const char *short_records(void) {
    static const int lengths[] = {2, 23, 9, 2};
    return tiny_records_write("records.jsonl", 41, lengths, OW_COUNT(lengths));
}

// The shortest record leaves experts without a row, and the longest has enough for them to be read ahead.
static void every_schedule_gives_the_same_bytes(void **state) {
    (void)state;
    static const setting settings[] = {
        {&qwen, FRESH "batch-size=2 pack-tokens=23"},
        {&qwen, "targets=experts batch-size=1 max-grad-norm=0 offload=duplex precision=bf16"},
        {&oss, FRESH "batch-size=2 pack-tokens=23 max-grad-norm=0 dropout=0.1"},
    };
    for (size_t i = 0; i < OW_COUNT(settings); i++) {
        run_set_tile_rows(i == 0 ? 8 : 0);
        run_check_schedules(&settings[i], "", short_records(), i, 4);
    }
    run_check_schedules(&(setting){&qwen, FRESH "objective=dpo batch-size=1"}, "",
                        SOURCE_FOLDER "/tests/objective/pairs.jsonl", 7, 1);
}

static void a_resumed_run_is_the_unbroken_one(void **state) {
    (void)state;
    training whole = {qwen, short_records(), test_path("whole"), FRESH "expert-rank=3 steps=3 batch-size=2"};
    training broken = whole;
    broken.output = test_path("broken");
    broken.stop_after = 1;
    assert_ok(training_run(&whole, ""));
    assert_int_not_equal(training_run(&broken, "offload=simplex"), OW_OK);
    broken.stop_after = 0;
    assert_ok(training_run(&broken, "resume"));
    assert_int_equal(broken.first_update, 2);
    assert_int_equal(test_weights_hash(broken.output), test_weights_hash(whole.output));
}

// The record's one target is in its first row, so each block runs two of its five experts.
static void backward_reads_only_the_chosen_experts(void **state) {
    (void)state;
    const char *data = test_write("one.jsonl", "{\"input_ids\": [5, 5]}\n");
    uint64_t read[2];
    for (int adapted = 0; adapted < 2; adapted++) {
        run r;
        run_prepare(&r, &(setting){&qwen, "steps=1"}, adapted ? "targets=all-linear,experts" : "", data);
        run_finish(&r, &by_block, OW_OK);
        read[adapted] = r.last.bytes_in;
    }
    assert_int_equal(read[1], read[0]);
}

// Such rows would travel once for each slice of the loop.
static void spilled_block_inputs_stay_out_of_the_forward_loops(void **state) {
    (void)state;
    run r;
    ow_choices choices = by_block;
    const ow_layout *layout = &r.session.layout;
    run_prepare(&r, &(setting){&oss, "batch-size=4 pack-tokens=23"}, "", short_records());
    run_force(&r, choices);
    choices.spilled = layout->spillable_between_passes;
    assert_true(choices.spilled > 0);
    run_force(&r, choices);
    for (const ow_stage *stage = layout->stages; stage < layout->stages + layout->phase_starts[OW_BACKWARD]; stage++)
        for (int32_t use = stage->first_use; stage->order && use < stage->end_use; use++)
            assert_false(layout->uses[use].per_span);
    run_close(&r);
}

static ow_status command(ow_command kind, const char *model, const char *adapter, const char *key, const char *value,
                         const char *words, test_listener *listener) {
    ow_options *options = ow_options_new(kind);
    assert_ok(ow_options_set(options, "model", model, &test_error));
    if (adapter)
        assert_ok(ow_options_set(options, "adapter", adapter, &test_error));
    assert_ok(ow_options_set(options, key, value, &test_error));
    assert_ok(ow_options_set(options, "scratch", test_path("scratch"), &test_error));
    test_set_options(options, "threads=1");
    test_set_options(options, words);
    const ow_status status = ow_run(options, listener ? &listener->callbacks : NULL, &test_error);
    ow_options_free(options);
    return status;
}

static double loss_of(const char *model, const char *adapter) {
    test_listener listener;
    test_listen(&listener);
    assert_ok(command(OW_EVAL, model, adapter, "data", short_records(), "json device=cpu precision=f32", &listener));
    json_auto_t *result = json_loadb(listener.output.data, listener.output.length, 0, NULL);
    test_listener_free(&listener);
    return test_number(result, "loss");
}

static void exports_keep_the_loss(void **state) {
    (void)state;
    static const char *const cases[][2] = {{QWEN "/model", QWEN "/adapter"}, {OSS "/model", OSS "/adapter"}};
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        const char *model = cases[i][0], *adapter = cases[i][1];
        const char *merged = test_path("merged-%zu", i), *copy = test_path("copy-%zu", i);
        const double loss = loss_of(model, adapter);
        assert_not_within(loss_of(model, NULL), loss, 1e-3);
        assert_ok(command(OW_EXPORT, model, adapter, "output", merged, "type=f32", NULL));
        assert_within(loss_of(merged, NULL), loss, 1e-5);
        assert_ok(command(OW_EXPORT, model, adapter, "output", copy, "format=peft", NULL));
        assert_true(loss_of(model, copy) == loss);
    }
}

static float element(const ow_weights *file, const char *name, int64_t index) {
    const ow_stored_tensor *tensor = ow_weights_find(file, name);
    float value;
    assert_non_null(tensor);
    assert_true((uint64_t)(index + 1) * sizeof value <= tensor->bytes);
    assert_ok(
        ow_file_read(tensor->file, tensor->offset + (uint64_t)index * sizeof value, &value, sizeof value, &test_error));
    return value;
}

// gpt-oss's gate and up alternate in one matrix, and llama.cpp has them apart, each with the experts stacked.
static void a_gguf_adapter_stacks_the_experts(void **state) {
    (void)state;
    enum { EXPERTS = 3, RANK = 3, WIDTH = 10, HIDDEN = 24 };
    static const char *const a[] = {"blk.1.ffn_gate_exps.weight.lora_a", "blk.1.ffn_up_exps.weight.lora_a"},
                             *const b[] = {"blk.1.ffn_gate_exps.weight.lora_b", "blk.1.ffn_up_exps.weight.lora_b"};
    ow_weights peft = {0};
    ow_gguf gguf = {0};
    assert_ok(command(OW_EXPORT, oss, OSS "/adapter", "output", test_path("lora.gguf"), "format=gguf-lora", NULL));
    assert_ok(ow_gguf_open(test_path("lora.gguf"), &gguf, &test_error));
    assert_ok(ow_weights_add_file(&peft, OSS "/adapter/" OW_ADAPTER_WEIGHTS, NULL, &test_error));
#define THEIRS OW_ADAPTER_KEY "model.layers.1.mlp.experts.base_layer."
    for (int half = 0; half < 2; half++) {
        for (int i = 0; i < EXPERTS * RANK * HIDDEN; i++)
            assert_true(element(&gguf.weights, a[half], i) == element(&peft, THEIRS "lora_A.weight", i));
        for (int i = 0; i < EXPERTS * WIDTH * RANK; i++) {
            const int expert = i / (WIDTH * RANK), row = 2 * (i / RANK % WIDTH) + half;
            assert_true(element(&gguf.weights, b[half], i) ==
                        element(&peft, THEIRS "lora_B.weight", (row * RANK + i % RANK) * EXPERTS + expert));
        }
    }
    ow_gguf_close(&gguf);
    ow_weights_close(&peft);
}

static ow_status count_up(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    (void)context, (void)error;
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        ((float *)data)[i] = (float)(size_t)(offset / sizeof(float) + i);
    return OW_OK;
}

// It takes 5 MiB, so the window moves, once in the middle of a read.
static void a_large_b_is_taken_apart(void **state) {
    (void)state;
    enum { EXPERTS = 40, RANK = 4, ROWS = 8192, FIRST_ROW = 3, EACH = ROWS * RANK };
    ow_adapter adapter = {0};
    ow_source b = {.dtype = OW_F32}, apart;
    assert_ok(ow_weights_add_view(&adapter.start, "b", (ow_view){count_up}, &b.file, &test_error));
    assert_ok(ow_deinterleave(&adapter, b, EXPERTS, RANK, FIRST_ROW, ROWS, &apart, &test_error));
    for (int expert = 1; expert < EXPERTS; expert++) {
        float pair[2];
        assert_ok(
            ow_file_read(apart.file, ((uint64_t)expert * EACH - 1) * sizeof(float), pair, sizeof pair, &test_error));
        assert_int_equal((int)pair[0], (FIRST_ROW * RANK + EACH - 1) * EXPERTS + expert - 1);
        assert_int_equal((int)pair[1], FIRST_ROW * RANK * EXPERTS + expert);
    }
    ow_adapter_close(&adapter);
}

static void assert_setting(const json_t *config, const char *key, const char *expected) {
    json_auto_t *wanted = json_loads(expected, JSON_DECODE_ANY, NULL);
    if (!json_equal(json_object_get(config, key), wanted))
        fail_msg("%s is not %s in %s", key, expected, json_dumps(config, 0));
}

static void the_config_is_one_that_peft_loads(void **state) {
    (void)state;
    training t = {GOLDEN "/qwen3_5_moe/model", short_records(), test_path("config"), "steps=1 overwrite"};
    json_auto_t *config = NULL;
    assert_ok(training_run(&t, "targets=up_proj,experts rank=6 alpha=12 dropout=0.1"));
    assert_contains(t.said, "which each take an adapter");
    assert_contains(t.said, "take no --dropout");
    assert_ok(ow_json_read_object(test_path("config/" OW_ADAPTER_CONFIG), &config, &test_error));
    assert_setting(config, "target_modules", "[\"shared_expert.up_proj\"]");
    assert_setting(config, "target_parameters", "[\"mlp.experts.gate_up_proj\", \"mlp.experts.down_proj\"]");
    assert_setting(config, "rank_pattern", "{\"mlp.experts.gate_up_proj\": 3, \"mlp.experts.down_proj\": 3}");
    assert_setting(config, "alpha_pattern", "{\"mlp.experts.gate_up_proj\": 6, \"mlp.experts.down_proj\": 6}");
    assert_setting(config, "lora_dropout", "0.0");
}

static void what_cannot_work_is_refused(void **state) {
    (void)state;
    training t = {GOLDEN "/llama/model", short_records(), test_path("refused"), "steps=1"};
    assert_refused(training_run(&t, "targets=all-linear,experts"), "the model has no experts");
    t.model = qwen;
    assert_refused(training_run(&t, "expert-rank=2"), "without `experts` among --targets");
    assert_refused(command(OW_EVAL, GOLDEN "/gpt_oss/model", OSS "/adapter", "data", t.data, "", NULL), "a rank of 3");
    t.model = GOLDEN "/gemma4_moe/model";
    assert_ok(training_run(&t, "targets=experts"));
    assert_refused(command(OW_EXPORT, t.model, t.output, "output", test_path("gemma.gguf"), "format=gguf-lora", NULL),
                   "merge it with --format gguf");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_gives_the_same_bytes),
        cmocka_unit_test(a_resumed_run_is_the_unbroken_one),
        cmocka_unit_test(backward_reads_only_the_chosen_experts),
        cmocka_unit_test(exports_keep_the_loss),
        cmocka_unit_test(spilled_block_inputs_stay_out_of_the_forward_loops),
        cmocka_unit_test(a_gguf_adapter_stacks_the_experts),
        cmocka_unit_test(a_large_b_is_taken_apart),
        cmocka_unit_test(the_config_is_one_that_peft_loads),
        cmocka_unit_test(what_cannot_work_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
