// A group norm over a whole image. Its statistics go into its weight and bias, so that strips can apply it alone.
#pragma once

#include "diffusion/vae/layers.h"

size_t ow_vae_group_sums_bytes(int32_t channels);
// Afterwards the norm of a value is value * norm_weight + norm_bias. `sums` is scratch of the size above, and an image
// in a file has a window of a strip's lines.
ow_status ow_vae_fold_group_norm(const ow_vae_runner *runner, ow_vae_image image, int32_t channels, double *sums,
                                 const ow_vae_weights *weights, ow_error *error);
