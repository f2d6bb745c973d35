// Chooses the kernels for this processor.
#include "device/cpu/cpu.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/system.h"

extern const ow_cpu_kernels ow_kernels_portable, ow_kernels_avx2, ow_kernels_avx512, ow_kernels_neon;

typedef struct {
    const char *name;
    unsigned features;
    const ow_cpu_kernels *kernels;
    const ow_narrow_kernel *bf16, *int8;
} instruction_set;

// Best first.
static const instruction_set instruction_sets[] = {
#if defined(__x86_64__)
    {"avx512", OW_CPU_AVX512, &ow_kernels_avx512, NULL, NULL},
    {"avx2", OW_CPU_AVX2, &ow_kernels_avx2, NULL, NULL},
#elif defined(__aarch64__)
    {"neon", OW_CPU_NEON, &ow_kernels_neon, NULL, NULL},
#endif
    {"portable", 0, &ow_kernels_portable, NULL, NULL},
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

static void close_cpu(ow_executor *self) {
    ow_pool_free(((ow_cpu *)self)->pool);
    ow_free(self);
}

ow_status ow_cpu_executor_open(const char *isa, int threads, ow_executor **executor, ow_error *error) {
    const instruction_set *set = usable_set_at(0);
    for (size_t i = 1; set && isa && strcmp(isa, set->name) != 0; i++)
        set = usable_set_at(i);
    if (!set)
        return ow_refuse(error, "this processor cannot run the instruction set '%s'; its best is '%s'", isa,
                         ow_cpu_isa_at(0));
    ow_pool *pool;
    OW_TRY(ow_pool_new(threads, &pool, error));
    ow_cpu *cpu = ow_alloc(1, sizeof *cpu);
    if (!cpu) {
        ow_pool_free(pool);
        return ow_out_of_memory(error);
    }
    *cpu = (ow_cpu){
        .executor = {set->name, set->bf16 ? OW_PRECISION_BF16 : OW_PRECISION_F32, workspace_bytes, run, close_cpu},
        .kernels = set->kernels,
        .bf16 = set->bf16,
        .int8 = set->int8,
        .pool = pool,
        .level2_bytes = ow_level2_cache_bytes(),
    };
    *executor = &cpu->executor;
    return OW_OK;
}
