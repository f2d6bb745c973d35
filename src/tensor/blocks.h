// Where the numbers lie in GGUF's blocks. The plain reader, the writer, and the CPU's and GPU's kernels all go by this.
//
// Value i of a block is (scale * multiplier) * level - (offset * offset multiplier). The scale and the offset belong to
// the block, the multipliers to a part of it, and the level is the value's code or an entry of a table. The products
// are exact in f32, so a fused multiply-add gives the same bits. With a constant dtype all the switches fold away.
#pragma once

#include "tensor/dtype.h"

// MXFP4's levels are twice E2M1's numbers, and its scale is halved to match.
#define OW_IQ4_LEVELS \
    { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 }
#define OW_MXFP4_LEVELS \
    { 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 }

enum { OW_SMALL_BLOCK = 32, OW_LARGE_BLOCK = 256 };

typedef struct {
    int values, bytes;
    int part;                // values that share their multipliers
    int scale_at, offset_at; // bytes of two f16 numbers; no offset is at 0. MXFP4's scale is one byte of exponent
} ow_block_shape;

OW_FOLDED ow_block_shape ow_make_block_shape(int values, int bytes, int part, int scale_at, int offset_at) {
    const ow_block_shape shape = {values, bytes, part, scale_at, offset_at};
    return shape;
}

OW_FOLDED ow_block_shape ow_shape_of_block(ow_dtype dtype) {
    switch (dtype) {
    case OW_Q4_1:
        return ow_make_block_shape(32, 20, 32, 0, 2);
    case OW_Q5_0:
    case OW_Q5_BF16:
        return ow_make_block_shape(32, 22, 32, 0, 0);
    case OW_Q5_1:
        return ow_make_block_shape(32, 24, 32, 0, 2);
    case OW_Q8_0:
        return ow_make_block_shape(32, 34, 32, 0, 0);
    case OW_Q2_K:
        return ow_make_block_shape(256, 84, 16, 80, 82);
    case OW_Q3_K:
        return ow_make_block_shape(256, 110, 16, 108, 0);
    case OW_Q4_K:
        return ow_make_block_shape(256, 144, 32, 0, 2);
    case OW_Q5_K:
        return ow_make_block_shape(256, 176, 32, 0, 2);
    case OW_Q6_K:
        return ow_make_block_shape(256, 210, 16, 208, 0);
    case OW_IQ4_XS:
        return ow_make_block_shape(256, 136, 32, 0, 0);
    case OW_MXFP4:
        return ow_make_block_shape(32, 17, 32, 0, 0);
    default: // Q4_0, Q4_BF16 and IQ4_NL
        return ow_make_block_shape(32, 18, 32, 0, 0);
    }
}

// Some bits of one byte.
typedef struct {
    unsigned at, shift, count;
} ow_bits;

// A whole number: its low bits, then its high bits, less `zero`. With no bits it is a constant. One of 8 bits is a
// signed byte instead, whose `zero` only tells its range.
typedef struct {
    ow_bits low, high;
    int zero;
} ow_bit_field;

OW_FOLDED ow_bits ow_make_bits(unsigned at, unsigned shift, unsigned count) {
    const ow_bits bits = {at, shift, count};
    return bits;
}

// Number i of a table at byte `at`. Runs of `run` numbers lie in as many bytes, and the next runs in their higher bits.
OW_FOLDED ow_bits ow_bits_in_table(unsigned at, unsigned count, unsigned run, unsigned i) {
    return ow_make_bits(at + i / run / (8 / count) * run + i % run, i / run % (8 / count) * count, count);
}

OW_FOLDED ow_bit_field ow_make_split_field(ow_bits low, ow_bits high, int zero) {
    const ow_bit_field field = {low, high, zero};
    return field;
}

OW_FOLDED ow_bit_field ow_make_field(ow_bits bits, int zero) {
    return ow_make_split_field(bits, ow_make_bits(0, 0, 0), zero);
}

