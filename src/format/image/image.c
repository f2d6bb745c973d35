// Tells a file's format, and does what all formats share: limits, colours, orientation and alpha.
#include "format/image/codec.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "format/folder.h"

#include <math.h>
#include <string.h>

#define SIGNATURE(text) text, sizeof(text) - 1

enum { PROFILE_WORK_MIB = 4 }; // LittleCMS's tables

typedef struct {
    const char *name;
    size_t at;
    const char *signature;
    size_t length;
    ow_image_reader *read;
} format;

static const format formats[] = {
    {"JPEG", 0, SIGNATURE("\xff\xd8\xff"), ow_read_jpeg},
    {"PNG", 0, SIGNATURE("\x89PNG"), ow_read_png},
    {"WebP", 8, SIGNATURE("WEBPVP8"), ow_read_webp},
    {"AVIF", 4, SIGNATURE("ftypavi"), ow_read_heif},
    {"HEIC", 4, SIGNATURE("ftyphe"), ow_read_heif},
    {"HEIC", 4, SIGNATURE("ftypmif1"), ow_read_heif},
    {"GIF", 0, SIGNATURE("GIF8")},
    {"TIFF or a camera's raw format", 0, SIGNATURE("II*\0")},
    {"TIFF or a camera's raw format", 0, SIGNATURE("MM\0*")},
    {"JPEG XL", 0, SIGNATURE("\xff\x0a")},
    {"JPEG XL", 4, SIGNATURE("JXL ")},
    {"JPEG 2000", 4, SIGNATURE("jP  ")},
    {"PSD", 0, SIGNATURE("8BPS")},
    {"BMP", 0, SIGNATURE("BM")},
};

static bool has_at(const void *file, size_t size, size_t at, const char *signature, size_t length) {
    return size >= at + length && memcmp((const char *)file + at, signature, length) == 0;
}

static const format *format_of(const void *file, size_t size) {
    for (const format *f = formats; f < formats + OW_COUNT(formats); f++)
        if (has_at(file, size, f->at, f->signature, f->length))
            return f;
    return NULL;
}

const char *ow_image_format(const void *start, size_t size, bool *readable) {
    const format *found = format_of(start, size);
    *readable = found && found->read;
    return found ? found->name : NULL;
}

uint32_t ow_read_unsigned(const uint8_t *bytes, int count, bool big_endian) {
    uint32_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[big_endian ? i : count - 1 - i];
    return value;
}

