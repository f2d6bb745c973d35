#include "data/images/metadata.h"

#include "base/numbers.h"
#include "data/images/caption.h"
#include "data/reader/parse.h"

#include <string.h>

#define ROOM (32 * OW_MIB)

static const char *const caption_columns[] = {"text", "caption", "prompt"};
static const char *const conversation_columns[] = {"messages",   "conversations", "question", "instruction", "answer",
                                                   "completion", "response",      "output",   "chosen"};

// *name is NULL if the row has no such column, or nothing in it.
static ow_status read_name(const json_t *record, const char *column, const char **name, ow_error *error) {
    const json_t *value = json_object_get(record, column);
    *name = NULL;
    if (!value || json_is_null(value) || (json_is_string(value) && json_string_length(value) == 0))
        return OW_OK;
    *name = json_string_value(value);
    if (!*name || strlen(*name) != json_string_length(value))
        return ow_refuse(error, "\"%s\" must be the name of a file", column);
    return OW_OK;
}

static ow_status read_row(const json_t *record, const ow_metadata_sink *sink, ow_error *error) {
    ow_metadata_row row = {.mask_column = json_object_get(record, "mask") ? "mask" : "mask_file_name"};
    OW_TRY(read_name(record, "file_name", &row.image, error));
    if (!row.image)
        return ow_refuse(error, "a line must name its image: {\"file_name\": \"a.jpg\", \"text\": \"a cat\"}");
    OW_TRY(read_name(record, row.mask_column, &row.mask, error));
    for (size_t i = 0; !row.caption && i < OW_COUNT(caption_columns); i++) {
        const json_t *text = json_object_get(record, caption_columns[i]);
        if (json_is_string(text))
            OW_TRY(ow_clean_caption(json_string_value(text), json_string_length(text), sink->captions, &row.caption,
                                    error));
        else if (text && !json_is_null(text))
            return ow_refuse(error, "\"%s\" must be one text", caption_columns[i]);
    }
    for (size_t i = 0; !row.conversation_column && i < OW_COUNT(conversation_columns); i++)
        row.conversation_column = json_object_get(record, conversation_columns[i]) ? conversation_columns[i] : NULL;
    return sink->take(sink->context, &row);
}

// The reader knows a table's header by a column that a record could use, so it is told to take file_name for one.
ow_status ow_read_metadata(const char *path, const char *encoding, const ow_metadata_sink *sink,
                           const ow_callbacks *report, ow_error *error) {
    OW_SCOPED(ow_columns_free) ow_column_map columns;
    const ow_reader_options options = {&columns, ROOM, report, encoding};
    OW_SCOPED(ow_reader_close_at) ow_reader *reader = NULL;
    OW_TRY(ow_columns_of(&(ow_dataset_options){.columns = "text=file_name"}, &columns, error));
    OW_TRY(ow_reader_open(path, &options, &reader, error));
    for (;;) {
        OW_SCOPED(ow_text_free) ow_text text = {0};
        json_auto_t *record = NULL;
        ow_record_start start;
        OW_TRY(ow_reader_next(reader, &text, &start, error));
        if (start.line == 0)
            return OW_OK;
        ow_status status = ow_parse_record(ow_slice_of_text(&text), start.kind, &start.line, &record, error);
        if (status == OW_OK)
            status = read_row(record, sink, error);
        OW_TRY(ow_in_context(status, error, "%s:%lld: ", path, (long long)start.line));
    }
}
