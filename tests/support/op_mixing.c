// The cases of routers, experts' rows, columns, an image's streams, the convolution and the delta rule.
#include "support/op_makers.h"

// A row's logits are a shuffled ladder, so that a small step changes no choice. Extreme ones have ties.
static void route_inputs(op_case *c, int logits, int scales, int32_t rows, int32_t experts) {
    c->op.attributes.route.chosen = c->shape.chosen;
    c->op.attributes.route.normalized = variant_bit(c, 0);
    c->extreme = op_random(c) % 4 == 0;
    input(c, logits, rows, experts, 0);
    for (int32_t row = 0; row < rows; row++) {
        float *values = ow_row(&c->op.operand[logits], row);
        for (int32_t e = 0; e < experts; e++) {
            const uint64_t place = op_random(c) % (uint64_t)(e + 1);
            values[e] = values[place];
            values[place] =
                c->extreme ? 100.0F * (float)(op_random(c) % 5) - 200 : 4 * (float)e / (float)experts - 1.5F;
        }
    }
    if (variant_bit(c, 1))
        stored(c, scales, 1, experts, variant_dtype(c), 1);
    c->pack_rows = ~(3U << scales);
    if (!variant_bit(c, 3))
        return;
    // As DeepSeek's: positive weights, which a bias and groups rank.
    c->op.attributes.route.linear = true;
    c->op.attributes.route.groups = c->shape.group ? experts / c->shape.group : 0;
    c->op.attributes.route.chosen_groups = c->op.attributes.route.groups / 2;
    for (int32_t i = 0; i < rows * experts; i++) {
        float *value = (float *)c->op.operand[logits].data + i;
        *value = c->extreme ? (*value + 300) / 512 : (*value + 2.5F) / 5;
    }
    stored(c, scales + 1, 1, experts, float_dtype(c), 1);
    float *bias = op_alloc(c, (size_t)experts, sizeof *bias);
    for (int32_t e = 0; e < experts; e++)
        bias[e] = (float)(op_random(c) % 16) - 8; // whole, so that the ladder's rungs stay apart
    ow_row_from_f32(c->op.operand[scales + 1].dtype, bias, experts, c->op.operand[scales + 1].data);
}

void op_route(op_case *c, int32_t rows, int32_t cols) {
    route_inputs(c, OW_ROUTE_LOGITS, OW_ROUTE_SCALES, rows, cols);
    output(c, OW_ROUTE_GATES, rows, cols, sum_error(cols, 0.25));
    const bool spoiled = c->variant % 8 == 7; // the gates are then lost, but the choices must stay valid
    if (spoiled || coin(c))
        output(c, OW_ROUTE_CHOICES, rows, c->shape.chosen, 0);
    if (!spoiled)
        return;
    static const float specials[] = {NAN, -INFINITY, INFINITY};
    for (int32_t i = 0; i < rows * cols; i++)
        if (i < 2 * cols || op_random(c) % 16 == 0) // the first row is all NaN, and the second all -inf
            ((float *)c->op.operand[OW_ROUTE_LOGITS].data)[i] = specials[i / cols % 3];
    c->tolerance[OW_ROUTE_GATES].absolute = INFINITY;
}

void op_route_back(op_case *c, int32_t rows, int32_t cols) {
    route_inputs(c, OW_ROUTE_BACK_LOGITS, OW_ROUTE_BACK_SCALES, rows, cols);
    input(c, OW_ROUTE_BACK_DGATES, rows, cols, 1);
    output(c, OW_ROUTE_BACK_DLOGITS, rows, cols, sum_error(cols, 0.5));
    if (variant_bit(c, 1) && op_random(c) % 4)
        summed(c, OW_ROUTE_BACK_DSCALES, 1, cols, sum_error(cols + rows, sqrt(rows)), rows, coin(c));
    c->pack_rows &= ~(1U << OW_ROUTE_BACK_DSCALES);
}

