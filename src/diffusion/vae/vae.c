// A pass takes one block of memory. Image 0 lies at its start and image 1 at its end, and a step's scratch lies
// between them.
#include "diffusion/vae/vae.h"

#include "diffusion/vae/family.h"
#include "diffusion/vae/layers.h"
#include "os/pages.h"

#include <stdio.h>

struct ow_vae {
    char *folder;
    ow_vae_network network;
    ow_vae_runner runner;
};

extern const ow_vae_family ow_vae_qwen_image, ow_vae_flux2, ow_vae_kl;

static const ow_vae_family *const families[] = {&ow_vae_qwen_image, &ow_vae_flux2, &ow_vae_kl};

static void warn_of_unknown_keys(ow_config *config, const ow_vae_family *family) {
    const char *key;
    const json_t *value;
    json_object_foreach(config->root, key, value) {
        char spaced[64];
        snprintf(spaced, sizeof spaced, " %s ", key);
        if (key[0] != '_' && !json_is_null(value) && !strstr(family->keys, spaced))
            ow_warn(config->report, "%s: \"%s\" is not a known setting of %s, and is ignored", config->path, key,
                    family->class_name);
    }
}

static ow_status describe(ow_config *config, ow_vae_network *network) {
    const char *name = ow_config_text(config, config->root, "_class_name", "");
    for (size_t i = 0; i < OW_COUNT(families); i++) {
        if (strcmp(name, families[i]->class_name) == 0) {
            warn_of_unknown_keys(config, families[i]);
            const ow_vae_outline outline = families[i]->read(config, network);
            OW_TRY(config->status);
            return ow_vae_network_build(&outline, network, config->error);
        }
    }
    ow_config_refuse(config, "\"_class_name\" is \"%s\"", name);
    for (size_t i = 0; i < OW_COUNT(families); i++)
        ow_error_set(config->error, "%s%s %s", config->error->message,
                     i ? "," : "; the autoencoders that are supported are", families[i]->class_name);
    return config->status;
}

static ow_status start(ow_vae *vae, const char *folder, int threads, ow_error *error) {
    vae->folder = ow_strdup(folder);
    ow_config config = {.path = ow_arena_format(&vae->network.names, "%s/config.json", folder),
                        .report = vae->runner.report,
                        .error = error};
    if (!vae->folder || !config.path)
        return ow_out_of_memory(error);
    OW_TRY(ow_json_read_object(config.path, &config.root, error));
    const ow_status status = describe(&config, &vae->network);
    json_decref(config.root);
    OW_TRY(status);
    OW_TRY(ow_pool_new(threads, &vae->runner.pool, error));
    return ow_executor_open(threads, &vae->runner.executor, error);
}

ow_status ow_vae_open(const char *folder, int threads, const ow_callbacks *report, ow_vae **vae, ow_error *error) {
    *vae = ow_alloc(1, sizeof **vae);
    if (!*vae)
        return ow_out_of_memory(error);
    (*vae)->runner = (ow_vae_runner){.network = &(*vae)->network, .report = report};
    const ow_status status = start(*vae, folder, threads, error);
    if (status != OW_OK) {
        ow_vae_close(*vae);
        *vae = NULL;
    }
    return status;
}

void ow_vae_close(ow_vae *vae) {
    if (!vae)
        return;
    if (vae->runner.executor)
        vae->runner.executor->close(vae->runner.executor);
    ow_pool_free(vae->runner.pool);
    ow_weights_close(&vae->runner.tensors);
    ow_vae_network_free(&vae->network);
    ow_free(vae->folder);
    ow_free(vae);
}

int32_t ow_vae_row_side(const ow_vae *vae) {
    return OW_VAE_PATCH << vae->network.halvings;
}

int32_t ow_vae_row_channels(const ow_vae *vae) {
    return ow_vae_packed_channels(&vae->network);
}

ow_status ow_vae_check_weights(ow_vae *vae, ow_error *error) {
    ow_weights *tensors = &vae->runner.tensors;
    return tensors->file_count > 0 ? OW_OK : ow_vae_open_tensors(vae->folder, &vae->network, tensors, error);
}

typedef struct {
    const ow_vae_half *half;
    ow_vae_image images[2];
    char *memory;
    size_t bytes;
} pass;

static size_t image_bytes(ow_vae_image image) {
    return (size_t)image.width * (size_t)image.height * (size_t)image.channels * sizeof(float);
}

static size_t image_room(ow_vae_image image) {
    return ow_round_up(image_bytes(image), OW_PAGE);
}

// Gives the image that the step writes its shape.
static ow_vae_image *shape_output(pass *p, const ow_vae_step *step) {
    const ow_vae_image from = p->images[step->from];
    const int32_t halves = step->resize == OW_VAE_HALVE ? 1 : step->resize == OW_VAE_DOUBLE ? 4 : 2;
    ow_vae_image *to = &p->images[step->to];
    *to = (ow_vae_image){NULL, from.width * halves / 2, from.height * halves / 2, step->channels};
    return to;
}

