// A merged model, or an adapter alone, as one file for llama.cpp.
#include "output/export/exporter.h"

#include "format/gguf/tokenizer.h"
#include "graph/images.h"
#include "model/training_marks.h"
#include "os/path.h"
#include "output/export/mmproj.h"

#include <stdio.h>

#define MODELFILE "Modelfile"

typedef struct {
    ow_exporter *out;
    ow_gguf_outline outline;
    ow_gguf_settings settings;
    ow_prompting prompting;
    ow_gguf_writer writer;
    ow_model text_model; // for the outline, where the export's own graph holds a vision tower too
    ow_tower_export tower;
    const char *folder;
    size_t fallbacks; // matrices whose rows are no whole number of the chosen type's blocks
} packing;

// ---- Tensors ----

static ow_dtype chosen_type(const ow_exporter *out) {
    return out->has_type ? out->type : out->widening == OW_ALL_TO_F32 ? OW_F32 : OW_F16;
}

// With fewer than 6 bits, the few matrices that suffer most get 6, much as in llama-quantize's mixes.
static ow_dtype dtype_for(packing *p, const ow_gguf_place *place, const ow_piece *piece, bool is_head) {
    const ow_dtype chosen = chosen_type(p->out);
    if (place->care == OW_GGUF_EXACT)
        return OW_F32;
    if (piece->source.dtype == OW_MXFP4 && place->dimensions == 3 && !piece->adapted) // GPT-OSS was trained so
        return OW_MXFP4;
    const bool low_precision = ow_has_blocks(chosen) && chosen != OW_Q8_0;
    const bool raised = low_precision && (is_head || (place->care == OW_GGUF_SENSITIVE && chosen != OW_Q4_0));
    const ow_dtype wanted = raised ? OW_Q6_K : chosen;
    if (place->cols % ow_block_values(wanted) == 0)
        return wanted;
    const ow_dtype other = place->cols % 32 != 0 ? OW_F16
                           : wanted == OW_Q4_K   ? OW_Q5_0
                           : wanted == OW_Q5_K   ? OW_Q5_1
                                                 : OW_Q8_0;
    p->fallbacks += place->first_row == 0 && place->cols % ow_block_values(chosen) != 0;
    return other;
}

static ow_status add_tensor(ow_exporter *out, const char *name, int dimensions, const int64_t *shape, ow_dtype dtype) {
    ow_stored_tensor tensor = {name, NULL, dimensions};
    memcpy(tensor.shape, shape, (size_t)dimensions * sizeof *shape);
    return ow_export_add_tensor(out, tensor, dtype);
}

// See ow_gguf_half_of. Each head of each half is a piece.
static ow_status add_halves(packing *p, const ow_gguf_place *whole, ow_piece all) {
    const ow_gguf_outline *outline = &p->outline;
    for (int half = 0; half < 2; half++) {
        const ow_gguf_place place = ow_gguf_half_of(outline, whole, half);
        ow_piece piece = all;
        piece.rows = place.rows;
        piece.cols = place.cols;
        piece.part_rows = 0;
        piece.transposes = piece.by_input = half == 0;
        piece.tensor = p->out->tensor_count;
        OW_TRY(
            add_tensor(p->out, place.names[0], place.dimensions, place.shapes[0], dtype_for(p, &place, &piece, false)));
        for (int32_t head = 0; head < outline->heads; head++) {
            piece.first_output = head * (outline->plain_size + outline->latent_value_size) + half * outline->plain_size;
            piece.source.offset =
                all.source.offset + (uint64_t)piece.first_output * ow_row_bytes(all.source.dtype, whole->cols);
            piece.first_row = (int64_t)head * place.rows;
            OW_TRY(ow_export_add_piece(p->out, piece));
        }
    }
    return OW_OK;
}

