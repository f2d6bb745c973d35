#include "data/convert/converter.h"

#include "base/numbers.h"
#include "data/chat/answers.h"
#include "data/chat/tool_calls.h"
#include "data/convert/formats.h"
#include "data/convert/plain.h"
#include "data/convert/preference.h"
#include "data/convert/tokenized.h"

typedef struct {
    const ow_tokenizer *tokenizer; // this and the next three are set when first needed
    ow_encoder *encoder;
    int32_t eos;
    const ow_chat_format *formats[2]; // without tools, and with
    ow_frame own_frames[2];           // under the variables of the last record that had some
    ow_tokens tokens;
    ow_text text;
    ow_answers answers;
    ow_example rejected; // of a pair
    uint8_t *token_uses; // as ow_note_token_uses has them; NULL until a template is used
} workspace;

struct ow_converter {
    const ow_dataset_options *options;
    const ow_column_map *columns;
    ow_formats *formats;
    workspace *workspaces;
    int workers;
};

ow_status ow_converter_new(const ow_dataset_options *options, const ow_column_map *columns, int workers,
                           ow_converter **converter, ow_error *error) {
    ow_converter *self = *converter = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    *self = (ow_converter){options, columns, ow_formats_new(options), ow_alloc((size_t)workers, sizeof(workspace)),
                           workers};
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
        workspace *space = &converter->workspaces[i];
        ow_encoder_free(space->encoder);
        ow_frame_free(&space->own_frames[0]);
        ow_frame_free(&space->own_frames[1]);
        ow_tokens_free(&space->tokens);
        ow_text_free(&space->text);
        ow_answers_free(&space->answers);
        ow_example_free(&space->rejected);
        ow_free(space->token_uses);
    }
    ow_formats_free(converter->formats);
    ow_free(converter->workspaces);
    ow_free(converter);
}

static ow_status need_encoder(ow_converter *self, workspace *space, ow_error *error) {
    if (space->encoder)
        return OW_OK;
    OW_TRY(ow_formats_tokenizer(self->formats, &space->tokenizer, error));
    const int32_t eos = ow_tokenizer_special_id(space->tokenizer, "eos_token");
    space->eos = eos >= 0 ? eos : self->options->eos;
    return ow_encoder_new(space->tokenizer, &space->encoder, error);
}

