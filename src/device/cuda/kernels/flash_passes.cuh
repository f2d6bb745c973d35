// Flash attention's passes, for either arithmetic. An arithmetic `A` gives:
//   dtype, element_bytes   what tiles hold in shared memory
//   stages                 how many tiles of visitors are there at once
//   copy, wait             move a chunk to shared memory, and wait for this thread's chunks
//   residents              a warp's, which `take` finds, and whose `add_dots` makes sums += residents visitors^T
//   add_weighted           sums += weights visitors
// Each output is summed by one thread, in an order that only the pack decides.
#pragma once

#include "device/cuda/kernels/flash_walk.cuh"

#define LOG2_E 1.4426950408889634F
#define LN_2 0.6931471805599453F

template <class A, ow_flash_pass pass_, int size_, int slabs_, int visitors_, int parts, int parked_,
          bool sparse_ = false>
struct tiling : A {
    static constexpr ow_flash_pass pass = pass_;
    static constexpr bool of_keys = pass == OW_FLASH_DKV, sparse = sparse_;
    static constexpr int size = size_, slabs = slabs_, visitors = visitors_, parked = parked_;
    static constexpr int resident_count = OW_FLASH_WARPS * slabs * OW_FLASH_SLAB;
    static constexpr int resident_inputs = pass == OW_FLASH_DQ || pass == OW_FLASH_DKV ? 2 : 1;
    static constexpr int octets = visitors / 8, output_octets = size / parts / 8;
    static constexpr int row_bytes = size * A::element_bytes, pitch = row_bytes + OW_FLASH_CHUNK;
    // Shared memory has two tiles of visitors for each stage, and then what is parked.
    static constexpr int tile_bytes = visitors * pitch, stages_bytes = 2 * A::stages * tile_bytes;
};

template <class T> using residents_of = typename T::template residents<T>;

// The inputs whose products are the scores (0), and the gradients of the weights (1).
OW_DEVICE int input_of(bool keys, int which) {
    return keys ? (which ? OW_FLASH_V : OW_FLASH_K) : (which ? OW_FLASH_DO : OW_FLASH_Q);
}

OW_DEVICE char *statistics_of(const ow_flash_arguments &args, int head, int row) {
    return args.statistics + ((int64_t)head * args.lse.rows + row) * OW_FLASH_CHUNK;
}

// ---- Tiles. Their rows from `count` on, and their columns past the head's, become zeros and are not read ----

// For any input, in any order: row i of the tile is row_of(i) in head_of(i).
template <class T, class R, class H>
OW_DEVICE void gather_rows(char *to, int rows, const ow_flash_input &input, int count, R row_of, H head_of) {
    constexpr int octets = T::size / OW_OCTET;
    OW_NO_UNROLL
    for (unsigned i = threadIdx.x; i < (unsigned)rows * octets; i += OW_FLASH_THREADS) {
        const int here = (int)(i / octets), col = (int)(i % octets) * OW_OCTET;
        const int start = head_of(here) * input.head_cols, cols = here < count ? input.head_cols : 0;
        const ow_tensor row = {to + here * T::pitch, 0, 1, T::size, T::dtype};
        if (T::dtype == OW_BF16 && input.has_chunks)
            T::copy(address_of(row, 0, col), address_of(input.rows, row_of(here), start + col), col < cols);
        else
            store_octet(row, 0, col, fetch_octet(input.rows, row_of(here), start + col, start + cols).widened());
    }
}

// For an input that has chunks.
template <class T> OW_DEVICE void fetch_rows(char *to, const ow_flash_input &input, const visit &tile) {
    constexpr int chunks = T::row_bytes / OW_FLASH_CHUNK, step = OW_FLASH_THREADS / chunks;
    static_assert(T::visitors % step == 0, "every thread copies as many chunks");
    const int row = (int)(threadIdx.x / chunks), offset = (int)(threadIdx.x % chunks) * OW_FLASH_CHUNK;
    const int head_bytes = input.head_cols * T::element_bytes, rest = offset < head_bytes ? tile.count - row : 0;
    const char *from = (const char *)ow_row(&input.rows, tile.first_row + row) + (tile.head * head_bytes + offset);
    FOR_UNROLLED(i, T::visitors / step) {
        T::copy(to + (row + i * step) * T::pitch + offset, from + i * step * input.rows.stride, i * step < rest);
    }
}

