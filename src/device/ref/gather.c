// Operations that move rows or columns: embeddings, the choice of target rows, and the decoding cache.
#include "device/ref/ref.h"
#include "op/addressing.h"

static void copy_row(const ow_tensor *to, int64_t to_row, const ow_tensor *from, int64_t from_row) {
    for (int32_t col = 0; col < from->cols; col++)
        ow_ref_set(to, to_row, col, ow_ref_get(from, from_row, col));
}

void ow_ref_embed(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_EMBED_Y];         // [T,H]
    const ow_tensor *table = &op->operand[OW_EMBED_TABLE]; // [V,H], or [T,H] if gathered
    for (int32_t t = 0; t < y->rows; t++) {
        int32_t source = op->attributes.embed.gathered ? t : ow_embedded_rows(op, op->pack)[t];
        for (int32_t h = 0; h < y->cols; h++)
            ow_ref_set(y, t, h, op->attributes.scale * ow_ref_get_stored(table, source, h));
    }
}

// Writes row `row` of an output from `sums`, and leaves those zero for the next row.
static void flush_sums(const ow_op *op, int32_t row, double *sums) {
    const ow_tensor *output = &op->operand[0];
    for (int32_t col = 0; col < output->cols; col++) {
        ow_ref_put(output, row, col, sums[col], ow_op_adds(op, 0));
        sums[col] = 0;
    }
}

void ow_ref_embed_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *dtable = &op->operand[OW_EMBED_BACK_DTABLE]; // a slice of [V,H]
    const ow_tensor *dy = &op->operand[OW_EMBED_BACK_DY];         // [T,H]
    double *sums = ow_ref_zeros(scratch, dtable->cols);
    for (int32_t v = 0; v < dtable->rows; v++) {
        for (int32_t t = 0; t < dy->rows; t++) {
            if (ow_embedded_rows(op, op->pack)[t] != op->first_row + v)
                continue;
            for (int32_t h = 0; h < dy->cols; h++)
                sums[h] += op->attributes.scale * ow_ref_get(dy, t, h);
        }
        flush_sums(op, v, sums);
    }
}

void ow_ref_select(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_OUTPUT]; // [P,C]
    const ow_tensor *x = &op->operand[OW_INPUT];  // [T,C]
    for (int32_t p = 0; p < y->rows; p++)
        copy_row(y, p, x, op->pack->targets[p].row);
}

void ow_ref_select_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *dx = &op->operand[OW_OUTPUT]; // [T,C]
    const ow_tensor *dy = &op->operand[OW_INPUT];  // [P,C]
    double *sums = ow_ref_zeros(scratch, dx->cols);
    for (int32_t t = 0; t < dx->rows; t++) {
        for (int32_t p = 0; p < dy->rows; p++) {
            if (op->pack->targets[p].row != t)
                continue;
            for (int32_t c = 0; c < dy->cols; c++)
                sums[c] += ow_ref_get(dy, p, c);
        }
        flush_sums(op, t, sums);
    }
}

void ow_ref_cache_write(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *cache = &op->operand[OW_OUTPUT]; // [keys,C]
    const ow_tensor *x = &op->operand[OW_INPUT];      // [T,C]
    for (int32_t s = 0; s < op->pack->segment_count; s++) {
        const ow_segment *segment = &op->pack->segments[s];
        int32_t first_new_key = segment->first_key + segment->keys - segment->rows;
        for (int32_t i = 0; i < segment->rows; i++)
            copy_row(cache, first_new_key + i, x, segment->first_row + i);
    }
}

void ow_ref_columns(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    const bool inverse = op->attributes.columns.inverse;
    const int32_t width = op->attributes.columns.width, picked_cols = inverse ? x->cols : y->cols;
    ow_ref_clear_unless_added(op, OW_OUTPUT);
    for (int32_t row = 0; row < y->rows; row++) {
        for (int32_t picked = 0; picked < picked_cols; picked++) {
            int32_t spread =
                op->attributes.columns.first + picked / width * op->attributes.columns.period + picked % width;
            ow_ref_put(y, row, inverse ? spread : picked, ow_ref_get(x, row, inverse ? picked : spread), inverse);
        }
    }
}

void ow_ref_repeat(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    const bool inverse = op->attributes.repeat.inverse;
    const int32_t width = op->attributes.repeat.width, times = inverse ? x->cols / y->cols : y->cols / x->cols;
    for (int32_t row = 0; row < y->rows; row++) {
        for (int32_t col = 0; col < y->cols; col++) {
            double sum = inverse ? 0 : ow_ref_get(x, row, col / (times * width) * width + col % width);
            for (int32_t n = 0; inverse && n < times; n++)
                sum += ow_ref_get(x, row, (col / width * times + n) * width + col % width);
            ow_ref_put(y, row, col, sum, ow_op_adds(op, OW_OUTPUT));
        }
    }
}
