#include "model/model.h"

#include "base/numbers.h"
#include "base/path.h"
#include "graph/rewrite.h"
#include "model/family.h"
#include "model/weights.h"

static const struct {
    const char *model_type;
    ow_family *build;
} families[] = {
    {"llama", ow_llama},
    {"mistral", ow_mistral},
    {"qwen2", ow_qwen2},
    {"qwen3", ow_qwen3},
};

static void build_family(ow_config *config, ow_model *model) {
    const char *type = ow_config_text(config, config->root, "model_type", "");
    ow_text known = {0};
    for (size_t i = 0; i < OW_COUNT(families) && !model->family; i++) {
        ow_text_addf(&known, "%s%s", i ? ", " : "", families[i].model_type);
        if (strcmp(type, families[i].model_type) == 0) {
            model->family = families[i].model_type;
            families[i].build(config, &model->graph);
        }
    }
    if (!model->family)
        ow_config_refuse(config, "the model_type \"%s\" is not supported; these are: %s", type,
                         known.failed ? "" : known.data);
    ow_text_free(&known);
}

static void add_stop_tokens(ow_model *model, const json_t *config) {
    const json_t *named = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < OW_MAX(json_array_size(named), 1) && model->stop_token_count < OW_MAX_STOP_TOKENS; i++) {
        const json_t *id = json_is_array(named) ? json_array_get(named, i) : named;
        if (json_is_number(id) && json_number_value(id) >= 0 && json_number_value(id) < model->vocabulary)
            model->stop_tokens[model->stop_token_count++] = (int32_t)json_number_value(id);
    }
}

static ow_status read_config(ow_config *config, ow_model *model) {
    ow_graph *graph = &model->graph;
    build_family(config, model);
    model->max_positions = ow_config_size(config, "max_position_embeddings", 2048, INT32_MAX);
    const char *dtype = ow_config_text(config, config->root, "torch_dtype", "float32");
    dtype = ow_config_text(config, config->root, "dtype", dtype);
    OW_TRY(config->status);
    if (graph->failed)
        return ow_out_of_memory(config->error);
    for (ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        if (!value->name)
            continue;
        value->dtype = strcmp(dtype, "bfloat16") == 0 ? OW_BF16 : strcmp(dtype, "float16") == 0 ? OW_F16 : OW_F32;
        model->parameters += (uint64_t)value->rows * (uint64_t)value->cols;
        model->stored_bytes += ow_value_bytes(value);
    }
    model->vocabulary = graph->values[ow_layer_weight(&graph->nodes[graph->node_count - 1])].rows;
    add_stop_tokens(model, config->root);
    ow_expect_stored_dtypes(config, model);
    return config->status;
}

ow_status ow_model_open(const char *folder, const ow_callbacks *report, ow_model *model, ow_error *error) {
    *model = (ow_model){folder};
    const char *path = ow_arena_format(&model->graph.names, "%s/config.json", folder);
    if (!path)
        return ow_out_of_memory(error);
    if (!ow_path_exists(path) && ow_path_exists(ow_name(&model->graph, "%s/adapter_config.json", folder)))
        return ow_refuse(error, "%s holds an adapter, not a model; pass it as --adapter, and its base as --model",
                         folder);
    json_t *root;
    OW_TRY(ow_json_read_object(path, &root, error));
    ow_status status = read_config(&(ow_config){root, path, report, OW_OK, error}, model);
    model->config = root;
    OW_TRY(status);
    OW_TRY(ow_json_read_optional(folder, "generation_config.json", &root, error));
    add_stop_tokens(model, root);
    json_decref(root);
    return OW_OK;
}

ow_status ow_source_of(const ow_stored_tensor *tensor, int64_t rows, int64_t cols, ow_source *source, ow_error *error) {
    *source = (ow_source){tensor->file, tensor->offset};
    OW_TRY(ow_stored_dtype(tensor, &source->dtype, error));
    if (rows == 0 ? tensor->dimensions == 1 && tensor->shape[0] == cols
                  : tensor->dimensions == 2 && tensor->shape[0] == rows && tensor->shape[1] == cols)
        return OW_OK;
    const long long *shape = (const long long[]){tensor->shape[0], tensor->dimensions > 1 ? tensor->shape[1] : 1};
    return ow_refuse(error,
                     "%s: %s is %lld x %lld, but the model's config.json calls for %lld x %lld; they belong to "
                     "different models",
                     ow_file_path(tensor->file), tensor->name, shape[0], shape[1], (long long)(rows ? rows : cols),
                     (long long)(rows ? cols : 1));
}

