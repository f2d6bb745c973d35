// Data as tokenized records. All of it is read, checked and tokenized when it is opened; the tokens then wait in
// a scratch file, so that memory holds only a few bytes per record.
#pragma once

#include "base/report.h"
#include "format/json.h"

typedef struct ow_dataset ow_dataset;

// What a record is.
typedef enum {
    OW_EXAMPLES, // one sequence, with its targets
    OW_PAIRS,    // two sequences, end to end: a prompt and its chosen answer, then the prompt and its rejected one
    OW_PROMPTS,  // one without targets, and a note: a JSON object for judging what the model answers
} ow_record_use;

// What a file's name says that it holds, under any .gz or .zst.
typedef enum {
    OW_NAMED_OTHER,
    OW_NAMED_JSON,
    OW_NAMED_CSV,
    OW_NAMED_TSV,
    OW_NAMED_TEXT,
    OW_NAMED_PARQUET,
    OW_NAMED_WORKBOOK,
    OW_NAMED_SOURCE_CODE,
} ow_named_format;

enum { OW_MOST_SOURCES = 32 };

// The records of each --data, which follow each other.
typedef struct {
    int32_t count;
    int32_t ends[OW_MOST_SOURCES];
} ow_data_sources;

static inline int32_t ow_source_size(const ow_data_sources *sources, int32_t source) {
    return sources->ends[source] - (source > 0 ? sources->ends[source - 1] : 0);
}

typedef struct {
    const char *path;              // a file, a folder or a hub name
    const char *const *more_paths; // whose records follow
    size_t more_path_count;
    bool is_held_out;            // as for ow_find_inputs
    const char *held_out_path;   // whose files a folder does not give as training data, or NULL
    const char *model_folder;    // for the tokenizer and template, which are loaded only if a record needs them
    const char *chat_template;   // as for ow_read_template_source; NULL for the model's
    const char *adapter_folder;  // as for ow_tokenizer_load_with
    const char *template_folder; // where the templates are, if not in `model_folder`
    const char *system;          // these four are as in ow_chat_options
    const json_t *template_arguments;
    int64_t now;
    bool no_default_system;
    const char *encoding;                          // of text files; NULL for UTF-8
    ow_named_format unnamed_format;                // of a pipe, or of a file whose name says nothing
    const char *columns;                           // "prompt=a,completion=b", or NULL
    const char *prompt_format, *completion_format; // "Ticket: {subject}", or NULL
    const char *sheet;                             // of a workbook, or NULL
    const char *scratch;                           // as for ow_scratch_folder
    bool tells_sources;                            // each path is a source of its own; else all are one
    bool will_be_split;                            // which takes memory
    bool keeps_rows;                               // for ow_dataset_write_rows
    bool by_first_rules;                           // a folder gives the files that it gave release 0.1.0
    bool raw, train_on_all;
    int32_t max_length;
    bool is_models_limit; // the user did not choose that length, so text is split at OW_USUAL_LENGTH
    int32_t vocabulary;   // every id must be below this
    int32_t eos;          // the model's, for a tokenizer that names none; or -1
    int threads;
    uint64_t memory;         // the cap on the process, which bounds a record's size and the threads; 0 for none
    uint64_t records_beside; // of data that is already open, whose index counts against the cap
    ow_record_use use;
    bool keeps_columns; // a prompt's note has all of its columns, and not just "answer"
    // Of prompts that are each to be answered: a conversation's last turn is its "answer", and one that is empty or too
    // long is refused. If the answers are `unscored`, none is left out for a mark that says not to learn it.
    bool is_test_set, unscored;
    struct ow_record_images *images; // where the records' images are listed; NULL for a model that takes none
} ow_dataset_options;

enum { OW_USUAL_LENGTH = 4096 };

// What stays in memory for each record, with its place in a stream's order.
enum { OW_INDEX_BYTES_PER_RECORD = 13 };

