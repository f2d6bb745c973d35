// Options that the caller did not give, but that come from a file.
#pragma once

#include "train/options.h"

// A checked copy of `given`, with what its --config adds, and with what a trained adapter or model was prompted with.
// It must be freed with ow_options_free whatever this returns.
ow_status ow_options_complete(const ow_options *given, const ow_callbacks *report, ow_options **options,
                              ow_error *error);