// The block is a TIFF file, whose first directory has entries of a tag, a type, a count and a value.
int ow_exif_orientation(const uint8_t *exif, size_t size) {
    enum { PREFIX = 6, HEADER = 8, ENTRY = 12, ORIENTATION_TAG = 0x112, LONG_TYPE = 4 };
    for (; has_at(exif, size, 0, "Exif\0\0", PREFIX); size -= PREFIX)
        exif += PREFIX;
    const bool big = has_at(exif, size, 0, "MM\0*", 4);
    if (size < HEADER || !(big || has_at(exif, size, 0, "II*\0", 4)))
        return 0;
    uint64_t at = (uint64_t)ow_read_unsigned(exif + 4, 4, big) + 2;
    for (uint32_t left = at <= size ? ow_read_unsigned(exif + at - 2, 2, big) : 0; left > 0 && at + ENTRY <= size;
         left--, at += ENTRY) {
        if (ow_read_unsigned(exif + at, 2, big) != ORIENTATION_TAG)
            continue;
        const int bytes = ow_read_unsigned(exif + at + 2, 2, big) == LONG_TYPE ? 4 : 2;
        const uint32_t value = ow_read_unsigned(exif + at + 8, bytes, big);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}

static void free_stored(ow_stored_image *stored) {
    ow_text_free(&stored->profile);
}

// The caller frees `stored`, whatever this returns.
static ow_status describe(const void *file, size_t size, const format **found, ow_stored_image *stored,
                          ow_error *error) {
    *found = format_of(file, size);
    if (has_at(file, size, 0, SIGNATURE(OW_LFS_POINTER)))
        return ow_refuse(error, "it is " OW_LFS_ADVICE);
    if (!*found)
        return ow_refuse(error, "it is %s; replace it or remove it",
                         size ? "not a " OW_IMAGE_FORMATS " file" : "empty");
    if (!(*found)->read)
        return ow_refuse(error, "it is %s, which oneway does not read; convert it to JPEG, PNG or WebP",
                         (*found)->name);
    OW_TRY((*found)->read(file, size, stored, NULL, error));
    if (stored->profile.failed)
        return ow_out_of_memory(error);
    if (ow_has_own_colours(stored))
        stored->work_bytes += PROFILE_WORK_MIB * OW_MIB + 8 * stored->profile.length;
    if (OW_MAX(stored->width, stored->height) > OW_IMAGE_LONGEST_SIDE ||
        (uint64_t)stored->width * stored->height > OW_IMAGE_MOST_PIXELS)
        return ow_refuse(error, "it has %u x %u pixels, and the limits are %d megapixels and %d a side; shrink it",
                         stored->width, stored->height, OW_IMAGE_MOST_PIXELS / 1000000, OW_IMAGE_LONGEST_SIDE);
    return OW_OK;
}

static size_t pixel_bytes(const ow_stored_image *stored) {
    return (size_t)stored->width * stored->height * (size_t)stored->channels;
}

// Orientations 5 to 8 exchange rows and columns.
static ow_image_facts facts_of(const ow_stored_image *stored) {
    const bool turned = stored->orientation >= 5;
    return (ow_image_facts){(int32_t)(turned ? stored->height : stored->width),
                            (int32_t)(turned ? stored->width : stored->height), OW_MAX(stored->orientation, 1),
                            stored->animated, pixel_bytes(stored) + stored->work_bytes};
}

ow_status ow_image_examine(const void *file, size_t size, ow_image_facts *facts, ow_error *error) {
    const format *found;
    OW_SCOPED(free_stored) ow_stored_image stored = {0};
    OW_TRY(describe(file, size, &found, &stored, error));
    *facts = facts_of(&stored);
    return OW_OK;
}

static void lay_over(uint8_t background, uint8_t *pixels, size_t bytes) {
    for (uint8_t *pixel = pixels; pixel < pixels + bytes; pixel += 4)
        for (int c = 0; c < 3 && pixel[3] != 255; c++)
            pixel[c] = (uint8_t)((pixel[c] * pixel[3] + background * (255 - pixel[3]) + 127) / 255);
}

static ow_image upright(const ow_stored_image *stored, uint8_t *pixels) {
    const ow_image_facts facts = facts_of(stored);
    const int o = facts.orientation;
    const ptrdiff_t pixel = stored->channels, row = pixel * stored->width;
    const ptrdiff_t right = o >= 5 ? row : pixel, down = o >= 5 ? pixel : row;
    const bool leftwards = o == 2 || o == 3 || o == 6 || o == 7, upwards = o == 3 || o == 4 || o == 7 || o == 8;
    const ptrdiff_t first = (leftwards ? right * (facts.width - 1) : 0) + (upwards ? down * (facts.height - 1) : 0);
    return (ow_image){facts.width, facts.height, pixels + first, leftwards ? -right : right, upwards ? -down : down,
                      pixels};
}

// Without a profile, the inks are taken to be ideal ones.
static void finish_inks(bool converted, uint8_t *pixels, size_t bytes) {
    for (uint8_t *pixel = pixels; pixel < pixels + bytes; pixel += 4) {
        for (int c = 0; c < 3 && !converted; c++)
            pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

static ow_status decode(const void *file, size_t size, uint8_t background, bool to_srgb, ow_image *image,
                        ow_error *error) {
    const format *found;
    OW_SCOPED(free_stored) ow_stored_image stored = {0};
    *image = (ow_image){0};
    OW_TRY(describe(file, size, &found, &stored, error));
    free_stored(&stored); // the reader describes it again
    OW_SCOPED(ow_free_at) uint8_t *pixels = ow_alloc(pixel_bytes(&stored), 1);
    OW_TRY(pixels ? found->read(file, size, &stored, pixels, error) : ow_out_of_memory(error));
    if (stored.profile.failed)
        return ow_out_of_memory(error);
    bool converted = false;
    if (to_srgb)
        OW_TRY(ow_convert_to_srgb(&stored, pixels, &converted, error));
    if (stored.inks)
        finish_inks(converted, pixels, pixel_bytes(&stored));
    else if (stored.channels == 4)
        lay_over(background, pixels, pixel_bytes(&stored));
    *image = upright(&stored, pixels);
    image->converted = converted;
    pixels = NULL;
    return OW_OK;
}

ow_status ow_image_decode(const void *file, size_t size, uint8_t background, ow_image *image, ow_error *error) {
    return decode(file, size, background, true, image, error);
}

ow_status ow_image_decode_as_stored(const void *file, size_t size, uint8_t background, ow_image *image,
                                    ow_error *error) {
    return decode(file, size, background, false, image, error);
}

void ow_floats_to_bytes(const float *values, size_t count, uint8_t *bytes) {
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)rintf(fminf(fmaxf(values[i] * 0.5F + 0.5F, 0), 1) * 255);
}
