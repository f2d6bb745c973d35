#include "data/images/list.h"

#include "base/numbers.h"
#include "data/images/caption.h"
#include "data/images/controls.h"
#include "data/images/folder_names.h"
#include "data/images/metadata.h"
#include "data/reader/inputs.h"
#include "data/reader/reader.h"
#include "format/image.h"
#include "os/path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MASK_ENDING "-masklabel.png"

// Each list ends with NULL.
static const char *const image_endings[] = {".jpg", ".jpeg", ".jfif", ".png", ".webp", NULL};
static const char *const phone_endings[] = {".heic", ".heif", ".hif", ".avif", NULL};
static const char *const caption_endings[] = {".txt", ".TXT", ".caption", NULL};
static const char *const label_endings[] = {MASK_ENDING, "-condlabel.png", NULL}; // OneTrainer's
static const char *const foreign_endings[] = {
    ".gif", ".bmp", ".tif", ".tiff", ".jxl", ".jp2", ".psd", ".svg", ".tga", ".exr", ".dng", ".cr2", ".cr3", ".nef",
    ".arw", ".raf", ".orf", ".rw2",  ".ppm", ".ico", ".pgm", ".qoi", ".dds", ".hdr", ".pef", ".srw", ".nrw", NULL};
static const char *const clutter[] = {"Thumbs.db", "desktop.ini", NULL};
static const char *const metadata_names[] = {"metadata.jsonl", "metadata.csv", NULL};

// The first two end in a refusal.
typedef enum {
    UNCAPTIONED,
    FOREIGN,
    DEFAULTED,
    NAMED_BY_FOLDER,
    TRIGGER_ALONE,
    EMPTY,
    MANY_LINES,
    REPEATED,
    NOT_REPEATED,
    SWITCHED_OFF,
    REGULARISING,
    OTHER_SPLIT,
    ELSEWHERE,
    UNLISTED,
    UNUSED,
    REMARK_COUNT
} remark;

static const struct {
    bool warns;
    const char *text;
} remarks[] = {
    [DEFAULTED] = {false, "images that take --caption, having none of their own"},
    [TRIGGER_ALONE] = {false, "images that take --trigger as their whole caption, having none of their own"},
    [EMPTY] = {true, "images whose caption is empty"},
    [MANY_LINES] = {false,
                    "images whose caption has several lines, which are used together without --caption-variants"},
    [NAMED_BY_FOLDER] = {false, "images that take their folder's name as their caption, having none of their own"},
    [REPEATED] = {false, "folders whose number says how often an epoch has their images, unless --repeats is given"},
    [NOT_REPEATED] = {false, "folders whose number is only a name, as repeats are from 1 to 999 with no leading zero"},
    [SWITCHED_OFF] = {true, "images left out, as their folder's name gives them 0 repeats, unless --repeats is given"},
    [REGULARISING] = {true, "images that are trained on like the others; to regularise with them, name their folder "
                            "with --reg-data"},
    [OTHER_SPLIT] = {true, "images left out, as their folder is named for another split"},
    [ELSEWHERE] = {false, "images left out, as another option reads them"},
    [UNLISTED] = {true, "images left out because the metadata does not list them"},
    [UNUSED] = {true, "files that are not used, being no image, nor the caption or mask of one"},
};

// Files are only ever found among `files`, so no name in the metadata can leave the folder.
typedef struct {
    const ow_image_set_options *options;
    const ow_callbacks *report;
    ow_image_list *list;
    const char *folder, *top; // the second is its own name
    int32_t repeats;          // as an option gives them, or 0
    ow_names files;           // from the folder, sorted
    ow_split split;           // the one that is wanted, if any folder is named for it
    ow_names elsewhere;       // files and folders, from the folder
    ow_names stems;           // of the images, sorted
    bool *used;
    ow_names remarked[REMARK_COUNT];
    const char *metadata; // among them: the one that is being read
    ow_text name;         // to look for
    bool no_memory;
    ow_error *error;
} lister;

static bool ends_in(const char *name, const char *const *endings) {
    const size_t length = strlen(name);
    for (; *endings; endings++)
        if (length >= strlen(*endings) &&
            ow_slice_spells(ow_slice_of_string(name + length - strlen(*endings)), *endings))
            return true;
    return false;
}

bool ow_has_image_ending(const char *name) {
    return ends_in(name, image_endings) || ends_in(name, phone_endings);
}

