#include "train/session.h"

// The mean loss of the update's targets.
static ow_status cross_entropy(ow_session *session, ow_update *update, ow_batch batch, int64_t number, ow_loss *loss,
                               ow_error *error) {
    double sum;
    (void)number;
    OW_TRY(ow_session_score(session, &batch, &sum, error));
    for (int64_t target = 0; target < update->target_tokens; target++)
        session->factors[target] = -1;
    loss->sum += sum;
    loss->divisor += (double)update->target_tokens;
    return OW_OK;
}

const ow_objective ow_cross_entropy = {.score = cross_entropy};

void ow_loss_figures(const ow_session *session, const ow_loss *loss, ow_metrics *metrics) {
    (void)session;
    metrics->loss = loss->sum * (1 / loss->divisor);
}

const ow_objective *ow_objective_of(const ow_session *session) {
    return session->studio ? &ow_flow_matching : &ow_cross_entropy;
}
