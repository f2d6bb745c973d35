// Encodes an image and decodes it again, for bench/peer_vae.py.
// PREFIX.pixels is read, and PREFIX.rows and PREFIX.decoded are written: bare f32, as diffusion/vae/vae.h has them.
// It prints what the two halves cost, which is all that it does without a prefix.
#include "diffusion/vae/vae.h"
#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

static ow_status save(const char *prefix, const char *ending, const float *values, size_t bytes, ow_error *error) {
    OW_SCOPED(ow_free_at) char *path = ow_format("%s.%s", prefix, ending);
    return path ? ow_write_whole_file(path, values, bytes, error) : ow_out_of_memory(error);
}

static ow_status round_trip(ow_vae *vae, const char *prefix, int32_t width, int32_t height, ow_error *error) {
    const size_t pixels = (size_t)width * (size_t)height, side = (size_t)ow_vae_row_side(vae);
    const size_t row_bytes = pixels / (side * side) * (size_t)ow_vae_row_channels(vae) * sizeof(float);
    OW_SCOPED(ow_free_at) char *path = ow_format("%s.pixels", prefix), *image = NULL;
    OW_SCOPED(ow_free_at) float *rows = ow_alloc(row_bytes, 1);
    size_t bytes;
    OW_TRY(path && rows ? ow_read_whole_file(path, OW_GIB, &image, &bytes, error) : ow_out_of_memory(error));
    if (bytes != 3 * pixels * sizeof(float))
        return ow_refuse(error, "%s is not %d x %d", path, width, height);
    OW_TRY(ow_vae_encode(vae, (float *)image, width, height, rows, error));
    OW_TRY(save(prefix, "rows", rows, row_bytes, error));
    OW_TRY(ow_vae_decode(vae, rows, width, height, (float *)image, error));
    return save(prefix, "decoded", (float *)image, bytes, error);
}

int main(int count, char **words) {
    if (count < 5 || count > 7) {
        fputs("usage: bench_vae FOLDER THREADS WIDTH HEIGHT [PREFIX [SCRATCH]]\n"
              "With SCRATCH, the images between the layers lie there.\n",
              stderr);
        return OW_REFUSED;
    }
    static const uint64_t no_room = 0;
    const ow_callbacks silent = {sizeof silent};
    const int32_t width = (int32_t)strtol(words[3], NULL, 10), height = (int32_t)strtol(words[4], NULL, 10);
    ow_vae_options options = {words[1], .threads = (int)strtol(words[2], NULL, 10), .cap = count > 6 ? &no_room : NULL,
                              .scratch = count > 6 ? words[6] : NULL, .report = &silent};
    ow_vae *vae = NULL;
    ow_error error;
    ow_status status = ow_device_open(NULL, options.threads, &silent, &options.device, &error);
    if (status == OW_OK)
        status = ow_vae_open(&options, &vae, &error);
    if (status == OW_OK) {
        const ow_vae_cost encode = ow_vae_encode_cost(vae, width, height),
                          decode = ow_vae_decode_cost(vae, width, height);
        printf("{\"encode_bytes\": [%zu, %zu], \"decode_bytes\": [%zu, %zu]}\n", encode.least, encode.most,
               decode.least, decode.most);
    }
    if (status == OW_OK && count > 5)
        status = round_trip(vae, words[5], width, height, &error);
    if (status != OW_OK)
        fprintf(stderr, "%s\n", error.message);
    ow_vae_close(vae);
    if (options.device)
        options.device->close(options.device);
    return (int)status;
}
