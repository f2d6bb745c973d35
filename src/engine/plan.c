// The search tries a few ways to cut an update: stages of blocks or of operations, groups of one pack to all, and spans
// of whole packs or of a few tiles. For each it starts from a schedule that just fits, and spends what is left on:
//   1. rings deep enough for transfers to overlap compute, and no spills inside a block;
//   2. slices and spans large enough for the disk and the products to be efficient;
//   3. resident adapters and optimizer state, whose step no compute hides;
//   4. resident block inputs, which spares the disk its writes;
//   5. kept activations, which saves a third of the arithmetic;
//   6. resident weights.
// Where reading the weights sets the pace, as in decoding or on a fast card, 6 is worth more than 4 and 5, so both
// orders are priced. So are wide slices before those two, and after; and, before 3, a ring deep enough to read many
// experts while their block's attention runs.
#include "engine/plan.h"

#include "base/numbers.h"

#include <math.h>

// Only their ratios matter, and only for choosing between two schedules that both fit.
static const ow_rates usual_cpu = {150e9, 1e9}, usual_card = {40e12, 2e9, 12e9};

enum {
    DISK_SLICE_KIB = 2 << 10,
    EXPERTS_SLICE_KIB = 128 << 10,
    LARGEST_SLICE_KIB = 512 << 10
}; // the first is the least that a disk reads at full speed, and the second has experts enough to keep a card busy
enum { DEEPEST_RING = 128 };

typedef struct {
    ow_choices choices;
    size_t bytes, ring_bytes;
    double price;
    int32_t spillable, spillable_between_passes;
} outcome;

typedef struct {
    const ow_job *job;
    const ow_budget *budget;
    ow_choices lean, ample; // the least and the most that the user's options allow
    ow_cuts cuts;           // with whole groups and spans of one tile
    ow_choices best;
    double best_price;
    outcome known[256]; // the latest that were tried
    size_t known_count;
    ow_status status;
    ow_error *error;
} search;

ow_offload ow_layout_offload(const ow_layout *layout) {
    if (layout->choices.resident_blocks == layout->graph.block_count && layout->choices.resident_ends > 0)
        return OW_OFFLOAD_NONE;
    return layout->job.full || layout->job.duplex ? OW_OFFLOAD_DUPLEX : OW_OFFLOAD_SIMPLEX;
}

static double transfer_seconds(double bytes, double disk_bytes, ow_rates rates) {
    return fmax(disk_bytes / rates.bytes_per_second,
                rates.bus_bytes_per_second > 0 ? bytes / rates.bus_bytes_per_second : 0);
}

double ow_cost_seconds(const ow_layout *layout, const ow_cost *cost, ow_rates rates) {
    const double moved = (double)ow_moved_bytes(cost), compute = ow_cost_work(cost) / rates.flops_per_second;
    const double transfer = transfer_seconds(moved, moved - (double)cost->pinned_bytes, rates);
    const double step = moved > 0 ? transfer * (double)cost->step_bytes / moved : 0;
    double for_experts = 0;
    for (const ow_loops_cost *loops = cost->loops; loops < cost->loops + OW_COUNT(cost->loops); loops++)
        for_experts +=
            fmax(transfer_seconds(loops->bytes, loops->disk_bytes, rates) - loops->work / rates.flops_per_second, 0);
    return layout->choices.ring_depth > 1 ? fmax(compute + for_experts, transfer - step) + step : compute + transfer;
}

double ow_cost_needed_rate(const ow_cost *cost, double flops_per_second) {
    double bytes_per_flop =
        (double)(ow_moved_bytes(cost) - OW_MAX(cost->step_bytes, cost->pinned_bytes)) / ow_cost_work(cost);
    for (const ow_loops_cost *loops = cost->loops; loops < cost->loops + OW_COUNT(cost->loops); loops++)
        bytes_per_flop = fmax(bytes_per_flop, loops->work > 0 ? loops->disk_bytes / loops->work : 0);
    return bytes_per_flop * flops_per_second;
}

// A transfer that hides behind compute is still not free: the disk may be slower than usual, and writes wear it.
static double price_of(const ow_layout *layout, const ow_cost *cost) {
    const ow_rates rates = ow_has_own_memory(layout->job.device) ? usual_card : usual_cpu;
    const double written = (double)cost->disk_writes;
    const double read = (double)ow_moved_bytes(cost) - (double)cost->pinned_bytes - written;
    return ow_cost_seconds(layout, cost, rates) + (0.1 * read + written) / rates.bytes_per_second;
}

