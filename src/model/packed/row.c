// From a row's codes and scales to a row of one of our dtypes.
#include "model/packed/packed.h"

#include "base/numbers.h"
#include "model/packed/integers.h"
#include "model/packed/nibbles.h"
#include "tensor/blocks.h"

#include <math.h>

// Twelve times bitsandbytes' FP4 levels are E4M3 numbers: 0, 1/16, 8, 12, 4, 6, 2, 3, and their negatives.
static const uint8_t fp4_as_fp8[16] = {0x00, 0x18, 0x50, 0x54, 0x48, 0x4c, 0x40, 0x44,
                                       0x80, 0x98, 0xd0, 0xd4, 0xc8, 0xcc, 0xc0, 0xc4};
#define FP4_MULTIPLE 12.0F

ow_dtype ow_packed_dtype(const ow_packed *tensor) {
    if (tensor->packing == OW_PACKED_MXFP4)
        return OW_MXFP4;
    if (tensor->packing == OW_PACKED_INTEGERS)
        return ow_integers_dtype(tensor);
    const bool whole_groups = tensor->block % OW_GROUP == 0;
    if (tensor->packing == OW_PACKED_FP8)
        return whole_groups || tensor->block >= tensor->cols ? OW_FP8 : OW_F32;
    if (!whole_groups || tensor->cols % OW_GROUP != 0)
        return OW_F32;
    return tensor->packing == OW_PACKED_NF4 ? OW_NF4 : OW_FP8;
}

static void assemble_mxfp4(int64_t cols, const ow_packed_row *row, uint8_t *to) {
    const uint8_t *from = row->codes, *exponents = row->stored;
    for (int64_t block = 0; block < cols / OW_SMALL_BLOCK; block++, from += 16, to += 17) {
        to[0] = exponents[block];
        pair_codes(from, from + 8, false, to + 1);
    }
}

static void assemble_nf4(int64_t cols, const uint8_t *from, uint8_t *to) {
    for (int64_t at = 0; at < cols / 2; at += OW_GROUP / 2) {
        pair_codes(from + at, from + at + 16, true, to + at);
        pair_codes(from + at + 8, from + at + 24, true, to + at + 16);
    }
}

static int four_bit_code(const ow_packed_row *row, int64_t col) {
    const int64_t index = col + row->odd;
    return row->codes[index / 2] >> (index % 2 ? 0 : 4) & 15;
}

static bool has_nan(const uint8_t *codes, int64_t count) {
    bytes16 found = {0};
    for (int64_t at = 0; at < count; at += 16) {
        bytes16 some;
        memcpy(&some, codes + at, sizeof some);
        found |= (bytes16)((some | 0x80) == 0xff);
    }
    return ((words2)found)[0] | ((words2)found)[1];
}

// Our fp8 has no code for NaN, so such a group gets it as its scale.
static void assemble_fp8(int64_t cols, const uint8_t *from, uint8_t *scales, uint8_t *codes) {
    const int64_t groups = ow_ceil_div(cols, OW_GROUP);
    memcpy(codes, from, (size_t)cols);
    memset(codes + cols, 0, (size_t)(groups * OW_GROUP - cols));
    if (!has_nan(codes, groups * OW_GROUP))
        return;
    for (int64_t group = 0; group < groups; group++)
        if (has_nan(codes + group * OW_GROUP, OW_GROUP))
            memcpy(scales + group * (int64_t)sizeof(float), &(float){NAN}, sizeof(float));
}

static void assemble_groups(const ow_packed *tensor, const ow_packed_row *row, uint8_t *to) {
    const int64_t cols = tensor->cols, groups = ow_ceil_div(cols, OW_GROUP), block = tensor->block;
    const float *scale = row->scales, multiple = tensor->packing == OW_PACKED_FP4 ? FP4_MULTIPLE : 1;
    for (int64_t group = 0, within = row->lead; group < groups; group++, within += OW_GROUP) {
        if (within >= block) {
            within -= block;
            scale++;
        }
        memcpy(to + group * (int64_t)sizeof(float), &(float){multiple == 1 ? *scale : *scale / multiple},
               sizeof(float));
    }
    uint8_t *codes = to + groups * (int64_t)sizeof(float);
    if (tensor->packing == OW_PACKED_NF4) {
        assemble_nf4(cols, row->codes, codes);
    } else if (tensor->packing == OW_PACKED_FP8) {
        assemble_fp8(cols, row->codes, to, codes);
    } else {
        for (int64_t col = 0; col < cols; col += 2) {
            const uint8_t pair = row->codes[col / 2];
            codes[col] = fp4_as_fp8[pair >> 4];
            codes[col + 1] = fp4_as_fp8[pair & 15];
        }
    }
}

// Moved into an f16's place, an E4M3 code is off only by the difference of the biases.
float ow_e4m3_to_f32(uint8_t code) {
    return (code & 0x7f) == 0x7f ? NAN : 256 * ow_f16_to_f32((uint16_t)((code & 0x80) << 8 | (code & 0x7f) << 7));
}

static float level_at(ow_packing packing, const ow_packed_row *row, int64_t col) {
    if (packing == OW_PACKED_FP8)
        return ow_e4m3_to_f32(row->codes[col]);
    if (packing == OW_PACKED_NVFP4)
        return ow_block_levels(OW_MXFP4)[row->codes[col / 2] >> (col % 2 * 4) & 15] / 2;
    const int code = four_bit_code(row, col);
    return packing == OW_PACKED_NF4 ? ow_nf4_levels[code] : ow_e4m3_to_f32(fp4_as_fp8[code]) / FP4_MULTIPLE;
}

static void assemble_floats(const ow_packed *tensor, const ow_packed_row *row, uint8_t *to) {
    const float *scale = row->scales;
    for (int64_t col = 0, within = row->lead; col < tensor->cols; col++, within++) {
        if (within == tensor->block) {
            within = 0;
            scale++;
        }
        memcpy(to + col * (int64_t)sizeof(float), &(float){*scale * level_at(tensor->packing, row, col)},
               sizeof(float));
    }
}

void ow_assemble_row(const ow_packed *tensor, const ow_packed_row *row, uint8_t *to) {
    const ow_dtype dtype = ow_packed_dtype(tensor);
    if (dtype == OW_MXFP4)
        assemble_mxfp4(tensor->cols, row, to);
    else if (dtype == OW_F32)
        assemble_floats(tensor, row, to);
    else
        assemble_groups(tensor, row, to);
}
