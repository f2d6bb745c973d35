#include "output/export/mmproj.h"

#include "graph/images.h"
#include "os/path.h"

// The text model is of use by itself, unless the adapter has trained the tower too. The reason is in out->error.
static ow_status leave_out_if_refused(ow_exporter *out, ow_tower_export *tower, ow_status status) {
    if (status != OW_REFUSED)
        return status;
    if (ow_graph_has_tower(&out->model->graph)) {
        ow_error_prefix(out->error, "the adapter changes the vision tower, which cannot be written for llama.cpp; "
                                    "use --format safetensors: ");
        return status;
    }
    ow_note(out->report, "only the text model is written, without an mmproj file for images: %s", out->error->message);
    tower->path = NULL;
    return OW_OK;
}

ow_status ow_tower_export_begin(ow_exporter *out, const char *folder, ow_tower_export *tower) {
    if (!out->model->multimodal)
        return OW_OK;
    const ow_status status = ow_mmproj_open(out->model, &tower->mmproj, out->error);
    if (status != OW_OK)
        return leave_out_if_refused(out, tower, status);
    tower->path = ow_arena_format(&out->arena, "%smmproj-%s", folder, ow_path_name(out->output));
    return ow_export_check_target(out, tower->path);
}

ow_status ow_tower_export_bind(ow_exporter *out, ow_tower_export *tower, ow_gguf_outline *outline, json_t *settings) {
    if (!tower->path)
        return OW_OK;
    const ow_status status = ow_bind_tower(out->model, &tower->mmproj.tower, out->error);
    if (status != OW_OK)
        return leave_out_if_refused(out, tower, status);
    ow_mmproj_choose_architecture(&tower->mmproj, outline);
    return ow_mmproj_add_text_settings(&tower->mmproj, settings, out->error);
}

// A tower is small, and suffers most from rounding, so it is never quantized.
static ow_dtype dtype_for(const ow_exporter *out, const ow_mmproj_place *place) {
    if (place->exact || (!out->has_type && out->widening == OW_ALL_TO_F32))
        return OW_F32;
    return out->has_type && out->type <= OW_BF16 ? out->type : OW_F16;
}

static ow_status add_weight(ow_exporter *out, const ow_tower_export *tower, const ow_value *weight) {
    ow_mmproj_place place;
    OW_TRY(ow_mmproj_place_of(&tower->mmproj, out->model, weight, &place, out->error));
    const ow_id adaptable = ow_graph_find(&out->model->graph, weight->name);
    const ow_piece piece = {weight->name,
                            weight->source,
                            place.rows,
                            place.cols,
                            .adapted = adaptable ? ow_export_piece_of(out, adaptable, false).adapted : NULL,
                            .changes = place.changes,
                            .tensor = out->tensor_count,
                            .part_rows = place.rows / place.parts};
    for (int part = 0; part < place.parts; part++) {
        ow_stored_tensor tensor = {place.names[part], NULL, place.dimensions};
        memcpy(tensor.shape, place.shape, sizeof place.shape);
        OW_TRY(ow_export_add_tensor(out, tensor, dtype_for(out, &place)));
    }
    return ow_export_add_piece(out, piece);
}

ow_status ow_tower_export_list(ow_exporter *out, ow_tower_export *tower) {
    const ow_graph *graph = &tower->mmproj.tower;
    tower->first_tensor = out->tensor_count;
    for (size_t id = 0; tower->path && id < graph->value_count; id++)
        if (graph->values[id].in_tower)
            OW_TRY(add_weight(out, tower, &graph->values[id]));
    return OW_OK;
}

ow_status ow_tower_export_stage(ow_exporter *out, ow_tower_export *tower) {
    if (!tower->path)
        return OW_OK;
    tower->writer.error = out->error;
    OW_TRY(ow_stage_file(&out->staging, tower->path, &tower->writer.file, out->error));
    const char *key;
    json_t *value;
    json_object_foreach(tower->mmproj.settings, key, value) {
        ow_gguf_put(&tower->writer, key, json_incref(value));
    }
    return ow_gguf_finish(&tower->writer, out->tensors + tower->first_tensor, out->tensor_count - tower->first_tensor);
}

void ow_tower_export_close(ow_tower_export *tower) {
    ow_text_free(&tower->writer.pending);
    ow_mmproj_close(&tower->mmproj);
}
