// A diffusion transformer's LoRA or LoKr, as diffusers and other trainers store it. Its ranks are those of its tensors.
//
// A tensor's name is a trainer's prefix, a layer, and an ending. The layer has diffusers' name or the one in the
// model's own single file, and kohya's trainers write its dots as underscores. So layers are looked up in that flat
// spelling.
#include "model/adapter/stored.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "model/adapter/lokr.h"
#include "model/adapter/peft_config.h"
#include "model/diffusion/family.h"
#include "model/diffusion/single_file.h"
#include "os/path.h"

#include <math.h>
#include <stdio.h>

enum { NAME_BYTES = 512 };

typedef enum { DOWN, UP, ALPHA, LOKR, ROLE_COUNT = LOKR + 6 } role;

static const char *const prefixes[] = {"base_model.model.", "model.",     "diffusion_model.",  OW_IMAGE_ADAPTER_KEY,
                                       "pipe.dit.",         "lora_unet_", "lora_transformer_", "lycoris_"};

static const char *const endings[ROLE_COUNT][5] = {
    [DOWN] = {".lora_A.weight", ".lora_A.default.weight", ".lora_down.weight", ".lora.down.weight"},
    [UP] = {".lora_B.weight", ".lora_B.default.weight", ".lora_up.weight", ".lora.up.weight"},
    [ALPHA] = {".alpha"},
    [LOKR] = {".lokr_w1"},
    {".lokr_w1_a"},
    {".lokr_w1_b"},
    {".lokr_w2"},
    {".lokr_w2_a"},
    {".lokr_w2_b"},
};

typedef struct {
    ow_model *model;
    const ow_diffusion_family *family;
    ow_adapter *adapter;
    ow_weights *stored;        // its tensors
    json_t *index[ROLE_COUNT]; // from a layer's flat name to its tensor's place in `stored`
    bool *taken;
    ow_config config; // PEFT's, from the metadata; its root is empty if there is none
} reader;

// One way to name a layer. It may be one of several that lie one above the other in the layer of that name.
typedef struct {
    const char *name;
    int32_t part, parts;
    bool halves_swapped;
} alias;

// ---- Names ----

static void flatten(char *name) {
    for (char *dot = name; (dot = strchr(dot, '.'));)
        *dot = '_';
}

static ow_status index_tensor(reader *r, size_t place) {
    const char *name = r->stored->tensors[place].name;
    for (size_t i = 0; i < OW_COUNT(prefixes); i++)
        name += ow_starts_with(name, prefixes[i]) ? strlen(prefixes[i]) : 0;
    for (role which = 0; which < ROLE_COUNT; which++) {
        for (const char *const *ending = endings[which]; *ending; ending++) {
            if (!ow_ends_with(name, *ending))
                continue;
            char layer[NAME_BYTES];
            snprintf(layer, sizeof layer, "%.*s", (int)(strlen(name) - strlen(*ending)), name);
            flatten(layer);
            if (!json_object_get(r->index[which], layer) &&
                json_object_set_new_nocheck(r->index[which], layer, json_integer((json_int_t)place)) != 0)
                return ow_out_of_memory(r->config.error);
        }
    }
    return OW_OK;
}

static const ow_stored_tensor *take(const reader *r, const char *layer, role which) {
    char flat[NAME_BYTES];
    snprintf(flat, sizeof flat, "%s", layer);
    flatten(flat);
    const json_t *place = json_object_get(r->index[which], flat);
    if (!place)
        return NULL;
    r->taken[json_integer_value(place)] = true;
    return &r->stored->tensors[json_integer_value(place)];
}

// The single file's table of names, read backwards.
static alias original_name(ow_graph *graph, const ow_section_renaming *section, const char *module) {
    while (*section->from && !ow_starts_with(module, section->to))
        section++;
    const char *number = module + strlen(section->to), *rest = number;
    if (*section->from && strchr(number, '.'))
        rest = strchr(number, '.') + 1;
    alias found = {rest, 0, 1};
    for (const ow_module_renaming *row = section->modules; row->from && found.name == rest; row++)
        for (int32_t part = 0; part < (int32_t)OW_COUNT(row->to) && row->to[part]; part++)
            if (strcmp(row->to[part], rest) == 0)
                found = (alias){row->from, part, 1 + !!row->to[1] + !!row->to[2], row->halves_swapped};
    found.name = ow_name(graph, "%s%.*s%s", section->from, (int)(rest - number), number, found.name);
    return found;
}