template <class T> OW_DEVICE void fetch_visitors(const ow_flash_arguments &args, const visit &tile, char *to) {
    const auto input = [&](int which) -> const ow_flash_input & { return args.input[input_of(!T::of_keys, which)]; };
    if (input(0).has_chunks && input(1).has_chunks) {
        FOR_UNROLLED(which, 2) fetch_rows<T>(to + which * T::tile_bytes, input(which), tile);
    } else {
        OW_NO_UNROLL
        for (int which = 0; which < 2; which++)
            gather_rows<T>(
                to + which * T::tile_bytes, T::visitors, input(which), tile.count,
                [&](int i) { return tile.first_row + i; }, [&](int) { return tile.head; });
    }
    const int row = (int)threadIdx.x;
    if (T::of_keys && row < T::visitors)
        T::copy(to + row * T::pitch + T::row_bytes, statistics_of(args, tile.head, tile.first_row + row),
                row < tile.count);
}

// Calls `meet` with each tile of visitors from `next` on that the warp's residents meet, and with where it lies in
// shared memory, which is free again afterwards. Decoding goes no further than `next` does.
template <class T, class F> OW_DEVICE void walk(const ow_flash_arguments &args, const home &own, visit next, F meet) {
    char *const stages = shared_memory();
    if (T::stages == 2 && next.count > 0)
        fetch_visitors<T>(args, next, stages);
    for (int turn = 0; next.count > 0; turn = (turn + 1) % T::stages) {
        const visit tile = next;
        skip_visitors(next, T::visitors);
        if (T::pass != OW_FLASH_DECODE)
            find_visitors<T::of_keys>(args, own, next);
        T::wait();
        __syncthreads(); // every warp has finished with the tile before, and with two stages this one has arrived
        if (T::stages == 1) {
            fetch_visitors<T>(args, tile, stages);
            __syncthreads();
        } else if (next.count > 0) {
            fetch_visitors<T>(args, next, stages + (1 - turn) * 2 * T::tile_bytes);
        }
        if (warp_meets(own, tile, T::slabs, T::visitors))
            meet(tile, stages + turn * 2 * T::tile_bytes);
    }
    __syncthreads();
}

template <class T>
OW_DEVICE void dots(float (&sums)[T::slabs][T::octets][4], const ow_flash_arguments &args,
                    const residents_of<T> &residents, const char *visitors, int which) {
    FOR_ELEMENTS(T::slabs, T::octets) sums[slab][octet][element] = 0;
    residents.add_dots(sums, which, visitors + which * T::tile_bytes, args.head_size);
}

// A score in base 2 is `gain` times what `score` gives: the dot, or under a soft cap the tanh of `inner` times that.
struct scaling {
    float inner, gain;
};

OW_DEVICE scaling scaling_of(const ow_flash_arguments &args) {
    return args.soft_cap != 0 ? scaling{args.scale / args.soft_cap, args.soft_cap * LOG2_E}
                              : scaling{0, args.scale * LOG2_E};
}

template <class T>
OW_DEVICE void score(float (&scores)[T::slabs][T::octets][4], const ow_flash_arguments &args, const home &own,
                     const visit &tile, float inner) {
    if (args.soft_cap != 0) {
        FOR_ELEMENTS(T::slabs, T::octets) scores[slab][octet][element] = tanhf(scores[slab][octet][element] * inner);
    }
    mask(scores, own, tile);
    if constexpr (T::sparse)
        mask_blocks<T::of_keys>(scores, args, own, tile);
}

template <class T>
OW_DEVICE void store(const ow_tensor &output, const float (&sums)[T::slabs][T::output_octets][4], const home &own,
                     int head_size, int first_col, bool adds) {
    FOR_UNROLLED(slab, T::slabs)
    each_octet_of(sums[slab], [&](int row_of_slab, int col, octet values) {
        const int resident = first_resident_of_warp(T::slabs) + slab * OW_FLASH_SLAB + row_of_slab;
        const int row = own.first_row + own.row_of(resident),
                  start = own.head_of(own.output_head, resident) * head_size;
        const int end = resident < own.count ? start + head_size : 0;
        if (adds) {
            const octet before = fetch_octet(output, row, start + first_col + col, end).widened();
            FOR_OCTET(i) values[i] += before[i];
        }
        store_octet(output, row, start + first_col + col, values, end);
    });
}

// ---- Forward ----

// One row's softmax so far: its weights are 2^(score - largest), and add up to `total`.
struct softmax {
    float largest = -INFINITY, total = 0;

