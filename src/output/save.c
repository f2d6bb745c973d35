#include "output/save.h"

#include "os/path.h"

// For a weight's places in the growing lists of tensors and pieces, in a file's header, and in the index.
#define BYTES_PER_WEIGHT (2 * sizeof(ow_piece) + 3 * sizeof(ow_stored_tensor) + 512)

static bool is_full(const ow_result *result) {
    return result->pretrained->options->method == OW_METHOD_FULL;
}

ow_exporter ow_exporter_of(const ow_result *result, const char *output, ow_error *error) {
    const ow_session *s = result->session;
    return (ow_exporter){s->options,       s->report,    result->pretrained, s->model, s->threads,    s->cap, s->engine,
                         &s->layout.graph, s->precision, result->companions, output,   .error = error};
}

ow_status ow_prepare_saving(ow_result *result, ow_error *error) {
    ow_session *session = result->session;
    const ow_options *options = session->options;
    const ow_graph *graph = &session->model->graph;
    ow_exporter out = ow_exporter_of(result, NULL, error);
    OW_TRY(ow_export_read_type(&out));
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++)
        session->needs.reserved += value->trainable ? BYTES_PER_WEIGHT : 0;
    // A pipe can be read only once, and a plan saves nothing.
    const bool plans_from_pipe = options->command == OW_PLAN && options->chat_template &&
                                 ow_path_exists(options->chat_template) && ow_path_size(options->chat_template) == 0;
    if (session->model->is_diffusion || plans_from_pipe)
        return OW_OK;
    return ow_gather_companions(result->pretrained, session->cap, is_full(result), &result->companions, error);
}

json_t *ow_saved_names(const ow_result *result) {
    if (result->pretrained->model.is_diffusion)
        return json_pack("[s]", OW_IMAGE_ADAPTER_WEIGHTS);
    const ow_weights *source = &result->pretrained->model.weights;
    const uint64_t failures = ow_failed_allocations();
    json_auto_t *names =
        is_full(result) ? json_pack("[s]", OW_MODEL_CONFIG) : json_pack("[ss]", OW_ADAPTER_WEIGHTS, OW_ADAPTER_CONFIG);
    for (size_t i = 0; is_full(result) && i < source->file_count; i++)
        json_array_append_new(names, json_string(ow_path_name(ow_file_path(source->files[i]))));
    if (is_full(result) && source->file_count > 0 && ow_shard_needs_index(source->files[0]))
        json_array_append_new(names, json_string(OW_SHARD_INDEX));
    const char *name;
    json_t *companion;
    json_object_foreach(result->companions, name, companion) {
        json_array_append_new(names, json_string(name));
    }
    return ow_failed_allocations() == failures ? json_incref(names) : NULL; // a missing name would be a stale file's
}

static uint64_t elements(const ow_value *value) {
    return (uint64_t)value->rows * (uint64_t)value->cols;
}

uint64_t ow_saved_bytes(const ow_result *result) {
    const ow_model *model = &result->pretrained->model;
    uint64_t bytes = result->pretrained->adapter.parameters * sizeof(float);
    for (ow_table table = 0; table < OW_TABLE_COUNT; table++)
        if (result->pretrained->adapter.holds[table])
            bytes += elements(&model->graph.values[ow_table_weight(model, table)]) * sizeof(float);
    for (size_t i = 0; is_full(result) && i < model->weights.tensor_count; i++)
        bytes += model->weights.tensors[i].bytes;
    return bytes;
}

// Only at the end is it known whether a model's 16-bit tensors must be widened.
uint64_t ow_most_saved_bytes(const ow_result *result) {
    const ow_weights *source = &result->pretrained->model.weights;
    ow_exporter out = ow_exporter_of(result, NULL, &(ow_error){""});
    const bool may_widen =
        is_full(result) && ow_export_read_type(&out) == OW_OK && (!out.has_type || out.type == OW_F32);
    uint64_t bytes = ow_saved_bytes(result);
    for (size_t i = 0; may_widen && i < source->tensor_count; i++)
        bytes += ow_ends_with(source->tensors[i].type, "F16") ? source->tensors[i].bytes : 0;
    return bytes;
}

static ow_status write_result(ow_exporter *out) {
    return (out->options->method == OW_METHOD_FULL ? ow_export_write_model : ow_export_write_adapter)(out,
                                                                                                      out->companions);
}

ow_status ow_save(const ow_result *result, const char *folder, const ow_callbacks *report, ow_error *error) {
    ow_exporter out = ow_exporter_of(result, folder, error);
    out.report = report;
    out.update = result->update ? *result->update : 0;
    return ow_export_run(out, write_result);
}
