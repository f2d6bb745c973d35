// The head. Logits are made a block at a time, turned into weights where they lie, and multiplied with the same rows of
// W at once. So they are computed once, and never leave the cache.
//
// Invariants:
// 1. A row's weights are exp(logit - reference). The reference is the largest logit of the first cell, and moves only
//    at a cell whose largest logit passes it by HEADROOM. That is decided cell by cell, so blocks and slices change no
//    bit.
// 2. The target's own weight is left out of the running sums, and joins them at the end, in double precision. The score
//    and gradient of a confident prediction are then no difference of nearly equal numbers.
// 3. Under a cap, a weight enters its product with W times the cap's slope, and the softmax's sum without it.
// 4. Each cell's part of a gradient is summed by itself. Added one by one, a large vocabulary's unlikely tokens would
//    each be rounded away, though together they count.
#include "base/memory.h"
#include "base/numbers.h"
#include "device/cpu/kernels/gemm.h"
#include "op/subtensor.h"

#include <math.h>

enum {
    BLOCK_CELLS = 3,
    BLOCK_TOKENS = BLOCK_CELLS * OW_CELL_ROWS,
    BLOCK_TARGETS = 4 * OW_CELL_ROWS,
    LOGITS_STRIDE = (BLOCK_TOKENS + 16) * sizeof(float), // padded, so that rows fall into different cache sets
    ROWS_PER_TASK = 16,
    HEADROOM = 32,
};

// The first columns of a row of STATE. The target's rows of W and B follow.
typedef struct {
    float reference, target_logit;
    double others; // the sum of the weights of all other tokens
} running_softmax;

enum { SOFTMAX_COLS = sizeof(running_softmax) / sizeof(float) };

// Some targets against some tokens of the slice. `targets` and `tokens` count them.
typedef struct {
    const ow_cpu *cpu;
    const ow_op *op;
    const ow_tensor *x, *w, *u, *b;
    int64_t first_target, targets;
    int64_t first_token, tokens;   // in the whole vocabulary
    float (*rescale)[BLOCK_CELLS]; // for each target, what its sums are multiplied by before each cell
    void *logits, *gemm_workspace;
    int rescaled_cell;
} head_block;

static size_t rescale_bytes(int64_t targets) {
    return ow_round_up((size_t)targets * BLOCK_CELLS * sizeof(float), OW_PAGE);
}

static size_t logits_bytes(int64_t targets) {
    return ow_round_up((size_t)targets * LOGITS_STRIDE, OW_PAGE);
}

// The first block, which is also the largest.
static head_block first_block(const ow_cpu *cpu, const ow_op *op, char *workspace) {
    const ow_tensor *x = &op->operand[op->kind == OW_OP_HEAD ? OW_HEAD_X : OW_HEAD_GRAD_X];
    _Static_assert(OW_HEAD_B == OW_HEAD_X + 3 && OW_HEAD_GRAD_B == OW_HEAD_GRAD_X + 3, "W, U and B follow X");
    head_block block = {cpu, op, x, x + 1, x + 2, x + 3, .first_token = op->first_row};
    block.targets = OW_MIN(x->rows, BLOCK_TARGETS);
    block.tokens = OW_MIN(block.w->rows, BLOCK_TOKENS);
    if (workspace) {
        block.rescale = (float(*)[BLOCK_CELLS])workspace;
        block.logits = workspace + rescale_bytes(block.targets);
        block.gemm_workspace = (char *)block.logits + logits_bytes(block.targets);
    }
    return block;
}

// Goes through the targets for each range of tokens, so that W comes from memory once.
static bool next_block(head_block *block) {
    block->first_target += block->targets;
    if (block->first_target == block->x->rows) {
        block->first_target = 0;
        block->first_token += block->tokens;
    }
    block->targets = OW_MIN(block->x->rows - block->first_target, BLOCK_TARGETS);
    block->tokens = OW_MIN(block->op->first_row + block->w->rows - block->first_token, BLOCK_TOKENS);
    return block->tokens > 0;
}

static ow_tensor logits_of(const head_block *block) {
    return (ow_tensor){block->logits, LOGITS_STRIDE, (int32_t)block->targets, (int32_t)block->tokens, OW_F32};
}

static ow_tensor targets_of(const head_block *block, const ow_tensor *tensor) {
    return subtensor_rows(*tensor, block->first_target, block->targets);
}

