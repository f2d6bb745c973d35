// The operands, options and tolerances of each operation's cases.
#include "op/sampling.h"
#include "support/op_makers.h"

static void choose_embedded_rows(op_case *c) {
    c->op.attributes.embed.by_position = coin(c) && c->bounds.pack_keys <= c->shape.outputs;
}

static void embed(op_case *c, int32_t rows, int32_t cols) {
    choose_embedded_rows(c);
    c->op.attributes.scale = coin(c) ? 1 : 2.7F;
    bool gathered = c->op.attributes.embed.gathered = coin(c);
    stored(c, OW_EMBED_TABLE, gathered ? rows : c->shape.outputs, cols, variant_dtype(c), 1);
    output(c, OW_EMBED_Y, rows, cols, f32_step);
    c->pack_rows = gathered ? 3 : 1;
}

static void embed_back(op_case *c, int32_t rows, int32_t cols) {
    choose_embedded_rows(c);
    double scale = c->op.attributes.scale = coin(c) ? 1 : 2.7F;
    input(c, OW_EMBED_BACK_DY, rows, cols, 1);
    summed(c, OW_EMBED_BACK_DTABLE, c->shape.outputs, cols, product_error(OW_PRECISION_F32, rows, scale), rows,
           variant_bit(c, 0));
    c->pack_rows = 1U << OW_EMBED_BACK_DY;
}

// Half of the cases have so small an X that epsilon counts. Returns about the most that 1 / rms can be.
static double norm_inputs(op_case *c, int x, int w, int32_t rows, int32_t cols) {
    double amplitude = coin(c) ? 1 : 0.01;
    c->op.attributes.norm.epsilon = 1e-5F;
    c->op.attributes.norm.weight_offset = coin(c) ? 1 : 0;
    c->op.attributes.norm.centered = coin(c);
    input(c, x, rows, cols, amplitude);
    c->op.attributes.norm.group = c->variant % 3 == 1 ? c->shape.group : 0;
    stored(c, w, 1, c->op.attributes.norm.group ? cols : c->shape.group, variant_dtype(c), 1);
    return 6 / amplitude;
}

static void rmsnorm(op_case *c, int32_t rows, int32_t cols) {
    norm_inputs(c, OW_NORM_X, OW_NORM_W, rows, cols);
    c->in_place = variant_bit(c, 0);
    output(c, OW_NORM_Y, rows, cols, sum_error(c->shape.group, 4));
    c->pack_rows = 1U << OW_NORM_Y | 1U << OW_NORM_X;
}

static void rmsnorm_back(op_case *c, int32_t rows, int32_t cols) {
    const int32_t group = c->shape.group, groups = rows * (cols / group), wanted = (c->variant + c->variant / 6) % 3;
    double inverse = norm_inputs(c, OW_NORM_BACK_X, OW_NORM_BACK_W, rows, cols);
    input(c, OW_NORM_BACK_DY, rows, cols, 1);
    if (wanted != 1)
        summed(c, OW_NORM_BACK_DX, rows, cols, sum_error(group, 2 * inverse), 1, coin(c));
    if (wanted != 2)
        summed(c, OW_NORM_BACK_DW, 1, c->op.operand[OW_NORM_BACK_W].cols, sum_error(group + groups, 2 * sqrt(groups)),
               groups, coin(c));
    c->pack_rows = 1U << OW_NORM_BACK_DX | 1U << OW_NORM_BACK_DY | 1U << OW_NORM_BACK_X;
}

// Makes W, and returns the error of `terms` products with it. Where W is faint, so is its rounding, and the tolerance
// shows whether the other terms stayed in f32.
static double model_matrix(op_case *c, int operand, int32_t terms) {
    double amplitude = op_random(c) % 4 ? 1 : 0x1p-12, scale = c->op.attributes.scale = coin(c) ? 1 : -0.3F;
    stored(c, operand, c->shape.outputs, c->shape.cols, variant_dtype(c), amplitude);
    return product_error(choose_precision(c), terms, fabs(scale) * amplitude);
}

