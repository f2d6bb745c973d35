// The rope's settings, between config.json and GGUF. llama.cpp has keys for linear scaling and YaRN; any other scaling
// is a tensor with a divisor for each frequency.
#include "model/gguf/mapping.h"

#include "base/numbers.h"

#include <math.h>

#define THETA "rope.freq_base"
#define SLIDING_THETA "rope.freq_base_swa"
#define ROTATED "rope.dimension_count"
#define SECTIONS "rope.dimension_sections"
#define TYPE "rope.scaling.type"
#define FACTOR "rope.scaling.factor"
#define CONTEXT "rope.scaling.original_context_length"
#define SCALE "rope.scaling.attn_factor"
#define SCALE_DIVISOR "rope.scaling.yarn_log_multiplier" // mscale_all_dim
#define TEMPERATURE "attention.temperature_scale"
#define ORIGINAL "original_max_position_embeddings"
#define TRUNCATE OW_GGUF_OWN "yarn_truncate"
#define DIVISORS "rope_freqs.weight"
#define STILL 1e30F // the divisor of a pair that does not turn

static const char *const longrope_tensors[] = {"rope_factors_short.weight", "rope_factors_long.weight"};
static const char *const yarn_keys[][2] = {{"rope.scaling.yarn_beta_fast", "beta_fast"},
                                           {"rope.scaling.yarn_beta_slow", "beta_slow"}};

static bool is_near(double value, double expected) {
    return fabs(value - expected) <= 2e-5 * expected;
}

static double plain_frequency(double theta, int32_t pair, int32_t pairs) {
    return pow(theta, -(double)pair / pairs);
}

// llama.cpp lengthens queries and keys by this, and then by SCALE.
static double yarn_scale(double factor) {
    return 1 + 0.1 * log(fmax(factor, 1));
}

// ---- From a model ----

// The config's settings for one kind of layer, in any of their spellings; NULL if there are none.
static const json_t *configured(const json_t *config, bool sliding) {
    const json_t *older = ow_config_get(config, "rope_scaling");
    const json_t *settings = older ? older : ow_config_get(config, "rope_parameters");
    const json_t *own = ow_config_get(settings, sliding ? "sliding_attention" : "full_attention");
    return own || sliding ? own : settings;
}

static double configured_theta(ow_config *problems, bool sliding) {
    const double outer =
        ow_config_number(problems, problems->root, sliding ? "rope_local_base_freq" : "rope_theta", 1e4);
    return ow_config_number(problems, configured(problems->root, sliding), "rope_theta", outer);
}

// What one row of the graph's frequencies has been divided by. Returns that if it is the same for all, else 0.
static float measure_divisors(const ow_value *frequencies, int32_t row, double theta, ow_gguf_divisors *divisors) {
    bool uniform = true;
    divisors->count = OW_MIN(frequencies->cols, (int32_t)OW_COUNT(divisors->values));
    for (int32_t i = 0; i < divisors->count; i++) {
        const float frequency = frequencies->source.values[row * frequencies->cols + i];
        const double divisor = frequency > 0 ? plain_frequency(theta, i, frequencies->cols) / frequency : STILL;
        divisors->values[i] = is_near(divisor, round(divisor)) ? (float)round(divisor) : (float)divisor;
        uniform &= is_near(divisors->values[i], divisors->values[0]);
    }
    return uniform ? divisors->values[0] : 0;
}

static const ow_value *frequencies_of(const ow_gguf_outline *outline, const ow_gguf_layer *layer) {
    return &outline->model->graph.values[layer->rope->operand[OW_ROPE_TABLE_FREQUENCIES]];
}

