// Qwen4's tables of hashed n-grams, from its config and its files.
#pragma once

#include "graph/ngrams.h"
#include "model/config.h"
#include "model/model.h"

// The tensors of a table's module that hold its hash's constants.
#define OW_NGRAM_MULTIPLIERS "layer_multipliers"
#define OW_NGRAM_HEAD_ROWS "ngram_heads_vocab_sizes"
#define OW_NGRAM_HEAD_STARTS "ngram_heads_offsets"

// The model's index-th, but for its `module`. If the config is refused, it is a harmless one.
ow_ngram_table ow_configured_ngram_table(ow_config *config, int32_t vocabulary, int32_t hidden, int32_t index);

// As in transformers, the constants of a hash that the files hold take the place of those that the config gives.
// `used` has a flag for each stored tensor.
ow_status ow_bind_ngram_tables(ow_model *model, bool *used, ow_error *error);
