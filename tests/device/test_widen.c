// Weights reach a product with the values that ow_row_to_f32 gives them, whatever their codes.
#include "os/pages.h"
#include "support/test.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "device/executor.h"

#include <math.h>

enum { COLS = 1 << 16 };

// Every 16-bit code; or every byte, in every place of a group, under a different scale for each group; or blocks
// of random bytes.
static void fill_row(ow_dtype dtype, uint8_t *row) {
    size_t bytes = ow_row_bytes(dtype, COLS), groups = dtype > OW_BF16 ? COLS / OW_GROUP : 0;
    if (ow_has_blocks(dtype)) {
        for (size_t i = 0; i < bytes; i++)
            row[i] = (uint8_t)ow_mix(dtype, i);
        return;
    }
    for (size_t code = 0; groups == 0 && code < COLS; code++)
        memcpy(row + 2 * code, &(uint16_t){(uint16_t)code}, 2);
    for (size_t group = 0; group < groups; group++)
        memcpy(row + group * sizeof(float), &(float){0.37F * (float)(group + 1)}, sizeof(float));
    for (size_t i = groups * sizeof(float); groups > 0 && i < bytes; i++) {
        row[i] = (uint8_t)(i + i / 256);
        if (dtype == OW_FP8 && (row[i] & 0x7f) == 0x7f) // its NaN is never stored
            row[i]--;
    }
}

// DX = 1 * W, for a W of one row.
static void widen_on(const char *isa, ow_dtype dtype, uint8_t *row, float *values) {
    float one = 1;
    ow_op op = {OW_OP_LINEAR_BACK, .total_rows = 1, .attributes.scale = 1};
    op.operand[OW_LINEAR_BACK_DX] = (ow_tensor){values, COLS * sizeof(float), 1, COLS, OW_F32};
    op.operand[OW_LINEAR_BACK_DY] = (ow_tensor){&one, sizeof one, 1, 1, OW_F32};
    op.operand[OW_LINEAR_BACK_W] = (ow_tensor){row, (int64_t)ow_row_bytes(dtype, COLS), 1, COLS, dtype};
    ow_executor *executor;
    assert_ok(ow_cpu_executor_open(isa, 3, &executor, &test_error));
    size_t bytes = executor->workspace_bytes(executor, &op, &(ow_pack_bounds){0});
    void *workspace = ow_pages_alloc(bytes);
    assert_non_null(workspace);
    executor->run(executor, &op, workspace);
    ow_pages_free(workspace, bytes);
    executor->close(executor);
}

static void every_code_keeps_its_value(void **state) {
    (void)state;
    static uint8_t row[2 * COLS];
    static float expected[COLS], actual[COLS];
    for (ow_dtype dtype = OW_F16; dtype <= OW_Q5_BF16; dtype++) {
        fill_row(dtype, row);
        ow_row_to_f32(dtype, row, COLS, 0, COLS, expected);
        for (size_t isa = 0; ow_cpu_isa_at(isa); isa++) {
            memset(actual, 0, sizeof actual);
            widen_on(ow_cpu_isa_at(isa), dtype, row, actual);
            for (int i = 0; i < COLS; i++)
                if (isnan(expected[i]) ? !isnan(actual[i]) : actual[i] != expected[i])
                    fail_msg("%s on %s, value %d: %g, not %g", ow_dtype_name(dtype), ow_cpu_isa_at(isa), i, actual[i],
                             expected[i]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_code_keeps_its_value)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