static void linear(op_case *c, int32_t rows, int32_t cols) {
    const int32_t outputs = c->shape.outputs, rank = c->shape.rank;
    double error = model_matrix(c, OW_LINEAR_W, cols) + sum_error(cols + rank, 2 + sqrt(rank));
    output(c, OW_LINEAR_Y, rows, outputs, error);
    input(c, OW_LINEAR_X, rows, cols, 1);
    if (coin(c)) {
        input(c, OW_LINEAR_U, rows, rank, 1);
        input(c, OW_LINEAR_B, outputs, rank, 1);
    }
    if (coin(c))
        stored(c, OW_LINEAR_BIAS, 1, outputs, float_dtype(c), 1);
    if (coin(c))
        input(c, OW_LINEAR_RESIDUAL, rows, outputs, 1);
    c->pack_rows = 1U << OW_LINEAR_Y | 1U << OW_LINEAR_X | 1U << OW_LINEAR_U | 1U << OW_LINEAR_RESIDUAL;
}

static void linear_back(op_case *c, int32_t rows, int32_t cols) {
    const int32_t outputs = c->shape.outputs, rank = c->shape.rank;
    double error = model_matrix(c, OW_LINEAR_BACK_W, outputs) + product_error(OW_PRECISION_F32, rank, 1);
    summed(c, OW_LINEAR_BACK_DX, rows, cols, error, outputs + rank, coin(c));
    input(c, OW_LINEAR_BACK_DY, rows, outputs, 1);
    if (coin(c)) {
        input(c, OW_LINEAR_BACK_DU, rows, rank, 1);
        input(c, OW_LINEAR_BACK_A, rank, cols, 1);
    }
    c->pack_rows = 1U << OW_LINEAR_BACK_DX | 1U << OW_LINEAR_BACK_DY | 1U << OW_LINEAR_BACK_DU;
}

static void weight_grad(op_case *c, int32_t rows, int32_t cols) {
    const ow_precision asked = choose_precision(c); // in 8 bits it is exact on the CPU; see op_check_case for a GPU
    const ow_precision precision = asked == OW_PRECISION_INT8 || asked == OW_PRECISION_FP8 ? OW_PRECISION_F32 : asked;
    summed(c, OW_WEIGHT_GRAD_DW, c->shape.outputs, cols, product_error(precision, rows, 1), rows, variant_bit(c, 0));
    input(c, OW_WEIGHT_GRAD_DY, rows, c->shape.outputs, 1);
    input(c, OW_WEIGHT_GRAD_X, rows, cols, 1);
    c->pack_rows = 1U << OW_WEIGHT_GRAD_DY | 1U << OW_WEIGHT_GRAD_X;
}

static void bias_grad(op_case *c, int32_t rows, int32_t cols) {
    summed(c, OW_OUTPUT, 1, cols, product_error(OW_PRECISION_F32, rows, 2), rows, variant_bit(c, 0));
    input(c, OW_INPUT, rows, cols, 1);
    c->pack_rows = 1U << OW_INPUT;
}

static void rope_table(op_case *c, int32_t rows, int32_t cols) {
    (void)cols;
    const int32_t count = c->shape.frequencies;
    c->op.attributes.scale = coin(c) ? 1 : 1.2F;
    const bool grows = variant_bit(c, 2);
    c->op.attributes.rope_table.growth_period = grows ? 7 : 0;
    c->op.attributes.rope_table.growth = 0.1F;
    output(c, OW_ROPE_TABLE_TABLE, rows, 2 * count, (grows ? 4 : 2) * f32_step); // it is up to twice as long
    input(c, OW_ROPE_TABLE_FREQUENCIES, 1 + variant_bit(c, 1), count, 1);
    c->op.attributes.rope_table.long_after = rows ? c->pack.segments[0].first_position + c->pack.segments[0].keys : 0;
    for (int32_t i = 0; i < count; i++)
        ((float *)c->op.operand[OW_ROPE_TABLE_FREQUENCIES].data)[i] = (float)pow(10000, -(double)i / count);
    c->pack_rows = 1U << OW_ROPE_TABLE_TABLE;
}

static void rope(op_case *c, int32_t rows, int32_t cols) {
    c->op.attributes.rope.head_size = c->shape.group;
    c->op.attributes.rope.inverse = variant_bit(c, 0);
    c->op.attributes.rope.neighbours = c->variant % 3 == 1;
    c->in_place = variant_bit(c, 1);
    output(c, OW_ROPE_Y, rows, cols, 2 * f32_step);
    input(c, OW_ROPE_X, rows, cols, 1);
    input(c, OW_ROPE_TABLE, rows, 2 * c->shape.frequencies, 1);
}

