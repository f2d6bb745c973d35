#include "selftest/self_test.h"

#include "device/executor.h"
#include "op/sampling.h"
#include "os/pages.h"
#include "selftest/small_op.h"

#include <math.h>

enum { ROWS = OW_SMALL_ROWS, SEGMENTS = OW_SMALL_SEGMENTS, ALIGNMENT = 256 };

typedef struct {
    ow_op op; // its operands' addresses are set for each run
    size_t offsets[OW_MAX_OPERANDS], bytes;
    int32_t tokens[ROWS], positions[ROWS], records[ROWS];
    ow_segment segments[SEGMENTS];
    ow_target targets[ROWS];
    ow_pack pack;
} small_case;

static const ow_pack_bounds bounds = {1, ROWS, ROWS, ROWS, ROWS, ROWS, SEGMENTS};

// With those of all experts, which lie end to end.
static int64_t rows_of(const ow_op *op, int operand) {
    return (int64_t)op->operand[operand].rows * (op->experts.spacing[operand] ? op->experts.count : 1);
}

static void make_case(const ow_graph *graph, const ow_node *node, small_case *c) {
    *c = (small_case){ow_small_op(graph, node)};
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        c->offsets[i] = c->bytes;
        c->bytes += ow_round_up((size_t)(rows_of(&c->op, i) * c->op.operand[i].stride), ALIGNMENT);
    }
    const int32_t vocabulary =
        node->kind == OW_OP_EMBED ? c->op.operand[OW_EMBED_TABLE].rows : OW_MAX(c->op.total_rows, 1);
    // Where a run may share prefixes, the second and third segments share the first.
    static const int32_t starts[SEGMENTS + 1] = {0, 13, 144, 149, ROWS};
    const bool nested = ow_attends(node->kind) && !node->attributes.attention.plain;
    const ow_op_signature *signature = ow_op_signature_of(node->kind);
    const bool carries = signature->recurrent && node->operand[signature->operands - 1];
    const bool in_tile = carries && graph->values[node->operand[signature->operands - 1]].role == OW_TILE_ROWS;
    const bool has_streams = ow_has_streams(node);
    int32_t targets = 0;
    const int32_t positions = node->kind == OW_OP_EMBED || node->kind == OW_OP_EMBED_BACK ? vocabulary : ROWS;
    for (int32_t s = 0; s < SEGMENTS; s++) {
        const bool shares = nested && (s == 1 || s == 2);
        const int32_t first = starts[s], rows = starts[s + 1] - first;
        c->segments[s] = (ow_segment){first,
                                      rows,
                                      first,
                                      rows,
                                      shares ? starts[1] : 0,
                                      shares ? 0 : -1,
                                      s,
                                      !(ow_attends(node->kind) && node->attributes.attention.bidirectional),
                                      in_tile,
                                      has_streams ? OW_SMALL_CONTEXT : 0,
                                      in_tile && s + 1 == SEGMENTS};
        c->segments[s].keys +=
            in_tile ? s == 0 : carries && s % 2; // it goes on from an earlier tile, or step of decoding
        for (int32_t row = first; row < first + rows; row++) {
            c->tokens[row] = (int32_t)(ow_mix(0, (uint64_t)row) % (uint64_t)vocabulary);
            c->records[row] = s;
            c->positions[row] = (c->segments[s].first_position + row - first) % positions;
            if (row - first >= c->segments[s].context)
                c->targets[targets++] = (ow_target){row, c->tokens[row], s};
        }
    }
    c->pack = (ow_pack){ROWS, SEGMENTS, targets, c->tokens, c->positions, c->records, c->segments, c->targets};
    c->op.pack = &c->pack;
}

static ow_op placed_in(const small_case *c, char *memory) {
    ow_op op = c->op;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        op.operand[i].data = op.operand[i].cols ? memory + c->offsets[i] : NULL;
    return op;
}

static ow_status run_on_ref(const ow_op *op, ow_error *error) {
    ow_executor *ref;
    OW_TRY(ow_ref_executor_open(&ref, error));
    const size_t bytes = ref->workspace_bytes(ref, op, &bounds);
    void *workspace = ow_pages_alloc(bytes);
    if (workspace)
        ref->run(ref, op, workspace);
    ow_pages_free(workspace, bytes);
    ref->close(ref);
    return workspace ? OW_OK : ow_out_of_memory(error);
}

// Rows take the likeliest token, any, and one of a nucleus, in turn.
static float draw_value(int64_t index, float uniform) {
    const int64_t mode = index / ow_draws_cols(1) % 3, col = index % ow_draws_cols(1);
    const float settings[] = {[OW_DRAW_TEMPERATURE] = mode > 0 ? 0.05F : 0, mode > 1 ? 0.8F : 1, uniform};
    return col % OW_DRAW_FLOATS ? 0 : settings[col / OW_DRAW_FLOATS];
}

