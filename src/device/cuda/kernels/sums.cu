// Operations with sums along or down the rows. Each is cut by shape alone, and its parts are added in order.
#include "device/cuda/kernels/teams.cuh"

// Makes DX, and leaves each group's center and inverse RMS in `extra`, if there is one.
OW_TEAM_KERNEL(ow_rmsnorm_back) {
    const ow_tensor &dx = args.op.operand[OW_NORM_BACK_DX], &dy = args.op.operand[OW_NORM_BACK_DY];
    const ow_tensor &x = args.op.operand[OW_NORM_BACK_X], &w = args.op.operand[OW_NORM_BACK_W];
    const auto &norm = args.op.attributes.norm;
    const team own = team_of(args.teams);
    const int size = args.teams.width, origin = norm.group ? 0 : own.start;
    const float center = norm.centered ? team_mean(own, x, size) : 0;
    const auto load = [&](int col, octet &values, octet &pulled) {
        const fetched_octet first = own.fetch(x, col), second = own.fetch(dy, col);
        const octet weight = float_octet(w, 0, col - origin, own.end - origin);
        values = centered(own, first.widened(), col, center);
        pulled = second.widened();
        FOR_OCTET(i) {
            pulled[i] *= weight[i] + norm.weight_offset;
        }
    };
    enum { SQUARES, PRODUCTS, PULL, SUMS };
    float sums[SUMS] = {};
    octet values, pulled;
    FOR_TEAM(col, own) {
        load(col, values, pulled);
        FOR_OCTET(i) {
            sums[SQUARES] = fmaf(values[i], values[i], sums[SQUARES]);
            sums[PRODUCTS] = fmaf(pulled[i], values[i], sums[PRODUCTS]);
            sums[PULL] += pulled[i];
        }
    }
    own.sum(sums);
    const float inverse_rms = inverse_rms_of(sums[SQUARES], size, norm.epsilon), share = 1 / (float)size;
    const float along = sums[PRODUCTS] * share * inverse_rms, mean_pull = norm.centered ? sums[PULL] * share : 0;
    if (args.extra.data && own.leads()) {
        at(args.extra, own.row, 2 * own.index) = center;
        at(args.extra, own.row, 2 * own.index + 1) = inverse_rms;
    }
    if (!dx.data)
        return;
    FOR_TEAM(col, own) {
        const fetched_octet before = own.fetch_if(ow_op_adds(&args.op, OW_NORM_BACK_DX), dx, col);
        load(col, values, pulled);
        octet result = before.widened();
        FOR_OCTET(i) {
            result[i] += inverse_rms * (pulled[i] - mean_pull - along * (values[i] * inverse_rms));
        }
        own.store(dx, col, result);
    }
}

OW_TEAM_KERNEL(ow_row_dot) {
    const team own = team_of(args.teams);
    const float product = team_dot(own, args.op.operand[OW_INPUT], args.op.operand[OW_ROW_DOT_OTHER]);
    if (own.leads())
        put(args.op.operand[OW_OUTPUT], own.row, 0, args.op.attributes.scale * product,
            ow_op_adds(&args.op, OW_OUTPUT));
}

// A team's row of operand 0 = the sum of that part of the rows of operand 1. With an operand 2, each term is first
// multiplied by its element of that, normalized as `extra` says.
OW_TEAM_KERNEL(ow_sum_down) {
    const ow_tensor &sums = args.op.operand[0], &terms = args.op.operand[1], &factors = args.op.operand[2];
    const team own = team_of(args.teams);
    const int first = (int)((int64_t)terms.rows * own.row / sums.rows),
              end = (int)((int64_t)terms.rows * (own.row + 1) / sums.rows);
    FOR_TEAM(col, own) {
        octet sum = {};
        OW_NO_UNROLL
        for (int row = first; row < end; row++) {
            const fetched_octet fetched = fetch_octet(terms, row, col, own.end),
                                other = fetch_octet(factors, row, col, factors.cols ? own.end : 0);
            const float center = factors.cols ? at(args.extra, row, 2 * own.index) : -1,
                        inverse_rms = factors.cols ? at(args.extra, row, 2 * own.index + 1) : 1;
            const octet term = fetched.widened(), factor = other.widened();
            FOR_OCTET(i) {
                sum[i] = fmaf(term[i], (factor[i] - center) * inverse_rms, sum[i]);
            }
        }
        own.store(sums, col, sum);
    }
}

// Operand 0, one row, = the sum of the rows of operand 1 and of their groups. A team has one octet of it.
OW_TEAM_KERNEL(ow_sum_across) {
    const ow_tensor &result = args.op.operand[0], &parts = args.op.operand[1];
    const team own = team_of(args.teams);
    const int groups = parts.cols / result.cols;
    octet sum = {};
    OW_NO_UNROLL
    for (int n = own.rank; n < parts.rows * groups; n += own.size) {
        const int start = n % groups * result.cols;
        const octet term = fetch_octet(parts, n / groups, start + own.start, start + own.end).widened();
        FOR_OCTET(i) {
            sum[i] += term[i];
        }
    }
    own.sum(sum.values);
    if (!own.leads())
        return;
    const octet before = own.fetch_if(ow_op_adds(&args.op, 0), result, own.start).widened();
    FOR_OCTET(i) {
        sum[i] += before[i];
    }
    own.store(result, own.start, sum);
}
