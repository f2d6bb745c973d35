// Norms, rope, modulation, scaling and writes to the cache: see chains.h. A thread reads the columns that it writes,
// and only after its team's sums, so any result may take the place of X.
#include "device/cuda/kernels/chains.h"
#include "device/cuda/kernels/teams.cuh"
#include "op/addressing.h"

OW_DEVICE octet rounded(octet x, ow_dtype dtype) {
    return dtype == OW_F32 ? x : fetched_octet{bf16_octet(x), {}, false}.widened();
}

struct chain_row {
    const ow_chain &chain;
    team own;
    float center, inverse_rms;
    int cache_row;

    // The second reading of X finds it in the first-level cache.
    OW_DEVICE void measure() {
        const int step = OW_OCTET * own.size;
        center = chain.norm.centered ? team_mean(own, chain.x, chain.teams.width) : 0;
        float squares = 0;
        OW_NO_UNROLL
        for (int col = own.start + OW_OCTET * own.rank; col < own.end; col += 2 * step) {
            const fetched_octet first = own.fetch(chain.x, col), second = own.fetch(chain.x, col + step);
            const octet a = centered(own, first.widened(), col, center),
                        b = centered(own, second.widened(), col + step, center);
            FOR_OCTET(i) {
                squares = fmaf(a[i], a[i], fmaf(b[i], b[i], squares));
            }
        }
        inverse_rms = inverse_rms_of(own.sum_of(squares), chain.teams.width, chain.norm.epsilon);
    }

    // Takes columns of X through the norm, if there is one.
    OW_DEVICE octet normed(const fetched_octet &fetched, int col, int end) const {
        if (!chain.norm.weight.cols)
            return fetched.widened();
        const int origin = chain.norm.weight.cols > chain.teams.width ? 0 : own.start;
        const octet weight = float_octet(chain.norm.weight, 0, col - origin, end - origin);
        octet x = fetched.widened();
        FOR_OCTET(i) {
            x[i] = (x[i] - center) * inverse_rms * (weight[i] + chain.norm.weight_offset);
        }
        if (chain.norm.y.cols)
            store_octet(chain.norm.y, own.row, col, x, end);
        return rounded(x, chain.norm.y.dtype);
    }

    OW_DEVICE void finish(octet x, int col, int end) const {
        const ow_tensor &y = chain.map.operand[OW_OUTPUT];
        if (y.cols)
            store_octet(y, own.row, col, x, end);
        if (chain.cache.cols)
            store_octet(chain.cache, cache_row, col, rounded(x, y.dtype), end);
    }
};

OW_DEVICE void turn(float &first, float &second, float cosine, float sine) {
    const float turned = first * cosine - second * sine;
    second = second * cosine + first * sine;
    first = turned;
}

// A thread takes eight pairs at a time. Returns the first column that is only copied.
OW_DEVICE int turn_head(const chain_row &r) {
    const ow_tensor &table = r.chain.map.operand[OW_ROPE_TABLE];
    const auto &rope = r.chain.map.attributes.rope;
    const int pairs = r.own.start < r.own.end ? table.cols / 2 : 0, end = r.own.start + 2 * pairs;
    OW_NO_UNROLL
    for (int pair = OW_OCTET * r.own.rank; pair < pairs; pair += OW_OCTET * r.own.size) {
        const int low = r.own.start + (rope.neighbours ? 2 * pair : pair),
                  high = low + (rope.neighbours ? OW_OCTET : pairs);
        const int low_end = rope.neighbours ? end : end - pairs;
        const fetched_octet lower = fetch_octet(r.chain.x, r.own.row, low, low_end),
                            upper = fetch_octet(r.chain.x, r.own.row, high, end);
        octet a = r.normed(lower, low, low_end), b = r.normed(upper, high, end);
        const ow_tensor angles = {table.data, table.stride, table.rows, table.cols, OW_F32};
        const fetched_octet cosines = fetch_octet(angles, r.own.row, pair, pairs),
                            sines = fetch_octet(angles, r.own.row, pairs + pair, 2 * pairs);
        const octet cosine = cosines.widened(), sine = sines.widened();
        const float sign = rope.inverse ? -1 : 1;
        if (rope.neighbours) {
            FOR_OCTET(i) {
                octet &half = i < OW_OCTET / 2 ? a : b;
                turn(half[2 * i % OW_OCTET], half[2 * i % OW_OCTET + 1], cosine[i], sign * sine[i]);
            }
        } else {
            FOR_OCTET(i) {
                turn(a[i], b[i], cosine[i], sign * sine[i]);
            }
        }
        r.finish(a, low, low_end);
        r.finish(b, high, end);
    }
    return end;
}

