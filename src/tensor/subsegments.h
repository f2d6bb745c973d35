// Subsegments in which an image's rows all see each other, amid causal text.
#pragma once

#include "tensor/pack.h"

// The most that packs within these bounds have.
static inline int64_t ow_most_subsegments(const ow_pack_bounds *bounds) {
    return bounds->segments + bounds->rows;
}

// Cuts the pack's segments where `is_text`, which has a number for each row, changes to or from 0. No image may cross
// the end of a segment. The pack then points to `parts`, which has room for one for each of its segments and rows.
void ow_cut_at_images(ow_pack *pack, const float *is_text, ow_segment *parts);
