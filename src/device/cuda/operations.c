// The table of operations, which is all that a card and a dry device share.
#include "device/cuda/state.h"

#include "base/memory.h"
#include "device/cuda/kernels/experts.h"
#include "device/cuda/ops/mma_product.h"

#include <stdio.h>

enum { FEWEST_REAL_PROCESSORS = 8 }; // a smaller card is a test's, whose small matrices should have several cells

const ow_cuda_operation *ow_cuda_operation_of(const ow_op *op) {
    static const ow_cuda_operation *const attention[OW_ATTENTION_COUNT] = {
        [OW_ATTENTION_MATH] = &ow_cuda_math_attention,
        [OW_ATTENTION_FLASH] = &ow_cuda_flash_attention,
        [OW_ATTENTION_CUDNN] = &ow_cuda_cudnn_attention,
    };
    static const ow_cuda_operation *const others[OW_OP_COUNT] = {
        [OW_OP_EMBED] = &ow_cuda_embed,
        [OW_OP_EMBED_BACK] = &ow_cuda_embed_back,
        [OW_OP_RMSNORM] = &ow_cuda_rmsnorm,
        [OW_OP_RMSNORM_BACK] = &ow_cuda_rmsnorm_back,
        [OW_OP_LINEAR] = &ow_cuda_linear,
        [OW_OP_LINEAR_BACK] = &ow_cuda_linear_back,
        [OW_OP_WEIGHT_GRAD] = &ow_cuda_weight_grad,
        [OW_OP_BIAS_GRAD] = &ow_cuda_bias_grad,
        [OW_OP_ROPE_TABLE] = &ow_cuda_rope_table,
        [OW_OP_ROPE] = &ow_cuda_rope,
        [OW_OP_GLU] = &ow_cuda_glu,
        [OW_OP_GLU_BACK] = &ow_cuda_glu_back,
        [OW_OP_INDEX] = &ow_cuda_index,
        [OW_OP_SINK] = &ow_cuda_sink,
        [OW_OP_SINK_GRAD] = &ow_cuda_sink_grad,
        [OW_OP_CONVOLVE] = &ow_cuda_convolve,
        [OW_OP_CONVOLVE_BACK] = &ow_cuda_convolve_back,
        [OW_OP_DELTA] = &ow_cuda_delta,
        [OW_OP_DELTA_BACK] = &ow_cuda_delta_back,
        [OW_OP_ROUTE] = &ow_cuda_route,
        [OW_OP_ROUTE_BACK] = &ow_cuda_route_back,
        [OW_OP_DISPATCH] = &ow_cuda_dispatch,
        [OW_OP_COMBINE] = &ow_cuda_combine,
        [OW_OP_JOIN] = &ow_cuda_join,
        [OW_OP_SPLIT] = &ow_cuda_split,
        [OW_OP_MODULATE] = &ow_cuda_modulate,
        [OW_OP_COLUMNS] = &ow_cuda_columns,
        [OW_OP_REPEAT] = &ow_cuda_repeat,
        [OW_OP_CACHE_WRITE] = &ow_cuda_cache_write,
        [OW_OP_SELECT] = &ow_cuda_select,
        [OW_OP_SELECT_BACK] = &ow_cuda_select_back,
        [OW_OP_DROPOUT] = &ow_cuda_dropout,
        [OW_OP_SCALE_ROWS] = &ow_cuda_scale_rows,
        [OW_OP_ROW_DOT] = &ow_cuda_row_dot,
        [OW_OP_HEAD] = &ow_cuda_head,
        [OW_OP_HEAD_GRAD] = &ow_cuda_head_grad,
        [OW_OP_SUM_SQUARES] = &ow_cuda_sum_squares,
        [OW_OP_STEP] = &ow_cuda_step,
        [OW_OP_SAMPLE] = &ow_cuda_sample,
    };
    if (ow_is_mma_linear(op))
        return &ow_cuda_mma_linear;
    return ow_attends(op->kind) ? attention[op->attributes.attention.backend] : others[op->kind];
}

static const char *refusal(const ow_device *device, const ow_op *op) {
    const ow_cuda *cuda = ow_cuda_enter(device);
    const ow_cuda_operation *operation = ow_cuda_operation_of(op);
    if (!operation)
        return "it has no kernel for the GPU";
    if (op->attributes.precision == OW_PRECISION_FP8 && cuda->card.capability < 89)
        return "this GPU has no fp8 products, which begin with sm_89; it has int8 ones";
    if (op->attributes.precision == OW_PRECISION_BF16 && device->fastest_float != OW_PRECISION_BF16)
        return "this GPU has no bf16 products, which begin with sm_80";
    return operation->refusal ? operation->refusal(cuda, op) : NULL;
}

static size_t prepare(ow_device *device, const ow_op *asked, const ow_pack_bounds *bounds) {
    ow_cuda *cuda = ow_cuda_enter(device);
    const ow_op real = ow_cuda_real_op(cuda, asked), *op = &real;
    const bool failed = ow_queues_are_skipping(&cuda->queued); // a graph that did not build would take seconds again
    const ow_cuda_operation *operation = ow_cuda_operation_of(op);
    if (!operation)
        ow_cuda_fail(cuda, "%s has no kernel for the GPU; use --device cpu", ow_op_signature_of(op->kind)->name);
    return operation && operation->workspace_bytes && !failed ? operation->workspace_bytes(cuda, op, bounds) : 0;
}

int32_t ow_cuda_cell_rows(const ow_cuda *cuda, const ow_op *op) {
    return ow_op_cell_rows(op, cuda->queued.device.cell_elements);
}

ow_cuda *ow_cuda_new(void) {
    ow_cuda *cuda = ow_alloc(1, sizeof *cuda);
    if (!cuda)
        return NULL;
    cuda->queued.hands_on = true;
    cuda->queued.device = (ow_device){.name = "cuda",
                                      .detail = cuda->description,
                                      .tile_rows = ow_tile_rows(4096),
                                      .experts_at_once = OW_MOST_EXPERTS,
                                      .refusal = refusal,
                                      .pack_bytes = ow_cuda_pack_bytes,
                                      .prepare = prepare};
    return cuda;
}

void ow_cuda_set_card(ow_cuda *cuda, const char *name, ow_cuda_card card) {
    cuda->card = card;
    cuda->queued.device.fastest_float = card.capability >= 80 ? OW_PRECISION_BF16 : OW_PRECISION_F16;
    cuda->queued.device.bf16_activations =
        card.capability >= 80 ? 1U << OW_PRECISION_BF16 | 1U << OW_PRECISION_INT8 | 1U << OW_PRECISION_FP8 : 0;
    // Each cell is a product of its own, which reads the activations again. Most matrices of an 8B model are one cell.
    cuda->queued.device.cell_elements = card.processors >= FEWEST_REAL_PROCESSORS ? 1 << 26 : 0;
    snprintf(cuda->description, sizeof cuda->description, "%s, sm_%d", name, card.capability);
}

const ow_cuda_card *ow_cuda_card_of(const ow_cuda *cuda) {
    return &cuda->card;
}
