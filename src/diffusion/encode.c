// Runs the text encoder and the VAE, one after the other, on whatever the cache lacks.
#include "diffusion/diffusion.h"

#include "diffusion/sight.h"
#include "graph/rewrite.h"
#include "model/diffusion/single_file.h"
#include "os/pages.h"
#include "os/path.h"
#include "os/system.h"
#include "session/arithmetic.h"
#include "session/caps.h"

#include <math.h>
#include <stdio.h>

// So many tokens pass the text encoder's weights together. Each prompt is a pack of its own, so that its rows do not
// depend on which others the cache lacked.
enum { BATCH_TOKENS = 2048, BATCH_PROMPTS = 32 };

const char *ow_pipeline_part(ow_diffusion_task *self, const char *part) {
    const char *path = ow_arena_format(&self->arena, "%s/%s", self->root, part);
    return path ? path : "";
}

static void make_key(ow_features *entry, uint64_t encoder, const void *content, size_t bytes) {
    ow_sha256 hash = ow_sha256_start();
    ow_sha256_add(&hash, &encoder, sizeof encoder);
    ow_sha256_add(&hash, content, bytes);
    ow_sha256_hex(&hash, entry->key);
}

// Adds it to the task's `encoders`, and gives what its entries in the cache are keyed by.
static ow_status hash_encoder(ow_diffusion_task *self, const json_t *config, const ow_weights *weights, bool is_first,
                              uint64_t *key, ow_error *error) {
    ow_spare_page_cache(weights, 0, self->session->cap);
    ow_weight_hashes own, *all = &self->encoders;
    OW_TRY(ow_hash_weights(weights, self->session->threads, self->session->report, &own, error));
    own.sampled = ow_mix(own.sampled, ow_hash_json(config));
    *all = is_first ? own : (ow_weight_hashes){ow_mix(all->sampled, own.sampled), ow_mix(all->whole, own.whole)};
    *key = own.sampled + own.whole;
    return OW_OK;
}

// ---- Text ----

typedef struct {
    ow_options options;
    ow_model model;
    ow_session session; // it borrows the device
    ow_pack packs[BATCH_PROMPTS];
    ow_segment segments[BATCH_PROMPTS][2];
    const ow_encoded_prompt *prompts[BATCH_PROMPTS];
    int32_t *ids;                 // of the batch
    int32_t *positions, *records; // these and the targets serve every prompt
    ow_target *targets;
    int32_t count, tokens;
} text_encoder;

static ow_pack_bounds text_bounds(const ow_diffusion_task *self) {
    int64_t longest = 0, all = 0;
    for (size_t i = 0; i < self->prompt_count; i++) {
        longest = OW_MAX(longest, self->prompts[i].count);
        all += self->prompts[i].count;
    }
    all = OW_MAX(OW_MIN(all, BATCH_TOKENS), longest);
    return (ow_pack_bounds){BATCH_PROMPTS, longest, longest, longest, all, all, 2L * BATCH_PROMPTS};
}

// It is only ever streamed, since it runs once. `weights` is false for sizing it.
static ow_status open_text_encoder(ow_diffusion_task *self, bool weights, text_encoder *e, ow_error *error) {
    const ow_session *parent = self->session;
    const ow_caption_recipe *recipe = &self->pipeline.caption;
    const bool in_8_bits = parent->precision == OW_PRECISION_INT8 || parent->precision == OW_PRECISION_FP8;
    const int precision = in_8_bits ? OW_AUTO : 1 + (int)parent->precision;
    e->options = (ow_options){OW_EVAL,
                              .model = ow_pipeline_part(self, "text_encoder"),
                              .scratch = parent->options->scratch,
                              .memory = parent->options->memory,
                              .device_memory = weights ? parent->options->device_memory : 0,
                              .offload = OW_OFFLOAD_SIMPLEX,
                              .offload_fraction = -1,
                              .precision = precision};
    e->session = (ow_session){&e->options,     parent->report,
                              parent->cluster, &e->model,
                              parent->threads, weights ? parent->cap : UINT64_MAX / 2,
                              parent->device,  .needs.advice = parent->needs.advice};
    ow_model *model = &e->model;
    OW_TRY(ow_model_open(e->options.model, parent->report, model, error));
    if (parent->options->text_encoder)
        OW_TRY(ow_bind_text_encoder_file(model, parent->options->text_encoder, parent->report, error));
    else if (weights)
        OW_TRY(ow_model_bind(model, parent->report, error));
    const int32_t last = model->graph.block_count - recipe->unread_blocks, count = OW_MAX(recipe->block_count, 1);
    const int32_t *blocks = recipe->block_count > 0 ? recipe->blocks : &last;
    if (model->is_diffusion || last < OW_MAX(blocks[count - 1], 1))
        return ow_refuse(error, "%s is not this pipeline's text encoder: it has too few blocks", e->options.model);
    ow_graph_keep_targets(&model->graph);
    if (!model->graph.failed)
        ow_graph_keep_hidden_states(&model->graph, blocks, count, !recipe->before_last_norm);
    OW_TRY(ow_graph_status(&model->graph, error));
    if (model->graph.values[model->graph.outputs].cols != self->prompts->encoded.cols)
        return ow_refuse(error, "%s gives rows of %d, but the transformer takes rows of %d", e->options.model,
                         model->graph.values[model->graph.outputs].cols, self->prompts->encoded.cols);
    for (const ow_encoded_prompt *prompt = self->prompts; prompt < self->prompts + self->prompt_count; prompt++)
        for (int32_t i = 0; i < prompt->count; i++)
            if (prompt->ids[i] >= model->vocabulary)
                return ow_refuse(error, "the tokenizer gives the token %d, which is past the vocabulary of %s",
                                 prompt->ids[i], e->options.model);
    return ow_choose_arithmetic(&e->session, true, error);
}

