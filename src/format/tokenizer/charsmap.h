// SentencePiece's compiled normalizer: a double-array trie from texts to their replacements.
#pragma once

#include "base/memory.h"
#include "base/slice.h"

typedef struct {
    const uint8_t *units; // four bytes each, little-endian
    size_t unit_count;
    ow_slice replacements; // each ends in a NUL
} ow_charsmap;

// From the Base64 of tokenizer.json. The map lasts as long as the arena.
ow_status ow_charsmap_parse(ow_slice digits, ow_arena *arena, ow_charsmap *map, ow_error *error);
