// A schedule: the stages that an update runs, and where each value lives. It follows from a job and a few choices.
//
// A stage is a run of nodes whose weights are in memory together. The engine runs it as steps: for each slice of its
// matrix, for each span of a group's rows (tiles.h), each node. So a weight is read once for each stage that uses it,
// however many packs the group has. A stage is either all of a block's forward or backward, or one operation; nothing
// else tells the two schedules apart. An expert loop is a stage of its own in both, and its slices are runs of
// consecutive experts, of which only those are read that the update's rows chose, or are all but sure to.
//
// Where a span is less than a pack, a block's stages of one operation form a sweep: they all run on one span before the
// next. That reads their weights again for each span, and spares holding or spilling a whole pack's activations.
#pragma once

#include "engine/tiles.h"
#include "graph/backward.h"
#include "graph/decode.h"
#include "store/store.h"

// Prompts that are continued together.
typedef struct {
    int64_t sequences, prompt_rows;
    int64_t passes; // the most that one takes: a pass for each new token
} ow_decoding_work;

// Completes each pack as the engine takes it, and gives it the graph's inputs: see vision/feed.c.
typedef struct {
    // Begins a group, and returns where its packs will be. They last until the next group but one begins.
    const ow_pack *(*begin_group)(void *context);
    // Points `inputs` at dense rows for this pack, which last until the next call.
    ow_status (*add_pack)(void *context, ow_phase phase, const ow_pack *given, const float **inputs, ow_error *error);
    void *context;
} ow_feed;

// Whether the operand is a table of which, if it streams, only the rows of a span's tokens are read.
static inline bool ow_gathers(const ow_graph *graph, const ow_node *node, int operand) {
    return node->kind == OW_OP_EMBED && operand == OW_EMBED_TABLE &&
           graph->values[node->operand[OW_EMBED_Y]].role != OW_PATCH_ROWS;
}

// What is to be run.
typedef struct {
    ow_device *device;
    const ow_graph *forward;
    ow_pack_bounds bounds;   // zeros if it only decodes
    ow_pack_bounds decoding; // zeros if it does not decode
    bool trains, adamw;
    bool full;            // the model's own weights are trained
    bool steps_early;     // no clipping: a streamed weight may step as soon as its gradient is final
    bool duplex;          // frozen weights that stream are written back too
    bool reference;       // the reference model runs too: see graph/reference.h
    bool averages;        // trainable weights have moving averages
    bool measures_in_f32; // decoding has `f32_products`, and a batch may ask for them
    ow_cache_size cache;
    int32_t draws;             // the most tokens that are drawn from one row of logits; 0 stands for 1
    int64_t decoding_passes;   // the most that a record takes, where an update samples its own
    ow_decoding_work answers;  // a usual batch of a test set; zeros if none is answered
    double answers_per_update; // how many such batches there are
    bool is_trial;             // of the planner's: see ow_graph
    const ow_feed *feed;       // NULL if batches bring their own inputs
} ow_job;

// Leases of one size alternate in a ring of two; those of many sizes need three to be sure of a gap.
enum { OW_OVERLAPPING_DEPTH = 3 };

// How memory is spent. No choice changes a result.
typedef struct {
    bool by_operation;   // a stage is one operation, not one block
    int32_t ring_depth;  // how many of its largest leases a ring holds; with 1, transfers and compute take turns.
                         // Past OW_OVERLAPPING_DEPTH only the ring of weights grows, for experts that are read ahead
    int32_t slice_kib;   // matrices stream in slices of about this size, and of one cell at least
    int32_t spilled;     // how many activations go to scratch, starting with those that wait longest
    int32_t kept_blocks; // how many of the last blocks are not recomputed
    int32_t resident_blocks; // spaced evenly among the streamed ones
    int32_t resident_ends;   // 1: the head is resident. 2: so is a frozen embedding table that is not the head
    int32_t resident_state;  // blocks whose adapter, optimizer state and cache are resident; one more for the ends
    uint64_t host_bytes;     // for a device with memory of its own: what streams is pinned, as far as this goes
    int32_t group_packs, span_tiles; // 0 for all
    int32_t cache_halvings;          // each doubles the groups in which records are decoded, and halves their KV cache
} ow_choices;

