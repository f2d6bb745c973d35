// Runs that serve several experts on the CUDA device: op.h's invariant 6, and what the engine makes of it.
#include "support/test.h"

#include "device/cuda.h"
#include "support/forced_run.h"
#include "support/op_device.h"
#include "support/op_makers.h"
#include "support/tiny_model.h"

#include <stdio.h>

enum { EXPERTS = 5, GUARD = 512, BLOCK_BYTES = 1 << 20, RANK = 19 };

// The second has more rows than a tile, and the first and fourth have none.
static const int32_t many_rows[EXPERTS + 1] = {7, 7, 157, 160, 160, 177}, few_rows[EXPERTS + 1] = {7, 7, 9, 10, 10, 13};

static ow_device *device;
static op_subject subject;

// All operands lie in one block, and a run is on a copy of it.
typedef struct {
    ow_op op;
    size_t offsets[OW_MAX_OPERANDS], used;
    size_t skew; // bytes by which rows and experts miss their alignment
} expert_case;

static _Alignas(64) char inputs[BLOCK_BYTES], expected[BLOCK_BYTES], together[BLOCK_BYTES], apart[BLOCK_BYTES];

static expert_case begin_case(ow_op_kind kind, ow_precision precision, const int32_t *starts, size_t skew) {
    memset(inputs, 0xff, sizeof inputs);
    return (expert_case){{kind, .attributes = {-0.5F, precision}, .experts = {EXPERTS, starts}}, .used = GUARD, skew};
}

static int32_t rows_of(const expert_case *c, int32_t first, int32_t end) {
    return c->op.experts.starts[end] - c->op.experts.starts[first];
}

static char *row_in(const expert_case *c, char *block, int operand, int32_t expert, int32_t row) {
    return block + c->offsets[operand] + expert * c->op.experts.spacing[operand] + row * c->op.operand[operand].stride;
}

// With 0 `rows` it has those of all experts. Otherwise each has its own, which is NaN if that is not to be read.
static void add_operand(expert_case *c, int operand, int32_t rows, int32_t cols, ow_dtype dtype) {
    const bool is_own = rows > 0, is_output = operand == 0;
    const int64_t stride = (int64_t)(ow_round_up(ow_row_bytes(dtype, cols), 16) + c->skew);
    const ow_tensor *tensor = &c->op.operand[operand];
    c->op.operand[operand] = (ow_tensor){NULL, stride, is_own ? rows : rows_of(c, 0, EXPERTS), cols, dtype};
    c->op.experts.spacing[operand] = is_own ? (rows + 1) * stride : 0;
    c->offsets[operand] = c->used;
    c->used += ow_round_up((size_t)((is_own ? EXPERTS : 1) * (tensor->rows + 1) * stride), 64);
    assert_true(c->used + GUARD <= BLOCK_BYTES && cols <= OW_CELL_ROWS + 64);
    for (int32_t e = 0; e < (is_own ? EXPERTS : 1); e++) {
        for (int32_t row = 0; row < tensor->rows && (!is_own || is_output || rows_of(c, e, e + 1) > 0); row++) {
            float values[OW_CELL_ROWS + 64];
            for (int32_t col = 0; col < cols; col++)
                values[col] =
                    (float)(2 * ow_uniform(ow_mix(c->used + (size_t)e, (uint64_t)((int64_t)row * cols + col))) - 1);
            ow_row_from_f32(dtype, values, cols, row_in(c, inputs, operand, e, row));
        }
    }
    if (ow_op_signature_of(c->op.kind)->sliced >> operand & 1)
        c->op.total_rows = rows;
}

// So many experts at a time. The test's device copies what lies between the operands, so the last stands for the block.
static void run_on(const ow_executor *executor, const expert_case *c, char *block, int32_t at_once) {
    static double workspace[1 << 16];
    ow_op op = c->op;
    assert_true(executor->workspace_bytes(executor, &op, &(ow_pack_bounds){1}) <= sizeof workspace);
    memcpy(block, inputs, c->used + GUARD);
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        op.operand[i].data = op.operand[i].cols ? block + c->offsets[i] : NULL;
    for (int32_t first = 0; first < EXPERTS; first += at_once) {
        ow_op part = ow_op_of_experts(&op, first, OW_MIN(at_once, EXPERTS - first));
        part.operand[OW_MAX_OPERANDS - 1].data = block + c->used;
        executor->run(executor, &part, workspace);
    }
}

