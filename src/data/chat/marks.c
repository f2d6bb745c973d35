// A mark is a signature and then a number, all in digits, which pass unchanged through trim, upper and tojson.
#include "data/chat/marks.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>
#include <utf8proc.h>

enum { SIGNATURE_DIGITS = 12, NUMBER_DIGITS = 8, MARK_DIGITS = SIGNATURE_DIGITS + NUMBER_DIGITS };
enum { MARK_ASSISTANT = 1, MARK_OTHERS = 2 };

// A template that tests how some content starts or ends notices its marks. Either kind alone is nearly as good as both.
static const unsigned attempts[] = {MARK_ASSISTANT | MARK_OTHERS, MARK_OTHERS, MARK_ASSISTANT};

typedef struct {
    ow_marks *marks;
    char signature[SIGNATURE_DIGITS];
} marker;

// One that the text lacks. Only its first digit is a 9, so that it cannot overlap itself.
static void choose_signature(marker *self, ow_slice real) {
    for (uint64_t bits = ow_mix(0, 0);; bits = ow_hash(bits, real.data, real.length)) {
        self->signature[0] = '9';
        for (uint64_t i = 1, rest = bits; i < SIGNATURE_DIGITS; i++, rest /= 9)
            self->signature[i] = (char)('0' + rest % 9);
        if (ow_slice_find(real, 0, (ow_slice){self->signature, SIGNATURE_DIGITS}) == OW_NOT_FOUND)
            return;
    }
}

static void add_mark(const marker *self, size_t message, ow_mark kind) {
    char mark[MARK_DIGITS];
    memcpy(mark, self->signature, SIGNATURE_DIGITS);
    for (size_t i = MARK_DIGITS, number = message * OW_MARK_KINDS + kind; i > SIGNATURE_DIGITS; number /= 10)
        mark[--i] = (char)('0' + number % 10);
    ow_text_append(&self->marks->content, mark, sizeof mark);
    self->marks->messages[message].placed[kind] = true;
}

// As Python's str.strip has it. An image's place counts too, since a mark beside it would be a part of its own.
static bool is_space(utf8proc_int32_t code) {
    if (code < 0x80)
        return code == ' ' || (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= 0x1f);
    utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || code == 0xfdd0 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// The length of the white space character at `at`, or 0.
static size_t space_at(ow_slice text, size_t at) {
    utf8proc_int32_t code;
    utf8proc_ssize_t width = utf8proc_iterate((const uint8_t *)text.data + at, (ptrdiff_t)(text.length - at), &code);
    return width > 0 && is_space(code) ? (size_t)width : 0;
}

// What a template's trim would leave.
static ow_span stripped(ow_slice text) {
    ow_span kept = {0, text.length};
    for (size_t width; kept.start < kept.end && (width = space_at(text, kept.start)) > 0;)
        kept.start += width;
    while (kept.end > kept.start) {
        size_t last = kept.end - 1;
        while (last > kept.start && (text.data[last] & 0xc0) == 0x80)
            last--;
        if (space_at(text, last) == 0)
            break;
        kept.end = last;
    }
    return kept;
}

// Where the reasoning in "<think> reasoning </think> answer" ends; OW_NOT_FOUND if there is none.
static size_t inline_reasoning_end(ow_slice content) {
    size_t close = ow_slice_find(content, 0, ow_slice_of_string("</think>"));
    if (close == OW_NOT_FOUND)
        return close;
    ow_span kept = stripped(ow_slice_part(content, 0, close));
    ow_slice reasoning = ow_slice_part(content, kept.start, kept.end);
    return reasoning.length == 0 || ow_slice_starts_with(ow_slice_of_string("<think>"), reasoning) ? OW_NOT_FOUND
                                                                                                   : kept.end;
}

// Sets message[key] to `text` with a mark at each of the places, which are in the text's order or OW_NOT_FOUND.
static bool set_marked(const marker *self, json_t *message, size_t index, const char *key, ow_slice text,
                       const size_t places[OW_MARK_KINDS]) {
    static const ow_mark in_order[] = {OW_MARK_START, OW_MARK_REASONING, OW_MARK_END};
    ow_text *marked = &self->marks->content;
    ow_text_truncate(marked, 0);
    size_t done = 0;
    for (size_t i = 0; i < OW_MARK_KINDS; i++) {
        size_t place = places[in_order[i]];
        if (place == OW_NOT_FOUND)
            continue;
        ow_text_append(marked, text.data + done, place - done);
        add_mark(self, index, in_order[i]);
        done = place;
    }
    ow_text_append(marked, text.data + done, text.length - done);
    return !marked->failed &&
           json_object_set_new_nocheck(message, key, json_stringn_nocheck(marked->data, marked->length)) == 0;
}

static bool mark_message(const marker *self, json_t *message, size_t index, bool is_assistant) {
    bool has_reasoning = false;
    for (size_t i = 0; is_assistant && i < OW_REASONING_KEYS; i++) {
        ow_slice reasoning = ow_slice_of_json(json_object_get(message, ow_reasoning_keys[i]));
        ow_span kept = stripped(reasoning);
        if (kept.start == kept.end)
            continue;
        has_reasoning = true;
        if (!set_marked(self, message, index, ow_reasoning_keys[i], reasoning,
                        (size_t[]){OW_NOT_FOUND, OW_NOT_FOUND, kept.end}))
            return false;
    }
    ow_slice content = ow_slice_of_json(json_object_get(message, "content"));
    ow_span kept = stripped(content);
    size_t reasoning_end = is_assistant && !has_reasoning ? inline_reasoning_end(content) : OW_NOT_FOUND;
    return kept.start == kept.end ||
           set_marked(self, message, index, "content", content, (size_t[]){kept.start, kept.end, reasoning_end});
}

static void clear(ow_marks *marks, size_t count) {
    for (size_t i = 0; i < count; i++)
        marks->messages[i] = (ow_message_marks){.at = {OW_NOT_FOUND, OW_NOT_FOUND, OW_NOT_FOUND}};
}

// NULL if memory ran out.
static json_t *marked_copy(const marker *self, const json_t *messages, unsigned which) {
    json_t *copies = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *copy = json_copy(json_array_get(messages, i));
        bool is_assistant = ow_message_is_from(copy, "assistant");
        bool wanted = which & (is_assistant ? MARK_ASSISTANT : MARK_OTHERS);
        if (json_array_append_new(copies, copy) != 0 || (wanted && !mark_message(self, copy, i, is_assistant))) {
            json_decref(copies);
            return NULL;
        }
    }
    return copies;
}