// `head_name` is NULL for all but a head of its own.
static ow_status add_weight(packing *p, ow_id id, const char *head_name, bool is_head) {
    ow_exporter *out = p->out;
    const ow_value *weight = &out->model->graph.values[id];
    ow_gguf_place place;
    OW_TRY(ow_gguf_place_of(&p->outline, weight, head_name ? head_name : weight->name, &place, out->error));
    ow_piece piece = ow_export_piece_of(out, id, head_name != NULL);
    piece.rows = place.rows;
    piece.cols = place.cols;
    piece.transposes = weight->transposed;
    piece.by_input = false;
    piece.changes = place.changes;
    piece.part_rows = place.part_rows;
    piece.first_row = place.first_row;
    if (place.has_halves)
        return add_halves(p, &place, piece);
    piece.tensor = ow_export_find_recent(out, place.names[0]);
    if (piece.tensor == out->tensor_count) {
        const ow_dtype dtype = dtype_for(p, &place, &piece, is_head);
        for (int part = 0; part < place.parts; part++)
            OW_TRY(add_tensor(out, place.names[part], place.dimensions, place.shapes[part], dtype));
    }
    return ow_export_add_piece(out, piece);
}

// llama.cpp looks for the keys' tensors even in layers that borrow their keys. They stay zeros.
static ow_status add_unused_keys(packing *p) {
    for (int32_t i = 0; i < p->outline.layer_count; i++) {
        const ow_gguf_layer *layer = &p->outline.layers[i];
        char name[OW_GGUF_NAME_BYTES];
        if (layer->has_keys || layer->head_size == 0)
            continue;
        snprintf(name, sizeof name, "blk.%d.attn_k.weight", i);
        OW_TRY(add_tensor(p->out, name, 2, (const int64_t[]){layer->kv_heads * layer->head_size, p->outline.hidden},
                          OW_F16));
        snprintf(name, sizeof name, "blk.%d.attn_k_norm.weight", i);
        OW_TRY(add_tensor(p->out, name, 1, (const int64_t[]){layer->head_size}, OW_F32));
    }
    return OW_OK;
}

// The rope's divisors come first.
static ow_status add_model(void *context) {
    packing *p = context;
    ow_exporter *out = p->out;
    const ow_model *model = out->model;
    const bool own_head = ow_export_has_own_head(out) || p->outline.traits & OW_GGUF_GPT_OSS;
    if (own_head && p->outline.traits & OW_GGUF_GEMMA2)
        return ow_refuse(out->error,
                         "llama.cpp's gemma2 always ties lm_head to the embedding, and here they differ; use "
                         "--format safetensors");
    for (const ow_gguf_divisors *d = p->settings.divisors; d < p->settings.divisors + 2 && d->name; d++)
        OW_TRY(add_tensor(out, d->name, 1, (const int64_t[]){d->count}, OW_F32));
    for (ow_id id = 1; id < (ow_id)model->graph.value_count; id++) {
        const bool is_table = id == ow_model_embedding(model);
        if (model->graph.values[id].name && !model->graph.values[id].adapter && !model->graph.values[id].in_tower &&
            (is_table || id != ow_model_head(model)))
            OW_TRY(add_weight(p, id, NULL, is_table && !own_head));
    }
    if (own_head)
        OW_TRY(add_weight(p, ow_model_head(model), "lm_head.weight", true));
    OW_TRY(add_unused_keys(p));
    return ow_tower_export_list(out, &p->tower);
}

static void tell_of_tensors(const packing *p) {
    const ow_exporter *out = p->out;
    if (p->fallbacks > 0)
        ow_note(out->report,
                "%zu matrices get a wider type, since their rows are no multiple of the %d values in a "
                "block of %s",
                p->fallbacks, ow_block_values(out->type), ow_dtype_name(out->type));
}

// Its rows are shared out, so many each, among the tensors with these names. Experts are stacked, as their weights are.
static ow_status add_factor(ow_exporter *out, char (*names)[OW_GGUF_NAME_BYTES], int32_t part_rows, const char *ending,
                            ow_id id, ow_gguf_changes changes) {
    const ow_value *factor = &out->model->graph.values[id];
    const size_t tensor = out->tensor_count;
    for (int part = 0; part * part_rows < factor->rows; part++) {
        const int64_t shape[] = {factor->experts, OW_MIN(part_rows, factor->rows - part * part_rows), factor->cols};
        char name[2 * OW_GGUF_NAME_BYTES];
        snprintf(name, sizeof name, "%s.%s", names[part], ending);
        OW_TRY(add_tensor(out, name, factor->experts ? 3 : 2, shape + !factor->experts,
                          out->has_type ? out->type : OW_F32));
    }
    for (int32_t e = 0; e < ow_expert_count(factor); e++) {
        ow_piece piece = ow_export_piece_of(out, id + e, false);
        piece.changes = changes;
        piece.tensor = tensor;
        piece.part_rows = part_rows;
        piece.first_row = (int64_t)e * part_rows;
        OW_TRY(ow_export_add_piece(out, piece));
    }
    return OW_OK;
}

