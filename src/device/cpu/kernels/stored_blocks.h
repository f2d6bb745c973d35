// Vectors of f32 from GGUF's blocks.
#pragma once

#include "device/cpu/kernels/stored_vectors.h"
#include "op/op.h"
#include "tensor/blocks.h"

// A unit is as many values as the smallest block has. Within one, the places of all bits are a constant apart.
enum { UNIT = OW_SMALL_BLOCK };

// `bits` are the first lane's. The other lanes' follow it byte by byte, or else bit by bit.
OW_INLINE ivec bit_lanes(const uint8_t *block, ow_bits bits, bool by_bit) {
    if (!by_bit)
        return stored_bytes(block + bits.at) >> (int)bits.shift & ((1 << bits.count) - 1);
    const int word = (block[bits.at] | block[bits.at + 1] << 8) >> bits.shift;
    return word >> vec_lane_numbers() & 1;
}

OW_INLINE vec block_level_lanes(ow_dtype dtype, const uint8_t *block, unsigned first) {
    const ow_bit_field field = ow_code_field(dtype, first);
    if (field.low.count == 8)
        return __builtin_convertvector(stored_bytes(block + field.low.at), vec);
    ivec code = bit_lanes(block, field.low, false);
    if (field.high.count > 0)
        code |= bit_lanes(block, field.high, ow_has_fifth_bits(dtype)) << (int)field.low.count;
    const float *levels = ow_block_levels(dtype);
    return levels ? level_lanes(levels, (uvec)code) : __builtin_convertvector(code - field.zero, vec);
}

// The unit that begins with the block's value `first`. `of_block` is ow_block_scaling's.
OW_INLINE void block_unit(ow_dtype dtype, const uint8_t *block, ow_scaling of_block, unsigned first,
                          vec values[UNIT / LANES]) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
#pragma GCC unroll 8
    for (unsigned i = 0; i < UNIT; i += LANES) {
        const unsigned part = first + i / (unsigned)shape.part * (unsigned)shape.part;
        const ow_scaling scaling = ow_part_scaling(dtype, block, of_block, part);
        const vec levels = block_level_lanes(dtype, block, first + i);
        values[i / LANES] = shape.offset_at ? vec_fma(vec_splat(scaling.scale), levels, vec_splat(-scaling.offset))
                                            : scaling.scale * levels;
    }
}

// Where a value lies in its row; in a row of groups, its code; in a row of blocks, roughly.
static inline int64_t byte_of(const ow_tensor *tensor, int64_t col) {
    if (tensor->dtype <= OW_BF16)
        return col * (tensor->dtype == OW_F32 ? 4 : 2);
    if (ow_has_blocks(tensor->dtype))
        return col * (int64_t)ow_row_bytes(tensor->dtype, OW_LARGE_BLOCK) / OW_LARGE_BLOCK;
    return ow_ceil_div(tensor->cols, OW_GROUP) * 4 + (tensor->dtype == OW_NF4 ? col / 2 : col);
}
