// The operation table on the CUDA device: on the simulator under ctest, and on a card under `make gpu-check`.
#include "support/test.h"

#include "device/cuda.h"
#include "support/op_device.h"
#include "support/table_tests.h"

int main(int argc, char **argv) {
    ow_device *device;
    op_subject subject;
    assert_ok(ow_cuda_device_open(0, &device, &test_error));
    assert_ok(op_subject_open_device(device, &subject, &test_error));
    print_message("card: %s\n", device->detail);
    const int failed = run_table_tests(argc, argv, &subject, 1);
    op_subject_close_device(&subject);
    device->close(device);
    return failed;
}
