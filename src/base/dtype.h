// How numbers are stored, and plain conversions between them and f32. Rows may start at any address.
#pragma once

#include "base/everywhere.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// A quantized row is cut into groups of OW_GROUP values, the last padded with zeros. It holds one f32 scale per group,
// then all the codes; a value is its scale times what its code stands for. No scale spans two rows.
typedef enum {
    OW_F32,
    OW_F16,
    OW_BF16,
    OW_INT8, // a code is a signed byte
    OW_FP8,  // a code is an E4M3 number, and never its NaN
    OW_NF4,  // a code indexes ow_nf4_levels; byte i of a group holds value i (low half) and i + 32 (high half)
} ow_dtype;

enum { OW_GROUP = 64 };

// The NormalFloat levels of QLoRA (Dettmers et al., 2023).
#define OW_NF4_LEVELS                                                                                                 \
    {                                                                                                                 \
        -1.0F, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0.0F, 0.07958030F, \
            0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F, 1.0F                        \
    }
extern const float ow_nf4_levels[16];

const char *ow_dtype_name(ow_dtype dtype);
size_t ow_row_bytes(ow_dtype dtype, int64_t cols);

// Values [first, first + count) of a row of `cols`.
void ow_row_to_f32(ow_dtype dtype, const void *row, int64_t cols, int64_t first, int64_t count, float *values);
// Rounds to nearest.
void ow_row_from_f32(ow_dtype dtype, const float *values, int64_t cols, void *row);

OW_EVERYWHERE float ow_bf16_to_f32(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Ties go to even.
OW_EVERYWHERE uint16_t ow_f32_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (uint16_t)(bits >> 16 | 0x40U);
    return (uint16_t)((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}
