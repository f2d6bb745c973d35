// The autoencoders on the GPU, against the CPU.
#include "support/test.h"

#include "base/numbers.h"
#include "diffusion/vae/vae.h"

enum { WIDTH = 8, HEIGHT = 72, COUNT = 3 * WIDTH * HEIGHT }; // its smallest level has two strips

typedef struct {
    float rows[COUNT], pixels[COUNT];
} result;

static result round_trip(const char *folder, const char *device, const uint64_t *cap) {
    static const ow_callbacks silent = {sizeof silent};
    ow_vae_options options = {folder, .threads = 1, .cap = cap, .scratch = test_path("scratch"), .report = &silent};
    result r = {{0}};
    ow_vae *vae;
    for (size_t i = 0; i < COUNT; i++)
        r.pixels[i] = (float)(2 * ow_uniform(ow_mix(1, i)) - 1);
    assert_ok(ow_device_open(device, 1, &silent, &options.device, &test_error));
    assert_ok(ow_vae_open(&options, &vae, &test_error));
    assert_int_equal(ow_vae_decode_cost(vae, WIDTH, HEIGHT).card > 0, ow_has_own_memory(options.device));
    assert_ok(ow_vae_encode(vae, r.pixels, WIDTH, HEIGHT, r.rows, &test_error));
    assert_ok(ow_vae_decode(vae, r.rows, WIDTH, HEIGHT, r.pixels, &test_error));
    ow_vae_close(vae);
    options.device->close(options.device);
    return r;
}

// The other kind of norm, Qwen-Image's, is in test_cuda_training.c's goldens.
static void the_gpu_gives_the_cpus_image_with_its_own_images_in_scratch(void **state) {
    (void)state;
    static const char folder[] = SOURCE_FOLDER "/tests/pipelines/flux2_klein/model/vae";
    const result cpu = round_trip(folder, "cpu", NULL), gpu = round_trip(folder, "cuda", &(uint64_t){1});
    for (size_t i = 0; i < COUNT; i++) {
        assert_within(gpu.rows[i], cpu.rows[i], 1e-4);
        assert_within(gpu.pixels[i], cpu.pixels[i], 1e-4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_gpu_gives_the_cpus_image_with_its_own_images_in_scratch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
