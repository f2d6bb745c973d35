#include "model/adapter.h"

#include "base/numbers.h"
#include "base/path.h"
#include "graph/build.h"
#include "graph/rewrite.h"
#include "model/config.h"

#include <math.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

// PEFT saves a copy of an adapted head's own weight, under the module's name between these two.
#define NAME_START "base_model.model."
#define COPY_END ".base_layer.weight"

enum { MAX_RANK = 1 << 16, COMPARED_AT_ONCE = 4096 };

static const char *last_part(const char *module) {
    const char *dot = strrchr(module, '.');
    return dot ? dot + 1 : module;
}

// ---- A new adapter ----

// As in PEFT, a target is a module's whole name or its last parts.
static bool is_target(const char *module, const char *target) {
    size_t rest = strlen(module) - strlen(target);
    return ow_ends_with(module, target) && (rest == 0 || module[rest - 1] == '.');
}

static void list_once(json_t *names, const char *name) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return;
    json_array_append_new(names, json_string(name));
}

static ow_status refuse_target(const ow_graph *graph, const char *target, ow_error *error) {
    ow_text known = {0};
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->module && (node->block == 1 || node->block > graph->block_count))
            ow_text_addf(&known, "%s, ", last_part(node->module));
    ow_error_set(error, "--targets: the model has no linear layer named '%s'; choose among %sor all-linear", target,
                 known.failed ? "" : known.data);
    ow_text_free(&known);
    return OW_REFUSED;
}

// Gives a rank to the layers that one target names, and lists it for the config.
static ow_status mark_target(const ow_graph *graph, const char *target, int32_t rank, ow_adaptation *adaptations,
                             json_t *names, ow_error *error) {
    const bool all = strcmp(target, "all-linear") == 0;
    bool found = false;
    for (size_t n = 0; n < graph->node_count; n++) {
        const ow_node *node = &graph->nodes[n];
        if (!node->module || !(all ? node->block <= graph->block_count : is_target(node->module, target)))
            continue;
        adaptations[n].rank = rank;
        list_once(names, all ? last_part(node->module) : target);
        found = true;
    }
    return found ? OW_OK : refuse_target(graph, target, error);
}

static json_t *json_number(double value) {
    return value == floor(value) && fabs(value) < 1e15 ? json_integer((json_int_t)value) : json_real(value);
}

static ow_status start_afresh(ow_graph *graph, const ow_adapter_options *options, ow_adaptation *adaptations,
                              ow_adapter *adapter, ow_error *error) {
    json_t *names = json_array();
    adapter->config =
        json_pack("{ss ss si so so ss sb sb sb sb}", "peft_type", "LORA", "task_type", "CAUSAL_LM", "r", options->rank,
                  "lora_alpha", json_number(options->alpha), "target_modules", names, "bias", "none", "fan_in_fan_out",
                  0, "use_rslora", 0, "use_dora", 0, "inference_mode", 1);
    if (!adapter->config)
        return ow_out_of_memory(error);
    for (const char *next = options->targets + strspn(options->targets, ", "); *next; next += strspn(next, ", ")) {
        size_t length = strcspn(next, ", ");
        OW_TRY(mark_target(graph, ow_name(graph, "%.*s", (int)length, next), options->rank, adaptations, names, error));
        next += length;
    }
    for (size_t n = 0; n < graph->node_count; n++) {
        ow_adaptation *lora = &adaptations[n];
        if (lora->rank == 0)
            continue;
        // PEFT's start: A is Kaiming-uniform and B is zero, so that the adapter changes nothing yet.
        lora->scale = (float)(options->alpha / options->rank);
        lora->a.bound = 1 / sqrtf((float)graph->values[ow_layer_weight(&graph->nodes[n])].cols);
        lora->a.key = ow_hash(ow_mix(options->seed, OW_FOR_INIT), lora->a_name, strlen(lora->a_name));
    }
    return json_array_size(names) > 0 ? OW_OK : refuse_target(graph, options->targets, error);
}

// ---- A stored adapter ----

