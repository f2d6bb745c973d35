// The calling thread reads a batch: a few chunks of records for each thread. The pool turns each chunk into tokens, and
// the chunks' results are then taken in file order. Memory is one batch, however long the files are.
#include "data/load/loader.h"

#include "base/numbers.h"
#include "data/convert/converter.h"
#include "data/images/record_images.h"
#include "data/load/lengths.h"
#include "data/load/room.h"
#include "data/load/rows.h"
#include "data/reader/inputs.h"
#include "data/reader/parse.h"
#include "os/pages.h"
#include "os/path.h"
#include "os/thread.h"

#include <string.h>

#define CHUNK_BYTES (16 * OW_KIB)
#define CHUNKS_PER_THREAD 16
#define ROOM_PER_THREAD (24 * OW_MIB)
#define PROGRESS_STEPS 1000

typedef struct {
    size_t start, length; // in the batch's text
    int64_t place;
    ow_record_kind kind;
    bool opens_file;
} record_text;

typedef struct {
    size_t first, end; // of the batch's records
    bool runs_alone;   // it has a large record
    ow_record_store results;
    ow_text rows; // of those, if they are kept
    ow_data_tally tally;
    ow_status status;
    ow_error error;
} chunk;

typedef struct {
    const ow_dataset_options *options;
    const ow_callbacks *report;
    ow_loaded *loaded;
    ow_column_map columns;
    ow_reader_options reading;
    ow_reader *reader; // NULL between files
    size_t file;
    size_t source_ends[OW_MOST_SOURCES]; // in files
    bool file_has_records;
    ow_converter *converter;
    ow_pool *pool;
    int threads;
    uint64_t large_bytes; // a record over this is large
    ow_example *examples; // [threads]
    ow_data_tally tally;
    bool ended;
    uint64_t reading_room; // the most that a reader has needed
    ow_text columns_told;  // the last note on which columns are read
    // The batch:
    ow_text text;
    record_text *records;
    size_t record_count, record_capacity;
    chunk *chunks;
    size_t chunk_count, chunk_capacity;
} loader;

// ---- In parallel ----

static ow_slice text_of(const loader *self, const record_text *source) {
    return (ow_slice){self->text.data + source->start, source->length};
}

static bool is_document(const record_text *source) {
    return source->kind == OW_RECORD_TEXT || source->kind == OW_RECORD_TEXT_PART;
}

// Completes the results from `first` on, which came from `source`. Its row, if kept, is at `row_start`.
static ow_status note_origin(const loader *self, const record_text *source, size_t first, size_t row_start, chunk *into,
                             ow_error *error) {
    if (into->results.count == first)
        ow_text_truncate(&into->rows, row_start);
    for (size_t i = first; i < into->results.count; i++) {
        into->results.entries[i].continues = i > first || (is_document(source) && !source->opens_file);
        if (self->options->keeps_rows)
            ow_text_add(&into->rows, "\n");
    }
    return into->rows.failed ? ow_out_of_memory(error) : OW_OK;
}

static ow_status convert_record(const loader *self, int worker, record_text source, chunk *into, ow_error *error) {
    ow_example *example = &self->examples[worker];
    example->is_text = false;
    example->events = 0;
    const ow_slice text = text_of(self, &source);
    const size_t first = into->results.count, row_start = into->rows.length;
    json_t *record = NULL;
    ow_status status = is_document(&source) ? ow_convert_document(self->converter, worker, text,
                                                                  source.kind == OW_RECORD_TEXT, example, error)
                                            : ow_parse_record(text, source.kind, &source.place, &record, error);
    if (status == OW_OK && self->options->keeps_rows) // before converting changes it
        ow_add_row(&into->rows, text, source.kind, record, &self->columns);
    if (status == OW_OK && record)
        status = ow_convert(self->converter, worker, record, example, error);
    json_decref(record);
    if (status == OW_OK)
        status = ow_keep_within_length(self->options, example, source.place, &into->results, error);
    OW_TRY(ow_in_context(status, error, "%s:%lld: ", OW_PLACE_IN(&self->loaded->files, source.place)));
    for (ow_record_event event = 0; event < OW_EVENT_COUNT; event++)
        if (example->events >> event & 1U)
            ow_data_tally_add(&into->tally, event, source.place);
    return note_origin(self, &source, first, row_start, into, error);
}