static ow_status set_job(const ow_diffusion_task *self, text_encoder *e, ow_error *error) {
    const ow_pack_bounds bounds = text_bounds(self);
    e->ids = ow_alloc((size_t)(bounds.rows + 2 * bounds.pack_rows), sizeof *e->ids);
    e->targets = ow_alloc((size_t)bounds.pack_rows, sizeof *e->targets);
    if (!e->ids || !e->targets)
        return ow_out_of_memory(error);
    e->positions = e->ids + bounds.rows;
    e->records = e->positions + bounds.pack_rows;
    for (int32_t i = 0; i < bounds.pack_rows; i++)
        e->positions[i] = e->targets[i].row = i;
    ow_session_set_job(&e->session, &bounds);
    return ow_sight_reserve(self->sight, &e->session, error);
}

static void close_text_encoder(text_encoder **e) {
    if (*e) {
        (*e)->session.device = NULL;
        ow_session_close(&(*e)->session);
        ow_model_close(&(*e)->model);
        ow_free((*e)->ids);
        ow_free((*e)->targets);
    }
    ow_free(*e);
    ow_memory_trim();
}

// Padding attends to the real tokens alone.
static void add_prompt(const ow_diffusion_task *self, text_encoder *e, const ow_encoded_prompt *prompt) {
    const int32_t real = prompt->real, padding = prompt->count - real, kept = prompt->encoded.rows;
    int32_t *ids = memcpy(e->ids + e->tokens, prompt->ids, (size_t)prompt->count * sizeof *ids);
    ow_sight_name_tokens(self->sight, prompt, ids);
    ow_segment *segments = e->segments[e->count];
    segments[0] = (ow_segment){0, real, 0, real, .parent = -1, .causal = true};
    segments[1] = (ow_segment){real, padding, 0, real, .parent = -1};
    e->packs[e->count] = (ow_pack){prompt->count, padding > 0 ? 2 : 1, kept,     ids,
                                   e->positions,  e->records,          segments, e->targets + prompt->count - kept};
    e->prompts[e->count++] = prompt;
    e->tokens += prompt->count;
}

static ow_status flush(const ow_diffusion_task *self, text_encoder *e, ow_error *error) {
    if (e->count == 0)
        return OW_OK;
    if (!e->session.engine) {
        OW_TRY(ow_session_plan(&e->session, error));
        OW_TRY(ow_session_start(&e->session, error));
    }
    OW_TRY(ow_engine_forward(e->session.engine, &(ow_batch){e->packs, e->count}, e->session.outputs, error));
    const float *rows = e->session.outputs;
    for (int32_t i = 0; i < e->count; i++) {
        OW_TRY(ow_features_write(self->cache, &e->prompts[i]->encoded, rows, error));
        rows += (int64_t)e->prompts[i]->encoded.rows * e->prompts[i]->encoded.cols;
    }
    e->count = e->tokens = 0;
    return OW_OK;
}

static bool is_queued(const text_encoder *e, const ow_encoded_prompt *prompt) {
    for (int32_t i = 0; i < e->count; i++)
        if (strcmp(e->prompts[i]->encoded.key, prompt->encoded.key) == 0)
            return true;
    return false;
}

// Other arithmetic gives other last bits, which must not depend on what an earlier run left in the cache.
static uint64_t with_arithmetic(uint64_t hash, const ow_session *encoder) {
    hash = ow_hash(hash, encoder->device->detail, strlen(encoder->device->detail));
    return ow_mix(ow_mix(hash, encoder->precision), encoder->attention);
}

