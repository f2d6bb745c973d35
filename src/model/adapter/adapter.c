// Attaching an adapter, and making a new one.
#include "model/adapter/adapter.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "graph/images.h"
#include "model/adapter/experts.h"
#include "model/adapter/lokr.h"
#include "model/adapter/peft_config.h"
#include "model/adapter/stored.h"
#include "model/name_pattern.h"

#include <math.h>

static const char *last_part(const char *module) {
    const char *dot = strrchr(module, '.');
    return dot ? dot + 1 : module;
}

// ---- A new adapter ----

static bool list_once(json_t *names, const char *name) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    return json_array_append_new(names, json_string(name)) == 0;
}

// In a mixture of experts, PEFT takes a bare "up_proj" to mean the experts too. With its parent's name it does not.
static const char *listed_name(const ow_graph *graph, const char *module, const char *target) {
    const char *name = last_part(module);
    const bool of_mlp =
        strcmp(target, "gate_proj") == 0 || strcmp(target, "up_proj") == 0 || strcmp(target, "down_proj") == 0;
    if (graph->loop_count == 0 || !of_mlp || name == module)
        return target;
    for (name--; name > module && name[-1] != '.';)
        name--;
    return name;
}

static ow_status refuse_target(const ow_graph *graph, const char *target, ow_error *error) {
    json_t *names = json_array();
    ow_text known = {0};
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->module && !ow_is_tower_layer(graph, node))
            list_once(names, last_part(node->module));
    for (size_t i = 0; i < json_array_size(names); i++)
        ow_text_addf(&known, "%s, ", json_string_value(json_array_get(names, i)));
    ow_error_set(error, "--targets: the model has no linear layer named '%s'%s; choose among %sor all-linear", target,
                 graph->loop_count > 0 ? " but in experts, which the target `" OW_EXPERTS_TARGET "` adapts" : "",
                 known.data ? known.data : "");
    ow_text_free(&known);
    json_decref(names);
    return OW_REFUSED;
}

// Gives a rank to the layers that one target names, and lists it for the config.
static ow_status mark_target(const ow_graph *graph, const char *target, int32_t rank, ow_adaptation *adaptations,
                             json_t *names, ow_error *error) {
    const bool all = strcmp(target, "all-linear") == 0, tower = strcmp(target, OW_TOWER_TARGET) == 0;
    bool found = false;
    for (size_t n = 0; n < graph->node_count; n++) {
        const ow_node *node = &graph->nodes[n];
        if (!node->module || ow_is_tower_layer(graph, node) != tower ||
            !(tower || (all ? node->block <= graph->block_count : ow_is_target(node->module, target))))
            continue;
        adaptations[n].rank = rank;
        if (!tower && !list_once(names, listed_name(graph, node->module, all ? last_part(node->module) : target)))
            return ow_out_of_memory(error);
        found = true;
    }
    return found ? OW_OK : refuse_target(graph, target, error);
}

// As in OneTrainer, any part of a name; or, after a ^, a regular expression. False if no layer has it.
static bool mark_by_part(const ow_graph *graph, const char *target, int32_t rank, ow_adaptation *adaptations) {
    bool found = false;
    for (size_t n = 0; n < graph->node_count; n++) {
        const char *module = graph->nodes[n].module;
        if (!module || !(*target == '^' ? ow_match_name(target, module, strlen(module)) == OW_MATCH
                                        : strstr(module, target) != NULL))
            continue;
        adaptations[n].rank = rank;
        found = true;
    }
    return found;
}

