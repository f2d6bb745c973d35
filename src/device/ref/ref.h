// The reference executor: each operation of op/op.h as the plainest loops that compute it. Values are read as doubles,
// sums are kept in doubles, and a result is rounded to f32 when it is written. Other executors are tested against it.
#pragma once

#include "op/op.h"

// What is left of the workspace. An operation takes its arrays from the front, and ref.c says how many it may take.
typedef struct {
    double *next;
} ow_ref_scratch;

static inline double *ow_ref_zeros(ow_ref_scratch *scratch, int64_t count) {
    double *values = scratch->next;
    for (int64_t i = 0; i < count; i++)
        values[i] = 0;
    if (count > 0) // an operation that needs no workspace may be given none
        scratch->next += count;
    return values;
}

static inline bool ow_ref_present(const ow_tensor *tensor) {
    return tensor->cols > 0;
}

// An element of a tensor in f32 or bf16.
static inline double ow_ref_get(const ow_tensor *tensor, int64_t row, int64_t col) {
    return tensor->dtype == OW_BF16 ? ow_bf16_to_f32(((const uint16_t *)ow_row(tensor, row))[col])
                                    : ((const float *)ow_row(tensor, row))[col];
}

static inline void ow_ref_set(const ow_tensor *tensor, int64_t row, int64_t col, double value) {
    if (tensor->dtype == OW_BF16)
        ((uint16_t *)ow_row(tensor, row))[col] = ow_f32_to_bf16((float)value);
    else
        ((float *)ow_row(tensor, row))[col] = (float)value;
}

static inline void ow_ref_put(const ow_tensor *tensor, int64_t row, int64_t col, double value, bool add) {
    ow_ref_set(tensor, row, col, add ? ow_ref_get(tensor, row, col) + value : value);
}

// An element of a tensor of any dtype.
static inline double ow_ref_get_stored(const ow_tensor *tensor, int64_t row, int64_t col) {
    float value;
    ow_row_to_f32(tensor->dtype, ow_row(tensor, row), tensor->cols, col, 1, &value);
    return value;
}

// Whether a run on `slice` is the last of its operation.
static inline bool ow_ref_is_last(const ow_op *op, const ow_tensor *slice) {
    return op->first_row + slice->rows >= op->total_rows;
}

// Whether this run adds to an output to which every slice contributes.
static inline bool ow_ref_adds_to_whole(const ow_op *op, int operand) {
    return op->first_row > 0 || ow_op_adds(op, operand);
}

typedef void ow_ref_operation(const ow_op *op, ow_ref_scratch *scratch);

ow_ref_operation ow_ref_embed, ow_ref_embed_back, ow_ref_cache_write;                            // gather.c
ow_ref_operation ow_ref_select, ow_ref_select_back, ow_ref_columns, ow_ref_repeat;               // gather.c
ow_ref_operation ow_ref_join, ow_ref_split, ow_ref_modulate;                                     // streams.c
ow_ref_operation ow_ref_rmsnorm, ow_ref_rmsnorm_back, ow_ref_rope_table, ow_ref_rope;            // rows.c
ow_ref_operation ow_ref_glu, ow_ref_glu_back, ow_ref_dropout, ow_ref_scale_rows, ow_ref_row_dot; // rows.c
ow_ref_operation ow_ref_linear, ow_ref_linear_back, ow_ref_weight_grad, ow_ref_bias_grad;        // linear.c
ow_ref_operation ow_ref_attention, ow_ref_attention_back, ow_ref_sink, ow_ref_sink_grad;         // attention.c
ow_ref_operation ow_ref_index;                                                                   // attention.c
ow_ref_operation ow_ref_convolve, ow_ref_convolve_back;                                          // convolve.c
ow_ref_operation ow_ref_delta, ow_ref_delta_back;                                                // delta.c
ow_ref_operation ow_ref_route, ow_ref_route_back, ow_ref_dispatch, ow_ref_combine;               // experts.c
ow_ref_operation ow_ref_head, ow_ref_head_grad;                                                  // head.c
ow_ref_operation ow_ref_sum_squares, ow_ref_step;                                                // optimizer.c
ow_ref_operation ow_ref_sample;                                                                  // sample.c

void ow_ref_clear_unless_added(const ow_op *op, int output);
// A row of a tensor of any dtype; nothing for an absent tensor.
void ow_ref_widen_row(const ow_tensor *tensor, int64_t row, double *values);
// The sum of tensor[row, i] * values[i] over a tensor's columns; 0 for an absent tensor.
double ow_ref_dot(const ow_tensor *tensor, int64_t row, const double *values);
