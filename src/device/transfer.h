// Does a transfer whose two ends are both on the host. A device with memory of its own stages through such transfers.
#pragma once

#include "device/device.h"

enum { OW_GATHER_WINDOW = 64 << 10 };

// `window` is OW_GATHER_WINDOW page-aligned bytes, through which the pages of gathered rows pass.
ow_status ow_transfer_on_host(const ow_transfer *transfer, char *window, ow_error *error);
