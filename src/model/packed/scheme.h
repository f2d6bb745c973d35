// How a model was quantized, by its config's quantization_config.
#pragma once

#include "model/config.h"
#include "model/packed/packed.h"

typedef struct {
    bool packed; // the rest is set
    ow_packing packing;
    int64_t block_rows, block_cols; // that a scale serves; 0 unless the config names them
    ow_integer_format integers;     // of the first group of layers; the files may show that others differ
    const json_t *skipped;          // a list of the modules that are not quantized, or NULL
    bool mixed;                     // there are several groups of layers
    bool only_experts;
} ow_scheme;

// Refuses what is not read.
ow_scheme ow_read_scheme(ow_config *config);
// Whether the scheme is likely to have quantized the weight of this name. The files have the last word.
bool ow_scheme_covers(const ow_scheme *scheme, const char *name);
// The dtype that such a weight is likely to have, in a model that is otherwise in `model_dtype`.
ow_dtype ow_scheme_dtype(const ow_scheme *scheme, int64_t cols, ow_dtype model_dtype);