OW_FOLDED ow_bit_field ow_constant_field(int value) {
    return ow_make_field(ow_make_bits(0, 0, 0), -value);
}

// The code of value i.
OW_FOLDED ow_bit_field ow_code_field(ow_dtype dtype, unsigned i) {
    switch (dtype) {
    case OW_Q4_0:
    case OW_Q4_BF16:
        return ow_make_field(ow_bits_in_table(2, 4, 16, i), 8);
    case OW_Q4_1:
        return ow_make_field(ow_bits_in_table(4, 4, 16, i), 0);
    case OW_Q5_0:
    case OW_Q5_BF16:
        return ow_make_split_field(ow_bits_in_table(6, 4, 16, i), ow_bits_in_table(2, 1, 1, i), 16);
    case OW_Q5_1:
        return ow_make_split_field(ow_bits_in_table(8, 4, 16, i), ow_bits_in_table(4, 1, 1, i), 0);
    case OW_Q8_0:
        return ow_make_field(ow_make_bits(2 + i, 0, 8), 128);
    case OW_Q2_K:
        return ow_make_field(ow_bits_in_table(16, 2, 32, i), 0);
    case OW_Q3_K:
        return ow_make_split_field(ow_bits_in_table(32, 2, 32, i), ow_bits_in_table(0, 1, 32, i), 4);
    case OW_Q4_K:
        return ow_make_field(ow_bits_in_table(16, 4, 32, i), 0);
    case OW_Q5_K:
        return ow_make_split_field(ow_bits_in_table(48, 4, 32, i), ow_bits_in_table(16, 1, 32, i), 0);
    case OW_Q6_K:
        return ow_make_split_field(ow_bits_in_table(0, 4, 64, i), ow_bits_in_table(128, 2, 32, i), 32);
    case OW_IQ4_NL:
        return ow_make_field(ow_bits_in_table(2, 4, 16, i), 0);
    case OW_IQ4_XS:
        return ow_make_field(ow_bits_in_table(8, 4, 16, i), 0);
    default: // MXFP4
        return ow_make_field(ow_bits_in_table(1, 4, 16, i), 0);
    }
}

// Q4_K and Q5_K keep 8 multipliers (`which` is 0) and 8 for the offset (1), of 6 bits each, in 12 bytes.
OW_FOLDED ow_bit_field ow_six_bit_field(unsigned which, unsigned part) {
    const unsigned at = 4 + 4 * which + part % 4;
    return part < 4 ? ow_make_split_field(ow_make_bits(at, 0, 4), ow_make_bits(at, 4, 2), 0)
                    : ow_make_split_field(ow_make_bits(12 + part % 4, 4 * which, 4), ow_make_bits(at, 6, 2), 0);
}

OW_FOLDED ow_bit_field ow_multiplier_field(ow_dtype dtype, unsigned part) {
    switch (dtype) {
    case OW_Q2_K:
        return ow_make_field(ow_make_bits(part, 0, 4), 0);
    case OW_Q3_K:
        return ow_make_split_field(ow_bits_in_table(96, 4, 8, part), ow_bits_in_table(104, 2, 4, part), 32);
    case OW_Q4_K:
    case OW_Q5_K:
        return ow_six_bit_field(0, part);
    case OW_Q6_K:
        return ow_make_field(ow_make_bits(192 + part, 0, 8), 128);
    case OW_IQ4_XS:
        return ow_make_split_field(ow_bits_in_table(4, 4, 1, part), ow_bits_in_table(2, 2, 1, part), 32);
    default:
        return ow_constant_field(1);
    }
}

// For a block that has an offset.
OW_FOLDED ow_bit_field ow_offset_multiplier_field(ow_dtype dtype, unsigned part) {
    if (dtype == OW_Q4_K || dtype == OW_Q5_K)
        return ow_six_bit_field(1, part);
    return dtype == OW_Q2_K ? ow_make_field(ow_make_bits(part, 4, 4), 0) : ow_constant_field(-1);
}

