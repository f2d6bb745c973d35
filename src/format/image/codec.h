// What each format's reader gives to image.c.
#pragma once

#include "format/image.h"

#define OW_DAMAGED_IMAGE "the %s file is damaged or cut short (%s); replace it or remove it"

// As the file has it, before it is turned upright.
typedef struct {
    uint32_t width, height;
    int channels;    // 3, or 4 with an alpha that is not premultiplied
    int orientation; // 0 unless the file names one
    bool animated;
    uint64_t work_bytes; // the most that the library takes
    bool grey;           // all three colours are the same
    bool inks;           // the 4 channels are CMYK, inverted as Adobe's programs began to store them
    ow_text profile;     // ICC's, or empty; the caller frees it, and checks `failed`
    float primaries[8];  // without that: x and y of red, green, blue and white; or zeros for sRGB's
} ow_stored_image;

static inline bool ow_has_own_colours(const ow_stored_image *stored) {
    return stored->profile.length > 0 || stored->primaries[0] > 0;
}

// Describes the file. With `pixels`, which is zeroed and [height, width, channels], it also decodes it.
typedef ow_status ow_image_reader(const uint8_t *file, size_t size, ow_stored_image *stored, uint8_t *pixels,
                                  ow_error *error);
ow_image_reader ow_read_jpeg, ow_read_png, ow_read_webp, ow_read_heif;

// In place. *converted is false if the pixels stay as they are. Inks become the first three of their four channels.
ow_status ow_convert_to_srgb(const ow_stored_image *stored, uint8_t *pixels, bool *converted, ow_error *error);

// From 1 to 8, or 0 if the block names none or is damaged. It may start with "Exif\0\0".
int ow_exif_orientation(const uint8_t *exif, size_t size);
uint32_t ow_read_unsigned(const uint8_t *bytes, int count, bool big_endian);

// From [-1, 1]. NaN gives 0.
void ow_floats_to_bytes(const float *values, size_t count, uint8_t *bytes);
