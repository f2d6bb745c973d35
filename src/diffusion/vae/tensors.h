// An autoencoder's tensors: from their file to the layout that the layers use.
#pragma once

#include "diffusion/vae/network.h"
#include "format/safetensors.h"

// One step's, in f32.
typedef struct {
    float *kernel;                  // [outputs,kernel,kernel,inputs]
    float *bias;                    // [outputs]
    float *norm_weight, *norm_bias; // [inputs]
    void *staging;                  // of ow_vae_staging_bytes
} ow_vae_weights;

size_t ow_vae_staging_bytes(const ow_vae_step *step);

// Opens the file, checks the tensors of every step, and fills in the network's statistics if they are stored.
// On failure `tensors` is left empty.
ow_status ow_vae_open_tensors(const char *path, ow_vae_network *network, ow_weights *tensors, ow_error *error);
ow_status ow_vae_read_step(const ow_weights *tensors, const ow_vae_network *network, const ow_vae_step *step,
                           const ow_vae_weights *weights, ow_error *error);
