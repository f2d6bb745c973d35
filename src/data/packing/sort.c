#include "data/packing/sort.h"

#include <string.h>

void ow_sort_indices(int32_t *items, int32_t *spare, int32_t count, ow_precedes *precedes, const void *context) {
    if (count < 2)
        return;
    int32_t half = count / 2;
    ow_sort_indices(items, spare, half, precedes, context);
    ow_sort_indices(items + half, spare, count - half, precedes, context);
    memcpy(spare, items, (size_t)half * sizeof *items);
    for (int32_t left = 0, right = half, out = 0; left < half; out++) {
        bool take_right = right < count && precedes(context, items[right], spare[left]);
        items[out] = take_right ? items[right++] : spare[left++];
    }
}
