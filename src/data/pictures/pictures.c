// Opening takes two passes. The first reads headers, to learn each picture's bucket and the memory that it takes. The
// second decodes and hashes them, on as many threads as that leaves room for.
#include "data/pictures/list.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/path.h"
#include "base/thread.h"
#include "format/image.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

// Raise it with any change to the numbers that a file gives, so that what was cached under the old keys is not used.
enum { PREPROCESSING_VERSION = 1 };
enum { WHITE = 255, BLACK = 0, CHECKS_AT_ONCE = 32 };

#define PROGRAM_BYTES (12 * OW_MIB)
#define NOTABLE_CROP 0.1
#define MASK_ASPECT_TOLERANCE 0.02

struct ow_pictures {
    ow_picture_list list;
    uint64_t read_memory, least_memory;
};

typedef struct {
    uint8_t *data;
    size_t size;
} content;

// The caller frees the data, whatever this returns.
static ow_status load(const char *path, content *loaded, ow_error *error) {
    ow_file *file;
    *loaded = (content){0};
    OW_TRY(ow_file_open(path, &file, error));
    loaded->size = (size_t)ow_file_size(file);
    loaded->data = ow_alloc(loaded->size, 1);
    const ow_status status =
        loaded->data ? ow_file_read(file, 0, loaded->data, loaded->size, error) : ow_out_of_memory(error);
    ow_file_close(file);
    return status;
}

static ow_status naming(const char *path, ow_status status, ow_error *error) {
    if (status != OW_OK)
        ow_error_prefix(error, "%s: ", path);
    return status;
}

// ---- Headers ----

// In units of `side`, each short side up to the square's has one bucket, whose long side brings the area closest to
// the square's. A picture takes the bucket nearest to its aspect, so one that has a bucket's size keeps it.
static void choose_bucket(const ow_pictures_options *options, const ow_image_facts *facts, ow_picture *picture) {
    const int64_t square = OW_MAX((options->resolution + (int64_t)options->side / 2) / options->side, 1);
    const double aspect = (double)OW_MAX(facts->width, facts->height) / OW_MIN(facts->width, facts->height);
    double least = INFINITY;
    for (int64_t low = square; low >= 1; low--) {
        const int64_t high = (square * square + low / 2) / low;
        const double ratio = (double)high / (double)low / aspect, misfit = fmax(ratio, 1 / ratio);
        if (misfit >= least || (low < square && high * options->side > OW_IMAGE_LONGEST_SIDE))
            return;
        least = misfit;
        picture->width = (int32_t)(facts->width > facts->height ? high : low) * options->side;
        picture->height = (int32_t)(facts->width > facts->height ? low : high) * options->side;
    }
}

// The share of a picture that is lost in bringing it to this aspect.
static double cropped_share(const ow_image_facts *facts, int32_t width, int32_t height) {
    const double ratio = (double)facts->width * height / ((double)facts->height * width);
    return 1 - fmin(ratio, 1 / ratio);
}

static ow_status refuse_memory(const char *path, uint64_t least, ow_error *error) {
    return ow_refuse(error, "%s: reading it takes --memory %lluM; raise the cap, or shrink the picture", path,
                     (unsigned long long)ow_ceil_div((int64_t)least, (int64_t)OW_MIB));
}

// The facts' memory then includes the file.
static ow_status examine(const char *path, uint64_t cap, ow_image_facts *facts, ow_error *error) {
    if (cap > 0 && PROGRAM_BYTES + ow_path_size(path) > cap)
        return ow_refuse(error, "%s: a file of %s does not fit in --memory; raise the cap, or shrink the picture", path,
                         ow_size_label(ow_path_size(path)).text);
    content file;
    ow_status status = load(path, &file, error);
    if (status == OW_OK)
        status = naming(path, ow_image_examine(file.data, file.size, facts, error), error);
    if (status == OW_OK)
        facts->memory += file.size;
    ow_free(file.data);
    return status;
}

static size_t area_of(const ow_picture *picture) {
    return (size_t)picture->width * (size_t)picture->height;
}

static uint64_t memory_to_read(const ow_image_facts *facts, const ow_picture *picture) {
    return facts->memory + ow_image_fit_memory(facts->width, facts->height, picture->width, picture->height) +
           3 * area_of(picture);
}

typedef struct {
    ow_names enlarged, cropped, animated;
} remarks;