static bool is_named(const char *path, const char *const *names) {
    while (*names && !ow_slice_spells(ow_slice_of_string(ow_path_name(path)), *names))
        names++;
    return *names != NULL;
}

// The file that has the first `length` bytes of `stem` and then `ending` as its name, or NULL. It counts as used.
static const char *take(lister *l, const char *stem, size_t length, const char *ending) {
    ow_text_truncate(&l->name, 0);
    ow_text_append(&l->name, stem, length);
    ow_text_add(&l->name, ending);
    const char **found = l->name.failed ? NULL : ow_names_find(&l->files, l->name.data);
    if (found)
        l->used[found - l->files.items] = true;
    return found ? *found : NULL;
}

static void remark_on(lister *l, remark kind, const char *name) {
    l->no_memory |= !ow_names_add(&l->remarked[kind], name);
}

static ow_status path_of(lister *l, const char *name, const char **path) {
    *path = ow_arena_format(&l->list->strings, "%s%s%s", l->folder, ow_ends_with(l->folder, "/") ? "" : "/", name);
    return *path ? OW_OK : ow_out_of_memory(l->error);
}

size_t ow_stem_length(const char *name) {
    const char *dot = strrchr(ow_path_name(name), '.');
    return dot ? (size_t)(dot - name) : strlen(name);
}

// "a.png" has its caption in "a.png.txt" or "a.txt". *caption stays if there is neither.
static ow_status find_caption(lister *l, const char *name, const char **caption) {
    const char *file = take(l, name, strlen(name), ".txt"), *path;
    for (const char *const *ending = caption_endings; !file && *ending; ending++)
        file = take(l, name, ow_stem_length(name), *ending);
    if (!file)
        return OW_OK;
    OW_TRY(path_of(l, file, &path));
    return ow_read_caption(path, l->options->encoding, &l->list->strings, caption, l->error);
}

static bool counts_by_names(const lister *l) {
    return l->options->use == OW_TRAINING_IMAGES && l->repeats == 0 && !l->options->by_first_rules;
}

// REMARK_COUNT if the file is for this option, and else why not.
static remark reason_to_leave_out(const lister *l, const char *name) {
    for (size_t i = 0; i < l->elsewhere.count; i++) {
        const char *other = l->elsewhere.items[i];
        if (ow_starts_with(name, other) && strchr("/", name[strlen(other)]))
            return ELSEWHERE;
    }
    if (counts_by_names(l) && ow_is_switched_off(name))
        return SWITCHED_OFF;
    const ow_split own = ow_folder_split(name);
    const bool suits =
        l->split == OW_SPLIT_UNNAMED || own == l->split || (own == OW_SPLIT_UNNAMED && l->split == OW_SPLIT_TRAIN);
    return suits ? REMARK_COUNT : OTHER_SPLIT;
}

static ow_status complete_caption(lister *l, const char *name, ow_slice subject, const char **caption) {
    const ow_image_set_options *options = l->options;
    if (*caption && **caption) {
        if (strchr(*caption, '\n') && !options->captions_by_line)
            remark_on(l, MANY_LINES, name);
    } else if (options->caption) {
        *caption = options->caption;
        remark_on(l, DEFAULTED, name);
    } else if (!*caption && subject.length > 0) {
        remark_on(l, NAMED_BY_FOLDER, name);
        return ow_in_context(ow_clean_caption(subject.data, subject.length, &l->list->strings, caption, l->error),
                             l->error, "the folder of %s: ", name);
    } else if (options->has_trigger) {
        *caption = "";
        remark_on(l, TRIGGER_ALONE, name);
    } else {
        remark_on(l, *caption ? EMPTY : UNCAPTIONED, name);
    }
    return OW_OK;
}

// Once for each folder.
static void remark_on_repeats(lister *l, const char *name, ow_concept concept) {
    const remark kind = concept.repeats > 0 ? REPEATED : NOT_REPEATED;
    const ow_names *named = &l->remarked[kind];
    const ow_slice numbered = ow_numbered_folder(l->top, name);
    char folder[256];
    if (kind == REPEATED)
        snprintf(folder, sizeof folder, "%d_%.*s", concept.repeats, (int)concept.subject.length, concept.subject.data);
    else
        snprintf(folder, sizeof folder, "%.*s", (int)numbered.length, numbered.data);
    if (*folder && (named->count == 0 || strcmp(named->items[named->count - 1], folder) != 0))
        remark_on(l, kind, folder);
}

