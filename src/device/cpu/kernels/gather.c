// The operations that move rows to where the pack says, or pick columns.
#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/rows.h"
#include "op/addressing.h"

static void embed_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *y = &op->operand[OW_EMBED_Y];
    for (int64_t row = first; row < end; row++) {
        int64_t source = op->attributes.embed.gathered ? row : ow_embedded_rows(op, op->pack)[row];
        float *values = ow_row(y, row);
        OW_ISA_NAME(ow_widen)(&op->operand[OW_EMBED_TABLE], source, 0, y->cols, values);
        if (op->attributes.scale != 1)
            floats_scale(values, values, op->attributes.scale, y->cols);
    }
}

static void embed(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *y = &op->operand[OW_EMBED_Y];
    OW_ISA_NAME(ow_each_rows)(cpu, op, y->rows, element_count(y), embed_rows, workspace);
}

// A task owns a range of the output's rows and looks through all of the input for them, which keeps each sum in order.
static void scatter(const ow_cpu *cpu, const ow_op *op, ow_rows_body *body) {
    const ow_tensor *output = &op->operand[OW_OUTPUT];
    int64_t work = element_count(&op->operand[OW_INPUT]) + (ow_op_adds(op, OW_OUTPUT) ? 0 : element_count(output));
    OW_ISA_NAME(ow_each_rows)(cpu, op, output->rows, work, body, NULL);
}

static void embed_back_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *table = &op->operand[OW_EMBED_BACK_DTABLE], *dy = &op->operand[OW_EMBED_BACK_DY];
    if (!ow_op_adds(op, OW_EMBED_BACK_DTABLE))
        zero_rows(table, first, end);
    for (int64_t source = 0; source < dy->rows; source++) {
        int64_t row = ow_embedded_rows(op, op->pack)[source] - op->first_row;
        if (row >= first && row < end)
            floats_add_scaled(ow_row(table, row), ow_row(dy, source), op->attributes.scale, dy->cols);
    }
}

static void embed_back(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    (void)workspace;
    scatter(cpu, op, embed_back_rows);
}

static void select_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    for (int64_t target = first; target < end; target++)
        memcpy(ow_row(y, target), ow_row(x, op->pack->targets[target].row), float_bytes(y->cols));
}

static void select_targets(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *y = &op->operand[OW_OUTPUT];
    OW_ISA_NAME(ow_each_rows)(cpu, op, y->rows, element_count(y), select_rows, workspace);
}

static void select_back_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *dx = &op->operand[OW_OUTPUT], *dy = &op->operand[OW_INPUT];
    const ow_target *targets = op->pack->targets;
    int64_t target = 0;
    while (target < dy->rows && targets[target].row < first)
        target++;
    for (int64_t row = first; row < end; row++) {
        if (!ow_op_adds(op, OW_OUTPUT))
            zero_rows(dx, row, row + 1);
        for (; target < dy->rows && targets[target].row == row; target++)
            floats_add(ow_row(dx, row), ow_row(dy, target), dy->cols);
    }
}

static void select_back(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    (void)workspace;
    scatter(cpu, op, select_back_rows);
}

static void cache_write_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *cache = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    for (int32_t i = 0; i < op->pack->segment_count; i++) {
        const ow_segment *segment = &op->pack->segments[i];
        int64_t end_row = segment->first_row + segment->rows, shift = segment->first_key + segment->keys - end_row;
        for (int64_t row = OW_MAX(first, segment->first_row); row < OW_MIN(end, end_row); row++)
            memcpy(ow_row(cache, row + shift), ow_row(x, row), float_bytes(x->cols));
    }
}

static void cache_write(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *x = &op->operand[OW_INPUT];
    OW_ISA_NAME(ow_each_rows)(cpu, op, x->rows, element_count(x), cache_write_rows, workspace);
}

// Inlined apart for groups of one column, which interleaved gates have.
OW_INLINE void columns_row(const ow_op *op, int64_t row, int64_t width) {
    const ow_tensor *output = &op->operand[OW_OUTPUT], *input = &op->operand[OW_INPUT];
    const int64_t first = op->attributes.columns.first, period = op->attributes.columns.period;
    float *y = ow_row(output, row);
    const float *x = ow_row(input, row);
    if (!op->attributes.columns.inverse) {
        for (int64_t picked = 0, spread = first; picked < output->cols; picked += width, spread += period)
            memcpy(y + picked, x + spread, float_bytes(width));
        return;
    }
    if (!ow_op_adds(op, OW_OUTPUT))
        zero_rows(output, row, row + 1);
    for (int64_t picked = 0, spread = first; picked < input->cols; picked += width, spread += period) {
        if (width == 1)
            y[spread] += x[picked];
        else
            floats_add(y + spread, x + picked, width);
    }
}

static void columns_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    for (int64_t row = first; row < end; row++) {
        if (op->attributes.columns.width == 1)
            columns_row(op, row, 1);
        else
            columns_row(op, row, op->attributes.columns.width);
    }
}

static void columns(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *y = &op->operand[OW_OUTPUT];
    OW_ISA_NAME(ow_each_rows)(cpu, op, y->rows, element_count(y), columns_rows, workspace);
}

const ow_cpu_kernel OW_KERNEL(columns) = {columns, NULL};
const ow_cpu_kernel OW_KERNEL(embed) = {embed, NULL};
const ow_cpu_kernel OW_KERNEL(embed_back) = {embed_back, NULL};
const ow_cpu_kernel OW_KERNEL(select) = {select_targets, NULL};
const ow_cpu_kernel OW_KERNEL(select_back) = {select_back, NULL};
const ow_cpu_kernel OW_KERNEL(cache_write) = {cache_write, NULL};
