// A row that training never reached has decayed to nearly nothing, or has been pushed just as every other such row was.
#include "task/text/text.h"

#include "base/numbers.h"

#include <math.h>

enum { SAMPLED_ROWS = 32, NEIGHBOURS = 8, MOST_NAMED = 6 };
// As shares of a usual row's norm. SmolLM2's markers lie 0.02 from the nearest row in the base model and 0.12 in the
// instruct model; 999 in 1,000 of its rows lie over 0.66 from the next.
static const double least_norm = 0.02, least_distance = 0.06;

typedef struct {
    const ow_value *table;
    void *stored;
    float *row, *other;
    double usual; // a row's norm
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

static ow_status open_probe(const ow_model *model, ow_table table, probe *p, ow_error *error) {
    const ow_value *value = &model->graph.values[ow_table_weight(model, table)];
    *p = (probe){value, ow_alloc(ow_row_bytes(value->source.dtype, value->cols), 1),
                 ow_alloc(2 * (size_t)value->cols, sizeof *p->row), .error = error};
    if (!p->stored || !p->row)
        return ow_out_of_memory(error);
    p->other = p->row + value->cols;
    for (int64_t i = 0; i < SAMPLED_ROWS; i++) {
        OW_TRY(read_row(p, (2 * i + 1) * value->rows / (2L * SAMPLED_ROWS), p->row));
        p->usual += distance(p, NULL) / SAMPLED_ROWS;
    }
    return OW_OK;
}

static void close_probe(probe *p) {
    ow_free(p->stored);
    ow_free(p->row);
}

typedef enum { TRAINED, LIKE_ANOTHER, NEARLY_ZERO } look;

// Rows like it would be the spare rows at the table's end, or the reserved tokens beside it.
static ow_status look_at(const probe *p, int32_t id, look *found) {
    const int32_t last = p->table->rows - 1;
    OW_TRY(read_row(p, id, p->row));
    *found = distance(p, NULL) < least_norm * p->usual ? NEARLY_ZERO : TRAINED;
    for (int32_t near = OW_MAX(id - NEIGHBOURS, 0); near <= id + NEIGHBOURS + 1; near++) {
        const int32_t other = near > id + NEIGHBOURS ? last : OW_MIN(near, last);
        OW_TRY(read_row(p, other, p->other));
        if (*found == TRAINED && other != id && distance(p, p->other) < least_distance * p->usual)
            *found = LIKE_ANOTHER;
    }
    return OW_OK;
}

// Lists the first few markers whose rows look untrained. `head` is NULL if `p` is the head's own. A model whose head
// has learnt a marker has read it too, so it knows that row of the embedding, however little the row has moved. That is
// so of SmolVLM's <end_of_utterance>: it lies 0.02 from the reserved rows in the embedding, and 0.31 in the head.
static ow_status list_untrained(const probe *p, const probe *head, const ow_dataset *dataset, ow_text *names) {
    size_t count, found = 0;
    const ow_marker *markers = ow_dataset_markers(dataset, &count);
    for (size_t i = 0; i < count && found <= MOST_NAMED; i++) {
        look row = TRAINED;
        if (markers[i].is_target || head)
            OW_TRY(look_at(p, markers[i].id, &row));
        if (head && row == LIKE_ANOTHER && markers[i].id < head->table->rows)
            OW_TRY(look_at(head, markers[i].id, &row));
        if (row != TRAINED && found++ < MOST_NAMED)
            ow_text_addf(names, "%s%s", found > 1 ? ", " : "", markers[i].text);
    }
    ow_text_add(names, found > MOST_NAMED ? " and more" : "");
    return names->failed ? ow_out_of_memory(p->error) : OW_OK;
}

static bool adapts(const ow_adapter *adapter, ow_id weight) {
    for (int32_t i = 0; i < adapter->layers; i++)
        if (adapter->adapted[i].weight == weight)
            return true;
    return false;
}

// A frozen head gives rows that are alike the same logit, whatever the layers before it learn.
static ow_status report_untrained(const ow_task *task, ow_table table, const char *names, ow_error *error) {
    if (table == OW_HEAD && !task->options->resume &&
        !adapts(&task->pretrained.adapter, ow_model_head(&task->pretrained.model)))
        return ow_refuse(error,
                         "the model's rows for %s look untrained, as in a base model, so with an adapter alone it "
                         "would often fail to end its turn; add --train-embeddings, or start from the instruct model",
                         names);
    ow_warn(task->report,
            "the model's %s rows for %s look untrained, as in a base model; --train-embeddings would train them",
            table == OW_HEAD ? "head" : "embedding", names);
    return OW_OK;
}

static ow_status check_table(const ow_task *task, ow_table table, ow_error *error) {
    const ow_model *model = &task->pretrained.model;
    size_t count;
    ow_dataset_markers(task->data.dataset, &count);
    if (count == 0 || model->graph.values[ow_table_weight(model, table)].trainable)
        return OW_OK;
    OW_SCOPED(ow_text_free) ow_text names = {0};
    OW_SCOPED(close_probe) probe p = {0}, head = {0};
    OW_TRY(open_probe(model, table, &p, error));
    if (table != OW_HEAD)
        OW_TRY(open_probe(model, OW_HEAD, &head, error));
    OW_TRY(list_untrained(&p, table == OW_HEAD ? NULL : &head, task->data.dataset, &names));
    return names.length > 0 ? report_untrained(task, table, names.data, error) : OW_OK;
}

ow_status ow_check_untrained_markers(const ow_task *task, ow_error *error) {
    OW_TRY(check_table(task, OW_HEAD, error));
    return check_table(task, OW_EMBEDDING, error);
}