// A pass with its size, and as yet no memory, for an image of so many pixels.
static pass plan(const ow_vae *vae, const ow_vae_half *half, int32_t width, int32_t height) {
    const int32_t halvings = half == &vae->network.decoder ? vae->network.halvings : 0;
    pass planned = {half, {{NULL, width >> halvings, height >> halvings, half->first_channels}}}, p = planned;
    for (const ow_vae_step *step = half->steps; step < half->steps + half->count; step++) {
        shape_output(&p, step);
        const size_t scratch = ow_vae_scratch_bytes(&vae->runner, step, p.images[step->from], p.images[step->to]);
        planned.bytes = OW_MAX(planned.bytes, image_room(p.images[0]) + scratch + image_room(p.images[1]));
    }
    return planned;
}

size_t ow_vae_encode_bytes(const ow_vae *vae, int32_t width, int32_t height) {
    return plan(vae, &vae->network.encoder, width, height).bytes;
}

size_t ow_vae_decode_bytes(const ow_vae *vae, int32_t width, int32_t height) {
    return plan(vae, &vae->network.decoder, width, height).bytes;
}

static ow_status begin(ow_vae *vae, const ow_vae_half *half, int32_t width, int32_t height, pass *p, ow_error *error) {
    const int32_t side = ow_vae_row_side(vae);
    if (OW_MIN(width, height) < side || OW_MAX(width, height) > OW_VAE_MAX_SIDE || width % side || height % side)
        return ow_refuse(error, "%s cannot take an image of %d x %d: its sides must be multiples of %d, up to %d",
                         vae->folder, width, height, side, OW_VAE_MAX_SIDE);
    OW_TRY(ow_vae_check_weights(vae, error));
    *p = plan(vae, half, width, height);
    p->memory = ow_pages_alloc(p->bytes);
    p->images[0].values = (float *)p->memory;
    return p->memory ? OW_OK : ow_out_of_memory(error);
}

static ow_status run(const ow_vae *vae, pass *p, ow_vae_image *result, ow_error *error) {
    *result = p->images[0];
    for (const ow_vae_step *step = p->half->steps; step < p->half->steps + p->half->count; step++) {
        ow_vae_image *to = shape_output(p, step);
        to->values = (float *)(p->memory + (step->to == 0 ? 0 : p->bytes - image_room(*to)));
        OW_TRY(ow_vae_run_step(&vae->runner, step, p->images[step->from], *to, p->memory + image_room(p->images[0]),
                               error));
        *result = *to;
    }
    return ow_file_check_unchanged(vae->runner.tensors.files[0], error);
}

static int64_t packed_count(const ow_vae *vae, const ow_vae_image *latents) {
    return (int64_t)latents->width * latents->height * vae->network.latent_channels;
}

// The latent that belongs at this index of the rows.
static float *latent_at(const ow_vae *vae, const ow_vae_image *latents, int64_t index) {
    const int64_t patch = OW_VAE_PATCH, row = index / ow_vae_row_channels(vae), across = latents->width / patch;
    const int64_t column = index % ow_vae_row_channels(vae), channels = vae->network.latent_channels;
    const int64_t channel = vae->network.channels_last ? column % channels : column / (patch * patch);
    const int64_t place = vae->network.channels_last ? column / channels : column % (patch * patch);
    const int64_t y = row / across * patch + place / patch, x = row % across * patch + place % patch;
    return latents->values + (y * latents->width + x) * latents->channels + channel;
}

ow_status ow_vae_encode(ow_vae *vae, const float *pixels, int32_t width, int32_t height, float *rows, ow_error *error) {
    const ow_vae_network *network = &vae->network;
    pass p;
    OW_TRY(begin(vae, &network->encoder, width, height, &p, error));
    memcpy(p.memory, pixels, image_bytes(p.images[0]));
    ow_vae_image latents;
    const ow_status status = run(vae, &p, &latents, error);
    for (int64_t i = 0; status == OW_OK && i < packed_count(vae, &latents); i++) {
        const int64_t channel = i % ow_vae_row_channels(vae);
        rows[i] = (*latent_at(vae, &latents, i) - network->mean[channel]) / network->deviation[channel];
    }
    ow_pages_free(p.memory, p.bytes);
    return status;
}

ow_status ow_vae_decode(ow_vae *vae, const float *rows, int32_t width, int32_t height, float *pixels, ow_error *error) {
    const ow_vae_network *network = &vae->network;
    pass p;
    OW_TRY(begin(vae, &network->decoder, width, height, &p, error));
    for (int64_t i = 0; i < packed_count(vae, &p.images[0]); i++) {
        const int64_t channel = i % ow_vae_row_channels(vae);
        *latent_at(vae, &p.images[0], i) = rows[i] * network->deviation[channel] + network->mean[channel];
    }
    ow_vae_image result;
    const ow_status status = run(vae, &p, &result, error);
    if (status == OW_OK)
        memcpy(pixels, result.values, image_bytes(result));
    ow_pages_free(p.memory, p.bytes);
    return status;
}
