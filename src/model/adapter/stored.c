// Matches the tensors of a text model's stored adapter to the model's layers and tables.
#include "model/adapter/stored.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "model/adapter/experts.h"
#include "model/adapter/peft_config.h"
#include "model/vision/vision.h"

#include <math.h>

typedef struct {
    ow_model *model;
    ow_adapter *adapter;
    ow_config config;
    const char *prefix; // what the file's names have in place of the model's module_prefix
    bool *taken;        // for each of its tensors
} reader;

// transformers names a text model's modules by the class that it was loaded with, and has renamed them over time.
static const char *find_prefix(const reader *r) {
    static const char *const prefixes[] = {"model.language_model.", "language_model.model.", "model.text_model.",
                                           "model."};
    const ow_weights *stored = &r->adapter->start;
    for (size_t p = 0; ow_starts_with(r->model->module_prefix, "model.") && p < OW_COUNT(prefixes); p++)
        for (const ow_stored_tensor *t = stored->tensors; t < stored->tensors + stored->tensor_count; t++)
            if (ow_starts_with(t->name, OW_ADAPTER_KEY) && !ow_is_beside_text(t->name) &&
                ow_starts_with(t->name + strlen(OW_ADAPTER_KEY), prefixes[p]))
                return prefixes[p];
    return r->model->module_prefix;
}

// `module` may end in the name of one of its tensors.
static const char *their_tower_name(const reader *r, const char *module) {
    const ow_weights *stored = &r->adapter->start;
    ow_graph *graph = &r->model->graph;
    size_t index = 0;
    for (const char *name; (name = ow_next_tower_name(r->model, graph, module, &index));)
        if (ow_weights_find(stored, ow_name(graph, OW_ADAPTER_KEY "%s", name)) ||
            ow_weights_find(stored, ow_name(graph, OW_ADAPTER_KEY "%s.lora_A.weight", name)))
            return name;
    return module;
}

// What the adapter calls one of our modules, or a tensor of one.
static const char *their_name(const reader *r, const char *module) {
    if (ow_starts_with(module, r->model->module_prefix))
        return ow_name(&r->model->graph, "%s%s", r->prefix, module + strlen(r->model->module_prefix));
    if (ow_graph_has_tower(&r->model->graph) && !ow_starts_with(module, "lm_head"))
        return their_tower_name(r, module);
    return ow_starts_with(r->prefix, "language_model.") ? ow_within(&r->model->graph, "language_model", module)
                                                        : module;
}

// `name` is as we would store it.
static const ow_stored_tensor *take(const reader *r, const char *name) {
    name = ow_name(&r->model->graph, OW_ADAPTER_KEY "%s", their_name(r, name + strlen(OW_ADAPTER_KEY)));
    const ow_stored_tensor *tensor = ow_weights_find(&r->adapter->start, name);
    if (tensor)
        r->taken[tensor - r->adapter->start.tensors] = true;
    return tensor;
}

// Gives the layer its rank and scale, if the adapter has both tensors. `stacked` is how many A's the first holds.
static ow_status read_settings(reader *r, const ow_stored_tensor *a, const ow_stored_tensor *b, int32_t stacked,
                               ow_adaptation *lora) {
    ow_config *config = &r->config;
    if (!a || !b)
        return a || b ? ow_refuse(config->error, "%s: %s is only half of a LoRA", ow_file_path((a ? a : b)->file),
                                  (a ? a : b)->name)
                      : OW_OK;
    const double rank = ow_peft_value(config, ow_peft_rank, their_name(r, lora->target));
    const double alpha = ow_peft_value(config, ow_peft_alpha, their_name(r, lora->target));
    if (rank < 1 || rank > OW_MAX_STORED_RANK || rank != floor(rank) || rank * stacked != (double)a->shape[0])
        ow_config_refuse(config, "it gives %s a rank of %g, but its tensors have %g", lora->target, rank,
                         (double)a->shape[0] / stacked);
    lora->scale = (float)(alpha / (ow_config_flag(config, config->root, "use_rslora", false) ? sqrt(rank) : rank));
    OW_TRY(config->status);
    lora->rank = (int32_t)rank;
    return OW_OK;
}

