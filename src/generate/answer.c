#include "generate/answer.h"

#include "base/numbers.h"
#include "os/system.h"

#include <string.h>
#include <utf8proc.h>

#define REPLACEMENT "\xef\xbf\xbd"

ow_status ow_answerer_open(ow_session *session, const ow_pretrained *pretrained, ow_answerer *a, ow_error *error) {
    const ow_options *options = session->options;
    *a = (ow_answerer){session, .end_of_turn = -1, .decoder = {session}, .sampler = {.top_p = 1}};
    a->chat.model_folder = pretrained->template_folder;
    OW_TRY(ow_pretrained_tokenizer(pretrained, &a->tokenizer, error));
    if (options->raw)
        return OW_OK;
    a->chat = (ow_chat_options){pretrained->template_folder, options->chat_template, options->system,
                                options->template_arguments, pretrained->started,    .room = session->cap / 2};
    a->chat.no_default_system = ow_option_given(options, "system") && !options->system;
    OW_SCOPED(ow_chat_free) ow_chat chat = {0};
    OW_TRY(ow_chat_load(a->tokenizer, &a->chat, false, &chat, error));
    a->converses = chat.template != NULL;
    return a->converses ? ow_chat_end_of_turn(&chat, &a->end_of_turn, error) : OW_OK;
}

