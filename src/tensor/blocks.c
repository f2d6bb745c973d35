// Writing GGUF's blocks: each part gets the scaling that suits it, those are rounded to what the block can hold, and
// then each value takes the nearest code under the rounded scaling.
#include "tensor/blocks.h"

#include "base/numbers.h"

#include <math.h>

enum { MOST_PARTS = OW_LARGE_BLOCK / 16 };

typedef struct {
    int least, most;
} range;

static range range_of(ow_bit_field field) {
    return (range){-field.zero, (1 << (field.low.count + field.high.count)) - 1 - field.zero};
}

// The divisor may be 0.
static float ratio(float value, float divisor) {
    return divisor != 0 ? value / divisor : 0;
}

static int nearest_within(range limits, float value) {
    const float clamped = value > (float)limits.least ? OW_MIN(value, (float)limits.most) : (float)limits.least;
    return (int)(clamped - (float)limits.least + 0.5F) + limits.least;
}

static int nearest_level(const float *levels, float value) {
    int best = 0;
    for (int code = 1; code < 16; code++)
        best = fabsf(levels[code] - value) < fabsf(levels[best] - value) ? code : best;
    return best;
}

// The field's bits must be zero.
static void write_field(uint8_t *block, ow_bit_field field, int number) {
    const unsigned bits = (unsigned)(field.low.count == 8 ? number : number + field.zero);
    block[field.low.at] |= (uint8_t)((bits & ((1U << field.low.count) - 1)) << field.low.shift);
    block[field.high.at] |= (uint8_t)((bits >> field.low.count & ((1U << field.high.count) - 1)) << field.high.shift);
}

// The value of the largest size, with its sign.
static float extreme_of(const float *values, int count) {
    float extreme = 0;
    for (int i = 0; i < count; i++)
        extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
    return extreme;
}

// Takes the codes that `scaling` gives, and replaces it by the least-squares line through them. Returns the squared
// error. With `from_zero` the offset may not be negative.
static double refit(const float *values, int count, range codes, bool from_zero, ow_scaling *scaling) {
    const float inverse = ratio(1, scaling->scale);
    int sum_c = 0, sum_cc = 0;
    double sum_v = 0, sum_cv = 0, sum_vv = 0;
    for (int i = 0; i < count; i++) {
        const int code = nearest_within(codes, (values[i] + scaling->offset) * inverse);
        const double value = values[i];
        sum_c += code;
        sum_cc += code * code;
        sum_v += value;
        sum_cv += code * value;
        sum_vv += value * value;
    }
    const int spread = count * sum_cc - sum_c * sum_c;
    double scale = spread > 0 ? (count * sum_cv - sum_c * sum_v) / spread : 0, offset = (scale * sum_c - sum_v) / count;
    if (from_zero && offset < 0) {
        offset = 0;
        scale = sum_cc > 0 ? sum_cv / sum_cc : 0;
    }
    *scaling = (ow_scaling){(float)scale, (float)offset};
    return sum_vv - scale * sum_cv + offset * sum_v;
}

// Steps a little wider or narrower than the values' range asks for often fit better, so several are tried.
static ow_scaling fit_with_offset(const float *values, int count, range codes, bool from_zero) {
    float least = from_zero ? 0 : values[0], most = values[0];
    for (int i = 0; i < count; i++) {
        least = OW_MIN(least, values[i]);
        most = OW_MAX(most, values[i]);
    }
    ow_scaling best = {0};
    double best_error = INFINITY;
    for (int attempt = -5; attempt <= 5; attempt++) {
        ow_scaling scaling = {(most - least) / ((float)codes.most + 0.2F * (float)attempt), -least};
        const double error = refit(values, count, codes, from_zero, &scaling);
        best = error < best_error ? scaling : best;
        best_error = OW_MIN(error, best_error);
    }
    return best;
}

static ow_scaling fit_part(ow_dtype dtype, const float *values) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    const range codes = range_of(ow_code_field(dtype, 0));
    if (shape.offset_at)
        return fit_with_offset(values, shape.part, codes, shape.values == OW_LARGE_BLOCK);
    const float extreme = extreme_of(values, shape.part), *levels = ow_block_levels(dtype);
    if (dtype == OW_Q8_0) // llama.cpp's kernels negate codes, so -128 must not occur
        return (ow_scaling){fabsf(extreme) / (float)codes.most};
    return (ow_scaling){extreme / (levels ? levels[0] : (float)codes.least)};
}

// Writes the parts' numbers as an f16 at byte `at` times a multiplier for each.
static void write_scaled(ow_dtype dtype, const float *numbers, int parts, int at, bool offsets, uint8_t *block) {
    const range limits = range_of(offsets ? ow_offset_multiplier_field(dtype, 0) : ow_multiplier_field(dtype, 0));
    const float common = extreme_of(numbers, parts) / (float)(limits.least < 0 ? limits.least : limits.most);
    const ow_dtype scale_dtype = ow_has_bf16_scale(dtype) ? OW_BF16 : OW_F16;
    float stored;
    ow_row_from_f32(scale_dtype, &common, 1, block + at);
    ow_row_to_f32(scale_dtype, block + at, 1, 0, 1, &stored);
    for (unsigned part = 0; part < (unsigned)parts; part++)
        write_field(block, offsets ? ow_offset_multiplier_field(dtype, part) : ow_multiplier_field(dtype, part),
                    nearest_within(limits, ratio(numbers[part], stored)));
}

static void write_scalings(ow_dtype dtype, const float *values, uint8_t *block) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    if (dtype == OW_MXFP4) { // the extreme value's leading bit goes to level 8
        const float extreme = extreme_of(values, shape.values);
        block[0] = (uint8_t)(extreme != 0 ? OW_MAX(ilogbf(extreme) + 125, 0) : 0);
        return;
    }
    const int parts = shape.values / shape.part;
    float scales[MOST_PARTS] = {0}, offsets[MOST_PARTS] = {0};
    for (int part = 0; part < parts; part++, values += shape.part) {
        const ow_scaling scaling = fit_part(dtype, values);
        scales[part] = scaling.scale;
        offsets[part] = scaling.offset;
    }
    write_scaled(dtype, scales, parts, shape.scale_at, false, block);
    if (shape.offset_at)
        write_scaled(dtype, offsets, parts, shape.offset_at, true, block);
}

void ow_block_from_f32(ow_dtype dtype, const float *values, uint8_t *block) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    bool finite = true;
    for (int i = 0; i < shape.values; i++)
        finite = finite && isfinite(values[i]);
    memset(block, finite ? 0 : 0xff, (size_t)shape.bytes);
    if (!finite)
        return;
    write_scalings(dtype, values, block);
    const float *levels = ow_block_levels(dtype);
    const range codes = range_of(ow_code_field(dtype, 0));
    for (unsigned first = 0; first < (unsigned)shape.values; first += (unsigned)shape.part) {
        const ow_scaling scaling = ow_part_scaling(dtype, block, ow_block_scaling(dtype, block), first);
        for (unsigned i = first; i < first + (unsigned)shape.part; i++) {
            const float level = ratio(values[i] + scaling.offset, scaling.scale);
            write_field(block, ow_code_field(dtype, i),
                        levels ? nearest_level(levels, level)
                               : OW_MAX(nearest_within(codes, level), dtype == OW_Q8_0 ? -127 : codes.least));
        }
    }
}
