// Reading an adapter that PEFT or an earlier run stored.
#pragma once

#include "graph/rewrite.h"
#include "model/adapter/adapter.h"
#include "model/config.h"

// PEFT saves a copy of an adapted head's own weight.
#define OW_HEAD_COPY OW_ADAPTER_KEY "lm_head.base_layer.weight"

#define OW_MLX_WEIGHTS "adapters.safetensors"

enum { OW_MAX_STORED_RANK = 1 << 16 };

// Reads the adapter's config and lists its tensors, both as PEFT has them, and points `config` at the first (files.c).
ow_status ow_adapter_open_files(const char *folder, ow_adapter *adapter, ow_config *config);
// Each replaces mlx-lm's by PEFT's, in place. Tensors that are not mlx-lm's stay (mlx.c).
ow_status ow_mlx_translate_config(ow_config *config);
ow_status ow_mlx_translate_tensors(ow_weights *stored, ow_error *error);

// Fills in the adapter's config, and the adaptations, whose names are set, for the layers that it has. Tables that it
// holds become the source of the model's. A tensor that nothing takes is refused, unless it changes nothing.
ow_status ow_adapter_read(ow_model *model, const ow_adapter_options *options, ow_adaptation *adaptations,
                          const ow_callbacks *report, ow_adapter *adapter, ow_error *error);
// The same for a diffusion transformer's, in a file or in a folder (stored_diffusion.c).
ow_status ow_image_adapter_read(ow_model *model, const ow_adapter_options *options, ow_adaptation *adaptations,
                                const ow_callbacks *report, ow_adapter *adapter, ow_error *error);

// Refuses each tensor that is not `taken`, but for those of an untrained LoRA on a vision or audio tower, which it
// counts in *idle (leftovers.c).
ow_status ow_check_leftovers(const ow_weights *stored, const bool *taken, size_t *idle, ow_error *error);
// Whether the tensor is of a LoRA beside a multimodal model's text model, as on its vision tower.
bool ow_is_beside_text(const char *name);
// Whether it is a B that is not all zeros.
ow_status ow_is_trained_factor(const ow_stored_tensor *tensor, bool *trained, ow_error *error);

// In --targets, all the linear layers of a vision tower and of its projector.
#define OW_TOWER_TARGET "vision"

static inline bool ow_is_tower_layer(const ow_graph *graph, const ow_node *node) {
    return node->module && graph->values[ow_layer_weight(node)].in_tower;
}

// A vision tower has layers of the same names as the text model's. So this replaces the config's list of the latter by
// a pattern, which takes only those of the tower that have a rank. False if memory ran out (tower.c).
bool ow_target_by_pattern(const ow_model *model, const ow_adaptation *adaptations, json_t *config);
