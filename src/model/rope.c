// The frequencies of rotary positions, and the ways of stretching them to longer texts. They are made in f32, to round
// as transformers does.
#include "model/family.h"

#include <math.h>

typedef struct {
    ow_config *config;
    const json_t *places[3]; // where a setting is looked for, in order; any may be NULL
    float theta;
    int32_t size; // of the part of a head that turns
} rope;

static const json_t *place_of(const rope *r, const char *key) {
    for (size_t i = 0; i < OW_COUNT(r->places); i++)
        if (ow_config_get(r->places[i], key))
            return r->places[i];
    return NULL;
}

static double number(const rope *r, const char *key, double fallback) {
    return ow_config_number(r->config, place_of(r, key), key, fallback);
}

// Phi-3 has this beside the rope's settings, and there it wins.
static double original_context(const rope *r) {
    const char *key = "original_max_position_embeddings";
    const double inner = number(r, key, number(r, "max_position_embeddings", 2048));
    return ow_config_number(r->config, r->config->root, key, inner);
}

// Long wavelengths are slowed by `factor`, short ones are left, and those between are blended.
static float llama3_frequency(const rope *r, float frequency) {
    const float factor = (float)number(r, "factor", OW_REQUIRED);
    const float low = (float)number(r, "low_freq_factor", OW_REQUIRED);
    const float high = (float)number(r, "high_freq_factor", OW_REQUIRED);
    const float turns = (float)original_context(r) / ((float)(2 * M_PI) / frequency);
    if (turns >= high || turns <= low)
        return turns >= high ? frequency : frequency / factor;
    const float blend = (turns - low) / (high - low);
    return (1 - blend) * frequency / factor + blend * frequency;
}

// The pair of a head that makes so many turns within the original context.
static double yarn_pair(const rope *r, double turns) {
    return r->size * log(original_context(r) / (turns * 2 * M_PI)) / (2 * log((double)r->theta));
}

// Fast pairs are left, slow ones are slowed by `factor`, and those between are blended.
static float yarn_frequency(const rope *r, float frequency, int32_t pair) {
    double low = yarn_pair(r, number(r, "beta_fast", 32)), high = yarn_pair(r, number(r, "beta_slow", 1));
    const bool whole = ow_config_flag(r->config, place_of(r, "truncate"), "truncate", true);
    low = fmax(whole ? floor(low) : low, 0);
    high = fmin(whole ? ceil(high) : high, r->size - 1);
    const float slowed = (float)fmin(fmax((pair - low) / (high == low ? 0.001 : high - low), 0), 1);
    return frequency / (float)number(r, "factor", OW_REQUIRED) * slowed + frequency * (1 - slowed);
}

// YaRN and LongRoPE also lengthen queries and keys.
static double yarn_scale(const rope *r) {
    const double growth = 0.1 * log(fmax(number(r, "factor", OW_REQUIRED), 1));
    const double own = number(r, "mscale", 0), all = number(r, "mscale_all_dim", 0);
    return number(r, "attention_factor", own > 0 && all > 0 ? (1 + own * growth) / (1 + all * growth) : 1 + growth);
}

static double longrope_scale(const rope *r) {
    const double factor = number(r, "factor", number(r, "max_position_embeddings", 2048) / original_context(r));
    return number(r, "attention_factor", sqrt(1 + log(fmax(factor, 1)) / log(original_context(r))));
}

static float listed_factor(const rope *r, const char *key, int32_t pair) {
    const json_t *list = ow_config_get(place_of(r, key), key);
    if (json_array_size(list) != (size_t)r->size / 2)
        ow_config_refuse(r->config, "the rope's \"%s\" must be a list of %d numbers", key, r->size / 2);
    return (float)json_number_value(json_array_get(list, (size_t)pair));
}

// LongRoPE has a second set of pairs, for long records.
static float frequency_of(const rope *r, const char *type, int32_t index) {
    const int32_t pair = index % (r->size / 2);
    const float period = powf(r->theta, (float)(2 * pair) / (float)r->size), plain = 1 / period;
    if (strcmp(type, "linear") == 0)
        return plain / (float)number(r, "factor", OW_REQUIRED);
    if (strcmp(type, "llama3") == 0)
        return llama3_frequency(r, plain);
    if (strcmp(type, "yarn") == 0)
        return yarn_frequency(r, plain, pair);
    if (strcmp(type, "longrope") == 0)
        return 1 / (listed_factor(r, index == pair ? "short_factor" : "long_factor", pair) * period);
    if (strcmp(type, "factors") == 0) // a GGUF file's
        return plain / listed_factor(r, "factors", pair);
    if (strcmp(type, "proportional") == 0)
        return pair < floor(number(r, "partial_rotary_factor", 1) * r->size / 2) ? plain / (float)number(r, "factor", 1)
                                                                                 : 0;
    if (strcmp(type, "default") != 0 && strcmp(type, "mrope") != 0) // the latter differs only for images
        ow_config_refuse(
            r->config,
            "the rope type \"%s\" is not supported; default, linear, llama3, yarn, longrope and proportional are",
            type);
    return plain;
}

