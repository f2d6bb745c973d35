// The calling thread reads a batch: a few chunks of records for each thread. The pool turns each chunk into tokens, and
// the chunks' results are then taken in file order. Memory is one batch, however long the file is.
#include "data/loader.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "data/converter.h"
#include "data/reader.h"

#include <string.h>

#define CHUNK_BYTES (16 * OW_KIB)
#define CHUNKS_PER_THREAD 16
// Of a cap, the program and the tokenizer take their part first. The rest is the room for threads and their records.
#define PROGRAM_BYTES (8 * OW_MIB)
#define TOKENIZER_GROWTH 2 // times its file
#define ROOM_PER_THREAD (24 * OW_MIB)
// On its way to tokens a record takes up to 96 times its size, so the largest takes three quarters of the room. The
// last quarter is for the records that the threads convert side by side.
#define ROOM_PER_RECORD_BYTE 128

typedef struct {
    size_t start, length; // in the batch's text
    int64_t line;
} record_text;

typedef struct {
    size_t first, end; // of the batch's records
    bool runs_alone;   // it has a large record
    ow_record_store results;
    ow_tally tally;
    ow_status status;
    ow_error error;
} chunk;

typedef struct {
    const ow_dataset_options *options;
    ow_reader *reader;
    ow_converter *converter;
    ow_pool *pool;
    int threads;
    uint64_t large_bytes; // a record over this is large
    ow_example *examples; // [threads]
    ow_tally tally;
    bool ended;
    size_t largest_bytes; // of a record so far
    // The batch:
    ow_text text;
    record_text *records;
    size_t record_count, record_capacity;
    chunk *chunks;
    size_t chunk_count, chunk_capacity;
} loader;

// ---- In parallel ----

// What other programs write and JSON does not allow, told from the parser's message; else NULL.
static const char *known_fault(const char *text, size_t length, const json_error_t *problem) {
    if (strstr(problem->text, "near 'NaN'") || strstr(problem->text, "near 'Infinity'") ||
        (strstr(problem->text, "near '-'") && (size_t)problem->position < length && text[problem->position] == 'I'))
        return "JSON has no NaN or Infinity; write null for a missing value";
    if (ow_starts_with(problem->text, "invalid Unicode"))
        return "this is a lone surrogate, half of a character that was cut in two; remove it";
    if (json_error_code(problem) == json_error_end_of_input_expected && memchr(text, '\r', length - 1))
        return OW_CR_ADVICE;
    return NULL;
}

// Moves *line on to where the text is broken, if it is.
static ow_status parse(const char *text, size_t length, int64_t *line, json_t **record, ow_error *error) {
    const size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY;
    json_error_t problem;
    *record = json_loadb(text, length, flags, &problem);
    if (!*record && json_error_code(&problem) == json_error_numeric_overflow) // such as a 64-bit hash in a column
        *record = json_loadb(text, length, flags | JSON_DECODE_INT_AS_REAL, &problem);
    if (*record)
        return json_is_object(*record) ? OW_OK : ow_refuse(error, "a record must be a JSON object: {...}");
    *line += OW_MAX(problem.line, 1) - 1;
    const char *fault = known_fault(text, length, &problem);
    if (fault)
        return ow_refuse(error, "broken JSON: %s: %s", problem.text, fault);
    switch (json_error_code(&problem)) {
    case json_error_out_of_memory:
        return ow_out_of_memory(error);
    case json_error_invalid_utf8:
        return ow_refuse(error, "the text is not UTF-8 (%s); save the file as UTF-8", problem.text);
    case json_error_premature_end_of_input:
        return ow_refuse(error, "broken JSON: %s; in JSONL each record is whole on one line", problem.text);
    default:
        return ow_refuse(error, "broken JSON: %s", problem.text);
    }
}

// Of tokens [first, first + length) as a record of their own, whose first is never a target.
static int32_t count_targets(const ow_example *example, size_t first, size_t length) {
    int32_t targets = 0;
    for (size_t i = 1; i < length; i++)
        targets += example->labels[first + i] != OW_NO_TARGET;
    return targets;
}

