// A GGUF file's tensors under transformers' names. Most are read in place; one that llama.cpp has reordered or changed
// is read through a view that undoes that.
#include "model/gguf.h"

#include "base/numbers.h"
#include "model/gguf/mapping.h"

#include <stdio.h>
#include <stdlib.h>

// A view works on the stack, so that threads can share it.
enum { WINDOW_BYTES = 96 << 10, VALUES_AT_ONCE = 256 };

typedef struct {
    int32_t rows, cols;
    ow_gguf_changes changes;
    bool widened; // to f32; else it keeps the file's blocks
    int parts;
    int32_t part_rows;
    ow_source part[2];
} view;

// The bytes of a view that one call wants.
typedef struct {
    uint64_t start, end;
    char *data;
} request;

static void deliver(const request *wanted, uint64_t at, const void *bytes, size_t count) {
    const uint64_t start = OW_MAX(at, wanted->start), end = OW_MIN(at + count, wanted->end);
    if (start < end)
        memcpy(wanted->data + (start - wanted->start), (const char *)bytes + (start - at), end - start);
}

static size_t view_row_bytes(const view *v) {
    return ow_row_bytes(v->widened ? OW_F32 : v->part[0].dtype, v->cols);
}

static void deliver_row(const view *v, const request *wanted, int64_t row, const char *stored, ow_dtype dtype) {
    const ow_order back = ow_order_inverse(v->changes.cols);
    const uint64_t start = (uint64_t)row * view_row_bytes(v);
    const int64_t unit = back.unit ? back.unit : v->cols;
    for (int64_t col = 0, count; col < v->cols; col += count) {
        const int64_t to = ow_order_apply(back, col);
        count = v->widened ? OW_MIN(unit - col % unit, VALUES_AT_ONCE) : unit;
        if (!v->widened) {
            deliver(wanted, start + ow_row_bytes(dtype, to), stored + ow_row_bytes(dtype, col),
                    ow_row_bytes(dtype, count));
            continue;
        }
        float values[VALUES_AT_ONCE];
        ow_row_to_f32(dtype, stored, v->cols, col, count, values);
        ow_gguf_change_back(&v->changes, values, count);
        deliver(wanted, start + (uint64_t)to * sizeof(float), values, (size_t)count * sizeof(float));
    }
}

// Goes through the file's rows in their own order, so that reads are long however the rows are shuffled.
static ow_status read_view(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    const view *v = context;
    const request wanted = {offset, offset + bytes, data};
    const size_t row_bytes = view_row_bytes(v);
    const int64_t first = (int64_t)(offset / row_bytes);
    const int64_t end = OW_MIN((int64_t)((wanted.end + row_bytes - 1) / row_bytes), v->rows);
    const int64_t part_rows = v->part_rows;
    const ow_order back = ow_order_inverse(v->changes.rows);
    char window[WINDOW_BYTES];
    for (int64_t next = 0, left = end - first; left > 0;) {
        const int64_t row = ow_order_apply(back, next);
        if (row < first || row >= end) {
            next++;
            continue;
        }
        const ow_source *part = &v->part[next / part_rows];
        const size_t stored = ow_row_bytes(part->dtype, v->cols);
        const int64_t count =
            OW_MIN((int64_t)(sizeof window / stored), OW_MIN(part_rows - next % part_rows, v->rows - next));
        OW_TRY(ow_file_read(part->file, part->offset + (uint64_t)(next % part_rows) * stored, window,
                            (size_t)count * stored, error));
        for (int64_t i = 0; i < count; i++, next++) {
            const int64_t to = ow_order_apply(back, next);
            if (to >= first && to < end) {
                deliver_row(v, &wanted, to, window + (size_t)i * stored, part->dtype);
                left--;
            }
        }
    }
    return OW_OK;
}

// Latent attention's kv_b_proj in f32, from its halves: see ow_gguf_half_of.
typedef struct {
    int32_t rank, key_rows, value_rows; // the last two of one head
    ow_source half[2];
} joined_view;

