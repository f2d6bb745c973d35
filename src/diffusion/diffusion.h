// What the diffusion task holds beside its transformer, and the steps from captions and images to the graph and back.
//
// Images pass through the data's stream as records that only hold their place, so they are ordered, batched, packed
// and held out as text is. What the transformer reads comes from the feature cache, which the encoders fill before it
// is loaded.
#pragma once

#include "data/images/feature_cache.h"
#include "data/images/image_set.h"
#include "diffusion/batch.h"
#include "diffusion/vae/vae.h"
#include "objective/objective.h"
#include "session/hashes.h"

typedef struct {
    int32_t *ids;        // in the pipeline's template, and padded if it pads
    int32_t count, real; // the second leaves out the padding
    ow_features encoded; // a row for each of its last tokens
    const char *text;
    int32_t unconditional; // the prompt that stands in for it: a dropped caption's, or a sample's negative one
    int32_t picture_count, pictures[OW_MOST_CONTROLS]; // the control images that the text encoder sees: see sight.h
} ow_encoded_prompt;

typedef struct {
    int32_t first, count;
} ow_index_range;

// A file at one resolution, as it is or mirrored.
typedef struct {
    ow_image_set *set;
    int32_t index, resolution; // in the set, and in the list of --resolution
    bool flipped;
    ow_index_range prompts;  // its caption's variants; a control image has none
    ow_index_range controls; // among the task's images
    ow_patch_grid grid;      // its own patches
    ow_features encoded;     // each patch's latents, and then its weight in the loss
} ow_encoded_image;

static inline ow_bucket ow_bucket_of(const ow_encoded_image *image) {
    return ow_image_set_at(image->set, image->index)->buckets[image->resolution];
}

// A place in an epoch. Each update that it is in draws one of its images, and one of that image's prompts.
typedef struct {
    ow_index_range images;
    bool regularises;
} ow_image_record;

// The first prompts. Captions follow those that are sampled.
enum { OW_EMPTY_PROMPT, OW_NEGATIVE_PROMPT, OW_FIRST_SAMPLE_PROMPT };
enum { OW_MOST_SAMPLE_PROMPTS = 16 };

typedef struct ow_sight ow_sight;

typedef struct {
    ow_session *session; // the transformer's
    const char *root;    // the pipeline's folder; NULL if a plan has only the transformer's config
    ow_pipeline pipeline;
    ow_vae *vae;
    int32_t side, channels; // of a patch: in pixels, and as the transformer takes it

    ow_tokenizer *tokenizer; // until the prompts are all known
    ow_sight *sight;         // NULL unless a prompt has pictures
    ow_encoded_prompt *prompts;
    size_t prompt_count, prompt_capacity;
    int32_t sample_count; // of the prompts, those that are sampled
    ow_index_range sample_controls[OW_MOST_SAMPLE_PROMPTS];
    ow_image_set *sets[OW_CONTROL_IMAGES + 1]; // by their use; the last has the samples' controls
    ow_encoded_image *images;
    size_t image_count, image_capacity;
    ow_image_record *records;
    size_t record_count, record_capacity;

    char *cache;
    ow_weight_hashes encoders; // of their configs and weights
    ow_image_batch batch;
    ow_arena arena;
} ow_diffusion_task;

// ---- prompts.c ----

// Appends a prompt, and gives its index. `label` is what messages call it.
ow_status ow_add_prompt(ow_diffusion_task *self, const char *label, const char *text, int32_t *index, ow_error *error);

// ---- encode.c ----

// The folder of "text_encoder" and the like.
const char *ow_pipeline_part(ow_diffusion_task *self, const char *part);
// Adds what the encoders take to the session's needs.
ow_status ow_size_encoders(ow_diffusion_task *self, ow_error *error);
// Runs them on what the cache lacks.
ow_status ow_fill_feature_cache(ow_diffusion_task *self, ow_error *error);

// ---- noise.c ----

// A standard normal number.
float ow_normal(uint64_t key);
// A random noise level for an image of so many patches, by --timesteps and --timestep-shift.
float ow_training_level(const ow_options *options, const ow_pipeline *pipeline, int64_t patches, uint64_t key);
// Turns an image's `patches` from noise into the noisy image, and its clean `latents` into velocities.
void ow_add_noise(const ow_image_rows *image, int64_t patches, int32_t channels, float level);
// The grid with those control images.
ow_patch_grid ow_with_controls(const ow_diffusion_task *self, ow_patch_grid grid, ow_index_range controls);
// Fills in their rows, which follow the image's own `patches`. They have no weight in the loss.
ow_status ow_add_controls(const ow_diffusion_task *self, ow_index_range controls, const ow_image_rows *image,
                          int64_t patches, ow_error *error);
// Replaces the minibatch's packs by those of its images with noise, and labels them with their velocities.
ow_status ow_collate_images(ow_diffusion_task *self, ow_minibatch *minibatch, ow_error *error);

// ---- sampler.c ----

// The size of a prompt's sample, in patches, with its context and its controls.
ow_patch_grid ow_sample_grid(const ow_diffusion_task *self, int32_t prompt);
// Of one step of denoising it.
ow_pack_bounds ow_sample_bounds(const ow_diffusion_task *self, int32_t prompt);
// What VAE decoding and the image's files take.
ow_vae_cost ow_sampling_cost(const ow_diffusion_task *self);
// Euler's method, from the noise in the batch's `latents` to an image there.
ow_status ow_denoise(ow_diffusion_task *self, int32_t prompt, ow_error *error);
// The same from the seed's noise, and with the weights that would be saved.
ow_status ow_sample_latents(ow_diffusion_task *self, int32_t prompt, ow_error *error);
// Decodes those to a PNG file, and to a small JPEG unless `thumbnail` is NULL. It needs no engine.
ow_status ow_write_sample(const ow_diffusion_task *self, int32_t prompt, const char *path, const char *thumbnail,
                          ow_error *error);
