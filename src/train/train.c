// The update loop.
#include "base/numbers.h"
#include "base/system.h"
#include "train/commands.h"
#include "train/output.h"
#include "train/save.h"
#include "train/schedule.h"

#include <math.h>

enum { FEW_UPDATES = 20, MOST_SKIPS_IN_A_ROW = 5, MOST_RECORDS_NAMED = 16 };

typedef struct {
    ow_session *session;
    ow_file *metrics;
    int64_t updates, applied;
    int64_t last_applied; // its number, which counts skipped updates too
    int skips_in_a_row;
} trainer;

// The objective: the mean loss of the update's targets. Every target has the factor -1, gradients are summed over all
// packs, and the one division, by the number of targets, is left to the step.
static ow_status compute_gradient(trainer *t, const ow_update *update, ow_step *step, ow_metrics *metrics,
                                  ow_error *error) {
    ow_session *session = t->session;
    const uint64_t key = ow_mix(ow_mix((uint64_t)session->options->seed, OW_FOR_DROPOUT), (uint64_t)metrics->step);
    step->gradient_scale = 1 / (double)update->target_tokens;
    // Until one update has ended there is no speed to show, and for a big model that takes minutes.
    const ow_batch batch = {update->packs, update->pack_count, key, metrics->step == 1 ? "first update" : NULL};
    OW_TRY(ow_session_score(session, &batch, &metrics->loss, error));
    metrics->loss *= step->gradient_scale;
    if (!isfinite(metrics->loss))
        return OW_OK;
    for (int64_t target = 0; target < update->target_tokens; target++)
        session->factors[target] = -1;
    OW_TRY(ow_engine_backward(session->engine, session->factors, step, &metrics->grad_norm, error));
    metrics->grad_norm *= step->gradient_scale;
    return OW_OK;
}

static ow_status skip_update(trainer *t, const ow_update *update, int64_t number, ow_error *error) {
    ow_text records = {0};
    for (int32_t i = 0; i < OW_MIN(update->record_count, MOST_RECORDS_NAMED); i++) {
        ow_text_add(&records, i ? ", " : "");
        ow_dataset_describe(t->session->dataset, update->records[i], &records);
    }
    ow_warn(t->session->report, "update %lld is skipped, since its loss or gradient is not finite; its records: %s%s",
            (long long)number, records.failed ? "" : records.data,
            update->record_count > MOST_RECORDS_NAMED ? " and more" : "");
    ow_text_free(&records);
    if (++t->skips_in_a_row < MOST_SKIPS_IN_A_ROW)
        return OW_OK;
    return ow_fail(error, "%d updates in a row were not finite; try a lower --lr, or check the model's files",
                   t->skips_in_a_row);
}

static ow_status run_update(trainer *t, int64_t index, ow_error *error) {
    ow_session *session = t->session;
    const ow_options *options = session->options;
    const double start = ow_seconds();
    const ow_traffic before = ow_engine_traffic(session->engine);
    ow_update update;
    OW_TRY(ow_stream_get(session->stream, index, &update, error));
    ow_metrics metrics = {index + 1,
                          t->updates,
                          .lr = ow_learning_rate(options, index, t->updates),
                          .records = update.record_count,
                          .packs = update.pack_count,
                          .tokens = update.tokens,
                          .target_tokens = update.target_tokens,
                          .computed_tokens = update.computed_tokens};
    ow_step step = {.rate = metrics.lr,
                    .decay = options->weight_decay,
                    .beta1 = 0.9,
                    .beta2 = 0.999,
                    .epsilon = 1e-8,
                    .number = t->applied + 1};
    OW_TRY(compute_gradient(t, &update, &step, &metrics, error));
    const bool finite = isfinite(metrics.loss) && isfinite(metrics.grad_norm);
    if (finite) {
        if (options->max_grad_norm > 0)
            step.gradient_scale *= fmin(options->max_grad_norm / (metrics.grad_norm + 1e-6), 1);
        OW_TRY(ow_engine_step(session->engine, &step, error));
        t->applied++;
        t->last_applied = metrics.step;
        t->skips_in_a_row = 0;
    }
    const ow_traffic after = ow_engine_traffic(session->engine);
    metrics.seconds = ow_seconds() - start;
    metrics.stall_seconds = after.stall_seconds - before.stall_seconds;
    metrics.bytes_in = after.bytes_in - before.bytes_in;
    metrics.bytes_out = after.bytes_out - before.bytes_out;
    metrics.peak_bytes = ow_peak_resident_bytes();
    OW_TRY(ow_output_metrics(t->metrics, &metrics, !finite, error));
    if (!finite)
        return skip_update(t, &update, metrics.step, error);
    if (session->report->update)
        session->report->update(session->report->user, &metrics);
    return OW_OK;
}