// ---- Layers ----

// kohya's trainers store an alpha in whichever type Python had it.
static ow_status read_alpha(const ow_stored_tensor *tensor, double *alpha, ow_error *error) {
    union {
        double f64;
        int64_t i64;
        int32_t i32;
    } stored = {0};
    OW_TRY(ow_file_read(tensor->file, tensor->offset, &stored, OW_MIN(tensor->bytes, sizeof stored), error));
    if (tensor->bytes == sizeof stored.f64 && strcmp(tensor->type, "F64") == 0) {
        *alpha = stored.f64;
    } else if (tensor->bytes == sizeof stored.i64 && strcmp(tensor->type, "I64") == 0) {
        *alpha = (double)stored.i64;
    } else if (tensor->bytes == sizeof stored.i32 && strcmp(tensor->type, "I32") == 0) {
        *alpha = stored.i32;
    } else {
        ow_source source;
        float number;
        OW_TRY(ow_source_of(tensor, 0, 1, &source, error));
        ow_row_to_f32(source.dtype, &stored, 1, 0, 1, &number);
        *alpha = number;
    }
    return isfinite(*alpha) ? OW_OK
                            : ow_refuse(error, "%s: %s is not a number", ow_file_path(tensor->file), tensor->name);
}

static ow_status read_scale(reader *r, const ow_stored_tensor *stored_alpha, ow_adaptation *lora) {
    ow_config *config = &r->config;
    double alpha = lora->rank, divisor = lora->rank;
    if (stored_alpha) {
        OW_TRY(read_alpha(stored_alpha, &alpha, config->error));
    } else if (json_object_size(config->root) > 0) {
        alpha = ow_peft_value(config, ow_peft_alpha, lora->target);
        divisor = ow_config_flag(config, config->root, "use_rslora", false) ? sqrt(divisor) : divisor;
    }
    lora->scale = (float)(alpha / divisor);
    return config->status;
}

static ow_status read_lokr(reader *r, ow_id id, alias layer) {
    const ow_value *weight = &r->model->graph.values[id];
    const ow_stored_tensor *tensors[ROLE_COUNT - LOKR];
    bool is_new = false;
    for (role which = LOKR; which < ROLE_COUNT; which++)
        is_new |= (tensors[which - LOKR] = take(r, layer.name, which)) != NULL;
    const ow_stored_tensor *stored_alpha = is_new ? take(r, layer.name, ALPHA) : NULL;
    for (const ow_lokr *other = r->adapter->lokrs; is_new && other; other = other->next)
        is_new = other->weight != id;
    if (!is_new)
        return OW_OK;
    ow_lokr *lokr = ow_arena_alloc(&r->stored->strings, 1, sizeof *lokr);
    if (!lokr)
        return ow_out_of_memory(r->config.error);
    *lokr = (ow_lokr){r->adapter->lokrs, id, .scale = 1, .first_row = (int64_t)layer.part * weight->rows,
                      .halves_swapped = layer.halves_swapped};
    int64_t rank;
    double alpha;
    OW_TRY(ow_lokr_read(tensors, (int64_t)layer.parts * weight->rows, weight->cols, lokr, &rank, r->config.error));
    if (stored_alpha && rank > 0) {
        OW_TRY(read_alpha(stored_alpha, &alpha, r->config.error));
        lokr->scale = (float)(alpha / (double)rank);
    }
    r->adapter->lokrs = lokr;
    return OW_OK;
}

