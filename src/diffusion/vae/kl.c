// Stable Diffusion's autoencoder, which Z-Image has too; and FLUX.2's, which adds a batch norm over the packed latents.
#include "diffusion/vae/family.h"

#include <math.h>
#include <string.h>

static const ow_vae_attention_names attention = {"group_norm", {"to_q", "to_k", "to_v"}, "to_out.0"};

static int32_t read_widths(ow_config *config, const char *key, int32_t groups, int32_t *widths) {
    const int32_t levels = ow_vae_config_sizes(config, key, OW_VAE_MAX_CHANNELS, widths);
    for (int32_t level = 0; level < levels; level++)
        if (widths[level] % groups != 0)
            ow_config_refuse(config, "each of \"%s\" must be a multiple of \"norm_num_groups\"", key);
    return levels;
}

static void check_block_types(ow_config *config, const char *key, const char *type, int32_t levels) {
    const json_t *list = ow_config_get(config->root, key);
    bool valid = list ? json_array_size(list) == (size_t)levels : levels == 4;
    for (size_t i = 0; valid && i < json_array_size(list); i++) {
        const char *named = json_string_value(json_array_get(list, i));
        valid = named && strcmp(named, type) == 0;
    }
    if (!valid)
        ow_config_refuse(config, "\"%s\" is supported only as one \"%s\" for each of \"block_out_channels\"", key,
                         type);
}

static ow_vae_outline read_layout(ow_config *config, ow_vae_network *network) {
    const json_t *root = config->root;
    ow_vae_config_only(config, "act_fn", "\"silu\"");
    ow_vae_config_only(config, "in_channels", "3");
    ow_vae_config_only(config, "out_channels", "3");
    network->latent_channels = ow_config_size(config, "latent_channels", OW_REQUIRED, OW_VAE_MAX_LATENTS);
    network->norm_groups = ow_config_size(config, "norm_num_groups", 32, OW_VAE_MAX_CHANNELS);
    ow_vae_outline outline = {.blocks = ow_config_size(config, "layers_per_block", OW_REQUIRED, OW_VAE_MAX_BLOCKS),
                              .attention =
                                  ow_config_flag(config, root, "mid_block_add_attention", true) ? &attention : NULL,
                              .quant_conv = ow_config_flag(config, root, "use_quant_conv", true),
                              .post_quant_conv = ow_config_flag(config, root, "use_post_quant_conv", true),
                              .resampler = "conv",
                              .output_norm = "conv_norm_out"};
    const int32_t levels = read_widths(config, "block_out_channels", network->norm_groups, outline.encoder_widths);
    const char *own = "decoder_block_out_channels", *key = ow_config_get(root, own) ? own : "block_out_channels";
    if (read_widths(config, key, network->norm_groups, outline.decoder_widths) != levels)
        ow_config_refuse(config, "\"%s\" must be as long as \"block_out_channels\"", own);
    check_block_types(config, "down_block_types", "DownEncoderBlock2D", levels);
    check_block_types(config, "up_block_types", "UpDecoderBlock2D", levels);
    network->halvings = levels - 1;
    outline.first_width = outline.encoder_widths[0];
    return outline;
}

static ow_vae_outline read_kl(ow_config *config, ow_vae_network *network) {
    ow_config_defaults(config, "{\"block_out_channels\": [64], \"layers_per_block\": 1, \"latent_channels\": 4}");
    ow_vae_config_only(config, "latents_mean", "null");
    ow_vae_config_only(config, "latents_std", "null");
    const ow_vae_outline outline = read_layout(config, network);
    const float shift = (float)ow_config_number(config, config->root, "shift_factor", 0);
    const float deviation = (float)(1 / ow_config_number(config, config->root, "scaling_factor", 0.18215));
    if (!isfinite(shift) || !isnormal(deviation))
        ow_config_refuse(config, "\"shift_factor\" or \"scaling_factor\" is out of range");
    for (int32_t i = 0; i < ow_vae_packed_channels(network); i++) {
        network->mean[i] = shift;
        network->deviation[i] = deviation;
    }
    network->channels_last = true;
    return outline;
}

static ow_vae_outline read_flux2(ow_config *config, ow_vae_network *network) {
    ow_config_defaults(
        config, "{\"block_out_channels\": [128, 256, 512, 512], \"layers_per_block\": 2, \"latent_channels\": 32}");
    ow_vae_config_only(config, "patch_size", "[2, 2]");
    network->batch_norm = "bn";
    network->batch_norm_epsilon = (float)ow_config_number(config, config->root, "batch_norm_eps", 1e-4);
    return read_layout(config, network);
}

const ow_vae_family ow_vae_kl = {
    "AutoencoderKL",
    " act_fn block_out_channels down_block_types force_upcast in_channels latent_channels layers_per_block"
    " mid_block_add_attention norm_num_groups out_channels sample_size scaling_factor shift_factor up_block_types"
    " use_post_quant_conv use_quant_conv ",
    read_kl,
};

const ow_vae_family ow_vae_flux2 = {
    "AutoencoderKLFlux2",
    " act_fn batch_norm_eps batch_norm_momentum block_out_channels decoder_block_out_channels down_block_types"
    " force_upcast in_channels latent_channels layers_per_block mid_block_add_attention norm_num_groups out_channels"
    " patch_size sample_size up_block_types use_post_quant_conv use_quant_conv ",
    read_flux2,
};
