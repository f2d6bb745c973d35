// The tokenizer and the templates are loaded by the first thread whose record needs them, under `monitor`. They are
// read-only from then on, so a workspace that has got a pointer to one uses it without the lock.
#include "data/converter.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "data/answers.h"
#include "data/plain.h"
#include "data/tokenized.h"

// The outcome of loading something, kept so that it is tried once.
typedef struct {
    bool tried;
    ow_status status;
    ow_error error;
} outcome;

typedef struct {
    outcome loading;
    ow_chat chat;
    ow_frame frame;
} chat_format;

typedef struct {
    ow_encoder *encoder;
    const chat_format *formats[2];
    ow_tokens tokens;
    ow_text text;
    ow_answers answers;
    uint8_t *token_uses; // as ow_note_token_uses has them; NULL until a template is used
} workspace;

struct ow_converter {
    const ow_dataset_options *options;
    ow_columns columns;
    workspace *workspaces;
    int workers;

    ow_monitor *monitor;
    outcome tokenizer_loading;
    ow_tokenizer *tokenizer;
    int32_t eos;
    chat_format formats[2]; // without tools, and with
};

ow_status ow_converter_new(const ow_dataset_options *options, int workers, ow_converter **converter, ow_error *error) {
    ow_converter *self = ow_alloc(1, sizeof *self);
    *converter = NULL;
    if (!self)
        return ow_out_of_memory(error);
    self->options = options;
    self->workers = workers;
    self->workspaces = ow_alloc((size_t)workers, sizeof *self->workspaces);
    self->monitor = ow_monitor_new();
    ow_status status = self->workspaces && self->monitor ? ow_columns_parse(options->columns, &self->columns, error)
                                                         : ow_out_of_memory(error);
    if (status == OW_OK)
        *converter = self;
    else
        ow_converter_free(self);
    return status;
}

void ow_converter_free(ow_converter *converter) {
    if (!converter)
        return;
    for (int i = 0; converter->workspaces && i < converter->workers; i++) {
        workspace *space = &converter->workspaces[i];
        ow_encoder_free(space->encoder);
        ow_tokens_free(&space->tokens);
        ow_text_free(&space->text);
        ow_answers_free(&space->answers);
        ow_free(space->token_uses);
    }
    for (size_t i = 0; i < OW_COUNT(converter->formats); i++) {
        ow_chat_free(&converter->formats[i].chat);
        ow_frame_free(&converter->formats[i].frame);
    }
    ow_tokenizer_free(converter->tokenizer);
    ow_monitor_free(converter->monitor);
    ow_columns_free(&converter->columns);
    ow_free(converter->workspaces);
    ow_free(converter);
}

// ---- Loading on demand ----

static ow_status status_of(const outcome *loading, ow_error *error) {
    if (loading->status != OW_OK)
        *error = loading->error;
    return loading->status;
}

static ow_status load_tokenizer(ow_converter *self, ow_error *error) {
    const char *folder = self->options->model_folder;
    if (!folder || !ow_tokenizer_exists(folder))
        return ow_refuse(error, "this record is text, but the model has no tokenizer; add its tokenizer.json, or give "
                                "tokenized records: {\"input_ids\": [...]}");
    OW_TRY(ow_tokenizer_load(folder, &self->tokenizer, error));
    int32_t eos = ow_tokenizer_special_id(self->tokenizer, "eos_token");
    self->eos = eos >= 0 ? eos : self->options->eos;
    return OW_OK;
}

static ow_status need_encoder(ow_converter *self, workspace *space, ow_error *error) {
    if (space->encoder)
        return OW_OK;
    outcome *loading = &self->tokenizer_loading;
    ow_monitor_enter(self->monitor);
    if (!loading->tried) {
        loading->status = load_tokenizer(self, &loading->error);
        loading->tried = true;
    }
    ow_monitor_leave(self->monitor);
    OW_TRY(status_of(loading, error));
    return ow_encoder_new(self->tokenizer, &space->encoder, error);
}

static ow_status load_format(const ow_converter *self, bool tools, chat_format *format, ow_error *error) {
    const ow_dataset_options *options = self->options;
    const char *file = options->chat_template ? options->chat_template : options->adapter_template;
    const ow_chat_options chat = {options->model_folder, file, options->system, options->template_arguments,
                                  options->now};
    OW_TRY(ow_chat_load(self->tokenizer, &chat, tools, &format->chat, error));
    return format->chat.template ? ow_frame_learn(&format->chat, &format->frame, error) : OW_OK;
}

