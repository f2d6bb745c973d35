// Streams an export's pieces from their sources to their tensors, a batch of rows at a time. The bytes that are written
// depend on neither the batch nor the threads.
#include "os/pages.h"
#include "output/export/batches.h"

#include "os/system.h"
#include "os/thread.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum {
    SAMPLE_ROWS = 16, // rounding is measured on the first so many rows of every SAMPLE_PERIOD
    SAMPLE_PERIOD = 128,
    TURNED_AT_ONCE = 16,
};

typedef struct {
    ow_exporter *out;
    ow_executor *executor;
    ow_pool *pool;
    ow_batch_sizes room;
    char *stored, *rounded;
    float *wide;             // a transposed batch, or the rows of the piece's base as they are stored
    float *change, *scratch; // the second has two rows for each thread
    float *factors;
    void *workspace;
    ow_batch_row *rows;    // by target
    bool trial;            // a trial rounds only the sample, and writes nothing
    const ow_dtype *tried; // not NULL: in place of every tensor's dtype
    ow_rounding sums;
    const char *not_finite; // a trained or merged matrix that has such a value
    uint64_t done, total;

    const ow_piece *piece;
    ow_dtype dtype;
    int64_t first, count;      // the batch's rows
    int64_t turned, to_turn;   // the stored rows that are being transposed into it
    const float *left, *right; // [rows, rank] and [cols, rank]
    const float *held;         // the part of a trained matrix that the engine gave last
    uint64_t held_first;
    size_t held_count;
} streamer;

static const ow_value *value_of(const ow_exporter *out, ow_id id) {
    return &out->model->graph.values[id];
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
    const ow_value *a = value_of(s->out, s->piece->adapted->a + s->piece->expert),
                   *b = value_of(s->out, s->piece->adapted->b + s->piece->expert);
    float *by_input = s->factors, *by_output = s->factors + (size_t)a->rows * (size_t)a->cols;
    s->left = s->piece->by_input ? by_input : by_output;
    s->right = s->piece->by_input ? by_output : by_input;
    OW_TRY(load_factor(s, a, true, by_input));
    ow_value own = *b;
    own.rows = (int32_t)(s->piece->by_input ? s->piece->cols : s->piece->rows);
    own.source.offset += (uint64_t)s->piece->first_output * ow_row_bytes(own.source.dtype, own.cols);
    return load_factor(s, &own, false, by_output);
}

static ow_status read_trained(streamer *s, ow_id trained, uint64_t first, uint64_t count, char *values) {
    for (uint64_t at = first, taken; at < first + count; at += taken) {
        if (at < s->held_first || at >= s->held_first + s->held_count) {
            s->held_first = at;
            OW_TRY(ow_engine_read(s->out->engine, trained, at, &s->held, &s->held_count, s->out->error));
        }
        taken = OW_MIN(first + count, s->held_first + s->held_count) - at;
        memcpy(values + (at - first) * sizeof(float), s->held + (at - s->held_first), taken * sizeof(float));
    }
    return OW_OK;
}

static ow_status read_stored(streamer *s, const ow_source *source, int64_t first, int64_t count, int64_t cols,
                             void *rows) {
    const size_t bytes = ow_row_bytes(source->dtype, cols);
    return ow_file_read(source->file, source->offset + (uint64_t)first * bytes, rows, (size_t)count * bytes,
                        s->out->error);
}

static ow_status read_interleaved(streamer *s, int64_t first, int64_t count) {
    const ow_piece *piece = s->piece;
    const size_t size = ow_row_bytes(piece->source.dtype, 1), experts = (size_t)piece->interleaves;
    const int64_t cols = piece->cols / piece->interleaves;
    char *own = (char *)s->wide;
    for (int32_t e = 0; e < piece->interleaves; e++) {
        s->held_count = 0;
        OW_TRY(piece->trained
                   ? read_trained(s, piece->trained + e, (uint64_t)(first * cols), (uint64_t)(count * cols), own)
                   : read_stored(s, &value_of(s->out, piece->first_expert + e)->source, first, count, cols, own));
        for (size_t i = 0; i < (size_t)(count * cols); i++)
            memcpy(s->stored + (i * experts + (size_t)e) * size, own + i * size, size);
    }
    return OW_OK;
}

static ow_status read_rows(streamer *s, int64_t first, int64_t count, int64_t cols) {
    if (s->piece->interleaves)
        return read_interleaved(s, first, count);
    return s->piece->trained
               ? read_trained(s, s->piece->trained, (uint64_t)(first * cols), (uint64_t)(count * cols), s->stored)
               : read_stored(s, &s->piece->source, first, count, cols, s->stored);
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

static bool has_value_not_finite(const float *values, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; i++)
        found |= !(fabsf(values[i]) <= FLT_MAX);
    return found;
}