static void convert_chunk(const loader *self, chunk *part, int worker) {
    for (size_t i = part->first; i < part->end && part->status == OW_OK; i++)
        part->status = convert_record(self, worker, self->records[i], part, &part->error);
}

// Always as one worker, so that only its buffers grow large.
static void convert_in_order(const loader *self, chunk *part) {
    for (size_t i = part->first; i < part->end && part->status == OW_OK; i++) {
        const size_t before = part->results.count;
        ow_converter_set_origin(self->converter, OW_PLACE_IN(&self->loaded->files, self->records[i].place));
        part->status = convert_record(self, 0, self->records[i], part, &part->error);
        if (self->options->images && part->results.count > before)
            ow_record_images_use(self->options->images, self->examples->ids, self->examples->length);
    }
    ow_converter_set_origin(self->converter, NULL, 0);
}

static void convert_unless_large(void *context, int64_t index, int worker) {
    const loader *self = context;
    if (!self->chunks[index].runs_alone)
        convert_chunk(self, &self->chunks[index], worker);
}

// ---- On the calling thread ----

// Goes on to the next file where one ends. After the last, `ended` is set instead of the record.
static ow_status read_record(loader *self, record_text *record, ow_error *error) {
    const ow_names *files = &self->loaded->files;
    for (; self->file < files->count; self->file++) {
        if (!self->reader)
            OW_TRY(ow_reader_open(files->items[self->file], &self->reading, &self->reader, error));
        ow_record_start start;
        const size_t before = self->text.length;
        OW_TRY(ow_reader_next(self->reader, &self->text, &start, error));
        self->reading_room = OW_MAX(self->reading_room, ow_reader_minimum_room(self->reader));
        *record = (record_text){before, self->text.length - before, ow_place(self->file, start.line), start.kind,
                                !self->file_has_records};
        self->file_has_records = start.line > 0;
        if (start.line > 0)
            return OW_OK;
        if (record->opens_file && files->count > 1)
            ow_warn(self->report, "%s has no records", files->items[self->file]);
        ow_reader_close(self->reader);
        self->reader = NULL;
    }
    self->ended = true;
    return OW_OK;
}

static ow_status read_chunk(loader *self, chunk *part, ow_error *error) {
    part->first = part->end = self->record_count;
    part->tally = (ow_data_tally){0};
    part->runs_alone = false;
    for (size_t full = self->text.length + CHUNK_BYTES; self->text.length < full; part->end++) {
        record_text record = {0};
        OW_TRY(read_record(self, &record, error));
        if (self->ended)
            break;
        if (!OW_GROW(self->records, self->record_capacity, self->record_count + 1))
            return ow_out_of_memory(error);
        part->runs_alone |= record.length > self->large_bytes;
        self->records[self->record_count++] = record;
    }
    return OW_OK;
}

// A chunk takes CHUNK_BYTES or more, so the chunks do not run out before the bytes do.
static ow_status read_batch(loader *self, ow_error *error) {
    ow_text_truncate(&self->text, 0);
    self->record_count = self->chunk_count = 0;
    while (!self->ended && self->text.length < self->chunk_capacity * CHUNK_BYTES)
        OW_TRY(read_chunk(self, &self->chunks[self->chunk_count++], error));
    return OW_OK;
}

