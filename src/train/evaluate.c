#include "train/evaluate.h"

#include "base/numbers.h"
#include "train/commands.h"

#include <math.h>

// By default a run has at most ten measurements, and they read at most a quarter as many tokens as it trains on.
// A token costs them under half of what it costs training.
enum { MOST_MEASUREMENTS = 10, TRAINED_PER_HELD_OUT_TOKEN = 4 };

ow_status ow_mean_loss(ow_session *session, ow_stream *stream, double *mean, ow_error *error) {
    const int64_t batches = ow_stream_update_count(stream);
    ow_loss loss = {0};
    for (int64_t index = 0; index < batches; index++) {
        ow_update batch;
        OW_TRY(ow_stream_get(stream, index, &batch, error));
        if (batch.record_count > 0)
            OW_TRY(ow_objective_of(session)->score(
                session, &batch, (ow_batch){batch.packs, batch.pack_count, .no_dropout = true}, 0, &loss, error));
        ow_progress(session->report, "evaluating", (uint64_t)index + 1, (uint64_t)batches);
    }
    OW_TRY(ow_cluster_sum(&session->cluster, (double *)&loss, sizeof loss / sizeof(double), error));
    *mean = loss.sum / loss.divisor;
    return OW_OK;
}

int64_t ow_held_out_period(const ow_session *session) {
    if (session->options->eval_every > 0)
        return session->options->eval_every;
    const int64_t affordable = ow_stream_totals_of(session->stream)->tokens / TRAINED_PER_HELD_OUT_TOKEN /
                               ow_stream_totals_of(session->held_out_stream)->tokens;
    return ow_ceil_div(ow_stream_update_count(session->stream), OW_MIN(OW_MAX(affordable, 1), MOST_MEASUREMENTS));
}

ow_status ow_evaluate(ow_session *session, ow_error *error) {
    OW_TRY(ow_session_read_data(session, error));
    OW_TRY(ow_session_stream(session, error));
    OW_TRY(ow_session_plan(session, ow_stream_bounds(session->stream), error));
    ow_announce_session(session);
    OW_TRY(ow_session_start(session, error));
    double mean;
    OW_TRY(ow_mean_loss(session, session->stream, &mean, error));
    const long long targets = ow_stream_totals_of(session->stream)->target_tokens;
    if (!isfinite(mean))
        return ow_fail(error, "the loss is not finite; check the files of the model and the adapter");
    if (session->options->json)
        ow_outputf(session->report, "{\"loss\": %.9g, \"target_tokens\": %lld}\n", mean, targets);
    else if (session->studio)
        ow_outputf(session->report, "loss %.4f, over %lld patches\n", mean, targets);
    else
        ow_outputf(session->report, "loss %.4f, perplexity %.4g, over %lld target tokens\n", mean, exp(mean), targets);
    return OW_OK;
}
