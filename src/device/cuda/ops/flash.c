// Flash attention: a kernel for each pass goes over the inputs' tiles.
#include "device/cuda/kernels/flash.h"
#include "device/cuda/kernels/slots.h"
#include "device/cuda/launch.h"
#include "device/cuda/ops/rows.h"
#include "op/addressing.h"

enum { SMALLEST_HEAD = 64, ENOUGH_HEADS = 16 };
// Decoding gives each split a block if there would otherwise be so few for each multiprocessor, and its workspace holds
// them: so many, over all rows.
enum { FEW_BLOCKS = 2, MOST_SPLITS = 1024 };

// Assumed, and on the slow side: what one multiprocessor makes of these kernels, in f32 and in bf16.
static const double processor_flops_per_second[] = {[OW_PRECISION_F32] = 2e10, [OW_PRECISION_BF16] = 2e11};

typedef struct {
    const char *name;
    ow_flash_pass pass;
    int32_t padded_size, slabs, visitors, parts, parked;
} kernel;

#define DESCRIBE(name, ...) {#name, __VA_ARGS__},
static const kernel f32_kernels[] = {OW_FLASH_F32_KERNELS(DESCRIBE)};
static const kernel bf16_kernels[] = {OW_FLASH_BF16_KERNELS(DESCRIBE)};
static const kernel sparse_kernels[] = {OW_FLASH_SPARSE_KERNELS(DESCRIBE)};

static bool in_bf16(const ow_op *op) {
    return op->attributes.precision == OW_PRECISION_BF16;
}

static ow_dtype tile_dtype(const ow_op *op) {
    return in_bf16(op) ? OW_BF16 : OW_F32;
}

static char *take(char *workspace, size_t *used, size_t bytes) {
    char *start = workspace ? workspace + *used : NULL;
    *used += ow_round_up(bytes, OW_WORKSPACE_ALIGNMENT);
    return start;
}

// A model with few key heads would leave most of a card idle in the dkv pass. The count follows from the heads alone,
// so that the order of sums does not depend on the card. A tile with earlier keys has blocks enough.
static int32_t share_count(int32_t heads, int32_t kv_heads) {
    int32_t shares = 1;
    while (kv_heads * shares < heads && (kv_heads * shares < ENOUGH_HEADS || heads / kv_heads % shares != 0))
        shares++;
    return shares;
}

static ow_tensor take_dense(char *workspace, size_t *used, ow_dtype dtype, int32_t rows, int32_t cols) {
    return ow_dense_tensor(take(workspace, used, ow_dense_bytes(dtype, rows, cols)), dtype, rows, cols);
}

static ow_tensor shares_of(ow_tensor whole, int32_t shares, char *workspace, size_t *used) {
    return shares == 1 ? whole : take_dense(workspace, used, OW_F32, whole.rows, whole.cols * shares);
}

// Kernels read any input where it lies, but only aligned chunks of their own type at full speed, and in f32 they need
// those for their residents. So others are staged in the workspace first; though never a cache, which is read but once.
static void place_input(const ow_op *op, bool is_keyed, ow_flash_input *input, char *workspace, size_t *used) {
    const int32_t size = op->attributes.attention.head_size;
    const bool fits = input->rows.dtype == tile_dtype(op) && size % OW_OCTET == 0;
    input->heads = input->rows.cols / size;
    input->head_cols = size;
    if (op->attributes.decodes ? !in_bf16(op) && !is_keyed : !in_bf16(op) || !fits) {
        input->source = input->rows;
        input->head_cols = (int32_t)ow_round_up((size_t)size, OW_OCTET);
        input->rows = take_dense(workspace, used, tile_dtype(op), input->rows.rows, input->heads * input->head_cols);
    }
    input->has_chunks = input->source.cols ||
                        (fits && ((uintptr_t)input->rows.data | (uintptr_t)input->rows.stride) % OW_FLASH_CHUNK == 0);
}

