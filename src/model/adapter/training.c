// A training adapter undoes a model's distillation for as long as it trains, so that the new LoRA learns its images and
// not that.
#include "graph/build.h"
#include "model/adapter/stored.h"

ow_status ow_training_adapter_attach(ow_model *model, const char *path, const ow_callbacks *report, ow_adapter *adapter,
                                     ow_error *error) {
    ow_graph *graph = &model->graph;
    OW_SCOPED(ow_free_at) ow_adaptation *adaptations = ow_alloc(graph->node_count, sizeof *adaptations);
    if (!adaptations)
        return ow_out_of_memory(error);
    OW_TRY(ow_image_adapter_read(model, &(ow_adapter_options){path}, adaptations, report, adapter, error));
    if (adapter->lokrs)
        return ow_refuse(error, "--training-adapter %s is a LoKr, which samples could not leave out; give a LoRA",
                         path);
    for (size_t n = 0; n < graph->node_count; n++) {
        if (adaptations[n].rank == 0)
            continue;
        adaptations[n].a_name = ow_name(graph, "the training adapter's %s.lora_A", adaptations[n].target);
        adaptations[n].b_name = ow_name(graph, "the training adapter's %s.lora_B", adaptations[n].target);
    }
    ow_graph_add_training_adapter(graph, adaptations);
    return ow_graph_status(graph, error);
}
