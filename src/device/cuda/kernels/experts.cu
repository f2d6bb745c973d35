// Mixtures of experts: the router's choice, by a warp for each row, and the rows that go to an expert and come back.
#include "device/cuda/kernels/experts.h"
#include "device/cuda/kernels/rows.cuh"
#include "op/addressing.h"

// Experts are ranked by their logits and bias, with NaN as infinity, and then by their numbers.
struct routing {
    const float *logits;
    const ow_tensor &bias;
    bool normalized, linear;
    int group_size;
    unsigned groups; // a bit for each whose experts count
    float last_rank; // of the last one chosen so far
    int last;
    float largest, sum; // of the softmax, or of what takes its place

    OW_DEVICE float rank(int e) const {
        if (groups != ~0U && !(groups >> e / group_size & 1))
            return -INFINITY;
        return fminf(logits[e] + (bias.data ? stored_at(bias, 0, e) : 0), INFINITY);
    }
    OW_DEVICE bool chose(int e) const {
        const float own = rank(e);
        return own > last_rank || (own == last_rank && e <= last);
    }
    OW_DEVICE float softmax(int e) const {
        return normalized && !chose(e) ? 0 : (linear ? logits[e] : expf(logits[e] - largest)) / sum;
    }
};

// A lane has a group.
OW_DEVICE unsigned best_groups(const routing &routed, int groups, int chosen) {
    static_assert((int)OW_MOST_GROUPS <= OW_WARP);
    float best = -INFINITY, second = -INFINITY;
    for (int e = lane() * routed.group_size; lane() < groups && e < (lane() + 1) * routed.group_size; e++) {
        const float rank = routed.rank(e);
        second = fmaxf(second, fminf(best, rank));
        best = fmaxf(best, rank);
    }
    const float worth = fminf(best + second, INFINITY);
    float place = 0;
    for (int other = 0; other < groups; other++) {
        const float others = shuffle(worth, other);
        place += others > worth || (others == worth && other < lane()) ? 1.0F : 0.0F;
    }
    unsigned bits = 0;
    for (int group = 0; group < groups; group++)
        bits |= shuffle(place, group) < (float)chosen ? 1U << group : 0;
    return bits;
}

// `choices` may be null.
OW_DEVICE routing route_row(const ow_op &op, int logits_at, int row, float *choices) {
    const ow_tensor &logits = op.operand[logits_at];
    const auto &route = op.attributes.route;
    routing routed = {&at(logits, row, 0),
                      op.operand[logits_at + OW_ROUTE_BIAS - OW_ROUTE_LOGITS],
                      route.normalized,
                      route.linear,
                      logits.cols / OW_MAX(route.groups, 1),
                      ~0U,
                      INFINITY,
                      -1,
                      0,
                      1};
    if (route.groups)
        routed.groups = best_groups(routed, route.groups, route.chosen_groups);
    for (int place = 0; place < op.attributes.route.chosen; place++) {
        float best_rank = -INFINITY, best = INFINITY; // a number of an expert is exact as a float
        for (int e = lane(); e < logits.cols; e += OW_WARP)
            if (!routed.chose(e) && (routed.rank(e) > best_rank || best == INFINITY))
                best_rank = routed.rank(e), best = (float)e;
        routed.last_rank = warp_max(best_rank);
        routed.last = (int)-warp_max(best_rank == routed.last_rank ? -best : -INFINITY);
        if (place == 0)
            routed.largest = routed.logits[routed.last];
        if (choices && lane() == 0)
            choices[place] = (float)routed.last;
    }
    float sum = 0;
    for (int e = lane(); e < logits.cols; e += OW_WARP)
        sum += routed.softmax(e);
    sum = warp_sum(sum);
    routed.sum = !route.linear ? sum : route.normalized ? sum + 1e-20F : 1;
    return routed;
}

OW_DEVICE float scale_of(const ow_tensor &scales, int e) {
    return scales.data ? stored_at(scales, 0, e) : 1;
}

OW_LARGE_ROW_KERNEL(ow_route) {
    const ow_tensor &gates = args.op.operand[OW_ROUTE_GATES], &choices = args.op.operand[OW_ROUTE_CHOICES];
    if (warp_number() >= gates.rows)
        return;
    const int row = (int)warp_number();
    const routing routed = route_row(args.op, OW_ROUTE_LOGITS, row, choices.data ? &at(choices, row, 0) : nullptr);
    for (int e = lane(); e < gates.cols; e += OW_WARP)
        at(gates, row, e) = routed.chose(e) ? routed.softmax(e) * scale_of(args.op.operand[OW_ROUTE_SCALES], e) : 0;
}

