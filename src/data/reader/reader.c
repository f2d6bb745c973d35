// A file's name says its format.
#include "data/reader/inputs.h"
#include "data/reader/state.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "data/reader/source_code.h"
#include "format/folder.h"

#include <string.h>

#define USUAL_WINDOW (8 * OW_MIB) // of zstd, at any level without --ultra or --long

static const struct {
    const char *extension;
    ow_named_format format;
} extensions[] = {
    {".jsonl", OW_NAMED_JSON},      {".json", OW_NAMED_JSON},     {".ndjson", OW_NAMED_JSON},   {".csv", OW_NAMED_CSV},
    {".tsv", OW_NAMED_TSV},         {".txt", OW_NAMED_TEXT},      {".text", OW_NAMED_TEXT},     {".md", OW_NAMED_TEXT},
    {".parquet", OW_NAMED_PARQUET}, {".xlsx", OW_NAMED_WORKBOOK}, {".xlsm", OW_NAMED_WORKBOOK},
};

// These only word the refusal of a file that is no text.
static const struct {
    const char *signature, *what;
} other_formats[] = {
    {"PAR1", "Parquet; give it as a file whose name ends in .parquet"},
    {"\3757zXZ", "compressed with xz; unpack it, or pipe it in"},
    {"BZh", "compressed with bzip2; unpack it, or pipe it in"},
    {"PK\3\4", "a zip archive or an Office document; unpack it, or save it as CSV, text or .xlsx"},
    {"\xd0\xcf\x11\xe0", "an Office document; save it as CSV, text or .xlsx"},
    {"%PDF-", "a PDF; save its text"},
    {"ARROW1", "an Arrow file; convert it to Parquet or JSONL"},
    {"\xff\xff\xff\xff", "an Arrow stream; convert it to Parquet or JSONL"},
};

static bool strip_extension(ow_slice *name, const char *extension) {
    const size_t length = strlen(extension);
    if (name->length < length || !ow_slice_spells(ow_slice_part(*name, name->length - length, SIZE_MAX), extension))
        return false;
    name->length -= length;
    return true;
}

ow_named_format ow_format_by_name(const char *path) {
    ow_slice name = ow_slice_of_string(path);
    if (!strip_extension(&name, ".gz") && !strip_extension(&name, ".zst"))
        strip_extension(&name, ".zstd");
    for (size_t i = 0; i < OW_COUNT(extensions); i++)
        if (strip_extension(&name, extensions[i].extension))
            return extensions[i].format;
    return ow_is_source_code(name) ? OW_NAMED_SOURCE_CODE : OW_NAMED_OTHER;
}

// ---- For the formats ----

ow_status ow_reader_refill(ow_reader *reader, ow_error *error) {
    if (reader->at < reader->end)
        return OW_OK;
    size_t length;
    OW_TRY(ow_text_source_next(reader->source, &reader->at, &length, error));
    reader->end = reader->at + length;
    return OW_OK;
}

ow_status ow_reader_refuse_size(const ow_reader *reader, int64_t line, ow_error *error) {
    return ow_refuse(error, "%s:%lld: the record is over the limit of %s; split it%s", reader->path, (long long)line,
                     ow_size_label(reader->limit).text,
                     reader->limit < OW_MAX_RECORD_BYTES ? ", or raise --memory" : "");
}

void ow_reader_pass(ow_reader *reader, size_t bytes) {
    for (const char *end = reader->at + bytes; reader->at < end; reader->at++)
        reader->line += *reader->at == '\n';
}

// ---- Choosing ----

static ow_status read_first_piece(ow_reader *reader, ow_error *error) {
    const ow_reader_options *options = reader->options;
    OW_TRY(ow_text_source_open(reader->path, options->encoding, OW_MAX(options->room / 8, USUAL_WINDOW),
                               &reader->source, error));
    const ow_status status = ow_reader_refill(reader, error);
    for (size_t i = 0; status == OW_REFUSED && i < OW_COUNT(other_formats); i++)
        if (ow_text_source_starts_with(reader->source, other_formats[i].signature))
            return ow_refuse(error, "%s is not text, but %s", reader->path, other_formats[i].what);
    if (ow_text_source_starts_with(reader->source, OW_LFS_POINTER))
        return ow_refuse(error, "%s is " OW_LFS_ADVICE, reader->path);
    return status;
}

static ow_status choose_format(ow_reader *reader, ow_error *error) {
    if (reader->options->report->record && ow_starts_with(reader->path, OW_CALLBACK_PREFIX))
        return ow_read_from_callback(reader);
    if (strcmp(reader->path, "-") == 0)
        return ow_refuse(error, "-: to read the standard input, give /dev/stdin");
    if (reader->options->columns->takes_images && ow_path_is_folder(reader->path))
        return ow_read_as_captions(reader, error);
    const ow_named_format named = ow_format_by_name(reader->path),
                          format = named == OW_NAMED_OTHER ? reader->options->unnamed_format : named;
    if (format == OW_NAMED_PARQUET)
        return ow_read_as_parquet(reader, error);
    if (format == OW_NAMED_WORKBOOK)
        return ow_read_as_workbook(reader, error);
    OW_TRY(read_first_piece(reader, error));
    if (format == OW_NAMED_CSV || format == OW_NAMED_TSV)
        return ow_read_as_table(reader, format == OW_NAMED_TSV ? '\t' : ',', error);
    return format == OW_NAMED_TEXT || format == OW_NAMED_SOURCE_CODE ? ow_read_as_text(reader, error)
                                                                     : ow_read_as_json(reader);
}

ow_status ow_reader_open(const char *path, const ow_reader_options *options, ow_reader **reader, ow_error *error) {
    *reader = ow_alloc(1, sizeof **reader);
    if (!*reader)
        return ow_out_of_memory(error);
    **reader = (ow_reader){.path = path, .options = options, .line = 1};
    (*reader)->limit = (size_t)OW_MIN(options->room / OW_ROOM_PER_RECORD_BYTE, OW_MAX_RECORD_BYTES);
    (*reader)->at = (*reader)->end = "";
    ow_status status = choose_format(*reader, error);
    if (status != OW_OK) {
        ow_reader_close(*reader);
        *reader = NULL;
    }
    return status;
}

void ow_reader_close(ow_reader *reader) {
    if (!reader)
        return;
    if (reader->format)
        reader->free_format(reader->format);
    ow_text_source_close(reader->source);
    ow_free(reader);
}

ow_status ow_reader_next(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    const size_t before = text->length;
    *start = (ow_record_start){0};
    OW_TRY(reader->next(reader, text, start, error));
    if (text->failed)
        return ow_out_of_memory(error);
    reader->largest = OW_MAX(reader->largest, text->length - before);
    return text->length - before > reader->limit ? ow_reader_refuse_size(reader, start->line, error) : OW_OK;
}

double ow_reader_share_done(const ow_reader *reader) {
    if (!reader->source)
        return reader->share_done;
    uint64_t done, total;
    ow_unpacker_progress(ow_text_source_bytes(reader->source), &done, &total);
    return total > 0 ? (double)OW_MIN(done, total) / (double)total : 0;
}

uint64_t ow_reader_minimum_room(const ow_reader *reader) {
    const uint64_t for_records = ((uint64_t)reader->largest + 1) * OW_ROOM_PER_RECORD_BYTE;
    return OW_MAX(reader->library_room ? OW_LIBRARY_RECORD_DIVISOR * for_records : for_records, reader->library_room);
}