// OW_NOT_FOUND if the mark was damaged.
static size_t read_number(ow_slice digits) {
    size_t number = 0;
    for (size_t i = 0; i < NUMBER_DIGITS; i++) {
        if (i == digits.length || digits.data[i] < '0' || digits.data[i] > '9')
            return OW_NOT_FOUND;
        number = number * 10 + (size_t)(digits.data[i] - '0');
    }
    return number;
}

// Notes where the marks are. False if the marked text differs from the real one in more than them.
static bool read_marks(const marker *self, size_t message_count, ow_slice real) {
    ow_slice marked = ow_slice_of_text(&self->marks->marked.text);
    for (size_t read = 0, matched = 0;;) {
        size_t mark = ow_slice_find(marked, read, (ow_slice){self->signature, SIGNATURE_DIGITS});
        ow_slice piece = ow_slice_part(marked, read, mark);
        if (!ow_slice_starts_with(ow_slice_part(real, matched, SIZE_MAX), piece))
            return false;
        matched += piece.length;
        if (mark == OW_NOT_FOUND)
            return matched == real.length;
        size_t number = read_number(ow_slice_part(marked, mark + SIGNATURE_DIGITS, SIZE_MAX));
        if (number / OW_MARK_KINDS >= message_count)
            return false;
        self->marks->messages[number / OW_MARK_KINDS].at[number % OW_MARK_KINDS] = matched; // the last, if it repeats
        read = mark + MARK_DIGITS;
    }
}

static ow_status attempt(const ow_chat *chat, const ow_conversation *conversation, unsigned which, ow_slice real,
                         ow_marks *marks, ow_error *error) {
    marker self = {.marks = marks};
    choose_signature(&self, real);
    ow_conversation marked = *conversation;
    marked.messages = marked_copy(&self, conversation->messages, which);
    if (!marked.messages)
        return ow_out_of_memory(error);
    ow_status status = ow_chat_render(chat, &marked, false, &marks->marked, error);
    json_decref(marked.messages);
    marks->valid = status == OW_OK && read_marks(&self, json_array_size(conversation->messages), real);
    return status == OW_REFUSED && !marks->marked.lacked_room ? OW_OK : status;
}

ow_status ow_render_and_mark(const ow_chat *chat, const ow_conversation *conversation, ow_rendering *real,
                             ow_marks *marks, ow_error *error) {
    size_t count = json_array_size(conversation->messages);
    if (!OW_GROW(marks->messages, marks->capacity, count))
        return ow_out_of_memory(error);
    for (size_t i = 0; i < OW_COUNT(attempts); i++) {
        clear(marks, count);
        if (i == 0 || chat->options.now == 0) // it may show the clock
            OW_TRY(ow_chat_render(chat, conversation, false, real, error));
        OW_TRY(attempt(chat, conversation, attempts[i], ow_slice_of_text(&real->text), marks, error));
        if (marks->valid)
            return OW_OK;
    }
    clear(marks, count);
    return OW_OK;
}

