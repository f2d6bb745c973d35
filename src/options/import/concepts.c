// OneTrainer's concepts: its folders of images, in the config or in a file that the config names.
#include "options/import/importer.h"

#include "base/decimal.h"
#include "os/file.h"
#include "os/path.h"

#include <math.h>
#include <string.h>

typedef struct {
    ow_importer *im;
    const char *key; // of the config, that they came from
    int count, flipped, shuffled;
    double orders, kept_tags;
    ow_text repeats;
} concepts;

static const char *text_in(const json_t *object, const char *key, const char *absent) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : absent;
}

static void check_augmentations(const concepts *self, const char *path, json_t *switches) {
    const char *name;
    json_t *value;
    json_object_foreach(switches, name, value) {
        if (!ow_is_on(value) || !ow_matches("enable_*|tag_dropout_enable|caps_randomize_enable", name) ||
            ow_matches("enable_random_flip|enable_tag_shuffling", name))
            continue;
        if (strcmp(name, "enable_crop_jitter") == 0)
            ow_differs(self->im, self->key, "", "images are cropped at the centre, without enable_crop_jitter");
        else
            ow_cannot(self->im, self->key, "",
                      ow_import_text(self->im, "%s has %s, which has no counterpart", path, name));
    }
}

static void add_standard(concepts *self, const json_t *concept, const char *path) {
    ow_importer *im = self->im;
    json_t *image = json_object_get(concept, "image"), *text = json_object_get(concept, "text");
    double repeats = ow_number_in_text(text_in(concept, "balancing", "1"));
    if (strcmp(text_in(concept, "balancing_strategy", "REPEATS"), "REPEATS") != 0 || repeats != floor(repeats) ||
        repeats < 1) {
        ow_cannot(im, self->key, "repeats",
                  ow_import_text(im, "%s must be balanced by a whole number of repeats", path));
        repeats = 1;
    }
    if (ow_number_in_text(text_in(concept, "loss_weight", "1")) != 1)
        ow_cannot(im, self->key, "", ow_import_text(im, "%s has a loss_weight, which only --reg-data can have", path));
    if (strcmp(text_in(text, "prompt_source", "sample"), "sample") != 0)
        ow_cannot(im, self->key, "caption", ow_import_text(im, "%s must have a caption file for each image", path));
    if (!ow_is_on(json_object_get(concept, "include_subdirectories")))
        ow_mind_subfolders(im, self->key, path);
    check_augmentations(self, path, image);
    check_augmentations(self, path, text);
    ow_give(im, self->key, "data", path);
    ow_text_addf(&self->repeats, "%s%s", self->count++ ? "," : "", ow_decimal(repeats, 15).text);
    self->flipped += ow_is_on(json_object_get(image, "enable_random_flip"));
    if (!ow_is_on(json_object_get(text, "enable_tag_shuffling")))
        return;
    if (strcmp(text_in(text, "tag_delimiter", ","), ",") != 0)
        ow_cannot(im, self->key, "", ow_import_text(im, "the tags of %s must lie between commas", path));
    self->shuffled++;
    self->orders = fmax(self->orders, ow_number_in_text(text_in(concept, "text_variations", "1")));
    self->kept_tags = fmax(self->kept_tags, ow_number_in_text(text_in(text, "keep_tags_count", "1")));
}

// What holds for a concept there holds for the whole run here.
static bool holds_for_all(const concepts *self, int count, const char *option) {
    if (count > 0 && count < self->count)
        ow_cannot(self->im, self->key, option,
                  ow_import_text(self->im, "only some concepts ask for --%s, which holds for all or none", option));
    return count > 0 && count == self->count;
}

static void import_list(ow_importer *im, const char *key, const json_t *list) {
    concepts self = {im, key, .orders = 2};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *concept = json_array_get(list, i);
        const char *path = text_in(concept, "path", ""), *type = text_in(concept, "type", "STANDARD");
        if (strcmp(text_in(concept, "enabled", "true"), "true") != 0)
            continue;
        if (strcmp(type, "STANDARD") == 0)
            add_standard(&self, concept, path);
        else if (strcmp(type, "VALIDATION") != 0)
            ow_cannot(im, key, "reg-data",
                      ow_import_text(im, "%s is for prior prediction; --reg-data comes nearest", path));
        else if (ow_take_switch(im, "validation"))
            ow_give(im, key, "eval-data", path);
    }
    if (self.count > 0 && !self.repeats.failed)
        ow_give(im, key, "repeats", self.repeats.data);
    if (holds_for_all(&self, self.flipped, "flip"))
        ow_give(im, key, "flip", NULL);
    if (holds_for_all(&self, self.shuffled, "shuffle-tags")) {
        ow_give_number(im, key, "shuffle-tags", self.orders);
        ow_give_number(im, key, "keep-tags", self.kept_tags);
    }
    ow_text_free(&self.repeats);
}

// The file is a list, and the reader takes a mapping.
static json_t *read_file(const char *path) {
    OW_SCOPED(ow_free_at) char *list = NULL, *whole = NULL;
    size_t size;
    ow_error ignored;
    if (ow_path_size(path) == 0 || ow_read_whole_file(path, OW_LARGEST_IMPORT, &list, &size, &ignored) != OW_OK)
        return NULL;
    whole = ow_format("{\"concepts\": %s}", list);
    return whole ? ow_yaml_tree(whole, strlen(whole), NULL) : NULL;
}

void ow_import_concepts(ow_importer *im) {
    ow_give(im, "", "caption-variants", NULL);
    if (ow_option_given(im->given, "data"))
        return;
    if (json_is_array(json_object_get(im->keys, "concepts"))) {
        import_list(im, "concepts", ow_take(im, "concepts"));
        return;
    }
    const char *named = ow_take_text(im, "concept_file_name"),
               *path = named ? named : "training_concepts/concepts.json";
    json_auto_t *file = read_file(path);
    if (json_is_array(json_object_get(file, "concepts")))
        import_list(im, "concept_file_name", json_object_get(file, "concepts"));
    else
        ow_differs(im, "concept_file_name", "",
                   ow_import_text(im, "%s is no list of concepts; start in OneTrainer's folder, or give --data", path));
}