static ow_tensor tokens_of_sliced(const head_block *block, const ow_tensor *tensor) {
    return subtensor_rows(*tensor, block->first_token - block->op->first_row, block->tokens);
}

static ow_tensor tokens_of_whole(const head_block *block, const ow_tensor *tensor) {
    return subtensor_rows(*tensor, block->first_token, block->tokens);
}

// The column of the block that holds a row's target, or -1.
static int64_t target_col(const head_block *block, int64_t row) {
    int64_t col = block->op->pack->targets[block->first_target + row].token - block->first_token;
    return col >= 0 && col < block->tokens ? col : -1;
}

static ow_gemm logits_product(const head_block *block) {
    return (ow_gemm){
        .c = logits_of(block),
        .term_count = block->u->cols > 0 ? 2 : 1,
        .terms = {{targets_of(block, block->x), tokens_of_sliced(block, block->w), .b_transposed = true, .scale = 1},
                  {targets_of(block, block->u), tokens_of_whole(block, block->b), .b_transposed = true, .scale = 1}},
        .precision = block->op->attributes.precision,
    };
}

// Of the products that read weights: never int8.
static ow_precision gradient_precision(const head_block *block) {
    ow_precision precision = block->op->attributes.precision;
    if (precision == OW_PRECISION_INT8)
        return block->cpu->bf16 && block->op->kind == OW_OP_HEAD ? OW_PRECISION_BF16 : OW_PRECISION_F32;
    return precision;
}

// DX or DU gains the weights of `count` tokens from `first` on, times their rows of W or B.
static ow_gemm expectation_product(const head_block *block, int output, int64_t first, int64_t count) {
    ow_tensor c = targets_of(block, &block->op->operand[output]);
    ow_tensor rows = output == OW_HEAD_DX ? tokens_of_sliced(block, block->w) : tokens_of_whole(block, block->b);
    return (ow_gemm){
        .c = c,
        .start = block->first_token + first > 0 ? c : (ow_tensor){0},
        .term_count = 1,
        .terms = {{subtensor_cols(logits_of(block), first, count), subtensor_rows(rows, first, count), .scale = 1}},
        .precision = output == OW_HEAD_DX ? gradient_precision(block) : OW_PRECISION_F32,
        .start_last = true,
    };
}

// DW or DB gains G^T X or G^T U.
static ow_gemm gradient_product(const head_block *block, int output) {
    const ow_tensor *whole = &block->op->operand[output];
    bool is_dw = output == OW_HEAD_GRAD_DW;
    ow_tensor c = is_dw ? tokens_of_sliced(block, whole) : tokens_of_whole(block, whole);
    return (ow_gemm){
        .c = c,
        .start = block->first_target > 0 || ow_op_adds(block->op, output) ? c : (ow_tensor){0},
        .term_count = 1,
        .terms = {{logits_of(block), targets_of(block, is_dw ? block->x : block->u), .a_transposed = true, .scale = 1}},
        .precision = is_dw ? gradient_precision(block) : OW_PRECISION_F32,
    };
}

// A product for an absent output has no columns, and does nothing.
static void multiply(const head_block *block, ow_gemm gemm) {
    OW_ISA_NAME(ow_gemm_run)(block->cpu, &gemm, block->gemm_workspace);
}

typedef struct {
    const head_block *block;
    void (*body)(const head_block *block, int64_t row);
} row_job;

static void run_rows(void *context, int64_t index, int worker) {
    const row_job *job = context;
    (void)worker;
    for (int64_t row = index * ROWS_PER_TASK; row < OW_MIN((index + 1) * ROWS_PER_TASK, job->block->targets); row++)
        job->body(job->block, row);
}

static void for_each_row(const head_block *block, void (*body)(const head_block *block, int64_t row)) {
    row_job job = {block, body};
    ow_pool_run(block->cpu->pool, ow_ceil_div(block->targets, ROWS_PER_TASK), run_rows, &job);
}

static float *logits_row(const head_block *block, int64_t row) {
    return (float *)((char *)block->logits + row * LOGITS_STRIDE);
}

static float *operand_row(const head_block *block, int operand, int64_t row) {
    return ow_row(&block->op->operand[operand], block->first_target + row);
}

// Fills a row's last vector, for which the stride has room.
static void pad_logits(float *logits, int64_t count, float value) {
    for (; count % LANES != 0; count++)
        logits[count] = value;
}

