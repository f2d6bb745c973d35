// What flash attention's kernels are launched with, and the shapes of their tiles.
//
// A block keeps one tile of one segment's rows in one head, its residents, and streams past them tiles of the rows that
// they meet, its visitors. Queries are visited by keys in the forward and dq passes, and keys by queries in dkv. In
// decoding, the residents are rows in all the query heads that read one key head.
#pragma once

#include "op/op.h"

typedef enum { OW_FLASH_FORWARD, OW_FLASH_DQ, OW_FLASH_DKV, OW_FLASH_DECODE } ow_flash_pass;

// X(kernel, pass, padded head size, slabs of 16 residents in a warp, visitors in a tile, parts, parked).
// A block makes one of `parts` ranges of the outputs' columns, where the sums for all would not fit in registers.
// In bf16 the residents lie in registers too, but for `parked` of a warp's 16x16 fragments, in shared memory.
#define OW_FLASH_F32_KERNELS(X)                                     \
    X(ow_flash_forward_f32_64, OW_FLASH_FORWARD, 64, 1, 32, 1, 0)   \
    X(ow_flash_forward_f32_128, OW_FLASH_FORWARD, 128, 1, 16, 1, 0) \
    X(ow_flash_forward_f32_256, OW_FLASH_FORWARD, 256, 1, 16, 1, 0) \
    X(ow_flash_dq_f32_64, OW_FLASH_DQ, 64, 1, 16, 1, 0)             \
    X(ow_flash_dq_f32_128, OW_FLASH_DQ, 128, 1, 16, 1, 0)           \
    X(ow_flash_dq_f32_256, OW_FLASH_DQ, 256, 1, 16, 1, 0)           \
    X(ow_flash_dkv_f32_64, OW_FLASH_DKV, 64, 1, 16, 1, 0)           \
    X(ow_flash_dkv_f32_128, OW_FLASH_DKV, 128, 1, 16, 1, 0)         \
    X(ow_flash_dkv_f32_256, OW_FLASH_DKV, 256, 1, 16, 2, 0)         \
    X(ow_flash_decode_f32_64, OW_FLASH_DECODE, 64, 1, 32, 1, 0)     \
    X(ow_flash_decode_f32_128, OW_FLASH_DECODE, 128, 1, 16, 1, 0)   \
    X(ow_flash_decode_f32_256, OW_FLASH_DECODE, 256, 1, 16, 1, 0)
#define OW_FLASH_BF16_KERNELS(X)                                     \
    X(ow_flash_forward_bf16_64, OW_FLASH_FORWARD, 64, 2, 64, 1, 0)   \
    X(ow_flash_forward_bf16_128, OW_FLASH_FORWARD, 128, 2, 32, 1, 7) \
    X(ow_flash_forward_bf16_256, OW_FLASH_FORWARD, 256, 1, 16, 1, 0) \
    X(ow_flash_dq_bf16_64, OW_FLASH_DQ, 64, 2, 32, 1, 0)             \
    X(ow_flash_dq_bf16_128, OW_FLASH_DQ, 128, 1, 32, 1, 0)           \
    X(ow_flash_dq_bf16_256, OW_FLASH_DQ, 256, 1, 16, 1, 20)          \
    X(ow_flash_dkv_bf16_64, OW_FLASH_DKV, 64, 1, 64, 1, 0)           \
    X(ow_flash_dkv_bf16_128, OW_FLASH_DKV, 128, 1, 32, 1, 6)         \
    X(ow_flash_dkv_bf16_256, OW_FLASH_DKV, 256, 1, 16, 2, 20)        \
    X(ow_flash_decode_bf16_64, OW_FLASH_DECODE, 64, 1, 64, 1, 0)     \
    X(ow_flash_decode_bf16_128, OW_FLASH_DECODE, 128, 1, 32, 1, 0)   \
    X(ow_flash_decode_bf16_256, OW_FLASH_DECODE, 256, 1, 16, 1, 4)
// Those that heed BLOCKS. The models that have them have heads of this size.
#define OW_FLASH_SPARSE_KERNELS(X)                                     \
    X(ow_flash_forward_sparse_256, OW_FLASH_FORWARD, 256, 1, 16, 1, 0) \
    X(ow_flash_dq_sparse_256, OW_FLASH_DQ, 256, 1, 16, 1, 20)          \
    X(ow_flash_dkv_sparse_256, OW_FLASH_DKV, 256, 1, 16, 2, 20)        \
    X(ow_flash_decode_sparse_256, OW_FLASH_DECODE, 256, 1, 16, 1, 4)

enum { OW_FLASH_WARPS = 4, OW_FLASH_THREADS = 32 * OW_FLASH_WARPS, OW_FLASH_SLAB = 16, OW_FLASH_LARGEST_HEAD = 256 };
// What is copied at once. One more follows each row in shared memory: it spreads the rows over the banks, and holds a
// visiting query's statistics.
enum { OW_FLASH_CHUNK = 16 };
// Decoding takes the softmax of each split of so many of a segment's keys by itself, and merges them in order. So a
// row's bits are the same whether one block has all of its splits, or each has a block.
enum { OW_FLASH_SPLIT = 256 };
enum { OW_FLASH_Q, OW_FLASH_K, OW_FLASH_V, OW_FLASH_DO, OW_FLASH_INPUTS };

typedef struct {
    ow_tensor rows;   // the operand, or its copy in the workspace
    ow_tensor source; // the operand, if it is copied
    int32_t heads;
    int32_t head_cols; // from one head to the next, with zeros after the head's own
    bool has_chunks;   // its heads are whole, aligned chunks of the arithmetic's type
} ow_flash_input;

typedef struct {
    ow_flash_input input[OW_FLASH_INPUTS]; // only backward has DO
    ow_tensor o, lse, dq, dk, dv;
    char *statistics; // from dq for dkv: [heads][T] chunks, each beginning with LSE in base 2 and dO.O
    // The dkv pass cuts the query heads that read one key head into `shares`, each with blocks of its own. Their sums
    // are [T, kv_heads * shares * D], in the workspace; with one share they are dk and dv themselves.
    ow_tensor dk_shares, dv_shares;
    int32_t shares;
    // In decoding, [T][heads][splits] softmaxes in the making: a chunk that begins with the largest score and the total
    // weight, and then padded_size sums. `splits` is 1 where a block has all of them.
    float *partials;
    int32_t splits;
    bool adds;                   // to dk and dv
    int32_t blocks, first_block; // of the whole pass; and the first of this launch
    const ow_segment *segments;
    int32_t segment_count;
    int32_t head_size, padded_size, window;
    float scale, soft_cap;
    ow_tensor kept_blocks; // BLOCKS
    int32_t block_size;
} ow_flash_arguments;

OW_EVERYWHERE int32_t ow_flash_partial_floats(int32_t padded_size) {
    return OW_FLASH_CHUNK / (int32_t)sizeof(float) + padded_size;
}
