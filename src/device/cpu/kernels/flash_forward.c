// Tiled attention's forward pass. Each query keeps the largest score so far, and sums that are relative to it.
#include "device/cpu/kernels/flash.h"

#include <float.h>

// One thread's workspace.
typedef struct {
    float *queries, *outputs; // panels
    float *tile;              // keys and values
    float *scores;            // [TILE_KEYS,PANEL]
    float *largest, *sums;    // [MAX_BLOCK]
} scratch;

static int64_t scratch_floats(const attention *a) {
    return 2 * block_queries(a) * padded_size(a) + TILE_KEYS * (2 * tile_stride(a) + PANEL) + 2L * MAX_BLOCK;
}

static scratch scratch_at(const attention *a, float *memory) {
    scratch s = {.queries = memory};
    s.outputs = s.queries + block_queries(a) * padded_size(a);
    s.tile = s.outputs + block_queries(a) * padded_size(a);
    s.scores = s.tile + 2 * tile_stride(a) * TILE_KEYS;
    s.largest = s.scores + (int64_t)TILE_KEYS * PANEL;
    s.sums = s.largest + MAX_BLOCK;
    return s;
}

// Turns one vector's scores into weights, and returns the factor by which its earlier sums shrink.
// A NaN score is never the largest, but its weight is NaN.
static vec update_softmax(float *scores, int64_t keys, float *largest, float *sums) {
    vec before = vec_load(largest), tops[4] = {before, before, before, before};
    for (int64_t key = 0; key < keys; key += 4) {
        UNROLLED
        for (int i = 0; i < 4; i++)
            tops[i] = vec_max(vec_load(scores + (key + i) * PANEL), tops[i]);
    }
    vec top = vec_max(vec_max(tops[0], tops[1]), vec_max(tops[2], tops[3])), sum = {0};
    for (int64_t key = 0; key < keys; key += 4) {
        vec weights[4];
        FOR_EACH_OF(4) weights[i] = vec_load(scores + (key + i) * PANEL) - top;
        vec_exp2_each(weights, 4);
        FOR_EACH_OF(4) vec_store(scores + (key + i) * PANEL, weights[i]);
        sum += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    }
    vec kept = vec_exp2_uncapped(before - top);
    vec_store(largest, top);
    vec_store(sums, vec_fma(vec_load(sums), kept, sum));
    return kept;
}

static void attend_panel(const key_tile *tile, int64_t lane, const scratch *s) {
    const attention *a = tile->block->a;
    range keys = panel_keys(tile, lane);
    if (keys.first == keys.end)
        return;
    prefetch_tile_rows(tile, lane, 1, &a->k);
    OW_ISA_NAME(ow_panel_scores)(tile, lane, keys, s->queries + lane * padded_size(a), s->scores, PANEL);
    prefetch_tile_rows(tile, lane, 1, &a->v);
    float *weights = s->scores + keys.first * PANEL, kept[PANEL];
    panel_product product = {
        .c = s->outputs + lane * padded_size(a),
        .a = tile->values + keys.first * tile_stride(a),
        .b = weights,
        .c_stride = PANEL,
        .a_stride = tile_stride(a),
        .b_stride = PANEL,
        .rows = round_up(a->size, STEP_ROWS),
        .depth = keys.end - keys.first,
        .vectors = panel_vectors(tile->block, lane),
    };
    for (int at = 0; at < product.vectors * LANES; at += LANES)
        vec_store(kept + at, update_softmax(weights + at, product.depth, s->largest + lane + at, s->sums + lane + at));
    OW_ISA_NAME(ow_panel_accumulate)(&product, kept);
}

static void attend_block(const query_block *block, void *context) {
    const attention *a = block->a;
    const scratch *s = context;
    if (block->count < LANES && block->first == 0) {
        OW_ISA_NAME(ow_flash_few_queries)(block, s->queries);
        return;
    }
    OW_ISA_NAME(ow_load_panels)(block, &a->q, query_factor(a), s->queries);
    memset(s->outputs, 0, float_bytes(round_up(block->lanes, PANEL) * padded_size(a)));
    for (int64_t lane = 0; lane < block->lanes; lane += LANES) {
        vec_store(s->largest + lane, vec_splat(-FLT_MAX)); // finite, so that a hidden score less it is still -inf
        vec_store(s->sums + lane, (vec){0});
    }
    key_tile tile;
    start_walk(&tile, block, (range){0, a->k.rows}, s->tile);
    while (OW_ISA_NAME(ow_next_tile)(&tile))
        for (int64_t lane = 0; lane < block->lanes; lane += PANEL)
            attend_panel(&tile, lane, s);
    for (int64_t lane = 0; lane < block->count; lane++)
        *lse_at(a, block->row[lane], block->head[lane]) = natural_lse(s->largest[lane], s->sums[lane]);
    for (int64_t lane = 0; lane < block->lanes; lane += LANES)
        vec_store(s->sums + lane, 1 / vec_load(s->sums + lane));
    OW_ISA_NAME(ow_store_panels)(block, &a->o, s->sums, s->outputs);
}

// A task is the blocks of one key head that end in a range of rows. Blocks are whole panels whatever their size, so
// that size may follow the threads.
typedef struct {
    const attention *a;
    float *workspace;
    int64_t queries, task_rows, tasks_per_head;
} forward_job;

static void run_task(void *context, int64_t task, int worker) {
    const forward_job *job = context;
    scratch s = scratch_at(job->a, job->workspace + worker * scratch_floats(job->a));
    // Later rows see more keys, so they go first.
    int64_t first = (job->tasks_per_head - 1 - task % job->tasks_per_head) * job->task_rows;
    OW_ISA_NAME(ow_each_block)
    (job->a, (range){first, first + job->task_rows}, task / job->tasks_per_head, job->queries, attend_block, &s);
}

static void forward(const ow_cpu *cpu, const attention *a, void *workspace) {
    int64_t share = a->q.rows * a->group * a->kv_heads / (4L * ow_pool_size(cpu->pool));
    forward_job job = {a, workspace, .queries = clamp(share / PANEL * PANEL, PANEL, block_queries(a))};
    job.task_rows = OW_MAX(1, OW_MIN(job.queries, share) / a->group);
    job.tasks_per_head = ow_ceil_div(a->q.rows, job.task_rows);
    ow_pool_run(cpu->pool, a->kv_heads * job.tasks_per_head, run_task, &job);
}

static size_t workspace_bytes(const ow_cpu *cpu, const attention *a, const ow_pack_bounds *bounds) {
    (void)bounds;
    return float_bytes(ow_pool_size(cpu->pool) * scratch_floats(a));
}

const attention_pass OW_ISA_NAME(ow_flash_forward) = {forward, workspace_bytes};