static void check(const expert_case *c, double error, const char *name) {
    const ow_tensor *output = &c->op.operand[0];
    ow_executor *ref;
    assert_ok(ow_ref_executor_open(&ref, &test_error));
    run_on(ref, c, expected, EXPERTS);
    ref->close(ref);
    run_on(subject.executors[0], c, together, EXPERTS);
    run_on(subject.executors[0], c, apart, 1 + (int32_t)c->op.operand[OW_LINEAR_W].dtype % 2);
    if (memcmp(together, apart, c->used + GUARD) != 0)
        fail_msg("%s, %s: the bits depend on the grouping", ow_op_signature_of(c->op.kind)->name, name);
    for (int32_t e = 0; e < (c->op.experts.spacing[0] ? EXPERTS : 1); e++) {
        for (int32_t row = 0; row < output->rows; row++) {
            float is[OW_CELL_ROWS + 64], wanted[OW_CELL_ROWS + 64];
            ow_row_to_f32(output->dtype, row_in(c, together, 0, e, row), output->cols, 0, output->cols, is);
            ow_row_to_f32(output->dtype, row_in(c, expected, 0, e, row), output->cols, 0, output->cols, wanted);
            for (int32_t col = 0; col < output->cols; col++)
                if (!(fabsf(is[col] - wanted[col]) <=
                      error + (output->dtype == OW_BF16) * bf16_step * fabsf(wanted[col])))
                    fail_msg("%s, %s: [%d,%d] is %g, not %g", ow_op_signature_of(c->op.kind)->name, name, row, col,
                             is[col], wanted[col]);
            memcpy(row_in(c, together, 0, e, row), row_in(c, expected, 0, e, row),
                   ow_row_bytes(output->dtype, output->cols));
        }
    }
    assert_memory_equal(together, expected, c->used + GUARD); // nothing else was written
}

typedef struct {
    ow_precision precision;
    ow_dtype weights, activations;
    int32_t inputs, outputs;
    const int32_t *starts;
    size_t skew;
    bool extras; // an adapter, a bias and a residual; or adding
} products;

static void check_products(products p) {
    char name[96];
    snprintf(name, sizeof name, "%s weights in %s, %d x %d", ow_dtype_name(p.weights), ow_precision_name(p.precision),
             p.outputs, p.inputs);
    if (device->refusal(device, &(ow_op){OW_OP_LINEAR, .attributes = {.precision = p.precision}}))
        return; // a real card may lack bf16
    const double beside = sum_error(RANK, 8);
    expert_case c = begin_case(OW_OP_LINEAR, p.precision, p.starts, p.skew);
    add_operand(&c, OW_LINEAR_Y, 0, p.outputs, p.activations);
    add_operand(&c, OW_LINEAR_X, 0, p.inputs, p.activations);
    add_operand(&c, OW_LINEAR_W, p.outputs, p.inputs, p.weights);
    if (p.extras) {
        add_operand(&c, OW_LINEAR_U, 0, RANK, OW_F32);
        add_operand(&c, OW_LINEAR_B, p.outputs, RANK, OW_F32);
        add_operand(&c, OW_LINEAR_BIAS, 1, p.outputs, OW_BF16);
        add_operand(&c, OW_LINEAR_RESIDUAL, 0, p.outputs, OW_F32);
    }
    check(&c, product_error(p.precision, p.inputs, 0.5) + beside, name);

    c = begin_case(OW_OP_LINEAR_BACK, p.precision, p.starts, p.skew);
    c.op.add = p.extras;
    add_operand(&c, OW_LINEAR_BACK_DX, 0, p.inputs, p.extras || p.outputs > OW_CELL_ROWS ? OW_F32 : p.activations);
    add_operand(&c, OW_LINEAR_BACK_DY, 0, p.outputs, p.activations);
    add_operand(&c, OW_LINEAR_BACK_W, p.outputs, p.inputs, p.weights);
    if (p.extras) {
        add_operand(&c, OW_LINEAR_BACK_DU, 0, RANK, OW_F32);
        add_operand(&c, OW_LINEAR_BACK_A, RANK, p.inputs, OW_F32);
    }
    check(&c, product_error(p.precision, p.outputs, 0.5) + beside, name);

    if (p.weights > OW_BF16)
        return;
    c = begin_case(OW_OP_WEIGHT_GRAD, p.precision, p.starts, p.skew);
    c.op.add = p.extras;
    add_operand(&c, OW_WEIGHT_GRAD_DW, p.outputs, p.inputs, OW_F32);
    add_operand(&c, OW_WEIGHT_GRAD_DY, 0, p.outputs, p.activations);
    add_operand(&c, OW_WEIGHT_GRAD_X, 0, p.inputs, p.activations);
    check(&c, product_error(p.precision, rows_of(&c, 1, 2), 1) + beside, name);
}

static void products_are_those_of_each_expert(void **state) {
    (void)state;
    static const products cases[] = {
        {OW_PRECISION_BF16, OW_BF16, OW_BF16, 136, 136, many_rows},
        {OW_PRECISION_BF16, OW_BF16, OW_BF16, 40, 24, many_rows, 4, true},
        {OW_PRECISION_BF16, OW_F32, OW_F32, 37, OW_CELL_ROWS + 5, few_rows, 0, true},
        {OW_PRECISION_F16, OW_BF16, OW_F32, 37, 40, many_rows, 4, true},
        {OW_PRECISION_F32, OW_BF16, OW_F32, 37, 21, few_rows, 0, true},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++)
        check_products(cases[i]);
}

