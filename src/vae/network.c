#include "vae/network.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void ow_vae_network_free(ow_vae_network *network) {
    ow_free(network->encoder.steps);
    ow_free(network->decoder.steps);
    ow_arena_free(&network->names);
}

static void note_out_of_memory(ow_config *config) {
    if (config->status == OW_OK)
        config->status = ow_out_of_memory(config->error);
}

int32_t ow_vae_config_sizes(ow_config *config, const char *key, int32_t most, int32_t *sizes) {
    const json_t *list = ow_config_get(config->root, key);
    const size_t count = json_array_size(list);
    bool valid = count >= 1 && count <= OW_VAE_MAX_LEVELS;
    for (size_t i = 0; valid && i < count; i++) {
        const double size = json_number_value(json_array_get(list, i));
        valid = size >= 1 && size <= most && size == floor(size);
        sizes[i] = valid ? (int32_t)size : 1;
    }
    if (valid)
        return (int32_t)count;
    ow_config_refuse(config, "\"%s\" must be a list of 1 to %d whole numbers from 1 to %d", key, OW_VAE_MAX_LEVELS,
                     most);
    sizes[0] = 1;
    return 1;
}

void ow_vae_config_only(ow_config *config, const char *key, const char *json) {
    const json_t *value = ow_config_get(config->root, key);
    json_t *supported = json_loads(json, JSON_DECODE_ANY, NULL);
    if (!supported)
        note_out_of_memory(config);
    else if (value && !json_equal(value, supported))
        ow_config_refuse(config, "\"%s\" is supported only as %s", key, json);
    json_decref(supported);
}

const char *ow_vae_name(ow_vae_builder *builder, const char *format, ...) {
    char name[128];
    va_list values;
    va_start(values, format);
    vsnprintf(name, sizeof name, format, values);
    va_end(values);
    const char *kept = ow_arena_strndup(&builder->network->names, name, strlen(name));
    if (!kept)
        note_out_of_memory(builder->config);
    return kept ? kept : "";
}

void ow_vae_begin(ow_vae_builder *builder, ow_vae_half *half, int32_t channels) {
    half->first_channels = half->channels = channels;
    builder->half = half;
}

static void emit(ow_vae_builder *builder, ow_vae_step step) {
    ow_vae_half *half = builder->half;
    if (OW_GROW(half->steps, half->capacity, half->count + 1))
        half->steps[half->count++] = step;
    else
        note_out_of_memory(builder->config);
}

// A convolution from the current picture to the spare one.
static ow_vae_step plain_step(const ow_vae_builder *builder, const char *module, int32_t kernel, int32_t outputs) {
    const ow_vae_half *half = builder->half;
    return (ow_vae_step){.module = module,
                         .kernel = kernel,
                         .inputs = half->channels,
                         .outputs = outputs,
                         .from = half->current,
                         .to = !half->current,
                         .channels = outputs};
}

static ow_vae_step activated_step(const ow_vae_builder *builder, const char *norm, const char *module,
                                  int32_t outputs) {
    ow_vae_step step = plain_step(builder, module, 3, outputs);
    step.norm = norm;
    step.activates = true;
    return step;
}

// What the step writes becomes the current picture.
static void advance(ow_vae_builder *builder, ow_vae_step step) {
    emit(builder, step);
    builder->half->current = step.to;
    builder->half->channels = step.outputs;
}

void ow_vae_convolution(ow_vae_builder *builder, const char *module, int32_t kernel, int32_t outputs) {
    advance(builder, plain_step(builder, module, kernel, outputs));
}

void ow_vae_resample(ow_vae_builder *builder, const char *module, ow_vae_resize resize, int32_t outputs) {
    ow_vae_step step = plain_step(builder, module, 3, outputs);
    step.resize = resize;
    advance(builder, step);
}

void ow_vae_output(ow_vae_builder *builder, const char *norm, const char *module, int32_t outputs) {
    advance(builder, activated_step(builder, norm, module, outputs));
}

static const char *within(ow_vae_builder *builder, const char *block, const char *module) {
    return ow_vae_name(builder, "%s.%s", block, module);
}

void ow_vae_residual(ow_vae_builder *builder, const char *block, int32_t outputs) {
    ow_vae_step shortcut = plain_step(builder, within(builder, block, "conv_shortcut"), 1, outputs);
    ow_vae_output(builder, within(builder, block, "norm1"), within(builder, block, "conv1"), outputs);
    ow_vae_step second =
        activated_step(builder, within(builder, block, "norm2"), within(builder, block, "conv2"), outputs);
    if (shortcut.inputs == outputs) {
        second.adds = true;
        advance(builder, second);
        return;
    }
    second.to = second.from; // the other picture still holds the block's input
    emit(builder, second);
    shortcut.adds = true;
    advance(builder, shortcut);
}

static void attention(ow_vae_builder *builder, const char *block, const ow_vae_attention_names *names) {
    const int32_t width = builder->half->channels, parts = names->projections[1] ? 3 : 1;
    const int spare = !builder->half->current;
    for (int32_t i = 0; i < parts; i++) {
        ow_vae_step part = plain_step(builder, within(builder, block, names->projections[i]), 1, 3 * width / parts);
        part.norm = within(builder, block, names->norm);
        part.first_channel = i * width;
        part.channels = 3 * width;
        emit(builder, part);
    }
    ow_vae_step mixing = plain_step(builder, NULL, 1, width);
    mixing.from = spare;
    mixing.channels = 3 * width;
    advance(builder, mixing);
    ow_vae_step output = plain_step(builder, within(builder, block, names->output), 1, width);
    output.adds = true;
    advance(builder, output);
}

void ow_vae_middle(ow_vae_builder *builder, const char *block, const ow_vae_attention_names *names) {
    const int32_t width = builder->half->channels;
    ow_vae_residual(builder, within(builder, block, "resnets.0"), width);
    if (names)
        attention(builder, within(builder, block, "attentions.0"), names);
    ow_vae_residual(builder, within(builder, block, "resnets.1"), width);
}