// Fills in all but the pack, and returns the bytes of the workspace, which may be NULL. Decoding's partials follow.
static size_t lay_out(const ow_op *op, char *workspace, ow_flash_arguments *args) {
    const bool backward = op->kind == OW_OP_ATTENTION_BACK;
    const ow_tensor *operand = op->operand, *forward = operand + ow_forward_operands_at(op->kind);
    *args = (ow_flash_arguments){.input = {{forward[OW_ATTN_Q]}, {forward[OW_ATTN_K]}, {forward[OW_ATTN_V]}},
                                 .o = forward[OW_ATTN_O],
                                 .lse = forward[OW_ATTN_LSE],
                                 .head_size = op->attributes.attention.head_size,
                                 .padded_size = op->attributes.attention.block ? OW_FLASH_LARGEST_HEAD : SMALLEST_HEAD,
                                 .window = op->attributes.attention.window,
                                 .scale = op->attributes.scale,
                                 .soft_cap = op->attributes.attention.soft_cap,
                                 .kept_blocks = forward[OW_ATTN_BLOCKS],
                                 .block_size = op->attributes.attention.block};
    while (args->padded_size < args->head_size)
        args->padded_size *= 2;
    size_t used = 0;
    if (backward) {
        args->input[OW_FLASH_DO].rows = operand[OW_ATTN_BACK_DO];
        args->dq = operand[OW_ATTN_BACK_DQ];
        args->dk = operand[OW_ATTN_BACK_DK];
        args->dv = operand[OW_ATTN_BACK_DV];
        args->shares = args->dk.rows > args->dq.rows ? 1 : share_count(args->lse.cols, args->dk.cols / args->head_size);
        args->adds = ow_op_adds(op, OW_ATTN_BACK_DK) || args->dk.rows > args->dq.rows;
        args->dk_shares = shares_of(args->dk, args->shares, workspace, &used);
        args->dv_shares = shares_of(args->dv, args->shares, workspace, &used);
        args->statistics = take(workspace, &used, (size_t)args->lse.rows * (size_t)args->lse.cols * OW_FLASH_CHUNK);
    }
    for (int i = 0; i < (backward ? OW_FLASH_INPUTS : OW_FLASH_DO); i++)
        place_input(op, i == OW_FLASH_K || i == OW_FLASH_V, &args->input[i], workspace, &used);
    args->partials = (float *)take(workspace, &used, 0);
    return used;
}

static void stage(ow_cuda *cuda, const ow_flash_arguments *args) {
    int32_t rows = 0;
    uint64_t bytes = 0;
    for (const ow_flash_input *input = args->input; input < args->input + OW_FLASH_INPUTS; input++) {
        rows = OW_MAX(rows, input->source.rows);
        bytes += input->source.cols ? ow_tensor_bytes(&input->source) + ow_tensor_bytes(&input->rows) : 0;
    }
    ow_cuda_launch(cuda, "ow_flash_stage", (ow_cuda_grid){{rows, OW_FLASH_INPUTS}, OW_FLASH_THREADS}, args,
                   (ow_cuda_cost){bytes});
}

static uint64_t partials_bytes(const ow_flash_arguments *args, int64_t splits) {
    return (uint64_t)(splits * args->lse.cols * ow_flash_partial_floats(args->padded_size)) * sizeof(float);
}

static uint64_t output_bytes(const ow_flash_arguments *args) {
    return ow_tensor_bytes(&args->o) + ow_tensor_bytes(&args->lse);
}

// Beside the inputs.
static uint64_t bytes_of_pass(const ow_flash_arguments *args, ow_flash_pass pass) {
    const uint64_t statistics = (uint64_t)args->lse.rows * (uint64_t)args->lse.cols * OW_FLASH_CHUNK;
    if (pass == OW_FLASH_DKV)
        return statistics + (args->adds && args->shares == 1 ? 4 : 2) * ow_tensor_bytes(&args->dk_shares);
    if (pass == OW_FLASH_DQ)
        return output_bytes(args) + statistics * 3 / 2 + ow_tensor_bytes(&args->dq);
    return args->splits > 1 ? partials_bytes(args, (int64_t)args->lse.rows * args->splits) : output_bytes(args);
}

