// Writes the header of a GGUF file, a little at a time.
#include "format/gguf/internal.h"

#include "base/numbers.h"

// The header's start, which is written last since it counts the rest.
typedef struct {
    char magic[4];
    uint32_t version;
    uint64_t tensors, entries;
} header_start;

enum { VERSION = 3, MOST_PENDING = 64 << 10 };

static void flush(ow_gguf_writer *writer) {
    ow_text *pending = &writer->pending;
    if (writer->status == OW_OK)
        writer->status = pending->failed ? ow_out_of_memory(writer->error)
                                         : ow_file_write(writer->file, sizeof(header_start) + writer->written,
                                                         pending->data, pending->length, writer->error);
    writer->written += pending->length;
    ow_text_truncate(pending, 0);
}

static void put_bits(ow_gguf_writer *writer, uint64_t bits, size_t bytes) {
    ow_text_append(&writer->pending, (const char *)&bits, bytes);
    if (writer->pending.length >= MOST_PENDING)
        flush(writer);
}

void ow_gguf_put_text(ow_gguf_writer *writer, const char *text, size_t length) {
    put_bits(writer, length, sizeof(uint64_t));
    ow_text_append(&writer->pending, text, length);
}

void ow_gguf_put_number(ow_gguf_writer *writer, ow_gguf_type type, double number) {
    const float real = (float)number;
    uint32_t bits;
    memcpy(&bits, &real, sizeof bits);
    put_bits(writer, type == OW_GGUF_F32 ? bits : (uint64_t)(int64_t)number, ow_gguf_number_bytes(type));
}

static void put_key(ow_gguf_writer *writer, const char *key, ow_gguf_type type) {
    ow_gguf_put_text(writer, key, strlen(key));
    put_bits(writer, type, sizeof(uint32_t));
    writer->entries++;
}

void ow_gguf_put_list(ow_gguf_writer *writer, const char *key, ow_gguf_type type, uint64_t count) {
    put_key(writer, key, OW_GGUF_LIST);
    put_bits(writer, type, sizeof(uint32_t));
    put_bits(writer, count, sizeof count);
}

void ow_gguf_put_u64_list(ow_gguf_writer *writer, const char *key, const uint64_t *items, size_t count) {
    ow_gguf_put_list(writer, key, OW_GGUF_U64, count);
    for (size_t i = 0; i < count; i++)
        put_bits(writer, items[i], sizeof *items);
}

static ow_gguf_type type_of(const json_t *value, ow_gguf_type whole) {
    if (json_is_string(value))
        return OW_GGUF_TEXT;
    return json_is_boolean(value) ? OW_GGUF_BOOL : json_is_real(value) ? OW_GGUF_F32 : whole;
}

static void put_item(ow_gguf_writer *writer, ow_gguf_type type, const json_t *value) {
    if (type == OW_GGUF_TEXT)
        ow_gguf_put_text(writer, json_string_value(value), json_string_length(value));
    else
        ow_gguf_put_number(writer, type, json_is_true(value) ? 1 : json_number_value(value));
}

void ow_gguf_put(ow_gguf_writer *writer, const char *key, json_t *value) {
    writer->pending.failed |= !value;
    if (json_is_array(value)) {
        const ow_gguf_type type = type_of(json_array_get(value, 0), OW_GGUF_I32);
        ow_gguf_put_list(writer, key, type, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            put_item(writer, type, json_array_get(value, i));
    } else {
        put_key(writer, key, type_of(value, OW_GGUF_U32));
        put_item(writer, type_of(value, OW_GGUF_U32), value);
    }
    json_decref(value);
}

ow_status ow_gguf_finish(ow_gguf_writer *writer, ow_stored_tensor *tensors, size_t count) {
    uint64_t data_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        ow_stored_tensor *tensor = &tensors[i];
        tensor->offset = data_bytes;
        data_bytes += ow_round_up(tensor->bytes, OW_GGUF_ALIGNMENT);
        ow_gguf_put_text(writer, tensor->name, strlen(tensor->name));
        put_bits(writer, (uint64_t)tensor->dimensions, sizeof(uint32_t));
        for (int d = tensor->dimensions - 1; d >= 0; d--)
            put_bits(writer, (uint64_t)tensor->shape[d], sizeof(uint64_t));
        put_bits(writer, ow_gguf_type_number(tensor->dtype), sizeof(uint32_t));
        put_bits(writer, tensor->offset, sizeof(uint64_t));
    }
    flush(writer);
    ow_text_free(&writer->pending);
    OW_TRY(writer->status);
    header_start start = {.version = VERSION, count, writer->entries};
    memcpy(start.magic, OW_GGUF_MAGIC, sizeof start.magic);
    const uint64_t data_start = ow_round_up(sizeof start + writer->written, OW_GGUF_ALIGNMENT);
    for (size_t i = 0; i < count; i++) {
        tensors[i].file = writer->file;
        tensors[i].offset += data_start;
    }
    OW_TRY(ow_file_write(writer->file, 0, &start, sizeof start, writer->error));
    return ow_file_reserve(writer->file, data_start + data_bytes, writer->error);
}
