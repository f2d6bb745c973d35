// Mixtures of experts: the router's choice, and the rows that go to an expert and come back.
#include "device/ref/ref.h"
#include "op/addressing.h"

#include <math.h>

// How many of the values come before one.
static int32_t place_of(const double *values, int32_t count, int32_t own) {
    int32_t place = 0;
    for (int32_t other = 0; other < count; other++)
        place += values[other] > values[own] || (values[other] == values[own] && other < own);
    return place;
}

// Rounded to f32, with NaN as infinity.
static double rank_of(double a, double b) {
    return fminf((float)a + (float)b, INFINITY);
}

static void keep_best_groups(const ow_op *op, double *ranks) {
    const int32_t groups = op->attributes.route.groups, size = op->operand[0].cols / groups;
    double worths[OW_MOST_GROUPS];
    for (int32_t group = 0; group < groups; group++) {
        const double *own = ranks + (int64_t)group * size;
        double best[2] = {-INFINITY, -INFINITY};
        for (int32_t e = 0; e < size; e++)
            if (place_of(own, size, e) < 2)
                best[place_of(own, size, e)] = own[e];
        worths[group] = rank_of(best[0], best[1]);
    }
    for (int32_t e = 0; e < groups * size; e++)
        if (place_of(worths, groups, e / size) >= op->attributes.route.chosen_groups)
            ranks[e] = -INFINITY;
}

typedef struct {
    double *ranks, *places, *weights; // [E]; an expert that is left out of the sum has a weight of 0
    double sum;                       // by which the weights were divided
} routing;

static routing new_routing(ow_ref_scratch *scratch, int32_t experts) {
    double *all = ow_ref_zeros(scratch, 3L * experts);
    return (routing){all, all + experts, all + 2L * experts};
}

// SCALES and BIAS follow `logits` among the operands.
static void route_row(const ow_op *op, const ow_tensor *logits, int32_t row, routing *routed) {
    const ow_tensor *bias = logits + (OW_ROUTE_BIAS - OW_ROUTE_LOGITS);
    const bool linear = op->attributes.route.linear, normalized = op->attributes.route.normalized;
    for (int32_t e = 0; e < logits->cols; e++)
        routed->ranks[e] =
            rank_of(ow_ref_get(logits, row, e), ow_ref_present(bias) ? ow_ref_get_stored(bias, 0, e) : 0);
    if (op->attributes.route.groups)
        keep_best_groups(op, routed->ranks);
    double largest = 0, sum = 0;
    for (int32_t e = 0; e < logits->cols; e++) {
        routed->places[e] = place_of(routed->ranks, logits->cols, e);
        largest = routed->places[e] == 0 ? ow_ref_get(logits, row, e) : largest;
    }
    for (int32_t e = 0; e < logits->cols; e++) {
        const double logit = ow_ref_get(logits, row, e);
        const bool counts = !normalized || routed->places[e] < op->attributes.route.chosen;
        sum += routed->weights[e] = !counts ? 0 : linear ? logit : exp(logit - largest);
    }
    routed->sum = !linear ? sum : normalized ? sum + 1e-20 : 1;
    for (int32_t e = 0; e < logits->cols; e++)
        routed->weights[e] /= routed->sum;
}

static double scale_of(const ow_tensor *scales, int32_t e) {
    return ow_ref_present(scales) ? ow_ref_get_stored(scales, 0, e) : 1;
}

void ow_ref_route(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *gates = &op->operand[OW_ROUTE_GATES], *logits = &op->operand[OW_ROUTE_LOGITS]; // [R,E]
    const ow_tensor *choices = &op->operand[OW_ROUTE_CHOICES];                                      // [R,chosen]
    routing routed = new_routing(scratch, logits->cols);
    for (int32_t row = 0; row < logits->rows; row++) {
        route_row(op, logits, row, &routed);
        for (int32_t e = 0; e < logits->cols; e++) {
            const bool chosen = routed.places[e] < op->attributes.route.chosen;
            ow_ref_set(gates, row, e, chosen ? routed.weights[e] * scale_of(&op->operand[OW_ROUTE_SCALES], e) : 0);
            if (chosen && ow_ref_present(choices))
                ow_ref_set(choices, row, (int64_t)routed.places[e], e);
        }
    }
}

// With p the softmax and g its gradient, a logit has the gradient p * (g - the sum of p * g). In a linear
// route, 1 / sum takes the place of the first p.
void ow_ref_route_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *logits = &op->operand[OW_ROUTE_BACK_LOGITS];   // [R,E], as are DLOGITS and DGATES
    const ow_tensor *dscales = &op->operand[OW_ROUTE_BACK_DSCALES]; // [1,E]
    routing routed = new_routing(scratch, logits->cols);
    double *g = ow_ref_zeros(scratch, logits->cols), *dscale_sums = ow_ref_zeros(scratch, logits->cols);
    for (int32_t row = 0; row < logits->rows; row++) {
        route_row(op, logits, row, &routed);
        double mean = 0;
        for (int32_t e = 0; e < logits->cols; e++) {
            const bool chosen = routed.places[e] < op->attributes.route.chosen;
            const double dgate = chosen ? ow_ref_get(&op->operand[OW_ROUTE_BACK_DGATES], row, e) : 0;
            g[e] = dgate * scale_of(&op->operand[OW_ROUTE_BACK_SCALES], e);
            mean += routed.weights[e] * g[e];
            dscale_sums[e] += dgate * routed.weights[e];
        }
        for (int32_t e = 0; e < logits->cols; e++) {
            const double linear = routed.places[e] >= op->attributes.route.chosen ? 0
                                  : op->attributes.route.normalized               ? (g[e] - mean) / routed.sum
                                                                                  : g[e];
            ow_ref_set(&op->operand[OW_ROUTE_BACK_DLOGITS], row, e,
                       op->attributes.route.linear ? linear : routed.weights[e] * (g[e] - mean));
        }
    }
    for (int32_t e = 0; e < dscales->cols; e++)
        ow_ref_put(dscales, 0, e, dscale_sums[e], ow_op_adds(op, OW_ROUTE_BACK_DSCALES));
}

void ow_ref_dispatch(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT]; // [N,C] and [R,any]
    for (int32_t n = 0; n < y->rows; n++)
        for (int32_t c = 0; c < y->cols; c++)
            ow_ref_set(y, n, c, ow_ref_get(x, ow_ordered_row(op, n), op->attributes.expert.column + c));
}

void ow_ref_combine(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT]; // [R,any] and [N,C]
    ow_ref_clear_unless_added(op, OW_OUTPUT);
    for (int32_t n = 0; n < x->rows; n++)
        for (int32_t c = 0; c < x->cols; c++)
            ow_ref_put(y, ow_ordered_row(op, n), op->attributes.expert.column + c, ow_ref_get(x, n, c), true);
}
