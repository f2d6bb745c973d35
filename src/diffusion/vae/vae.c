// A pass takes one block of the host's memory. Image 0 lies at its start and image 1 at its end, with a step's scratch
// between them, and the third image, if any, after that. If the images are in a file, it is all scratch.
#include "diffusion/vae/vae.h"

#include "diffusion/vae/family.h"
#include "diffusion/vae/layers.h"
#include "os/pages.h"
#include "os/path.h"
#include "os/system.h"

#include <stdio.h>

// What else may come into memory during a pass: code and stacks, and the kernels that a GPU's driver loads late.
#define LATE_BYTES (4 * OW_MIB)
#define LATE_DRIVER_BYTES (256 * OW_MIB)

struct ow_vae {
    ow_vae_options options;
    ow_vae_network network;
    ow_vae_runner runner;
};

extern const ow_vae_family ow_vae_qwen_image, ow_vae_qwen_image21, ow_vae_flux2, ow_vae_kl;

static const ow_vae_family *const families[] = {&ow_vae_qwen_image, &ow_vae_qwen_image21, &ow_vae_flux2, &ow_vae_kl};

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
            network->patch = OW_VAE_PATCH;
            network->colours = OW_VAE_COLOURS;
            const ow_vae_outline outline = families[i]->read(config, network);
            OW_TRY(config->status);
            const ow_status status = ow_vae_network_build(&outline, network, config->error);
            if (status == OW_REFUSED)
                ow_error_prefix(config->error, "%s: ", config->path);
            return status;
        }
    }
    ow_config_refuse(config, "\"_class_name\" is \"%s\"", name);
    for (size_t i = 0; i < OW_COUNT(families); i++)
        ow_error_set(config->error, "%s%s %s", config->error->message,
                     i ? "," : "; the autoencoders that are supported are", families[i]->class_name);
    return config->status;
}

static ow_status start(ow_vae *vae, ow_error *error) {
    const char *folder = vae->options.folder;
    if (!vae->options.file)
        vae->options.file = ow_arena_format(&vae->network.names, "%s/diffusion_pytorch_model.safetensors", folder);
    ow_config config = {.path = ow_arena_format(&vae->network.names, "%s/config.json", folder),
                        .report = vae->runner.report,
                        .error = error};
    if (!vae->options.file || !config.path)
        return ow_out_of_memory(error);
    OW_TRY(ow_json_read_object(config.path, &config.root, error));
    const ow_status status = describe(&config, &vae->network);
    json_decref(config.root);
    OW_TRY(status);
    return ow_pool_new(vae->options.threads, &vae->runner.pool, error);
}

ow_status ow_vae_open(const ow_vae_options *options, ow_vae **vae, ow_error *error) {
    *vae = ow_alloc(1, sizeof **vae);
    if (!*vae)
        return ow_out_of_memory(error);
    (*vae)->options = *options;
    (*vae)->runner = (ow_vae_runner){&(*vae)->network, .device = options->device, .report = options->report};
    const ow_status status = start(*vae, error);
    if (status != OW_OK) {
        ow_vae_close(*vae);
        *vae = NULL;
    }
    return status;
}

void ow_vae_close(ow_vae *vae) {
    if (!vae)
        return;
    ow_pool_free(vae->runner.pool);
    ow_weights_close(&vae->runner.tensors);
    ow_vae_network_free(&vae->network);
    ow_free(vae);
}

int32_t ow_vae_row_side(const ow_vae *vae) {
    return vae->network.patch << vae->network.halvings;
}

int32_t ow_vae_row_channels(const ow_vae *vae) {
    return ow_vae_packed_channels(&vae->network);
}

ow_status ow_vae_check_weights(ow_vae *vae, ow_error *error) {
    ow_weights *tensors = &vae->runner.tensors;
    return tensors->file_count > 0 ? OW_OK : ow_vae_open_tensors(vae->options.file, &vae->network, tensors, error);
}

// ---- Planning a pass ----

typedef struct {
    const ow_vae *vae;
    const ow_vae_half *half;
    ow_vae_image images[OW_VAE_IMAGES];
    size_t largest[OW_VAE_IMAGES]; // the room that each needs
    ow_vae_cost cost;

    ow_file *file; // NULL if the images are in memory
    char *memory, *card;
    size_t bytes;
} pass;

static size_t image_room(const ow_vae_image *image) {
    return ow_round_up((size_t)image->height * ow_vae_line_bytes(image), OW_PAGE);
}

// Gives the image that the step writes its shape.
static ow_vae_image *shape_output(ow_vae_image *images, const ow_vae_step *step) {
    const ow_vae_image from = images[step->from];
    const int32_t halves = step->resize == OW_VAE_HALVE ? 1 : step->resize == OW_VAE_DOUBLE ? 4 : 2;
    images[step->to] = (ow_vae_image){NULL, from.width * halves / 2, from.height * halves / 2, step->channels};
    return &images[step->to];
}

