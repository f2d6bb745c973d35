// A pixel of the smaller image stands for frames x side x side of the larger one, and a channel's values for those lie
// together, in that order. A still image is the last of the frames, and those before it are zeros.
#include "diffusion/vae/shortcut.h"

#include <string.h>

static void average(const ow_vae_step *step, const ow_vae_image *from, int32_t y, int32_t x, float *to) {
    const int32_t side = step->resize == OW_VAE_HALVE ? 2 : 1, area = side * side, volume = step->frames * area;
    const int32_t group = step->inputs * volume / step->outputs;
    memset(to, 0, (size_t)step->outputs * sizeof *to);
    for (int32_t place = 0; place < area; place++) {
        const float *pixel = ow_vae_pixel(from, y * side + place / side, x * side + place % side);
        for (int32_t c = 0; c < step->inputs; c++)
            to[((c + 1) * volume - area + place) / group] += pixel[c] / (float)group;
    }
}

static void repeat(const ow_vae_step *step, const ow_vae_image *from, int32_t y, int32_t x, float *to) {
    const int32_t volume = 4 * step->frames, repeats = step->outputs * volume / step->inputs;
    const int32_t place = y % 2 * 2 + x % 2;
    const float *pixel = ow_vae_pixel(from, y / 2, x / 2);
    for (int32_t c = 0; c < step->outputs; c++)
        to[c] = pixel[((c + 1) * volume - 4 + place) / repeats];
}

void ow_vae_shortcut_line(const ow_vae_step *step, const ow_vae_image *from, int32_t y, int32_t width, float *line) {
    if (step->resize == OW_VAE_SAME && step->frames == 1 && step->inputs == step->outputs) {
        memcpy(line, ow_vae_pixel(from, y, 0), ow_vae_line_bytes(from));
        return;
    }
    for (int32_t x = 0; x < width; x++, line += step->outputs)
        (step->resize == OW_VAE_DOUBLE ? repeat : average)(step, from, y, x, line);
}
