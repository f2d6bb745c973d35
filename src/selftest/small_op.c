#include "selftest/small_op.h"

#include "op/delta.h"
#include "op/sampling.h"

enum { ROWS = OW_SMALL_ROWS, WIDEST = 320 };

// Equal sizes stay equal, so the operands still fit each other.
static int32_t shrunk(int32_t size) {
    return size <= WIDEST ? size : WIDEST - OW_GROUP + size % OW_GROUP;
}

// Attention keeps its head size, with two heads of keys and, if they are grouped, four of queries.
static int32_t small_cols(const ow_graph *graph, const ow_node *node, int operand) {
    const int32_t cols = graph->values[node->operand[operand]].cols;
    if (node->kind == OW_OP_ROPE_TABLE || (node->kind == OW_OP_ROPE && operand == OW_ROPE_TABLE))
        return cols;
    if (node->kind == OW_OP_ROPE)
        return 2 * node->attributes.rope.head_size;
    if (node->kind == OW_OP_RMSNORM || node->kind == OW_OP_RMSNORM_BACK) { // a norm over heads keeps two of them
        const int32_t size =
            graph->values[node->operand[node->kind == OW_OP_RMSNORM ? OW_NORM_W : OW_NORM_BACK_W]].cols;
        return (cols == size ? 1 : 2) *
               (size > 2 * WIDEST ? WIDEST + shrunk(size) : size); // several warps share a wide one
    }
    if (node->kind == OW_OP_SAMPLE && operand != OW_SAMPLE_LOGITS)
        return operand == OW_SAMPLE_TOKENS ? 1 : operand == OW_SAMPLE_DRAWS ? ow_draws_cols(1) : OW_MIN(cols, 3);
    if (node->kind == OW_OP_SELECT) // see ow_folded_operand
        return shrunk(graph->values[node->operand[OW_OUTPUT]].cols);
    if (!ow_attends(node->kind))
        return shrunk(cols);
    if (operand == ow_forward_operands_at(node->kind) + OW_ATTN_BLOCKS)
        return OW_SMALL_BLOCKS;
    const ow_id *forward = node->operand + ow_forward_operands_at(node->kind);
    const int32_t key_cols = graph->values[forward[OW_ATTN_K]].cols, size = node->attributes.attention.head_size;
    const int32_t heads = graph->values[forward[OW_ATTN_Q]].cols > key_cols ? 4 : 2;
    return node->operand[operand] == forward[OW_ATTN_LSE] ? heads : cols == key_cols ? 2 * size : heads * size;
}

static void shape(ow_op *op, int operand, int32_t rows, int32_t cols) {
    if (op->operand[operand].cols > 0) {
        op->operand[operand].rows = rows;
        op->operand[operand].cols = cols;
    }
}

// Of AFTER and BEFORE, or of those of backward.
static void shape_states(ow_op *op, int32_t rows, int32_t cols) {
    const ow_op_signature *signature = ow_op_signature_of(op->kind);
    const int states[] = {signature->outputs - 1, signature->operands - 1, signature->operands - 2};
    for (int i = 0; i < (op->kind == OW_OP_CONVOLVE || op->kind == OW_OP_DELTA ? 2 : 3); i++)
        shape(op, states[i], OW_SMALL_SEGMENTS * rows, cols);
}

// In these four, `op` still has the node's own columns.
static void fit_sink(ow_op *op) {
    const int32_t own_heads = op->operand[OW_SINK_LSE].cols, heads = OW_MIN(own_heads, 3);
    const int32_t size = shrunk(op->operand[OW_SINK_O].cols / own_heads);
    _Static_assert((int)OW_SINK_O == OW_SINK_GRAD_O && (int)OW_SINK_LSE == OW_SINK_GRAD_LSE, "both have them there");
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        shape(op, i, op->operand[i].rows, op->operand[i].cols == own_heads ? heads : heads * size);
}

// The sizes of a head stay. There are two heads of keys and, if they are grouped, four of values.
static void fit_delta(ow_op *op) {
    const ow_delta_inputs in = ow_delta_inputs_of(op);
    const int32_t heads = in.group > 1 ? 4 : 2, qkv_cols = 4 * in.key_size + heads * in.value_size;
    const bool forward = op->kind == OW_OP_DELTA;
    op->attributes.delta.key_heads = 2;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        shape(op, i, op->operand[i].rows, heads);
    shape(op, forward ? OW_DELTA_QKV : OW_DELTA_BACK_QKV, ROWS, qkv_cols);
    shape(op, forward ? OW_DELTA_O : OW_DELTA_BACK_DO, ROWS, heads * in.value_size);
    shape_states(op, heads * in.key_size, in.value_size);
    if (!forward)
        shape(op, OW_DELTA_BACK_DQKV, ROWS, qkv_cols);
}

