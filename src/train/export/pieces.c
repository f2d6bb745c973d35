// Streams an export's pieces from their sources to their tensors, a batch of rows at a time. The bytes that are written
// depend on neither the batch nor the threads.
#include "train/export/batches.h"

#include "base/system.h"
#include "base/thread.h"

#include <math.h>
#include <stdlib.h>

enum {
    SAMPLE_EVERY = 8, // the rounding of one row in so many is measured
    TURNED_AT_ONCE = 16,
};

typedef struct {
    ow_exporter *out;
    ow_executor *executor;
    ow_pool *pool;
    ow_batch_sizes room;
    char *stored, *rounded;
    float *wide, *change, *scratch; // the last has two rows for each thread
    float *factors;
    void *workspace;
    ow_batch_row *rows; // by target
    ow_rounding sums;
    uint64_t done, total;

    const ow_piece *piece;
    ow_dtype dtype;
    int64_t first, count;      // the batch's rows
    int64_t turned, to_turn;   // the stored rows that are being transposed into it
    const float *left, *right; // [rows, rank] and [cols, rank]
} streamer;

static const ow_value *value_of(const ow_exporter *out, ow_id id) {
    return &out->session->model.graph.values[id];
}

// ---- Reading ----

// An adapter's matrix, whole; if `turned`, as its transpose.
static ow_status load_factor(streamer *s, const ow_value *factor, bool turned, float *values) {
    const ow_source *source = &factor->source;
    const int64_t total = (int64_t)factor->rows * factor->cols;
    const size_t size = ow_row_bytes(source->dtype, 1);
    for (int64_t first = 0, count; first < total; first += count) {
        count = OW_MIN(total - first, (int64_t)s->room.batch);
        OW_TRY(ow_file_read(source->file, source->offset + (uint64_t)first * size, s->stored, (size_t)count * size,
                            s->out->error));
        ow_row_to_f32(source->dtype, s->stored, count, 0, count, turned ? s->wide : values + first);
        for (int64_t i = first; turned && i < first + count; i++)
            values[i % factor->cols * factor->rows + i / factor->cols] = s->wide[i - first];
    }
    return OW_OK;
}

static ow_status load_factors(streamer *s) {
    const ow_value *a = value_of(s->out, s->piece->adapted->a), *b = value_of(s->out, s->piece->adapted->b);
    float *by_input = s->factors, *by_output = s->factors + (size_t)a->rows * (size_t)a->cols;
    s->left = s->piece->by_input ? by_input : by_output;
    s->right = s->piece->by_input ? by_output : by_input;
    OW_TRY(load_factor(s, a, true, by_input));
    return load_factor(s, b, false, by_output);
}

static ow_status read_rows(streamer *s, int64_t first, int64_t count, int64_t cols) {
    const ow_source *source = &s->piece->source;
    const size_t bytes = ow_row_bytes(source->dtype, cols);
    return ow_file_read(source->file, source->offset + (uint64_t)first * bytes, s->stored, (size_t)count * bytes,
                        s->out->error);
}

static void turn_rows(void *context, int64_t index, int worker) {
    const streamer *s = context;
    const ow_piece *piece = s->piece;
    float *values = s->scratch + 2 * s->room.row * (size_t)worker;
    for (int64_t row = index * TURNED_AT_ONCE; row < OW_MIN((index + 1) * TURNED_AT_ONCE, s->to_turn); row++) {
        ow_row_to_f32(piece->source.dtype, s->stored + (size_t)row * ow_row_bytes(piece->source.dtype, piece->rows),
                      piece->rows, s->first, s->count, values);
        for (int64_t i = 0; i < s->count; i++)
            s->wide[i * piece->cols + s->turned + row] = values[i];
    }
}

// A batch of a transposed matrix takes some columns of every stored row.
static ow_status read_transposed(streamer *s) {
    const ow_piece *piece = s->piece;
    for (s->turned = 0; s->turned < piece->cols; s->turned += s->to_turn) {
        s->to_turn = OW_MIN(piece->cols - s->turned, (int64_t)(s->room.batch / ow_round_up((size_t)piece->rows, 256)));
        OW_TRY(read_rows(s, s->turned, s->to_turn, piece->rows));
        ow_pool_run(s->pool, ow_ceil_div(s->to_turn, TURNED_AT_ONCE), turn_rows, s);
    }
    return OW_OK;
}

// ---- Merging and rounding ----

// `exact` has been rounded to `stored`, and each is as llama.cpp has it.
static ow_rounding measure(const ow_piece *piece, const float *change, const float *exact, const float *stored) {
    const double factor = piece->changes.factor != 0 ? piece->changes.factor : 1;
    ow_rounding sums = {0};
    for (int64_t i = 0; i < piece->cols; i++) {
        const int64_t at = ow_order_apply(piece->changes.cols, i);
        const double error = ((double)stored[at] - exact[at]) / factor;
        sums.change += (double)change[i] * change[i];
        sums.kept += change[i] * (change[i] + error);
        sums.error += error * error;
    }
    return sums;
}

