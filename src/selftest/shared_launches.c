#include "selftest/shared_launches.h"

#include "base/memory.h"
#include "os/pages.h"

enum { ROWS = 5, KEYS = 16, COLS = 64, RANK = 4, SIBLINGS = 3, MOST_OPS = 6, MEMORY = 1 << 16, ALIGNMENT = 256 };

static const int32_t zeros[ROWS];
static const ow_segment segments[] = {{0, 2, 1, 4, .parent = -1}, {2, 3, 8, 7, .parent = -1}};
static const ow_pack pack = {ROWS, OW_COUNT(segments), 0, zeros, zeros, zeros, segments};
static const ow_pack_bounds bounds = {1, ROWS, ROWS, ROWS, ROWS, KEYS, OW_COUNT(segments)};

typedef struct {
    bool bf16;
    char *memory, *values; // the operands on the device, and what they begin as
    size_t used;
    ow_op ops[MOST_OPS];
    int count;
} sequence;

// With values between 0 and 1. No sequence comes near MEMORY.
static ow_tensor tensor(sequence *s, int32_t rows, int32_t cols, ow_dtype dtype) {
    const ow_tensor made = {s->memory + s->used, (int64_t)ow_row_bytes(dtype, cols), rows, cols, dtype};
    for (int64_t i = 0; i < (int64_t)rows * cols; i++) {
        const float value = (float)ow_uniform(ow_mix(s->used, (uint64_t)i));
        ow_row_from_f32(dtype, &value, 1, s->values + s->used + ow_row_bytes(dtype, i));
    }
    s->used += ow_round_up(ow_tensor_bytes(&made), ALIGNMENT);
    return made;
}

static ow_tensor floats(sequence *s, int32_t rows, int32_t cols) {
    return tensor(s, rows, cols, OW_F32);
}

static ow_tensor activations(sequence *s, int32_t rows, int32_t cols) {
    return tensor(s, rows, cols, s->bf16 ? OW_BF16 : OW_F32);
}

static ow_tensor emit(sequence *s, ow_op op) {
    op.pack = &pack;
    s->ops[s->count++] = op;
    return op.operand[OW_OUTPUT];
}

static ow_tensor norm(sequence *s, int32_t group) {
    return emit(s, (ow_op){OW_OP_RMSNORM, .attributes.norm = {1e-5F},
                           .operand = {activations(s, ROWS, COLS), activations(s, ROWS, COLS), floats(s, 1, group)}});
}

static void queries_keys_and_values(sequence *s) {
    const ow_tensor table = floats(s, ROWS, COLS / 2);
    ow_tensor x = {0};
    for (int i = 0; i < 2; i++) {
        x = norm(s, table.cols);
        emit(s, (ow_op){OW_OP_ROPE, .attributes.rope = {table.cols}, .operand = {x, x, table}});
    }
    emit(s, (ow_op){OW_OP_CACHE_WRITE, .operand = {activations(s, KEYS, COLS), x}});
    emit(s, (ow_op){OW_OP_CACHE_WRITE, .operand = {activations(s, KEYS, COLS), activations(s, ROWS, COLS)}});
}

static void scaled_norms(sequence *s) {
    ow_tensor y = norm(s, COLS);
    emit(s, (ow_op){OW_OP_MODULATE, .attributes.modulate = {1, COLS, 0}, .operand = {y, y, floats(s, 2, 2 * COLS)}});
    y = norm(s, COLS);
    emit(s, (ow_op){OW_OP_SCALE_ROWS, .attributes.scale = 2, .operand = {floats(s, ROWS, COLS), y}});
}

static void adapt(sequence *s, ow_op_kind kind, bool add, int32_t total_rows, const ow_tensor operands[3]) {
    emit(s, (ow_op){kind, add, 0, total_rows, .attributes = {0.7F, .bf16_adapter = s->bf16},
                    .operand = {operands[0], operands[1], operands[2]}});
}

static void adapters_forward(sequence *s) {
    const ow_tensor x = activations(s, ROWS, COLS);
    for (int i = 0; i < SIBLINGS; i++)
        adapt(s, OW_OP_LINEAR, false, RANK, (ow_tensor[]){floats(s, ROWS, RANK), x, floats(s, RANK, COLS)});
}

static void gradients_through_b(sequence *s) {
    const ow_tensor dy = activations(s, ROWS, COLS);
    adapt(s, OW_OP_LINEAR_BACK, false, COLS, (ow_tensor[]){floats(s, ROWS, RANK), dy, floats(s, COLS, RANK)});
    adapt(s, OW_OP_WEIGHT_GRAD, true, COLS, (ow_tensor[]){floats(s, COLS, RANK), dy, floats(s, ROWS, RANK)});
}

static void gradients_through_a(sequence *s) {
    const ow_tensor x = activations(s, ROWS, COLS), dx = floats(s, ROWS, COLS);
    for (int i = 0; i < SIBLINGS; i++)
        adapt(s, OW_OP_WEIGHT_GRAD, i % 2, RANK, (ow_tensor[]){floats(s, RANK, COLS), floats(s, ROWS, RANK), x});
    for (int i = 0; i < SIBLINGS; i++)
        adapt(s, OW_OP_LINEAR_BACK, i > 0, RANK, (ow_tensor[]){dx, floats(s, ROWS, RANK), floats(s, RANK, COLS)});
}

