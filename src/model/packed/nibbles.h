// Four-bit codes, from their order in a file to that in a block.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t bytes16 __attribute__((vector_size(16)));
typedef uint64_t words2 __attribute__((vector_size(16)));

// Through a word: copied into half a vector, the bytes would stall on their way through the stack.
static inline bytes16 load_eight(const uint8_t *from) {
    uint64_t word;
    memcpy(&word, from, sizeof word);
    return (bytes16)(words2){word, 0};
}

// Takes 16 codes from each of two places. Byte i of the result has the first's code i low, and the second's high.
static inline void pair_codes(const uint8_t *first, const uint8_t *second, bool high_half_first, uint8_t *to) {
    const bytes16 a = load_eight(first), b = load_eight(second);
    const bytes16 of_lows = (a & 15) | b << 4, of_highs = a >> 4 | (b & 0xf0);
    const bytes16 even = high_half_first ? of_highs : of_lows, odd = high_half_first ? of_lows : of_highs;
#if defined(__clang__)
    const bytes16 pairs = __builtin_shufflevector(even, odd, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
#else
    const bytes16 pairs =
        __builtin_shuffle(even, odd, (bytes16){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23});
#endif
    memcpy(to, &pairs, sizeof pairs);
}
