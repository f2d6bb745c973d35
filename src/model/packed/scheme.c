#include "model/packed/scheme.h"

#include "model/name_pattern.h"

static void refuse_scheme(ow_config *config, const char *what, const char *detail) {
    ow_config_refuse(config,
                     "its weights are quantized with %s%s, which is not read; use the original model (with --quantize "
                     "to save memory), or one in bitsandbytes 4-bit, fp8, MXFP4 or GGUF",
                     what, detail);
}

static void read_blocks(ow_config *config, const json_t *object, const char *key, ow_scheme *scheme) {
    const json_t *sizes = ow_config_get(object, key);
    if (!sizes)
        return;
    scheme->block_rows = json_integer_value(json_array_get(sizes, 0));
    scheme->block_cols = json_integer_value(json_array_get(sizes, 1));
    if (json_array_size(sizes) != 2 || scheme->block_rows < 1 || scheme->block_rows > OW_MAX_PACKED_COLS ||
        scheme->block_cols < 1 || scheme->block_cols > OW_MAX_PACKED_COLS)
        ow_config_refuse(config, "\"%s\" must be two sizes, such as [128, 128]", key);
}

static void read_bitsandbytes(ow_config *config, const json_t *settings, ow_scheme *scheme) {
    const char *type = ow_config_text(config, settings, "bnb_4bit_quant_type", "fp4");
    if (ow_config_flag(config, settings, "load_in_8bit", false))
        refuse_scheme(config, "bitsandbytes LLM.int8", "");
    if (strcmp(type, "nf4") != 0 && strcmp(type, "fp4") != 0)
        refuse_scheme(config, "bitsandbytes ", type);
    scheme->packing = strcmp(type, "nf4") == 0 ? OW_PACKED_NF4 : OW_PACKED_FP4;
    scheme->skipped = ow_config_get(settings, "llm_int8_skip_modules");
}

static void read_compressed_tensors(ow_config *config, const json_t *settings, ow_scheme *scheme) {
    const char *format = ow_config_text(config, settings, "format", "dense"), *name;
    const char *sparsity = ow_config_text(config, ow_config_get(settings, "sparsity_config"), "format", "dense");
    if (strcmp(format, "float-quantized") != 0 && strcmp(format, "naive-quantized") != 0)
        refuse_scheme(config, "compressed-tensors in the format ", format);
    if (strcmp(sparsity, "dense") != 0)
        refuse_scheme(config, "compressed-tensors in the format ", sparsity);
    if (json_object_size(ow_config_get(settings, "transform_config")) > 0)
        refuse_scheme(config, "compressed-tensors and a transform_config", "");
    json_t *group;
    json_object_foreach(json_object_get(settings, "config_groups"), name, group) {
        const json_t *weights = ow_config_get(group, "weights");
        if (weights && (strcmp(ow_config_text(config, weights, "type", "int"), "float") != 0 ||
                        ow_config_number(config, weights, "num_bits", 8) != 8 ||
                        !ow_config_flag(config, weights, "symmetric", true)))
            refuse_scheme(config, "compressed-tensors, but not as symmetric fp8 in ", name);
        read_blocks(config, weights, "block_structure", scheme);
    }
    scheme->skipped = ow_config_get(settings, "ignore");
}

ow_scheme ow_read_scheme(ow_config *config) {
    const json_t *settings = ow_config_get(config->root, "quantization_config");
    const bool nameless = ow_config_get(settings, "load_in_4bit") || ow_config_get(settings, "load_in_8bit");
    const char *method =
        ow_config_text(config, settings, "quant_method", nameless ? "bitsandbytes" : "an unnamed method");
    if (!settings || strcmp(method, "gguf") == 0)
        return (ow_scheme){0};
    ow_scheme scheme = {true, OW_PACKED_FP8, .skipped = ow_config_get(settings, "modules_to_not_convert")};
    if (!scheme.skipped)
        scheme.skipped = ow_config_get(settings, "ignored_layers");
    if (strcmp(method, "bitsandbytes") == 0)
        read_bitsandbytes(config, settings, &scheme);
    else if (strcmp(method, "compressed-tensors") == 0)
        read_compressed_tensors(config, settings, &scheme);
    else if (strcmp(method, "mxfp4") == 0)
        scheme.packing = OW_PACKED_MXFP4;
    else if (strcmp(method, "fp8") == 0 || strcmp(method, "fbgemm_fp8") == 0)
        read_blocks(config, settings, "weight_block_size", &scheme);
    else
        refuse_scheme(config, method, "");
    return scheme;
}

// An entry is whole parts of a name, with * for any text; or after "re:", a pattern for the module's name.
static bool entry_matches(const char *entry, const char *name) {
    const size_t length = strlen(name) - (ow_ends_with(name, ".weight") ? strlen(".weight") : 0);
    if (!ow_starts_with(entry, "re:") && !strchr(entry, '*')) {
        for (const char *at = name; *entry && (at = strstr(at, entry)); at++)
            if ((at == name || at[-1] == '.') && (at[strlen(entry)] == '.' || at[strlen(entry)] == '\0'))
                return true;
        return false;
    }
    return ow_match_name(entry + (ow_starts_with(entry, "re:") ? strlen("re:") : 0), name, length) == OW_MATCH;
}

bool ow_scheme_covers(const ow_scheme *scheme, const char *name) {
    for (size_t i = 0; i < json_array_size(scheme->skipped); i++) {
        const char *entry = json_string_value(json_array_get(scheme->skipped, i));
        if (entry && entry_matches(entry, name))
            return false;
    }
    return scheme->packing != OW_PACKED_MXFP4 || strstr(name, ".experts.");
}