static ow_status need_format(ow_converter *self, workspace *space, bool tools, ow_error *error) {
    if (space->formats[tools])
        return OW_OK;
    chat_format *format = &self->formats[tools];
    ow_monitor_enter(self->monitor);
    if (!format->loading.tried) {
        format->loading.status = load_format(self, tools, format, &format->loading.error);
        format->loading.tried = true;
    }
    ow_monitor_leave(self->monitor);
    OW_TRY(status_of(&format->loading, error));
    space->formats[tools] = format;
    return OW_OK;
}

// ---- Text to tokens and labels ----

// A token is a target if any of its bytes is in a span; one that stands for no text, if its place is.
static ow_status label(const ow_tokens *tokens, const ow_span *spans, size_t span_count, ow_example *example,
                       ow_error *error) {
    OW_TRY(ow_example_resize(example, tokens->count, error));
    for (size_t i = 0, span = 0, start = 0; i < tokens->count; start = tokens->ends[i++]) {
        while (span < span_count && (spans[span].end <= start || spans[span].end == spans[span].start))
            span++;
        bool is_target = span < span_count && (tokens->ends[i] > spans[span].start || start >= spans[span].start);
        example->ids[i] = tokens->ids[i];
        example->labels[i] = is_target ? tokens->ids[i] : OW_NO_TARGET;
    }
    return OW_OK;
}

// The text and an EOS, with targets from byte `first_target` on.
static ow_status convert_plain(const ow_converter *self, workspace *space, ow_slice text, size_t first_target,
                               ow_example *example, ow_error *error) {
    if (self->eos < 0)
        return ow_refuse(error, "the model names no token to end a text with; set eos_token in tokenizer_config.json");
    if (text.length == 0)
        return ow_example_resize(example, 0, error);
    OW_TRY(ow_encode_plain(self->tokenizer, space->encoder, text, &space->tokens, error));
    OW_TRY(label(&space->tokens, &(ow_span){first_target, SIZE_MAX}, 1, example, error));
    size_t length = example->length;
    if (length > 0 && example->labels[length - 1] == self->eos)
        return OW_OK;
    OW_TRY(ow_example_resize(example, length + 1, error));
    example->ids[length] = example->labels[length] = self->eos;
    return OW_OK;
}

static ow_slice content_of(const ow_conversation *conversation, size_t index) {
    return ow_slice_of_json(json_object_get(json_array_get(conversation->messages, index), "content"));
}

static ow_status convert_joined(const ow_converter *self, workspace *space, const ow_conversation *conversation,
                                ow_example *example, ow_error *error) {
    if (json_array_size(conversation->messages) != 2 || conversation->tools)
        return ow_refuse(error, "a system prompt, a history or tools need a chat template; %s",
                         self->options->raw ? "leave out --raw" : "the model has none, so give --chat-template FILE");
    ow_example_note(example, self->options->raw ? OW_USED_RAW : OW_WITHOUT_TEMPLATE);
    ow_slice prompt = content_of(conversation, 0), completion = content_of(conversation, 1);
    ow_text_truncate(&space->text, 0);
    ow_text_append(&space->text, prompt.data, prompt.length);
    ow_text_append(&space->text, completion.data, completion.length);
    if (space->text.failed)
        return ow_out_of_memory(error);
    size_t first_target = self->options->train_on_all ? 0 : prompt.length;
    return convert_plain(self, space, ow_slice_of_text(&space->text), first_target, example, error);
}

static ow_status convert_conversation(ow_converter *self, workspace *space, const ow_conversation *conversation,
                                      bool is_plain, ow_example *example, ow_error *error) {
    ow_example_note(example, OW_USED_TRAIN_ON);
    if (ow_has_unknown_role(conversation))
        ow_example_note(example, OW_UNKNOWN_ROLE);
    if (is_plain && self->options->raw)
        return convert_joined(self, space, conversation, example, error);
    bool tools = conversation->tools != NULL;
    OW_TRY(need_format(self, space, tools, error));
    const chat_format *format = space->formats[tools];
    if (!format->chat.template)
        return is_plain ? convert_joined(self, space, conversation, example, error)
                        : ow_refuse(error, "messages need a chat template, and the model has none; give one with "
                                           "--chat-template FILE, or use the model's instruct version");
    ow_example_note(example, OW_USED_TEMPLATE);
    if (json_array_size(conversation->messages) == 0)
        return ow_example_resize(example, 0, error);
    ow_answers *answers = &space->answers;
    OW_TRY(ow_find_answers(&format->chat, &format->frame, conversation, self->options->train_on_all, answers, example,
                           error));
    ow_slice text = ow_slice_of_text(&answers->rendering.text);
    OW_TRY(ow_encode(space->encoder, text.data, text.length, false, &space->tokens, error));
    return label(&space->tokens, answers->spans, answers->count, example, error);
}

