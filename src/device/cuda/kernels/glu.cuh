// The two factors of OW_OP_GLU, and their slopes.
#pragma once

#include "device/cuda/kernels/prelude.cuh"
#include "op/op.h"

struct activated {
    float value, slope;
};

// Each activation is sigmoid(z), or x times that: z is a cubic in x for GELU, and else linear.
OW_DEVICE activated activate(ow_activation activation, float gate) {
    const bool gelu = activation == OW_GELU_TANH, clamps = activation == OW_CLAMPED_SILU;
    const bool clamped = clamps && gate > OW_GLU_LIMIT;
    const float linear = gelu ? 1.5957691216F : clamps ? OW_CLAMPED_SILU_GAIN : 1, cubic = gelu ? 0.0713548163F : 0;
    const float x = clamped ? OW_GLU_LIMIT : gate, log2_e = 1.4426950409F;
    const float sigmoid = fast_reciprocal(1 + fast_exp2(x * fmaf(-log2_e * cubic, x * x, -log2_e * linear)));
    if (activation == OW_SIGMOID)
        return {sigmoid, sigmoid * (1 - sigmoid)};
    return {x * sigmoid, clamped ? 0 : sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x)};
}

// Also the rarer ones, which decoding's products do not take into their launch.
OW_DEVICE activated activate(const ow_op &op, ow_activation activation, float x) {
    if (activation == OW_CLAMP) {
        const float low = op.attributes.glu.low, high = op.attributes.glu.high;
        return x < low ? activated{low, 0} : x > high ? activated{high, 0} : activated{x, 1};
    }
    if (activation == OW_ROOT_SIGMOID) {
        const bool floored = fabsf(x) < OW_ROOT_FLOOR;
        const float root = sqrtf(floored ? OW_ROOT_FLOOR : fabsf(x));
        const activated sigmoid = activate(OW_SIGMOID, x == 0 ? 0 : copysignf(root, x));
        return {sigmoid.value, floored ? 0 : sigmoid.slope * fast_reciprocal(2 * root)};
    }
    if (activation != OW_GELU)
        return activate(activation, x);
    const float density = 0.39894228F * fast_exp2(x * x * -0.7213475204F), step = OW_TAIL_STEP(fabsf(x));
    const float tail = density * OW_TAIL_OVER_DENSITY(step), below = x < 0 ? tail : 1 - tail;
    return {x * below, fmaf(x, density, below)};
}

OW_DEVICE activated up_factor(ow_activation activation, const ow_tensor &up, float x) {
    if (!up.cols)
        return {1, 0};
    if (activation != OW_CLAMPED_SILU)
        return {x, 1};
    return fabsf(x) > OW_GLU_LIMIT ? activated{1 + copysignf(OW_GLU_LIMIT, x), 0} : activated{1 + x, 1};
}
