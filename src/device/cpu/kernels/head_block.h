// What the head and its weights' gradient share: the walk over blocks of logits. A block is made, turned into weights
// where it lies, and multiplied at once, so logits never leave the cache.
#pragma once

#include "base/memory.h"
#include "base/numbers.h"
#include "device/cpu/kernels/gemm.h"
#include "op/subtensor.h"

enum {
    BLOCK_CELLS = 3,
    BLOCK_TOKENS = BLOCK_CELLS * OW_CELL_ROWS,
    BLOCK_TARGETS = 4 * OW_CELL_ROWS,
    LOGITS_STRIDE = (BLOCK_TOKENS + 16) * sizeof(float), // padded, so that rows fall into different cache sets
    ROWS_PER_TASK = 16,
};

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

static inline size_t rescale_bytes(int64_t targets) {
    return ow_round_up((size_t)targets * BLOCK_CELLS * sizeof(float), OW_PAGE);
}

static inline size_t logits_bytes(int64_t targets) {
    return ow_round_up((size_t)targets * LOGITS_STRIDE, OW_PAGE);
}

// The first block, which is also the largest.
static inline head_block first_block(const ow_cpu *cpu, const ow_op *op, char *workspace) {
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
static inline bool next_block(head_block *block) {
    block->first_target += block->targets;
    if (block->first_target == block->x->rows) {
        block->first_target = 0;
        block->first_token += block->tokens;
    }
    block->targets = OW_MIN(block->x->rows - block->first_target, BLOCK_TARGETS);
    block->tokens = OW_MIN(block->op->first_row + block->w->rows - block->first_token, BLOCK_TOKENS);
    return block->tokens > 0;
}

static inline ow_tensor logits_of(const head_block *block) {
    return (ow_tensor){block->logits, LOGITS_STRIDE, (int32_t)block->targets, (int32_t)block->tokens, OW_F32};
}

static inline ow_tensor targets_of(const head_block *block, const ow_tensor *tensor) {
    return subtensor_rows(*tensor, block->first_target, block->targets);
}

static inline ow_tensor tokens_of_sliced(const head_block *block, const ow_tensor *tensor) {
    return subtensor_rows(*tensor, block->first_token - block->op->first_row, block->tokens);
}

static inline ow_tensor tokens_of_whole(const head_block *block, const ow_tensor *tensor) {
    return subtensor_rows(*tensor, block->first_token, block->tokens);
}

// The column of the block that holds a row's target, or -1.
static inline int64_t target_col(const head_block *block, int64_t row) {
    int64_t col = block->op->pack->targets[block->first_target + row].token - block->first_token;
    return col >= 0 && col < block->tokens ? col : -1;
}

static inline ow_gemm logits_product(const head_block *block) {
    return (ow_gemm){
        .c = logits_of(block),
        .term_count = block->u->cols > 0 ? 2 : 1,
        .terms = {{targets_of(block, block->x), tokens_of_sliced(block, block->w), .b_transposed = true, .scale = 1},
                  {targets_of(block, block->u), tokens_of_whole(block, block->b), .b_transposed = true, .scale = 1}},
        .precision = block->op->attributes.precision,
    };
}

// Of the products that read weights: never int8.
static inline ow_precision gradient_precision(const head_block *block) {
    ow_precision precision = block->op->attributes.precision;
    if (precision == OW_PRECISION_INT8)
        return block->cpu->bf16 && block->op->kind == OW_OP_HEAD ? OW_PRECISION_BF16 : OW_PRECISION_F32;
    return precision;
}

// A product for an absent output has no columns, and does nothing.
static inline void multiply(const head_block *block, ow_gemm gemm) {
    OW_ISA_NAME(ow_gemm_run)(block->cpu, &gemm, block->gemm_workspace);
}

typedef struct {
    const head_block *block;
    void (*body)(const head_block *block, int64_t row);
} row_job;

static inline void run_rows(void *context, int64_t index, int worker) {
    const row_job *job = context;
    (void)worker;
    for (int64_t row = index * ROWS_PER_TASK; row < OW_MIN((index + 1) * ROWS_PER_TASK, job->block->targets); row++)
        job->body(job->block, row);
}

static inline void for_each_row(const head_block *block, void (*body)(const head_block *block, int64_t row)) {
    row_job job = {block, body};
    ow_pool_run(block->cpu->pool, ow_ceil_div(block->targets, ROWS_PER_TASK), run_rows, &job);
}

static inline float *logits_row(const head_block *block, int64_t row) {
    return (float *)((char *)block->logits + row * LOGITS_STRIDE);
}

static inline float *operand_row(const head_block *block, int operand, int64_t row) {
    return ow_row(&block->op->operand[operand], block->first_target + row);
}

// Fills a row's last vector, for which the stride has room.
static inline void pad_logits(float *logits, int64_t count, float value) {
    for (; count % LANES != 0; count++)
        logits[count] = value;
}

static inline void cap_logits(float *logits, int64_t count, float cap) {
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

// `weights` is the largest product that reads the block's weights. The adapter's are in f32, for which every product's
// workspace has room.
static inline size_t block_workspace_bytes(const head_block *block, ow_gemm weights) {
    const ow_gemm logits = logits_product(block);
    const size_t for_logits = OW_ISA_NAME(ow_gemm_workspace_bytes)(block->cpu, &logits);
    const size_t for_weights = weights.c.cols > 0 ? OW_ISA_NAME(ow_gemm_workspace_bytes)(block->cpu, &weights) : 0;
    return rescale_bytes(block->targets) + logits_bytes(block->targets) + OW_MAX(for_logits, for_weights);
}
