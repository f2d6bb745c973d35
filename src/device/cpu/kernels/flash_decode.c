// Tiled attention for a segment with fewer queries than a vector has lanes. Here a head's columns lie along the lanes,
// and keys and values are read where they are: each is used too few times to pay for a copy.
#include "device/cpu/kernels/flash.h"

#include <float.h>

typedef struct {
    float *query, *output; // [head size]
    float largest, sum;
} running_query;

// Four keys at a time, which share the query's loads and hide the latency of each other's sums.
OW_INLINE void score_keys(const float *query, int64_t size, row_view keys, int64_t stride, int64_t count,
                          float *scores) {
    for (int64_t key = 0; key < count; key += 4) {
        row_view rows[4];
        vec sums[4];
        UNROLLED
        for (int i = 0; i < 4; i++) {
            rows[i] = (row_view){keys.data + OW_MIN(key + i, count - 1) * stride, keys.is_bf16};
            sums[i] = (vec){0};
        }
        EACH_VECTOR(size, {
            vec part = vec_load_first(query + at, lanes);
            UNROLLED
            for (int i = 0; i < 4; i++)
                sums[i] = vec_fma(view_load(rows[i], at, lanes), part, sums[i]);
        });
        UNROLLED
        for (int i = 0; i < 4; i++)
            scores[key + i] = vec_sum_lanes(sums[i]);
    }
}

// Turns scores into weights, and returns the factor by which the earlier sums shrink.
static float update_softmax(running_query *running, float *scores, int64_t count) {
    vec tops = vec_splat(running->largest), sums = {0};
    EACH_VECTOR(count, {
        vec score = vec_load_first(scores + at, lanes);
        score = vec_select(vec_lane_numbers() < lanes, score, vec_splat(-INFINITY));
        vec_store(scores + at, score);
        tops = vec_max(score, tops);
    });
    float top = vec_max_lane(tops), kept = vec_exp2_uncapped(vec_splat(running->largest - top))[0];
    for (int64_t at = 0; at < count; at += LANES) {
        vec weight = vec_exp2_uncapped(vec_load(scores + at) - top);
        vec_store(scores + at, weight);
        sums += weight;
    }
    running->largest = top;
    running->sum = running->sum * kept + vec_sum_lanes(sums);
    return kept;
}

typedef struct {
    row_view values;
    int64_t stride, count;
    const float *weights;
    float kept;
} weighted_values;

OW_INLINE void add_columns(float *output, const weighted_values *from, int64_t column, int vectors, int lanes) {
    vec sums[4] = {{0}};
    for (int64_t key = 0; key < from->count; key++) {
        const row_view value = {from->values.data + key * from->stride, from->values.is_bf16};
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[v] = vec_fma(view_load(value, column + v * LANES, lanes), vec_splat(from->weights[key]), sums[v]);
    }
    UNROLLED
    for (int64_t v = 0; v < vectors; v++) {
        float *to = output + column + v * LANES;
        vec_store(to, vec_fma(vec_load(to), vec_splat(from->kept), sums[v]));
    }
}

static void attend_keys(const query_block *block, running_query *running, int64_t row, const ow_segment *source,
                        range keys) {
    const attention *a = block->a;
    const int64_t first_key = source->first_key + keys.first, count = keys.end - keys.first;
    float scores[TILE_KEYS];
    score_keys(running->query, a->size, head_at(a, &a->k, first_key, block->kv_head), a->k.stride, count, scores);
    if (a->soft_cap != 0)
        EACH_VECTOR(count, vec_store(scores + at, capped_score(a, vec_load_first(scores + at, lanes))));
    hide_unchosen(a, block->segment, row, source->first_position + keys.first, count, scores);
    float kept = update_softmax(running, scores, count);
    weighted_values from = {head_at(a, &a->v, first_key, block->kv_head), a->v.stride, count, scores, kept};
    int64_t column = 0;
    for (; column + 4L * LANES <= a->size; column += 4L * LANES)
        add_columns(running->output, &from, column, 4, LANES);
    EACH_VECTOR(a->size - column, add_columns(running->output, &from, column + at, 1, lanes));
}

// Every query meets a tile while that is in the cache.
static void attend_source(const query_block *block, running_query *running, const ow_segment *source) {
    for (int64_t tile = 0; tile < source->keys; tile += TILE_KEYS) {
        for (int64_t i = 0; i < block->count; i++) {
            range seen =
                ow_visible_keys(block->a->window, block->segment, block->row[i] - block->segment->first_row, source);
            int64_t first = OW_MAX(seen.first, tile), end = OW_MIN(seen.end, tile + TILE_KEYS);
            if (first < end)
                attend_keys(block, &running[i], block->row[i], source, (range){first, end});
        }
    }
}

void OW_ISA_NAME(ow_flash_few_queries)(const query_block *block, float *scratch) {
    const attention *a = block->a;
    int64_t count = block->count, padded = padded_size(a);
    running_query running[LANES];
    memset(scratch, 0, float_bytes(2 * count * padded));
    for (int64_t i = 0; i < count; i++) {
        running[i] = (running_query){scratch + 2 * i * padded, scratch + (2 * i + 1) * padded, -FLT_MAX, 0};
        view_scale(view_of_floats(running[i].query), head_at(a, &a->q, block->row[i], block->head[i]), query_factor(a),
                   a->size);
    }
    for (const ow_segment *source = block->segment; source; source = ow_parent_of(a->pack, source))
        attend_source(block, running, source);
    for (int64_t i = 0; i < count; i++) {
        view_scale(head_at(a, &a->o, block->row[i], block->head[i]), view_of_floats(running[i].output),
                   1 / running[i].sum, a->size);
        *lse_at(a, block->row[i], block->head[i]) = natural_lse(running[i].largest, running[i].sum);
    }
}
