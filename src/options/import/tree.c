// It is built from libyaml's events, since libyaml's own loader leaks when memory runs out.
#include "options/import/importer.h"

#include "options/table.h"

#include <string.h>
#include <yaml.h>

// Aliases can make a small file a huge tree.
enum { MOST_NODES = 20000, DEEPEST = 16, BYTES_PER_NODE = 64 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; // the latest
    json_int_t nodes;
    bool failed;
    json_t *lines, *anchors; // for each anchor: its nodes, and its value unless that is null
} reader;

// False at the end of a list or a mapping, and after a failure.
static bool next(reader *r) {
    yaml_event_delete(&r->event);
    if (!r->failed && !yaml_parser_parse(&r->parser, &r->event)) {
        r->failed = true;
        if (!r->parser.problem)
            ow_count_failure(NULL);
    }
    return !r->failed && r->event.type != YAML_SEQUENCE_END_EVENT && r->event.type != YAML_MAPPING_END_EVENT;
}

// Python's YAML reads 500_000 as a number.
static json_t *scalar_of(const char *text, bool is_plain) {
    char digits[32];
    const size_t length = strspn(text, "0123456789_");
    if (!is_plain || text[0] == '_' || text[length] || length >= sizeof digits)
        return json_string_nocheck(text);
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        if (text[i] != '_')
            digits[count++] = text[i];
    return json_stringn(digits, count);
}

static json_t *read_value(reader *r, int depth);

static json_t *read_mapping(reader *r, int depth) {
    json_t *object = json_object();
    while (next(r)) {
        const json_int_t line = (json_int_t)r->event.start_mark.line + 1;
        json_auto_t *key = read_value(r, depth + 1);
        json_auto_t *value = next(r) ? read_value(r, depth + 1) : NULL;
        const char *name = json_is_string(key) ? json_string_value(key) : "?";
        if (strcmp(name, "<<") == 0 && json_is_object(value))
            json_object_update_missing(object, value);
        else if (value)
            json_object_set_nocheck(object, name, value);
        if (value && depth == 0 && r->lines)
            json_object_set_new_nocheck(r->lines, name, json_integer(line));
    }
    return object;
}

static json_t *read_content(reader *r, int depth) {
    if (r->event.type == YAML_MAPPING_START_EVENT)
        return read_mapping(r, depth);
    if (r->event.type == YAML_SCALAR_EVENT) {
        const char *text = (const char *)r->event.data.scalar.value;
        const bool is_plain = r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
        r->nodes += (json_int_t)(r->event.data.scalar.length / BYTES_PER_NODE);
        return is_plain && ow_word_index("|~|null|Null|NULL", text) >= 0 ? NULL : scalar_of(text, is_plain);
    }
    json_t *array = json_array();
    while (next(r))
        json_array_append_new(array, read_value(r, depth + 1));
    return array;
}

// The one that the latest event starts; NULL for YAML's null. An anchor is known only once its value has ended, so no
// value holds itself.
static json_t *read_value(reader *r, int depth) {
    const yaml_event_t *event = &r->event;
    const json_int_t before = r->nodes++;
    r->failed |= r->nodes > MOST_NODES || depth > DEEPEST;
    if (event->type == YAML_ALIAS_EVENT) {
        const json_t *anchor = json_object_get(r->anchors, (const char *)event->data.alias.anchor);
        r->nodes += json_integer_value(json_array_get(anchor, 0));
        r->failed |= !anchor || r->nodes > MOST_NODES;
        return json_incref(json_array_get(anchor, 1));
    }
    const yaml_char_t *anchor = event->type == YAML_SCALAR_EVENT          ? event->data.scalar.anchor
                                : event->type == YAML_MAPPING_START_EVENT ? event->data.mapping_start.anchor
                                                                          : event->data.sequence_start.anchor;
    OW_SCOPED(ow_free_at) char *name = anchor ? ow_strdup((const char *)anchor) : NULL;
    json_t *value = read_content(r, depth);
    if (name) {
        json_t *entry = json_array();
        json_array_append_new(entry, json_integer(r->nodes - before));
        json_array_append(entry, value);
        json_object_set_new_nocheck(r->anchors, name, entry);
    }
    return value;
}

json_t *ow_yaml_tree(const char *text, size_t size, json_t *lines) {
    json_auto_t *anchors = json_object();
    reader r = {.lines = lines, .anchors = anchors};
    if (!yaml_parser_initialize(&r.parser))
        return ow_count_failure(NULL);
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)text, size);
    while (next(&r) && (r.event.type == YAML_STREAM_START_EVENT || r.event.type == YAML_DOCUMENT_START_EVENT))
        continue;
    json_auto_t *root = r.event.type == YAML_MAPPING_START_EVENT ? read_value(&r, 0) : NULL;
    next(&r); // the document's end
    const bool is_whole = next(&r) && r.event.type == YAML_STREAM_END_EVENT;
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    return is_whole ? json_incref(root) : NULL;
}
