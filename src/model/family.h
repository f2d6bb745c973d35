// What a family's file is given, and what families share.
#pragma once

#include "graph/build.h"
#include "model/config.h"

// Limits on a config, far above any real model's.
enum { OW_MAX_WIDTH = 1 << 20, OW_MAX_VOCABULARY = 1 << 22, OW_MAX_BLOCKS = 1024, OW_MAX_HEADS = 1024 };

// A family emits its forward pass, and nothing else.
typedef void ow_family(ow_config *config, ow_graph *graph);

ow_family ow_llama, ow_mistral, ow_qwen2, ow_qwen3;

// The table of rotations for heads of this size, from the config's rope settings in either spelling.
ow_id ow_configured_rope(ow_config *config, ow_graph *graph, int32_t head_size, double default_theta);
// A layer's sliding window, or 0. Where the config has no layer_types, the layers from `first_sliding` on have one.
int32_t ow_configured_window(ow_config *config, int32_t layer, int32_t first_sliding);
ow_activation ow_configured_activation(ow_config *config, const char *key, const char *fallback);
// Warns if the config asks for a dropout in the model itself, which training here leaves out.
void ow_skip_dropout(ow_config *config, const char *key);
