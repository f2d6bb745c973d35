// A model on a device, under a plan that fits the cap. Call the functions in the order below, and ow_session_close
// whatever they return.
#pragma once

#include "distributed/cluster.h"
#include "engine/engine.h"
#include "engine/plan.h"
#include "model/adapter/adapter.h"
#include "options/options.h"

// What the cap must hold beside the layout. Whoever needs memory adds it here before the plan.
typedef struct {
    uint64_t reserved; // claimed only after planning, and held beside the engine
    uint64_t wished;   // more of that, which only saves time: the plan leaves room for it where that costs little
    uint64_t reserved_on_card;
    // The process's peak while the engine is not open, as when an encoder runs: under the tightest cap, and under none.
    uint64_t minimum_elsewhere, most_elsewhere;
    uint64_t elsewhere_on_card; // the minimum of a GPU's memory at such a time
    uint64_t for_reading;       // the minimum under which the data is read
    const char *advice;         // the options that make the run smaller, or NULL
} ow_memory_needs;

typedef struct {
    const ow_options *options;
    const ow_callbacks *report;
    ow_cluster *cluster; // the ranks that share the run; it is mostly alone
    ow_model *model;
    int threads;
    uint64_t cap;      // on the process's peak resident memory
    ow_device *device; // NULL if the command does not run the model

    ow_precision precision;
    ow_attention attention;
    const char *attention_reason;

    ow_job job;
    ow_memory_needs needs;
    ow_budget budget;
    uint64_t overhead; // the memory that the process takes beside its layout
    ow_layout layout;

    ow_weights quantized;
    struct ow_ngram_feed *ngram_feed;
    ow_engine *engine;
    bool weights_are_mixed;                         // with their averages, by a failure: they are of no more use
    float *outputs, *d_outputs, *reference_outputs; // host copies of the graph's; the last is NULL without a reference
} ow_session;

// Set the first four fields, and zero the rest. This settles the threads, the cap and the device, and the model need
// not be open yet. Once it is, ow_choose_arithmetic comes next.
ow_status ow_session_open(ow_session *session, ow_error *error);
// Says what is to be run. The bounds are zeros if the session only decodes. The job may be added to until the plan.
void ow_session_set_job(ow_session *session, const ow_pack_bounds *bounds);
// Refuses a cap that is too low, naming one that is not.
ow_status ow_session_plan(ow_session *session, ow_error *error);
// Claims the memory, and loads the weights.
ow_status ow_session_start(ow_session *session, ow_error *error);
void ow_session_close(ow_session *session);

// The most tokens in a sequence: --max-length, or else the model's limit, which is too large to size a buffer by.
int32_t ow_session_max_length(const ow_session *session);
// A shallow copy of its options, with each default and `auto` replaced by what it came to.
ow_options ow_settled_options(const ow_session *session);
// Appends a few lines on the model, the arithmetic and the schedule of a planned session.
void ow_describe_session(const ow_session *session, const ow_adapter *adapter, ow_text *text);
// Sends those lines as messages.
void ow_announce_session(const ow_session *session, const ow_adapter *adapter);