// Makes ORDER, and returns N. The entries of other experts are NaN.
static int32_t order_rows(op_case *c, int32_t rows) {
    const int32_t chosen = c->shape.chosen, count = variant_bit(c, 1) ? rows : (rows + 1) / 3;
    c->op.attributes.expert.first = (int32_t)(op_random(c) % (uint64_t)(rows * chosen - count + 1));
    c->op.attributes.expert.column = coin(c) ? 0 : 3;
    input(c, OW_ORDER, rows, chosen, NAN);
    float *entries = c->op.operand[OW_ORDER].data;
    for (int32_t n = 0; n < count; n++)
        entries[c->op.attributes.expert.first + n] = (float)(count == rows ? n : 3 * n + n % 2);
    return count;
}

void op_dispatch(op_case *c, int32_t rows, int32_t cols) {
    output(c, OW_OUTPUT, order_rows(c, rows), cols, 0);
    input(c, OW_INPUT, rows, cols + (c->op.attributes.expert.column ? 5 : 0), 1);
}

void op_combine(op_case *c, int32_t rows, int32_t cols) {
    input(c, OW_INPUT, order_rows(c, rows), cols, 1);
    summed(c, OW_OUTPUT, rows, cols + (c->op.attributes.expert.column ? 5 : 0), 0, 1, variant_bit(c, 0));
}

void op_columns(op_case *c, int32_t rows, int32_t cols) {
    const int32_t width = coin(c) ? c->shape.group : 1, groups = cols / width, first = coin(c) ? 0 : width;
    const int32_t period = groups == 1 ? 0 : 2 * width + (coin(c) ? 0 : 3);
    const int32_t spread_cols = first + (groups - 1) * period + width + (coin(c) ? 0 : 2);
    const bool inverse = c->op.attributes.columns.inverse = c->variant % 3 > 0;
    c->op.attributes.columns.first = first;
    c->op.attributes.columns.width = width;
    c->op.attributes.columns.period = period;
    input(c, OW_INPUT, rows, inverse ? cols : spread_cols, 1);
    summed(c, OW_OUTPUT, rows, inverse ? spread_cols : cols, 0, 1, c->variant % 3 == 2);
}

void op_repeat(op_case *c, int32_t rows, int32_t cols) {
    const bool inverse = c->op.attributes.repeat.inverse = c->variant % 3 > 0, single = variant_bit(c, 0);
    const int32_t times = single ? c->shape.group : 3, narrow = single ? cols / times : cols;
    c->op.attributes.repeat.width = single ? 1 : c->shape.group;
    input(c, OW_INPUT, rows, inverse ? narrow * times : narrow, 1);
    summed(c, OW_OUTPUT, rows, inverse ? narrow : narrow * times, inverse ? sum_error(times, sqrt(times)) : 0, 1,
           c->variant % 3 == 2);
}

// Whole numbers: every device has the same scores, and many tie.
void op_index(op_case *c, int32_t rows, int32_t keys) {
    c->op.attributes.index.block = c->shape.large ? 4 : 1 + c->variant % 3;
    c->op.attributes.decodes = c->shape.pack >= OP_DECODING;
    c->bounds.pack_keys += rows ? c->pack.segments[c->pack.segment_count - 1].rest : 0;
    output(c, OW_INDEX_BLOCKS, rows, c->shape.chosen, 0);
    input(c, OW_INDEX_Q, rows, c->shape.heads * c->shape.group, 2);
    input(c, OW_INDEX_K, keys, c->shape.group, 2);
    for (const ow_tensor *t = &c->op.operand[OW_INDEX_Q]; t <= &c->op.operand[OW_INDEX_K]; t++)
        for (int64_t i = 0; i < (int64_t)t->rows * t->cols; i++)
            ((float *)t->data)[i] = roundf(((float *)t->data)[i]);
}

// How many states a BEFORE or an AFTER has room for; 0 if the case has none.
static int32_t state_count(const op_case *c) {
    if (op_is_tile(c))
        return 1;
    if (c->shape.pack < OP_DECODING && (c->pack.rows == 0 || !variant_bit(c, 1)))
        return 0;
    return c->pack.segments[c->pack.segment_count - 1].record + 2;
}

