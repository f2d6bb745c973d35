// An answer runs from the end of its header to the end of its end-of-turn token. Both are looked for only between the
// marks of the messages around it, and outside its own content, so nothing that a message says can be taken for them.
#include "data/chat/answers.h"

#include "base/numbers.h"
#include "data/form/values.h"

typedef struct {
    const ow_turn_format *turn_format;
    ow_slice text;
    const json_t *messages;
    const ow_message_marks *marks;
    size_t done;         // the text before this belongs to earlier messages
    size_t next_message; // none between the current one and this has a mark
    bool all_end;        // every trained answer so far has an end of turn
    ow_answer_choice choice;
    size_t prompted, prompted_start; // the answer that gets its own prompt, or OW_NOT_FOUND; and where it starts
} search;

static bool is_trained(const search *self, size_t index) {
    return index >= self->choice.first_trained && ow_message_is_trained(json_array_get(self->messages, index));
}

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
    size_t start = ow_turn_format_find_header(self->turn_format, ow_slice_part(text, 0, first), self->done);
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
    size_t end = ow_turn_format_find_end(self->turn_format, text, content_end, calls_tools);
    self->all_end &= end != OW_NOT_FOUND || !is_trained(self, index);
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

// Cuts `gap` out of the last span, which is open. The spaces before it go too, since they share its first token.
static bool leave_out(ow_slice text, ow_span gap, ow_answers *answers) {
    ow_span *last = &answers->spans[answers->count - 1];
    while (gap.start > 0 && text.data[gap.start - 1] == ' ')
        gap.start--;
    last->end = OW_MAX(gap.start, last->start);
    return add_span(answers, (ow_span){OW_MAX(gap.end, last->end), SIZE_MAX});
}

// False if memory ran out.
static bool collect_spans(search *self, bool has_generation_blocks, ow_answers *answers) {
    const bool all = self->choice.train_on_all;
    size_t taken = 0;
    bool fits = !all || add_span(answers, (ow_span){0, SIZE_MAX});
    for (size_t i = 0; fits && i < json_array_size(self->messages); i++) {
        const bool is_answer = ow_message_is_from(json_array_get(self->messages, i), "assistant"),
                   trained = is_trained(self, i);
        const ow_span span =
            is_answer ? find_answer(self, i) : (ow_span){self->marks[i].at[OW_MARK_START], last_mark(&self->marks[i])};
        // Not the furthest so far: some templates move the system prompt into the last question.
        if (!is_answer && span.end != OW_NOT_FOUND)
            self->done = span.end;
        if (span.start >= span.end || span.end == OW_NOT_FOUND)
            continue;
        if (is_answer && trained && (all || self->prompted == OW_NOT_FOUND)) {
            self->prompted = i;
            self->prompted_start = span.start;
        }
        if (all)
            fits = trained || leave_out(self->text, span, answers);
        else if (is_answer && trained)
            fits = has_generation_blocks || add_span(answers, span);
        else if (is_answer)
            fits = take_generated(answers, &taken, span.start, span.end);
    }
    return fits && (all || take_generated(answers, &taken, SIZE_MAX, SIZE_MAX));
}

static ow_status find_spans(search *self, const ow_chat *chat, ow_answers *answers, ow_example *example,
                            ow_error *error) {
    const bool all = self->choice.train_on_all, has_generation_blocks = ow_template_marks_generation(chat->template);
    bool needs_marks = !all && !has_generation_blocks;
    for (size_t i = 0; all && i < json_array_size(self->messages); i++)
        needs_marks |= !is_trained(self, i);
    if (needs_marks && !answers->marks.valid)
        return ow_refuse(error,
                         "the chat template rewrites the messages so that the answers cannot be found; put "
                         "{%% generation %%} blocks around them (--chat-template)%s",
                         all ? "" : ", or use --train-on all");
    answers->count = 0;
    if (!collect_spans(self, has_generation_blocks, answers))
        return ow_out_of_memory(error);
    if (!all && !has_generation_blocks && !self->all_end)
        ow_example_note(example, OW_WITHOUT_END_OF_TURN);
    return OW_OK;
}

// ---- An answer after its own prompt ----

bool ow_prompts_otherwise(const ow_turn_format *turn_format, const ow_conversation *conversation) {
    return turn_format->adds_thought ||
           (turn_format->moves_system && (ow_conversation_has_system(conversation) || conversation->tools));
}

// Where the text goes on from the prompt: at the answer, or at spaces before it that the prompt leaves to the model.
// A finished turn of DeepSeek-V3.2 starts with the end of a thought, which its prompt has already.
static size_t find_seam(ow_slice text, size_t start, ow_slice prompt) {
    enum { COMPARED = 4 };
    const ow_slice closing = ow_slice_of_string("</think>");
    if (ow_slice_starts_with(ow_slice_part(text, start, SIZE_MAX), closing) &&
        ow_slice_starts_with(ow_slice_part(prompt, prompt.length - OW_MIN(prompt.length, closing.length), SIZE_MAX),
                             closing))
        return start + closing.length;
    const ow_slice ending = ow_slice_part(prompt, prompt.length - OW_MIN(prompt.length, COMPARED), SIZE_MAX);
    for (size_t seam = start; seam >= ending.length; seam--) {
        if (ow_slice_starts_with(ow_slice_part(text, seam - ending.length, seam), ending))
            return seam;
        if (seam == 0 || text.data[seam - 1] != ' ')
            break;
    }
    return start;
}