OW_FOLDED int ow_read_bits(const uint8_t *block, ow_bits bits) {
    return block[bits.at] >> bits.shift & ((1 << bits.count) - 1);
}

OW_FOLDED int ow_read_field(const uint8_t *block, ow_bit_field field) {
    if (field.low.count == 8)
        return (block[field.low.at] ^ 128) - 128;
    return (ow_read_bits(block, field.low) | ow_read_bits(block, field.high) << field.low.count) - field.zero;
}

// A value is scale * level - offset.
typedef struct {
    float scale, offset;
} ow_scaling;

OW_FOLDED float ow_f16_at(const uint8_t *block, int at) {
    return ow_f16_to_f32((uint16_t)(block[at] | block[at + 1] << 8));
}

OW_FOLDED bool ow_has_bf16_scale(ow_dtype dtype) {
    return dtype == OW_Q4_BF16 || dtype == OW_Q5_BF16;
}

// The fifth bits of its codes lie side by side.
OW_FOLDED bool ow_has_fifth_bits(ow_dtype dtype) {
    return dtype == OW_Q5_0 || dtype == OW_Q5_1 || dtype == OW_Q5_BF16;
}

OW_FOLDED ow_scaling ow_block_scaling(ow_dtype dtype, const uint8_t *block) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    ow_scaling scaling = {0, shape.offset_at ? ow_f16_at(block, shape.offset_at) : 0};
    if (dtype == OW_MXFP4) // 2^(byte - 128), of which the two least are subnormal
        scaling.scale = ow_f32_from_bits(block[0] < 2 ? 0x200000U << block[0] : (block[0] - 1U) << 23);
    else if (ow_has_bf16_scale(dtype))
        scaling.scale = ow_bf16_to_f32((uint16_t)(block[0] | block[1] << 8));
    else
        scaling.scale = ow_f16_at(block, shape.scale_at);
    return scaling;
}

// For the part that holds value i. `scaling` is the block's.
OW_FOLDED ow_scaling ow_part_scaling(ow_dtype dtype, const uint8_t *block, ow_scaling scaling, unsigned i) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    const unsigned part = shape.part == 16 ? i / 16 : i / 32;
    scaling.scale *= (float)ow_read_field(block, ow_multiplier_field(dtype, part));
    if (shape.offset_at)
        scaling.offset *= (float)ow_read_field(block, ow_offset_multiplier_field(dtype, part));
    return scaling;
}

// The table that the codes index, or NULL if a code is its own level. For the host only.
static inline const float *ow_block_levels(ow_dtype dtype) {
    static const float iq4[] = OW_IQ4_LEVELS, mxfp4[] = OW_MXFP4_LEVELS;
    return dtype == OW_MXFP4 ? mxfp4 : dtype == OW_IQ4_NL || dtype == OW_IQ4_XS ? iq4 : NULL;
}

// Value `col` of a row of blocks. `levels` is as ow_block_levels gives it.
OW_FOLDED float ow_block_value(ow_dtype dtype, const uint8_t *row, unsigned col, const float *levels) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    const unsigned number = shape.values == OW_SMALL_BLOCK ? col / OW_SMALL_BLOCK : col / OW_LARGE_BLOCK;
    const unsigned i = col - number * (unsigned)shape.values;
    const uint8_t *block = row + (size_t)number * (size_t)shape.bytes;
    const ow_scaling scaling = ow_part_scaling(dtype, block, ow_block_scaling(dtype, block), i);
    const int code = ow_read_field(block, ow_code_field(dtype, i));
    return scaling.scale * (levels ? levels[code] : (float)code) - scaling.offset;
}

// Writes one block from all of its values. If one is not finite the block reads as NaN, or in MXFP4 as infinite.
void ow_block_from_f32(ow_dtype dtype, const float *values, uint8_t *block);