// Well past it, so that a difference does not straddle the bend.
static void push_past_limit(const ow_tensor *tensor, int32_t every) {
    float *values = tensor->data;
    for (int32_t i = every / 2; i < tensor->rows * tensor->cols; i += every)
        values[i] = copysignf(OW_GLU_LIMIT + 0.5F, values[i]);
}

// Near 0 a root's slope has no bound, which neither an absolute error nor a finite difference could follow.
static void avoid_steep_root(const ow_tensor *gate) {
    float *values = gate->data;
    for (int32_t i = 0; i < gate->rows * gate->cols; i++)
        values[i] += copysignf(0.25F, values[i]);
}

// Returns the error of an activation or its slope: a few steps at the size of the gate.
static double glu_inputs(op_case *c, int gate, int up, int32_t rows, int32_t cols) {
    c->op.attributes.glu.activation = (ow_activation)(c->variant % (OW_ROOT_SIGMOID + 1));
    c->op.attributes.glu.low = -OW_GLU_LIMIT;
    c->op.attributes.glu.high = OW_GLU_LIMIT - 1;
    c->extreme = op_random(c) % 3 == 0;
    double amplitude = c->extreme ? 120 : 5;
    input(c, gate, rows, cols, amplitude);
    if (op_random(c) % 4)
        input(c, up, rows, cols, 1);
    if (c->op.attributes.glu.activation == OW_CLAMP)
        push_past_limit(&c->op.operand[gate], 3);
    if (c->op.attributes.glu.activation == OW_ROOT_SIGMOID)
        avoid_steep_root(&c->op.operand[gate]);
    if (c->op.attributes.glu.activation != OW_CLAMPED_SILU)
        return 4 * f32_step * amplitude;
    push_past_limit(&c->op.operand[gate], 7);
    push_past_limit(&c->op.operand[up], 5);
    return 4 * f32_step * OW_GLU_LIMIT * (1 + OW_GLU_LIMIT);
}

static void glu(op_case *c, int32_t rows, int32_t cols) {
    output(c, OW_GLU_Y, rows, cols, glu_inputs(c, OW_GLU_GATE, OW_GLU_UP, rows, cols));
}

static void glu_back(op_case *c, int32_t rows, int32_t cols) {
    double error = glu_inputs(c, OW_GLU_BACK_GATE, OW_GLU_BACK_UP, rows, cols);
    c->in_place = coin(c);
    output(c, OW_GLU_BACK_DGATE, rows, cols, 2 * error);
    if (c->op.operand[OW_GLU_BACK_UP].cols && (c->in_place || op_random(c) % 4))
        output(c, OW_GLU_BACK_DUP, rows, cols, error);
    input(c, OW_GLU_BACK_DY, rows, cols, 1);
}

// Rows of a cache that belong to no segment may hold anything.
static void spoil_unused_keys(const op_case *c, const ow_tensor *cache) {
    for (int32_t key = 0, s = 0; key < cache->rows; key++) {
        const ow_segment *segment = &c->pack.segments[s];
        if (key < segment->first_key || key >= segment->first_key + segment->keys)
            memset(ow_row(cache, key), 0xff, (size_t)cache->stride);
        s += key + 1 == segment->first_key + segment->keys && s + 1 < c->pack.segment_count;
    }
}

// Each row keeps the first block, so that it sees some key, and a few others all over its record.
static void choose_blocks(op_case *c, int operand, int32_t rows) {
    const int32_t count = c->shape.chosen, size = c->op.attributes.attention.block = coin(c) ? 4 : 3;
    const int32_t stretch = (int32_t)OW_MAX(c->bounds.pack_keys / size / count, 2);
    input(c, operand, rows, count, 0);
    for (int32_t i = 0; i < rows * count; i++)
        ((float *)c->op.operand[operand].data)[i] =
            i % count ? (float)(i % count * stretch + (int32_t)(op_random(c) % (uint64_t)stretch)) : 0;
    c->op.attributes.attention.window = 0;
}