static ow_status deliver_half(const joined_view *v, const request *wanted, int64_t head, int half, ow_error *error) {
    const ow_source *source = &v->half[half];
    const int64_t rows = half ? v->value_rows : v->rank, cols = half ? v->rank : v->key_rows;
    const int64_t start = (head * (v->key_rows + v->value_rows) + (half ? v->key_rows : 0)) * v->rank;
    const size_t stored = ow_row_bytes(source->dtype, cols);
    const int64_t at_once = (int64_t)(WINDOW_BYTES / stored);
    char window[WINDOW_BYTES];
    for (int64_t row = 0; row < rows; row++) {
        if (row % at_once == 0)
            OW_TRY(ow_file_read(source->file, source->offset + (uint64_t)(head * rows + row) * stored, window,
                                (size_t)OW_MIN(at_once, rows - row) * stored, error));
        for (int64_t col = 0; col < cols; col += VALUES_AT_ONCE) {
            const int64_t count = OW_MIN(cols - col, VALUES_AT_ONCE);
            float values[VALUES_AT_ONCE];
            ow_row_to_f32(source->dtype, window + (size_t)(row % at_once) * stored, cols, col, count, values);
            if (half)
                deliver(wanted, (uint64_t)(start + row * cols + col) * sizeof(float), values,
                        (size_t)count * sizeof(float));
            for (int64_t i = 0; !half && i < count; i++)
                deliver(wanted, (uint64_t)(start + (col + i) * rows + row) * sizeof(float), &values[i], sizeof(float));
        }
    }
    return OW_OK;
}

static ow_status read_joined(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    const joined_view *v = context;
    const request wanted = {offset, offset + bytes, data};
    const uint64_t head_bytes = (uint64_t)(v->key_rows + v->value_rows) * ow_row_bytes(OW_F32, v->rank);
    for (uint64_t head = offset / head_bytes; head * head_bytes < wanted.end; head++)
        for (int half = 0; half < 2; half++)
            OW_TRY(deliver_half(v, &wanted, (int64_t)head, half, error));
    return OW_OK;
}

// Dimensions of 1 do not count.
static bool has_shape(const ow_stored_tensor *tensor, const ow_gguf_place *place, int part) {
    const int64_t *shape = place->shapes[part];
    int own = 0, expected = 0;
    for (;; own++, expected++) {
        while (own < tensor->dimensions && tensor->shape[own] == 1)
            own++;
        while (expected < place->dimensions && shape[expected] == 1)
            expected++;
        if (own == tensor->dimensions || expected == place->dimensions)
            return own == tensor->dimensions && expected == place->dimensions;
        if (tensor->shape[own] != shape[expected])
            return false;
    }
}

// Newer converters stack the rows of two matrices that take the same input. Describes the place's
// own rows in *half, and returns the stacked tensor; or NULL.
static const ow_stored_tensor *find_stacked(const ow_weights *weights, const ow_gguf_place *place,
                                            ow_stored_tensor *half) {
    static const struct {
        const char *own, *stacked;
        bool comes_last;
    } halves[] = {
        {".attn_qkv.weight", "attn_qkv_gate", false},           {".attn_gate.weight", "attn_qkv_gate", true},
        {".ssm_beta.weight", "ssm_beta_alpha", false},          {".ssm_alpha.weight", "ssm_beta_alpha", true},
        {".hc_attn_down.weight", "hc_attn_down_inject", false}, {".hc_attn_inject.weight", "hc_attn_down_inject", true},
        {".hc_ffn_down.weight", "hc_ffn_down_inject", false},   {".hc_ffn_inject.weight", "hc_ffn_down_inject", true}};
    for (size_t i = 0; i < OW_COUNT(halves); i++) {
        if (!ow_ends_with(place->names[0], halves[i].own))
            continue;
        char name[OW_GGUF_NAME_BYTES];
        snprintf(name, sizeof name, "blk.%d.%s.weight", place->layer, halves[i].stacked);
        const ow_stored_tensor *stacked = ow_weights_find(weights, name);
        if (!stacked || stacked->dimensions != 2 || stacked->shape[0] <= place->rows)
            return NULL;
        *half = *stacked;
        half->shape[0] = place->rows;
        if (halves[i].comes_last)
            half->offset +=
                (uint64_t)(stacked->shape[0] - place->rows) * ow_row_bytes(stacked->dtype, stacked->shape[1]);
        return stacked;
    }
    return NULL;
}

