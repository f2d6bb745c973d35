#include "model/adapter/lokr.h"

#include "base/numbers.h"

enum { WINDOW_VALUES = 16 << 10 };

static int64_t cols_of(const ow_lokr_factor *factor) {
    return factor->right.rows > 0 ? factor->right.cols : factor->left.cols;
}

// ---- Tensors ----

static ow_status read_matrix(const ow_stored_tensor *tensor, ow_stored_matrix *matrix, ow_error *error) {
    if (tensor->dimensions != 2 || tensor->bytes == 0 || OW_MAX(tensor->shape[0], tensor->shape[1]) > INT32_MAX)
        return ow_refuse(error, "%s: %s is no matrix", ow_file_path(tensor->file), tensor->name);
    *matrix = (ow_stored_matrix){.rows = tensor->shape[0], .cols = tensor->shape[1]};
    return ow_source_of(tensor, matrix->rows, matrix->cols, &matrix->source, error);
}

ow_status ow_lokr_read(const ow_stored_tensor *const stored[6], int64_t rows, int64_t cols, ow_lokr *lokr,
                       int64_t *rank, ow_error *error) {
    const ow_stored_tensor *const *any = stored;
    while (!*any)
        any++;
    *rank = 0;
    for (ow_lokr_factor *factor = lokr->factors; factor < lokr->factors + 2; factor++, stored += 3) {
        const ow_stored_tensor *whole = stored[0], *a = stored[1], *b = stored[2];
        if (whole ? a || b : !a || !b || a->shape[1] != b->shape[0] || b->shape[0] > OW_MAX(rows, cols))
            return ow_refuse(error, "%s: %s is no part of a whole LoKr", ow_file_path((*any)->file), (*any)->name);
        OW_TRY(read_matrix(whole ? whole : a, &factor->left, error));
        if (!whole)
            OW_TRY(read_matrix(b, &factor->right, error));
        *rank = whole ? *rank : factor->right.rows;
    }
    const int64_t own_rows = lokr->factors[0].left.rows * lokr->factors[1].left.rows,
                  own_cols = cols_of(&lokr->factors[0]) * cols_of(&lokr->factors[1]);
    if (own_rows != rows || own_cols != cols)
        return ow_refuse(error,
                         "%s: the LoKr of %s is %lld x %lld, but its layer is %lld x %lld; it is for another model",
                         ow_file_path((*any)->file), (*any)->name, (long long)own_rows, (long long)own_cols,
                         (long long)rows, (long long)cols);
    return OW_OK;
}

// ---- The merged matrix ----

// Some rows of a matrix in f32, so that no read holds a whole one.
typedef struct {
    const ow_stored_matrix *matrix;
    float *values;
    int64_t first, count;
} window;

enum { BASE, W1, W2 = W1 + 2, WINDOW_COUNT = W2 + 2 };

static void close_windows(window (*windows)[WINDOW_COUNT]) {
    for (size_t i = 0; i < WINDOW_COUNT; i++)
        ow_free((*windows)[i].values);
}

static ow_status get_row(window *self, int64_t row, const float **values, ow_error *error) {
    const ow_stored_matrix *matrix = self->matrix;
    const int64_t cols = matrix->cols, most = OW_MIN(OW_MAX(WINDOW_VALUES / cols, 1), matrix->rows);
    const size_t row_bytes = ow_row_bytes(matrix->source.dtype, cols);
    if (!self->values && !(self->values = ow_alloc((size_t)most, (size_t)cols * sizeof(float) + row_bytes)))
        return ow_out_of_memory(error);
    if (row < self->first || row >= self->first + self->count) {
        char *stored = (char *)(self->values + most * cols);
        self->first = row / most * most;
        self->count = OW_MIN(most, matrix->rows - self->first);
        OW_TRY(ow_file_read(matrix->source.file, matrix->source.offset + (uint64_t)self->first * row_bytes, stored,
                            (size_t)self->count * row_bytes, error));
        for (int64_t i = 0; i < self->count; i++)
            ow_row_to_f32(matrix->source.dtype, stored + (size_t)i * row_bytes, cols, 0, cols, self->values + i * cols);
    }
    *values = self->values + (row - self->first) * cols;
    return OW_OK;
}