typedef struct {
    int32_t length, targets;
} ow_record_size;

// Warns about what it cut, split or dropped. Data that is broken, or has no target left, is refused.
ow_status ow_dataset_open(const ow_dataset_options *options, const ow_callbacks *report, ow_dataset **dataset,
                          ow_error *error);
// A data set of records that the caller makes, each under a name of its own. A record's first token may be the caller's
// number for it: two that differ only there count as equal. It must be closed whatever these return.
ow_status ow_dataset_begin(const char *scratch, ow_dataset **dataset, ow_error *error);
ow_status ow_dataset_add(ow_dataset *dataset, const char *name, const int32_t *ids, const int32_t *labels,
                         ow_record_size size, ow_error *error);
ow_status ow_dataset_end(ow_dataset *dataset, ow_error *error);
void ow_dataset_close(ow_dataset *dataset);

typedef struct {
    int32_t count; // at least 1, and less than all
    uint64_t seed;
    bool parts_groups; // each record is chosen by itself, as in release 0.1.0
} ow_split_options;

// Moves about `count` records to a data set of their own, from each source by its size. Those that come from one
// document or row, and those that are equal, stay together; it is refused if that is all of them. Both sides keep their
// order, and may be closed in any. A data set is split only once.
ow_status ow_dataset_split(ow_dataset *dataset, ow_split_options options, ow_dataset **held_out, ow_error *error);
// For the side that was held out: appends the rows that its records came from, as JSON lines.
ow_status ow_dataset_write_rows(const ow_dataset *held_out, ow_file *file, ow_error *error);
// A source may be empty.
const ow_data_sources *ow_dataset_sources(const ow_dataset *dataset);
// Whether it was read from that file.
bool ow_dataset_has_file(const ow_dataset *dataset, const char *path);

// The minimum memory in which it is read.
uint64_t ow_dataset_minimum_memory(const ow_dataset *dataset);

// A hash of every record's tokens and targets, in order. File names, formats and blank lines do not change it.
uint64_t ow_dataset_fingerprint(const ow_dataset *dataset);

// A file that both were read from, as `second` names it, or NULL.
ow_status ow_dataset_common_file(const ow_dataset *first, const ow_dataset *second, const char **path, ow_error *error);

// A special token, or one that is a whole tag such as <think>, in the records that went through a chat template.
typedef struct {
    int32_t id;
    const char *text;
    bool is_target; // in any record
} ow_marker;

// Each once, in the order of ids. They last as long as the data set.
const ow_marker *ow_dataset_markers(const ow_dataset *dataset, size_t *count);

// Records are numbered in file order. Each but a prompt has at least one target.
int32_t ow_dataset_count(const ow_dataset *dataset);
// In each record: 2 for pairs, and else 1.
int32_t ow_dataset_sequences(const ow_dataset *dataset);
// The tokens of the longest sequence, on either side of a split.
int32_t ow_dataset_longest(const ow_dataset *dataset);
ow_record_size ow_dataset_size_of(const ow_dataset *dataset, int32_t record);
// Fills `length` ids and labels. A label is the token to predict from the positions before it, or OW_NO_TARGET, as
// the first always is. Allocates nothing.
// In a pair, the label where the second sequence starts is OW_NEXT_SEQUENCE.
enum { OW_NO_TARGET = -100, OW_NEXT_SEQUENCE = -101 };
ow_status ow_dataset_read(ow_dataset *dataset, int32_t record, int32_t *ids, int32_t *labels, ow_error *error);
// The length of the first sequence among `length` labels.
int32_t ow_sequence_length(const int32_t *labels, int32_t length);
// Replaces `note` with a prompt's.
ow_status ow_dataset_read_note(ow_dataset *dataset, int32_t record, ow_text *note, ow_error *error);
// Appends where the record came from: "data.jsonl:7".
void ow_dataset_describe(ow_dataset *dataset, int32_t record, ow_text *text);
