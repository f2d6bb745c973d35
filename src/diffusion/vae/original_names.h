// The names that an autoencoder's tensors have outside diffusers, as in the files that ComfyUI loads.
#pragma once

#include "diffusion/vae/network.h"
#include "format/safetensors.h"

// Gives diffusers' names to tensors that have those of Stable Diffusion's or Wan's own code. Others keep theirs.
ow_status ow_vae_rename_tensors(const ow_vae_network *network, ow_weights *tensors, ow_error *error);