static void fit_expert_rows(ow_op *op) {
    const int own = op->kind == OW_OP_DISPATCH ? OW_OUTPUT : OW_INPUT, all = own == OW_OUTPUT ? OW_INPUT : OW_OUTPUT;
    const int32_t cols = shrunk(op->operand[own].cols), beside = op->operand[all].cols > op->operand[own].cols ? 2 : 0;
    op->attributes.expert.first = 5;
    op->attributes.expert.column = op->attributes.expert.column_step = beside / 2;
    shape(op, own, op->experts.count ? ROWS : ROWS / 2, cols);
    shape(op, all, ROWS, cols + 2 * beside);
    shape(op, OW_ORDER, ROWS, 3);
}

static void fit_columns(ow_op *op) {
    const int picked = op->attributes.columns.inverse ? OW_INPUT : OW_OUTPUT;
    const int32_t width = shrunk(op->attributes.columns.width);
    const int32_t groups = OW_MIN(op->operand[picked].cols / op->attributes.columns.width, WIDEST / width);
    op->attributes.columns.first = op->attributes.columns.first ? width : 0;
    op->attributes.columns.width = width;
    op->attributes.columns.period = 2 * width;
    for (int i = OW_OUTPUT; i <= OW_INPUT; i++)
        shape(op, i, op->operand[i].rows, (i == picked ? 1 : 2) * groups * width);
}

// There are at most three runs, and four repeats of wide ones.
static void fit_repeat(ow_op *op) {
    const int narrow = op->attributes.repeat.inverse ? OW_OUTPUT : OW_INPUT, wide = OW_OUTPUT + OW_INPUT - narrow;
    const int32_t runs = OW_MIN(op->operand[narrow].cols / op->attributes.repeat.width, 3);
    const int32_t width = op->attributes.repeat.width = shrunk(op->attributes.repeat.width);
    const int32_t times = op->operand[wide].cols / op->operand[narrow].cols;
    op->operand[narrow].cols = runs * width;
    op->operand[wide].cols = runs * width * (width == 1 ? shrunk(times) : OW_MIN(times, 4));
}

static void fit_index(ow_op *op) {
    const int32_t size = op->operand[OW_INDEX_K].cols, heads = OW_MIN(op->operand[OW_INDEX_Q].cols / size, 5);
    shape(op, OW_INDEX_BLOCKS, ROWS, OW_SMALL_BLOCKS);
    shape(op, OW_INDEX_Q, ROWS, heads * shrunk(size));
    shape(op, OW_INDEX_K, ROWS, shrunk(size));
}

// Groups stay whole.
static void fit_route(ow_op *op) {
    const int32_t groups = OW_MAX(op->attributes.route.groups, 1),
                  experts = shrunk(op->operand[0].cols) / groups * groups;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        if (op->kind != OW_OP_ROUTE || i != OW_ROUTE_CHOICES)
            shape(op, i, op->operand[i].rows, experts);
}

// For a norm with a weight for every column.
static void fit_groups(ow_op *op) {
    op->attributes.norm.group = shrunk(op->attributes.norm.group);
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        shape(op, i, op->operand[i].rows, 2 * op->attributes.norm.group);
}

bool ow_has_streams(const ow_node *node) {
    return node->kind == OW_OP_JOIN || node->kind == OW_OP_SPLIT || node->kind == OW_OP_MODULATE ||
           (node->kind == OW_OP_DROPOUT && node->attributes.dropout.rows == OW_OF_CONTEXT);
}

static void fit_streams(const ow_graph *graph, const ow_node *node, ow_op *op) {
    const int32_t cols = shrunk(op->operand[0].cols), context = OW_SMALL_SEGMENTS * OW_SMALL_CONTEXT;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        const ow_row_kind kind = ow_row_kind_of(&graph->values[node->operand[i]]);
        shape(op, i, kind == OW_OF_TOKENS ? ROWS : kind == OW_OF_CONTEXT ? context : ROWS - context, cols);
    }
    if (op->kind != OW_OP_MODULATE)
        return;
    shape(op, OW_MODULATE_BY, OW_SMALL_SEGMENTS, 2 * cols);
    op->attributes.modulate.factor = cols;
    op->attributes.modulate.shift = OW_MIN(op->attributes.modulate.shift, 0);
}

