// Cropping and resizing. The filter runs along the rows and then down the columns, in fixed point and with bytes in
// between, which gives Pillow's numbers.
#include "format/image.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <math.h>
#include <string.h>

enum { LOBES = 3, FRACTION_BITS = 22, HALF = 1 << (FRACTION_BITS - 1) };

typedef struct {
    int32_t first, count; // of the inputs
} reach;

// From `inputs` pixels to `outputs`, along one axis.
typedef struct {
    ow_image_filter kernel;
    int32_t inputs, outputs, taps;
    reach *reaches;   // [outputs]
    int32_t *weights; // [outputs, taps]
} filter;

static double lanczos(double x) {
    const double angle = x * 3.14159265358979323846;
    return x == 0 ? 1 : fabs(x) >= LOBES ? 0 : sin(angle) / angle * (sin(angle / LOBES) / (angle / LOBES));
}

// Keys' cubic, with a = -1/2.
static double cubic(double x) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double kernel_at(ow_image_filter kernel, double x) {
    return kernel == OW_LANCZOS ? lanczos(x) : kernel == OW_BICUBIC ? cubic(fabs(x)) : fmax(1 - fabs(x), 0);
}

static int radius_of(ow_image_filter kernel) {
    return kernel == OW_LANCZOS ? LOBES : kernel == OW_BICUBIC ? 2 : 1;
}

static filter plan_filter(ow_image_filter kernel, int32_t inputs, int32_t outputs) {
    const int64_t reached = ow_ceil_div((int64_t)radius_of(kernel) * OW_MAX(inputs, outputs), outputs);
    return (filter){kernel, inputs, outputs, 2 * (int32_t)reached + 1};
}

static uint64_t filter_bytes(filter f) {
    return (uint64_t)f.outputs * (sizeof(reach) + (size_t)f.taps * sizeof(int32_t));
}

// In shrinking, the kernel widens by the scale, so that every input counts.
static bool make_weights(filter *f) {
    f->reaches = ow_alloc((size_t)f->outputs, sizeof *f->reaches);
    f->weights = ow_alloc((size_t)f->outputs, (size_t)f->taps * sizeof *f->weights);
    if (!f->reaches || !f->weights)
        return false;
    const double scale = (double)f->inputs / f->outputs, width = fmax(scale, 1);
    for (int32_t i = 0; i < f->outputs; i++) {
        const double centre = (i + 0.5) * scale;
        const int32_t first = (int32_t)fmax(round(centre - radius_of(f->kernel) * width), 0);
        const int32_t count = (int32_t)fmin(round(centre + radius_of(f->kernel) * width), f->inputs) - first;
        double sum = 0;
        for (int32_t k = 0; k < count; k++)
            sum += kernel_at(f->kernel, (first + k - centre + 0.5) / width);
        for (int32_t k = 0; k < count; k++)
            f->weights[(size_t)i * (size_t)f->taps + (size_t)k] =
                (int32_t)round(kernel_at(f->kernel, (first + k - centre + 0.5) / width) / sum * (1 << FRACTION_BITS));
        f->reaches[i] = (reach){first, count};
    }
    return true;
}

static uint8_t to_byte(int32_t sum) {
    return sum < 0 ? 0 : (uint8_t)OW_MIN(sum >> FRACTION_BITS, 255);
}

// Output `i` of the line of pixels that starts at `line`.
static void apply(const filter *f, int32_t i, const uint8_t *line, ptrdiff_t step, uint8_t *pixel) {
    const int32_t *weights = f->weights + (size_t)i * (size_t)f->taps;
    const reach r = f->reaches[i];
    int32_t red = HALF, green = HALF, blue = HALF;
    for (int32_t k = 0; k < r.count; k++) {
        const uint8_t *input = line + (r.first + k) * step;
        red += weights[k] * input[0];
        green += weights[k] * input[1];
        blue += weights[k] * input[2];
    }
    pixel[0] = to_byte(red);
    pixel[1] = to_byte(green);
    pixel[2] = to_byte(blue);
}

// How much of `side` is kept, where `other` is kept whole and the two should be as `wanted` is to `other_wanted`.
static int32_t kept(int64_t side, int64_t other, int64_t wanted, int64_t other_wanted) {
    return (int32_t)OW_MIN(side, OW_MAX((other * wanted + other_wanted / 2) / other_wanted, 1));
}

uint64_t ow_image_fit_memory(int32_t image_width, int32_t image_height, int32_t width, int32_t height) {
    const filter across = plan_filter(OW_LANCZOS, kept(image_width, image_height, width, height), width);
    const filter down = plan_filter(OW_LANCZOS, kept(image_height, image_width, height, width), height);
    return filter_bytes(across) + filter_bytes(down) + (uint64_t)down.inputs * (uint64_t)width * 3;
}

// Of the centred part that has the filters' inputs.
static ow_status resample(const ow_image *image, filter across, filter down, uint8_t *rgb, ow_error *error) {
    const int32_t width = across.outputs, height = down.outputs;
    const uint8_t *corner = image->origin + (image->width - across.inputs) / 2 * image->right +
                            (image->height - down.inputs) / 2 * image->down;
    const ptrdiff_t row_bytes = (ptrdiff_t)width * 3;
    uint8_t *resized_rows = ow_alloc((size_t)down.inputs, (size_t)row_bytes);
    const bool ready = resized_rows && make_weights(&across) && make_weights(&down);
    for (int32_t y = 0; ready && y < down.inputs; y++)
        for (int32_t x = 0; x < width; x++)
            apply(&across, x, corner + y * image->down, image->right, resized_rows + y * row_bytes + x * 3);
    for (int32_t y = 0; ready && y < height; y++)
        for (int32_t x = 0; x < width; x++)
            apply(&down, y, resized_rows + x * 3, row_bytes, rgb + y * row_bytes + x * 3);
    ow_free(resized_rows);
    ow_free(across.reaches);
    ow_free(across.weights);
    ow_free(down.reaches);
    ow_free(down.weights);
    return ready ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_image_fit(const ow_image *image, int32_t width, int32_t height, uint8_t *rgb, ow_error *error) {
    const filter across = plan_filter(OW_LANCZOS, kept(image->width, image->height, width, height), width);
    const filter down = plan_filter(OW_LANCZOS, kept(image->height, image->width, height, width), height);
    return resample(image, across, down, rgb, error);
}

ow_status ow_image_resize(const ow_image *image, int32_t width, int32_t height, ow_image_filter kernel, uint8_t *rgb,
                          ow_error *error) {
    return resample(image, plan_filter(kernel, image->width, width), plan_filter(kernel, image->height, height), rgb,
                    error);
}
