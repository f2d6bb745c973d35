// Operations in which each element stands alone.
#include "device/cuda/kernels/glu.cuh"
#include "device/cuda/kernels/teams.cuh"
#include "op/addressing.h"
#include "op/dropout.h"

// SiLU, which most models have, gets code without the others' constants and clamps.
template <class Work> OW_DEVICE void with_activation(const ow_op &op, Work work) {
    if (op.attributes.glu.activation == OW_SILU)
        work(OW_SILU);
    else
        work(op.attributes.glu.activation);
}

OW_TEAM_KERNEL(ow_glu) {
    const ow_tensor *operand = args.op.operand;
    const team own = team_of(args.teams);
    FOR_TEAM(col, own) {
        const fetched_octet gates = own.fetch(operand[OW_GLU_GATE], col), ups = own.fetch(operand[OW_GLU_UP], col);
        const octet gate = gates.widened(), up = ups.widened();
        octet y;
        with_activation(args.op, [&](ow_activation activation) {
            FOR_OCTET(i) {
                y[i] = activate(args.op, activation, gate[i]).value *
                       up_factor(activation, operand[OW_GLU_UP], up[i]).value;
            }
        });
        own.store(operand[OW_GLU_Y], col, y);
    }
}

OW_TEAM_KERNEL(ow_glu_back) {
    const ow_tensor *operand = args.op.operand;
    const team own = team_of(args.teams);
    FOR_TEAM(col, own) {
        const fetched_octet dys = own.fetch(operand[OW_GLU_BACK_DY], col),
                            gates = own.fetch(operand[OW_GLU_BACK_GATE], col),
                            ups = own.fetch(operand[OW_GLU_BACK_UP], col);
        const octet dy = dys.widened();
        octet gate = gates.widened(), up = ups.widened(); // and then their gradients
        with_activation(args.op, [&](ow_activation activation) {
            FOR_OCTET(i) {
                const activated of_gate = activate(args.op, activation, gate[i]),
                                of_up = up_factor(activation, operand[OW_GLU_BACK_UP], up[i]);
                gate[i] = dy[i] * of_up.value * of_gate.slope;
                up[i] = dy[i] * of_gate.value * of_up.slope;
            }
        });
        own.store(operand[OW_GLU_BACK_DGATE], col, gate);
        own.store(operand[OW_GLU_BACK_DUP], col, up);
    }
}

OW_ROW_KERNEL(ow_rope_table) {
    const ow_tensor &table = args.op.operand[OW_ROPE_TABLE_TABLE],
                    &frequencies = args.op.operand[OW_ROPE_TABLE_FREQUENCIES];
    const span part = span_of(table.rows, frequencies.cols);
    FOR_COLUMNS(col, part) {
        const float angle = (float)args.pack.positions[part.row] *
                            at(frequencies, ow_frequencies_row(&args.op, &args.pack, part.row), col);
        const float scale = ow_rope_table_scale(&args.op, &args.pack, part.row);
        at(table, part.row, col) = scale * cosf(angle);
        at(table, part.row, frequencies.cols + col) = scale * sinf(angle);
    }
}

OW_TEAM_KERNEL(ow_dropout) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT];
    const team own = team_of(args.teams);
    const float rate = args.op.attributes.dropout.rate, gain = 1 / (1 - rate);
    const uint32_t key = ow_dropout_row_key(&args.op.attributes, &args.pack, own.row),
                   threshold = ow_dropout_threshold(rate);
    FOR_TEAM(col, own) {
        const fetched_octet before = own.fetch_if(ow_op_adds(&args.op, OW_OUTPUT), y, col);
        const octet x = own.fetch(args.op.operand[OW_INPUT], col).widened();
        octet sum = before.widened();
        FOR_OCTET(i) {
            sum[i] += ow_dropout_keeps(key, (uint32_t)(col + i), threshold) ? x[i] * gain : 0;
        }
        own.store(y, col, sum);
    }
}
