#include "data/convert/text.h"

#include "base/numbers.h"
#include "data/chat/documents.h"
#include "data/chat/markers.h"
#include "data/chat/tool_calls.h"
#include "data/convert/plain.h"
#include "data/form/values.h"

static ow_status need_encoder(ow_text_worker *self, ow_error *error) {
    if (self->encoder)
        return OW_OK;
    OW_TRY(ow_formats_tokenizer(self->formats, &self->tokenizer, error));
    const int32_t eos = ow_tokenizer_special_id(self->tokenizer, "eos_token");
    self->eos = eos >= 0 ? eos : self->options->eos;
    return ow_encoder_new(self->tokenizer, &self->encoder, error);
}

// A record's variables, such as enable_thinking, may change where its answers start.
static ow_status need_turn_format(ow_text_worker *self, const ow_chat *chat, bool tools, json_t *variables,
                                  const ow_turn_format **turn_format, ow_error *error) {
    ow_turn_format *own = &self->own_turn_formats[tools];
    *turn_format = variables ? own : &self->chats[tools]->turn_format;
    if (!variables || json_equal(variables, own->variables))
        return OW_OK;
    ow_turn_format_free(own);
    const ow_status status = ow_turn_format_learn(chat, variables, own, error);
    if (status != OW_OK)
        ow_turn_format_free(own);
    return status;
}

// A token is a target if any of its bytes is in a span; one that stands for no text, if its place is.
static ow_status label(const ow_tokens *tokens, const ow_span *spans, size_t span_count, ow_example *example,
                       ow_error *error) {
    OW_TRY(ow_example_resize(example, tokens->count, error));
    for (size_t i = 0, span = 0, start = 0; i < tokens->count; start = tokens->ends[i++]) {
        while (span < span_count && (spans[span].end <= start || spans[span].end == spans[span].start))
            span++;
        bool is_target = span < span_count && (tokens->ends[i] > spans[span].start || start >= spans[span].start);
        example->ids[i] = tokens->ids[i];
        example->labels[i] = is_target && !ow_is_image_id(tokens->ids[i]) ? tokens->ids[i] : OW_NO_TARGET;
    }
    return OW_OK;
}

// The text, and an EOS if it `ends`, with targets from byte `first_target` on.
static ow_status convert_plain(ow_text_worker *self, ow_slice text, size_t first_target, bool ends, ow_example *example,
                               ow_error *error) {
    if (self->eos < 0 && ends)
        return ow_refuse(error, "the model names no token to end a text with; set eos_token in tokenizer_config.json");
    if (text.length == 0)
        return ow_example_resize(example, 0, error);
    OW_TRY(ow_encode_plain(self->tokenizer, self->encoder, text, &self->tokens, error));
    OW_TRY(label(&self->tokens, &(ow_span){first_target, SIZE_MAX}, 1, example, error));
    size_t length = example->length;
    if (!ends || (length > 0 && example->labels[length - 1] == self->eos))
        return OW_OK;
    OW_TRY(ow_example_resize(example, length + 1, error));
    example->ids[length] = example->labels[length] = self->eos;
    return OW_OK;
}

static ow_slice content_of(const ow_conversation *conversation, size_t index) {
    return ow_slice_of_json(json_object_get(json_array_get(conversation->messages, index), "content"));
}

static ow_status convert_joined(ow_text_worker *self, const ow_conversation *conversation, ow_example *example,
                                ow_error *error) {
    const bool answered = self->options->use != OW_PROMPTS;
    const bool has_images = ow_conversation_has_images(conversation);
    if (json_array_size(conversation->messages) != 1U + answered || conversation->tools || has_images)
        return ow_refuse(
            error, "%s need a chat template; %s", has_images ? "images" : "a system prompt, a history or tools",
            self->options->raw ? "leave out --raw" : "the model has none, so give --chat-template chatml, or a file");
    OW_TRY(ow_check_documents_shown(NULL, conversation, error));
    const json_t *answer = json_array_get(conversation->messages, 1);
    if (ow_message_has_reasoning(answer))
        return ow_refuse(error, "reasoning needs a chat template; to train without it, give --columns reasoning=");
    ow_example_note(example, self->options->raw ? OW_USED_RAW : OW_WITHOUT_TEMPLATE);
    ow_slice prompt = content_of(conversation, 0), completion = content_of(conversation, 1);
    if (answered && !ow_message_is_trained(answer))
        return ow_example_resize(example, 0, error);
    ow_text_truncate(&self->text, 0);
    ow_text_append(&self->text, prompt.data, prompt.length);
    ow_text_append(&self->text, completion.data, completion.length);
    if (self->text.failed)
        return ow_out_of_memory(error);
    size_t first_target = self->options->train_on_all ? 0 : prompt.length;
    return convert_plain(self, ow_slice_of_text(&self->text), first_target, answered, example, error);
}