// Says how a file's first record is read, unless that is plain from its columns or was said of the file before.
static void tell_of_columns(loader *self, record_text first) {
    json_t *record = NULL;
    ow_text note = {0};
    ow_fields fields = {0};
    ow_error ignored; // it has been converted, so only memory can fail
    if (ow_parse_record(text_of(self, &first), first.kind, &first.place, &record, &ignored) == OW_OK &&
        ow_fields_of(record, &self->columns, &fields, &ignored) == OW_OK)
        ow_describe_fields(record, &fields, &note);
    ow_fields_free(&fields);
    json_decref(record);
    if (note.length > 0 && !note.failed && strcmp(note.data, ow_slice_of_text(&self->columns_told).data) != 0)
        ow_note(self->report, "%s:%lld: %s", OW_PLACE_IN(&self->loaded->files, first.place), note.data);
    ow_text_free(&self->columns_told);
    self->columns_told = note;
}

static void free_results(chunk *part) {
    ow_record_store_free(&part->results);
    ow_text_free(&part->rows);
}

static ow_status take_chunk(loader *self, chunk *part, ow_error *error) {
    if (part->runs_alone || part->status == OW_REFUSED) { // it may have images, or lacked only the others' room
        free_results(part);
        *part = (chunk){part->first, part->end};
        convert_in_order(self, part);
    }
    if (part->status != OW_OK) {
        *error = part->error;
        return part->status;
    }
    for (size_t i = part->first; i < part->end; i++)
        if (self->records[i].opens_file && !is_document(&self->records[i]))
            tell_of_columns(self, self->records[i]);
    OW_TRY(ow_record_store_take(&self->loaded->store, &part->results, self->options->scratch, error));
    if (part->rows.length > 0)
        OW_TRY(ow_file_append(self->loaded->rows, part->rows.data, part->rows.length, error));
    free_results(part); // or each chunk would stay as large as its largest record
    ow_data_tally_merge(&self->tally, &part->tally);
    return OW_OK;
}

// From 0 to 1, as if the files were of one size.
static double share_done(const loader *self) {
    return ((double)self->file + (self->reader ? ow_reader_share_done(self->reader) : 0)) /
           (double)self->loaded->files.count;
}

// For a moment, a split takes as much again as the index.
static size_t index_copies(const loader *self) {
    return self->options->will_be_split ? 2 : 1;
}

static ow_status check_room(const loader *self, ow_error *error) {
    const size_t count = self->loaded->store.count * index_copies(self);
    if (ow_room_needed(count, self->reading_room) <= self->reading.room)
        return OW_OK;
    const double share = share_done(self),
                 expected = share > 0 && share < 1 ? 1.05 * (double)count / share : (double)count;
    const uint64_t cap = ow_cap_for_room(self->options, ow_room_needed((uint64_t)expected, self->reading_room));
    return ow_refuse(
        error, "%s: the index of its records, %d bytes for each, does not fit in memory; it needs %s --memory %lluM",
        self->options->path, OW_INDEX_BYTES_PER_RECORD * (int)index_copies(self), share > 0 ? "about" : "more than",
        (unsigned long long)(cap / OW_MIB + 1));
}

static ow_status load_batch(loader *self, ow_error *error) {
    ow_error read_error; // an error in a record before it comes first
    const ow_status read_status = read_batch(self, &read_error);
    OW_TRY(check_room(self, error));
    ow_converter_set_room(self->converter, ow_room_for_record(self->reading.room, self->threads));
    ow_pool_run(self->pool, (int64_t)self->chunk_count, convert_unless_large, self);
    ow_converter_set_room(self->converter, ow_room_for_record(self->reading.room, 1));
    for (size_t i = 0; i < self->chunk_count; i++)
        OW_TRY(take_chunk(self, &self->chunks[i], error));
    if (read_status != OW_OK)
        *error = read_error;
    return read_status;
}