    OW_DEVICE float base() const {
        return largest == -INFINITY ? 0 : largest;
    }
    OW_DEVICE float lse() const {
        return (largest + log2f(total)) * LN_2;
    }
    // Takes in the softmax of other keys. Returns the factors of its own sums, and of the other's.
    OW_DEVICE float2 merge(const softmax &other) {
        const float before = largest;
        largest = fmaxf(largest, other.largest);
        const float2 factors = {fast_exp2(before - base()), fast_exp2(other.largest - base())};
        total = total * factors.x + other.total * factors.y;
        return factors;
    }
};

// Turns scores into weights. A row's `largest` follows its scores only once they pass it by much, since the sums must
// then be rescaled. Each of the four lanes that share a row has a part of its `total`.
template <int slabs, int octets, int output_octets>
OW_DEVICE void weigh(softmax (&rows)[slabs][2], float (&scores)[slabs][octets][4],
                     float (&sums)[slabs][output_octets][4], float gain) {
    const float slack = 8;
    float largest[slabs][2];
    bool any_rose = false;
    FOR_UNROLLED(slab, slabs) FOR_UNROLLED(half, 2) {
        float most = scores[slab][0][2 * half];
        FOR_UNROLLED(i, 2 * octets) most = i ? fmaxf(most, scores[slab][i / 2][2 * half + i % 2]) : most;
        most = fmaxf(most, shuffle_xor(most, 1));
        most = fmaxf(most, shuffle_xor(most, 2)) * gain;
        const bool rose = most > rows[slab][half].largest + slack;
        largest[slab][half] = rose ? most : -INFINITY;
        any_rose |= rose;
    }
    if (any_rose) {
        FOR_UNROLLED(slab, slabs) FOR_UNROLLED(half, 2) {
            const float shrink = rows[slab][half].merge({largest[slab][half], 0}).x;
            FOR_UNROLLED(octet, output_octets) FOR_UNROLLED(i, 2) sums[slab][octet][2 * half + i] *= shrink;
        }
    }
    FOR_ELEMENTS(slabs, octets) {
        softmax &row = rows[slab][element / 2];
        row.total += scores[slab][octet][element] = fast_exp2(fmaf(scores[slab][octet][element], gain, -row.base()));
    }
}

// A warp's softmaxes over the visitors from `first` on, and the values weighted by them.
template <class T>
OW_DEVICE void attend(softmax (&rows)[T::slabs][2], float (&sums)[T::slabs][T::output_octets][4],
                      const ow_flash_arguments &args, const home &own, const residents_of<T> &residents,
                      const visit &first) {
    const scaling by = scaling_of(args);
    FOR_ELEMENTS(T::slabs, T::output_octets) sums[slab][octet][element] = 0;
    walk<T>(args, own, first, [&](const visit &tile, const char *visitors) {
        float scores[T::slabs][T::octets][4];
        dots<T>(scores, args, residents, visitors, 0);
        score<T>(scores, args, own, tile, by.inner);
        weigh(rows, scores, sums, by.gain);
        T::template add_weighted<T>(sums, scores, visitors + T::tile_bytes);
    });
    FOR_UNROLLED(slab, T::slabs) FOR_UNROLLED(half, 2) rows[slab][half].total = row_sum(rows[slab][half].total);
}

template <class T>
OW_DEVICE void store_attended(const softmax (&rows)[T::slabs][2], float (&sums)[T::slabs][T::output_octets][4],
                              const ow_flash_arguments &args, const home &own) {
    FOR_UNROLLED(slab, T::slabs) FOR_UNROLLED(half, 2) {
        const int resident = resident_of(T::slabs, slab, half);
        const float inverse = 1 / rows[slab][half].total;
        FOR_UNROLLED(octet, T::output_octets) FOR_UNROLLED(i, 2) sums[slab][octet][2 * half + i] *= inverse;
        if (resident < own.count && lane() % 4 == 0)
            at(args.lse, own.first_row + own.row_of(resident), own.head_of(own.head, resident)) =
                rows[slab][half].lse();
    }
    store<T>(args.o, sums, own, args.head_size, 0, false);
}

template <class T>
OW_DEVICE void forward(const ow_flash_arguments &args, const home &own, const residents_of<T> &residents) {
    float sums[T::slabs][T::output_octets][4];
    softmax rows[T::slabs][2];
    attend<T>(rows, sums, args, own, residents, first_visit<false>(args, own));
    store_attended<T>(rows, sums, args, own);
}

// ---- Decoding ----

OW_DEVICE float *partial_of(const ow_flash_arguments &args, int row, int head, int split) {
    return args.partials +
           (((int64_t)row * args.lse.cols + head) * args.splits + split) * ow_flash_partial_floats(args.padded_size);
}

