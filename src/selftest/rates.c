#include "selftest/rates.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "os/pages.h"
#include "os/system.h"

#include <math.h>

static const double patience = 0.25; // seconds

static ow_status time_product(ow_device *device, ow_precision precision, int32_t rows, int32_t width, double *flops,
                              double *seconds, ow_error *error) {
    const int64_t stride = (int64_t)width * 4 + 64;
    const size_t rows_bytes = (size_t)(rows * stride), weight_bytes = (size_t)width * (size_t)width * 2;
    ow_op op = {OW_OP_LINEAR, .total_rows = width, .attributes = {.scale = 1, .precision = precision}};
    op.operand[OW_LINEAR_Y] = op.operand[OW_LINEAR_X] = (ow_tensor){NULL, stride, rows, width, OW_F32};
    op.operand[OW_LINEAR_W] = (ow_tensor){NULL, (int64_t)width * 2, width, width, OW_BF16};
    const size_t workspace = ow_round_up(device->prepare(device, &op, &(ow_pack_bounds){1, rows}), OW_PAGE);
    const size_t bytes = workspace + 2 * rows_bytes + weight_bytes;
    char *memory = device->allocate(device, OW_DEVICE_MEMORY, bytes);
    if (!memory)
        return ow_out_of_memory(error);
    op.operand[OW_LINEAR_Y].data = memory + workspace;
    op.operand[OW_LINEAR_X].data = memory + workspace + rows_bytes;
    op.operand[OW_LINEAR_W].data = memory + workspace + 2 * rows_bytes;
    ow_status status = OW_OK;
    *flops = ow_op_flops(&op, 0);
    *seconds = INFINITY;
    for (double end = ow_seconds() + patience, start;
         status == OW_OK && ((start = ow_seconds()) < end || isinf(*seconds));) {
        device->run(device, &op, memory);
        status = device->finish(device, error);
        *seconds = fmin(*seconds, ow_seconds() - start);
    }
    device->release(device, OW_DEVICE_MEMORY, memory, bytes);
    return status;
}

// A GPU ends a small product before it is up to speed, so it gets a large one too.
ow_status ow_measure_products(ow_device *device, ow_precision precision, double *flops_per_second, ow_error *error) {
    double flops, seconds;
    OW_TRY(time_product(device, precision, 384, 1024, &flops, &seconds, error));
    if (ow_has_own_memory(device) && seconds < 0.002)
        OW_TRY(time_product(device, precision, 4096, 4096, &flops, &seconds, error));
    *flops_per_second = flops / seconds;
    return OW_OK;
}

// The best of a few copies.
static ow_status time_copies(ow_device *device, ow_queue queue, const ow_transfer *transfer, double *rate,
                             ow_error *error) {
    *rate = 0;
    for (int run = 0; run < 4; run++) {
        const double start = ow_seconds();
        device->copy(device, queue, transfer);
        OW_TRY(device->finish(device, error));
        const double measured = (double)transfer->bytes / (ow_seconds() - start);
        *rate = OW_MAX(*rate, measured);
    }
    return OW_OK;
}

ow_status ow_measure_bus(ow_device *device, double *up, double *down, ow_error *error) {
    const size_t bytes = 32 * OW_MIB;
    void *pinned = device->allocate(device, OW_PINNED_MEMORY, bytes),
         *own = device->allocate(device, OW_DEVICE_MEMORY, bytes);
    ow_status status = pinned && own ? time_copies(device, OW_UPLOAD_WEIGHTS,
                                                   &(ow_transfer){OW_FROM_HOST, own, pinned, .bytes = bytes}, up, error)
                                     : ow_out_of_memory(error);
    if (status == OW_OK)
        status = time_copies(device, OW_DOWNLOAD, &(ow_transfer){OW_TO_HOST, pinned, own, .bytes = bytes}, down, error);
    if (pinned)
        device->release(device, OW_PINNED_MEMORY, pinned, bytes);
    if (own)
        device->release(device, OW_DEVICE_MEMORY, own, bytes);
    return status;
}

ow_status ow_measure_reading(ow_file *file, uint64_t size, double *bytes_per_second, ow_error *error) {
    const size_t piece = 4 * OW_MIB;
    char *buffer = ow_pages_alloc(piece);
    if (!buffer)
        return ow_out_of_memory(error);
    // The first piece is not timed: a disk may have to wake, and the buffer's pages are new.
    const size_t first = size > 2 * piece ? piece : 0;
    ow_status status = first > 0 ? ow_file_read_pages(file, 0, buffer, first, error) : OW_OK;
    const double start = ow_seconds();
    size_t at = first;
    while (status == OW_OK && at < size && (at == first || ow_seconds() < start + patience)) {
        const size_t bytes = OW_MIN(size - at, piece);
        status = ow_file_read_pages(file, at, buffer, bytes, error);
        at += bytes;
    }
    *bytes_per_second = (double)(at - first) / (ow_seconds() - start);
    ow_pages_free(buffer, piece);
    return status;
}
