// Attention as the textbook has it: for one head of one segment at a time, whole matrix products around a softmax.
// The score matrix's columns are the segment's own keys, then its parent's, and so on.
#include "base/memory.h"
#include "device/cpu/kernels/attention.h"
#include "device/cpu/kernels/gemm.h"

#include <math.h>

typedef struct {
    const ow_cpu *cpu;
    const attention *a;
    const ow_segment *segment;
    int64_t head;
    ow_tensor scores, d_scores; // [rows,keys]; the scores become probabilities in place
    void *gemm_workspace;
} head_job;

static ow_tensor matrix(void *data, int64_t rows, int64_t cols) {
    return (ow_tensor){data, (int64_t)float_bytes(cols), (int32_t)rows, (int32_t)cols, OW_F32};
}

static ow_tensor columns(const ow_tensor *tensor, int64_t first, int32_t count) {
    return (ow_tensor){(float *)tensor->data + first, tensor->stride, tensor->rows, count, OW_F32};
}

static ow_tensor rows_of(const head_job *job, const ow_tensor *tensor) {
    void *data = head_at(job->a, tensor, job->segment->first_row, job->head).data;
    return (ow_tensor){data, tensor->stride, job->segment->rows, (int32_t)job->a->size, tensor->dtype};
}

static ow_tensor keys_of(const head_job *job, const ow_tensor *tensor, const ow_segment *source) {
    void *data = head_at(job->a, tensor, source->first_key, job->head / job->a->group).data;
    return (ow_tensor){data, tensor->stride, source->keys, (int32_t)job->a->size, tensor->dtype};
}

static void multiply(const head_job *job, ow_tensor c, bool adds, ow_gemm_term term) {
    ow_gemm gemm = {.c = c, .start = adds ? c : (ow_tensor){0}, .term_count = 1, .terms = {term}};
    OW_ISA_NAME(ow_gemm_run)(job->cpu, &gemm, job->gemm_workspace);
}

// square = scale * by_row by_key^T
static void multiply_into_square(const head_job *job, const ow_tensor *square, const ow_tensor *by_row,
                                 const ow_tensor *by_key, float scale) {
    int64_t column = 0;
    for (const ow_segment *source = job->segment; source;
         column += source->keys, source = ow_parent_of(job->a->pack, source))
        multiply(
            job, columns(square, column, source->keys), false,
            (ow_gemm_term){rows_of(job, by_row), keys_of(job, by_key, source), .b_transposed = true, .scale = scale});
}

// by_row = square by_key
static void multiply_into_rows(const head_job *job, const ow_tensor *by_row, const ow_tensor *square,
                               const ow_tensor *by_key) {
    int64_t column = 0;
    for (const ow_segment *source = job->segment; source;
         column += source->keys, source = ow_parent_of(job->a->pack, source))
        multiply(job, rows_of(job, by_row), column > 0,
                 (ow_gemm_term){columns(square, column, source->keys), keys_of(job, by_key, source), .scale = 1});
}

// by_key += square^T by_row
static void multiply_into_keys(const head_job *job, const ow_tensor *by_key, const ow_tensor *square,
                               const ow_tensor *by_row) {
    int64_t column = 0;
    for (const ow_segment *source = job->segment; source;
         column += source->keys, source = ow_parent_of(job->a->pack, source))
        multiply(job, keys_of(job, by_key, source), true,
                 (ow_gemm_term){columns(square, column, source->keys), rows_of(job, by_row), .a_transposed = true,
                                .scale = 1});
}

// Caps a row's scores and sets the hidden ones to -inf.
static void cap_and_mask(const head_job *job, int64_t row) {
    float *scores = ow_row(&job->scores, row), cap = job->a->soft_cap;
    if (cap != 0)
        EACH_VECTOR(job->scores.cols,
                    vec_store_first(scores + at, vec_tanh(vec_load_first(scores + at, lanes) / cap) * cap, lanes));
    for (const ow_segment *source = job->segment; source;
         scores += source->keys, source = ow_parent_of(job->a->pack, source)) {
        range seen = ow_visible_keys(job->a->window, job->segment, row, source);
        for (int64_t key = 0; key < seen.first; key++)
            scores[key] = -INFINITY;
        for (int64_t key = seen.end; key < source->keys; key++)
            scores[key] = -INFINITY;
        hide_unchosen(job->a, job->segment, job->segment->first_row + row, source->first_position, seen.end, scores);
    }
}

OW_INLINE vec load_scores(const float *scores, int lanes) {
    return vec_first_or(vec_load_first(scores, lanes), lanes, -INFINITY);
}

static void softmax_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)op;
    const head_job *job = context;
    int64_t keys = job->scores.cols;
    for (int64_t row = first; row < end; row++) {
        cap_and_mask(job, row);
        float *scores = ow_row(&job->scores, row);
        vec largest_by_lane = vec_splat(-INFINITY), sum_by_lane = {0};
        EACH_VECTOR(keys, largest_by_lane = vec_max(load_scores(scores + at, lanes), largest_by_lane));
        float largest = vec_max_lane(largest_by_lane);
        EACH_VECTOR(keys, {
            vec weight = vec_exp(load_scores(scores + at, lanes) - largest);
            sum_by_lane += weight;
            vec_store_first(scores + at, weight, lanes);
        });
        float sum = vec_sum_lanes(sum_by_lane);
        floats_scale(scores, scores, 1 / sum, keys);
        *lse_at(job->a, job->segment->first_row + row, job->head) = largest + (float)log((double)sum);
    }
}