double ow_layout_price(const ow_layout *layout) {
    return price_of(layout, &layout->cost) + layout->job.answers_per_update * price_of(layout, &layout->answering_cost);
}

static bool are_equal(const ow_choices *a, const ow_choices *b) {
    const size_t first = offsetof(ow_choices, ring_depth), end = offsetof(ow_choices, cache_halvings) + sizeof(int32_t);
    return a->by_operation == b->by_operation &&
           memcmp((const char *)a + first, (const char *)b + first, end - first) == 0;
}

static outcome try_choices(search *s, const ow_choices *choices) {
    ow_layout layout;
    for (size_t i = 0; i < OW_MIN(s->known_count, OW_COUNT(s->known)); i++)
        if (are_equal(&s->known[i].choices, choices))
            return s->known[i];
    if (s->status == OW_OK && s->budget->report)
        s->status = ow_check_stop(s->budget->report, s->error);
    ow_job trial = *s->job;
    trial.is_trial = true;
    if (s->status == OW_OK)
        s->status = ow_layout_make(&trial, choices, &layout, s->error);
    if (s->status != OW_OK)
        return (outcome){.bytes = SIZE_MAX};
    outcome result = {*choices,
                      ow_layout_footprint(&layout),
                      layout.sizes.weight_ring_bytes + layout.sizes.row_ring_bytes,
                      ow_layout_price(&layout),
                      layout.spillable,
                      layout.spillable_between_passes};
    ow_layout_free(&layout);
    return s->known[s->known_count++ % OW_COUNT(s->known)] = result;
}

static bool fits_budget(search *s, const ow_choices *choices) {
    return try_choices(s, choices).bytes <= s->budget->bytes;
}

// Moves one of the choices, which fit, as far towards `goal` as they still do. Most often not even one step fits.
static void push(search *s, ow_choices *choices, int32_t *knob, int32_t goal, int32_t resolution) {
    int32_t good = *knob, bad = goal;
    if (good == goal)
        return;
    *knob = good < goal ? OW_MIN(good + resolution, goal) : OW_MAX(good - resolution, goal);
    const outcome first = try_choices(s, choices);
    if (good < goal &&
        first.bytes > s->budget->bytes) { // only the last step can save memory, by making a ring needless
        const bool may_fit = first.bytes - first.ring_bytes <= s->budget->bytes;
        *knob = goal;
        if (!may_fit || !fits_budget(s, choices))
            *knob = good;
        return;
    }
    *knob = goal;
    if (fits_budget(s, choices))
        return;
    while (OW_MAX(good, bad) - OW_MIN(good, bad) > resolution) {
        *knob = (good + bad) / 2;
        *(fits_budget(s, choices) ? &good : &bad) = *knob;
    }
    *knob = good;
}

// Spilling more shrinks the arena but grows the ring, so the leanest count lies somewhere in between.
static size_t spill_for_minimum(search *s, ow_choices *choices) {
    enum { SAMPLES = 8 };
    ow_choices trial = *choices;
    trial.spilled = choices->spilled = 0;
    const outcome none = try_choices(s, &trial);
    size_t least = none.bytes;
    for (int32_t i = 0; i <= SAMPLES; i++) {
        trial.spilled = none.spillable_between_passes + (none.spillable - none.spillable_between_passes) * i / SAMPLES;
        size_t bytes = try_choices(s, &trial).bytes;
        if (bytes < least) {
            least = bytes;
            choices->spilled = trial.spilled;
        }
    }
    return least;
}

static int32_t overlapping_depth(const ow_choices *choices) {
    return choices->by_operation ? OW_OVERLAPPING_DEPTH : 2;
}

static bool find_start(search *s, ow_choices *choices, int32_t block_inputs) {
    choices->spilled = block_inputs;
    for (choices->ring_depth = overlapping_depth(choices); choices->ring_depth > 1; choices->ring_depth--)
        if (fits_budget(s, choices))
            return true;
    for (choices->ring_depth = overlapping_depth(choices); choices->ring_depth > 0; choices->ring_depth--)
        if (spill_for_minimum(s, choices) <= s->budget->bytes)
            return true;
    return false;
}

// Doubles one of the choices while it stays below `limit`, fits, and lowers the price by more than `share` of it.
static void widen(search *s, ow_choices *choices, int32_t *knob, int32_t limit, double share) {
    for (double price = *knob && 2 * *knob < limit ? try_choices(s, choices).price : 0; *knob && 2 * *knob < limit;) {
        *knob *= 2;
        const outcome tried = try_choices(s, choices);
        if (tried.bytes > s->budget->bytes || tried.price > (1 - share) * price) {
            *knob /= 2;
            return;
        }
        price = tried.price;
    }
}