// A record's variables, such as enable_thinking, may change where its answers start.
static ow_status need_frame(workspace *space, bool tools, json_t *variables, const ow_frame **frame, ow_error *error) {
    ow_frame *own = &space->own_frames[tools];
    *frame = variables ? own : &space->formats[tools]->frame;
    if (!variables || json_equal(variables, own->variables))
        return OW_OK;
    ow_frame_free(own);
    return ow_frame_learn(&space->formats[tools]->chat, variables, own, error);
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

// The text, and an EOS if it `ends`, with targets from byte `first_target` on.
static ow_status convert_plain(workspace *space, ow_slice text, size_t first_target, bool ends, ow_example *example,
                               ow_error *error) {
    if (space->eos < 0 && ends)
        return ow_refuse(error, "the model names no token to end a text with; set eos_token in tokenizer_config.json");
    if (text.length == 0)
        return ow_example_resize(example, 0, error);
    OW_TRY(ow_encode_plain(space->tokenizer, space->encoder, text, &space->tokens, error));
    OW_TRY(label(&space->tokens, &(ow_span){first_target, SIZE_MAX}, 1, example, error));
    size_t length = example->length;
    if (!ends || (length > 0 && example->labels[length - 1] == space->eos))
        return OW_OK;
    OW_TRY(ow_example_resize(example, length + 1, error));
    example->ids[length] = example->labels[length] = space->eos;
    return OW_OK;
}

static ow_slice content_of(const ow_conversation *conversation, size_t index) {
    return ow_slice_of_json(json_object_get(json_array_get(conversation->messages, index), "content"));
}

static ow_status convert_joined(const ow_converter *self, workspace *space, const ow_conversation *conversation,
                                ow_example *example, ow_error *error) {
    const bool answered = self->options->use != OW_PROMPTS;
    if (json_array_size(conversation->messages) != 1U + answered || conversation->tools)
        return ow_refuse(error, "a system prompt, a history or tools need a chat template; %s",
                         self->options->raw ? "leave out --raw" : "the model has none, so give --chat-template FILE");
    ow_example_note(example, self->options->raw ? OW_USED_RAW : OW_WITHOUT_TEMPLATE);
    ow_slice prompt = content_of(conversation, 0), completion = content_of(conversation, 1);
    if (answered && ow_slice_trim(completion).length == 0)
        ow_example_note(example, OW_EMPTY_ANSWER);
    ow_text_truncate(&space->text, 0);
    ow_text_append(&space->text, prompt.data, prompt.length);
    ow_text_append(&space->text, completion.data, completion.length);
    if (space->text.failed)
        return ow_out_of_memory(error);
    size_t first_target = self->options->train_on_all ? 0 : prompt.length;
    return convert_plain(space, ow_slice_of_text(&space->text), first_target, answered, example, error);
}

// As far as the start of the assistant's answer.
static ow_status convert_open_turn(workspace *space, const ow_chat *chat, const ow_conversation *conversation,
                                   ow_example *example, ow_error *error) {
    const json_t *messages = conversation->messages;
    if (ow_message_is_from(json_array_get(messages, json_array_size(messages) - 1), "assistant"))
        return ow_refuse(error,
                         "the prompt ends with the assistant's message; remove that, as the model is to write it");
    ow_rendering *rendering = &space->answers.rendering;
    OW_TRY(ow_chat_render(chat, conversation, true, rendering, error));
    const ow_slice text = ow_slice_of_text(&rendering->text);
    OW_TRY(ow_encode(space->encoder, text.data, text.length, false, &space->tokens, error));
    return label(&space->tokens, NULL, 0, example, error);
}

static ow_status convert_conversation(ow_converter *self, workspace *space, ow_conversation *conversation,
                                      bool is_plain, ow_example *example, ow_error *error) {
    ow_example_note(example, OW_USED_TRAIN_ON);
    if (ow_has_unknown_role(conversation))
        ow_example_note(example, OW_UNKNOWN_ROLE);
    if (self->options->system && !ow_conversation_has_system(conversation) &&
        json_array_size(conversation->messages) > 0) {
        ow_example_note(example, OW_USED_SYSTEM);
        OW_TRY(ow_conversation_default_system(conversation, self->options->system, error));
    }
    if (is_plain && self->options->raw)
        return convert_joined(self, space, conversation, example, error);
    bool tools = conversation->tools != NULL;
    if (!space->formats[tools])
        OW_TRY(ow_formats_chat(self->formats, tools, &space->formats[tools], error));
    const ow_chat_format *format = space->formats[tools];
    if (!format->chat.template)
        return is_plain ? convert_joined(self, space, conversation, example, error)
                        : ow_refuse(error, "messages need a chat template, and the model has none; give one with "
                                           "--chat-template FILE, or use the model's instruct version");
    ow_example_note(example, OW_USED_TEMPLATE);
    if (json_array_size(conversation->messages) == 0)
        return ow_example_resize(example, 0, error);
    if (format->chat.wants_arguments_as_text)
        OW_TRY(ow_write_arguments_as_text(conversation, error));
    if (self->options->use == OW_PROMPTS)
        return convert_open_turn(space, &format->chat, conversation, example, error);
    const ow_frame *frame;
    OW_TRY(need_frame(space, tools, conversation->variables, &frame, error));
    ow_answers *answers = &space->answers;
    OW_TRY(ow_find_answers(&format->chat, frame, conversation, self->options->train_on_all, answers, example, error));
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
        return convert_plain(space, ow_slice_of_json(values[OW_FIELD_TEXT]), 0, true, example, error);
    }
    bool is_plain = fields->form == OW_FORM_ALPACA ||
                    (json_is_string(values[OW_FIELD_PROMPT]) &&
                     (!values[OW_FIELD_COMPLETION] || json_is_string(values[OW_FIELD_COMPLETION])));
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
        ow_decode_token(space->tokenizer, example->ids[i], false, &space->text);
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
            OW_TRY(ow_mask_targets(values[masks[i]], fields->names[masks[i]], example, error));
    }
    return OW_OK;
}