// A forward operation's AFTER and BEFORE, which start out equal, so that they may be one.
static void carry_state(op_case *c, int32_t rows, int32_t cols, double error) {
    const ow_op_signature *signature = ow_op_signature_of(c->op.kind);
    const int after = signature->outputs - 1, before = signature->operands - 1;
    c->pack_rows &= ~(1U << after | 1U << before);
    if (!state_count(c))
        return;
    updated(c, after, state_count(c) * rows, cols, error);
    c->op.operand[before] = c->op.operand[after];
    c->in_place = !op_is_tile(c) && coin(c);
}

// A backward operation's D_BEFORE, BEFORE and D_AFTER.
static void carry_state_back(op_case *c, int32_t rows, int32_t cols, double error) {
    const ow_op_signature *signature = ow_op_signature_of(c->op.kind);
    const int d_before = signature->outputs - 1, d_after = signature->operands - 1;
    c->pack_rows &= ~(1U << d_before | 3U << (d_after - 1));
    if (!op_is_tile(c))
        return;
    output(c, d_before, rows, cols, error);
    input(c, d_after - 1, rows, cols, 1);
    if (c->variant % 3 > 0 || coin(c))
        input(c, d_after, rows, cols, 1);
}

void op_convolve(op_case *c, int32_t rows, int32_t cols) {
    const int32_t taps = c->shape.taps;
    c->op.attributes.convolve.gap = c->shape.gap;
    output(c, OW_CONVOLVE_Y, rows, cols, product_error(OW_PRECISION_F32, taps, 1));
    input(c, OW_CONVOLVE_X, rows, cols, 1);
    stored(c, OW_CONVOLVE_W, cols, taps, variant_dtype(c), 1);
    c->pack_rows = 1U << OW_CONVOLVE_Y | 1U << OW_CONVOLVE_X;
    carry_state(c, ow_convolution_reach(&c->op), cols, 0);
}

void op_convolve_back(op_case *c, int32_t rows, int32_t cols) {
    const int32_t taps = c->shape.taps;
    c->op.attributes.convolve.gap = c->shape.gap;
    if (c->variant % 3 != 1)
        summed(c, OW_CONVOLVE_BACK_DX, rows, cols, product_error(OW_PRECISION_F32, taps, 1), taps, coin(c));
    if (c->variant % 3 != 2)
        summed(c, OW_CONVOLVE_BACK_DW, cols, taps, product_error(OW_PRECISION_F32, rows, 1), rows, coin(c));
    input(c, OW_CONVOLVE_BACK_DY, rows, cols, 1);
    input(c, OW_CONVOLVE_BACK_X, rows, cols, 1);
    stored(c, OW_CONVOLVE_BACK_W, cols, taps, variant_dtype(c), 1);
    c->pack_rows = 1U << OW_CONVOLVE_BACK_DX | 1U << OW_CONVOLVE_BACK_DY | 1U << OW_CONVOLVE_BACK_X;
    carry_state_back(c, ow_convolution_reach(&c->op), cols, product_error(OW_PRECISION_F32, taps, 1));
}

static void shift(const ow_tensor *tensor, int32_t cols, float by) {
    for (int32_t row = 0; row < tensor->rows; row++)
        for (int32_t col = 0; col < cols; col++)
            ((float *)ow_row(tensor, row))[col] += by;
}

