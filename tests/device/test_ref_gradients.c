// Every backward operation of `ref` against central differences of its forward operation, on the table's small cases.
#include "support/test.h"

#include "base/numbers.h"
#include "support/op_case.h"

#include <math.h>

// The loss whose gradients the case's outputs claim to be. `at[i]` is the variable that output i is the gradient by.
typedef double loss_function(op_case *c, const ow_tensor *at);

enum { ANYWHERE = -1 }; // the loss is linear in this variable, so the backward operation does not take it

typedef struct {
    ow_op_kind kind;
    loss_function *loss;
    int first_gradient;
    int variable[5]; // for each output from first_gradient on: the operand that holds its variable
} derivative;

static float *element(const ow_tensor *tensor, int32_t row, int32_t col) {
    return (float *)ow_row(tensor, row) + col;
}

// Over the columns of `b`.
static double dot(const ow_tensor *a, const ow_tensor *b) {
    double sum = 0;
    for (int32_t row = 0; row < b->rows; row++)
        for (int32_t col = 0; col < b->cols; col++)
            sum += (double)*element(a, row, col) * *element(b, row, col);
    return sum;
}

// Runs a forward operation with the case's attributes, and weighs its first output by `weights`.
static double weigh(op_case *c, ow_op forward, const ow_tensor *weights) {
    if (forward.attributes.scale == 0)
        forward.attributes = c->op.attributes;
    if (forward.operand[0].cols == 0)
        forward.operand[0] = (ow_tensor){.rows = weights->rows, .cols = weights->cols};
    forward.pack = c->op.pack;
    op_run_reference(c, &forward);
    return dot(&forward.operand[0], weights);
}

static double embed_loss(op_case *c, const ow_tensor *at) {
    return weigh(c, (ow_op){OW_OP_EMBED, .operand = {{0}, at[0]}}, &c->op.operand[OW_EMBED_BACK_DY]);
}

static double rmsnorm_loss(op_case *c, const ow_tensor *at) {
    return weigh(c, (ow_op){OW_OP_RMSNORM, .operand = {{0}, at[0], at[1]}}, &c->op.operand[OW_NORM_BACK_DY]);
}

// X reaches the loss through Y, and through the adapter's U = X A^T.
static double linear_loss(op_case *c, const ow_tensor *at) {
    const ow_tensor *operand = c->op.operand;
    ow_op to_y = {OW_OP_LINEAR, .operand = {{0}, at[0], operand[OW_LINEAR_BACK_W]}};
    ow_op to_u = {OW_OP_LINEAR, .attributes.scale = 1, .operand = {{0}, at[0], operand[OW_LINEAR_BACK_A]}};
    return weigh(c, to_y, &operand[OW_LINEAR_BACK_DY]) + weigh(c, to_u, &operand[OW_LINEAR_BACK_DU]);
}

static double weight_loss(op_case *c, const ow_tensor *at) {
    ow_op forward = {OW_OP_LINEAR, .operand = {{0}, c->op.operand[OW_WEIGHT_GRAD_X], at[0]}};
    return weigh(c, forward, &c->op.operand[OW_WEIGHT_GRAD_DY]);
}

static double bias_loss(op_case *c, const ow_tensor *at) {
    const ow_tensor *dy = &c->op.operand[OW_INPUT];
    ow_op forward = {OW_OP_LINEAR, .operand = {[OW_LINEAR_X] = op_random_tensor(c, dy->rows, 1, OW_F32, 0),
                                               [OW_LINEAR_W] = op_random_tensor(c, dy->cols, 1, OW_F32, 0),
                                               [OW_LINEAR_BIAS] = at[0]}};
    return weigh(c, forward, dy);
}

// A rotation's backward is the rotation the other way.
static double rope_loss(op_case *c, const ow_tensor *at) {
    ow_op forward = {OW_OP_ROPE, .attributes = c->op.attributes, .operand = {{0}, at[0], c->op.operand[OW_ROPE_TABLE]}};
    forward.attributes.rope.inverse = !forward.attributes.rope.inverse;
    return weigh(c, forward, &c->op.operand[OW_ROPE_X]);
}