// Encodes the rendering of these messages, with targets in the first so many of its spans.
static ow_status encode_rendering(ow_text_worker *self, const json_t *messages, size_t span_count, ow_example *example,
                                  ow_error *error) {
    const ow_image_encoding how = {self->options->images, self->origin, self->encoder, self->answers.spans, span_count};
    OW_TRY(ow_encode_with_images(&how, messages, &self->answers.rendering.text, &self->tokens, error));
    return label(&self->tokens, how.spans, span_count, example, error);
}

// As far as the start of the assistant's answer.
static ow_status convert_open_turn(ow_text_worker *self, const ow_chat *chat, const ow_conversation *conversation,
                                   ow_example *example, ow_error *error) {
    const json_t *messages = conversation->messages;
    if (ow_message_is_from(json_array_get(messages, json_array_size(messages) - 1), "assistant"))
        return ow_refuse(error,
                         "the prompt ends with the assistant's message; remove that, as the model is to write it");
    ow_rendering *rendering = &self->answers.rendering;
    OW_TRY(ow_chat_render(chat, conversation, true, rendering, error));
    const ow_slice text = ow_slice_of_text(&rendering->text);
    bool drops_tools;
    OW_TRY(ow_find_dropped_tools(chat, conversation, text, &drops_tools, error));
    if (drops_tools)
        ow_example_note(example, OW_TOOLS_LEFT_OUT);
    return encode_rendering(self, messages, 0, example, error);
}

static bool is_trained_answer(const json_t *message) {
    return ow_message_is_from(message, "assistant") && ow_message_is_trained(message);
}

// Appends the conversation as far as message `last`, with that one's targets, as a sequence of its own.
static ow_status add_turn(ow_text_worker *self, const ow_chat *chat, const ow_turn_format *turn_format,
                          ow_conversation so_far, size_t last, ow_example *example, ow_error *error) {
    enum { BYTES_PER_TOKEN = 32 }; // in the example and in the store, both of which grow by copying
    json_auto_t *messages = so_far.messages = ow_json_part(so_far.messages, 0, last + 1);
    if (!messages)
        return ow_out_of_memory(error);
    OW_TRY(
        ow_find_answers(chat, turn_format, &so_far, (ow_answer_choice){false, last}, &self->answers, example, error));
    OW_TRY(encode_rendering(self, messages, self->answers.count, &self->turn, error));
    const size_t start = example->length, length = self->turn.length;
    if (start + length > self->room / BYTES_PER_TOKEN)
        return ow_refuse(error,
                         "trained turn by turn, the conversation does not fit in memory; raise --memory, or split it");
    OW_TRY(ow_example_resize(example, start + length, error));
    for (size_t i = 0; i < length; i++) {
        example->ids[start + i] = self->turn.ids[i];
        example->labels[start + i] = i == 0 ? OW_NEXT_SEQUENCE : self->turn.labels[i];
    }
    return OW_OK;
}

// One sequence serves unless it would give an answer another prompt than the model gets, or lose its reasoning.
static ow_status convert_answers(ow_text_worker *self, const ow_chat *chat, const ow_turn_format *turn_format,
                                 const ow_conversation *conversation, ow_example *example, ow_error *error) {
    const ow_dataset_options *options = self->options;
    const size_t count = json_array_size(conversation->messages);
    const unsigned events = example->events;
    bool has_earlier_answer = false;
    for (size_t i = 0; i + 1 < count; i++)
        has_earlier_answer |= is_trained_answer(json_array_get(conversation->messages, i));
    OW_TRY(ow_find_answers(chat, turn_format, conversation, (ow_answer_choice){options->train_on_all}, &self->answers,
                           example, error));
    const bool needs_turns =
        self->answers.lost_reasoning || (has_earlier_answer && ow_prompts_otherwise(turn_format, conversation));
    if (!needs_turns || options->use != OW_EXAMPLES || options->train_on_all) {
        if (self->answers.lost_reasoning)
            ow_example_note(example, OW_REASONING_LEFT_OUT);
        return encode_rendering(self, conversation->messages, self->answers.count, example, error);
    }
    example->events = events;
    ow_example_note(example, OW_TURN_BY_TURN);
    example->length = self->turn.length = 0;
    for (size_t i = 0; i < count && self->turn.length <= (size_t)options->max_length; i++)
        if (is_trained_answer(json_array_get(conversation->messages, i)))
            OW_TRY(add_turn(self, chat, turn_format, *conversation, i, example, error));
    return OW_OK;
}