static void refuse_variants(ow_config *config) {
    static const char *const unsupported[] = {"use_dora",
                                              "use_qalora",
                                              "lora_bias",
                                              "modules_to_save",
                                              "layer_replication",
                                              "target_parameters",
                                              "arrow_config",
                                              "trainable_token_indices",
                                              "alora_invocation_tokens",
                                              "use_bdlora"};
    if (strcmp(ow_config_text(config, config->root, "peft_type", "LORA"), "LORA") != 0)
        ow_config_refuse(config, "its peft_type is not LORA");
    if (strcmp(ow_config_text(config, config->root, "bias", "none"), "none") != 0)
        ow_config_refuse(config, "adapters with trained biases (\"bias\") are not supported");
    for (size_t i = 0; i < OW_COUNT(unsupported); i++) {
        const json_t *value = json_object_get(config->root, unsupported[i]);
        if (json_is_true(value) || json_array_size(value) > 0 || json_object_size(value) > 0)
            ow_config_refuse(config, "adapters with \"%s\" are not supported", unsupported[i]);
    }
    const char *start = json_string_value(json_object_get(config->root, "init_lora_weights"));
    if (start && (ow_starts_with(start, "pissa") || strcmp(start, "olora") == 0 || strcmp(start, "corda") == 0 ||
                  strcmp(start, "loftq") == 0))
        ow_config_refuse(config, "\"init_lora_weights\": \"%s\" changes the base model, and is not supported", start);
}

// PEFT reads a pattern's key as a regular expression for the end of a module's name.
static bool pattern_matches(ow_config *config, const char *key, const char *module) {
    char *pattern = ow_format("(.*\\.)?(%s)$", key);
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pattern ? pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &cause, &offset, NULL)
                : NULL;
    pcre2_match_data *match = code ? pcre2_match_data_create_from_pattern(code, NULL) : NULL;
    int found = match ? pcre2_match(code, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) : 0;
    if (found <= 0 && found != PCRE2_ERROR_NOMATCH)
        ow_config_refuse(config, "cannot use the pattern \"%s\"", key);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    ow_free(pattern);
    return found > 0;
}

static double setting_for(ow_config *config, const char *key, const char *pattern_key, const char *module) {
    json_t *patterns = json_object_get(config->root, pattern_key), *value;
    const char *pattern;
    json_object_foreach(patterns, pattern, value) {
        if (pattern_matches(config, pattern, module))
            return ow_config_number(config, patterns, pattern, OW_REQUIRED);
    }
    return ow_config_number(config, config->root, key, 8);
}

static ow_status read_layer(ow_config *config, const ow_checkpoint *stored, const ow_value *weight, const char *module,
                            ow_adaptation *lora) {
    const ow_stored_tensor *a = ow_checkpoint_find(stored, lora->a_name), *b = ow_checkpoint_find(stored, lora->b_name);
    if (!a || !b)
        return OW_OK; // half a pair is refused as a stray tensor
    const double rank = setting_for(config, "r", "rank_pattern", module);
    const double alpha = setting_for(config, "lora_alpha", "alpha_pattern", module);
    if (rank < 1 || rank > MAX_RANK || rank != (double)a->shape[0])
        ow_config_refuse(config, "it gives %s a rank of %g, but its tensors have %lld", module, rank,
                         (long long)a->shape[0]);
    lora->scale = (float)(alpha / (ow_config_flag(config, config->root, "use_rslora", false) ? sqrt(rank) : rank));
    OW_TRY(config->status);
    lora->rank = (int32_t)rank;
    OW_TRY(ow_source_of(a, lora->rank, weight->cols, &lora->a, config->error));
    return ow_source_of(b, weight->rows, lora->rank, &lora->b, config->error);
}