static double flops_of(const ow_vae_step *step, const ow_vae_image *to) {
    const double pixels = (double)to->width * to->height;
    if (step->kind == OW_VAE_ATTENTION)
        return 4 * pixels * pixels * step->outputs;
    return step->kind == OW_VAE_SHORTCUT ? 0 : 2 * pixels * step->kernel * step->kernel * step->inputs * step->outputs;
}

// A pass with its sizes, and as yet no memory, for an image of so many pixels.
static pass plan(const ow_vae *vae, const ow_vae_half *half, int32_t width, int32_t height) {
    const int32_t halvings = half == &vae->network.decoder ? vae->network.halvings : 0;
    pass p = {vae, half, {{NULL, width >> halvings, height >> halvings, half->first_channels}}};
    ow_vae_image images[OW_VAE_IMAGES] = {p.images[0]};
    p.largest[0] = image_room(&images[0]);
    for (const ow_vae_step *step = half->steps; step < half->steps + half->count; step++) {
        const ow_vae_image *to = shape_output(images, step);
        const ow_vae_scratch scratch = ow_vae_scratch_of(&vae->runner, step, images[step->from], *to);
        p.largest[step->to] = OW_MAX(p.largest[step->to], image_room(to));
        p.cost.least = OW_MAX(p.cost.least, scratch.host + scratch.windows);
        p.cost.most = OW_MAX(p.cost.most, image_room(&images[0]) + scratch.host + image_room(&images[1]));
        p.cost.card = OW_MAX(p.cost.card, scratch.card);
        p.cost.flops += flops_of(step, to);
    }
    p.cost.most = OW_MAX(p.cost.most + p.largest[2], p.cost.least);
    p.cost.margin = ow_has_own_memory(vae->runner.device) ? LATE_DRIVER_BYTES : LATE_BYTES;
    return p;
}

ow_vae_cost ow_vae_encode_cost(const ow_vae *vae, int32_t width, int32_t height) {
    return plan(vae, &vae->network.encoder, width, height).cost;
}

ow_vae_cost ow_vae_decode_cost(const ow_vae *vae, int32_t width, int32_t height) {
    return plan(vae, &vae->network.decoder, width, height).cost;
}

// ---- Running it ----

// The caller's pixels count, since it may not have touched them yet.
static bool has_room(const ow_vae *vae, size_t bytes, int32_t width, int32_t height) {
    const uint64_t pixels = OW_VAE_COLOURS * sizeof(float) * (uint64_t)width * (uint64_t)height;
    return !vae->options.cap || ow_resident_bytes() + bytes + pixels <= *vae->options.cap;
}

static ow_status open_scratch(pass *p, ow_error *error) {
    OW_SCOPED(ow_free_at) char *folder = NULL;
    OW_TRY(ow_scratch_folder(p->vae->options.scratch, &folder, error));
    OW_TRY(ow_file_scratch(folder, &p->file, error));
    ow_file_bypass_cache(p->file);
    return ow_file_reserve(p->file, p->largest[0] + p->largest[1] + p->largest[2], error);
}

static ow_status begin(ow_vae *vae, const ow_vae_half *half, int32_t width, int32_t height, pass *p, ow_error *error) {
    ow_device *device = vae->runner.device;
    const int32_t side = ow_vae_row_side(vae);
    if (OW_MIN(width, height) < side || OW_MAX(width, height) > OW_VAE_MAX_SIDE || width % side || height % side)
        return ow_refuse(error, "%s cannot take an image of %d x %d: its sides must be multiples of %d, up to %d",
                         vae->options.folder, width, height, side, OW_VAE_MAX_SIDE);
    OW_TRY(ow_vae_check_weights(vae, error));
    *p = plan(vae, half, width, height);
    if (p->cost.least < p->cost.most && !has_room(vae, p->cost.most + p->cost.margin, width, height))
        OW_TRY(open_scratch(p, error));
    p->bytes = p->file ? p->cost.least : p->cost.most;
    p->memory = ow_pages_alloc(p->bytes);
    if (!p->memory)
        return ow_out_of_memory(error);
    if (p->cost.card > 0 && !(p->card = device->allocate(device, OW_DEVICE_MEMORY, p->cost.card)))
        return ow_fail(error, "the GPU has no %s left for the VAE; lower --device-memory",
                       ow_size_label(p->cost.card).text);
    return OW_OK;
}

static void end(pass *p) {
    if (p->card)
        p->vae->runner.device->release(p->vae->runner.device, OW_DEVICE_MEMORY, p->card, p->cost.card);
    ow_pages_free(p->memory, p->bytes);
    ow_file_close(p->file);
}