// Applies --max-length, and keeps what has a target.
static ow_status keep(ow_example *example, size_t limit, int64_t line, chunk *into, ow_error *error) {
    size_t end = example->is_text ? example->length : OW_MIN(example->length, limit);
    bool kept = false;
    for (size_t first = 0; first < end; first += limit) {
        size_t length = OW_MIN(end - first, limit);
        ow_record_size size = {(int32_t)length, count_targets(example, first, length)};
        if (size.targets == 0)
            continue;
        if (!ow_record_store_add(&into->results, line, example->ids + first, example->labels + first, size))
            return ow_out_of_memory(error);
        kept = true;
    }
    if (!kept)
        ow_example_note(example, count_targets(example, 0, example->length) ? OW_CUT_TO_NOTHING : OW_WITHOUT_TARGETS);
    else if (example->length > limit)
        ow_example_note(example, example->is_text ? OW_SPLIT : OW_CUT);
    for (ow_record_event event = 0; event < OW_EVENT_COUNT; event++)
        if (example->events >> event & 1U)
            ow_tally_add(&into->tally, event, line);
    return OW_OK;
}

static ow_status convert_record(const loader *self, int worker, record_text source, chunk *into, ow_error *error) {
    ow_example *example = &self->examples[worker];
    example->is_text = false;
    example->events = 0;
    json_t *record;
    ow_status status = parse(self->text.data + source.start, source.length, &source.line, &record, error);
    if (status == OW_OK)
        status = ow_convert(self->converter, worker, record, example, error);
    json_decref(record);
    if (status == OW_OK)
        status = keep(example, (size_t)self->options->max_length, source.line, into, error);
    if (status != OW_OK)
        ow_error_prefix(error, "%s:%lld: ", self->options->path, (long long)source.line);
    return status;
}

static void convert_chunk(const loader *self, chunk *part, int worker) {
    for (size_t i = part->first; i < part->end && part->status == OW_OK; i++)
        part->status = convert_record(self, worker, self->records[i], part, &part->error);
}

static void convert_unless_large(void *context, int64_t index, int worker) {
    const loader *self = context;
    if (!self->chunks[index].runs_alone)
        convert_chunk(self, &self->chunks[index], worker);
}

// ---- On the calling thread ----

