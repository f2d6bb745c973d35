#include "data/source.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>
#include <utf8proc.h>

enum { PIECE_BYTES = 64 * 1024, SIGNATURE_BYTES = 8 };

typedef enum { UTF8, UTF16_LITTLE, UTF16_BIG } encoding;

struct ow_source {
    ow_file *file;
    encoding encoding;
    uint64_t done, total;
    bool ended;
    size_t start, end; // the bytes of `raw` that have not been handed on
    uint8_t raw[PIECE_BYTES];
    uint8_t converted[PIECE_BYTES / 2 * 3 + 1];
};

static const struct {
    const char *signature;
    size_t length;
    const char *name, *remedy;
} other_formats[] = {
    {"\x1f\x8b", 2, "compressed with gzip", "unpack it, or pipe it in"},
    {"\x28\xb5\x2f\xfd", 4, "compressed with zstd", "unpack it, or pipe it in"},
    {"\3757zXZ", 5, "compressed with xz", "unpack it, or pipe it in"},
    {"BZh", 3, "compressed with bzip2", "unpack it, or pipe it in"},
    {"PK\3\4", 4, "a zip archive or a spreadsheet", "unpack or convert it to JSONL"},
    {"PAR1", 4, "a Parquet file", "convert it to JSONL"},
    {"ARROW1", 6, "an Arrow file", "convert it to JSONL"},
    {"\xff\xff\xff\xff", 4, "an Arrow stream", "convert it to JSONL"},
    {"\xff\xfe\0\0", 4, "UTF-32 text", "save it as UTF-8"},
    {"\0\0\xfe\xff", 4, "UTF-32 text", "save it as UTF-8"},
};

// Reads until `wanted` bytes wait, or the file has ended. A pipe may give one byte at a time.
static ow_status fill(ow_source *source, size_t wanted, ow_error *error) {
    memmove(source->raw, source->raw + source->start, source->end - source->start);
    source->end -= source->start;
    source->start = 0;
    while (source->end < wanted && !source->ended) {
        size_t got;
        OW_TRY(ow_file_read_next(source->file, source->raw + source->end, PIECE_BYTES - source->end, &got, error));
        source->end += got;
        source->done += got;
        source->ended = got == 0;
    }
    return OW_OK;
}

static bool starts_with(const ow_source *source, const char *signature, size_t length) {
    return source->end >= length && memcmp(source->raw, signature, length) == 0;
}

static ow_status recognise(ow_source *source, const char *path, ow_error *error) {
    if (strcmp(path, "-") == 0)
        return ow_refuse(error, "--data -: to read the standard input, give --data /dev/stdin");
    OW_TRY(ow_file_open(path, &source->file, error));
    source->total = ow_file_size(source->file);
    OW_TRY(fill(source, SIGNATURE_BYTES, error));
    for (size_t i = 0; i < OW_COUNT(other_formats); i++)
        if (starts_with(source, other_formats[i].signature, other_formats[i].length))
            return ow_refuse(error, "%s is %s, which this version does not read; %s", path, other_formats[i].name,
                             other_formats[i].remedy);
    if (starts_with(source, "\xef\xbb\xbf", 3)) {
        source->start = 3;
    } else if (starts_with(source, "\xff\xfe", 2) || starts_with(source, "\xfe\xff", 2)) {
        source->encoding = source->raw[0] == 0xff ? UTF16_LITTLE : UTF16_BIG;
        source->start = 2;
    } else if (source->end >= 2 && (source->raw[0] == 0) != (source->raw[1] == 0)) {
        source->encoding = source->raw[1] == 0 ? UTF16_LITTLE : UTF16_BIG; // JSON starts with an ASCII character
    }
    return OW_OK;
}

ow_status ow_source_open(const char *path, ow_source **source, ow_error *error) {
    *source = ow_alloc(1, sizeof **source);
    if (!*source)
        return ow_out_of_memory(error);
    ow_status status = recognise(*source, path, error);
    if (status != OW_OK) {
        ow_source_close(*source);
        *source = NULL;
    }
    return status;
}

void ow_source_close(ow_source *source) {
    if (source)
        ow_file_close(source->file);
    ow_free(source);
}

static int32_t unit_at(const ow_source *source, size_t at) {
    const uint8_t *bytes = source->raw + at;
    return source->encoding == UTF16_LITTLE ? bytes[0] | bytes[1] << 8 : bytes[1] | bytes[0] << 8;
}

static size_t convert_utf16(ow_source *source) {
    size_t length = 0, needed = source->ended ? 2 : 4; // a pair of surrogates is never parted
    while (source->end - source->start >= needed) {
        int32_t code = unit_at(source, source->start);
        source->start += 2;
        int32_t low = source->end - source->start >= 2 ? unit_at(source, source->start) : 0;
        if ((code & 0xfc00) == 0xd800 && (low & 0xfc00) == 0xdc00) {
            code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
            source->start += 2;
        }
        length += (size_t)utf8proc_encode_char(code, source->converted + length);
    }
    if (source->ended && source->start < source->end) { // half a character
        source->converted[length++] = 0xff;
        source->start = source->end;
    }
    return length;
}

ow_status ow_source_next(ow_source *source, const char **text, size_t *length, ow_error *error) {
    OW_TRY(fill(source, source->encoding == UTF8 ? 1 : 4, error));
    if (source->encoding == UTF8) {
        *text = (const char *)source->raw;
        *length = source->start = source->end;
    } else {
        *text = (const char *)source->converted;
        *length = convert_utf16(source);
    }
    return OW_OK;
}

void ow_source_progress(const ow_source *source, uint64_t *done, uint64_t *total) {
    *done = source->done;
    *total = source->total;
}
