// Runs a schedule over an update's packs. An update is forward and backward for each group of them, and then the step.
// Each function waits for the device before it returns. Until the step begins, no weight has changed, so an update can
// be dropped at any point.
#pragma once

#include "distributed/cluster.h"
#include "engine/routing.h"

typedef struct {
    const ow_pack *packs; // must last until the update has ended
    int32_t pack_count;
    uint64_t dropout_key;
    const char *task; // not NULL: report progress under this name
    bool no_dropout;
    bool f32_products; // the layers' weights are not rounded; only forward, and if the job `measures_in_f32`
    const float *inputs[OW_MAX_INPUTS]; // the graph's: dense rows, pack after pack; they last as long
    int32_t record_length; // in decoding: all the tokens that are known, of which the pack may hold only the first
    int32_t earlier_packs, later_packs; // of a group: the update's others
    bool is_sample;                     // the training adapter is left out
} ow_batch;

// The optimizer's settings for one update; gradients are multiplied by gradient_scale first.
typedef struct {
    double gradient_scale, rate, decay, beta1, beta2, epsilon;
    int64_t number;   // from 1
    double averaging; // the share of the way that an average moves to its weight
} ow_step;

typedef struct {
    const ow_layout *layout;
    const ow_callbacks *report;
    ow_store *store;
    ow_home *homes;         // for each value
    char **leased;          // for each streamed value: where it lies while it is leased
    ow_range *ranges;       // of the two current leases
    ow_tiles tiles;         // of the batch
    ow_tiles earlier_tiles; // of the batch before, which the device may use until `earlier_done`
    ow_event earlier_done;
    ow_event inputs_sent;  // of the feed's latest pack
    float *draws, *tokens; // the host's copies of the graph's
    bool samples_loops;    // it only counts a dry device's work, so a few of a loop's experts may stand for all
    bool defers_squares;   // the gradient's norm is taken after backward, all at once
    ow_routing_tables routing;
    ow_event *stage_ends;
    int32_t stages_enqueued, stages_done;
    ow_batch batch;
    ow_step step;
    struct {
        ow_id value;
        uint64_t offset;
    } parts[OW_MAX_OPERANDS]; // which bytes of which value each operand of the latest operation is, for verify.h
} ow_engine;

// Verifies the layout, claims all the memory that the run will use, and loads the weights that are not streamed from
// their own files. The layout must outlast the engine.
ow_status ow_engine_open(const ow_layout *layout, const char *scratch_folder, const ow_callbacks *report,
                         ow_engine **engine, ow_error *error);
void ow_engine_close(ow_engine *engine);

// Moves the first packs of `rest`, as many as travel together, to `group`. False if there are none.
bool ow_engine_next_group(const ow_engine *engine, ow_batch *rest, ow_batch *group);
// Fills `outputs` with the graph's outputs, a row for each target, pack after pack.
ow_status ow_engine_forward(ow_engine *engine, const ow_batch *batch, float *outputs, ow_error *error);

// What happens between a group's forward and backward. The arrays begin anew for each group.
typedef struct {
    float *outputs, *reference_outputs; // the second is NULL without a reference model
    const float *d_outputs;             // the loss's derivative by the outputs
    // Turns the first two into the third. It is called for each group in order, on another thread, and may be NULL.
    void (*score)(void *context);
    void *context;
} ow_scoring;

// Takes each group forward and, if there is a `step`, backward, without waiting in between: so the weights of each pass
// arrive during the one before. *norm is then the gradient's, unscaled. Weights that step early use `step`.
ow_status ow_engine_run(ow_engine *engine, const ow_batch *batch, const ow_scoring *scoring, const ow_step *step,
                        double *norm, ow_error *error);
// Between backward and the step, where no weight steps early: replaces every gradient by its sum over the ranks, and
// gives that sum's norm. A rank that is `idle` has run neither pass, and adds nothing.
ow_status ow_engine_sum_gradients(ow_engine *engine, ow_cluster *cluster, bool idle, double *norm, ow_error *error);
// Steps the other weights, and makes the early steps current. It cannot be interrupted.
ow_status ow_engine_step(ow_engine *engine, const ow_step *step, ow_error *error);

// A token to be drawn from a target's logits: see OW_OP_SAMPLE.
typedef struct {
    int32_t target; // counted in the batch
    double temperature, top_p, uniform;
    int32_t token; // the result
} ow_draw;

// Adds the batch's rows to the cache, and makes the draws. Those of one target are adjacent, share their temperature
// and top-p, and are no more than the job allows.
ow_status ow_engine_decode(ow_engine *engine, const ow_batch *batch, ow_draw *draws, int32_t count, ow_error *error);

// Points *values at up to OW_STORE_PIECE bytes of an f32 weight, from element `first` on, until the next call.
ow_status ow_engine_read(ow_engine *engine, ow_id weight, uint64_t first, const float **values, size_t *count,
                         ow_error *error);
// Overwrites such a piece of an f32 weight or state. `first` and `count` are as ow_engine_read has them.
ow_status ow_engine_write(ow_engine *engine, ow_id value, uint64_t first, const float *values, size_t count,
                          ow_error *error);

// Room for one such piece. What ow_engine_write is given passes through it anyway, and ow_engine_read overwrites it.
static inline float *ow_engine_piece(ow_engine *engine) {
    return (float *)engine->store->piece;
}

// Replaces the callbacks that get its progress and can stop it. They must last until they are replaced again.
static inline void ow_engine_report_to(ow_engine *engine, const ow_callbacks *report) {
    engine->report = report;
}

// Totals since the engine was opened.
typedef struct {
    uint64_t bytes_in, bytes_out; // weights and optimizer state
    double stall_seconds;
} ow_traffic;

ow_traffic ow_engine_traffic(const ow_engine *engine);