OW_DEVICE float *sums_in(float *partial) {
    return partial + ow_flash_partial_floats(0);
}

// Calls use(half, partial) for each of the lane's two residents that there is.
template <class F> OW_DEVICE void each_partial(const ow_flash_arguments &args, const home &own, F use) {
    FOR_UNROLLED(half, 2) {
        const int resident = resident_of(1, 0, half);
        if (resident < own.count)
            use(half, partial_of(args, own.first_row + own.row_of(resident), own.head_of(own.head, resident),
                                 (int)blockIdx.y));
    }
}

template <int octets> OW_DEVICE void put_aside(const float (&sums)[octets][4], int half, float *partial) {
    FOR_UNROLLED(octet, octets) {
        *(float2 *)(sums_in(partial) + column_of(octet, 0)) = {sums[octet][2 * half], sums[octet][2 * half + 1]};
    }
}

// Calls `use` with each of the block's splits that its residents meet. They are counted through the segment's own keys,
// and then through each ancestor's.
template <class F> OW_DEVICE void each_split(const ow_flash_arguments &args, const home &own, int visitors, F use) {
    int wanted = (int)blockIdx.y * OW_FLASH_SPLIT; // its first key, counted in this segment
    for (int index = own.segment; index >= 0 && (args.splits == 1 || wanted >= 0);
         index = args.segments[index].parent) {
        const ow_segment &segment = args.segments[index];
        visit rest = visit_of<false>(args, own, index, own.head, visitors);
        if (args.splits > 1) {
            const int first = rest.first_row - segment.first_key;
            rest.count = OW_MIN(rest.count, wanted + OW_FLASH_SPLIT - first);
            skip_visitors(rest, OW_MAX(wanted - first, 0));
            wanted -= (int)ow_ceil_div(segment.keys, OW_FLASH_SPLIT) * OW_FLASH_SPLIT;
        }
        while (rest.count > 0) {
            visit split = rest;
            split.count = OW_MIN(rest.count, OW_FLASH_SPLIT - (rest.first_row - segment.first_key) % OW_FLASH_SPLIT);
            use(split);
            skip_visitors(rest, split.count);
        }
    }
}

template <class T>
OW_DEVICE void decode(const ow_flash_arguments &args, const home &own, const residents_of<T> &residents) {
    static_assert(T::slabs == 1 && OW_FLASH_SPLIT % T::visitors == 0, "tiles lie on the grid of splits");
    float sums[1][T::output_octets][4] = {};
    softmax rows[1][2];
    bool is_first = true;
    each_split(args, own, T::visitors, [&](const visit &split) {
        softmax of_split[1][2];
        if (!is_first)
            each_partial(args, own, [&](int half, float *partial) { put_aside(sums[0], half, partial); });
        attend<T>(of_split, sums, args, own, residents, split);
        each_partial(args, own, [&](int half, float *partial) {
            const float2 factors = rows[0][half].merge(of_split[0][half]);
            FOR_UNROLLED(octet, T::output_octets) {
                const float2 earlier = is_first ? float2{} : *(const float2 *)(sums_in(partial) + column_of(octet, 0));
                float *pair = sums[0][octet] + 2 * half;
                pair[0] = earlier.x * factors.x + pair[0] * factors.y;
                pair[1] = earlier.y * factors.x + pair[1] * factors.y;
            }
        });
        is_first = false;
    });
    if (args.splits == 1) {
        store_attended<T>(rows, sums, args, own);
        return;
    }
    each_partial(args, own, [&](int half, float *partial) {
        put_aside(sums[0], half, partial);
        if (lane() % 4 == 0)
            *(softmax *)partial = rows[0][half];
    });
}

// ---- Backward: with weight = 2^(score - LSE), a score's gradient is weight * (dO.V - dO.O) ----