// Both are scale * (X * factor + shift + RESIDUAL), with factors for each column or for each row.
OW_DEVICE void modulate_or_scale(const chain_row &r, const ow_pack &pack) {
    const auto &map = r.chain.map;
    const auto &modulate = map.attributes.modulate;
    const bool modulates = map.kind == OW_OP_MODULATE;
    const ow_tensor &factors = map.operand[OW_FACTORS], &shifts = modulates ? factors : map.operand[OW_SCALE_BIAS];
    const ow_tensor &residual = map.operand[modulates ? (int)OW_MODULATE_RESIDUAL : (int)OW_SCALE_RESIDUAL];
    const int by = modulates ? ow_stream_row_of(&pack, ow_pack_row(&pack, modulate.rows, r.own.row)).segment : 0;
    const int shift = modulates ? modulate.shift : shifts.cols ? 0 : -1;
    const float scale = modulates ? 1 : map.attributes.scale;
    const float factor = modulates      ? modulate.offset
                         : factors.cols ? stored_at(factors, factors.rows == 1 ? 0 : r.own.row, 0)
                                        : 1;
    FOR_TEAM(col, r.own) {
        const fetched_octet input = r.own.fetch(r.chain.x, col), beside = r.own.fetch(residual, col);
        octet x = r.normed(input, col, r.own.end);
        const octet own_factors =
            modulates ? fetch_octet(factors, by, modulate.factor + col, modulate.factor + r.own.end).widened()
                      : octet{};
        FOR_OCTET(i) {
            x[i] *= factor + own_factors[i];
        }
        const octet own_shifts = shift < 0 ? octet{} : float_octet(shifts, by, shift + col, shift + r.own.end);
        const octet others = beside.widened();
        FOR_OCTET(i) {
            x[i] = scale * (x[i] + own_shifts[i] + others[i]);
        }
        if (map.add) {
            const octet before = r.own.fetch(map.operand[OW_OUTPUT], col).widened();
            FOR_OCTET(i) {
                x[i] += before[i];
            }
        }
        r.finish(x, col, r.own.end);
    }
}

template <bool scales> OW_DEVICE void run_chains(const ow_chain_arguments &args) {
    int index = 0;
    while (index + 1 < args.count && args.chains[index + 1].first_block <= (int)blockIdx.x)
        index++;
    const ow_chain &chain = args.chains[index];
    chain_row r = {chain, team_of(chain.teams, blockIdx.x - (unsigned)chain.first_block), 0, 1, 0};
    if (chain.norm.weight.cols)
        r.measure();
    if (r.own.start == r.own.end)
        return;
    if (chain.cache.cols) {
        const ow_segment *segment = ow_segment_of_row(&args.pack, r.own.row);
        r.cache_row = segment->first_key + segment->keys - segment->rows + r.own.row - segment->first_row;
    }
    if (scales && chain.map.operand[OW_OUTPUT].cols) {
        modulate_or_scale(r, args.pack);
        return;
    }
    team rest = r.own;
    if (!scales && chain.map.operand[OW_OUTPUT].cols)
        rest.start = turn_head(r);
    FOR_TEAM(col, rest) {
        r.finish(r.normed(rest.fetch(chain.x, col), col, rest.end), col, rest.end);
    }
}

// Two kernels, so that each holds only its own registers.
OW_KERNEL(ow_rope_chains, ow_chain_arguments, OW_TEAM_THREADS) {
    run_chains<false>(args);
}

OW_KERNEL(ow_scaling_chains, ow_chain_arguments, OW_TEAM_THREADS) {
    run_chains<true>(args);
}
