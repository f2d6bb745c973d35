// Every objective gives the same bytes, whether an update's packs go together or one by one, whole or in tiles.
#include "base/numbers.h"
#include "support/forced_run.h"
#include "support/test.h"

#define TESTS SOURCE_FOLDER "/tests/"
#define LLAMA TESTS "golden/llama/model"

static void groups_change_no_bit(void **state) {
    (void)state;
    static const struct {
        const char *model, *data, *words;
    } cases[] = {
        {LLAMA, TESTS "golden/records.jsonl", "pack-tokens=16 dropout=0.5"},
        {LLAMA, TESTS "objective/pairs.jsonl", "objective=dpo pack-tokens=16"},
        {LLAMA, TESTS "objective/pairs.jsonl", "objective=orpo pack-tokens=16"},
        {LLAMA, TESTS "objective/prompts.jsonl",
         "objective=grpo reward=regex group-size=4 max-new-tokens=12 beta=0.1 pack-tokens=16"},
        {TESTS "golden/qwen3_5/model", TESTS "objective/prompts.jsonl",
         "objective=grpo reward=regex group-size=3 max-new-tokens=12 beta=0.1 pack-tokens=16"},
        {TESTS "pipelines/qwen_image/model", TESTS "diffusion/version-1/images",
         "resolution=24,32 repeats=2 flip pack-tokens=1 type=f32"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        const setting s = {&cases[i].model, cases[i].words};
        ow_choices apart = resident;
        apart.group_packs = 1;
        apart.cache_halvings = 3; // which parts the completions of one prompt
        run first, second;
        run_prepare(&first, &s, "batch-size=4", cases[i].data);
        const uint64_t expected = run_finish(&first, &resident, OW_OK);
        run_prepare(&second, &s, "batch-size=4", cases[i].data);
        assert_int_equal(run_finish(&second, &apart, OW_OK), expected);
        assert_true(first.last.packs > 1 && first.last.grad_norm > 0 && first.last.loss == second.last.loss);
        run_set_tile_rows(6);
        run_check_schedules(&s, "batch-size=4", cases[i].data, i, 3);
        run_set_tile_rows(0);
    }
}

// The first block's attention or recurrent layer then has no gradient, but is recomputed.
static void spans_serve_an_adapter_on_late_layers_alone(void **state) {
    (void)state;
    static const struct {
        const char *model, *data, *words;
    } cases[] = {
        {LLAMA, TESTS "golden/records.jsonl", "targets=o_proj"},
        {LLAMA, TESTS "objective/pairs.jsonl", "targets=down_proj objective=dpo"},
        {TESTS "golden/qwen3_5/model", TESTS "golden/records.jsonl", "targets=down_proj"},
        {TESTS "golden/gemma4/model", TESTS "golden/records.jsonl", "targets=down_proj"},
        {TESTS "golden/gpt_oss/model", TESTS "golden/records.jsonl", "targets=o_proj"},
    };
    run_set_tile_rows(6);
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        const setting s = {&cases[i].model, cases[i].words};
        run r;
        run_prepare(&r, &s, "steps=1", cases[i].data);
        const uint64_t expected = run_finish(&r, &resident, OW_OK);
        for (int sliced = 0; sliced < 2; sliced++) {
            ow_choices in_spans = sliced ? by_operation : by_block;
            in_spans.span_tiles = 1;
            run_prepare(&r, &s, "steps=1", cases[i].data);
            assert_int_equal(run_finish(&r, &in_spans, OW_OK), expected);
        }
    }
    run_set_tile_rows(0);
}

static uint64_t hash_of_held_out_answers(const char *model, int32_t cache_halvings) {
    const setting s = {&model, "metric=exact max-new-tokens=12 eval-split=3 batch-size=4"};
    ow_choices choices = resident;
    choices.cache_halvings = cache_halvings;
    run r;
    run_prepare(&r, &s, "steps=1", test_path("examples.jsonl"));
    run_force(&r, choices);
    assert_int_equal(r.session.layout.decoding_groups, OW_MIN(1 << cache_halvings, 3));
    assert_ok(run_as_planned(&r));
    const ow_rollouts *answers = &r.task.scored.rollouts;
    uint64_t hash = 0;
    assert_int_equal(answers->count, 3);
    for (const ow_rollout *answer = answers->items; answer < answers->items + answers->count; answer++) {
        assert_true(answer->length > answer->prompt_length);
        hash = ow_hash(hash, answer->ids, (size_t)answer->length * sizeof *answer->ids);
    }
    run_close(&r);
    return hash;
}

static void groups_change_no_answer(void **state) {
    (void)state;
    static const char *const models[] = {LLAMA, TESTS "golden/qwen3_5/model"};
    test_write("examples.jsonl", "{\"input_ids\": [5, 6, 7], \"labels\": [-100, -100, 7]}\n"
                                 "{\"input_ids\": [9, 3, 8, 4, 20], \"labels\": [-100, -100, -100, -100, 20]}\n"
                                 "{\"input_ids\": [11, 30, 2, 21], \"labels\": [-100, -100, -100, 21]}\n"
                                 "{\"input_ids\": [17, 12, 22], \"labels\": [-100, -100, 22]}\n");
    for (size_t i = 0; i < OW_COUNT(models); i++)
        for (int32_t halvings = 1; halvings <= 2; halvings++)
            assert_int_equal(hash_of_held_out_answers(models[i], halvings), hash_of_held_out_answers(models[i], 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(spans_serve_an_adapter_on_late_layers_alone),
                                       cmocka_unit_test(groups_change_no_bit),
                                       cmocka_unit_test(groups_change_no_answer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
