// Which rows each expert gets. The device's routers say what each row chose; the host sorts that by expert, so that it
// knows which experts to read and how many rows each product has.
#pragma once

#include "engine/layout.h"

typedef struct {
    const ow_layout *layout;
    float *choices, *order; // of one router, for a whole update
    int32_t *starts;        // [routings][packs][most_experts + 1]: where each expert's rows begin in a pack's order
} ow_routing_tables;

size_t ow_routing_bytes(const ow_layout *layout);
// False if memory ran out. They must be freed either way.
bool ow_routing_init(ow_routing_tables *tables, const ow_layout *layout);
void ow_routing_free(ow_routing_tables *tables);

// How many entries the stage's order has for these packs.
size_t ow_routing_entries(const ow_routing_tables *tables, const ow_stage *stage, const ow_pack *packs, int32_t count);
// Makes `order` and the stage's starts from `choices`. Within an expert, rows keep their order.
void ow_routing_sort(ow_routing_tables *tables, const ow_stage *stage, const ow_pack *packs, int32_t count);
// A pack's starts: expert e has the entries from [e] up to [e + 1].
int32_t *ow_routing_starts(const ow_routing_tables *tables, const ow_stage *stage, int32_t pack);
// Whether the stage runs for this expert.
bool ow_routing_visits(const ow_routing_tables *tables, const ow_stage *stage, int32_t pack_count, int32_t expert);
