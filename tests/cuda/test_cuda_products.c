// The products that have kernels of their own, and those that are cut into blocks, against `ref`.
#include "support/test.h"

#include "device/cuda.h"
#include "support/op_device.h"
#include "support/op_makers.h"

#include <stdio.h>
#include <stdlib.h>

static ow_device *device;
static op_subject subject;

static void check(op_case *c) {
    const ow_tensor *t = c->op.operand;
    snprintf(c->name, sizeof c->name, "%s of [%d,%d]%s and [%d,%d]%s in %s", ow_op_signature_of(c->op.kind)->name,
             t[1].rows, t[1].cols, ow_dtype_name(t[1].dtype), t[2].rows, t[2].cols, ow_dtype_name(t[2].dtype),
             ow_precision_name(c->op.attributes.precision));
    assert_ok(op_check_case(c, &subject, 1, &test_error));
    op_case_free(c);
}

static void check_layer(op_shape shape, ow_dtype dtype, ow_attributes attributes) {
    const bool bf16 = attributes.bf16_adapter;
    op_case c = {.variant = (int)dtype, .op = {OW_OP_LINEAR, 0, 0, shape.outputs, attributes}};
    output(&c, OW_LINEAR_Y, shape.rows, shape.outputs,
           product_error(bf16 ? OW_PRECISION_BF16 : OW_PRECISION_F32, shape.cols + shape.rank + 2, 1));
    c.op.operand[OW_LINEAR_X] = op_random_tensor(&c, shape.rows, shape.cols, bf16 ? OW_BF16 : OW_F32, 1);
    stored(&c, OW_LINEAR_W, shape.outputs, shape.cols, dtype, 1);
    if (shape.rank) {
        input(&c, OW_LINEAR_U, shape.rows, shape.rank, 1);
        input(&c, OW_LINEAR_B, shape.outputs, shape.rank, 1);
        stored(&c, OW_LINEAR_BIAS, 1, shape.outputs, float_dtype(&c), 1);
        input(&c, OW_LINEAR_RESIDUAL, shape.rows, shape.outputs, 1);
    } else if (attributes.precision == OW_PRECISION_BF16) {
        c.op.operand[OW_LINEAR_Y].dtype = OW_BF16;
        c.tolerance[OW_LINEAR_Y].relative = bf16_step;
    }
    check(&c);
}

// The first shape has aligned pieces, and two steps in a segment. The second ends within a piece.
static void decoding_reads_every_dtype(void **state) {
    (void)state;
    static const op_shape shapes[] = {{.rows = 2, .cols = 1280, .outputs = 17},
                                      {.rows = 9, .cols = 300, .outputs = 35, .rank = 3}};
    for (ow_dtype dtype = 0; dtype <= OW_Q5_BF16; dtype++)
        for (ow_precision precision = OW_PRECISION_F32; precision <= op_unscaled_precision(device); precision++)
            for (size_t i = 0; i < OW_COUNT(shapes); i++)
                check_layer(shapes[i], dtype, (ow_attributes){-0.7F, precision, precision == OW_PRECISION_BF16, true});
}

static void decoding_takes_any_number_of_rows(void **state) {
    (void)state;
    static const op_shape shapes[] = {{.rows = 0, .cols = 8, .outputs = 3},
                                      {.rows = 3, .cols = 24, .outputs = 515, .rank = 4},
                                      {.rows = 100, .cols = 144, .outputs = 35, .rank = 133},
                                      {.rows = 140, .cols = 136, .outputs = 131, .rank = 17},
                                      {.rows = 1030, .cols = 8, .outputs = 3}};
    for (ow_precision precision = OW_PRECISION_F32; precision <= op_unscaled_precision(device); precision++)
        for (size_t i = 0; i < OW_COUNT(shapes); i++)
            check_layer(shapes[i], i % 2 ? OW_NF4 : OW_BF16,
                        (ow_attributes){1, precision, precision == OW_PRECISION_BF16, true});
}

