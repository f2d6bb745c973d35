// SHA-256 (FIPS 180-4), over bytes that arrive in pieces.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { OW_SHA256_DIGITS = 64 };

typedef struct {
    uint32_t state[8];
    uint64_t length;
    uint8_t pending[64]; // the first length % 64 are in use
} ow_sha256;

ow_sha256 ow_sha256_start(void);
void ow_sha256_add(ow_sha256 *hash, const void *data, size_t bytes);
// The digest of all that was added, in lower-case hexadecimal.
void ow_sha256_hex(const ow_sha256 *hash, char digits[OW_SHA256_DIGITS + 1]);