static void subtract_base(const streamer *s, int32_t row, const float *values, float *change) {
    const ow_piece *piece = s->piece;
    const char *base = (const char *)s->wide + (size_t)row * ow_row_bytes(piece->base.dtype, piece->cols);
    ow_row_to_f32(piece->base.dtype, base, piece->cols, 0, piece->cols, change);
    for (int64_t i = 0; i < piece->cols; i++)
        change[i] = values[i] - change[i];
}

static void convert_row(void *context, int64_t index, int worker) {
    const streamer *s = context;
    const ow_piece *piece = s->piece;
    const ow_order order = piece->changes.cols;
    const int64_t cols = piece->cols;
    ow_batch_row *row = &s->rows[index];
    const char *stored = s->stored + (size_t)row->row * ow_row_bytes(piece->source.dtype, cols);
    char *rounded = s->rounded + (size_t)index * ow_row_bytes(s->dtype, cols);
    const bool is_new = piece->trained || ow_piece_is_changed(piece);
    if (s->dtype == piece->source.dtype && !piece->transposes && !is_new && !order.unit &&
        !ow_gguf_changes_values(&piece->changes)) {
        memcpy(rounded, stored, ow_row_bytes(s->dtype, cols));
        return;
    }
    float *scratch = s->scratch + 2 * s->room.row * (size_t)worker, *spare = scratch + s->room.row;
    float *values = piece->transposes ? s->wide + row->row * cols : scratch;
    float *change = s->change + row->row * cols;
    const bool measured = ow_piece_is_changed(piece) && (s->first + row->row) % SAMPLE_PERIOD < SAMPLE_ROWS;
    if (!piece->transposes)
        ow_row_to_f32(piece->source.dtype, stored, cols, 0, cols, values);
    for (int64_t i = 0; piece->adapted && i < cols; i++)
        values[i] += change[i];
    row->not_finite = is_new && has_value_not_finite(values, cols);
    if (measured && piece->base.file)
        subtract_base(s, row->row, values, change);
    ow_gguf_change(&piece->changes, values, cols);
    if (order.unit) {
        memcpy(spare, values, (size_t)cols * sizeof(float));
        for (int64_t i = 0; i < cols; i += order.unit)
            memcpy(values + ow_order_apply(order, i), spare + i, (size_t)order.unit * sizeof(float));
    }
    ow_row_from_f32(s->dtype, values, cols, rounded);
    if (measured && !row->not_finite) {
        ow_row_to_f32(s->dtype, rounded, cols, 0, cols, spare);
        row->sums = measure(piece, change, values, spare);
    }
    row->sums.overflows = s->dtype == OW_F16 && overflows_f16(values, cols);
}

