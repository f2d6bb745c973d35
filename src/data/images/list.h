// Which images the data holds, and each one's caption and mask. No image is read.
#pragma once

#include "data/images/image_set.h"
#include "os/folder_tree.h"

typedef struct {
    ow_image_entry image;  // its buckets and key are not set here
    const char *mask_path; // or NULL
    uint64_t read_memory;
} ow_listed_image;

// A zeroed one is empty.
typedef struct {
    ow_listed_image *items;
    size_t count, capacity;
    const char **controls; // the paths of control images, as the images' `first_control` counts them
    size_t control_count, control_capacity;
    ow_arena strings;
} ow_image_list;

bool ow_has_image_ending(const char *name);
// Without the ending.
size_t ow_stem_length(const char *name);
// Adds a file that needs no caption.
ow_status ow_list_one_image(ow_image_list *list, const char *path, ow_error *error);
// Adds those of one of the options' paths, of which there must be some.
ow_status ow_list_images(size_t index, const ow_image_set_options *options, const ow_callbacks *report,
                         ow_image_list *list, ow_error *error);
void ow_image_list_free(ow_image_list *list);