static double glu_loss(op_case *c, const ow_tensor *at) {
    return weigh(c, (ow_op){OW_OP_GLU, .operand = {{0}, at[0], at[1]}}, &c->op.operand[OW_GLU_BACK_DY]);
}

static double attention_loss(op_case *c, const ow_tensor *at) {
    ow_tensor lse = {.rows = at[0].rows, .cols = c->shape.heads};
    ow_op forward = {OW_OP_ATTENTION, .operand = {{0}, lse, at[0], at[1], at[2], c->op.operand[OW_ATTN_BACK_BLOCKS]}};
    if (c->sink.kind != OW_OP_SINK)
        return weigh(c, forward, &c->op.operand[OW_ATTN_BACK_DO]);
    forward.operand[OW_ATTN_O] = c->sink.operand[OW_SINK_NEW_O];
    forward.attributes = c->op.attributes;
    forward.pack = c->op.pack;
    op_run_reference(c, &forward);
    ow_op sink = c->sink;
    memcpy(&sink.operand[OW_SINK_O], forward.operand, 2 * sizeof(ow_tensor));
    return weigh(c, sink, &c->op.operand[OW_ATTN_BACK_DO]);
}

static double sink_loss(op_case *c, const ow_tensor *at) {
    ow_op forward = c->sink;
    forward.operand[OW_SINK_SINKS] = at[0];
    return weigh(c, forward, &c->op.operand[OW_SINK_GRAD_DO]);
}

// The state that a tile leaves reaches the loss too.
static double weigh_recurrent(op_case *c, ow_op forward, int dy) {
    const ow_tensor *d_after = &c->op.operand[ow_op_signature_of(c->op.kind)->operands - 1];
    forward.operand[1] = d_after->cols ? op_random_tensor(c, d_after->rows, d_after->cols, OW_F32, 0) : (ow_tensor){0};
    const double loss = weigh(c, forward, &c->op.operand[dy]);
    return loss + dot(&forward.operand[1], d_after);
}

static double convolve_loss(op_case *c, const ow_tensor *at) {
    return weigh_recurrent(c, (ow_op){OW_OP_CONVOLVE, .operand = {{0}, {0}, at[0], at[1], at[2]}}, OW_CONVOLVE_BACK_DY);
}

static double delta_loss(op_case *c, const ow_tensor *at) {
    return weigh_recurrent(c, (ow_op){OW_OP_DELTA, .operand = {{0}, {0}, at[0], at[1], at[2], at[3], at[4]}},
                           OW_DELTA_BACK_DO);
}

static double route_loss(op_case *c, const ow_tensor *at) {
    return weigh(c, (ow_op){OW_OP_ROUTE, .operand = {{0}, {0}, at[0], at[1], c->op.operand[OW_ROUTE_BACK_BIAS]}},
                 &c->op.operand[OW_ROUTE_BACK_DGATES]);
}

static double dispatch_loss(op_case *c, const ow_tensor *at) {
    return weigh(c, (ow_op){OW_OP_DISPATCH, .operand = {{0}, at[0], c->op.operand[OW_ORDER]}},
                 &c->op.operand[OW_INPUT]);
}

// Each direction is the other's backward.
static double columns_loss(op_case *c, const ow_tensor *at) {
    ow_op forward = {OW_OP_COLUMNS, .attributes = c->op.attributes, .operand = {{0}, at[0]}};
    forward.attributes.columns.inverse = !forward.attributes.columns.inverse;
    return weigh(c, forward, &c->op.operand[OW_INPUT]);
}

static double repeat_loss(op_case *c, const ow_tensor *at) {
    ow_op forward = {OW_OP_REPEAT, .attributes = c->op.attributes, .operand = {{0}, at[0]}};
    forward.attributes.repeat.inverse = !forward.attributes.repeat.inverse;
    return weigh(c, forward, &c->op.operand[OW_INPUT]);
}

