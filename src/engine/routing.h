// Which rows each expert gets. The device's routers say what each row chose; the host sorts that by expert, so that it
// knows which experts to read and how many rows each product has.
#pragma once

#include "engine/layout.h"

typedef struct {
    const ow_layout *layout;
    float *choices, *order; // of one router, for a whole group
    int32_t *starts;        // [routings][tiles][most_experts + 1]: where each expert's rows begin in a tile's order
} ow_routing_tables;

size_t ow_routing_bytes(const ow_layout *layout);
// False if memory ran out. They must be freed either way.
bool ow_routing_init(ow_routing_tables *tables, const ow_layout *layout);
void ow_routing_free(ow_routing_tables *tables);

// Whether so many choices will name nearly every expert, so that those are worth reading before the choices are known.
// Real routers are far from even, so it takes several choices for each.
static inline bool ow_nearly_all_chosen(const ow_stage *stage, int64_t choices) {
    return choices >= 8 * (int64_t)stage->experts;
}

// How many entries the stage's order has for so many rows.
size_t ow_routing_entries(const ow_routing_tables *tables, const ow_stage *stage, ow_row_counts rows);
// Makes `order` and the stage's starts from `choices`, for the tiles from `first` up to `end`. Within an expert, rows
// keep their order.
void ow_routing_sort(ow_routing_tables *tables, const ow_stage *stage, const ow_tiles *tiles, int32_t first,
                     int32_t end);
// A tile's starts: expert e has the entries from [e] up to [e + 1].
int32_t *ow_routing_starts(const ow_routing_tables *tables, const ow_stage *stage, int32_t tile);
// Whether a row of those tiles chose the expert.
bool ow_routing_chose(const ow_routing_tables *tables, const ow_stage *stage, int32_t first, int32_t end,
                      int32_t expert);