static ow_status encode_prompts(ow_diffusion_task *self, ow_error *error) {
    uint64_t hash;
    OW_SCOPED(close_text_encoder) text_encoder *e = ow_alloc(1, sizeof *e);
    OW_TRY(e ? open_text_encoder(self, true, e, error) : ow_out_of_memory(error));
    OW_TRY(hash_encoder(self, e->model.config, &e->model.weights, true, &hash, error));
    const char *family = self->pipeline.family->name; // two of them may read one encoder at different blocks
    hash = ow_hash(ow_hash(hash, family, strlen(family)), self->pipeline.caption.blocks,
                   sizeof self->pipeline.caption.blocks);
    OW_TRY(set_job(self, e, error));
    OW_TRY(ow_sight_encode(self->sight, error));
    for (size_t i = 0; i < self->prompt_count; i++) {
        ow_encoded_prompt *prompt = &self->prompts[i];
        const uint64_t key = ow_mix(with_arithmetic(hash, &e->session), (uint64_t)prompt->real);
        make_key(&prompt->encoded, ow_sight_key(self->sight, prompt, key), prompt->ids,
                 (size_t)prompt->count * sizeof *prompt->ids);
        if (is_queued(e, prompt) || ow_features_are_cached(self->cache, &prompt->encoded))
            continue;
        if (e->count == BATCH_PROMPTS || e->tokens + prompt->count > BATCH_TOKENS)
            OW_TRY(flush(self, e, error));
        if (e->count == 0)
            ow_progress(self->session->report, "encoding text", i, self->prompt_count);
        add_prompt(self, e, prompt);
    }
    const bool any = e->count > 0;
    OW_TRY(flush(self, e, error));
    if (any)
        ow_progress(self->session->report, "encoding text", self->prompt_count, self->prompt_count);
    return OW_OK;
}

// ---- Images ----

static size_t pixel_count(const ow_diffusion_task *self, ow_patch_grid grid) {
    return (size_t)grid.width * (size_t)grid.height * (size_t)self->side * (size_t)self->side;
}

// Its pixels and mask, and its patches twice.
static size_t image_floats(const ow_diffusion_task *self, const ow_encoded_image *image) {
    return 4 * pixel_count(self, image->grid) + 2 * (size_t)image->encoded.rows * (size_t)image->encoded.cols;
}

static float patch_weight(const ow_diffusion_task *self, ow_patch_grid grid, const float *mask, int64_t patch) {
    const int64_t side = self->side, width = grid.width * side;
    const float *corner = mask + patch / grid.width * side * width + patch % grid.width * side;
    float sum = 0;
    for (int64_t i = 0; i < side * side; i++)
        sum += corner[i / side * width + i % side];
    return sum / (float)(side * side);
}

// `values` is [height, width, channels].
static void mirror(float *values, ow_bucket size, int64_t channels) {
    const int64_t length = size.width * channels;
    for (float *row = values; row < values + size.height * length; row += length) {
        for (int64_t i = 0; i < size.width / 2 * channels; i++) {
            float *other = row + length - (i / channels + 1) * channels + i % channels;
            const float own = row[i];
            row[i] = *other;
            *other = own;
        }
    }
}

static ow_status encode_image(const ow_diffusion_task *self, const ow_encoded_image *image, float *pixels,
                              ow_error *error) {
    const ow_image_entry *entry = ow_image_set_at(image->set, image->index);
    const int64_t patches = image->encoded.rows, channels = self->channels;
    float *mask = pixels + 3 * pixel_count(self, image->grid), *latents = mask + pixel_count(self, image->grid),
          *rows = latents + patches * channels;
    const ow_bucket bucket = ow_bucket_of(image);
    OW_TRY(ow_image_entry_read(image->set, image->index, bucket, pixels, entry->has_mask ? mask : NULL, error));
    if (image->flipped) {
        mirror(pixels, bucket, 3);
        mirror(mask, bucket, 1);
    }
    OW_TRY(ow_vae_encode(self->vae, pixels, bucket.width, bucket.height, latents, error));
    double counted = 0, size = 0;
    for (int64_t patch = 0; patch < patches; patch++) {
        for (int64_t c = 0; c < channels; c++)
            size += rows[patch * (channels + 1) + c] = latents[patch * channels + c];
        counted += rows[patch * (channels + 1) + channels] =
            entry->has_mask ? patch_weight(self, image->grid, mask, patch) : 1;
    }
    if (counted == 0)
        return ow_refuse(error, "the mask of %s is all black, so nothing of it would be learned; white is what counts",
                         entry->path);
    if (!isfinite(size))
        return ow_refuse(error, "the VAE's output for %s is not finite; check the VAE's weights", entry->path);
    return ow_features_write(self->cache, &image->encoded, rows, error);
}

