#include "model/family.h"

#include <math.h>

// transformers 5 keeps everything in rope_parameters; 4 has rope_theta beside rope_scaling, which wins if both exist.
static const json_t *rope_settings(ow_config *config) {
    const json_t *settings = ow_config_get(config->root, "rope_scaling");
    settings = settings ? settings : ow_config_get(config->root, "rope_parameters");
    if (settings && !json_is_object(settings))
        ow_config_refuse(config, "the rope settings must be an object");
    return settings;
}

static double rope_number(ow_config *config, const char *key, double fallback) {
    const json_t *settings = rope_settings(config);
    return ow_config_number(config, ow_config_get(settings, key) ? settings : config->root, key, fallback);
}

// Long wavelengths are slowed by `factor`, short ones are left, and those between are blended.
static float llama3_frequency(ow_config *config, float frequency) {
    const float factor = (float)rope_number(config, "factor", OW_REQUIRED);
    const float low = (float)rope_number(config, "low_freq_factor", OW_REQUIRED);
    const float high = (float)rope_number(config, "high_freq_factor", OW_REQUIRED);
    const float context = (float)rope_number(config, "original_max_position_embeddings", OW_REQUIRED);
    const float turns = context / ((float)(2 * M_PI) / frequency);
    if (turns >= high || turns <= low)
        return turns >= high ? frequency : frequency / factor;
    const float blend = (turns - low) / (high - low);
    return (1 - blend) * frequency / factor + blend * frequency;
}

ow_id ow_configured_rope(ow_config *config, ow_graph *graph, int32_t head_size, double default_theta) {
    const json_t *settings = rope_settings(config);
    const char *type =
        ow_config_text(config, settings, "rope_type", ow_config_text(config, settings, "type", "default"));
    const float theta = (float)rope_number(config, "rope_theta", default_theta);
    if (head_size % 2 != 0 || rope_number(config, "partial_rotary_factor", 1) != 1)
        ow_config_refuse(config, "only whole heads of an even size can rotate: see head_dim and partial_rotary_factor");
    float *frequencies = ow_arena_alloc(&graph->names, (size_t)head_size / 2, sizeof *frequencies);
    graph->failed |= !frequencies;
    for (int32_t i = 0; frequencies && i < head_size / 2; i++) {
        frequencies[i] = 1 / powf(theta, (float)(2 * i) / (float)head_size); // in f32, to round as transformers does
        if (strcmp(type, "linear") == 0)
            frequencies[i] /= (float)rope_number(config, "factor", OW_REQUIRED);
        else if (strcmp(type, "llama3") == 0)
            frequencies[i] = llama3_frequency(config, frequencies[i]);
        else if (strcmp(type, "default") != 0)
            ow_config_refuse(config, "the rope type \"%s\" is not supported; default, linear and llama3 are", type);
        if (!isfinite(frequencies[i]))
            ow_config_refuse(config, "rope_theta and the rope's factor must be above 0");
    }
    return ow_rope_table(graph, frequencies, head_size / 2);
}

ow_activation ow_configured_activation(ow_config *config, const char *key, const char *fallback) {
    const char *name = ow_config_text(config, config->root, key, fallback);
    if (strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_new") == 0)
        return OW_GELU_TANH;
    if (strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0)
        ow_config_refuse(config, "the %s \"%s\" is not supported; silu and gelu_pytorch_tanh are", key, name);
    return OW_SILU;
}

void ow_skip_dropout(ow_config *config, const char *key) {
    double rate = ow_config_number(config, config->root, key, 0);
    if (rate > 0 && config->status == OW_OK)
        ow_warn(config->report, "%s: %s is %g, but the model runs without it", config->path, key, rate);
}
