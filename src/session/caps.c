#include "session/caps.h"

#include "base/numbers.h"
#include "device/link.h"
#include "model/quantize.h"
#include "os/pages.h"
#include "os/path.h"
#include "os/system.h"
#include "os/thread.h"

#include <stdio.h>

#define LATE_BYTES_PER_THREAD (64 * OW_KIB)
// A GPU's driver loads a library's kernels when they are first used.
#define LATE_DRIVER_BYTES (256 * OW_MIB)
// An estimate of what the driver and cuBLASLt would have taken by the time of planning, for a dry device.
#define DRIVER_BYTES (384 * OW_MIB)
// More than ow_layout_host_bytes comes to for a GPU with nothing pinned.
#define UNPINNED_BYTES (32 * OW_MIB)
// The memory that the process has when it plans differs a little from run to run. A cap that we name allows for that.
#define RERUN_MARGIN (2 * OW_MIB)

uint64_t ow_session_peak(const ow_session *session) {
    const uint64_t on_card = session->device->shares_ram ? ow_layout_footprint(&session->layout) : 0;
    const uint64_t planned = session->overhead + ow_layout_host_bytes(&session->layout) + on_card;
    return OW_MAX(planned + OW_MIN(session->needs.wished, session->cap - OW_MIN(planned, session->cap)),
                  OW_MAX(ow_peak_resident_bytes(), OW_MIN(session->needs.most_elsewhere, session->cap)));
}

ow_status ow_session_minimum(const ow_session *session, ow_caps *minimum, ow_error *error) {
    size_t footprint;
    const uint64_t so_far =
        OW_MAX(ow_peak_resident_bytes(), OW_MAX(session->needs.minimum_elsewhere, session->needs.for_reading));
    OW_TRY(ow_plan_minimum(&session->job, &session->budget, &footprint, error));
    const bool own_memory = ow_has_own_memory(session->device);
    const uint64_t on_card = OW_MAX(footprint + session->needs.reserved_on_card, session->needs.elsewhere_on_card) +
                             ow_link_bytes(session->device);
    minimum->device = own_memory ? ow_round_up(on_card, OW_MIB) : 0;
    const uint64_t in_ram =
        own_memory ? UNPINNED_BYTES + (session->device->shares_ram ? minimum->device : 0) : footprint;
    minimum->host = ow_round_up(OW_MAX(session->overhead + in_ram, so_far) + RERUN_MARGIN, OW_MIB);
    return OW_OK;
}

// *fits is false if nothing fits in that cap.
static ow_status plan_under(const ow_session *session, uint64_t cap, ow_layout *layout, bool *fits, ow_error *error) {
    const uint64_t room = cap - OW_MIN(cap, session->overhead + RERUN_MARGIN);
    ow_budget budget = session->budget;
    if (!ow_has_own_memory(session->device))
        budget.bytes = room;
    else if (session->device->shares_ram)
        budget.bytes = room - OW_MIN(room, UNPINNED_BYTES);
    else
        budget.host_bytes = room;
    return ow_plan_fastest(&session->job, &budget, layout, fits, error);
}

// A plan takes up to seconds, so this begins near the answer: what a plan writes to scratch is about what it lacks.
ow_status ow_sparing_cap(const ow_session *session, uint64_t cap, uint64_t *sparing, ow_error *error) {
    enum { MOST_TRIES = 12 };
    *sparing = 0;
    for (int tries = 0; tries < MOST_TRIES && !session->job.duplex; tries++) {
        OW_SCOPED(ow_layout_free) ow_layout layout = {0};
        bool fits;
        OW_TRY(plan_under(session, cap, &layout, &fits, error));
        const uint64_t lacking = !fits ? cap : layout.cost.disk_writes > 0 ? layout.sizes.scratch_bytes : 0;
        if (lacking == 0) {
            *sparing = tries > 0 ? cap : 0;
            break;
        }
        cap = ow_round_up(cap + OW_MAX(lacking, cap / 16), OW_MIB);
    }
    return OW_OK;
}

