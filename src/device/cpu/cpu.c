// Chooses the kernels for this processor.
#include "device/cpu/cpu.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "device/cpu/low_precision/low_precision.h"
#include "os/system.h"

extern const ow_cpu_kernels ow_kernels_portable, ow_kernels_avx2, ow_kernels_avx512, ow_kernels_neon;

typedef struct {
    const char *name;
    unsigned features;
    const ow_cpu_kernels *kernels;
    const ow_low_precision_kernel *bf16, *int8;
    unsigned bf16_gains_with; // the feature with which `bf16` is faster than f32
} instruction_set;

// Best first. Intel's processors without AMX do as many multiply-adds a cycle in f32 as in bf16.
static const instruction_set instruction_sets[] = {
#if defined(__x86_64__)
#ifdef OW_HAS_AMX
    {"amx", OW_CPU_AVX512 | OW_CPU_AMX, &ow_kernels_avx512, &ow_bf16_32x32_amx, &ow_int8_32x32_amx, OW_CPU_AMX},
#endif
#if defined(OW_HAS_AVX512_BF16) && defined(OW_HAS_AVX512_VNNI)
    {"avx512-bf16", OW_CPU_AVX512 | OW_CPU_AVX512_VNNI | OW_CPU_AVX512_BF16, &ow_kernels_avx512,
     &ow_bf16_8x32_avx512_bf16, &ow_int8_8x32_avx512_vnni, OW_CPU_AMD},
#endif
#ifdef OW_HAS_AVX512_VNNI
    {"avx512-vnni", OW_CPU_AVX512 | OW_CPU_AVX512_VNNI, &ow_kernels_avx512, NULL, &ow_int8_8x32_avx512_vnni},
#endif
    {"avx512", OW_CPU_AVX512, &ow_kernels_avx512},
#ifdef OW_HAS_AVX_VNNI
    {"avx2-vnni", OW_CPU_AVX2 | OW_CPU_AVX_VNNI, &ow_kernels_avx2, NULL, &ow_int8_6x16_avx_vnni},
#endif
    {"avx2", OW_CPU_AVX2, &ow_kernels_avx2, NULL, &ow_int8_12x16_avx2},
#elif defined(__aarch64__)
#if defined(OW_HAS_NEON_BF16) && defined(OW_HAS_NEON_DOT)
    {"neon-bf16", OW_CPU_NEON_DOT | OW_CPU_NEON_BF16, &ow_kernels_neon, &ow_bf16_8x8_neon_bf16, &ow_int8_8x8_neon_dot,
     OW_CPU_NEON_BF16},
#endif
#ifdef OW_HAS_NEON_DOT
    {"neon-dot", OW_CPU_NEON_DOT, &ow_kernels_neon, NULL, &ow_int8_8x8_neon_dot},
#endif
    {"neon", OW_CPU_NEON, &ow_kernels_neon},
#endif
    {"portable", 0, &ow_kernels_portable},
};

static const instruction_set *usable_set_at(size_t index) {
    unsigned features = ow_cpu_features();
    for (size_t i = 0; i < OW_COUNT(instruction_sets); i++)
        if ((instruction_sets[i].features & ~features) == 0 && index-- == 0)
            return &instruction_sets[i];
    return NULL;
}

const char *ow_cpu_isa_at(size_t index) {
    const instruction_set *set = usable_set_at(index);
    return set ? set->name : NULL;
}

static size_t workspace_bytes(const ow_executor *self, const ow_op *op, const ow_pack_bounds *bounds) {
    const ow_cpu *cpu = (const ow_cpu *)self;
    const ow_cpu_kernel *kernel = cpu->kernels->op[op->kind];
    return kernel->workspace_bytes ? kernel->workspace_bytes(cpu, op, bounds) : 0;
}

static void run(const ow_executor *self, const ow_op *op, void *workspace) {
    const ow_cpu *cpu = (const ow_cpu *)self;
    cpu->kernels->op[op->kind]->run(cpu, op, workspace);
}

float ow_f16_values[UINT16_MAX + 1];

static __attribute__((constructor)) void fill_f16_values(void) {
    for (size_t code = 0; code < OW_COUNT(ow_f16_values); code++)
        ow_f16_values[code] = ow_f16_to_f32((uint16_t)code);
}

static void skip(ow_executor *self, bool skipping) {
    ow_pool_skip(((ow_cpu *)self)->pool, skipping);
}

static void close_cpu(ow_executor *self) {
    ow_pool_free(((ow_cpu *)self)->pool);
    ow_free(self);
}

static ow_status refuse_set(const char *isa, ow_error *error) {
    ow_error_set(error, "ONEWAY_ISA=%s: this processor has no such instruction set; unset it, or name one of: ref",
                 isa);
    for (size_t i = 0; ow_cpu_isa_at(i); i++)
        ow_error_set(error, "%s, %s", error->message, ow_cpu_isa_at(i));
    return OW_REFUSED;
}

ow_status ow_cpu_executor_open(const char *isa, int threads, ow_executor **executor, ow_error *error) {
    size_t index = 0;
    const instruction_set *set = usable_set_at(0);
    while (set && isa && strcmp(isa, set->name) != 0)
        set = usable_set_at(++index);
    if (!set)
        return refuse_set(isa, error);
    ow_pool *pool;
    OW_TRY(ow_pool_new(threads, &pool, error));
    ow_cpu *cpu = ow_alloc(1, sizeof *cpu);
    if (!cpu) {
        ow_pool_free(pool);
        return ow_out_of_memory(error);
    }
    ow_precision fastest_float = set->bf16_gains_with & ow_cpu_features() ? OW_PRECISION_BF16 : OW_PRECISION_F32;
    *cpu = (ow_cpu){
        .executor = {set->name, fastest_float, workspace_bytes, run, close_cpu, skip, pool},
        .kernels = set->kernels,
        .bf16 = set->bf16,
        .int8 = set->int8,
        .pool = pool,
        .level2_bytes = ow_level2_cache_bytes(),
    };
    ow_status status = ow_low_precision_self_test(cpu, ow_cpu_isa_at(index + 1), error);
    if (status == OW_OK)
        *executor = &cpu->executor;
    else
        close_cpu(&cpu->executor);
    return status;
}
