// Tensors that a model's files hold as codes and scales apart, seen as rows of one of our dtypes.
//
// One view holds them all, each from a page boundary on. A read assembles the rows that it touches, so nothing is
// copied to the disk or held whole, and no value is rounded to a coarser code.
#pragma once

#include "format/safetensors.h"

typedef enum {
    OW_PACKED_NF4,   // two codes a byte, the first in the high half
    OW_PACKED_FP4,   // the same, with bitsandbytes' other levels
    OW_PACKED_FP8,   // an E4M3 number a byte
    OW_PACKED_MXFP4, // two E2M1 numbers a byte, the first in the low half; a byte of exponent for each 32
    OW_PACKED_NVFP4, // the same codes; an E4M3 scale for each 16
    OW_PACKED_INTEGERS,
} ow_packing;

// A value is its group's scale * (its code - its group's zero). Codes and zeros fill 32-bit words from the low bits up.
typedef enum {
    OW_COMPRESSED_TENSORS, // codes [rows, words], scales [rows, groups], zeros [words of rows, groups]
    OW_GPTQ,               // codes [words, rows], scales [groups, rows], zeros [groups, words of rows]
    OW_AWQ,                // as GPTQ, but codes [cols, words of rows]; a word holds its rows 0, 2, 4, 6, 1, 3, 5, 7
} ow_integer_layout;

typedef struct {
    ow_integer_layout layout;
    int bits;
    bool symmetric;      // every zero is half the codes' range
    bool zeros_less_one; // as GPTQ's first format stores them
    bool reordered;      // a group's columns lie anywhere: "act-order"
} ow_integer_format;

typedef enum {
    OW_SCALES_FLOAT,    // of `scale_dtype`
    OW_SCALES_EXPONENT, // a byte that stands for 2^(byte - 127)
    OW_SCALES_NESTED,   // a byte that indexes `nested.levels`
    OW_SCALES_E4M3,     // a byte, to be divided by `divisor`
} ow_scale_kind;

enum { OW_MAX_PACKED_COLS = 1 << 20, OW_NESTED_LEVELS = 256, OW_NVFP4_BLOCK = 16, OW_PACKED_READERS = 4 };

typedef struct {
    ow_file *file;
    uint64_t offset;
} ow_packed_part;

// One or more matrices of one shape. The describer has checked that the parts are as large as this implies.
typedef struct {
    ow_packing packing;
    ow_scale_kind scale_kind;
    ow_dtype scale_dtype;
    int64_t matrices, rows, cols;
    ow_packed_part codes, scales;
    // A scale serves `block` consecutive values. Where `block_rows` is 0 the blocks run on from row to row. Otherwise
    // they start again with each row, so many rows share them, and a matrix's begin `matrix_step` after the last's.
    int64_t block, block_rows, matrix_step;
    struct { // a scale is its level * the f32 factor of its block of scales + offset
        ow_packed_part factors;
        const float *levels;
        int64_t block;
        float offset;
    } nested;
    float divisor;
    ow_integer_format integers;
    ow_packed_part zeros, groups; // of integers, and either may be absent. The second has each column's group, in I32
    uint64_t start;               // in the view
} ow_packed;

// The dtype of its rows: f32 where its scales do not line up with our groups. It needs no part.
ow_dtype ow_packed_dtype(const ow_packed *tensor);

typedef struct ow_packed_view ow_packed_view;

// `weights` owns the view. `path` is what messages call it.
ow_status ow_packed_view_new(ow_weights *weights, const char *path, ow_packed_view **view, ow_error *error);
// Adds the tensor to the weights, under the name and shape of `logical`.
ow_status ow_packed_view_add(ow_packed_view *view, ow_packed tensor, ow_stored_tensor logical, ow_error *error);
// Takes and touches the buffers, so that a measurement of the process includes them. Only then can it be read.
ow_status ow_packed_view_finish(ow_packed_view *view, ow_error *error);

// One row, as the files have it.
typedef struct {
    const uint8_t *codes;
    bool odd;              // its first code is the second of its byte
    const uint8_t *stored; // its scales
    const float *scales;   // the same, widened; not for MXFP4
    int64_t lead;          // so many values of its first block belong to earlier rows
} ow_packed_row;

void ow_assemble_row(const ow_packed *tensor, const ow_packed_row *row, uint8_t *to);
// As files have it: unlike our own fp8, with codes for NaN.
float ow_e4m3_to_f32(uint8_t code);