ow_id ow_model_weight_of(const ow_model *model, const ow_stored_tensor *tensor) {
    const ow_graph *graph = &model->graph;
    const ow_node *head = &graph->nodes[graph->node_count - 1];
    if (ow_starts_with(tensor->name, head->module) && strcmp(tensor->name + strlen(head->module), ".weight") == 0)
        return ow_layer_weight(head);
    return ow_graph_find(graph, tensor->name);
}

// Old checkpoints store the rope's frequencies, which the config determines.
static void warn_of_unused(const ow_model *model, const ow_callbacks *report) {
    const ow_checkpoint *checkpoint = &model->checkpoint;
    const char *first = NULL;
    size_t count = 0;
    for (const ow_stored_tensor *t = checkpoint->tensors; t < checkpoint->tensors + checkpoint->tensor_count; t++)
        if (!ow_model_weight_of(model, t) && !ow_ends_with(t->name, ".inv_freq") && count++ == 0)
            first = t->name;
    if (first)
        ow_warn(report, "%s: config.json has no use for %zu of the stored tensors, such as %s", model->folder, count,
                first);
}

static ow_status same_contents(const ow_stored_tensor *a, const ow_stored_tensor *b, bool *same, ow_error *error) {
    char first[16 << 10], second[sizeof first];
    *same = a->bytes == b->bytes;
    for (uint64_t done = 0; *same && done < a->bytes; done += sizeof first) {
        const size_t bytes = OW_MIN(a->bytes - done, sizeof first);
        OW_TRY(ow_file_read(a->file, a->offset + done, first, bytes, error));
        OW_TRY(ow_file_read(b->file, b->offset + done, second, bytes, error));
        *same = memcmp(first, second, bytes) == 0;
    }
    return OW_OK;
}

// Merges often leave a config that says "tied" over a head of its own. transformers then uses that head, and so do we.
static ow_status untie_if_different(ow_model *model, const ow_callbacks *report, ow_error *error) {
    ow_graph *graph = &model->graph;
    const ow_node *head = &graph->nodes[graph->node_count - 1];
    const ow_id tied = ow_layer_weight(head);
    const ow_stored_tensor *table = ow_checkpoint_find(&model->checkpoint, graph->values[tied].name);
    const ow_stored_tensor *own = ow_checkpoint_find(&model->checkpoint, ow_name(graph, "%s.weight", head->module));
    bool same = true;
    if (table && own && own != table)
        OW_TRY(same_contents(table, own, &same, error));
    if (same)
        return OW_OK;
    ow_warn(report, "%s: config.json ties the head to the embedding, but the stored %s differs, and is used",
            model->folder, own->name);
    ow_graph_untie_head(graph, own->name);
    return graph->failed ? ow_out_of_memory(error) : OW_OK;
}

ow_status ow_model_bind(ow_model *model, const ow_callbacks *report, ow_error *error) {
    ow_graph *graph = &model->graph;
    OW_TRY(ow_open_weights(model, error));
    OW_TRY(untie_if_different(model, report, error));
    for (ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        if (!value->name || value->adapter)
            continue;
        const ow_stored_tensor *tensor = ow_checkpoint_find(&model->checkpoint, value->name);
        if (!tensor)
            return ow_refuse(error, "%s: its config.json calls for the tensor %s, which none of its files has",
                             model->folder, value->name);
        OW_TRY(ow_source_of(tensor, value->vector ? 0 : value->rows, value->cols, &value->source, error));
        if (!value->trainable && value->dtype <= OW_BF16) // not a master copy in f32, nor one to be quantized
            value->dtype = value->source.dtype;
    }
    warn_of_unused(model, report);
    return OW_OK;
}

const char *ow_model_obstacle_to_sharing(const ow_model *model, int32_t length) {
    for (const ow_node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++) {
        if (node->kind == OW_OP_DELTA)
            return "the model's recurrent layers carry a state through each record";
        if (node->kind == OW_OP_ROPE_TABLE && node->attributes.rope_table.long_after > 0 &&
            length > node->attributes.rope_table.long_after)
            return "longrope turns a prefix by the length of its whole record";
    }
    return NULL;
}

void ow_model_close(ow_model *model) {
    json_decref(model->config);
    ow_graph_free(&model->graph);
    ow_checkpoint_close(&model->checkpoint);
}