// `caption` and `mask` are the metadata's, or NULL.
static ow_status add_image(lister *l, const char *name, const char *caption, const char *mask) {
    const bool trains = l->options->use == OW_TRAINING_IMAGES;
    if (reason_to_leave_out(l, name) != REMARK_COUNT) {
        remark_on(l, reason_to_leave_out(l, name), name);
        return OW_OK;
    }
    const ow_concept concept = l->options->by_first_rules ? (ow_concept){0} : ow_concept_of(l->top, name);
    if (!caption)
        OW_TRY(find_caption(l, name, &caption));
    OW_TRY(complete_caption(l, name, concept.subject, &caption));
    if (counts_by_names(l) && concept.repeats != 1)
        remark_on_repeats(l, name, concept);
    if (trains && ow_lies_in_reg_folder(name))
        remark_on(l, REGULARISING, name);
    mask = mask ? mask : take(l, name, ow_stem_length(name), MASK_ENDING);
    const int32_t repeats = l->repeats > 0 ? l->repeats : trains ? OW_MAX(concept.repeats, 1) : 1;
    ow_listed_image item = {{.caption = caption, .has_mask = mask != NULL, .repeats = repeats}};
    OW_TRY(path_of(l, name, &item.image.path));
    if (mask)
        OW_TRY(path_of(l, mask, &item.mask_path));
    if (!OW_GROW(l->list->items, l->list->capacity, l->list->count + 1))
        return ow_out_of_memory(l->error);
    l->list->items[l->list->count++] = item;
    return OW_OK;
}

// ---- Metadata ----

// The file that a row names, relative to the metadata.
static ow_status take_named(lister *l, const char *column, const char *given, const char **name) {
    OW_SCOPED(ow_free_at) char *plain = ow_strdup(given);
    const char *start = plain;
    if (!plain)
        return ow_out_of_memory(l->error);
    for (char *slash = plain; (slash = strchr(slash, '\\'));) // as Windows writes them
        *slash = '/';
    while (ow_starts_with(start, "./"))
        start += 2;
    *name = take(l, l->metadata, (size_t)(ow_path_name(l->metadata) - l->metadata), start);
    if (l->name.failed)
        return ow_out_of_memory(l->error);
    return *name ? OW_OK
                 : ow_refuse(l->error, "\"%s\" is %s, but there is no such file in or below the folder of the metadata",
                             column, given);
}

static ow_status add_row(void *context, const ow_metadata_row *row) {
    lister *l = context;
    const char *name, *mask = NULL;
    if (l->options->for_language_model && row->conversation_column)
        return ow_refuse(
            l->error,
            "\"%s\" is part of a conversation, and a folder gives only captions; name this file in place of its folder",
            row->conversation_column);
    OW_TRY(take_named(l, "file_name", row->image, &name));
    if (row->mask)
        OW_TRY(take_named(l, row->mask_column, row->mask, &mask));
    return add_image(l, name, row->caption, mask);
}

static ow_status add_metadata(lister *l, const char *name) {
    const char *path;
    OW_TRY(path_of(l, name, &path));
    l->metadata = name;
    return ow_read_metadata(path, l->options->encoding, &(ow_metadata_sink){add_row, l, &l->list->strings}, l->report,
                            l->error);
}

// ---- Folders ----

// A file with an image's ending must be one. Any other is judged by its first bytes.
static ow_status is_image(lister *l, const char *name, bool *image) {
    const bool reads_heif = !l->options->by_first_rules;
    *image =
        (ends_in(name, image_endings) && !ends_in(name, label_endings)) || (reads_heif && ends_in(name, phone_endings));
    if (ow_has_image_ending(name) || ends_in(name, caption_endings))
        return OW_OK;
    const char *path;
    OW_SCOPED(ow_file_close_at) ow_file *file = NULL;
    uint8_t start[OW_IMAGE_SIGNATURE_BYTES];
    OW_TRY(path_of(l, name, &path));
    if (ow_path_size(path) < sizeof start) // such as a pipe, or a link that leads nowhere
        return OW_OK;
    OW_TRY(ow_file_open(path, &file, l->error));
    OW_TRY(ow_file_read(file, 0, start, sizeof start, l->error));
    const char *format = ow_image_format(start, sizeof start, image);
    if (*image && !reads_heif)
        *image = strcmp(format, "HEIC") != 0 && strcmp(format, "AVIF") != 0;
    return OW_OK;
}

static bool lies_below(const char *name, const ow_names *metadata) {
    for (size_t i = 0; i < metadata->count; i++)
        if (strncmp(name, metadata->items[i], (size_t)(ow_path_name(metadata->items[i]) - metadata->items[i])) == 0)
            return true;
    return false;
}