static ow_status start_afresh(ow_model *model, const ow_adapter_options *options, ow_adaptation *adaptations,
                              ow_adapter *adapter, ow_error *error) {
    ow_graph *graph = &model->graph;
    json_t *names = json_array();
    adapter->config =
        json_pack("{ss ss si so so ss sb sb sb sb}", "peft_type", "LORA", "task_type", "CAUSAL_LM", "r", options->rank,
                  "lora_alpha", ow_peft_number(options->alpha), "target_modules", names, "bias", "none",
                  "fan_in_fan_out", 0, "use_rslora", 0, "use_dora", 0, "inference_mode", 1);
    if (!adapter->config)
        return ow_out_of_memory(error);
    for (const char *next = options->targets + strspn(options->targets, ", "); *next; next += strspn(next, ", ")) {
        size_t length = strcspn(next, ", ");
        const char *target = ow_name(graph, "%.*s", (int)length, next);
        ow_status status = !model->is_diffusion && strcmp(target, OW_EXPERTS_TARGET) == 0
                               ? ow_target_experts(graph, options, adaptations, adapter->config, error)
                               : mark_target(graph, target, options->rank, adaptations, names, error);
        if (status == OW_REFUSED && model->is_diffusion && mark_by_part(graph, target, options->rank, adaptations))
            status = list_once(names, target) ? OW_OK : ow_out_of_memory(error);
        OW_TRY(status);
        next += length;
    }
    for (size_t n = 0; n < graph->node_count; n++) {
        ow_adaptation *lora = &adaptations[n];
        if (lora->rank == 0)
            continue;
        // PEFT's start: A is Kaiming-uniform and B is zero, so that the adapter changes nothing yet.
        lora->scale = graph->nodes[n].module ? (float)(options->alpha / options->rank) : lora->scale;
        const ow_value *weight = &graph->values[ow_layer_weight(&graph->nodes[n])];
        lora->a.bound = 1 / sqrtf((float)ow_layer_inputs(weight));
        if (weight->transposed && !weight->experts)
            json_object_set(adapter->config, "fan_in_fan_out", json_true());
        lora->a.key = ow_hash(ow_mix(options->seed, OW_FOR_INIT), lora->a_name, strlen(lora->a_name));
    }
    if (json_array_size(names) == 0 && !ow_graph_has_tower(graph))
        return json_object_get(adapter->config, "target_parameters") ? OW_OK
                                                                     : refuse_target(graph, options->targets, error);
    return !model->multimodal || ow_target_by_pattern(model, adaptations, adapter->config) ? OW_OK
                                                                                           : ow_out_of_memory(error);
}

// ---- Either ----

// Tied tables stay tied. Both are listed all the same, or some versions of PEFT would keep the base model's head.
static ow_status save_both_tables(ow_model *model, ow_adapter *adapter, ow_error *error) {
    const bool tied = ow_model_head(model) == ow_model_embedding(model);
    adapter->holds[OW_EMBEDDING] = adapter->holds[OW_HEAD] = adapter->trains[OW_EMBEDDING] = adapter->trains[OW_HEAD] =
        true;
    json_t *modules = json_pack("[ss]", last_part(ow_model_embedding_module(model)), "lm_head");
    if (json_object_set_new(adapter->config, "modules_to_save", modules) != 0 ||
        (tied && json_object_set(adapter->config, "ensure_weight_tying", json_true()) != 0))
        return ow_out_of_memory(error);
    return OW_OK;
}

static ow_status train_tables(ow_model *model, const ow_adaptation *of_head, const ow_adapter *adapter,
                              ow_error *error) {
    if (adapter->trains[OW_HEAD] && of_head->rank > 0)
        return ow_refuse(error, "lm_head cannot both take a LoRA and be trained whole; leave it out of --targets, or "
                                "drop --train-embeddings");
    for (ow_table table = 0; table < OW_TABLE_COUNT; table++) {
        ow_value *value = &model->graph.values[ow_table_weight(model, table)];
        value->trainable |= adapter->trains[table];
        value->dtype = value->trainable ? OW_F32 : value->dtype;
    }
    return OW_OK;
}