// Makes Q, K and V, which are operands `q` to `q + 2`. Returns the relative error of a softmax weight.
static double attention_inputs(op_case *c, int q, int32_t rows, int32_t keys) {
    static const int32_t windows[] = {1, 3, 8, 40, 100};
    const int32_t size = c->shape.group;
    ow_attributes *attributes = &c->op.attributes;
    attributes->scale = (float)(0.9 / sqrt(size));
    attributes->decodes = c->shape.pack >= OP_DECODING;
    attributes->attention.head_size = size;
    attributes->attention.backend = variant_bit(c, 0) ? OW_ATTENTION_FLASH : OW_ATTENTION_MATH;
    attributes->attention.window = variant_bit(c, 1) ? windows[op_random(c) % 3 + (c->shape.large ? 2 : 0)] : 0;
    attributes->attention.soft_cap = coin(c) ? 0 : coin(c) ? 1.5F : 30;
    attributes->precision = variant_bit(c, 2) ? OW_PRECISION_BF16 : OW_PRECISION_F32;
    c->extreme = op_random(c) % 4 == 0 && attributes->precision == OW_PRECISION_F32;
    double amplitude = c->extreme ? 150 : 4; // scores are about a third of this
    input(c, q, rows, c->shape.heads * size, amplitude);
    for (int operand = q + 1; operand <= q + 2; operand++) {
        input(c, operand, keys, c->shape.kv_heads * size, 1);
        spoil_unused_keys(c, &c->op.operand[operand]);
    }
    if (c->shape.chosen)
        choose_blocks(c, q + 3, rows);
    double score_error = sum_error(size, amplitude) + 2 * f32_step * attributes->attention.soft_cap;
    // Q and K are rounded in each term of a score. Rounding the weight, and what it multiplies, adds half a step each.
    if (attributes->precision == OW_PRECISION_BF16)
        score_error += bf16_step * (sqrt(size) * attributes->scale * amplitude + 1);
    return score_error + sum_error((double)c->bounds.pack_keys, 1);
}

static void attention(op_case *c, int32_t rows, int32_t keys) {
    double error = attention_inputs(c, OW_ATTN_Q, rows, keys);
    output(c, OW_ATTN_O, rows, c->shape.heads * c->shape.group, error);
    output(c, OW_ATTN_LSE, rows, c->shape.heads, error);
}

// Replaces an O and the LSE after it by what `sinks` make of them.
static void add_sinks(op_case *c, ow_tensor *o, ow_tensor sinks) {
    c->sink = (ow_op){
        OW_OP_SINK,
        .operand = {{.rows = o[0].rows, .cols = o[0].cols}, {.rows = o[1].rows, .cols = o[1].cols}, o[0], o[1], sinks}};
    ow_op run = c->sink;
    op_run_reference(c, &run);
    memcpy(o, run.operand, 2 * sizeof *o);
}

// Makes O, LSE and SINKS, which are operands `o` to `o + 2`. Returns the error of a logarithm.
static double sink_inputs(op_case *c, int o, int32_t rows, int32_t cols) {
    c->extreme = op_random(c) % 3 == 0;
    const double amplitude = c->extreme ? 150 : 2;
    input(c, o, rows, cols, 1);
    input(c, o + 1, rows, cols / c->shape.group, amplitude);
    stored(c, o + 2, 1, cols / c->shape.group, variant_dtype(c), amplitude);
    c->pack_rows = ~(1U << (o + 2));
    return 2 * f32_step * amplitude;
}

static void sink(op_case *c, int32_t rows, int32_t cols) {
    const double error = sink_inputs(c, OW_SINK_O, rows, cols);
    c->in_place = variant_bit(c, 0);
    output(c, OW_SINK_NEW_O, rows, cols, error);
    output(c, OW_SINK_NEW_LSE, rows, cols / c->shape.group, error);
}

static void sink_grad(op_case *c, int32_t rows, int32_t cols) {
    const int32_t terms = rows * c->shape.group;
    const double error = sink_inputs(c, OW_SINK_GRAD_O, rows, cols);
    add_sinks(c, &c->op.operand[OW_SINK_GRAD_O], c->op.operand[OW_SINK_GRAD_SINKS]);
    input(c, OW_SINK_GRAD_DO, rows, cols, 1);
    summed(c, OW_SINK_GRAD_DSINKS, 1, cols / c->shape.group,
           error * sqrt(terms) + product_error(OW_PRECISION_F32, terms, 1), rows, variant_bit(c, 0));
    c->pack_rows &= ~(1U << OW_SINK_GRAD_DSINKS);
}