static void cap_logits(float *logits, int64_t count, float cap) {
    pad_logits(logits, count, 0);
    for (int64_t i = 0; cap != 0 && i < count; i += LANES)
        vec_store(logits + i, vec_tanh(vec_load(logits + i) * (1 / cap)) * cap);
}

// `value` times the cap's slope at `logit`. Logits of -inf, which stand for no token, have none.
OW_INLINE vec sloped(vec value, vec logit, float cap) {
    if (cap == 0)
        return value;
    vec tangent = logit * (1 / cap);
    return value * vec_max((vec){0}, 1 - tangent * tangent);
}

// NaN if any is not finite.
static float largest_logit(float *logits, int64_t count) {
    pad_logits(logits, count, logits[0]);
    vec largest = vec_load(logits), zero_if_finite = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vec logit = vec_load(logits + i);
        largest = vec_max(largest, logit);
        zero_if_finite = (vec)((ivec)zero_if_finite | (ivec)(logit * 0.0F));
    }
    return vec_max_lane(largest) + vec_sum_lanes(zero_if_finite);
}

// Replaces logits by their weights, and returns the sum of those.
static float weigh(float *logits, int64_t count, float reference, float cap) {
    pad_logits(logits, count, -INFINITY);
    vec sum = {0};
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i += LANES) {
        vec logit = vec_load(logits + i), weight = vec_exp(logit - reference);
        vec_store(logits + i, sloped(weight, logit, cap));
        sum += weight;
    }
    return vec_sum_lanes(sum);
}

static void keep_target_rows(const head_block *block, int64_t token, float *kept) {
    int32_t dx_cols = block->op->operand[OW_HEAD_DX].cols, du_cols = block->op->operand[OW_HEAD_DU].cols;
    if (dx_cols > 0)
        OW_ISA_NAME(ow_widen)(block->w, token - block->op->first_row, 0, dx_cols, kept);
    if (du_cols > 0)
        OW_ISA_NAME(ow_widen)(block->b, token, 0, du_cols, kept + dx_cols);
}

static void advance_softmax(const head_block *block, int64_t row) {
    float *logits = logits_row(block, row), *state = operand_row(block, OW_HEAD_STATE, row);
    const float cap = block->op->attributes.head.soft_cap;
    cap_logits(logits, block->tokens, cap);
    running_softmax softmax = {0};
    if (block->first_token > 0)
        memcpy(&softmax, state, sizeof softmax);
    int64_t target = target_col(block, row);
    for (int64_t first = 0, cell = 0; first < block->tokens; first += OW_CELL_ROWS, cell++) {
        int64_t count = OW_MIN(OW_CELL_ROWS, block->tokens - first);
        float largest = largest_logit(logits + first, count), rescale = 1;
        if (block->first_token + first == 0 || isnan(largest)) {
            softmax.reference = largest; // a NaN stays, and reaches everything that this row yields
        } else if (largest - softmax.reference > HEADROOM) {
            rescale = expf(softmax.reference - largest);
            softmax.reference = largest;
        }
        if (target >= first && target < first + count) {
            softmax.target_logit = logits[target];
            logits[target] = -INFINITY;
            keep_target_rows(block, block->first_token + target, state + SOFTMAX_COLS);
        }
        block->rescale[row][cell] = rescale;
        softmax.others = softmax.others * rescale + weigh(logits + first, count, softmax.reference, cap);
    }
    memcpy(state, &softmax, sizeof softmax);
}

static void rescale_sums(const head_block *block, int64_t row) {
    float factor = block->rescale[row][block->rescaled_cell];
    for (int output = OW_HEAD_DX; factor != 1 && output <= OW_HEAD_DU; output++)
        for (int32_t i = 0; i < block->op->operand[output].cols; i++)
            operand_row(block, output, row)[i] *= factor;
}

static bool any_rescales(const head_block *block, int64_t cell) {
    for (int64_t row = 0; row < block->targets; row++)
        if (block->rescale[row][cell] != 1)
            return true;
    return false;
}

static void add_expectations(head_block *block) {
    for (int64_t first = 0; first < block->tokens; first += OW_CELL_ROWS) {
        block->rescaled_cell = (int)(first / OW_CELL_ROWS);
        if (any_rescales(block, block->rescaled_cell))
            for_each_row(block, rescale_sums);
        const int64_t count = OW_MIN(OW_CELL_ROWS, block->tokens - first);
        multiply(block, expectation_product(block, OW_HEAD_DX, first, count));
        multiply(block, expectation_product(block, OW_HEAD_DU, first, count));
    }
}