static ow_status find_part(ow_weights *weights, const ow_gguf_place *place, int part, ow_source *source,
                           ow_error *error) {
    const char *path = ow_file_path(weights->files[0]);
    ow_stored_tensor half;
    const ow_stored_tensor *whole = ow_weights_find(weights, place->names[part]), *tensor = whole ? whole : &half;
    if (!whole && !(whole = find_stacked(weights, place, &half)))
        return ow_refuse(error, "%s: its metadata calls for the tensor %s, which it lacks", path, place->names[part]);
    if (!has_shape(tensor, place, part) || place->cols % ow_block_values(tensor->dtype) != 0 ||
        (place->cols == 1 && ow_has_blocks(tensor->dtype)))
        return ow_refuse(error, "%s: the shape or type of %s is not what its metadata calls for", path, tensor->name);
    *source = (ow_source){tensor->file,
                          tensor->offset + (uint64_t)place->first_row * ow_row_bytes(tensor->dtype, place->cols),
                          tensor->dtype};
    ow_weights_hide(weights, whole);
    return OW_OK;
}

static ow_status add_view(ow_weights *weights, view v, ow_source *source, ow_error *error) {
    const char *path = ow_file_path(v.part[0].file);
    const ow_dtype dtype = v.part[0].dtype, other = v.part[v.parts - 1].dtype;
    if (OW_MAX(ow_row_bytes(dtype, v.cols), ow_row_bytes(other, v.cols)) > WINDOW_BYTES)
        return ow_refuse(error, "%s: it has reordered rows of over %s", path, ow_size_label(WINDOW_BYTES).text);
    v.widened =
        ow_gguf_changes_values(&v.changes) || dtype != other || v.changes.cols.unit % ow_block_values(dtype) != 0;
    view *kept = ow_arena_alloc(&weights->strings, 1, sizeof *kept);
    if (!kept)
        return ow_out_of_memory(error);
    *kept = v;
    *source = (ow_source){.dtype = v.widened ? OW_F32 : dtype};
    return ow_weights_add_view(weights, path, (ow_view){read_view, kept}, &source->file, error);
}

static ow_status join_halves(ow_weights *weights, const ow_gguf_outline *outline, const ow_gguf_place *whole,
                             ow_source *source, ow_error *error) {
    const char *path = ow_file_path(weights->files[0]);
    joined_view *v = ow_arena_alloc(&weights->strings, 1, sizeof *v);
    if (!v)
        return ow_out_of_memory(error);
    *v = (joined_view){outline->kv_rank, outline->plain_size, outline->latent_value_size};
    for (int half = 0; half < 2; half++) {
        const ow_gguf_place place = ow_gguf_half_of(outline, whole, half);
        OW_TRY(find_part(weights, &place, 0, &v->half[half], error));
        if (ow_row_bytes(v->half[half].dtype, place.cols) > WINDOW_BYTES)
            return ow_refuse(error, "%s: it has reordered rows of over %s", path, ow_size_label(WINDOW_BYTES).text);
    }
    *source = (ow_source){.dtype = OW_F32};
    return ow_weights_add_view(weights, path, (ow_view){read_joined, v}, &source->file, error);
}

// Some files have kv_b_proj both whole and in halves.
static void hide_halves(ow_weights *weights, const ow_gguf_outline *outline, const ow_gguf_place *whole) {
    for (int half = 0; half < 2; half++) {
        const ow_gguf_place place = ow_gguf_half_of(outline, whole, half);
        const ow_stored_tensor *tensor = ow_weights_find(weights, place.names[0]);
        if (tensor)
            ow_weights_hide(weights, tensor);
    }
}

