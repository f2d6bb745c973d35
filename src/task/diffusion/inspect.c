#include "task/diffusion/inspect.h"

#include "diffusion/diffusion.h"
#include "format/json.h"
#include "report/escape.h"

static const char *path_of(const ow_encoded_image *image) {
    return ow_image_set_at(image->set, image->index)->path;
}

static void add_escaped(ow_text *text, const char *before, const char *string) {
    ow_text_add(text, before);
    ow_text_add_escaped(text, string, strlen(string));
}

static void add_json(ow_text *text, const char *before, const char *string) {
    ow_text_add(text, before);
    ow_json_append_string(text, string, strlen(string));
}

static void describe(const ow_diffusion_task *self, const ow_encoded_image *image, ow_text *text) {
    const ow_image_entry *entry = ow_image_set_at(image->set, image->index);
    add_escaped(text, "", entry->path);
    ow_text_addf(text, "  %d x %d%s%s", ow_bucket_of(image).width, ow_bucket_of(image).height,
                 entry->has_mask ? ", masked" : "",
                 image->set == self->sets[OW_CLASS_IMAGES] ? ", regularisation" : "");
    if (entry->repeats > 1)
        ow_text_addf(text, ", %d times", entry->repeats);
    for (int32_t i = 0; i < image->controls.count; i++)
        add_escaped(text, i ? " and " : ", from ", path_of(&self->images[image->controls.first + i]));
    for (int32_t i = 0; i < image->prompts.count; i++)
        add_escaped(text, i ? "\n    or  " : "  ", self->prompts[image->prompts.first + i].text);
    ow_text_add(text, "\n");
}

static void describe_as_json(const ow_diffusion_task *self, const ow_encoded_image *image, ow_text *text) {
    const ow_image_entry *entry = ow_image_set_at(image->set, image->index);
    add_json(text, "{\"file\": ", entry->path);
    ow_text_addf(text, ", \"width\": %d, \"height\": %d, \"masked\": %s", ow_bucket_of(image).width,
                 ow_bucket_of(image).height, entry->has_mask ? "true" : "false");
    add_json(text, ", \"caption\": ", self->prompts[image->prompts.first].text);
    ow_text_addf(text, ", \"repeats\": %d, \"regularisation\": %s, \"other_captions\": [", entry->repeats,
                 image->set == self->sets[OW_CLASS_IMAGES] ? "true" : "false");
    for (int32_t i = 1; i < image->prompts.count; i++)
        add_json(text, i > 1 ? ", " : "", self->prompts[image->prompts.first + i].text);
    ow_text_add(text, "], \"controls\": [");
    for (int32_t i = 0; i < image->controls.count; i++)
        add_json(text, i ? ", " : "", path_of(&self->images[image->controls.first + i]));
    ow_text_add(text, "]}\n");
}

ow_status ow_inspect_images(ow_task *task, ow_error *error) {
    const ow_diffusion_task *self = task->state;
    OW_SCOPED(ow_text_free) ow_text text = {0};
    for (const ow_encoded_image *image = self->images; image < self->images + self->image_count; image++)
        if (image->prompts.count > 0 && !image->flipped) // a control image has no caption
            (task->options->json ? describe_as_json : describe)(self, image, &text);
    ow_output(task->report, text.data, text.failed ? 0 : text.length);
    return text.failed ? ow_out_of_memory(error) : OW_OK;
}