static void finish_row(const head_block *block, int64_t row) {
    const float *state = operand_row(block, OW_HEAD_STATE, row), *kept = state + SOFTMAX_COLS;
    running_softmax softmax;
    memcpy(&softmax, state, sizeof softmax);
    double target = (double)softmax.target_logit - softmax.reference, total = softmax.others + exp(target);
    float *scores = operand_row(block, OW_HEAD_SCORES, row);
    scores[0] = (float)(target - log(total));
    scores[1] = (float)(softmax.reference + log(total));
    float slope = ow_cap_slope(block->op->attributes.head.soft_cap, softmax.target_logit);
    float missed = slope * (float)(softmax.others / total), inverse = (float)(1 / total);
    for (int output = OW_HEAD_DX; output <= OW_HEAD_DU; output++) {
        int32_t cols = block->op->operand[output].cols;
        for (int32_t i = 0; i < cols; i += LANES) {
            float *sums = operand_row(block, output, row) + i;
            int count = OW_MIN(LANES, cols - i);
            vec_store_first(sums, missed * vec_load_first(kept + i, count) - inverse * vec_load_first(sums, count),
                            count);
        }
        kept += cols;
    }
}

static void run_head(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    head_block block = first_block(cpu, op, workspace);
    for (bool goes_on = block.targets > 0 && block.tokens > 0; goes_on; goes_on = next_block(&block)) {
        multiply(&block, logits_product(&block));
        for_each_row(&block, advance_softmax);
        add_expectations(&block);
        if (block.first_token + block.tokens == op->total_rows)
            for_each_row(&block, finish_row);
    }
}

// Replaces a row of logits by its row of G.
static void differentiate_row(const head_block *block, int64_t row) {
    float *logits = logits_row(block, row);
    float factor = *operand_row(block, OW_HEAD_GRAD_FACTORS, row);
    float log_total = operand_row(block, OW_HEAD_GRAD_SCORES, row)[1];
    int64_t target = target_col(block, row);
    const float cap = block->op->attributes.head.soft_cap;
    cap_logits(logits, block->tokens, cap);
    float at_target =
        target >= 0 ? -factor * expm1f(logits[target] - log_total) * ow_cap_slope(cap, logits[target]) : 0;
    pad_logits(logits, block->tokens, -INFINITY);
    for (int64_t i = 0; i < block->tokens; i += LANES) {
        vec logit = vec_load(logits + i);
        vec_store(logits + i, sloped(-factor * vec_exp(logit - log_total), logit, cap));
    }
    if (target >= 0)
        logits[target] = at_target;
}

// It runs without targets too, as outputs that are not added to must become zeros.
static void run_head_grad(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    head_block block = first_block(cpu, op, workspace);
    for (bool goes_on = block.tokens > 0; goes_on; goes_on = next_block(&block)) {
        multiply(&block, logits_product(&block));
        for_each_row(&block, differentiate_row);
        multiply(&block, gradient_product(&block, OW_HEAD_GRAD_DW));
        multiply(&block, gradient_product(&block, OW_HEAD_GRAD_DB));
    }
}

static size_t workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)bounds;
    head_block block = first_block(cpu, op, NULL);
    ow_gemm logits = logits_product(&block);
    ow_gemm gradient = op->kind == OW_OP_HEAD ? expectation_product(&block, OW_HEAD_DX, 0, block.tokens)
                                              : gradient_product(&block, OW_HEAD_GRAD_DW);
    // The adapter's products are in f32, for which every product's workspace has room.
    size_t for_logits = OW_ISA_NAME(ow_gemm_workspace_bytes)(cpu, &logits);
    size_t for_gradient = gradient.c.cols > 0 ? OW_ISA_NAME(ow_gemm_workspace_bytes)(cpu, &gradient) : 0;
    return rescale_bytes(block.targets) + logits_bytes(block.targets) + OW_MAX(for_logits, for_gradient);
}

const ow_cpu_kernel OW_KERNEL(head) = {run_head, workspace_bytes};
const ow_cpu_kernel OW_KERNEL(head_grad) = {run_head_grad, workspace_bytes};