static void keep_weights(search *s, ow_choices *choices) {
    push(s, choices, &choices->resident_blocks, s->ample.resident_blocks, 1);
    push(s, choices, &choices->resident_ends, s->ample.resident_ends, 1);
}

// The earlier of two schedules stays, unless the later is clearly better. Returns its price.
static double finish(search *s, ow_choices choices) {
    push(s, &choices, &choices.spilled, 0, OW_MAX(choices.spilled / 128, 1));
    push(s, &choices, &choices.kept_blocks, s->ample.kept_blocks, 1);
    keep_weights(s, &choices);
    widen(s, &choices, &choices.span_tiles, s->cuts.spans_per_pack, 0);
    push(s, &choices, &choices.slice_kib, OW_MAX(choices.slice_kib, s->ample.slice_kib), 1024);
    const double price = try_choices(s, &choices).price;
    if (price < 0.99 * s->best_price) {
        s->best = choices;
        s->best_price = price;
    }
    return price;
}

static int32_t efficient_slice_kib(const ow_job *job) {
    return job->device->experts_at_once > 1 && job->forward->loop_count > 0 ? EXPERTS_SLICE_KIB : DISK_SLICE_KIB;
}

static double spend_the_rest(search *s, ow_choices choices) {
    push(s, &choices, &choices.resident_state, s->ample.resident_state, 1);
    double price = finish(s, choices);
    widen(s, &choices, &choices.slice_kib, 2 * s->ample.slice_kib, 0.02);
    price = fmin(price, finish(s, choices));
    keep_weights(s, &choices);
    return fmin(price, finish(s, choices));
}

// A few experts more in the ring gain little, so it is doubled while it gains anything. The usual depth stays, unless
// the last is clearly better.
static int32_t depth_for_experts(search *s, ow_choices choices) {
    const int32_t usual = choices.ring_depth;
    const double price = try_choices(s, &choices).price;
    if (s->job->forward->loop_count > 0)
        widen(s, &choices, &choices.ring_depth, DEEPEST_RING, 1e-4);
    return try_choices(s, &choices).price < 0.995 * price ? choices.ring_depth : usual;
}

// With several spans, a spilled activation is read again for every slice, so there large slices may be worth more
// than fewer spills: `slices_first`. Returns the lowest price that it finds.
static double spend(search *s, ow_choices choices, bool slices_first) {
    const int32_t block_inputs = try_choices(s, &choices).spillable_between_passes;
    if (!find_start(s, &choices, block_inputs))
        return INFINITY;
    if (slices_first)
        push(s, &choices, &choices.slice_kib, LARGEST_SLICE_KIB, 1024);
    push(s, &choices, &choices.spilled, OW_MIN(choices.spilled, block_inputs), OW_MAX(choices.spilled / 64, 1));
    push(s, &choices, &choices.slice_kib, OW_MAX(choices.slice_kib, efficient_slice_kib(s->job)), 1024);
    widen(s, &choices, &choices.span_tiles, s->cuts.spans_per_pack, 0.02);
    const double price = spend_the_rest(s, choices);
    const int32_t usual_depth = choices.ring_depth;
    choices.ring_depth = depth_for_experts(s, choices);
    return choices.ring_depth > usual_depth ? fmin(price, spend_the_rest(s, choices)) : price;
}

// Whether no way with these groups and spans could be clearly better than the best so far, in any memory.
static bool is_hopeless(search *s, const ow_choices *way) {
    ow_choices ample = s->ample;
    ample.group_packs = way->group_packs;
    return try_choices(s, &ample).price >= 0.99 * s->best_price;
}

static double spend_on_either_stages(search *s, int32_t group_packs, int32_t span_tiles) {
    ow_choices way = s->lean;
    way.group_packs = group_packs;
    way.span_tiles = span_tiles;
    double price = is_hopeless(s, &way) ? INFINITY : spend(s, way, false);
    way.by_operation = true;
    for (int slices_first = 0; slices_first <= (group_packs > 1 && !span_tiles) && !is_hopeless(s, &way);
         slices_first++)
        price = fmin(price, spend(s, way, slices_first));
    return price;
}

