// The short causal convolution, one channel at a time.
#include "device/ref/ref.h"
#include "op/addressing.h"

static double convolved(const ow_op *op, const ow_segment *segment, int32_t index, int32_t c) {
    const float *row = ow_convolved_row(op, segment, index);
    return row ? row[c] : 0;
}

void ow_ref_convolve(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_CONVOLVE_Y], *w = &op->operand[OW_CONVOLVE_W]; // [T,C] and [C,J]
    const ow_tensor *after = &op->operand[OW_CONVOLVE_AFTER];
    const int32_t reach = ow_convolution_reach(op), step = op->attributes.convolve.gap + 1;
    for (int32_t s = 0; s < op->pack->segment_count; s++) {
        const ow_segment *segment = &op->pack->segments[s];
        for (int32_t c = 0; c < y->cols; c++) {
            for (int32_t i = 0; i < segment->rows; i++) {
                double sum = 0;
                for (int32_t j = 0; j < w->cols; j++)
                    sum += ow_ref_get_stored(w, c, j) * convolved(op, segment, i - reach + j * step, c);
                ow_ref_set(y, segment->first_row + i, c, sum);
            }
            float *state = ow_state_after(after, segment, reach);
            for (int32_t j = 0; state && j < reach; j++)
                ow_state_row(after, state, j)[c] = (float)convolved(op, segment, segment->rows - reach + j, c);
        }
    }
}

// Of one channel of one segment.
static void segment_back(const ow_op *op, const ow_segment *segment, int32_t c, double *dw_sums) {
    const ow_tensor *dy = &op->operand[OW_CONVOLVE_BACK_DY], *w = &op->operand[OW_CONVOLVE_BACK_W]; // [T,C] and [C,J]
    const int32_t reach = ow_convolution_reach(op), step = op->attributes.convolve.gap + 1;
    for (int32_t i = -reach; i < segment->rows; i++) {
        const float *d_after = ow_convolved_row_d_after(op, segment, i);
        double sum = d_after ? d_after[c] : 0;
        for (int32_t j = 0; j < w->cols; j++) {
            const int32_t reader = i + reach - j * step;
            if (reader < 0 || reader >= segment->rows)
                continue;
            sum += ow_ref_get(dy, segment->first_row + reader, c) * ow_ref_get_stored(w, c, j);
            dw_sums[j] += ow_ref_get(dy, segment->first_row + reader, c) * convolved(op, segment, i, c);
        }
        float *gradient = ow_convolved_row_gradient(op, segment, i);
        if (gradient)
            gradient[c] = (float)(sum + (i >= 0 && ow_op_adds(op, OW_CONVOLVE_BACK_DX) ? gradient[c] : 0));
    }
}

void ow_ref_convolve_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *dw = &op->operand[OW_CONVOLVE_BACK_DW], *w = &op->operand[OW_CONVOLVE_BACK_W]; // [C,J]
    for (int32_t c = 0; c < w->rows; c++) {
        ow_ref_scratch reused = *scratch;
        double *dw_sums = ow_ref_zeros(&reused, w->cols);
        for (int32_t s = 0; s < op->pack->segment_count; s++)
            segment_back(op, &op->pack->segments[s], c, dw_sums);
        for (int32_t j = 0; j < dw->cols; j++)
            ow_ref_put(dw, c, j, dw_sums[j], ow_op_adds(op, OW_CONVOLVE_BACK_DW));
    }
}
