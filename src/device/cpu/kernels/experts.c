// Mixtures of experts: the router's choice, and the rows that go to an expert and come back. A router's workspace
// starts with its scales and its bias, widened.
#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/rows.h"
#include "op/addressing.h"

#include <math.h>

// One row's choice. It is worked out in that row of the output, `marks`, where a chosen expert has NaN.
typedef struct {
    const float *logits, *marks;
    bool normalized, linear;
    float largest, inverse_sum; // of the softmax, or of what takes its place
} routing;

OW_INLINE ivec is_nan(vec value) {
    return ~(value <= INFINITY);
}

OW_INLINE ivec chosen_at(const routing *routed, int64_t at, int lanes) {
    return is_nan(vec_load_first(routed->marks + at, lanes));
}

// 0 for an expert that is left out of it.
OW_INLINE vec softmax_at(const routing *routed, int64_t at, int lanes) {
    const vec logits = vec_load_first(routed->logits + at, lanes);
    vec weight = (routed->linear ? logits : vec_exp(logits - routed->largest)) * routed->inverse_sum;
    return routed->normalized ? vec_select(chosen_at(routed, at, lanes), weight, (vec){0})
                              : vec_first_or(weight, lanes, 0);
}

// Marks the first of the largest that have no mark yet, and returns it.
static int64_t choose_next(float *marks, int64_t experts) {
    vec largest_by_lane = vec_splat(-INFINITY);
    EACH_VECTOR(experts, {
        largest_by_lane = vec_max(vec_first_or(vec_load_first(marks + at, lanes), lanes, -INFINITY), largest_by_lane);
    });
    const float largest = vec_max_lane(largest_by_lane);
    int64_t expert = 0;
    while (marks[expert] != largest)
        expert++;
    marks[expert] = NAN;
    return expert;
}

static void keep_best_groups(const ow_op *op, float *marks) {
    const int64_t groups = op->attributes.route.groups, size = op->operand[0].cols / groups;
    float worths[OW_MOST_GROUPS];
    for (int64_t group = 0; group < groups; group++) {
        float best = -INFINITY, second = -INFINITY;
        for (int64_t e = group * size; e < (group + 1) * size; e++) {
            second = OW_MAX(second, OW_MIN(best, marks[e]));
            best = OW_MAX(best, marks[e]);
        }
        worths[group] = fminf(best + second, INFINITY);
    }
    for (int32_t place = 0; place < op->attributes.route.chosen_groups; place++)
        choose_next(worths, groups);
    for (int64_t group = 0; group < groups; group++)
        for (int64_t e = group * size; !isnan(worths[group]) && e < (group + 1) * size; e++)
            marks[e] = -INFINITY;
}

// `choices` may be NULL.
static routing route_row(const ow_op *op, const float *scales, const float *logits, float *marks, float *choices) {
    const int64_t experts = op->operand[0].cols;
    routing routed = {logits, marks, op->attributes.route.normalized, op->attributes.route.linear, .inverse_sum = 1};
    const float *bias = scales + padded_floats(experts);
    EACH_VECTOR(experts, {
        const vec rank = vec_load_first(logits + at, lanes) + vec_load_first(bias + at, lanes);
        vec_store_first(marks + at, vec_min(rank, vec_splat(INFINITY)), lanes);
    });
    if (op->attributes.route.groups)
        keep_best_groups(op, marks);
    for (int32_t place = 0; place < op->attributes.route.chosen; place++) {
        const int64_t expert = choose_next(marks, experts);
        if (place == 0)
            routed.largest = logits[expert];
        if (choices)
            choices[place] = (float)expert;
    }
    vec sum = {0};
    EACH_VECTOR(experts, sum += softmax_at(&routed, at, lanes));
    if (!routed.linear || routed.normalized)
        routed.inverse_sum = 1 / (vec_sum_lanes(sum) + (routed.linear ? 1e-20F : 0));
    return routed;
}

static void widen_or_fill(const ow_tensor *row, int64_t experts, float absent, float *values) {
    if (row->cols)
        OW_ISA_NAME(ow_widen)(row, 0, 0, experts, values);
    else
        EACH_VECTOR(experts, vec_store_first(values + at, vec_splat(absent), lanes));
}

// And BIAS, which follows them.
static void widen_scales(const ow_op *op, int operand, float *scales) {
    const int64_t experts = op->operand[0].cols;
    widen_or_fill(&op->operand[operand], experts, 1, scales);
    widen_or_fill(&op->operand[operand + 1], experts, 0, scales + padded_floats(experts));
}

static int64_t routing_work(const ow_op *op) {
    return element_count(&op->operand[0]) * (8 + 2 * op->attributes.route.chosen);
}

static void route_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    const float *scales = context;
    for (int64_t row = first; row < end; row++) {
        float *gates = ow_row(&op->operand[OW_ROUTE_GATES], row);
        const routing routed = route_row(op, scales, ow_row(&op->operand[OW_ROUTE_LOGITS], row), gates,
                                         optional_row(&op->operand[OW_ROUTE_CHOICES], row));
        EACH_VECTOR(op->operand[OW_ROUTE_GATES].cols, {
            vec gate = softmax_at(&routed, at, lanes) * vec_load_first(scales + at, lanes);
            vec_store_first(gates + at, vec_select(chosen_at(&routed, at, lanes), gate, (vec){0}), lanes);
        });
    }
}

