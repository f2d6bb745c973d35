// The host enqueues all of an update's passes without waiting, so that weights are read ahead across them.
#include "support/forced_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { VOCABULARY = 40, PACKS = 3 };

static ow_status (*finish)(ow_device *self, ow_error *error);
static int finishes;

static ow_status count_finish(ow_device *self, ow_error *error) {
    finishes++;
    return finish(self, error);
}

typedef struct {
    const ow_session *session;
    int calls;
    float first_outputs[PACKS];
} scores;

static void score(void *context) {
    scores *s = context;
    s->first_outputs[s->calls++ % PACKS] = s->session->outputs[0];
    s->session->outputs[0] = 1; // which no log-probability is
}

static void an_update_waits_once_before_its_step(void **state) {
    (void)state;
    static const int lengths[PACKS] = {9, 9, 9};
    const char *model = tiny_model_write("model", &(tiny_model){32, 48, RUN_BLOCKS, VOCABULARY, false, OW_BF16, 1});
    run r;
    run_prepare(&r, &(setting){&model, "rank=2 batch-size=3 pack-tokens=10 no-share-prefix"}, "",
                tiny_records_write("records.jsonl", VOCABULARY, lengths, PACKS));
    ow_choices choices = by_block;
    choices.group_packs = 1;
    run_force(&r, choices);
    const ow_session *session = &r.session;
    assert_ok(ow_session_start(&r.session, &test_error));
    ow_update update;
    assert_ok(ow_stream_get(r.task.data.stream, 0, &update, &test_error));
    assert_int_equal(update.pack_count, PACKS);
    finish = session->device->finish;
    session->device->finish = count_finish;
    scores s = {session};
    double norm;
    assert_ok(ow_engine_run(session->engine, &(ow_batch){update.packs, PACKS},
                            &(ow_scoring){session->outputs, NULL, session->d_outputs, score, &s},
                            &(ow_step){.number = 1}, &norm, &test_error));
    assert_int_equal(finishes, 1);
    assert_int_equal(s.calls, PACKS);
    for (int i = 0; i < PACKS; i++)
        assert_true(s.first_outputs[i] < 0);
    run_close(&r);
}

static void (*copy)(ow_device *self, ow_queue queue, const ow_transfer *transfer);
static const ow_engine *engine;
static uint64_t least_ahead;

static void note_lead(ow_device *self, ow_queue queue, const ow_transfer *transfer) {
    if (transfer->kind == OW_TO_HOST && transfer->to == engine->routing.choices)
        least_ahead = OW_MIN(least_ahead, engine->store->weights.ahead);
    copy(self, queue, transfer);
}

// The fewest experts that are on their way when the host asks for a router's choices, in a forward pass over a record.
static uint64_t experts_ahead(int length) {
    const char *model = SOURCE_FOLDER "/tests/golden/qwen3_moe/model";
    run r;
    run_prepare(&r, &(setting){&model, "rank=2"}, "", tiny_records_write("one.jsonl", VOCABULARY, &length, 1));
    run_force(&r, by_block);
    assert_ok(ow_session_start(&r.session, &test_error));
    ow_device *device = r.session.device;
    ow_update update;
    assert_ok(ow_stream_get(r.task.data.stream, 0, &update, &test_error));
    engine = r.session.engine;
    least_ahead = UINT64_MAX;
    copy = device->copy;
    device->copy = note_lead;
    finish = device->finish;
    device->finish = count_finish;
    finishes = 0;
    assert_ok(ow_engine_forward(r.session.engine, &(ow_batch){update.packs, 1}, r.session.outputs, &test_error));
    assert_int_equal(finishes, least_ahead > 0 ? 1 : 3); // waiting for the choices must not wait for those reads
    run_close(&r);
    return least_ahead;
}

static void experts_are_read_ahead_when_nearly_all_are_chosen(void **state) {
    (void)state;
    assert_in_range(experts_ahead(90), 2, 5);
    assert_int_equal(experts_ahead(4), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_update_waits_once_before_its_step),
                                       cmocka_unit_test(experts_are_read_ahead_when_nearly_all_are_chosen)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
