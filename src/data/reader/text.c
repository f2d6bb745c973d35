// Plain text: a file is one document. A long one is handed on in parts, whose size does not depend on memory.
#include "data/reader/state.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>

enum { PART_BYTES = 64 * 1024 };

typedef struct {
    ow_text waiting; // with LF for every line end
    ow_text raw;     // a character or a CRLF that is not yet whole
    int64_t line;    // on which `waiting` starts
    bool after_cr;
} document;

static void free_document(void *format) {
    document *self = format;
    ow_text_free(&self->waiting);
    ow_text_free(&self->raw);
    ow_free(self);
}

// Where the last character before `end` starts.
static size_t last_character(const char *text, size_t end) {
    size_t start = end - 1;
    while (start > 0 && end - start < 4 && (text[start] & 0xc0) == 0x80)
        start--;
    return start;
}

static void drop_start(ow_text *text, size_t bytes) {
    memmove(text->data, text->data + bytes, text->length - bytes);
    ow_text_truncate(text, text->length - bytes);
}

static ow_status read_piece(ow_reader *reader, document *self, ow_error *error) {
    const int64_t line = reader->line - self->after_cr; // a CR that waits has been counted
    const size_t bytes = (size_t)(reader->end - reader->at);
    ow_text_append(&self->raw, reader->at, bytes);
    ow_reader_pass(reader, bytes, &self->after_cr);
    OW_TRY(ow_reader_refill(reader, error));
    if (self->raw.failed)
        return ow_out_of_memory(error);
    size_t whole = self->raw.length;
    if (reader->at < reader->end && self->raw.data[whole - 1] != '\n')
        whole = last_character(self->raw.data, whole);
    OW_TRY(ow_reader_append_clean(reader, (ow_slice){self->raw.data, whole}, line, &self->waiting, error));
    drop_start(&self->raw, whole);
    return OW_OK;
}

// After a paragraph if one ends in the second half, else after a line, else before a word or a character.
static size_t part_length(const char *text) {
    for (size_t end = PART_BYTES; end > PART_BYTES / 2; end--)
        if (text[end - 1] == '\n' && text[end - 2] == '\n')
            return end;
    for (size_t end = PART_BYTES; end > PART_BYTES / 2; end--)
        if (text[end - 1] == '\n')
            return end;
    for (size_t end = PART_BYTES; end > PART_BYTES / 2; end--)
        if (text[end] == ' ')
            return end;
    return last_character(text, PART_BYTES + 1);
}

static ow_status next_part(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    document *self = reader->format;
    while (self->waiting.length <= PART_BYTES && reader->at < reader->end)
        OW_TRY(read_piece(reader, self, error));
    if (self->waiting.length == 0)
        return OW_OK;
    const bool is_last = self->waiting.length <= PART_BYTES;
    const size_t length = is_last ? self->waiting.length : part_length(self->waiting.data);
    *start = (ow_record_start){self->line, is_last ? OW_RECORD_TEXT : OW_RECORD_TEXT_PART};
    ow_text_append(text, self->waiting.data, length);
    for (size_t i = 0; i < length; i++)
        self->line += self->waiting.data[i] == '\n';
    drop_start(&self->waiting, length);
    return OW_OK;
}

ow_status ow_read_as_text(ow_reader *reader, ow_error *error) {
    document *self = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    self->line = 1;
    reader->format = self;
    reader->free_format = free_document;
    reader->next = next_part;
    return OW_OK;
}