// `pair` are on a factor's left and right. The row may be computed in `room`.
static ow_status get_factor_row(window pair[2], int64_t row, float *room, const float **values, ow_error *error) {
    const ow_stored_matrix *right = pair[1].matrix;
    OW_TRY(get_row(&pair[0], row, values, error));
    if (right->rows == 0)
        return OW_OK;
    memset(room, 0, (size_t)right->cols * sizeof *room);
    for (int64_t k = 0; k < right->rows; k++) {
        const float *term, weight = (*values)[k];
        OW_TRY(get_row(&pair[1], k, &term, error));
        for (int64_t i = 0; i < right->cols; i++)
            room[i] += weight * term[i];
    }
    *values = room;
    return OW_OK;
}

// `sum` has room for three rows, and gets the first.
static ow_status merge_row(const ow_lokr *self, window *windows, int64_t row, float *sum, ow_error *error) {
    const int64_t rows = self->base.rows, cols = self->base.cols;
    const int64_t height = self->factors[1].left.rows, width = cols_of(&self->factors[1]);
    const int64_t own = self->first_row + (self->halves_swapped ? (row + rows / 2) % rows : row);
    const float *base, *outer, *inner;
    OW_TRY(get_row(&windows[BASE], row, &base, error));
    OW_TRY(get_factor_row(&windows[W1], own / height, sum + cols, &outer, error));
    OW_TRY(get_factor_row(&windows[W2], own % height, sum + 2 * cols, &inner, error));
    for (int64_t first = 0; first < cols; first += width, outer++)
        for (int64_t i = 0; i < width; i++)
            sum[first + i] = base[first + i] + self->scale * *outer * inner[i];
    return OW_OK;
}

// Rounding the sum to a quantized dtype would lose the change.
static ow_dtype merged_dtype(const ow_lokr *self) {
    return self->base.source.dtype <= OW_BF16 ? self->base.source.dtype : OW_BF16;
}

// Zeros follow the matrix.
static ow_status read_merged(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    const ow_lokr *self = context;
    const int64_t cols = self->base.cols;
    const size_t row_bytes = ow_row_bytes(merged_dtype(self), cols);
    OW_SCOPED(close_windows)
    window windows[WINDOW_COUNT] = {{&self->base},
                                    {&self->factors[0].left},
                                    {&self->factors[0].right},
                                    {&self->factors[1].left},
                                    {&self->factors[1].right}};
    OW_SCOPED(ow_free_at) float *sum = ow_alloc(3 * (size_t)cols, sizeof *sum);
    if (!sum)
        return ow_out_of_memory(error);
    char *to = data, *rounded = (char *)(sum + cols);
    while (bytes > 0 && offset < (uint64_t)self->base.rows * row_bytes) {
        const size_t count = (size_t)OW_MIN(bytes, row_bytes - offset % row_bytes);
        OW_TRY(merge_row(self, windows, (int64_t)(offset / row_bytes), sum, error));
        ow_row_from_f32(merged_dtype(self), sum, cols, rounded);
        memcpy(to, rounded + offset % row_bytes, count);
        to += count;
        offset += count;
        bytes -= count;
    }
    memset(to, 0, bytes);
    return OW_OK;
}

ow_status ow_merge_lokrs(ow_adapter *adapter, ow_model *model, ow_error *error) {
    for (ow_lokr *lokr = adapter->lokrs; lokr; lokr = lokr->next) {
        ow_value *weight = &model->graph.values[lokr->weight];
        if (weight->to_quantize)
            return ow_refuse(error,
                             "--quantize: a LoKr is added to the weights, and rounding them would lose it; leave "
                             "the option out, and they stream where they do not fit");
        if (!weight->source.file || lokr->base.source.file || lokr->scale == 0)
            continue;
        ow_file *merged;
        OW_TRY(ow_weights_add_view(&adapter->start, ow_file_path(weight->source.file), (ow_view){read_merged, lokr},
                                   &merged, error));
        lokr->base = (ow_stored_matrix){weight->source, weight->rows, weight->cols};
        weight->dtype = merged_dtype(lokr);
        weight->source = (ow_source){merged, 0, weight->dtype};
    }
    return OW_OK;
}
