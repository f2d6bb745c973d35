// An answer runs from the end of its header to the end of its end-of-turn token. Both are looked for only between the
// marks of the messages around it, and outside its own content, so nothing that a message says can be taken for them.
#include "data/chat/answers.h"

#include "base/numbers.h"

typedef struct {
    const ow_frame *frame;
    ow_slice text;
    const json_t *messages;
    const ow_message_marks *marks;
    size_t done;         // the text before this belongs to earlier messages
    size_t next_message; // none between the current one and this has a mark
    bool all_end;        // every trained answer so far has an end of turn
} search;

static size_t first_mark(const ow_message_marks *marks) {
    return OW_MIN(marks->at[OW_MARK_START], OW_MIN(marks->at[OW_MARK_END], marks->at[OW_MARK_REASONING]));
}

static size_t last_mark(const ow_message_marks *marks) {
    return marks->at[OW_MARK_END] != OW_NOT_FOUND ? marks->at[OW_MARK_END] : marks->at[OW_MARK_REASONING];
}

// The text up to the next marked message.
static ow_slice text_before_next(search *self, size_t index) {
    size_t count = json_array_size(self->messages);
    self->next_message = OW_MAX(self->next_message, index + 1);
    while (self->next_message < count && first_mark(&self->marks[self->next_message]) == OW_NOT_FOUND)
        self->next_message++;
    size_t end = self->next_message < count ? first_mark(&self->marks[self->next_message]) : SIZE_MAX;
    return ow_slice_part(self->text, 0, end);
}

static size_t find_start(const search *self, ow_slice text, const ow_message_marks *marks, bool calls_tools) {
    size_t first = first_mark(marks);
    size_t start = ow_frame_find_header(self->frame, ow_slice_part(text, 0, first), self->done);
    if (start != OW_NOT_FOUND || first != OW_NOT_FOUND || !calls_tools)
        return OW_MIN(start, first);
    // A call that follows a tool's result may have no header, only the tag that closes the result.
    ow_slice tag = ow_leading_tag(ow_slice_part(text, self->done, SIZE_MAX));
    return tag.length > 0 ? (size_t)(tag.data - text.data) + tag.length : OW_NOT_FOUND;
}

// Empty if the message is not in the text.
static ow_span find_answer(search *self, size_t index) {
    const json_t *message = json_array_get(self->messages, index);
    const ow_message_marks *marks = &self->marks[index];
    bool calls_tools = json_object_get(message, "tool_calls") != NULL;
    size_t last = last_mark(marks);
    if (marks->placed[OW_MARK_END] && last == OW_NOT_FOUND && !calls_tools)
        return (ow_span){0};
    ow_slice text = text_before_next(self, index);
    size_t start = find_start(self, text, marks, calls_tools);
    if (start == OW_NOT_FOUND)
        return (ow_span){0};
    size_t content_end = last != OW_NOT_FOUND ? last : start;
    size_t end = ow_frame_find_end(self->frame, text, content_end, calls_tools);
    self->all_end &= end != OW_NOT_FOUND || !ow_message_is_trained(message);
    self->done = end != OW_NOT_FOUND ? end : content_end;
    return (ow_span){start, self->done};
}

static bool add_span(ow_answers *answers, ow_span span) {
    if (!OW_GROW(answers->spans, answers->capacity, answers->count + 1))
        return false;
    answers->spans[answers->count++] = span;
    return true;
}

// Takes the {% generation %} blocks that start before `end`, but for those that reach past `skip_after`.
static bool take_generated(ow_answers *answers, size_t *taken, size_t skip_after, size_t end) {
    const ow_rendering *rendering = &answers->rendering;
    for (; *taken < rendering->generated_count && rendering->generated[*taken].start < end; ++*taken)
        if (rendering->generated[*taken].end <= skip_after && !add_span(answers, rendering->generated[*taken]))
            return false;
    return true;
}

// False if memory ran out.
static bool collect_spans(search *self, bool has_generation_blocks, ow_answers *answers) {
    size_t taken = 0;
    for (size_t i = 0; i < json_array_size(self->messages); i++) {
        const json_t *message = json_array_get(self->messages, i);
        if (!ow_message_is_from(message, "assistant")) {
            // Not the furthest so far: some templates move the system prompt into the last question.
            if (last_mark(&self->marks[i]) != OW_NOT_FOUND)
                self->done = last_mark(&self->marks[i]);
            continue;
        }
        ow_span span = find_answer(self, i);
        if (span.start >= span.end)
            continue;
        bool trained = ow_message_is_trained(message);
        if (trained && !has_generation_blocks && !add_span(answers, span))
            return false;
        if (!trained && !take_generated(answers, &taken, span.start, span.end))
            return false;
    }
    return take_generated(answers, &taken, SIZE_MAX, SIZE_MAX);
}

