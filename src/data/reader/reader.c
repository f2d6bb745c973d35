// Tells a file's format, from its first bytes and its name.
#include "data/reader/state.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/path.h"

#include <string.h>
#include <utf8proc.h>

#define USUAL_WINDOW (8 * OW_MIB) // of zstd, at any level without --ultra or --long

static const struct {
    const char *extension;
    ow_named_format format;
} extensions[] = {
    {".jsonl", OW_NAMED_JSON}, {".json", OW_NAMED_JSON}, {".ndjson", OW_NAMED_JSON},
    {".csv", OW_NAMED_CSV},    {".tsv", OW_NAMED_TSV},   {".txt", OW_NAMED_TEXT},
    {".text", OW_NAMED_TEXT},  {".md", OW_NAMED_TEXT},   {".parquet", OW_NAMED_PARQUET},
};

static const struct {
    const char *signature;
    size_t length;
    const char *name, *remedy;
} other_formats[] = {
    {"\3757zXZ", 5, "compressed with xz", "unpack it, or pipe it in"},
    {"BZh9", 4, "compressed with bzip2", "unpack it, or pipe it in"},
    {"PK\3\4", 4, "a zip archive or a spreadsheet", "unpack it, or save it as CSV"},
    {"\xd0\xcf\x11\xe0", 4, "an Office document", "save it as CSV or text"},
    {"%PDF-", 5, "a PDF", "save its text"},
    {"ARROW1", 6, "an Arrow file", "convert it to Parquet or JSONL"},
    {"\xff\xff\xff\xff", 4, "an Arrow stream", "convert it to Parquet or JSONL"},
    {"version https://git-lfs", 23, "a Git LFS pointer", "run `git lfs pull`"},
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
    return OW_NAMED_OTHER;
}

// ---- For the formats ----

ow_status ow_reader_refill(ow_reader *reader, ow_error *error) {
    if (reader->at < reader->end)
        return OW_OK;
    const bool was_known = ow_source_is_windows_1252(reader->source);
    size_t length;
    OW_TRY(ow_source_next(reader->source, &reader->at, &length, error));
    reader->end = reader->at + length;
    if (!was_known && ow_source_is_windows_1252(reader->source))
        ow_warn(reader->options->report,
                "%s is not UTF-8, and is read as Windows-1252; if that is wrong, save it as UTF-8", reader->path);
    return OW_OK;
}

ow_status ow_reader_refuse_size(const ow_reader *reader, int64_t line, ow_error *error) {
    return ow_refuse(error, "%s:%lld: the record is over the limit of %s; split it%s", reader->path, (long long)line,
                     ow_size_label(reader->limit).text,
                     reader->limit < OW_MAX_RECORD_BYTES ? ", or raise --memory" : "");
}

void ow_reader_pass(ow_reader *reader, size_t bytes, bool *after_cr) {
    for (const char *end = reader->at + bytes; reader->at < end; reader->at++) {
        reader->line += *reader->at == '\r' || (*reader->at == '\n' && !*after_cr);
        *after_cr = *reader->at == '\r';
    }
}

ow_status ow_reader_append_clean(const ow_reader *reader, ow_slice from, int64_t line, ow_text *to, ow_error *error) {
    size_t copied = 0;
    for (size_t at = 0; at < from.length;) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t width =
            utf8proc_iterate((const uint8_t *)from.data + at, (utf8proc_ssize_t)(from.length - at), &code);
        if (width < 0 || code == 0)
            return ow_refuse(error, "%s:%lld: the text is not UTF-8 (byte 0x%02x); save the file as UTF-8",
                             reader->path, (long long)line, (uint8_t)from.data[at]);
        const bool lf_follows = at + 1 < from.length && from.data[at + 1] == '\n';
        line += code == '\n' || (code == '\r' && !lf_follows);
        if (code == '\r') {
            ow_text_append(to, from.data + copied, at - copied);
            ow_text_add(to, lf_follows ? "" : "\n");
            copied = at + 1;
        }
        at += (size_t)width;
    }
    ow_text_append(to, from.data + copied, from.length - copied);
    return to->failed ? ow_out_of_memory(error) : OW_OK;
}