static void route(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    widen_scales(op, OW_ROUTE_SCALES, workspace);
    OW_ISA_NAME(ow_each_rows)(cpu, op, op->operand[OW_ROUTE_GATES].rows, routing_work(op), route_rows, workspace);
}

static size_t route_workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cpu, (void)bounds;
    return float_bytes(2 * padded_floats(op->operand[0].cols));
}

OW_INLINE vec chosen_gradient(const routing *routed, const float *dgates, int64_t at, int lanes) {
    return vec_select(chosen_at(routed, at, lanes), vec_load_first(dgates + at, lanes), (vec){0});
}

// `dscales` may be NULL.
static void back_rows(const ow_op *op, void *context, int64_t first, int64_t end, float *dscales) {
    const float *scales = context;
    const int64_t experts = op->operand[OW_ROUTE_BACK_LOGITS].cols;
    for (int64_t row = first; row < end; row++) {
        const float *dgates = ow_row(&op->operand[OW_ROUTE_BACK_DGATES], row);
        float *dlogits = ow_row(&op->operand[OW_ROUTE_BACK_DLOGITS], row);
        const routing routed = route_row(op, scales, ow_row(&op->operand[OW_ROUTE_BACK_LOGITS], row), dlogits, NULL);
        vec mean_by_lane = {0};
        EACH_VECTOR(experts, {
            vec dscale = softmax_at(&routed, at, lanes) * chosen_gradient(&routed, dgates, at, lanes);
            mean_by_lane = vec_fma(dscale, vec_load_first(scales + at, lanes), mean_by_lane);
            if (dscales)
                vec_store_first(dscales + at, vec_load_first(dscales + at, lanes) + dscale, lanes);
        });
        const float mean = routed.linear && !routed.normalized ? 0 : vec_sum_lanes(mean_by_lane);
        EACH_VECTOR(experts, {
            vec pull = chosen_gradient(&routed, dgates, at, lanes) * vec_load_first(scales + at, lanes);
            vec slope = routed.linear
                            ? vec_select(chosen_at(&routed, at, lanes), vec_splat(routed.inverse_sum), (vec){0})
                            : softmax_at(&routed, at, lanes);
            vec_store_first(dlogits + at, slope * (pull - mean), lanes);
        });
    }
}

static void back_rows_without_dscales(const ow_op *op, void *scales, int64_t first, int64_t end) {
    back_rows(op, scales, first, end, NULL);
}

static void route_back(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *logits = &op->operand[OW_ROUTE_BACK_LOGITS];
    float *scales = workspace, *rest = scales + 2 * padded_floats(logits->cols);
    widen_scales(op, OW_ROUTE_BACK_SCALES, scales);
    if (op->operand[OW_ROUTE_BACK_DSCALES].cols)
        OW_ISA_NAME(ow_sum_rows)(cpu, op, OW_ROUTE_BACK_DSCALES, OW_ROUTE_BACK_LOGITS, back_rows, scales, rest);
    else
        OW_ISA_NAME(ow_each_rows)(cpu, op, logits->rows, routing_work(op), back_rows_without_dscales, scales);
}

static size_t route_back_workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    return route_workspace_bytes(cpu, op, bounds) +
           OW_ISA_NAME(ow_sum_rows_workspace_bytes)(op, OW_ROUTE_BACK_DSCALES, OW_ROUTE_BACK_LOGITS);
}

static void dispatch_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    for (int64_t n = first; n < end; n++)
        view_copy(view_at(y, n, 0), view_at(x, ow_ordered_row(op, n), op->attributes.expert.column), y->cols);
}

static void dispatch(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *y = &op->operand[OW_OUTPUT];
    OW_ISA_NAME(ow_each_rows)(cpu, op, y->rows, element_count(y), dispatch_rows, workspace);
}

static void clear_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    zero_rows(&op->operand[OW_OUTPUT], first, end);
}

static void combine_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    for (int64_t n = first; n < end; n++)
        view_add(view_at(y, ow_ordered_row(op, n), op->attributes.expert.column), view_at(x, n, 0), x->cols);
}

static void combine(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    if (!ow_op_adds(op, OW_OUTPUT))
        OW_ISA_NAME(ow_each_rows)(cpu, op, y->rows, element_count(y), clear_rows, workspace);
    OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, element_count(x), combine_rows, workspace);
}

const ow_cpu_kernel OW_KERNEL(route) = {route, route_workspace_bytes};
const ow_cpu_kernel OW_KERNEL(route_back) = {route_back, route_back_workspace_bytes};
const ow_cpu_kernel OW_KERNEL(dispatch) = {dispatch, NULL};
const ow_cpu_kernel OW_KERNEL(combine) = {combine, NULL};