template <class T> OW_DEVICE void make_statistics(const ow_flash_arguments &args, const home &own) {
    const ow_flash_input &d_o = args.input[OW_FLASH_DO];
    OW_NO_UNROLL
    for (int half = 0; half < 2 * T::slabs; half++) {
        const int resident = resident_of(T::slabs, 0, half), row = own.first_row + resident;
        const int size = resident < own.count ? args.head_size : 0;
        const auto fetch = [&](const ow_tensor &tensor, int start, int col) {
            return fetch_octet(tensor, row, start + col + lane() % 4 * OW_OCTET, start + size);
        };
        float sum = 0;
        OW_NO_UNROLL
        for (int col = 0; col < T::size; col += 8 * OW_OCTET) {
            fetched_octet fetched[2][2];
            FOR_UNROLLED(step, 2) {
                fetched[step][0] = fetch(d_o.rows, own.head * d_o.head_cols, col + step * 4 * OW_OCTET);
                fetched[step][1] = fetch(args.o, own.head * args.head_size, col + step * 4 * OW_OCTET);
            }
            FOR_UNROLLED(step, 2) {
                const octet a = fetched[step][0].widened(), b = fetched[step][1].widened();
                FOR_OCTET(i) sum = fmaf(a[i], b[i], sum);
            }
        }
        sum = row_sum(sum);
        if (size > 0 && lane() % 4 == 0)
            *(float4 *)statistics_of(args, own.head, row) = {at(args.lse, row, own.head) * LOG2_E, sum, 0, 0};
    }
    sync_warp();
}

template <class T>
OW_DEVICE void backward(const ow_flash_arguments &args, const home &own, const residents_of<T> &residents) {
    const int first_col = (int)blockIdx.y * 8 * T::output_octets;
    const scaling by = scaling_of(args);
    float sums[T::slabs][T::output_octets][4] = {}, value_sums[T::slabs][T::output_octets][4] = {};
    float2 own_statistics[T::slabs][2] = {};
    FOR_UNROLLED(slab, T::slabs) FOR_UNROLLED(half, 2) {
        const int resident = resident_of(T::slabs, slab, half);
        if (!T::of_keys && resident < own.count)
            own_statistics[slab][half] = *(const float2 *)statistics_of(args, own.head, own.first_row + resident);
    }
    walk<T>(args, own, first_visit<T::of_keys>(args, own), [&](const visit &tile, const char *visitors) {
        float weights[T::slabs][T::octets][4], gradients[T::slabs][T::octets][4];
        const auto query_of = [&](int slab, int octet, int element) {
            return T::of_keys ? *(const float2 *)(visitors + column_of(octet, element) * T::pitch + T::row_bytes)
                              : own_statistics[slab][element / 2];
        };
        dots<T>(weights, args, residents, visitors, 0);
        dots<T>(gradients, args, residents, visitors, 1);
        score<T>(weights, args, own, tile, by.inner);
        const auto differentiate = [&](bool capped) {
            FOR_ELEMENTS(T::slabs, T::octets) {
                const float2 query = query_of(slab, octet, element);
                float &weight = weights[slab][octet][element], &gradient = gradients[slab][octet][element];
                const float cap_slope = capped ? fmaxf(fmaf(-weight, weight, 1), 0) : 1; // 0 where masked
                weight = fast_exp2(fmaf(weight, by.gain, -query.x));
                gradient = weight * (gradient - query.y) * cap_slope;
            }
        };
        if (args.soft_cap != 0) // outside the loop, so that most models pay nothing for it
            differentiate(true);
        else
            differentiate(false);
        const char *columns = visitors + first_col * T::element_bytes;
        if constexpr (T::of_keys)
            T::template add_weighted<T>(value_sums, weights, columns + T::tile_bytes);
        T::template add_weighted<T>(sums, gradients, columns);
    });
    FOR_ELEMENTS(T::slabs, T::output_octets) sums[slab][octet][element] *= args.scale;
    const bool adds = T::of_keys && args.adds && args.shares == 1;
    store<T>(T::of_keys ? args.dk_shares : args.dq, sums, own, args.head_size, first_col, adds);
    if constexpr (T::of_keys)
        store<T>(args.dv_shares, value_sums, own, args.head_size, first_col, adds);
}

template <class T> OW_DEVICE void run_pass(const ow_flash_arguments &args) {
    const home own = find_home<T::pass>(args, T::resident_count);
    if (own.count <= 0)
        return;
    if constexpr (T::pass == OW_FLASH_DQ)
        make_statistics<T>(args, own);
    residents_of<T> residents;
    residents.take(args, own);
    if constexpr (T::pass == OW_FLASH_FORWARD)
        forward<T>(args, own, residents);
    else if constexpr (T::pass == OW_FLASH_DECODE)
        decode<T>(args, own, residents);
    else
        backward<T>(args, own, residents);
}

#define OW_FLASH_KERNEL(arithmetic, name, ...)                    \
    OW_LARGE_KERNEL(name, ow_flash_arguments, OW_FLASH_THREADS) { \
        run_pass<tiling<arithmetic, __VA_ARGS__>>(args);          \
    }