static ow_status add_weight(ow_weights *weights, const ow_gguf_outline *outline, const ow_value *weight,
                            ow_error *error) {
    ow_gguf_place place;
    OW_TRY(ow_gguf_place_of(outline, weight, weight->name, &place, error));
    view v = {place.rows, place.cols, place.changes, .parts = place.parts, .part_rows = place.part_rows};
    const bool in_halves = place.has_halves && !ow_weights_find(weights, place.names[0]);
    for (int part = 0; part < place.parts; part++)
        OW_TRY(in_halves ? join_halves(weights, outline, &place, &v.part[part], error)
                         : find_part(weights, &place, part, &v.part[part], error));
    if (place.has_halves && !in_halves)
        hide_halves(weights, outline, &place);
    ow_source source = v.part[0];
    if (v.parts > 1 || v.changes.rows.unit || v.changes.cols.unit || ow_gguf_changes_values(&v.changes))
        OW_TRY(add_view(weights, v, &source, error));
    ow_stored_tensor tensor = {weight->name, .file = source.file, .offset = source.offset};
    if (!weight->vector)
        tensor.shape[tensor.dimensions++] = weight->rows;
    if (ow_ends_with(weight->name, ".conv1d.weight") || ow_ends_with(weight->name, ".conv.conv.weight"))
        tensor.shape[tensor.dimensions++] = 1;
    tensor.shape[tensor.dimensions++] = weight->cols;
    return ow_weights_add_tensor(weights, tensor, source.dtype, error);
}

static bool has_later_layers(const ow_gguf *gguf, const ow_gguf_architecture *architecture) {
    char key[OW_GGUF_NAME_BYTES];
    snprintf(key, sizeof key, "%s.nextn_predict_layers", architecture->name);
    return json_number_value(json_object_get(gguf->values, key)) > 0;
}

// The rope's divisors are in the config by now, layers that borrow their keys still have tensors for them, and layers
// past the last only guess ahead.
static void hide_needless(ow_weights *weights, const ow_gguf_outline *outline, bool guesses_ahead) {
    for (const ow_stored_tensor *t = weights->tensors; t < weights->tensors + weights->tensor_count; t++)
        if (ow_starts_with(t->name, "rope_") || ow_ends_with(t->name, ".rope_freqs.weight") ||
            (guesses_ahead && ow_starts_with(t->name, "blk.") &&
             strtol(t->name + strlen("blk."), NULL, 10) >= outline->layer_count) ||
            (outline->shared_layers > 0 && (strstr(t->name, ".attn_k") || strstr(t->name, ".attn_v"))))
            ow_weights_hide(weights, t);
}

// llama.cpp would use such a tensor, as it does a bias or a scale, or else refuse the file.
static ow_status refuse_unused(const ow_weights *weights, size_t stored_count, ow_error *error) {
    for (const ow_stored_tensor *t = weights->tensors; t < weights->tensors + stored_count; t++)
        if (!t->hidden)
            return ow_refuse(error,
                             "%s: its tensor %s is not supported, and could change what the model computes; use the "
                             "original model, or another file of it",
                             ow_file_path(t->file), t->name);
    return OW_OK;
}

ow_status ow_gguf_give_tensors(ow_gguf *gguf, ow_model *model, ow_error *error) {
    ow_weights *weights = &model->weights;
    const ow_graph *graph = &model->graph;
    *weights = gguf->weights;
    gguf->weights = (ow_weights){0};
    OW_SCOPED(ow_gguf_outline_free) ow_gguf_outline outline;
    OW_TRY(ow_gguf_measure(model, &outline, error));
    const size_t stored_count = weights->tensor_count;
    outline.traits &= ~(uint32_t)OW_GGUF_FUSED_GATE_UP;
    char fused[OW_GGUF_NAME_BYTES];
    snprintf(fused, sizeof fused, "blk.%d.ffn_gate_up_exps.weight", outline.dense_layers);
    if (ow_weights_find(weights, fused))
        outline.traits |= OW_GGUF_FUSED_GATE_UP;
    hide_needless(weights, &outline, has_later_layers(gguf, outline.architecture));
    for (size_t id = 0; id < graph->value_count; id++)
        if (graph->values[id].name)
            OW_TRY(add_weight(weights, &outline, &graph->values[id], error));
    OW_TRY(refuse_unused(weights, stored_count, error));
    OW_TRY(ow_gguf_give_ngram_hash(gguf, model, error));
    return ow_weights_settle(weights, error);
}
