// What the CUDA device gives the code of its operations. All of it enqueues on the compute stream and returns; a
// failure is kept, and reported by the device's `finish`.
#pragma once

#include "device/device.h"

typedef struct ow_cuda ow_cuda;

typedef struct {
    int capability; // 86 for sm_86
    int processors;
    bool is_paged;         // the system may move its memory to RAM, unasked
    double launch_seconds; // not 0: a watchdog ends long kernels, so a launch is to take about this long at most
} ow_cuda_card;

// The watchdogs of Windows and of X allow 2 s or more.
#define OW_WATCHED_LAUNCH_SECONDS 0.25

const ow_cuda_card *ow_cuda_card_of(const ow_cuda *cuda);
// A copy of an operation's pack, whose arrays lie in device memory. Kernels take it by value.
ow_pack ow_cuda_pack(ow_cuda *cuda, const ow_op *op);
// See ow_device.cell_elements. A product with a sliced matrix is made cell by cell, so that slices change no bit.
int32_t ow_cuda_cell_rows(const ow_cuda *cuda, const ow_op *op);

typedef struct {
    int64_t blocks[3]; // nothing is launched if the first is 0; a 0 after it stands for 1
    int threads;
    size_t shared_bytes;
} ow_cuda_grid;

// What a launch does, for the device's tally. Each byte counts once if it is read, and once if it is written.
typedef struct {
    uint64_t bytes;
    double flops; // where arithmetic may take longer than the bytes
    ow_precision precision;
    double efficiency; // assumed: its arithmetic's rate, as a share of cuBLASLt's; 0 for the usual
} ow_cuda_cost;

// `kernel` is the name given to OW_KERNEL, as a string that lasts, and `arguments` its structure, which is copied at
// once.
void ow_cuda_launch(ow_cuda *cuda, const char *kernel, ow_cuda_grid grid, const void *arguments, ow_cuda_cost cost);
// Keeps a failure of a library that an operation called.
void ow_cuda_fail(ow_cuda *cuda, const char *format, ...) OW_PRINTF(2, 3);
// A CUstream.
void *ow_cuda_compute_stream(const ow_cuda *cuda);

// C[m,n] = scale * A[m,k] B[k,n], or C gains that. C is f32 or bf16, and A and B may be stored in any dtype, at any
// address. What the product cannot read as it is, is widened or rounded into the workspace first, a bounded block at a
// time. The bits depend on shapes, dtypes and the precision, never on addresses or strides.
typedef struct {
    ow_tensor c, a, b; // a is [k,m] if a_transposed, and b is [n,k] if b_transposed
    bool a_transposed, b_transposed, add;
    float scale;
    ow_precision precision;            // f32 or bf16
    int32_t m_cell, n_cell, k_cell;    // not 0: that size is cut at multiples of this, as slices might cut it
    bool c_packed, a_packed, b_packed; // it is known to be dense and aligned, so it needs no room for a mere copy
} ow_cuda_product;

void ow_cuda_multiply(ow_cuda *cuda, const ow_cuda_product *product, void *workspace);
// Enough for any product with no larger m, n and k. The `data` pointers may be NULL.
size_t ow_cuda_multiply_workspace_bytes(const ow_cuda *cuda, const ow_cuda_product *product);

enum { OW_CUDA_MOST_HELD = 128, OW_CUDA_ARGUMENT_BYTES = 4096 };

// One operation's code, with the contracts of `run`, `prepare` and `refusal` in ow_device. The last two may be NULL.
// A workspace is aligned to 256 bytes.
//
// An operation with `joins` is held back. Each next one, of any kind, is held with it if the first one's `joins` says
// so. Anything else on the compute queue launches them by the first one's `run_together`, which gets a lone operation
// too if `run` is NULL. What is held depends on the schedule, so it must leave the bits that running them one by one
// would, and in the largest workspace that any of them asked for.
typedef struct {
    void (*run)(ow_cuda *cuda, const ow_op *op, void *workspace);
    size_t (*workspace_bytes)(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds);
    const char *(*refusal)(const ow_cuda *cuda, const ow_op *op);
    bool (*joins)(const ow_cuda *cuda, const ow_op *held, int count, const ow_op *next);
    void (*run_together)(ow_cuda *cuda, const ow_op *ops, int count, void *workspace);
} ow_cuda_operation;

// For `joins`. An output may lie in the memory of any value that is not needed again, an earlier input among them.
// Whether the ranges from their first bytes to their last have a byte in common.
bool ow_tensors_overlap(const ow_tensor *a, const ow_tensor *b);
// Whether any of its operands overlaps the tensor; with `writes`, any of its outputs.
bool ow_op_touches(const ow_op *op, const ow_tensor *tensor, bool writes);
// Whether `next` may run before the held operations, or during them.
bool ow_op_is_independent(const ow_op *held, int count, const ow_op *next);

static inline bool ow_same_tensor(const ow_tensor *a, const ow_tensor *b) {
    return a->data == b->data && a->stride == b->stride && a->rows == b->rows && a->cols == b->cols &&
           a->dtype == b->dtype;
}

extern const ow_cuda_operation ow_cuda_embed, ow_cuda_embed_back, ow_cuda_rmsnorm, ow_cuda_rmsnorm_back, ow_cuda_linear,
    ow_cuda_linear_back, ow_cuda_weight_grad, ow_cuda_bias_grad, ow_cuda_rope_table, ow_cuda_rope, ow_cuda_glu,
    ow_cuda_glu_back, ow_cuda_cache_write, ow_cuda_select, ow_cuda_select_back, ow_cuda_dropout, ow_cuda_scale_rows,
    ow_cuda_head, ow_cuda_head_grad, ow_cuda_sum_squares, ow_cuda_step, ow_cuda_sink, ow_cuda_sink_grad,
    ow_cuda_convolve, ow_cuda_convolve_back, ow_cuda_delta, ow_cuda_delta_back, ow_cuda_route, ow_cuda_route_back,
    ow_cuda_dispatch, ow_cuda_combine, ow_cuda_columns, ow_cuda_row_dot, ow_cuda_join, ow_cuda_split, ow_cuda_modulate,
    ow_cuda_sample;
extern const ow_cuda_operation ow_cuda_index, ow_cuda_repeat;
// Each attention back end does both OW_OP_ATTENTION and OW_OP_ATTENTION_BACK.
extern const ow_cuda_operation ow_cuda_math_attention, ow_cuda_flash_attention, ow_cuda_cudnn_attention;
