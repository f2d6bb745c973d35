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
    const ow_tensor *history = &op->operand[OW_CONVOLVE_HISTORY];                       // [records*(J-1),C]
    const int32_t reach = w->cols - 1;
    for (int32_t s = 0; s < op->pack->segment_count; s++) {
        const ow_segment *segment = &op->pack->segments[s];
        for (int32_t c = 0; c < y->cols; c++) {
            for (int32_t i = 0; i < segment->rows; i++) {
                double sum = 0;
                for (int32_t j = 0; j <= reach; j++)
                    sum += ow_ref_get_stored(w, c, j) * convolved(op, segment, i - reach + j, c);
                ow_ref_set(y, segment->first_row + i, c, sum);
            }
            for (int32_t j = 0; ow_ref_present(history) && j < reach; j++)
                ow_ref_set(history, segment->record * reach + j, c,
                           convolved(op, segment, segment->rows - reach + j, c));
        }
    }
}

void ow_ref_convolve_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *dx = &op->operand[OW_CONVOLVE_BACK_DX], *dy = &op->operand[OW_CONVOLVE_BACK_DY]; // [T,C]
    const ow_tensor *dw = &op->operand[OW_CONVOLVE_BACK_DW], *w = &op->operand[OW_CONVOLVE_BACK_W];   // [C,J]
    const int32_t reach = w->cols - 1;
    for (int32_t c = 0; c < w->rows; c++) {
        ow_ref_scratch reused = *scratch;
        double *dw_sums = ow_ref_zeros(&reused, w->cols);
        for (int32_t t = 0; t < dy->rows; t++) {
            const ow_segment *segment = ow_segment_of_row(op->pack, t);
            double sum = 0;
            for (int32_t j = 0; j <= reach; j++) {
                const int32_t reader = t + reach - j;
                if (reader >= segment->first_row + segment->rows)
                    continue;
                sum += ow_ref_get(dy, reader, c) * ow_ref_get_stored(w, c, j);
                dw_sums[j] += ow_ref_get(dy, reader, c) * ow_ref_get(&op->operand[OW_CONVOLVE_BACK_X], t, c);
            }
            if (ow_ref_present(dx))
                ow_ref_put(dx, t, c, sum, ow_op_adds(op, OW_CONVOLVE_BACK_DX));
        }
        for (int32_t j = 0; j < dw->cols; j++)
            ow_ref_put(dw, c, j, dw_sums[j], ow_op_adds(op, OW_CONVOLVE_BACK_DW));
    }
}
