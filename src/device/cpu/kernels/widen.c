// Stored rows as f32. Whole vectors are converted here; ragged ends go through ow_row_to_f32, which gives equal values.
#include "base/numbers.h"
#include "device/cpu/kernels/gemm.h"
#include "device/cpu/kernels/stored_blocks.h"

// Each of these returns how many values it has made.
OW_INLINE int64_t widen_floats(ow_dtype dtype, const char *row, int64_t first, int64_t count, float *values) {
    int64_t done = 0;
#pragma GCC unroll 2
    for (; done + LANES <= count; done += LANES)
        vec_store(values + done, stored_floats(dtype, row, first + done));
    return done;
}

// What codes [index, index + LANES) of a group stand for.
OW_INLINE vec decode(ow_dtype dtype, const char *codes, int index) {
    if (dtype == OW_INT8)
        return __builtin_convertvector(stored_bytes(codes + index), vec);
    if (dtype == OW_FP8)
        return minifloat_lanes((uvec)stored_bytes(codes + index), 3, 7, 7);
    uvec pairs = (uvec)stored_bytes(codes + index % (OW_GROUP / 2));
    return level_lanes(ow_nf4_levels, index < OW_GROUP / 2 ? pairs : pairs >> 4);
}

// `first` is a multiple of LANES.
OW_INLINE int64_t widen_groups(ow_dtype dtype, const char *row, int64_t cols, int64_t first, int64_t count,
                               float *values) {
    const char *all_codes = row + ow_ceil_div(cols, OW_GROUP) * (int64_t)sizeof(float);
    int64_t done = 0;
    while (done + LANES <= count) {
        int64_t group = (first + done) / OW_GROUP;
        int index = (int)((first + done) % OW_GROUP);
        const char *codes = all_codes + group * (dtype == OW_NF4 ? OW_GROUP / 2 : OW_GROUP);
        float scale;
        memcpy(&scale, row + group * (int64_t)sizeof scale, sizeof scale);
        if (index == 0 && done + OW_GROUP <= count) {
#pragma GCC unroll 16
            for (int i = 0; i < OW_GROUP; i += LANES)
                vec_store(values + done + i, scale * decode(dtype, codes, i));
            done += OW_GROUP;
        } else {
            vec_store(values + done, scale * decode(dtype, codes, index));
            done += LANES;
        }
    }
    return done;
}

OW_INLINE void widen_units(ow_dtype dtype, const uint8_t *row, unsigned unit, unsigned end, float *values) {
    const ow_block_shape shape = ow_shape_of_block(dtype);
    const unsigned per_block = (unsigned)shape.values / UNIT;
    while (unit < end) {
        const uint8_t *block = row + (size_t)(unit / per_block) * (size_t)shape.bytes;
        const ow_scaling of_block = ow_block_scaling(dtype, block);
        do {
            const unsigned first = unit % per_block * UNIT;
            vec made[UNIT / LANES]; // stored last, or the block's bytes would have to be read again after each
            block_unit(dtype, block, of_block, first, made);
#pragma GCC unroll 8
            for (int i = 0; i < UNIT / LANES; i++, values += LANES)
                vec_store(values, made[i]);
        } while (++unit < end && unit % per_block != 0);
    }
}

static void widen_any_units(ow_dtype dtype, const uint8_t *row, unsigned unit, unsigned end, float *values) {
#define CASE(constant)                                 \
    case constant:                                     \
        widen_units(constant, row, unit, end, values); \
        break
    switch (dtype) {
        CASE(OW_Q4_0);
        CASE(OW_Q4_1);
        CASE(OW_Q5_0);
        CASE(OW_Q5_1);
        CASE(OW_Q8_0);
        CASE(OW_Q2_K);
        CASE(OW_Q3_K);
        CASE(OW_Q4_K);
        CASE(OW_Q5_K);
        CASE(OW_Q6_K);
        CASE(OW_IQ4_NL);
        CASE(OW_IQ4_XS);
        CASE(OW_MXFP4);
        CASE(OW_Q4_BF16);
        CASE(OW_Q5_BF16);
    default:
        break;
    }
#undef CASE
}

// A row holds whole blocks, so a unit of which only a part is wanted can be made whole, aside.
static void widen_blocks(ow_dtype dtype, const uint8_t *row, unsigned first, unsigned end, float *values) {
    while (first < end) {
        const unsigned unit = first / UNIT, lead = first % UNIT;
        unsigned count = (end - first) / UNIT * UNIT;
        if (lead == 0 && count > 0) {
            widen_any_units(dtype, row, unit, end / UNIT, values);
        } else {
            float whole[UNIT];
            count = OW_MIN(end - first, UNIT - lead);
            widen_any_units(dtype, row, unit, unit + 1, whole);
            memcpy(values, whole + lead, count * sizeof(float));
        }
        first += count;
        values += count;
    }
}

static int64_t widen_vectors(ow_dtype dtype, const char *row, int64_t cols, int64_t first, int64_t count,
                             float *values) {
    switch (dtype) {
    case OW_F32:
        return widen_floats(OW_F32, row, first, count, values);
    case OW_F16:
        return widen_floats(OW_F16, row, first, count, values);
    case OW_BF16:
        return widen_floats(OW_BF16, row, first, count, values);
    case OW_INT8:
        return widen_groups(OW_INT8, row, cols, first, count, values);
    case OW_FP8:
        return widen_groups(OW_FP8, row, cols, first, count, values);
    default:
        return widen_groups(OW_NF4, row, cols, first, count, values);
    }
}

void OW_ISA_NAME(ow_widen)(const ow_tensor *tensor, int64_t row, int64_t first, int64_t count, float *values) {
    const char *bytes = ow_row(tensor, row);
    if (ow_has_blocks(tensor->dtype)) {
        widen_blocks(tensor->dtype, (const uint8_t *)bytes, (unsigned)first, (unsigned)(first + count), values);
        return;
    }
    int64_t done = 0;
    if (tensor->dtype > OW_BF16 && first % LANES != 0) {
        done = OW_MIN(count, LANES - first % LANES);
        ow_row_to_f32(tensor->dtype, bytes, tensor->cols, first, done, values);
    }
    done += widen_vectors(tensor->dtype, bytes, tensor->cols, first + done, count - done, values + done);
    if (done < count)
        ow_row_to_f32(tensor->dtype, bytes, tensor->cols, first + done, count - done, values + done);
}