void ow_marks_free(ow_marks *marks) {
    ow_free(marks->messages);
    ow_rendering_free(&marks->marked);
    ow_text_free(&marks->content);
    *marks = (ow_marks){0};
}

// ---- Tools ----

// Replaces object[key], a list of tools or of calls, by a copy with a mark after each name. False if memory ran out.
static bool mark_names(const marker *self, json_t *object, const char *key, size_t *count) {
    if (!json_is_array(json_object_get(object, key)))
        return true;
    json_t *list = json_deep_copy(json_object_get(object, key));
    bool done = json_object_set_new(object, key, list) == 0;
    for (size_t i = 0; done && i < json_array_size(list); i++) {
        json_t *tool = json_array_get(list, i), *function = json_object_get(tool, "function");
        if (ow_tool_name(tool))
            done = json_object_set_new(function ? function : tool, "name",
                                       json_sprintf("%s%.*s%0*zu", ow_tool_name(tool), SIGNATURE_DIGITS,
                                                    self->signature, NUMBER_DIGITS, (*count)++)) == 0;
    }
    return done;
}

// {"messages", "tools"}, with `count` marks in their names, the tools' before `first_call`. NULL if memory ran out.
static json_t *with_marked_names(const marker *self, const ow_conversation *conversation, size_t *first_call,
                                 size_t *count) {
    json_t *copy = json_pack("{s:[], s:O*}", "messages", "tools", conversation->tools);
    bool done = copy && mark_names(self, copy, "tools", count);
    *first_call = *count;
    for (size_t i = 0; done && i < json_array_size(conversation->messages); i++) {
        json_t *message = json_copy(json_array_get(conversation->messages, i));
        done = json_array_append_new(json_object_get(copy, "messages"), message) == 0 &&
               mark_names(self, message, "tool_calls", count);
    }
    if (!done)
        json_decref(copy);
    return done ? copy : NULL;
}

static ow_status find_missing_mark(const marker *self, ow_slice text, size_t first_call, size_t count,
                                   bool *tools_dropped, ow_error *error) {
    bool *seen = ow_alloc(count, sizeof *seen);
    if (!seen)
        return ow_out_of_memory(error);
    for (size_t at = 0;
         (at = ow_slice_find(text, at, (ow_slice){self->signature, SIGNATURE_DIGITS})) != OW_NOT_FOUND;) {
        at += SIGNATURE_DIGITS;
        size_t number = read_number(ow_slice_part(text, at, SIZE_MAX));
        if (number < count)
            seen[number] = true;
    }
    bool calls_dropped = false;
    for (size_t i = 0; i < count; i++)
        *(i < first_call ? tools_dropped : &calls_dropped) |= !seen[i];
    ow_free(seen);
    return calls_dropped
               ? ow_refuse(error, "the chat template drops the tool calls, which would leave the assistant's turns "
                                  "empty; give one that writes them with --chat-template FILE")
               : OW_OK;
}

ow_status ow_find_dropped_tools(const ow_chat *chat, const ow_conversation *conversation, ow_slice real, bool *dropped,
                                ow_error *error) {
    *dropped = false;
    bool has_tools = conversation->tools != NULL;
    for (size_t i = 0; i < json_array_size(conversation->messages); i++)
        has_tools |= json_object_get(json_array_get(conversation->messages, i), "tool_calls") != NULL;
    if (!has_tools)
        return OW_OK;
    marker self = {0};
    choose_signature(&self, real);
    size_t first_call, count = 0;
    json_auto_t *copy = with_marked_names(&self, conversation, &first_call, &count);
    if (!copy)
        return ow_out_of_memory(error);
    const ow_conversation marked = {json_object_get(copy, "messages"), json_object_get(copy, "tools"),
                                    conversation->variables, .documents = conversation->documents};
    OW_SCOPED(ow_rendering_free) ow_rendering rendering = {0};
    const ow_status status = ow_chat_render(chat, &marked, false, &rendering, error);
    if (status == OW_REFUSED && !rendering.lacked_room) // a template that objects to the marked names reads them
        return OW_OK;
    OW_TRY(status);
    return find_missing_mark(&self, ow_slice_of_text(&rendering.text), first_call, count, dropped, error);
}
