// Decides where each value lives, and at which offset.
#include "engine/stages.h"

#include "base/numbers.h"
#include "graph/images.h"
#include "graph/liveness.h"
#include "graph/rewrite.h"

#include <stdlib.h>

enum { CACHE_LINE = 64, GPU_CACHE_LINE = 128 };

static size_t line_bytes(const ow_layout *layout) {
    return ow_has_own_memory(layout->job.device) ? GPU_CACHE_LINE : CACHE_LINE;
}

bool ow_used_as_stored(const ow_value *value) {
    return value->role == OW_WEIGHT && value->name && !value->trainable && !value->adapter;
}

static bool among_evenly_spaced(int32_t block, int32_t chosen, int32_t count) {
    return (int64_t)block * chosen / count > (int64_t)(block - 1) * chosen / count;
}

bool ow_stays_resident(const ow_job *job, const ow_choices *choices, const ow_value *value) {
    const int32_t count = job->forward->block_count;
    const bool end = value->block < 1 || value->block > count;
    if (value->role == OW_RESULT || value->source.values)
        return true;
    if (!job->full && !ow_used_as_stored(value))
        return end ? choices->resident_state > count
                   : among_evenly_spaced(value->block, OW_MIN(choices->resident_state, count), count);
    if (end)
        return choices->resident_ends > (value->lookup_only && !value->trainable ? 1 : 0);
    return among_evenly_spaced(value->block, choices->resident_blocks, count);
}

// ---- Weights, gradients and state ----

static uint64_t claim(uint64_t *end, uint64_t bytes, size_t alignment) {
    uint64_t offset = ow_round_up(*end, alignment);
    *end = offset + ow_round_up(bytes, alignment);
    return offset;
}

static bool fits_pinned(const ow_layout *layout, uint64_t bytes) {
    const uint64_t taken =
        ow_has_own_memory(layout->job.device) ? ow_layout_host_bytes(layout) : layout->sizes.pinned_bytes;
    return bytes > 0 && taken + bytes <= layout->choices.host_bytes;
}

static uint64_t *end_of_tier(ow_layout *layout, const ow_place *place) {
    return place->where == OW_IN_PINNED ? &layout->sizes.pinned_bytes : &layout->sizes.scratch_bytes;
}

// An early step must not touch the current tensors, since the update may yet turn out not to be finite. Generations
// swap after every update, so only what every update writes may have two.
static bool has_second_generation(const ow_layout *layout, ow_id id) {
    const ow_value *value = &layout->graph.values[id];
    return layout->job.steps_early && (value->stepped || value->role == OW_STATE);
}

static void place_streamed(ow_layout *layout, ow_id id) {
    const ow_value *value = &layout->graph.values[id];
    ow_place *place = &layout->places[id];
    const bool never_written_back = value->role == OW_GRADIENT && place->first_stage == place->last_stage &&
                                    ow_run_count(layout, &layout->stages[place->first_stage]) == 1;
    const uint64_t bytes = never_written_back ? 0 : ow_round_up(ow_value_bytes(value), OW_PAGE);
    const uint64_t second = has_second_generation(layout, id) ? bytes : 0;
    const bool only_gathered = ow_used_as_stored(value) && value->lookup_only;
    if (fits_pinned(layout, bytes + second))
        place->where = OW_IN_PINNED;
    else
        place->where =
            only_gathered || (ow_used_as_stored(value) && !layout->job.duplex) ? OW_IN_SOURCE : OW_IN_SCRATCH;
    if (place->where != OW_IN_SOURCE) {
        place->offset = claim(end_of_tier(layout, place), bytes + second, OW_PAGE);
        place->next_offset = place->offset + second;
    }
}

// In the order of their claim on pinned memory: what would be written to the disk, read whole, and read in rows.
typedef enum { CHANGING, FROZEN, LOOKED_UP, TENSOR_CLASSES } tensor_class;

static void place_tensors(ow_layout *layout, tensor_class kind, uint64_t *memory_end) {
    for (ow_id id = 1; (size_t)id < layout->graph.value_count; id++) {
        const ow_value *value = &layout->graph.values[id];
        ow_place *place = &layout->places[id];
        const bool as_stored = ow_used_as_stored(value);
        if (place->where == OW_NOWHERE || ow_is_activation(value) ||
            kind != (!as_stored           ? CHANGING
                     : value->lookup_only ? LOOKED_UP
                                          : FROZEN))
            continue;
        place->stride = (int64_t)ow_row_bytes(value->dtype, value->cols);
        if (!ow_stays_resident(&layout->job, &layout->choices, value))
            place_streamed(layout, id);
        else if (as_stored)
            place->offset = claim(memory_end, ow_ring_room(ow_value_bytes(value)), OW_PAGE);
        else
            place->offset = claim(memory_end, ow_value_bytes(value), line_bytes(layout));
    }
}

