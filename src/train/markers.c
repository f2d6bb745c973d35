// A row that training never reached has decayed to nearly nothing, or has been pushed just as every other such row was.
#include "train/markers.h"

#include "base/numbers.h"

#include <math.h>

enum { SAMPLED_ROWS = 32, NEIGHBOURS = 8, MOST_NAMED = 6 };
// As shares of a usual row's norm. SmolLM2's markers lie 0.02 from their twins in the base model and 0.12 in the
// instruct model; 999 in 1,000 of its rows lie over 0.66 from the next.
static const double least_norm = 0.02, least_distance = 0.06;

typedef struct {
    const ow_value *table;
    void *stored;
    float *row, *other;
    ow_error *error;
} probe;

static ow_status read_row(const probe *p, int64_t index, float *row) {
    const ow_source *source = &p->table->source;
    const size_t bytes = ow_row_bytes(source->dtype, p->table->cols);
    OW_TRY(ow_file_read(source->file, source->offset + (uint64_t)index * bytes, p->stored, bytes, p->error));
    ow_row_to_f32(source->dtype, p->stored, p->table->cols, 0, p->table->cols, row);
    return OW_OK;
}

// `other` may be NULL.
static double distance(const probe *p, const float *other) {
    double sum = 0;
    for (int32_t i = 0; i < p->table->cols; i++)
        sum += pow(p->row[i] - (other ? other[i] : 0), 2);
    return sqrt(sum);
}

static ow_status usual_norm(const probe *p, double *norm) {
    *norm = 0;
    for (int64_t i = 0; i < SAMPLED_ROWS; i++) {
        OW_TRY(read_row(p, (2 * i + 1) * p->table->rows / (2L * SAMPLED_ROWS), p->row));
        *norm += distance(p, NULL) / SAMPLED_ROWS;
    }
    return OW_OK;
}

// Its twins would be the spare rows at the table's end, or the reserved tokens beside it.
static ow_status looks_untrained(const probe *p, int32_t id, double usual, bool *untrained) {
    const int32_t last = p->table->rows - 1;
    OW_TRY(read_row(p, id, p->row));
    *untrained = distance(p, NULL) < least_norm * usual;
    for (int32_t near = OW_MAX(id - NEIGHBOURS, 0); near <= id + NEIGHBOURS + 1; near++) {
        const int32_t twin = near > id + NEIGHBOURS ? last : OW_MIN(near, last);
        OW_TRY(read_row(p, twin, p->other));
        *untrained |= twin != id && distance(p, p->other) < least_distance * usual;
    }
    return OW_OK;
}

static ow_status mark_untrained(probe *p, const ow_marker *markers, size_t count, bool targets_only, bool *untrained) {
    double usual;
    OW_TRY(usual_norm(p, &usual));
    for (size_t i = 0; i < count; i++)
        if (!untrained[i] && (markers[i].is_target || !targets_only))
            OW_TRY(looks_untrained(p, markers[i].id, usual, &untrained[i]));
    return OW_OK;
}

static void name_untrained(const ow_session *session, const ow_marker *markers, size_t count, const bool *untrained) {
    ow_text names = {0};
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        if (untrained[i] && found++ < MOST_NAMED)
            ow_text_addf(&names, "%s%s", found > 1 ? ", " : "", markers[i].text);
    if (found > 0)
        ow_warn(session->report,
                "the model's rows for %s%s look untrained, as in a base model, so an adapter alone may never learn to "
                "end its turn; add --train-embeddings, or start from the instruct model",
                names.failed ? "its chat markers" : names.data, found > MOST_NAMED ? " and more" : "");
    ow_text_free(&names);
}

ow_status ow_warn_of_untrained_markers(const ow_session *session, ow_error *error) {
    const ow_model *model = &session->model;
    const size_t cols = (size_t)model->graph.values[ow_model_head(model)].cols;
    size_t count;
    const ow_marker *markers = ow_dataset_markers(session->dataset, &count);
    ow_arena arena = {0};
    bool *untrained = ow_arena_alloc(&arena, count + 1, sizeof *untrained);
    float *rows = ow_arena_alloc(&arena, 2 * cols, sizeof *rows);
    ow_status status = untrained && rows ? OW_OK : ow_out_of_memory(error);
    for (ow_table table = 0; status == OW_OK && count > 0 && table < OW_TABLE_COUNT; table++) {
        const ow_value *value = &model->graph.values[ow_table_weight(model, table)];
        probe p = {value, ow_arena_alloc(&arena, ow_row_bytes(value->source.dtype, value->cols), 1), rows, rows + cols,
                   error};
        if (!value->trainable)
            status =
                p.stored ? mark_untrained(&p, markers, count, table == OW_HEAD, untrained) : ow_out_of_memory(error);
    }
    if (status == OW_OK)
        name_untrained(session, markers, count, untrained);
    ow_arena_free(&arena);
    return status;
}