static ow_status read_layer(reader *r, const ow_node *node, ow_adaptation *lora) {
    const ow_value *weight = &r->model->graph.values[ow_layer_weight(node)];
    const ow_stored_tensor *a = take(r, lora->a_name), *b = take(r, lora->b_name);
    OW_TRY(read_settings(r, a, b, 1, lora));
    if (lora->rank == 0)
        return OW_OK;
    OW_TRY(ow_source_of(a, lora->rank, ow_layer_inputs(weight), &lora->a, r->config.error));
    return ow_source_of(b, ow_layer_outputs(weight), lora->rank, &lora->b, r->config.error);
}

static const ow_stored_tensor *take_of_experts(const reader *r, const ow_adaptation *lora, const char *factor) {
    ow_graph *graph = &r->model->graph;
    const bool inner =
        ow_ends_with(lora->target, ".gate_up_proj") &&
        ow_peft_targets_parameter(
            &r->config, their_name(r, ow_within(graph, ow_wrapper_name(graph, lora->target, false), "down_proj")));
    return take(r, ow_name(graph, OW_ADAPTER_KEY "%s.%s.weight", ow_wrapper_name(graph, lora->target, inner), factor));
}

// See experts.h. An up follows its gate, and has the second half of their B.
static ow_status read_experts(reader *r, const ow_node *node, ow_adaptation *lora) {
    ow_error *error = r->config.error;
    const ow_value *weight = &r->model->graph.values[ow_layer_weight(node)];
    const int32_t experts = weight->experts, inputs = ow_layer_inputs(weight), own = ow_layer_outputs(weight);
    const int32_t outputs = lora->shares_a || lora[1].shares_a ? 2 * own : own;
    if (!ow_peft_targets_parameter(&r->config, their_name(r, lora->target)))
        return OW_OK;
    const ow_stored_tensor *a = take_of_experts(r, lora, "lora_A"), *b = take_of_experts(r, lora, "lora_B");
    OW_TRY(read_settings(r, a, b, experts, lora));
    if (!a || !b)
        return OW_OK;
    if (inputs != outputs && a->shape[1] == outputs && b->shape[0] == inputs)
        return ow_refuse(error,
                         "%s: %s has the experts' inputs and outputs the other way round, as early versions of PEFT "
                         "saved them; merge it into its model with that version",
                         ow_file_path(a->file), a->name);
    ow_source interleaved;
    OW_TRY(ow_source_of(a, (int64_t)experts * lora->rank, inputs, &lora->a, error));
    OW_TRY(ow_source_of(b, outputs, (int64_t)experts * lora->rank, &interleaved, error));
    return ow_deinterleave(r->adapter, interleaved, experts, lora->rank, lora->shares_a ? own : 0, own, &lora->b,
                           error);
}

// Where the vocabulary was resized, PEFT stores a module to save twice more: as it is now, and as it was.
static const ow_stored_tensor *take_table(const reader *r, const char *module) {
    ow_graph *graph = &r->model->graph;
    const ow_stored_tensor *table = take(r, ow_name(graph, OW_ADAPTER_KEY "%s.weight", module));
    if (table) {
        take(r, ow_name(graph, OW_ADAPTER_KEY "%s.modules_to_save.weight", module));
        take(r, ow_name(graph, OW_ADAPTER_KEY "%s.original_module.weight", module));
    }
    return table;
}

// PEFT also stores the tables where the vocabulary was resized, but trains only the modules_to_save.
static ow_status read_tables(reader *r, bool trainable) {
    ow_model *model = r->model;
    ow_adapter *adapter = r->adapter;
    ow_config *config = &r->config;
    const char *const modules[OW_TABLE_COUNT] = {ow_model_embedding_module(model), "lm_head"};
    const bool tying = model->tied && ow_config_flag(config, config->root, "ensure_weight_tying", false);
    const bool saves_any = json_array_size(json_object_get(config->root, "modules_to_save")) > 0;
    const ow_stored_tensor *tables[OW_TABLE_COUNT];
    for (ow_table table = 0; table < OW_TABLE_COUNT; table++) {
        tables[table] = take_table(r, modules[table]);
        if (!tables[table])
            continue;
        adapter->holds[table] = true;
        adapter->trains[table] = tying ? saves_any : ow_peft_trains_whole(config, modules[table]);
        if (tables[table]->shape[0] != model->vocabulary)
            return ow_refuse(config->error,
                             "%s: %s has %lld rows, but the model's vocabulary has %d; resize the model as it was for "
                             "this adapter, and name that as --model",
                             ow_file_path(tables[table]->file), tables[table]->name, (long long)tables[table]->shape[0],
                             model->vocabulary);
    }
    bool same = !tables[OW_EMBEDDING] && !tables[OW_HEAD];
    if (tables[OW_EMBEDDING] && tables[OW_HEAD] && (tying || !trainable))
        OW_TRY(ow_same_contents(tables[OW_EMBEDDING], tables[OW_HEAD], &same, config->error));
    if (!same && ow_model_head(model) == ow_model_embedding(model))
        ow_graph_untie_head(&model->graph, "lm_head.weight");
    for (ow_table table = 0; table < OW_TABLE_COUNT && !model->graph.failed; table++) {
        ow_value *value = &model->graph.values[ow_table_weight(model, table)];
        if (!tables[table])
            continue;
        OW_TRY(ow_source_of(tables[table], value->rows, value->cols, &value->source, config->error));
        value->dtype = value->source.dtype;
    }
    OW_TRY(ow_graph_status(&model->graph, config->error));
    return config->status;
}