static bool lies_beside(const char *name, const ow_names *metadata) {
    const size_t folder = (size_t)(ow_path_name(name) - name);
    for (size_t i = 0; i < metadata->count; i++)
        if (strncmp(name, metadata->items[i], folder) == 0 && !strchr(metadata->items[i] + folder, '/'))
            return true;
    return false;
}

static bool add_stem(ow_names *stems, const char *name, ow_text *stem) {
    ow_text_truncate(stem, 0);
    ow_text_append(stem, name, ow_stem_length(name));
    return !stem->failed && (!stems || ow_names_add(stems, stem->data));
}

// An image in another format stops the run, unless a copy that can be read lies beside it, as beside a camera's raw
// file.
static void remark_on_unused(lister *l, const ow_names *metadata) {
    ow_names_sort(&l->stems);
    for (size_t i = 0; i < l->files.count; i++) {
        const char *name = l->files.items[i];
        if (l->used[i] || reason_to_leave_out(l, name) != REMARK_COUNT)
            continue;
        const bool is_lost = ends_in(name, foreign_endings) && !l->options->by_first_rules &&
                             !lies_below(name, metadata) && add_stem(NULL, name, &l->name) &&
                             !ow_names_find(&l->stems, l->name.data);
        remark_on(l, is_lost ? FOREIGN : UNUSED, name);
    }
}

// A metadata file has the say over its own folder and all below it.
static ow_status add_folder(lister *l) {
    OW_SCOPED(ow_names_free) ow_names metadata = {0};
    for (size_t i = 0; i < l->files.count; i++) {
        const char *name = l->files.items[i];
        l->used[i] |= is_named(name, clutter) || is_named(name, metadata_names);
        if (!is_named(name, metadata_names) || reason_to_leave_out(l, name) == ELSEWHERE)
            continue;
        if (lies_beside(name, &metadata))
            return ow_refuse(l->error, "%s: %s is the second metadata file in its folder; keep one", l->folder, name);
        l->no_memory |= !ow_names_add(&metadata, name);
        OW_TRY(add_metadata(l, name));
    }
    for (size_t i = 0; i < l->files.count; i++) {
        const char *name = l->files.items[i];
        bool image = false;
        if (!l->used[i])
            OW_TRY(is_image(l, name, &image));
        l->used[i] |= image;
        l->no_memory |= image && !add_stem(&l->stems, name, &l->name);
        if (image && lies_below(name, &metadata))
            remark_on(l, UNLISTED, name);
        else if (image)
            OW_TRY(add_image(l, name, NULL, NULL));
    }
    remark_on_unused(l, &metadata);
    return OW_OK;
}

static ow_status find_files(lister *l, bool below) {
    if (below) {
        OW_TRY(ow_folder_tree(l->folder, &l->files, l->error));
    } else {
        char **names;
        size_t count;
        OW_TRY(ow_folder_list(l->folder, &l->files.arena, &names, &count, l->error));
        for (size_t i = 0; i < count; i++)
            l->no_memory |= !ow_names_add(&l->files, names[i]);
    }
    ow_drop_runs(&l->files);
    l->used = ow_alloc(l->files.count, sizeof *l->used);
    return l->used ? OW_OK : ow_out_of_memory(l->error);
}

static ow_split wanted_split(const lister *l) {
    bool present[OW_SPLIT_COUNT] = {0};
    for (size_t i = 0; i < l->files.count; i++)
        if (ow_has_image_ending(l->files.items[i]) && reason_to_leave_out(l, l->files.items[i]) == REMARK_COUNT)
            present[ow_folder_split(l->files.items[i])] = true;
    return ow_wanted_split(present, l->options->use == OW_HELD_OUT_IMAGES);
}

// Learns the folder's own name, and which of the other options' paths lie within it.
static ow_status locate(lister *l) {
    OW_SCOPED(ow_free_at) char *folder = ow_path_absolute(l->folder);
    l->top = folder ? ow_arena_format(&l->list->strings, "%s", ow_path_name(folder)) : NULL;
    if (!l->top)
        return ow_out_of_memory(l->error);
    for (size_t i = 0; i < l->options->elsewhere.count && !l->options->by_first_rules; i++) {
        const char *given = l->options->elsewhere.items[i];
        OW_SCOPED(ow_free_at) char *other = ow_path_absolute(given);
        l->no_memory |= !other && ow_path_exists(given);
        if (other && ow_starts_with(other, folder) && other[strlen(folder)] == '/')
            l->no_memory |= !ow_names_add(&l->elsewhere, other + strlen(folder) + 1);
    }
    return OW_OK;
}

