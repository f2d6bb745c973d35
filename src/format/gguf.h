// GGUF, llama.cpp's file format: metadata, and then tensors. Versions 2 and 3, little-endian.
//
// Files come from strangers, so reading takes time in proportion to the header, and each of these is refused once it
// is passed:
//   metadata   4,096 entries, with keys of 256 bytes; 8 MiB of it in memory; no list of lists
//   a text     1 MiB; a longer value is skipped, and counts as null
//   tensors    65,536 over all parts, with names of 127 bytes and 4 dimensions
//   parts      512 files
#pragma once

#include "format/safetensors.h"

// The numbers are the format's.
typedef enum {
    OW_GGUF_U8,
    OW_GGUF_I8,
    OW_GGUF_U16,
    OW_GGUF_I16,
    OW_GGUF_U32,
    OW_GGUF_I32,
    OW_GGUF_F32,
    OW_GGUF_BOOL,
    OW_GGUF_TEXT,
    OW_GGUF_LIST,
    OW_GGUF_U64,
    OW_GGUF_I64,
    OW_GGUF_F64,
} ow_gguf_type;

// ---- Reading ----

// A list in the metadata, which stays in the file.
typedef struct {
    const char *key;
    ow_gguf_type type; // of its items
    uint64_t count, offset;
} ow_gguf_list;

// A zeroed one is closed.
typedef struct {
    const char *path;
    ow_file *header; // the first part
    uint64_t header_file_bytes;
    json_t *values;      // the metadata, but for lists of texts and lists of over 1,024 items
    ow_gguf_list *lists; // all of them
    size_t list_count, list_capacity;
    ow_weights weights; // under llama.cpp's names, with the outermost dimension first, as in PyTorch
    bool is_ollamas;    // set once it is found to be in Ollama's own form
} ow_gguf;

// Of a model in parts, named as NAME-00001-of-00003.gguf, any part opens all. `path` must outlast the result, which
// must be closed whatever this returns.
ow_status ow_gguf_open(const char *path, ow_gguf *gguf, ow_error *error);
// The header of one file of `size` bytes, read through a view: the other parts of its model are not looked for.
ow_status ow_gguf_open_view(const char *path, ow_view view, uint64_t size, ow_gguf *gguf, ow_error *error);
void ow_gguf_close(ow_gguf *gguf);
// NULL if there is none.
const ow_gguf_list *ow_gguf_find_list(const ow_gguf *gguf, const char *key);

// Reads on through a file. The first failure stays in `status`, and later reads give zeros and empty texts.
typedef struct {
    ow_file *file;
    uint64_t position, size;
    ow_status status;
    ow_error *error;
    ow_text text; // the last one read; the caller frees it
    uint64_t window_start;
    size_t window_bytes;
    char window[16 << 10];
} ow_gguf_cursor;

// At the list's first item. A cursor must be zeroed before its first use.
void ow_gguf_enter(ow_gguf_cursor *cursor, const ow_gguf *gguf, const ow_gguf_list *list, ow_error *error);
double ow_gguf_next_number(ow_gguf_cursor *cursor, ow_gguf_type type);
// Into cursor->text, whose data is not NULL if this returns true.
bool ow_gguf_next_text(ow_gguf_cursor *cursor);

// ---- Writing ----

// Starts with only `file`, which is empty, and `error`. The first failure stays in `status`.
typedef struct {
    ow_file *file;
    ow_error *error;
    ow_status status;
    ow_text pending;
    uint64_t written, entries;
} ow_gguf_writer;

// Takes over the value, which is NULL if memory ran out. Whole numbers become U32, or I32 in a list; reals become F32.
void ow_gguf_put(ow_gguf_writer *writer, const char *key, json_t *value);
void ow_gguf_put_u64_list(ow_gguf_writer *writer, const char *key, const uint64_t *items, size_t count);
// Exactly `count` items must follow.
void ow_gguf_put_list(ow_gguf_writer *writer, const char *key, ow_gguf_type type, uint64_t count);
void ow_gguf_put_text(ow_gguf_writer *writer, const char *text, size_t length);
// `type` is U32, I32, F32 or BOOL.
void ow_gguf_put_number(ow_gguf_writer *writer, ow_gguf_type type, double number);
// Ends the header with these tensors, whose name, shape, dtype and bytes are set; sets their file and offset, and
// claims their room. The caller then writes their data. It frees `pending`; a caller that gives up earlier does so
// itself.
ow_status ow_gguf_finish(ow_gguf_writer *writer, ow_stored_tensor *tensors, size_t count);
