// Samples an image: Euler's method over the noise levels, with guidance, and then the VAE's decoder.
#include "diffusion/diffusion.h"

#include "format/image.h"
#include "os/pages.h"
#include "session/averages.h"

#include <math.h>

enum { THUMBNAIL_SIDE = 256, THUMBNAIL_QUALITY = 80 };

// An edit has the shape of its first control image, unless it is told another.
ow_patch_grid ow_sample_grid(const ow_diffusion_task *self, int32_t prompt) {
    const ow_options *options = self->session->options;
    const ow_index_range controls = self->sample_controls[prompt - OW_FIRST_SAMPLE_PROMPT];
    const int32_t side = (int32_t)options->resolution / self->side;
    ow_patch_grid grid = controls.count > 0 ? self->images[controls.first].grid : (ow_patch_grid){0, side, side};
    grid.context = self->prompts[prompt].encoded.rows;
    grid.width = options->width ? (int32_t)options->width / self->side : grid.width;
    grid.height = options->height ? (int32_t)options->height / self->side : grid.height;
    return ow_with_controls(self, grid, controls);
}

// A guided step is two packs: the prompt's, and the negative prompt's.
ow_pack_bounds ow_sample_bounds(const ow_diffusion_task *self, int32_t prompt) {
    ow_patch_grid grid = ow_sample_grid(self, prompt);
    grid.context = OW_MAX(grid.context, self->prompts[self->prompts[prompt].unconditional].encoded.rows);
    const int64_t packs = self->session->options->guidance == 1 ? 1 : 2, patches = ow_grid_patches(grid);
    const int64_t context = ow_pad_grid(&self->pipeline, grid).context, rows = context + patches;
    return (ow_pack_bounds){packs, rows, patches, rows, packs * rows, packs * patches, packs, packs * context};
}

// Its floats, and as much for its file. The piece that exchanges averages is let go before those are claimed.
ow_vae_cost ow_sampling_cost(const ow_diffusion_task *self) {
    ow_vae_cost all = {.least = OW_AVERAGES_BYTES, .most = OW_AVERAGES_BYTES};
    for (int32_t i = 0; i < self->sample_count; i++) {
        const ow_patch_grid grid = ow_sample_grid(self, OW_FIRST_SAMPLE_PROMPT + i);
        const int32_t width = grid.width * self->side, height = grid.height * self->side;
        const size_t beside = 2 * 3 * sizeof(float) * (size_t)width * (size_t)height;
        const ow_vae_cost cost = ow_vae_decode_cost(self->vae, width, height);
        all.least = OW_MAX(all.least, cost.least + beside);
        all.most = OW_MAX(all.most, cost.most + beside);
        all.margin = OW_MAX(all.margin, cost.margin);
        all.card = OW_MAX(all.card, cost.card);
        all.flops = OW_MAX(all.flops, cost.flops);
    }
    return all;
}

// Moves a patch along its guided velocity.
static void guide(const ow_diffusion_task *self, const float *with, const float *without, float distance,
                  float *latents) {
    const float guidance = (float)self->session->options->guidance;
    double own = 0, guided = 0;
    for (int32_t c = 0; c < self->channels; c++) {
        own += pow(with[c], 2);
        guided += pow(without[c] + guidance * (with[c] - without[c]), 2);
    }
    const float scale = self->pipeline.family->rescales_guidance && guided > 0 ? (float)sqrt(own / guided) : 1;
    for (int32_t c = 0; c < self->channels; c++)
        latents[c] += distance * scale * (without[c] + guidance * (with[c] - without[c]));
}