// llama.cpp scales each layer by the file's one alpha over the layer's rank. What that leaves over goes into B.
static ow_status add_adapter(packing *p, float *alpha) {
    ow_exporter *out = p->out;
    const ow_adapter *adapter = &out->pretrained->adapter;
    const ow_model *model = out->model;
    for (int table = 0; table < OW_TABLE_COUNT; table++)
        if (adapter->holds[table])
            return ow_refuse(out->error, "a GGUF adapter cannot hold the trained %s; merge it with --format gguf",
                             table == OW_EMBEDDING ? "embedding" : "lm_head");
    for (const ow_adapted_layer *layer = adapter->adapted; layer < adapter->adapted + adapter->layers; layer++) {
        const ow_value *weight = &model->graph.values[layer->weight];
        const float rank = (float)model->graph.values[layer->a].rows;
        ow_gguf_place place;
        OW_TRY(ow_gguf_place_of(&p->outline, weight, weight->name, &place, out->error));
        if (place.takes_no_adapter || layer->weight == ow_model_embedding(model))
            return ow_refuse(out->error, "llama.cpp cannot apply an adapter to %s%s; merge it with --format gguf",
                             layer->module, place.takes_no_adapter ? "" : " where that is tied to the embedding");
        // That is Gemma 4, whose experts have scales: versions of llama.cpp differ on whether those reach an adapter.
        if (layer->experts > 0 && p->outline.traits & OW_GGUF_FUSED_GATE_UP)
            return ow_refuse(out->error,
                             "a GGUF adapter cannot hold a LoRA on %s's experts; merge it with --format gguf",
                             p->outline.architecture->name);
        if (layer->scale == 0)
            continue;
        *alpha = *alpha != 0 ? *alpha : layer->scale * rank;
        const float factor = layer->scale * rank / *alpha * (place.changes.factor != 0 ? place.changes.factor : 1);
        for (int part = 0; part < place.parts; part++)
            OW_TRY(add_factor(out, place.names + part, (int32_t)rank, "lora_a", layer->a,
                              (ow_gguf_changes){.cols = place.changes.cols}));
        OW_TRY(add_factor(out, place.names, place.part_rows, "lora_b", layer->b,
                          (ow_gguf_changes){place.changes.rows, .factor = factor}));
    }
    return OW_OK;
}

// ---- The file ----

static ow_status begin(packing *p) {
    ow_exporter *out = p->out;
    const int length = (int)(ow_path_name(out->output) - out->output);
    p->folder = ow_arena_format(&out->arena, "%.*s", length > 0 ? length : 2, length > 0 ? out->output : "./");
    if (!p->folder)
        return ow_out_of_memory(out->error);
    if (!out->output[length])
        return ow_refuse(out->error, "--output %s: name a file, such as %smodel.gguf", out->output, out->output);
    OW_TRY(ow_export_check_target(out, out->output));
    if (!ow_graph_has_tower(&out->model->graph))
        return ow_gguf_measure(out->model, &p->outline, out->error);
    if (out->options->format != OW_FORMAT_GGUF)
        return ow_refuse(out->error,
                         "llama.cpp cannot apply an adapter to a vision tower; merge it with --format gguf");
    OW_TRY(ow_model_open(out->model->folder, &(ow_callbacks){0}, &p->text_model, out->error));
    return ow_gguf_measure(&p->text_model, &p->outline, out->error);
}

static ow_status stage(packing *p, const char *type) {
    ow_exporter *out = p->out;
    OW_TRY(ow_export_make_room(out, p->folder));
    p->writer.error = out->error;
    OW_TRY(ow_stage_file(&out->staging, out->output, &p->writer.file, out->error));
    ow_gguf_put(&p->writer, "general.architecture", json_string(p->outline.architecture->name));
    ow_gguf_put(&p->writer, "general.type", json_string(type));
    return OW_OK;
}