static void attention_back(op_case *c, int32_t rows, int32_t keys) {
    ow_tensor *operand = c->op.operand;
    double error = attention_inputs(c, OW_ATTN_BACK_Q, rows, keys);
    const int32_t cols = operand[OW_ATTN_BACK_Q].cols, kv_cols = operand[OW_ATTN_BACK_K].cols;
    ow_op forward = {OW_OP_ATTENTION, .attributes = c->op.attributes, .pack = &c->pack,
                     .operand = {{.rows = rows, .cols = cols},
                                 {.rows = rows, .cols = c->shape.heads},
                                 operand[OW_ATTN_BACK_Q],
                                 operand[OW_ATTN_BACK_K],
                                 operand[OW_ATTN_BACK_V],
                                 operand[OW_ATTN_BACK_BLOCKS]}};
    op_run_reference(c, &forward);
    operand[OW_ATTN_BACK_O] = forward.operand[OW_ATTN_O];
    operand[OW_ATTN_BACK_LSE] = forward.operand[OW_ATTN_LSE];
    if (coin(c))
        add_sinks(c, &operand[OW_ATTN_BACK_O], op_random_tensor(c, 1, c->shape.heads, OW_F32, 3));
    input(c, OW_ATTN_BACK_DO, rows, cols, 1);
    // scale * dO.V is about 1. A row's weights sum to 1, but a key can have weight from every row and head.
    double readers = sqrt((double)rows * c->shape.heads / c->shape.kv_heads);
    double dq_error = 2 * error, q_size = c->extreme ? 150 : 4;
    // Such worst cases would let anything pass in bf16. Its scores are mild, so the squares of a key's weights sum to
    // about 1 for each head that reads it, and scale * dO.V is typically a third.
    if (c->op.attributes.precision == OW_PRECISION_BF16) {
        readers = sqrt((double)c->shape.heads / c->shape.kv_heads);
        dq_error /= 6;
        q_size /= 3;
    }
    output(c, OW_ATTN_BACK_DQ, rows, cols, dq_error);
    const bool adds = op_random(c) % 3 == 0;
    summed(c, OW_ATTN_BACK_DK, keys, kv_cols, error * readers * q_size, rows, adds);
    summed(c, OW_ATTN_BACK_DV, keys, kv_cols, error * readers, rows, adds);
}

static void cache_write(op_case *c, int32_t rows, int32_t keys) {
    updated(c, OW_OUTPUT, keys, c->shape.cols, 0);
    input(c, OW_INPUT, rows, c->shape.cols, 1);
}

static void select_rows(op_case *c, int32_t rows, int32_t cols) {
    output(c, OW_OUTPUT, c->pack.target_count, cols, 0);
    input(c, OW_INPUT, rows, cols, 1);
}

static void select_back(op_case *c, int32_t rows, int32_t cols) {
    summed(c, OW_OUTPUT, rows, cols, 2 * f32_step, 3, variant_bit(c, 0));
    input(c, OW_INPUT, c->pack.target_count, cols, 1);
}

static void dropout(op_case *c, int32_t rows, int32_t cols) {
    c->op.attributes.dropout.rate = coin(c) ? 0.1F : 0.75F; // thresholds on both sides of the sign bit
    c->op.attributes.dropout.key = op_random(c);
    c->op.attributes.dropout.rows = !variant_bit(c, 1)      ? OW_OF_TOKENS
                                    : c->pack.context_count ? OW_OF_CONTEXT
                                                            : OW_OF_TARGETS;
    rows = op_rows_of_kind(c, c->op.attributes.dropout.rows);
    summed(c, OW_OUTPUT, rows, cols, 2 * f32_step, 1, variant_bit(c, 0));
    input(c, OW_INPUT, rows, cols, 1);
}