// A spreadsheet's "Text" export ends in .txt, and would be trained as one document.
static ow_status check_table_is_read(const ow_dataset_options *options, const ow_names *files, ow_error *error) {
    bool are_documents = options->unnamed_format == OW_NAMED_CSV && !options->is_held_out;
    for (size_t i = 0; i < files->count; i++)
        are_documents &= ow_format_by_name(files->items[i]) == OW_NAMED_TEXT;
    if (!are_documents)
        return OW_OK;
    return ow_refuse(error,
                     "--data-format csv is only for a pipe or an unknown extension, and %s is named as a document; "
                     "end a table's name in .csv or .tsv",
                     files->items[0]);
}

static ow_status check_sheet_is_read(const ow_dataset_options *options, const ow_names *files, ow_error *error) {
    bool is_read = !options->sheet || options->is_held_out;
    for (size_t i = 0; i < files->count; i++)
        is_read |= ow_format_by_name(files->items[i]) == OW_NAMED_WORKBOOK;
    if (!is_read && options->held_out_path)
        is_read = ow_format_by_name(options->held_out_path) == OW_NAMED_WORKBOOK;
    return is_read ? OW_OK : ow_refuse(error, "--sheet is for a workbook, and --data has no .xlsx file; leave it out");
}

static ow_status find_files(loader *self, ow_error *error) {
    const ow_dataset_options *options = self->options;
    const ow_folder_rule rule = options->by_first_rules                    ? OW_FOLDER_OF_DATA
                                : options->unnamed_format == OW_NAMED_TEXT ? OW_FOLDER_OF_DOCUMENTS
                                                                           : OW_FOLDER_BY_CONTENTS;
    ow_names *files = &self->loaded->files;
    ow_data_sources *sources = &self->loaded->sources;
    if (options->tells_sources && options->more_path_count >= OW_MOST_SOURCES)
        return ow_refuse(error, "--mix takes up to %d of --data; put several files into a folder", OW_MOST_SOURCES);
    for (size_t i = 0; i <= options->more_path_count; i++) {
        const size_t first = files->count;
        const char *path = i == 0 ? options->path : options->more_paths[i - 1];
        bool has_captions = false;
        if (options->images && rule == OW_FOLDER_BY_CONTENTS && !(self->columns.unread & OW_HAS(IMAGES)))
            OW_TRY(ow_holds_captioned_images(path, &has_captions, error));
        if (has_captions && !ow_names_add(files, path))
            return ow_out_of_memory(error);
        if (!has_captions)
            OW_TRY(ow_find_inputs(path, options->is_held_out, rule, self->report, files, error));
        if (options->held_out_path && !options->is_held_out && !has_captions)
            OW_TRY(ow_leave_out_held_out(options->held_out_path, rule, first, self->report, files, error));
        sources->count = options->tells_sources ? (int32_t)i + 1 : 1;
        self->source_ends[sources->count - 1] = files->count;
    }
    OW_TRY(check_table_is_read(options, files, error));
    return check_sheet_is_read(options, files, error);
}

// A record's place has its file, and the places rise.
static ow_status find_source_ends(const loader *self, ow_error *error) {
    ow_loaded *loaded = self->loaded;
    for (int32_t source = 0, low = 0; source < loaded->sources.count; source++) {
        for (int32_t high = (int32_t)loaded->store.count; low < high;) {
            const int32_t middle = low + (high - low) / 2;
            int64_t place;
            OW_TRY(ow_record_store_place(&loaded->store, middle, &place, error));
            if (place < ow_place(self->source_ends[source], 0))
                low = middle + 1;
            else
                high = middle;
        }
        loaded->sources.ends[source] = low;
    }
    return OW_OK;
}

static ow_status open_rows(const loader *self, ow_error *error) {
    OW_SCOPED(ow_free_at) char *folder = NULL;
    OW_TRY(ow_scratch_folder(self->options->scratch, &folder, error));
    return ow_file_scratch(folder, &self->loaded->rows, error);
}

