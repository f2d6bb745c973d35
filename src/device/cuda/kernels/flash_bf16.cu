// Flash attention on tensor cores: factors in bf16, and sums in f32. The next tile arrives while this one is used.
#include "device/cuda/kernels/flash_passes.cuh"

#if OW_HAS_AMPERE
struct bf16_arithmetic {
    static constexpr ow_dtype dtype = OW_BF16;
    static constexpr int element_bytes = 2, stages = 2;
    static constexpr int step_bytes = 32; // the 16 columns that one product takes

    static OW_DEVICE void copy(char *to, const char *from, bool valid) {
        copy_async(to, from, valid);
    }

    static OW_DEVICE void wait() {
        commit_copies();
        wait_for_copies<0>();
    }

    // The lane's row of a 16x16 matrix whose quarters are loaded down first, or across first.
    static OW_DEVICE int down_first(int pitch) {
        return lane() % 16 * pitch + lane() / 16 * OW_FLASH_CHUNK;
    }

    static OW_DEVICE int across_first(int pitch) {
        return (lane() % 8 + lane() / 16 * 8) * pitch + lane() / 8 % 2 * OW_FLASH_CHUNK;
    }

    // As left factors of 16x16, counted by input, then by step along the head, then by slab.
    template <class T> struct residents {
        static constexpr int steps = T::size / 16, held_count = T::resident_inputs * steps * T::slabs - T::parked;
        uint32_t held[held_count][4];

        // The thread's own, so no barrier guards it.
        static OW_DEVICE uint4 &parked(int index) {
            return ((uint4 *)(shared_memory() + T::stages_bytes))[index * OW_FLASH_THREADS + (int)threadIdx.x];
        }

        // They arrive where visitors will.
        OW_DEVICE void take(const ow_flash_arguments &args, const home &own) {
            static_assert(T::resident_count * T::pitch <= T::stages_bytes, "they fit there");
            const char *rows = shared_memory() + first_resident_of_warp(T::slabs) * T::pitch + down_first(T::pitch);
            FOR_UNROLLED(which, T::resident_inputs) {
                gather_rows<T>(
                    shared_memory(), T::resident_count, args.input[input_of(T::of_keys, which)], own.count,
                    [&](int i) { return own.first_row + own.row_of(i); },
                    [&](int i) { return own.head_of(own.head, i); });
                wait();
                __syncthreads();
                FOR_UNROLLED(step, steps) FOR_UNROLLED(slab, T::slabs) {
                    const int index = (which * steps + step) * T::slabs + slab;
                    uint32_t a[4];
                    load_matrices(a, rows + slab * OW_FLASH_SLAB * T::pitch + step * step_bytes);
                    if (index >= held_count)
                        parked(index - held_count) = {a[0], a[1], a[2], a[3]};
                    else
                        FOR_UNROLLED(i, 4) held[index][i] = a[i];
                }
                __syncthreads();
            }
        }

        OW_DEVICE void add_dots(float (&sums)[T::slabs][T::octets][4], int which, const char *visitors, int) const {
            visitors += across_first(T::pitch);
            FOR_UNROLLED(step, steps) {
                uint32_t a[T::slabs][4], b[4];
                FOR_UNROLLED(slab, T::slabs) {
                    const int index = (which * steps + step) * T::slabs + slab;
                    const uint4 words = index >= held_count
                                            ? parked(index - held_count)
                                            : uint4{held[index][0], held[index][1], held[index][2], held[index][3]};
                    a[slab][0] = words.x, a[slab][1] = words.y, a[slab][2] = words.z, a[slab][3] = words.w;
                }
                FOR_UNROLLED(pair, T::octets / 2) {
                    load_matrices(b, visitors + 16 * pair * T::pitch + step * step_bytes);
                    FOR_UNROLLED(slab, T::slabs) {
                        mma_bf16(sums[slab][2 * pair], a[slab], b[0], b[1]);
                        mma_bf16(sums[slab][2 * pair + 1], a[slab], b[2], b[3]);
                    }
                }
            }
        }
    };

    // Two octets of sums, once rounded, are laid out as a left factor is, so the weights never leave their registers.
    template <class T>
    static OW_DEVICE void add_weighted(float (&sums)[T::slabs][T::output_octets][4],
                                       const float (&weights)[T::slabs][T::octets][4], const char *visitors) {
        visitors += down_first(T::pitch);
        FOR_UNROLLED(step, T::octets / 2) {
            uint32_t a[T::slabs][4], b[4];
            FOR_UNROLLED(slab, T::slabs) FOR_UNROLLED(i, 4) {
                const float(&octet)[4] = weights[slab][2 * step + i / 2];
                a[slab][i] = pack_bf16(octet[i % 2 * 2], octet[i % 2 * 2 + 1]);
            }
            FOR_UNROLLED(pair, T::output_octets / 2) {
                load_matrices_transposed(b, visitors + 16 * step * T::pitch + pair * step_bytes);
                FOR_UNROLLED(slab, T::slabs) {
                    mma_bf16(sums[slab][2 * pair], a[slab], b[0], b[1]);
                    mma_bf16(sums[slab][2 * pair + 1], a[slab], b[2], b[3]);
                }
            }
        }
    }
};

#define BF16_KERNEL(...) OW_FLASH_KERNEL(bf16_arithmetic, __VA_ARGS__)
OW_FLASH_BF16_KERNELS(BF16_KERNEL)
#define SPARSE_KERNEL(...) OW_FLASH_KERNEL(bf16_arithmetic, __VA_ARGS__, true)
OW_FLASH_SPARSE_KERNELS(SPARSE_KERNEL)
#endif
