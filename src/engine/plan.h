// Chooses the fastest schedule that fits in a given amount of memory.
#pragma once

#include "base/report.h"
#include "engine/layout.h"

typedef enum { OW_OFFLOAD_AUTO, OW_OFFLOAD_NONE, OW_OFFLOAD_SIMPLEX, OW_OFFLOAD_DUPLEX } ow_offload;

typedef struct {
    size_t bytes; // for ow_layout_footprint
    ow_offload offload;
    double fraction;            // the share of blocks that stream; negative if the user named none
    const ow_callbacks *report; // may be NULL; asked whether to stop
    uint64_t host_bytes;        // for a device with memory of its own: the most that ow_layout_host_bytes should be
} ow_budget;

typedef struct {
    double flops_per_second, bytes_per_second; // the second is the disk's
    double bus_bytes_per_second;               // 0 where there is no bus to cross
} ow_rates;

// *fits is false, and the layout empty, if no schedule does.
ow_status ow_plan_fastest(const ow_job *job, const ow_budget *budget, ow_layout *layout, bool *fits, ow_error *error);
// The smallest budget with which ow_plan_fastest succeeds.
ow_status ow_plan_minimum(const ow_job *job, const ow_budget *budget, size_t *bytes, ow_error *error);

// What its weights do: OW_OFFLOAD_NONE, OW_OFFLOAD_SIMPLEX or OW_OFFLOAD_DUPLEX.
ow_offload ow_layout_offload(const ow_layout *layout);
// What the planner minimises: an update's seconds at usual rates, with its share of the job's answers, and with a
// surcharge for using the disk.
double ow_layout_price(const ow_layout *layout);
// The bytes per second at which the disk just keeps up with compute.
double ow_cost_needed_rate(const ow_cost *cost, double flops_per_second);
// An estimate, for one of the layout's costs.
double ow_cost_seconds(const ow_layout *layout, const ow_cost *cost, ow_rates rates);
