#include "data/chat/turn_format.h"

#include "base/numbers.h"
#include "data/chat/template_source.h"

#include <string.h>

#define QUESTION_1 "73105941"
#define ANSWER_1 "73105942"
#define QUESTION_2 "73105943"
#define ANSWER_2 "73105944"
#define SYSTEM "73105945"
#define INSTRUCTED "{\"role\": \"system\", \"content\": \"" SYSTEM "\"}"
#define USER(content) "{\"role\": \"user\", \"content\": \"" content "\"}"
#define ASSISTANT(content) "{\"role\": \"assistant\", \"content\": \"" content "\"}"
#define CALL                                                                                                        \
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"call00001\", \"type\": \"function\"," \
    " \"function\": {\"name\": \"" ANSWER_1 "\", \"arguments\": {\"key\": \"value\"}}}]}"

// Longer text is no part of a turn format, and searching records for it would be slow.
enum { MAX_PART_BYTES = 512, MAX_TAG_BYTES = 48 };

ow_slice ow_leading_tag(ow_slice text) {
    text = ow_slice_part(ow_slice_trim(text), 0, MAX_TAG_BYTES);
    const char *close = NULL;
    if (text.length > 0 && (text.data[0] == '<' || text.data[0] == '['))
        close = memchr(text.data, text.data[0] == '<' ? '>' : ']', text.length);
    return ow_slice_part(text, 0, close ? (size_t)(close - text.data) + 1 : 0);
}

size_t ow_find_empty_thought(ow_slice text, size_t start) {
    static const char *const tags[][2] = {
        {"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>thought", "<channel|>"}};
    for (; start < text.length; start++) {
        for (size_t kind = 0; (text.data[start] == '<' || text.data[start] == '[') && kind < OW_COUNT(tags); kind++) {
            if (!ow_slice_starts_with(ow_slice_part(text, start, SIZE_MAX), ow_slice_of_string(tags[kind][0])))
                continue;
            size_t at = start + strlen(tags[kind][0]);
            while (at < text.length && (text.data[at] == ' ' || text.data[at] == '\n'))
                at++;
            if (ow_slice_starts_with(ow_slice_part(text, at, SIZE_MAX), ow_slice_of_string(tags[kind][1])))
                return at;
        }
    }
    return OW_NOT_FOUND;
}

// Where the last tag starts, or 0.
static size_t last_tag_start(ow_slice text) {
    size_t at = text.length;
    while (at > 0 && text.data[at - 1] != '<' && text.data[at - 1] != '[')
        at--;
    return at > 0 ? at - 1 : 0;
}

// How many bytes the two start with alike, not counting a tag that they differ in.
static size_t common_start(ow_slice first, ow_slice second) {
    size_t same = 0, open_tag = OW_NOT_FOUND;
    for (; same < first.length && same < second.length && first.data[same] == second.data[same]; same++) {
        if (first.data[same] == '<' || first.data[same] == '[')
            open_tag = same;
        else if (first.data[same] == '>' || first.data[same] == ']')
            open_tag = OW_NOT_FOUND;
    }
    return OW_MIN(same, open_tag);
}

// What follows `after` in the text, up to `before` if that is not NULL. Empty if either is missing.
static ow_slice between(ow_slice text, const char *after, const char *before) {
    size_t start = ow_slice_find(text, 0, ow_slice_of_string(after));
    size_t end = before ? ow_slice_find(text, start, ow_slice_of_string(before)) : text.length;
    if (start == OW_NOT_FOUND || end == OW_NOT_FOUND || end - start > MAX_PART_BYTES)
        return ow_slice_of_string("");
    return ow_slice_part(text, start + strlen(after), end);
}

// The three are what follows a question: when the conversation ends there, when an answer is prompted, and when one
// is given.
static void learn_header(ow_turn_format *format, ow_slice ended, ow_slice prompted, ow_slice answered) {
    if (ow_slice_starts_with(ended, prompted)) // the template has no generation prompt
        prompted = answered;
    ow_slice lead = ow_slice_part(prompted, 0, common_start(prompted, answered));
    format->header = ow_slice_trim(ow_slice_part(lead, common_start(lead, ended), SIZE_MAX));
    if (format->header.length == 0) // it comes with the question, as "[/INST]" does
        format->header = ow_slice_trim(ow_slice_part(lead, last_tag_start(lead), SIZE_MAX));
    format->after_header =
        ow_slice_part(prompted, (size_t)(format->header.data - prompted.data) + format->header.length, SIZE_MAX);
}

// The two are what follows an answer: at the conversation's end, and before the next question.
static void learn_ends(ow_turn_format *format, ow_slice last, ow_slice earlier) {
    last = ow_slice_trim(last);
    if (ow_slice_starts_with(ow_slice_trim(earlier), last)) {
        format->ends[0] = last;
        return;
    }
    format->ends[0] = ow_leading_tag(last);
    if (common_start(ow_slice_trim(earlier), last) > 0 ||
        ow_leading_tag(earlier).length < ow_slice_trim(earlier).length)
        format->ends[1] = ow_leading_tag(earlier); // a tag that stands alone there is the user's header
}

