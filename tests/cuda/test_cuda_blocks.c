// Matrices in GGUF's blocks on the CUDA device.
#include "support/test.h"

#include "device/cuda.h"
#include "support/block_cases.h"
#include "support/op_device.h"

static void operations_read_every_block_type(void **state) {
    (void)state;
    ow_device *device;
    op_subject subject;
    assert_ok(ow_cuda_device_open(0, &device, &test_error));
    assert_ok(op_subject_open_device(device, &subject, &test_error));
    check_block_cases(&subject, 1);
    op_subject_close_device(&subject);
    device->close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(operations_read_every_block_type)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
