// Operations in which each element stands alone.
#include "device/cuda/kernels/rows.cuh"
#include "op/addressing.h"
#include "op/dropout.h"

// Operand 0, in f32 or bf16, = the columns of stored operand 1 from op.first_row on; or zeros, without operand 1.
OW_ROW_KERNEL(ow_convert) {
    const ow_tensor &to = args.op.operand[0], &from = args.op.operand[1];
    const span part = span_of(to.rows, to.cols);
    FOR_COLUMNS(col, part) {
        const float value = from.data ? stored_at(from, part.row, args.op.first_row + col) : 0;
        if (to.dtype == OW_BF16)
            ((uint16_t *)ow_row(&to, part.row))[col] = ow_f32_to_bf16(value);
        else
            at(to, part.row, col) = value;
    }
}

// A slice's columns of Y = RESIDUAL + BIAS.
OW_ROW_KERNEL(ow_linear_start) {
    const ow_tensor &y = args.op.operand[OW_LINEAR_Y], &bias = args.op.operand[OW_LINEAR_BIAS];
    const ow_tensor &residual = args.op.operand[OW_LINEAR_RESIDUAL];
    const span part = span_of(y.rows, args.op.operand[OW_LINEAR_W].rows);
    FOR_COLUMNS(within, part) {
        const int col = args.op.first_row + within;
        at(y, part.row, col) =
            (residual.data ? at(residual, part.row, col) : 0) + (bias.data ? stored_at(bias, 0, col) : 0);
    }
}

struct activated {
    float value, slope;
};

// Each activation is sigmoid(z), or x times that: z is a cubic in x for GELU, and else linear.
OW_DEVICE activated activate(ow_activation activation, float gate) {
    const bool gelu = activation == OW_GELU_TANH, clamps = activation == OW_CLAMPED_SILU;
    const bool clamped = clamps && gate > OW_GLU_LIMIT;
    const float linear = gelu ? 1.5957691216F : clamps ? OW_CLAMPED_SILU_GAIN : 1, cubic = gelu ? 0.0713548163F : 0;
    const float x = clamped ? OW_GLU_LIMIT : gate, sigmoid = 1 / (1 + expf(-x * (linear + cubic * x * x)));
    if (activation == OW_SIGMOID)
        return {sigmoid, sigmoid * (1 - sigmoid)};
    return {x * sigmoid, clamped ? 0 : sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x)};
}

OW_DEVICE activated up_factor(ow_activation activation, const ow_tensor &up, int row, int col) {
    if (!up.data)
        return {1, 0};
    const float x = at(up, row, col);
    if (activation != OW_CLAMPED_SILU)
        return {x, 1};
    return fabsf(x) > OW_GLU_LIMIT ? activated{1 + copysignf(OW_GLU_LIMIT, x), 0} : activated{1 + x, 1};
}

OW_LARGE_ROW_KERNEL(ow_glu) {
    const ow_tensor &y = args.op.operand[OW_GLU_Y], &gate = args.op.operand[OW_GLU_GATE],
                    &up = args.op.operand[OW_GLU_UP];
    const span part = span_of(y.rows, y.cols);
    FOR_COLUMNS(col, part) {
        at(y, part.row, col) = activate(args.op.attributes.glu.activation, at(gate, part.row, col)).value *
                               up_factor(args.op.attributes.glu.activation, up, part.row, col).value;
    }
}

OW_ROW_KERNEL(ow_glu_back) {
    const ow_tensor *operand = args.op.operand;
    const span part = span_of(operand[OW_GLU_BACK_DY].rows, operand[OW_GLU_BACK_DY].cols);
    FOR_COLUMNS(col, part) {
        const float dy = at(operand[OW_GLU_BACK_DY], part.row, col);
        const activated up = up_factor(args.op.attributes.glu.activation, operand[OW_GLU_BACK_UP], part.row, col);
        const activated gate =
            activate(args.op.attributes.glu.activation, at(operand[OW_GLU_BACK_GATE], part.row, col));
        at(operand[OW_GLU_BACK_DGATE], part.row, col) = dy * up.value * gate.slope;
        if (operand[OW_GLU_BACK_DUP].data)
            at(operand[OW_GLU_BACK_DUP], part.row, col) = dy * gate.value * up.slope;
    }
}

OW_ROW_KERNEL(ow_rope_table) {
    const ow_tensor &table = args.op.operand[OW_ROPE_TABLE_TABLE],
                    &frequencies = args.op.operand[OW_ROPE_TABLE_FREQUENCIES];
    const span part = span_of(table.rows, frequencies.cols);
    FOR_COLUMNS(col, part) {
        const float angle = (float)args.pack.positions[part.row] *
                            at(frequencies, ow_frequencies_row(&args.op, &args.pack, part.row), col);
        at(table, part.row, col) = args.op.attributes.scale * cosf(angle);
        at(table, part.row, frequencies.cols + col) = args.op.attributes.scale * sinf(angle);
    }
}

