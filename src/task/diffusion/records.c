// An epoch has each image at each resolution, as often as it repeats, and as many regularisation images again. Images
// are held out before any of that, so that none lies on both sides.
#include "task/diffusion/records.h"

#include "data/images/caption_variants.h"
#include "diffusion/sight.h"

enum { MOST_RECORDS = 1 << 22 };
_Static_assert((int)OW_MOST_CONTROL_IMAGES <= (int)OW_MOST_CONTROLS, "a grid must hold all of an image's controls");

static ow_path_list paths_of(const ow_option_list *list) {
    return (ow_path_list){list->items, list->count};
}

// What is only measured has one resolution, one caption and no mirror image.
static bool is_trained_on(const ow_diffusion_task *self, ow_image_use use) {
    return self->session->options->command != OW_EVAL && (use == OW_TRAINING_IMAGES || use == OW_CLASS_IMAGES);
}

static int32_t resolution_count(const ow_diffusion_task *self, ow_image_use use) {
    return is_trained_on(self, use) ? (int32_t)self->session->options->resolutions.count : 1;
}

// `reading` has what sets this set apart.
static ow_status open_set(ow_diffusion_task *self, ow_image_set_options reading, ow_error *error) {
    const ow_options *options = self->session->options;
    for (int32_t i = 0; i < resolution_count(self, reading.use); i++)
        reading.resolutions[i] = (int32_t)options->resolutions.items[i];
    reading.captions_by_line = options->caption_variants;
    reading.side = self->side;
    reading.memory = self->session->cap;
    reading.threads = self->session->threads;
    reading.caller_refuses_cap = options->command != OW_INSPECT;
    reading.encoding = options->encoding;
    return ow_image_set_open(&reading, self->session->report, &self->sets[reading.use], error);
}

// ---- Images and their captions ----

// `image` has its set, index, resolution and flip.
static ow_status add_image(ow_diffusion_task *self, ow_encoded_image image, ow_error *error) {
    const ow_bucket bucket = ow_bucket_of(&image);
    image.grid = (ow_patch_grid){0, bucket.width / self->side, bucket.height / self->side};
    image.encoded.rows = image.grid.width * image.grid.height;
    image.encoded.cols = self->channels + 1;
    if (!OW_GROW(self->images, self->image_capacity, self->image_count + 1))
        return ow_out_of_memory(error);
    self->images[self->image_count++] = image;
    return OW_OK;
}

// `like` says how each is seen.
static ow_status add_controls(ow_diffusion_task *self, ow_encoded_image like, ow_index_range entries,
                              ow_index_range *added, ow_error *error) {
    *added = (ow_index_range){(int32_t)self->image_count, entries.count};
    for (int32_t i = 0; i < entries.count; i++)
        OW_TRY(add_image(self, (ow_encoded_image){like.set, entries.first + i, like.resolution, like.flipped}, error));
    return OW_OK;
}

static ow_status add_captions(ow_diffusion_task *self, ow_image_use use, bool keeps_marks, const ow_image_entry *entry,
                              ow_index_range *prompts, ow_error *error) {
    const ow_options *options = self->session->options;
    const bool varies = is_trained_on(self, use), is_class = use == OW_CLASS_IMAGES;
    const ow_caption_rules rules = {.trigger = is_class ? "" : options->trigger,
                                    .adds_trigger = !is_class,
                                    .by_line = options->caption_variants,
                                    .orders = (int32_t)options->shuffle_tags,
                                    .kept_tags = (int32_t)options->keep_tags,
                                    .key = ow_mix((uint64_t)options->seed, OW_FOR_SHUFFLE)};
    if (!rules.trigger && !keeps_marks && strstr(entry->caption, OW_TRIGGER_MARK))
        return ow_refuse(error,
                         "the caption of %s has " OW_TRIGGER_MARK "; say what that stands for with --trigger WORD",
                         entry->path);
    OW_SCOPED(ow_names_free) ow_names variants = {0};
    OW_TRY(ow_caption_variants(entry->caption, &rules, &variants, error));
    const char *label = ow_arena_format(&self->arena, "the caption of %s", entry->path);
    if (!label)
        return ow_out_of_memory(error);
    const ow_image_set *set = self->sets[use];
    const ow_index_range controls = {entry->first_control, entry->control_count};
    int32_t empty = OW_EMPTY_PROMPT;
    if (self->pipeline.caption.picture_pixels > 0 && varies && options->caption_dropout > 0)
        OW_TRY(ow_add_prompt_with_controls(self, label, self->prompts[empty].text, set, controls, &empty, error));
    *prompts = (ow_index_range){(int32_t)self->prompt_count, varies ? (int32_t)variants.count : 1};
    for (int32_t i = 0, index; i < prompts->count; i++) {
        OW_TRY(ow_add_prompt_with_controls(self, label, variants.items[i], set, controls, &index, error));
        self->prompts[index].unconditional = empty;
    }
    return OW_OK;
}

