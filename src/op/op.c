#include "op/op.h"

#include "op/subtensor.h"

#define BIT(operand) (1U << (operand))

static const ow_op_signature signatures[OW_OP_COUNT] = {
    [OW_OP_EMBED] = {"embed", 1, 2, "TH .H*", .mixes_rows = true},
    [OW_OP_EMBED_BACK] = {"embed_back", 1, 2, ".H TH", .sliced = BIT(OW_EMBED_BACK_DTABLE), .mixes_rows = true},
    [OW_OP_RMSNORM] = {"rmsnorm", 1, 3, "RC~ RC~ 1.*", .in_place = {{OW_NORM_Y, OW_NORM_X}}},
    [OW_OP_RMSNORM_BACK] = {"rmsnorm_back", 2, 5, "RC~? 1G? RC~ RC~ 1G*"},
    [OW_OP_LINEAR] = {"linear", 1, 7, "RN~ RK~ NK* Rr? Nr? 1N*? RN?", .sliced = BIT(OW_LINEAR_W)},
    [OW_OP_LINEAR_BACK] = {"linear_back", 1, 5, "RK~ RN~ NK* Rr? rK?", .sliced = BIT(OW_LINEAR_BACK_W)},
    [OW_OP_WEIGHT_GRAD] = {"weight_grad", 1, 3, "NK RN~ RK~", .sliced = BIT(OW_WEIGHT_GRAD_DW)},
    [OW_OP_BIAS_GRAD] = {"bias_grad", 1, 2, "1N RN~"},
    [OW_OP_ROPE_TABLE] = {"rope_table", 1, 2, "T. ..", .mixes_rows = true},
    [OW_OP_ROPE] = {"rope", 1, 3, "RC~ RC~ R.", .in_place = {{OW_ROPE_Y, OW_ROPE_X}}},
    [OW_OP_GLU] = {"glu", 1, 3, "RC~ RC~ RC~?"},
    [OW_OP_GLU_BACK] = {"glu_back", 2, 5, "RC~ RC~? RC~ RC~ RC~?",
                        .in_place = {{OW_GLU_BACK_DGATE, OW_GLU_BACK_GATE}, {OW_GLU_BACK_DUP, OW_GLU_BACK_UP}}},
    [OW_OP_ATTENTION] = {"attention", 2, 6, "RC~ Rh RC~ KD~ KD~ R.?", .keyed = BIT(OW_ATTN_K) | BIT(OW_ATTN_V),
                         .mixes_rows = true},
    [OW_OP_ATTENTION_BACK] = {"attention_back", 3, 10, "RC~ RD RD RC~ RC~ Rh RC~ RD~ RD~ R.?",
                              .keyed = BIT(OW_ATTN_BACK_DK) | BIT(OW_ATTN_BACK_DV) | BIT(OW_ATTN_BACK_K) |
                                       BIT(OW_ATTN_BACK_V),
                              .mixes_rows = true},
    [OW_OP_INDEX] = {"index", 1, 3, "T. T. ..", .keyed = BIT(OW_INDEX_K), .mixes_rows = true, .discrete = true},
    [OW_OP_SINK] = {"sink", 2, 5, "TC~ Th TC~ Th 1h*",
                    .in_place = {{OW_SINK_NEW_O, OW_SINK_O}, {OW_SINK_NEW_LSE, OW_SINK_LSE}}, .mixes_rows = true},
    [OW_OP_SINK_GRAD] = {"sink_grad", 1, 5, "1h TC~ TC~ Th 1h*"},
    [OW_OP_CONVOLVE] = {"convolve", 2, 5, "TC SC? TC CJ* SC?", .before = BIT(OW_CONVOLVE_BEFORE), .mixes_rows = true,
                        .recurrent = true, .in_place = {{OW_CONVOLVE_AFTER, OW_CONVOLVE_BEFORE}}},
    [OW_OP_CONVOLVE_BACK] = {"convolve_back", 3, 8, "TC? CJ? SC? TC TC CJ* SC? SC?",
                             .before = BIT(OW_CONVOLVE_BACK_D_BEFORE) | BIT(OW_CONVOLVE_BACK_BEFORE),
                             .mixes_rows = true, .recurrent = true},
    [OW_OP_DELTA] = {"delta", 2, 7, "T. SV? T. TH TH 1H* SV?", .before = BIT(OW_DELTA_BEFORE), .mixes_rows = true,
                     .recurrent = true, .in_place = {{OW_DELTA_AFTER, OW_DELTA_BEFORE}}},
    [OW_OP_DELTA_BACK] = {"delta_back", 5, 12, "TC TH TH 1H? SV? T. TC TH TH 1H* SV? SV?",
                          .before = BIT(OW_DELTA_BACK_D_BEFORE) | BIT(OW_DELTA_BACK_BEFORE), .mixes_rows = true,
                          .recurrent = true},
    [OW_OP_ROUTE] = {"route", 2, 5, "RE R.? RE 1E*? 1E*?"},
    [OW_OP_ROUTE_BACK] = {"route_back", 2, 6, "RE 1E? RE RE 1E*? 1E*?"},
    [OW_OP_DISPATCH] = {"dispatch", 1, 3, "..~ R.~ R.", .reads_pack = true},
    [OW_OP_COMBINE] = {"combine", 1, 3, "R. ..~ R.", .reads_pack = true},
    [OW_OP_COLUMNS] = {"columns", 1, 2, "R.~ R.~"},
    [OW_OP_REPEAT] = {"repeat", 1, 2, "R.~ R.~"},
    [OW_OP_CACHE_WRITE] = {"cache_write", 1, 2, ".C~ TC~", .updated = BIT(OW_OUTPUT), .mixes_rows = true},
    [OW_OP_SELECT] = {"select", 1, 2, "PC~ TC~", .mixes_rows = true},
    [OW_OP_SELECT_BACK] = {"select_back", 1, 2, "TC PC~", .mixes_rows = true},
    [OW_OP_JOIN] = {"join", 1, 3, "TC~ .C~? PC~?", .mixes_rows = true},
    [OW_OP_SPLIT] = {"split", 2, 3, ".C~ PC~ TC~", .mixes_rows = true},
    [OW_OP_MODULATE] = {"modulate", 1, 4, "RC~ RC~ .. RC?", .mixes_rows = true, .in_place = {{OW_OUTPUT, OW_INPUT}}},
    [OW_OP_DROPOUT] = {"dropout", 1, 2, "RC~ RC~", .reads_pack = true},
    [OW_OP_SCALE_ROWS] = {"scale_rows", 1, 5, "RC~ RC~ .1*? 1C*? RC?", .in_place = {{OW_OUTPUT, OW_INPUT}}},
    [OW_OP_ROW_DOT] = {"row_dot", 1, 3, "R1 RC~ RC~"},
    [OW_OP_HEAD] = {"head", 4, 8, "R2 R. RH? Rr? RH~ VH* Rr? Vr?", .sliced = BIT(OW_HEAD_W)},
    [OW_OP_HEAD_GRAD] = {"head_grad", 2, 8, "VH? Vr? P1 R2 RH~ VH* Rr? Vr?",
                         .sliced = BIT(OW_HEAD_GRAD_DW) | BIT(OW_HEAD_GRAD_W)},
    [OW_OP_SUM_SQUARES] = {"sum_squares", 1, 2, "12 ..", .sliced = BIT(OW_INPUT)},
    [OW_OP_STEP] = {"step", 3, 4, "NK NK? NK? NK",
                    .sliced = BIT(OW_STEP_W) | BIT(OW_STEP_M) | BIT(OW_STEP_V) | BIT(OW_STEP_G),
                    .updated = BIT(OW_STEP_W) | BIT(OW_STEP_M) | BIT(OW_STEP_V)},
    [OW_OP_SAMPLE] = {"sample", 2, 4, "R. RV R. 1.?", .updated = BIT(OW_SAMPLE_LOGITS)},
};

