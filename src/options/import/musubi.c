// musubi-tuner's data set file. Its keys are as toml.c gives them: "general.resolution", "datasets.1.image_directory".
#include "options/import/importer.h"

#include "base/decimal.h"

#include <math.h>
#include <string.h>

enum { MOST_SETS = 64 };

typedef struct {
    const char *path, *control, *path_key, *control_key, *repeats_key, *resolution_key, *batch_key;
    double repeats, resolution, batch;
} data_set;

// The data set's own key, or else the one under [general].
static const char *key_for(ow_importer *im, int number, const char *name) {
    const char *own = ow_import_text(im, "datasets.%d.%s", number, name),
               *general = ow_import_text(im, "general.%s", name);
    ow_take(im, general);
    return json_object_get(im->keys, own) ? own : general;
}

static bool has_data_set(ow_importer *im, int number) {
    const char *prefix = ow_import_text(im, "datasets.%d.*", number), *key;
    json_t *value;
    json_object_foreach(im->keys, key, value) {
        if (ow_matches(prefix, key))
            return true;
    }
    return false;
}

// The side of a square with that area.
static double resolution_of(ow_importer *im, const char *key) {
    const json_t *sides = json_object_get(im->keys, key);
    if (!json_is_array(sides))
        return ow_take_number(im, key, round(sqrt(960 * 544)));
    ow_take(im, key);
    const double area = ow_number_in_text(json_string_value(json_array_get(sides, 0))) *
                        ow_number_in_text(json_string_value(json_array_get(sides, 1)));
    if (json_array_size(sides) == 2 && area > 0)
        return round(sqrt(area));
    ow_cannot(im, key, "resolution", "it must be a number, or [width, height]");
    return 512;
}

static data_set read_data_set(ow_importer *im, int number) {
    data_set set = {.path_key = key_for(im, number, "image_directory"),
                    .control_key = key_for(im, number, "control_directory"),
                    .repeats_key = key_for(im, number, "num_repeats"),
                    .resolution_key = key_for(im, number, "resolution"),
                    .batch_key = key_for(im, number, "batch_size")};
    set.path = ow_take_text(im, set.path_key);
    set.control = ow_take_text(im, set.control_key);
    set.repeats = ow_take_number(im, set.repeats_key, 1);
    set.resolution = resolution_of(im, set.resolution_key);
    set.batch = ow_take_number(im, set.batch_key, 1);
    const char *buckets = key_for(im, number, "enable_bucket");
    if (ow_take_switch(im, buckets))
        ow_has_no_effect(im, buckets);
    else
        ow_differs(im, buckets, "", "each image keeps its aspect, in a bucket of that area");
    if (set.path)
        ow_mind_subfolders(im, set.path_key, set.path);
    return set;
}

static bool are_one_folder(const data_set *a, const data_set *b) {
    return strcmp(a->path, b->path) == 0 && a->repeats == b->repeats &&
           (a->control && b->control ? strcmp(a->control, b->control) == 0 : a->control == b->control);
}

// A folder is listed once for each resolution that it is to have.
static void give_data_sets(ow_importer *im, const data_set *sets, int count) {
    OW_SCOPED(ow_text_free) ow_text repeats = {0}, resolutions = {0};
    int folders = 0, sizes = 0;
    for (const data_set *set = sets; set < sets + count; set++) {
        bool is_new_folder = true, is_new_size = true;
        for (const data_set *earlier = sets; earlier < set; earlier++) {
            is_new_folder &= !are_one_folder(earlier, set);
            is_new_size &= earlier->resolution != set->resolution;
        }
        if (is_new_size)
            ow_text_addf(&resolutions, "%s%s", sizes++ ? "," : "", ow_decimal(set->resolution, 15).text);
        if (set->batch != sets->batch)
            ow_differs(im, set->batch_key, "batch-size", "a run has one batch size, which is the first data set's");
        if (!set->control != !sets->control)
            ow_cannot(im, set->path_key, "data", "either every data set has control images, or none");
        if (!is_new_folder || ow_option_given(im->given, "data"))
            continue;
        ow_give(im, set->path_key, "data", set->path);
        ow_text_addf(&repeats, "%s%s", folders++ ? "," : "", ow_decimal(set->repeats, 15).text);
        if (set->control)
            ow_give(im, set->control_key, "control", set->control);
    }
    if (folders > 0 && !repeats.failed)
        ow_give(im, sets->repeats_key, "repeats", repeats.data);
    if (folders > 0 && folders * sizes != count)
        ow_differs(im, sets->resolution_key, "resolution", "every folder is trained at each of the resolutions, once");
    if (!resolutions.failed)
        ow_give(im, sets->resolution_key, "resolution", resolutions.data);
    ow_give_number(im, sets->batch_key, "batch-size", sets->batch);
}

static void import_key(ow_importer *im, const char *key, const json_t *value) {
    const char *name = strrchr(key, '.') ? strrchr(key, '.') + 1 : key;
    if (ow_matches("cache_directory", name) || !ow_is_on(value) ||
        (ow_matches("caption_extension", name) && ow_matches(".txt|.caption", json_string_value(value))))
        ow_has_no_effect(im, key);
    else if (ow_matches("caption_extension", name))
        ow_cannot(im, key, "", "captions are read from .txt and .caption files");
    else if (ow_matches("bucket_no_upscale", name))
        ow_differs(im, key, "", "a small image is enlarged to its bucket");
    else if (ow_matches("no_resize_control|control_resolution|qwen_image_edit_*|flux_kontext_*", name))
        ow_differs(im, key, "", "a control image keeps its aspect, at the area of --resolution");
    else if (ow_matches("image_jsonl_file", name))
        ow_cannot(im, key, "data", "write a metadata.jsonl beside the images, with file_name in place of image_path");
    else
        ow_cannot(im, key, "", ow_matches("video_*", name) ? "oneway trains on images alone" : OW_NO_COUNTERPART);
}

void ow_import_musubi(ow_importer *im) {
    data_set sets[MOST_SETS];
    int count = 0;
    for (int number = 1; number <= MOST_SETS; number++) {
        if (!has_data_set(im, number))
            continue;
        sets[count] = read_data_set(im, number);
        count += sets[count].path != NULL;
    }
    if (count > 0)
        give_data_sets(im, sets, count);
    ow_import_each_left(im, import_key);
}
