#include "train/shortage.h"

#include "base/memory.h"

#include <jansson.h>
#include <stdlib.h>

static void *allocate(size_t bytes) {
    return ow_realloc(NULL, bytes, 1);
}

// Before main, since jansson's hook is the whole process's. A program that has its own allocator there keeps it.
__attribute__((constructor)) static void watch_jansson(void) {
    json_malloc_t current;
    json_free_t release;
    json_get_alloc_funcs(&current, &release);
    if (current == malloc)
        json_set_alloc_funcs(allocate, release);
}

ow_status ow_check_no_shortage(uint64_t before, ow_error *error) {
    return ow_failed_allocations() == before ? OW_OK : ow_out_of_memory(error);
}