// The price falls and then rises with the size of the groups, so they are doubled only while it falls.
static void find_cheapest(search *s) {
    const int32_t packs = s->cuts.group_packs;
    double price = spend_on_either_stages(s, 1, 0), last_price = INFINITY;
    for (int32_t group = 2; group < packs && price < 0.99 * last_price; group *= 2) {
        last_price = price;
        price = spend_on_either_stages(s, group, 0);
    }
    if (packs > 1)
        spend_on_either_stages(s, packs, 0);
    if (s->cuts.spans_per_pack > 1)
        spend_on_either_stages(s, 1, 1);
}

static bool can_halve_cache(const search *s) {
    return 1 << s->lean.cache_halvings < ow_most_decoding_groups(s->job);
}

static bool cache_can_be_resident(search *s) {
    ow_choices choices = s->lean;
    choices.by_operation = true;
    choices.span_tiles = 1;
    choices.resident_state = s->ample.resident_state;
    return spill_for_minimum(s, &choices) <= s->budget->bytes;
}

// More groups pass over the weights more often. That pays only if their cache is then resident, or leaves room for
// weights.
static void try_smaller_caches(search *s) {
    while (can_halve_cache(s)) {
        const double before = s->best_price;
        s->ample.cache_halvings = ++s->lean.cache_halvings;
        if (isfinite(before) && !cache_can_be_resident(s))
            continue;
        find_cheapest(s);
        if (isfinite(before) && s->best_price == before && s->best.resident_state == s->ample.resident_state)
            return;
    }
}

// A quarter of a block: small enough that a ring for whole blocks also streams the head.
static int32_t ample_slice_kib(const ow_graph *graph) {
    size_t bytes = 0;
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++)
        bytes += value->role == OW_WEIGHT && value->block == 1 ? ow_value_bytes(value) : 0;
    return (int32_t)(OW_MIN(OW_MAX(bytes / 4, DISK_SLICE_KIB * OW_KIB), 32 * OW_MIB) / OW_KIB);
}

static search begin_search(const ow_job *job, const ow_budget *budget, ow_error *error) {
    const int32_t blocks = job->forward->block_count;
    search s = {job, budget, .cuts = ow_job_cuts(job, &(ow_choices){.span_tiles = 1}), .best_price = INFINITY,
                .error = error};
    s.ample = (ow_choices){.ring_depth = 2,
                           .slice_kib = OW_MAX(ample_slice_kib(job->forward), efficient_slice_kib(job)),
                           .kept_blocks = job->trains ? blocks : 0,
                           .resident_blocks = blocks,
                           .resident_ends = 1,
                           .resident_state = blocks + 1};
    s.lean.ring_depth = 1;
    s.lean.host_bytes = s.ample.host_bytes = budget->host_bytes;
    if (budget->offload == OW_OFFLOAD_NONE) {
        s.lean.resident_blocks = blocks;
        s.lean.resident_ends = s.ample.resident_ends = 2;
        s.lean.resident_state = blocks + 1;
    } else if (budget->offload != OW_OFFLOAD_AUTO || budget->fraction >= 0) {
        double fraction = budget->fraction >= 0 ? budget->fraction : 1;
        s.lean.resident_blocks = s.ample.resident_blocks = blocks - (int32_t)ceil(fraction * blocks - 1e-9);
        s.ample.resident_ends = fraction < 1;
    }
    s.ample.group_packs = s.ample.resident_blocks == blocks && s.ample.resident_ends > 0; // nothing is gained by more
    s.lean.group_packs = 1;
    return s;
}

ow_status ow_plan_fastest(const ow_job *job, const ow_budget *budget, ow_layout *layout, bool *fits, ow_error *error) {
    search s = begin_search(job, budget, error);
    *layout = (ow_layout){0};
    s.best = s.ample;
    *fits = fits_budget(&s, &s.ample);
    if (!*fits) {
        find_cheapest(&s);
        try_smaller_caches(&s);
    }
    *fits |= isfinite(s.best_price);
    OW_TRY(s.status);
    return *fits ? ow_layout_make(job, &s.best, layout, error) : OW_OK;
}

ow_status ow_plan_minimum(const ow_job *job, const ow_budget *budget, size_t *bytes, ow_error *error) {
    search s = begin_search(job, budget, error);
    *bytes = try_choices(&s, &s.ample).bytes; // a tiny model can be smaller than its rings
    while (can_halve_cache(&s))
        s.lean.cache_halvings++;
    for (int way = 0; way < (s.cuts.spans_per_pack > 1 ? 4 : 2); way++) {
        ow_choices choices = s.lean;
        choices.by_operation = way % 2;
        choices.span_tiles = way / 2;
        const size_t least = spill_for_minimum(&s, &choices);
        *bytes = OW_MIN(*bytes, least);
    }
    return s.status;
}
