#include "data/images/controls.h"

#include "format/json.h"
#include "os/path.h"

#include <string.h>

typedef struct {
    const char *path;
    ow_names files;
    json_t *by_stem, *by_base; // for "a" the places in `files` of a.*, and those of a_0.*, a_1.* and so on
    const char **takers;       // for each file, the image that it belongs to
} control_folder;

static bool enter(json_t *index, const char *key, size_t length, size_t place) {
    json_t *places = json_object_getn(index, key, length);
    if (!places && json_object_setn_new_nocheck(index, key, length, places = json_array()) != 0)
        return false;
    return json_array_append_new(places, json_integer((json_int_t)place)) == 0;
}

static ow_status open_folder(const char *path, control_folder *self, ow_error *error) {
    if (!ow_path_is_folder(path))
        return ow_refuse(error, "%s is no folder; for training, control images lie in a folder, named as their targets",
                         path);
    *self = (control_folder){path, .by_stem = json_object(), .by_base = json_object()};
    OW_TRY(ow_folder_tree(path, &self->files, error));
    self->takers = ow_alloc(self->files.count, sizeof *self->takers);
    bool whole = self->takers && self->by_stem && self->by_base;
    for (size_t i = 0; whole && i < self->files.count; i++) {
        const char *name = self->files.items[i];
        if (!ow_has_image_ending(name))
            continue;
        const size_t stem = ow_stem_length(name);
        size_t base = stem;
        while (base > 0 && name[base - 1] >= '0' && name[base - 1] <= '9')
            base--;
        whole = enter(self->by_stem, name, stem, i);
        if (whole && base > 0 && base < stem && name[base - 1] == '_')
            whole = enter(self->by_base, name, base - 1, i);
    }
    return whole ? OW_OK : ow_out_of_memory(error);
}

static void close_folders(control_folder (*folders)[OW_MOST_CONTROL_IMAGES]) {
    for (control_folder *self = *folders; self < *folders + OW_MOST_CONTROL_IMAGES; self++) {
        ow_names_free(&self->files);
        json_decref(self->by_stem);
        json_decref(self->by_base);
        ow_free(self->takers);
    }
}

static ow_status find(const control_folder *self, const char *name, const json_t **places, ow_error *error) {
    const char *const names[] = {name, ow_path_name(name)};
    for (size_t i = 0; i < 2; i++) {
        *places = json_object_getn(self->by_stem, names[i], ow_stem_length(names[i]));
        if (json_array_size(*places) > 1)
            return ow_refuse(error, "%s has several files that may be the control image of %s; keep one", self->path,
                             name);
        *places = *places ? *places : json_object_getn(self->by_base, names[i], ow_stem_length(names[i]));
        if (*places)
            return OW_OK;
    }
    return ow_refuse(error, "%s has no control image for %s; add one of that name, with any image's ending", self->path,
                     name);
}

static ow_status add_controls(control_folder *self, ow_image_list *list, ow_image_entry *image, const char *name,
                              ow_error *error) {
    const json_t *places;
    OW_TRY(find(self, name, &places, error));
    for (size_t i = 0; i < json_array_size(places); i++) {
        const size_t place = (size_t)json_integer_value(json_array_get(places, i));
        const char *path = ow_arena_format(&list->strings, "%s/%s", self->path, self->files.items[place]),
                   *taker = self->takers[place];
        if (!path || !OW_GROW(list->controls, list->control_capacity, list->control_count + 1))
            return ow_out_of_memory(error);
        if (taker && strcmp(taker, name) != 0)
            return ow_refuse(error, "%s would be the control image of both %s and %s; give each its own", path, taker,
                             name);
        if (ow_path_same(path, image->path))
            return ow_refuse(error, "%s would be its own control image; keep those in a folder of their own", path);
        if (++image->control_count > OW_MOST_CONTROL_IMAGES)
            return ow_refuse(error, "%s has over %d control images", image->path, OW_MOST_CONTROL_IMAGES);
        self->takers[place] = name;
        list->controls[list->control_count++] = path;
    }
    return OW_OK;
}

static ow_status warn_of_unused(const control_folder *self, const ow_callbacks *report, ow_error *error) {
    OW_SCOPED(ow_names_free) ow_names unused = {0};
    for (size_t i = 0; i < self->files.count; i++)
        if (!self->takers[i] && ow_has_image_ending(self->files.items[i]) &&
            !ow_names_add(&unused, self->files.items[i]))
            return ow_out_of_memory(error);
    if (unused.count > 0)
        ow_warn(report, "%s: control images that belong to no image (%zu): %s", self->path, unused.count,
                ow_names_listed(&unused).text);
    return OW_OK;
}

ow_status ow_list_controls(ow_image_list *list, size_t first, const char *folder, ow_path_list controls,
                           const ow_callbacks *report, ow_error *error) {
    OW_SCOPED(close_folders) control_folder folders[OW_MOST_CONTROL_IMAGES] = {0};
    if (controls.count > OW_MOST_CONTROL_IMAGES)
        return ow_refuse(error, "an image may have %d control images, and %zu folders are given",
                         OW_MOST_CONTROL_IMAGES, controls.count);
    for (size_t i = 0; i < controls.count; i++)
        OW_TRY(open_folder(controls.items[i], &folders[i], error));
    for (ow_listed_image *item = list->items + first; item < list->items + list->count; item++) {
        const char *name = item->image.path + strlen(folder) + !ow_ends_with(folder, "/");
        item->image.first_control = (int32_t)list->control_count;
        for (size_t i = 0; i < controls.count; i++)
            OW_TRY(add_controls(&folders[i], list, &item->image, name, error));
    }
    for (size_t i = 0; i < controls.count; i++)
        OW_TRY(warn_of_unused(&folders[i], report, error));
    return OW_OK;
}