static ow_status read_chunk(loader *self, chunk *part, ow_error *error) {
    part->first = part->end = self->record_count;
    part->tally = (ow_tally){0};
    part->runs_alone = false;
    for (size_t full = self->text.length + CHUNK_BYTES; self->text.length < full; part->end++) {
        record_text record = {.start = self->text.length};
        OW_TRY(ow_reader_next(self->reader, &self->text, &record.line, error));
        self->ended = record.line == 0;
        if (self->ended)
            break;
        if (!OW_GROW(self->records, self->record_capacity, self->record_count + 1))
            return ow_out_of_memory(error);
        record.length = self->text.length - record.start;
        self->largest_bytes = OW_MAX(self->largest_bytes, record.length);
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

static ow_status load_batch(loader *self, ow_record_store *store, ow_error *error) {
    ow_status read_status = read_batch(self, error); // an error in a record before it comes first
    ow_pool_run(self->pool, (int64_t)self->chunk_count, convert_unless_large, self);
    for (size_t i = 0; i < self->chunk_count; i++) {
        chunk *part = &self->chunks[i];
        if (part->runs_alone) // always as one worker, so that only its buffers grow large
            convert_chunk(self, part, 0);
        if (part->status != OW_OK) {
            *error = part->error;
            return part->status;
        }
        OW_TRY(ow_record_store_take(store, &part->results, self->options->scratch, error));
        ow_record_store_free(&part->results); // or each chunk would stay as large as its largest record
        ow_tally_merge(&self->tally, &part->tally);
    }
    return read_status;
}

static uint64_t taken_before_records(const ow_dataset_options *options) {
    char *path = options->model_folder ? ow_format("%s/tokenizer.json", options->model_folder) : NULL;
    ow_file *tokenizer = NULL;
    ow_error ignored;
    uint64_t taken = PROGRAM_BYTES;
    if (path && ow_file_open(path, &tokenizer, &ignored) == OW_OK)
        taken += TOKENIZER_GROWTH * ow_file_size(tokenizer);
    ow_file_close(tokenizer);
    ow_free(path);
    return taken;
}

// At least a quarter of the cap, since tokenized records load no tokenizer.
static uint64_t room_for_records(const ow_dataset_options *options) {
    const uint64_t cap = options->memory ? options->memory : UINT64_MAX, taken = taken_before_records(options);
    return OW_MAX(cap - OW_MIN(cap, taken), cap / 4);
}

// The least cap whose room takes such a record.
static uint64_t cap_for_record(const ow_dataset_options *options, size_t bytes) {
    const uint64_t room = ((uint64_t)bytes + 1) * ROOM_PER_RECORD_BYTE, taken = taken_before_records(options);
    return OW_MIN(room + taken, 4 * room);
}

static ow_status start(loader *self, ow_error *error) {
    const ow_dataset_options *options = self->options;
    const uint64_t room = room_for_records(options);
    uint64_t record_limit = OW_MIN(room / ROOM_PER_RECORD_BYTE, OW_MAX_RECORD_BYTES);
    OW_TRY(ow_reader_open(options->path, (size_t)record_limit, &self->reader, error));

    uint64_t done, file_bytes, threads = OW_MIN((uint64_t)OW_MAX(options->threads, 1), room / ROOM_PER_THREAD);
    ow_source_progress(ow_reader_source(self->reader), &done, &file_bytes);
    if (file_bytes > 0)
        threads = OW_MIN(threads, file_bytes / CHUNK_BYTES);
    self->threads = (int)OW_MAX(threads, 1);
    self->large_bytes = room / 4 / ROOM_PER_RECORD_BYTE / (uint64_t)self->threads;
    self->chunk_capacity = (size_t)self->threads * CHUNKS_PER_THREAD;
    self->chunks = ow_alloc(self->chunk_capacity, sizeof *self->chunks);
    self->examples = ow_alloc((size_t)self->threads, sizeof *self->examples);
    if (!self->chunks || !self->examples)
        return ow_out_of_memory(error);
    OW_TRY(ow_converter_new(options, self->threads, &self->converter, error));
    return ow_pool_new(self->threads, &self->pool, error);
}

static void stop(loader *self) {
    ow_pool_free(self->pool);
    ow_converter_free(self->converter);
    ow_reader_close(self->reader);
    for (int i = 0; self->examples && i < self->threads; i++)
        ow_example_free(&self->examples[i]);
    for (size_t i = 0; self->chunks && i < self->chunk_capacity; i++)
        ow_record_store_free(&self->chunks[i].results);
    ow_free(self->examples);
    ow_free(self->chunks);
    ow_free(self->records);
    ow_text_free(&self->text);
}

static void show_progress(const loader *self, const ow_callbacks *report) {
    uint64_t done, total;
    ow_source_progress(ow_reader_source(self->reader), &done, &total);
    if (self->ended || done != total)
        ow_progress(report, "reading the data", done, self->ended ? done : total);
}

static ow_status load(loader *self, const ow_callbacks *report, ow_record_store *store, ow_error *error) {
    OW_TRY(start(self, error));
    for (int64_t batch = 0; !self->ended; batch++) {
        OW_TRY(ow_check_stop(report, error));
        OW_TRY(load_batch(self, store, error));
        if (batch > 0)
            show_progress(self, report);
    }
    ow_tally_report(&self->tally, self->options, report);
    if (store->count == 0)
        return ow_tally_refuse_empty(&self->tally, self->options, error);
    return ow_record_store_finish(store, error);
}

ow_status ow_load_records(const ow_dataset_options *options, const ow_callbacks *report, ow_record_store *store,
                          ow_markers *markers, uint64_t *least_memory, ow_error *error) {
    loader self = {.options = options};
    ow_status status = load(&self, report, store, error);
    if (status == OW_OK)
        status = ow_converter_markers(self.converter, markers, error);
    *least_memory = cap_for_record(options, self.largest_bytes);
    stop(&self);
    ow_memory_trim();
    return status;
}
