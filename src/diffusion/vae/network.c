#include "diffusion/vae/network.h"

typedef struct {
    const ow_vae_outline *outline;
    ow_vae_network *network;
    ow_vae_half *half;
    int current;      // the image that holds the result so far
    int32_t channels; // of that image
    bool failed;      // memory ran out
    bool uneven;      // a shortcut's widths do not divide
} builder;

// ---- Layers ----

static const char *checked(builder *b, const char *name) {
    b->failed |= !name;
    return name ? name : "";
}

#define NAME(b, ...) checked(b, ow_arena_format(&(b)->network->names, __VA_ARGS__))

static void emit(builder *b, ow_vae_step step) {
    ow_vae_half *half = b->half;
    if (OW_GROW(half->steps, half->capacity, half->count + 1))
        half->steps[half->count++] = step;
    else
        b->failed = true;
}

// A convolution from the current image to the spare one.
static ow_vae_step plain_step(const builder *b, const char *module, int32_t kernel, int32_t outputs) {
    return (ow_vae_step){.module = module,
                         .kernel = kernel,
                         .inputs = b->channels,
                         .outputs = outputs,
                         .from = b->current,
                         .to = !b->current,
                         .channels = outputs};
}

static ow_vae_step activated_step(const builder *b, const char *norm, const char *module, int32_t outputs) {
    ow_vae_step step = plain_step(b, module, 3, outputs);
    step.norm = norm;
    step.activates = true;
    return step;
}

// What the step writes becomes the current image.
static void advance(builder *b, ow_vae_step step) {
    emit(b, step);
    b->current = step.to;
    b->channels = step.outputs;
}

static void convolution(builder *b, const char *module, int32_t kernel, int32_t outputs) {
    advance(b, plain_step(b, module, kernel, outputs));
}

static void resample(builder *b, const char *module, ow_vae_resize resize, int32_t outputs) {
    ow_vae_step step = plain_step(b, module, 3, outputs);
    step.resize = resize;
    advance(b, step);
}

// A norm, SiLU and a 3x3 convolution.
static void activated_convolution(builder *b, const char *norm, const char *module, int32_t outputs) {
    advance(b, activated_step(b, norm, module, outputs));
}

static const char *within(builder *b, const char *block, const char *module) {
    return NAME(b, "%s.%s", block, module);
}

// Two of those, added to the input, which a 1x1 convolution brings to their width if need be.
static void residual(builder *b, const char *block, int32_t outputs) {
    ow_vae_step shortcut = plain_step(b, within(b, block, "conv_shortcut"), 1, outputs);
    activated_convolution(b, within(b, block, "norm1"), within(b, block, "conv1"), outputs);
    ow_vae_step second = activated_step(b, within(b, block, "norm2"), within(b, block, "conv2"), outputs);
    if (shortcut.inputs == outputs) {
        second.adds = true;
        advance(b, second);
        return;
    }
    second.to = second.from; // the other image still holds the block's input
    emit(b, second);
    shortcut.adds = true;
    advance(b, shortcut);
}

// One head, among all pixels.
static void attention(builder *b, const char *block, const ow_vae_attention_names *names) {
    const int32_t width = b->channels, parts = names->projections[1] ? 3 : 1;
    const int spare = !b->current;
    for (int32_t i = 0; i < parts; i++) {
        ow_vae_step part = plain_step(b, within(b, block, names->projections[i]), 1, 3 * width / parts);
        part.norm = within(b, block, names->norm);
        part.first_channel = i * width;
        part.channels = 3 * width;
        emit(b, part);
    }
    ow_vae_step mixing = plain_step(b, NULL, 1, width);
    mixing.kind = OW_VAE_ATTENTION;
    mixing.from = spare;
    mixing.channels = 3 * width;
    advance(b, mixing);
    ow_vae_step output = plain_step(b, within(b, block, names->output), 1, width);
    output.adds = true;
    advance(b, output);
}

static void middle(builder *b, const char *block) {
    const int32_t width = b->channels;
    residual(b, within(b, block, "resnets.0"), width);
    if (b->outline->attention)
        attention(b, within(b, block, "attentions.0"), b->outline->attention);
    residual(b, within(b, block, "resnets.1"), width);
}

