// Textbook attention, in f32: whole matrices of scores, for one head of one segment at a time.
#include "device/cuda/kernels/attention_math.h"
#include "device/cuda/ops/rows.h"
#include "op/addressing.h"
#include "op/subtensor.h"

typedef struct {
    ow_cuda *cuda;
    const ow_op *op;
    const ow_segment *segment;
    int32_t head, kv_head, size;
    void *sums;      // f32 [rows, size], for an output in bf16
    void *workspace; // for products
} one_head;

static const ow_tensor *forward_operands(const ow_op *op) {
    return op->operand + ow_forward_operands_at(op->kind);
}

static ow_tensor queries_of(const one_head *h, ow_tensor tensor) {
    return subtensor_cols(subtensor_rows(tensor, h->segment->first_row, h->segment->rows), (int64_t)h->head * h->size,
                          h->size);
}

typedef enum { MAKE_SQUARE, SUM_INTO_QUERIES, ADD_TO_KEYS } product_form;

// With `square` as [rows, keys], for the segment and each ancestor: square = queries keys^T, or
// queries = square keys, or keys += square^T queries.
static void multiply(const one_head *h, product_form form, ow_tensor square, ow_tensor by_query, ow_tensor by_key,
                     float scale) {
    const ow_tensor own = queries_of(h, by_query);
    const bool rounds = form == SUM_INTO_QUERIES && own.dtype != OW_F32;
    const ow_tensor queries = rounds ? ow_dense_tensor(h->sums, OW_F32, own.rows, own.cols) : own;
    int32_t start = 0;
    for (const ow_segment *source = h->segment; source;
         start += source->keys, source = ow_parent_of(h->op->pack, source)) {
        const ow_tensor keys = subtensor_cols(subtensor_rows(by_key, source->first_key, source->keys),
                                              (int64_t)h->kv_head * h->size, h->size);
        const ow_tensor part = subtensor_cols(square, start, source->keys);
        const ow_cuda_product forms[] = {
            [MAKE_SQUARE] = {part, queries, keys, .b_transposed = true, .scale = scale},
            [SUM_INTO_QUERIES] = {queries, part, keys, .add = start > 0, .scale = scale},
            [ADD_TO_KEYS] = {keys, part, queries, .a_transposed = true, .add = true, .scale = scale},
        };
        ow_cuda_multiply(h->cuda, &forms[form], h->workspace);
    }
    if (rounds)
        ow_cuda_convert(h->cuda, own, queries, 0);
}

static void attend(const one_head *h, ow_math_arguments arguments) {
    const ow_op *op = h->op;
    const ow_tensor *t = op->operand, *forward = forward_operands(op);
    const float scale = op->attributes.scale;
    const ow_cuda_grid grid = {{ow_ceil_div(h->segment->rows, OW_ROW_WARPS)}, OW_ROW_THREADS};
    const uint64_t square = ow_tensor_bytes(&arguments.scores);
    arguments.blocks = forward[OW_ATTN_BLOCKS];
    arguments.lse =
        subtensor_cols(subtensor_rows(forward[OW_ATTN_LSE], h->segment->first_row, h->segment->rows), h->head, 1);
    multiply(h, MAKE_SQUARE, arguments.scores, forward[OW_ATTN_Q], forward[OW_ATTN_K], scale);
    if (op->kind == OW_OP_ATTENTION) {
        ow_cuda_launch(h->cuda, "ow_math_softmax", grid, &arguments, (ow_cuda_cost){2 * square});
        multiply(h, SUM_INTO_QUERIES, arguments.scores, t[OW_ATTN_O], t[OW_ATTN_V], 1);
        return;
    }
    arguments.o = queries_of(h, t[OW_ATTN_BACK_O]);
    arguments.d_o = queries_of(h, t[OW_ATTN_BACK_DO]);
    multiply(h, MAKE_SQUARE, arguments.d_scores, t[OW_ATTN_BACK_DO], t[OW_ATTN_BACK_V], 1);
    ow_cuda_launch(h->cuda, "ow_math_softmax_back", grid, &arguments,
                   (ow_cuda_cost){4 * square + 2 * ow_tensor_bytes(&arguments.o)});
    multiply(h, ADD_TO_KEYS, arguments.scores, t[OW_ATTN_BACK_DO], t[OW_ATTN_BACK_DV], 1);
    multiply(h, ADD_TO_KEYS, arguments.d_scores, t[OW_ATTN_BACK_Q], t[OW_ATTN_BACK_DK], scale);
    multiply(h, SUM_INTO_QUERIES, arguments.d_scores, t[OW_ATTN_BACK_DQ], t[OW_ATTN_BACK_K], scale);
}

static size_t squares_bytes(const ow_op *op, int64_t rows, int64_t keys) {
    return (op->kind == OW_OP_ATTENTION ? 1 : 2) * ow_dense_bytes(OW_F32, rows, keys);
}

static size_t sums_bytes(const ow_op *op) {
    const ow_tensor *output = &op->operand[OW_OUTPUT];
    return output->dtype == OW_F32 ? 0 : ow_dense_bytes(OW_F32, output->rows, op->attributes.attention.head_size);
}

static void run(ow_cuda *cuda, const ow_op *op, void *workspace) {
    const ow_tensor *forward = forward_operands(op);
    const int32_t group = forward[OW_ATTN_Q].cols / forward[OW_ATTN_K].cols;
    if (op->kind == OW_OP_ATTENTION_BACK && !ow_op_adds(op, OW_ATTN_BACK_DK)) {
        ow_cuda_convert(cuda, op->operand[OW_ATTN_BACK_DK], (ow_tensor){0}, 0);
        ow_cuda_convert(cuda, op->operand[OW_ATTN_BACK_DV], (ow_tensor){0}, 0);
    }
    for (int32_t index = 0; index < op->pack->segment_count; index++) {
        const ow_segment *segment = &op->pack->segments[index];
        int64_t keys = segment->keys;
        for (const ow_segment *source = ow_parent_of(op->pack, segment); source;
             source = ow_parent_of(op->pack, source))
            keys += source->keys;
        char *second = (char *)workspace + ow_dense_bytes(OW_F32, segment->rows, keys);
        const ow_math_arguments arguments = {op->attributes, ow_cuda_pack(cuda, op).segments, index,
                                             ow_dense_tensor(workspace, OW_F32, segment->rows, keys),
                                             ow_dense_tensor(second, OW_F32, segment->rows, keys)};
        char *sums = (char *)workspace + squares_bytes(op, segment->rows, keys);
        for (int32_t head = 0; segment->rows > 0 && head < forward[OW_ATTN_LSE].cols; head++)
            attend(&(one_head){cuda, op, segment, head, head / group, op->attributes.attention.head_size, sums,
                               sums + sums_bytes(op)},
                   arguments);
    }
}

// No size of any of its products is larger than the keys or the head.
static size_t workspace_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    const ow_tensor largest =
        ow_dense_tensor(NULL, OW_F32, OW_MAX(bounds->pack_keys, op->attributes.attention.head_size),
                        OW_MAX(bounds->pack_keys, op->attributes.attention.head_size));
    return squares_bytes(op, OW_MIN(bounds->pack_rows, bounds->pack_keys), bounds->pack_keys) + sums_bytes(op) +
           ow_cuda_multiply_workspace_bytes(cuda, &(ow_cuda_product){largest, largest, largest});
}

const ow_cuda_operation ow_cuda_math_attention = {run, workspace_bytes};
