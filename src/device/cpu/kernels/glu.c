// Gated linear units.
#include "device/cpu/kernels/rows.h"

#define GELU_LINEAR 1.59576912160573071176F // 2 sqrt(2 / pi)
#define GELU_CUBIC (0.044715F * GELU_LINEAR)

typedef struct {
    vec value, slope;
} activated;

OW_INLINE activated exact_gelu(vec x) {
    const vec density = 0.39894228F * vec_exp2(x * x * (-0.5F * OW_LOG2_E)), step = OW_TAIL_STEP(vec_max(x, -x));
    const vec tail = density * OW_TAIL_OVER_DENSITY(step), below = vec_select(x < 0, tail, 1 - tail);
    return (activated){x * below, vec_fma(x, density, below)};
}

OW_INLINE activated root_sigmoid(vec x) {
    const vec size = vec_max(x, -x), root = vec_sqrt(vec_max(vec_splat(OW_ROOT_FLOOR), size));
    const vec signed_root = vec_select(x < 0, -root, vec_select(x == 0, x, root));
    const vec value = 1 / (1 + vec_exp2(signed_root * -OW_LOG2_E));
    return (activated){value, vec_select(size < OW_ROOT_FLOOR, (vec){0}, value * (1 - value) / (2 * root))};
}

// The others are sigmoid(z), or x times that: z is a cubic in x for GELU's approximation, and else linear.
OW_INLINE activated activate(const ow_op *op, vec gate, ow_activation activation) {
    if (activation == OW_GELU)
        return exact_gelu(gate);
    if (activation == OW_ROOT_SIGMOID)
        return root_sigmoid(gate);
    if (activation == OW_CLAMP) {
        const vec kept = vec_max(vec_splat(op->attributes.glu.low), vec_min(vec_splat(op->attributes.glu.high), gate));
        return (activated){kept, vec_select(kept == gate, vec_splat(1), (vec){0})};
    }
    const bool clamped = activation == OW_CLAMPED_SILU, gelu = activation == OW_GELU_TANH;
    const float linear = clamped ? OW_CLAMPED_SILU_GAIN : gelu ? GELU_LINEAR : 1;
    vec x = clamped ? vec_min(vec_splat(OW_GLU_LIMIT), gate) : gate;
    vec exponent = vec_splat(-linear * OW_LOG2_E), z_slope = vec_splat(linear);
    if (gelu) {
        exponent = vec_fma(x * x, vec_splat(-GELU_CUBIC * OW_LOG2_E), exponent);
        z_slope = vec_fma(x * x, vec_splat(3 * GELU_CUBIC), z_slope);
    }
    vec sigmoid = 1 / (1 + vec_exp2(x * exponent));
    if (activation == OW_SIGMOID)
        return (activated){sigmoid, sigmoid * (1 - sigmoid)};
    vec value = x * sigmoid, slope = vec_fma(value, (1 - sigmoid) * z_slope, sigmoid);
    return (activated){value, clamped ? vec_select(gate > OW_GLU_LIMIT, (vec){0}, slope) : slope};
}

// What the activation is multiplied by. `row` may be absent.
OW_INLINE activated up_factor(row_view row, int64_t at, int lanes, ow_activation activation) {
    vec one = vec_splat(1), up = row.data ? view_load(row, at, lanes) : one;
    if (!row.data || activation != OW_CLAMPED_SILU)
        return (activated){up, one};
    vec clamped = vec_max(vec_splat(-OW_GLU_LIMIT), vec_min(vec_splat(OW_GLU_LIMIT), up));
    return (activated){1 + clamped, vec_select(clamped == up, one, (vec){0})};
}

OW_INLINE void forward_row(const ow_op *op, int64_t row, ow_activation activation) {
    const row_view gate = view_at(&op->operand[OW_GLU_GATE], row, 0),
                   up = optional_view(&op->operand[OW_GLU_UP], row, 0);
    const row_view y = view_at(&op->operand[OW_GLU_Y], row, 0);
    EACH_VECTOR(op->operand[OW_GLU_Y].cols, {
        vec active = activate(op, view_load(gate, at, lanes), activation).value;
        view_store(y, at, active * up_factor(up, at, lanes, activation).value, lanes);
    });
}

OW_INLINE void backward_row(const ow_op *op, int64_t row, ow_activation activation) {
    const ow_tensor *operand = op->operand;
    const row_view gate = view_at(&operand[OW_GLU_BACK_GATE], row, 0),
                   up = optional_view(&operand[OW_GLU_BACK_UP], row, 0);
    const row_view dy = view_at(&operand[OW_GLU_BACK_DY], row, 0);
    const row_view dgate = view_at(&operand[OW_GLU_BACK_DGATE], row, 0),
                   dup = optional_view(&operand[OW_GLU_BACK_DUP], row, 0);
    EACH_VECTOR(operand[OW_GLU_BACK_DY].cols, {
        vec gradient = view_load(dy, at, lanes);
        activated active = activate(op, view_load(gate, at, lanes), activation);
        activated factor = up_factor(up, at, lanes, activation);
        view_store(dgate, at, gradient * factor.value * active.slope, lanes);
        if (dup.data)
            view_store(dup, at, gradient * active.value * factor.slope, lanes);
    });
}

OW_INLINE void activate_row(const ow_op *op, int64_t row, ow_activation activation) {
    if (op->kind == OW_OP_GLU)
        forward_row(op, row, activation);
    else
        backward_row(op, row, activation);
}

// Each activation gets loops of its own.
static void activate_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_activation activation = op->attributes.glu.activation;
    for (int64_t row = first; row < end; row++) {
        if (activation == OW_SILU)
            activate_row(op, row, OW_SILU);
        else if (activation == OW_GELU_TANH)
            activate_row(op, row, OW_GELU_TANH);
        else if (activation == OW_SIGMOID)
            activate_row(op, row, OW_SIGMOID);
        else if (activation == OW_GELU)
            activate_row(op, row, OW_GELU);
        else if (activation == OW_CLAMP)
            activate_row(op, row, OW_CLAMP);
        else if (activation == OW_ROOT_SIGMOID)
            activate_row(op, row, OW_ROOT_SIGMOID);
        else
            activate_row(op, row, OW_CLAMPED_SILU);
    }
}

static void run(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *output = &op->operand[0];
    const int64_t work = (op->kind == OW_OP_GLU ? 2 : 3) * element_count(output);
    OW_ISA_NAME(ow_each_rows)(cpu, op, output->rows, work, activate_rows, workspace);
}

const ow_cpu_kernel OW_KERNEL(glu) = {run, NULL};
const ow_cpu_kernel OW_KERNEL(glu_back) = {run, NULL};
