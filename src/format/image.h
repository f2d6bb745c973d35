// JPEG, PNG, WebP, HEIC and AVIF files as upright 8-bit sRGB, and float RGB as the first two.
#pragma once

#include "base/text.h"

#define OW_IMAGE_FORMATS "JPEG, PNG, WebP, HEIC or AVIF"

enum { OW_IMAGE_MOST_PIXELS = 1 << 28, OW_IMAGE_LONGEST_SIDE = 65500 };

// What a file's headers say.
typedef struct {
    int32_t width, height; // upright
    int orientation;       // as in EXIF, from 1 to 8
    bool animated;         // only one frame is decoded
    uint64_t memory;       // the most that decoding takes, with the pixels and without the file
} ow_image_facts;

// The upright image's pixel (x, y) is the three bytes at origin + x * right + y * down.
typedef struct {
    int32_t width, height;
    const uint8_t *origin;
    ptrdiff_t right, down;
    uint8_t *memory; // for ow_free
    bool converted;  // from the file's own colours, which were not sRGB
} ow_image;

// The name of the format that a file's first bytes show, or NULL. *readable is whether it is decoded.
enum { OW_IMAGE_SIGNATURE_BYTES = 32 };
const char *ow_image_format(const void *start, size_t size, bool *readable);

// Both go by the content, and refuse any other format by its name. Their messages do not name the file.
ow_status ow_image_examine(const void *file, size_t size, ow_image_facts *facts, ow_error *error);
// Transparent pixels are laid over the grey level `background`. A colour profile is applied, and PNG's gamma is not. A
// file that is cut short is refused.
ow_status ow_image_decode(const void *file, size_t size, uint8_t background, ow_image *image, ow_error *error);
// The same without the colour profile, as for a mask, whose numbers are weights.
ow_status ow_image_decode_as_stored(const void *file, size_t size, uint8_t background, ow_image *image,
                                    ow_error *error);

// Cuts out the largest centred part that has the aspect of width x height, and brings it to that size with a Lanczos
// filter. `rgb` is [height, width, 3].
ow_status ow_image_fit(const ow_image *image, int32_t width, int32_t height, uint8_t *rgb, ow_error *error);
// By Pillow's numbers, which processors' settings use.
typedef enum { OW_LANCZOS = 1, OW_BILINEAR, OW_BICUBIC } ow_image_filter;
// The same for the whole image, whatever its aspect.
ow_status ow_image_resize(const ow_image *image, int32_t width, int32_t height, ow_image_filter kernel, uint8_t *rgb,
                          ow_error *error);
// The most that ow_image_fit takes, beside the image and `rgb`.
uint64_t ow_image_fit_memory(int32_t image_width, int32_t image_height, int32_t width, int32_t height);

// These append a file to `bytes`. `rgb` is [height, width, 3] in [-1, 1], and is clamped and rounded as diffusers does.
ow_status ow_image_encode_png(const float *rgb, int32_t width, int32_t height, ow_text *bytes, ow_error *error);
// `quality` is from 1 to 100.
ow_status ow_image_encode_jpeg(const float *rgb, int32_t width, int32_t height, int quality, ow_text *bytes,
                               ow_error *error);