// ---- Activations ----

// Rows start on a cache line. On a CPU, those that lie a multiple of 1 KiB apart would fight over the same cache sets.
static int64_t activation_stride(const ow_layout *layout, const ow_value *value) {
    size_t bytes = ow_row_bytes(value->dtype, value->cols);
    if (value->shared || ow_is_stack(value) || bytes < line_bytes(layout))
        return (int64_t)bytes;
    bytes = ow_round_up(bytes, line_bytes(layout));
    return (int64_t)(bytes % OW_KIB == 0 && !ow_has_own_memory(layout->job.device) ? bytes + CACHE_LINE : bytes);
}

typedef struct {
    ow_id value;
    int32_t last_use, longest_wait; // in nodes
    bool between_passes;
    int64_t priority;
} candidate;

static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->between_passes != b->between_passes)
        return a->between_passes ? -1 : 1;
    return a->priority != b->priority ? (a->priority > b->priority ? -1 : 1) : a->value - b->value;
}

// No other stage or slice reads it.
static bool is_within_stage(const ow_layout *layout, ow_id id) {
    const ow_place *place = &layout->places[id];
    return layout->graph.values[id].role == OW_EXPERT_ROWS ||
           (place->first_stage == place->last_stage && ow_slice_count(&layout->stages[place->first_stage]) == 1);
}

static bool may_spill(const ow_layout *layout, ow_id id) {
    const ow_graph *graph = &layout->graph;
    const ow_place *place = &layout->places[id];
    if (!ow_is_activation(&graph->values[id]) || graph->values[id].shared || place->where == OW_NOWHERE)
        return false;
    const ow_node *first = &graph->nodes[place->first_node], *last = &graph->nodes[place->last_node];
    bool kept = first->phase != last->phase && first->block == last->block && first->block >= 1 &&
                first->block <= graph->block_count;
    return !is_within_stage(layout, id) && !place->crosses_spans && !kept;
}

// Block inputs spill first, since each is written once and read once, long after. Then what is widest and waits
// longest.
static bool choose_spills(ow_layout *layout) {
    const ow_graph *graph = &layout->graph;
    candidate *candidates = ow_alloc(graph->value_count, sizeof *candidates);
    if (!candidates)
        return false;
    for (int32_t n = 0; (size_t)n < graph->node_count; n++) {
        for (const ow_id *id = graph->nodes[n].operand; id < graph->nodes[n].operand + OW_MAX_OPERANDS; id++) {
            candidate *known = &candidates[*id];
            if (known->value && n - known->last_use > known->longest_wait) {
                known->longest_wait = n - known->last_use;
                known->between_passes = graph->nodes[known->last_use].phase != graph->nodes[n].phase;
            }
            known->value = *id;
            known->last_use = n;
        }
    }
    for (ow_id id = 1; (size_t)id < graph->value_count; id++) {
        if (!may_spill(layout, id))
            continue;
        candidate next = candidates[id];
        next.priority = (int64_t)(next.longest_wait + 1) * (next.between_passes ? 1 : graph->values[id].cols);
        layout->spillable_between_passes += next.between_passes;
        candidates[layout->spillable++] = next;
    }
    qsort(candidates, (size_t)layout->spillable, sizeof *candidates, compare_candidates);
    for (int32_t i = 0; i < OW_MIN(layout->choices.spilled, layout->spillable); i++)
        layout->places[candidates[i].value].where = OW_IN_SCRATCH;
    ow_free(candidates);
    return true;
}

// In decoding a GPU launches sibling layers and their GLU together, unless an output has taken over an input's memory.
static int32_t last_of_launch(const ow_graph *graph, int32_t index) {
    const ow_node *node = &graph->nodes[index], *last = &graph->nodes[graph->node_count - 1];
    while (node < last && node->phase == OW_DECODE && ow_is_sibling_layer(node, node) &&
           (ow_is_sibling_layer(node + 1, node) || node[1].kind == OW_OP_GLU))
        node++;
    return (int32_t)(node - graph->nodes);
}

