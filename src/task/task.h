// A task is what a kind of model is trained to do: continue text, or make images. It knows how its records are read and
// reach the graph, what memory that takes, and how the model is sampled. Each is a folder here and a row in task.c.
//
// A command opens a task, calls those of the functions below that it needs in their order, and ow_task_end whatever
// they return. Only train/ and command/ see a whole task; the folders below get the parts that they use.
#pragma once

#include "objective/test_set.h"
#include "output/checkpoint/identity.h"
#include "report/run_log.h"

typedef struct ow_task ow_task;

typedef struct {
    bool (*suits)(const ow_model *model); // NULL for the last in the table
    unsigned media;                       // OW_TEXT and the like
    const char *record_name;              // "image"
    const ow_objective_type *objective;   // NULL for the one that --objective names
    ow_result_kind result;

    // Once the model's config is read: sets its own defaults, refuses what it cannot do, and may change the graph.
    // *nested is as ow_choose_arithmetic takes it.
    ow_status (*open)(ow_task *task, bool *nested, ow_error *error);
    // Sets the data's `dataset`, and `held_out` for --eval-data.
    ow_status (*read_data)(ow_task *task, ow_error *error);
    // For a plan without data. It says what it assumes.
    ow_pack_bounds (*assume_bounds)(const ow_task *task);
    // Before the plan. Sets `samples`, unless the run takes none.
    ow_status (*open_samples)(ow_task *task, ow_error *error);
    // The commands of these names. The first is called once the data is read.
    ow_status (*inspect)(ow_task *task, ow_error *error);
    ow_status (*generate)(ow_task *task, ow_error *error);

    // Any of the rest may be NULL.
    // Before the plan: adds to the session's job and needs.
    ow_status (*reserve)(ow_task *task, ow_error *error);
    // The same, once the objective and the test set have added theirs.
    ow_status (*complete_job)(ow_task *task, ow_error *error);
    // Once the run is known to fit: runs frozen encoders on what the feature cache lacks. It keeps so many bytes there.
    ow_status (*encode)(ow_task *task, ow_error *error);
    uint64_t (*cached_bytes)(const ow_task *task);
    // Before training, with the data read and the weights bound.
    ow_status (*check_weights)(const ow_task *task, ow_error *error);
    // Claims what was reserved.
    ow_status (*start)(ow_task *task, ow_error *error);
    // Before the objective prepares a minibatch: gives it what the graph takes beside tokens, such as images' features.
    ow_status (*collate)(ow_task *task, ow_minibatch *minibatch, ow_error *error);
    void (*hash)(const ow_task *task, ow_run_hashes *hashes);
    void (*release)(void *state);
} ow_task_type;

// Its parts point at each other, so it must not move.
struct ow_task {
    ow_session session;
    const ow_task_type *type;
    void *state;
    ow_options *options; // its own copy, with the defaults that depend on the model
    const ow_callbacks *report;
    ow_cluster cluster;
    ow_pretrained pretrained;
    ow_data data;
    ow_objective objective;
    ow_test_set scored; // the held-out records; it has a scorer only in a run that scores them
    ow_result result;
    ow_samples *samples;
    ow_run_log *log;           // NULL but in `train` and `plan`
    uint64_t earlier_failures; // ow_failed_allocations when it was opened
};

// Completes a copy of the options, finds the model, and reads its config. Commands that run the model also get a
// device, and they and `export` the adapter.
ow_status ow_task_open(ow_task *task, const ow_options *given, const ow_callbacks *report, ow_error *error);
// Also forms the updates, if the command runs the model.
ow_status ow_task_read_data(ow_task *task, ow_error *error);
ow_status ow_task_open_log(ow_task *task, ow_error *error);
// For updates within the bounds; with NULL, for those of its data, if it has any. Refuses a cap that is too low. Then
// it downloads the weights and runs the encoders, if the command needs them.
ow_status ow_task_plan(ow_task *task, const ow_pack_bounds *bounds, ow_error *error);
ow_status ow_task_start(ow_task *task, ow_error *error);
// Plans, says how, and starts.
ow_status ow_task_launch(ow_task *task, ow_error *error);
// Opens the model again without its adapter's weights, to be planned and started anew. The data, the tokenizer and the
// templates stay as they were.
ow_status ow_task_drop_adapter(ow_task *task, ow_error *error);
// Closes it, and turns this rank's outcome into the one to return: see ow_cluster_close.
ow_status ow_task_end(ow_task *task, ow_status status, ow_error *error);
