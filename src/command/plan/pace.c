// The size of update from which compute sets the pace, and not a fast SSD.
#include "base/numbers.h"
#include "command/plan/forecast.h"

#include <math.h>

static const double fast_disk = 7e9; // bytes per second: NVMe on four lanes of PCIe 4.0

enum { MOST_PLANS = 3, MOST_TOKENS = 1 << 22 };

// The same kind of records, with so many rows in all.
static ow_pack_bounds resized(ow_pack_bounds bounds, int64_t rows) {
    int64_t *const totals[] = {&bounds.packs, &bounds.targets, &bounds.segments, &bounds.context};
    for (size_t i = 0; i < OW_COUNT(totals); i++)
        *totals[i] = ow_ceil_div(*totals[i] * rows, bounds.rows);
    bounds.rows = rows;
    bounds.pack_keys = OW_MIN(bounds.pack_keys, rows);
    return bounds;
}

// For a layout whose largest update is large enough.
static int64_t fewest_tokens(const ow_layout *layout, double flops_per_second) {
    int64_t too_few = 0, enough = layout->job.bounds.rows;
    while (enough - too_few > 1 + enough / 100) {
        const ow_pack_bounds size = resized(layout->job.bounds, (too_few + enough) / 2);
        const ow_cost cost = ow_update_cost(layout, &size, OW_STEP);
        *(ow_cost_needed_rate(&cost, flops_per_second) <= fast_disk ? &enough : &too_few) = size.rows;
    }
    return enough;
}

// The planner's search takes long for the largest models. Where no block is resident anyway, the leanest schedule of
// whole blocks, with all packs in one group, reads no more than any other.
static ow_status plan_larger(const ow_session *session, const ow_job *job, ow_layout *layout, bool *fits,
                             ow_error *error) {
    const ow_choices *given = &session->layout.choices;
    ow_choices lean = {.ring_depth = 2,
                       .slice_kib = given->slice_kib,
                       .resident_state = given->resident_state,
                       .host_bytes = given->host_bytes};
    *fits = false;
    for (int pass = 0; given->resident_blocks == 0 && pass < 3; pass++) { // then it spills, and then streams its state
        ow_layout_free(layout);
        OW_TRY(ow_layout_make(job, &lean, layout, error));
        lean.spilled = layout->spillable_between_passes;
        lean.resident_state = pass == 0 ? lean.resident_state : 0;
        *fits = ow_layout_footprint(layout) <= session->budget.bytes;
        if (*fits)
            return OW_OK;
    }
    ow_layout_free(layout);
    return ow_plan_fastest(job, &session->budget, layout, fits, error);
}

// A larger update is planned anew, since its activations take memory from the ring, or make it go in groups. Each
// group reads the weights, so it is the group that has to grow.
ow_status ow_find_pace(const ow_task *task, const ow_forecast *forecast, ow_pace *pace, ow_error *error) {
    const ow_session *session = &task->session;
    const ow_layout *layout = &session->layout;
    OW_SCOPED(ow_layout_free) ow_layout larger = {0};
    ow_forecast f = *forecast;
    ow_job job = session->job;
    *pace = (ow_pace){ow_layout_offload(layout) != OW_OFFLOAD_NONE && job.decoding_passes == 0 &&
                      !session->model->is_diffusion && layout->cost.pinned_bytes < ow_moved_bytes(&layout->cost)};
    for (int plans = 0; pace->applies; plans++) {
        const double shortfall = ow_cost_needed_rate(&layout->cost, f.rates.flops_per_second) / fast_disk;
        if (shortfall <= 1) {
            pace->tokens = fewest_tokens(layout, f.rates.flops_per_second);
            break;
        }
        const double rows = ceil(1.1 * shortfall * (double)layout->cuts.group.tokens);
        if (plans == MOST_PLANS || rows > MOST_TOKENS)
            break;
        f.largest = job.bounds = resized(job.bounds, (int64_t)rows);
        bool fits;
        OW_TRY(plan_larger(session, &job, &larger, &fits, error));
        if (!fits)
            break;
        layout = &larger;
        OW_TRY(ow_forecast_run(task, layout, session->precision, 1, &f, error));
    }
    return OW_OK;
}

void ow_explain_pace(ow_pace pace, ow_text *text) {
    if (!pace.applies)
        return;
    ow_text_addf(text, "pace: a disk of %g GB/s would ", fast_disk / 1e9);
    if (pace.tokens == 0)
        ow_text_add(text, "still set it with larger updates, since too few tokens fit in memory together\n");
    else if (pace.tokens == 1)
        ow_text_add(text, "keep up with updates of any size\n");
    else
        ow_text_addf(text, "keep up from about %lld tokens in an update\n", (long long)pace.tokens);
}
