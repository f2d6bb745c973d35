#include "data/reader.h"

#include "base/memory.h"

#include <ctype.h>
#include <string.h>

enum { END_OF_FILE = -1 };

struct ow_reader {
    const char *path;
    size_t limit;
    ow_source *source;
    ow_status (*next)(ow_reader *reader, ow_text *text, int64_t *line, ow_error *error);
    const char *at, *end; // what is left of the source's current piece
    int64_t line;         // of `at`
    bool has_elements;
};

// Afterwards at == end only at the end of the file.
static ow_status refill(ow_reader *reader, ow_error *error) {
    if (reader->at < reader->end)
        return OW_OK;
    size_t length;
    OW_TRY(ow_source_next(reader->source, &reader->at, &length, error));
    reader->end = reader->at + length;
    return OW_OK;
}

// Stops before the next character that is not white space, and returns it in *next.
static ow_status skip_space(ow_reader *reader, int *next, ow_error *error) {
    for (;; reader->at++) {
        OW_TRY(refill(reader, error));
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
        return ow_refuse(error, "%s:%lld: the record is over the limit of %s; split it%s", reader->path,
                         (long long)line, ow_size_label(reader->limit).text,
                         reader->limit < OW_MAX_RECORD_BYTES ? ", or raise --memory" : "");
    ow_text_append(text, reader->at, length);
    reader->at = stop;
    return text->failed ? ow_out_of_memory(error) : OW_OK;
}

static ow_status next_line(ow_reader *reader, ow_text *text, int64_t *line, ow_error *error) {
    int next;
    OW_TRY(skip_space(reader, &next, error));
    *line = next == END_OF_FILE ? 0 : reader->line;
    for (size_t start = text->length; reader->at < reader->end && *reader->at != '\n';) {
        const char *newline = memchr(reader->at, '\n', (size_t)(reader->end - reader->at));
        OW_TRY(take(reader, newline ? newline : reader->end, text, start, *line, error));
        OW_TRY(refill(reader, error));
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

static ow_status broken_array(const ow_reader *reader, int found, const char *expected, ow_error *error) {
    if (found == END_OF_FILE)
        return ow_refuse(error, "%s:%lld: broken JSON: the file ends before the array does; was it cut short?",
                         reader->path, (long long)reader->line);
    return ow_refuse(error, "%s:%lld: broken JSON: expected %s", reader->path, (long long)reader->line, expected);
}

static ow_status next_element(ow_reader *reader, ow_text *text, int64_t *line, ow_error *error) {
    int next;
    *line = 0;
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
    *line = reader->line;
    nesting state = {0};
    for (size_t start = text->length; !state.ended && reader->at < reader->end;) {
        OW_TRY(take(reader, scan_element(reader, &state), text, start, *line, error));
        OW_TRY(refill(reader, error));
    }
    return OW_OK;
}

// ---- Choosing ----

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    for (; dot && *dot && tolower((unsigned char)*dot) == *extension; dot++)
        extension++;
    return dot && !*dot && !*extension;
}

static bool looks_like_table(const ow_reader *reader) {
    for (const char *at = reader->at; at < reader->end && *at != '\n'; at++)
        if (*at == ',' || *at == ';' || *at == '\t')
            return true;
    return has_extension(reader->path, ".csv") || has_extension(reader->path, ".tsv");
}

static ow_status choose_format(ow_reader *reader, ow_error *error) {
    int first;
    OW_TRY(ow_source_open(reader->path, &reader->source, error));
    OW_TRY(skip_space(reader, &first, error));
    reader->next = first == '[' ? next_element : next_line;
    reader->at += first == '[';
    if (first == '[' || first == '{' || first == END_OF_FILE)
        return OW_OK;
    if (looks_like_table(reader))
        return ow_refuse(error,
                         "%s is not JSON but looks like CSV, which this version does not read; convert it to JSONL",
                         reader->path);
    return ow_refuse(error, "%s:%lld: this is not JSON; expected a record on each line, such as {\"text\": \"...\"}",
                     reader->path, (long long)reader->line);
}

ow_status ow_reader_open(const char *path, size_t limit, ow_reader **reader, ow_error *error) {
    *reader = ow_alloc(1, sizeof **reader);
    if (!*reader)
        return ow_out_of_memory(error);
    **reader = (ow_reader){.path = path, .limit = limit, .line = 1};
    (*reader)->at = (*reader)->end = "";
    ow_status status = choose_format(*reader, error);
    if (status != OW_OK) {
        ow_reader_close(*reader);
        *reader = NULL;
    }
    return status;
}

void ow_reader_close(ow_reader *reader) {
    if (reader)
        ow_source_close(reader->source);
    ow_free(reader);
}

ow_status ow_reader_next(ow_reader *reader, ow_text *text, int64_t *line, ow_error *error) {
    return reader->next(reader, text, line, error);
}

const ow_source *ow_reader_source(const ow_reader *reader) {
    return reader->source;
}