static ow_status measure(const ow_pictures_options *options, ow_listed_picture *item, remarks *seen, ow_error *error) {
    ow_picture *picture = &item->picture;
    ow_image_facts facts, mask;
    OW_TRY(examine(picture->path, options->memory, &facts, error));
    choose_bucket(options, &facts, picture);
    item->read_memory = memory_to_read(&facts, picture);
    const char *name = ow_path_name(picture->path);
    if (((facts.width < picture->width || facts.height < picture->height) && !ow_names_add(&seen->enlarged, name)) ||
        (cropped_share(&facts, picture->width, picture->height) > NOTABLE_CROP &&
         !ow_names_add(&seen->cropped, name)) ||
        (facts.animated && !ow_names_add(&seen->animated, name)))
        return ow_out_of_memory(error);
    if (!item->mask_path)
        return OW_OK;
    OW_TRY(examine(item->mask_path, options->memory, &mask, error));
    if (cropped_share(&mask, facts.width, facts.height) > MASK_ASPECT_TOLERANCE)
        return ow_refuse(error, "%s is %d x %d, but its picture %s is %d x %d when upright; give the mask that shape",
                         item->mask_path, mask.width, mask.height, name, facts.width, facts.height);
    item->read_memory = OW_MAX(item->read_memory, memory_to_read(&mask, picture));
    return OW_OK;
}

static uint64_t held_bytes(const ow_picture_list *list) {
    return PROGRAM_BYTES + list->capacity * sizeof *list->items + list->strings.used;
}

static ow_status measure_all(ow_pictures *self, const ow_pictures_options *options, const ow_callbacks *report,
                             remarks *seen, ow_error *error) {
    const char *largest = NULL;
    for (ow_listed_picture *item = self->list.items; item < self->list.items + self->list.count; item++) {
        OW_TRY(ow_check_stop(report, error));
        OW_TRY(measure(options, item, seen, error));
        const uint64_t least =
            held_bytes(&self->list) + item->read_memory + 4 * sizeof(float) * area_of(&item->picture);
        largest = least > self->least_memory ? item->picture.path : largest;
        self->least_memory = OW_MAX(self->least_memory, least);
        self->read_memory = OW_MAX(self->read_memory, item->read_memory);
    }
    if (options->memory > 0 && self->least_memory > options->memory)
        return refuse_memory(largest, self->least_memory, error);
    if (seen->enlarged.count > 0)
        ow_warn(report, "pictures that are enlarged to --resolution %d, which blurs them (%zu of %zu): %s",
                options->resolution, seen->enlarged.count, self->list.count, ow_names_listed(&seen->enlarged).text);
    if (seen->cropped.count > 0)
        ow_note(report, "pictures that lose over a tenth of their area at the edges, to fit a bucket (%zu): %s",
                seen->cropped.count, ow_names_listed(&seen->cropped).text);
    if (seen->animated.count > 0)
        ow_note(report, "animations, of which only the first frame is used (%zu): %s", seen->animated.count,
                ow_names_listed(&seen->animated).text);
    return OW_OK;
}

// ---- Pixels ----

// Adds the file to the hash, and decodes it. If `rgb` is not NULL, it gets the picture at its bucket's size.
static ow_status decode(const char *path, uint8_t background, const ow_picture *picture, ow_sha256 *hash, uint8_t *rgb,
                        ow_error *error) {
    content file;
    ow_image image = {0};
    ow_status status = load(path, &file, error);
    if (status == OW_OK) {
        char size[32];
        ow_sha256_add(hash, size, (size_t)snprintf(size, sizeof size, " %zu:", file.size));
        ow_sha256_add(hash, file.data, file.size);
        status = naming(path, ow_image_decode(file.data, file.size, background, &image, error), error);
    }
    ow_free(file.data);
    if (status == OW_OK && rgb)
        status = ow_image_fit(&image, picture->width, picture->height, rgb, error);
    ow_free(image.memory);
    return status;
}

static float grey_of(const uint8_t *pixel) {
    return (float)(299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2]) / 255000;
}

// `rgb` and `mask` may be NULL. `bytes` is room for the bucket's pixels.
static ow_status decode_both(const ow_listed_picture *item, uint8_t *bytes, float *rgb, float *mask, char *key,
                             ow_error *error) {
    const ow_picture *picture = &item->picture;
    const size_t area = area_of(picture);
    char title[64];
    ow_sha256 hash = ow_sha256_start();
    ow_sha256_add(&hash, title,
                  (size_t)snprintf(title, sizeof title, "picture %d, %d x %d", PREPROCESSING_VERSION, picture->width,
                                   picture->height));
    OW_TRY(decode(picture->path, WHITE, picture, &hash, rgb ? bytes : NULL, error));
    for (size_t i = 0; rgb && i < 3 * area; i++)
        rgb[i] = (float)bytes[i] / 127.5F - 1;
    if (item->mask_path)
        OW_TRY(decode(item->mask_path, BLACK, picture, &hash, bytes, error));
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
                                "%s: the mask is all black, so nothing of its picture would be trained on; paint "
                                "what counts in white, or remove it",
                                item->mask_path);
}