static void put_settings(packing *p) {
    static const int file_types[OW_DTYPE_COUNT] = {
        [OW_F16] = 1, [OW_Q4_0] = 2, [OW_Q8_0] = 7, [OW_Q4_K] = 14, [OW_Q5_K] = 16, [OW_Q6_K] = 18, [OW_BF16] = 32};
    ow_gguf_put(&p->writer, "general.file_type", json_integer(file_types[chosen_type(p->out)]));
    ow_gguf_put(&p->writer, "general.quantization_version", json_integer(2));
    if (p->out->needs_f32_weights)
        ow_gguf_put(&p->writer, OW_NEEDS_F32_WEIGHTS, json_true());
    if (p->out->needs_f32_products)
        ow_gguf_put(&p->writer, OW_NEEDS_F32_PRODUCTS, json_true());
    const char *key;
    json_t *value;
    json_object_foreach(p->settings.values, key, value) {
        char whole[128];
        snprintf(whole, sizeof whole, "%s.%s", p->outline.architecture->name, key);
        ow_gguf_put(&p->writer, whole, json_incref(value));
    }
    ow_gguf_put_ngram_hash(&p->writer, &p->outline);
}

static ow_status put_tokenizer(packing *p) {
    const ow_pretrained *pretrained = p->out->pretrained;
    const char *name = ow_path_name(p->out->output);
    ow_gguf_vocabulary vocabulary = {
        p->prompting.tokenizer,
        pretrained->model.vocabulary,
        p->prompting.stops,
        p->prompting.stop_count,
        ow_arena_format(&p->out->arena, "%.*s",
                        (int)(strlen(name) - (ow_ends_with(name, ".gguf") ? strlen(".gguf") : 0)), name),
        p->outline.traits & OW_GGUF_GEMMA4 ? "gemma4" : NULL};
    if (!vocabulary.name)
        return ow_out_of_memory(p->out->error);
    vocabulary.templates[0] = json_string_value(json_object_get(p->prompting.templates, OW_DEFAULT_TEMPLATE));
    vocabulary.templates[1] = json_string_value(json_object_get(p->prompting.templates, "tool_use"));
    OW_TRY(ow_prompting_opens_with_marker(&p->prompting, &vocabulary.prompts_open_with_marker, p->out->error));
    return ow_gguf_put_tokenizer(&p->writer, &vocabulary, pretrained->report);
}

static void put_suppressed_tokens(packing *p) {
    const ow_model *model = p->out->model;
    if (model->suppressed_count > 0)
        ow_gguf_put_list(&p->writer, "tokenizer.ggml.suppress_tokens", OW_GGUF_I32, model->suppressed_count);
    for (size_t i = 0; i < model->suppressed_count; i++)
        ow_gguf_put_number(&p->writer, OW_GGUF_I32, model->suppressed[i]);
}

// llama.cpp and Ollama apply a template to every chat, and ChatML's where the file has none.
static ow_status load_prompting(packing *p) {
    const ow_exporter *out = p->out;
    OW_TRY(ow_prompting_load(out->pretrained, out->cap, &p->prompting, out->error));
    return ow_prompting_is_raw(out->pretrained) ? ow_prompting_make_raw(&p->prompting, out->error) : OW_OK;
}

// The plain name, unless that is another model's or may not be replaced; then one of this file's own.
static ow_status choose_modelfile(packing *p, const ow_text *text, const char **path) {
    ow_exporter *out = p->out;
    *path = ow_arena_format(&out->arena, "%s" MODELFILE, p->folder);
    if (strcmp(ow_path_name(out->output), MODELFILE) == 0)
        return ow_refuse(out->error, "--output %s is the name of Ollama's file beside the model; end it in .gguf",
                         out->output);
    if (*path && ow_path_exists(*path)) {
        OW_SCOPED(ow_free_at) char *earlier = NULL;
        size_t size;
        ow_error ignored;
        const bool ours = ow_read_whole_file(*path, OW_MIB, &earlier, &size, &ignored) == OW_OK &&
                          strncmp(earlier, text->data, strcspn(text->data, "\n") + 1) == 0;
        if (ours && strcmp(earlier, text->data) == 0)
            return OW_OK;
        if (!ours || !out->options->overwrite)
            *path = ow_arena_format(&out->arena, "%s." MODELFILE, out->output);
    }
    return ow_export_check_target(out, *path);
}