static ow_status convert_fields(ow_converter *self, workspace *space, const ow_fields *fields, ow_example *example,
                                ow_error *error) {
    OW_TRY(need_encoder(self, space, error));
    OW_TRY(convert_text(self, space, fields, example, error));
    OW_TRY(check_vocabulary(self, space, example, error));
    return example->events >> OW_USED_TEMPLATE & 1U ? note_uses(self, space, example, error) : OW_OK;
}

// One of a pair's sequences.
static ow_status convert_side(ow_converter *self, workspace *space, const ow_fields *pair, ow_field answer,
                              ow_example *example, ow_error *error) {
    ow_pair_side side;
    ow_status status = ow_pair_side_of(pair, answer, &side, error);
    if (status == OW_OK)
        status = convert_fields(self, space, &side.fields, example, error);
    ow_pair_side_free(&side);
    return status;
}

static ow_status convert_pair(ow_converter *self, workspace *space, const ow_fields *fields, ow_example *example,
                              ow_error *error) {
    if (fields->form == OW_FORM_TOKENIZED)
        return ow_read_tokenized_pair(fields, self->options->vocabulary, example, error);
    space->rejected.events = 0;
    OW_TRY(convert_side(self, space, fields, OW_FIELD_CHOSEN, example, error));
    OW_TRY(convert_side(self, space, fields, OW_FIELD_REJECTED, &space->rejected, error));
    return ow_join_pair(example, &space->rejected, error);
}

static ow_status convert_prompt(ow_converter *self, workspace *space, json_t *record, const ow_fields *fields,
                                ow_example *example, ow_error *error) {
    OW_TRY(ow_write_prompt_note(record, fields, &example->note, error));
    if (fields->form != OW_FORM_TOKENIZED)
        return convert_fields(self, space, fields, example, error);
    example->length = 0;
    return ow_append_tokenized(fields->values[OW_FIELD_PROMPT_IDS], fields->names[OW_FIELD_PROMPT_IDS], false,
                               self->options->vocabulary, example, error);
}

ow_status ow_convert(ow_converter *converter, int worker, json_t *record, ow_example *example, ow_error *error) {
    ow_fields fields;
    OW_TRY(ow_fields_of(record, converter->columns, &fields, error));
    OW_TRY(ow_decode_fields(record, &fields, error));
    workspace *space = &converter->workspaces[worker];
    if (converter->options->use == OW_PAIRS)
        return convert_pair(converter, space, &fields, example, error);
    if (converter->options->use == OW_PROMPTS)
        return convert_prompt(converter, space, record, &fields, example, error);
    return fields.form == OW_FORM_TOKENIZED ? convert_tokenized(converter->options, &fields, example, error)
                                            : convert_fields(converter, space, &fields, example, error);
}

ow_status ow_convert_document(ow_converter *converter, int worker, ow_slice text, bool ends, ow_example *example,
                              ow_error *error) {
    workspace *space = &converter->workspaces[worker];
    if (converter->options->use != OW_EXAMPLES)
        return ow_refuse(error, "plain text has no %s; give records with columns, such as JSON lines or a table",
                         converter->options->use == OW_PAIRS ? "pairs of answers" : "prompts");
    example->is_text = true;
    OW_TRY(need_encoder(converter, space, error));
    OW_TRY(convert_plain(space, text, 0, ends, example, error));
    return check_vocabulary(converter, space, example, error);
}

ow_status ow_converter_finish(ow_converter *converter, const ow_callbacks *report, ow_markers *markers,
                              ow_error *error) {
    const int32_t vocabulary = converter->options->vocabulary;
    const workspace *first = NULL; // that used a template; the others' uses are added to its own
    for (int worker = 0; worker < converter->workers; worker++) {
        const workspace *space = &converter->workspaces[worker];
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
