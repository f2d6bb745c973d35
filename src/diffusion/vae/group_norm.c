#include "diffusion/vae/group_norm.h"

#include <math.h>

enum { SUM_PARTS = 64 }; // the sums are cut into so many, whatever the threads and wherever the image lies

static const double epsilon = 1e-6;

typedef struct {
    ow_vae_image image;
    int64_t end_line; // of those that are in memory
    int64_t channels; // the first so many of the image's
    double *sums;     // [SUM_PARTS,2,channels]: of values, and of their squares
} summing;

size_t ow_vae_group_sums_bytes(int32_t channels) {
    return (size_t)channels * 2 * SUM_PARTS * sizeof(double);
}

static void sum_part(void *context, int64_t part, int worker) {
    (void)worker;
    const summing *s = context;
    const int64_t channels = s->channels, pixels = (int64_t)s->image.width * s->image.height;
    double *sums = s->sums + part * 2 * channels, *squares = sums + channels;
    const int64_t at_hand = (int64_t)s->image.first_line * s->image.width;
    const int64_t end = OW_MIN(pixels * (part + 1) / SUM_PARTS, s->end_line * s->image.width);
    for (int64_t pixel = OW_MAX(pixels * part / SUM_PARTS, at_hand); pixel < end; pixel++) {
        const float *values = s->image.values + (pixel - at_hand) * s->image.channels;
        for (int64_t c = 0; c < channels; c++) {
            sums[c] += values[c];
            squares[c] += (double)values[c] * values[c];
        }
    }
}

ow_status ow_vae_fold_group_norm(const ow_vae_runner *runner, ow_vae_image image, int32_t channels, double *sums,
                                 const ow_vae_weights *weights, ow_error *error) {
    const int32_t lines = image.file ? OW_VAE_STRIP_LINES : image.height;
    memset(sums, 0, ow_vae_group_sums_bytes(channels));
    for (int32_t first = 0; first < image.height; first += lines) {
        const int32_t end = OW_MIN(first + lines, image.height);
        OW_TRY(ow_vae_load_lines(&image, first, end, error));
        ow_pool_run(runner->pool, SUM_PARTS, sum_part, &(summing){image, end, channels, sums});
    }
    const int64_t size = channels / runner->network->norm_groups;
    const double count = (double)size * image.width * image.height;
    for (int64_t first = 0; first < channels; first += size) {
        double sum = 0, squares = 0;
        for (int64_t part = 0; part < SUM_PARTS; part++) {
            for (int64_t c = first; c < first + size; c++) {
                sum += sums[2 * part * channels + c];
                squares += sums[(2 * part + 1) * channels + c];
            }
        }
        const double mean = sum / count, variance = fmax(squares / count - mean * mean, 0);
        for (int64_t c = first; c < first + size; c++) {
            const double scale = weights->norm_weight[c] / sqrt(variance + epsilon);
            weights->norm_weight[c] = (float)scale;
            weights->norm_bias[c] = (float)(weights->norm_bias[c] - mean * scale);
        }
    }
    return OW_OK;
}
