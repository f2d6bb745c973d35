#include "graph/liveness.h"

#include "base/numbers.h"
#include "graph/verify.h"

#include <stdlib.h>

typedef struct {
    size_t last_node;
    ow_id becomes;
    bool written;
    bool sums_experts; // a block's output must not take it over: spilled, it would travel for each slice of the loop
} usage;

static void merge_pairs(const ow_graph *graph, size_t index, usage *usages) {
    const ow_node *node = &graph->nodes[index];
    const ow_op_signature *signature = ow_op_signature_of(node->kind);
    for (size_t p = 0; p < OW_COUNT(signature->in_place) && signature->in_place[p].input; p++) {
        ow_id output = node->operand[signature->in_place[p].output];
        ow_id input = node->operand[signature->in_place[p].input];
        const bool shared = graph->values[input].shared || graph->values[output].shared; // the host knows its id
        if (output && !usages[output].written && usages[input].last_node == index && !shared &&
            !usages[input].sums_experts && graph->values[input].dtype == graph->values[output].dtype)
            usages[output].becomes = usages[input].becomes;
    }
}

void ow_graph_work_in_place(ow_graph *graph) {
    usage *usages = graph->failed ? NULL : ow_alloc(graph->value_count, sizeof *usages);
    if (!usages) {
        graph->failed = true;
        return;
    }
    for (size_t n = 0; n < graph->node_count; n++)
        for (const ow_id *id = graph->nodes[n].operand; id < graph->nodes[n].operand + OW_MAX_OPERANDS; id++)
            usages[*id] = (usage){.last_node = n, .becomes = *id};
    for (size_t n = 0; n < graph->node_count; n++) {
        merge_pairs(graph, n, usages);
        if (graph->nodes[n].kind == OW_OP_COMBINE && graph->nodes[n].phase == OW_FORWARD)
            usages[graph->nodes[n].operand[OW_OUTPUT]].sums_experts = true;
        for (ow_id *id = graph->nodes[n].operand; id < graph->nodes[n].operand + OW_MAX_OPERANDS; id++) {
            usages[*id].written = true;
            *id = usages[*id].becomes;
        }
    }
    ow_free(usages);
    ow_graph_verify(graph, "working in place");
}

enum { LONG_LIVED = 128, SHORT_PERIOD = 32, LONG_PERIOD = 512 }; // nodes

// Large buffers first leaves the small ones to fill gaps. But one that outlives many others would split the space
// that those could share, so the long-lived go below them all.
static int compare_urgency(const void *left, const void *right) {
    const ow_lifetime *a = left, *b = right;
    int32_t a_span = a->last - a->first, b_span = b->last - b->first;
    if (OW_MAX(a_span, b_span) >= LONG_LIVED && a_span != b_span)
        return a_span > b_span ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->value - b->value;
}

static bool meet(const ow_lifetime *a, const ow_lifetime *b) {
    return a->first <= b->last && b->first <= a->last;
}

static void insert_by_offset(ow_lifetime *sorted, size_t count, const ow_lifetime *next) {
    for (; count > 0 && sorted[count - 1].offset > next->offset; count--)
        sorted[count] = sorted[count - 1];
    sorted[count] = *next;
}

// The lowest offset that is free of two lists, which lie end to end and are each in order of offset.
static uint64_t first_gap(const ow_lifetime *next, const ow_lifetime *lists, size_t first_count, size_t count) {
    uint64_t offset = 0;
    for (size_t i = 0, j = first_count; i < first_count || j < count;) {
        const ow_lifetime *other =
            &lists[j == count || (i < first_count && lists[i].offset <= lists[j].offset) ? i++ : j++];
        if (other->offset >= offset + next->bytes)
            break;
        offset = meet(other, next) ? OW_MAX(offset, other->offset + other->bytes) : offset;
    }
    return offset;
}

// Buffers that live for less than a period, chained by the period in which they begin. Links are an index plus one.
typedef struct {
    int32_t period;
    size_t *newest; // for each period
} chains;

// The planner calls this for every schedule that it tries. So a buffer is compared with those of a few periods only,
// and with the few that outlive even the longer period.
bool ow_place_lifetimes(ow_lifetime *lifetimes, size_t count, uint64_t *total) {
    size_t periods = 0, long_ones = 0;
    for (size_t n = 0; n < count; n++)
        periods = OW_MAX(periods, (size_t)lifetimes[n].last / SHORT_PERIOD + 1);
    OW_SCOPED(ow_free_at) ow_lifetime *others = ow_alloc(count, sizeof *others); // the long ones, and then those nearby
    OW_SCOPED(ow_free_at) size_t *earlier = ow_alloc(count + 2 * periods, sizeof *earlier);
    if (!others || !earlier)
        return false;
    const chains levels[] = {{LONG_PERIOD, earlier + count}, {SHORT_PERIOD, earlier + count + periods}};
    qsort(lifetimes, count, sizeof *lifetimes, compare_urgency);
    *total = 0;
    for (size_t n = 0; n < count; n++) {
        ow_lifetime *next = &lifetimes[n];
        const chains *own = NULL;
        size_t nearby = 0;
        for (const chains *level = levels; level < levels + OW_COUNT(levels); level++) {
            own = next->last - next->first < level->period ? level : own;
            for (int32_t p = OW_MAX(next->first / level->period - 1, 0); p <= next->last / level->period; p++)
                for (size_t i = level->newest[p]; i > 0; i = earlier[i - 1])
                    if (meet(&lifetimes[i - 1], next))
                        insert_by_offset(others + long_ones, nearby++, &lifetimes[i - 1]);
        }
        next->offset = first_gap(next, others, long_ones, long_ones + nearby);
        *total = OW_MAX(*total, next->offset + next->bytes);
        if (own) {
            earlier[n] = own->newest[next->first / own->period];
            own->newest[next->first / own->period] = n + 1;
        } else {
            insert_by_offset(others, long_ones++, next);
        }
    }
    return true;
}
