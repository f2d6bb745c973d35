// The images in a language model's records and prompts. Each is listed once, however often it is used.
//
// In a record an image's tokens have ids of their own, from OW_FIRST_IMAGE_ID on: each token of each image has another.
// So whatever compares records by their ids, to share a prefix or to find equal ones, tells images apart.
#pragma once

#include "base/memory.h"
#include "base/sha256.h"
#include "format/image.h"
#include "format/json.h"
#include "tensor/pack.h"

// What a model's processor makes of an image, as far as text is concerned.
typedef struct {
    const char *mark; // that the chat template writes for it
    int32_t token_id; // what the tokenizer calls each of its tokens
    int32_t tokens;
    int32_t views, width, height; // that the tower is shown
} ow_image_spelling;

typedef struct {
    const char *origin; // "data.jsonl:7", or the option that first named it
    const char *path;   // NULL for one that was inside the data, and is now in scratch
    uint64_t offset, bytes;
    char key[OW_SHA256_DIGITS + 1]; // of those bytes
    ow_image_facts facts;
    int32_t first_id, tokens;
    bool is_used; // in a record that was kept, or a prompt
} ow_record_image;

// Set the first four fields and `token_id`, and zero the rest. Only one thread may add images, and their order decides
// their ids.
typedef struct ow_record_images {
    // For an upright image of this size: appends to `text`, unless that is NULL, what takes the place of its mark.
    ow_status (*spell)(void *context, int32_t width, int32_t height, ow_image_spelling *spelling, ow_text *text,
                       ow_error *error);
    void *context;
    const char *scratch; // as for ow_scratch_folder
    uint64_t memory;     // the cap on the process, which bounds a file's size; 0 for none

    ow_record_image *items;
    size_t count, capacity;
    int32_t token_id;     // the spelling's; before there is an image, the config's or -1
    uint64_t fingerprint; // of the contents of all that were added since it was last set, repeats too
    json_t *numbers;      // by key
    ow_file *embedded;
    ow_arena strings;
} ow_record_images;

// Where a record or a prompt comes from.
typedef struct {
    const char *file; // relative paths start from its folder, or else from the working one; NULL for only the latter
    int64_t line;     // 0 for a prompt
} ow_image_origin;

// `source` is a path, a data URL, or an object that holds one as data sets and OpenAI do. A web address is refused.
ow_status ow_record_images_add(ow_record_images *images, const json_t *source, ow_image_origin origin, int32_t *index,
                               ow_error *error);
// Whether the object names an image, and is not only a place for one.
bool ow_names_an_image(const json_t *source);
// Notes that the images among these ids are used.
void ow_record_images_use(ow_record_images *images, const int32_t *ids, size_t count);
void ow_record_images_free(ow_record_images *images);

// The image that has this id, which is at least OW_FIRST_IMAGE_ID.
ow_record_image *ow_image_of_id(const ow_record_images *images, int32_t id);
// Fails if its file has changed. It takes `facts.memory` and `bytes`. The caller frees the image's memory.
ow_status ow_record_image_decode(const ow_record_images *images, const ow_record_image *item, ow_image *image,
                                 ow_error *error);