static ow_status attach(ow_model *model, const ow_adapter_options *options, ow_adaptation *adaptations,
                        const ow_callbacks *report, ow_adapter *adapter, ow_error *error) {
    ow_graph *graph = &model->graph;
    const size_t nodes = graph->node_count;
    const char *key = model->is_diffusion ? OW_IMAGE_ADAPTER_KEY : OW_ADAPTER_KEY;
    for (size_t n = 0; n < nodes; n++) {
        if (!model->is_diffusion)
            ow_name_parameter(graph, &graph->nodes[n], &adaptations[n]);
        if (!graph->nodes[n].module)
            continue;
        adaptations[n].target = graph->nodes[n].module;
        adaptations[n].a_name = ow_name(graph, "%s%s.lora_A.weight", key, graph->nodes[n].module);
        adaptations[n].b_name = ow_name(graph, "%s%s.lora_B.weight", key, graph->nodes[n].module);
        adaptations[n].dropout = (float)options->dropout;
    }
    if (!model->is_diffusion)
        adapter->table_names[OW_EMBEDDING] =
            ow_name(graph, OW_ADAPTER_KEY "%s.weight", ow_model_embedding_module(model));
    adapter->table_names[OW_HEAD] = OW_ADAPTER_KEY "lm_head.weight";
    adapter->adapted = ow_alloc(nodes, sizeof *adapter->adapted);
    if (!adapter->adapted || graph->failed)
        return ow_out_of_memory(error);
    if (options->start)
        OW_TRY((model->is_diffusion ? ow_image_adapter_read : ow_adapter_read)(model, options, adaptations, report,
                                                                               adapter, error));
    else
        OW_TRY(start_afresh(model, options, adaptations, adapter, error));
    if (options->train_embeddings)
        OW_TRY(save_both_tables(model, adapter, error));
    if (options->trainable && !model->is_diffusion)
        OW_TRY(train_tables(model, &adaptations[nodes - 1], adapter, error));
    for (size_t n = 0; n < nodes; n++)
        if (adaptations[n].rank > 0)
            adapter->adapted[adapter->layers++] = (ow_adapted_layer){
                ow_layer_weight(&graph->nodes[n]), .scale = adaptations[n].scale, .module = adaptations[n].target,
                .experts = graph->nodes[n].loop.experts, .shares_a = adaptations[n].shares_a};
    OW_TRY(ow_merge_lokrs(adapter, model, error));
    ow_graph_adapt(graph, adaptations, options->trainable);
    ow_adapted_layer *layer = adapter->adapted;
    for (size_t n = 0; n < nodes; n++) {
        if (adaptations[n].rank == 0)
            continue;
        layer->a = adaptations[n].a_id;
        layer++->b = adaptations[n].b_id;
    }
    return ow_graph_status(graph, error);
}

ow_status ow_adapter_attach(ow_model *model, const ow_adapter_options *options, const ow_callbacks *report,
                            ow_adapter *adapter, ow_error *error) {
    ow_graph *graph = &model->graph;
    OW_SCOPED(ow_free_at) ow_adaptation *adaptations = ow_alloc(graph->node_count, sizeof *adaptations);
    OW_TRY(adaptations ? attach(model, options, adaptations, report, adapter, error) : ow_out_of_memory(error));
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++)
        adapter->parameters += value->adapter ? (uint64_t)value->rows * (uint64_t)value->cols : 0;
    double old_dropout = json_number_value(json_object_get(adapter->config, "lora_dropout"));
    if (options->trainable && old_dropout > 0 && old_dropout != options->dropout)
        ow_note(report, "the adapter was trained with a dropout of %g; this run uses --dropout %g", old_dropout,
                options->dropout);
    if (options->trainable && ow_model_may_be_text_part(model))
        ow_note(report,
                "the adapter's keys will lack \"language_model\", as the GGUF file does; if the original model is "
                "multimodal, vLLM and PEFT would ignore them there, until `oneway export --format peft --model "
                "ORIGINAL` renames them");
    const bool has_parameters = json_array_size(json_object_get(adapter->config, "target_parameters")) > 0;
    if (has_parameters && options->dropout > 0)
        ow_note(report, "experts and routers take no --dropout, and the adapter's config will give it as 0, since PEFT "
                        "would refuse any other");
    json_t *base = json_string(options->base_name); // NULL for a path that is not UTF-8
    if (json_object_set_new(adapter->config, "base_model_name_or_path", base ? base : json_null()) != 0 ||
        json_object_set_new(adapter->config, "lora_dropout", json_real(has_parameters ? 0 : options->dropout)) != 0)
        return ow_out_of_memory(error);
    return OW_OK;
}

void ow_adapter_close(ow_adapter *adapter) {
    ow_weights_close(&adapter->start);
    json_decref(adapter->config);
    ow_free(adapter->adapted);
    *adapter = (ow_adapter){0};
}
