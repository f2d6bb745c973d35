// Qwen3-VL's published files hold each expert's matrices as [inputs, outputs]. A view turns them as they are read.
#pragma once

#include "format/safetensors.h"

// Replaces each fused tensor of experts that lies so, in a model of this width, by its transpose.
ow_status ow_present_turned_experts(ow_weights *weights, int64_t hidden, const char *folder, ow_error *error);
