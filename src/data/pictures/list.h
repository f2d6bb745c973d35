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

// ---- picture_caption.c ----

enum { OW_MOST_CAPTION_BYTES = 64 << 10 };

// A copy with LF for line ends, and without the white space around it. Text that is not UTF-8 is refused.
ow_status ow_clean_caption(const char *text, size_t length, ow_arena *arena, const char **caption, ow_error *error);
// The same for a file in any encoding of base/text_source.h. *guessed is whether it was taken for Windows-1252.
ow_status ow_read_caption(const char *path, ow_arena *arena, const char **caption, bool *guessed, ow_error *error);
