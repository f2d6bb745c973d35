// Records that are tokens already: {"input_ids", "labels"}.
#pragma once

#include "data/convert/example.h"
#include "format/json.h"

// `labels` may be NULL: then every token is a target. `mask` is the record's attention_mask, or NULL.
ow_status ow_read_tokenized(const json_t *ids, const json_t *labels, const json_t *mask, int32_t vocabulary,
                            ow_example *example, ow_error *error);
// Appends a list of ids, from the column `name`.
ow_status ow_append_tokenized(const json_t *ids, const char *name, bool are_targets, int32_t vocabulary,
                              ow_example *example, ow_error *error);
// Leaves a target only where the mask, from the column `name`, has a 1.
ow_status ow_mask_targets(const json_t *mask, const char *name, ow_example *example, ow_error *error);