// Makes QKV, A, B and A_LOG, which are operands `qkv` to `qkv + 3`. A head remembers a row or two, or some hundred. In
// an extreme case its decay leaps between nothing and e^-500. Half of the cases have keys that are much alike, as after
// an activation. Returns the error of a product with S.
static double delta_inputs(op_case *c, int qkv, int32_t rows) {
    const int32_t heads = c->shape.heads, key_cols = 2 * c->shape.kv_heads * c->shape.group;
    c->op.attributes.scale = 0.7F;
    c->op.attributes.decodes = c->shape.pack >= OP_DECODING && c->variant % 6 > 0;
    c->op.attributes.delta.key_heads = c->shape.kv_heads;
    c->op.attributes.delta.key_size = c->shape.group;
    c->extreme = c->variant % 3 == 2;
    input(c, qkv, rows, key_cols + heads * c->shape.cols, 1);
    shift(&c->op.operand[qkv], key_cols, variant_bit(c, 0) ? 1.2F : 0);
    input(c, qkv + 1, rows, heads, c->extreme ? 120 : 1);
    shift(&c->op.operand[qkv + 1], heads, c->extreme ? -60 : c->variant % 3 ? 0 : -5);
    input(c, qkv + 2, rows, heads, c->extreme ? 100 : 3);
    stored(c, qkv + 3, 1, heads, variant_dtype(c), c->extreme ? 2.5 : 1);
    c->pack_rows = ~(1U << (qkv + 3));
    return sum_error(c->shape.group + (double)OW_MIN(c->bounds.pack_keys, 200), 1);
}

void op_delta(op_case *c, int32_t rows, int32_t cols) {
    const double error = delta_inputs(c, OW_DELTA_QKV, rows);
    output(c, OW_DELTA_O, rows, c->shape.heads * cols, error);
    carry_state(c, c->shape.heads * c->shape.group, cols, error);
}

void op_delta_back(op_case *c, int32_t rows, int32_t cols) {
    const int32_t heads = c->shape.heads;
    const double error = delta_inputs(c, OW_DELTA_BACK_QKV, rows) * 2 * sqrt(cols); // sums over a head's columns
    input(c, OW_DELTA_BACK_DO, rows, heads * cols, 1);
    output(c, OW_DELTA_BACK_DQKV, rows, c->op.operand[OW_DELTA_BACK_QKV].cols, error);
    output(c, OW_DELTA_BACK_DA, rows, heads, error);
    output(c, OW_DELTA_BACK_DB, rows, heads, error);
    if (op_random(c) % 4)
        summed(c, OW_DELTA_BACK_DA_LOG, 1, heads, error * sqrt(rows), rows, coin(c));
    c->pack_rows &= ~(1U << OW_DELTA_BACK_DA_LOG);
    carry_state_back(c, heads * c->shape.group, cols, error);
}

int32_t op_rows_of_kind(const op_case *c, ow_row_kind kind) {
    return kind == OW_OF_TOKENS ? c->pack.rows : kind == OW_OF_TARGETS ? c->pack.target_count : c->pack.context_count;
}

void op_join(op_case *c, int32_t rows, int32_t cols) {
    output(c, OW_JOIN_Y, rows, cols, 0);
    if (c->variant % 3 != 1)
        input(c, OW_JOIN_CONTEXT, c->pack.context_count, cols, 1);
    if (c->variant % 3 != 2)
        input(c, OW_JOIN_TARGETS, c->pack.target_count, cols, 1);
}

void op_split(op_case *c, int32_t rows, int32_t cols) {
    output(c, OW_SPLIT_CONTEXT, c->pack.context_count, cols, 0);
    output(c, OW_SPLIT_TARGETS, c->pack.target_count, cols, 0);
    input(c, OW_SPLIT_X, rows, cols, 1);
}

void op_modulate(op_case *c, int32_t rows, int32_t cols) {
    rows = op_rows_of_kind(c, c->op.attributes.modulate.rows = (ow_row_kind)(c->variant % 3));
    c->op.attributes.modulate.offset = coin(c) ? 1 : 0;
    c->op.attributes.modulate.factor = cols + 1;
    c->op.attributes.modulate.shift = coin(c) ? 1 : -1;
    summed(c, OW_OUTPUT, rows, cols, 4 * f32_step, 1, variant_bit(c, 0));
    c->in_place = !variant_bit(c, 0) && coin(c);
    input(c, OW_INPUT, rows, cols, 1);
    input(c, OW_MODULATE_BY, c->pack.segment_count, 2 * cols + 1, 1);
    if (coin(c))
        input(c, OW_MODULATE_RESIDUAL, rows, cols, 1);
}