static void scale_rows(op_case *c, int32_t rows, int32_t cols) {
    summed(c, OW_OUTPUT, rows, cols, 3 * f32_step, 1, variant_bit(c, 0));
    c->in_place = !variant_bit(c, 0) && coin(c);
    c->op.attributes.scale = coin(c) ? 1 : 0.75F;
    input(c, OW_INPUT, rows, cols, 1);
    if (variant_bit(c, 1))
        stored(c, OW_FACTORS, coin(c) ? rows : 1, 1, float_dtype(c), 1);
    if (coin(c))
        stored(c, OW_SCALE_BIAS, 1, cols, float_dtype(c), 1);
    if (coin(c))
        input(c, OW_SCALE_RESIDUAL, rows, cols, 1);
}

static void row_dot(op_case *c, int32_t rows, int32_t cols) {
    c->op.attributes.scale = coin(c) ? 1 : 0.75F;
    summed(c, OW_OUTPUT, rows, 1, product_error(OW_PRECISION_F32, cols, 1), 1, variant_bit(c, 0));
    input(c, OW_INPUT, rows, cols, 1);
    input(c, OW_ROW_DOT_OTHER, rows, cols, 1);
}

typedef struct {
    double w_amplitude;
    double weight_error;  // of the logarithm of a softmax weight
    ow_precision product; // of the products that follow the softmax
} head_errors;

// Makes X, W, U and B, which are operands `x` to `x + 3`.
static head_errors head_inputs(op_case *c, int x, bool adapted) {
    const int32_t targets = c->pack.target_count, cols = c->shape.cols, words = c->shape.outputs, rank = c->shape.rank;
    ow_precision precision = choose_precision(c);
    c->extreme = precision == OW_PRECISION_F32 && op_random(c) % 3 == 0;
    double spread = c->extreme ? 150 : 4, amplitude = spread / sqrt(cols); // logits are about a third of the spread
    c->op.attributes.head.soft_cap = coin(c) ? 0 : c->extreme || coin(c) ? 30 : 2;
    input(c, x, targets, cols, 1);
    stored(c, x + 1, words, cols, variant_dtype(c), amplitude);
    if (adapted) {
        input(c, x + 2, targets, rank, 1);
        input(c, x + 3, words, rank, 1);
    }
    double logit_error = product_error(precision, cols, amplitude) + sum_error(rank, spread + sqrt(rank));
    return (head_errors){amplitude, 2 * logit_error + sum_error(words, 1),
                         precision == OW_PRECISION_F32 ? OW_PRECISION_F32 : OW_PRECISION_BF16};
}

static void head(op_case *c, int32_t rows, int32_t cols) {
    rows = c->pack.target_count;
    const bool adapted = coin(c), wants_dx = op_random(c) % 4 > 0, wants_du = adapted && op_random(c) % 4 > 0;
    head_errors errors = head_inputs(c, OW_HEAD_X, adapted);
    double mean_error = errors.weight_error + product_error(errors.product, 1, 2); // as the weights sum to 1
    output(c, OW_HEAD_LOG_PROBS, rows, 2, errors.weight_error);
    output(c, OW_HEAD_STATE, rows, ow_head_state_cols(wants_dx ? cols : 0, adapted ? c->shape.rank : 0), INFINITY);
    if (wants_dx)
        output(c, OW_HEAD_DX, rows, cols, mean_error * errors.w_amplitude);
    if (wants_du)
        output(c, OW_HEAD_DU, rows, c->shape.rank, errors.weight_error);
    c->pack_rows = ~(1U << OW_HEAD_W | 1U << OW_HEAD_B);
}

static void head_grad(op_case *c, int32_t rows, int32_t cols) {
    rows = c->pack.target_count;
    const bool adapted = coin(c), wants_dw = !adapted || coin(c), wants_db = adapted && (!wants_dw || coin(c));
    ow_tensor *operand = c->op.operand;
    head_errors errors = head_inputs(c, OW_HEAD_GRAD_X, adapted);
    ow_op forward = {
        OW_OP_HEAD, .total_rows = c->shape.outputs, .attributes = c->op.attributes, .pack = &c->pack,
        .operand = {{.rows = rows, .cols = 2}, {.rows = rows, .cols = ow_head_state_cols(0, c->shape.rank)}}};
    memcpy(&forward.operand[OW_HEAD_X], &operand[OW_HEAD_GRAD_X], 4 * sizeof *operand);
    op_run_reference(c, &forward);
    operand[OW_HEAD_GRAD_LOG_PROBS] = forward.operand[OW_HEAD_LOG_PROBS];
    input(c, OW_HEAD_GRAD_D_LOG_PROBS, rows, 1, 1);
    // A word's weights from all the rows add up to about rows / words, or to 1 where it is some row's favourite.
    double error = errors.weight_error * sqrt(c->extreme ? rows : 1 + (double)rows / c->shape.outputs);
    if (wants_dw)
        summed(c, OW_HEAD_GRAD_DW, c->shape.outputs, cols, error + product_error(errors.product, rows, 1), rows,
               coin(c));
    if (wants_db)
        summed(c, OW_HEAD_GRAD_DB, c->shape.outputs, c->shape.rank, error + product_error(OW_PRECISION_F32, rows, 1),
               rows, coin(c));
    c->pack_rows =
        1U << OW_HEAD_GRAD_D_LOG_PROBS | 1U << OW_HEAD_GRAD_LOG_PROBS | 1U << OW_HEAD_GRAD_X | 1U << OW_HEAD_GRAD_U;
}

