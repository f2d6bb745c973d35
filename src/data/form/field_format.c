#include "data/form/field_format.h"

#include "data/form/columns.h"
#include "data/form/values.h"

#include <string.h>

#define AS_JSON "!json"

// Unescapes in place up to the next single brace, and returns that, or the text's end. The piece ends at *end.
static char *read_literal(char *from, char **end) {
    for (*end = from; *from && (!strchr("{}", *from) || from[1] == *from); from++) {
        const bool is_escape = *from == '\\' && (from[1] == 'n' || from[1] == '\\');
        from += is_escape || strchr("{}", *from);
        *(*end)++ = is_escape && *from == 'n' ? '\n' : *from;
    }
    return from;
}

ow_status ow_field_format_parse(const char *option, const char *text, ow_arena *arena, ow_field_format *format,
                                ow_error *error) {
    char *const copy = ow_arena_strndup(arena, text, strlen(text));
    *format = (ow_field_format){option, ow_arena_alloc(arena, strlen(text) + 1, sizeof *format->pieces)};
    if (!copy || !format->pieces)
        return ow_out_of_memory(error);
    for (char *at = copy, *end;;) {
        char *const brace = read_literal(at, &end);
        const char first = *brace;
        *end = '\0';
        format->pieces[format->count++] = (ow_format_piece){at};
        if (!first)
            break;
        char *const name = brace + 1;
        const size_t length = strcspn(name, "{}\"");
        if (first == '}' || length == 0 || name[length] != '}')
            return ow_refuse(error, "%s: '%.30s' is no {column}; for a brace itself, write {{ or }}", option,
                             text + (brace - copy));
        name[length] = '\0';
        const bool as_json = ow_ends_with(name, AS_JSON);
        name[length - (as_json ? strlen(AS_JSON) : 0)] = '\0';
        format->pieces[format->count++] = (ow_format_piece){name, true, as_json};
        at = name + length + 1;
    }
    return OW_OK;
}

bool ow_field_format_reads(const ow_field_format *format, ow_slice column) {
    for (size_t i = 0; i < format->count; i++)
        if (format->pieces[i].is_column && ow_path_is_in_column(format->pieces[i].text, column))
            return true;
    return false;
}

bool ow_field_format_fits(const ow_field_format *format, json_t *record) {
    for (size_t i = 0; i < format->count; i++) {
        bool found = !format->pieces[i].is_column;
        for (void *at = json_object_iter(record); at && !found; at = json_object_iter_next(record, at))
            found = ow_path_is_in_column(format->pieces[i].text, ow_slice_of_string(json_object_iter_key(at)));
        if (!found)
            return false;
    }
    return true;
}

// A null is what JSON and Parquet have for a table's blank cell.
static void add_value(ow_text *text, json_t *value, bool as_json) {
    const bool is_text = !as_json && (json_is_string(value) || json_is_null(value));
    json_auto_t *string = is_text ? json_incref(value) : ow_json_as_text(value);
    text->failed |= !string;
    ow_text_append(text, ow_slice_of_json(string).data, json_string_length(string));
}

json_t *ow_field_format_fill(const ow_field_format *format, json_t *record, json_t *made, const char **missing) {
    OW_SCOPED(ow_text_free) ow_text text = {0};
    *missing = NULL;
    for (size_t i = 0; i < format->count; i++) {
        const ow_format_piece *piece = &format->pieces[i];
        if (!piece->is_column) {
            ow_text_add(&text, piece->text);
            continue;
        }
        json_t *value = ow_find_column(record, &(const char *){piece->text}, made);
        if (!value) {
            *missing = piece->text;
            return NULL;
        }
        add_value(&text, value, piece->as_json);
    }
    return text.failed ? NULL : json_stringn_nocheck(ow_slice_of_text(&text).data, text.length);
}
