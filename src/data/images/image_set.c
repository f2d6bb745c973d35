// Opening takes two passes. The first reads headers, to learn each image's bucket and the memory that it takes. The
// second decodes and hashes them, on as many threads as that leaves room for.
#include "data/images/image_set.h"

#include "base/numbers.h"
#include "data/images/caption.h"
#include "data/images/pixels.h"
#include "os/pages.h"
#include "os/path.h"
#include "os/thread.h"

#include <math.h>
#include <string.h>

enum { CHECKS_AT_ONCE = 32 };

#define PROGRAM_BYTES (12 * OW_MIB)
// A file up to this size is measured under any cap, since a cap that works cannot be named without that.
#define ALWAYS_MEASURED (32 * OW_MIB)
#define NOTABLE_CROP 0.1
#define MASK_ASPECT_TOLERANCE 0.02

struct ow_image_set {
    ow_image_list list; // the images, and then their control images
    size_t count;       // of the first
    bool applies_profiles;
    uint64_t read_memory, minimum_memory;
};

// ---- Headers ----

// In units of `side`, each short side up to the square's has one bucket, whose long side brings the area closest to
// the square's. An image takes the bucket nearest to its aspect, so one that has a bucket's size keeps it.
static ow_bucket choose_bucket(int32_t resolution, int32_t side, const ow_image_facts *facts) {
    const int64_t square = OW_MAX((resolution + (int64_t)side / 2) / side, 1);
    ow_bucket bucket = {0};
    const double aspect = (double)OW_MAX(facts->width, facts->height) / OW_MIN(facts->width, facts->height);
    double minimum = INFINITY;
    for (int64_t low = square; low >= 1; low--) {
        const int64_t high = (square * square + low / 2) / low;
        const double ratio = (double)high / (double)low / aspect, misfit = fmax(ratio, 1 / ratio);
        if (misfit >= minimum || (low < square && high * side > OW_IMAGE_LONGEST_SIDE))
            break;
        minimum = misfit;
        bucket.width = (int32_t)(facts->width > facts->height ? high : low) * side;
        bucket.height = (int32_t)(facts->width > facts->height ? low : high) * side;
    }
    return bucket;
}

// The share of an image that is lost in bringing it to this aspect.
static double cropped_share(const ow_image_facts *facts, int32_t width, int32_t height) {
    const double ratio = (double)facts->width * height / ((double)facts->height * width);
    return 1 - fmin(ratio, 1 / ratio);
}

static ow_status refuse_memory(const char *path, uint64_t minimum, ow_error *error) {
    return ow_refuse(error, "%s: reading it takes --memory %lluM; raise the cap, or shrink the image", path,
                     (unsigned long long)ow_ceil_div((int64_t)minimum, (int64_t)OW_MIB));
}

static ow_status examine(const char *path, uint64_t cap, ow_image_facts *facts, ow_error *error) {
    if (cap > 0 && PROGRAM_BYTES + ow_path_size(path) > OW_MAX(cap, PROGRAM_BYTES + ALWAYS_MEASURED))
        return ow_refuse(error, "%s: a file of %s does not fit in --memory; raise the cap, or shrink the image", path,
                         ow_size_label(ow_path_size(path)).text);
    return ow_examine_image(path, facts, error);
}

static uint64_t memory_to_read(const ow_image_facts *facts, const ow_image_entry *image) {
    uint64_t most = 0;
    for (const ow_bucket *b = image->buckets; b < image->buckets + OW_MOST_RESOLUTIONS && b->width > 0; b++)
        most = OW_MAX(most,
                      ow_image_fit_memory(facts->width, facts->height, b->width, b->height) + 3 * ow_bucket_area(*b));
    return facts->memory + most;
}

// The place of the highest resolution.
static size_t highest(const ow_image_set_options *options) {
    size_t found = 0;
    for (size_t i = 1; i < OW_MOST_RESOLUTIONS; i++)
        found = options->resolutions[i] > options->resolutions[found] ? i : found;
    return found;
}

typedef struct {
    ow_names enlarged, cropped, animated;
} remarks;

