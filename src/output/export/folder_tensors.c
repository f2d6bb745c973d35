// The tensors of a model's folder, in the layouts that transformers loads.
#include "output/export/exporter.h"

#include <stdio.h>

static bool is_family(const ow_exporter *out, const char *family) {
    return strcmp(out->model->family, family) == 0;
}

// Quantized files hold as [outputs, inputs] even the matrices that transformers keeps the other way round.
static bool must_be_turned(const ow_exporter *out, const ow_value *weight) {
    const bool by_input = (is_family(out, "gpt2") && strstr(weight->name, ".c_")) ||
                          (is_family(out, "gpt_oss") && strstr(weight->name, ".experts."));
    return by_input && !weight->vector && !weight->transposed;
}

// All of a layer's experts in one tensor, and a gate with its up.
static ow_status add_fused(ow_exporter *out, const ow_value *weight, int32_t experts, ow_piece piece) {
    const char *part, *number = strstr(weight->name, ".experts.") + strlen(".experts.");
    const int32_t expert = ow_expert_in_name(weight->name, &part);
    const bool up = ow_starts_with(part, "up_proj."), half = up || ow_starts_with(part, "gate_proj.");
    part = half ? "gate_up_proj" : part;
    char name[512];
    snprintf(name, sizeof name, "%.*s%.*s%s", (int)(number - weight->name), weight->name, (int)strcspn(part, "."), part,
             weight->vector ? "_bias" : "");
    const int64_t rows = half ? 2 * piece.rows : piece.rows;
    piece.first_row = expert * rows + (up ? piece.rows : 0);
    piece.tensor = ow_export_find_recent(out, name);
    if (piece.tensor == out->tensor_count)
        OW_TRY(ow_export_add_tensor(out,
                                    weight->vector ? (ow_stored_tensor){name, NULL, 2, {experts, piece.cols}}
                                                   : (ow_stored_tensor){name, NULL, 3, {experts, rows, piece.cols}},
                                    ow_export_dtype(out, ow_piece_stored_dtype(&piece))));
    return ow_export_add_piece(out, piece);
}

// `experts` is 0 for a weight that is no expert's. `head_name` is NULL for all but the head.
static ow_status add_weight(ow_exporter *out, ow_id id, int32_t experts, const char *head_name) {
    const ow_model *model = out->model;
    const ow_value *weight = &model->graph.values[id];
    const ow_stored_tensor *stored = ow_weights_find(&model->weights, weight->name);
    ow_piece piece = ow_export_piece_of(out, id, head_name != NULL);
    if (must_be_turned(out, weight)) {
        piece.transposes = piece.by_input = true;
        piece.rows = weight->cols;
        piece.cols = weight->rows;
    }
    if (experts > 0 && (!stored || is_family(out, "gpt_oss") || is_family(out, "gemma4")))
        return add_fused(out, weight, experts, piece);
    ow_stored_tensor tensor = {head_name ? head_name : weight->name, NULL, 2, {piece.rows, piece.cols}};
    if (stored && stored->dimensions != 2) {
        tensor.dimensions = stored->dimensions;
        memcpy(tensor.shape, stored->shape, sizeof tensor.shape);
    }
    piece.tensor = out->tensor_count;
    const ow_dtype own = ow_piece_stored_dtype(&piece);
    const bool stays =
        weight->fixed && !weight->vector && !out->has_type; // a table of n-grams gains nothing from widening
    OW_TRY(ow_export_add_tensor(out, tensor, !stays ? ow_export_dtype(out, own) : own <= OW_BF16 ? own : OW_F16));
    return ow_export_add_piece(out, piece);
}

// One that the graph does not use, such as a vision tower's.
static ow_status add_other(ow_exporter *out, ow_stored_tensor tensor, bool quantized) {
    ow_piece piece = {tensor.name, {tensor.file, tensor.offset, tensor.dtype}, .tensor = out->tensor_count};
    piece.verbatim = !tensor.described || tensor.dtype <= OW_BF16;
    if (quantized && !tensor.described && (strcmp(tensor.type, "U8") == 0 || ow_starts_with(tensor.type, "F8")))
        return ow_refuse(out->error, "%s: %s is quantized in a way that is not read", ow_file_path(tensor.file),
                         tensor.name);
    if (!piece.verbatim) {
        piece.cols = tensor.shape[tensor.dimensions - 1];
        piece.rows = (int64_t)(tensor.bytes / ow_row_bytes(tensor.dtype, piece.cols));
        tensor.type = NULL;
    }
    OW_TRY(ow_export_add_tensor(out, tensor, ow_export_dtype(out, tensor.dtype)));
    return ow_export_add_piece(out, piece);
}

ow_status ow_export_list_folder_tensors(ow_exporter *out) {
    const ow_model *model = out->model;
    const ow_weights *weights = &model->weights;
    const ow_stored_tensor *stored_head = ow_stored_head(model);
    bool *used = ow_arena_alloc(&out->arena, weights->tensor_count, sizeof *used);
    if (!used)
        return ow_out_of_memory(out->error);
    for (ow_id first = 1; first < (ow_id)model->graph.value_count;
         first += ow_expert_count(&model->graph.values[first])) {
        for (ow_id id = first; id < first + ow_expert_count(&model->graph.values[first]); id++) {
            const ow_value *weight = &model->graph.values[id];
            if (!weight->name || weight->adapter || (id == ow_model_head(model) && id != ow_model_embedding(model)))
                continue;
            if (weight->tensor)
                used[ow_weights_find(weights, weight->tensor) - weights->tensors] = true;
            OW_TRY(add_weight(out, id, model->graph.values[first].experts, NULL));
        }
    }
    const bool nested = ow_starts_with(model->prefix, "language_model.model.");
    // A full fine-tune keeps its source's shards, and so a copy of a tied head that they hold.
    const bool keeps_copy = ow_export_is_saving(out) && stored_head && !used[stored_head - weights->tensors];
    if (ow_export_has_own_head(out) || keeps_copy)
        OW_TRY(add_weight(out, ow_model_head(model), 0,
                          stored_head ? stored_head->name
                          : nested    ? "language_model.lm_head.weight"
                                      : "lm_head.weight"));
    const json_t *quantized = ow_config_get(model->text_config, "quantization_config");
    for (size_t i = 0; i < weights->tensor_count; i++)
        if (!used[i] && &weights->tensors[i] != stored_head)
            OW_TRY(add_other(out, weights->tensors[i], quantized != NULL));
    return OW_OK;
}