static ow_cuda_cost cost_of_pass(const ow_op *op, const ow_flash_arguments *args, ow_flash_pass pass) {
    static const int products[] = {
        [OW_FLASH_FORWARD] = 2, [OW_FLASH_DQ] = 3, [OW_FLASH_DKV] = 4, [OW_FLASH_DECODE] = 2};
    double pairs = 0;
    int64_t keys_read = 0;
    for (const ow_segment *own = op->pack->segments; own < op->pack->segments + op->pack->segment_count; own++) {
        const double keys = own->first_position + own->keys - (own->causal ? own->rows / 2.0 : 0);
        pairs += own->rows * (args->window ? OW_MIN(keys, args->window) : keys);
        keys_read += args->window ? OW_MIN(own->keys, (int64_t)own->rows + args->window - 1) : own->keys;
    }
    uint64_t bytes = bytes_of_pass(args, pass) + ow_tensor_bytes(&args->kept_blocks);
    for (int i = 0; i < OW_FLASH_INPUTS; i++) {
        const ow_tensor *input = &args->input[i].rows;
        bytes += (uint64_t)(i == OW_FLASH_K || i == OW_FLASH_V ? keys_read : input->rows) *
                 ow_row_bytes(input->dtype, input->cols);
    }
    return (ow_cuda_cost){bytes, 2 * pairs * products[pass] * args->padded_size * args->lse.cols,
                          in_bf16(op) ? OW_PRECISION_BF16 : OW_PRECISION_F32};
}

// Under a watchdog a pass is cut into launches, which changes no bit. The busiest blocks have about twice the mean's
// work.
static int64_t launch_count(const ow_cuda *cuda, const ow_cuda_cost *cost, int64_t blocks) {
    const ow_cuda_card *card = ow_cuda_card_of(cuda);
    const double seconds = 2 * cost->flops / (processor_flops_per_second[cost->precision] * card->processors);
    return card->launch_seconds > 0
               ? OW_MIN((int64_t)(seconds / card->launch_seconds) + 1, ow_ceil_div(blocks, card->processors))
               : 1;
}

// The most that a row has, if each is to get a block; or else 1.
static int32_t split_count(const ow_cuda *cuda, const ow_op *op, int64_t blocks) {
    int64_t most = 1;
    for (const ow_segment *own = op->pack->segments; own < op->pack->segments + op->pack->segment_count; own++) {
        int64_t splits = 0;
        for (const ow_segment *source = own; source && own->rows > 0; source = ow_parent_of(op->pack, source))
            splits += ow_ceil_div(source->keys, OW_FLASH_SPLIT);
        most = OW_MAX(most, splits);
    }
    const int32_t window = op->attributes.attention.window;
    const bool is_worth_it =
        blocks < (int64_t)FEW_BLOCKS * ow_cuda_card_of(cuda)->processors && (!window || window > OW_FLASH_SPLIT);
    return is_worth_it && most * op->pack->rows <= MOST_SPLITS ? (int32_t)most : 1;
}

// As `tiling` lays them out. The outputs leave through the same memory, by each_octet_of.
static size_t shared_bytes_of(const ow_op *op, const kernel *chosen) {
    const size_t pitch = ow_row_bytes(tile_dtype(op), chosen->padded_size) + OW_FLASH_CHUNK;
    const size_t tiles = (in_bf16(op) ? 4 : 2) * (size_t)chosen->visitors * pitch;
    const size_t outputs = (size_t)OW_FLASH_WARPS * 256 * (size_t)(chosen->padded_size / chosen->parts / OW_OCTET + 1);
    return OW_MAX(tiles + (size_t)chosen->parked * OW_FLASH_THREADS * OW_FLASH_CHUNK, outputs);
}

