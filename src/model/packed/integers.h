// Reading the integer codes of AWQ, GPTQ and compressed-tensors as rows of blocks, with their exact values.
#pragma once

#include "model/packed/packed.h"
#include "os/thread.h"

// A reordered matrix needs the scales of all its groups at once.
enum { OW_MAX_REORDERED_GROUPS = 4096 };

// Working memory, for one caller at a time.
typedef struct ow_integer_reader ow_integer_reader;

// NULL if there is no memory. All of it is touched. The pool has OW_PACKED_READERS threads, and must outlast it.
ow_integer_reader *ow_integer_reader_new(ow_pool *pool);
void ow_integer_reader_free(ow_integer_reader *reader);

ow_dtype ow_integers_dtype(const ow_packed *tensor);
// Some bytes of the tensor's rows. Refuses zeros or groups that belie its format.
ow_status ow_read_integers(ow_integer_reader *reader, const ow_packed *tensor, uint64_t offset, uint8_t *to,
                           size_t bytes, ow_error *error);