// An empty answer is nearly always one that is missing, so it is trained only where a mark asks for that.
static ow_status check_messages(const ow_fields *fields, const json_t *messages, ow_example *example, ow_error *error) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!ow_known_role(message) && !fields->columns->train_on_all && fields->columns->use != OW_PROMPTS &&
            ow_message_is_from(json_array_get(messages, i - 1), "user") &&
            (i + 1 == json_array_size(messages) || ow_message_is_from(json_array_get(messages, i + 1), "user")))
            return ow_refuse(
                error,
                "\"%.30s\" answers the user, but is no known role and would not be trained; call it \"assistant\"",
                json_string_value(json_object_get(message, "role")));
        if (!ow_known_role(message))
            ow_example_note(example, OW_UNKNOWN_ROLE);
        if (ow_message_is_from(message, "user") && ow_message_is_empty(message))
            ow_example_note(example, OW_EMPTY_QUESTION);
        if (!ow_message_is_from(message, "assistant") || !ow_message_is_empty(message) ||
            json_object_get(message, "weight") || fields->keeps_empty_answer)
            continue;
        ow_example_note(example, OW_EMPTY_ANSWER);
        if (json_object_set_new(message, "weight", json_integer(0)) != 0)
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

static ow_status convert_conversation(ow_text_worker *self, ow_conversation *conversation, bool is_plain,
                                      ow_example *example, ow_error *error) {
    ow_example_note(example, OW_USED_TRAIN_ON);
    if (self->options->system && !ow_conversation_has_system(conversation) &&
        json_array_size(conversation->messages) > 0) {
        ow_example_note(example, OW_USED_SYSTEM);
        OW_TRY(ow_conversation_default_system(conversation, self->options->system, error));
    }
    if (is_plain && self->options->raw)
        return convert_joined(self, conversation, example, error);
    bool tools = conversation->tools != NULL;
    if (!self->chats[tools])
        OW_TRY(ow_formats_chat(self->formats, tools, &self->chats[tools], error));
    ow_chat chat = self->chats[tools]->chat;
    chat.options.room = self->room;
    if (!chat.template)
        return is_plain ? convert_joined(self, conversation, example, error)
                        : ow_refuse(error, "messages need a chat template, and the model has none; give one with "
                                           "--chat-template FILE or chatml, or use the model's instruct version");
    ow_example_note(example, OW_USED_TEMPLATE);
    if (json_array_size(conversation->messages) == 0)
        return ow_example_resize(example, 0, error);
    if (chat.wants_arguments_as_text)
        OW_TRY(ow_write_arguments_as_text(conversation, error));
    const ow_turn_format *turn_format;
    OW_TRY(need_turn_format(self, &chat, tools, conversation->variables, &turn_format, error));
    OW_TRY(ow_check_documents_shown(&chat, conversation, error));
    OW_TRY(ow_check_unformatted(turn_format, conversation, example, error));
    return self->options->use == OW_PROMPTS ? convert_open_turn(self, &chat, conversation, example, error)
                                            : convert_answers(self, &chat, turn_format, conversation, example, error);
}

// Axolotl's pieces of text, each trained or not. Nothing is added to them, not even a BOS or an EOS.
static ow_status convert_segments(ow_text_worker *self, const json_t *segments, ow_example *example, ow_error *error) {
    ow_answers *answers = &self->answers;
    ow_text *text = &answers->rendering.text;
    if (!OW_GROW(answers->spans, answers->capacity, json_array_size(segments)))
        return ow_out_of_memory(error);
    ow_text_truncate(text, 0);
    answers->count = 0;
    for (size_t i = 0; i < json_array_size(segments); i++) {
        const json_t *segment = json_array_get(segments, i), *piece = json_object_get(segment, "text");
        const double trained = ow_number_of(json_object_get(segment, "label"));
        if (!json_is_string(piece) || (trained != 0 && trained != 1))
            return ow_refuse(error, "segment %zu must be {\"text\": \"...\", \"label\": true or false}", i + 1);
        if (trained == 1)
            answers->spans[answers->count++] = (ow_span){text->length, text->length + json_string_length(piece)};
        ow_text_append(text, json_string_value(piece), json_string_length(piece));
    }
    return text->failed ? ow_out_of_memory(error) : encode_rendering(self, NULL, answers->count, example, error);
}

