#include "tensor/dtype.h"

#include "base/numbers.h"
#include "tensor/blocks.h"

#include <math.h>

const float ow_nf4_levels[16] = OW_NF4_LEVELS;

// A small binary float: f16 and E4M3 differ only in these.
typedef struct {
    int mantissa_bits, bias, sign_bit;
} minifloat;

static const minifloat half = {10, 15, 15}, e4m3 = {3, 7, 7};

// For finite codes. Shifted into an f32's place, a code is off only by the difference of the biases.
static inline float minifloat_value(minifloat format, uint32_t code) {
    uint32_t magnitude = code & ((1U << format.sign_bit) - 1);
    float value =
        magnitude >> format.mantissa_bits
            ? ow_f32_from_bits((magnitude << (23 - format.mantissa_bits)) + ((uint32_t)(127 - format.bias) << 23))
            : (float)magnitude * ow_f32_from_bits((uint32_t)(128 - format.bias - format.mantissa_bits) << 23);
    return code >> format.sign_bit ? -value : value;
}

// For values within the format's range. Ties go to even.
static inline uint32_t minifloat_code(minifloat format, float value) {
    uint32_t bits, dropped = (uint32_t)(23 - format.mantissa_bits);
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = bits >> 31 << format.sign_bit, magnitude = bits & 0x7fffffffU;
    if (magnitude < (uint32_t)(128 - format.bias) << 23) // subnormal: a whole number of the smallest step
        return sign | (uint32_t)lrintf(fabsf(value) *
                                       ow_f32_from_bits((uint32_t)(126 + format.bias + format.mantissa_bits) << 23));
    magnitude -= (uint32_t)(127 - format.bias) << 23;
    return sign | (magnitude + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
}

static uint16_t f32_to_f16(float value) {
    if (isnan(value))
        return 0x7e00;
    if (fabsf(value) >= 65520.0F)
        return value < 0 ? 0xfc00 : 0x7c00;
    return (uint16_t)minifloat_code(half, value);
}

const char *ow_dtype_name(ow_dtype dtype) {
    static const char *const names[OW_DTYPE_COUNT] = {
        "f32",  "f16",  "bf16", "int8", "fp8",  "nf4",    "q4_0",   "q4_1",  "q5_0",    "q5_1",   "q8_0",
        "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "mxfp4", "q4_bf16", "q5_bf16"};
    return names[dtype];
}

int ow_block_values(ow_dtype dtype) {
    return ow_has_blocks(dtype) ? ow_shape_of_block(dtype).values : dtype > OW_BF16 ? OW_GROUP : 1;
}

size_t ow_row_bytes(ow_dtype dtype, int64_t cols) {
    if (dtype <= OW_BF16)
        return (size_t)cols * (dtype == OW_F32 ? 4 : 2);
    if (ow_has_blocks(dtype))
        return (size_t)ow_ceil_div(cols, ow_block_values(dtype)) * (size_t)ow_shape_of_block(dtype).bytes;
    return (size_t)ow_ceil_div(cols, OW_GROUP) * (sizeof(float) + (dtype == OW_NF4 ? OW_GROUP / 2 : OW_GROUP));
}

static float dequantize(ow_dtype dtype, const uint8_t *row, int64_t cols, int64_t index) {
    const uint8_t *codes = row + ow_ceil_div(cols, OW_GROUP) * (int64_t)sizeof(float);
    int64_t group = index / OW_GROUP, within = index % OW_GROUP;
    float scale;
    memcpy(&scale, row + group * (int64_t)sizeof scale, sizeof scale);
    if (dtype == OW_INT8)
        return scale * (float)(int8_t)codes[index];
    if (dtype == OW_FP8)
        return scale * minifloat_value(e4m3, codes[index]);
    uint8_t pair = codes[group * (OW_GROUP / 2) + within % (OW_GROUP / 2)];
    return scale * ow_nf4_levels[within < OW_GROUP / 2 ? pair & 15 : pair >> 4];
}

static void blocks_to_f32(ow_dtype dtype, const uint8_t *row, int64_t first, int64_t count, float *values) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    const float *levels = ow_block_levels(dtype);
    for (int64_t col = first, end = first + count; col < end;) {
        const uint8_t *block = row + col / shape.values * shape.bytes;
        unsigned i = (unsigned)(col % shape.values);
        const ow_scaling scaling = ow_part_scaling(dtype, block, ow_block_scaling(dtype, block), i);
        for (const int64_t part_end = OW_MIN(end, col - col % shape.part + shape.part); col < part_end; col++, i++) {
            const int code = ow_read_field(block, ow_code_field(dtype, i));
            values[col - first] = scaling.scale * (levels ? levels[code] : (float)code) - scaling.offset;
        }
    }
}

void ow_row_to_f32(ow_dtype dtype, const void *row, int64_t cols, int64_t first, int64_t count, float *values) {
    const uint8_t *bytes = row;
    if (dtype == OW_F32) {
        memcpy(values, bytes + first * 4, (size_t)count * 4);
    } else if (dtype <= OW_BF16) {
        for (int64_t i = 0; i < count; i++) {
            uint16_t code;
            memcpy(&code, bytes + (first + i) * 2, sizeof code);
            values[i] = dtype == OW_F16 ? ow_f16_to_f32(code) : ow_bf16_to_f32(code);
        }
    } else if (ow_has_blocks(dtype)) {
        blocks_to_f32(dtype, bytes, first, count, values);
    } else {
        for (int64_t i = 0; i < count; i++)
            values[i] = dequantize(dtype, bytes, cols, first + i);
    }
}

static uint8_t nearest_nf4(float value) {
    uint8_t code = 0;
    for (int i = 0; i < 15; i++)
        code += value > (ow_nf4_levels[i] + ow_nf4_levels[i + 1]) / 2;
    return code;
}

// Writes a whole group's codes and returns its scale, which is NaN if a value was not finite.
static float quantize_group(ow_dtype dtype, const float *values, int64_t count, uint8_t *codes) {
    const float top = dtype == OW_INT8 ? 127.0F : dtype == OW_FP8 ? 448.0F : 1.0F;
    float scaled[OW_GROUP] = {0}, largest = 0;
    bool finite = true;
    for (int64_t i = 0; i < count; i++) {
        finite = finite && isfinite(values[i]);
        largest = OW_MAX(largest, fabsf(values[i]));
    }
    for (int64_t i = 0; finite && largest > 0 && i < count; i++)
        scaled[i] = values[i] / largest * top;
    if (dtype == OW_NF4) {
        for (int i = 0; i < OW_GROUP / 2; i++)
            codes[i] = (uint8_t)(nearest_nf4(scaled[i]) | nearest_nf4(scaled[i + OW_GROUP / 2]) << 4);
    } else {
        for (int i = 0; i < OW_GROUP; i++)
            codes[i] = dtype == OW_INT8 ? (uint8_t)lrintf(scaled[i]) : (uint8_t)minifloat_code(e4m3, scaled[i]);
    }
    return finite ? largest / top : NAN;
}

void ow_row_from_f32(ow_dtype dtype, const float *values, int64_t cols, void *row) {
    uint8_t *bytes = row;
    if (dtype == OW_F32) {
        memcpy(bytes, values, (size_t)cols * 4);
    } else if (dtype <= OW_BF16) {
        for (int64_t i = 0; i < cols; i++) {
            uint16_t code = dtype == OW_F16 ? f32_to_f16(values[i]) : ow_f32_to_bf16(values[i]);
            memcpy(bytes + i * 2, &code, sizeof code);
        }
    } else if (ow_has_blocks(dtype)) {
        const ow_block_shape shape = ow_shape_of_block(dtype);
        for (int64_t first = 0; first < cols; first += shape.values, bytes += shape.bytes) {
            float padded[OW_LARGE_BLOCK];
            const size_t count = (size_t)OW_MIN(shape.values, cols - first);
            memcpy(padded, values + first, count * sizeof(float));
            memset(padded + count, 0, ((size_t)shape.values - count) * sizeof(float));
            ow_block_from_f32(dtype, padded, bytes);
        }
    } else {
        int64_t groups = ow_ceil_div(cols, OW_GROUP), code_bytes = dtype == OW_NF4 ? OW_GROUP / 2 : OW_GROUP;
        uint8_t *codes = bytes + groups * (int64_t)sizeof(float);
        for (int64_t g = 0; g < groups; g++) {
            int64_t first = g * OW_GROUP;
            float scale = quantize_group(dtype, values + first, OW_MIN(OW_GROUP, cols - first), codes + g * code_bytes);
            memcpy(bytes + g * (int64_t)sizeof scale, &scale, sizeof scale);
        }
    }
}
