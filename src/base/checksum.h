// A checksum that keeps up with a disk. It finds damage, and is no defence against forgery.
#pragma once

#include <stddef.h>
#include <stdint.h>

// zlib's CRC-32, continued from `so_far`, which starts as 0.
uint32_t ow_crc32(uint32_t so_far, const void *data, size_t bytes);