static ow_status convert_text(ow_text_worker *self, const ow_fields *fields, ow_example *example, ow_error *error) {
    json_t *const *values = fields->values;
    if (ow_spells_messages(values[OW_FIELD_TEXT]) || ow_spells_messages(values[OW_FIELD_COMPLETION]))
        ow_example_note(example, OW_MESSAGES_AS_TEXT);
    if (fields->form == OW_FORM_SEGMENTS)
        return convert_segments(self, values[OW_FIELD_SEGMENTS], example, error);
    if (fields->form == OW_FORM_TEXT) {
        OW_TRY(ow_expect_string(fields, OW_FIELD_TEXT, error));
        example->is_text = true;
        return convert_plain(self, ow_slice_of_json(values[OW_FIELD_TEXT]), 0, true, example, error);
    }
    const bool is_plain = json_is_string(values[OW_FIELD_PROMPT]) && !json_is_array(values[OW_FIELD_COMPLETION]);
    OW_SCOPED(ow_conversation_free) ow_conversation conversation;
    OW_TRY(ow_conversation_of(fields, &conversation, error));
    if (self->options->images)
        OW_TRY(ow_place_images(&conversation, values[OW_FIELD_IMAGES], fields->has_image_column, error));
    if (self->options->images && !(fields->columns->unread & OW_HAS(IMAGES)) && ow_has_lone_mark(&conversation))
        ow_example_note(example, OW_MARK_WITHOUT_IMAGE);
    if (!self->origin.file && ow_conversation_has_images(&conversation))
        return ow_refuse(error, "its images must wait for those of the records before it");
    OW_TRY(check_messages(fields, conversation.messages, example, error));
    return convert_conversation(self, &conversation, is_plain, example, error);
}

static ow_status check_vocabulary(ow_text_worker *self, const ow_example *example, ow_error *error) {
    for (size_t i = 0; i < example->length; i++) {
        if (example->ids[i] < self->options->vocabulary || (self->options->images && ow_is_image_id(example->ids[i])))
            continue;
        ow_text_truncate(&self->text, 0);
        ow_decode_token(self->tokenizer, example->ids[i], false, &self->text);
        return ow_refuse(error,
                         "the token \"%.60s\" has id %d, but the model's vocabulary has only %d; grow the model's "
                         "embeddings, or use its own tokenizer",
                         ow_slice_of_text(&self->text).data, example->ids[i], self->options->vocabulary);
    }
    return OW_OK;
}

// It would be trained as text, with no image behind it.
static ow_status check_for_lone_mark(const ow_text_worker *self, const ow_fields *fields, const ow_example *example,
                                     ow_error *error) {
    const ow_record_images *images = self->options->images;
    for (size_t i = 0; images && !(fields->columns->unread & OW_HAS(IMAGES)) && i < example->length; i++)
        if (example->ids[i] == images->token_id)
            return ow_refuse(error, "the text has the model's mark for an image, but the record has none; list its "
                                    "images under \"images\", or name their column with --columns images=NAME");
    return OW_OK;
}

static ow_status note_uses(ow_text_worker *self, const ow_example *example, ow_error *error) {
    if (!self->token_uses)
        self->token_uses = ow_alloc((size_t)self->options->vocabulary, 1);
    if (!self->token_uses)
        return ow_out_of_memory(error);
    ow_note_token_uses(self->token_uses, example);
    return OW_OK;
}

ow_status ow_convert_text_fields(ow_text_worker *self, const ow_fields *fields, ow_example *example, ow_error *error) {
    OW_TRY(need_encoder(self, error));
    OW_TRY(convert_text(self, fields, example, error));
    OW_TRY(check_vocabulary(self, example, error));
    OW_TRY(check_for_lone_mark(self, fields, example, error));
    return example->events >> OW_USED_TEMPLATE & 1U ? note_uses(self, example, error) : OW_OK;
}

ow_status ow_convert_plain_text(ow_text_worker *self, ow_slice text, bool ends, ow_example *example, ow_error *error) {
    example->is_text = true;
    if (ow_slice_starts_with(text, ow_slice_of_string("{\"")))
        ow_example_note(example, OW_RECORDS_AS_TEXT);
    OW_TRY(need_encoder(self, error));
    OW_TRY(convert_plain(self, text, 0, ends, example, error));
    return check_vocabulary(self, example, error);
}

void ow_text_worker_free(ow_text_worker *self) {
    ow_encoder_free(self->encoder);
    ow_turn_format_free(&self->own_turn_formats[0]);
    ow_turn_format_free(&self->own_turn_formats[1]);
    ow_tokens_free(&self->tokens);
    ow_text_free(&self->text);
    ow_answers_free(&self->answers);
    ow_example_free(&self->turn);
    ow_free(self->token_uses);
}
