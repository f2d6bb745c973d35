// Integer helpers, hashing and counter-based random numbers.
#pragma once

#include "base/everywhere.h"

#include <stddef.h>
#include <stdint.h>

#define OW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define OW_MAX(a, b) ((a) > (b) ? (a) : (b))
#define OW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define OW_KIB ((size_t)1 << 10)
#define OW_MIB ((size_t)1 << 20)
#define OW_GIB ((size_t)1 << 30)

OW_EVERYWHERE int64_t ow_ceil_div(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline size_t ow_round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

// Folds `value` into `key` with SplitMix64's finaliser. A random number is a chain of these over what it belongs to,
// starting with (seed, purpose), so it does not depend on the order in which numbers are drawn.
OW_EVERYWHERE uint64_t ow_mix(uint64_t key, uint64_t value) {
    uint64_t bits = (key ^ (key >> 32)) * 0xd6e8feb86659fd93U + (value + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

// Stored results depend on these values: only append.
typedef enum { OW_FOR_SHUFFLE = 1, OW_FOR_INIT, OW_FOR_DROPOUT, OW_FOR_SAMPLING, OW_FOR_NOISE } ow_purpose;

// Uniform in [0, 1).
static inline double ow_uniform(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

// FNV-1a over the bytes, continued from `key`. Not for secrets.
static inline uint64_t ow_hash(uint64_t key, const void *data, size_t bytes) {
    uint64_t hash = key ^ 0xcbf29ce484222325U;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3U;
    return ow_mix(hash, bytes);
}
