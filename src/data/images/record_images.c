#include "data/images/record_images.h"

#include "base/base64.h"
#include "base/numbers.h"
#include "base/slice.h"
#include "data/form/values.h"
#include "os/path.h"

#include <string.h>

#define LARGEST_FILE ((size_t)1 << 30)
enum { WHITE = 255 };

// ---- What a record names ----

// The string in a source, or NULL. *is_base64 is set for one without the "data:" of a URL.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the record's JSON
static const json_t *string_in(const json_t *source, bool *is_base64) {
    static const struct {
        const char *key;
        bool is_base64;
    } keys[] = {{"bytes", true}, {"base64", true}, {"data", true}, {"image"}, {"image_url"},
                {"url"},         {"path"},         {"source"},     {"value"}};
    if (json_is_string(source))
        return ow_is_empty(source) ? NULL : source;
    for (size_t i = 0; i < OW_COUNT(keys); i++) {
        const json_t *inner = json_object_get(source, keys[i].key);
        *is_base64 = keys[i].is_base64;
        const json_t *found = inner ? string_in(inner, is_base64) : NULL;
        if (found)
            return found;
    }
    return NULL;
}

bool ow_names_an_image(const json_t *source) {
    bool is_base64;
    return string_in(source, &is_base64) != NULL;
}

typedef struct {
    char *path; // NULL for bytes that were in the record
    char *data;
    size_t size;
} content;

static void free_content(content *self) {
    ow_free(self->path);
    ow_free(self->data);
}

static bool has_scheme(ow_slice text, const char *scheme) {
    return ow_slice_spells(ow_slice_part(text, 0, strlen(scheme)), scheme);
}

static ow_status decode_embedded(ow_slice text, content *image, ow_error *error) {
    if (has_scheme(text, "data:")) {
        const size_t header = ow_slice_find(text, 0, ow_slice_of_string(";base64,"));
        if (header == OW_NOT_FOUND)
            return ow_refuse(error, "its data URL is not in Base64; write it as data:image/png;base64,...");
        text = ow_slice_part(text, header + strlen(";base64,"), SIZE_MAX);
    }
    image->data = ow_alloc(text.length + 1, 1);
    if (!image->data)
        return ow_out_of_memory(error);
    memcpy(image->data, text.data, text.length);
    return ow_decode_base64(image->data, &image->size) ? OW_OK : ow_refuse(error, "its bytes are not valid Base64");
}

// Data that was written on Windows has backslashes.
static ow_status find_file(const char *name, const char *beside, char **path, ow_error *error) {
    const int folder = beside && !ow_path_is_absolute(name) ? (int)(ow_path_name(beside) - beside) : 0;
    for (int attempt = 0; attempt < 4; attempt++) {
        const int start = attempt % 2 ? 0 : folder;
        ow_free(*path);
        *path = ow_format("%.*s%s", start, beside ? beside : "", name);
        if (!*path)
            return ow_out_of_memory(error);
        for (char *at = *path + start; attempt >= 2 && (at = strchr(at, '\\'));)
            *at = '/';
        if (ow_path_exists(*path))
            return OW_OK;
    }
    return ow_refuse(error, "%.300s does not exist%s", name,
                     beside && !ow_path_is_absolute(name) ? ", neither beside the data nor in the working folder" : "");
}

static ow_status load(const json_t *source, const char *beside, uint64_t memory, content *image, ow_error *error) {
    bool is_base64 = false;
    const json_t *string = string_in(source, &is_base64);
    if (!string)
        return ow_refuse(error, "it must be a path or a data URL, or an object with \"path\", \"url\" or \"bytes\"");
    ow_slice text = ow_slice_of_json(string);
    if (is_base64 || has_scheme(text, "data:"))
        return decode_embedded(text, image, error);
    if (has_scheme(text, "file://"))
        text = ow_slice_part(text, strlen("file://"), SIZE_MAX);
    else if (strstr(text.data, "://"))
        return ow_refuse(error, "%.200s is a web address, and images are not fetched; download it, and give its path",
                         text.data);
    if (ow_starts_with(text.data, "iVBORw0KGgo") || ow_starts_with(text.data, "/9j/")) // a PNG or a JPEG
        return decode_embedded(text, image, error);
    const ow_slice trimmed = ow_slice_trim(text); // a table that is typed has spaces after its commas
    OW_SCOPED(ow_free_at) char *name = ow_format("%.*s", (int)trimmed.length, trimmed.data);
    if (!name)
        return ow_out_of_memory(error);
    OW_TRY(find_file(name, beside, &image->path, error));
    const uint64_t size = ow_path_size(image->path);
    if (memory > 0 && size > memory / 4)
        return ow_refuse(error, "%.300s has %s, which is over a quarter of the memory; raise --memory, or shrink it",
                         image->path, ow_size_label(size).text);
    return ow_read_whole_file(image->path, LARGEST_FILE, &image->data, &image->size, error);
}

