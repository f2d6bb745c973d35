// Finds each of a graph's weights in the model's files.
#include "model/model.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "graph/rewrite.h"
#include "model/ngrams.h"
#include "model/vision/vision.h"
#include "model/weights.h"

#include <stdio.h>
#include <stdlib.h>

static ow_status refuse_shape(const ow_stored_tensor *tensor, const int64_t *wanted, int count, ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text has = {0}, needs = {0};
    for (int i = 0; i < tensor->dimensions; i++)
        ow_text_addf(&has, "%s%lld", i ? " x " : "", (long long)tensor->shape[i]);
    for (int i = 0; i < count; i++)
        ow_text_addf(&needs, "%s%lld", i ? " x " : "", (long long)wanted[i]);
    const char *cause =
        strstr(tensor->name, ".shard_") ? "check its split_ngram_parts" : "they belong to different models";
    return ow_refuse(error, "%s: %s is %s, but the model's config.json calls for %s; %s", ow_file_path(tensor->file),
                     tensor->name, has.data ? has.data : "one number", needs.data ? needs.data : "", cause);
}

// A quantized row cannot be told from one of another length, so there the last dimension counts even if it is 1.
static ow_status find_source(const ow_stored_tensor *tensor, const int64_t *shape, int count, ow_source *source,
                             ow_error *error) {
    *source = (ow_source){tensor->file, tensor->offset};
    OW_TRY(ow_stored_dtype(tensor, &source->dtype, error));
    bool same = source->dtype <= OW_BF16 ||
                (tensor->dimensions > 0 && tensor->shape[tensor->dimensions - 1] == shape[count - 1]);
    for (int has = 0, wanted = 0; same && (has < tensor->dimensions || wanted < count);) {
        if (has < tensor->dimensions && tensor->shape[has] == 1)
            has++;
        else if (wanted < count && shape[wanted] == 1)
            wanted++;
        else
            same = has < tensor->dimensions && wanted < count && tensor->shape[has++] == shape[wanted++];
    }
    return same ? OW_OK : refuse_shape(tensor, shape, count, error);
}

ow_status ow_source_of(const ow_stored_tensor *tensor, int64_t rows, int64_t cols, ow_source *source, ow_error *error) {
    const int64_t shape[] = {rows, cols};
    return rows == 0 ? find_source(tensor, shape + 1, 1, source, error) : find_source(tensor, shape, 2, source, error);
}