// Returns by how much llama.cpp then lengthens queries and keys.
static double put_yarn(const ow_gguf_outline *outline, ow_config *problems, json_t *values) {
    const json_t *rope = configured(problems->root, false);
    const double inner = ow_config_number(problems, rope, ORIGINAL, outline->positions);
    const double context = fmin(ow_config_number(problems, problems->root, ORIGINAL, inner), INT32_MAX);
    const double factor = ow_config_number(problems, rope, "factor", OW_REQUIRED);
    ow_gguf_set(problems, values, TYPE, json_string("yarn"));
    ow_gguf_set(problems, values, FACTOR, json_real(factor));
    ow_gguf_set(problems, values, CONTEXT, json_integer((json_int_t)context));
    bool usual = ow_config_flag(problems, rope, "truncate", true);
    ow_gguf_set(problems, values, TRUNCATE, json_boolean(usual));
    for (size_t i = 0; i < OW_COUNT(yarn_keys); i++) {
        const double standard = i == 0 ? 32 : 1, turns = ow_config_number(problems, rope, yarn_keys[i][1], standard);
        ow_gguf_set(problems, values, yarn_keys[i][0], json_real(turns));
        usual &= turns == standard;
    }
    if (!usual)
        ow_note(problems->report,
                "llama.cpp's YaRN always has beta_fast 32, beta_slow 1 and truncate, so it turns some "
                "pairs a little faster or slower than this model does");
    if (!(outline->traits & OW_GGUF_TEMPERATURE) || outline->full->rope->attributes.scale != 1)
        return yarn_scale(factor);
    ow_gguf_set(problems, values, SCALE_DIVISOR, json_real(1));
    return 1;
}

static void put_sliding_rope(const ow_gguf_outline *outline, ow_config *problems, json_t *values) {
    const ow_value *frequencies = frequencies_of(outline, outline->sliding);
    const double theta = configured_theta(problems, true);
    ow_gguf_divisors divisors;
    if (measure_divisors(frequencies, 0, theta, &divisors) != 1 || outline->sliding->rope->attributes.scale != 1)
        ow_config_refuse(problems, "llama.cpp does not scale the rope of sliding layers");
    ow_gguf_set(problems, values, SLIDING_THETA, json_real(theta));
    ow_gguf_set(problems, values, ROTATED "_swa", json_integer(2 * frequencies->cols));
}

// llama.cpp takes the original context for its period.
static void put_temperature(const ow_node *table, ow_config *problems, json_t *values) {
    const json_t *context = json_object_get(values, CONTEXT);
    if (context && json_integer_value(context) != table->attributes.rope_table.growth_period)
        ow_config_refuse(problems, "it has two different values of " ORIGINAL);
    ow_gguf_set(problems, values, CONTEXT, json_integer(table->attributes.rope_table.growth_period));
    ow_gguf_set(problems, values, TEMPERATURE, json_real(table->attributes.rope_table.growth));
}

