#include "model/adapter/peft_config.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/text.h"
#include "model/name_pattern.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_RANK_AND_ALPHA = 8 };

const ow_peft_setting ow_peft_rank = {"r", "rank_pattern"}, ow_peft_alpha = {"lora_alpha", "alpha_pattern"};

// PiSSA, OLoRA, LoftQ and their like take the LoRA's start out of the base model's weights.
static void refuse_changed_base(ow_config *config) {
    static const char *const harmless[] = {"gaussian", "Gaussian", "eva", "orthogonal"};
    const char *start = json_string_value(json_object_get(config->root, "init_lora_weights"));
    for (size_t i = 0; start && i < OW_COUNT(harmless); i++)
        if (strcmp(start, harmless[i]) == 0)
            return;
    if (start)
        ow_config_refuse(
            config,
            "\"init_lora_weights\": \"%s\" changes the base model, and is not supported; merge the adapter "
            "into its model with PEFT",
            start);
}

void ow_peft_refuse_variants(ow_config *config) {
    static const char *const unsupported[] = {"use_dora",
                                              "use_qalora",
                                              "lora_bias",
                                              "layer_replication",
                                              "arrow_config",
                                              "trainable_token_indices",
                                              "alora_invocation_tokens",
                                              "use_bdlora",
                                              "kasa_config",
                                              "monteclora_config"};
    const char *type = ow_config_text(config, config->root, "peft_type", "LORA");
    if (ow_config_get(config->root, "swift_type") &&
        strcmp(ow_config_text(config, config->root, "swift_type", ""), "LORA") != 0)
        ow_config_refuse(config,
                         "it is one of ms-swift's own tuners, not a LoRA; merge it with `swift export --merge_lora`");
    if (strcmp(type, "LORA") != 0)
        ow_config_refuse(config,
                         "its peft_type is not LORA but %s, which is not supported; merge it into its model with PEFT",
                         type);
    if (strcmp(ow_config_text(config, config->root, "bias", "none"), "none") != 0)
        ow_config_refuse(config, "adapters with trained biases (\"bias\") are not supported");
    for (size_t i = 0; i < OW_COUNT(unsupported); i++) {
        const json_t *value = json_object_get(config->root, unsupported[i]);
        if (json_is_true(value) || json_array_size(value) > 0 || json_object_size(value) > 0)
            ow_config_refuse(config, "adapters with \"%s\" are not supported", unsupported[i]);
    }
    refuse_changed_base(config);
    if (!ow_config_get(config->root, "peft_type") && !ow_config_get(config->root, ow_peft_alpha.key))
        ow_config_refuse(
            config,
            "it has neither \"peft_type\" nor \"lora_alpha\", so it is not PEFT's, and the adapter's scale is unknown");
}

// PEFT reads a pattern's key as a regular expression for the end of a module's name.
static bool key_matches(ow_config *config, const char *key, const char *module) {
    char *pattern = ow_format("(.*\\.)?(%s)$", key);
    const ow_match match = pattern ? ow_match_name(pattern, module, strlen(module)) : OW_UNUSABLE_PATTERN;
    ow_free(pattern);
    if (match == OW_UNUSABLE_PATTERN)
        ow_config_refuse(config, "cannot use the pattern \"%s\"", key);
    return match == OW_MATCH;
}

double ow_peft_value(ow_config *config, ow_peft_setting setting, const char *module) {
    json_t *patterns = module ? json_object_get(config->root, setting.pattern_key) : NULL, *value;
    const char *key;
    json_object_foreach(patterns, key, value) {
        if (module && key_matches(config, key, module))
            return ow_config_number(config, patterns, key, OW_REQUIRED);
    }
    return ow_config_number(config, config->root, setting.key, DEFAULT_RANK_AND_ALPHA);
}

json_t *ow_peft_number(double value) {
    return value == floor(value) && fabs(value) < 1e15 ? json_integer((json_int_t)value) : json_real(value);
}

bool ow_is_target(const char *name, const char *target) {
    const size_t rest = strlen(name) - strlen(target);
    return ow_ends_with(name, target) && (rest == 0 || name[rest - 1] == '.');
}

bool ow_peft_targets_parameter(const ow_config *config, const char *parameter) {
    const json_t *listed = json_object_get(config->root, "target_parameters");
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *target = json_string_value(json_array_get(listed, i));
        if (target && ow_is_target(parameter, target))
            return true;
    }
    return false;
}

bool ow_peft_trains_whole(const ow_config *config, const char *module) {
    const json_t *listed = json_object_get(config->root, "modules_to_save");
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *ending = json_string_value(json_array_get(listed, i));
        if (ending && ow_ends_with(module, ending))
            return true;
    }
    return false;
}
