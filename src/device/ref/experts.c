// Mixtures of experts: the router's choice, and the rows that go to an expert and come back.
#include "device/ref/ref.h"
#include "op/addressing.h"

#include <math.h>

// How many of a row's experts come before expert `e`. NaN counts as infinite.
static int32_t place_of(const ow_tensor *logits, int32_t row, int32_t e) {
    const double own = fmin(ow_ref_get(logits, row, e), INFINITY);
    int32_t place = 0;
    for (int32_t other = 0; other < logits->cols; other++) {
        const double logit = fmin(ow_ref_get(logits, row, other), INFINITY);
        place += logit > own || (logit == own && other < e);
    }
    return place;
}

typedef struct {
    double *places, *softmax; // [E]; an expert that is left out of the softmax has 0
} routing;

static void route_row(const ow_op *op, const ow_tensor *logits, int32_t row, const routing *routed) {
    double largest = 0, sum = 0;
    for (int32_t e = 0; e < logits->cols; e++) {
        routed->places[e] = place_of(logits, row, e);
        largest = routed->places[e] == 0 ? ow_ref_get(logits, row, e) : largest;
    }
    for (int32_t e = 0; e < logits->cols; e++) {
        const bool counts = !op->attributes.route.normalized || routed->places[e] < op->attributes.route.chosen;
        sum += routed->softmax[e] = counts ? exp(ow_ref_get(logits, row, e) - largest) : 0;
    }
    for (int32_t e = 0; e < logits->cols; e++)
        routed->softmax[e] /= sum;
}

static double scale_of(const ow_tensor *scales, int32_t e) {
    return ow_ref_present(scales) ? ow_ref_get_stored(scales, 0, e) : 1;
}

void ow_ref_route(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *gates = &op->operand[OW_ROUTE_GATES], *logits = &op->operand[OW_ROUTE_LOGITS]; // [R,E]
    const ow_tensor *choices = &op->operand[OW_ROUTE_CHOICES];                                      // [R,chosen]
    routing routed;
    routed.places = ow_ref_zeros(scratch, logits->cols);
    routed.softmax = ow_ref_zeros(scratch, logits->cols);
    for (int32_t row = 0; row < logits->rows; row++) {
        route_row(op, logits, row, &routed);
        for (int32_t e = 0; e < logits->cols; e++) {
            const bool chosen = routed.places[e] < op->attributes.route.chosen;
            ow_ref_set(gates, row, e, chosen ? routed.softmax[e] * scale_of(&op->operand[OW_ROUTE_SCALES], e) : 0);
            if (chosen && ow_ref_present(choices))
                ow_ref_set(choices, row, (int64_t)routed.places[e], e);
        }
    }
}

// With p the softmax and g its gradient, a logit has the gradient p * (g - the sum of p * g).
void ow_ref_route_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *logits = &op->operand[OW_ROUTE_BACK_LOGITS];   // [R,E], as are DLOGITS and DGATES
    const ow_tensor *dscales = &op->operand[OW_ROUTE_BACK_DSCALES]; // [1,E]
    routing routed;
    routed.places = ow_ref_zeros(scratch, logits->cols);
    routed.softmax = ow_ref_zeros(scratch, logits->cols);
    double *g = ow_ref_zeros(scratch, logits->cols), *dscale_sums = ow_ref_zeros(scratch, logits->cols);
    for (int32_t row = 0; row < logits->rows; row++) {
        route_row(op, logits, row, &routed);
        double mean = 0;
        for (int32_t e = 0; e < logits->cols; e++) {
            const bool chosen = routed.places[e] < op->attributes.route.chosen;
            const double dgate = chosen ? ow_ref_get(&op->operand[OW_ROUTE_BACK_DGATES], row, e) : 0;
            g[e] = dgate * scale_of(&op->operand[OW_ROUTE_BACK_SCALES], e);
            mean += routed.softmax[e] * g[e];
            dscale_sums[e] += dgate * routed.softmax[e];
        }
        for (int32_t e = 0; e < logits->cols; e++)
            ow_ref_set(&op->operand[OW_ROUTE_BACK_DLOGITS], row, e, routed.softmax[e] * (g[e] - mean));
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