static double factor_loss(op_case *c, const ow_tensor *at) {
    ow_op forward = {OW_OP_SCALE_ROWS, .operand = {{0}, c->op.operand[OW_INPUT], at[0]}};
    return weigh(c, forward, &c->op.operand[OW_ROW_DOT_OTHER]);
}

static double select_loss(op_case *c, const ow_tensor *at) {
    return weigh(c, (ow_op){OW_OP_SELECT, .operand = {{0}, at[0]}}, &c->op.operand[OW_INPUT]);
}

// Dropout is its own backward.
static double dropout_loss(op_case *c, const ow_tensor *at) {
    return weigh(c, (ow_op){OW_OP_DROPOUT, .operand = {{0}, at[0]}}, &c->op.operand[OW_INPUT]);
}

static double weigh_scores(op_case *c, ow_tensor x, ow_tensor w, ow_tensor u, ow_tensor b, const ow_tensor *factors) {
    ow_tensor scores = {.rows = x.rows, .cols = 2}, state = {.rows = x.rows, .cols = ow_head_state_cols(0, u.cols)};
    return weigh(c, (ow_op){OW_OP_HEAD, .total_rows = w.rows, .operand = {scores, state, {0}, {0}, x, w, u, b}},
                 factors);
}

static double head_loss(op_case *c, const ow_tensor *at) {
    float one = 1;
    ow_tensor ones = {&one, .stride = 0, .rows = c->pack.target_count, .cols = 1};
    return weigh_scores(c, at[OW_HEAD_DX], c->op.operand[OW_HEAD_W], at[OW_HEAD_DU], c->op.operand[OW_HEAD_B], &ones);
}

static double head_weight_loss(op_case *c, const ow_tensor *at) {
    const ow_tensor *operand = c->op.operand;
    return weigh_scores(c, operand[OW_HEAD_GRAD_X], at[OW_HEAD_GRAD_DW], operand[OW_HEAD_GRAD_U], at[OW_HEAD_GRAD_DB],
                        &operand[OW_HEAD_GRAD_D_LOG_PROBS]);
}

static derivative derivatives[] = {
    {OW_OP_EMBED_BACK, embed_loss, 0, {ANYWHERE}},
    {OW_OP_RMSNORM_BACK, rmsnorm_loss, 0, {OW_NORM_BACK_X, OW_NORM_BACK_W}},
    {OW_OP_LINEAR_BACK, linear_loss, 0, {ANYWHERE}},
    {OW_OP_WEIGHT_GRAD, weight_loss, 0, {ANYWHERE}},
    {OW_OP_BIAS_GRAD, bias_loss, 0, {ANYWHERE}},
    {OW_OP_ROPE, rope_loss, 0, {ANYWHERE}},
    {OW_OP_GLU_BACK, glu_loss, 0, {OW_GLU_BACK_GATE, OW_GLU_BACK_UP}},
    {OW_OP_ATTENTION_BACK, attention_loss, 0, {OW_ATTN_BACK_Q, OW_ATTN_BACK_K, OW_ATTN_BACK_V}},
    {OW_OP_SINK_GRAD, sink_loss, 0, {OW_SINK_GRAD_SINKS}},
    {OW_OP_CONVOLVE_BACK, convolve_loss, 0, {OW_CONVOLVE_BACK_X, OW_CONVOLVE_BACK_W, OW_CONVOLVE_BACK_BEFORE}},
    {OW_OP_DELTA_BACK,
     delta_loss,
     0,
     {OW_DELTA_BACK_QKV, OW_DELTA_BACK_A, OW_DELTA_BACK_B, OW_DELTA_BACK_A_LOG, OW_DELTA_BACK_BEFORE}},
    {OW_OP_ROUTE_BACK, route_loss, 0, {OW_ROUTE_BACK_LOGITS, OW_ROUTE_BACK_SCALES}},
    {OW_OP_COMBINE, dispatch_loss, 0, {ANYWHERE}},
    {OW_OP_COLUMNS, columns_loss, 0, {ANYWHERE}},
    {OW_OP_REPEAT, repeat_loss, 0, {ANYWHERE}},
    {OW_OP_ROW_DOT, factor_loss, 0, {ANYWHERE}},
    {OW_OP_SELECT_BACK, select_loss, 0, {ANYWHERE}},
    {OW_OP_DROPOUT, dropout_loss, 0, {ANYWHERE}},
    {OW_OP_HEAD, head_loss, OW_HEAD_DX, {OW_HEAD_X, OW_HEAD_U}},
    {OW_OP_HEAD_GRAD, head_weight_loss, 0, {OW_HEAD_GRAD_W, OW_HEAD_GRAD_B}},
};

