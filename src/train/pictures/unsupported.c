// Refuses pictures in a build that has no reader for them. A reader's own definitions take the place of these.
#include "data/pictures.h"
#include "format/image.h"
#include "model/single_file.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))
#define REFUSE return ow_refuse(error, "this build cannot read or write pictures")

WEAK ow_status ow_pictures_open(const ow_pictures_options *o, const ow_callbacks *r, ow_pictures **p, ow_error *error) { REFUSE; }
WEAK void ow_pictures_close(ow_pictures *pictures) {}
WEAK int32_t ow_pictures_count(const ow_pictures *pictures) { return 0; }
WEAK const ow_picture *ow_picture_at(const ow_pictures *pictures, int32_t index) { return NULL; }
WEAK ow_status ow_picture_read(const ow_pictures *pictures, int32_t index, float *rgb, float *mask, ow_error *error) { REFUSE; }
WEAK uint64_t ow_picture_read_memory(const ow_pictures *pictures) { return 0; }
WEAK uint64_t ow_picture_least_memory(const ow_pictures *pictures) { return 0; }
WEAK ow_status ow_image_encode_png(const float *rgb, int32_t w, int32_t h, ow_text *bytes, ow_error *error) { REFUSE; }
WEAK ow_status ow_image_encode_jpeg(const float *rgb, int32_t w, int32_t h, int q, ow_text *bytes, ow_error *error) { REFUSE; }
WEAK ow_status ow_open_single_file(ow_model *model, const char *path, ow_error *error) { REFUSE; }
