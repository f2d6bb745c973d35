// Qwen-Image's autoencoder, which is one for video. An image is a first frame: a causal 3-D convolution has only zeros
// before it, so just its kernel's last frame counts, and the resamplers' `time_conv` begins with the second frame.
// Qwen-Image 2.1's also takes opacity, has a shortcut round each level, and gives a row for each latent.
#include "diffusion/vae/family.h"

#include <math.h>

static const ow_vae_attention_names attention = {"norm", {"to_qkv"}, "proj"};

// The config has a number for each latent channel, which serves its whole patch.
static void read_statistic(ow_config *config, const ow_vae_network *network, const char *key, bool divides,
                           float *values) {
    const json_t *list = ow_config_get(config->root, key);
    bool valid = json_array_size(list) == (size_t)network->latent_channels;
    for (int32_t i = 0; valid && i < ow_vae_packed_channels(network); i++) {
        const json_t *number = json_array_get(list, (size_t)(i / (network->patch * network->patch)));
        values[i] = (float)json_number_value(number);
        valid = json_is_number(number) && isfinite(values[i]) && (!divides || values[i] > 0);
    }
    if (!valid)
        ow_config_refuse(config, "\"%s\" must be a list of %d numbers%s, as \"z_dim\" says", key,
                         network->latent_channels, divides ? " above 0" : "");
}

static ow_vae_outline read_layout(ow_config *config, ow_vae_network *network) {
    ow_vae_config_only(config, "attn_scales", "[]");
    ow_vae_outline outline = {.first_width = ow_config_size(config, "base_dim", 96, OW_VAE_MAX_CHANNELS),
                              .blocks = ow_config_size(config, "num_res_blocks", 2, OW_VAE_MAX_BLOCKS),
                              .quant_conv = true,
                              .post_quant_conv = true,
                              .attention = &attention,
                              .resampler = "resample.1",
                              .output_norm = "norm_out"};
    const int32_t levels =
        ow_vae_config_sizes(config, "dim_mult", OW_VAE_MAX_CHANNELS / outline.first_width, outline.encoder_widths);
    for (int32_t level = 0; level < levels; level++) {
        outline.decoder_widths[level] = outline.encoder_widths[level] *= outline.first_width;
        if (outline.encoder_widths[level] < 2)
            ow_config_refuse(config, "\"base_dim\" must be 2 or more");
    }
    network->halvings = levels - 1;
    if (json_array_size(ow_config_get(config->root, "temperal_downsample")) != (size_t)network->halvings)
        ow_config_refuse(config, "\"temperal_downsample\" must be a list that is one shorter than \"dim_mult\"");
    network->latent_channels = ow_config_size(config, "z_dim", OW_REQUIRED, OW_VAE_MAX_LATENTS);
    read_statistic(config, network, "latents_mean", false, network->mean);
    read_statistic(config, network, "latents_std", true, network->deviation);
    return outline;
}

static ow_vae_outline read_first(ow_config *config, ow_vae_network *network) {
    ow_config_defaults(config,
                       "{\"z_dim\": 16, \"dim_mult\": [1, 2, 4, 4], \"temperal_downsample\": [false, true, true]}");
    ow_vae_config_only(config, "input_channels", "3");
    ow_vae_outline outline = read_layout(config, network);
    outline.upsamplers_halve_width = outline.flat_encoder = true;
    return outline;
}

static ow_vae_outline read_21(ow_config *config, ow_vae_network *network) {
    ow_config_defaults(config, "{\"z_dim\": 64, \"dim_mult\": [1, 2, 4, 8, 8], \"decoder_base_dim\": 144, "
                               "\"temperal_downsample\": [false, true, true, true]}");
    ow_vae_config_only(config, "is_residual", "true");
    ow_vae_config_only(config, "in_channels", "4");
    ow_vae_config_only(config, "out_channels", "4");
    ow_vae_config_only(config, "patch_size", "null");
    network->patch = 1;
    network->colours = OW_VAE_COLOURS + 1;
    ow_vae_outline outline = read_layout(config, network);
    const int32_t base = ow_config_size(config, "decoder_base_dim", outline.first_width, OW_VAE_MAX_CHANNELS);
    const json_t *in_time = ow_config_get(config->root, "temperal_downsample");
    ow_vae_config_sizes(config, "dim_mult", OW_VAE_MAX_CHANNELS / base, outline.decoder_widths);
    for (int32_t level = 0; level <= network->halvings; level++) {
        outline.decoder_widths[level] *= base;
        outline.shortcut_frames[level] = json_is_true(json_array_get(in_time, (size_t)level)) ? 2 : 1;
    }
    outline.level_shortcuts = true;
    return outline;
}

const ow_vae_family ow_vae_qwen_image = {
    "AutoencoderKLQwenImage",
    " attn_scales base_dim dim_mult dropout input_channels latents_mean latents_std num_res_blocks temperal_downsample"
    " z_dim ",
    read_first,
};

const ow_vae_family ow_vae_qwen_image21 = {
    "AutoencoderKLQwenImage21",
    " attn_scales base_dim decoder_base_dim dim_mult dropout in_channels is_residual latents_mean latents_std"
    " num_res_blocks out_channels scale_factor_spatial scale_factor_temporal temperal_downsample z_dim ",
    read_21,
};