// Settings that are not where this family looks would give way to the defaults.
static void refuse_misplaced(const rope *r, const json_t *scaling, const json_t *parameters, bool by_layer_type) {
    if (ow_config_get(scaling, "full_attention") ||
        (json_object_size(parameters) > 0 && by_layer_type != (ow_config_get(parameters, "full_attention") ||
                                                               ow_config_get(parameters, "sliding_attention"))))
        ow_config_refuse(r->config, "this model_type takes %s",
                         by_layer_type ? "rope_parameters for each type of layer, and one rope_scaling"
                                       : "the same rope_parameters or rope_scaling for every type of layer");
    if (ow_config_get(parameters, "rope_theta") && !by_layer_type && !place_of(r, "rope_theta"))
        ow_config_refuse(r->config, "rope_scaling hides rope_parameters and its rope_theta; move the settings of the "
                                    "first into the second");
}

// transformers 5 keeps everything in rope_parameters. 4 has rope_theta beside rope_scaling, which wins if both exist;
// where layers differ, those two are for full attention.
static rope find_settings(ow_config *config, const char *layer_type) {
    const json_t *scaling = ow_config_get(config->root, "rope_scaling");
    const json_t *parameters = ow_config_get(config->root, "rope_parameters");
    if (json_is_object(scaling) && json_object_size(scaling) == 0)
        scaling = NULL;
    const bool sliding = layer_type && strcmp(layer_type, "sliding_attention") == 0;
    rope r = {config, {scaling ? scaling : parameters, NULL, config->root}};
    if (layer_type) {
        r.places[0] = sliding ? NULL : scaling;
        r.places[1] = ow_config_get(parameters, layer_type);
    }
    if ((scaling && !json_is_object(scaling)) || (parameters && !json_is_object(parameters)))
        ow_config_refuse(config, "the rope settings must be an object");
    refuse_misplaced(&r, scaling, parameters, layer_type != NULL);
    const bool local = sliding && !ow_config_get(r.places[1], "rope_theta");
    r.theta = (float)number(&r, local ? "rope_local_base_freq" : "rope_theta", 10000);
    return r;
}

ow_id ow_configured_rope(ow_config *config, ow_graph *graph, ow_rope_request request) {
    rope r = find_settings(config, request.layer_type);
    const char *key = place_of(&r, "rope_type") ? "rope_type" : "type";
    const char *type = ow_config_text(config, place_of(&r, key), key, "default");
    if (strcmp(type, "su") == 0 || (strcmp(type, "yarn") == 0 && place_of(&r, "short_factor"))) // early Phi-3's names
        type = "longrope";
    const double share = strcmp(type, "proportional") == 0 ? 1 : number(&r, "partial_rotary_factor", 1);
    r.size = (int32_t)(fmin(share, 1) * request.head_size);
    if (r.size < 2 || r.size % 2 != 0 || share > 1 || (share != 1 && !request.partial)) {
        ow_config_refuse(config, "heads of this size cannot rotate so: see head_dim and partial_rotary_factor");
        r.size = 2;
    }
    const bool longrope = strcmp(type, "longrope") == 0;
    const int32_t count = longrope ? r.size : r.size / 2;
    float *frequencies = ow_arena_alloc(&graph->names, (size_t)count, sizeof *frequencies);
    graph->failed |= !frequencies;
    for (int32_t i = 0; frequencies && i < count; i++) {
        frequencies[i] = frequency_of(&r, type, i);
        if (!isfinite(frequencies[i]))
            ow_config_refuse(config, "rope_theta and the rope's factors must be above 0");
    }
    const double scale = longrope ? longrope_scale(&r) : strcmp(type, "yarn") == 0 ? yarn_scale(&r) : 1;
    if (!(scale <= 1e6))
        ow_config_refuse(config, "the rope's attention_factor, or the sizes that it follows from, are out of range");
    const int32_t long_after = longrope ? (int32_t)fmin(fmax(original_context(&r), 1), INT32_MAX) : 0;
    return ow_rope_table(graph, frequencies, r.size / 2, (float)fmin(scale, 1e6), long_after);
}

float ow_rope_score_factor(ow_config *config) {
    const rope r = find_settings(config, NULL);
    const char *key = place_of(&r, "rope_type") ? "rope_type" : "type";
    const double all = number(&r, "mscale_all_dim", 0);
    if (all == 0 || strcmp(ow_config_text(config, place_of(&r, key), key, "default"), "default") == 0)
        return 1;
    const double factor = 1 + all * 0.1 * log(fmax(number(&r, "factor", OW_REQUIRED), 1));
    if (factor > 1e3)
        ow_config_refuse(config, "the rope's mscale_all_dim is out of range");
    return (float)pow(fmin(factor, 1e3), 2);
}

ow_id ow_configured_query_rope(ow_config *config, ow_graph *graph, ow_id rotations) {
    const rope r = find_settings(config, NULL);
    const double growth = number(&r, "llama_4_scaling_beta", 0);
    const double period = number(&r, "original_max_position_embeddings", original_context(&r));
    if (growth > 1e3 || period < 1)
        ow_config_refuse(config, "llama_4_scaling_beta or original_max_position_embeddings is out of range");
    if (growth == 0 || config->status != OW_OK)
        return rotations;
    return ow_growing_rope_table(graph, rotations, (float)growth, (int32_t)fmin(period, INT32_MAX));
}
