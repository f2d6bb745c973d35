// Turns a parsed record, of any form, into tokens and labels.
#pragma once

#include "data/markers.h"
#include "format/json.h"

typedef struct ow_converter ow_converter;

// `options` must last.
ow_status ow_converter_new(const ow_dataset_options *options, int workers, ow_converter **converter, ow_error *error);
void ow_converter_free(ow_converter *converter);
// Threads may call it at once, each as another `worker`. It may change `record`.
ow_status ow_convert(ow_converter *converter, int worker, json_t *record, ow_example *example, ow_error *error);
// Of all that it has converted. No thread may still be converting.
ow_status ow_converter_markers(ow_converter *converter, ow_markers *markers, ow_error *error);
