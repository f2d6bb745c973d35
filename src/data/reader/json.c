// JSON records: one on each line, in one array, perhaps inside an object, or indented one after the other.
#include "data/reader/state.h"

#include "base/path.h"

#include <string.h>

enum { END_OF_FILE = -1, LONGEST_KEY = 255 };

// Stops before the next character that is not white space, and returns it in *next.
static ow_status skip_space(ow_reader *reader, int *next, ow_error *error) {
    for (;; reader->at++) {
        OW_TRY(ow_reader_refill(reader, error));
        *next = reader->at < reader->end ? (unsigned char)*reader->at : END_OF_FILE;
        if (*next != ' ' && *next != '\t' && *next != '\r' && *next != '\n')
            return OW_OK;
        reader->line += *next == '\n';
    }
}

// Moves the bytes before `stop` to the record that starts at text[start], on `line`.
static ow_status take(ow_reader *reader, const char *stop, ow_text *text, size_t start, int64_t line, ow_error *error) {
    size_t length = (size_t)(stop - reader->at);
    const bool too_long = text->length - start + length > reader->limit;
    if (too_long && text->length > start && strstr(text->data + start, "}\r{"))
        return ow_refuse(error, "%s:%lld: " OW_CR_ADVICE, reader->path, (long long)line);
    if (too_long)
        return ow_reader_refuse_size(reader, line, error);
    ow_text_append(text, reader->at, length);
    reader->at = stop;
    return text->failed ? ow_out_of_memory(error) : OW_OK;
}

static ow_status next_line(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    int next;
    OW_TRY(skip_space(reader, &next, error));
    start->line = next == END_OF_FILE ? 0 : reader->line;
    for (size_t before = text->length; reader->at < reader->end && *reader->at != '\n';) {
        const char *newline = memchr(reader->at, '\n', (size_t)(reader->end - reader->at));
        OW_TRY(take(reader, newline ? newline : reader->end, text, before, start->line, error));
        OW_TRY(ow_reader_refill(reader, error));
    }
    return OW_OK;
}

// ---- A JSON array ----

typedef struct {
    int64_t depth;
    bool in_string, escaped, ended;
} nesting;

// Whether brackets match in kind is left to the parser.
static void follow(nesting *state, char next) {
    if (next == '\n') {
        state->ended = state->in_string; // a missing quote must not swallow the file
    } else if (state->escaped) {
        state->escaped = false;
    } else if (state->in_string) {
        state->escaped = next == '\\';
        state->in_string = next != '"';
    } else if (next == '"') {
        state->in_string = true;
    } else if (next == '{' || next == '[') {
        state->depth++;
    } else if (next == '}' || next == ']') {
        state->ended = --state->depth == 0;
    }
}

// Returns where the element ends, or the piece does.
static const char *scan_element(ow_reader *reader, nesting *state) {
    const char *at = reader->at;
    for (; at < reader->end && !state->ended; at++) {
        reader->line += *at == '\n';
        follow(state, *at);
    }
    return at;
}

static ow_status take_object(ow_reader *reader, ow_text *text, int64_t *line, ow_error *error) {
    *line = reader->line;
    nesting state = {0};
    for (size_t start = text->length; !state.ended && reader->at < reader->end;) {
        OW_TRY(take(reader, scan_element(reader, &state), text, start, *line, error));
        OW_TRY(ow_reader_refill(reader, error));
    }
    return OW_OK;
}

static ow_status broken_array(const ow_reader *reader, int found, const char *expected, ow_error *error) {
    if (found == END_OF_FILE)
        return ow_refuse(error, "%s:%lld: broken JSON: the file ends before the array does; was it cut short?",
                         reader->path, (long long)reader->line);
    return ow_refuse(error, "%s:%lld: broken JSON: expected %s", reader->path, (long long)reader->line, expected);
}

// Leaves start->line 0 where it passes the end of the array.
static ow_status take_element(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    int next;
    OW_TRY(skip_space(reader, &next, error));
    if (next == ']') {
        reader->at++;
        return OW_OK;
    }
    if (reader->has_elements) {
        if (next != ',')
            return broken_array(reader, next, "',' or ']' after a record", error);
        reader->at++;
        OW_TRY(skip_space(reader, &next, error));
    }
    if (next != '{')
        return broken_array(reader, next, "a record, which is an object: {...}", error);
    reader->has_elements = true;
    return take_object(reader, text, &start->line, error);
}

static ow_status end_file(ow_reader *reader, ow_error *error) {
    int next;
    reader->next = next_line;
    OW_TRY(skip_space(reader, &next, error));
    return next == END_OF_FILE ? OW_OK : broken_array(reader, next, "nothing after the array of records", error);
}

static ow_status next_element(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    OW_TRY(take_element(reader, text, start, error));
    return start->line > 0 ? OW_OK : end_file(reader, error);
}

// ---- An array inside an object: {"version": 1, "data": [{...}, ...]} ----

typedef struct {
    nesting nest;
    bool in_value; // of the member that has `key`
    char key[LONGEST_KEY + 1];
    size_t key_length;
    char last; // that is not white space
} wrapper;

typedef enum {
    NOTHING,
    COLUMN,  // the end of a key that a record could have
    RECORDS, // the start of the first object in a member that is an array
} finding;