// GLM has no end of turn. It stops by writing the header of whoever speaks next, which a finished conversation lacks.
// To a model that has no token for that header, it is ordinary text and stops nothing.
static ow_status learn_handing_over(const ow_chat *chat, ow_turn_format *format, ow_slice turns, ow_error *error) {
    if (chat->tokenizer && ow_slice_starts_with(ow_slice_trim(turns), ow_slice_of_string("[gMASK]")) &&
        format->ends[0].length == 0 &&
        ow_slice_spells(ow_leading_tag(between(turns, ANSWER_1, QUESTION_2)), "<|user|>"))
        OW_TRY(ow_has_special_token(chat->tokenizer, "<|user|>", &format->hands_over, error));
    if (!format->hands_over)
        return OW_OK;
    format->ends[0] = ow_slice_of_string("<|user|>");
    format->ends[1] = ow_slice_of_string("<|observation|>");
    return OW_OK;
}

static ow_status probe(const ow_chat *chat, const char *messages, bool prompt_answer, ow_turn_format *format,
                       ow_slice *text, ow_error *error) {
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    OW_TRY(ow_chat_probe_with(chat, messages, format->variables, prompt_answer, &rendering, error));
    const size_t length = rendering.text.length;
    *text = (ow_slice){ow_arena_strndup(&format->storage, rendering.text.data, length), length};
    return text->data ? OW_OK : ow_out_of_memory(error);
}

// As Mistral's templates do.
static ow_status learn_system(const ow_chat *chat, ow_turn_format *format, ow_error *error) {
    const ow_slice system = ow_slice_of_string(SYSTEM);
    ow_slice prompted, turns;
    OW_TRY(probe(chat, "[" INSTRUCTED "," USER(QUESTION_1) "]", true, format, &prompted, error));
    OW_TRY(probe(chat,
                 "[" INSTRUCTED
                 "," USER(QUESTION_1) "," ASSISTANT(ANSWER_1) "," USER(QUESTION_2) "," ASSISTANT(ANSWER_2) "]",
                 false, format, &turns, error));
    format->moves_system = ow_slice_find(prompted, 0, system) != OW_NOT_FOUND &&
                           ow_slice_find(turns, 0, system) > ow_slice_find(turns, 0, ow_slice_of_string(ANSWER_1));
    return OW_OK;
}

ow_status ow_turn_format_learn(const ow_chat *chat, json_t *variables, ow_turn_format *format, ow_error *error) {
    const ow_slice none = ow_slice_of_string("");
    const ow_slice eos = ow_slice_of_string(ow_tokenizer_special_text(chat->tokenizer, "eos_token"));
    *format = (ow_turn_format){none, none, {none, none, eos}, none, .variables = json_incref(variables)};
    ow_slice turns, ended, prompted, call;
    OW_TRY(probe(chat, "[" USER(QUESTION_1) "," ASSISTANT(ANSWER_1) "," USER(QUESTION_2) "," ASSISTANT(ANSWER_2) "]",
                 false, format, &turns, error));
    if (turns.length == 0) // it may allow only one exchange
        OW_TRY(probe(chat, "[" USER(QUESTION_2) "," ASSISTANT(ANSWER_2) "]", false, format, &turns, error));
    if (turns.length == 0)
        return OW_OK;
    OW_TRY(probe(chat, "[" USER(QUESTION_1) "]", false, format, &ended, error));
    OW_TRY(probe(chat, "[" USER(QUESTION_1) "]", true, format, &prompted, error));
    OW_TRY(probe(chat, "[" USER(QUESTION_1) "," CALL "]", false, format, &call, error));

    ow_slice answered = between(turns, QUESTION_1, ANSWER_1);
    learn_header(format, between(ended, QUESTION_1, NULL), between(prompted, QUESTION_1, NULL),
                 answered.length ? answered : between(turns, QUESTION_2, ANSWER_2));
    learn_ends(format, between(turns, ANSWER_2, NULL), between(turns, ANSWER_1, QUESTION_2));
    OW_TRY(learn_handing_over(chat, format, turns, error));
    call = between(call, ANSWER_1, NULL);
    if (!format->hands_over && ow_turn_format_find_end(format, call, 0, false) == OW_NOT_FOUND)
        format->call_end = ow_leading_tag(ow_slice_part(call, last_tag_start(call), SIZE_MAX));
    format->closes_thought = ow_find_empty_thought(between(prompted, QUESTION_1, NULL), 0) != OW_NOT_FOUND;
    format->adds_thought =
        format->closes_thought && ow_find_empty_thought(between(turns, QUESTION_2, ANSWER_2), 0) == OW_NOT_FOUND;
    return learn_system(chat, format, error);
}

void ow_turn_format_free(ow_turn_format *format) {
    ow_arena_free(&format->storage);
    json_decref(format->variables);
    format->variables = NULL;
}

size_t ow_turn_format_find_header(const ow_turn_format *format, ow_slice text, size_t start) {
    size_t at = ow_slice_find(text, start, format->header);
    if (at == OW_NOT_FOUND)
        return at;
    at += format->header.length;
    return at + common_start(ow_slice_part(text, at, SIZE_MAX), format->after_header);
}

size_t ow_turn_format_find_end(const ow_turn_format *format, ow_slice text, size_t start, bool calls_tools) {
    size_t first = OW_NOT_FOUND, end = OW_NOT_FOUND;
    for (size_t at = start; calls_tools && (at = ow_slice_find(text, at, format->call_end)) != OW_NOT_FOUND;)
        end = at += format->call_end.length; // of the last call
    if (end != OW_NOT_FOUND)
        return end;
    for (int i = 0; i < OW_TURN_ENDS; i++) {
        size_t at = ow_slice_find(text, start, format->ends[i]);
        if (at < first) {
            first = at;
            end = at + format->ends[i].length;
        }
    }
    return end;
}
