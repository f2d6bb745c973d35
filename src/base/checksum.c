#include "base/checksum.h"

#include <zlib.h>

uint32_t ow_crc32(uint32_t so_far, const void *data, size_t bytes) {
    return (uint32_t)crc32_z(so_far, data, bytes);
}
