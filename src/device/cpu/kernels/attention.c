// Hands attention to the back end that the operation names.
#include "device/cpu/kernels/attention.h"

#include "base/memory.h"

static attention describe(const ow_op *op) {
    const ow_tensor *operand = op->operand, *forward = operand + ow_forward_operands_at(op->kind);
    attention a = {
        .pack = op->pack,
        .backward = op->kind == OW_OP_ATTENTION_BACK,
        .size = op->attributes.attention.head_size,
        .window = op->attributes.attention.window,
        .scale = op->attributes.scale,
        .soft_cap = op->attributes.attention.soft_cap,
        .q = forward[OW_ATTN_Q],
        .k = forward[OW_ATTN_K],
        .v = forward[OW_ATTN_V],
        .o = forward[OW_ATTN_O],
        .lse = forward[OW_ATTN_LSE],
        .blocks = forward[OW_ATTN_BLOCKS],
        .block = op->attributes.attention.block,
    };
    if (a.backward) {
        a.adds = ow_op_adds(op, OW_ATTN_BACK_DK);
        a.d_o = operand[OW_ATTN_BACK_DO];
        a.d_q = operand[OW_ATTN_BACK_DQ];
        a.d_k = operand[OW_ATTN_BACK_DK];
        a.d_v = operand[OW_ATTN_BACK_DV];
    }
    a.kv_heads = a.k.cols / a.size;
    a.group = a.q.cols / a.k.cols;
    return a;
}

static const attention_pass *pass_of(const ow_op *op) {
    bool backward = op->kind == OW_OP_ATTENTION_BACK;
    if (op->attributes.attention.backend == OW_ATTENTION_MATH)
        return backward ? &OW_ISA_NAME(ow_math_backward) : &OW_ISA_NAME(ow_math_forward);
    return backward ? &OW_ISA_NAME(ow_flash_backward) : &OW_ISA_NAME(ow_flash_forward);
}

// O and DQ are summed in place, so one in bf16 is first made in f32, at the start of the workspace. Returns its bytes.
static size_t stage_output(attention *a, void *workspace) {
    ow_tensor *output = a->backward ? &a->d_q : &a->o;
    if (output->dtype == OW_F32)
        return 0;
    *output =
        (ow_tensor){workspace, (int64_t)float_bytes(padded_floats(output->cols) | 16), output->rows, output->cols};
    return ow_round_up((size_t)(output->rows * output->stride), OW_PAGE);
}

static void run(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    attention a = describe(op);
    const size_t staged = stage_output(&a, workspace);
    if (a.q.rows > 0)
        pass_of(op)->run(cpu, &a, (char *)workspace + staged);
    if (staged > 0)
        OW_ISA_NAME(ow_copy_rows)(cpu, op->operand[OW_OUTPUT], a.backward ? a.d_q : a.o);
}

static size_t workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    attention a = describe(op);
    const size_t staged = stage_output(&a, NULL);
    return staged + pass_of(op)->workspace_bytes(cpu, &a, bounds);
}

const ow_cpu_kernel OW_KERNEL(attention) = {run, workspace_bytes};
const ow_cpu_kernel OW_KERNEL(attention_back) = {run, workspace_bytes};
