#include "diffusion/sight.h"

#include "vision/vision.h"

#include <math.h>

enum { SIDE_STEP = 32 };

struct ow_sight {
    ow_vision_family family; // the text encoder's, but for the first scaling. Its hooks find the sight by it
    const ow_vision_family *own;
    int32_t pixels;
    ow_vision_run run;
};

// ---- Before its processor takes an image, the pipeline scales it to about `pixels` ----

static void scaled_size(const ow_sight *sight, int32_t *width, int32_t *height) {
    const double ratio = (double)*width / *height, exact = sqrt(sight->pixels * ratio);
    *width = SIDE_STEP * (int32_t)fmax(nearbyint(exact / SIDE_STEP), 1);
    *height = SIDE_STEP * (int32_t)fmax(nearbyint(exact / ratio / SIDE_STEP), 1);
}

static const char *lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout) {
    const ow_sight *sight = (const ow_sight *)vision->family;
    scaled_size(sight, &width, &height);
    return sight->own->lay_out(vision, width, height, layout);
}

static ow_status resize(const ow_vision *vision, const ow_image_layout *layout, const ow_image *image, uint8_t *pixels,
                        ow_error *error) {
    int32_t width = image->width, height = image->height;
    scaled_size((const ow_sight *)vision->family, &width, &height);
    OW_SCOPED(ow_free_at) uint8_t *scaled = ow_alloc((size_t)width * (size_t)height, 3);
    OW_TRY(scaled ? ow_image_resize(image, width, height, OW_LANCZOS, scaled, error) : ow_out_of_memory(error));
    return ow_image_resize(&(ow_image){width, height, scaled, 3, (ptrdiff_t)width * 3}, layout->width, layout->height,
                           vision->filter, pixels, error);
}

// ---- Prompts ----

static ow_status open_processor(ow_diffusion_task *self, ow_model *model, ow_error *error) {
    ow_sight *sight = self->sight;
    const char *folder = ow_pipeline_part(self, "text_encoder");
    OW_TRY(ow_model_open(folder, &(ow_callbacks){0}, model, error));
    sight->own = ow_vision_family_of(model);
    if (!sight->own || sight->own->resize)
        return ow_refuse(error, "%s is not the text encoder of %s: it has no such vision tower", folder,
                         self->pipeline.family->title);
    ow_vision_run_init(&sight->run, &(ow_session){self->session->options, .model = model});
    sight->run.session = self->session;
    ow_vision *vision = &sight->run.vision;
    OW_TRY(ow_vision_open(model, ow_pipeline_part(self, "processor"), 0, self->session->report, vision, error));
    sight->pixels = self->pipeline.caption.picture_pixels;
    sight->family = *sight->own;
    sight->family.lay_out = lay_out;
    sight->family.resize = resize;
    vision->family = &sight->family;
    // The processor's settings key the cache.
    return json_object_set_new(vision->processor, "scaled first", json_integer(sight->pixels)) == 0
               ? OW_OK
               : ow_out_of_memory(error);
}

static ow_status open_sight(ow_diffusion_task *self, ow_error *error) {
    OW_SCOPED(ow_model_close) ow_model model = {0};
    self->sight = ow_alloc(1, sizeof *self->sight);
    return self->sight ? open_processor(self, &model, error) : ow_out_of_memory(error);
}

static ow_status add_picture(ow_sight *sight, const char *path, int32_t *index, ow_error *error) {
    json_auto_t *source = json_string_nocheck(path);
    OW_TRY(source ? ow_record_images_add(&sight->run.images, source, (ow_image_origin){0}, index, error)
                  : ow_out_of_memory(error));
    ow_record_image *image = &sight->run.images.items[*index];
    int32_t width = image->facts.width, height = image->facts.height;
    scaled_size(sight, &width, &height);
    sight->run.vision.working_side = OW_MAX(sight->run.vision.working_side, OW_MAX(width, height));
    image->is_used = true;
    return OW_OK;
}

// The template has one token for each picture, which becomes as many as the picture has.
static ow_status repeat_tokens(ow_diffusion_task *self, ow_encoded_prompt *prompt, ow_error *error) {
    const ow_vision_run *run = &self->sight->run;
    int32_t added = 0, count = 0, picture = 0;
    for (int32_t i = 0; i < prompt->picture_count; i++)
        added += run->images.items[prompt->pictures[i]].tokens - 1;
    int32_t *ids = ow_arena_alloc(&self->arena, (size_t)prompt->count + (size_t)added, sizeof *ids);
    if (!ids)
        return ow_out_of_memory(error);
    for (int32_t i = 0; i < prompt->count; i++) {
        const bool shows = prompt->ids[i] == run->vision.token_id && picture < prompt->picture_count;
        for (int32_t n = shows ? run->images.items[prompt->pictures[picture++]].tokens : 1; n > 0; n--)
            ids[count++] = prompt->ids[i];
    }
    if (picture < prompt->picture_count)
        return ow_refuse(error, "%s/tokenizer does not give %s the text encoder's image_token_id", self->root,
                         run->vision.mark);
    prompt->ids = ids;
    prompt->count = prompt->real = count;
    prompt->encoded.rows += added;
    return OW_OK;
}

