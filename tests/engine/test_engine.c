// Memory changes speed, never results: every schedule, forced on a small model, must write the same bytes.
#include "base/numbers.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "train/commands.h"

#include <math.h>

// The feed-forward matrices and the head have more than one cell of rows, and end in a partial one.
enum { BLOCKS = 3, HIDDEN = 32, FEED_FORWARD = OW_CELL_ROWS + 24, VOCABULARY = 2 * OW_CELL_ROWS + 9 };
enum { ALL = 1 << 20, RANDOM_SCHEDULES = 2 };

static const char *untied, *tied, *poisoned, *records;

typedef struct {
    const char *const *model;
    const char *words;
} setting;

static const setting lora = {&untied, "rank=3 dropout=0.2 targets=q_proj,v_proj,up_proj,down_proj,lm_head"};
static const setting tied_lora = {&tied, "rank=4 attention=math"};
static const setting duplex_lora = {&untied, "rank=2 offload=duplex max-grad-norm=0"};
static const setting quantized = {&tied, "rank=2 quantize=nf4"};
static const setting clipped = {&tied, "method=full max-grad-norm=0.1 weight-decay=0.1"};
static const setting early = {&untied, "method=full max-grad-norm=0"};
static const setting tied_early = {&tied, "method=full max-grad-norm=0 optimizer=sgd"};
static const setting *const settings[] = {&lora, &tied_lora, &duplex_lora, &quantized, &clipped, &early, &tied_early};

static const char *const packings[] = {"pack-tokens=512", "pack-tokens=24"};

static const ow_choices resident = {false, 2, ALL, 0, BLOCKS, BLOCKS, 2, BLOCKS + 1};
static const ow_choices by_block = {false, 2, .resident_state = BLOCKS + 1};
static const ow_choices by_operation = {true, 3, .resident_state = BLOCKS + 1};
static const ow_choices all_spilled = {false, 1, .spilled = ALL};
static const ow_choices finest = {true, 1, .spilled = ALL};
static const ow_choices finest_overlapped = {true, 3, .spilled = ALL};
static const ow_choices *const schedules[] = {&by_block, &by_operation, &all_spilled, &finest, &finest_overlapped};

typedef struct {
    ow_options *options;
    ow_callbacks callbacks;
    ow_session session;
    ow_metrics last;
    int polls, stop_at; // counted from the end of the first update; 0 never stops
    bool spoils;        // an update with a gradient of NaN is tried after each real one
} run;

static bool should_stop(void *user) {
    run *r = user;
    return r->last.step > 0 && ++r->polls >= r->stop_at && r->stop_at > 0;
}

// The loss is finite, so the whole backward runs, and with it every early step.
static void spoil_an_update(ow_session *session) {
    const ow_step step = {1, 1, 0, 0.9, 0.999, 1e-8, 2};
    ow_update update;
    double loss, norm;
    assert_ok(ow_stream_get(session->stream, 0, &update, &test_error));
    const ow_batch batch = {update.packs, update.pack_count};
    assert_ok(ow_session_score(session, &batch, &loss, &test_error));
    for (int64_t target = 0; target < update.target_tokens; target++)
        session->factors[target] = NAN;
    assert_ok(ow_engine_backward(session->engine, session->factors, &step, &norm, &test_error));
    assert_false(isfinite(norm));
}

static void after_update(void *user, const ow_metrics *metrics) {
    run *r = user;
    r->last = *metrics;
    if (r->spoils)
        spoil_an_update(&r->session);
}

static void prepare(run *r, const setting *s, const char *words, const char *data) {
    *r = (run){ow_options_new(OW_TRAIN), {sizeof r->callbacks, r, .update = after_update, .should_stop = should_stop}};
    assert_ok(ow_options_set(r->options, "model", *s->model, &test_error));
    assert_ok(ow_options_set(r->options, "data", data, &test_error));
    assert_ok(ow_options_set(r->options, "output", test_path("out"), &test_error));
    assert_ok(ow_options_set(r->options, "scratch", test_path("scratch"), &test_error));
    test_set_options(r->options, "overwrite no-shuffle steps=2 lr=0.01 schedule=constant precision=f32 threads=1");
    test_set_options(r->options, s->words);
    test_set_options(r->options, words);
    assert_ok(ow_options_check(r->options, &test_error));
    assert_ok(ow_session_open(&r->session, r->options, &r->callbacks, &test_error));
    assert_ok(ow_prepare_training(&r->session, &test_error));
}

static void force(run *r, ow_choices choices) {
    ow_layout *layout = &r->session.layout;
    const int32_t spilled = choices.spilled;
    choices.spilled = 0;
    for (int pass = 0; pass < 2; pass++) { // the first finds how many can spill
        ow_layout_free(layout);
        assert_ok(ow_layout_make(&r->session.job, &choices, layout, &test_error));
        choices.spilled = OW_MIN(spilled, layout->spillable);
    }
}

static void close_run(run *r) {
    ow_session_close(&r->session);
    ow_options_free(r->options);
}

