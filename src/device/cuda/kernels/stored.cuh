// Reads a stored matrix in pieces of 8 or 16 neighbours in a row, with wide loads. A piece starts at a multiple of its
// size, so its values share their scales.
#pragma once

#include "device/cuda/kernels/products.h"
#include "device/cuda/kernels/rows.cuh"

#define FOR_EACH(i, count) OW_UNROLL for (int i = 0; i < (count); i++)

template <int size> struct piece { float values[size]; };

struct bf16_piece {
    uint32_t pairs[8];
};

// Puts the dtype's table, if it has one, into the first OW_LEVELS_BYTES of shared memory. The whole block calls it.
OW_DEVICE void load_levels(ow_dtype dtype) {
    const bool iq4 = dtype == OW_IQ4_NL || dtype == OW_IQ4_XS;
    if (!iq4 && dtype != OW_NF4 && dtype != OW_MXFP4)
        return;
    if (threadIdx.x < 16)
        ((float *)shared_memory())[threadIdx.x] = (iq4               ? iq4_levels
                                                   : dtype == OW_NF4 ? nf4_levels
                                                                     : mxfp4_levels)[threadIdx.x];
    __syncthreads();
}

// Unless they are `aligned` to their size or to 16 bytes, this loads the aligned 8 bytes around them too, which lie in
// the same page.
template <bool aligned, int count> OW_DEVICE void load_words(const uint8_t *from, uint32_t (&to)[count]) {
    if constexpr (aligned && count >= 4) {
        FOR_EACH(i, count / 4) {
            const uint4 words = ((const uint4 *)from)[i];
            to[4 * i] = words.x, to[4 * i + 1] = words.y, to[4 * i + 2] = words.z, to[4 * i + 3] = words.w;
        }
    } else {
        const unsigned skew = aligned ? 0 : (unsigned)((uintptr_t)from % 8);
        uint32_t around[count + 2];
        FOR_EACH(i, count / 2 + 1) {
            const uint2 words = i < count / 2 || skew ? ((const uint2 *)(from - skew))[i] : uint2{};
            around[2 * i] = words.x, around[2 * i + 1] = words.y;
        }
        FOR_EACH(i, count + 1) {
            around[i] = skew < 4 ? around[i] : around[i + 1];
        }
        FOR_EACH(i, count) {
            to[i] = (uint32_t)(((uint64_t)around[i + 1] << 32 | around[i]) >> (skew % 4 * 8));
        }
    }
}

// Of f32, f16 or bf16.
OW_DEVICE float stored_float(ow_dtype dtype, const void *row, unsigned col) {
    if (dtype == OW_F32)
        return load_f32((const uint8_t *)row + 4 * col);
    const uint16_t code = load_16((const uint8_t *)row + 2 * col);
    return dtype == OW_F16 ? widen_f16(code) : ow_bf16_to_f32(code);
}

