// Dropout's mask, for every device. It is a hash of a row's record and position, so packing cannot change it.
#pragma once

#include "op/addressing.h"

// `row_key` and `threshold` come from the two functions below. The hash has 32 bits so that it vectorises.
OW_EVERYWHERE bool ow_dropout_keeps(uint32_t row_key, uint32_t column, uint32_t threshold) {
    uint32_t bits = row_key + column * 0x9e3779b9U;
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return (bits ^ (bits >> 16)) >= threshold;
}

OW_EVERYWHERE uint32_t ow_dropout_threshold(float rate) {
    return (uint32_t)((double)rate * 4294967296.0);
}

OW_EVERYWHERE uint32_t ow_dropout_row_key(const ow_attributes *attributes, const ow_pack *pack, int32_t row) {
    const int32_t at = ow_pack_row(pack, attributes->dropout.rows, row);
    const int32_t record = attributes->dropout.rows == OW_OF_TARGETS ? pack->targets[row].record : pack->records[at];
    const int32_t position = pack->positions[at];
    return (uint32_t)ow_mix(ow_mix(attributes->dropout.key, (uint64_t)record), (uint64_t)position);
}