static ow_status start_from(const ow_graph *graph, const char *folder, ow_adaptation *adaptations,
                            const ow_callbacks *report, ow_adapter *adapter, ow_error *error) {
    const char *config_path = ow_arena_format(&adapter->start.strings, "%s/" OW_ADAPTER_CONFIG, folder);
    const char *weights_path = ow_arena_format(&adapter->start.strings, "%s/" OW_ADAPTER_WEIGHTS, folder);
    const char *template_path = ow_arena_format(&adapter->start.strings, "%s/" OW_ADAPTER_TEMPLATE, folder);
    if (!config_path || !weights_path || !template_path)
        return ow_out_of_memory(error);
    adapter->chat_template = ow_path_exists(template_path) ? template_path : NULL;
    if (!ow_path_exists(config_path) || !ow_path_exists(weights_path))
        return ow_refuse(error, "--adapter %s: expected a folder with " OW_ADAPTER_CONFIG " and " OW_ADAPTER_WEIGHTS,
                         folder);
    OW_TRY(ow_json_read_object(config_path, &adapter->config, error));
    ow_config config = {adapter->config, config_path, report, OW_OK, error};
    refuse_variants(&config);
    OW_TRY(config.status);
    OW_TRY(ow_checkpoint_add_file(&adapter->start, weights_path, NULL, error));
    for (size_t n = 0; n < graph->node_count; n++)
        if (graph->nodes[n].module)
            OW_TRY(read_layer(&config, &adapter->start, &graph->values[ow_layer_weight(&graph->nodes[n])],
                              graph->nodes[n].module, &adaptations[n]));
    return adapter->start.tensor_count > 0 ? OW_OK : ow_refuse(error, "%s holds no tensor", weights_path);
}

static bool is_copy(const ow_stored_tensor *tensor) {
    return ow_starts_with(tensor->name, NAME_START) && ow_ends_with(tensor->name + strlen(NAME_START), COPY_END);
}

static ow_status check_all_used(const ow_graph *graph, const ow_checkpoint *stored, ow_error *error) {
    for (size_t i = 0; i < stored->tensor_count; i++) {
        const ow_stored_tensor *tensor = &stored->tensors[i];
        if (strstr(tensor->name, ".lora_embedding_"))
            return ow_refuse(
                error,
                "%s: adapters with a LoRA on the embedding (%s) are not supported; merge it into its model with PEFT",
                ow_file_path(tensor->file), tensor->name);
        if (!is_copy(tensor) && !ow_graph_find(graph, tensor->name))
            return ow_refuse(error,
                             "%s: %s is not half of a LoRA on one of this model's linear layers; was the "
                             "adapter made for another model?",
                             ow_file_path(tensor->file), tensor->name);
    }
    return OW_OK;
}

// ---- A stored adapter's copies of the model's weights ----

// Reads values, and rounds them to the dtype of the source that they are to be compared with.
static ow_status read_rounded(const ow_source *source, ow_dtype other, int64_t first, int64_t count, float *values,
                              ow_error *error) {
    float stored[COMPARED_AT_ONCE];
    const size_t size = ow_row_bytes(source->dtype, 1);
    OW_TRY(ow_file_read(source->file, source->offset + (uint64_t)first * size, stored, (size_t)count * size, error));
    ow_row_to_f32(source->dtype, stored, count, 0, count, values);
    ow_row_from_f32(other, values, count, stored);
    ow_row_to_f32(other, stored, count, 0, count, values);
    return OW_OK;
}

// Two values are the same if either is the other, rounded.
static ow_status compare(const ow_source *one, const ow_source *two, int64_t total, bool *same, ow_error *error) {
    float ones[2][COMPARED_AT_ONCE], twos[2][COMPARED_AT_ONCE];
    const ow_dtype dtypes[] = {one->dtype, two->dtype};
    *same = true;
    for (int64_t first = 0; *same && first < total; first += COMPARED_AT_ONCE) {
        const int64_t count = OW_MIN(total - first, COMPARED_AT_ONCE);
        for (size_t d = 0; d < OW_COUNT(dtypes); d++) {
            OW_TRY(read_rounded(one, dtypes[d], first, count, ones[d], error));
            OW_TRY(read_rounded(two, dtypes[d], first, count, twos[d], error));
        }
        for (int64_t i = 0; i < count; i++)
            *same &= ones[0][i] == twos[0][i] || ones[1][i] == twos[1][i] || (isnan(ones[0][i]) && isnan(twos[0][i]));
    }
    return OW_OK;
}

