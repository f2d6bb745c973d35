#include "session/hashes.h"

#include "base/numbers.h"
#include "os/file_checksum.h"
#include "os/pages.h"
#include "os/system.h"
#include "os/thread.h"

#include <string.h>

#define SAMPLED_BYTES (64 * OW_MIB)
#define LARGEST_WINDOW (64 * OW_KIB)
#define PIECE_BYTES (256 * OW_KIB)
#define BUFFER_BYTES (PIECE_BYTES + OW_PAGE)

enum { MOST_READERS = 8, PIECES_AT_ONCE = 256 };

uint64_t ow_hash_text(uint64_t key, const char *text) {
    return ow_hash(key, text, strlen(text));
}

uint64_t ow_hash_json(const json_t *value) {
    const double number = json_number_value(value);
    if (json_is_number(value))
        return ow_hash(0, &number, sizeof number);
    if (json_is_string(value))
        return ow_hash_text(1, json_string_value(value));
    uint64_t hash = json_is_true(value) + 2U * json_is_false(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        hash = ow_mix(hash, ow_hash_json(json_array_get(value, i)));
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        if (strcmp(key, "transformers_version") != 0 && strcmp(key, "_name_or_path") != 0)
            hash += ow_hash_text(ow_hash_json(member), key);
    }
    return hash;
}

// Of about `share` bytes, with the tensor's first and last among them.
static ow_status hash_tensor(const ow_stored_tensor *tensor, uint64_t share, char *buffer, uint64_t *hash,
                             ow_error *error) {
    const uint64_t window = OW_MIN(OW_MAX(share / 2, OW_PAGE), LARGEST_WINDOW), windows = OW_MAX(share / window, 2);
    const bool whole = tensor->bytes <= OW_MAX(share, windows * window);
    *hash = ow_mix(ow_hash_text(ow_hash_text(*hash, tensor->name), tensor->type), tensor->bytes);
    for (uint64_t i = 0; whole ? i * window < tensor->bytes : i < windows; i++) {
        const uint64_t start = whole ? i * window : (tensor->bytes - window) * i / (windows - 1);
        const size_t bytes = OW_MIN(window, tensor->bytes - start);
        OW_TRY(ow_file_read(tensor->file, tensor->offset + start, buffer, bytes, error));
        *hash = ow_mix(*hash, ow_crc32(0, buffer, bytes));
    }
    return OW_OK;
}

static uint64_t total_bytes(const ow_weights *weights) {
    uint64_t total = 0;
    for (size_t i = 0; i < weights->tensor_count; i++)
        total += weights->tensors[i].bytes;
    return total;
}

ow_status ow_hash_weight_sample(const ow_weights *weights, const ow_callbacks *report, uint64_t *hash,
                                ow_error *error) {
    const uint64_t total = total_bytes(weights);
    OW_SCOPED(ow_free_at) char *buffer = ow_alloc(LARGEST_WINDOW, 1);
    if (!buffer)
        return ow_out_of_memory(error);
    *hash = 0;
    for (size_t i = 0; i < weights->tensor_count; i++) {
        const uint64_t share = SAMPLED_BYTES / (total > SAMPLED_BYTES ? weights->tensor_count : 1);
        OW_TRY(ow_check_stop(report, error));
        OW_TRY(hash_tensor(&weights->tensors[i], share, buffer, hash, error));
    }
    return OW_OK;
}

// Some pieces of one tensor, each of which gets a checksum of its own.
typedef struct {
    const ow_stored_tensor *tensor;
    uint64_t start; // of the first
    char *buffers;
    uint32_t checksums[PIECES_AT_ONCE];
} piece_reader;

static ow_status checksum_piece(void *context, int64_t index, int worker, ow_error *error) {
    piece_reader *reader = context;
    const ow_stored_tensor *tensor = reader->tensor;
    const uint64_t start = reader->start + (uint64_t)index * PIECE_BYTES, offset = tensor->offset + start;
    const size_t bytes = OW_MIN(tensor->bytes - start, PIECE_BYTES), lead = offset % OW_PAGE;
    char *buffer = reader->buffers + (size_t)worker * BUFFER_BYTES;
    OW_TRY(ow_file_read_pages(tensor->file, offset - lead, buffer, lead + bytes, error));
    reader->checksums[index] = ow_crc32(0, buffer + lead, bytes);
    return OW_OK;
}

static ow_status hash_every_byte(const ow_weights *weights, ow_pool *pool, piece_reader *reader,
                                 const ow_callbacks *report, uint64_t *hash, ow_error *error) {
    const uint64_t total = total_bytes(weights);
    uint64_t done = 0;
    for (reader->tensor = weights->tensors; reader->tensor < weights->tensors + weights->tensor_count;
         reader->tensor++) {
        for (reader->start = 0; reader->start < reader->tensor->bytes; reader->start += PIECES_AT_ONCE * PIECE_BYTES) {
            const uint64_t bytes = OW_MIN(reader->tensor->bytes - reader->start, PIECES_AT_ONCE * PIECE_BYTES);
            const int64_t pieces = ow_ceil_div((int64_t)bytes, PIECE_BYTES);
            OW_TRY(ow_check_stop(report, error));
            OW_TRY(ow_pool_try(pool, pieces, checksum_piece, reader, error));
            *hash = ow_hash(*hash, reader->checksums, (size_t)pieces * sizeof *reader->checksums);
            done += bytes;
            ow_progress(report, "checksumming the weights", done, total);
        }
    }
    return OW_OK;
}

ow_status ow_hash_weights(const ow_weights *weights, int threads, const ow_callbacks *report, ow_weight_hashes *hashes,
                          ow_error *error) {
    hashes->whole = 0;
    OW_TRY(ow_hash_weight_sample(weights, report, &hashes->sampled, error));
    if (total_bytes(weights) <= SAMPLED_BYTES)
        return OW_OK;
    // The C library keeps the stacks of threads that have ended, and the plan has left `ulimit` no room for those.
    const int readers = ow_mappable_bytes() == UINT64_MAX ? OW_MIN(threads, MOST_READERS) : 1;
    piece_reader reader = {.buffers = ow_pages_alloc((size_t)readers * BUFFER_BYTES)};
    ow_pool *pool = NULL;
    ow_status status = reader.buffers ? ow_reader_pool_new(readers, &pool, error) : ow_out_of_memory(error);
    if (status == OW_OK)
        status = hash_every_byte(weights, pool, &reader, report, &hashes->whole, error);
    ow_pool_free(pool);
    ow_pages_free(reader.buffers, (size_t)readers * BUFFER_BYTES);
    return status;
}
