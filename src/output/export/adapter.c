// An adapter's folder, as PEFT or diffusers loads it, under the names that the model gives its layers.
#include "output/export/exporter.h"

#include "model/adapter/experts.h"
#include "os/path.h"

// `name` is NULL for a LoRA's matrix, which has its own.
static ow_status add_matrix(ow_exporter *out, ow_id id, const char *name, float factor) {
    ow_piece piece = ow_export_piece_of(out, id, false);
    piece.name = name ? name : piece.name;
    piece.adapted = NULL;
    piece.changes.factor = factor == 1 ? 0 : factor;
    piece.tensor = out->tensor_count;
    OW_TRY(ow_export_add_tensor(out, (ow_stored_tensor){piece.name, NULL, 2, {piece.rows, piece.cols}},
                                out->has_type ? out->type : piece.source.dtype));
    return factor == 0 ? OW_OK : ow_export_add_piece(out, piece);
}

static ow_status add_stacked(ow_exporter *out, const ow_adapted_layer *layer, const char *factor, int64_t rows,
                             int64_t cols, ow_dtype stored) {
    const ow_adapter *adapter = &out->pretrained->adapter;
    const char *name = ow_expert_factor_name(&out->arena, adapter, layer, factor);
    return name ? ow_export_add_tensor(out, (ow_stored_tensor){name, NULL, 2, {rows, cols}},
                                       out->has_type ? out->type : stored)
                : ow_out_of_memory(out->error);
}

// See model/adapter/experts.h. An up only fills the second half of its gate's B.
static ow_status add_experts(ow_exporter *out, const ow_adapted_layer *layer) {
    const ow_adapter *adapter = &out->pretrained->adapter;
    const bool is_gate = layer + 1 < adapter->adapted + adapter->layers && layer[1].shares_a;
    for (int32_t e = 0; !layer->shares_a && e < layer->experts; e++) {
        ow_piece a = ow_export_piece_of(out, layer->a + e, false);
        if (e == 0)
            OW_TRY(add_stacked(out, layer, "lora_A", layer->experts * a.rows, a.cols, a.source.dtype));
        a.tensor = out->tensor_count - 1;
        a.first_row = e * a.rows;
        OW_TRY(ow_export_add_piece(out, a));
    }
    ow_piece b = ow_export_piece_of(out, layer->b, false);
    b.first_expert = layer->b;
    b.interleaves = layer->experts;
    b.cols *= layer->experts;
    b.first_row = layer->shares_a ? b.rows : 0;
    if (!layer->shares_a)
        OW_TRY(add_stacked(out, layer, "lora_B", is_gate ? 2 * b.rows : b.rows, b.cols, b.source.dtype));
    b.tensor = out->tensor_count - 1;
    return ow_export_add_piece(out, b);
}

// diffusers' file has no config, so there the scale is folded into B.
static ow_status list_tensors(ow_exporter *out) {
    const ow_model *model = out->model;
    const ow_adapter *adapter = &out->pretrained->adapter;
    for (const ow_adapted_layer *layer = adapter->adapted; layer < adapter->adapted + adapter->layers; layer++) {
        if (layer->experts > 0) {
            OW_TRY(add_experts(out, layer));
            continue;
        }
        OW_TRY(add_matrix(out, layer->a, NULL, 1));
        OW_TRY(add_matrix(out, layer->b, NULL, model->is_diffusion ? layer->scale : 1));
    }
    for (ow_table table = 0; table < OW_TABLE_COUNT; table++)
        if (!model->is_diffusion && adapter->holds[table])
            OW_TRY(add_matrix(out, ow_table_weight(model, table), adapter->table_names[table], 1));
    return OW_OK;
}

// With a task type, PEFT's auto classes load the base through AutoModelForCausalLM, which for most multimodal models
// gives the text model alone, under other names, or nothing. Without one, they take the class in auto_mapping.
static json_t *peft_config(const ow_pretrained *pretrained) {
    const char *model = pretrained->options->model, *revision = ow_path_exists(model) ? NULL : strchr(model, '@');
    json_t *config = json_copy(pretrained->adapter.config);
    json_object_del(config, "auto_mapping");
    json_object_del(config, "revision");
    json_object_set_new(config, "task_type", pretrained->model.multimodal ? json_null() : json_string("CAUSAL_LM"));
    if (pretrained->model.multimodal)
        json_object_set_new(
            config, "auto_mapping",
            json_pack("{ss ss}", "base_model_class", "AutoModelForImageTextToText", "parent_library", "transformers"));
    if (revision)
        json_object_set_new(config, "revision", json_string(revision + 1));
    return config;
}

// Under the keys that LoRA managers show: those of Stability AI's model spec, and kohya's.
static json_t *image_metadata(const ow_exporter *out) {
    return json_pack("{so ss*}", "ss_steps", json_sprintf("%lld", (long long)out->update), "modelspec.trigger_phrase",
                     out->options->trigger);
}

ow_status ow_export_write_adapter(ow_exporter *out, json_t *companions) {
    const bool has_config = !out->model->is_diffusion;
    json_auto_t *metadata = has_config ? json_object() : image_metadata(out);
    OW_TRY(metadata ? list_tensors(out) : ow_out_of_memory(out->error));
    OW_TRY(ow_export_make_room(out, out->output));
    OW_TRY(ow_stage_tensors(&out->staging,
                            ow_export_path(out, has_config ? OW_ADAPTER_WEIGHTS : OW_IMAGE_ADAPTER_WEIGHTS),
                            out->tensors, out->tensor_count, metadata, out->error));
    OW_TRY(ow_stage_companions(companions, out->output, &out->staging, out->error));
    if (has_config)
        OW_TRY(ow_export_stage_json(out, OW_ADAPTER_CONFIG, peft_config(out->pretrained)));
    OW_TRY(ow_export_write_pieces(out));
    return ow_export_commit(out);
}
