// The short causal convolution, with the channels along the vectors.
#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/rows.h"
#include "op/addressing.h"

// The start of the workspace.
typedef struct {
    const ow_tensor *w;
    float *taps;       // [J,C]: W, transposed
    float *by_channel; // [C,J]: W on its way there; and later DW, as [J,C], on its way back
} filter;

static void transpose_channels(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)op;
    const filter *f = context;
    for (int64_t channel = first; channel < end; channel++) {
        float *widened = f->by_channel + channel * f->w->cols;
        OW_ISA_NAME(ow_widen)(f->w, channel, 0, f->w->cols, widened);
        for (int64_t j = 0; j < f->w->cols; j++)
            f->taps[j * f->w->rows + channel] = widened[j];
    }
}

static int64_t filter_floats(const ow_tensor *w) {
    return 2 * padded_floats(element_count(w));
}

static filter load_filter(const ow_cpu *cpu, const ow_tensor *w, float *workspace) {
    filter f = {w, workspace, workspace + filter_floats(w) / 2};
    OW_ISA_NAME(ow_each_rows)(cpu, NULL, w->rows, 8 * element_count(w), transpose_channels, &f);
    return f;
}

// to = a * b, or `to` gains that.
OW_INLINE void multiply(float *to, const float *a, const float *b, int64_t count, bool add) {
    EACH_VECTOR(count, {
        vec before = add ? vec_load_first(to + at, lanes) : (vec){0};
        vec_store_first(to + at, vec_fma(vec_load_first(a + at, lanes), vec_load_first(b + at, lanes), before), lanes);
    });
}

static void convolve_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    const filter *f = context;
    const int64_t channels = f->w->rows, last = f->w->cols - 1, step = op->attributes.convolve.gap + 1;
    for (int64_t row = first; row < end; row++) {
        const ow_segment *segment = ow_segment_of_row(op->pack, row);
        for (int64_t back = 0; back <= last; back++) {
            const float *x = ow_convolved_row(op, segment, row - segment->first_row - back * step);
            if (x)
                multiply(ow_row(&op->operand[OW_CONVOLVE_Y], row), f->taps + (last - back) * channels, x, channels,
                         back > 0);
        }
    }
}

// Oldest first, since a short segment's newer rows move up.
static void keep_histories(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *after = &op->operand[OW_CONVOLVE_AFTER];
    const int64_t reach = ow_convolution_reach(op);
    for (const ow_segment *segment = op->pack->segments + first; segment < op->pack->segments + end; segment++) {
        float *state = ow_state_after(after, segment, reach);
        for (int64_t j = 0; state && j < reach; j++) {
            const float *x = ow_convolved_row(op, segment, segment->rows - reach + j);
            if (x)
                memmove(ow_state_row(after, state, j), x, float_bytes(after->cols));
            else
                memset(ow_state_row(after, state, j), 0, float_bytes(after->cols));
        }
    }
}

static void convolve(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_CONVOLVE_X], *w = &op->operand[OW_CONVOLVE_W];
    const int64_t segments = op->pack->segment_count;
    filter f = load_filter(cpu, w, workspace);
    OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, x->rows * element_count(w), convolve_rows, &f);
    if (op->operand[OW_CONVOLVE_AFTER].cols)
        OW_ISA_NAME(ow_each_rows)(cpu, op, segments, segments * element_count(w), keep_histories, NULL);
}

static size_t convolve_workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cpu, (void)bounds;
    return float_bytes(filter_floats(&op->operand[OW_CONVOLVE_W]));
}

// For a segment's index-th row of X, which may lie in BEFORE. `dtaps` is [J,C], or NULL.
static void back_row(const ow_op *op, const filter *f, const ow_segment *segment, int64_t index, float *dtaps) {
    const int64_t channels = f->w->rows, last = f->w->cols - 1, step = op->attributes.convolve.gap + 1;
    const float *x = ow_convolved_row(op, segment, index), *d_after = ow_convolved_row_d_after(op, segment, index);
    float *dx = ow_convolved_row_gradient(op, segment, index);
    if (dx && !(index >= 0 && ow_op_adds(op, OW_CONVOLVE_BACK_DX)))
        memset(dx, 0, float_bytes(channels));
    if (dx && d_after)
        floats_add(dx, d_after, channels);
    for (int64_t back = 0, reader = index; back <= last && reader < segment->rows; back++, reader += step) {
        if (reader < 0)
            continue;
        const float *dy = ow_row(&op->operand[OW_CONVOLVE_BACK_DY], segment->first_row + reader);
        const int64_t tap = (last - back) * channels;
        if (dx)
            multiply(dx, f->taps + tap, dy, channels, true);
        if (dtaps && x)
            multiply(dtaps + tap, x, dy, channels, true);
    }
}

static void back_rows(const ow_op *op, void *context, int64_t first, int64_t end, float *dtaps) {
    const filter *f = context;
    for (int64_t row = first; row < end; row++) {
        const ow_segment *segment = ow_segment_of_row(op->pack, row);
        const int64_t own = row - segment->first_row;
        for (int64_t index = own > 0 ? own : -ow_convolution_reach(op); index <= own; index++)
            back_row(op, f, segment, index, dtaps);
    }
}

static void back_rows_without_dw(const ow_op *op, void *context, int64_t first, int64_t end) {
    back_rows(op, context, first, end, NULL);
}

// The operation with one row, `dtaps`, in the place of DW, which is what ow_sum_rows makes.
static ow_op summing_into(const ow_op *op, void *dtaps) {
    ow_op flat = *op;
    flat.operand[OW_CONVOLVE_BACK_DW] =
        (ow_tensor){dtaps, 0, 1, (int32_t)element_count(&op->operand[OW_CONVOLVE_BACK_DW])};
    flat.add &= ~(1U << OW_CONVOLVE_BACK_DW);
    return flat;
}

static void convolve_back(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *dy = &op->operand[OW_CONVOLVE_BACK_DY], *dw = &op->operand[OW_CONVOLVE_BACK_DW];
    filter f = load_filter(cpu, &op->operand[OW_CONVOLVE_BACK_W], workspace);
    if (!dw->cols) {
        OW_ISA_NAME(ow_each_rows)(cpu, op, dy->rows, dy->rows * element_count(f.w), back_rows_without_dw, &f);
        return;
    }
    float *dtaps = f.by_channel, *rest = f.taps + filter_floats(f.w);
    const ow_op flat = summing_into(op, dtaps);
    OW_ISA_NAME(ow_sum_rows)(cpu, &flat, OW_CONVOLVE_BACK_DW, OW_CONVOLVE_BACK_DY, back_rows, &f, rest);
    for (int64_t channel = 0; channel < dw->rows; channel++) {
        float *sums = ow_row(dw, channel);
        for (int64_t j = 0; j < dw->cols; j++)
            sums[j] = (ow_op_adds(op, OW_CONVOLVE_BACK_DW) ? sums[j] : 0) + dtaps[j * dw->rows + channel];
    }
}

static size_t convolve_back_workspace_bytes(const ow_cpu *cpu, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cpu, (void)bounds;
    const ow_op flat = summing_into(op, NULL);
    return float_bytes(filter_floats(&op->operand[OW_CONVOLVE_BACK_W])) +
           OW_ISA_NAME(ow_sum_rows_workspace_bytes)(&flat, OW_CONVOLVE_BACK_DW, OW_CONVOLVE_BACK_DY);
}

const ow_cpu_kernel OW_KERNEL(convolve) = {convolve, convolve_workspace_bytes};
const ow_cpu_kernel OW_KERNEL(convolve_back) = {convolve_back, convolve_back_workspace_bytes};
