// The batches of rows in which an export is written, and the memory that they take.
#pragma once

#include "device/executor.h"
#include "train/export/exporter.h"

enum { OW_BATCH_MOST_ROWS = 8192 };

// With d for the adapter's change: the sums of d * d, of d * (the change that is stored), and of the rounding squared.
typedef struct {
    double change, kept, error;
} ow_rounding;

typedef struct {
    int64_t target; // among the piece's rows
    int32_t row;    // within the batch
    bool overflows;
    ow_rounding sums;
} ow_batch_row;

// In floats.
typedef struct {
    size_t batch, row, factors, workspace;
} ow_batch_sizes;

// The largest batch that leaves `margin` bytes of the cap.
ow_status ow_batch_plan(const ow_exporter *out, const ow_executor *executor, uint64_t margin, ow_batch_sizes *room);
size_t ow_batch_bytes(const ow_batch_sizes *room, int threads);
// How many of the piece's rows go into a batch of so many values.
int64_t ow_batch_rows(const ow_piece *piece, size_t values);
// The adapter's change: change[rows, cols] = scale * left[rows, rank] right[cols, rank]^T.
ow_op ow_batch_product(const ow_exporter *out, const ow_piece *piece, int64_t rows, float *change, const float *left,
                       const float *right);
