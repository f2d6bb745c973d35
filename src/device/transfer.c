#include "device/transfer.h"

#include "base/memory.h"
#include "base/numbers.h"

static ow_status gather(const ow_transfer *transfer, char *window, ow_error *error) {
    for (int32_t i = 0; i < transfer->row_count; i++) {
        char *row = (char *)transfer->to + (size_t)i * transfer->bytes;
        const uint64_t within = (uint64_t)transfer->rows[i] * transfer->bytes, start = transfer->offset + within;
        if (!transfer->file)
            memcpy(row, (const char *)transfer->from + within, transfer->bytes);
        for (size_t done = 0; transfer->file && done < transfer->bytes;) {
            size_t lead = (start + done) % OW_PAGE, piece = OW_MIN(transfer->bytes - done, OW_GATHER_WINDOW - lead);
            OW_TRY(ow_file_read_pages(transfer->file, start + done - lead, window, lead + piece, error));
            memcpy(row + done, window + lead, piece);
            done += piece;
        }
    }
    return OW_OK;
}

ow_status ow_transfer_on_host(const ow_transfer *transfer, char *window, ow_error *error) {
    switch (transfer->kind) {
    case OW_FROM_FILE:
        return ow_file_read_pages(transfer->file, transfer->offset, transfer->to, transfer->bytes, error);
    case OW_TO_FILE:
        return ow_file_write(transfer->file, transfer->offset, transfer->from, ow_round_up(transfer->bytes, OW_PAGE),
                             error);
    case OW_GATHER:
        return gather(transfer, window, error);
    default:
        memcpy(transfer->to, transfer->from, transfer->bytes);
        return OW_OK;
    }
}
