// Launches the linear layers of kernels/direct.cu, several at once.
#include "device/cuda/ops/products.h"

enum { ROW_TILES_TOGETHER = 8, PIECE = 16 };

typedef struct {
    const char *kernel;
    int rows, cols; // of a block's tile of Y
    int parts;      // sums for each element, which meet in shared memory
} tiling;

// It may take f32 in place of bf16, and does where the adapter's term must be f32.
static bool on_tensor_cores(const ow_cuda *cuda, const ow_op *op) {
    return ow_rounds_adapter(cuda, op) ||
           (op->attributes.precision == OW_PRECISION_BF16 && !op->operand[OW_LINEAR_U].cols);
}

// All on tensor cores give the same bits.
static tiling tiling_of(const ow_cuda *cuda, const ow_op *ops, int count) {
    const int32_t rows = ops->operand[OW_LINEAR_X].rows;
    bool adapters = true;
    for (const ow_op *op = ops; op < ops + count; op++) {
        const ow_tensor *w = &op->operand[OW_LINEAR_W];
        adapters &= w->dtype == OW_F32 && w->rows <= OW_THIN_RANK && w->cols % PIECE == 0 && ow_is_aligned(w);
    }
    if (!on_tensor_cores(cuda, ops))
        return (tiling){"ow_direct_f32", OW_DIRECT_F32_ROWS, OW_DIRECT_F32_COLS, 4 * OW_DIRECT_SEGMENTS};
    if (rows <= 8)
        return (tiling){"ow_direct_few", 8, 16, OW_DIRECT_SEGMENTS};
    if (adapters)
        return (tiling){"ow_direct_adapter", 32, 16, OW_DIRECT_SEGMENTS};
    return rows <= 128 ? (tiling){"ow_direct_some", 64, 32, OW_DIRECT_SEGMENTS} : (tiling){"ow_direct_many", 128, 128};
}

static bool reads_as_it_is(const ow_tensor *x) {
    return x->dtype == OW_BF16 && x->cols % PIECE == 0 && ow_is_aligned(x);
}

static ow_tensor rounded_copy(const ow_tensor *x, void *workspace) {
    return ow_dense_tensor(workspace, OW_BF16, x->rows, ow_ceil_div(x->cols, PIECE) * PIECE);
}

size_t ow_direct_workspace_bytes(const ow_cuda *cuda, const ow_op *op) {
    const ow_tensor *x = &op->operand[OW_LINEAR_X];
    const bool may_copy = on_tensor_cores(cuda, op) && (x->dtype != OW_BF16 || x->cols % PIECE || !ow_is_packed(x));
    return may_copy ? ow_dense_bytes(OW_BF16, x->rows, rounded_copy(x, NULL).cols) : 0;
}

bool ow_direct_joins(const ow_cuda *cuda, const ow_op *held, int count, const ow_op *next) {
    return count < OW_MOST_TOGETHER && on_tensor_cores(cuda, held) == on_tensor_cores(cuda, next) &&
           ow_same_tensor(&held->operand[OW_LINEAR_X], &next->operand[OW_LINEAR_X]) &&
           ow_op_is_independent(held, count, next);
}

bool ow_direct_takes_glu(const ow_cuda *cuda, const ow_op *held, int count, const ow_op *glu) {
    bool takes = count == 2 && glu->attributes.glu.activation <= OW_CLAMPED_SILU &&
                 tiling_of(cuda, held, count).parts == OW_DIRECT_SEGMENTS;
    for (int i = 0; takes && i < count; i++)
        takes = ow_same_tensor(&held[i].operand[OW_LINEAR_Y], &glu->operand[OW_GLU_GATE + i]) &&
                held[i].operand[OW_LINEAR_W].rows == held[i].total_rows &&
                !ow_op_touches(&held[i], &glu->operand[OW_GLU_Y], false);
    return takes;
}

static ow_direct_product product_of(const ow_op *op, ow_tensor x) {
    const ow_tensor *t = op->operand, w = t[OW_LINEAR_W];
    const bool scales_first = w.dtype > OW_BF16 && !ow_has_blocks(w.dtype);
    const int32_t scale_bytes = scales_first ? sizeof(float) : 0;
    return (ow_direct_product){subtensor_cols(t[OW_LINEAR_Y], op->first_row, w.rows),
                               x,
                               w,
                               t[OW_LINEAR_U],
                               subtensor_rows(t[OW_LINEAR_B], op->first_row, w.rows),
                               subtensor_cols(t[OW_LINEAR_BIAS], op->first_row, w.rows),
                               subtensor_cols(t[OW_LINEAR_RESIDUAL], op->first_row, w.rows),
                               op->attributes.scale,
                               scale_bytes * (uint32_t)ow_ceil_div(w.cols, OW_GROUP),
                               (uint32_t)ow_row_bytes(w.dtype, 256) - scale_bytes * 256 / OW_GROUP};
}

void ow_run_direct(ow_cuda *cuda, const ow_op *ops, int count, void *workspace) {
    const ow_op *glu = ops[count - 1].kind == OW_OP_GLU ? &ops[--count] : NULL;
    const tiling tile = tiling_of(cuda, ops, count);
    const bool bf16 = on_tensor_cores(cuda, ops);
    ow_tensor x = ops->operand[OW_LINEAR_X];
    if (x.rows == 0)
        return;
    if (bf16 && !reads_as_it_is(&x)) {
        if (!ow_has_room(cuda, ow_direct_workspace_bytes(cuda, ops) ? workspace : NULL))
            return;
        x = rounded_copy(&x, workspace);
        ow_cuda_convert(cuda, x, ops->operand[OW_LINEAR_X], 0);
    }
    const int64_t row_tiles = ow_ceil_div(x.rows, tile.rows), together = OW_MIN(row_tiles, ROW_TILES_TOGETHER);
    ow_cuda_grid grid = {{together, 0, ow_ceil_div(row_tiles, together)},
                         OW_PRODUCT_THREADS,
                         OW_LEVELS_BYTES + sizeof(float) * tile.parts * tile.rows * (tile.cols + OW_DIRECT_PAD)};
    ow_cuda_cost cost = {ow_tensor_bytes(&x), 0, bf16 ? OW_PRECISION_BF16 : OW_PRECISION_F32};
    ow_direct_arguments arguments = {0};
    for (int i = 0; i < count; i++) {
        const ow_direct_product *p = &arguments.products[i];
        arguments.products[i] = product_of(&ops[i], x);
        grid.blocks[1] += ow_ceil_div(p->w.rows, tile.cols);
        cost.bytes += ow_tensor_bytes(&p->y) + ow_tensor_bytes(&p->w) + ow_tensor_bytes(&p->u) +
                      ow_tensor_bytes(&p->b) + ow_tensor_bytes(&p->bias) + ow_tensor_bytes(&p->residual);
        cost.flops += ow_op_flops(&ops[i], 0);
    }
    if (glu) {
        arguments.gated = glu->operand[OW_GLU_Y];
        arguments.activation = glu->attributes.glu.activation;
        grid.blocks[1] /= 2;
        cost.bytes += ow_op_bytes(glu);
    }
    ow_cuda_launch(cuda, tile.kernel, grid, &arguments, cost);
}