ow_status ow_same_contents(const ow_stored_tensor *a, const ow_stored_tensor *b, bool *same, ow_error *error) {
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

// ---- Names ----

static const char *name_under(ow_model *model, const char *prefix, const char *name) {
    return ow_name(&model->graph, "%s%s", prefix, name + strlen(model->module_prefix));
}

// Files were saved from several classes, by several versions of transformers. The embedding tells which.
static void adopt_stored_prefix(ow_model *model) {
    const char *const prefixes[] = {model->module_prefix,    "model.",          "model.language_model.",
                                    "language_model.model.", "language_model.", ""};
    ow_graph *graph = &model->graph;
    const char *embedding = graph->values[ow_model_embedding(model)].name;
    for (size_t i = OW_COUNT(prefixes); i-- > 0;)
        if (ow_weights_find(&model->weights, name_under(model, prefixes[i], embedding)))
            model->prefix = prefixes[i];
    for (ow_value *value = graph->values;
         model->prefix != model->module_prefix && value < graph->values + graph->value_count; value++)
        if (value->name && !value->adapter && ow_starts_with(value->name, model->module_prefix))
            value->name = name_under(model, model->prefix, value->name);
    if (ow_model_head(model) != ow_model_embedding(model) && ow_stored_head(model))
        graph->values[ow_model_head(model)].name = ow_stored_head(model)->name;
}

const ow_stored_tensor *ow_stored_head(const ow_model *model) {
    const ow_stored_tensor *head = ow_weights_find(&model->weights, "lm_head.weight");
    return head ? head : ow_weights_find(&model->weights, "language_model.lm_head.weight");
}

// Merges often leave a config that says "tied" over a head of its own. transformers then uses that head, and so do we.
static ow_status untie_if_different(ow_model *model, const ow_callbacks *report, ow_error *error) {
    ow_graph *graph = &model->graph;
    const ow_stored_tensor *own = ow_stored_head(model);
    const ow_stored_tensor *table = ow_weights_find(&model->weights, graph->values[ow_model_head(model)].name);
    bool same = true;
    if (table && own && own != table && !graph->values[ow_model_head(model)].source.file)
        OW_TRY(ow_same_contents(table, own, &same, error));
    if (same)
        return OW_OK;
    ow_warn(report, "%s: config.json ties the head to the embedding, but the stored %s differs, and is used",
            model->folder, own->name);
    ow_graph_untie_head(graph, own->name);
    return OW_OK;
}

// ---- Weights ----

// "….experts.7.up_proj.weight" is the second half of entry 7 of "….experts.gate_up_proj", and
// "….experts.7.down_proj.bias" is entry 7 of "….experts.down_proj_bias". *tensor is NULL if there is no such tensor.
static ow_status find_among_fused(const ow_model *model, const ow_value *value, int32_t experts,
                                  const ow_stored_tensor **tensor, ow_source *source, ow_error *error) {
    const char *number = strstr(value->name, ".experts.") + strlen(".experts.");
    char *layer, name[512];
    const int64_t expert = strtol(number, &layer, 10);
    const bool up = ow_starts_with(++layer, "up_proj."), half = up || ow_starts_with(layer, "gate_proj.");
    if (half)
        layer = "gate_up_proj.";
    snprintf(name, sizeof name, "%.*s%.*s%s", (int)(number - value->name), value->name, (int)strcspn(layer, "."), layer,
             value->vector ? "_bias" : "");
    *tensor = ow_weights_find(&model->weights, name);
    if (!*tensor)
        return OW_OK;
    const int64_t rows = half ? 2 * (int64_t)value->rows : value->rows;
    OW_TRY(find_source(*tensor, (const int64_t[]){experts, rows, value->cols}, 3, source, error));
    source->offset += (uint64_t)(expert * rows + (up ? value->rows : 0)) * ow_row_bytes(source->dtype, value->cols);
    return OW_OK;
}

// Tied tables are stored once, under either name. An adapter may have untied them since.
static const ow_stored_tensor *find_tensor(const ow_model *model, const ow_value *value) {
    const ow_value *embedding = model->tied ? &model->graph.values[ow_model_embedding(model)] : NULL;
    const ow_stored_tensor *tensor = ow_weights_find(&model->weights, value->name);
    if (tensor || !embedding || (value != embedding && value != &model->graph.values[ow_model_head(model)]))
        return tensor;
    tensor = ow_weights_find(&model->weights, embedding->name);
    return tensor ? tensor : ow_stored_head(model);
}

// A weight that has a source already has it from the adapter. `experts` is 0 for a weight that is no expert's.
static ow_status bind_weight(ow_model *model, ow_value *value, int32_t experts, bool *used, ow_error *error) {
    const ow_stored_tensor *tensor = find_tensor(model, value);
    const bool is_table = tensor && model->is_diffusion && value->vector && tensor->dimensions == 2 &&
                          tensor->shape[0] > 0 && value->cols % tensor->shape[0] == 0; // a vector, stored in its parts
    if (is_table)
        OW_TRY(ow_source_of(tensor, tensor->shape[0], value->cols / tensor->shape[0], &value->source, error));
    else if (tensor && !value->source.file)
        OW_TRY(ow_source_of(tensor, value->vector ? 0 : value->rows, value->cols, &value->source, error));
    else if (!tensor && experts > 0)
        OW_TRY(find_among_fused(model, value, experts, &tensor, &value->source, error));
    if (!value->source.file)
        return ow_refuse(error, "%s: its config.json calls for the tensor %s, which none of its files has",
                         model->folder, value->name);
    if (value->source.dtype > OW_BF16 && (value->vector || value->transposed))
        return ow_refuse(error, "%s: %s is stored in %s, which is only read for matrices with a row for each output",
                         model->folder, value->name, ow_dtype_name(value->source.dtype));
    if (tensor) {
        value->tensor = tensor->name;
        used[tensor - model->weights.tensors] = true;
    }
    if (!value->trainable && !value->to_quantize)
        value->dtype = value->source.dtype;
    return OW_OK;
}

// Old models store the rope's frequencies, which the config determines.
static void warn_of_unused(const ow_model *model, const bool *used, const ow_callbacks *report) {
    const ow_weights *weights = &model->weights;
    const char *first = NULL;
    size_t count = 0;
    for (const ow_stored_tensor *t = weights->tensors; t < weights->tensors + weights->tensor_count; t++) {
        const bool expected = t == ow_stored_head(model) || ow_ends_with(t->name, ".inv_freq") ||
                              (model->spare && strstr(t->name, model->spare)) ||
                              (model->multimodal && !ow_starts_with(t->name, model->prefix));
        if (!used[t - weights->tensors] && !expected && count++ == 0)
            first = t->name;
    }
    if (first)
        ow_warn(report, "%s: config.json has no use for %zu of the stored tensors, such as %s", model->folder, count,
                first);
}

// The engine lays out all experts as it does the first.
static ow_status bind_weights(ow_model *model, bool *used, ow_error *error) {
    ow_graph *graph = &model->graph;
    for (ow_value *first = graph->values; first < graph->values + graph->value_count; first += ow_expert_count(first)) {
        for (ow_value *value = first; first->name && !first->adapter && value < first + ow_expert_count(first);
             value++) {
            OW_TRY(bind_weight(model, value, first->experts, used, error));
            if (value->dtype != first->dtype)
                return ow_refuse(error, "%s: %s is stored in %s, but its layer's first expert in %s", model->folder,
                                 value->name, ow_dtype_name(value->dtype), ow_dtype_name(first->dtype));
        }
    }
    return OW_OK;
}

ow_status ow_model_bind(ow_model *model, const ow_callbacks *report, ow_error *error) {
    OW_TRY(ow_open_weights(model, error));
    if (!model->is_diffusion)
        adopt_stored_prefix(model);
    if (!model->is_diffusion && !model->graph.failed)
        OW_TRY(untie_if_different(model, report, error));
    OW_TRY(ow_bind_tower(model, &model->graph, error));
    OW_SCOPED(ow_free_at) bool *used = model->graph.failed ? NULL : ow_alloc(model->weights.tensor_count, sizeof *used);
    OW_TRY(used ? bind_weights(model, used, error) : ow_out_of_memory(error));
    OW_TRY(ow_bind_ngram_tables(model, used, error));
    warn_of_unused(model, used, report);
    return OW_OK;
}
