// What the attention back ends share: the operands under one set of names.
#pragma once

#include "device/cpu/kernels/rows.h"
#include "op/addressing.h"
#include "op/attention.h"

#include <math.h>

typedef struct {
    const ow_pack *pack;
    ow_tensor q, k, v, o, lse;
    ow_tensor blocks; // absent unless rows choose their keys
    int32_t block;
    ow_tensor d_o, d_q, d_k, d_v;  // backward only
    bool backward, adds;           // the second: to d_k and d_v
    int64_t size, kv_heads, group; // a head's columns; `group` heads share each key and value head
    int64_t window;
    float scale, soft_cap;
} attention;

// One direction of one back end. Its outputs are f32.
typedef struct {
    void (*run)(const ow_cpu *cpu, const attention *a, void *workspace);
    size_t (*workspace_bytes)(const ow_cpu *cpu, const attention *a, const ow_pack_bounds *bounds);
} attention_pass;

extern const attention_pass OW_ISA_NAME(ow_math_forward), OW_ISA_NAME(ow_math_backward), OW_ISA_NAME(ow_flash_forward),
    OW_ISA_NAME(ow_flash_backward);

typedef ow_key_range range;

static inline int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return OW_MAX(low, OW_MIN(value, high));
}

OW_INLINE row_view head_at(const attention *a, const ow_tensor *tensor, int64_t row, int64_t head) {
    return view_at(tensor, row, head * a->size);
}

static inline float *lse_at(const attention *a, int64_t row, int64_t head) {
    return (float *)ow_row(&a->lse, row) + head;
}

// Of `count` scores, of the keys from position `first` on: those that BLOCKS hides become -inf.
static inline void hide_unchosen(const attention *a, const ow_segment *segment, int64_t row, int64_t first,
                                 int64_t count, float *scores) {
    for (int64_t done = 0; a->blocks.cols > 0 && done < count; done += OW_KEPT_KEYS) {
        const uint32_t kept =
            ow_kept_keys(ow_blocks_of_row(&a->blocks, a->block, segment, row), (int32_t)(first + done));
        for (uint32_t hidden = ~kept & ow_bits_between(0, (int32_t)(count - done)); hidden; hidden &= hidden - 1)
            scores[done + __builtin_ctz(hidden)] = -INFINITY;
    }
}