static bool overflows_f16(const float *values, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; i++)
        found |= (fabsf(values[i]) >= 65520) & (fabsf(values[i]) < INFINITY);
    return found;
}

static void convert_row(void *context, int64_t index, int worker) {
    const streamer *s = context;
    const ow_piece *piece = s->piece;
    const ow_order order = piece->changes.cols;
    const int64_t cols = piece->cols;
    ow_batch_row *row = &s->rows[index];
    const char *stored = s->stored + (size_t)row->row * ow_row_bytes(piece->source.dtype, cols);
    char *rounded = s->rounded + (size_t)index * ow_row_bytes(s->dtype, cols);
    if (s->dtype == piece->source.dtype && !piece->transposes && !piece->adapted && !order.unit &&
        !ow_gguf_changes_values(&piece->changes)) {
        memcpy(rounded, stored, ow_row_bytes(s->dtype, cols));
        return;
    }
    float *scratch = s->scratch + 2 * s->room.row * (size_t)worker, *spare = scratch + s->room.row;
    float *values = piece->transposes ? s->wide + row->row * cols : scratch;
    const float *change = s->change + row->row * cols;
    if (!piece->transposes)
        ow_row_to_f32(piece->source.dtype, stored, cols, 0, cols, values);
    for (int64_t i = 0; piece->adapted && i < cols; i++)
        values[i] += change[i];
    ow_gguf_change(&piece->changes, values, cols);
    if (order.unit) {
        memcpy(spare, values, (size_t)cols * sizeof(float));
        for (int64_t i = 0; i < cols; i += order.unit)
            memcpy(values + ow_order_apply(order, i), spare + i, (size_t)order.unit * sizeof(float));
    }
    row->overflows = s->dtype == OW_F16 && overflows_f16(values, cols);
    ow_row_from_f32(s->dtype, values, cols, rounded);
    if (piece->adapted && (s->first + row->row) % SAMPLE_EVERY == 0) {
        ow_row_to_f32(s->dtype, rounded, cols, 0, cols, spare);
        row->sums = measure(piece, change, values, spare);
    }
}

// ---- Writing ----

static int compare_targets(const void *first, const void *second) {
    const ow_batch_row *a = first, *b = second;
    return (a->target > b->target) - (a->target < b->target);
}

// Rows that end up together are written together.
static ow_status write_rows(streamer *s) {
    const ow_piece *piece = s->piece;
    const int64_t part_rows = piece->rows / piece->parts;
    const size_t bytes = ow_row_bytes(s->dtype, piece->cols);
    for (int64_t start = 0, end = 0; start < s->count; start = end) {
        const int64_t target = s->rows[start].target;
        do {
            const ow_batch_row *row = &s->rows[end++];
            s->sums = (ow_rounding){s->sums.change + row->sums.change, s->sums.kept + row->sums.kept,
                                    s->sums.error + row->sums.error};
            if (row->overflows)
                return ow_refuse(s->out->error, "%s has values too large for f16; use --type bf16", piece->name);
        } while (end < s->count && s->rows[end].target == target + end - start && s->rows[end].target % part_rows != 0);
        const ow_stored_tensor *tensor = &s->out->tensors[piece->tensor + (size_t)(target / part_rows)];
        OW_TRY(ow_file_write(tensor->file, tensor->offset + (uint64_t)(piece->first_row + target % part_rows) * bytes,
                             s->rounded + (size_t)start * bytes, (size_t)(end - start) * bytes, s->out->error));
    }
    return OW_OK;
}

static ow_status advance(streamer *s, uint64_t bytes) {
    s->done += bytes;
    ow_progress(s->out->session->report, "exporting", s->done, s->total);
    return ow_check_stop(s->out->session->report, s->out->error);
}

static ow_status write_batch(streamer *s) {
    const ow_piece *piece = s->piece;
    OW_TRY(piece->transposes ? read_transposed(s) : read_rows(s, s->first, s->count, piece->cols));
    if (piece->adapted) {
        const float *left = s->left + s->first * value_of(s->out, piece->adapted->a)->rows;
        const ow_op op = ow_batch_product(s->out, piece, s->count, s->change, left, s->right);
        s->executor->run(s->executor, &op, s->workspace);
    }
    for (int32_t row = 0; row < s->count; row++)
        s->rows[row] = (ow_batch_row){ow_order_apply(piece->changes.rows, s->first + row), row};
    if (piece->changes.rows.unit)
        qsort(s->rows, (size_t)s->count, sizeof *s->rows, compare_targets);
    ow_pool_run(s->pool, s->count, convert_row, s);
    OW_TRY(write_rows(s));
    return advance(s, (uint64_t)s->count * ow_row_bytes(s->dtype, piece->cols));
}

