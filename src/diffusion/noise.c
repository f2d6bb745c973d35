// At a random noise level the transformer is given (1 - level) * image + level * noise, and is to predict the
// velocity, noise - image.
#include "diffusion/diffusion.h"

#include <math.h>

float ow_normal(uint64_t key) {
    return (float)(sqrt(-2 * log(1 - ow_uniform(ow_mix(key, 0)))) * cos(2 * M_PI * ow_uniform(ow_mix(key, 1))));
}

void ow_add_noise(const ow_image_rows *image, int64_t patches, int32_t channels, float level) {
    for (int64_t patch = 0; patch < patches; patch++) {
        float *noisy = image->patches + patch * channels, *latents = image->latents + patch * (channels + 1);
        for (int32_t c = 0; c < channels; c++) {
            const float clean = latents[c], noise = noisy[c];
            noisy[c] = (1 - level) * clean + level * noise;
            latents[c] = noise - clean;
        }
    }
}

float ow_training_level(const ow_options *options, const ow_pipeline *pipeline, int64_t patches, uint64_t key) {
    const double uniform = ow_uniform(key);
    const double logit = options->timesteps == OW_TIMESTEPS_UNIFORM ? log(uniform / (1 - uniform)) : ow_normal(key);
    const double shift =
        options->timestep_shift > 0 ? log(options->timestep_shift) : ow_scheduled_shift(pipeline, patches);
    return (float)(1 / (1 + exp(-logit - shift)));
}

ow_patch_grid ow_with_controls(const ow_diffusion_task *self, ow_patch_grid grid, ow_index_range controls) {
    grid.control_count = controls.count;
    for (int32_t i = 0; i < controls.count; i++) {
        grid.controls[i].width = self->images[controls.first + i].grid.width;
        grid.controls[i].height = self->images[controls.first + i].grid.height;
    }
    return grid;
}

ow_status ow_add_controls(const ow_diffusion_task *self, ow_index_range controls, const ow_image_rows *image,
                          int64_t patches, ow_error *error) {
    const int64_t channels = self->channels;
    for (const ow_encoded_image *control = self->images + controls.first; controls.count-- > 0; control++) {
        OW_TRY(ow_features_read(self->cache, &control->encoded, image->latents + patches * (channels + 1), error));
        for (int32_t row = 0; row < control->encoded.rows; row++, patches++) {
            float *clean = image->latents + patches * (channels + 1);
            memcpy(image->patches + patches * channels, clean, (size_t)channels * sizeof(float));
            clean[channels] = 0;
        }
    }
    return OW_OK;
}

static int32_t draw(ow_index_range range, uint64_t key, int64_t number) {
    return range.first + (number > 0 ? (int32_t)(key % (uint64_t)range.count) : 0);
}

// Update 0 is an evaluation, which has the same noise each time, takes the first of each choice, and drops no caption.
static ow_status add_record(ow_diffusion_task *self, int32_t index, int64_t number, ow_error *error) {
    enum { LEVEL, DROPOUT, NOISE, IMAGE, CAPTION };
    const ow_options *options = self->session->options;
    const ow_image_record *record = &self->records[index];
    const uint64_t key =
        ow_mix(ow_mix(ow_mix((uint64_t)options->seed, OW_FOR_NOISE), (uint64_t)number), (uint64_t)index);
    const ow_encoded_image *image = &self->images[draw(record->images, ow_mix(key, IMAGE), number)];
    const bool dropped = number > 0 && ow_uniform(ow_mix(key, DROPOUT)) < options->caption_dropout;
    const int32_t prompt = draw(image->prompts, ow_mix(key, CAPTION), number);
    const ow_features *caption = &self->prompts[dropped ? self->prompts[prompt].unconditional : prompt].encoded;
    const int64_t patches = image->encoded.rows;
    const float level = ow_training_level(options, &self->pipeline, patches, ow_mix(key, LEVEL));
    const ow_patch_grid grid =
        ow_with_controls(self, (ow_patch_grid){caption->rows, image->grid.width, image->grid.height}, image->controls);
    const ow_image_rows input = ow_image_batch_add(&self->batch, grid, level, index);
    OW_TRY(ow_features_read(self->cache, caption, input.caption, error));
    OW_TRY(ow_features_read(self->cache, &image->encoded, input.latents, error));
    for (int64_t i = 0; i < patches * self->channels; i++)
        input.patches[i] = ow_normal(ow_mix(ow_mix(key, NOISE), (uint64_t)i));
    ow_add_noise(&input, patches, self->channels, level);
    for (int32_t patch = 0; patch < ow_grid_patches(grid); patch++)
        input.emphases[patch] = record->regularises ? (float)options->reg_weight : 1;
    return ow_add_controls(self, image->controls, &input, patches, error);
}

// A record's first token is its index.
ow_status ow_collate_images(ow_diffusion_task *self, ow_minibatch *minibatch, ow_error *error) {
    ow_update *update = &minibatch->update;
    ow_image_batch_clear(&self->batch);
    for (const ow_pack *pack = update->packs; pack < update->packs + update->pack_count; pack++) {
        ow_image_batch_begin_pack(&self->batch);
        for (int32_t s = 0; s < pack->segment_count; s++)
            OW_TRY(add_record(self, pack->tokens[pack->segments[s].first_row], minibatch->number, error));
    }
    update->computed_tokens = self->batch.used.tokens;
    update->target_tokens = self->batch.used.targets;
    ow_image_batch_fill(&self->batch, &minibatch->batch);
    minibatch->labels = self->batch.latents;
    minibatch->emphases = self->batch.emphases;
    return OW_OK;
}
