// Which pictures the data holds, and each one's caption and mask. No picture is read.
#pragma once

#include "base/folder_tree.h"
#include "data/pictures/pictures.h"

typedef struct {
    ow_picture picture;    // only its path, caption and has_mask are set here
    const char *mask_path; // or NULL
    uint64_t read_memory;
} ow_listed_picture;

// A zeroed one is empty.
typedef struct {
    ow_listed_picture *items;
    size_t count, capacity;
    ow_arena strings;
} ow_picture_list;

// Adds those of one of the options' paths, of which there must be some.
ow_status ow_list_pictures(const char *path, const ow_pictures_options *options, const ow_callbacks *report,
                           ow_picture_list *list, ow_error *error);
void ow_picture_list_free(ow_picture_list *list);