static ow_lifetime lifetime_of(const ow_layout *layout, ow_id id) {
    const ow_place *place = &layout->places[id];
    const ow_cuts *cuts = ow_cuts_at(layout, place->first_node);
    const ow_value *value = &layout->graph.values[id];
    const ow_stage *first = &layout->stages[place->first_stage], *last = &layout->stages[place->last_stage];
    const int64_t rows = ow_rows_of(value, place->one_span ? ow_rows_in_slice(layout, first, cuts->span) : cuts->group);
    const size_t spans = place->one_span ? 1 : (size_t)cuts->group_packs * (size_t)cuts->spans_per_pack;
    ow_lifetime life = {place->first_node, place->last_node, id,
                        ow_round_up((size_t)(rows * place->stride), line_bytes(layout))};
    if (place->where == OW_IN_SCRATCH) // each span's rows start on a page
        life.bytes = ow_round_up(life.bytes, OW_PAGE) + spans * OW_PAGE;
    // Later spans run a sweep's first nodes after earlier ones have run its last, as slices and experts do a stage's.
    // And write-backs wait for a stage's end.
    if (spans > 1) {
        life.first = layout->stages[first->first_of_sweep].first_node;
        life.last = layout->stages[last->end_of_sweep - 1].end_node - 1;
    } else if (!is_within_stage(layout, id)) {
        if (place->where == OW_IN_SCRATCH || ow_slice_count(first) > 1)
            life.first = first->first_node;
        if (place->where == OW_IN_SCRATCH || ow_slice_count(last) > 1)
            life.last = last->end_node - 1;
    }
    life.last = OW_MAX(life.last, last_of_launch(&layout->graph, place->last_node));
    if (value->shared)
        life = (ow_lifetime){0, (int32_t)layout->graph.node_count, id, life.bytes};
    return life;
}

// Lays out the spilled activations, all in pinned memory or all in scratch; or the others, after *memory_end.
static bool place_activations(ow_layout *layout, bool spilled, uint64_t *memory_end) {
    const ow_graph *graph = &layout->graph;
    ow_lifetime *lifetimes = ow_alloc(graph->value_count, sizeof *lifetimes);
    size_t count = 0;
    for (ow_id id = 1; lifetimes && (size_t)id < graph->value_count; id++)
        if (ow_is_activation(&graph->values[id]) &&
            layout->places[id].where == (spilled ? OW_IN_SCRATCH : OW_IN_MEMORY))
            lifetimes[count++] = lifetime_of(layout, id);
    uint64_t total = 0;
    const bool placed = lifetimes && ow_place_lifetimes(lifetimes, count, &total);
    const ow_place tier = {!spilled ? OW_IN_MEMORY : fits_pinned(layout, total) ? OW_IN_PINNED : OW_IN_SCRATCH};
    const uint64_t base = claim(spilled ? end_of_tier(layout, &tier) : memory_end, total, OW_PAGE);
    for (size_t i = 0; placed && i < count; i++) {
        ow_place *place = &layout->places[lifetimes[i].value];
        place->where = tier.where;
        place->offset = place->next_offset = base + lifetimes[i].offset;
    }
    ow_free(lifetimes);
    return placed;
}

// Spilled activations have the first claim on pinned memory.
bool ow_place_values(ow_layout *layout) {
    const ow_graph *graph = &layout->graph;
    for (ow_id id = 1; (size_t)id < graph->value_count; id++) {
        const ow_value *value = &graph->values[id];
        ow_place *place = &layout->places[id];
        if (place->where == OW_NOWHERE || !ow_is_activation(value))
            continue;
        place->stride = activation_stride(layout, value);
        const ow_stage *first = &layout->stages[place->first_stage];
        place->one_span = !value->shared && !place->crosses_spans &&
                          (is_within_stage(layout, id) || (first->swept && place->last_stage < first->end_of_sweep));
    }
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const int folded = ow_folded_operand(graph, node);
        const ow_id id = folded < 0 ? 0 : node->operand[folded];
        if (id)
            layout->places[id].stride = (int64_t)ow_row_bytes(graph->values[id].dtype, graph->values[id].cols);
    }
    uint64_t memory_end = 0;
    if (!choose_spills(layout) || !place_activations(layout, false, &memory_end) ||
        !place_activations(layout, true, &memory_end))
        return false;
    layout->activation_bytes = memory_end;
    for (tensor_class kind = CHANGING; kind < TENSOR_CLASSES; kind++)
        place_tensors(layout, kind, &memory_end);
    layout->workspace_offset = ow_round_up(memory_end, OW_PAGE);
    return true;
}
