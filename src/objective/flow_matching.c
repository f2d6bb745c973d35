// Flow matching: the transformer predicts each noisy patch's velocity, which diffusion/noise.c gives as its label. The
// loss is the weighted mean square error over all of an update's latent elements.
#include "objective/objective.h"

static int64_t channels_of(const ow_objective *self) {
    const ow_graph *graph = &self->session->model->graph;
    return graph->values[graph->outputs].cols;
}

static ow_status prepare(ow_objective *self, ow_minibatch *minibatch, ow_loss *loss, ow_error *error) {
    const int64_t channels = channels_of(self);
    (void)error;
    for (int64_t patch = 0; patch < minibatch->update.target_tokens; patch++)
        loss->divisor += (double)minibatch->labels[patch * (channels + 1) + channels] * (double)channels;
    return OW_OK;
}

static void score(ow_objective *self, const ow_minibatch *minibatch, const ow_pack_run *run, ow_loss *loss) {
    const int64_t channels = channels_of(self);
    for (int64_t patch = 0; patch < run->target_count; patch++) {
        const int64_t target = run->first_target + patch;
        const float *velocity = minibatch->labels + target * (channels + 1),
                    weight = velocity[channels] * (minibatch->emphases ? minibatch->emphases[target] : 1);
        for (int64_t c = 0; c < channels; c++) {
            const float miss = run->outputs[patch * channels + c] - velocity[c];
            run->d_outputs[patch * channels + c] = 2 * weight * miss;
            loss->sum += (double)weight * miss * miss;
        }
    }
}

static void print(const ow_objective *self, double loss, const ow_metrics *metrics) {
    ow_outputf(self->session->report, "loss %.4f, over %lld patches\n", loss, (long long)metrics->target_tokens);
}

const ow_objective_type ow_flow_matching = {"flow matching", OW_EXAMPLES, .prepare = prepare, .score = score,
                                            .print = print};