// Returns the hash of what it saved.
static uint64_t finish(run *r, const ow_choices *choices, ow_status expected) {
    force(r, *choices);
    check_status(ow_train(&r->session, &test_error), expected, "", __FILE__, __LINE__);
    close_run(r);
    return test_weights_hash(test_path("out"));
}

static uint64_t train(run *r, const setting *s, const char *words, const ow_choices *choices) {
    prepare(r, s, words, records);
    return finish(r, choices, OW_OK);
}

static int32_t draw(uint64_t *key, int32_t count) {
    *key = ow_mix(*key, 1);
    return (int32_t)(*key % (uint64_t)count);
}

static ow_choices random_choices(uint64_t key) {
    ow_choices c;
    c.by_operation = draw(&key, 2);
    c.ring_depth = 1 + draw(&key, 4);
    c.slice_kib = 32 * draw(&key, 4);
    c.spilled = draw(&key, 2) ? draw(&key, 8) : draw(&key, 150);
    c.kept_blocks = draw(&key, BLOCKS + 1);
    c.resident_blocks = draw(&key, BLOCKS + 1);
    c.resident_ends = draw(&key, 3);
    c.resident_state = draw(&key, BLOCKS + 2);
    return c;
}

static void check_schedules(const setting *s, const char *packing, uint64_t seed) {
    run first, other;
    const uint64_t expected = train(&first, s, packing, &resident);
    for (size_t i = 0; i < OW_COUNT(schedules) + RANDOM_SCHEDULES; i++) {
        const ow_choices c = i < OW_COUNT(schedules) ? *schedules[i] : random_choices(ow_mix(seed, i));
        if (train(&other, s, packing, &c) != expected || other.last.loss != first.last.loss ||
            other.last.grad_norm != first.last.grad_norm)
            fail_msg("%s %s differs with the choices {%d, %d, %d, %d, %d, %d, %d, %d}", s->words, packing,
                     c.by_operation, c.ring_depth, c.slice_kib, c.spilled, c.kept_blocks, c.resident_blocks,
                     c.resident_ends, c.resident_state);
    }
}

static void every_schedule_gives_the_same_bytes(void **state) {
    (void)state;
    for (size_t s = 0; s < OW_COUNT(settings); s++)
        for (size_t p = 0; p < OW_COUNT(packings); p++)
            check_schedules(settings[s], packings[p], ow_mix(s, p));
}

static void threads_do_not_change_the_bytes(void **state) {
    (void)state;
    run r;
    assert_int_equal(train(&r, &lora, "threads=1", &resident), train(&r, &lora, "threads=3", &by_block));
    assert_int_equal(train(&r, &early, "threads=1", &resident), train(&r, &early, "threads=3", &by_block));
    assert_int_not_equal(train(&r, &early, "steps=1", &resident), train(&r, &early, "steps=2", &resident));
}

static void the_finest_schedule_slices_and_spills(void **state) {
    (void)state;
    run r;
    prepare(&r, &lora, packings[1], records);
    force(&r, finest);
    const ow_layout *layout = &r.session.layout;
    int slices[4] = {0};
    for (int32_t i = 0; i < layout->stage_count; i++)
        slices[OW_MIN(ow_slice_count(&layout->stages[i]), 3)]++;
    assert_true(slices[2] >= 2 * BLOCKS && slices[3] >= 1);
    assert_true(layout->cost.spill_out > 0);
    close_run(&r);
}

static void weight_traffic_does_not_grow_with_packs(void **state) {
    (void)state;
    const uint64_t block = 3 * HIDDEN * HIDDEN + 3 * HIDDEN * FEED_FORWARD + 2 * HIDDEN;
    const uint64_t pass = sizeof(float) * (BLOCKS * block + (uint64_t)(VOCABULARY + 1) * HIDDEN);
    for (uint64_t passes = 2; passes <= 3; passes++) {
        run one, many;
        train(&one, &lora, packings[0], passes == 2 ? &by_block : &by_operation);
        train(&many, &lora, packings[1], passes == 2 ? &by_block : &by_operation);
        assert_true(one.last.packs == 1 && many.last.packs >= 3);
        assert_int_equal(many.last.bytes_in, one.last.bytes_in);
        const uint64_t gathered = sizeof(float) * HIDDEN * (uint64_t)many.last.tokens;
        const uint64_t one_norm = sizeof(float) * HIDDEN; // a vector outside the blocks may be read once more
        assert_in_range(many.last.bytes_in, pass, passes * pass + gathered + one_norm);
        assert_int_equal(one.last.bytes_out + many.last.bytes_out, 0);
    }
    run r;
    train(&r, &lora, "", &resident);
    assert_int_equal(r.last.bytes_in + r.last.bytes_out, 0);
    train(&r, &duplex_lora, "", &by_block);
    assert_in_range(r.last.bytes_out, pass, r.last.bytes_in);
}

static void the_layout_predicts_the_traffic(void **state) {
    (void)state;
    for (size_t s = 0; s < OW_COUNT(settings); s++)
        for (size_t i = 0; i < 2; i++) {
            run r;
            const ow_choices *choices = i ? &finest_overlapped : &by_block;
            prepare(&r, settings[s], packings[1], records);
            force(&r, *choices);
            const ow_cost cost = r.session.layout.cost;
            finish(&r, choices, OW_OK);
            assert_in_range(r.last.bytes_in, cost.bytes_in - cost.bytes_in / 50, cost.bytes_in + cost.bytes_in / 50);
            assert_int_equal(r.last.bytes_out, cost.bytes_out);
        }
}