// Each expert's rows are evenly spaced, so that some are those of others too.
static int64_t ordered_row(const ow_op *op, int64_t entry) {
    const int32_t *starts = op->experts.starts;
    for (int32_t e = 0; e < op->experts.count; e++)
        if (entry >= starts[e] && entry < starts[e + 1])
            return (entry - starts[e]) * (ROWS / (starts[e + 1] - starts[e]));
    return 2 * (entry - op->attributes.expert.first);
}

static float input_value(const ow_op *op, int operand, int64_t index) {
    const float uniform = (float)ow_uniform(ow_mix((uint64_t)operand, (uint64_t)index));
    const bool gates = op->kind == OW_OP_GLU || op->kind == OW_OP_GLU_BACK;
    if ((op->kind == OW_OP_DISPATCH || op->kind == OW_OP_COMBINE) && operand == OW_ORDER)
        return (float)ordered_row(op, index);
    if (op->kind == OW_OP_SAMPLE && operand >= OW_SAMPLE_DRAWS)
        return operand == OW_SAMPLE_DRAWS ? draw_value(index, uniform)
                                          : (float)(index * 5 % op->operand[OW_SAMPLE_LOGITS].cols);
    if (ow_attends(op->kind) && operand == ow_forward_operands_at(op->kind) + OW_ATTN_BLOCKS)
        return index % OW_SMALL_BLOCKS == 0 ? 0 : floorf(4 * ((float)(index % OW_SMALL_BLOCKS) + uniform));
    if (op->kind == OW_OP_INDEX) // whole numbers, so that no rounding decides a choice
        return floorf(7 * uniform) - 3;
    if (op->kind == OW_OP_STEP && operand == OW_STEP_V)
        return uniform;
    if (op->kind == OW_OP_SUM_SQUARES && operand == OW_OUTPUT)
        return 0;
    if (op->kind == OW_OP_DELTA ? operand == OW_DELTA_A : op->kind == OW_OP_DELTA_BACK && operand == OW_DELTA_BACK_A)
        return uniform - 4; // so mild a decay that the state outlasts a chunk
    return (uniform - 0.5F) * (gates && op->attributes.glu.activation == OW_CLAMPED_SILU ? 3 * OW_GLU_LIMIT : 1);
}

static ow_status fill(const small_case *c, char *memory, ow_error *error) {
    const ow_op op = placed_in(c, memory);
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        const ow_tensor *tensor = &op.operand[i];
        OW_SCOPED(ow_free_at) float *row = ow_alloc((size_t)tensor->cols, sizeof *row);
        if (!row)
            return ow_out_of_memory(error);
        for (int64_t r = 0; r < rows_of(&op, i); r++) {
            for (int64_t col = 0; col < tensor->cols; col++)
                row[col] = input_value(&op, i, r * tensor->cols + col);
            ow_row_from_f32(tensor->dtype, row, tensor->cols, ow_row(tensor, r));
        }
    }
    if (op.kind != OW_OP_ATTENTION_BACK)
        return OW_OK;
    ow_op forward = {OW_OP_ATTENTION, .attributes = op.attributes, .pack = op.pack}; // O and LSE must be true ones
    memcpy(forward.operand, op.operand + OW_ATTN_BACK_O, (OW_ATTN_BLOCKS + 1) * sizeof *op.operand);
    return run_on_ref(&forward, error);
}

// Replaces the operands in `values` by what the device makes of them.
static ow_status run_on_device(ow_device *device, const small_case *c, char *values, ow_error *error) {
    const size_t workspace = ow_round_up(device->prepare(device, &c->op, &bounds), OW_PAGE);
    const size_t bytes = workspace + c->bytes + device->pack_bytes(device, &bounds);
    char *memory = device->allocate(device, OW_DEVICE_MEMORY, bytes);
    if (!memory)
        return ow_fail(error, "the device has too little free memory for its self-test");
    const ow_op op = placed_in(c, memory + workspace);
    ow_transfer fetch = {OW_TO_HOST, .from = memory + workspace, .bytes = c->bytes};
    fetch.to = values;
    device->load_packs(device, &c->pack, 1, memory + workspace + c->bytes);
    device->copy(device, OW_COMPUTE, &(ow_transfer){OW_FROM_HOST, memory + workspace, values, .bytes = c->bytes});
    device->run(device, &op, memory);
    device->copy(device, OW_COMPUTE, &fetch);
    const ow_status status = device->finish(device, error);
    device->release(device, OW_DEVICE_MEMORY, memory, bytes);
    return status;
}

