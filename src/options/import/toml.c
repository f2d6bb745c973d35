// As much TOML as data set files have: tables, arrays of tables, and bare keys. Their values are spelt as YAML's are,
// so libyaml reads those. Debian's and conda-forge's libraries for TOML are all C++, which the program does not link.
#include "options/import/importer.h"

#include "base/numbers.h"
#include "base/slice.h"

#include <string.h>

enum { MOST_LINES_OF_A_VALUE = 16, MOST_KEYS = 4096 };

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

typedef struct {
    ow_importer *im;
    ow_slice rest;
    size_t line;
    const char *table; // "general." or "datasets.2."
    json_t *counts;    // of each array's tables so far
} reader;

static ow_slice next_line(reader *r) {
    const size_t end = OW_MIN(ow_slice_find(r->rest, 0, ow_slice_of_string("\n")), r->rest.length);
    const ow_slice line = ow_slice_trim(ow_slice_part(r->rest, 0, end));
    r->rest = ow_slice_part(r->rest, OW_MIN(end + 1, r->rest.length), r->rest.length);
    r->line++;
    return line;
}

static const char *after_spaces(const char *text) {
    return text + strspn(text, " \t");
}

static bool read_header(reader *r, const char *line) {
    const size_t brackets = line[1] == '[' ? 2 : 1;
    const char *start = after_spaces(line + brackets), *end = after_spaces(start + strspn(start, KEY_CHARACTERS));
    if (strspn(end, "]") != brackets || !strchr("#", *after_spaces(end + brackets)))
        return false;
    const char *name = ow_import_text(r->im, "%.*s", (int)strspn(start, KEY_CHARACTERS), start);
    const json_int_t number = json_integer_value(json_object_get(r->counts, name)) + 1;
    json_object_set_new(r->counts, name, json_integer(number));
    r->table =
        brackets == 1 ? ow_import_text(r->im, "%s.", name) : ow_import_text(r->im, "%s.%lld.", name, (long long)number);
    return true;
}

// As YAML is to read it. NULL for what YAML would take for something else: text without quotes, or in three.
static const char *value_at(reader *r, const char *text) {
    if (ow_starts_with(text, "'''") || ow_starts_with(text, "\"\"\""))
        return NULL;
    if (*text && strchr("['\"", *text))
        return text;
    const size_t length = strspn(text, KEY_CHARACTERS "+");
    const char *word = ow_import_text(r->im, "%.*s", (int)length, text);
    const bool is_value = ow_matches("true|false", word) || strspn(word, "+-0123456789") > 0;
    return is_value && strchr("#", *after_spaces(text + length)) ? word : NULL;
}

// An array may go on over the next lines.
static bool read_pair(reader *r, const char *line) {
    const size_t length = strspn(line, KEY_CHARACTERS);
    const char *equals = after_spaces(line + length),
               *key = ow_import_text(r->im, "%s%.*s", r->table, (int)length, line);
    const char *value = *equals == '=' ? value_at(r, after_spaces(equals + 1)) : NULL;
    if (length == 0 || !value || json_object_get(r->im->keys, key) || json_object_size(r->im->keys) == MOST_KEYS)
        return false;
    OW_SCOPED(ow_text_free) ow_text yaml = {0};
    ow_text_addf(&yaml, "value: %s\n", value);
    reader ahead = *r;
    for (int lines = 0; lines < MOST_LINES_OF_A_VALUE && !yaml.failed; lines++) {
        json_auto_t *tree = ow_yaml_tree(yaml.data, yaml.length, NULL);
        if (json_object_get(tree, "value")) {
            json_object_set_nocheck(r->im->keys, key, json_object_get(tree, "value"));
            json_object_set_new_nocheck(r->im->lines, key, json_integer((json_int_t)r->line));
            *r = ahead;
            return true;
        }
        if (*value != '[')
            return false;
        const ow_slice more = next_line(&ahead);
        ow_text_addf(&yaml, " %.*s\n", (int)more.length, more.data);
    }
    return false;
}

static reader reader_of(ow_importer *im, const char *text, size_t size) {
    const ow_slice whole = {text, size}, mark = ow_slice_of_string("\xef\xbb\xbf");
    return (reader){im, ow_slice_part(whole, ow_slice_starts_with(whole, mark) ? mark.length : 0, size), .table = ""};
}

bool ow_has_toml_line(const char *text, size_t size, const char *start) {
    for (reader r = reader_of(NULL, text, size); r.rest.length > 0;)
        if (ow_slice_starts_with(next_line(&r), ow_slice_of_string(start)))
            return true;
    return false;
}

size_t ow_read_toml(ow_importer *im, const char *text, size_t size) {
    json_auto_t *counts = json_object();
    reader r = reader_of(im, text, size);
    for (r.counts = counts; r.rest.length > 0;) {
        const ow_slice raw = next_line(&r);
        const char *line = ow_import_text(im, "%.*s", (int)raw.length, raw.data);
        if (*line && *line != '#' && !(*line == '[' ? read_header(&r, line) : read_pair(&r, line)))
            return r.line;
    }
    return 0;
}
