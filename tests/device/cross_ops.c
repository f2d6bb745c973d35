// The operation table as a program that needs no library, for emulators and other people's processors.
//
//     cross_ops [--quick] [--best ISA] [ISA...]
//
// It tests the instruction sets named, or all that the processor runs. --quick leaves out the large cases. --best fails
// unless the processor's best instruction set is that one, which tests the choice made at run time.
#include "support/op_check.h"

#include <stdio.h>

enum { MOST_INSTRUCTION_SETS = 16, EXIT_PASSED = 0, EXIT_FAILED = 1, EXIT_REFUSED = 2 };

typedef struct {
    bool quick;
    const char *best;
    const char *names[MOST_INSTRUCTION_SETS];
    size_t count;
} request;

static bool parse(int argc, char **argv, request *wanted) {
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--quick") == 0)
            wanted->quick = true;
        else if (strcmp(argv[i], "--best") == 0 && i + 1 < argc)
            wanted->best = argv[++i];
        else if (argv[i][0] != '-' && wanted->count < MOST_INSTRUCTION_SETS)
            wanted->names[wanted->count++] = argv[i];
        else
            return false;
    }
    if (wanted->count == 0)
        for (; wanted->count < MOST_INSTRUCTION_SETS && ow_cpu_isa_at(wanted->count); wanted->count++)
            wanted->names[wanted->count] = ow_cpu_isa_at(wanted->count);
    return true;
}

static int run_table(const request *wanted, const op_subject *subjects) {
    int cases = 0, failures = 0;
    for (int kind = 0; kind < OW_OP_COUNT; kind++) {
        int failed = op_check_kind((ow_op_kind)kind, wanted->quick, subjects, wanted->count, &cases);
        printf("%-16s%s\n", ow_op_signature_of((ow_op_kind)kind)->name, failed ? "FAILED" : "ok");
        fflush(stdout);
        failures += failed;
    }
    printf("%d of %d cases passed on", cases - failures, cases);
    for (size_t i = 0; i < wanted->count; i++)
        printf(" %s", wanted->names[i]);
    printf("\n");
    return failures ? EXIT_FAILED : EXIT_PASSED;
}

int main(int argc, char **argv) {
    request wanted = {0};
    if (!parse(argc, argv, &wanted)) {
        fprintf(stderr, "usage: cross_ops [--quick] [--best ISA] [ISA...]\n");
        return EXIT_REFUSED;
    }
    if (wanted.best && strcmp(wanted.best, ow_cpu_isa_at(0)) != 0) {
        fprintf(stderr, "the best instruction set here is %s, not %s\n", ow_cpu_isa_at(0), wanted.best);
        return EXIT_FAILED;
    }
    op_subject subjects[MOST_INSTRUCTION_SETS] = {0};
    ow_error error;
    ow_status status = OW_OK;
    for (size_t i = 0; i < wanted.count && status == OW_OK; i++)
        status = op_subject_open_cpu(wanted.names[i], &subjects[i], &error);
    if (status != OW_OK)
        fprintf(stderr, "%s\n", error.message);
    int result = status == OW_OK ? run_table(&wanted, subjects) : EXIT_REFUSED;
    for (size_t i = 0; i < wanted.count; i++)
        op_subject_close_cpu(&subjects[i]);
    return result;
}