ow_status ow_add_turn(json_t *messages, const char *role, const char *text, size_t length, ow_error *error) {
    json_t *turn = json_pack("{ss ss%}", "role", role, "content", text, length);
    return json_array_append_new(messages, turn) == 0 ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_add_question(const ow_answerer *a, json_t *messages, const char *text, ow_error *error) {
    const ow_option_list *images = &a->session->options->image_list;
    OW_TRY(ow_add_turn(messages, "user", text, strlen(text), error));
    if (images->count == 0 || json_array_size(messages) > 1)
        return OW_OK;
    json_t *paths = json_array();
    bool whole = json_object_set_new(json_array_get(messages, 0), "images", paths) == 0;
    for (size_t i = 0; whole && i < images->count; i++)
        whole = json_array_append_new(paths, json_string_nocheck(images->items[i])) == 0;
    return whole ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_answerer_encode(ow_answerer *a, const json_t *messages, ow_error *error) {
    const ow_session *session = a->session;
    OW_TRY(ow_prompt_encode_chat(a->tokenizer, &a->chat, session->options->raw, messages, &a->prompt, error));
    for (size_t i = 0; i < a->prompt.count; i++)
        if (a->prompt.ids[i] >= session->model->vocabulary && !(a->chat.images && ow_is_image_id(a->prompt.ids[i])))
            return ow_refuse(error, "the prompt has the token %d, which is past the model's vocabulary of %d",
                             a->prompt.ids[i], session->model->vocabulary);
    return a->prompt.count > 0 ? OW_OK : ow_refuse(error, "the prompt has no tokens");
}

ow_status ow_answerer_ask(ow_answerer *a, const char *label, const char *text, ow_error *error) {
    json_auto_t *messages = json_array();
    OW_TRY(ow_add_question(a, messages, text, error));
    OW_TRY(ow_answerer_encode(a, messages, error));
    const int32_t positions = a->session->model->max_positions;
    if (a->prompt.count >= (size_t)positions)
        return ow_refuse(error, "%s has %zu tokens; the model takes from 1 to %d", label, a->prompt.count,
                         positions - 1);
    return OW_OK;
}

ow_status ow_answerer_reserve(ow_answerer *a, int32_t capacity, int32_t longest_prompt, ow_error *error) {
    a->ids = ow_alloc((size_t)capacity, sizeof *a->ids);
    if (!a->ids)
        return ow_out_of_memory(error);
    for (size_t i = 1, run = 1; i < a->prompt.count; i++) {
        run = ow_continues_image(a->prompt.ids + i) ? run + 1 : 1;
        a->decoder.rows = OW_MAX(a->decoder.rows, (int32_t)run);
    }
    return ow_decoder_reserve(&a->decoder, capacity, longest_prompt, error);
}

// An image's ids depend on which images came before it, so only the text after the last counts.
uint64_t ow_prompt_seed(uint64_t seed, const int32_t *ids, int32_t count) {
    int32_t first = count;
    while (first > 0 && !ow_is_image_id(ids[first - 1]))
        first--;
    return ow_hash(seed, ids + first, (size_t)(count - first) * sizeof *ids);
}

bool ow_ends_answer(const ow_answerer *a, int32_t token) {
    const ow_model *model = a->session->model;
    for (int i = 0; i < model->stop_token_count; i++)
        if (model->stop_tokens[i] == token)
            return true;
    return token == a->end_of_turn || token == ow_tokenizer_special_id(a->tokenizer, "eos_token");
}

// True for the first bytes of a character, without its last.
static bool is_unfinished(const uint8_t *bytes, size_t length) {
    for (size_t i = 1; i < length; i++)
        if ((bytes[i] & 0xc0) != 0x80)
            return false;
    return (size_t)utf8proc_utf8class[bytes[0]] > length;
}

// Moves whole characters from `pending` to the text. Bytes that can never be one become U+FFFD.
static void settle_text(ow_answerer *a, bool last) {
    const size_t before = a->text.length;
    size_t at = 0;
    while (at < a->pending.length) {
        const uint8_t *bytes = (const uint8_t *)a->pending.data + at;
        const size_t left = a->pending.length - at;
        utf8proc_int32_t code;
        const utf8proc_ssize_t width = utf8proc_iterate(bytes, (utf8proc_ssize_t)left, &code);
        const bool unfinished = width < 0 && is_unfinished(bytes, left);
        if (unfinished && !last)
            break;
        ow_text_append(&a->text, width > 0 ? (const char *)bytes : REPLACEMENT, width > 0 ? (size_t)width : 3);
        at += width > 0 ? (size_t)width : unfinished ? left : 1;
    }
    if (at > 0) {
        memmove(a->pending.data, a->pending.data + at, a->pending.length - at);
        ow_text_truncate(&a->pending, a->pending.length - at);
    }
    if (a->streams && !a->text.failed)
        ow_output(a->session->report, a->text.data + before, a->text.length - before);
}

// Only a cache that is wholly a prefix is kept, since a recurrent layer's state cannot be wound back.
static ow_status feed_prompt(ow_answerer *a, int32_t *next, ow_error *error) {
    ow_decoder *decoder = &a->decoder;
    const int32_t count = (int32_t)a->prompt.count;
    if (decoder->length >= count ||
        memcmp(decoder->tokens, a->prompt.ids, (size_t)decoder->length * sizeof(int32_t)) != 0)
        ow_decoder_reset(decoder);
    return ow_decoder_feed(decoder, a->prompt.ids + decoder->length, count - decoder->length, &a->sampler, next, error);
}

ow_status ow_answer(ow_answerer *a, int64_t limit, ow_error *error) {
    limit = OW_MIN(limit, a->decoder.capacity - (int64_t)a->prompt.count);
    ow_text_truncate(&a->text, 0);
    ow_text_add(&a->text, "");
    ow_text_truncate(&a->pending, 0);
    a->count = 0;
    a->outcome = OW_ANSWER_CUT;
    int32_t next;
    OW_TRY(feed_prompt(a, &next, error));
    const double start = ow_seconds();
    while (a->count < limit) {
        const int32_t token = next;
        if (token >= 0)
            a->ids[a->count++] = token;
        if (token < 0 || ow_ends_answer(a, token)) {
            a->outcome = token < 0 ? OW_ANSWER_NOT_FINITE : OW_ANSWER_ENDED;
            break;
        }
        ow_decode_next(a->tokenizer, a->ids, (size_t)a->count - 1, &a->pending);
        settle_text(a, false);
        if (a->count < limit)
            OW_TRY(ow_decoder_feed(&a->decoder, &token, 1, &a->sampler, &next, error));
    }
    settle_text(a, true);
    a->seconds = ow_seconds() - start;
    return a->text.failed || a->pending.failed ? ow_out_of_memory(error) : OW_OK;
}

void ow_answerer_close(ow_answerer *a) {
    ow_tokenizer_free(a->tokenizer);
    ow_decoder_free(&a->decoder);
    ow_tokens_free(&a->prompt);
    ow_free(a->ids);
    ow_text_free(&a->text);
    ow_text_free(&a->pending);
}
