// The autoencoder between an image and the rows that a diffusion transformer works on. It runs forward only, in f32,
// and reads its weights a layer at a time. Where the cap has no room for the images between its layers, they lie in
// scratch, and only strips of them are in memory. Results depend neither on that nor on the number of threads.
//
// Pixels are [height,width,3], RGB in [-1, 1]. Rows are [height/side * width/side, channels], line by line: patches
// of latents, normalised, exactly as the transformer takes them. Width and height are multiples of the side.
#pragma once

#include "device/device.h"

enum { OW_VAE_MAX_SIDE = 16384 }; // of an image, in pixels

typedef struct ow_vae ow_vae;

// All that it points to must outlast the autoencoder.
typedef struct {
    const char *folder; // a pipeline's `vae`
    const char *file;   // NULL, or the weights in place of that folder's
    ow_device *device;  // NULL if it will be neither sized nor run
    int threads;
    const uint64_t *cap; // on the process's resident memory; NULL for none
    const char *scratch; // as --scratch gives it
    const ow_callbacks *report;
} ow_vae_options;

// Reads only config.json.
ow_status ow_vae_open(const ow_vae_options *options, ow_vae **vae, ow_error *error);
// NULL is allowed.
void ow_vae_close(ow_vae *vae);

// The side in pixels of the square that one row stands for, and the values in a row.
int32_t ow_vae_row_side(const ow_vae *vae);
int32_t ow_vae_row_channels(const ow_vae *vae);

// What one call below takes while it runs, beside the caller's pixels and rows.
typedef struct {
    size_t least, most; // of the host's memory: with its images in scratch, and with them in memory
    size_t margin;      // it takes the most only if the cap leaves so much more
    size_t card;        // of a GPU's
    double flops;
} ow_vae_cost;

// They need no weights.
ow_vae_cost ow_vae_encode_cost(const ow_vae *vae, int32_t width, int32_t height);
ow_vae_cost ow_vae_decode_cost(const ow_vae *vae, int32_t width, int32_t height);

// Opens the weights' file, and checks that it has every tensor of both halves in its right shape. The first of the
// calls below does this, if the caller has not.
ow_status ow_vae_check_weights(ow_vae *vae, ow_error *error);

// Gives the mode of the latents' distribution, not a sample of it.
ow_status ow_vae_encode(ow_vae *vae, const float *pixels, int32_t width, int32_t height, float *rows, ow_error *error);
// The pixels are not clamped.
ow_status ow_vae_decode(ow_vae *vae, const float *rows, int32_t width, int32_t height, float *pixels, ow_error *error);
