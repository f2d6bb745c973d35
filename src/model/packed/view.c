// Reading packed tensors: each part passes through a window of whole pages, from which rows are assembled.
// A long read is shared out among several readers, so that the disk stays busy while rows are being assembled.
#include "model/packed/packed.h"
#include "os/pages.h"

#include "base/numbers.h"
#include "model/packed/integers.h"
#include "os/thread.h"

// Large enough that reads which bypass the page cache keep a disk busy.
static const size_t code_window_bytes = OW_MIB, scale_window_bytes = 128 * OW_KIB, factor_window_bytes = 8 * OW_KIB;

typedef struct {
    uint8_t *pages;
    size_t capacity;
    const ow_file *file;
    uint64_t start, end; // what it holds of that
} window;

// What one thread works in.
typedef struct {
    window codes, scales, factors;
    float *wide_scales;
    uint8_t *row; // for one that is wanted in part
    bool busy;
} reader;

struct ow_packed_view {
    ow_weights *weights; // only while tensors are added
    ow_file *file;
    ow_packed *tensors; // in order of their start
    size_t count, capacity;
    uint64_t size;
    bool has_integers;
    size_t most_codes, most_scales, most_row_bytes; // of one row

    uint8_t *memory;
    size_t memory_bytes;
    ow_monitor *lending; // guards which readers are busy
    reader readers[OW_PACKED_READERS];
    ow_monitor *sharing; // held by the one read that uses these two
    ow_pool *pool;
    ow_integer_reader *integers;
};

typedef struct {
    uint64_t first, end;
} span;

// `needed` is in bytes of the part. A read goes on past it as far as `limit`, if the window has room.
static ow_status fetch(window *w, ow_packed_part part, span needed, uint64_t limit, const uint8_t **bytes,
                       ow_error *error) {
    const uint64_t first = part.offset + needed.first, end = part.offset + needed.end;
    if (part.file != w->file || first < w->start || end > w->end) {
        w->file = part.file;
        w->start = w->end = first / OW_PAGE * OW_PAGE;
        const size_t size = (size_t)OW_MIN(part.offset + OW_MAX(limit, needed.end) - w->start, w->capacity);
        OW_TRY(ow_file_read_pages(part.file, w->start, w->pages, size, error));
        w->end += size;
    }
    *bytes = w->pages + (first - w->start);
    return OW_OK;
}

static span codes_of(const ow_packed *tensor, int64_t row) {
    const uint64_t first = (uint64_t)(row * tensor->cols), end = first + (uint64_t)tensor->cols;
    return tensor->packing == OW_PACKED_FP8 ? (span){first, end} : (span){first / 2, (end + 1) / 2};
}

// By their numbers.
static span scales_of(const ow_packed *tensor, int64_t row) {
    if (tensor->block_rows == 0)
        return (span){(uint64_t)(row * tensor->cols / tensor->block),
                      (uint64_t)ow_ceil_div((row + 1) * tensor->cols, tensor->block)};
    const int64_t count = ow_ceil_div(tensor->cols, tensor->block);
    const int64_t first = row / tensor->rows * tensor->matrix_step + row % tensor->rows / tensor->block_rows * count;
    return (span){(uint64_t)first, (uint64_t)(first + count)};
}

static ow_status widen_nested(reader *own, const ow_packed *tensor, const uint8_t *stored, span numbers, uint64_t limit,
                              ow_error *error) {
    const uint64_t block = (uint64_t)tensor->nested.block, last_block = (limit - 1) / block;
    const float *levels = tensor->nested.levels, offset = tensor->nested.offset;
    float *wide = own->wide_scales;
    for (uint64_t number = numbers.first; number < numbers.end;) {
        const uint64_t outer = number / block, end = OW_MIN(numbers.end, (outer + 1) * block);
        const uint8_t *bytes;
        float factor;
        OW_TRY(fetch(&own->factors, tensor->nested.factors, (span){outer * sizeof factor, (outer + 1) * sizeof factor},
                     (last_block + 1) * sizeof factor, &bytes, error));
        memcpy(&factor, bytes, sizeof factor);
        for (; number < end; number++)
            *wide++ = levels[*stored++] * factor + offset;
    }
    return OW_OK;
}

static ow_status read_scales(reader *own, const ow_packed *tensor, span numbers, uint64_t limit, const uint8_t **stored,
                             ow_error *error) {
    const uint64_t size = tensor->scale_kind == OW_SCALES_FLOAT ? ow_row_bytes(tensor->scale_dtype, 1) : 1;
    const int64_t count = (int64_t)(numbers.end - numbers.first);
    OW_TRY(fetch(&own->scales, tensor->scales, (span){numbers.first * size, numbers.end * size}, limit * size, stored,
                 error));
    if (tensor->scale_kind == OW_SCALES_NESTED)
        return widen_nested(own, tensor, *stored, numbers, limit, error);
    if (tensor->scale_kind == OW_SCALES_FLOAT)
        ow_row_to_f32(tensor->scale_dtype, *stored, count, 0, count, own->wide_scales);
    else if (tensor->scale_kind == OW_SCALES_E4M3)
        for (int64_t i = 0; i < count; i++)
            own->wide_scales[i] = ow_e4m3_to_f32((*stored)[i]) / tensor->divisor;
    else if (tensor->packing != OW_PACKED_MXFP4)
        for (int64_t i = 0; i < count; i++)
            own->wide_scales[i] = ow_f32_from_bits((*stored)[i] ? (uint32_t)(*stored)[i] << 23 : 0x400000U);
    return OW_OK;
}

