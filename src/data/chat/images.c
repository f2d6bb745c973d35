#include "data/chat/images.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "data/form/values.h"

#include <string.h>

#define TEXT_MARK "<image>" // as LLaVA, LLaMA-Factory and ms-swift write it

// ---- Places ----

static ow_slice content_of(const json_t *message) {
    return ow_slice_of_json(json_object_get(message, "content"));
}

static size_t count_in(ow_slice text, const char *wanted) {
    size_t count = 0;
    for (size_t at = 0; (at = ow_slice_find(text, at, ow_slice_of_string(wanted))) != OW_NOT_FOUND;
         at += strlen(wanted))
        count++;
    return count;
}

bool ow_conversation_has_images(const ow_conversation *conversation) {
    for (size_t i = 0; i < json_array_size(conversation->messages); i++)
        if (json_object_get(json_array_get(conversation->messages, i), "images"))
            return true;
    return false;
}

bool ow_has_lone_mark(const ow_conversation *conversation) {
    for (size_t i = 0; i < json_array_size(conversation->messages); i++) {
        const json_t *message = json_array_get(conversation->messages, i);
        if (!ow_message_is_from(message, "assistant") && count_in(content_of(message), TEXT_MARK) > 0)
            return true;
    }
    return false;
}

// Sources that have no place in their message go before its text, as Ollama has them. A mark takes one of those if
// there is any, and else is left for the column.
static ow_status mark_places(json_t *message, ow_error *error) {
    const ow_slice content = content_of(message);
    json_t *sources = json_object_get(message, "images");
    const size_t parts = count_in(content, OW_IMAGE_PLACE), marks = count_in(content, TEXT_MARK);
    if (!sources && (marks == 0 || ow_message_is_from(message, "assistant")))
        return OW_OK;
    if (ow_message_is_from(message, "assistant"))
        return ow_refuse(error, "the assistant's message has an image, but the model writes only text");
    if (parts > json_array_size(sources) || (parts > 0 && marks > 0))
        return ow_refuse(error, "a message has both parts for its images and marks in its text; keep one of the two");
    if (!sources && json_object_set_new(message, "images", sources = json_array()) != 0)
        return ow_out_of_memory(error);
    OW_SCOPED(ow_text_free) ow_text text = {0};
    for (size_t i = parts + marks; i < json_array_size(sources); i++)
        ow_text_add(&text, OW_IMAGE_PLACE);
    for (size_t at = 0, mark; at <= content.length; at = OW_MIN(mark, content.length) + strlen(TEXT_MARK)) {
        mark = ow_slice_find(content, at, ow_slice_of_string(TEXT_MARK));
        ow_text_append(&text, content.data + at, OW_MIN(mark, content.length) - at);
        ow_text_add(&text, mark == OW_NOT_FOUND ? "" : OW_IMAGE_PLACE);
    }
    while (json_array_size(sources) < marks && !text.failed)
        text.failed = json_array_append_new(sources, json_null()) != 0;
    return !text.failed && json_object_set_new(message, "content", json_stringn_nocheck(text.data, text.length)) == 0
               ? OW_OK
               : ow_out_of_memory(error);
}

// Fills the places that have no source from `given`, as far as that goes, and counts them.
static size_t fill_places(const json_t *messages, const json_t *given) {
    size_t open = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *sources = json_object_get(json_array_get(messages, i), "images");
        for (size_t j = 0; j < json_array_size(sources); j++)
            if (!ow_names_an_image(json_array_get(sources, j)) && open++ < json_array_size(given))
                json_array_set(sources, j, json_array_get(given, open - 1));
    }
    return open;
}

// A table's cell holds a list as JSON. NULL if memory ran out.
static json_t *as_list(const json_t *column) {
    const ow_slice text = ow_slice_trim(ow_slice_of_json(column));
    json_t *parsed = text.length > 0 && text.data[0] == '[' ? json_loadb(text.data, text.length, 0, NULL) : NULL;
    if (parsed || ow_is_empty(column))
        return parsed ? parsed : json_array();
    return json_is_array(column) ? json_copy((json_t *)column) : json_pack("[O]", column);
}

static ow_status put_first(const json_t *messages, json_t *sources, ow_error *error) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (ow_message_is_from(message, "user"))
            return json_object_set(message, "images", sources) == 0 ? mark_places(message, error)
                                                                    : ow_out_of_memory(error);
    }
    return ow_refuse(error, "the record has images, but no message of the user's to show them in");
}

ow_status ow_place_images(ow_conversation *conversation, const json_t *column, bool has_column, ow_error *error) {
    const json_t *messages = conversation->messages;
    if (!has_column && !column && !ow_conversation_has_images(conversation))
        return OW_OK;
    if (ow_starts_with(ow_slice_of_json(column).data, "['"))
        return ow_refuse(error, "its images are a list as Python prints it; write it as JSON, with double quotes");
    json_auto_t *given = as_list(column);
    if (!given)
        return ow_out_of_memory(error);
    for (size_t i = 0; i < json_array_size(messages); i++)
        OW_TRY(mark_places(json_array_get(messages, i), error));
    const size_t count = json_array_size(given);
    if (count > 0 && !ow_conversation_has_images(conversation))
        return put_first(messages, given, error);
    const size_t open = fill_places(messages, given);
    if (open == count)
        return OW_OK;
    if (open == 0)
        return ow_refuse(error, "the record has a column of images, but its messages name their own; to leave the "
                                "column out, give --columns images=");
    return ow_refuse(error,
                     "the record lists %zu image%s, but its messages have %zu place%s for one; each image needs one "
                     "mark, " TEXT_MARK ", or one part, {\"type\": \"image\"}",
                     count, count == 1 ? "" : "s", open, open == 1 ? "" : "s");
}