static ow_status read_item(const ow_listed_picture *item, float *rgb, float *mask, char *key, ow_error *error) {
    uint8_t *bytes = ow_alloc(area_of(&item->picture), 3);
    const ow_status status = bytes ? decode_both(item, bytes, rgb, mask, key, error) : ow_out_of_memory(error);
    ow_free(bytes);
    return status;
}

typedef struct {
    ow_listed_picture *items;
    ow_status statuses[CHECKS_AT_ONCE];
    ow_error errors[CHECKS_AT_ONCE];
} batch;

static void check_one(void *context, int64_t i, int worker) {
    batch *b = context;
    (void)worker;
    b->statuses[i] = read_item(&b->items[i], NULL, NULL, b->items[i].picture.key, &b->errors[i]);
}

static ow_status check_all(ow_picture_list *list, ow_pool *pool, const ow_callbacks *report, ow_error *error) {
    for (size_t done = 0; done < list->count;) {
        batch b = {list->items + done};
        const size_t count = OW_MIN(list->count - done, (size_t)CHECKS_AT_ONCE);
        OW_TRY(ow_check_stop(report, error));
        ow_pool_run(pool, (int64_t)count, check_one, &b);
        for (size_t i = 0; i < count; i++) {
            if (b.statuses[i] != OW_OK) {
                *error = b.errors[i];
                return b.statuses[i];
            }
        }
        done += count;
        ow_progress(report, "checking pictures", done, list->count);
    }
    return OW_OK;
}

// Each thread counts twice, since its heap may keep what it has freed.
static int threads_that_fit(const ow_pictures *self, const ow_pictures_options *options) {
    const uint64_t spare = options->memory ? options->memory - held_bytes(&self->list) : UINT64_MAX;
    const uint64_t wanted = OW_MIN((uint64_t)OW_MAX(options->threads, 1), OW_MIN(self->list.count, CHECKS_AT_ONCE));
    return (int)OW_MAX(OW_MIN(wanted, spare / (2 * self->read_memory + 1)), 1);
}

static ow_status open_all(ow_pictures *self, ow_pictures_options options, const ow_callbacks *report, ow_error *error) {
    if (options.path_count == 0 || options.side < 1 || options.resolution < 1)
        return ow_refuse(error, "give a folder of pictures with --data, and a --resolution above 0");
    if (options.caption)
        OW_TRY(naming(
            "--caption",
            ow_clean_caption(options.caption, strlen(options.caption), &self->list.strings, &options.caption, error),
            error));
    for (size_t i = 0; i < options.path_count; i++)
        OW_TRY(ow_list_pictures(options.paths[i], &options, report, &self->list, error));
    remarks seen = {0};
    ow_pool *pool = NULL;
    ow_status status = measure_all(self, &options, report, &seen, error);
    ow_names_free(&seen.enlarged);
    ow_names_free(&seen.cropped);
    ow_names_free(&seen.animated);
    OW_TRY(status);
    OW_TRY(ow_pool_new(threads_that_fit(self, &options), &pool, error));
    status = check_all(&self->list, pool, report, error);
    ow_pool_free(pool);
    ow_memory_trim();
    return status;
}

ow_status ow_pictures_open(const ow_pictures_options *options, const ow_callbacks *report, ow_pictures **pictures,
                           ow_error *error) {
    *pictures = ow_alloc(1, sizeof **pictures);
    const ow_status status = *pictures ? open_all(*pictures, *options, report, error) : ow_out_of_memory(error);
    if (status != OW_OK) {
        ow_pictures_close(*pictures);
        *pictures = NULL;
    }
    return status;
}

void ow_pictures_close(ow_pictures *pictures) {
    if (pictures)
        ow_picture_list_free(&pictures->list);
    ow_free(pictures);
}

int32_t ow_pictures_count(const ow_pictures *pictures) {
    return (int32_t)pictures->list.count;
}

const ow_picture *ow_picture_at(const ow_pictures *pictures, int32_t index) {
    return &pictures->list.items[index].picture;
}

ow_status ow_picture_read(const ow_pictures *pictures, int32_t index, float *rgb, float *mask, ow_error *error) {
    const ow_listed_picture *item = &pictures->list.items[index];
    char key[sizeof item->picture.key];
    const ow_status status = read_item(item, rgb, mask, key, error);
    ow_memory_trim();
    if (status == OW_OK && strcmp(key, item->picture.key) != 0)
        return ow_fail(error, "%s%s has changed since it was checked; run the command again", item->picture.path,
                       item->mask_path ? " or its mask" : "");
    return status == OW_OK ? OW_OK : OW_FAILED;
}

uint64_t ow_picture_read_memory(const ow_pictures *pictures) {
    return pictures->read_memory;
}

uint64_t ow_picture_least_memory(const ow_pictures *pictures) {
    return pictures->least_memory;
}
