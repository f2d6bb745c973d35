#include "model/weights.h"

#include "graph/rewrite.h"
#include "model/packed/tensors.h"
#include "model/turned_experts.h"

// The embedding and the head are rarely quantized.
static void expect_packed(const ow_scheme *scheme, ow_model *model) {
    ow_graph *graph = &model->graph;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!node->is_layer || node->block > graph->block_count)
            continue;
        ow_value *first = &graph->values[ow_layer_weight(node)];
        if (first->transposed || !ow_scheme_covers(scheme, first->name))
            continue;
        for (ow_value *value = first; value < first + ow_expert_count(first); value++) {
            model->stored_bytes -= ow_value_bytes(value);
            value->dtype = ow_scheme_dtype(scheme, value->cols, value->dtype);
            model->stored_bytes += ow_value_bytes(value);
        }
    }
}

// bitsandbytes cannot quantize gpt-oss's fused experts, so Unsloth stores them as layers of its own, which only its
// code reads. Until the weights are at hand, a gpt-oss in bitsandbytes is taken for one of those.
static void refuse_unsloth_experts(ow_config *config, const ow_model *model, const ow_scheme *scheme) {
    if (strcmp(model->family, "gpt_oss") != 0 || !scheme->packed ||
        (scheme->packing != OW_PACKED_NF4 && scheme->packing != OW_PACKED_FP4))
        return;
    const ow_weights *stored = &model->weights;
    bool found = !ow_weights_exists(model->folder);
    for (size_t i = 0; i < stored->tensor_count; i++)
        found |= strstr(stored->tensors[i].name, ".experts.gate_up_projs.") != NULL;
    if (found)
        ow_config_refuse(config, "Unsloth's gpt-oss in bitsandbytes 4-bit has experts that only Unsloth reads; use "
                                 "OpenAI's original, whose MXFP4 experts are as small, or a GGUF file");
}

void ow_expect_stored_dtypes(ow_config *config, ow_model *model) {
    const ow_scheme scheme = ow_read_scheme(config);
    refuse_unsloth_experts(config, model, &scheme);
    if (!scheme.packed || config->status != OW_OK)
        return;
    if (scheme.packing == OW_PACKED_FP8)
        ow_note(config->report, "the weights are fp8 with scales; activations are not quantized, as a server's may be");
    expect_packed(&scheme, model);
}

ow_status ow_open_weights(ow_model *model, ow_error *error) {
    if (model->weights.tensor_count > 0)
        return OW_OK;
    ow_config config = {model->text_config, model->folder, &(ow_callbacks){0}, OW_OK, error};
    const ow_scheme scheme = ow_read_scheme(&config);
    OW_TRY(config.status);
    OW_TRY(ow_weights_add_model(&model->weights, model->folder, error));
    refuse_unsloth_experts(&config, model, &scheme);
    OW_TRY(config.status);
    OW_TRY(ow_present_packed_tensors(&model->weights, &scheme, model->folder, error));
    if (!model->multimodal || strcmp(model->family, "qwen3_moe") != 0)
        return OW_OK;
    return ow_present_turned_experts(&model->weights, ow_cols_of(&model->graph, ow_model_embedding(model)),
                                     model->folder, error);
}
