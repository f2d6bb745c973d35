// libFuzzer's entry points. The variable FUZZ_TARGET names the target; scripts/fuzz.sh sets it.
#include "fuzz/fuzz.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
void __asan_poison_memory_region(const volatile void *start, size_t size);
void *__real_ow_arena_alloc(ow_arena *arena, size_t count, size_t size);
void *__wrap_ow_arena_alloc(ow_arena *arena, size_t count, size_t size);

static const fuzz_target *target;

// To AddressSanitizer an arena's chunk is one object. The linker sends calls here, to put a fence after each.
void *__wrap_ow_arena_alloc(ow_arena *arena, size_t count, size_t size) {
    const size_t fence = alignof(max_align_t);
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX - fence)
        return NULL;
    char *memory = __real_ow_arena_alloc(arena, bytes + fence, 1);
    if (memory)
        __asan_poison_memory_region(memory + bytes, fence);
    return memory;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    for (int i = 1; i < *argc; i++)
        if (ow_starts_with((*argv)[i], "-dict="))
            fuzz_learn_words((*argv)[i] + strlen("-dict="));
    const char *name = getenv("FUZZ_TARGET");
    for (target = fuzz_targets; target->name; target++)
        if (name && strcmp(name, target->name) == 0)
            return setenv("CMOCKA_TEST_ABORT", "1", 1); // so that a failed assertion is a crash, with its message
    fputs("Set FUZZ_TARGET to the name of a folder in tests/fuzz/inputs.\n", stderr);
    exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_run(target, (const char *)data, size);
    return 0;
}
