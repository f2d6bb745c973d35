// An autoencoder as two lists of steps, made from an outline that its family reads from the config.
//
// Steps work on images of [height,width,channels]: the one that flows through the network, a spare, and perhaps a third
// for the shortcut round a level.
// Names are diffusers' modules.
#pragma once

#include "base/memory.h"

enum {
    OW_VAE_COLOURS = 3,
    OW_VAE_PATCH = 2, // the usual `patch`, and the largest
    OW_VAE_IMAGES = 3,
    OW_VAE_MAX_LEVELS = 8,
    OW_VAE_MAX_BLOCKS = 16,
    OW_VAE_MAX_CHANNELS = 4096,
    OW_VAE_MAX_LATENTS = 256,
};

typedef enum {
    OW_VAE_SAME,
    OW_VAE_HALVE,  // a stride of 2, with zeros only to the right and below
    OW_VAE_DOUBLE, // each pixel becomes four, before the convolution
} ow_vae_resize;

typedef enum {
    OW_VAE_CONVOLUTION, // to = convolution(silu(norm(from))), where only the convolution is a must
    OW_VAE_ATTENTION,   // `from` holds queries, keys and values, and the result replaces the first
    OW_VAE_SHORTCUT,    // see shortcut.h
} ow_vae_step_kind;

typedef struct {
    ow_vae_step_kind kind;
    const char *module; // of a convolution
    const char *norm;
    bool activates;
    int32_t kernel; // 1 or 3
    ow_vae_resize resize;
    int32_t inputs, outputs; // it reads the first `inputs` channels
    int from, to;            // they may be one image if its shape stays
    int32_t frames;          // of a shortcut: how many it would take as one in a video
    bool adds;
    int32_t first_channel, channels; // where the outputs lie among those of `to`, and how many that has
} ow_vae_step;

typedef struct {
    ow_vae_step *steps;
    size_t count, capacity;
    int32_t first_channels; // of image 0, which is the input
} ow_vae_half;

typedef struct {
    int32_t halvings, latent_channels;
    int32_t blocks;     // as in the outline
    int32_t patch;      // a row holds patch x patch latents: channel by channel, and within that line by line
    int32_t colours;    // OW_VAE_COLOURS, or one more for opacity, which is full going in and dropped coming out
    bool channels_last; // a row holds its latents one after the other, each with all its channels
    // Of a group norm over the whole image, with a weight and a bias; 0 for an RMS norm of each pixel, with a gamma.
    int32_t norm_groups;
    // A row's channels are stored less their mean, and over their deviation. If `batch_norm` names a module, these come
    // from its running statistics once the weights are open.
    float mean[OW_VAE_MAX_LATENTS * OW_VAE_PATCH * OW_VAE_PATCH];
    float deviation[OW_VAE_MAX_LATENTS * OW_VAE_PATCH * OW_VAE_PATCH];
    const char *batch_norm;
    float batch_norm_epsilon;
    ow_vae_half encoder; // ends with the latents' means, and then their log-variances
    ow_vae_half decoder;
    ow_arena names;
} ow_vae_network;

static inline int32_t ow_vae_packed_channels(const ow_vae_network *network) {
    return network->latent_channels * network->patch * network->patch;
}

// Modules within an attention block. `projections` is one for queries, keys and values together, or three.
typedef struct {
    const char *norm, *projections[3], *output;
} ow_vae_attention_names;

// Every family is levels of residual blocks with a resampler between them, and attention at the smallest size.
typedef struct {
    int32_t blocks; // residual ones in a level of the encoder; the decoder has one more
    int32_t first_width;
    int32_t encoder_widths[OW_VAE_MAX_LEVELS], decoder_widths[OW_VAE_MAX_LEVELS]; // from the largest image down
    bool upsamplers_halve_width;
    bool quant_conv, post_quant_conv;
    const ow_vae_attention_names *attention; // NULL for none
    const char *resampler, *output_norm;     // the ends of these modules' names
    bool flat_encoder;                       // its blocks and resamplers are numbered in one list, not by level
    // Each level has a shortcut round it, with so many frames for each halving, from the largest image down. Its
    // resampler is then "downsampler" or "upsampler", and not the first of a list.
    bool level_shortcuts;
    int32_t shortcut_frames[OW_VAE_MAX_LEVELS];
} ow_vae_outline;

// Makes the steps of a network whose other fields are set.
ow_status ow_vae_network_build(const ow_vae_outline *outline, ow_vae_network *network, ow_error *error);
void ow_vae_network_free(ow_vae_network *network);
