// From one image's files to its numbers, and to the key that stands for them.
#pragma once

#include "data/images/list.h"
#include "format/image.h"

static inline size_t ow_bucket_area(ow_bucket bucket) {
    return (size_t)bucket.width * (size_t)bucket.height;
}

// Decodes nothing. The facts' memory includes the file.
ow_status ow_examine_image(const char *path, ow_image_facts *facts, ow_error *error);
// Decodes the image and its mask, once its buckets are chosen. `rgb` and `mask` are NULL, or as for
// ow_image_entry_read.
ow_status ow_read_pixels(const ow_listed_image *item, ow_bucket bucket, bool applies_profile, float *rgb, float *mask,
                         char *key, ow_error *error);
