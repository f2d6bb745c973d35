// What a run minimises. An objective never runs the model forward itself. It prepares an update, and then turns the
// outputs of the update's packs into loss and gradient, a run of packs at a time.
#pragma once

#include "session/data.h"
#include "session/pretrained.h"
#include "session/session.h"

// An update's records, or a batch of an evaluation, on their way through the model.
typedef struct {
    int64_t number; // of the update, from 1; 0 in an evaluation
    ow_update update;
    ow_batch batch;        // what is run: at first the update's packs, which the task or the objective may replace
    const float *labels;   // from a task whose outputs are vectors: for each target, the right one and then its weight
    const float *emphases; // NULL, or for each such target a factor on its loss, which the divisor leaves out
} ow_minibatch;

// Some consecutive packs of a minibatch, after the forward pass. The arrays begin at their first target.
typedef struct {
    int64_t first_target, target_count;
    bool is_last;
    const float *outputs, *reference_outputs; // the second is NULL without a reference
    float *d_outputs;                         // to be filled with the derivatives of the loss's sum
} ow_pack_run;

// Sums over an update, whatever its packs. The loss is sum / divisor, and that one division is left to the step.
// Ranks add all of it up as an array of doubles.
typedef struct {
    double sum, divisor;
    double tallies[8]; // the objective's own, for its figures
} ow_loss;

// The figures of a reward's named parts, as "reward/format". With GRPO's own they fill an ow_metrics.
#define OW_REWARD_PART_PREFIX "reward/"
enum { OW_MOST_REWARD_PARTS = 6, OW_FIGURE_NAME_BYTES = 48 };

typedef struct ow_objective ow_objective;

typedef struct {
    const char *name;
    ow_record_use data;

    // Before any forward pass: adds the minibatch's divisor to `loss`. It may replace the packs, or leave none, and
    // then it corrects the update's counts. With --reuse it is called again for each further step.
    ow_status (*prepare)(ow_objective *self, ow_minibatch *minibatch, ow_loss *loss, ow_error *error);
    // For each run, in order. It has all the targets of each record that it touches. No result depends on where the
    // runs are cut. It is called on a thread of the device's, while the caller's is in the engine.
    void (*score)(ow_objective *self, const ow_minibatch *minibatch, const ow_pack_run *run, ow_loss *loss);

    // Any of the rest may be NULL.
    // Changes the forward graph, before it has an adapter.
    void (*rewrite)(ow_graph *graph, const ow_options *options);
    // Before the plan: adds to the session's job and needs, and may set `state`.
    ow_status (*reserve)(ow_objective *self, ow_error *error);
    void (*release)(void *state);
    void (*figures)(const ow_objective *self, const ow_loss *loss, ow_metrics *metrics);
    const char *last_step_figure; // with --reuse, this figure is the last step's, and all others are the first's
    // Prints the result of `eval`, which refuses an objective without this.
    void (*print)(const ow_objective *self, double loss, const ow_metrics *metrics);
    // False if the update had nothing to teach, whatever its gradient's norm; and what to tell a run of only such.
    bool (*teaches)(const ow_metrics *metrics);
    const char *taught_nothing;
    // A JSONL file in the output folder, and its lines for the latest update.
    const char *log_file;
    void (*log)(ow_objective *self, int64_t step, ow_text *lines);
    // Of what it takes from the model beside its config and weights, which a resumed run must have too.
    ow_status (*hash)(ow_objective *self, uint64_t *hash, ow_error *error);
} ow_objective_type;

struct ow_objective {
    const ow_objective_type *type;
    ow_session *session;
    const ow_pretrained *pretrained;
    const ow_data *data;
    void *state;
    bool reward_failed; // which is before its update has changed any weight
};

// The one that --objective names.
const ow_objective_type *ow_chosen_objective(const ow_options *options);
// Puts an update's sums into its metrics.
void ow_loss_figures(const ow_objective *objective, const ow_loss *loss, ow_metrics *metrics);
void ow_add_figure(ow_metrics *metrics, const char *name, double value);
// NaN if it has none of that name.
double ow_figure_of(const ow_metrics *metrics, const char *name);
