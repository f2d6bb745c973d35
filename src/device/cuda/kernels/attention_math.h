// One head of one segment. A row of scores has the segment's own keys, and then each ancestor's.
#pragma once

#include "op/op.h"

typedef struct {
    ow_attributes attributes;
    const ow_segment *segments;
    int32_t segment;
    ow_tensor scores, d_scores; // the second only in backward
    ow_tensor blocks;
    ow_tensor lse, o, d_o; // this head's columns of the segment's rows
} ow_math_arguments;