static ow_status refuse_cap(const ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    ow_caps minimum;
    OW_TRY(ow_session_minimum(session, &minimum, error));
    const uint64_t card_cap =
        OW_MIN(session->budget.bytes + session->needs.reserved_on_card + ow_link_bytes(session->device),
               options->device_memory > 0 ? options->device_memory : UINT64_MAX);
    const bool on_card = minimum.device > card_cap && !(session->device->shares_ram && minimum.host > session->cap);
    const bool pinned =
        options->offload == OW_OFFLOAD_NONE || (options->offload_fraction >= 0 && options->offload_fraction < 1);
    const char *by_default = on_card                             ? ", what the GPU has free"
                             : session->cluster->local_ranks > 1 ? ", this rank's part of the free memory"
                                                                 : ", four fifths of the free memory";
    const char *smaller = pinned ? "if it may stream every block (--offload auto)" : session->needs.advice;
    char advice[96] = "";
    uint64_t sparing = 0;
    if (!on_card && session->job.trains)
        OW_TRY(ow_sparing_cap(session, minimum.host + RERUN_MARGIN, &sparing, error));
    if (sparing > 0)
        snprintf(advice, sizeof advice, ". Each update then writes to the SSD; a cap of %lluM spares it",
                 (unsigned long long)(sparing / OW_MIB));
    return ow_refuse(error, "this run does not fit in %s%s; the least that it needs is %s %lluM%s%s%s",
                     ow_size_label(on_card ? card_cap : session->cap).text,
                     (on_card ? options->device_memory : options->memory) ? "" : by_default,
                     on_card ? "--device-memory" : "--memory",
                     (unsigned long long)((on_card ? minimum.device : minimum.host) / OW_MIB),
                     smaller ? ", or less " : "", smaller ? smaller : "", advice);
}

// On a card the planner spends the card's memory, and what the host's cap leaves is pinned for what streams.
static ow_status set_budget(ow_session *session, bool *host_fits, ow_error *error) {
    const ow_options *options = session->options;
    ow_device *device = session->device;
    session->overhead += (ow_has_own_memory(device) ? LATE_DRIVER_BYTES : 0) + (device->data_sheet ? DRIVER_BYTES : 0);
    const uint64_t host = session->cap - OW_MIN(session->cap, session->overhead);
    session->budget = (ow_budget){host, (ow_offload)options->offload, options->offload_fraction, session->report};
    *host_fits = OW_MAX(ow_peak_resident_bytes(), session->needs.minimum_elsewhere) <= session->cap &&
                 (!ow_has_own_memory(device) || host >= UNPINNED_BYTES);
    if (!ow_has_own_memory(device))
        return OW_OK;
    const uint64_t linked = ow_link_bytes(device), available = device->free_bytes(device) + linked;
    if (options->device_memory > available)
        ow_warn(session->report, "--device-memory is more than the %s that the GPU has free, which is used",
                ow_size_label(available).text);
    session->budget.bytes = options->device_memory > 0 ? OW_MIN(options->device_memory, available) : available;
    session->budget.bytes -= OW_MIN(session->budget.bytes, linked);
    if (device->shares_ram) // one cap holds both, and what fits in RAM is better resident than pinned
        session->budget.bytes = OW_MIN(session->budget.bytes, host - OW_MIN(host, UNPINNED_BYTES));
    else
        session->budget.host_bytes = host;
    session->budget.bytes -= OW_MIN(session->budget.bytes, session->needs.reserved_on_card);
    return ow_check_stop(session->report, error);
}

// `ulimit` also counts the stacks and the libraries that have come since the default cap was set, and the stacks that
// are yet to come: the queues', and those of the threads that quantize.
static void lower_default_cap(ow_session *session) {
    const uint64_t stacks = 4 + (session->options->quantize != OW_QUANTIZE_NONE ? (uint64_t)session->threads : 0);
    const uint64_t mappable = ow_mappable_bytes(), room = mappable - OW_MIN(mappable, stacks * OW_STACK_BYTES);
    if (session->options->memory == 0 && room < session->cap)
        session->cap = OW_MIN(session->cap, ow_resident_bytes() + room);
}