// Lest the weights of the run that --overwrite was to replace be taken for this one's.
static ow_status run_stage(ow_status (*stage)(ow_session *, ow_error *), ow_session *session, ow_error *error) {
    const uint64_t earlier = ow_output_fingerprint(session);
    const ow_status status = stage(session, error);
    if (status != OW_OK && status != OW_REFUSED && earlier != 0 && ow_output_fingerprint(session) == earlier)
        ow_warn(session->report, "nothing was saved: the weights in %s are still the earlier run's",
                session->options->output);
    return status;
}

static ow_status prepare(ow_session *session, ow_error *error) {
    OW_TRY(ow_output_check(session, error));
    OW_TRY(ow_session_read_data(session, error));
    OW_TRY(ow_session_stream(session, error));
    OW_TRY(ow_session_plan(session, ow_stream_bounds(session->stream), error));
    return ow_output_check(session, error); // again, now that the model's files are known
}

ow_status ow_prepare_training(ow_session *session, ow_error *error) {
    return run_stage(prepare, session, error);
}

static void announce(const ow_session *session, int64_t updates) {
    const ow_options *options = session->options;
    ow_announce_session(session);
    ow_note(session->report, "data: %d record%s; %lld update%s with %lld tokens in all",
            ow_dataset_count(session->dataset), ow_dataset_count(session->dataset) == 1 ? "" : "s", (long long)updates,
            updates == 1 ? "" : "s", (long long)ow_stream_totals_of(session->stream)->tokens);
    if (updates < FEW_UPDATES && !ow_option_given(options, "epochs") && !ow_option_given(options, "steps"))
        ow_warn(session->report,
                "one epoch is only %lld update%s, which may teach the model little; ask for more with "
                "--epochs or --steps",
                (long long)updates, updates == 1 ? "" : "s");
    if (ow_layout_spills_within_blocks(&session->layout) && session->layout.cost.disk_writes > OW_GIB)
        ow_warn(session->report,
                "an update writes up to %s to scratch, which wears an SSD; `oneway "
                "plan` with these options says how to avoid that",
                ow_size_label(session->layout.cost.disk_writes).text);
    if (options->warmup >= updates)
        ow_warn(session->report, "the run ends within its --warmup of %lld update%s", (long long)options->warmup,
                options->warmup == 1 ? "" : "s");
}

static ow_status train(ow_session *session, ow_error *error) {
    trainer t = {session, .updates = ow_stream_update_count(session->stream)};
    announce(session, t.updates);
    OW_TRY(ow_session_start(session, error));
    OW_TRY(ow_output_begin(session, &t.metrics, error));
    ow_status status = OW_OK;
    int64_t index = 0;
    while (index < t.updates && (status = run_update(&t, index, error)) == OW_OK)
        index++;
    ow_file_close(t.metrics);
    if (status == OW_OK && t.applied == 0)
        return ow_fail(error, "no update was finite, so nothing was trained; check the model's files");
    // An update that was dropped midway changed no weight, so an interrupted run has its last finished one to save.
    // Nor did a skipped one.
    const bool gave_up = t.skips_in_a_row == MOST_SKIPS_IN_A_ROW;
    if (status != OW_OK && ((status != OW_INTERRUPTED && !gave_up) || t.applied == 0))
        return status;
    OW_TRY(ow_save(session, error));
    ow_note(session->report, "saved the %s after update %lld%s in %s", session->job.full ? "model" : "adapter",
            (long long)t.last_applied, gave_up ? ", the last that was finite," : "", session->options->output);
    OW_TRY(ow_output_finish(session, error));
    return status;
}

ow_status ow_train(ow_session *session, ow_error *error) {
    return run_stage(train, session, error);
}
