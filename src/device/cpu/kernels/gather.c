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
        view_copy(view_at(y, target, 0), view_at(x, op->pack->targets[target].row, 0), y->cols);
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
            view_add(view_at(dx, row, 0), view_at(dy, target, 0), dy->cols);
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
            view_copy(view_at(cache, row + shift, 0), view_at(x, row, 0), x->cols);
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
    const row_view y = view_at(output, row, 0), x = view_at(input, row, 0);
    const bool inverse = op->attributes.columns.inverse;
    if (inverse && !ow_op_adds(op, OW_OUTPUT))
        zero_rows(output, row, row + 1);
    for (int64_t picked = 0, spread = first; picked < (inverse ? input : output)->cols;
         picked += width, spread += period) {
        if (width == 1 && inverse)
            view_set(y, spread, view_get(y, spread) + view_get(x, picked));
        else if (width == 1)
            view_set(y, picked, view_get(x, spread));
        else if (inverse)
            view_add(view_from(y, spread), view_from(x, picked), width);
        else
            view_copy(view_from(y, picked), view_from(x, spread), width);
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

static void repeat_run(row_view y, row_view x, int64_t width, int64_t times) {
    if (width == 1) {
        const vec value = vec_splat(view_get(x, 0));
        EACH_VECTOR(times, view_store(y, at, value, lanes));
        return;
    }
    for (int64_t n = 0; n < times; n++)
        view_copy(view_from(y, n * width), x, width);
}

static void sum_runs(row_view y, row_view x, int64_t width, int64_t times, bool adds) {
    if (width == 1) {
        vec sum = {0};
        EACH_VECTOR(times, sum += view_load(x, at, lanes));
        view_set(y, 0, vec_sum_lanes(sum) + (adds ? view_get(y, 0) : 0));
        return;
    }
    EACH_VECTOR(width, {
        vec sum = adds ? view_load(y, at, lanes) : (vec){0};
        for (int64_t n = 0; n < times; n++)
            sum += view_load(x, n * width + at, lanes);
        view_store(y, at, sum, lanes);
    });
}

static void repeat_rows(const ow_op *op, void *context, int64_t first, int64_t end) {
    (void)context;
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    const int64_t width = op->attributes.repeat.width, narrow = OW_MIN(x->cols, y->cols);
    const int64_t times = OW_MAX(x->cols, y->cols) / narrow;
    for (int64_t row = first; row < end; row++) {
        for (int64_t col = 0; col < narrow; col += width) {
            if (op->attributes.repeat.inverse)
                sum_runs(view_at(y, row, col), view_at(x, row, col * times), width, times, ow_op_adds(op, OW_OUTPUT));
            else
                repeat_run(view_at(y, row, col * times), view_at(x, row, col), width, times);
        }
    }
}

static void repeat(const ow_cpu *cpu, const ow_op *op, void *workspace) {
    const ow_tensor *y = &op->operand[OW_OUTPUT], *x = &op->operand[OW_INPUT];
    OW_ISA_NAME(ow_each_rows)(cpu, op, y->rows, element_count(y) + element_count(x), repeat_rows, workspace);
}

const ow_cpu_kernel OW_KERNEL(repeat) = {repeat, NULL};
const ow_cpu_kernel OW_KERNEL(columns) = {columns, NULL};
const ow_cpu_kernel OW_KERNEL(embed) = {embed, NULL};
const ow_cpu_kernel OW_KERNEL(embed_back) = {embed_back, NULL};
const ow_cpu_kernel OW_KERNEL(select) = {select_targets, NULL};
const ow_cpu_kernel OW_KERNEL(select_back) = {select_back, NULL};
const ow_cpu_kernel OW_KERNEL(cache_write) = {cache_write, NULL};