const ow_op_signature *ow_op_signature_of(ow_op_kind kind) {
    return &signatures[kind];
}

bool ow_may_be_bf16(ow_op_kind kind, int operand) {
    const char *shape = signatures[kind].shapes;
    for (; *shape && operand > 0; shape++)
        operand -= *shape == ' ';
    return *shape && shape[2] == '~';
}

int32_t ow_op_cell_rows(const ow_op *op, int64_t cell_elements) {
    int32_t cols = 0;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        cols = signatures[op->kind].sliced >> i & 1 ? OW_MAX(cols, op->operand[i].cols) : cols;
    return ow_cell_rows(cell_elements, op->total_rows, cols);
}

ow_op ow_op_of_experts(const ow_op *op, int32_t first, int32_t count) {
    if (count >= op->experts.count)
        return *op;
    ow_op part = *op;
    const int32_t *starts = part.experts.starts += first;
    const int32_t before = starts[0] - op->experts.starts[0];
    const int all_rows = op->kind == OW_OP_DISPATCH ? OW_INPUT : op->kind == OW_OP_COMBINE ? OW_OUTPUT : -1;
    part.experts.count = count;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        ow_tensor *tensor = &part.operand[i];
        if (op->experts.spacing[i])
            tensor->data = (char *)tensor->data + first * op->experts.spacing[i];
        else if (tensor->cols && (all_rows < 0 || (i != all_rows && i != OW_ORDER)))
            *tensor = subtensor_rows(*tensor, before, starts[count] - starts[0]);
    }
    if (all_rows >= 0) {
        part.attributes.expert.first += before;
        part.attributes.expert.column += first * op->attributes.expert.column_step;
        part.add |= op->kind == OW_OP_COMBINE && first > 0;
    }
    return part;
}