static ow_status add_record(ow_diffusion_task *self, ow_image_record record, ow_error *error) {
    if (self->record_count == MOST_RECORDS)
        return ow_refuse(error, "an epoch would have over %d images; give fewer repeats", MOST_RECORDS);
    if (!OW_GROW(self->records, self->record_capacity, self->record_count + 1))
        return ow_out_of_memory(error);
    self->records[self->record_count++] = record;
    return OW_OK;
}

// One record of an image at one resolution: itself and perhaps its mirror image, each with its controls.
static ow_status add_views(ow_diffusion_task *self, ow_image_use use, ow_encoded_image image, ow_error *error) {
    const ow_image_entry *entry = ow_image_set_at(image.set, image.index);
    const int32_t count = self->session->options->flip && is_trained_on(self, use) ? 2 : 1;
    ow_encoded_image views[] = {image, image};
    views[1].flipped = true;
    for (int32_t i = 0; i < count; i++)
        OW_TRY(add_controls(self, views[i], (ow_index_range){entry->first_control, entry->control_count},
                            &views[i].controls, error));
    OW_TRY(add_record(self, (ow_image_record){{(int32_t)self->image_count, count}, use == OW_CLASS_IMAGES}, error));
    for (int32_t i = 0; i < count; i++)
        OW_TRY(add_image(self, views[i], error));
    return OW_OK;
}

// Adds a record for each of its images at the first resolution, then at the second, and so on. *first gets the first
// resolution's.
static ow_status add_set(ow_diffusion_task *self, ow_image_set_options reading, ow_index_range *first,
                         ow_error *error) {
    OW_TRY(open_set(self, reading, error));
    ow_image_set *set = self->sets[reading.use];
    *first = (ow_index_range){(int32_t)self->record_count, ow_image_set_count(set)};
    for (int32_t resolution = 0; resolution < resolution_count(self, reading.use); resolution++) {
        for (int32_t i = 0; i < first->count; i++) {
            ow_encoded_image image = {set, i, resolution};
            if (resolution == 0)
                OW_TRY(add_captions(self, reading.use, reading.by_first_rules, ow_image_set_at(set, i), &image.prompts,
                                    error));
            else
                image.prompts = self->images[self->records[first->first + i].images.first].prompts;
            OW_TRY(add_views(self, reading.use, image, error));
        }
    }
    return OW_OK;
}

// ---- The data set ----

typedef struct {
    int32_t context, patches; // the most that any choice takes
    uint64_t hash;            // of every choice's content
} extent;

static uint64_t hash_image(uint64_t hash, const ow_encoded_image *image) {
    const char *key = ow_image_set_at(image->set, image->index)->key;
    return ow_hash(hash, key, strlen(key));
}

