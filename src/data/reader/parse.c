#include "data/reader/parse.h"

#include "base/numbers.h"

#include <string.h>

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

// Of the objects inside `value`, and of `value` itself if `own`.
static void drop_nulls(json_t *value, bool own) {
    for (size_t i = 0; i < json_array_size(value); i++)
        drop_nulls(json_array_get(value, i), true);
    for (void *at = json_object_iter(value), *next; at; at = next) {
        next = json_object_iter_next(value, at);
        if (own && json_is_null(json_object_iter_value(at)))
            json_object_del(value, json_object_iter_key(at));
        else
            drop_nulls(json_object_iter_value(at), true);
    }
}

ow_status ow_parse_record(ow_slice text, ow_record_kind kind, int64_t *line, json_t **record, ow_error *error) {
    if (ow_slice_starts_with(text, ow_slice_of_string("\xef\xbb\xbf"))) // where files were joined
        text = ow_slice_part(text, 3, SIZE_MAX);
    int64_t uncounted = 0;
    OW_TRY(parse(text.data, text.length, kind == OW_RECORD_GIVEN ? &uncounted : line, record, error));
    if (kind == OW_RECORD_TYPED_ROW)
        drop_nulls(*record, false);
    return OW_OK;
}