static finding follow_wrapper(wrapper *self, char next, const ow_column_map *columns) {
    const nesting before = self->nest;
    const char last = self->last;
    follow(&self->nest, next);
    if (!strchr(" \t\r\n", next))
        self->last = next;
    if (before.in_string) {
        if (!self->in_value && self->nest.in_string && self->key_length < LONGEST_KEY)
            self->key[self->key_length++] = next;
        return NOTHING;
    }
    if (before.depth == 1 && next == ',')
        *self = (wrapper){self->nest};
    if (before.depth == 1 && next == ':') {
        self->in_value = true;
        return ow_column_is_known(columns, ow_slice_of_string(self->key)) ? COLUMN : NOTHING;
    }
    return before.depth == 2 && next == '{' && last == '[' ? RECORDS : NOTHING;
}

// What follows the array may be passed over only if it is no data.
static ow_status end_wrapper(ow_reader *reader, ow_error *error) {
    for (wrapper rest = {{.depth = 1}, .in_value = true}; !rest.nest.ended; reader->line += *reader->at++ == '\n') {
        OW_TRY(ow_reader_refill(reader, error));
        if (reader->at == reader->end)
            return ow_refuse(error, "%s:%lld: broken JSON: the file ends before its object does; was it cut short?",
                             reader->path, (long long)reader->line);
        const finding found = follow_wrapper(&rest, *reader->at, reader->options->columns);
        if (found != NOTHING)
            return ow_refuse(error, "%s:%lld: \"%.60s\" is %s", reader->path, (long long)reader->line, rest.key,
                             found == RECORDS
                                 ? "a second list of records; save each list in a file of its own"
                                 : "a column beside the list of records; put it in each record, or, if the "
                                   "whole object is one record, end the file's name in .jsonl");
    }
    return end_file(reader, error);
}

static ow_status next_wrapped(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    OW_TRY(take_element(reader, text, start, error));
    return start->line > 0 ? OW_OK : end_wrapper(reader, error);
}

// A second source for a pipe would take the reader's bytes, and one for a packed file another window.
static bool can_look_ahead(const ow_reader *reader) {
    const ow_unpacker *bytes = ow_source_bytes(reader->source);
    uint64_t done, total;
    ow_unpacker_progress(bytes, &done, &total);
    return total > 0 && !ow_unpacker_is_packed(bytes) && ow_format_by_name(reader->path) == OW_NAMED_JSON;
}

// Whether the first object has a column within the size of a record. An error is left for the reader to meet.
static bool has_later_column(const ow_reader *reader) {
    ow_source *source;
    ow_error ignored;
    if (!can_look_ahead(reader) || ow_source_open(reader->path, 0, &source, &ignored) != OW_OK)
        return false;
    wrapper seen = {0};
    bool found = false;
    const char *piece;
    for (size_t passed = 0, length; !found && !seen.nest.ended && passed < reader->limit; passed += length) {
        if (ow_source_next(source, &piece, &length, &ignored) != OW_OK || length == 0)
            break;
        for (size_t i = 0; i < length && !found && !seen.nest.ended; i++)
            found = follow_wrapper(&seen, piece[i], reader->options->columns) == COLUMN;
    }
    ow_source_close(source);
    return found;
}

// Moves on to the first record, if the file's first object is none itself, but has an array of them. The object must
// have no column of a record, and nothing after it in the first piece.
static bool enter_wrapper(ow_reader *reader) {
    const char *name = ow_path_name(reader->path), *at = reader->at, *first = NULL;
    if (strstr(name, ".jsonl") || strstr(name, ".ndjson"))
        return false;
    wrapper seen = {0}, at_first = {0};
    for (; at < reader->end && !seen.nest.ended; at++) {
        const finding found = follow_wrapper(&seen, *at, reader->options->columns);
        if (found == COLUMN)
            return false;
        if (found == RECORDS && !first) {
            first = at;
            at_first = seen;
        }
    }
    if (!first || ow_slice_trim((ow_slice){at, (size_t)(reader->end - at)}).length > 0)
        return false;
    if (!seen.nest.ended && has_later_column(reader))
        return false;
    for (; reader->at < first; reader->at++)
        reader->line += *reader->at == '\n';
    ow_note(reader->options->report, "%s:%lld: the records are the list \"%.60s\"; nothing beside it is read",
            reader->path, (long long)reader->line, at_first.key);
    return true;
}

// ---- Indented objects ----

static ow_status next_object(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    int next;
    OW_TRY(skip_space(reader, &next, error));
    return next == '{' ? take_object(reader, text, &start->line, error) : next_line(reader, text, start, error);
}

static bool starts_indented(const ow_reader *reader) {
    const char *newline = memchr(reader->at, '\n', (size_t)(reader->end - reader->at));
    return newline && *reader->at == '{' &&
           ow_slice_trim((ow_slice){reader->at, (size_t)(newline - reader->at)}).length == 1;
}

ow_status ow_read_as_json(ow_reader *reader, ow_error *error) {
    int first;
    OW_TRY(skip_space(reader, &first, error));
    if (first == '[') {
        reader->at++;
        reader->next = next_element;
        return OW_OK;
    }
    if (first == '{' && enter_wrapper(reader)) {
        reader->next = next_wrapped;
        return OW_OK;
    }
    reader->next = starts_indented(reader) ? next_object : next_line;
    if (first == '{' || first == END_OF_FILE)
        return OW_OK;
    return ow_refuse(error, "%s:%lld: this is not JSON; expected a record on each line, such as {\"text\": \"...\"}",
                     reader->path, (long long)reader->line);
}