// Replaces all before the prompted answer by what the model would be given to write it.
static ow_status put_after_prompt(const search *self, const ow_chat *chat, const ow_conversation *conversation,
                                  ow_answers *answers, ow_error *error) {
    ow_conversation before = *conversation;
    json_auto_t *messages = before.messages = ow_json_part(conversation->messages, 0, self->prompted);
    OW_TRY(messages ? ow_chat_render(chat, &before, true, &answers->prompt, error) : ow_out_of_memory(error));
    const ow_slice prompt = ow_slice_of_text(&answers->prompt.text);
    if (ow_slice_starts_with(self->text, prompt))
        return OW_OK;
    if (self->choice.train_on_all && answers->count > 1)
        return ow_refuse(error, "with this chat template, --train-on all cannot leave out the messages that are marked "
                                "as not to be trained; leave out that option");
    const size_t seam = find_seam(self->text, self->prompted_start, prompt);
    for (size_t i = 0; i < answers->count && !self->choice.train_on_all; i++)
        answers->spans[i] = (ow_span){OW_MAX(answers->spans[i].start, seam) - seam + prompt.length,
                                      OW_MAX(answers->spans[i].end, seam) - seam + prompt.length};
    ow_text joined = answers->prompt.text;
    ow_text_append(&joined, self->text.data + seam, self->text.length - seam);
    answers->prompt.text = answers->rendering.text;
    answers->rendering.text = joined;
    return joined.failed ? ow_out_of_memory(error) : OW_OK;
}

// ---- What the template does to the messages ----

ow_status ow_check_unformatted(const ow_turn_format *turn_format, const ow_conversation *conversation,
                               ow_example *example, ow_error *error) {
    const ow_slice tag = ow_leading_tag(turn_format->header);
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        const json_t *message = json_array_get(conversation->messages, i);
        const ow_slice content = ow_slice_trim(ow_slice_of_json(json_object_get(message, "content")));
        const size_t header = ow_slice_find(
            content,
            content.length - OW_MIN(content.length, turn_format->header.length + turn_format->after_header.length),
            turn_format->header);
        if (tag.length > 0 && header != OW_NOT_FOUND && ow_message_is_from(message, "user") &&
            ow_slice_starts_with(turn_format->after_header,
                                 ow_slice_part(content, header + turn_format->header.length, SIZE_MAX)))
            return ow_refuse(error, "the prompt is in the chat template's format already, and would be wrapped in it "
                                    "again; give --raw for plain prompts, or remove the markers");
        if (ow_slice_find(content, 0, tag) != OW_NOT_FOUND ||
            ow_slice_find(content, 0, ow_leading_tag(turn_format->ends[0])) != OW_NOT_FOUND)
            ow_example_note(example, OW_ALREADY_FORMATTED);
    }
    return OW_OK;
}

// It is the closing tag that a model learns to skip its reasoning by.
static void note_empty_thinking(const ow_answers *answers, ow_example *example) {
    const ow_slice text = ow_slice_of_text(&answers->rendering.text);
    for (size_t at = 0, span = 0; (at = ow_find_empty_thought(text, at)) != OW_NOT_FOUND;) {
        while (span < answers->count && answers->spans[span].end <= at)
            span++;
        const bool trained = span < answers->count && answers->spans[span].start <= at;
        ow_example_note(example, trained ? OW_EMPTY_THINKING_TRAINED : OW_EMPTY_THINKING_GIVEN);
    }
}

// Of a trained answer that has some. Templates leave it out of earlier turns, as they do when the model is used.
static bool can_train_reasoning(const ow_turn_format *turn_format, const ow_message_marks *marks, bool is_last) {
    return !turn_format->closes_thought && (marks->at[OW_MARK_REASONING] != OW_NOT_FOUND || !is_last);
}

// Whether a message's reasoning can be trained once the template's variable of that name is true.
static ow_status try_variable(const ow_chat *chat, ow_conversation changed, size_t index, const char *name, bool *helps,
                              ow_error *error) {
    json_auto_t *variables = changed.variables = changed.variables ? json_copy(changed.variables) : json_object();
    OW_SCOPED(ow_turn_format_free) ow_turn_format format = {0};
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    OW_SCOPED(ow_marks_free) ow_marks marks = {0};
    if (json_object_set_new(variables, name, json_true()) != 0)
        return ow_out_of_memory(error);
    OW_TRY(ow_turn_format_learn(chat, variables, &format, error));
    const ow_status status = ow_render_and_mark(chat, &changed, &rendering, &marks, error);
    *helps = status == OW_OK &&
             can_train_reasoning(&format, &marks.messages[index], index + 1 == json_array_size(changed.messages));
    return status == OW_REFUSED ? OW_OK : status;
}

