#include "data/images/pixels.h"

#include "os/file.h"

#include <math.h>
#include <stdio.h>

// Raise it with any change to the numbers that a file gives, so that what was cached under the old keys is not used.
enum { PREPROCESSING_VERSION = 1 };
enum { WHITE = 255, BLACK = 0 };

typedef struct {
    uint8_t *data;
    size_t size;
} content;

// The caller frees the data, whatever this returns.
static ow_status load(const char *path, content *loaded, ow_error *error) {
    OW_SCOPED(ow_file_close_at) ow_file *file = NULL;
    *loaded = (content){0};
    OW_TRY(ow_file_open(path, &file, error));
    loaded->size = (size_t)ow_file_size(file);
    loaded->data = ow_alloc(loaded->size, 1);
    return loaded->data ? ow_file_read(file, 0, loaded->data, loaded->size, error) : ow_out_of_memory(error);
}

ow_status ow_examine_image(const char *path, ow_image_facts *facts, ow_error *error) {
    content file;
    ow_status status = load(path, &file, error);
    if (status == OW_OK)
        status = ow_in_context(ow_image_examine(file.data, file.size, facts, error), error, "%s: ", path);
    if (status == OW_OK)
        facts->memory += file.size;
    ow_free(file.data);
    return status;
}

// Adds the file to the hash, and decodes it. If `rgb` is not NULL, it gets the image at the bucket's size.
static ow_status decode(const char *path, uint8_t background, bool applies_profile, ow_bucket bucket, ow_sha256 *hash,
                        uint8_t *rgb, ow_error *error) {
    content file;
    ow_image image = {0};
    ow_status status = load(path, &file, error);
    if (status == OW_OK) {
        char size[32];
        ow_sha256_add(hash, size, (size_t)snprintf(size, sizeof size, " %zu:", file.size));
        ow_sha256_add(hash, file.data, file.size);
        status = (applies_profile ? ow_image_decode : ow_image_decode_as_stored)(file.data, file.size, background,
                                                                                 &image, error);
        status = ow_in_context(status, error, "%s: ", path);
    }
    ow_free(file.data);
    if (image.converted)
        ow_sha256_add(hash, " sRGB", sizeof " sRGB");
    if (status == OW_OK && rgb)
        status = ow_image_fit(&image, bucket.width, bucket.height, rgb, error);
    ow_free(image.memory);
    return status;
}

static float grey_of(const uint8_t *pixel) {
    return (float)(299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2]) / 255000;
}

ow_status ow_read_pixels(const ow_listed_image *item, ow_bucket bucket, bool applies_profile, float *rgb, float *mask,
                         char *key, ow_error *error) {
    const ow_image_entry *image = &item->image;
    const size_t area = ow_bucket_area(bucket);
    OW_SCOPED(ow_free_at) uint8_t *bytes = ow_alloc(area, 3);
    if (!bytes)
        return ow_out_of_memory(error);
    char title[64];
    ow_sha256 hash = ow_sha256_start();
    // Stored checkpoints depend on the key, and so on this very word.
    ow_sha256_add(&hash, title,
                  (size_t)snprintf(title, sizeof title, "picture %d, %d x %d", PREPROCESSING_VERSION,
                                   image->buckets->width, image->buckets->height));
    OW_TRY(decode(image->path, WHITE, applies_profile, bucket, &hash, rgb ? bytes : NULL, error));
    for (size_t i = 0; rgb && i < 3 * area; i++)
        rgb[i] = (float)bytes[i] / 127.5F - 1;
    if (item->mask_path)
        OW_TRY(decode(item->mask_path, BLACK, false, bucket, &hash, bytes, error));
    float most = 0;
    for (size_t i = 0; i < area && (mask || most == 0); i++) {
        const float weight = item->mask_path ? grey_of(bytes + 3 * i) : 1;
        most = fmaxf(most, weight);
        if (mask)
            mask[i] = weight;
    }
    ow_sha256_hex(&hash, key);
    return most > 0 ? OW_OK
                    : ow_refuse(error,
                                "%s: the mask is all black, so nothing of its image would be trained on; paint "
                                "what counts in white, or remove it",
                                item->mask_path);
}