json_t *ow_parts_with_images(const json_t *message) {
    const ow_slice content = content_of(message), place = ow_slice_of_string(OW_IMAGE_PLACE);
    json_t *parts = json_array();
    bool whole = parts != NULL;
    for (size_t at = 0, next; whole && at < content.length; at = next + place.length) {
        next = OW_MIN(ow_slice_find(content, at, place), content.length);
        if (next > at)
            whole = json_array_append_new(parts, json_pack("{s:s, s:o}", "type", "text", "text",
                                                           json_stringn_nocheck(content.data + at, next - at))) == 0;
        if (whole && next < content.length)
            whole = json_array_append_new(parts, json_pack("{s:s}", "type", "image")) == 0;
    }
    if (!whole)
        json_decref(parts);
    return whole ? parts : NULL;
}

// ---- Tokens ----

typedef struct {
    int32_t *indices; // in the list, for each of the conversation's images
    size_t count, capacity;
    ow_text spelled;
} expansion;

static void free_expansion(expansion *self) {
    ow_free(self->indices);
    ow_text_free(&self->spelled);
}

static ow_status add_images(const ow_image_encoding *how, const json_t *messages, expansion *self, ow_error *error) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *sources = json_object_get(json_array_get(messages, i), "images");
        for (size_t j = 0; j < json_array_size(sources); j++, self->count++) {
            if (!OW_GROW(self->indices, self->capacity, self->count + 1))
                return ow_out_of_memory(error);
            const ow_status status = ow_record_images_add(how->images, json_array_get(sources, j), how->origin,
                                                          &self->indices[self->count], error);
            OW_TRY(ow_in_context(status, error, "image %zu: ", self->count + 1));
        }
    }
    return OW_OK;
}

static void move_spans(const ow_image_encoding *how, size_t after, size_t longer) {
    for (ow_span *span = how->spans; span < how->spans + how->span_count; span++) {
        span->start += span->start > after ? longer : 0;
        span->end += span->end > after && span->end != SIZE_MAX ? longer : 0;
    }
}

static ow_status replace_marks(const ow_image_encoding *how, ow_slice text, expansion *self, ow_error *error) {
    const ow_record_images *images = how->images;
    size_t done = 0;
    for (size_t i = 0; i < self->count; i++) {
        const ow_image_facts *facts = &images->items[self->indices[i]].facts;
        OW_SCOPED(ow_text_free) ow_text own = {0};
        ow_image_spelling spelling;
        OW_TRY(images->spell(images->context, facts->width, facts->height, &spelling, &own, error));
        const size_t written = i == 0 ? count_in(text, spelling.mark) : self->count;
        if (written != self->count)
            return ow_refuse(error, "there are %zu images, but %zu of %s once the chat template is applied; %s",
                             self->count, written, spelling.mark,
                             written > self->count ? "remove that from the text"
                                                   : "the template must write one for each part of the type \"image\"");
        const size_t mark = ow_slice_find(text, done, ow_slice_of_string(spelling.mark));
        ow_text_append(&self->spelled, text.data + done, mark - done);
        move_spans(how, self->spelled.length, own.length - strlen(spelling.mark));
        ow_text_append(&self->spelled, own.data, own.length);
        self->spelled.failed |= own.failed;
        done = mark + strlen(spelling.mark);
    }
    ow_text_append(&self->spelled, text.data + done, text.length - done);
    return self->spelled.failed ? ow_out_of_memory(error) : OW_OK;
}

static ow_status give_ids(const ow_record_images *images, const expansion *self, ow_tokens *tokens, ow_error *error) {
    size_t image = 0, surplus = 0;
    int32_t token = 0;
    for (int32_t *id = tokens->ids; id < tokens->ids + tokens->count; id++) {
        surplus += *id == images->token_id && image == self->count;
        if (*id != images->token_id || image == self->count)
            continue;
        const ow_record_image *item = &images->items[self->indices[image]];
        *id = item->first_id + token;
        token = (token + 1) % item->tokens;
        image += token == 0;
    }
    if (surplus > 0)
        return ow_refuse(error, "the text has the model's token for a part of an image (id %d); remove that",
                         images->token_id);
    if (image < self->count)
        return ow_refuse(error, "the tokenizer does not give images the id %d of config.json; use the model's own",
                         images->token_id);
    return OW_OK;
}

ow_status ow_encode_with_images(const ow_image_encoding *how, const json_t *messages, ow_text *text, ow_tokens *tokens,
                                ow_error *error) {
    OW_SCOPED(free_expansion) expansion self = {0};
    OW_TRY(add_images(how, messages, &self, error));
    if (self.count > 0) {
        OW_TRY(replace_marks(how, ow_slice_of_text(text), &self, error));
        const ow_text rendered = *text;
        *text = self.spelled;
        self.spelled = rendered;
    }
    OW_TRY(ow_encode(how->encoder, ow_slice_of_text(text).data, text->length, false, tokens, error));
    return self.count > 0 ? give_ids(how->images, &self, tokens, error) : OW_OK;
}