// Gives a layer's setting under its own name, where a pattern gave it under the adapter's.
static bool restate(reader *r, ow_peft_setting setting, const ow_adaptation *adaptations) {
    const ow_graph *graph = &r->model->graph;
    json_t *values = json_object();
    const double usual = ow_peft_value(&r->config, setting, NULL);
    bool ok = true;
    for (size_t n = 0; ok && n < graph->node_count; n++) {
        const char *module = adaptations[n].target;
        const double own = adaptations[n].rank > 0 ? ow_peft_value(&r->config, setting, their_name(r, module)) : usual;
        ok = own == usual || json_object_set_new(values, module, ow_peft_number(own)) == 0;
    }
    return json_object_set_new(r->config.root, setting.pattern_key, values) == 0 && ok;
}

// The patterns in its config were written for other names, or for more layers.
static ow_status list_layers_by_name(reader *r, const ow_adaptation *adaptations) {
    const ow_graph *graph = &r->model->graph;
    json_auto_t *modules = json_array(), *parameters = json_array();
    bool ok = json_object_set(r->adapter->config, "target_modules", modules) == 0;
    for (size_t n = 0; ok && n < graph->node_count; n++)
        if (adaptations[n].rank > 0 && !adaptations[n].shares_a)
            ok = json_array_append_new(graph->nodes[n].module ? modules : parameters,
                                       json_string(adaptations[n].target)) == 0;
    if (json_array_size(parameters) > 0)
        ok = ok && json_object_set(r->adapter->config, "target_parameters", parameters) == 0;
    ok = ok && restate(r, ow_peft_rank, adaptations) && restate(r, ow_peft_alpha, adaptations);
    return ok ? OW_OK : ow_out_of_memory(r->config.error);
}

static ow_status read_tensors(reader *r, ow_adaptation *adaptations, bool trainable) {
    const ow_graph *graph = &r->model->graph;
    r->prefix = find_prefix(r);
    for (size_t n = 0; n < graph->node_count; n++)
        if (adaptations[n].target)
            OW_TRY((ow_is_expert_layer(&graph->nodes[n]) ? read_experts : read_layer)(r, &graph->nodes[n],
                                                                                      &adaptations[n]));
    OW_TRY(read_tables(r, trainable));
    size_t idle;
    OW_TRY(ow_check_leftovers(&r->adapter->start, r->taken, &idle, r->config.error));
    if (idle > 0)
        ow_note(r->config.report,
                "%zu of the adapter's tensors are for images or sound, change nothing, and are left out", idle);
    const bool renamed = strcmp(r->prefix, r->model->module_prefix) != 0;
    if (renamed)
        ow_note(r->config.report, "the adapter's layers are under \"%s\", and are taken for this model's under \"%s\"",
                r->prefix, r->model->module_prefix);
    const bool unlisted = !ow_config_get(r->config.root, "target_modules");
    return renamed || idle > 0 || unlisted ? list_layers_by_name(r, adaptations) : OW_OK;
}

ow_status ow_adapter_read(ow_model *model, const ow_adapter_options *options, ow_adaptation *adaptations,
                          const ow_callbacks *report, ow_adapter *adapter, ow_error *error) {
    reader r = {model, adapter, {.report = report, .error = error}};
    OW_TRY(ow_adapter_open_files(options->start, adapter, &r.config));
    OW_SCOPED(ow_free_at) bool *taken = r.taken = ow_alloc(adapter->start.tensor_count, sizeof *r.taken);
    return taken ? read_tensors(&r, adaptations, options->trainable) : ow_out_of_memory(error);
}
