// The operation table on the CUDA device: on the simulator under ctest, and on a card under `make gpu-check`.
#include "support/test.h"

#include "device/cuda.h"
#include "support/op_device.h"

static op_subject subject;

static int open_device(void **state) {
    (void)state;
    ow_device *device;
    assert_ok(ow_cuda_device_open(0, &device, &test_error));
    assert_ok(op_subject_open_device(device, &subject, &test_error));
    print_message("card: %s\n", device->detail);
    return 0;
}

static int close_device(void **state) {
    (void)state;
    if (!subject.device)
        return 0;
    op_subject_close_device(&subject);
    subject.device->close(subject.device);
    return 0;
}

static void passes_the_table(void **state) {
    int cases = 0;
    assert_int_equal(op_check_kind(*(const ow_op_kind *)*state, false, &subject, 1, &cases), 0);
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
    return cmocka_run_group_tests(tests, open_device, close_device);
}