// A wish is granted if it takes no more than a quarter of the host's budget, and the rest still holds a layout.
static ow_status plan_with_wish(ow_session *session, bool *fits, ow_error *error) {
    ow_budget less = session->budget;
    const bool pins = ow_has_own_memory(session->device) && !session->device->shares_ram;
    const uint64_t wished = session->needs.wished, host = pins ? less.host_bytes : less.bytes;
    *fits = false;
    if (wished > 0 && wished <= host / 4) {
        less.host_bytes -= pins ? wished : 0;
        less.bytes -= pins ? 0 : wished;
        OW_TRY(ow_plan_fastest(&session->job, &less, &session->layout, fits, error));
    }
    return *fits ? OW_OK : ow_plan_fastest(&session->job, &session->budget, &session->layout, fits, error);
}

ow_status ow_fit_schedule(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    ow_memory_trim();
    lower_default_cap(session);
    session->overhead = ow_resident_bytes() + OW_LATE_BYTES + session->needs.reserved +
                        (size_t)session->threads * LATE_BYTES_PER_THREAD +
                        (options->quantize != OW_QUANTIZE_NONE ? ow_quantize_footprint(session->model) : 0);
    bool fits = false;
    OW_TRY(set_budget(session, &fits, error));
    fits = fits && session->needs.elsewhere_on_card <= session->budget.bytes + session->needs.reserved_on_card;
    if (fits)
        OW_TRY(plan_with_wish(session, &fits, error));
    OW_TRY(session->device->finish(session->device, error)); // preparing an operation can fail
    return fits ? OW_OK : refuse_cap(session, error);
}

uint64_t ow_machine_scratch_bytes(const ow_session *session) {
    return session->layout.sizes.scratch_bytes * (uint64_t)session->cluster->local_ranks;
}

ow_status ow_check_scratch(const ow_session *session, ow_error *error) {
    const uint64_t needed = ow_machine_scratch_bytes(session);
    OW_SCOPED(ow_free_at) char *folder = NULL;
    if (needed == 0)
        return OW_OK;
    OW_TRY(ow_scratch_folder(session->options->scratch, &folder, error));
    const uint64_t available = ow_disk_free(folder);
    if (ow_folder_is_in_ram(folder))
        ow_warn(session->report, "--scratch %s is in RAM, so the run takes %s beyond its cap", folder,
                ow_size_label(needed).text);
    ow_error_set(error,
                 "the run needs %s of scratch, and %s has %s free; free some space, name another folder with "
                 "--scratch, or raise --memory",
                 ow_size_label(needed).text, folder, ow_size_label(available).text);
    if (needed > available && session->options->command == OW_PLAN)
        ow_warn(session->report, "%s", error->message);
    return needed <= available || session->options->command == OW_PLAN ? OW_OK : OW_REFUSED;
}

static ow_status plan_for_less_vram(ow_session *session, ow_error *error) {
    const size_t bytes = ow_layout_footprint(&session->layout);
    bool fits;
    ow_warn(session->report, "the driver does not grant %s of the GPU's memory, so the run is planned for less",
            ow_size_label(bytes).text);
    session->budget.bytes = bytes - bytes / 8;
    ow_layout_free(&session->layout);
    OW_TRY(ow_plan_fastest(&session->job, &session->budget, &session->layout, &fits, error));
    return fits ? OW_OK : refuse_cap(session, error);
}

static ow_status plan_for_less_pinned(ow_session *session, ow_error *error) {
    const uint64_t bytes = session->layout.sizes.pinned_bytes;
    ow_warn(session->report, "the driver cannot pin %s of RAM, so more streams from the disk",
            ow_size_label(bytes).text);
    ow_choices choices = session->layout.choices;
    choices.host_bytes = ow_layout_host_bytes(&session->layout) - bytes + bytes / 2;
    ow_layout_free(&session->layout);
    return ow_layout_make(&session->job, &choices, &session->layout, error);
}

ow_status ow_open_with_what_is_granted(ow_session *session, ow_error *error) {
    bool *denied = session->device->denied;
    for (;;) {
        denied[OW_DEVICE_MEMORY] = denied[OW_PINNED_MEMORY] = false;
        const ow_status status =
            ow_engine_open(&session->layout, session->options->scratch, session->report, &session->engine, error);
        if (!denied[OW_DEVICE_MEMORY] && !denied[OW_PINNED_MEMORY])
            return status;
        OW_TRY(denied[OW_DEVICE_MEMORY] ? plan_for_less_vram(session, error) : plan_for_less_pinned(session, error));
    }
}
