#include "model/family.h"

bool ow_layer_is(ow_config *config, int32_t layer, const char *other, bool usually) {
    const json_t *types = ow_config_get(config->root, "layer_types");
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    const bool is_other = type ? strcmp(type, other) == 0 : usually;
    if (types && !(type && (is_other || strcmp(type, "full_attention") == 0)))
        ow_config_refuse(config, "layer_types must give each layer \"full_attention\" or \"%s\"", other);
    return is_other;
}

int32_t ow_configured_window(ow_config *config, int32_t layer, bool usually_slides) {
    if (!ow_layer_is(config, layer, "sliding_attention", usually_slides) ||
        json_is_null(json_object_get(config->root, "sliding_window")))
        return 0;
    return ow_config_size(config, "sliding_window", 4096, INT32_MAX);
}

ow_activation ow_configured_activation(ow_config *config, const char *key, const char *fallback) {
    const char *name = ow_config_text(config, config->root, key, fallback);
    if (strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_new") == 0 || strcmp(name, "gelu_fast") == 0)
        return OW_GELU_TANH;
    if (strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0)
        ow_config_refuse(config, "the %s \"%s\" is not supported; silu and gelu_pytorch_tanh are", key, name);
    return OW_SILU;
}

void ow_skip_dropout(ow_config *config) {
    static const char *const keys[] = {"attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop"};
    ow_text named = {0};
    for (size_t i = 0; i < OW_COUNT(keys); i++) {
        const double rate = ow_config_number(config, config->root, keys[i], 0);
        if (rate > 0)
            ow_text_addf(&named, "%s%s %g", named.length ? ", " : "", keys[i], rate);
    }
    if (named.data && config->status == OW_OK)
        ow_warn(config->report, "%s asks for dropout (%s), but the model runs without it", config->path, named.data);
    ow_text_free(&named);
}

void ow_refuse_if_set(ow_config *config, const char *key) {
    const json_t *value = ow_config_get(config->root, key);
    if (value && !json_is_false(value) && !(json_is_number(value) && json_number_value(value) == 0))
        ow_config_refuse(config, "\"%s\" changes what the model computes, and is not supported", key);
}