static ow_status copy_piece(streamer *s, const ow_source *source, const ow_stored_tensor *tensor) {
    for (uint64_t done = 0, bytes; done < tensor->bytes; done += bytes) {
        bytes = OW_MIN(tensor->bytes - done, s->room.batch * sizeof(float));
        OW_TRY(ow_file_read(source->file, source->offset + done, s->stored, bytes, s->out->error));
        OW_TRY(ow_file_write(tensor->file, tensor->offset + done, s->stored, bytes, s->out->error));
        OW_TRY(advance(s, bytes));
    }
    return OW_OK;
}

static ow_status write_piece(streamer *s, const ow_piece *piece) {
    s->piece = piece;
    s->dtype = s->out->tensors[piece->tensor].dtype;
    if (piece->verbatim)
        return copy_piece(s, &piece->source, &s->out->tensors[piece->tensor]);
    if (piece->adapted)
        OW_TRY(load_factors(s));
    for (s->first = 0; s->first < piece->rows; s->first += s->count) {
        s->count = OW_MIN(ow_batch_rows(piece, s->room.batch), piece->rows - s->first);
        OW_TRY(write_batch(s));
    }
    return OW_OK;
}

static void report_rounding(const streamer *s) {
    const ow_callbacks *report = s->out->session->report;
    const double kept = 100 * s->sums.kept / s->sums.change, error = 100 * sqrt(s->sums.error / s->sums.change);
    if (!isfinite(s->sums.change) || !isfinite(s->sums.error))
        ow_warn(report, "the merged weights have values that are not finite");
    else if (s->sums.change > 0 && kept < 95)
        ow_warn(report,
                "rounding keeps only %.1f%% of the adapter's change, with an error of %.1f%% of its size; use a "
                "wider --type (f16 is finer than bf16), or --format gguf-lora",
                kept, error);
    else if (s->sums.change > 0)
        ow_note(report, "merged: rounding keeps %.1f%% of the adapter's change, with an error of %.1f%% of its size",
                kept, error);
}

// The page cache would be a second copy of the files, outside the cap.
static void spare_page_cache(const streamer *s, size_t bytes) {
    const ow_exporter *out = s->out;
    const ow_checkpoint *checkpoint = &out->session->model.checkpoint;
    uint64_t total = ow_resident_bytes() + bytes + s->total;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        total += ow_file_size(checkpoint->files[i]);
    for (size_t i = 0; total > out->session->cap && i < checkpoint->file_count; i++)
        ow_file_bypass_cache(checkpoint->files[i]);
    for (size_t i = 0; total > out->session->cap && i < out->staging.count; i++)
        ow_file_bypass_cache(out->staging.files[i]);
}

static ow_status write_all(streamer *s) {
    ow_exporter *out = s->out;
    OW_TRY(ow_executor_open(out->session->threads, &s->executor, out->error));
    OW_TRY(ow_pool_new(out->session->threads, &s->pool, out->error));
    OW_TRY(ow_batch_plan(out, s->executor, 0, &s->room));
    const size_t bytes = ow_batch_bytes(&s->room, out->session->threads);
    float *next = s->workspace = ow_pages_alloc(bytes);
    if (!next)
        return ow_out_of_memory(out->error);
    s->stored = (char *)(next += s->room.workspace);
    s->rounded = (char *)(next += s->room.batch);
    s->wide = next += s->room.batch;
    s->change = next += s->room.batch;
    s->rows = (ow_batch_row *)(next + s->room.batch);
    s->scratch = (float *)(s->rows + OW_BATCH_MOST_ROWS);
    s->factors = s->scratch + 2 * s->room.row * (size_t)out->session->threads;
    spare_page_cache(s, bytes);
    ow_status status = OW_OK;
    for (size_t i = 0; status == OW_OK && i < out->piece_count; i++)
        status = write_piece(s, &out->pieces[i]);
    ow_pages_free(s->workspace, bytes);
    return status;
}

ow_status ow_export_write_pieces(ow_exporter *out) {
    streamer s = {out, .total = ow_export_bytes(out)};
    const ow_status status = write_all(&s);
    if (status == OW_OK && s.done < s.total) // some tensors stay zeros
        ow_progress(out->session->report, "exporting", s.total, s.total);
    if (status == OW_OK)
        report_rounding(&s);
    if (s.executor)
        s.executor->close(s.executor);
    ow_pool_free(s.pool);
    return status;
}
