// How numbers are stored, and plain conversions between them and f32. Rows may start at any address.
#pragma once

#include "base/everywhere.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// No scale spans two rows. A quantized row's last group or block is padded with zeros.
typedef enum {
    OW_F32,
    OW_F16,
    OW_BF16,
    // A row is cut into groups of OW_GROUP values. It holds one f32 scale per group, then all the codes; a value is its
    // scale times what its code stands for.
    OW_INT8, // a code is a signed byte
    OW_FP8,  // a code is an E4M3 number, and never its NaN
    OW_NF4,  // a code indexes ow_nf4_levels; byte i of a group holds value i (low half) and i + 32 (high half)
    // A row is a list of blocks, exactly as a GGUF file holds it (tensor/blocks.h).
    OW_Q4_0,
    OW_Q4_1,
    OW_Q5_0,
    OW_Q5_1,
    OW_Q8_0,
    OW_Q2_K,
    OW_Q3_K,
    OW_Q4_K,
    OW_Q5_K,
    OW_Q6_K,
    OW_IQ4_NL,
    OW_IQ4_XS,
    OW_MXFP4,
    // Q4_0 and Q5_0 with a scale in bf16. No file holds these: they keep checkpoints with such scales exact.
    OW_Q4_BF16,
    OW_Q5_BF16,
} ow_dtype;

enum { OW_DTYPE_COUNT = OW_Q5_BF16 + 1, OW_GROUP = 64 };

// For small functions that must be inlined, so that a constant dtype leaves only its own case.
#define OW_FOLDED OW_EVERYWHERE __attribute__((always_inline))

OW_FOLDED bool ow_has_blocks(ow_dtype dtype) {
    return dtype >= OW_Q4_0;
}

// The NormalFloat levels of QLoRA (Dettmers et al., 2023).
#define OW_NF4_LEVELS                                                                                                 \
    {                                                                                                                 \
        -1.0F, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0.0F, 0.07958030F, \
            0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F, 1.0F                        \
    }
extern const float ow_nf4_levels[16];

// In lower case: "bf16", "q4_k".
const char *ow_dtype_name(ow_dtype dtype);
// How many values a group or block holds; 1 for a float.
int ow_block_values(ow_dtype dtype);
size_t ow_row_bytes(ow_dtype dtype, int64_t cols);

// Values [first, first + count) of a row of `cols`.
void ow_row_to_f32(ow_dtype dtype, const void *row, int64_t cols, int64_t first, int64_t count, float *values);
// Rounds to nearest.
void ow_row_from_f32(ow_dtype dtype, const float *values, int64_t cols, void *row);

OW_FOLDED float ow_f32_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

OW_EVERYWHERE float ow_bf16_to_f32(uint16_t half) {
    return ow_f32_from_bits((uint32_t)half << 16);
}

// Shifted into an f32's place, a normal number is off only by the difference of the biases.
OW_FOLDED float ow_f16_to_f32(uint16_t half) {
    const uint32_t magnitude = half & 0x7fffU, sign = (uint32_t)(half & 0x8000U) << 16;
    if (magnitude < 0x400U)
        return (float)magnitude * ow_f32_from_bits(sign | (127U - 24) << 23);
    return ow_f32_from_bits(sign | ((magnitude << 13) + ((magnitude < 0x7c00U ? 127U - 15 : 255U - 31) << 23)));
}

// Ties go to even.
OW_EVERYWHERE uint16_t ow_f32_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (uint16_t)(bits >> 16 | 0x40U);
    return (uint16_t)((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}
