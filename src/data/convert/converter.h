// Turns a parsed record, of any form, into tokens and labels.
#pragma once

#include "data/chat/markers.h"
#include "data/form/form.h"

typedef struct ow_converter ow_converter;

// `options` and `columns` must last.
ow_status ow_converter_new(const ow_dataset_options *options, const ow_column_map *columns, int workers, uint64_t room,
                           ow_converter **converter, ow_error *error);
void ow_converter_free(ow_converter *converter);
// Each worker may take this much from now on. At first that is the `room` above.
void ow_converter_set_room(ow_converter *converter, uint64_t room);
// Says where the record that worker 0 is given next comes from. Without that, one with images is refused: their ids
// depend on their order.
void ow_converter_set_origin(ow_converter *converter, const char *file, int64_t line);
// Threads may call these two at once, each as another `worker`. It may change `record`.
ow_status ow_convert(ow_converter *converter, int worker, json_t *record, ow_example *example, ow_error *error);
// Plain text, with an EOS if the document `ends` with it.
ow_status ow_convert_document(ow_converter *converter, int worker, ow_slice text, bool ends, ow_example *example,
                              ow_error *error);
// Once all is converted: lists the markers, and warns of template arguments that did nothing.
ow_status ow_converter_finish(ow_converter *converter, const ow_callbacks *report, ow_markers *markers,
                              ow_error *error);