static void gated_decoding(sequence *s) {
    enum { OUTPUTS = 24 };
    const ow_attributes attributes = {-0.1F, s->bf16 ? OW_PRECISION_BF16 : OW_PRECISION_F32, s->bf16, .decodes = true};
    const ow_tensor x = activations(s, ROWS, COLS);
    ow_op glu = {OW_OP_GLU, .operand = {activations(s, ROWS, OUTPUTS)}};
    for (int i = OW_GLU_GATE; i <= OW_GLU_UP; i++)
        glu.operand[i] = emit(s, (ow_op){OW_OP_LINEAR, 0, 0, OUTPUTS, attributes,
                                         .operand = {activations(s, ROWS, OUTPUTS), x, activations(s, OUTPUTS, COLS),
                                                     floats(s, ROWS, RANK), floats(s, OUTPUTS, RANK)}});
    emit(s, glu);
}

static void squares_and_steps(sequence *s) {
    const ow_tensor sum = floats(s, 1, 2);
    for (int32_t i = 0; i < SIBLINGS; i++)
        emit(s, (ow_op){OW_OP_SUM_SQUARES, i > 0, .operand = {sum, floats(s, 1 + i, COLS + i)}});
    for (int32_t i = 0; i < SIBLINGS; i++) {
        ow_op step = {OW_OP_STEP, .attributes.step = {0.5F, 0.25F, 0.125F, 0.9F, 0.99F, 1e-3F, 0.1F, 0.01F}};
        for (int operand = OW_STEP_W; operand <= OW_STEP_G; operand++)
            step.operand[operand] = floats(s, 1 + i, COLS + i);
        emit(s, step);
    }
}

// Anything else on the compute queue, such as an event, keeps two operations apart.
static void enqueue(ow_device *device, const sequence *s, bool apart, char *workspace, char *result) {
    ow_transfer fetch = {OW_TO_HOST, .from = s->memory, .bytes = s->used};
    fetch.to = result;
    device->copy(device, OW_COMPUTE, &(ow_transfer){OW_FROM_HOST, s->memory, s->values, .bytes = s->used});
    for (const ow_op *op = s->ops; op < s->ops + s->count; op++) {
        device->run(device, op, workspace);
        if (apart)
            device->record(device, OW_COMPUTE);
    }
    device->copy(device, OW_COMPUTE, &fetch);
}

static ow_status out_of_device_memory(ow_error *error) {
    return ow_fail(error, "the device has too little free memory for its self-test");
}

static ow_status compare(ow_device *device, const sequence *s, bool *same, ow_error *error) {
    char *together = s->values + MEMORY, *apart = together + MEMORY;
    size_t workspace_bytes = 0;
    for (const ow_op *op = s->ops; op < s->ops + s->count; op++) {
        const size_t own = ow_round_up(device->prepare(device, op, &bounds), OW_PAGE);
        workspace_bytes = OW_MAX(workspace_bytes, own);
    }
    const size_t bytes = workspace_bytes + device->pack_bytes(device, &bounds);
    char *workspace = device->allocate(device, OW_DEVICE_MEMORY, bytes);
    if (!workspace)
        return out_of_device_memory(error);
    device->load_packs(device, &pack, 1, workspace + workspace_bytes);
    enqueue(device, s, false, workspace, together);
    enqueue(device, s, true, workspace, apart);
    const ow_status status = device->finish(device, error);
    device->release(device, OW_DEVICE_MEMORY, workspace, bytes);
    *same = memcmp(together, apart, s->used) == 0;
    return status;
}

ow_status ow_test_shared_launches(ow_device *device, ow_precision precision, const char **differing, ow_error *error) {
    static const struct {
        const char *name;
        void (*make)(sequence *s);
    } sequences[] = {
        {"norms, rope and writes to the cache", queries_keys_and_values},
        {"norms and their scaling", scaled_norms},
        {"adapters", adapters_forward},
        {"an adapter's du and dB", gradients_through_b},
        {"adapters' dA and dx", gradients_through_a},
        {"a gated layer in decoding", gated_decoding},
        {"sums of squares and steps", squares_and_steps},
    };
    *differing = NULL;
    OW_SCOPED(ow_free_at) char *values = ow_alloc(3, MEMORY);
    if (!values)
        return ow_out_of_memory(error);
    char *memory = device->allocate(device, OW_DEVICE_MEMORY, MEMORY);
    if (!memory)
        return out_of_device_memory(error);
    ow_status status = OW_OK;
    for (size_t i = 0; i < OW_COUNT(sequences) && status == OW_OK && !*differing; i++) {
        sequence s = {ow_holds_bf16(device, precision), memory, values};
        bool same = true;
        sequences[i].make(&s);
        status = compare(device, &s, &same, error);
        *differing = same ? NULL : sequences[i].name;
    }
    device->release(device, OW_DEVICE_MEMORY, memory, MEMORY);
    return status;
}
