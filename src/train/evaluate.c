// The mean loss of a data set's targets.
#include "train/commands.h"

#include <math.h>

ow_status ow_evaluate(ow_session *session, ow_error *error) {
    OW_TRY(ow_session_read_data(session, error));
    OW_TRY(ow_session_stream(session, error));
    OW_TRY(ow_session_plan(session, ow_stream_bounds(session->stream), error));
    ow_announce_session(session);
    OW_TRY(ow_session_start(session, error));
    const int64_t batches = ow_stream_update_count(session->stream);
    double total = 0;
    for (int64_t index = 0; index < batches; index++) {
        ow_update batch;
        double loss;
        OW_TRY(ow_stream_get(session->stream, index, &batch, error));
        OW_TRY(ow_session_score(session, &(ow_batch){batch.packs, batch.pack_count}, &loss, error));
        total += loss;
        ow_progress(session->report, "evaluating", (uint64_t)index + 1, (uint64_t)batches);
    }
    const long long targets = ow_stream_totals_of(session->stream)->target_tokens;
    const double mean = total / (double)targets;
    if (!isfinite(mean))
        return ow_fail(error, "the loss is not finite; check the files of the model and the adapter");
    if (session->options->json)
        ow_outputf(session->report, "{\"loss\": %.9g, \"target_tokens\": %lld}\n", mean, targets);
    else
        ow_outputf(session->report, "loss %.4f, perplexity %.4g, over %lld target tokens\n", mean, exp(mean), targets);
    return OW_OK;
}