static double value_at(const ow_op *op, int output, int64_t index) {
    double value;
    const ow_tensor *tensor = &op->operand[output];
    if (op->kind != OW_OP_SUM_SQUARES)
        return tensor->dtype == OW_BF16 ? ow_bf16_to_f32(((const uint16_t *)tensor->data)[index])
                                        : ((const float *)tensor->data)[index];
    memcpy(&value, op->operand[output].data, sizeof value);
    return value;
}

// NaN counts as the worst.
static double worst_error(const ow_op *actual, const ow_op *expected) {
    double worst = 0;
    for (int i = 0; i < ow_op_signature_of(actual->kind)->outputs; i++) {
        double wrong = 0, size = 0;
        const bool is_own = actual->kind == OW_OP_HEAD && i == OW_HEAD_STATE;
        for (int64_t at = 0; !is_own && at < rows_of(actual, i) * actual->operand[i].cols; at++) {
            wrong += pow(value_at(actual, i, at) - value_at(expected, i, at), 2);
            size += pow(value_at(expected, i, at), 2);
        }
        const double relative = wrong == 0 ? 0 : sqrt(wrong / size);
        worst = isnan(relative) ? INFINITY : fmax(worst, relative);
    }
    return worst;
}

static ow_status judge(ow_device *device, const small_case *c, char *expected, ow_verdict *verdict, ow_error *error) {
    static const double tolerances[] = {[OW_PRECISION_F32] = 1e-4,
                                        [OW_PRECISION_BF16] = 2e-2,
                                        [OW_PRECISION_INT8] = 5e-2,
                                        [OW_PRECISION_FP8] = 8e-2,
                                        [OW_PRECISION_F16] = 3e-3};
    char *actual = expected + c->bytes, *repeated = actual + c->bytes;
    OW_TRY(fill(c, expected, error));
    memcpy(actual, expected, c->bytes);
    memcpy(repeated, expected, c->bytes);
    const ow_op reference = placed_in(c, expected), result = placed_in(c, actual);
    OW_TRY(run_on_ref(&reference, error));
    OW_TRY(run_on_device(device, c, actual, error));
    OW_TRY(run_on_device(device, c, repeated, error));
    verdict->error = worst_error(&result, &reference);
    bool rounds = c->op.attributes.bf16_adapter;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        rounds |= c->op.operand[i].dtype == OW_BF16 && ow_may_be_bf16(c->op.kind, i);
    verdict->ok =
        verdict->error <= fmax(tolerances[c->op.attributes.precision], rounds ? tolerances[OW_PRECISION_BF16] : 0);
    verdict->repeats = memcmp(actual, repeated, c->bytes) == 0;
    return OW_OK;
}

const char *ow_node_refusal(const ow_device *device, const ow_graph *graph, const ow_node *node) {
    const ow_op op = ow_small_op(graph, node);
    return device->refusal(device, &op);
}

ow_status ow_test_node(ow_device *device, const ow_graph *graph, const ow_node *node, ow_verdict *verdict,
                       ow_error *error) {
    *verdict = (ow_verdict){ow_node_refusal(device, graph, node)};
    if (verdict->refusal)
        return OW_OK;
    small_case c;
    make_case(graph, node, &c);
    char *memory = ow_pages_alloc(3 * c.bytes);
    ow_status status = memory ? judge(device, &c, memory, verdict, error) : ow_out_of_memory(error);
    // A product that decodes has kernels for fewer rows too. Experts keep theirs, which are of several sizes already.
    static const int32_t fewer_rows[] = {ROWS / 4, 3};
    const size_t more =
        node->kind == OW_OP_LINEAR && node->attributes.decodes && !node->loop.experts ? OW_COUNT(fewer_rows) : 0;
    for (size_t i = 0; i < more && status == OW_OK && verdict->ok && verdict->repeats; i++) {
        for (int operand = 0; operand < OW_MAX_OPERANDS; operand++)
            if (ow_is_activation(&graph->values[node->operand[operand]]))
                c.op.operand[operand].rows = fewer_rows[i];
        status = judge(device, &c, memory, verdict, error);
    }
    ow_pages_free(memory, 3 * c.bytes);
    return status;
}

