#include "base/text_source.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>
#include <utf8proc.h>

enum { PIECE_BYTES = 64 * 1024, LONGEST_CHARACTER = 4 };

typedef struct {
    const char *name; // iconv's
    size_t unit;      // bytes
    const char *mark;
    size_t mark_length;
} encoding;

enum { UTF32_LITTLE, UTF32_BIG, UTF16_LITTLE, UTF16_BIG, UTF8, WINDOWS_1252 };

static const encoding encodings[] = {
    [UTF32_LITTLE] = {"UTF-32LE", 4, "\xff\xfe\0\0", 4},
    [UTF32_BIG] = {"UTF-32BE", 4, "\0\0\xfe\xff", 4},
    [UTF16_LITTLE] = {"UTF-16LE", 2, "\xff\xfe", 2},
    [UTF16_BIG] = {"UTF-16BE", 2, "\xfe\xff", 2},
    [UTF8] = {"UTF-8", 1, "\xef\xbb\xbf", 3},
    [WINDOWS_1252] = {"WINDOWS-1252", 1},
};

struct ow_source {
    ow_unpacker *bytes;
    const encoding *encoding; // NULL while all has been ASCII
    bool converts, ended;
    iconv_t converter;
    size_t start, end; // the bytes of `raw` that have not been handed on
    char raw[PIECE_BYTES];
    char converted[3 * PIECE_BYTES];
};

static ow_status fill(ow_source *source, ow_error *error) {
    memmove(source->raw, source->raw + source->start, source->end - source->start);
    source->end -= source->start;
    source->start = 0;
    size_t got = 0;
    if (!source->ended)
        OW_TRY(ow_unpacker_read(source->bytes, source->raw + source->end, PIECE_BYTES - source->end, &got, error));
    source->end += got;
    source->ended |= source->end < PIECE_BYTES;
    return OW_OK;
}

bool ow_source_starts_with(const ow_source *source, const char *signature, size_t length) {
    return source->end >= length && memcmp(source->raw, signature, length) == 0;
}

static ow_status use_encoding(ow_source *source, size_t which, ow_error *error) {
    source->encoding = &encodings[which];
    if (which == UTF8)
        return OW_OK;
    source->converter = iconv_open("UTF-8", source->encoding->name);
    source->converts = (intptr_t)source->converter != -1;
    if (!source->converts)
        return ow_refuse(error, "this system cannot convert %s text; save the file as UTF-8", source->encoding->name);
    return OW_OK;
}

static ow_status read_mark(ow_source *source, ow_error *error) {
    OW_TRY(fill(source, error));
    for (size_t i = 0; i <= UTF8; i++) {
        if (!ow_source_starts_with(source, encodings[i].mark, encodings[i].mark_length))
            continue;
        source->start = encodings[i].mark_length;
        return use_encoding(source, i, error);
    }
    if (source->end >= 2 && (source->raw[0] == 0) != (source->raw[1] == 0))
        return use_encoding(source, source->raw[1] == 0 ? UTF16_LITTLE : UTF16_BIG, error);
    return OW_OK;
}

ow_status ow_source_open(const char *path, uint64_t window_limit, ow_source **source, ow_error *error) {
    *source = ow_alloc(1, sizeof **source);
    if (!*source)
        return ow_out_of_memory(error);
    ow_status status = ow_unpacker_open(path, window_limit, &(*source)->bytes, error);
    if (status == OW_OK)
        status = read_mark(*source, error);
    if (status != OW_OK) {
        ow_source_close(*source);
        *source = NULL;
    }
    return status;
}

void ow_source_close(ow_source *source) {
    if (!source)
        return;
    if (source->converts)
        iconv_close(source->converter);
    ow_unpacker_close(source->bytes);
    ow_free(source);
}

// UTF-8 with some damage is not, nor is a legacy encoding of another script, whose high bytes come in long runs: both
// are better refused on their line than misread.
static bool looks_like_windows_1252(const ow_source *source) {
    const uint8_t *bytes = (const uint8_t *)source->raw;
    const size_t end = source->ended ? source->end : source->end - LONGEST_CHARACTER;
    size_t characters = 0, strays = 0, high = 0, runs = 0;
    for (size_t at = 0; at < end; at++) {
        high += bytes[at] >= 0x80;
        runs += bytes[at] >= 0x80 && (at == 0 || bytes[at - 1] < 0x80);
    }
    for (size_t at = 0; at < end;) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t width = utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(source->end - at), &code);
        characters += width > 1;
        strays += width < 0;
        at += width < 0 ? 1 : (size_t)width;
    }
    return strays > 4 * characters && high < 3 * runs;
}

static size_t convert(ow_source *source) {
    char *from = source->raw, *to = source->converted;
    size_t left = source->end, room = sizeof source->converted;
    while (left > 0 && iconv(source->converter, &from, &left, &to, &room) == (size_t)-1) {
        if (errno == E2BIG || room == 0 || (errno == EINVAL && !source->ended)) // the next piece has the rest
            break;
        const size_t skipped = OW_MIN(left, source->encoding->unit);
        from += skipped;
        left -= skipped;
        *to++ = '\xff';
        room--;
    }
    source->start = source->end - left;
    return (size_t)(to - source->converted);
}

ow_status ow_source_next(ow_source *source, const char **text, size_t *length, ow_error *error) {
    OW_TRY(fill(source, error));
    size_t ascii = 0;
    while (!source->encoding && ascii < source->end && (uint8_t)source->raw[ascii] < 0x80)
        ascii++;
    // The decision waits until half a piece follows the first high byte.
    if (!source->encoding && ascii < source->end && (source->ended || ascii < PIECE_BYTES / 2))
        OW_TRY(use_encoding(source, looks_like_windows_1252(source) ? WINDOWS_1252 : UTF8, error));
    *text = source->converts ? source->converted : source->raw;
    if (source->converts)
        *length = convert(source);
    else
        *length = source->start = source->encoding ? source->end : ascii;
    return OW_OK;
}

bool ow_source_is_windows_1252(const ow_source *source) {
    return source->encoding == &encodings[WINDOWS_1252];
}

const ow_unpacker *ow_source_bytes(const ow_source *source) {
    return source->bytes;
}
