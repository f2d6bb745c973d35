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

// The pair of a head that makes so many turns within the original context.
static double yarn_pair(ow_config *config, double turns, int32_t head_size, double theta) {
    const double context = rope_number(config, "original_max_position_embeddings", OW_REQUIRED);
    return head_size * log(context / (turns * 2 * M_PI)) / (2 * log(theta));
}

// Fast pairs are left, slow ones are slowed by `factor`, and those between are blended.
static float yarn_frequency(ow_config *config, float frequency, int32_t pair, int32_t head_size, double theta) {
    double low = yarn_pair(config, rope_number(config, "beta_fast", 32), head_size, theta);
    double high = yarn_pair(config, rope_number(config, "beta_slow", 1), head_size, theta);
    const bool whole = ow_config_flag(config, rope_settings(config), "truncate", true);
    low = fmax(whole ? floor(low) : low, 0);
    high = fmin(whole ? ceil(high) : high, head_size - 1);
    const float slowed = (float)fmin(fmax((pair - low) / (high == low ? 0.001 : high - low), 0), 1);
    return frequency / (float)rope_number(config, "factor", OW_REQUIRED) * slowed + frequency * (1 - slowed);
}

// YaRN also lengthens queries and keys.
static float yarn_scale(ow_config *config) {
    const double growth = 0.1 * log(fmax(rope_number(config, "factor", OW_REQUIRED), 1));
    const double own = rope_number(config, "mscale", 0), all = rope_number(config, "mscale_all_dim", 0);
    return (float)rope_number(config, "attention_factor",
                              own > 0 && all > 0 ? (1 + own * growth) / (1 + all * growth) : 1 + growth);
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
        else if (strcmp(type, "yarn") == 0)
            frequencies[i] = yarn_frequency(config, frequencies[i], i, head_size, theta);
        else if (strcmp(type, "default") != 0)
            ow_config_refuse(config, "the rope type \"%s\" is not supported; default, linear, llama3 and yarn are",
                             type);
        if (!isfinite(frequencies[i]))
            ow_config_refuse(config, "rope_theta and the rope's factor must be above 0");
    }
    return ow_rope_table(graph, frequencies, head_size / 2, strcmp(type, "yarn") == 0 ? yarn_scale(config) : 1);
}

int32_t ow_configured_window(ow_config *config, int32_t layer, int32_t first_sliding) {
    const json_t *types = ow_config_get(config->root, "layer_types");
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    const bool slides = type ? strcmp(type, "sliding_attention") == 0 : layer >= first_sliding;
    if (types && !(type && (slides || strcmp(type, "full_attention") == 0)))
        ow_config_refuse(config, "layer_types must give each layer \"full_attention\" or \"sliding_attention\"");
    if (!slides || json_is_null(json_object_get(config->root, "sliding_window")))
        return 0;
    return ow_config_size(config, "sliding_window", 4096, INT32_MAX);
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