static ow_status refuse_reasoning(const search *self, const ow_chat *chat, const ow_conversation *conversation,
                                  size_t index, ow_error *error) {
    static const char *const switches[] = {"enable_thinking", "thinking"}; // Qwen's and DeepSeek's
    const char *problem = self->turn_format->closes_thought
                              ? "an answer has reasoning, but the chat template prompts the model to skip that"
                              : "the chat template drops the answer's reasoning";
    const char *without = "or to train without it, --columns reasoning=";
    for (size_t i = 0; i < OW_COUNT(switches); i++) {
        bool helps = false;
        OW_TRY(try_variable(chat, *conversation, index, switches[i], &helps, error));
        if (helps)
            return ow_refuse(error, "%s; give --template-arg %s=true, %s", problem, switches[i], without);
    }
    return ow_refuse(error, "%s; give one that writes it with --chat-template FILE, %s", problem, without);
}

// A system message or a tool's result that the template has no place for is missing when the model is used, too.
static ow_status check_losses(const search *self, const ow_chat *chat, const ow_conversation *conversation,
                              ow_answers *answers, ow_example *example, ow_error *error) {
    answers->lost_reasoning = false;
    for (size_t i = 0; i < json_array_size(self->messages); i++) {
        const json_t *message = json_array_get(self->messages, i);
        const ow_message_marks *marks = &self->marks[i];
        const bool is_target = ow_message_is_from(message, "assistant") && is_trained(self, i);
        if (is_target && marks->placed[OW_MARK_REASONING] && !conversation->drops_reasoning) {
            if (!can_train_reasoning(self->turn_format, marks, i + 1 == json_array_size(self->messages)))
                return refuse_reasoning(self, chat, conversation, i, error);
            answers->lost_reasoning |= marks->at[OW_MARK_REASONING] == OW_NOT_FOUND;
        }
        if (!marks->placed[OW_MARK_END] || marks->at[OW_MARK_END] != OW_NOT_FOUND ||
            (self->turn_format->moves_system && ow_message_is_from(message, "system")))
            continue;
        if (ow_message_is_from(message, "user") || !ow_known_role(message) ||
            (is_target && !json_object_get(message, "tool_calls")))
            return ow_refuse(error, "the chat template drops message %zu, from \"%.30s\"; %s", i + 1,
                             json_string_value(json_object_get(message, "role")),
                             ow_known_role(message) ? "give one that writes it with --chat-template FILE"
                                                    : "the usual roles are system, user, assistant and tool");
        ow_example_note(example, OW_MESSAGE_LEFT_OUT);
    }
    return OW_OK;
}

static ow_status hand_over(const ow_turn_format *turn_format, const json_t *messages, ow_text *text, ow_error *error) {
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (!turn_format->hands_over || !ow_message_is_from(last, "assistant"))
        return OW_OK;
    const ow_slice header = turn_format->ends[json_object_get(last, "tool_calls") != NULL];
    ow_text_append(text, header.data, header.length);
    return text->failed ? ow_out_of_memory(error) : OW_OK;
}

ow_status ow_find_answers(const ow_chat *chat, const ow_turn_format *turn_format, const ow_conversation *conversation,
                          ow_answer_choice choice, ow_answers *answers, ow_example *example, ow_error *error) {
    OW_TRY(ow_render_and_mark(chat, conversation, &answers->rendering, &answers->marks, error));
    OW_TRY(hand_over(turn_format, conversation->messages, &answers->rendering.text, error));
    search self = {.turn_format = turn_format,
                   .text = ow_slice_of_text(&answers->rendering.text),
                   .messages = conversation->messages,
                   .marks = answers->marks.messages,
                   .all_end = true,
                   .choice = choice,
                   .prompted = OW_NOT_FOUND};
    bool drops_tools;
    OW_TRY(ow_find_dropped_tools(chat, conversation, self.text, &drops_tools, error));
    if (drops_tools)
        ow_example_note(example, OW_TOOLS_LEFT_OUT);
    OW_TRY(check_losses(&self, chat, conversation, answers, example, error));
    OW_TRY(find_spans(&self, chat, answers, example, error));
    if (self.prompted != OW_NOT_FOUND && self.prompted > 0 && ow_prompts_otherwise(turn_format, conversation))
        OW_TRY(put_after_prompt(&self, chat, conversation, answers, error));
    note_empty_thinking(answers, example);
    return OW_OK;
}

void ow_answers_free(ow_answers *answers) {
    ow_rendering_free(&answers->rendering);
    ow_rendering_free(&answers->prompt);
    ow_marks_free(&answers->marks);
    ow_free(answers->spans);
    *answers = (ow_answers){0};
}
