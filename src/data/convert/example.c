#include "data/convert/example.h"

#include "base/memory.h"

ow_status ow_example_resize(ow_example *example, size_t length, ow_error *error) {
    if (!OW_GROW(example->ids, example->id_capacity, length) ||
        !OW_GROW(example->labels, example->label_capacity, length))
        return ow_out_of_memory(error);
    example->length = length;
    return OW_OK;
}

void ow_example_free(ow_example *example) {
    ow_free(example->ids);
    ow_free(example->labels);
    ow_text_free(&example->note);
    *example = (ow_example){0};
}