static extent extent_of(const ow_diffusion_task *self, ow_index_range images) {
    extent all = {0};
    for (const ow_encoded_image *image = self->images + images.first; images.count-- > 0; image++) {
        ow_patch_grid grid = ow_with_controls(self, image->grid, image->controls);
        grid.context = self->prompts[self->prompts[image->prompts.first].unconditional].encoded.rows;
        all.hash = hash_image(all.hash, image);
        for (int32_t i = 0; i < image->controls.count; i++)
            all.hash = hash_image(all.hash, &self->images[image->controls.first + i]);
        for (int32_t i = 0; i < image->prompts.count; i++) {
            const ow_encoded_prompt *prompt = &self->prompts[image->prompts.first + i];
            grid.context = OW_MAX(grid.context, prompt->encoded.rows);
            all.hash = ow_hash(all.hash, prompt->ids, (size_t)prompt->count * sizeof *prompt->ids);
        }
        all.context = OW_MAX(all.context, ow_pad_grid(&self->pipeline, grid).context);
        all.patches = OW_MAX(all.patches, ow_grid_patches(grid));
    }
    return all;
}

// In the data set a record has as many rows as it may need. Its first token is its index, and the next hold a hash of
// its content.
static ow_status enter_record(const ow_diffusion_task *self, int32_t index, extent room, ow_dataset *dataset,
                              ow_error *error) {
    const ow_encoded_image *image = &self->images[self->records[index].images.first];
    const ow_record_size size = {room.context + room.patches, room.patches};
    OW_SCOPED(ow_free_at) int32_t *ids = ow_alloc(2 * (size_t)size.length, sizeof *ids);
    if (!ids)
        return ow_out_of_memory(error);
    int32_t *labels = ids + size.length;
    for (int32_t i = 0; i < room.context; i++) {
        ids[i] = i == 0 ? index : (int32_t)(ow_mix(room.hash, (uint64_t)i) >> 33);
        labels[i] = OW_NO_TARGET;
    }
    return ow_dataset_add(dataset, ow_image_set_at(image->set, image->index)->path, ids, labels, size, error);
}

static ow_status make_dataset(const ow_diffusion_task *self, ow_index_range records, ow_dataset **dataset,
                              ow_error *error) {
    OW_TRY(ow_dataset_begin(self->session->options->scratch, dataset, error));
    ow_index_range measured = {0};
    extent room = {0};
    for (int32_t index = records.first; index < records.first + records.count; index++) {
        const ow_index_range images = self->records[index].images;
        if (images.first != measured.first || images.count != measured.count)
            room = extent_of(self, measured = images);
        OW_TRY(enter_record(self, index, room, *dataset, error));
    }
    return ow_dataset_end(*dataset, error);
}

// Each time has a record of its own, and so noise of its own. `trained` are the first resolution's records.
static ow_status repeat_kept_images(ow_diffusion_task *self, ow_dataset *kept, ow_index_range trained,
                                    ow_error *error) {
    const size_t longest = (size_t)ow_dataset_longest(kept);
    OW_SCOPED(ow_free_at) int32_t *ids = ow_alloc(2 * longest, sizeof *ids);
    if (!ids)
        return ow_out_of_memory(error);
    for (int32_t i = 0; i < ow_dataset_count(kept); i++) {
        OW_TRY(ow_dataset_read(kept, i, ids, ids + longest, error));
        const int32_t repeats = ow_image_set_at(self->sets[OW_TRAINING_IMAGES], ids[0] - trained.first)->repeats;
        for (int32_t n = 0; n < resolution_count(self, OW_TRAINING_IMAGES) * repeats; n++)
            OW_TRY(add_record(self, self->records[ids[0] + n / repeats * trained.count], error));
    }
    return OW_OK;
}

// Each of these records stands for any of the class's images at one resolution, so the balance does not depend on how
// many there are. They have no controls, so a resolution's lie together.
static ow_status add_class_records(ow_diffusion_task *self, ow_index_range regularising, int32_t count,
                                   ow_error *error) {
    const int32_t resolutions = resolution_count(self, OW_CLASS_IMAGES);
    for (int32_t n = 0; n < count; n++) {
        ow_image_record record = self->records[regularising.first + n / (count / resolutions) * regularising.count];
        record.images.count *= regularising.count;
        OW_TRY(add_record(self, record, error));
    }
    return OW_OK;
}