static void a_gradient_that_is_not_finite_changes_nothing(void **state) {
    (void)state;
    for (size_t s = 0; s < OW_COUNT(settings); s++) {
        run r;
        const uint64_t expected = train(&r, settings[s], packings[1], &resident);
        const ow_choices *const tried[] = {&resident, &all_spilled};
        for (size_t i = 0; i < OW_COUNT(tried); i++) {
            prepare(&r, settings[s], packings[1], records);
            r.spoils = true;
            assert_int_equal(finish(&r, tried[i], OW_OK), expected);
        }
    }
}

static void a_loss_that_is_not_finite_skips_its_update(void **state) {
    (void)state;
    const char *good = test_write("good.jsonl", "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [4, 5, 6, 8]}\n");
    const char *mixed = test_write("mixed.jsonl", "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [9, 7, 9]}\n"
                                                  "{\"input_ids\": [4, 5, 6, 8]}\n");
    const setting s = {&poisoned, "method=full max-grad-norm=0 batch-size=1"};
    run r;
    prepare(&r, &s, "steps=2", good);
    const uint64_t expected = finish(&r, &resident, OW_OK);
    prepare(&r, &s, "steps=3", mixed);
    assert_int_equal(finish(&r, &finest, OW_OK), expected);
    json_t *lines = test_read_metrics(test_path("out"));
    assert_true(json_is_true(json_object_get(json_array_get(lines, 1), "skipped")));
    json_decref(lines);
}

static void an_interrupted_update_changes_nothing(void **state) {
    (void)state;
    enum { STOPS = 3 };
    const setting *const tried[] = {&lora, &clipped, &early, &tied_early};
    for (size_t s = 0; s < OW_COUNT(tried); s++) {
        run r;
        const uint64_t after_one = train(&r, tried[s], "steps=1", &finest_overlapped);
        const int polls_of_saving = r.polls;
        train(&r, tried[s], "steps=2", &finest_overlapped);
        // Waiting for the device polls too, as often as it takes, so the last stop keeps clear of the end.
        const int polls = (r.polls - polls_of_saving) * 9 / 10;
        assert_true(polls > STOPS);
        for (int stop = 0; stop <= STOPS; stop++) {
            prepare(&r, tried[s], "steps=2", records);
            r.stop_at = OW_MAX(polls * stop / STOPS, 1);
            assert_int_equal(finish(&r, &finest_overlapped, OW_INTERRUPTED), after_one);
        }
    }
}

static void every_budget_from_the_least_gets_a_plan_within_it(void **state) {
    (void)state;
    enum { STEPS = 8 };
    for (size_t s = 0; s < OW_COUNT(settings); s++) {
        run r;
        prepare(&r, settings[s], packings[s % 2], records);
        ow_budget budget = r.session.budget;
        const size_t ample = ow_layout_footprint(&r.session.layout);
        size_t least;
        assert_ok(ow_plan_least(&r.session.job, &budget, &least, &test_error));
        assert_true(least <= ample);
        for (int step = -1; step <= STEPS; step++) {
            ow_layout layout;
            bool fits;
            budget.bytes = step < 0 ? least - 1 : least + (ample - least) * (size_t)step / STEPS;
            assert_ok(ow_plan_fastest(&r.session.job, &budget, &layout, &fits, &test_error));
            assert_int_equal(fits, step >= 0);
            assert_true(!fits || ow_layout_footprint(&layout) <= budget.bytes);
            ow_layout_free(&layout);
        }
        close_run(&r);
    }
}

static int write_inputs(void **state) {
    (void)state;
    static const int lengths[] = {19, 3, 27, 11};
    untied = tiny_model_write("untied", &(tiny_model){HIDDEN, FEED_FORWARD, BLOCKS, VOCABULARY, false, OW_F32, 1});
    tied = tiny_model_write("tied", &(tiny_model){HIDDEN, FEED_FORWARD, BLOCKS, VOCABULARY, true, OW_BF16, 2});
    poisoned = tiny_model_write("poisoned", &(tiny_model){HIDDEN, 40, BLOCKS, 16, .poisoned_token = 7});
    records = tiny_records_write("records.jsonl", VOCABULARY, lengths, OW_COUNT(lengths));
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_gives_the_same_bytes),
        cmocka_unit_test(threads_do_not_change_the_bytes),
        cmocka_unit_test(the_finest_schedule_slices_and_spills),
        cmocka_unit_test(weight_traffic_does_not_grow_with_packs),
        cmocka_unit_test(the_layout_predicts_the_traffic),
        cmocka_unit_test(a_gradient_that_is_not_finite_changes_nothing),
        cmocka_unit_test(a_loss_that_is_not_finite_skips_its_update),
        cmocka_unit_test(an_interrupted_update_changes_nothing),
        cmocka_unit_test(every_budget_from_the_least_gets_a_plan_within_it),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