// The lane of a pair's first element writes both, so that Y may be X.
OW_ROW_KERNEL(ow_rope) {
    const ow_tensor &y = args.op.operand[OW_ROPE_Y], &x = args.op.operand[OW_ROPE_X],
                    &table = args.op.operand[OW_ROPE_TABLE];
    const int pairs = table.cols / 2;
    const span part = span_of(y.rows, y.cols);
    FOR_COLUMNS(col, part) {
        const int i = col % args.op.attributes.rope.head_size;
        if (i >= 2 * pairs)
            at(y, part.row, col) = at(x, part.row, col);
        const bool neighbours = args.op.attributes.rope.neighbours;
        const int pair = neighbours ? i / 2 : i, other = col + (neighbours ? 1 : pairs);
        if (pair >= pairs || (neighbours && i % 2))
            continue;
        const float cosine = at(table, part.row, pair),
                    sine = (args.op.attributes.rope.inverse ? -1 : 1) * at(table, part.row, pairs + pair);
        const float first = at(x, part.row, col), second = at(x, part.row, other);
        at(y, part.row, col) = first * cosine - second * sine;
        at(y, part.row, other) = second * cosine + first * sine;
    }
}

OW_ROW_KERNEL(ow_dropout) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT];
    const span part = span_of(y.rows, y.cols);
    if (part.first >= part.end)
        return;
    const float rate = args.op.attributes.dropout.rate;
    const uint32_t key = ow_dropout_row_key(&args.op.attributes, &args.pack, part.row),
                   threshold = ow_dropout_threshold(rate);
    FOR_COLUMNS(col, part) {
        const float kept = ow_dropout_keeps(key, (uint32_t)col, threshold) ? at(x, part.row, col) / (1 - rate) : 0;
        put(y, part.row, col, kept, ow_op_adds(&args.op, OW_OUTPUT));
    }
}

OW_LARGE_ROW_KERNEL(ow_scale_rows) {
    const ow_tensor &y = args.op.operand[OW_OUTPUT], &x = args.op.operand[OW_INPUT],
                    &factors = args.op.operand[OW_FACTORS];
    const ow_tensor &bias = args.op.operand[OW_SCALE_BIAS], &residual = args.op.operand[OW_SCALE_RESIDUAL];
    const span part = span_of(y.rows, y.cols);
    FOR_COLUMNS(col, part) {
        const float factor = factors.data ? stored_at(factors, factors.rows == 1 ? 0 : part.row, 0) : 1;
        const float sum = factor * at(x, part.row, col) + (bias.data ? stored_at(bias, 0, col) : 0) +
                          (residual.data ? at(residual, part.row, col) : 0);
        put(y, part.row, col, args.op.attributes.scale * sum, ow_op_adds(&args.op, OW_OUTPUT));
    }
}

OW_ROW_KERNEL(ow_step) {
    const ow_tensor *operand = args.op.operand;
    const auto &step = args.op.attributes.step;
    const span part = span_of(operand[OW_STEP_W].rows, operand[OW_STEP_W].cols);
    FOR_COLUMNS(col, part) {
        const float g = step.gradient_scale * at(operand[OW_STEP_G], part.row, col);
        float &w = at(operand[OW_STEP_W], part.row, col);
        if (!operand[OW_STEP_M].data) {
            w -= step.rate * (g + step.decay * w);
            continue;
        }
        float &m = at(operand[OW_STEP_M], part.row, col), &v = at(operand[OW_STEP_V], part.row, col);
        m += (1 - step.beta1) * (g - m);
        v = step.beta2 * v + (1 - step.beta2) * g * g;
        w = w * (1 - step.rate * step.decay) -
            step.rate / step.correction1 * m / (sqrtf(v / step.correction2) + step.epsilon);
    }
}

OW_ROW_KERNEL(ow_join) {
    const ow_tensor &y = args.op.operand[OW_JOIN_Y];
    const span part = span_of(y.rows, y.cols);
    const ow_stream_row place = ow_stream_row_of(&args.pack, part.row);
    const ow_tensor &x = args.op.operand[place.is_context ? OW_JOIN_CONTEXT : OW_JOIN_TARGETS];
    FOR_COLUMNS(col, part) {
        at(y, part.row, col) = x.cols ? at(x, place.index, col) : 0;
    }
}

OW_ROW_KERNEL(ow_split) {
    const ow_tensor &x = args.op.operand[OW_SPLIT_X];
    const span part = span_of(x.rows, x.cols);
    const ow_stream_row place = ow_stream_row_of(&args.pack, part.row);
    FOR_COLUMNS(col, part) {
        at(args.op.operand[place.is_context ? OW_SPLIT_CONTEXT : OW_SPLIT_TARGETS], place.index, col) =
            at(x, part.row, col);
    }
}

OW_ROW_KERNEL(ow_modulate) {
    const ow_tensor &x = args.op.operand[OW_INPUT], &by = args.op.operand[OW_MODULATE_BY],
                    &residual = args.op.operand[OW_MODULATE_RESIDUAL];
    const span part = span_of(x.rows, x.cols);
    const int segment = ow_modulating_row(&args.op, &args.pack, part.row), shift = args.op.attributes.modulate.shift;
    FOR_COLUMNS(col, part) {
        const float factor =
            args.op.attributes.modulate.offset + at(by, segment, args.op.attributes.modulate.factor + col);
        const float beside =
            (shift >= 0 ? at(by, segment, shift + col) : 0) + (residual.cols ? at(residual, part.row, col) : 0);
        put(args.op.operand[OW_OUTPUT], part.row, col, at(x, part.row, col) * factor + beside,
            ow_op_adds(&args.op, OW_OUTPUT));
    }
}
