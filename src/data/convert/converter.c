#include "data/convert/converter.h"

#include "data/convert/preference.h"
#include "data/convert/reference_answer.h"
#include "data/convert/text.h"
#include "data/convert/tokenized.h"

typedef struct {
    ow_text_worker text;
    ow_example rejected; // of a pair
} workspace;

struct ow_converter {
    const ow_dataset_options *options;
    const ow_column_map *columns;
    ow_formats *formats;
    workspace *workspaces;
    int workers;
};

ow_status ow_converter_new(const ow_dataset_options *options, const ow_column_map *columns, int workers, uint64_t room,
                           ow_converter **converter, ow_error *error) {
    ow_converter *self = *converter = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    *self = (ow_converter){options, columns, ow_formats_new(options, room),
                           ow_alloc((size_t)workers, sizeof(workspace)), workers};
    for (int i = 0; self->workspaces && i < workers; i++)
        self->workspaces[i].text = (ow_text_worker){options, self->formats, room};
    if (self->formats && self->workspaces)
        return OW_OK;
    ow_converter_free(self);
    *converter = NULL;
    return ow_out_of_memory(error);
}

void ow_converter_free(ow_converter *converter) {
    if (!converter)
        return;
    for (int i = 0; converter->workspaces && i < converter->workers; i++) {
        ow_text_worker_free(&converter->workspaces[i].text);
        ow_example_free(&converter->workspaces[i].rejected);
    }
    ow_formats_free(converter->formats);
    ow_free(converter->workspaces);
    ow_free(converter);
}

void ow_converter_set_room(ow_converter *converter, uint64_t room) {
    for (int i = 0; i < converter->workers; i++)
        converter->workspaces[i].text.room = room;
}

void ow_converter_set_origin(ow_converter *converter, const char *file, int64_t line) {
    converter->workspaces->text.origin = (ow_image_origin){file, line};
}

// One of a pair's sequences.
static ow_status convert_side(workspace *space, ow_fields *pair, ow_field answer, ow_example *example,
                              ow_error *error) {
    OW_SCOPED(ow_pair_side_free) ow_pair_side side;
    OW_TRY(ow_pair_side_of(pair, answer, &side, error));
    return ow_convert_text_fields(&space->text, &side.fields, example, error);
}

static ow_status convert_pair(ow_converter *self, workspace *space, ow_fields *fields, ow_example *example,
                              ow_error *error) {
    if (fields->form == OW_FORM_TOKENIZED)
        return ow_read_tokenized_pair(fields, self->options->vocabulary, example, error);
    space->rejected.events = 0;
    OW_TRY(convert_side(space, fields, OW_FIELD_CHOSEN, example, error));
    OW_TRY(convert_side(space, fields, OW_FIELD_REJECTED, &space->rejected, error));
    if (example->is_text && !self->options->raw &&
        ow_slice_of_json(fields->values[OW_FIELD_CHOSEN]).data[0] !=
            ow_slice_of_json(fields->values[OW_FIELD_REJECTED]).data[0])
        return ow_refuse(error,
                         "there is no \"prompt\", and the two answers do not start with one; name its column with "
                         "--columns prompt=NAME, or give --raw to compare them as whole texts");
    if (example->is_text)
        ow_example_note(example, self->options->raw ? OW_USED_RAW : OW_WITHOUT_PROMPT);
    return ow_join_pair(example, &space->rejected, error);
}

static ow_status convert_prompt(ow_converter *self, workspace *space, json_t *record, ow_fields *fields,
                                ow_example *example, ow_error *error) {
    if (self->options->is_test_set)
        OW_TRY(ow_take_reference_answer(fields, error));
    OW_TRY(ow_write_prompt_note(record, fields, &example->note, error));
    if (fields->form != OW_FORM_TOKENIZED)
        return ow_convert_text_fields(&space->text, fields, example, error);
    return ow_read_tokenized_prompt(fields, self->options->vocabulary, example, error);
}

ow_status ow_convert(ow_converter *converter, int worker, json_t *record, ow_example *example, ow_error *error) {
    workspace *space = &converter->workspaces[worker];
    OW_SCOPED(ow_fields_free) ow_fields fields;
    OW_TRY(ow_fields_of(record, converter->columns, &fields, error));
    if (fields.is_excluded) {
        ow_example_note(example, OW_EXCLUDED);
        return OW_OK;
    }
    if (converter->options->use == OW_PAIRS)
        return convert_pair(converter, space, &fields, example, error);
    if (converter->options->use == OW_PROMPTS)
        return convert_prompt(converter, space, record, &fields, example, error);
    return fields.form == OW_FORM_TOKENIZED ? ow_read_tokenized(&fields, converter->options, example, error)
                                            : ow_convert_text_fields(&space->text, &fields, example, error);
}

ow_status ow_convert_document(ow_converter *converter, int worker, ow_slice text, bool ends, ow_example *example,
                              ow_error *error) {
    if (converter->options->use != OW_EXAMPLES)
        return ow_refuse(error, "plain text has no %s; give records with columns, such as JSON lines or a table",
                         converter->options->use == OW_PAIRS ? "pairs of answers" : "prompts");
    return ow_convert_plain_text(&converter->workspaces[worker].text, text, ends, example, error);
}

ow_status ow_converter_finish(ow_converter *converter, const ow_callbacks *report, ow_markers *markers,
                              ow_error *error) {
    const int32_t vocabulary = converter->options->vocabulary;
    const ow_text_worker *first = NULL; // that used a template; the others' uses are added to its own
    for (int worker = 0; worker < converter->workers; worker++) {
        const ow_text_worker *space = &converter->workspaces[worker].text;
        if (!space->token_uses)
            continue;
        first = first ? first : space;
        for (int32_t id = 0; id < vocabulary; id++)
            first->token_uses[id] |= space->token_uses[id];
    }
    if (first)
        OW_TRY(ow_markers_add(markers, first->tokenizer, first->token_uses, vocabulary, error));
    return converter->options->is_held_out ? OW_OK : ow_formats_check_arguments(converter->formats, report, error);
}