// RESULT[rows,cols] from two factors, of which the larger is bf16 in every other variant.
static void check_adapter(ow_op_kind kind, int variant, int32_t rows, int32_t cols, int32_t depth) {
    const bool sums_rows = kind == OW_OP_WEIGHT_GRAD;
    op_case c = {.variant = variant, .op = {kind, 0, 0, sums_rows ? rows : depth, {-0.7F, .bf16_adapter = true}}};
    summed(&c, OW_OUTPUT, rows, cols, product_error(OW_PRECISION_BF16, depth, 1), depth, variant_bit(&c, 1));
    const ow_dtype large = variant_bit(&c, 0) ? OW_F32 : OW_BF16;
    const bool first_is_large = sums_rows ? rows > cols : depth > cols;
    c.op.operand[1] =
        op_random_tensor(&c, sums_rows ? depth : rows, sums_rows ? rows : depth, first_is_large ? large : OW_F32, 1);
    c.op.operand[2] = op_random_tensor(&c, depth, cols, sums_rows && !first_is_large ? large : OW_F32, 1);
    c.pack_rows = sums_rows ? 6 : 3;
    check(&c);
}

// Ranks over 32 and over 64 go to cuBLASLt.
static void adapters_take_any_rank(void **state) {
    (void)state;
    static const op_shape shapes[] = {{.rows = 270, .cols = 272, .rank = 16}, {.rows = 35, .cols = 531, .rank = 3},
                                      {.rows = 70, .cols = 80, .rank = 27},   {.rows = 0, .cols = 40, .rank = 8},
                                      {.rows = 20, .cols = 72, .rank = 40},   {.rows = 20, .cols = 72, .rank = 65}};
    for (int i = 0; i < (int)OW_COUNT(shapes); i++) {
        const int32_t rows = shapes[i].rows, cols = shapes[i].cols, rank = shapes[i].rank;
        check_layer((op_shape){.rows = rows, .cols = cols, .outputs = rank}, OW_F32, (ow_attributes){2, 0, true});
        check_layer((op_shape){.rows = rows, .cols = 8, .outputs = cols, .rank = rank}, OW_BF16,
                    (ow_attributes){1, op_unscaled_precision(device), true});
        check_adapter(OW_OP_LINEAR_BACK, i, rows, rank, cols); // du
        check_adapter(OW_OP_LINEAR_BACK, i, rows, cols, rank); // du A
        check_adapter(OW_OP_WEIGHT_GRAD, i, cols, rank, rows); // dB
        check_adapter(OW_OP_WEIGHT_GRAD, i, rank, cols, rows); // dA
    }
}

static void large_cells_are_cut_into_blocks(void **state) {
    (void)state;
    const ow_attributes attributes = {1, op_unscaled_precision(device), true};
    check_layer((op_shape){.rows = 2, .cols = 16400, .outputs = 8}, OW_BF16, attributes);
    check_layer((op_shape){.rows = 2, .cols = 8, .outputs = 16400}, OW_BF16, attributes);
    for (int variant = 0; variant < 4; variant++) {
        op_case c = {.shape = {OP_TREE, .cols = 8, .outputs = 8300, .rank = 2},
                     .variant = variant % 2,
                     .op = {.kind = variant < 2 ? OW_OP_HEAD : OW_OP_HEAD_GRAD}};
        op_make_operands(&c);
        check(&c);
    }
}

static int open_card(void **state) {
    (void)state;
    assert_ok(ow_cuda_device_open(0, &device, &test_error));
    assert_ok(op_subject_open_device(device, &subject, &test_error));
    return 0;
}

static int open_card_with_large_cells(void **state) {
    assert_int_equal(setenv("ONEWAY_SIM_PROCESSORS", "28", 1), 0);
    return open_card(state);
}

static int close_card(void **state) {
    (void)state;
    op_subject_close_device(&subject);
    device->close(device);
    return unsetenv("ONEWAY_SIM_PROCESSORS");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(decoding_reads_every_dtype, open_card, close_card),
        cmocka_unit_test_setup_teardown(decoding_takes_any_number_of_rows, open_card, close_card),
        cmocka_unit_test_setup_teardown(adapters_take_any_rank, open_card, close_card),
        cmocka_unit_test_setup_teardown(large_cells_are_cut_into_blocks, open_card_with_large_cells, close_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
