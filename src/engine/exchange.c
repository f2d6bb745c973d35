// Sums the gradients over the ranks. They pass through the host in pieces, from wherever they live, and small ones
// travel together.
#include "engine/engine.h"

#include "base/numbers.h"

#include <math.h>

enum { LANES = 8 };

// A piece of a gradient. Gradients come in the order of their steps, which no choice of the planner's changes.
typedef struct {
    const ow_node *step;
    int32_t expert;
    size_t first, count; // no elements past the last gradient
} piece;

static ow_id gradient_of(const piece *at) {
    return at->step->operand[OW_STEP_G] + at->expert;
}

// The first piece at or after a place.
static piece settle(const ow_graph *graph, piece at) {
    for (; at.step < graph->nodes + graph->node_count; at = (piece){at.step + 1}) {
        if (at.step->kind != OW_OP_STEP || at.step->averages)
            continue;
        const ow_value *gradient = &graph->values[at.step->operand[OW_STEP_G]];
        const size_t elements = ow_value_bytes(gradient) / sizeof(float);
        if (at.first == elements)
            at = (piece){at.step, at.expert + 1};
        if (at.expert < ow_twin_count(gradient))
            return (piece){at.step, at.expert, at.first, OW_MIN(elements - at.first, OW_STORE_PIECE / sizeof(float))};
    }
    return (piece){at.step};
}

static piece next(const ow_graph *graph, piece at) {
    return settle(graph, (piece){at.step, at.expert, at.first + at.count});
}

// Fills `numbers` with the pieces that fit, from *at on, and moves that past them.
static ow_status load(ow_engine *engine, bool idle, piece *at, float *numbers, size_t *filled, ow_error *error) {
    for (*filled = 0; at->count > 0 && *filled + at->count <= OW_CLUSTER_FLOATS;) {
        const float *values;
        if (idle) {
            memset(numbers + *filled, 0, at->count * sizeof *values);
        } else {
            OW_TRY(ow_engine_read(engine, gradient_of(at), at->first, &values, &at->count, error));
            memcpy(numbers + *filled, values, at->count * sizeof *values);
        }
        *filled += at->count;
        *at = next(&engine->layout->graph, *at);
    }
    return OW_OK;
}

static double sum_of_squares(const float *numbers, size_t count) {
    double lanes[LANES] = {0}, sum = 0;
    for (size_t i = 0; i < count; i++)
        lanes[i % LANES] += (double)numbers[i] * numbers[i];
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

ow_status ow_engine_sum_gradients(ow_engine *engine, ow_cluster *cluster, bool idle, double *norm, ow_error *error) {
    static const ow_pack no_rows;
    const ow_graph *graph = &engine->layout->graph;
    double squares = 0;
    if (idle) // the step names a pack, though it reads none
        engine->batch = (ow_batch){&no_rows};
    for (piece at = settle(graph, (piece){graph->nodes}), end = at; at.count > 0;) {
        size_t filled;
        OW_TRY(ow_check_stop(engine->report, error));
        OW_TRY(load(engine, idle, &end, cluster->numbers, &filled, error));
        OW_TRY(ow_cluster_sum_numbers(cluster, filled, error));
        squares += sum_of_squares(cluster->numbers, filled);
        for (size_t done = 0; done < filled; done += at.count, at = next(graph, at))
            OW_TRY(ow_engine_write(engine, gradient_of(&at), at.first, cluster->numbers + done, at.count, error));
    }
    *norm = sqrt(squares);
    return OW_OK;
}
