// JSON records: one on each line, in one array, or indented one after the other.
#include "data/reader/state.h"

#include <string.h>

enum { END_OF_FILE = -1 };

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

// Returns where the element ends, or the piece does. Whether brackets match in kind is left to the parser.
static const char *scan_element(ow_reader *reader, nesting *state) {
    const char *at = reader->at;
    while (at < reader->end && !state->ended) {
        char next = *at++;
        if (next == '\n') {
            reader->line++;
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

static ow_status next_element(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    int next;
    OW_TRY(skip_space(reader, &next, error));
    if (next == ']') {
        reader->at++;
        reader->next = next_line;
        OW_TRY(skip_space(reader, &next, error));
        return next == END_OF_FILE ? OW_OK : broken_array(reader, next, "nothing after the array of records", error);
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
    reader->next = first == '[' ? next_element : starts_indented(reader) ? next_object : next_line;
    reader->at += first == '[';
    if (first == '[' || first == '{' || first == END_OF_FILE)
        return OW_OK;
    return ow_refuse(error, "%s:%lld: this is not JSON; expected a record on each line, such as {\"text\": \"...\"}",
                     reader->path, (long long)reader->line);
}
