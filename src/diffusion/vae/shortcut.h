// The shortcut round a level of an autoencoder. It has no weights: pixels become channels and are averaged, or channels
// are repeated and become pixels.
#pragma once

#include "diffusion/vae/image.h"
#include "diffusion/vae/network.h"

// Makes `width` pixels of line y of the step's result.
void ow_vae_shortcut_line(const ow_vae_step *step, const ow_vae_image *from, int32_t y, int32_t width, float *line);