// Of two names for one layer the first counts, as in diffusers: some files hold q, k and v both apart and fused.
static ow_status read_alias(reader *r, ow_id id, alias layer, ow_adaptation *lora) {
    ow_error *error = r->config.error;
    const ow_value *weight = &r->model->graph.values[id];
    const ow_stored_tensor *a = take(r, layer.name, DOWN), *b = take(r, layer.name, UP);
    if (!a && !b)
        return read_lokr(r, id, layer);
    if (!a || !b || a->dimensions != 2 || a->shape[0] < 1 || a->shape[0] > OW_MAX_STORED_RANK)
        return ow_refuse(error, "%s: %s is not half of a whole LoRA", r->config.path, (a ? a : b)->name);
    const ow_stored_tensor *alpha = take(r, layer.name, ALPHA);
    if (lora->rank > 0)
        return OW_OK;
    lora->rank = (int32_t)a->shape[0];
    OW_TRY(read_scale(r, alpha, lora));
    OW_TRY(ow_source_of(a, lora->rank, weight->cols, &lora->a, error));
    ow_stored_tensor up = *b;
    if (layer.halves_swapped)
        OW_TRY(ow_swap_halves(r->stored, &up, error));
    OW_TRY(ow_source_of(&up, (int64_t)layer.parts * weight->rows, lora->rank, &lora->b, error));
    lora->b.offset += (uint64_t)layer.part * (uint64_t)weight->rows * ow_row_bytes(lora->b.dtype, lora->rank);
    return OW_OK;
}

// A layer without a module, such as one that modulates, takes no gradient. It is named by its matrix.
static ow_status read_layer(reader *r, const ow_node *node, ow_adaptation *lora) {
    ow_graph *graph = &r->model->graph;
    const ow_value *weight = &graph->values[ow_layer_weight(node)];
    if (!node->module) {
        lora->target = ow_name(graph, "%.*s", (int)(strlen(weight->name) - strlen(".weight")), weight->name);
        lora->a_name = ow_name(graph, OW_IMAGE_ADAPTER_KEY "%s.lora_A.weight", lora->target);
        lora->b_name = ow_name(graph, OW_IMAGE_ADAPTER_KEY "%s.lora_B.weight", lora->target);
        lora->frozen = true;
    } else {
        lora->target = node->module;
    }
    OW_TRY(read_alias(r, ow_layer_weight(node), (alias){lora->target, 0, 1}, lora));
    for (size_t i = 0; i < OW_COUNT(r->family->single_files); i++) {
        const ow_section_renaming *sections = r->family->single_files[i].sections;
        if (sections)
            OW_TRY(read_alias(r, ow_layer_weight(node), original_name(graph, sections, lora->target), lora));
    }
    return OW_OK;
}

// What another trainer's file is, by one of its names.
static const char *origin_of(const char *name) {
    if (strstr(name, ".hada_"))
        return "this is a LoHa, which is not supported";
    if (strstr(name, "dora_scale") || strstr(name, "lora_magnitude"))
        return "this is a DoRA, which is not supported";
    if (ow_ends_with(name, ".diff") || ow_ends_with(name, ".diff_b") || ow_ends_with(name, ".bias"))
        return "changes to biases and norms are not supported";
    return "it may be for another model";
}

// diffusers too leaves out what is for these models' text encoders.
static ow_status check_leftovers(const reader *r) {
    size_t of_encoder = 0;
    for (size_t i = 0; i < r->stored->tensor_count; i++) {
        const char *name = r->stored->tensors[i].name;
        if (ow_starts_with(name, "lora_te") || ow_starts_with(name, "text_encoder"))
            of_encoder++;
        else if (!r->taken[i])
            return ow_refuse(r->config.error, "%s: %s is no part of a LoRA on a layer of %s; %s", r->config.path, name,
                             r->family->title, origin_of(name));
    }
    if (of_encoder == r->stored->tensor_count)
        return ow_refuse(r->config.error,
                         "%s: %s and all its other tensors are for the text encoder, which takes no LoRA",
                         r->config.path, r->stored->tensors->name);
    if (of_encoder > 0)
        ow_warn(r->config.report,
                "%s: its %zu tensors for the text encoder are left out, so it may act more weakly than in ComfyUI",
                r->config.path, of_encoder);
    return OW_OK;
}

