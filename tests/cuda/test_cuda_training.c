// Whole runs on the CUDA device: on the simulator under ctest, and on a card under `make gpu-check`.
#include "base/numbers.h"
#include "support/forced_run.h"
#include "support/golden.h"
#include "support/pipeline_golden.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// The feed-forward matrices and the head have two cells of rows.
enum { HIDDEN = 32, WIDE = 4 * 64, FEED_FORWARD = OW_CELL_ROWS + 24, VOCABULARY = OW_CELL_ROWS + 9 };

static const char *untied, *tied, *wide, *records;
static bool has_bf16;

static const setting lora = {&untied, "device=cuda rank=3 dropout=0.2 targets=q_proj,down_proj,lm_head pack-tokens=16"};
static const setting quantized = {&tied, "device=cuda rank=2 targets=v_proj,up_proj quantize=nf4 pack-tokens=16"};
static const setting clipped = {&tied, "device=cuda method=full max-grad-norm=0.1 weight-decay=0.1 pack-tokens=16"};
static const setting early = {&untied, "device=cuda method=full max-grad-norm=0 pack-tokens=16"};
static const setting tiled = {&wide, "device=cuda rank=2 targets=q_proj,k_proj,v_proj steps=1"};

static void f32_runs_match_the_goldens(void **state) {
    (void)state;
    golden_for_one("llama", golden_check_training, "device=cuda attention=math");
    golden_for_one("llama3_tied", golden_check_training, "device=cuda attention=flash pack-tokens=48 offload=duplex");
    golden_for_one("llama_biases", golden_check_training, "device=cuda no-share-prefix offload-fraction=0.5");
    golden_for_one("qwen3_yarn", golden_check_training, "device=cuda");
    golden_for_one("qwen3_5_moe", golden_check_training, "device=cuda");
    golden_for_one("qwen3_5_moe", golden_check_decoding, "device=cuda");
    golden_for_one("gpt_oss_lora_on_experts", golden_check_evaluation, "device=cuda offload=simplex");
    golden_for_one("lfm2", golden_check_training, "device=cuda offload=duplex");
    golden_for_one("lfm2", golden_check_decoding, "device=cuda");
    golden_for_one("ministral3", golden_check_decoding, "device=cuda");
    golden_for_one("deepseek_v3", golden_check_training, "device=cuda");
    golden_for_one("qwen4_ngrams", golden_check_training, "device=cuda");
    golden_for_one("qwen4_ngrams", golden_check_decoding, "device=cuda");
    golden_for_one("qwen2", golden_check_decoding, "device=cuda");
    golden_for_one("llama", golden_check_evaluation, "device=cuda pack-tokens=64 batch-size=3 offload=simplex");
    golden_for_one("llama3_tied", golden_check_decoding, "device=cuda attention=math");
    golden_for_one("llama_biases", golden_check_decoding, "device=cuda offload=simplex");
}

static void images_match_the_golden(void **state) {
    (void)state;
    pipeline_golden_check("qwen_image", "device=cuda", &by_block);
    pipeline_golden_check("krea2", "device=cuda", &by_block);
    pipeline_golden_check("qwen_image21", "device=cuda", &by_block);
}

// The text encoder is planned first, and must not be refused by itself.
static void a_low_cap_is_refused_for_the_whole_pipeline(void **state) {
    (void)state;
    ow_options *options = ow_options_new(OW_GENERATE);
    const ow_callbacks silent = {sizeof silent};
    assert_ok(ow_options_set(options, "model", PIPELINES "/qwen_image/model", &test_error));
    assert_ok(ow_options_set(options, "output", test_path("drawn.png"), &test_error));
    test_set_options(options, "device=cuda device-memory=1K prompt=a resolution=8");
    assert_refused(ow_run(options, &silent, &test_error), "lower --resolution");
    ow_options_free(options);
}

static void bf16_runs_come_near_the_goldens(void **state) {
    (void)state;
    if (!has_bf16)
        skip();
    golden_for_one("llama3_tied", golden_check_training, "device=cuda precision=bf16 pack-tokens=100");
    golden_for_one("llama", golden_check_training, "device=cuda precision=bf16 no-share-prefix"); // cuDNN may take it
    golden_for_one("llama", golden_check_evaluation, "device=cuda precision=bf16 attention=math");
    golden_for_one("llama", golden_check_decoding, "device=cuda precision=bf16");
}

typedef enum { NOTHING, SOME, EVERYTHING } pinning;

static ow_choices with_pinned(run *r, ow_choices choices, pinning how_much) {
    const ow_layout *layout = &r->session.layout;
    choices.host_bytes = OW_GIB;
    run_force(r, choices);
    const uint64_t all = layout->sizes.pinned_bytes;
    if (how_much != EVERYTHING)
        choices.host_bytes = how_much == SOME ? ow_layout_host_bytes(layout) - all / 2 : 0;
    run_force(r, choices);
    const uint64_t pinned = layout->sizes.pinned_bytes;
    assert_int_equal(pinned == 0 ? NOTHING : pinned < all ? SOME : EVERYTHING, how_much);
    return choices;
}

