// FLUX.2's autoencoder: Stable Diffusion's layout, with a batch norm over the packed latents.
#include "vae/network.h"

#include <string.h>

typedef struct {
    int32_t blocks, levels;
    int32_t encoder_widths[OW_VAE_MAX_LEVELS], decoder_widths[OW_VAE_MAX_LEVELS];
    const ow_vae_attention_names *attention;
    bool quant_conv, post_quant_conv;
} sizes;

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

static sizes read_config(ow_config *config, ow_vae_network *network) {
    const json_t *root = config->root;
    ow_config_defaults(config, "{\"block_out_channels\": [128, 256, 512, 512]}");
    ow_vae_config_only(config, "act_fn", "\"silu\"");
    ow_vae_config_only(config, "in_channels", "3");
    ow_vae_config_only(config, "out_channels", "3");
    ow_vae_config_only(config, "patch_size", "[2, 2]");
    network->latent_channels = ow_config_size(config, "latent_channels", 32, OW_VAE_MAX_LATENTS);
    network->norm_groups = ow_config_size(config, "norm_num_groups", 32, OW_VAE_MAX_CHANNELS);
    network->batch_norm = "bn";
    network->batch_norm_epsilon = (float)ow_config_number(config, root, "batch_norm_eps", 1e-4);
    sizes s = {.blocks = ow_config_size(config, "layers_per_block", 2, OW_VAE_MAX_BLOCKS),
               .attention = ow_config_flag(config, root, "mid_block_add_attention", true) ? &attention : NULL,
               .quant_conv = ow_config_flag(config, root, "use_quant_conv", true),
               .post_quant_conv = ow_config_flag(config, root, "use_post_quant_conv", true)};
    s.levels = read_widths(config, "block_out_channels", network->norm_groups, s.encoder_widths);
    const char *own = "decoder_block_out_channels", *key = ow_config_get(root, own) ? own : "block_out_channels";
    if (read_widths(config, key, network->norm_groups, s.decoder_widths) != s.levels)
        ow_config_refuse(config, "\"%s\" must be as long as \"block_out_channels\"", own);
    check_block_types(config, "down_block_types", "DownEncoderBlock2D", s.levels);
    check_block_types(config, "up_block_types", "UpDecoderBlock2D", s.levels);
    network->halvings = s.levels - 1;
    return s;
}

static void encoder(ow_vae_builder *b, const sizes *s) {
    const int32_t moments = 2 * b->network->latent_channels;
    ow_vae_begin(b, &b->network->encoder, OW_VAE_COLOURS);
    ow_vae_convolution(b, "encoder.conv_in", 3, s->encoder_widths[0]);
    for (int32_t level = 0; level < s->levels; level++) {
        const int32_t width = s->encoder_widths[level];
        const char *block = ow_vae_name(b, "encoder.down_blocks.%d", level);
        for (int32_t i = 0; i < s->blocks; i++)
            ow_vae_residual(b, ow_vae_name(b, "%s.resnets.%d", block, i), width);
        if (level + 1 < s->levels)
            ow_vae_resample(b, ow_vae_name(b, "%s.downsamplers.0.conv", block), OW_VAE_HALVE, width);
    }
    ow_vae_middle(b, "encoder.mid_block", s->attention);
    ow_vae_output(b, "encoder.conv_norm_out", "encoder.conv_out", moments);
    if (s->quant_conv)
        ow_vae_convolution(b, "quant_conv", 1, moments);
}

static void decoder(ow_vae_builder *b, const sizes *s) {
    ow_vae_begin(b, &b->network->decoder, b->network->latent_channels);
    if (s->post_quant_conv)
        ow_vae_convolution(b, "post_quant_conv", 1, b->network->latent_channels);
    ow_vae_convolution(b, "decoder.conv_in", 3, s->decoder_widths[s->levels - 1]);
    ow_vae_middle(b, "decoder.mid_block", s->attention);
    for (int32_t level = 0; level < s->levels; level++) {
        const int32_t width = s->decoder_widths[s->levels - 1 - level];
        const char *block = ow_vae_name(b, "decoder.up_blocks.%d", level);
        for (int32_t i = 0; i <= s->blocks; i++)
            ow_vae_residual(b, ow_vae_name(b, "%s.resnets.%d", block, i), width);
        if (level + 1 < s->levels)
            ow_vae_resample(b, ow_vae_name(b, "%s.upsamplers.0.conv", block), OW_VAE_DOUBLE, width);
    }
    ow_vae_output(b, "decoder.conv_norm_out", "decoder.conv_out", OW_VAE_COLOURS);
}

static void describe(ow_vae_builder *b) {
    const sizes s = read_config(b->config, b->network);
    encoder(b, &s);
    decoder(b, &s);
}

const ow_vae_family ow_vae_flux2 = {
    "AutoencoderKLFlux2",
    " act_fn batch_norm_eps batch_norm_momentum block_out_channels decoder_block_out_channels down_block_types"
    " force_upcast in_channels latent_channels layers_per_block mid_block_add_attention norm_num_groups out_channels"
    " patch_size sample_size up_block_types use_post_quant_conv use_quant_conv ",
    describe,
};
