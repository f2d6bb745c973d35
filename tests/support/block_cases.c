#include "support/block_cases.h"

#include "base/numbers.h"
#include "support/test.h"

#include <stdio.h>

// A row is one large block and a part of the next.
enum { COLS = 300 };

static const struct {
    ow_op_kind kind;
    int matrix;
    op_shape shape;
} readers[] = {
    {OW_OP_LINEAR, OW_LINEAR_W, {.rows = 3, .cols = COLS, .outputs = 19, .rank = 2}},
    {OW_OP_LINEAR_BACK, OW_LINEAR_BACK_W, {.rows = 3, .cols = COLS, .outputs = 19, .rank = 2}},
    {OW_OP_HEAD, OW_HEAD_W, {OP_ONE_ROW, .cols = COLS, .outputs = 19, .rank = 2}},
    {OW_OP_EMBED, OW_EMBED_TABLE, {OP_ONE_ROW, .cols = COLS, .outputs = 5}},
};

static void convert(op_case *c, ow_tensor *matrix, ow_dtype dtype) {
    const size_t row_bytes = ow_row_bytes(dtype, COLS);
    const ow_tensor blocks = {op_alloc(c, (size_t)matrix->rows, row_bytes), (int64_t)row_bytes, matrix->rows, COLS,
                              dtype};
    for (int32_t row = 0; row < matrix->rows; row++) {
        float values[COLS];
        ow_row_to_f32(matrix->dtype, ow_row(matrix, row), COLS, 0, COLS, values);
        ow_row_from_f32(dtype, values, COLS, ow_row(&blocks, row));
    }
    *matrix = blocks;
}

void check_block_cases(const op_subject *subjects, size_t subject_count) {
    for (ow_dtype dtype = OW_Q4_0; dtype <= OW_Q5_BF16; dtype++) {
        for (size_t i = 0; i < OW_COUNT(readers); i++) {
            op_case c = {.shape = readers[i].shape, .variant = (int)dtype, .op = {.kind = readers[i].kind}};
            snprintf(c.name, sizeof c.name, "%s in %s", ow_op_signature_of(c.op.kind)->name, ow_dtype_name(dtype));
            op_make_operands(&c);
            if (c.op.kind == OW_OP_HEAD) // a cap would hide differences in the largest logits
                c.op.attributes.head.soft_cap = 0;
            if (c.op.kind == OW_OP_EMBED)
                c.op.attributes.embed.by_position = false;
            convert(&c, &c.op.operand[readers[i].matrix], dtype);
            assert_ok(op_check_case(&c, subjects, subject_count, &test_error));
            op_case_free(&c);
        }
    }
}