// Turns scores into probabilities, and the probabilities' gradient into that of Q K^T.
static void softmax_back_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)op;
    const head_job *job = context;
    const attention *a = job->a;
    float inverse_cap = a->soft_cap != 0 ? 1 / a->soft_cap : 0;
    for (int64_t row = first; row < end; row++) {
        cap_and_mask(job, row);
        int64_t pack_row = job->segment->first_row + row;
        float *scores = ow_row(&job->scores, row), *d_scores = ow_row(&job->d_scores, row);
        float lse = *lse_at(a, pack_row, job->head);
        float mean =
            view_dot(head_at(a, &a->d_o, pack_row, job->head), head_at(a, &a->o, pack_row, job->head), a->size);
        EACH_VECTOR(job->scores.cols, {
            vec score = vec_load_first(scores + at, lanes), tangent = score * inverse_cap;
            vec probability = vec_exp(score - lse), slope = (1 - tangent * tangent) * a->scale;
            vec gradient = probability * (vec_load_first(d_scores + at, lanes) - mean) * slope;
            ivec hidden = score == -INFINITY;
            vec_store_first(scores + at, vec_select(hidden, (vec){0}, probability), lanes);
            vec_store_first(d_scores + at, vec_select(hidden, (vec){0}, gradient), lanes);
        });
    }
}

static void head_forward(head_job *job) {
    const attention *a = job->a;
    multiply_into_square(job, &job->scores, &a->q, &a->k, a->scale);
    OW_ISA_NAME(ow_each_rows)(job->cpu, NULL, job->scores.rows, 4 * element_count(&job->scores), softmax_rows, job);
    multiply_into_rows(job, &a->o, &job->scores, &a->v);
}

static void head_backward(head_job *job) {
    const attention *a = job->a;
    multiply_into_square(job, &job->scores, &a->q, &a->k, a->scale);
    multiply_into_square(job, &job->d_scores, &a->d_o, &a->v, 1);
    OW_ISA_NAME(ow_each_rows)
    (job->cpu, NULL, job->scores.rows, 4 * element_count(&job->scores), softmax_back_rows, job);
    multiply_into_rows(job, &a->d_q, &job->d_scores, &a->k);
    multiply_into_keys(job, &a->d_k, &job->d_scores, &a->q);
    multiply_into_keys(job, &a->d_v, &job->scores, &a->d_o);
}

static size_t squares_bytes(const attention *a, int64_t rows, int64_t keys) {
    return ow_round_up(float_bytes((a->backward ? 2 : 1) * rows * keys), OW_PAGE);
}

static void each_head(const ow_cpu *cpu, const attention *a, float *workspace, void (*body)(head_job *job)) {
    for (int32_t i = 0; i < a->pack->segment_count; i++) {
        head_job job = {.cpu = cpu, .a = a, .segment = &a->pack->segments[i]};
        int64_t rows = job.segment->rows, keys = 0;
        if (rows == 0)
            continue;
        for (const ow_segment *source = job.segment; source; source = ow_parent_of(a->pack, source))
            keys += source->keys;
        job.scores = matrix(workspace, rows, keys);
        job.d_scores = matrix(workspace + rows * keys, rows, keys);
        job.gemm_workspace = (char *)workspace + squares_bytes(a, rows, keys);
        for (job.head = 0; job.head < a->kv_heads * a->group; job.head++)
            body(&job);
    }
}

static void forward(const ow_cpu *cpu, const attention *a, void *workspace) {
    each_head(cpu, a, workspace, head_forward);
}

static void backward(const ow_cpu *cpu, const attention *a, void *workspace) {
    zero_rows(&a->d_k, 0, a->adds ? 0 : a->d_k.rows);
    zero_rows(&a->d_v, 0, a->adds ? 0 : a->d_v.rows);
    each_head(cpu, a, workspace, head_backward);
}

static size_t workspace_bytes(const ow_cpu *cpu, const attention *a, const ow_pack_bounds *bounds) {
    int64_t keys = OW_MIN(bounds->pack_keys, a->k.rows), rows = OW_MIN(keys, a->q.rows);
    ow_tensor square = matrix(NULL, rows, keys), by_row = matrix(NULL, rows, a->size),
              by_key = matrix(NULL, keys, a->size);
    ow_tensor queries = by_row;
    queries.dtype = OW_MAX(a->q.dtype, a->d_o.dtype);
    const ow_gemm products[] = {
        {.c = square, .term_count = 1, .terms = {{queries, by_key, .b_transposed = true}}},
        {.c = by_row, .start = by_row, .term_count = 1, .terms = {{square, by_key}}},
        {.c = by_key, .start = by_key, .term_count = 1, .terms = {{square, by_row, .a_transposed = true}}},
    };
    size_t most = 0;
    for (size_t i = 0; i < OW_COUNT(products); i++) {
        size_t bytes = OW_ISA_NAME(ow_gemm_workspace_bytes)(cpu, &products[i]);
        most = OW_MAX(most, bytes);
    }
    return squares_bytes(a, rows, keys) + most;
}

const attention_pass OW_ISA_NAME(ow_math_forward) = {forward, workspace_bytes};
const attention_pass OW_ISA_NAME(ow_math_backward) = {backward, workspace_bytes};