typedef struct {
    enum { OW_NOWHERE, OW_IN_MEMORY, OW_IN_SOURCE, OW_IN_SCRATCH, OW_IN_PINNED } where;
    uint64_t offset;      // in the store's memory, pinned memory or scratch file
    uint64_t next_offset; // of the next generation, for a tensor that steps early; else equal to `offset`
    int64_t stride;
    bool one_span;      // an activation that holds one span's rows, not the group's
    bool crosses_spans; // a span uses other spans' rows of it, so it is resident
    int32_t first_node, last_node, first_stage, last_stage;
} ow_place;

// A streamed value that a stage touches.
typedef struct {
    ow_id value;
    bool per_span;    // leased for each span from the ring of rows, not once from the ring of weights
    bool gathered;    // a table, of which only the span's tokens are read
    bool by_position; // or its positions
    bool sliced;      // each lease is of another part of it, or another expert's
    bool read;        // it holds something when the stage begins
    bool changed;     // the stage writes to it
    bool needed;      // it is read again after the stage
    bool sums;        // a gradient that the stage adds to, over all its runs in an update
    bool at_end;      // a step changes it, and so only the stage's last run does
} ow_use;

typedef struct {
    int32_t first_node, end_node;
    int32_t first_use, end_use;
    int32_t first_of_sweep, end_of_sweep; // stages
    bool swept;                           // it runs once for each span
    int32_t total_rows, slice_rows;       // of its sliced operands; 0 if each node runs whole
    int32_t experts, slice_experts;       // of an expert loop, and the most in one of its slices
    ow_id order;                          // that its rows come in; 0 if it has none, and steps weights
    int32_t routing;                      // which of the layout's orders that is
    bool sorts;                           // it is the first to use that order
    bool every_expert;                    // gradients and steps are due for the experts that no row chose too
} ow_stage;

// A pass's expert loops have most of its bytes and much less of its arithmetic, and the rest of a block hides no more
// of their transfers than the ring holds. This counts the loops that move more, and what they move beyond that.
typedef struct {
    double work; // see ow_cost_work
    double bytes, disk_bytes;
} ow_loops_cost;

// For an update as large as the job's bounds.
typedef struct {
    double flops, attention_flops; // the second is a part of the first
    double packed_elements;        // that a CPU's products lay out anew: weights for each span, and rows for each slice
    uint64_t bytes_in, bytes_out;  // weights and optimizer state
    uint64_t spill_in, spill_out;  // activations
    uint64_t step_bytes;   // the part of bytes_in and bytes_out that no compute hides: the step's and decoding's
    uint64_t pinned_bytes; // the part of all four that passes no disk
    uint64_t disk_writes;
    ow_loops_cost loops[OW_STEP]; // forward and backward
} ow_cost;

typedef struct {
    ow_job job;
    ow_choices choices;
    ow_graph graph; // the job's, with the phases that are derived
    ow_cuts cuts, decoding_cuts;
    ow_cache_size cache; // for one of `decoding_groups`
    int32_t decoding_groups;
    ow_place *places;
    ow_stage *stages;
    ow_use *uses;
    int32_t stage_count, use_count, most_ranges; // the last is in one lease
    int32_t phase_starts[OW_PHASE_COUNT + 1];    // each phase's first stage, and the end of the last
    int32_t spillable, spillable_between_passes; // what `spilled` can be, and how many wait from forward to backward
    int32_t routings, most_experts;              // how many orders there are, and the most experts in one
    size_t most_choices;                         // in one order, over a group
    size_t activation_bytes, workspace_offset, packs_offset;
    ow_store_sizes sizes;
    ow_cost cost;
    ow_cost sampling_cost;  // its part in which it samples its records
    ow_cost answering_cost; // of the job's `answers`
    ow_cost decoding_cost;  // of a pass with a row for each of the cache's sequences
} ow_layout;