const char *ow_precision_name(ow_precision precision) {
    static const char *const names[OW_PRECISION_COUNT] = {"f32", "bf16", "int8", "fp8", "f16"};
    return names[precision];
}

static double elements(const ow_op *op, int operand) {
    return (double)op->operand[operand].rows * op->operand[operand].cols;
}

double ow_op_flops(const ow_op *op, int64_t keys) {
    const ow_tensor *operand = op->operand;
    switch (op->kind) {
    case OW_OP_LINEAR:
        return 2.0 * operand[OW_LINEAR_W].rows * (elements(op, OW_LINEAR_X) + elements(op, OW_LINEAR_U));
    case OW_OP_LINEAR_BACK:
        return 2.0 * elements(op, OW_LINEAR_BACK_DX) *
               (operand[OW_LINEAR_BACK_W].rows + operand[OW_LINEAR_BACK_DU].cols);
    case OW_OP_WEIGHT_GRAD:
        return 2.0 * elements(op, OW_WEIGHT_GRAD_DW) * operand[OW_WEIGHT_GRAD_X].rows;
    case OW_OP_ATTENTION:
        return 2.0 * elements(op, OW_ATTN_Q) * (double)keys;
    case OW_OP_ATTENTION_BACK:
        return 5.0 * elements(op, OW_ATTN_BACK_Q) * (double)keys;
    case OW_OP_INDEX:
        return elements(op, OW_INDEX_Q) * (double)keys / op->attributes.index.block;
    case OW_OP_DELTA:
        return 6.0 * elements(op, OW_DELTA_O) * op->attributes.delta.key_size;
    case OW_OP_DELTA_BACK:
        return 12.0 * elements(op, OW_DELTA_BACK_DO) * op->attributes.delta.key_size;
    case OW_OP_HEAD:
        return 2.0 * operand[OW_HEAD_W].rows * (elements(op, OW_HEAD_X) + elements(op, OW_HEAD_DX));
    case OW_OP_HEAD_GRAD:
        return 2.0 * operand[OW_HEAD_GRAD_X].rows * (elements(op, OW_HEAD_GRAD_W) + elements(op, OW_HEAD_GRAD_DW));
    default:
        return 4.0 * elements(op, 0);
    }
}

// Where rows or columns move, only so many of the larger operand count as the smaller one has.
uint64_t ow_op_bytes(const ow_op *op) {
    const ow_tensor *t = op->operand;
    const uint64_t output = ow_tensor_bytes(&t[OW_OUTPUT]), input = ow_tensor_bytes(&t[OW_INPUT]);
    switch (op->kind) {
    case OW_OP_EMBED:
        return output + OW_MIN(input, (uint64_t)t[OW_OUTPUT].rows * ow_row_bytes(t[OW_INPUT].dtype, t[OW_INPUT].cols));
    case OW_OP_EMBED_BACK:
        return input + 2 * OW_MIN(input, output);
    case OW_OP_SELECT:
    case OW_OP_DISPATCH:
        return 2 * output;
    case OW_OP_COLUMNS:
        return op->attributes.columns.inverse ? 3 * input : 2 * output;
    case OW_OP_COMBINE:
        return 3 * input;
    case OW_OP_CACHE_WRITE:
        return 2 * input;
    case OW_OP_ROUTE_BACK: // it reads DGATES only where they were chosen
        return 2 * output + (uint64_t)t[OW_OUTPUT].rows * (uint64_t)op->attributes.route.chosen * sizeof(float);
    case OW_OP_DROPOUT:
        return (1 + ow_op_adds(op, OW_OUTPUT)) * output + (uint64_t)((1 - op->attributes.dropout.rate) * (double)input);
    default:
        break;
    }
    const uint32_t updated = op->add | signatures[op->kind].updated;
    uint64_t bytes = 0;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        bytes += (1 + (updated >> i & 1)) * ow_tensor_bytes(&t[i]);
    return bytes;
}
