// A LoRA on experts. transformers holds a block's experts in two parameters, gate_up_proj and down_proj, and PEFT
// adapts those by name (target_parameters), as it does a router's matrix. With E experts and a rank of r:
//
//   lora_A [E * r, inputs]    expert e has r consecutive rows
//   lora_B [outputs, r * E]   expert e has every E-th column, from column e
//
// An expert's gate and up are the halves of one matrix there, and so share their A.
#pragma once

#include "graph/rewrite.h"
#include "model/adapter/adapter.h"

#define OW_EXPERTS_TARGET "experts"

static inline bool ow_is_expert_layer(const ow_node *node) {
    return node->is_layer && node->loop.experts > 0;
}

// Sets the target and the names of a layer that PEFT adapts as a parameter. It leaves any other node's alone.
void ow_name_parameter(ow_graph *graph, const ow_node *node, ow_adaptation *lora);
// The module that has a parameter's lora_A and lora_B. PEFT wraps the experts once for each parameter, so where both
// are adapted, gate_up_proj has the `inner` one.
const char *ow_wrapper_name(ow_graph *graph, const char *parameter, bool inner);
// The name in the adapter's file of the "lora_A" or "lora_B" of one of its layers of experts. NULL if memory ran out.
const char *ow_expert_factor_name(ow_arena *arena, const ow_adapter *adapter, const ow_adapted_layer *layer,
                                  const char *factor);

// Gives every expert's layers a rank and a scale, and says so in the adapter's config.
ow_status ow_target_experts(ow_graph *graph, const ow_adapter_options *options, ow_adaptation *adaptations,
                            json_t *config, ow_error *error);

// The matrices that a lora_B interleaves, one after the other, from `first_row` on and with so many `rows` each. The
// source lasts as long as the adapter, and only one thread at a time may read those of one adapter.
ow_status ow_deinterleave(ow_adapter *adapter, ow_source b, int32_t experts, int32_t rank, int32_t first_row,
                          int32_t rows, ow_source *source, ow_error *error);
