// The CPU's product for decoding: right for every dtype, and with the same bits for a row however many others come too.
#include "support/test.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "device/executor.h"
#include "op/subtensor.h"
#include "os/pages.h"

#include <math.h>

enum { ROWS = 70, RANK = 5 };

static ow_arena arena;

static ow_tensor random_tensor(uint64_t key, int32_t rows, int32_t cols, ow_dtype dtype) {
    ow_tensor tensor = {NULL, (int64_t)ow_row_bytes(dtype, cols), rows, cols, dtype};
    float *values = ow_arena_alloc(&arena, (size_t)cols, sizeof *values);
    tensor.data = ow_arena_alloc(&arena, (size_t)rows, (size_t)tensor.stride);
    for (int64_t row = 0; row < rows; row++) {
        for (int32_t col = 0; col < cols; col++)
            values[col] = (float)(2 * ow_uniform(ow_mix(key, (uint64_t)(row * cols + col))) - 1);
        ow_row_from_f32(dtype, values, cols, ow_row(&tensor, row));
    }
    return tensor;
}

// The product keeps widened weights on the stack, where padding that it failed to clear is then NaN.
static __attribute__((noinline)) void poison_stack(void) {
    volatile uint32_t words[32 << 10];
    for (size_t i = 0; i < OW_COUNT(words); i++)
        words[i] = UINT32_MAX;
}

// On some of its rows, into a Y of its own.
static const float *run_rows(const ow_executor *executor, ow_op op, int32_t first, int32_t count) {
    static const int by_row[] = {OW_LINEAR_X, OW_LINEAR_U, OW_LINEAR_RESIDUAL};
    for (size_t i = 0; i < OW_COUNT(by_row); i++)
        op.operand[by_row[i]] = subtensor_rows(op.operand[by_row[i]], first, count);
    op.operand[OW_LINEAR_Y] = random_tensor(0, count, op.total_rows, OW_F32);
    const size_t bytes = executor->workspace_bytes(executor, &op, &(ow_pack_bounds){0}) + 1;
    void *workspace = memset(ow_pages_alloc(bytes), 0xff, bytes);
    poison_stack();
    executor->run(executor, &op, workspace);
    ow_pages_free(workspace, bytes);
    return op.operand[OW_LINEAR_Y].data;
}

static void check(const ow_executor *executor, const ow_op *op, const float *expected) {
    const int64_t cols = op->total_rows;
    const float *all = run_rows(executor, *op, 0, ROWS);
    for (int64_t i = 0; i < ROWS * cols; i++)
        assert_true(fabsf(all[i] - expected[i]) < 1e-4F);
    for (int32_t count = 1; count <= 8; count++)
        assert_memory_equal(run_rows(executor, *op, 9, count), all + 9 * cols, (size_t)(count * cols) * sizeof *all);
}

// The same values, rounded to bf16.
static ow_tensor rounded(const ow_tensor *tensor) {
    ow_tensor result = random_tensor(0, tensor->rows, tensor->cols, OW_BF16);
    float *values = ow_arena_alloc(&arena, (size_t)tensor->cols, sizeof *values);
    for (int64_t row = 0; row < tensor->rows; row++) {
        ow_row_to_f32(tensor->dtype, ow_row(tensor, row), tensor->cols, 0, tensor->cols, values);
        ow_row_from_f32(OW_BF16, values, tensor->cols, ow_row(&result, row));
    }
    return result;
}

static void a_row_is_right_and_has_the_same_bits_in_any_company(void **state) {
    (void)state;
    static const int32_t ragged_depths[] = {17, 33, 1031};
    ow_executor *reference, *executor;
    assert_ok(ow_ref_executor_open(&reference, &test_error));
    for (size_t isa = 0; ow_cpu_isa_at(isa); isa++) {
        assert_ok(ow_cpu_executor_open(ow_cpu_isa_at(isa), 2, &executor, &test_error));
        for (int i = 0; i < OW_DTYPE_COUNT + 3 * (int)OW_COUNT(ragged_depths); i++, ow_arena_free(&arena)) {
            const int ragged = i - OW_DTYPE_COUNT; // for the three dtypes that have no blocks
            const ow_dtype dtype = (ow_dtype)(ragged < 0 ? i : ragged % 3);
            const int32_t cols = ragged < 0 ? 12 : 67, depth = ragged < 0 ? 1280 : ragged_depths[ragged / 3];
            ow_op op = {OW_OP_LINEAR, .total_rows = cols, .attributes = {0.5F, .decodes = true},
                        .operand = {{0},
                                    random_tensor(1, ROWS, depth, i % 2 ? OW_BF16 : OW_F32),
                                    random_tensor(2, cols, depth, dtype),
                                    random_tensor(3, ROWS, RANK, OW_F32),
                                    random_tensor(4, cols, RANK, OW_F32),
                                    random_tensor(5, 1, cols, OW_BF16),
                                    random_tensor(6, ROWS, cols, OW_F32)}};
            check(executor, &op, run_rows(reference, op, 0, ROWS));
            ow_op exact = op;
            if (strcmp(ow_cpu_isa_at(isa), "avx512-bf16") == 0) { // the others keep f32
                exact.operand[OW_LINEAR_X] = rounded(&op.operand[OW_LINEAR_X]);
                exact.operand[OW_LINEAR_W] = rounded(&op.operand[OW_LINEAR_W]);
            }
            op.attributes.precision = OW_PRECISION_BF16;
            check(executor, &op, run_rows(reference, exact, 0, ROWS));
        }
        executor->close(executor);
    }
    reference->close(reference);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_row_is_right_and_has_the_same_bits_in_any_company)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