// base + factor * direction, as f32.
static ow_tensor moved(op_case *c, const ow_tensor *base, const ow_tensor *direction, double factor) {
    ow_tensor result = op_random_tensor(c, base->rows, base->cols, OW_F32, 0);
    for (int32_t row = 0; row < base->rows; row++) {
        ow_row_to_f32(base->dtype, ow_row(base, row), base->cols, 0, base->cols, ow_row(&result, row));
        for (int32_t col = 0; col < base->cols; col++)
            *element(&result, row, col) += (float)(factor * *element(direction, row, col));
    }
    return result;
}

// Along a random direction the slope is about the gradient's norm, and so is the effect of a wrong gradient.
static void check_direction(op_case *c, const derivative *subject, ow_tensor *at, int output) {
    const ow_tensor base = at[output], *gradient = &c->op.operand[output];
    ow_tensor direction = op_random_tensor(c, base.rows, base.cols, OW_F32, 1), wide = moved(c, &base, &direction, 0);
    for (int32_t i = 0; i < base.rows * base.cols; i++) // the keys of no segment are NaN
        ((float *)wide.data)[i] = isnan(((float *)wide.data)[i]) ? 0 : ((float *)wide.data)[i];
    double size = sqrt(dot(&wide, &wide) / (base.rows * base.cols)), step = 0x1p-7 * size;
    at[output] = moved(c, &base, &direction, step);
    double above = subject->loss(c, at);
    at[output] = moved(c, &base, &direction, -step);
    double below = subject->loss(c, at);
    at[output] = base;
    double measured = (above - below) / (2 * step), claimed = dot(gradient, &direction);
    // The first term is for the curvature, and the second for rounding the forward's outputs to f32.
    double allowed = 3e-4 * sqrt(dot(gradient, gradient)) + 4e-6 / step;
    if (!(fabs(measured - claimed) <= allowed))
        fail_msg("%s: output %d gives the slope %g, but it is %g (allowed: %g)", c->name, output, claimed, measured,
                 allowed);
}

// Returns how many gradients it checked.
static int check_case(op_case *c, const derivative *subject) {
    const int first = subject->first_gradient, outputs = ow_op_signature_of(subject->kind)->outputs;
    ow_tensor at[OW_MAX_OPERANDS] = {0};
    c->op.add = 0;
    op_run_reference(c, &c->op);
    for (int i = first; i < outputs; i++) {
        const ow_tensor *gradient = &c->op.operand[i];
        int variable = subject->variable[i - first];
        at[i] = variable == ANYWHERE ? op_random_tensor(c, gradient->rows, gradient->cols, OW_F32, 1)
                                     : c->op.operand[variable];
    }
    int checked = 0;
    for (int i = first; i < outputs; i++) {
        if (c->op.operand[i].rows > 0) {
            check_direction(c, subject, at, i);
            check_direction(c, subject, at, i);
            checked++;
        }
    }
    return checked;
}

static void matches_differences(void **state) {
    const derivative *subject = *state;
    int checked = 0;
    op_case c;
    for (int index = 0; op_case_make(subject->kind, index, true, &c); index++) {
        if (!c.extreme) // too sharply curved for a difference
            checked += check_case(&c, subject);
        op_case_free(&c);
    }
    assert_true(checked >= 6);
}

int main(void) {
    struct CMUnitTest tests[OW_COUNT(derivatives)];
    for (size_t i = 0; i < OW_COUNT(derivatives); i++)
        tests[i] = (struct CMUnitTest){ow_op_signature_of(derivatives[i].kind)->name, matches_differences,
                                       .initial_state = &derivatives[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