// `wanted` is in bytes from the tensor's start, and within it.
static ow_status read_rows(reader *own, const ow_packed *tensor, span wanted, uint8_t *to, ow_error *error) {
    const size_t row_bytes = ow_row_bytes(ow_packed_dtype(tensor), tensor->cols);
    const int64_t last = (int64_t)((wanted.end - 1) / row_bytes);
    const uint64_t code_limit = codes_of(tensor, last).end, scale_limit = scales_of(tensor, last).end;
    for (int64_t number = (int64_t)(wanted.first / row_bytes); number <= last; number++) {
        const int64_t before = number * tensor->cols;
        ow_packed_row row = {.odd = before % 2 != 0,
                             .scales = own->wide_scales,
                             .lead = tensor->block_rows == 0 ? before % tensor->block : 0};
        OW_TRY(fetch(&own->codes, tensor->codes, codes_of(tensor, number), code_limit, &row.codes, error));
        OW_TRY(read_scales(own, tensor, scales_of(tensor, number), scale_limit, &row.stored, error));
        const uint64_t start = (uint64_t)number * row_bytes, first = OW_MAX(start, wanted.first);
        const size_t bytes = (size_t)(OW_MIN(start + row_bytes, wanted.end) - first);
        ow_assemble_row(tensor, &row, bytes == row_bytes ? to : own->row);
        if (bytes < row_bytes)
            memcpy(to, own->row + (first - start), bytes);
        to += bytes;
    }
    return OW_OK;
}

static reader *borrow_reader(ow_packed_view *view) {
    reader *found = NULL;
    for (ow_monitor_enter(view->lending); !found;) {
        for (size_t i = 0; !found && i < OW_PACKED_READERS; i++)
            found = view->readers[i].busy ? NULL : &view->readers[i];
        if (!found)
            ow_monitor_wait(view->lending);
    }
    found->busy = true;
    ow_monitor_leave(view->lending);
    return found;
}

static void return_reader(ow_packed_view *view, reader *own) {
    ow_monitor_enter(view->lending);
    own->busy = false;
    ow_monitor_wake_all(view->lending);
    ow_monitor_leave(view->lending);
}

typedef struct {
    ow_packed_view *view;
    const ow_packed *tensor;
    span wanted;
    uint8_t *to;
    uint64_t share; // the bytes of one task: whole rows, whose codes fit a window
} request;

static ow_status read_share(void *context, int64_t index, int worker, ow_error *error) {
    (void)worker;
    const request *r = context;
    const uint64_t start = (r->wanted.first / r->share + (uint64_t)index) * r->share;
    const span own = {OW_MAX(start, r->wanted.first), OW_MIN(start + r->share, r->wanted.end)};
    reader *borrowed = borrow_reader(r->view);
    const ow_status status = read_rows(borrowed, r->tensor, own, r->to + (own.first - r->wanted.first), error);
    return_reader(r->view, borrowed);
    return status;
}

// Short reads, as of single rows, need no pool, so several threads can make them at once.
static ow_status read_in_shares(ow_packed_view *view, const ow_packed *tensor, span wanted, uint8_t *to,
                                ow_error *error) {
    const uint64_t rows = (view->readers->codes.capacity - OW_PAGE) / codes_of(tensor, 0).end;
    request r = {view, tensor, wanted, to, rows * ow_row_bytes(ow_packed_dtype(tensor), tensor->cols)};
    const int64_t shares = (int64_t)((wanted.end - 1) / r.share - wanted.first / r.share) + 1;
    if (shares == 1)
        return read_share(&r, 0, 0, error);
    ow_monitor_enter(view->sharing);
    const ow_status status = ow_pool_try(view->pool, shares, read_share, &r, error);
    ow_monitor_leave(view->sharing);
    return status;
}

static ow_status read_integers(ow_packed_view *view, const ow_packed *tensor, span wanted, uint8_t *to,
                               ow_error *error) {
    ow_monitor_enter(view->sharing);
    const ow_status status =
        ow_read_integers(view->integers, tensor, wanted.first, to, (size_t)(wanted.end - wanted.first), error);
    ow_monitor_leave(view->sharing);
    return status;
}

static uint64_t bytes_of(const ow_packed *tensor) {
    return (uint64_t)(tensor->matrices * tensor->rows) * ow_row_bytes(ow_packed_dtype(tensor), tensor->cols);
}

