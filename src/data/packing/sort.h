// A stable sort that, unlike qsort, takes a context and allocates nothing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// True if `first` must come before `second`.
typedef bool ow_precedes(const void *context, int32_t first, int32_t second);

// `spare` has room for `count` items.
void ow_sort_indices(int32_t *items, int32_t *spare, int32_t count, ow_precedes *precedes, const void *context);
