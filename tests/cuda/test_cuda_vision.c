// The families that see, on the CUDA device: on the simulator under ctest, and on a card under `make gpu-check`.
#include "device/device.h"
#include "support/test.h"
#include "support/vision_golden.h"

// Between them: windows, rope over three axes, features at several depths, clamps, and images that see themselves
// whole.
static void f32_runs_match_the_goldens(void **state) {
    (void)state;
    vision_golden_check_training("qwen2_5_vl", true, "device=cuda");
    vision_golden_check_training("gemma3", false, "device=cuda");
    vision_golden_check_decoding("gemma3", false, "device=cuda");
    vision_golden_check_decoding("gemma4_small", false, "device=cuda");
}

static void bf16_runs_come_near_the_goldens(void **state) {
    (void)state;
    ow_device *device;
    assert_ok(ow_device_open("cuda", 1, NULL, &device, &test_error));
    const bool has_bf16 = device->fastest_float == OW_PRECISION_BF16;
    device->close(device);
    if (!has_bf16)
        skip();
    vision_golden_check_training("qwen3_vl_moe", true, "device=cuda precision=bf16");
}

// The simulator is too slow to run these with every test: name them, as "every*".
static void every_family_matches_its_golden(void **state) {
    (void)state;
    for (size_t i = 0; vision_golden_at(i / 2); i++) {
        vision_golden_check_training(vision_golden_at(i / 2), i % 2, "device=cuda");
        vision_golden_check_decoding(vision_golden_at(i / 2), i % 2, "device=cuda");
    }
}

// An argument picks tests by name.
int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f32_runs_match_the_goldens),
        cmocka_unit_test(bf16_runs_come_near_the_goldens),
        cmocka_unit_test(every_family_matches_its_golden),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*_the_goldens");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
