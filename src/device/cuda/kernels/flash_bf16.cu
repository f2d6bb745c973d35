// Flash attention on tensor cores: factors in bf16, and sums in f32. The next tile arrives while this one is used.
#include "device/cuda/kernels/flash_passes.cuh"

#if OW_HAS_AMPERE
struct bf16_arithmetic {
    using element = uint16_t;
    static constexpr int stages = 2;
    static constexpr bool keeps_residents = true;
    static constexpr int step_bytes = 32; // the 16 columns that one product takes

    static OW_DEVICE void copy(char *to, const char *from, bool valid) {
        copy_async(to, from, valid);
    }

    static OW_DEVICE void wait() {
        commit_copies();
        wait_for_copies<0>();
    }

    static OW_DEVICE void store_pair(uint16_t *to, float (&pair)[2]) {
        const uint32_t both = *(uint32_t *)to = pack_bf16(pair[0], pair[1]);
        pair[0] = float_of(both << 16);
        pair[1] = float_of(both & 0xffff0000U);
    }

    // The lane's row of a 16x16 matrix whose quarters are loaded down first, or across first.
    static OW_DEVICE int down_first(int pitch) {
        return lane() % 16 * pitch + lane() / 16 * OW_FLASH_CHUNK;
    }

    static OW_DEVICE int across_first(int pitch) {
        return (lane() % 8 + lane() / 16 * 8) * pitch + lane() / 8 % 2 * OW_FLASH_CHUNK;
    }

    template <class T>
    static OW_DEVICE void add_dots(float (&sums)[T::slabs][T::octets][4], const char *residents, int,
                                   const char *visitors, int) {
        residents += first_resident_of_warp(T::slabs) * T::pitch + down_first(T::pitch);
        visitors += across_first(T::pitch);
        FOR_UNROLLED(step, T::size / 16) {
            uint32_t a[T::slabs][4], b[4];
            FOR_UNROLLED(slab, T::slabs) {
                load_matrices(a[slab], residents + slab * OW_FLASH_SLAB * T::pitch + step * step_bytes);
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

OW_KERNEL(ow_flash_stage_bf16, ow_flash_arguments, OW_FLASH_THREADS) {
    stage_inputs<bf16_arithmetic>(args);
}

#define BF16_KERNEL(...) OW_FLASH_KERNEL(bf16_arithmetic, __VA_ARGS__)
OW_FLASH_BF16_KERNELS(BF16_KERNEL)
#endif
