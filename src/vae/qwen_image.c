// Qwen-Image's autoencoder, which is one for video. A picture is a first frame: a causal 3-D convolution has only zeros
// before it, so just its kernel's last frame counts, and the resamplers' `time_conv` begins with the second frame.
#include "vae/network.h"

#include <math.h>

typedef struct {
    int32_t base, blocks, levels;
    int32_t widths[OW_VAE_MAX_LEVELS];
} sizes;

static const ow_vae_attention_names attention = {"norm", {"to_qkv"}, "proj"};

// The config has a number for each latent channel, which serves its whole patch.
static void read_statistic(ow_config *config, const ow_vae_network *network, const char *key, bool divides,
                           float *values) {
    const json_t *list = ow_config_get(config->root, key);
    bool valid = json_array_size(list) == (size_t)network->latent_channels;
    for (int32_t i = 0; valid && i < ow_vae_packed_channels(network); i++) {
        const json_t *number = json_array_get(list, (size_t)(i / (OW_VAE_PATCH * OW_VAE_PATCH)));
        values[i] = (float)json_number_value(number);
        valid = json_is_number(number) && isfinite(values[i]) && (!divides || values[i] > 0);
    }
    if (!valid)
        ow_config_refuse(config, "\"%s\" must be a list of %d numbers%s, as \"z_dim\" says", key,
                         network->latent_channels, divides ? " above 0" : "");
}

static sizes read_config(ow_config *config, ow_vae_network *network) {
    ow_config_defaults(config, "{\"dim_mult\": [1, 2, 4, 4], \"temperal_downsample\": [false, true, true]}");
    ow_vae_config_only(config, "attn_scales", "[]");
    ow_vae_config_only(config, "input_channels", "3");
    sizes s = {.base = ow_config_size(config, "base_dim", 96, OW_VAE_MAX_CHANNELS),
               .blocks = ow_config_size(config, "num_res_blocks", 2, OW_VAE_MAX_BLOCKS)};
    s.levels = ow_vae_config_sizes(config, "dim_mult", OW_VAE_MAX_CHANNELS / s.base, s.widths);
    for (int32_t level = 0; level < s.levels; level++) {
        s.widths[level] *= s.base;
        if (s.widths[level] < 2)
            ow_config_refuse(config, "\"base_dim\" must be 2 or more");
    }
    network->halvings = s.levels - 1;
    if (json_array_size(ow_config_get(config->root, "temperal_downsample")) != (size_t)network->halvings)
        ow_config_refuse(config, "\"temperal_downsample\" must be a list that is one shorter than \"dim_mult\"");
    network->latent_channels = ow_config_size(config, "z_dim", 16, OW_VAE_MAX_LATENTS);
    read_statistic(config, network, "latents_mean", false, network->mean);
    read_statistic(config, network, "latents_std", true, network->deviation);
    return s;
}

static void encoder(ow_vae_builder *b, const sizes *s) {
    const int32_t moments = 2 * b->network->latent_channels;
    ow_vae_begin(b, &b->network->encoder, OW_VAE_COLOURS);
    ow_vae_convolution(b, "encoder.conv_in", 3, s->base);
    for (int32_t level = 0, index = 0; level < s->levels; level++) {
        const int32_t width = s->widths[level];
        for (int32_t i = 0; i < s->blocks; i++)
            ow_vae_residual(b, ow_vae_name(b, "encoder.down_blocks.%d", index++), width);
        if (level + 1 < s->levels)
            ow_vae_resample(b, ow_vae_name(b, "encoder.down_blocks.%d.resample.1", index++), OW_VAE_HALVE, width);
    }
    ow_vae_middle(b, "encoder.mid_block", &attention);
    ow_vae_output(b, "encoder.norm_out", "encoder.conv_out", moments);
    ow_vae_convolution(b, "quant_conv", 1, moments);
}

static void decoder(ow_vae_builder *b, const sizes *s) {
    ow_vae_begin(b, &b->network->decoder, b->network->latent_channels);
    ow_vae_convolution(b, "post_quant_conv", 1, b->network->latent_channels);
    ow_vae_convolution(b, "decoder.conv_in", 3, s->widths[s->levels - 1]);
    ow_vae_middle(b, "decoder.mid_block", &attention);
    for (int32_t level = 0; level < s->levels; level++) {
        const int32_t width = s->widths[s->levels - 1 - level];
        const char *block = ow_vae_name(b, "decoder.up_blocks.%d", level);
        for (int32_t i = 0; i <= s->blocks; i++)
            ow_vae_residual(b, ow_vae_name(b, "%s.resnets.%d", block, i), width);
        if (level + 1 < s->levels)
            ow_vae_resample(b, ow_vae_name(b, "%s.upsamplers.0.resample.1", block), OW_VAE_DOUBLE, width / 2);
    }
    ow_vae_output(b, "decoder.norm_out", "decoder.conv_out", OW_VAE_COLOURS);
}

static void describe(ow_vae_builder *b) {
    const sizes s = read_config(b->config, b->network);
    encoder(b, &s);
    decoder(b, &s);
}

const ow_vae_family ow_vae_qwen_image = {
    "AutoencoderKLQwenImage",
    " attn_scales base_dim dim_mult dropout input_channels latents_mean latents_std num_res_blocks temperal_downsample"
    " z_dim ",
    describe,
};