// Between the current image and the third. One that comes back from there is added.
static void shortcut(builder *b, bool comes_back, ow_vae_resize resize, int32_t frames, int32_t inputs,
                     int32_t outputs) {
    const int third = OW_VAE_IMAGES - 1;
    const int32_t volume = frames * (resize == OW_VAE_SAME ? 1 : 4);
    b->uneven |= resize == OW_VAE_DOUBLE ? outputs * volume % inputs != 0 : inputs * volume % outputs != 0;
    emit(b, (ow_vae_step){OW_VAE_SHORTCUT, .kernel = 1, .resize = resize, .inputs = inputs, .outputs = outputs,
                          .from = comes_back ? third : b->current, .to = comes_back ? b->current : third,
                          .frames = frames, .adds = comes_back, .channels = outputs});
}

// ---- The two halves ----

static void begin(builder *b, ow_vae_half *half, int32_t channels) {
    b->half = half;
    b->current = 0;
    b->channels = half->first_channels = channels;
}

static void encoder_level(builder *b, int32_t level) {
    const ow_vae_outline *o = b->outline;
    const int32_t width = o->encoder_widths[level], first = level * (o->blocks + 1);
    const bool halves = level < b->network->halvings;
    if (o->level_shortcuts)
        shortcut(b, false, halves ? OW_VAE_HALVE : OW_VAE_SAME, halves ? o->shortcut_frames[level] : 1, b->channels,
                 width);
    for (int32_t i = 0; i < o->blocks; i++)
        residual(b,
                 o->flat_encoder ? NAME(b, "encoder.down_blocks.%d", first + i)
                                 : NAME(b, "encoder.down_blocks.%d.resnets.%d", level, i),
                 width);
    const char *block = o->flat_encoder ? NAME(b, "encoder.down_blocks.%d", first + o->blocks)
                                        : NAME(b, "encoder.down_blocks.%d.%s", level,
                                               o->level_shortcuts ? "downsampler" : "downsamplers.0");
    if (halves)
        resample(b, within(b, block, o->resampler), OW_VAE_HALVE, width);
    if (o->level_shortcuts)
        shortcut(b, true, OW_VAE_SAME, 1, width, width);
}

static void encoder(builder *b) {
    const int32_t moments = 2 * b->network->latent_channels;
    begin(b, &b->network->encoder, b->network->colours);
    convolution(b, "encoder.conv_in", 3, b->outline->first_width);
    for (int32_t level = 0; level <= b->network->halvings; level++)
        encoder_level(b, level);
    middle(b, "encoder.mid_block");
    activated_convolution(b, within(b, "encoder", b->outline->output_norm), "encoder.conv_out", moments);
    if (b->outline->quant_conv)
        convolution(b, "quant_conv", 1, moments);
}

static void decoder_level(builder *b, int32_t level) {
    const ow_vae_outline *o = b->outline;
    const int32_t left = b->network->halvings - level, width = o->decoder_widths[left], inputs = b->channels;
    if (o->level_shortcuts && left > 0)
        shortcut(b, false, OW_VAE_SAME, 1, inputs, inputs);
    for (int32_t i = 0; i <= o->blocks; i++)
        residual(b, NAME(b, "decoder.up_blocks.%d.resnets.%d", level, i), width);
    if (left == 0)
        return;
    const char *block = NAME(b, "decoder.up_blocks.%d.%s", level, o->level_shortcuts ? "upsampler" : "upsamplers.0");
    resample(b, within(b, block, o->resampler), OW_VAE_DOUBLE, o->upsamplers_halve_width ? width / 2 : width);
    if (o->level_shortcuts)
        shortcut(b, true, OW_VAE_DOUBLE, o->shortcut_frames[left - 1], inputs, b->channels);
}

static void decoder(builder *b) {
    const ow_vae_outline *o = b->outline;
    const int32_t halvings = b->network->halvings, latents = b->network->latent_channels;
    begin(b, &b->network->decoder, latents);
    if (o->post_quant_conv)
        convolution(b, "post_quant_conv", 1, latents);
    convolution(b, "decoder.conv_in", 3, o->decoder_widths[halvings]);
    middle(b, "decoder.mid_block");
    for (int32_t level = 0; level <= halvings; level++)
        decoder_level(b, level);
    activated_convolution(b, within(b, "decoder", o->output_norm), "decoder.conv_out", b->network->colours);
}

ow_status ow_vae_network_build(const ow_vae_outline *outline, ow_vae_network *network, ow_error *error) {
    builder b = {outline, network};
    network->blocks = outline->blocks;
    encoder(&b);
    decoder(&b);
    if (b.uneven)
        return ow_refuse(error, "the widths of its levels do not divide each other, as their shortcuts need");
    return b.failed ? ow_out_of_memory(error) : OW_OK;
}

void ow_vae_network_free(ow_vae_network *network) {
    ow_free(network->encoder.steps);
    ow_free(network->decoder.steps);
    ow_arena_free(&network->names);
}