static ow_status start(loader *self, ow_error *error) {
    const ow_dataset_options *options = self->options;
    OW_TRY(ow_columns_of(options, &self->columns, error));
    OW_TRY(find_files(self, error));
    if (options->keeps_rows)
        OW_TRY(open_rows(self, error));
    const uint64_t room = ow_room_for_data(options);
    self->reading =
        (ow_reader_options){&self->columns,          room,           self->report,         options->encoding,
                            options->unnamed_format, options->sheet, options->is_held_out, options->held_out_path};
    self->threads = (int)OW_MAX(OW_MIN((uint64_t)OW_MAX(options->threads, 1), room / ROOM_PER_THREAD), 1);
    self->large_bytes = room / 4 / OW_ROOM_PER_RECORD_BYTE / (uint64_t)self->threads;
    self->chunk_capacity = (size_t)self->threads * CHUNKS_PER_THREAD;
    self->chunks = ow_alloc(self->chunk_capacity, sizeof *self->chunks);
    self->examples = ow_alloc((size_t)self->threads, sizeof *self->examples);
    if (!self->chunks || !self->examples)
        return ow_out_of_memory(error);
    OW_TRY(
        ow_converter_new(options, &self->columns, self->threads, ow_room_for_record(room, 1), &self->converter, error));
    return ow_pool_new(self->threads, &self->pool, error);
}

static void stop(loader *self) {
    ow_pool_free(self->pool);
    ow_converter_free(self->converter);
    ow_reader_close(self->reader);
    for (int i = 0; self->examples && i < self->threads; i++)
        ow_example_free(&self->examples[i]);
    for (size_t i = 0; self->chunks && i < self->chunk_capacity; i++)
        free_results(&self->chunks[i]);
    ow_free(self->examples);
    ow_free(self->chunks);
    ow_free(self->records);
    ow_text_free(&self->text);
    ow_text_free(&self->columns_told);
    ow_columns_free(&self->columns);
}

static ow_status load(loader *self, ow_error *error) {
    ow_loaded *loaded = self->loaded;
    ow_record_images *images = self->options->images;
    if (images)
        images->fingerprint = 0;
    OW_TRY(start(self, error));
    for (int64_t batch = 0; !self->ended; batch++) {
        OW_TRY(ow_check_stop(self->report, error));
        OW_TRY(load_batch(self, error));
        const uint64_t steps = (uint64_t)(share_done(self) * PROGRESS_STEPS);
        if (batch > 0 && (self->ended || steps < PROGRESS_STEPS))
            ow_progress(self->report, "reading the data", steps, PROGRESS_STEPS);
    }
    OW_TRY(check_room(self, error));
    ow_data_tally_report(&self->tally, &loaded->files, self->options, self->report);
    if (loaded->store.count == 0)
        return ow_data_tally_refuse_empty(&self->tally, &loaded->files, self->options, error);
    loaded->minimum_memory =
        ow_cap_for_room(self->options, ow_room_needed(loaded->store.count * index_copies(self), self->reading_room));
    OW_TRY(ow_converter_finish(self->converter, self->report, &loaded->markers, error));
    OW_TRY(ow_record_store_finish(&loaded->store, error));
    loaded->store.fingerprint += images ? images->fingerprint : 0;
    return find_source_ends(self, error);
}

ow_status ow_load_records(const ow_dataset_options *options, const ow_callbacks *report, ow_loaded *loaded,
                          ow_error *error) {
    loader self = {.options = options, .report = report, .loaded = loaded};
    const uint64_t failures = ow_failed_allocations();
    ow_status status = load(&self, error);
    if (status != OW_INTERRUPTED &&
        ow_failed_allocations() != failures) // jansson may go on without a key or a character
        status = ow_out_of_memory(error);
    stop(&self);
    ow_memory_trim();
    return status;
}

void ow_loaded_free(ow_loaded *loaded) {
    ow_record_store_free(&loaded->store);
    ow_file_close(loaded->rows);
    ow_markers_free(&loaded->markers);
    ow_names_free(&loaded->files);
}
