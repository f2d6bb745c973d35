// Folders of images with captions, each image fitted to a bucket of its own aspect. Every image is decoded once
// when they are opened, so that a broken one is found before training. No pixels are kept.
#pragma once

#include "base/report.h"
#include "base/sha256.h"

typedef struct ow_image_set ow_image_set;

enum { OW_MOST_CONTROL_IMAGES = 4, OW_MOST_RESOLUTIONS = 8 };

typedef struct {
    const char *const *items;
    size_t count;
} ow_path_list;

typedef enum {
    OW_TRAINING_IMAGES,
    OW_HELD_OUT_IMAGES, // where folders are named by split, the validation split, or else the test split
    OW_CLASS_IMAGES,    // for regularisation
    OW_CONTROL_IMAGES,  // each path is one file, which has no caption and no mask
} ow_image_use;

typedef struct {
    ow_path_list paths; // each a folder, a metadata file (JSONL or CSV) or one image
    ow_image_use use;
    const char *caption;    // for images that have none, or NULL
    bool has_trigger;       // which is caption enough
    bool captions_by_line;  // so several lines are nothing to remark on
    const double *repeats;  // for each path, in place of what its folders' names say; or NULL
    ow_path_list controls;  // folders of control images: all for the one path, or else one for each
    ow_path_list elsewhere; // what other options read, and is left out where it lies within a path
    // A bucket has about the square of one as its area. They end with a 0, or with the array.
    int32_t resolutions[OW_MOST_RESOLUTIONS];
    int32_t side;    // a bucket's sides are multiples of it
    uint64_t memory; // the cap on the process; 0 for none
    int threads;
    // The caller will refuse a cap below ow_image_minimum_memory, naming what the whole run needs. Under such a cap the
    // images are only measured: they have no keys, and cannot be read.
    bool caller_refuses_cap;
    const char *encoding; // of caption and metadata files; NULL for UTF-8
    // As in release 0.1.0, for its runs: folders' names say nothing, colour profiles are not applied, and images that
    // are not JPEG, PNG or WebP are left out.
    bool by_first_rules;
    bool for_language_model; // which has no --caption, and whose metadata may hold more than captions
} ow_image_set_options;

typedef struct {
    int32_t width, height;
} ow_bucket;

typedef struct {
    const char *path;
    const char *caption;                    // UTF-8; may be empty
    ow_bucket buckets[OW_MOST_RESOLUTIONS]; // in pixels, for each resolution
    bool has_mask;
    int32_t repeats;                      // in an epoch
    int32_t first_control, control_count; // its control images, which ow_image_set_at has beyond the count
    // Differs whenever ow_image_entry_read would give other numbers for a bucket: it covers the content of the image's
    // and the mask's files, the first bucket, and the version of the preprocessing. It does not cover the caption or
    // any name.
    char key[OW_SHA256_DIGITS + 1];
} ow_image_entry;

// Warns about what it leaves out or changes. Data that is broken, or holds no image, is refused.
ow_status ow_image_set_open(const ow_image_set_options *options, const ow_callbacks *report, ow_image_set **images,
                            ow_error *error);
void ow_image_set_close(ow_image_set *images);

// At least 1. Images are numbered by path, and within one by name, or by line where there is metadata.
int32_t ow_image_set_count(const ow_image_set *images);
// It lasts until they are closed.
const ow_image_entry *ow_image_set_at(const ow_image_set *images, int32_t index);

// At one of its buckets. `rgb` is [height, width, 3], in [-1, 1]. `mask` is NULL or [height, width], in [0, 1]: each
// pixel's weight in the loss, and all 1 without a mask. Fails if a file has changed since they were opened. Threads may
// read side by side.
ow_status ow_image_entry_read(const ow_image_set *images, int32_t index, ow_bucket bucket, float *rgb, float *mask,
                              ow_error *error);
// The most that one read allocates, beside `rgb` and `mask`. All of it is freed when the read returns.
uint64_t ow_image_entry_memory(const ow_image_set *images);
// The minimum memory in which they are opened, and read one at a time.
uint64_t ow_image_minimum_memory(const ow_image_set *images);