// ---- Choosing ----

// A title or a story may start with a bracket too.
static bool looks_like_json(ow_slice text) {
    text = ow_slice_trim(text);
    if (text.length > 0 && text.data[0] == '[')
        text = ow_slice_trim(ow_slice_part(text, 1, SIZE_MAX));
    return text.length > 0 && text.data[0] == '{' &&
           ow_slice_starts_with(ow_slice_trim(ow_slice_part(text, 1, SIZE_MAX)), ow_slice_of_string("\""));
}

static ow_status choose_text_format(ow_reader *reader, ow_error *error) {
    OW_TRY(ow_reader_refill(reader, error));
    const ow_slice start = {reader->at, (size_t)(reader->end - reader->at)}, visible = ow_slice_trim(start);
    const ow_named_format named = ow_format_by_name(reader->path);
    const bool has_bracket = visible.length == 0 || visible.data[0] == '{' || visible.data[0] == '[';
    if (looks_like_json(start) || (has_bracket && (named == OW_NAMED_JSON || named == OW_NAMED_OTHER)))
        return ow_read_as_json(reader, error);
    ow_table_layout layout;
    OW_TRY(ow_find_table_layout(start, named == OW_NAMED_TSV ? '\t' : ',', reader->options->columns, &layout, error));
    if (named == OW_NAMED_CSV || named == OW_NAMED_TSV)
        return ow_read_as_table(reader, &layout, error);
    if (named == OW_NAMED_TEXT) // as Excel names a table with tabs
        return layout.fits && layout.names > 1 && layout.titles == 0 ? ow_read_as_table(reader, &layout, error)
                                                                     : ow_read_as_text(reader, error);
    if (layout.fits)
        return ow_read_as_table(reader, &layout, error);
    if (named == OW_NAMED_JSON)
        return ow_read_as_json(reader, error);
    return ow_refuse(error,
                     "%s is neither JSON nor a table with known columns; give a table's with --columns, or end the "
                     "name of plain text in .txt",
                     reader->path);
}

static ow_status choose_format(ow_reader *reader, ow_error *error) {
    if (reader->options->report->record && ow_starts_with(reader->path, OW_CALLBACK_PREFIX))
        return ow_read_from_callback(reader);
    if (strcmp(reader->path, "-") == 0)
        return ow_refuse(error, "-: to read the standard input, give /dev/stdin");
    OW_TRY(ow_source_open(reader->path, OW_MAX(reader->options->room / 8, USUAL_WINDOW), &reader->source, error));
    for (size_t i = 0; i < OW_COUNT(other_formats); i++)
        if (ow_source_starts_with(reader->source, other_formats[i].signature, other_formats[i].length))
            return ow_refuse(error, "%s is %s, which oneway does not read; %s", reader->path, other_formats[i].name,
                             other_formats[i].remedy);
    if (!ow_source_starts_with(reader->source, "PAR1", 4)) {
        if (ow_format_by_name(reader->path) == OW_NAMED_PARQUET)
            return ow_refuse(error, "%s is not a Parquet file, though its name says so", reader->path);
        return choose_text_format(reader, error);
    }
    uint64_t done, total;
    ow_unpacker_progress(ow_source_bytes(reader->source), &done, &total);
    if (total == 0 || ow_unpacker_is_packed(ow_source_bytes(reader->source)))
        return ow_refuse(error, "%s is Parquet, which cannot be read from a pipe or an archive; give the file itself",
                         reader->path);
    ow_source_close(reader->source);
    reader->source = NULL;
    return ow_read_as_parquet(reader, error);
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
    ow_source_close(reader->source);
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
    ow_unpacker_progress(ow_source_bytes(reader->source), &done, &total);
    return total > 0 ? (double)OW_MIN(done, total) / (double)total : 0;
}

uint64_t ow_reader_least_room(const ow_reader *reader) {
    const uint64_t for_records = ((uint64_t)reader->largest + 1) * OW_ROOM_PER_RECORD_BYTE;
    return OW_MAX(reader->library_room ? OW_PARQUET_RECORD_DIVISOR * for_records : for_records, reader->library_room);
}