static ow_status add_path(lister *l, const char *path) {
    if (!ow_path_exists(path))
        return ow_refuse(l->error, "%s does not exist; give a folder of images", path);
    const ow_named_format format = ow_format_by_name(path);
    const bool whole = ow_path_is_folder(path), is_metadata = format == OW_NAMED_JSON || format == OW_NAMED_CSV;
    const char *name = ow_path_name(path);
    size_t length = whole ? strlen(path) : (size_t)(name - path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    l->folder = length > 0 ? ow_arena_strndup(&l->list->strings, path, length) : ".";
    if (!l->folder)
        return ow_out_of_memory(l->error);
    OW_TRY(find_files(l, whole || is_metadata));
    OW_TRY(locate(l));
    if (whole && !l->options->by_first_rules)
        l->split = wanted_split(l);
    if (whole)
        return add_folder(l);
    return is_metadata ? add_metadata(l, name) : add_image(l, name, NULL, NULL);
}

static ow_status conclude(const lister *l, const char *path, size_t added) {
    const ow_names *lacking = &l->remarked[UNCAPTIONED], *foreign = &l->remarked[FOREIGN];
    if (l->no_memory || l->name.failed)
        return ow_out_of_memory(l->error);
    for (remark r = DEFAULTED; r < REMARK_COUNT; r++)
        if (l->remarked[r].count > 0)
            (remarks[r].warns ? ow_warn : ow_note)(l->report, "%s: %s (%zu): %s", path, remarks[r].text,
                                                   l->remarked[r].count, ow_names_listed(&l->remarked[r]).text);
    if (foreign->count > 0)
        return ow_refuse(l->error, "%s holds images that are not " OW_IMAGE_FORMATS "; remove or convert %s", path,
                         ow_names_listed(foreign).text);
    if (added == 0)
        return ow_refuse(l->error, "%s holds no " OW_IMAGE_FORMATS " image to train on", path);
    if (lacking->count > 0 && l->options->use == OW_CLASS_IMAGES)
        return ow_refuse(
            l->error,
            "%s: name the folder for the class, as in 1_dog, or write a caption in a .txt file of the same "
            "name, for %s",
            path, ow_names_listed(lacking).text);
    if (lacking->count > 0)
        return ow_refuse(l->error,
                         "%s: %swrite a caption in a .txt file of the same name or under \"text\" in "
                         "the metadata, for %s",
                         path, l->options->for_language_model ? "" : "give --caption, or ",
                         ow_names_listed(lacking).text);
    return OW_OK;
}

ow_status ow_list_one_image(ow_image_list *list, const char *path, ow_error *error) {
    if (!ow_path_exists(path) || ow_path_is_folder(path))
        return ow_refuse(error, "%s is no file; a sample's control is one image", path);
    if (!OW_GROW(list->items, list->capacity, list->count + 1))
        return ow_out_of_memory(error);
    list->items[list->count++] = (ow_listed_image){{path, "", .repeats = 1}};
    return OW_OK;
}

ow_status ow_list_images(size_t index, const ow_image_set_options *options, const ow_callbacks *report,
                         ow_image_list *list, ow_error *error) {
    const char *path = options->paths.items[index];
    const ow_path_list controls = options->paths.count > 1 && options->controls.count > 0
                                      ? (ow_path_list){options->controls.items + index, 1}
                                      : options->controls;
    lister l = {options, report, list, .repeats = options->repeats ? (int32_t)options->repeats[index] : 0,
                .error = error};
    const size_t before = list->count;
    ow_status status = add_path(&l, path);
    if (status == OW_OK)
        status = conclude(&l, path, list->count - before);
    if (status == OW_OK)
        status = ow_list_controls(list, before, l.folder, controls, report, error);
    for (size_t r = 0; r < REMARK_COUNT; r++)
        ow_names_free(&l.remarked[r]);
    ow_names_free(&l.files);
    ow_names_free(&l.elsewhere);
    ow_names_free(&l.stems);
    ow_text_free(&l.name);
    ow_free(l.used);
    return status;
}

void ow_image_list_free(ow_image_list *list) {
    ow_free(list->items);
    ow_free(list->controls);
    ow_arena_free(&list->strings);
    *list = (ow_image_list){0};
}
