// The accuracy that the vector functions claim, and that of the rotary table far into a long record.
#include "support/test.h"

#include "base/numbers.h"
#include "device/cpu/kernels/simd.h"
#include "device/executor.h"

#include <math.h>

static float exp2_of(float x) {
    return vec_exp2(vec_splat(x))[LANES - 1];
}

static float tanh_of(float x) {
    return vec_tanh(vec_splat(x))[LANES - 1];
}

static void exp2_is_within_two_ulp(void **state) {
    (void)state;
    for (uint64_t i = 0; i < 200000; i++) {
        double unit = ow_uniform(ow_mix(1, i));
        float x = (float)(i % 2 ? 253 * unit - 126 : 2 * unit - 1);
        double exact = exp2((double)x), ulp = ldexp(1, ilogb(exact) - 23);
        if (!(fabs(exp2_of(x) - exact) <= 2 * ulp))
            fail_msg("2^%.9g is %.9g, not %.9g", x, exp2_of(x), exact);
    }
}

static void exp2_has_exact_ends(void **state) {
    (void)state;
    for (int power = -126; power <= 127; power++)
        assert_true(exp2_of((float)power) == ldexpf(1, power));
    assert_true(exp2_of(-126.6F) == 0 && exp2_of(-1e30F) == 0 && exp2_of(-INFINITY) == 0);
    assert_true(exp2_of(128) == 0x1p127F && exp2_of(INFINITY) == 0x1p127F);
    assert_true(isnan(exp2_of(NAN)));
}

static void tanh_keeps_its_relative_accuracy_near_zero(void **state) {
    (void)state;
    for (uint64_t i = 0; i < 200000; i++) {
        float x = (float)((i % 2 ? -1 : 1) * exp2(20 * ow_uniform(ow_mix(2, i)) - 13));
        double exact = tanh((double)x);
        if (!(fabs(tanh_of(x) - exact) <= 4e-7 * fabs(exact)))
            fail_msg("tanh %.9g is %.9g, not %.9g", x, tanh_of(x), exact);
    }
    assert_true(tanh_of(0) == 0 && tanh_of(INFINITY) == 1 && tanh_of(-INFINITY) == -1 && isnan(tanh_of(NAN)));
}

static void the_rotary_table_is_accurate_at_large_angles(void **state) {
    (void)state;
    enum { ROWS = 200, HALF = 19 };
    int32_t positions[ROWS];
    float frequencies[HALF], table[ROWS][2 * HALF];
    for (int row = 0; row < ROWS; row++)
        positions[row] = row * row * row * 2;
    for (int i = 0; i < HALF; i++)
        frequencies[i] = powf(1e6F, -(float)i / HALF);
    ow_op op = {
        .kind = OW_OP_ROPE_TABLE, .attributes.scale = 1, .pack = &(ow_pack){.rows = ROWS, .positions = positions}};
    op.operand[OW_ROPE_TABLE_TABLE] = (ow_tensor){table, sizeof table[0], ROWS, 2 * HALF, OW_F32};
    op.operand[OW_ROPE_TABLE_FREQUENCIES] = (ow_tensor){frequencies, sizeof frequencies, 1, HALF, OW_F32};
    const char *isa;
    for (size_t index = 0; (isa = ow_cpu_isa_at(index)); index++) {
        ow_executor *executor;
        assert_ok(ow_cpu_executor_open(isa, 1, &executor, &test_error));
        memset(table, 0, sizeof table);
        executor->run(executor, &op, NULL);
        executor->close(executor);
        for (int row = 0; row < ROWS; row++) {
            for (int i = 0; i < HALF; i++) {
                double angle = (float)positions[row] * frequencies[i];
                assert_true(fabs(table[row][i] - cos(angle)) <= 3.1e-8);
                assert_true(fabs(table[row][HALF + i] - sin(angle)) <= 3.1e-8);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp2_is_within_two_ulp),
        cmocka_unit_test(exp2_has_exact_ends),
        cmocka_unit_test(tanh_keeps_its_relative_accuracy_near_zero),
        cmocka_unit_test(the_rotary_table_is_accurate_at_large_angles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
