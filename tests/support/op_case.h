// The operation table: seeded runs of every operation, with the error that each output may have. op_check.h runs them
// on an executor. The op_* files need only src/base, src/op and src/device, so they build wherever those do.
#pragma once

#include "base/memory.h"
#include "device/executor.h"

// The packs that cases run on; op_pack.c lists their segments.
typedef enum {
    OP_NO_PACK,
    OP_EMPTY,
    OP_ONE_ROW,
    OP_RECORDS,
    OP_TREE,
    OP_NON_CAUSAL,
    OP_LONG_RECORD,
    OP_LONG_TREE,
    OP_LONG_NON_CAUSAL,
    OP_LONG_RECORDS,
    OP_VERY_LONG_RECORD,
    OP_IMAGES,
    OP_REAL_RECORDS,
    OP_REAL_IMAGES,
    OP_TILE,
    OP_LONG_TILE,
    OP_TILE_OF_RECORDS,
    OP_SHORT_TILE,
    OP_DECODING,
    OP_LONG_DECODING,
    OP_DECODING_RECORDS,
    OP_REAL_DECODING,
} op_pack_layout;

// A line of the table. Which sizes count depends on the operation.
typedef struct {
    op_pack_layout pack;
    int32_t rows;            // R, where there is no pack
    int32_t cols;            // C, K, H or E; the delta rule's V
    int32_t outputs;         // N or V
    int32_t rank;            // r
    int32_t group;           // a norm's G, or a head's size
    int32_t heads, kv_heads; // of attention; the delta rule's H and G
    int32_t frequencies;     // F
    int32_t chosen;          // of a router; or the blocks that a row attends to
    int32_t taps, gap;       // J, and the rows between two
    bool large;              // takes long in an emulator
    bool real;               // of a real model, and too large for `ref`: the CPU's f32 kernels stand in for it
} op_shape;

// An element passes if it is within absolute + relative * |reference| of the reference.
typedef struct {
    double absolute, relative;
} op_tolerance;

// The sliced operands are whole, and all operands are dense. An output that is not read has no `data`.
// `op.pack` points into the case, so a case is never copied.
typedef struct {
    char name[256];
    op_shape shape;
    int variant;                   // counts the cases of one operation, and picks this one's options
    ow_precision in_place_of_int8; // or 0; see op_case_use_precision
    ow_op op;
    ow_pack pack;
    ow_pack_bounds bounds;
    ow_op sink; // the run that made the O and LSE of a backward operation, if it has operands
    op_tolerance tolerance[OW_MAX_OPERANDS];
    uint32_t stored;    // bit i: operand i may lie at any address
    uint32_t pack_rows; // bit i: operand i's row count changes from pack to pack
    bool in_place;      // the signature's pairs are one tensor each
    bool extreme;       // values so large that a careless exp overflows
    uint64_t draws;     // random numbers drawn so far
    ow_arena arena;
} op_case;

static inline bool op_is_tile(const op_case *c) {
    return c->shape.pack >= OP_TILE && c->shape.pack < OP_DECODING;
}

// The index-th case of an operation, or false past its last. With `quick`, large cases are not counted.
bool op_case_make(ow_op_kind kind, int index, bool quick, op_case *c);
// The same, among the cases at the sizes of real models, which only a card runs in good time.
bool op_real_case_make(ow_op_kind kind, int index, op_case *c);
// Makes a product's case anew, with the same shape, in int8, fp8 or f16.
void op_case_use_precision(op_case *c, ow_precision precision);
// Makes some of the operands that may be bf16 so, often all, and lets products round their adapters. The tolerances
// grow by that rounding. False if the operation has no such operand.
bool op_case_use_bf16(op_case *c);
void op_case_free(op_case *c);

// For the op_* files and tests that derive runs from a case. Memory is the case's own; running out of it aborts.
void *op_alloc(op_case *c, size_t count, size_t size);
uint64_t op_random(op_case *c);
// Uniform in [-amplitude, amplitude).
ow_tensor op_random_tensor(op_case *c, int32_t rows, int32_t cols, ow_dtype dtype, double amplitude);
// What the case's results are held to. The caller closes it.
ow_executor *op_open_reference(const op_case *c);
// Runs `op` on that, in place, first giving memory to outputs that have none.
void op_run_reference(op_case *c, ow_op *op);
// Fills in the pack and its bounds, and returns the rows of its keys.
int32_t op_make_pack(op_case *c, int32_t vocabulary, int32_t first_position);
bool op_round_operands(op_case *c); // for op_case_use_bf16
// Fills in the operands, attributes and tolerances from the kind, shape and variant.
void op_make_operands(op_case *c);
