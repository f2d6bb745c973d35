#include "data/converter.h"

#include "base/memory.h"
#include "data/tokenized.h"

struct ow_converter {
    const ow_dataset_options *options;
};

ow_status ow_converter_new(const ow_dataset_options *options, int workers, ow_converter **converter, ow_error *error) {
    (void)workers;
    *converter = ow_alloc(1, sizeof **converter);
    if (!*converter)
        return ow_out_of_memory(error);
    (*converter)->options = options;
    return OW_OK;
}

void ow_converter_free(ow_converter *converter) {
    ow_free(converter);
}

ow_status ow_convert(ow_converter *converter, int worker, json_t *record, ow_example *example, ow_error *error) {
    (void)worker;
    return ow_read_tokenized(json_object_get(record, "input_ids"), json_object_get(record, "labels"),
                             json_object_get(record, "attention_mask"), converter->options->vocabulary, example, error);
}