// Both prompts share one pass over the weights.
ow_status ow_denoise(ow_diffusion_task *self, int32_t prompt, ow_error *error) {
    const int32_t prompts[] = {prompt, self->prompts[prompt].unconditional},
                  count = self->session->options->guidance == 1 ? 1 : 2;
    ow_patch_grid grid = ow_sample_grid(self, prompt);
    const int64_t steps = self->session->options->denoising_steps, patches = (int64_t)grid.width * grid.height,
                  size = patches * self->channels,
                  last_pack = (int64_t)(count - 1) * ow_grid_patches(grid) * self->channels;
    for (int64_t step = 0; step < steps; step++) {
        const float level = ow_sampling_level(&self->pipeline, patches, step, steps);
        ow_progress(self->session->report, "sampling", (uint64_t)step, (uint64_t)steps);
        ow_image_batch_clear(&self->batch);
        for (int32_t i = 0; i < count; i++) {
            ow_image_batch_begin_pack(&self->batch);
            grid.context = self->prompts[prompts[i]].encoded.rows;
            const ow_image_rows input = ow_image_batch_add(&self->batch, grid, level, 0);
            memcpy(input.patches, self->batch.latents, (size_t)size * sizeof(float));
            OW_TRY(ow_features_read(self->cache, &self->prompts[prompts[i]].encoded, input.caption, error));
            OW_TRY(
                ow_add_controls(self, self->sample_controls[prompt - OW_FIRST_SAMPLE_PROMPT], &input, patches, error));
        }
        ow_batch guided = {.no_dropout = true, .is_sample = true};
        ow_image_batch_fill(&self->batch, &guided);
        OW_TRY(ow_engine_forward(self->session->engine, &guided, self->session->outputs, error));
        const float distance = ow_sampling_level(&self->pipeline, patches, step + 1, steps) - level;
        for (int64_t at = 0; at < size; at += self->channels)
            guide(self, self->session->outputs + at, self->session->outputs + last_pack + at, distance,
                  self->batch.latents + at);
    }
    ow_progress(self->session->report, "sampling", (uint64_t)steps, (uint64_t)steps);
    return OW_OK;
}

// In place: each pixel becomes the mean of a square of them.
static void shrink(float *pixels, int32_t *width, int32_t *height) {
    const int64_t factor = OW_MIN(ow_ceil_div(OW_MAX(*width, *height), THUMBNAIL_SIDE), OW_MIN(*width, *height)),
                  stride = 3L * *width;
    *width /= (int32_t)factor;
    *height /= (int32_t)factor;
    for (int64_t at = 0; at < 3L * *width * *height; at++) {
        const float *corner = pixels + at / 3 / *width * factor * stride + at / 3 % *width * factor * 3 + at % 3;
        float sum = 0;
        for (int64_t i = 0; i < factor * factor; i++)
            sum += corner[i / factor * stride + i % factor * 3];
        pixels[at] = sum / (float)(factor * factor);
    }
}

static ow_status write_files(float *pixels, int32_t width, int32_t height, const char *path, const char *thumbnail,
                             ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text bytes = {0};
    OW_TRY(ow_image_encode_png(pixels, width, height, &bytes, error));
    OW_TRY(ow_write_whole_file(path, bytes.data, bytes.length, error));
    if (!thumbnail)
        return OW_OK;
    ow_text_truncate(&bytes, 0);
    shrink(pixels, &width, &height);
    OW_TRY(ow_image_encode_jpeg(pixels, width, height, THUMBNAIL_QUALITY, &bytes, error));
    return ow_write_whole_file(thumbnail, bytes.data, bytes.length, error);
}

ow_status ow_write_sample(const ow_diffusion_task *self, int32_t prompt, const char *path, const char *thumbnail,
                          ow_error *error) {
    const ow_patch_grid grid = ow_sample_grid(self, prompt);
    for (int64_t i = 0; i < (int64_t)grid.width * grid.height * self->channels; i++)
        if (!isfinite(self->batch.latents[i]))
            return ow_fail(error, "the model's output is not finite; check the files of the model and the adapter");
    const int32_t width = grid.width * self->side, height = grid.height * self->side;
    const size_t bytes = 3 * sizeof(float) * (size_t)width * (size_t)height;
    float *pixels = ow_pages_alloc(bytes);
    ow_status status =
        pixels ? ow_vae_decode(self->vae, self->batch.latents, width, height, pixels, error) : ow_out_of_memory(error);
    if (status == OW_OK)
        status = write_files(pixels, width, height, path, thumbnail, error);
    ow_pages_free(pixels, bytes);
    return status;
}

// The noise depends on the seed alone, so a run's samples differ only by what it has learned.
typedef struct {
    ow_diffusion_task *task;
    int32_t prompt;
} sample;

static ow_status denoise_from_seed(void *context, ow_error *error) {
    ow_diffusion_task *self = ((sample *)context)->task;
    const int32_t prompt = ((sample *)context)->prompt;
    const ow_patch_grid grid = ow_sample_grid(self, prompt);
    const uint64_t key = ow_mix((uint64_t)self->session->options->seed, OW_FOR_SAMPLING);
    for (int64_t i = 0; i < (int64_t)grid.width * grid.height * self->channels; i++)
        self->batch.latents[i] = ow_normal(ow_mix(key, (uint64_t)i));
    return ow_denoise(self, prompt, error);
}

ow_status ow_sample_latents(ow_diffusion_task *self, int32_t prompt, ow_error *error) {
    return ow_with_averages(self->session, denoise_from_seed, &(sample){self, prompt}, error);
}
