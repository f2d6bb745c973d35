// Records that are tokens already: an example, a pair, or a prompt.
#pragma once

#include "data/convert/example.h"
#include "data/form/form.h"

ow_status ow_read_tokenized(const ow_fields *fields, const ow_dataset_options *options, ow_example *example,
                            ow_error *error);
ow_status ow_read_tokenized_pair(const ow_fields *fields, int32_t vocabulary, ow_example *example, ow_error *error);
ow_status ow_read_tokenized_prompt(const ow_fields *fields, int32_t vocabulary, ow_example *example, ow_error *error);