void ow_gguf_rope_to_settings(const ow_gguf_outline *outline, ow_config *problems, ow_gguf_settings *settings) {
    json_t *values = settings->values;
    const uint32_t traits = outline->traits;
    const bool all_slide = traits & OW_GGUF_SLIDING_ROPE && outline->full->window > 0;
    const json_t *rope = configured(problems->root, all_slide);
    const char *type = ow_config_text(problems, rope, "rope_type", ow_config_text(problems, rope, "type", ""));
    const ow_gguf_layer *turning = traits & OW_GGUF_SKIPS_ROPE ? outline->layers : outline->full;
    const ow_node *table = turning->rope;
    const ow_value *frequencies = frequencies_of(outline, turning);
    const int32_t pairs = frequencies->cols;
    const double theta = configured_theta(problems, all_slide);
    const float uniform = measure_divisors(frequencies, 0, theta, &settings->divisors[0]);
    double scale = table->attributes.scale;
    if (frequencies->rows == 2 && traits & OW_GGUF_LONGROPE) {
        measure_divisors(frequencies, 1, theta, &settings->divisors[1]);
        settings->divisors[0].name = longrope_tensors[0];
        settings->divisors[1].name = longrope_tensors[1];
        ow_gguf_set(problems, values, TYPE, json_string("longrope"));
        ow_gguf_set(problems, values, CONTEXT, json_integer(table->attributes.rope_table.long_after));
    } else if (frequencies->rows == 1 && strcmp(type, "yarn") == 0) {
        scale /= put_yarn(outline, problems, values);
    } else if (frequencies->rows == 1 && traits & OW_GGUF_ROPE_DIVISORS && (uniform == 0 || traits & OW_GGUF_GEMMA4)) {
        settings->divisors[0].name = DIVISORS;
    } else if (frequencies->rows == 2 || uniform == 0) {
        ow_config_refuse(problems, "llama.cpp's %s has no rope of the type \"%s\"", outline->architecture->name, type);
    } else if (uniform != 1) {
        ow_gguf_set(problems, values, TYPE, json_string("linear"));
        ow_gguf_set(problems, values, FACTOR, json_real(uniform));
    }
    if (outline->growing_rope)
        put_temperature(outline->growing_rope, problems, values);
    if (!is_near(scale, 1))
        ow_gguf_set(problems, values, SCALE, json_real(scale));
    ow_gguf_set(problems, values, THETA, json_real(theta));
    ow_gguf_set(problems, values, ROTATED, json_integer(2 * pairs));
    if (2 * pairs != outline->head_size && !(traits & (OW_GGUF_DELTA | OW_GGUF_GROUPED_EXPERTS)) &&
        strcmp(outline->architecture->name, "phi3") != 0)
        ow_config_refuse(problems, "llama.cpp's %s has no partial_rotary_factor", outline->architecture->name);
    if (traits & OW_GGUF_DELTA) // pairs take their turn in following time, height and width, which text makes equal
        ow_gguf_set(problems, values, SECTIONS, json_pack("[iiii]", (pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0));
    if (traits & OW_GGUF_SLIDING_ROPE && outline->window > 0)
        put_sliding_rope(outline, problems, values);
}

// ---- From a file ----

// False if the file has no such tensor.
static bool read_divisors(const ow_gguf *gguf, const char *name, int32_t pairs, ow_config *problems,
                          ow_gguf_divisors *divisors) {
    const ow_stored_tensor *tensor = ow_weights_find(&gguf->weights, name);
    if (!tensor || problems->status != OW_OK)
        return false;
    const size_t bytes = (size_t)pairs * sizeof(float);
    if (tensor->dtype != OW_F32 || tensor->bytes != bytes || bytes > sizeof divisors->values) {
        ow_config_refuse(problems, "%s must be %d numbers in F32", name, pairs);
        return false;
    }
    divisors->count = pairs;
    problems->status = ow_file_read(tensor->file, tensor->offset, divisors->values, bytes, problems->error);
    for (int32_t i = 0; problems->status == OW_OK && i < pairs; i++)
        if (!(divisors->values[i] > 0 && isfinite(divisors->values[i])))
            ow_config_refuse(problems, "%s must hold numbers above 0", name);
    return problems->status == OW_OK;
}

static json_t *list_of(const ow_gguf_divisors *divisors) {
    json_t *list = json_array();
    for (int32_t i = 0; i < divisors->count; i++)
        json_array_append_new(list, json_real(divisors->values[i]));
    return list;
}

// A share that gives back `part` when it is multiplied by `whole` and cut off, however it is printed.
static double share_of(int32_t part, int32_t whole) {
    return (part + ((int64_t)part * 1024 % whole == 0 ? 0 : 0.25)) / whole;
}

static bool fits_llama3(const ow_gguf_divisors *divisors, double theta, double factor, double context) {
    for (int32_t i = 0; i < divisors->count; i++) {
        const double turns = context * plain_frequency(theta, i, divisors->count) / (2 * M_PI);
        const double blend = fmin(fmax((turns - 1) / 3, 0), 1);
        if (!is_near(divisors->values[i], 1 / ((1 - blend) / factor + blend)))
            return false;
    }
    return true;
}

// transformers has no rope of free divisors, so the settings that made them are looked for.
static json_t *explain_divisors(const ow_gguf_divisors *divisors, double theta) {
    const double last = divisors->values[divisors->count - 1];
    int32_t plain = 0, still = 0;
    for (int32_t i = 0; i < divisors->count; i++) {
        plain += plain == i && divisors->values[i] == 1;
        still += divisors->values[i] >= STILL / 2;
    }
    if (plain == divisors->count)
        return json_pack("{ss}", "rope_type", "default");
    if (plain + still == divisors->count)
        return json_pack("{ss sf}", "rope_type", "proportional", "partial_rotary_factor",
                         share_of(plain, divisors->count));
    for (int32_t context = 1 << 20; context > 1; context /= 2)
        if (fits_llama3(divisors, theta, last, context))
            return json_pack("{ss sf sf sf si}", "rope_type", "llama3", "factor", last, "low_freq_factor", 1.0,
                             "high_freq_factor", 4.0, ORIGINAL, context);
    return json_pack("{ss so}", "rope_type", "factors", "factors", list_of(divisors));
}

static json_t *read_yarn(const ow_gguf_architecture *architecture, ow_config *problems, double factor,
                         int32_t context) {
    const json_t *settings = problems->root;
    json_t *rope = json_pack("{ss sf si}", "rope_type", "yarn", "factor", factor, ORIGINAL, context);
    for (size_t i = 0; i < OW_COUNT(yarn_keys); i++)
        if (ow_config_get(settings, yarn_keys[i][0]))
            ow_gguf_set(problems, rope, yarn_keys[i][1],
                        json_real(ow_config_number(problems, settings, yarn_keys[i][0], 1)));
    const double all =
        architecture->traits & OW_GGUF_TEMPERATURE ? ow_config_number(problems, settings, SCALE_DIVISOR, 0) : 0;
    const double implied = yarn_scale(factor) / (1 + all * (yarn_scale(factor) - 1));
    const double scale = ow_config_number(problems, settings, "rope.scaling.yarn_attn_factor",
                                          ow_config_number(problems, settings, SCALE, 1) * implied);
    if (all != 0) {
        ow_gguf_set(problems, rope, "mscale", json_real(1));
        ow_gguf_set(problems, rope, "mscale_all_dim", json_real(all));
    }
    if (scale != implied)
        ow_gguf_set(problems, rope, "attention_factor", json_real(scale));
    const bool usual = !(architecture->traits & OW_GGUF_GPT_OSS); // as that was trained
    if (!ow_config_flag(problems, settings, TRUNCATE,
                        ow_config_flag(problems, settings, "rope.scaling.yarn_truncate", usual)))
        ow_gguf_set(problems, rope, "truncate", json_false());
    return rope;
}

static json_t *read_scaling(const ow_gguf *gguf, const ow_gguf_architecture *architecture, ow_config *problems,
                            int32_t pairs, double theta) {
    const json_t *settings = problems->root;
    const char *type = ow_config_text(problems, settings, TYPE, "linear");
    const double stated =
        ow_config_number(problems, settings, FACTOR, ow_config_number(problems, settings, "rope.scale_linear", 0));
    const double factor = stated == 0 || strcmp(type, "none") == 0 ? 1 : stated;
    const double scale = ow_config_number(problems, settings, SCALE, 1);
    const int32_t positions = ow_config_size(problems, "context_length", OW_REQUIRED, INT32_MAX);
    const int32_t context = ow_config_size(problems, CONTEXT, positions, INT32_MAX);
    ow_gguf_divisors divisors[2];
    const bool longrope = read_divisors(gguf, longrope_tensors[0], pairs, problems, &divisors[0]) &&
                          read_divisors(gguf, longrope_tensors[1], pairs, problems, &divisors[1]);
    const bool divided = !longrope && read_divisors(gguf, DIVISORS, pairs, problems, &divisors[0]);
    if (longrope && factor == 1)
        return json_pack("{ss so so sf sf si}", "rope_type", "longrope", "short_factor", list_of(&divisors[0]),
                         "long_factor", list_of(&divisors[1]), "factor", (double)positions / context,
                         "attention_factor", scale, ORIGINAL, context);
    if (!longrope && !divided && strcmp(type, "yarn") == 0)
        return read_yarn(architecture, problems, factor, context);
    if (longrope || scale != 1 || (divided && factor != 1) ||
        (strcmp(type, "linear") != 0 && strcmp(type, "none") != 0))
        ow_config_refuse(problems, "its rope scaling (\"%s\", with these factors) is not supported", type);
    if (divided)
        return explain_divisors(&divisors[0], theta);
    return factor != 1 ? json_pack("{ss sf}", "rope_type", "linear", "factor", factor)
                       : json_pack("{ss}", "rope_type", "default");
}

// Sliding layers turn the whole of each head where they have a rope of their own, and elsewhere as the others do.
static void check_sliding_rope(const ow_gguf_architecture *architecture, ow_config *problems, const json_t *config,
                               int32_t rotated, double theta) {
    const bool own = architecture->traits & OW_GGUF_SLIDING_ROPE;
    const double count = own ? json_number_value(json_object_get(config, "head_dim")) : rotated;
    if (ow_config_number(problems, problems->root, ROTATED "_swa", count) != count)
        ow_config_refuse(problems, "%s." ROTATED "_swa must be %g; no other is supported", architecture->name, count);
    if (!own && ow_config_number(problems, problems->root, SLIDING_THETA, theta) != theta)
        ow_config_refuse(problems, "%s." SLIDING_THETA " must be %g; no other is supported", architecture->name, theta);
}

void ow_gguf_rope_to_config(const ow_gguf *gguf, const ow_gguf_architecture *architecture, ow_config *problems,
                            json_t *config) {
    const json_t *settings = problems->root;
    const int32_t head_size = ow_config_size(problems, "attention.key_length",
                                             (int32_t)json_integer_value(json_object_get(config, "head_dim")), 1 << 16);
    const int32_t rotated = ow_config_size(problems, ROTATED, head_size, head_size);
    const double theta = ow_config_number(problems, settings, THETA, 1e4);
    check_sliding_rope(architecture, problems, config, rotated, theta);
    json_t *rope = read_scaling(gguf, architecture, problems, OW_MAX(rotated / 2, 1), theta);
    ow_gguf_set(problems, rope, "rope_theta", json_real(theta));
    if (!(architecture->traits & OW_GGUF_LATENT) &&
        (rotated != head_size || architecture->traits & (OW_GGUF_DELTA | OW_GGUF_GROUPED_EXPERTS))) {
        ow_gguf_set(problems, rope, "partial_rotary_factor", json_real(share_of(rotated, head_size)));
        ow_gguf_set(problems, config, "partial_rotary_factor", json_real(share_of(rotated, head_size)));
    }
    if (architecture->traits & OW_GGUF_TEMPERATURE) { // transformers needs both, even where queries do not grow
        const int32_t positions = ow_config_size(problems, "context_length", OW_REQUIRED, INT32_MAX);
        ow_gguf_set(problems, rope, "llama_4_scaling_beta",
                    json_real(ow_config_number(problems, settings, TEMPERATURE, 0)));
        if (!json_object_get(rope, ORIGINAL))
            ow_gguf_set(problems, rope, ORIGINAL,
                        json_integer(ow_config_size(problems, CONTEXT, positions, INT32_MAX)));
    }
    const json_t *sections = json_object_get(settings, SECTIONS);
    if (json_array_size(sections) >= 3)
        ow_gguf_set(
            problems, rope, "mrope_section",
            json_pack("[OOO]", json_array_get(sections, 0), json_array_get(sections, 1), json_array_get(sections, 2)));
    if (json_object_get(rope, "long_factor")) // Phi-3 looks for it here
        ow_gguf_set(problems, config, ORIGINAL, json_incref(json_object_get(rope, ORIGINAL)));
    if (architecture->traits & OW_GGUF_SLIDING_ROPE)
        rope = json_pack("{so s{ss sf}}", "full_attention", rope, "sliding_attention", "rope_type", "default",
                         "rope_theta", ow_config_number(problems, settings, SLIDING_THETA, 1e4));
    ow_gguf_set(problems, config, "rope_parameters", rope);
}