static ow_status form_epoch(ow_diffusion_task *self, ow_data *data, ow_index_range trained, ow_index_range regularising,
                            ow_error *error) {
    const int32_t first = (int32_t)self->record_count, images = ow_dataset_count(data->dataset);
    OW_TRY(repeat_kept_images(self, data->dataset, trained, error));
    const int32_t count = (int32_t)self->record_count - first;
    if (count == images && regularising.count == 0)
        return OW_OK;
    if (count > images)
        ow_note(self->session->report, "with their repeats and resolutions, the %d images come %d times in an epoch",
                images, count);
    if (regularising.count > 0) {
        OW_TRY(add_class_records(self, regularising, count, error));
        ow_note(self->session->report, "an epoch also draws %d times from the %d regularisation images", count,
                regularising.count);
    }
    ow_dataset_close(data->dataset);
    return make_dataset(self, (ow_index_range){first, (int32_t)self->record_count - first}, &data->dataset, error);
}

static bool list_other_inputs(const ow_options *options, ow_names *paths) {
    const ow_option_list *const lists[] = {&options->reg_data, &options->controls, &options->eval_controls};
    bool whole = !options->eval_data || ow_names_add(paths, options->eval_data);
    for (size_t i = 0; i < OW_COUNT(lists); i++)
        for (size_t k = 0; k < lists[i]->count; k++)
            whole &= ow_names_add(paths, lists[i]->items[k]);
    return whole;
}

ow_status ow_read_image_data(ow_task *task, ow_error *error) {
    ow_diffusion_task *self = task->state;
    const ow_options *options = task->options;
    OW_SCOPED(ow_names_free) ow_names elsewhere = {0};
    if (!list_other_inputs(options, &elsewhere))
        return ow_out_of_memory(error);
    ow_index_range trained, held_out, regularising = {0};
    ow_image_set_options reading = {.paths = paths_of(&options->data_list),
                                    .use = OW_TRAINING_IMAGES,
                                    .caption = options->caption,
                                    .has_trigger = options->trigger != NULL,
                                    .repeats = options->repeats.items,
                                    .controls = paths_of(&options->controls),
                                    .elsewhere = {elsewhere.items, elsewhere.count},
                                    .by_first_rules = task->data.by_first_rules};
    OW_TRY(add_set(self, reading, &trained, error));
    OW_TRY(make_dataset(self, trained, &task->data.dataset, error));
    if (options->eval_data) {
        reading.paths = (ow_path_list){&options->eval_data, 1};
        reading.use = OW_HELD_OUT_IMAGES;
        reading.repeats = NULL;
        reading.controls = paths_of(&options->eval_controls);
        OW_TRY(add_set(self, reading, &held_out, error));
        OW_TRY(make_dataset(self, held_out, &task->data.held_out, error));
    }
    if (options->reg_data.count > 0)
        OW_TRY(
            add_set(self, (ow_image_set_options){paths_of(&options->reg_data), OW_CLASS_IMAGES}, &regularising, error));
    OW_TRY(ow_data_split(&task->data, options, task->report, error));
    return options->command == OW_EVAL ? OW_OK : form_epoch(self, &task->data, trained, regularising, error);
}

ow_status ow_read_sample_controls(ow_diffusion_task *self, ow_error *error) {
    const ow_options *options = self->session->options;
    const ow_option_list *files = options->command == OW_GENERATE ? &options->controls : &options->sample_controls;
    const int32_t count = (int32_t)files->count, samples = self->sample_count;
    if (count == 0)
        return OW_OK;
    if ((count > 1 && count % samples != 0) || count > OW_MOST_CONTROLS * samples)
        return ow_refuse(error,
                         "%d control images are given for %d prompts; give one for all, or from 1 to %d for each",
                         count, samples, OW_MOST_CONTROLS);
    OW_TRY(open_set(self, (ow_image_set_options){paths_of(files), OW_CONTROL_IMAGES}, error));
    const int32_t each = OW_MAX(count / samples, 1);
    for (int32_t i = 0; i < samples; i++) {
        const ow_index_range entries = {i * each % count, each};
        OW_TRY(add_controls(self, (ow_encoded_image){self->sets[OW_CONTROL_IMAGES]}, entries, &self->sample_controls[i],
                            error));
        OW_TRY(ow_show_sample_controls(self, i, entries, error));
    }
    return OW_OK;
}