static ow_status hash_vae(ow_diffusion_task *self, uint64_t *hash, ow_error *error) {
    const char *folder = ow_pipeline_part(self, "vae");
    OW_SCOPED(ow_weights_close) ow_weights weights = {0};
    json_auto_t *config = NULL;
    OW_TRY(ow_json_read_optional(folder, "config.json", &config, error));
    const char *file = self->session->options->vae;
    OW_TRY(file ? ow_open_part_file(&weights, file, OW_VAE_FILE, error)
                : ow_weights_add_model(&weights, folder, error));
    return hash_encoder(self, config, &weights, false, hash, error);
}

static ow_status encode_images(ow_diffusion_task *self, ow_error *error) {
    uint64_t hash;
    OW_TRY(hash_vae(self, &hash, error));
    bool any = false;
    for (size_t i = 0; i < self->image_count; i++) {
        ow_encoded_image *image = &self->images[i];
        char content[OW_SHA256_DIGITS + 64];
        snprintf(content, sizeof content, "%s %d x %d%s", ow_image_set_at(image->set, image->index)->key,
                 ow_bucket_of(image).width, ow_bucket_of(image).height, image->flipped ? ", flipped" : "");
        make_key(&image->encoded, ow_hash(hash, self->session->device->detail, strlen(self->session->device->detail)),
                 content, strlen(content));
        if (ow_features_are_cached(self->cache, &image->encoded))
            continue;
        any = true;
        ow_progress(self->session->report, "encoding images", i, self->image_count);
        const size_t bytes = image_floats(self, image) * sizeof(float);
        float *memory = ow_pages_alloc(bytes);
        const ow_status status = memory ? encode_image(self, image, memory, error) : ow_out_of_memory(error);
        ow_pages_free(memory, bytes);
        OW_TRY(status);
    }
    if (any)
        ow_progress(self->session->report, "encoding images", self->image_count, self->image_count);
    return OW_OK;
}

// ---- Both ----

static ow_status size_text_encoder(ow_diffusion_task *self, ow_memory_needs *needs, ow_error *error) {
    OW_SCOPED(close_text_encoder) text_encoder *e = ow_alloc(1, sizeof *e);
    ow_caps caps;
    OW_TRY(e ? open_text_encoder(self, false, e, error) : ow_out_of_memory(error));
    OW_TRY(set_job(self, e, error));
    OW_TRY(ow_session_plan(&e->session, error));
    OW_TRY(ow_session_minimum(&e->session, &caps, error));
    needs->most_elsewhere = ow_session_peak(&e->session);
    needs->minimum_elsewhere = caps.host;
    needs->elsewhere_on_card = caps.device;
    return OW_OK;
}

ow_status ow_size_encoders(ow_diffusion_task *self, ow_error *error) {
    ow_memory_needs *needs = &self->session->needs;
    uint64_t least = 0, most = 0;
    OW_TRY(size_text_encoder(self, needs, error));
    for (const ow_encoded_image *image = self->images; image < self->images + self->image_count; image++) {
        const ow_bucket bucket = ow_bucket_of(image);
        const ow_vae_cost cost = ow_vae_encode_cost(self->vae, bucket.width, bucket.height);
        const uint64_t floats = image_floats(self, image) * sizeof(float), decoded = ow_image_entry_memory(image->set);
        needs->minimum_elsewhere = OW_MAX(needs->minimum_elsewhere, ow_image_minimum_memory(image->set));
        needs->elsewhere_on_card = OW_MAX(needs->elsewhere_on_card, cost.card);
        least = OW_MAX(least, floats + OW_MAX(cost.least, decoded));
        most = OW_MAX(most, floats + cost.most);
    }
    needs->minimum_elsewhere = OW_MAX(needs->minimum_elsewhere, ow_resident_bytes() + least + OW_LATE_BYTES);
    needs->most_elsewhere = OW_MAX(needs->most_elsewhere, ow_resident_bytes() + most + OW_LATE_BYTES);
    needs->most_elsewhere = OW_MAX(needs->most_elsewhere, needs->minimum_elsewhere);
    return OW_OK;
}

ow_status ow_fill_feature_cache(ow_diffusion_task *self, ow_error *error) {
    OW_TRY(ow_vae_check_weights(self->vae, error));
    OW_TRY(ow_features_folder(self->session->options->scratch, &self->cache, error));
    OW_TRY(ow_folder_make_private(self->cache, error));
    ow_note(self->session->report, "encoded images and captions are kept in %s", self->cache);
    OW_TRY(encode_prompts(self, error));
    return self->image_count > 0 ? encode_images(self, error) : OW_OK;
}