// Between steps, an image in the file has the start of the memory as its window.
static ow_vae_image placed(const pass *p, int index) {
    ow_vae_image image = p->images[index];
    const size_t third = p->bytes - p->largest[2];
    image.file = p->file;
    image.offset = (index > 0 ? p->largest[0] : 0) + (index > 1 ? p->largest[1] : 0);
    image.values = (float *)(p->memory + (p->file || index == 0 ? 0 : index == 1 ? third - image_room(&image) : third));
    return image;
}

// Copies between a pixel of the network's first or last image and the caller's array.
typedef void exchange(const pass *p, const ow_vae_image *image, int64_t y, int64_t x, float *array);

static ow_status exchange_all(const pass *p, int index, bool inward, exchange *one, float *array, ow_error *error) {
    ow_vae_image image = placed(p, index);
    for (int32_t first = 0; first < image.height; first += OW_VAE_STRIP_LINES) {
        const int32_t last = OW_MIN(first + OW_VAE_STRIP_LINES, image.height);
        ow_vae_move_window(&image, first);
        if (!inward)
            OW_TRY(ow_vae_load_lines(&image, first, last, error));
        for (int64_t y = first; y < last; y++)
            for (int64_t x = 0; x < image.width; x++)
                one(p, &image, y, x, array);
        if (inward)
            OW_TRY(ow_vae_save_lines(&image, last, error));
    }
    return OW_OK;
}

static ow_status run(pass *p, exchange *put, const float *input, exchange *get, float *output, ow_error *error) {
    const ow_vae_runner *runner = &p->vae->runner;
    OW_TRY(exchange_all(p, 0, true, put, (float *)input, error));
    for (const ow_vae_step *step = p->half->steps; step < p->half->steps + p->half->count; step++) {
        shape_output(p->images, step);
        char *scratch = p->memory + (p->file ? 0 : image_room(&p->images[0]));
        OW_TRY(ow_vae_run_step(runner, step, placed(p, step->from), placed(p, step->to), scratch, p->card, error));
    }
    OW_TRY(ow_file_check_unchanged(runner->tensors.files[0], error));
    return exchange_all(p, p->half->steps[p->half->count - 1].to, false, get, output, error);
}

// ---- The caller's pixels and rows ----

static void put_pixel(const pass *p, const ow_vae_image *image, int64_t y, int64_t x, float *pixels) {
    float *pixel = ow_vae_pixel(image, y, x);
    for (int64_t c = 0; c < p->vae->network.colours; c++)
        pixel[c] = c < OW_VAE_COLOURS ? pixels[(y * image->width + x) * OW_VAE_COLOURS + c] : 1;
}

static void get_pixel(const pass *p, const ow_vae_image *image, int64_t y, int64_t x, float *pixels) {
    (void)p;
    memcpy(pixels + (y * image->width + x) * OW_VAE_COLOURS, ow_vae_pixel(image, y, x), OW_VAE_COLOURS * sizeof(float));
}

static float *row_of(const ow_vae_network *network, const ow_vae_image *latents, int64_t y, int64_t x, float *rows) {
    const int64_t patch = network->patch;
    return rows + (y / patch * (latents->width / patch) + x / patch) * ow_vae_packed_channels(network);
}

static int64_t column_of(const ow_vae_network *network, int64_t y, int64_t x, int64_t channel) {
    const int64_t patch = network->patch, place = y % patch * patch + x % patch;
    return network->channels_last ? place * network->latent_channels + channel : channel * patch * patch + place;
}

static void put_latent(const pass *p, const ow_vae_image *latents, int64_t y, int64_t x, float *rows) {
    const ow_vae_network *network = &p->vae->network;
    const float *row = row_of(network, latents, y, x, rows);
    for (int64_t c = 0; c < network->latent_channels; c++) {
        const int64_t column = column_of(network, y, x, c);
        ow_vae_pixel(latents, y, x)[c] = row[column] * network->deviation[column] + network->mean[column];
    }
}

static void get_latent(const pass *p, const ow_vae_image *latents, int64_t y, int64_t x, float *rows) {
    const ow_vae_network *network = &p->vae->network;
    float *row = row_of(network, latents, y, x, rows);
    for (int64_t c = 0; c < network->latent_channels; c++) {
        const int64_t column = column_of(network, y, x, c);
        row[column] = (ow_vae_pixel(latents, y, x)[c] - network->mean[column]) / network->deviation[column];
    }
}

ow_status ow_vae_encode(ow_vae *vae, const float *pixels, int32_t width, int32_t height, float *rows, ow_error *error) {
    OW_SCOPED(end) pass p = {0};
    OW_TRY(begin(vae, &vae->network.encoder, width, height, &p, error));
    return run(&p, put_pixel, pixels, get_latent, rows, error);
}

ow_status ow_vae_decode(ow_vae *vae, const float *rows, int32_t width, int32_t height, float *pixels, ow_error *error) {
    OW_SCOPED(end) pass p = {0};
    OW_TRY(begin(vae, &vae->network.decoder, width, height, &p, error));
    return run(&p, put_latent, rows, get_pixel, pixels, error);
}
