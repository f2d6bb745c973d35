#include "model/turned_experts.h"

#include "base/numbers.h"
#include "base/text.h"
#include "os/pages.h"
#include "os/thread.h"

enum { WINDOW_BYTES = 1 << 20 };

// One tensor. Its view has `rows` rows in each matrix, and its file `cols`.
typedef struct {
    ow_file *file;
    uint64_t offset, rows, cols, element_bytes, bytes;
    struct window *window;
} turned;

// All the views read through one.
typedef struct window {
    ow_monitor *monitor;
    char *pages; // WINDOW_BYTES, and one more page
} window;

// `stored` holds so many of the file's rows, from `first_col` on. `to` gets the bytes of their matrix's transpose from
// `first` up to `end`.
static void scatter(const turned *t, const char *stored, uint64_t first_col, uint64_t count, uint64_t first,
                    uint64_t end, char *to) {
    const uint64_t size = t->element_bytes, row_bytes = t->cols * size, stride = t->rows * size;
    for (uint64_t row = first / row_bytes; row * row_bytes < end; row++) {
        const uint64_t start = row * row_bytes + first_col * size;
        const char *from = stored + row * size;
        if (size == 2 && start >= first && start + 2 * count <= end) {
            for (uint64_t i = 0; i < count; i++)
                memcpy(to + (start - first) + 2 * i, from + i * stride, 2);
            continue;
        }
        for (uint64_t at = OW_MAX(start, first); at < OW_MIN(start + count * size, end); at++)
            to[at - first] = from[(at - start) / size * stride + (at - start) % size];
    }
}

static ow_status read_matrix(const turned *t, uint64_t offset, uint64_t first, uint64_t end, char *to,
                             ow_error *error) {
    const uint64_t stride = t->rows * t->element_bytes;
    for (uint64_t col = 0, count; col < t->cols; col += count) {
        count = OW_MIN(t->cols - col, WINDOW_BYTES / stride);
        const uint64_t at = offset + col * stride, lead = at % OW_PAGE;
        OW_TRY(ow_file_read_pages(t->file, at - lead, t->window->pages, (size_t)(lead + count * stride), error));
        scatter(t, t->window->pages + lead, col, count, first, end, to);
    }
    return OW_OK;
}

// What follows the tensor, up to a whole page, reads as zeros.
static ow_status read_view(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    const turned *t = context;
    const uint64_t matrix_bytes = t->rows * t->cols * t->element_bytes, end = OW_MIN(offset + bytes, t->bytes);
    if (offset + bytes > ow_round_up(t->bytes, OW_PAGE))
        return ow_fail(error, "cannot read past a tensor of %s", ow_file_path(t->file));
    memset(data, 0, bytes);
    ow_status status = OW_OK;
    ow_monitor_enter(t->window->monitor);
    for (uint64_t at = offset, next; status == OW_OK && at < end; at = next) {
        const uint64_t start = at / matrix_bytes * matrix_bytes;
        next = OW_MIN(start + matrix_bytes, end);
        status = read_matrix(t, t->offset + start, at - start, next - start, (char *)data + (at - offset), error);
    }
    ow_monitor_leave(t->window->monitor);
    return status;
}

static void free_window(void *context) {
    window *w = ((turned *)context)->window;
    if (w->monitor)
        ow_monitor_free(w->monitor);
    ow_pages_free(w->pages, WINDOW_BYTES + OW_PAGE);
}

// The first view owns the window, which is touched so that a measurement of the process includes it.
static ow_status open_window(ow_weights *weights, window *w, ow_error *error) {
    weights->views[weights->view_count - 1].release = free_window;
    w->monitor = ow_monitor_new();
    w->pages = ow_pages_alloc(WINDOW_BYTES + OW_PAGE);
    if (!w->monitor || !w->pages)
        return ow_out_of_memory(error);
    memset(w->pages, 0, WINDOW_BYTES + OW_PAGE);
    return OW_OK;
}

// As in transformers, a square matrix is taken to lie the usual way.
static bool is_turned(const ow_stored_tensor *tensor, int64_t hidden) {
    const int wide = ow_ends_with(tensor->name, ".experts.gate_up_proj") ? 1
                     : ow_ends_with(tensor->name, ".experts.down_proj")  ? 2
                                                                         : 0;
    return wide && !tensor->described && tensor->dimensions == 3 && tensor->bytes > 0 &&
           tensor->shape[wide] == hidden && tensor->shape[3 - wide] != hidden &&
           tensor->shape[2] <= WINDOW_BYTES / (int64_t)sizeof(float);
}

ow_status ow_present_turned_experts(ow_weights *weights, int64_t hidden, const char *folder, ow_error *error) {
    window *w = ow_arena_alloc(&weights->strings, 1, sizeof *w);
    for (size_t i = 0, count = weights->tensor_count; i < count; i++) {
        const ow_stored_tensor stored = weights->tensors[i];
        if (!is_turned(&stored, hidden))
            continue;
        ow_dtype dtype;
        OW_TRY(ow_stored_dtype(&stored, &dtype, error));
        turned *t = ow_arena_alloc(&weights->strings, 1, sizeof *t);
        if (!w || !t)
            return ow_out_of_memory(error);
        *t = (turned){stored.file,
                      stored.offset,
                      (uint64_t)stored.shape[2],
                      (uint64_t)stored.shape[1],
                      ow_row_bytes(dtype, 1),
                      stored.bytes,
                      w};
        ow_stored_tensor logical = {stored.name, NULL, 3, {stored.shape[0], stored.shape[2], stored.shape[1]}};
        OW_TRY(ow_weights_add_view(weights, folder, (ow_view){read_view, t}, &logical.file, error));
        if (!w->pages)
            OW_TRY(open_window(weights, w, error));
        ow_weights_hide(weights, &weights->tensors[i]);
        OW_TRY(ow_weights_add_tensor(weights, logical, dtype, error));
    }
    return ow_weights_settle(weights, error);
}
