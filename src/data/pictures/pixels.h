// From one picture's files to its numbers, and to the key that stands for them.
#pragma once

#include "data/pictures/list.h"
#include "format/image.h"

static inline size_t ow_picture_area(const ow_picture *picture) {
    return (size_t)picture->width * (size_t)picture->height;
}

// Decodes nothing. The facts' memory includes the file.
ow_status ow_examine_picture(const char *path, ow_image_facts *facts, ow_error *error);
// Decodes the picture and its mask, once its bucket is chosen. `rgb` and `mask` are NULL, or as for ow_picture_read.
ow_status ow_read_pixels(const ow_listed_picture *item, float *rgb, float *mask, char *key, ow_error *error);