ow_status ow_add_prompt_with_controls(ow_diffusion_task *self, const char *label, const char *text,
                                      const ow_image_set *set, ow_index_range entries, int32_t *index,
                                      ow_error *error) {
    const ow_caption_recipe *recipe = &self->pipeline.caption;
    if (recipe->picture_pixels == 0)
        return ow_add_prompt(self, label, text, index, error);
    if (entries.count > 1 && !recipe->numbers_pictures)
        return ow_refuse(error, "%s goes with %d control images, but %s takes one; its later versions take several",
                         label, entries.count, self->pipeline.family->title);
    if (!self->sight)
        OW_TRY(open_sight(self, error));
    OW_SCOPED(ow_text_free) ow_text whole = {0};
    for (int32_t i = 0; i < entries.count; i++) {
        if (recipe->numbers_pictures)
            ow_text_addf(&whole, "Picture %d: ", i + 1);
        ow_text_addf(&whole, "<|vision_start|>%s<|vision_end|>", self->sight->run.vision.mark);
    }
    ow_text_add(&whole, text);
    OW_TRY(whole.failed ? ow_out_of_memory(error) : ow_add_prompt(self, label, whole.data, index, error));
    ow_encoded_prompt *prompt = &self->prompts[*index];
    prompt->text += whole.length - strlen(text);
    for (; prompt->picture_count < entries.count; prompt->picture_count++)
        OW_TRY(add_picture(self->sight, ow_image_set_at(set, entries.first + prompt->picture_count)->path,
                           &prompt->pictures[prompt->picture_count], error));
    return repeat_tokens(self, prompt, error);
}

ow_status ow_show_sample_controls(ow_diffusion_task *self, int32_t sample, ow_index_range entries, ow_error *error) {
    const ow_image_set *set = self->sets[OW_CONTROL_IMAGES];
    const int32_t own = OW_FIRST_SAMPLE_PROMPT + sample;
    int32_t added;
    if (self->pipeline.caption.picture_pixels == 0)
        return OW_OK;
    OW_TRY(ow_add_prompt_with_controls(self, "the prompt", self->prompts[own].text, set, entries, &added, error));
    self->prompts[own] = self->prompts[added];
    self->prompt_count--;
    OW_TRY(ow_add_prompt_with_controls(self, "the negative prompt", self->prompts[OW_NEGATIVE_PROMPT].text, set,
                                       entries, &added, error));
    self->prompts[own].unconditional = added;
    return OW_OK;
}

// ---- Encoding ----

ow_status ow_sight_reserve(ow_sight *sight, ow_session *encoder, ow_error *error) {
    if (!sight)
        return OW_OK;
    const char *advice = encoder->needs.advice;
    sight->run.session = encoder;
    const ow_status status = ow_vision_run_reserve(&sight->run, error);
    encoder->needs.advice = advice;
    return status;
}

ow_status ow_sight_encode(ow_sight *sight, ow_error *error) {
    return sight ? ow_vision_run_encode(&sight->run, error) : OW_OK;
}

uint64_t ow_sight_key(const ow_sight *sight, const ow_encoded_prompt *prompt, uint64_t key) {
    for (int32_t i = 0; i < prompt->picture_count; i++)
        key = ow_hash_text(ow_mix(key, sight->run.tower_key), sight->run.images.items[prompt->pictures[i]].key);
    return key;
}

void ow_sight_name_tokens(const ow_sight *sight, const ow_encoded_prompt *prompt, int32_t *ids) {
    for (int32_t i = 0; i < prompt->picture_count; i++) {
        const ow_record_image *image = &sight->run.images.items[prompt->pictures[i]];
        while (*ids != sight->run.vision.token_id)
            ids++;
        for (int32_t token = 0; token < image->tokens; token++)
            *ids++ = image->first_id + token;
    }
}

void ow_sight_close(ow_sight *sight) {
    if (sight)
        ow_vision_run_close(&sight->run);
    ow_free(sight);
}
