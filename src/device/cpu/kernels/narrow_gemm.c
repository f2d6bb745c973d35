// Products in bf16 and int8: both factors are rounded a group at a time, and multiplied in f32.
#include "base/numbers.h"
#include "device/cpu/kernels/gemm.h"

#include <math.h>

enum { GROUP = 64, COLS = 64 };

static void round_group(ow_precision precision, float *values, int count) {
    float largest = 0;
    for (int i = 0; i < count; i++)
        largest = OW_MAX(largest, fabsf(values[i]));
    for (int i = 0; i < count; i++) {
        if (precision == OW_PRECISION_BF16)
            values[i] = ow_bf16_to_f32(ow_f32_to_bf16(values[i]));
        else if (precision == OW_PRECISION_INT8 && largest > 0)
            values[i] = rintf(values[i] / largest * 127) * (largest / 127);
    }
}

static void read_line(const ow_tensor *tensor, bool along_row, int line, int first, int count, float *values) {
    if (along_row)
        ow_row_to_f32(tensor->dtype, ow_row(tensor, line), tensor->cols, first, count, values);
    for (int i = 0; !along_row && i < count; i++)
        ow_row_to_f32(tensor->dtype, ow_row(tensor, first + i), tensor->cols, line, 1, values + i);
}

static void add_term(const ow_gemm *gemm, const ow_gemm_term *term, ow_precision precision, int first_col, int cols) {
    int depth = term->a_transposed ? term->a.rows : term->a.cols;
    for (int first = 0; first < depth; first += GROUP) {
        int count = OW_MIN(GROUP, depth - first);
        float a[GROUP], b[COLS][GROUP];
        for (int j = 0; j < cols; j++) {
            read_line(&term->b, term->b_transposed, first_col + j, first, count, b[j]);
            round_group(precision, b[j], count);
        }
        for (int row = 0; row < gemm->c.rows; row++) {
            read_line(&term->a, !term->a_transposed, row, first, count, a);
            round_group(precision, a, count);
            float *c = (float *)ow_row(&gemm->c, row) + first_col;
            for (int j = 0; j < cols; j++) {
                float sum = 0;
                for (int i = 0; i < count; i++)
                    sum += a[i] * b[j][i];
                c[j] += sum * term->scale;
            }
        }
    }
}

static void multiply_columns(void *context, int64_t index, int worker) {
    (void)worker;
    const ow_gemm *gemm = context;
    int first_col = (int)index * COLS, cols = OW_MIN(COLS, gemm->c.cols - first_col);
    float bias[COLS] = {0};
    if (gemm->bias)
        ow_row_to_f32(gemm->bias_dtype, gemm->bias, gemm->c.cols, first_col, cols, bias);
    for (int row = 0; row < gemm->c.rows; row++) {
        float *c = (float *)ow_row(&gemm->c, row) + first_col;
        for (int j = 0; j < cols; j++)
            c[j] = (gemm->start.data ? ((float *)ow_row(&gemm->start, row))[first_col + j] : 0) + bias[j];
    }
    for (int i = 0; i < gemm->term_count; i++)
        add_term(gemm, &gemm->terms[i], i == 0 ? gemm->precision : OW_PRECISION_F32, first_col, cols);
}

void OW_ISA_NAME(ow_narrow_gemm_run)(const ow_cpu *cpu, const ow_gemm *gemm, void *workspace) {
    (void)workspace;
    ow_gemm copy = *gemm;
    ow_pool_run(cpu->pool, ow_ceil_div(gemm->c.cols, COLS), multiply_columns, &copy);
}

size_t OW_ISA_NAME(ow_narrow_gemm_workspace_bytes)(const ow_cpu *cpu, const ow_gemm *gemm) {
    (void)cpu;
    (void)gemm;
    return 0;
}
