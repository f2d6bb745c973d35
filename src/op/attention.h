// The rule for which keys a row attends to, for every back end.
#pragma once

#include "op/op.h"

typedef struct {
    int64_t first, end;
} ow_key_range;

// The keys of `source`, which is `segment` or an ancestor, that a row of `segment` sees. Rows and keys count from their
// segment's first. Neither end of the range falls as the row grows.
OW_EVERYWHERE ow_key_range ow_visible_keys(int64_t window, const ow_segment *segment, int64_t row,
                                           const ow_segment *source) {
    const int64_t own_key = segment->keys - segment->rows + row;
    const int64_t oldest = segment->first_position + own_key - window + 1 - source->first_position;
    const ow_key_range visible = {window ? OW_MAX(OW_MIN(oldest, source->keys), 0) : 0,
                                  source == segment && segment->causal ? own_key + 1 : source->keys};
    return visible;
}