static ow_status read_layers(reader *r, const ow_adapter_options *options, ow_adaptation *adaptations) {
    const ow_graph *graph = &r->model->graph;
    const float strength = options->strength ? (float)*options->strength : 1;
    int frozen = 0, trained = 0;
    for (size_t i = 0; i < r->stored->tensor_count; i++)
        OW_TRY(index_tensor(r, i));
    for (size_t n = 0; n < graph->node_count; n++) {
        ow_adaptation *lora = &adaptations[n];
        if (graph->nodes[n].is_layer && graph->values[ow_layer_weight(&graph->nodes[n])].name)
            OW_TRY(read_layer(r, &graph->nodes[n], lora));
        lora->scale *= strength;
        *(lora->frozen ? &frozen : &trained) += lora->rank > 0;
    }
    for (ow_lokr *lokr = r->adapter->lokrs; lokr; lokr = lokr->next)
        lokr->scale *= strength;
    OW_TRY(ow_graph_status(graph, r->config.error));
    OW_TRY(check_leftovers(r));
    if (options->trainable && r->adapter->lokrs)
        return ow_refuse(r->config.error, "%s is a LoKr, which generate and eval take; only a LoRA can be trained on",
                         r->config.path);
    if (options->trainable && trained == 0)
        return ow_refuse(r->config.error, "%s adapts no layer of attention or of an MLP, and only those are trained",
                         r->config.path);
    if (options->trainable && frozen > 0)
        ow_note(r->config.report,
                "%d of the adapter's layers modulate or lie outside the blocks; they are applied and saved, but not "
                "trained",
                frozen);
    return OW_OK;
}

// diffusers may keep PEFT's config in the file's metadata, with its part's name before each key.
static ow_status read_config(const json_t *metadata, ow_config *config) {
    const char *text = json_string_value(json_object_get(metadata, "lora_adapter_metadata")), *key;
    json_auto_t *stored = text ? json_loads(text, 0, NULL) : NULL;
    json_t *value;
    json_object_foreach(stored, key, value) {
        const size_t prefix = ow_starts_with(key, OW_IMAGE_ADAPTER_KEY) ? strlen(OW_IMAGE_ADAPTER_KEY) : 0;
        if (json_object_set(config->root, key + prefix, value) != 0)
            return ow_out_of_memory(config->error);
    }
    if (text && !ow_config_get(config->root, ow_peft_alpha.key))
        ow_config_refuse(config, "its lora_adapter_metadata gives no lora_alpha for the transformer");
    return config->status;
}

ow_status ow_image_adapter_read(ow_model *model, const ow_adapter_options *options, ow_adaptation *adaptations,
                                const ow_callbacks *report, ow_adapter *adapter, ow_error *error) {
    const char *path = ow_path_is_folder(options->start)
                           ? ow_arena_format(&adapter->start.strings, "%s/" OW_IMAGE_ADAPTER_WEIGHTS, options->start)
                           : options->start;
    json_auto_t *metadata = NULL, *parts = json_array();
    for (role which = 0; which <= ROLE_COUNT; which++) // the last is the config
        json_array_append_new(parts, json_object());
    adapter->config = json_object();
    if (!path || !adapter->config || json_array_size(parts) <= ROLE_COUNT)
        return ow_out_of_memory(error);
    reader r = {model, ow_diffusion_family_named(model->family), adapter, &adapter->start,
                .config = {json_array_get(parts, ROLE_COUNT), path, report, OW_OK, error}};
    for (role which = 0; which < ROLE_COUNT; which++)
        r.index[which] = json_array_get(parts, which);
    OW_TRY(ow_weights_add_file(&adapter->start, path, &metadata, error));
    OW_TRY(read_config(metadata, &r.config));
    if (adapter->start.tensor_count == 0)
        return ow_refuse(error, "%s holds no tensor", path);
    OW_SCOPED(ow_free_at) bool *taken = r.taken = ow_alloc(adapter->start.tensor_count, sizeof *r.taken);
    return taken ? read_layers(&r, options, adaptations) : ow_out_of_memory(error);
}
