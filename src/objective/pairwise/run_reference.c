#include "objective/pairwise/run_reference.h"

#include "data/reader/inputs.h"
#include "format/folder.h"
#include "graph/reference.h"
#include "options/file.h"

#include <string.h>

struct ow_run_reference {
    ow_option_file run; // of the training; empty if it was not ours
    bool is_full;       // the run trained every weight
    ow_options options;
    ow_callbacks silence;
    ow_pretrained start; // what the run started from
};

// ---- What the run was ----

static ow_status read_run(const ow_pretrained *result, ow_run_reference *reference, ow_error *error) {
    const char *folder = result->options->adapter ? result->options->adapter : result->folder;
    const ow_status status = ow_run_file_read(folder, &reference->run, error);
    if (status == OW_REFUSED && !ow_folder_has(folder, OW_RUN_MANIFEST)) { // it is another trainer's
        reference->run.count = 0;
        return OW_OK;
    }
    if (status == OW_REFUSED)
        ow_error_prefix(error, "cannot tell what the run's reference was: ");
    return status;
}

static ow_status take_beta(const ow_objective *objective, ow_run_reference *reference, double *beta, ow_error *error) {
    const char *text = ow_option_file_value(&reference->run, "beta");
    if (!text || ow_option_given(objective->session->options, "beta") ||
        !ow_option_file_says(&reference->run, "objective", objective->type->name))
        return OW_OK;
    ow_note(objective->session->report, "using --beta %s, as in training (%s)", text, reference->run.path);
    OW_TRY(ow_options_set(&reference->options, "beta", text, error));
    *beta = reference->options.beta;
    return OW_OK;
}

// Sets the model and the adapter of the reference's options. After supervised training it is the model alone.
static ow_status name_start(const ow_pretrained *result, ow_run_reference *reference, ow_error *error) {
    const ow_options *given = result->options;
    ow_options *start = &reference->options;
    ow_arena *strings = &reference->run.strings;
    const bool preferences =
        ow_option_file_value(&reference->run, "objective") && !ow_option_file_says(&reference->run, "objective", "sft");
    *start = (ow_options){OW_EVAL, .model = given->model, .scratch = given->scratch};
    if (given->adapter) {
        const char *kept = ow_arena_format(strings, "%s/ref", given->adapter); // TRL's copy of the starting adapter
        if (!kept)
            return ow_out_of_memory(error);
        start->adapter = preferences                   ? ow_option_file_value(&reference->run, "adapter")
                         : ow_adapter_weights_in(kept) ? kept
                                                       : NULL;
        return OW_OK;
    }
    const char *model = ow_option_file_value(&reference->run, "model"),
               *revision = ow_option_file_value(&reference->run, "revision");
    reference->is_full = preferences && model && ow_option_file_says(&reference->run, "method", "full");
    if (!reference->is_full)
        return ow_refuse(error, "eval --objective dpo needs --adapter DIR, or as --model the result "
                                "of a full fine-tune on preferences; --objective orpo needs no reference");
    if (given->quantize != OW_QUANTIZE_NONE)
        return ow_refuse(error, "eval --objective dpo cannot take --quantize for a full fine-tune, since its reference "
                                "was not quantized; leave it out");
    start->model = revision ? ow_arena_format(strings, "%s@%s", model, revision) : model;
    return start->model ? OW_OK : ow_out_of_memory(error);
}

// ---- Its weights ----

static bool same_layers(const ow_pretrained *one, const ow_pretrained *other) {
    bool same = one->adapter.layers == other->adapter.layers;
    for (int32_t i = 0; same && i < one->adapter.layers; i++) {
        const ow_adapted_layer *a = &one->adapter.adapted[i], *b = &other->adapter.adapted[i];
        same = strcmp(a->module, b->module) == 0 && a->scale == b->scale &&
               one->model.graph.values[a->a].rows == other->model.graph.values[b->a].rows;
    }
    return same;
}

static bool holds_a_table(const ow_pretrained *result) {
    return result->adapter.holds[OW_EMBEDDING] || result->adapter.holds[OW_HEAD];
}

static ow_status open_start(const ow_pretrained *result, uint64_t cap, ow_run_reference *reference, ow_error *error) {
    ow_pretrained *start = &reference->start;
    *start = (ow_pretrained){&reference->options, &reference->silence};
    OW_TRY(ow_pretrained_open(start, error));
    if (start->options->adapter) {
        const ow_adapter_options stored = {start->options->adapter, .base_name = ""};
        OW_TRY(ow_adapter_attach(&start->model, &stored, start->report, &start->adapter, error));
        if (!same_layers(result, start) || (holds_a_table(start) && !holds_a_table(result)))
            return ow_refuse(error, "it has other layers, ranks or scales than the run's result");
    }
    start->report = result->report; // a download is worth telling of
    if (reference->is_full || holds_a_table(result))
        OW_TRY(ow_pretrained_fetch(start, error));
    // Two models' files would crowd the page cache, which a container counts against the cap.
    ow_spare_page_cache(&start->model.weights, result->model.stored_bytes, cap);
    return OW_OK;
}

