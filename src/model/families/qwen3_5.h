// The layers of Qwen3.5, which Qwen4 has too. Each adds `residual`, which may be 0, to its result.
#pragma once

#include "model/family.h"

typedef struct {
    ow_transformer t;
    int32_t key_heads, key_size, value_heads, value_size, taps; // of the DeltaNet
    ow_activation output_gate;                                  // likewise
    int32_t width;                                              // of the MLP, or of the expert that all rows share
    ow_mixture mixture;                                         // zeros in a dense model
} ow_qwen_hybrid;

ow_qwen_hybrid ow_read_qwen_hybrid(ow_config *config, ow_graph *graph, bool has_experts);
// Whether the layer is a DeltaNet.
bool ow_qwen_is_linear(const ow_qwen_hybrid *m, int32_t layer);
ow_id ow_qwen_delta_net(const ow_qwen_hybrid *m, ow_id x, ow_id residual);
ow_id ow_qwen_gated_attention(const ow_transformer *t, ow_id x, ow_id rotations, ow_key_blocks blocks, ow_id residual);
ow_id ow_qwen_feed_forward(const ow_qwen_hybrid *m, ow_id x, ow_id residual);