static ow_status write_model(packing *p) {
    OW_SCOPED(ow_text_free) ow_text modelfile = {0};
    ow_exporter *out = p->out;
    const char *modelfile_path = NULL;
    OW_TRY(begin(p));
    OW_TRY(ow_gguf_settings_of(&p->outline, out->report, &p->settings, out->error));
    OW_TRY(load_prompting(p));
    OW_TRY(ow_modelfile_text(out->pretrained, &p->prompting, ow_path_name(out->output), &modelfile, out->error));
    if (modelfile.length > 0)
        OW_TRY(choose_modelfile(p, &modelfile, &modelfile_path));
    OW_TRY(ow_tower_export_begin(out, p->folder, &p->tower));
    OW_TRY(ow_export_fetch_weights(out));
    OW_TRY(ow_tower_export_bind(out, &p->tower, &p->outline, p->settings.values));
    OW_TRY(ow_export_choose_dtypes(out, add_model, p));
    tell_of_tensors(p);
    OW_TRY(stage(p, "model"));
    put_settings(p);
    OW_TRY(put_tokenizer(p));
    put_suppressed_tokens(p);
    ow_prompting_free(&p->prompting);
    OW_TRY(ow_gguf_finish(&p->writer, out->tensors, p->tower.first_tensor));
    OW_TRY(ow_tower_export_stage(out, &p->tower));
    for (size_t i = 0; i < OW_COUNT(p->settings.divisors) && p->settings.divisors[i].name; i++)
        OW_TRY(ow_file_write(p->writer.file, out->tensors[i].offset, p->settings.divisors[i].values,
                             out->tensors[i].bytes, out->error));
    if (modelfile_path)
        OW_TRY(ow_stage_text(&out->staging, modelfile_path, modelfile.data, out->error));
    OW_TRY(ow_export_write_pieces(out));
    OW_TRY(ow_export_commit(out));
    if (p->tower.path)
        ow_note(out->report, "wrote %s, for llama.cpp's --mmproj", p->tower.path);
    if (modelfile_path)
        ow_note(out->report, "wrote %s, for `ollama create`", modelfile_path);
    return OW_OK;
}

// llama.cpp takes no template from an adapter, so one that is not the base's goes into a file beside it.
static ow_status choose_template_file(packing *p, const char **path) {
    ow_exporter *out = p->out;
    *path = NULL;
    if (ow_prompting_is_chosen(out->pretrained) || ow_prompting_is_raw(out->pretrained))
        OW_TRY(load_prompting(p));
    if (!p->prompting.new_templates || !json_object_get(p->prompting.templates, OW_DEFAULT_TEMPLATE))
        return OW_OK;
    *path = ow_arena_format(&out->arena, "%s.jinja", out->output);
    return ow_export_check_target(out, *path);
}

static ow_status write_adapter(packing *p) {
    ow_exporter *out = p->out;
    const char *template_path;
    float alpha = 0;
    OW_TRY(begin(p));
    OW_TRY(add_adapter(p, &alpha));
    OW_TRY(choose_template_file(p, &template_path));
    if (out->pretrained->has_weights) // which an adapter alone does not need
        OW_TRY(ow_adapter_check_copies(&out->pretrained->adapter, out->model, out->error));
    OW_TRY(stage(p, "adapter"));
    ow_gguf_put(&p->writer, "adapter.type", json_string("lora"));
    ow_gguf_put(&p->writer, "adapter.lora.alpha", json_real(alpha));
    OW_TRY(ow_gguf_finish(&p->writer, out->tensors, out->tensor_count));
    if (template_path)
        OW_TRY(ow_stage_text(&out->staging, template_path,
                             json_string_value(json_object_get(p->prompting.templates, OW_DEFAULT_TEMPLATE)),
                             out->error));
    OW_TRY(ow_export_write_pieces(out));
    OW_TRY(ow_export_commit(out));
    if (template_path)
        ow_note(out->report,
                "llama.cpp takes no chat template from an adapter; run it with --jinja --chat-template-file %s",
                template_path);
    return OW_OK;
}

ow_status ow_export_gguf(ow_exporter *out) {
    packing p = {out};
    const ow_status status = out->options->format == OW_FORMAT_GGUF ? write_model(&p) : write_adapter(&p);
    ow_text_free(&p.writer.pending);
    ow_prompting_free(&p.prompting);
    json_decref(p.settings.values);
    ow_gguf_outline_free(&p.outline);
    ow_model_close(&p.text_model);
    ow_tower_export_close(&p.tower);
    return status;
}
