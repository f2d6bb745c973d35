// No rank waits inside the link's library. They ask it in turns, and tell each other how they fare between turns, so
// that all give up together. That is OW_REFUSED here, and leaves the cluster fit for use.
#include "device/link.h"

#include "base/numbers.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_POLLS = 1200 }; // two minutes, not counting the time for which a job is suspended
enum { DONE, BUSY, FAILED };

static void close_link(ow_device *device) {
    if (device->link)
        device->link->close(device->link);
    device->link = NULL;
}

// Gives every rank the message of the first that has failed. Otherwise *done becomes whether all are.
static ow_status agree(ow_cluster *cluster, ow_status own, bool *done, ow_error *error) {
    OW_TRY(ow_cluster_list(cluster, own != OW_OK ? FAILED : *done ? DONE : BUSY, error));
    for (int rank = 0; rank < cluster->ranks; rank++) {
        *done = *done && cluster->counts[rank] == DONE;
        if (cluster->counts[rank] == FAILED) {
            OW_TRY(ow_cluster_copy_from(cluster, rank, error, sizeof *error, error));
            ow_error_prefix(error, "rank %d: ", rank);
            return OW_REFUSED;
        }
    }
    return OW_OK;
}

static ow_status all_succeed(ow_cluster *cluster, ow_status own, ow_error *error) {
    return agree(cluster, own, &(bool){true}, error);
}

// `begun` is the outcome of the call that is waited for.
static ow_status await(ow_link *link, ow_cluster *cluster, ow_status begun, ow_error *error) {
    for (int polls = 0; polls < MOST_POLLS; polls++) {
        bool done = false;
        OW_TRY(agree(cluster, begun == OW_OK ? link->poll(link, &done, error) : begun, &done, error));
        if (done)
            return OW_OK;
        OW_TRY(ow_check_stop(&cluster->report, error));
    }
    return ow_refuse(error, "%s has not answered for two minutes", link->name);
}

ow_status ow_link_sum(ow_device *device, ow_cluster *cluster, ow_error *error) {
    OW_TRY(ow_cluster_meet(cluster, error));
    const ow_status status = await(device->link, cluster, device->link->sum(device->link, error), error);
    if (status != OW_OK)
        close_link(device);
    return status;
}

// ---- Joining ----

static ow_status open_link(ow_device *device, ow_error *error) {
    const char *setting = getenv("ONEWAY_NCCL");
    if (!device->open_link)
        return ow_refuse(error, "it has no GPU");
    if (setting && strcmp(setting, "off") == 0)
        return ow_refuse(error, "ONEWAY_NCCL is off");
    return device->open_link(device, setting && *setting ? setting : NULL, error);
}

static ow_status check_cards(const ow_link *link, ow_cluster *cluster, ow_error *error) {
    OW_TRY(ow_cluster_list(cluster, (int64_t)link->card, error));
    for (int rank = 1; rank < cluster->ranks; rank++)
        for (int earlier = 0; earlier < rank; earlier++)
            if (cluster->counts[earlier] == cluster->counts[rank])
                return ow_refuse(error, "ranks %d and %d share a GPU", earlier, rank);
    return OW_OK;
}

static ow_status move_numbers(ow_device *device, ow_transfer transfer, ow_error *error) {
    transfer.bytes = OW_CLUSTER_FLOATS * sizeof(float);
    device->copy(device, OW_COMPUTE, &transfer);
    return device->finish(device, error);
}

// Small whole numbers, whose sum is exact in any order.
static float sample(size_t place, int rank) {
    return (float)(place % 251 + (size_t)rank % 61 + 1);
}

static ow_status compare_sums(ow_device *device, const ow_cluster *cluster, ow_error *error) {
    float first = 0;
    OW_TRY(move_numbers(device, (ow_transfer){OW_TO_HOST, cluster->numbers, device->link->numbers}, error));
    for (int rank = 0; rank < cluster->ranks; rank++)
        first += sample(0, rank);
    for (size_t i = 0; i < OW_CLUSTER_FLOATS; i++)
        if (cluster->numbers[i] != first + (sample(i, 0) - sample(0, 0)) * (float)cluster->ranks)
            return ow_refuse(error, "%s gave a wrong sum in a check", device->link->name);
    return OW_OK;
}

static ow_status check_sum(ow_device *device, ow_cluster *cluster, ow_error *error) {
    for (size_t i = 0; i < OW_CLUSTER_FLOATS; i++)
        cluster->numbers[i] = sample(i, cluster->rank);
    const ow_transfer upload = {OW_FROM_HOST, device->link->numbers, cluster->numbers};
    OW_TRY(all_succeed(cluster, move_numbers(device, upload, error), error));
    OW_TRY(ow_link_sum(device, cluster, error));
    return all_succeed(cluster, compare_sums(device, cluster, error), error);
}

static ow_status try_link(ow_device *device, ow_cluster *cluster, ow_error *error) {
    const uint64_t free_before = ow_has_own_memory(device) ? device->free_bytes(device) : 0;
    ow_link_id id = {{0}};
    OW_TRY(all_succeed(cluster, open_link(device, error), error));
    ow_link *link = device->link;
    if (!link || !ow_has_own_memory(device))
        return ow_fail(error, "the device %s has opened no link", device->name);
    OW_TRY(check_cards(link, cluster, error));
    OW_TRY(all_succeed(cluster, cluster->rank == 0 ? link->make_id(link, &id, error) : OW_OK, error));
    OW_TRY(ow_cluster_copy(cluster, &id, sizeof id, error));
    OW_TRY(await(link, cluster, link->connect(link, &id, cluster->rank, cluster->ranks, error), error));
    OW_TRY(check_sum(device, cluster, error));
    const uint64_t free_after = device->free_bytes(device);
    link->device_bytes = free_before - OW_MIN(free_before, free_after);
    return OW_OK;
}

ow_status ow_link_join(ow_device *device, ow_cluster *cluster, ow_error *error) {
    if (cluster->ranks == 1)
        return OW_OK;
    const ow_status status = try_link(device, cluster, error);
    if (status == OW_OK) {
        ow_note(&cluster->report, "gradients are summed on the GPUs, by %s, which takes %s of each", device->link->name,
                ow_size_label(ow_link_bytes(device)).text);
        return OW_OK;
    }
    close_link(device);
    if (status != OW_REFUSED || cluster->ending != OW_OK)
        return status;
    if (device->open_link)
        ow_note(&cluster->report, "gradients are summed through the host, without NCCL: %s", error->message);
    return OW_OK;
}