ow_status ow_test_attention(ow_device *device, const ow_graph *graph, const ow_node *node, bool backward,
                            ow_verdict *verdict, ow_error *error) {
    // The graph is a forward one, so this gives the operands the dtypes that a run will.
    enum { O = 1, LSE, Q, K, V, BLOCKS, DK, DV, VALUES };
    const ow_id blocks = node->operand[OW_ATTN_BLOCKS] ? BLOCKS : 0;
    const bool rounds = ow_holds_bf16(device, node->attributes.precision);
    ow_value values[VALUES] = {0};
    for (int id = O; id < VALUES; id++) {
        values[id] = graph->values[node->operand[id - O - (id >= DK ? DK - K : 0)]];
        values[id].dtype = rounds && id != LSE && id < BLOCKS ? OW_BF16 : OW_F32;
    }
    const ow_graph own = {values, .value_count = VALUES};
    const ow_node ahead = {OW_OP_ATTENTION, .attributes = node->attributes, .operand = {O, LSE, Q, K, V, blocks}},
                  back = {OW_OP_ATTENTION_BACK, .attributes = node->attributes,
                          .operand = {Q, DK, DV, O, O, LSE, Q, K, V, blocks}};
    OW_TRY(ow_test_node(device, &own, &ahead, verdict, error));
    if (!verdict->ok || !backward)
        return OW_OK;
    const ow_verdict forward = *verdict;
    OW_TRY(ow_test_node(device, &own, &back, verdict, error));
    verdict->repeats &= forward.repeats;
    verdict->error = fmax(verdict->error, forward.error);
    return OW_OK;
}

// What chooses among the code of one operation, beside its precision and its operands' dtypes.
static int64_t options_of(const ow_graph *graph, const ow_node *node) {
    const ow_attributes *attributes = &node->attributes;
    switch (node->kind) {
    case OW_OP_EMBED:
    case OW_OP_EMBED_BACK:
        return attributes->embed.by_position;
    case OW_OP_RMSNORM:
    case OW_OP_RMSNORM_BACK:
        return 2L * (attributes->norm.group > 0) + attributes->norm.centered;
    case OW_OP_LINEAR:
    case OW_OP_LINEAR_BACK:
    case OW_OP_WEIGHT_GRAD: { // an adapter's A and B have different kernels
        const ow_value *w = &graph->values[node->operand[node->kind == OW_OP_WEIGHT_GRAD ? 0 : OW_LINEAR_W]];
        const bool adapts = attributes->bf16_adapter && attributes->precision == OW_PRECISION_F32;
        return 4L * attributes->decodes + 2L * adapts + (adapts && w->rows < w->cols);
    }
    case OW_OP_ROPE_TABLE:
        return graph->values[node->operand[OW_ROPE_TABLE_FREQUENCIES]].rows + 2L * (attributes->rope_table.growth != 0);
    case OW_OP_ROPE:
        return attributes->rope.neighbours;
    case OW_OP_DROPOUT:
        return attributes->dropout.rows;
    case OW_OP_GLU:
    case OW_OP_GLU_BACK:
        return attributes->glu.activation;
    case OW_OP_ATTENTION:
    case OW_OP_ATTENTION_BACK:
        return (int64_t)attributes->attention.window << 32 | 8L * attributes->attention.head_size |
               4L * attributes->decodes | 2L * attributes->attention.bidirectional |
               (attributes->attention.soft_cap != 0);
    case OW_OP_DELTA:
        return attributes->decodes;
    case OW_OP_ROUTE:
    case OW_OP_ROUTE_BACK:
        return 4L * attributes->route.groups + 2L * attributes->route.linear + attributes->route.normalized;
    case OW_OP_REPEAT:
        return 4L * node->add + 2L * (attributes->repeat.width == 1) + attributes->repeat.inverse;
    case OW_OP_COMBINE:
        return node->add;
    case OW_OP_MODULATE:
        return 2L * attributes->modulate.rows + (attributes->modulate.shift < 0);
    case OW_OP_COLUMNS:
        return 4L * node->add + 2L * (attributes->columns.width == 1) + attributes->columns.inverse;
    case OW_OP_SCALE_ROWS:
        return ow_is_activation(&graph->values[node->operand[OW_FACTORS]]);
    case OW_OP_HEAD:
    case OW_OP_HEAD_GRAD:
        return attributes->head.soft_cap != 0;
    default:
        return 0;
    }
}

bool ow_is_first_of_its_kind(const ow_graph *graph, const ow_node *node) {
    for (const ow_node *earlier = graph->nodes; earlier < node; earlier++) {
        bool same = earlier->kind == node->kind && earlier->attributes.precision == node->attributes.precision &&
                    !earlier->loop.experts == !node->loop.experts &&
                    options_of(graph, earlier) == options_of(graph, node);
        for (int i = 0; same && i < OW_MAX_OPERANDS; i++)
            same = !earlier->operand[i] == !node->operand[i] &&
                   graph->values[earlier->operand[i]].dtype == graph->values[node->operand[i]].dtype;
        if (same)
            return false;
    }
    return true;
}
