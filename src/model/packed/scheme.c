#include "model/packed/scheme.h"

#include "base/slice.h"
#include "model/name_pattern.h"

#include <math.h>

static void refuse_scheme(ow_config *config, const char *what, const char *detail) {
    ow_config_refuse(config,
                     "its weights are quantized with %s%s, which is not read; use the original model (with --quantize "
                     "to save memory), or one in bitsandbytes 4-bit, AWQ, GPTQ, fp8, MXFP4 or GGUF",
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

// A group size of -1 is a whole row.
static void read_integers(ow_config *config, const json_t *settings, const char *bits_key, ow_integer_layout layout,
                          ow_scheme *scheme) {
    const json_int_t bits = (json_int_t)fmin(ow_config_number(config, settings, bits_key, 4), 64);
    const json_int_t group = json_integer_value(json_object_get(settings, "group_size"));
    if (layout == OW_AWQ ? bits != 4 : bits < 2 || bits > 8)
        ow_config_refuse(config, "\"%s\" must be %s", bits_key, layout == OW_AWQ ? "4 in AWQ" : "from 2 to 8");
    scheme->packing = OW_PACKED_INTEGERS;
    scheme->integers = (ow_integer_format){layout, (int)bits};
    scheme->block_cols = group > 0 && group <= OW_MAX_PACKED_COLS ? group : 0;
}

// The other versions are in the order of one GPU kernel.
static void read_awq(ow_config *config, const json_t *settings, ow_scheme *scheme) {
    const char *version =
        ow_config_text(config, settings, "version", ow_config_text(config, settings, "format", "gemm"));
    if (!ow_slice_spells(ow_slice_of_string(version), "gemm"))
        refuse_scheme(config, "AWQ in the version ", version);
    if (strcmp(ow_config_text(config, settings, "backend", ""), "llm-awq") == 0)
        refuse_scheme(config, "AWQ for the backend llm-awq", "");
    read_integers(config, settings, "bits", OW_AWQ, scheme);
}

// GPTQModel's "dynamic" gives some layers settings of their own.
static void read_gptq(ow_config *config, const json_t *settings, ow_scheme *scheme) {
    const char *format = ow_config_text(config, settings, "format", "gptq"), *name;
    format = ow_config_text(config, settings, "checkpoint_format", format);
    if (ow_config_flag(config, settings, "is_marlin_format", false))
        format = "marlin";
    if (strcmp(format, "gptq") != 0 && strcmp(format, "gptq_v2") != 0)
        refuse_scheme(config, "GPTQ in the format ", format);
    if (strcmp(ow_config_text(config, settings, "pack_dtype", "int32"), "int32") != 0)
        refuse_scheme(config, "GPTQ and a pack_dtype other than int32", "");
    if (ow_config_get(settings, "rotation"))
        refuse_scheme(config, "GPTQ and a rotation", "");
    read_integers(config, settings, "bits", OW_GPTQ, scheme);
    ow_integer_format *integers = &scheme->integers;
    integers->zeros_less_one = strcmp(format, "gptq") == 0;
    integers->symmetric = ow_config_flag(config, settings, "sym", false);
    integers->reordered = ow_config_flag(config, settings, "desc_act", false) &&
                          !ow_config_flag(config, settings, "static_groups", false);
    json_t *own;
    json_object_foreach(json_object_get(settings, "dynamic"), name, own) {
        integers->symmetric &= ow_config_flag(config, own, "sym", true);
        integers->reordered |= ow_config_flag(config, own, "desc_act", false);
    }
}

// The weights of one group of layers in compressed-tensors.
static void read_group(ow_config *config, const json_t *weights, const char *format, const char *name,
                       ow_scheme *scheme) {
    const bool floats = strcmp(ow_config_text(config, weights, "type", "int"), "float") == 0;
    const bool symmetric = ow_config_flag(config, weights, "symmetric", true);
    const json_t *order = ow_config_get(weights, "actorder");
    if (strcmp(format, "pack-quantized") == 0 && !floats) {
        const char *word = json_is_string(order) ? json_string_value(order) : "";
        read_integers(config, weights, "num_bits", OW_COMPRESSED_TENSORS, scheme);
        scheme->integers.symmetric = symmetric;
        scheme->integers.reordered = json_is_true(order) || strcmp(word, "group") == 0 || strcmp(word, "dynamic") == 0;
    } else if (strcmp(format, "mxfp4-pack-quantized") == 0 && symmetric) {
        scheme->packing = OW_PACKED_MXFP4;
    } else if (strcmp(format, "nvfp4-pack-quantized") == 0 && symmetric) {
        scheme->packing = OW_PACKED_NVFP4;
    } else if (strcmp(format, "float-quantized") != 0 && strcmp(format, "naive-quantized") != 0) {
        refuse_scheme(config, "compressed-tensors in the format ", format);
    } else if (!floats || !symmetric || ow_config_number(config, weights, "num_bits", 8) != 8) {
        refuse_scheme(config, "compressed-tensors, but not as symmetric fp8 in ", name);
    }
}

static void read_compressed_tensors(ow_config *config, const json_t *settings, ow_scheme *scheme) {
    const char *format = ow_config_text(config, settings, "format", "dense"), *name;
    const char *sparsity = ow_config_text(config, ow_config_get(settings, "sparsity_config"), "format", "dense");
    if (strcmp(sparsity, "dense") != 0)
        refuse_scheme(config, "compressed-tensors in the format ", sparsity);
    if (json_object_size(ow_config_get(settings, "transform_config")) > 0)
        refuse_scheme(config, "compressed-tensors and a transform_config", "");
    size_t count = 0;
    json_t *group;
    json_object_foreach(json_object_get(settings, "config_groups"), name, group) {
        const json_t *weights = ow_config_get(group, "weights");
        if (!weights)
            continue;
        ow_scheme own = *scheme;
        read_group(config, weights, ow_config_text(config, group, "format", format), name, &own);
        if (count++ == 0)
            *scheme = own;
        scheme->mixed = count > 1;
        read_blocks(config, weights, "block_structure", scheme);
    }
    if (count == 0 && strcmp(format, "float-quantized") != 0 && strcmp(format, "naive-quantized") != 0)
        refuse_scheme(config, "compressed-tensors in the format ", format);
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
        scheme = (ow_scheme){true, OW_PACKED_MXFP4, .skipped = scheme.skipped, .only_experts = true};
    else if (strcmp(method, "awq") == 0)
        read_awq(config, settings, &scheme);
    else if (strcmp(method, "gptq") == 0)
        read_gptq(config, settings, &scheme);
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
    return !scheme->only_experts || strstr(name, ".experts.");
}

ow_dtype ow_scheme_dtype(const ow_scheme *scheme, int64_t cols, ow_dtype model_dtype) {
    const bool named = scheme->packing == OW_PACKED_FP8 || scheme->packing == OW_PACKED_INTEGERS;
    const int64_t block = named ? scheme->block_cols : scheme->packing == OW_PACKED_NVFP4 ? OW_NVFP4_BLOCK : OW_GROUP;
    ow_packed packed = {scheme->packing, .cols = cols, .block = block > 0 ? block : cols, .integers = scheme->integers};
    packed.scale_dtype = scheme->integers.layout == OW_COMPRESSED_TENSORS ? model_dtype : OW_F16;
    if (scheme->packing == OW_PACKED_INTEGERS && packed.block >= cols) {
        packed.block = cols;
        packed.integers.reordered = false;
    }
    return ow_packed_dtype(&packed);
}