// A row is one large block and a part of the next.
static void products_read_every_dtype(void **state) {
    (void)state;
    for (ow_dtype dtype = OW_F16; dtype <= OW_Q5_BF16; dtype++)
        check_products((products){OW_PRECISION_BF16, dtype, OW_BF16, OW_CELL_ROWS + 44, 9, few_rows, dtype % 2 * 4UL});
}

// Those of a width of 1 are the gates, of which each expert has a column.
static void rows_go_to_their_experts_and_come_back(void **state) {
    (void)state;
    enum { ROWS = 160, CHOSEN = 2 };
    for (int variant = 0; variant < 8; variant++) {
        const bool combines = variant & 1, gates = variant & 2;
        const int all = combines ? OW_OUTPUT : OW_INPUT;
        expert_case c = begin_case(combines ? OW_OP_COMBINE : OW_OP_DISPATCH, OW_PRECISION_F32, many_rows, variant & 4);
        c.op.add = combines && variant & 4;
        c.op.attributes.expert.first = many_rows[0];
        c.op.attributes.expert.column = gates ? 6 : 0;
        c.op.attributes.expert.column_step = gates;
        add_operand(&c, 1 - all, 0, gates ? 1 : 43, gates ? OW_F32 : OW_BF16);
        add_operand(&c, all, ROWS, gates ? 12 : 43, combines || gates ? OW_F32 : OW_BF16);
        add_operand(&c, OW_ORDER, ROWS, CHOSEN, OW_F32);
        for (int i = 0; i <= OW_ORDER; i++) { // they are not the experts' own, so the second's stands for all
            c.offsets[i] += (size_t)c.op.experts.spacing[i];
            c.op.experts.spacing[i] = 0;
        }
        for (int32_t e = 0; e < EXPERTS; e++)
            for (int32_t n = many_rows[e]; n < many_rows[e + 1]; n++)
                ((float *)row_in(&c, inputs, OW_ORDER, 0, n / CHOSEN))[n % CHOSEN] =
                    (float)((n - many_rows[e]) * (int32_t)(ROWS / rows_of(&c, e, e + 1)));
        check(&c, 0, gates ? "gates" : "rows");
    }
}

static bool groups_some_experts(const ow_layout *layout) {
    bool some = false;
    for (const ow_stage *stage = layout->stages; stage < layout->stages + layout->stage_count; stage++)
        some |= layout->graph.nodes[stage->first_node].phase == OW_BACKWARD && stage->slice_experts > 1 &&
                stage->slice_experts < stage->experts;
    return some;
}

// All experts at once, then a few, then one. The short record leaves some without a row.
static void every_grouping_trains_to_the_same_bytes(void **state) {
    (void)state;
    static const int lengths[] = {3, 14};
    static const char *qwen = SOURCE_FOLDER "/tests/golden/qwen3_moe/model";
    static const char *oss = SOURCE_FOLDER "/tests/golden/gpt_oss/model";
    static const setting settings[] = {{&qwen, "rank=2 quantize=nf4 targets=v_proj"},
                                       {&oss, "method=full max-grad-norm=0.1"},
                                       {&qwen, "rank=2 targets=experts lr=0.1"}};
    const char *records = tiny_records_write("records.jsonl", 41, lengths, OW_COUNT(lengths));
    const char *words = "device=cuda precision=auto steps=1 pack-tokens=14";
    for (size_t i = 0; i < OW_COUNT(settings); i++) {
        run first, other;
        ow_choices some = by_block;
        some.group_packs = (int32_t)i % 2;
        run_prepare(&first, &settings[i], words, records);
        const uint64_t hash = run_finish(&first, &resident, OW_OK);
        run_prepare(&other, &settings[i], words, records);
        for (some.slice_kib = 1; run_force(&other, some), !groups_some_experts(&other.session.layout);)
            assert_true((some.slice_kib *= 2) < 1024);
        assert_int_equal(run_finish(&other, &some, OW_OK), hash);
        assert_true(other.last.grad_norm == first.last.grad_norm);
        run_prepare(&other, &settings[i], words, records);
        assert_int_equal(run_finish(&other, &finest_overlapped, OW_OK), hash);
        assert_true(other.last.grad_norm == first.last.grad_norm);
    }
}

static int open_card(void **state) {
    (void)state;
    assert_ok(ow_cuda_device_open(0, &device, &test_error));
    assert_ok(op_subject_open_device(device, &subject, &test_error));
    return 0;
}

static int close_card(void **state) {
    (void)state;
    op_subject_close_device(&subject);
    device->close(device);
    return 0;
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(products_are_those_of_each_expert, open_card, close_card),
        cmocka_unit_test_setup_teardown(products_read_every_dtype, open_card, close_card),
        cmocka_unit_test_setup_teardown(rows_go_to_their_experts_and_come_back, open_card, close_card),
        cmocka_unit_test(every_grouping_trains_to_the_same_bytes),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
