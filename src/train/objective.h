// What a run minimises. An objective runs an update forward, and says how each score enters the loss.
#pragma once

#include "data/stream.h"
#include "engine/engine.h"

typedef struct ow_session ow_session;

// Sums over an update, whatever its packs. The loss is sum / divisor, and that one division is left to the step.
typedef struct {
    double sum, divisor;
} ow_loss;

typedef struct {
    // Adds to `loss`, and leaves the derivatives of its sum in the session's factors. `batch` has the update's packs,
    // which it may replace, and then it corrects the update's counts. `number` counts from 1; 0 is an evaluation.
    ow_status (*score)(ow_session *session, ow_update *update, ow_batch batch, int64_t number, ow_loss *loss,
                       ow_error *error);
} ow_objective;

extern const ow_objective ow_cross_entropy, ow_flow_matching;

const ow_objective *ow_objective_of(const ow_session *session);
// Puts an update's sums into its metrics.
void ow_loss_figures(const ow_session *session, const ow_loss *loss, ow_metrics *metrics);