static ow_status check_copy(const ow_model *model, const ow_stored_tensor *copy, ow_error *error) {
    const char *module = copy->name + strlen(NAME_START);
    char *name = ow_format("%.*s.weight", (int)(strlen(module) - strlen(COPY_END)), module);
    if (!name)
        return ow_out_of_memory(error);
    const ow_id id = ow_model_weight_of(model, &(ow_stored_tensor){.name = name});
    ow_free(name);
    bool same = false;
    if (id) {
        const ow_value *weight = ow_graph_value(&model->graph, id);
        ow_source source = {0};
        OW_TRY(ow_source_of(copy, weight->rows, weight->cols, &source, error));
        OW_TRY(compare(&source, &weight->source, (int64_t)weight->rows * weight->cols, &same, error));
    }
    return same ? OW_OK
                : ow_refuse(error,
                            "%s: %s differs from the model's own weight; name the --model that the adapter was trained "
                            "on, or merge the two with PEFT",
                            ow_file_path(copy->file), copy->name);
}

ow_status ow_adapter_check_copies(const ow_adapter *adapter, const ow_model *model, ow_error *error) {
    for (size_t i = 0; i < adapter->start.tensor_count; i++)
        if (is_copy(&adapter->start.tensors[i]))
            OW_TRY(check_copy(model, &adapter->start.tensors[i], error));
    return OW_OK;
}

// ---- Either ----

static ow_status attach(ow_graph *graph, const ow_adapter_options *options, ow_adaptation *adaptations,
                        const ow_callbacks *report, ow_adapter *adapter, ow_error *error) {
    for (size_t n = 0; n < graph->node_count; n++) {
        if (!graph->nodes[n].module)
            continue;
        adaptations[n].a_name = ow_name(graph, "base_model.model.%s.lora_A.weight", graph->nodes[n].module);
        adaptations[n].b_name = ow_name(graph, "base_model.model.%s.lora_B.weight", graph->nodes[n].module);
        adaptations[n].dropout = (float)options->dropout;
    }
    if (options->start)
        OW_TRY(start_from(graph, options->start, adaptations, report, adapter, error));
    else
        OW_TRY(start_afresh(graph, options, adaptations, adapter, error));
    const size_t nodes = graph->node_count;
    adapter->adapted = ow_alloc(nodes, sizeof *adapter->adapted);
    if (!adapter->adapted)
        return ow_out_of_memory(error);
    for (size_t n = 0; n < nodes; n++)
        if (adaptations[n].rank > 0)
            adapter->adapted[adapter->layers++] = (ow_adapted_layer){
                ow_layer_weight(&graph->nodes[n]), .scale = adaptations[n].scale, .module = graph->nodes[n].module};
    ow_graph_adapt(graph, adaptations, options->trainable);
    if (graph->failed)
        return ow_out_of_memory(error);
    ow_adapted_layer *layer = adapter->adapted;
    for (size_t n = 0; n < nodes; n++) {
        if (adaptations[n].rank == 0)
            continue;
        layer->a = adaptations[n].a_id;
        layer++->b = adaptations[n].b_id;
    }
    return check_all_used(graph, &adapter->start, error);
}

ow_status ow_adapter_attach(ow_model *model, const ow_adapter_options *options, const ow_callbacks *report,
                            ow_adapter *adapter, ow_error *error) {
    ow_graph *graph = &model->graph;
    ow_adaptation *adaptations = ow_alloc(graph->node_count, sizeof *adaptations);
    ow_status status =
        adaptations ? attach(graph, options, adaptations, report, adapter, error) : ow_out_of_memory(error);
    ow_free(adaptations);
    OW_TRY(status);
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++)
        adapter->parameters += value->adapter ? (uint64_t)value->rows * (uint64_t)value->cols : 0;
    double old_dropout = json_number_value(json_object_get(adapter->config, "lora_dropout"));
    if (options->trainable && old_dropout > 0 && old_dropout != options->dropout)
        ow_note(report, "the adapter was trained with a dropout of %g; this run uses --dropout %g", old_dropout,
                options->dropout);
    json_object_set_new(adapter->config, "base_model_name_or_path", json_string(options->base_name));
    return json_object_set_new(adapter->config, "lora_dropout", json_real(options->dropout)) ? ow_out_of_memory(error)
                                                                                             : OW_OK;
}

void ow_adapter_close(ow_adapter *adapter) {
    ow_checkpoint_close(&adapter->start);
    json_decref(adapter->config);
    ow_free(adapter->adapted);
    *adapter = (ow_adapter){0};
}