// For each of the model's values, the one that takes its place in the reference, or NULL.
static ow_status match_values(const ow_pretrained *result, const ow_run_reference *reference, const ow_value **matches,
                              ow_error *error) {
    static const ow_value zeros;
    const ow_model *model = &result->model, *start = &reference->start.model;
    const ow_adapter *adapter = &result->adapter, *first = &reference->start.adapter;
    for (int32_t i = 0; i < adapter->layers; i++) {
        const ow_adapted_layer *layer = &adapter->adapted[i];
        for (int32_t e = 0; e < OW_MAX(layer->experts, 1); e++) {
            matches[layer->a + e] = first->layers > 0 ? &start->graph.values[first->adapted[i].a + e] : &zeros;
            matches[layer->b + e] = first->layers > 0 ? &start->graph.values[first->adapted[i].b + e] : &zeros;
        }
    }
    bool fits = !reference->is_full || (!start->is_diffusion && strcmp(model->family, start->family) == 0 &&
                                        model->parameters == start->parameters);
    if (fits && (reference->is_full || holds_a_table(result))) {
        fits = ow_model_head(model) != ow_model_embedding(model) || ow_model_head(start) == ow_model_embedding(start);
        for (ow_table table = 0; table < OW_TABLE_COUNT; table++)
            matches[ow_table_weight(model, table)] = &start->graph.values[ow_table_weight(start, table)];
    }
    for (size_t id = 0; fits && id < model->graph.value_count; id++) {
        const ow_value *value = &model->graph.values[id];
        if (reference->is_full && value->name && !matches[id])
            matches[id] = id < start->graph.value_count ? &start->graph.values[id] : &zeros;
        fits = !matches[id] || value->adapter ||
               (matches[id]->name && matches[id]->rows == value->rows && matches[id]->cols == value->cols);
    }
    return fits ? OW_OK : ow_refuse(error, "its weights do not have the shapes of the run's result");
}

// The rewrite copies the trainable weights as they are, so for its duration they are the reference's.
static ow_status add_reference(ow_graph *graph, const ow_value *const *matches, ow_error *error) {
    const size_t count = graph->value_count;
    OW_SCOPED(ow_free_at) ow_value *own = ow_alloc(count, sizeof *own);
    if (!own)
        return ow_out_of_memory(error);
    memcpy(own, graph->values, count * sizeof *own);
    for (size_t id = 0; id < count; id++) {
        if (!matches[id])
            continue;
        graph->values[id].source = matches[id]->source;
        graph->values[id].trainable = true;
        graph->values[id].to_quantize = false;
    }
    ow_graph_add_reference(graph);
    memcpy(graph->values, own, count * sizeof *own);
    return ow_graph_status(graph, error);
}

static ow_status build(const ow_objective *objective, ow_run_reference *reference, ow_error *error) {
    const ow_pretrained *result = objective->pretrained;
    if (reference->is_full || reference->options.adapter || holds_a_table(result))
        OW_TRY(open_start(result, objective->session->cap, reference, error));
    OW_SCOPED(ow_free_at) const ow_value **matches = ow_alloc(result->model.graph.value_count, sizeof *matches);
    OW_TRY(matches ? match_values(result, reference, matches, error) : ow_out_of_memory(error));
    return add_reference(&objective->session->model->graph, matches, error);
}

ow_status ow_run_reference_open(const ow_objective *objective, double *beta, ow_run_reference **opened,
                                ow_error *error) {
    ow_run_reference *reference = *opened = ow_alloc(1, sizeof *reference);
    if (!reference)
        return ow_out_of_memory(error);
    reference->silence = (ow_callbacks){sizeof reference->silence};
    reference->options.command = OW_EVAL;
    OW_TRY(read_run(objective->pretrained, reference, error));
    OW_TRY(take_beta(objective, reference, beta, error));
    if (objective->type != &ow_dpo)
        return OW_OK;
    OW_TRY(name_start(objective->pretrained, reference, error));
    const char *start = reference->is_full ? reference->options.model : reference->options.adapter;
    const ow_status status = build(objective, reference, error);
    if (start && status == OW_REFUSED)
        ow_error_prefix(
            error, "the reference is %s, from which the run started; if that has moved, correct its " OW_RUN_FILE ": ",
            start);
    if (start && status == OW_OK)
        ow_note(objective->session->report, "the reference is %s, from which the run started", start);
    return status;
}

void ow_run_reference_close(ow_run_reference *reference) {
    if (!reference)
        return;
    ow_pretrained_close(&reference->start);
    ow_option_file_free(&reference->run);
    ow_free(reference);
}
