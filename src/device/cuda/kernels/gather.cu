// Operations that move rows or columns. Where several rows add into one, a single thread adds them, in order.
#include "device/cuda/kernels/teams.cuh"
#include "op/addressing.h"

OW_TEAM_KERNEL(ow_embed) {
    const team own = team_of(args.teams);
    const int row = args.op.attributes.embed.gathered ? own.row : ow_embedded_rows(&args.op, &args.pack)[own.row];
    const ow_tensor &table = args.op.operand[OW_EMBED_TABLE];
    if (!ow_has_plain_floats(&table)) {
        for (int col = own.start + own.rank; col < own.end; col += own.size)
            at(args.op.operand[OW_EMBED_Y], own.row, col) = args.op.attributes.scale * stored_at(table, row, col);
        return;
    }
    FOR_TEAM(col, own) {
        octet x = float_octet(table, row, col, own.end);
        FOR_OCTET(i) {
            x[i] *= args.op.attributes.scale;
        }
        own.store(args.op.operand[OW_EMBED_Y], col, x);
    }
}

// Always adds. A thread has one column, and the tokens of the class blockIdx.y.
OW_ROW_KERNEL(ow_embed_back) {
    const ow_tensor &table = args.op.operand[OW_EMBED_BACK_DTABLE], &dy = args.op.operand[OW_EMBED_BACK_DY];
    const int col = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    for (int t = 0; col < dy.cols && t < dy.rows; t++) {
        const int row = ow_embedded_rows(&args.op, &args.pack)[t] - args.op.first_row;
        if (row >= 0 && row < table.rows && row % OW_TOKEN_CLASSES == (int)blockIdx.y)
            at(table, row, col) += args.op.attributes.scale * at(dy, t, col);
    }
}

// An absent `from` gives zeros.
OW_DEVICE void copy_row(const team &own, const ow_tensor &to, int to_row, const ow_tensor &from, int from_row) {
    FOR_TEAM(col, own) {
        store_octet(to, to_row, col, load_octet(from, from_row, col));
    }
}

OW_TEAM_KERNEL(ow_select) {
    const team own = team_of(args.teams);
    copy_row(own, args.op.operand[OW_OUTPUT], own.row, args.op.operand[OW_INPUT], args.pack.targets[own.row].row);
}

OW_TEAM_KERNEL(ow_select_back) {
    const ow_tensor &dx = args.op.operand[OW_OUTPUT], &dy = args.op.operand[OW_INPUT];
    const ow_target *targets = args.pack.targets;
    const team own = team_of(args.teams);
    const int first = first_where(dy.rows, [&](int p) { return targets[p].row >= own.row; });
    FOR_TEAM(col, own) {
        octet sum = own.fetch_if(ow_op_adds(&args.op, OW_OUTPUT), dx, col).widened();
        OW_NO_UNROLL
        for (int p = first; p < dy.rows && targets[p].row == own.row; p++) {
            const octet term = load_octet(dy, p, col);
            FOR_OCTET(i) {
                sum[i] += term[i];
            }
        }
        own.store(dx, col, sum);
    }
}

OW_TEAM_KERNEL(ow_join) {
    const team own = team_of(args.teams);
    const ow_stream_row place = ow_stream_row_of(&args.pack, own.row);
    copy_row(own, args.op.operand[OW_JOIN_Y], own.row,
             args.op.operand[place.is_context ? OW_JOIN_CONTEXT : OW_JOIN_TARGETS], place.index);
}

OW_TEAM_KERNEL(ow_split) {
    const team own = team_of(args.teams);
    const ow_stream_row place = ow_stream_row_of(&args.pack, own.row);
    copy_row(own, args.op.operand[place.is_context ? OW_SPLIT_CONTEXT : OW_SPLIT_TARGETS], place.index,
             args.op.operand[OW_SPLIT_X], own.row);
}

// Over the narrow side. The inverse always adds.
OW_TEAM_KERNEL(ow_columns) {
    const auto &columns = args.op.attributes.columns;
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const team own = team_of(args.teams);
    FOR_TEAM(picked, own) {
        const int first = picked % columns.width, start = columns.first + picked / columns.width * columns.period;
        if (first + OW_OCTET <= columns.width) {
            const int spread = start + first, to = columns.inverse ? spread : picked;
            const fetched_octet old = fetch_octet(y, own.row, to, columns.inverse ? y.cols : 0);
            octet values = load_octet(x, own.row, columns.inverse ? picked : spread);
            const octet others = old.widened();
            FOR_OCTET(i) {
                values[i] += others[i];
            }
            store_octet(y, own.row, to, values);
            continue;
        }
        for (int col = picked, within = first, group = start; col < OW_MIN(picked + OW_OCTET, own.end); col++) {
            const int spread = group + within;
            if (columns.inverse)
                set_value(y, own.row, spread, value_at(y, own.row, spread) + value_at(x, own.row, col));
            else
                set_value(y, own.row, col, value_at(x, own.row, spread));
            if (++within == columns.width)
                within = 0, group += columns.period;
        }
    }
}

// A team has one run of Y; or if runs are single columns, all the repeats of one.
OW_TEAM_KERNEL(ow_repeat) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const int width = args.op.attributes.repeat.width;
    const team own = team_of(args.teams);
    const int start = own.index / (y.cols / x.cols) * width;
    FOR_TEAM(col, own) {
        octet values;
        if (width > 1) {
            values = fetch_octet(x, own.row, start + col - own.start, start + width).widened();
        } else {
            FOR_OCTET(i) values[i] = value_at(x, own.row, own.index);
        }
        own.store(y, col, values);
    }
}

// The inverse, with the same teams: those of single columns lie over X.
OW_TEAM_KERNEL(ow_sum_repeats) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const int width = args.op.attributes.repeat.width, times = x.cols / y.cols;
    const bool adds = ow_op_adds(&args.op, OW_OUTPUT);
    const team own = team_of(args.teams);
    if (width == 1) {
        const float sum = team_mean(own, x, 1);
        if (own.leads())
            set_value(y, own.row, own.index, sum + (adds ? value_at(y, own.row, own.index) : 0));
        return;
    }
    FOR_TEAM(col, own) {
        octet sum = own.fetch_if(adds, y, col).widened();
        OW_NO_UNROLL
        for (int start = own.start * times; start < own.end * times; start += width) {
            const octet term = fetch_octet(x, own.row, start + col - own.start, start + width).widened();
            FOR_OCTET(i) sum[i] += term[i];
        }
        own.store(y, col, sum);
    }
}