static const ow_packed *tensor_at(const ow_packed_view *view, uint64_t offset) {
    size_t low = 0;
    for (size_t high = view->count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        if (view->tensors[middle].start <= offset)
            low = middle;
        else
            high = middle;
    }
    return &view->tensors[low];
}

// What lies between two tensors reads as zeros.
static ow_status read_view(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    ow_packed_view *view = context;
    if (offset > view->size || bytes > view->size - offset)
        return ow_fail(error, "cannot read past the last tensor of %s", ow_file_path(view->file));
    ow_status status = OW_OK;
    for (uint64_t at = offset, end = offset + bytes; status == OW_OK && at < end;) {
        const ow_packed *tensor = tensor_at(view, at);
        const uint64_t tensor_end = tensor->start + bytes_of(tensor);
        const uint64_t stop = OW_MIN(end, at < tensor_end ? tensor_end : ow_round_up(tensor_end, OW_PAGE));
        uint8_t *to = (uint8_t *)data + (at - offset);
        const span wanted = {at - tensor->start, stop - tensor->start};
        if (at < tensor_end)
            status = (tensor->packing == OW_PACKED_INTEGERS ? read_integers : read_in_shares)(view, tensor, wanted, to,
                                                                                              error);
        else
            memset(to, 0, stop - at);
        at = stop;
    }
    return status;
}

static void free_view(void *context) {
    ow_packed_view *view = context;
    ow_monitor_free(view->lending);
    ow_monitor_free(view->sharing);
    ow_pool_free(view->pool);
    ow_pages_free(view->memory, view->memory_bytes);
    ow_integer_reader_free(view->integers);
    ow_free(view->tensors);
}

ow_status ow_packed_view_new(ow_weights *weights, const char *path, ow_packed_view **view, ow_error *error) {
    *view = ow_arena_alloc(&weights->strings, 1, sizeof **view);
    if (!*view)
        return ow_out_of_memory(error);
    (*view)->weights = weights;
    OW_TRY(ow_weights_add_view(weights, path, (ow_view){read_view, *view}, &(*view)->file, error));
    weights->views[weights->view_count - 1].release = free_view;
    return OW_OK;
}

ow_status ow_packed_view_add(ow_packed_view *view, ow_packed tensor, ow_stored_tensor logical, ow_error *error) {
    if (!OW_GROW(view->tensors, view->capacity, view->count + 1))
        return ow_out_of_memory(error);
    const ow_dtype dtype = ow_packed_dtype(&tensor);
    logical.file = view->file;
    logical.offset = tensor.start = view->size;
    view->size += ow_round_up(bytes_of(&tensor), OW_PAGE);
    view->tensors[view->count++] = tensor;
    view->has_integers |= tensor.packing == OW_PACKED_INTEGERS;
    if (tensor.packing != OW_PACKED_INTEGERS)
        view->most_codes = OW_MAX(view->most_codes, (size_t)tensor.cols);
    view->most_scales = OW_MAX(view->most_scales, (size_t)(tensor.cols / tensor.block) + 2);
    view->most_row_bytes = OW_MAX(view->most_row_bytes, ow_row_bytes(dtype, tensor.cols));
    return ow_weights_add_tensor(view->weights, logical, dtype, error);
}

ow_status ow_packed_view_finish(ow_packed_view *view, ow_error *error) {
    const size_t wide_bytes = ow_round_up(view->most_scales * sizeof(float), OW_PAGE);
    const size_t code_bytes = OW_MAX(code_window_bytes, ow_round_up(view->most_codes, OW_PAGE) + OW_PAGE);
    const size_t scale_bytes = OW_MAX(scale_window_bytes, wide_bytes + OW_PAGE);
    const size_t reader_bytes =
        code_bytes + scale_bytes + factor_window_bytes + wide_bytes + ow_round_up(view->most_row_bytes, OW_PAGE);
    OW_TRY(ow_reader_pool_new(OW_PACKED_READERS, &view->pool, error));
    view->weights = NULL;
    view->lending = ow_monitor_new();
    view->sharing = ow_monitor_new();
    view->memory_bytes = OW_PACKED_READERS * reader_bytes;
    view->memory = ow_pages_alloc(view->memory_bytes);
    view->integers = view->has_integers ? ow_integer_reader_new(view->pool) : NULL;
    if (!view->lending || !view->sharing || !view->memory || (view->has_integers && !view->integers))
        return ow_out_of_memory(error);
    if (view->most_codes > 0) // else all are integers, and these pages are never touched
        memset(view->memory, 0, view->memory_bytes);
    for (size_t i = 0; i < OW_PACKED_READERS; i++) {
        reader *own = &view->readers[i];
        own->codes = (window){view->memory + i * reader_bytes, code_bytes};
        own->scales = (window){own->codes.pages + code_bytes, scale_bytes};
        own->factors = (window){own->scales.pages + scale_bytes, factor_window_bytes};
        own->wide_scales = (float *)(own->factors.pages + factor_window_bytes);
        own->row = (uint8_t *)own->wide_scales + wide_bytes;
    }
    return OW_OK;
}