// Leaves each row's terms of DSCALES in `extra`, if that has columns.
OW_LARGE_ROW_KERNEL(ow_route_back) {
    const ow_tensor &dlogits = args.op.operand[OW_ROUTE_BACK_DLOGITS], &scales = args.op.operand[OW_ROUTE_BACK_SCALES];
    if (warp_number() >= dlogits.rows)
        return;
    const int row = (int)warp_number();
    const routing routed = route_row(args.op, OW_ROUTE_BACK_LOGITS, row, nullptr);
    const auto dgate = [&](int e) { return routed.chose(e) ? at(args.op.operand[OW_ROUTE_BACK_DGATES], row, e) : 0; };
    float mean = 0;
    for (int e = lane(); e < dlogits.cols; e += OW_WARP) {
        const float dscale = routed.softmax(e) * dgate(e);
        mean += dscale * scale_of(scales, e);
        if (args.extra.cols)
            at(args.extra, row, e) = dscale;
    }
    mean = warp_sum(mean);
    mean = routed.linear && !routed.normalized ? 0 : mean;
    for (int e = lane(); e < dlogits.cols; e += OW_WARP) {
        const float slope = !routed.linear ? routed.softmax(e) : routed.chose(e) ? 1 / routed.sum : 0;
        at(dlogits, row, e) = slope * (dgate(e) * scale_of(scales, e) - mean);
    }
}

OW_DEVICE int first_column_of(const ow_op &op, int expert) {
    return op.attributes.expert.column + expert * op.attributes.expert.column_step;
}

OW_KERNEL(ow_dispatch, ow_routed_arguments, OW_ROW_THREADS) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const span part = span_of(y.rows, y.cols);
    if (part.first >= part.end)
        return;
    const int row = ow_ordered_row(&args.op, part.row);
    const int first = first_column_of(args.op, ow_expert_of(args.rows, args.experts, part.row));
    FOR_OCTETS(col, part) {
        store_octet(y, part.row, col, fetch_octet(x, row, first + col, first + y.cols).widened());
    }
}

// Which row of X an expert has for a row of Y; -1 if none.
OW_DEVICE int find_among_expert(const ow_routed_arguments &args, int expert, int row) {
    for (int low = args.rows[expert], end = args.rows[expert + 1]; low < end;) {
        const int middle = (low + end) / 2, found = ow_ordered_row(&args.op, middle);
        if (found == row)
            return middle;
        if (found < row)
            low = middle + 1;
        else
            end = middle;
    }
    return -1;
}

// X's octet from `col` on, which may begin before its row, or after.
OW_DEVICE octet padded_octet(const ow_tensor &x, int row, int col) {
    if (col >= 0 || col <= -OW_OCTET)
        return col >= 0 ? load_octet(x, row, col) : octet{};
    octet result;
    FOR_OCTET(i) {
        result[i] = col + i >= 0 && col + i < x.cols ? value_at(x, row, col + i) : 0;
    }
    return result;
}

// A block has a row of Y, and adds its terms in the order of the experts.
OW_KERNEL(ow_combine, ow_routed_arguments, OW_MOST_EXPERTS) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const int row = (int)blockIdx.x, thread = (int)threadIdx.x;
    const bool adds = ow_op_adds(&args.op, OW_OUTPUT);
    int *terms = (int *)shared_memory(), first = 0;
    if (thread < args.experts)
        terms[thread] = find_among_expert(args, thread, row);
    __syncthreads();
    while (first < args.experts && terms[first] < 0)
        first++;
    if (adds && first == args.experts)
        return;
    for (int col = thread * OW_OCTET; col < y.cols; col += (int)blockDim.x * OW_OCTET) {
        octet sum = adds ? load_octet(y, row, col) : octet{};
        for (int e = first; e < args.experts; e++) {
            if (terms[e] < 0)
                continue;
            const octet term = padded_octet(x, terms[e], col - first_column_of(args.op, e));
            FOR_OCTET(i) {
                sum[i] += term[i];
            }
        }
        store_octet(y, row, col, sum);
    }
}