// Each run has its own order of streams, blocks and warps.
static uint64_t train(run *r, const setting *s, const char *words, const ow_choices *schedule, pinning how_much) {
    static int runs;
    char seed[16];
    snprintf(seed, sizeof seed, "%d", ++runs);
    assert_int_equal(setenv("ONEWAY_SIM_SEED", seed, 1), 0);
    run_prepare(r, s, words, records);
    const ow_choices choices = with_pinned(r, *schedule, how_much);
    return run_finish(r, &choices, OW_OK);
}

static void every_schedule_gives_the_same_bytes(void **state) {
    (void)state;
    static const struct {
        const setting *setting;
        const char *words;
        const ow_choices *schedule;
        pinning pinned;
    } cases[] = {
        {&lora, "", &resident, NOTHING},
        {&lora, "", &by_block, EVERYTHING},
        {&lora, "", &finest, NOTHING},
        {&lora, "", &finest_overlapped, SOME},
        {&lora, "offload=duplex", &by_block, EVERYTHING},
        {&lora, "offload=duplex", &by_operation, NOTHING},
        {&quantized, "", &by_operation, SOME},
        {&clipped, "", &all_spilled, SOME},
        {&clipped, "", &finest_overlapped, EVERYTHING},
        {&early, "", &by_block, NOTHING},
        {&early, "", &finest_overlapped, SOME},
    };
    run first = {0}, other;
    uint64_t expected = 0;
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        const setting *s = cases[i].setting;
        const char *precision = has_bf16 && (s == &quantized || s == &early) ? "precision=bf16" : "";
        char words[64];
        snprintf(words, sizeof words, "%s %s", precision, cases[i].words);
        if (i == 0 || s != cases[i - 1].setting)
            expected = train(&first, s, precision, &resident, NOTHING);
        if (train(&other, s, words, cases[i].schedule, cases[i].pinned) != expected ||
            other.last.loss != first.last.loss || other.last.grad_norm != first.last.grad_norm)
            fail_msg("case %zu differs from the resident run", i);
    }
}

// With heads of a real model's size, which the goldens lack.
static void flash_attention_trains_as_the_cpu_does(void **state) {
    (void)state;
    if (!has_bf16)
        skip();
    run cpu, card;
    train(&cpu, &tiled, "device=cpu", &resident, NOTHING);
    const uint64_t hash = train(&card, &tiled, "precision=bf16 attention=flash", &resident, NOTHING);
    assert_true(fabs(card.last.loss / cpu.last.loss - 1) < 0.01);
    assert_true(fabs(card.last.grad_norm / cpu.last.grad_norm - 1) < 0.03);
    assert_int_equal(train(&card, &tiled, "precision=bf16 attention=flash", &all_spilled, EVERYTHING), hash);
}

static void an_interrupted_update_changes_nothing(void **state) {
    (void)state;
    run r;
    const uint64_t after_one = train(&r, &early, "steps=1", &finest_overlapped, SOME);
    const int polls_of_saving = r.polls;
    train(&r, &early, "steps=2", &finest_overlapped, SOME);
    const int polls = r.polls - polls_of_saving;
    assert_true(polls > 3);
    run_prepare(&r, &early, "steps=2", records);
    r.stop_at = polls * 2 / 3; // in the backward pass, when some weights have stepped
    const ow_choices choices = with_pinned(&r, finest_overlapped, SOME);
    assert_int_equal(run_finish(&r, &choices, OW_INTERRUPTED), after_one);
}

static int write_inputs(void **state) {
    (void)state;
    static const int lengths[] = {13, 3, 9};
    ow_device *device;
    assert_ok(ow_device_open("cuda", 1, NULL, &device, &test_error));
    print_message("card: %s\n", device->detail);
    has_bf16 = device->fastest_float == OW_PRECISION_BF16;
    device->close(device);
    untied = tiny_model_write("untied", &(tiny_model){HIDDEN, FEED_FORWARD, RUN_BLOCKS, VOCABULARY, false, OW_F32, 1});
    tied = tiny_model_write("tied", &(tiny_model){HIDDEN, FEED_FORWARD, RUN_BLOCKS, VOCABULARY, true, OW_BF16, 2});
    wide = tiny_model_write("wide", &(tiny_model){WIDE, 32, RUN_BLOCKS, VOCABULARY, true, OW_BF16, 3});
    records = tiny_records_write("records.jsonl", VOCABULARY, lengths, OW_COUNT(lengths));
    return 0;
}

// An argument such as "f32*" picks tests by name.
int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f32_runs_match_the_goldens),
        cmocka_unit_test(images_match_the_golden),
        cmocka_unit_test(a_low_cap_is_refused_for_the_whole_pipeline),
        cmocka_unit_test(bf16_runs_come_near_the_goldens),
        cmocka_unit_test(every_schedule_gives_the_same_bytes),
        cmocka_unit_test(flash_attention_trains_as_the_cpu_does),
        cmocka_unit_test(an_interrupted_update_changes_nothing),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
