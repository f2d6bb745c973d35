// An autoencoder as two lists of steps, and the layers from which a family's file makes them.
//
// Steps work on two pictures of [height,width,channels]: the one that flows through the network, and a spare.
// Names are diffusers' modules. A family writes straight through: the first problem is kept in the config.
#pragma once

#include "base/memory.h"
#include "model/config.h"

enum {
    OW_VAE_COLOURS = 3,
    OW_VAE_PATCH = 2, // a row holds PATCH x PATCH latents: channel by channel, and within that line by line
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

// to = convolution(silu(norm(from))), where only the convolution is a must.
typedef struct {
    const char *module; // NULL for attention: `from` holds queries, keys and values, and the result replaces the first
    const char *norm;
    bool activates;
    int32_t kernel; // 1 or 3
    ow_vae_resize resize;
    int32_t inputs, outputs; // it reads the first `inputs` channels
    int from, to;            // 0 or 1; they may be one picture if its shape stays
    bool adds;
    int32_t first_channel, channels; // where the outputs lie among those of `to`, and how many that has
} ow_vae_step;

typedef struct {
    ow_vae_step *steps;
    size_t count, capacity;
    int32_t first_channels; // of picture 0, which is the input
    int current;            // the picture that holds the result so far
    int32_t channels;       // of that picture
} ow_vae_half;

typedef struct {
    int32_t halvings, latent_channels;
    // Of a group norm over the whole picture, with a weight and a bias; 0 for an RMS norm of each pixel, with a gamma.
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
    return network->latent_channels * OW_VAE_PATCH * OW_VAE_PATCH;
}

void ow_vae_network_free(ow_vae_network *network);

typedef struct {
    ow_config *config;
    ow_vae_network *network;
    ow_vae_half *half;
} ow_vae_builder;

typedef struct {
    const char *class_name;
    const char *keys; // all that its config is known to have, each between spaces
    void (*describe)(ow_vae_builder *builder);
} ow_vae_family;

extern const ow_vae_family ow_vae_qwen_image, ow_vae_flux2;

// A list of at most OW_VAE_MAX_LEVELS whole numbers from 1 to `most`. Returns their count, which is never 0.
int32_t ow_vae_config_sizes(ow_config *config, const char *key, int32_t most, int32_t *sizes);
// Refuses any value of the key but this one, which is JSON.
void ow_vae_config_only(ow_config *config, const char *key, const char *json);

const char *ow_vae_name(ow_vae_builder *builder, const char *format, ...) OW_PRINTF(2, 3);
// The layers that follow go to this half.
void ow_vae_begin(ow_vae_builder *builder, ow_vae_half *half, int32_t channels);

void ow_vae_convolution(ow_vae_builder *builder, const char *module, int32_t kernel, int32_t outputs);
void ow_vae_resample(ow_vae_builder *builder, const char *module, ow_vae_resize resize, int32_t outputs);
// A norm, SiLU and a 3x3 convolution.
void ow_vae_output(ow_vae_builder *builder, const char *norm, const char *module, int32_t outputs);
// Two of those, added to the input, which a 1x1 convolution brings to their width if need be.
void ow_vae_residual(ow_vae_builder *builder, const char *block, int32_t outputs);

// Modules within an attention block. `projections` is one for queries, keys and values together, or three.
typedef struct {
    const char *norm, *projections[3], *output;
} ow_vae_attention_names;

// A residual block, one head of attention among all pixels (unless `names` is NULL), and another residual block.
void ow_vae_middle(ow_vae_builder *builder, const char *block, const ow_vae_attention_names *names);
