// LyCORIS's LoKr, which changes a layer's matrix by the Kronecker product of two factors. That has full rank, so it
// cannot run beside the layer as a LoRA does. It is added to the matrix as that is read.
#pragma once

#include "model/adapter/adapter.h"

typedef struct {
    ow_source source;
    int64_t rows, cols;
} ow_stored_matrix;

// It is `left`, or where `right` has rows, the product of the two.
typedef struct {
    ow_stored_matrix left, right;
} ow_lokr_factor;

typedef struct ow_lokr {
    struct ow_lokr *next;
    ow_id weight;
    ow_lokr_factor factors[2];
    float scale;
    int64_t first_row;     // of the product, which may be for several layers that lie one above the other
    bool halves_swapped;   // the layer has those rows with the second half first
    ow_stored_matrix base; // the model's own matrix, once it is merged
} ow_lokr;

// `stored` are the tensors of w1 and then of w2: the whole factor, or else its two own factors. NULL where absent.
// The product must have that shape. *rank is what alpha is divided by, or 0 if both are whole and alpha does not count.
ow_status ow_lokr_read(const ow_stored_tensor *const stored[6], int64_t rows, int64_t cols, ow_lokr *lokr,
                       int64_t *rank, ow_error *error);
// Makes each of the adapter's LoKrs part of its weight, once that is bound. It may be called again.
ow_status ow_merge_lokrs(ow_adapter *adapter, ow_model *model, ow_error *error);
