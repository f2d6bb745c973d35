#include "model/adapter/stored.h"

#include "base/numbers.h"
#include "base/path.h"
#include "graph/build.h"
#include "model/config.h"

#include <math.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_RANK = 1 << 16 };
enum { DEFAULT_SETTING = 8 }; // PEFT's rank and alpha

typedef struct {
    ow_model *model;
    ow_adapter *adapter;
    ow_config config;
    const char *prefix; // what the file's names have in place of the model's module_prefix
    bool *taken;        // for each of its tensors
} reader;

static void refuse_variants(ow_config *config) {
    static const char *const unsupported[] = {"use_dora",
                                              "use_qalora",
                                              "lora_bias",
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
    return ow_config_number(config, config->root, key, DEFAULT_SETTING);
}

// transformers names a text model's modules by the class that it was loaded with, and has renamed them over time.
static const char *find_prefix(const reader *r) {
    static const char *const prefixes[] = {"model.language_model.", "language_model.model.", "model."};
    const ow_checkpoint *stored = &r->adapter->start;
    for (size_t p = 0; ow_starts_with(r->model->module_prefix, "model.") && p < OW_COUNT(prefixes); p++)
        for (const ow_stored_tensor *t = stored->tensors; t < stored->tensors + stored->tensor_count; t++)
            if (ow_starts_with(t->name, OW_ADAPTER_KEY) &&
                ow_starts_with(t->name + strlen(OW_ADAPTER_KEY), prefixes[p]))
                return prefixes[p];
    return r->model->module_prefix;
}

// What the adapter calls one of our modules, or a tensor of one.
static const char *their_name(const reader *r, const char *module) {
    if (ow_starts_with(module, r->model->module_prefix))
        return ow_name(&r->model->graph, "%s%s", r->prefix, module + strlen(r->model->module_prefix));
    return ow_starts_with(r->prefix, "language_model.") ? ow_within(&r->model->graph, "language_model", module)
                                                        : module;
}

// `name` is as we would store it.
static const ow_stored_tensor *take(const reader *r, const char *name) {
    name = ow_name(&r->model->graph, OW_ADAPTER_KEY "%s", their_name(r, name + strlen(OW_ADAPTER_KEY)));
    const ow_stored_tensor *tensor = ow_checkpoint_find(&r->adapter->start, name);
    if (tensor)
        r->taken[tensor - r->adapter->start.tensors] = true;
    return tensor;
}

static ow_status read_layer(reader *r, const ow_node *node, ow_adaptation *lora) {
    ow_config *config = &r->config;
    const ow_value *weight = &r->model->graph.values[ow_layer_weight(node)];
    const ow_stored_tensor *a = take(r, lora->a_name), *b = take(r, lora->b_name);
    if (!a || !b)
        return a || b ? ow_refuse(config->error, "%s: %s is only half of a LoRA", ow_file_path((a ? a : b)->file),
                                  (a ? a : b)->name)
                      : OW_OK;
    const double rank = setting_for(config, "r", "rank_pattern", their_name(r, node->module));
    const double alpha = setting_for(config, "lora_alpha", "alpha_pattern", their_name(r, node->module));
    if (rank < 1 || rank > MAX_RANK || rank != (double)a->shape[0])
        ow_config_refuse(config, "it gives %s a rank of %g, but its tensors have %lld", node->module, rank,
                         (long long)a->shape[0]);
    lora->scale = (float)(alpha / (ow_config_flag(config, config->root, "use_rslora", false) ? sqrt(rank) : rank));
    OW_TRY(config->status);
    lora->rank = (int32_t)rank;
    OW_TRY(ow_source_of(a, lora->rank, ow_layer_inputs(weight), &lora->a, config->error));
    return ow_source_of(b, ow_layer_outputs(weight), lora->rank, &lora->b, config->error);
}

// PEFT also stores the tables where the vocabulary was resized, but trains only the modules_to_save.
static ow_status read_tables(reader *r, bool trainable) {
    ow_model *model = r->model;
    ow_adapter *adapter = r->adapter;
    ow_config *config = &r->config;
    const json_t *listed = ow_config_get(config->root, "modules_to_save");
    const bool tying = model->tied && ow_config_flag(config, config->root, "ensure_weight_tying", false);
    const ow_stored_tensor *tables[] = {take(r, adapter->table_names[OW_EMBEDDING]),
                                        take(r, adapter->table_names[OW_HEAD])};
    for (ow_table table = 0; table < OW_TABLE_COUNT; table++) {
        adapter->holds[table] = tables[table] != NULL;
        for (size_t i = 0; tables[table] && i < json_array_size(listed); i++)
            adapter->trains[table] |= tying || ow_ends_with(adapter->table_names[table],
                                                            ow_name(&model->graph, "%s.weight",
                                                                    json_is_string(json_array_get(listed, i))
                                                                        ? json_string_value(json_array_get(listed, i))
                                                                        : "?"));
        if (tables[table] && tables[table]->shape[0] != model->vocabulary)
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
    return model->graph.failed ? ow_out_of_memory(config->error) : config->status;
}

// Whether the tensor is of a LoRA beside a multimodal model's text model, as on its vision tower.
static bool is_beside_text(const reader *r, const char *name) {
    static const char *const parts[] = {"vision", "visual", "audio", "multi_modal"};
    for (size_t i = 0; r->model->multimodal && i < OW_COUNT(parts); i++)
        if (strstr(name, parts[i]) && (ow_ends_with(name, ".lora_A.weight") || ow_ends_with(name, ".lora_B.weight")))
            return true;
    return false;
}

static ow_status is_all_zeros(const ow_stored_tensor *tensor, bool *zeros, ow_error *error) {
    static const char none[4 << 10];
    char part[sizeof none];
    *zeros = true;
    for (uint64_t done = 0; *zeros && done < tensor->bytes; done += sizeof part) {
        const size_t bytes = OW_MIN(tensor->bytes - done, sizeof part);
        OW_TRY(ow_file_read(tensor->file, tensor->offset + done, part, bytes, error));
        *zeros = memcmp(part, none, bytes) == 0;
    }
    return OW_OK;
}

// PEFT's usual targets match a vision tower's layers too. Training on text leaves their B at zero, so they do nothing.
static ow_status refuse_if_trained(const ow_stored_tensor *tensor, ow_error *error) {
    bool idle = true;
    if (ow_ends_with(tensor->name, ".lora_B.weight"))
        OW_TRY(is_all_zeros(tensor, &idle, error));
    return idle ? OW_OK
                : ow_refuse(error,
                            "%s: %s was trained on pictures or sound, and only the text model is read; merge the "
                            "adapter into its model with PEFT",
                            ow_file_path(tensor->file), tensor->name);
}

static ow_status refuse_stray(const ow_stored_tensor *tensor, ow_error *error) {
    const char *path = ow_file_path(tensor->file), *name = tensor->name;
    const char *place = strstr(name, ".lora_embedding_") ? "the embedding"
                        : strstr(name, ".experts.")      ? "experts"
                                                         : NULL;
    if (place)
        return ow_refuse(error,
                         "%s: adapters with a LoRA on %s (%s) are not supported; merge it into its model with PEFT",
                         path, place, name);
    if (!strstr(name, ".lora_"))
        return ow_refuse(error,
                         "%s: %s is a whole weight, and of modules_to_save only the embedding and the head are "
                         "supported; merge it into its model with PEFT",
                         path, name);
    return ow_refuse(
        error,
        "%s: %s is not half of a LoRA on one of this model's linear layers; was the adapter made for another model?",
        path, name);
}

// Gives a layer's setting under its own name, where a pattern gave it under the adapter's.
static bool restate(reader *r, const char *key, const char *pattern_key, const ow_adaptation *adaptations) {
    const ow_graph *graph = &r->model->graph;
    json_t *settings = json_object();
    const double usual = ow_config_number(&r->config, r->config.root, key, DEFAULT_SETTING);
    bool ok = true;
    for (size_t n = 0; ok && n < graph->node_count; n++) {
        const char *module = graph->nodes[n].module;
        const double own =
            adaptations[n].rank > 0 ? setting_for(&r->config, key, pattern_key, their_name(r, module)) : usual;
        ok = own == usual || json_object_set_new(settings, module, ow_adapter_number(own)) == 0;
    }
    return json_object_set_new(r->config.root, pattern_key, settings) == 0 && ok;
}

// The patterns in its config were written for other names, or for more layers.
static ow_status list_layers_by_name(reader *r, const ow_adaptation *adaptations) {
    const ow_graph *graph = &r->model->graph;
    json_t *names = json_array();
    bool ok = json_object_set_new(r->adapter->config, "target_modules", names) == 0;
    for (size_t n = 0; ok && n < graph->node_count; n++)
        if (adaptations[n].rank > 0)
            ok = json_array_append_new(names, json_string(graph->nodes[n].module)) == 0;
    ok = ok && restate(r, "r", "rank_pattern", adaptations) && restate(r, "lora_alpha", "alpha_pattern", adaptations);
    return ok ? OW_OK : ow_out_of_memory(r->config.error);
}

static ow_status read_tensors(reader *r, ow_adaptation *adaptations, bool trainable) {
    const ow_graph *graph = &r->model->graph;
    const ow_checkpoint *stored = &r->adapter->start;
    r->prefix = find_prefix(r);
    for (size_t n = 0; n < graph->node_count; n++)
        if (graph->nodes[n].module)
            OW_TRY(read_layer(r, &graph->nodes[n], &adaptations[n]));
    OW_TRY(read_tables(r, trainable));
    size_t idle = 0;
    for (const ow_stored_tensor *t = stored->tensors; t < stored->tensors + stored->tensor_count; t++) {
        if (r->taken[t - stored->tensors] || strcmp(t->name, OW_HEAD_COPY) == 0)
            continue;
        OW_TRY((is_beside_text(r, t->name) ? refuse_if_trained : refuse_stray)(t, r->config.error));
        idle++;
    }
    if (idle == stored->tensor_count)
        return ow_refuse(r->config.error, "%s has no LoRA on the text model", ow_file_path(stored->tensors->file));
    if (idle > 0)
        ow_note(r->config.report,
                "%zu of the adapter's tensors are for pictures or sound, change nothing, and are left out", idle);
    const bool renamed = strcmp(r->prefix, r->model->module_prefix) != 0;
    if (renamed)
        ow_note(r->config.report, "the adapter's layers are under \"%s\", and are taken for this model's under \"%s\"",
                r->prefix, r->model->module_prefix);
    return renamed || idle > 0 ? list_layers_by_name(r, adaptations) : OW_OK;
}

ow_status ow_adapter_read(ow_model *model, const ow_adapter_options *options, ow_adaptation *adaptations,
                          const ow_callbacks *report, ow_adapter *adapter, ow_error *error) {
    const char *folder = options->start;
    const char *config_path = ow_arena_format(&adapter->start.strings, "%s/" OW_ADAPTER_CONFIG, folder);
    const char *weights_path = ow_arena_format(&adapter->start.strings, "%s/" OW_ADAPTER_WEIGHTS, folder);
    const char *template_path = ow_arena_format(&adapter->start.strings, "%s/" OW_ADAPTER_TEMPLATE, folder);
    if (!config_path || !weights_path || !template_path)
        return ow_out_of_memory(error);
    adapter->chat_template = ow_path_exists(template_path) ? template_path : NULL;
    const char *pickle = ow_arena_format(&adapter->start.strings, "%s/adapter_model.bin", folder);
    if (pickle && ow_path_exists(pickle) && !ow_path_exists(weights_path))
        return ow_refuse(error,
                         "%s is a pickle, which can run code and is not read; load it in PEFT and call "
                         "save_pretrained to get safetensors",
                         pickle);
    if (!ow_path_exists(config_path) || !ow_path_exists(weights_path))
        return ow_refuse(error, "--adapter %s: expected a folder with " OW_ADAPTER_CONFIG " and " OW_ADAPTER_WEIGHTS,
                         folder);
    OW_TRY(ow_json_read_object(config_path, &adapter->config, error));
    reader r = {model, adapter, {adapter->config, config_path, report, OW_OK, error}};
    refuse_variants(&r.config);
    OW_TRY(r.config.status);
    OW_TRY(ow_checkpoint_add_file(&adapter->start, weights_path, NULL, error));
    if (adapter->start.tensor_count == 0)
        return ow_refuse(error, "%s holds no tensor", weights_path);
    r.taken = ow_alloc(adapter->start.tensor_count, sizeof *r.taken);
    const ow_status status = r.taken ? read_tensors(&r, adaptations, options->trainable) : ow_out_of_memory(error);
    ow_free(r.taken);
    return status;
}
