// The operation table on every instruction set that this processor runs.
#include "support/test.h"

#include "support/table_tests.h"

enum { MOST_INSTRUCTION_SETS = 16 };

int main(int argc, char **argv) {
    op_subject subjects[MOST_INSTRUCTION_SETS];
    size_t count = 0;
    for (const char *isa; (isa = ow_cpu_isa_at(count)); count++) {
        assert_true(count < MOST_INSTRUCTION_SETS);
        assert_ok(op_subject_open_cpu(isa, &subjects[count], &test_error));
        print_message("instruction set: %s\n", isa);
    }
    const int failed = run_table_tests(argc, argv, subjects, count);
    for (size_t i = 0; i < count; i++)
        op_subject_close_cpu(&subjects[i]);
    return failed;
}