static void sum_squares(op_case *c, int32_t rows, int32_t cols) {
    const double before = 12.3;
    summed(c, OW_OUTPUT, 1, 2, 0, 0, variant_bit(c, 0));
    if (variant_bit(c, 0))
        memcpy(c->op.operand[OW_OUTPUT].data, &before, sizeof before);
    c->tolerance[OW_OUTPUT] = (op_tolerance){.relative = sum_error(cols, 1)}; // a row may be summed in f32
    input(c, OW_INPUT, rows, cols, 1);
    c->pack_rows = 0;
}

static void step(op_case *c, int32_t rows, int32_t cols) {
    const bool first = coin(c);
    const double steps = first ? 1 : 7, beta1 = 0.9, beta2 = 0.95;
    ow_attributes *attributes = &c->op.attributes;
    attributes->step.gradient_scale = 0.7F;
    attributes->step.rate = 0.1F;
    attributes->step.decay = coin(c) ? 0 : 0.2F;
    updated(c, OW_STEP_W, rows, cols, 8 * f32_step);
    input(c, OW_STEP_G, rows, cols, 1);
    c->pack_rows = 0;
    if (variant_bit(c, 0))
        return;
    attributes->step.beta1 = (float)beta1;
    attributes->step.beta2 = (float)beta2;
    attributes->step.epsilon = coin(c) ? 1e-8F : 0.01F;
    attributes->step.correction1 = (float)(1 - pow(beta1, steps));
    attributes->step.correction2 = (float)(1 - pow(beta2, steps));
    updated(c, OW_STEP_M, rows, cols, f32_step);
    updated(c, OW_STEP_V, rows, cols, f32_step);
    float *m = c->op.operand[OW_STEP_M].data, *v = c->op.operand[OW_STEP_V].data, *g = c->op.operand[OW_STEP_G].data;
    for (int32_t i = 0; i < rows * cols; i++) {
        m[i] = first ? 0 : m[i];
        v[i] = first ? 0 : m[i] * m[i] + fabsf(v[i]) / 8;
        g[i] = i % 5 == 3 ? 0 : g[i]; // as in an adapter's first update
    }
}

// Logits are peaked, as a model's are. Whole ones tie, also at the nucleus's edge.
static void sample(op_case *c, int32_t rows, int32_t cols) {
    const int32_t draws = c->shape.chosen;
    const bool capped = variant_bit(c, 0), whole = variant_bit(c, 1);
    c->op.attributes.head.soft_cap = capped ? 30 : 0;
    output(c, OW_SAMPLE_TOKENS, rows, draws, 0);
    output(c, OW_SAMPLE_LOGITS, rows, cols, capped ? 30 * f32_step : 0);
    input(c, OW_SAMPLE_LOGITS, rows, cols, cols > 1000 ? 40 : cols > 100 ? 20 : 2);
    input(c, OW_SAMPLE_DRAWS, rows, ow_draws_cols(draws), 1);
    float *logits = c->op.operand[OW_SAMPLE_LOGITS].data;
    for (int64_t i = 0; whole && i < (int64_t)rows * cols; i++)
        logits[i] = roundf(logits[i]);
    for (int32_t row = 0; row < rows; row++) {
        float *settings = ow_row(&c->op.operand[OW_SAMPLE_DRAWS], row);
        ow_draws_set(settings, OW_DRAW_TEMPERATURE, row % 3 == 2 ? 0 : coin(c) ? 1 : 0.7);
        ow_draws_set(settings, OW_DRAW_TOP_P, row % 3 ? 1 : op_random(c) % 8 ? ow_uniform(op_random(c)) : 1e-9);
        for (int32_t n = 0; n < draws; n++)
            ow_draws_set(settings, OW_DRAW_UNIFORMS + n, op_random(c) % 8 ? ow_uniform(op_random(c)) : -1);
    }
    c->pack_rows = ~(1U << OW_SAMPLE_SUPPRESSED);
    if (cols < 4 || coin(c))
        return;
    input(c, OW_SAMPLE_SUPPRESSED, 1, 3, 1);
    for (int i = 0; i < 3; i++)
        ((float *)c->op.operand[OW_SAMPLE_SUPPRESSED].data)[i] = (float)(op_random(c) % (uint64_t)cols);
}