static ow_status measure(const ow_image_set_options *options, ow_listed_image *item, remarks *seen, ow_error *error) {
    ow_image_entry *image = &item->image;
    ow_image_facts facts, mask;
    OW_TRY(examine(image->path, options->memory, &facts, error));
    for (size_t i = 0; i < OW_MOST_RESOLUTIONS && options->resolutions[i] > 0; i++)
        image->buckets[i] = choose_bucket(options->resolutions[i], options->side, &facts);
    const ow_bucket largest = image->buckets[highest(options)];
    item->read_memory = memory_to_read(&facts, image);
    const char *name = ow_path_name(image->path);
    if (((facts.width < largest.width || facts.height < largest.height) && !ow_names_add(&seen->enlarged, name)) ||
        (cropped_share(&facts, largest.width, largest.height) > NOTABLE_CROP && !ow_names_add(&seen->cropped, name)) ||
        (facts.animated && !ow_names_add(&seen->animated, name)))
        return ow_out_of_memory(error);
    if (!item->mask_path)
        return OW_OK;
    OW_TRY(examine(item->mask_path, options->memory, &mask, error));
    if (cropped_share(&mask, facts.width, facts.height) > MASK_ASPECT_TOLERANCE)
        return ow_refuse(error, "%s is %d x %d, but its image %s is %d x %d when upright; give the mask that shape",
                         item->mask_path, mask.width, mask.height, name, facts.width, facts.height);
    item->read_memory = OW_MAX(item->read_memory, memory_to_read(&mask, image));
    return OW_OK;
}

static uint64_t held_bytes(const ow_image_list *list) {
    return PROGRAM_BYTES + list->capacity * sizeof *list->items + list->strings.used;
}

static bool fits(const ow_image_set *self, const ow_image_set_options *options) {
    return options->memory == 0 || self->minimum_memory <= options->memory;
}

static ow_status measure_all(ow_image_set *self, const ow_image_set_options *options, const ow_callbacks *report,
                             remarks *seen, ow_error *error) {
    const char *largest = NULL;
    for (ow_listed_image *item = self->list.items; item < self->list.items + self->list.count; item++) {
        OW_TRY(ow_check_stop(report, error));
        OW_TRY(measure(options, item, seen, error));
        const uint64_t minimum = held_bytes(&self->list) + item->read_memory +
                                 4 * sizeof(float) * ow_bucket_area(item->image.buckets[highest(options)]);
        largest = minimum > self->minimum_memory ? item->image.path : largest;
        self->minimum_memory = OW_MAX(self->minimum_memory, minimum);
        self->read_memory = OW_MAX(self->read_memory, item->read_memory);
    }
    if (!fits(self, options) && !options->caller_refuses_cap)
        return refuse_memory(largest, self->minimum_memory, error);
    if (!fits(self, options))
        ow_warn(report, "%s is too large to decode under this cap; raise the cap, or shrink the image", largest);
    if (seen->enlarged.count > 0)
        ow_warn(report, "images that are enlarged to --resolution %d, which blurs them (%zu of %zu): %s",
                options->resolutions[highest(options)], seen->enlarged.count, self->list.count,
                ow_names_listed(&seen->enlarged).text);
    if (seen->cropped.count > 0)
        ow_note(report, "images that lose over a tenth of their area at the edges, to fit a bucket (%zu): %s",
                seen->cropped.count, ow_names_listed(&seen->cropped).text);
    if (seen->animated.count > 0)
        ow_note(report, "animations, of which only the first frame is used (%zu): %s", seen->animated.count,
                ow_names_listed(&seen->animated).text);
    return OW_OK;
}

// ---- Checking ----

typedef struct {
    ow_listed_image *items;
    bool applies_profiles;
    ow_status statuses[CHECKS_AT_ONCE];
    ow_error errors[CHECKS_AT_ONCE];
} batch;

static void check_one(void *context, int64_t i, int worker) {
    batch *b = context;
    (void)worker;
    ow_listed_image *item = &b->items[i];
    b->statuses[i] =
        ow_read_pixels(item, item->image.buckets[0], b->applies_profiles, NULL, NULL, item->image.key, &b->errors[i]);
}

static ow_status check_all(ow_image_set *self, ow_pool *pool, const ow_callbacks *report, ow_error *error) {
    const ow_image_list *list = &self->list;
    for (size_t done = 0; done < list->count;) {
        batch b = {list->items + done, self->applies_profiles};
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
        ow_progress(report, "checking images", done, list->count);
    }
    return OW_OK;
}