// The job's forward graph, with every phase that the job runs. `backward` may be NULL.
void ow_job_graph(const ow_job *job, const ow_backward_options *backward, ow_graph *graph);
ow_cuts ow_job_cuts(const ow_job *job, const ow_choices *choices);

ow_status ow_layout_make(const ow_job *job, const ow_choices *choices, ow_layout *layout, ow_error *error);
void ow_layout_free(ow_layout *layout);

static inline uint64_t ow_moved_bytes(const ow_cost *cost) {
    return cost->bytes_in + cost->bytes_out + cost->spill_in + cost->spill_out;
}

// Its arithmetic, and that which would take as long as fetching and laying out the products' operands does.
double ow_cost_work(const ow_cost *cost);
// Of an update of another size than the job's bounds (see ow_cuts_for), from forward to the `last` phase.
ow_cost ow_update_cost(const ow_layout *layout, const ow_pack_bounds *size, ow_phase last);
// In as many groups as the layout's cache makes it.
ow_cost ow_decoding_cost(const ow_layout *layout, ow_decoding_work work);
// How many groups its decoding may be split into.
int32_t ow_most_decoding_groups(const ow_job *job);

// What running it takes of the memory that the device computes in, which the planner has to keep within its budget.
size_t ow_layout_footprint(const ow_layout *layout);
// What it takes of the host's memory. On the CPU the two are the same.
size_t ow_layout_host_bytes(const ow_layout *layout);

// True for a weight that is used as its file has it, so that it can be read straight into place.
bool ow_used_as_stored(const ow_value *value);

// Of the packs that a node runs on.
static inline const ow_cuts *ow_cuts_at(const ow_layout *layout, int32_t node) {
    return layout->graph.nodes[node].phase == OW_DECODE ? &layout->decoding_cuts : &layout->cuts;
}

// The most that a value of decoding with a row for each target holds.
static inline size_t ow_decoding_floats(const ow_layout *layout, ow_id id) {
    return (size_t)layout->job.decoding.targets * (size_t)ow_cols_of(&layout->graph, id);
}

// The most times that a stage runs in an update.
int64_t ow_run_count(const ow_layout *layout, const ow_stage *stage);
// Whether a node runs once on a whole span, and not on each of its tiles.
bool ow_takes_span(const ow_layout *layout, const ow_node *node);

// The same rows, with the most that one slice of an expert loop may get of them.
static inline ow_row_counts ow_rows_in_slice(const ow_layout *layout, const ow_stage *stage, ow_row_counts rows) {
    rows.of_expert *= OW_MIN(stage->slice_experts, layout->graph.values[stage->order].cols);
    return rows;
}

// In an expert loop, the most.
static inline int32_t ow_slice_count(const ow_stage *stage) {
    if (stage->experts > 0)
        return (stage->experts + stage->slice_experts - 1) / stage->slice_experts;
    return stage->total_rows > 0 ? (stage->total_rows + stage->slice_rows - 1) / stage->slice_rows : 1;
}

// One of the leases that a stage takes on a use: the index-th of `count` in one of its runs.
typedef struct {
    int32_t index, count;
    bool first_run, last_run; // in the update
} ow_turn;

// Whether it is read before, and written back after.
static inline bool ow_use_reads(const ow_use *use, ow_turn turn) {
    return use->read || (use->sums && !turn.first_run) || (!use->sliced && use->changed && turn.index > 0);
}

static inline bool ow_use_writes(const ow_use *use, ow_turn turn) {
    return use->changed && (turn.last_run || !use->at_end) &&
           (use->needed || (use->sums && !turn.last_run) || (!use->sliced && turn.index + 1 < turn.count));
}

// A node's operation, with shapes and strides but no addresses, on so many rows and keys, and on the slice of the stage
// that starts at `first_row`.
ow_op ow_layout_op(const ow_layout *layout, const ow_stage *stage, const ow_node *node, ow_row_counts rows,
                   int64_t keys, int32_t first_row);

// For a layer of a job that `measures_in_f32`. Its activations keep their dtypes.
static inline void ow_use_f32_products(ow_op *op) {
    op->attributes.precision = OW_PRECISION_F32;
    op->attributes.bf16_adapter = false;
}