void op_make_operands(op_case *c) {
    static op_maker *const makers[OW_OP_COUNT] = {
        [OW_OP_EMBED] = embed,
        [OW_OP_EMBED_BACK] = embed_back,
        [OW_OP_RMSNORM] = rmsnorm,
        [OW_OP_RMSNORM_BACK] = rmsnorm_back,
        [OW_OP_LINEAR] = linear,
        [OW_OP_LINEAR_BACK] = linear_back,
        [OW_OP_WEIGHT_GRAD] = weight_grad,
        [OW_OP_BIAS_GRAD] = bias_grad,
        [OW_OP_ROPE_TABLE] = rope_table,
        [OW_OP_ROPE] = rope,
        [OW_OP_GLU] = glu,
        [OW_OP_GLU_BACK] = glu_back,
        [OW_OP_ATTENTION] = attention,
        [OW_OP_ATTENTION_BACK] = attention_back,
        [OW_OP_INDEX] = op_index,
        [OW_OP_SINK] = sink,
        [OW_OP_SINK_GRAD] = sink_grad,
        [OW_OP_ROUTE] = op_route,
        [OW_OP_ROUTE_BACK] = op_route_back,
        [OW_OP_DISPATCH] = op_dispatch,
        [OW_OP_COMBINE] = op_combine,
        [OW_OP_JOIN] = op_join,
        [OW_OP_SPLIT] = op_split,
        [OW_OP_MODULATE] = op_modulate,
        [OW_OP_COLUMNS] = op_columns,
        [OW_OP_REPEAT] = op_repeat,
        [OW_OP_CONVOLVE] = op_convolve,
        [OW_OP_CONVOLVE_BACK] = op_convolve_back,
        [OW_OP_DELTA] = op_delta,
        [OW_OP_DELTA_BACK] = op_delta_back,
        [OW_OP_CACHE_WRITE] = cache_write,
        [OW_OP_SELECT] = select_rows,
        [OW_OP_SELECT_BACK] = select_back,
        [OW_OP_DROPOUT] = dropout,
        [OW_OP_SCALE_ROWS] = scale_rows,
        [OW_OP_ROW_DOT] = row_dot,
        [OW_OP_HEAD] = head,
        [OW_OP_HEAD_GRAD] = head_grad,
        [OW_OP_SUM_SQUARES] = sum_squares,
        [OW_OP_STEP] = step,
        [OW_OP_SAMPLE] = sample,
    };
    const ow_op_kind kind = c->op.kind;
    int32_t rows = c->shape.rows, keys = 0;
    c->bounds = (ow_pack_bounds){1, rows, rows, rows, rows, rows, 1};
    if (c->shape.pack != OP_NO_PACK) {
        keys = op_make_pack(c, OW_MAX(c->shape.outputs, 1), kind == OW_OP_ROPE_TABLE && variant_bit(c, 0) ? 131000 : 0);
        rows = c->pack.rows;
    }
    c->op.attributes.scale = 1;
    c->pack_rows = ~0U;
    bool on_keys = ow_op_signature_of(kind)->keyed || kind == OW_OP_CACHE_WRITE;
    makers[kind](c, rows, on_keys ? keys : c->shape.cols);
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        if (ow_op_signature_of(kind)->sliced >> i & 1)
            c->op.total_rows = OW_MAX(c->op.total_rows, c->op.operand[i].rows);
}