static void run_pass(ow_cuda *cuda, const ow_op *op, ow_flash_arguments *args, ow_flash_pass pass) {
    const kernel *chosen = args->block_size ? sparse_kernels : in_bf16(op) ? bf16_kernels : f32_kernels;
    while (chosen->pass != pass || chosen->padded_size != args->padded_size)
        chosen++;
    const int32_t residents = OW_FLASH_WARPS * OW_FLASH_SLAB * chosen->slabs;
    const int32_t kv_heads = args->input[OW_FLASH_K].heads;
    const int32_t heads = pass == OW_FLASH_DKV      ? kv_heads * args->shares
                          : pass == OW_FLASH_DECODE ? kv_heads
                                                    : args->lse.cols;
    const int32_t rows = pass == OW_FLASH_DKV ? args->dk.rows : op->pack->rows * (args->lse.cols / heads);
    args->blocks = ow_first_slot(args->segment_count, rows, residents) * heads;
    args->splits = pass == OW_FLASH_DECODE ? split_count(cuda, op, args->blocks) : 1;
    const size_t shared_bytes = shared_bytes_of(op, chosen);
    ow_cuda_cost cost = cost_of_pass(op, args, pass);
    const int64_t launches = launch_count(cuda, &cost, args->blocks);
    cost.bytes /= (uint64_t)launches;
    cost.flops /= (double)launches;
    for (int64_t i = 0; i < launches; i++) {
        args->first_block = (int32_t)(args->blocks * i / launches);
        const int64_t blocks = args->blocks * (i + 1) / launches - args->first_block;
        ow_cuda_launch(cuda, chosen->name,
                       (ow_cuda_grid){{blocks, OW_MAX(chosen->parts, args->splits)}, OW_FLASH_THREADS, shared_bytes},
                       args, cost);
    }
}

static void run(ow_cuda *cuda, const ow_op *op, void *workspace) {
    if (op->pack->rows == 0)
        return;
    ow_flash_arguments args;
    lay_out(op, workspace, &args);
    args.segments = ow_cuda_pack(cuda, op).segments;
    args.segment_count = op->pack->segment_count;
    stage(cuda, &args);
    if (op->kind == OW_OP_ATTENTION) {
        run_pass(cuda, op, &args, op->attributes.decodes ? OW_FLASH_DECODE : OW_FLASH_FORWARD);
        if (args.splits > 1)
            ow_cuda_launch(cuda, "ow_flash_merge_splits",
                           (ow_cuda_grid){{args.lse.rows, args.lse.cols}, args.padded_size}, &args,
                           (ow_cuda_cost){bytes_of_pass(&args, OW_FLASH_DECODE) + output_bytes(&args)});
        return;
    }
    for (int i = 0; i < 2 && args.adds && !ow_op_adds(op, OW_ATTN_BACK_DK); i++) // some keys are of no segment
        ow_cuda_convert(cuda, op->operand[OW_ATTN_BACK_DK + i], (ow_tensor){0}, 0);
    run_pass(cuda, op, &args, OW_FLASH_DQ);
    run_pass(cuda, op, &args, OW_FLASH_DKV);
    if (args.shares > 1)
        ow_cuda_launch(
            cuda, "ow_flash_sum_shares", (ow_cuda_grid){{args.dk.rows, 2}, OW_FLASH_THREADS}, &args,
            (ow_cuda_cost){2 * (ow_tensor_bytes(&args.dk_shares) + (args.adds ? 2 : 1) * ow_tensor_bytes(&args.dk))});
}

static size_t workspace_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda;
    ow_flash_arguments args;
    ow_op first_tile = *op;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        first_tile.operand[i].rows = OW_MIN(op->operand[i].rows, op->operand[0].rows);
    const size_t with_shares = lay_out(&first_tile, NULL, &args), with_all_keys = lay_out(op, NULL, &args);
    // Each ancestor's last split may be short.
    const int64_t rows = args.lse.rows, splits = args.input[OW_FLASH_K].rows.rows / OW_FLASH_SPLIT + bounds->segments;
    const int64_t partials = op->attributes.decodes ? OW_MAX(OW_MIN(rows * splits, MOST_SPLITS), rows) : 0;
    return OW_MAX(with_shares, with_all_keys) + partials_bytes(&args, partials);
}

static const char *refusal(const ow_cuda *cuda, const ow_op *op) {
    (void)cuda;
    if (op->attributes.attention.head_size > OW_FLASH_LARGEST_HEAD)
        return "its head sizes end at 256";
    if (op->attributes.attention.block && !in_bf16(op))
        return "it takes chosen blocks of keys only in bf16";
    return op->attributes.scale > 0 && op->attributes.attention.soft_cap >= 0 ? NULL
                                                                              : "it needs a positive scale for scores";
}

const ow_cuda_operation ow_cuda_flash_attention = {run, workspace_bytes, refusal};
