#include "engine/routing.h"

static size_t starts_per_routing(const ow_layout *layout) {
    return (size_t)OW_MAX(layout->cuts.tiles.packs, layout->decoding_cuts.tiles.packs) *
           (size_t)(layout->most_experts + 1);
}

size_t ow_routing_bytes(const ow_layout *layout) {
    return 2 * layout->most_choices * sizeof(float) +
           (size_t)layout->routings * starts_per_routing(layout) * sizeof(int32_t);
}

bool ow_routing_init(ow_routing_tables *tables, const ow_layout *layout) {
    tables->layout = layout;
    tables->choices = ow_alloc(layout->most_choices, sizeof(float));
    tables->order = ow_alloc(layout->most_choices, sizeof(float));
    tables->starts = ow_alloc((size_t)layout->routings * starts_per_routing(layout), sizeof(int32_t));
    return tables->choices && tables->order && tables->starts;
}

void ow_routing_free(ow_routing_tables *tables) {
    ow_free(tables->choices);
    ow_free(tables->order);
    ow_free(tables->starts);
}

size_t ow_routing_entries(const ow_routing_tables *tables, const ow_stage *stage, ow_row_counts rows) {
    const ow_value *order = &tables->layout->graph.values[stage->order];
    return (size_t)(ow_rows_of(order, rows) * order->cols);
}

int32_t *ow_routing_starts(const ow_routing_tables *tables, const ow_stage *stage, int32_t tile) {
    return tables->starts + (size_t)stage->routing * starts_per_routing(tables->layout) +
           (size_t)tile * (size_t)(tables->layout->most_experts + 1);
}

// A counting sort. Filling from the back turns each expert's end into its start.
void ow_routing_sort(ow_routing_tables *tables, const ow_stage *stage, const ow_tiles *tiles, int32_t first,
                     int32_t end) {
    const int32_t chosen = tables->layout->graph.values[stage->order].cols;
    const float *choices = tables->choices;
    float *order = tables->order;
    for (int32_t tile = first; tile < end; tile++) {
        const int32_t entries = (int32_t)ow_routing_entries(tables, stage, ow_rows_between(tiles, tile, tile + 1));
        int32_t *starts = ow_routing_starts(tables, stage, tile);
        memset(starts, 0, (size_t)(stage->experts + 1) * sizeof *starts);
        for (int32_t i = 0; i < entries; i++)
            starts[(int32_t)choices[i]]++;
        for (int32_t expert = 1; expert <= stage->experts; expert++)
            starts[expert] += starts[expert - 1];
        for (int32_t i = entries; i-- > 0;) {
            const int32_t row = i / chosen;
            order[--starts[(int32_t)choices[i]]] = (float)row;
        }
        choices += entries;
        order += entries;
    }
}

bool ow_routing_chose(const ow_routing_tables *tables, const ow_stage *stage, int32_t first, int32_t end,
                      int32_t expert) {
    for (int32_t tile = first; tile < end; tile++) {
        const int32_t *starts = ow_routing_starts(tables, stage, tile);
        if (starts[expert + 1] > starts[expert])
            return true;
    }
    return false;
}