// ---- The list ----

static void hash_bytes(const void *data, size_t size, char *key) {
    ow_sha256 hash = ow_sha256_start();
    ow_sha256_add(&hash, data, size);
    ow_sha256_hex(&hash, key);
}

static ow_status keep_bytes(ow_record_images *images, const content *image, ow_record_image *item, ow_error *error) {
    if (!images->embedded) {
        OW_SCOPED(ow_free_at) char *folder = NULL;
        OW_TRY(ow_scratch_folder(images->scratch, &folder, error));
        OW_TRY(ow_file_scratch(folder, &images->embedded, error));
    }
    item->offset = ow_file_size(images->embedded);
    return ow_file_append(images->embedded, image->data, image->size, error);
}

static ow_status add_new(ow_record_images *images, const content *image, ow_record_image item, ow_error *error) {
    const ow_record_image *last = images->count > 0 ? &images->items[images->count - 1] : NULL;
    ow_image_spelling spelling;
    ow_status status = ow_image_examine(image->data, image->size, &item.facts, error);
    OW_TRY(image->path ? ow_in_context(status, error, "%s: ", image->path) : status);
    OW_TRY(images->spell(images->context, item.facts.width, item.facts.height, &spelling, NULL, error));
    item.first_id = last ? last->first_id + last->tokens : OW_FIRST_IMAGE_ID;
    item.tokens = spelling.tokens;
    images->token_id = spelling.token_id;
    if (item.tokens > INT32_MAX - item.first_id)
        return ow_refuse(error, "the images have too many tokens for one run; lower --max-pixels, or split the data");
    if (image->path)
        item.path = ow_arena_format(&images->strings, "%s", image->path);
    else
        OW_TRY(keep_bytes(images, image, &item, error));
    if (!item.origin || (image->path && !item.path) || !OW_GROW(images->items, images->capacity, images->count + 1) ||
        json_object_set_new_nocheck(images->numbers, item.key, json_integer((json_int_t)images->count)) != 0)
        return ow_out_of_memory(error);
    images->items[images->count++] = item;
    return OW_OK;
}

ow_status ow_record_images_add(ow_record_images *images, const json_t *source, ow_image_origin origin, int32_t *index,
                               ow_error *error) {
    OW_SCOPED(free_content) content image = {0};
    OW_TRY(load(source, origin.file, images->memory, &image, error));
    ow_record_image item = {.bytes = image.size};
    hash_bytes(image.data, image.size, item.key);
    images->fingerprint = ow_hash(images->fingerprint, item.key, OW_SHA256_DIGITS);
    images->numbers = images->numbers ? images->numbers : json_object();
    const json_t *known = json_object_get(images->numbers, item.key);
    *index = known ? (int32_t)json_integer_value(known) : (int32_t)images->count;
    if (known)
        return OW_OK;
    item.origin =
        origin.file ? ow_arena_format(&images->strings, "%s:%lld", origin.file, (long long)origin.line) : "--image";
    return add_new(images, &image, item, error);
}

ow_record_image *ow_image_of_id(const ow_record_images *images, int32_t id) {
    size_t low = 0;
    for (size_t high = images->count; high - low > 1;) {
        const size_t middle = low + (high - low) / 2;
        if (images->items[middle].first_id <= id)
            low = middle;
        else
            high = middle;
    }
    return &images->items[low];
}

void ow_record_images_use(ow_record_images *images, const int32_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ow_is_image_id(ids[i]))
            ow_image_of_id(images, ids[i])->is_used = true;
}

ow_status ow_record_image_decode(const ow_record_images *images, const ow_record_image *item, ow_image *image,
                                 ow_error *error) {
    OW_SCOPED(free_content) content file = {.size = (size_t)item->bytes};
    char key[sizeof item->key];
    *image = (ow_image){0};
    if (item->path) {
        OW_TRY(ow_read_whole_file(item->path, LARGEST_FILE, &file.data, &file.size, error));
    } else {
        file.data = ow_alloc(file.size, 1);
        OW_TRY(file.data ? ow_file_read(images->embedded, item->offset, file.data, file.size, error)
                         : ow_out_of_memory(error));
    }
    hash_bytes(file.data, file.size, key);
    const char *name = item->path ? item->path : "its image";
    if (strcmp(key, item->key) != 0)
        return ow_fail(error, "%s: %s has changed since it was read; put it back as it was", item->origin, name);
    return ow_in_context(ow_image_decode(file.data, file.size, WHITE, image, error), error, "%s: %s: ", item->origin,
                         name);
}

void ow_record_images_free(ow_record_images *images) {
    ow_free(images->items);
    json_decref(images->numbers);
    ow_file_close(images->embedded);
    ow_arena_free(&images->strings);
}