// Each thread counts twice, since its heap may keep what it has freed.
static int threads_that_fit(const ow_image_set *self, const ow_image_set_options *options) {
    const uint64_t spare = options->memory ? options->memory - held_bytes(&self->list) : UINT64_MAX;
    const uint64_t wanted = OW_MIN((uint64_t)OW_MAX(options->threads, 1), OW_MIN(self->list.count, CHECKS_AT_ONCE));
    return (int)OW_MAX(OW_MIN(wanted, spare / (2 * self->read_memory + 1)), 1);
}

static ow_status list_all(ow_image_set *self, const ow_image_set_options *options, const ow_callbacks *report,
                          ow_error *error) {
    ow_image_list *list = &self->list;
    for (size_t i = 0; i < options->paths.count; i++)
        OW_TRY(options->use == OW_CONTROL_IMAGES ? ow_list_one_image(list, options->paths.items[i], error)
                                                 : ow_list_images(i, options, report, list, error));
    self->count = list->count;
    for (size_t i = 0; i < self->count; i++)
        list->items[i].image.first_control += (int32_t)self->count;
    for (size_t i = 0; i < list->control_count; i++)
        OW_TRY(ow_list_one_image(list, list->controls[i], error));
    return OW_OK;
}

static ow_status open_all(ow_image_set *self, ow_image_set_options options, const ow_callbacks *report,
                          ow_error *error) {
    if (options.paths.count == 0 || options.side < 1 || options.resolutions[0] < 1)
        return ow_refuse(error, "give a folder of images with --data, and a --resolution above 0");
    if (options.caption)
        OW_TRY(ow_in_context(
            ow_clean_caption(options.caption, strlen(options.caption), &self->list.strings, &options.caption, error),
            error, "--caption: "));
    self->applies_profiles = !options.by_first_rules;
    OW_TRY(list_all(self, &options, report, error));
    remarks seen = {0};
    ow_pool *pool = NULL;
    ow_status status = measure_all(self, &options, report, &seen, error);
    ow_names_free(&seen.enlarged);
    ow_names_free(&seen.cropped);
    ow_names_free(&seen.animated);
    if (status != OW_OK || !fits(self, &options))
        return status;
    OW_TRY(ow_pool_new(threads_that_fit(self, &options), &pool, error));
    status = check_all(self, pool, report, error);
    ow_pool_free(pool);
    ow_memory_trim();
    return status;
}

ow_status ow_image_set_open(const ow_image_set_options *options, const ow_callbacks *report, ow_image_set **images,
                            ow_error *error) {
    *images = ow_alloc(1, sizeof **images);
    const ow_status status = *images ? open_all(*images, *options, report, error) : ow_out_of_memory(error);
    if (status != OW_OK) {
        ow_image_set_close(*images);
        *images = NULL;
    }
    return status;
}

void ow_image_set_close(ow_image_set *images) {
    if (images)
        ow_image_list_free(&images->list);
    ow_free(images);
}

int32_t ow_image_set_count(const ow_image_set *images) {
    return (int32_t)images->count;
}

const ow_image_entry *ow_image_set_at(const ow_image_set *images, int32_t index) {
    return &images->list.items[index].image;
}

ow_status ow_image_entry_read(const ow_image_set *images, int32_t index, ow_bucket bucket, float *rgb, float *mask,
                              ow_error *error) {
    const ow_listed_image *item = &images->list.items[index];
    char key[sizeof item->image.key];
    const ow_status status = ow_read_pixels(item, bucket, images->applies_profiles, rgb, mask, key, error);
    ow_memory_trim();
    if (status == OW_OK && strcmp(key, item->image.key) != 0)
        return ow_fail(error, "%s%s has changed since it was checked; run the command again", item->image.path,
                       item->mask_path ? " or its mask" : "");
    return status == OW_OK ? OW_OK : OW_FAILED;
}

uint64_t ow_image_entry_memory(const ow_image_set *images) {
    return images->read_memory;
}

uint64_t ow_image_minimum_memory(const ow_image_set *images) {
    return images->minimum_memory;
}