// Four neighbours in a row of f32, with zeros outside the matrix. Nothing waits for them until they are used.
OW_DEVICE float4 fetch_quad(const ow_tensor &matrix, int row, int col) {
    const float *from = (const float *)ow_row(&matrix, row) + col;
    const int count = row < matrix.rows ? matrix.cols - col : 0;
    if (count >= 4 && (uintptr_t)from % 16 == 0)
        return *(const float4 *)from;
    return {count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

#if OW_HAS_AMPERE
// sums += A B^T, where lane 4g + t has quad t of A's rows g and g + 8, and of B's row g.
OW_DEVICE void multiply_quads(float (&sums)[4], float4 upper, float4 lower, float4 b) {
    const uint32_t a[4] = {pack_bf16(upper.x, upper.y), pack_bf16(lower.x, lower.y), pack_bf16(upper.z, upper.w),
                           pack_bf16(lower.z, lower.w)};
    mma_bf16(sums, a, pack_bf16(b.x, b.y), pack_bf16(b.z, b.w));
}
#endif

// A piece's codes have a byte each.
template <bool aligned, int count> OW_DEVICE void load_codes(const uint8_t *from, ow_bits bits, uint32_t (&to)[count]) {
    load_words<aligned>(from + bits.at, to);
    FOR_EACH(i, count) {
        to[i] = to[i] >> bits.shift & 0x01010101U * ((1U << bits.count) - 1);
    }
}

// Code i of four, less `zero`. A card converts integers at a fraction of the rate at which it adds.
OW_DEVICE float code_less(uint32_t codes, int i, int zero) {
    return float_of(pick_bytes(codes, 0x4b000000U, 0x7440U + i % 4)) - (float)(0x800000 + zero);
}

OW_DEVICE float level_of(uint32_t codes, int i) {
    return *(const float *)(shared_memory() + pick_bytes(codes * 4, 0, 0x4440U + i % 4));
}

// Moved into an f16's place, an E4M3 code is 256 times too small.
OW_DEVICE float small_e4m3(uint32_t codes, int i) {
    const uint32_t pair = pick_bytes(codes, 0, i % 4 < 2 ? 0x1404U : 0x3424U);
    return widen_f16((uint16_t)(((pair & 0x80008000U) | (pair >> 1 & 0x3f803f80U)) >> (i % 2 * 16)));
}

template <ow_dtype dtype, int size> OW_DEVICE piece<size> float_piece(const uint8_t *row, unsigned col) {
    constexpr int per_word = dtype == OW_F32 ? 1 : 2;
    uint32_t words[size / per_word];
    piece<size> result;
    load_words<true>(row + col * (4 / per_word), words);
    FOR_EACH(i, size) {
        const uint32_t word = words[i / per_word];
        result.values[i] = dtype == OW_F32   ? float_of(word)
                           : dtype == OW_F16 ? widen_f16((uint16_t)(word >> (i % 2 * 16)))
                                             : float_of(i % 2 ? word & 0xffff0000U : word << 16);
    }
    return result;
}

template <ow_dtype dtype, int size, bool aligned>
OW_DEVICE piece<size> group_piece(const uint8_t *row, unsigned cols, unsigned col) {
    constexpr unsigned half = OW_GROUP / 2;
    const unsigned start = 4 * ((cols + OW_GROUP - 1) / OW_GROUP), group = col / OW_GROUP;
    const float scale = aligned ? ((const float *)row)[group] : load_f32(row + 4 * group);
    uint32_t codes[size / 4];
    piece<size> result;
    load_codes<aligned>(row,
                        dtype == OW_NF4 ? ow_make_bits(start + group * half + col % half, col / half % 2 * 4, 4)
                                        : ow_make_bits(start + col, 0, 8),
                        codes);
    FOR_EACH(i, size) {
        result.values[i] = dtype == OW_NF4    ? scale * level_of(codes[i / 4], i)
                           : dtype == OW_INT8 ? scale * code_less(codes[i / 4] ^ 0x80808080U, i, 128)
                                              : 256 * scale * small_e4m3(codes[i / 4], i);
    }
    return result;
}

// The scaling of a part of a Q4_K or Q5_K block, from one load of its first 16 bytes.
template <bool aligned> OW_DEVICE ow_scaling six_bit_scaling(const uint8_t *block, unsigned part) {
    uint32_t words[4];
    load_words<aligned>(block, words);
    const auto read = [&](ow_bits bits) {
        const uint32_t word = bits.at < 8 ? words[1] : bits.at < 12 ? words[2] : words[3];
        return word >> (bits.at % 4 * 8 + bits.shift) & ((1U << bits.count) - 1);
    };
    const auto multiplied = [&](unsigned which) {
        const ow_bit_field field = ow_six_bit_field(which, part);
        return widen_f16((uint16_t)(words[0] >> (16 * which))) *
               code_less(read(field.low) | read(field.high) << 4, 0, 0);
    };
    return {multiplied(0), multiplied(1)};
}

template <ow_dtype dtype, int size, bool aligned> OW_DEVICE piece<size> block_piece(const uint8_t *row, unsigned col) {
    constexpr bool has_levels = dtype == OW_IQ4_NL || dtype == OW_IQ4_XS || dtype == OW_MXFP4;
    const ow_block_shape shape = ow_shape_of_block(dtype);
    const unsigned first = col % (unsigned)shape.values;
    const uint8_t *block = row + col / (unsigned)shape.values * (unsigned)shape.bytes;
    const ow_bit_field field = ow_code_field(dtype, first);
    uint32_t codes[size / 4], high[size / 4] = {};
    load_codes<aligned>(block, field.low, codes);
    if (ow_has_fifth_bits(dtype)) {
        FOR_EACH(i, size / 4) {
            high[i] = (block[field.high.at + i / 2] >> (i % 2 * 4) & 15U) * 0x204081U & 0x01010101U;
        }
    } else if (field.high.count > 0) {
        load_codes<aligned>(block, field.high, high);
    }
    FOR_EACH(i, size / 4) {
        codes[i] = dtype == OW_Q8_0 ? codes[i] ^ 0x80808080U : codes[i] | high[i] << field.low.count;
    }
    const ow_scaling scaling = dtype == OW_Q4_K || dtype == OW_Q5_K
                                   ? six_bit_scaling<aligned>(block, first / 32)
                                   : ow_part_scaling(dtype, block, ow_block_scaling(dtype, block), first);
    piece<size> result;
    FOR_EACH(i, size) {
        const float level = has_levels ? level_of(codes[i / 4], i) : code_less(codes[i / 4], i, field.zero);
        result.values[i] = fmaf(scaling.scale, level, -scaling.offset);
    }
    return result;
}

template <ow_dtype dtype, int size, bool aligned>
OW_DEVICE piece<size> piece_of(const uint8_t *row, unsigned cols, unsigned col) {
    if constexpr (dtype <= OW_BF16)
        return float_piece<dtype, size>(row, col);
    else if constexpr (dtype <= OW_NF4)
        return group_piece<dtype, size, aligned>(row, cols, col);
    else
        return block_piece<dtype, size, aligned>(row, col);
}

// Calls `use` with a piece at any address. Past the row's end, floats are zeros. This is much code, to be outlined.
template <int size, class Use>
OW_DEVICE auto with_piece(ow_dtype dtype, const uint8_t *row, unsigned cols, unsigned col, Use use) {
#define CASE(name) \
    case name:     \
        return use(piece_of<name, size, false>(row, cols, col))
    switch (dtype) {
        CASE(OW_INT8);
        CASE(OW_FP8);
        CASE(OW_NF4);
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
    switch (col + size <= cols && (uintptr_t)row % 16 == 0 ? (int)dtype : -1) {
        CASE(OW_F32);
        CASE(OW_F16);
        CASE(OW_BF16);
    default:
        break;
    }
#undef CASE
    piece<size> result;
    FOR_EACH(i, size) {
        result.values[i] = col + i < cols ? stored_float(dtype, row, col + i) : 0;
    }
    return use(result);
}

template <int size> OW_OUTLINED piece<size> any_piece(ow_dtype dtype, const uint8_t *row, unsigned cols, unsigned col) {
    return with_piece<size>(dtype, row, cols, col, [](const piece<size> &values) { return values; });
}

template <int size> OW_DEVICE void keep(piece<size> &to, const piece<size> &from) {
    to = from;
}

OW_DEVICE void keep(bf16_piece &to, const piece<16> &from) {
    FOR_EACH(i, 8) {
        to.pairs[i] = bf16_pair(from.values[2 * i], from.values[2 * i + 1]);
    }
}

// Where some pieces lie. Each starts within its row.
template <int count> struct piece_places {
    const uint8_t *rows[count];
    unsigned cols[count];
};

template <ow_dtype dtype, int size, bool aligned, class Piece, int count>
OW_DEVICE void load_pieces_of(unsigned cols, const piece_places<count> &from, Piece (&to)[count]) {
    FOR_EACH(i, count) {
        if constexpr (dtype == OW_BF16 && sizeof(Piece) < sizeof(piece<size>))
            load_words<true>(from.rows[i] + 2 * from.cols[i], to[i].pairs);
        else
            keep(to[i], piece_of<dtype, size, aligned>(from.rows[i], cols, from.cols[i]));
    }
}

// Whether every piece is whole, and the codes of groups start on 16 bytes as the rows do.
OW_DEVICE bool has_aligned_pieces(const ow_tensor &matrix, int size) {
    const int64_t groups = ow_ceil_div(matrix.cols, OW_GROUP);
    return ((uintptr_t)matrix.data | (uintptr_t)matrix.stride) % 16 == 0 &&
           (matrix.dtype <= OW_BF16 ? matrix.cols % size == 0 : ow_has_blocks(matrix.dtype) || groups % 4 == 0);
}

// The common dtypes have code without a branch, so that all their pieces' loads are under way at once.
template <int size, class Piece, int count>
OW_DEVICE void load_pieces(const ow_tensor &matrix, const piece_places<count> &from, Piece (&to)[count]) {
    const unsigned cols = (unsigned)matrix.cols;
    const ow_dtype dtype = matrix.dtype;
#define CASE(name, aligned) \
    case name:              \
        return load_pieces_of<name, size, aligned>(cols, from, to)
    switch (has_aligned_pieces(matrix, size) ? (int)dtype : -1) {
        CASE(OW_F32, true);
        CASE(OW_F16, true);
        CASE(OW_BF16, true);
        CASE(OW_INT8, true);
        CASE(OW_FP8, true);
        CASE(OW_NF4, true);
        CASE(OW_Q4_K, true);
    default:
        break;
    }
    switch (dtype) {
        CASE(OW_Q8_0, false);
        CASE(OW_Q6_K, false);
    default:
        break;
    }
#undef CASE
    FOR_EACH(i, count) {
        keep(to[i], any_piece<size>(dtype, from.rows[i], cols, from.cols[i]));
    }
}