static ow_status convert_text(ow_converter *self, workspace *space, const ow_fields *fields, ow_example *example,
                              ow_error *error) {
    json_t *const *values = fields->values;
    if (fields->form == OW_FORM_TEXT) {
        OW_TRY(ow_expect_string(fields, OW_FIELD_TEXT, error));
        example->is_text = true;
        if (fields->fell_through)
            ow_example_note(example, OW_FELL_TO_TEXT);
        return convert_plain(self, space, ow_slice_of_json(values[OW_FIELD_TEXT]), 0, example, error);
    }
    bool is_plain = fields->form == OW_FORM_ALPACA ||
                    (json_is_string(values[OW_FIELD_PROMPT]) && json_is_string(values[OW_FIELD_COMPLETION]));
    ow_conversation conversation;
    ow_status status = ow_conversation_of(fields, &conversation, error);
    if (status == OW_OK)
        status = convert_conversation(self, space, &conversation, is_plain, example, error);
    ow_conversation_free(&conversation);
    return status;
}

static ow_status check_vocabulary(const ow_converter *self, workspace *space, const ow_example *example,
                                  ow_error *error) {
    for (size_t i = 0; i < example->length; i++) {
        if (example->ids[i] < self->options->vocabulary)
            continue;
        ow_text_truncate(&space->text, 0);
        ow_decode_token(self->tokenizer, example->ids[i], false, &space->text);
        return ow_refuse(error,
                         "the token \"%.60s\" has id %d, but the model's vocabulary has only %d; grow the model's "
                         "embeddings, or use its own tokenizer",
                         ow_slice_of_text(&space->text).data, example->ids[i], self->options->vocabulary);
    }
    return OW_OK;
}

static ow_status note_uses(const ow_converter *self, workspace *space, const ow_example *example, ow_error *error) {
    if (!space->token_uses)
        space->token_uses = ow_alloc((size_t)self->options->vocabulary, 1);
    if (!space->token_uses)
        return ow_out_of_memory(error);
    ow_note_token_uses(space->token_uses, example);
    return OW_OK;
}

static ow_status convert_tokenized(const ow_dataset_options *options, const ow_fields *fields, ow_example *example,
                                   ow_error *error) {
    static const ow_field masks[] = {OW_FIELD_COMPLETION_MASK, OW_FIELD_ASSISTANT_MASKS};
    json_t *const *values = fields->values;
    OW_TRY(ow_read_tokenized(values[OW_FIELD_INPUT_IDS], values[OW_FIELD_LABELS], values[OW_FIELD_ATTENTION_MASK],
                             options->vocabulary, example, error));
    for (size_t i = 0; i < OW_COUNT(masks); i++) {
        if (!values[masks[i]])
            continue;
        ow_example_note(example, OW_USED_TRAIN_ON);
        if (!options->train_on_all)
            OW_TRY(ow_mask_targets(values[masks[i]], fields->columns->names[masks[i]], example, error));
    }
    return OW_OK;
}

ow_status ow_convert(ow_converter *converter, int worker, json_t *record, ow_example *example, ow_error *error) {
    ow_fields fields;
    OW_TRY(ow_fields_of(record, &converter->columns, &fields, error));
    if (fields.form == OW_FORM_TOKENIZED)
        return convert_tokenized(converter->options, &fields, example, error);
    workspace *space = &converter->workspaces[worker];
    OW_TRY(need_encoder(converter, space, error));
    OW_TRY(convert_text(converter, space, &fields, example, error));
    OW_TRY(check_vocabulary(converter, space, example, error));
    return example->events >> OW_USED_TEMPLATE & 1U ? note_uses(converter, space, example, error) : OW_OK;
}

ow_status ow_converter_markers(ow_converter *converter, ow_markers *markers, ow_error *error) {
    const int32_t vocabulary = converter->options->vocabulary;
    uint8_t *all = NULL;
    for (int worker = 0; worker < converter->workers; worker++) {
        uint8_t *uses = converter->workspaces[worker].token_uses;
        all = all ? all : uses;
        for (int32_t id = 0; uses && id < vocabulary; id++)
            all[id] |= uses[id];
    }
    return all ? ow_markers_add(markers, converter->tokenizer, all, vocabulary, error) : OW_OK;
}