static void shrink_cols(const ow_graph *graph, const ow_node *node, ow_op *op) {
    if ((op->kind == OW_OP_RMSNORM || op->kind == OW_OP_RMSNORM_BACK) && op->attributes.norm.group) {
        fit_groups(op);
        return;
    }
    switch (op->kind) {
    case OW_OP_REPEAT:
        fit_repeat(op);
        break;
    case OW_OP_INDEX:
        fit_index(op);
        break;
    case OW_OP_ROUTE:
    case OW_OP_ROUTE_BACK:
        fit_route(op);
        break;
    case OW_OP_SINK:
    case OW_OP_SINK_GRAD:
        fit_sink(op);
        break;
    case OW_OP_DELTA:
    case OW_OP_DELTA_BACK:
        fit_delta(op);
        break;
    case OW_OP_DISPATCH:
    case OW_OP_COMBINE:
        fit_expert_rows(op);
        break;
    case OW_OP_COLUMNS:
        fit_columns(op);
        break;
    default:
        for (int i = 0; i < OW_MAX_OPERANDS; i++)
            op->operand[i].cols = node->operand[i] ? small_cols(graph, node, i) : 0;
    }
}

// Real windows, caps and lengths would change nothing in so small a case.
static void shrink_attributes(ow_op_kind kind, ow_attributes *attributes) {
    if (ow_attends(kind))
        attributes->attention.window = OW_MIN(attributes->attention.window, ROWS / 4);
    if (ow_attends(kind))
        attributes->attention.block = OW_MIN(attributes->attention.block, 4);
    if (kind == OW_OP_INDEX)
        attributes->index.block = OW_MIN(attributes->index.block, 4);
    if (kind == OW_OP_HEAD || kind == OW_OP_HEAD_GRAD || kind == OW_OP_SAMPLE)
        attributes->head.soft_cap = OW_MIN(attributes->head.soft_cap, 2);
    if (kind == OW_OP_ROPE_TABLE)
        attributes->rope_table.long_after = ROWS / 4;
    if (kind == OW_OP_STEP)
        *attributes = (ow_attributes){.step = {0.5F, 0.25F, 0.125F, 0.9F, 0.99F, 1e-3F, 0.1F, 0.01F}};
}

ow_op ow_small_op(const ow_graph *graph, const ow_node *node) {
    static const int32_t starts[] = {5, 12, 12, 145, 5 + ROWS};
    ow_op op = {node->kind, node->add, .attributes = node->attributes};
    if (node->loop.experts && !ow_runs_once(node))
        op.experts = (ow_expert_range){OW_COUNT(starts) - 1, starts};
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        const ow_value *value = &graph->values[node->operand[i]];
        const bool has_pack_rows = ow_is_activation(value) || ow_attends(node->kind) || node->kind == OW_OP_CACHE_WRITE;
        if (node->operand[i])
            op.operand[i] = (ow_tensor){NULL, 0, has_pack_rows ? ROWS : shrunk(value->rows), value->cols, value->dtype};
        if (node->operand[i] && ow_op_signature_of(node->kind)->sliced >> i & 1)
            op.total_rows = op.operand[i].rows;
    }
    (ow_has_streams(node) ? fit_streams : shrink_cols)(graph, node, &op);
    shrink_attributes(op.kind, &op.attributes);
    if (op.kind == OW_OP_CONVOLVE || op.kind == OW_OP_CONVOLVE_BACK) {
        const ow_tensor *w = &op.operand[op.kind == OW_OP_CONVOLVE ? OW_CONVOLVE_W : OW_CONVOLVE_BACK_W];
        shape_states(&op, ow_convolution_reach(&op), w->rows);
    }
    if (op.kind == OW_OP_LINEAR_BACK && op.operand[OW_LINEAR_BACK_DX].dtype == OW_BF16) // it must stay one cell
        op.total_rows = op.operand[OW_LINEAR_BACK_W].rows = op.operand[OW_LINEAR_BACK_DY].cols =
            OW_MIN(op.total_rows, OW_CELL_ROWS);
    if (op.kind == OW_OP_HEAD)
        op.operand[OW_HEAD_STATE].cols = ow_head_state_cols(op.operand[OW_HEAD_DX].cols, op.operand[OW_HEAD_U].cols);
    for (ow_tensor *tensor = op.operand; tensor < op.operand + OW_MAX_OPERANDS; tensor++)
        tensor->stride = (int64_t)ow_row_bytes(tensor->dtype, tensor->cols);
    for (int i = 0; op.experts.count && i < OW_MAX_OPERANDS; i++)
        if (!ow_is_activation(&graph->values[node->operand[i]]))
            op.experts.spacing[i] = op.operand[i].rows * op.operand[i].stride;
    return op;
}