static void note_if_empty(const json_t *message, const ow_message_marks *marks, ow_example *example) {
    if (ow_slice_trim(ow_slice_of_json(json_object_get(message, "content"))).length > 0)
        return;
    if (ow_message_is_from(message, "user"))
        ow_example_note(example, OW_EMPTY_QUESTION);
    if (ow_message_is_from(message, "assistant") && ow_message_is_trained(message) &&
        !marks->placed[OW_MARK_REASONING] && !json_object_get(message, "tool_calls"))
        ow_example_note(example, OW_EMPTY_ANSWER);
}

static void note_if_formatted(const json_t *message, const ow_frame *frame, ow_example *example) {
    const ow_slice content = ow_slice_of_json(json_object_get(message, "content"));
    if (ow_slice_find(content, 0, ow_leading_tag(frame->header)) != OW_NOT_FOUND ||
        ow_slice_find(content, 0, ow_leading_tag(frame->ends[0])) != OW_NOT_FOUND)
        ow_example_note(example, OW_ALREADY_FORMATTED);
}

// It is the closing tag that a model learns to skip its reasoning by.
static void note_empty_thinking(ow_slice text, const ow_answers *answers, ow_example *example) {
    static const char *const tags[][2] = {
        {"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>thought", "<channel|>"}};
    for (size_t kind = 0; kind < OW_COUNT(tags); kind++) {
        const ow_slice opening = ow_slice_of_string(tags[kind][0]), closing = ow_slice_of_string(tags[kind][1]);
        for (size_t at = 0, span = 0; (at = ow_slice_find(text, at, opening)) != OW_NOT_FOUND;) {
            at += opening.length;
            while (at < text.length && (text.data[at] == ' ' || text.data[at] == '\n'))
                at++;
            if (!ow_slice_starts_with(ow_slice_part(text, at, SIZE_MAX), closing))
                continue;
            while (span < answers->count && answers->spans[span].end <= at)
                span++;
            const bool trained = span < answers->count && answers->spans[span].start <= at;
            ow_example_note(example, trained ? OW_EMPTY_THINKING_TRAINED : OW_EMPTY_THINKING_GIVEN);
        }
    }
}

static void note_losses(const search *self, ow_example *example) {
    for (size_t i = 0; i < json_array_size(self->messages); i++) {
        const ow_message_marks *marks = &self->marks[i];
        note_if_empty(json_array_get(self->messages, i), marks, example);
        note_if_formatted(json_array_get(self->messages, i), self->frame, example);
        if (marks->placed[OW_MARK_REASONING] && marks->at[OW_MARK_REASONING] == OW_NOT_FOUND)
            ow_example_note(example, OW_REASONING_LEFT_OUT);
        if (marks->placed[OW_MARK_END] && marks->at[OW_MARK_END] == OW_NOT_FOUND)
            ow_example_note(example, OW_MESSAGE_LEFT_OUT);
    }
}

static ow_status find_spans(search *self, const ow_chat *chat, ow_answers *answers, ow_example *example,
                            ow_error *error) {
    bool has_generation_blocks = ow_template_marks_generation(chat->template);
    if (!has_generation_blocks && !answers->marks.valid)
        return ow_refuse(error, "the chat template rewrites the messages so that the answers cannot be found; put "
                                "{%% generation %%} blocks around them (--chat-template), or use --train-on all");
    if (!collect_spans(self, has_generation_blocks, answers))
        return ow_out_of_memory(error);
    if (!has_generation_blocks && !self->all_end)
        ow_example_note(example, OW_WITHOUT_END_OF_TURN);
    return OW_OK;
}

ow_status ow_find_answers(const ow_chat *chat, const ow_frame *frame, const ow_conversation *conversation,
                          bool train_on_all, ow_answers *answers, ow_example *example, ow_error *error) {
    OW_TRY(ow_render_and_mark(chat, conversation, &answers->rendering, &answers->marks, error));
    search self = {.frame = frame,
                   .text = ow_slice_of_text(&answers->rendering.text),
                   .messages = conversation->messages,
                   .marks = answers->marks.messages,
                   .all_end = true};
    note_losses(&self, example);
    bool drops_tools;
    OW_TRY(ow_find_dropped_tools(chat, conversation, self.text, &drops_tools, error));
    if (drops_tools)
        ow_example_note(example, OW_TOOLS_LEFT_OUT);
    answers->count = 0;
    if (train_on_all && !add_span(answers, (ow_span){0, SIZE_MAX}))
        return ow_out_of_memory(error);
    if (!train_on_all)
        OW_TRY(find_spans(&self, chat, answers, example, error));
    note_empty_thinking(self.text, answers, example);
    return OW_OK;
}

void ow_answers_free(ow_answers *answers) {
    ow_rendering_free(&answers->rendering);
    ow_marks_free(&answers->marks);
    ow_free(answers->spans);
    *answers = (ow_answers){0};
}