// The sample of a short matrix is a larger share of it.
static void add_up_rows(streamer *s) {
    const int64_t rows = s->piece->rows;
    const int64_t sampled = rows / SAMPLE_PERIOD * SAMPLE_ROWS + OW_MIN(rows % SAMPLE_PERIOD, SAMPLE_ROWS);
    const double weight = (double)rows / (double)sampled;
    for (const ow_batch_row *row = s->rows; row < s->rows + s->count; row++) {
        s->sums.change += weight * row->sums.change;
        s->sums.kept += weight * row->sums.kept;
        s->sums.error += weight * row->sums.error;
        s->sums.overflows |= row->sums.overflows;
        s->not_finite = row->not_finite ? s->piece->name : s->not_finite;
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
    const int64_t part_rows = piece->part_rows ? piece->part_rows : piece->rows;
    const size_t bytes = ow_row_bytes(s->dtype, piece->cols);
    if (s->sums.overflows) {
        s->out->too_large = piece->name;
        return ow_refuse(s->out->error, "%s has values too large for f16; use --type bf16 or f32", piece->name);
    }
    for (int64_t start = 0, end = 0; start < s->count; start = end) {
        const int64_t target = s->rows[start].target;
        do
            end++;
        while (end < s->count && s->rows[end].target == target + end - start && s->rows[end].target % part_rows != 0);
        const ow_stored_tensor *tensor = &s->out->tensors[piece->tensor + (size_t)(target / part_rows)];
        OW_TRY(ow_file_write(tensor->file, tensor->offset + (uint64_t)(piece->first_row + target % part_rows) * bytes,
                             s->rounded + (size_t)start * bytes, (size_t)(end - start) * bytes, s->out->error));
    }
    return OW_OK;
}

static ow_status advance(streamer *s, uint64_t amount) {
    const ow_callbacks *report = s->out->report;
    const bool saving = ow_export_is_saving(s->out);
    s->done += amount;
    ow_progress(report, s->trial ? "choosing a dtype" : saving ? "saving" : "exporting", s->done, s->total);
    return saving ? OW_OK : ow_check_stop(report, s->out->error);
}

static ow_status convert_batch(streamer *s) {
    const ow_piece *piece = s->piece;
    OW_TRY(piece->transposes ? read_transposed(s) : read_rows(s, s->first, s->count, piece->cols));
    const int64_t phase = s->first % SAMPLE_PERIOD;
    if (piece->base.file && (phase < SAMPLE_ROWS || phase + s->count > SAMPLE_PERIOD))
        OW_TRY(read_stored(s, &piece->base, s->first, s->count, piece->cols, s->wide));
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
    add_up_rows(s);
    return OW_OK;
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

static ow_status begin_piece(streamer *s, const ow_piece *piece) {
    s->piece = piece;
    s->dtype = s->tried ? *s->tried : s->out->tensors[piece->tensor].dtype;
    s->held_count = 0;
    return piece->adapted ? load_factors(s) : OW_OK;
}

static ow_status write_piece(streamer *s, const ow_piece *piece) {
    if (piece->verbatim)
        return copy_piece(s, &piece->source, &s->out->tensors[piece->tensor]);
    OW_TRY(begin_piece(s, piece));
    for (s->first = 0; s->first < piece->rows; s->first += s->count) {
        s->count = OW_MIN(ow_batch_rows(piece, s->room.batch), piece->rows - s->first);
        OW_TRY(convert_batch(s));
        OW_TRY(write_rows(s));
        OW_TRY(advance(s, (uint64_t)s->count * ow_row_bytes(s->dtype, piece->cols)));
    }
    return OW_OK;
}

static ow_status try_piece(streamer *s, const ow_piece *piece) {
    OW_TRY(begin_piece(s, piece));
    for (int64_t start = 0; ow_piece_is_changed(piece) && start < piece->rows; start += SAMPLE_PERIOD) {
        const int64_t end = OW_MIN(start + SAMPLE_ROWS, piece->rows);
        for (s->first = start; s->first < end; s->first += s->count) {
            s->count = OW_MIN(ow_batch_rows(piece, s->room.batch), end - s->first);
            OW_TRY(convert_batch(s));
        }
    }
    return advance(s, 1);
}

// The page cache would be a second copy of the files, outside the cap.
static void spare_page_cache(const streamer *s, size_t bytes) {
    const ow_exporter *out = s->out;
    const ow_weights *weights = &out->model->weights;
    uint64_t total = ow_resident_bytes() + bytes + ow_export_bytes(out);
    for (size_t i = 0; i < weights->file_count; i++)
        total += ow_file_size(weights->files[i]);
    for (size_t i = 0; total > out->cap && i < weights->file_count; i++)
        ow_file_bypass_cache(weights->files[i]);
    for (size_t i = 0; total > out->cap && i < out->staging.count; i++)
        ow_file_bypass_cache(out->staging.files[i]);
}

static ow_status stream_all(streamer *s) {
    ow_exporter *out = s->out;
    const int threads = ow_batch_threads(out);
    if (!ow_export_is_saving(out)) // training merges nothing
        OW_TRY(ow_executor_open(threads, &s->executor, out->error));
    OW_TRY(ow_pool_new(threads, &s->pool, out->error));
    OW_TRY(ow_batch_plan(out, s->executor, 0, &s->room));
    const size_t bytes = ow_batch_bytes(&s->room, threads);
    float *next = s->workspace = ow_pages_alloc(bytes);
    if (!next)
        return ow_out_of_memory(out->error);
    s->stored = (char *)(next += s->room.workspace);
    s->rounded = (char *)(next += s->room.batch);
    s->wide = next += s->room.batch;
    s->change = next += s->room.batch;
    s->rows = (ow_batch_row *)(next + s->room.batch);
    s->scratch = (float *)(s->rows + s->room.rows);
    s->factors = s->scratch + 2 * s->room.row * (size_t)threads;
    spare_page_cache(s, bytes);
    ow_status status = OW_OK;
    for (size_t i = 0; status == OW_OK && i < out->piece_count; i++)
        status = (s->trial ? try_piece : write_piece)(s, &out->pieces[i]);
    ow_pages_free(s->workspace, bytes);
    return status;
}

static ow_status stream(streamer *s) {
    const ow_status status = stream_all(s);
    if (s->executor)
        s->executor->close(s->executor);
    ow_pool_free(s->pool);
    return status;
}

ow_status ow_export_try_rounding(ow_exporter *out, const ow_dtype *dtype, ow_rounding *sums) {
    streamer s = {out, .trial = true, .tried = dtype, .total = out->piece_count};
    const ow_status status = stream(&s);
    *sums = s.sums;
    return status;
}

ow_status ow_export_write_pieces(ow_exporter *out) {
    streamer s = {out, .total = ow_export_bytes(out)};
    OW_TRY(stream(&s));
    if (s.done < s.total) // some tensors stay zeros
        OW_TRY(advance(&s, s.total - s.done));
    if (s.not_finite) // it is still written, since the source may have had it, in a row never used
        ow_warn(out->report,
                "the saved %s has values that are not finite; unless the model had them before, train again with a "
                "lower --lr",
                s.not_finite);
    ow_export_report_rounding(out, &s.sums);
    return OW_OK;
}
