// Shows what will be trained on.
#pragma once

#include "data/dataset.h"
#include "data/images/record_images.h"

// With `json`, a line for every record: {"input_ids", "labels"}. Otherwise the first few records with their targets
// marked, as text if `model_folder` has a tokenizer and else as ids, then totals and a histogram of lengths.
ow_status ow_inspect_dataset(ow_dataset *dataset, const ow_record_images *images, const char *model_folder, bool json,
                             const ow_callbacks *report, ow_error *error);
