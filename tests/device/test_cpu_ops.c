// The operation table on every instruction set that this processor runs: a test for each operation.
#include "support/test.h"

#include "support/op_check.h"

enum { MOST_INSTRUCTION_SETS = 16 };

static op_subject subjects[MOST_INSTRUCTION_SETS];
static size_t subject_count;

static int open_subjects(void **state) {
    (void)state;
    for (const char *isa; (isa = ow_cpu_isa_at(subject_count)); subject_count++) {
        assert_true(subject_count < MOST_INSTRUCTION_SETS);
        assert_ok(op_subject_open_cpu(isa, &subjects[subject_count], &test_error));
        print_message("instruction set: %s\n", isa);
    }
    assert_true(subject_count > 0);
    return 0;
}

static int close_subjects(void **state) {
    (void)state;
    for (size_t i = 0; i < subject_count; i++)
        op_subject_close_cpu(&subjects[i]);
    return 0;
}

static void passes_the_table(void **state) {
    int cases = 0;
    assert_int_equal(op_check_kind(*(const ow_op_kind *)*state, false, subjects, subject_count, &cases), 0);
    assert_true(cases > 0);
}

// An argument such as "attention*" picks operations by name.
int main(int argc, char **argv) {
    ow_op_kind kinds[OW_OP_COUNT];
    struct CMUnitTest tests[OW_OP_COUNT];
    for (int i = 0; i < OW_OP_COUNT; i++) {
        kinds[i] = (ow_op_kind)i;
        tests[i] =
            (struct CMUnitTest){ow_op_signature_of(kinds[i])->name, passes_the_table, .initial_state = &kinds[i]};
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_subjects, close_subjects);
}
