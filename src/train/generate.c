// Decoding: the forward graph with a cache of keys and values, run on the prompt and then on one token at a time.
#include "base/numbers.h"
#include "data/prompt.h"
#include "format/json.h"
#include "train/commands.h"
#include "train/decoder.h"

#include <math.h>

typedef struct {
    ow_session *session;
    ow_tokenizer *tokenizer;
    ow_tokens prompt;
    int32_t limit; // on new tokens
    ow_decoder decoder;
    ow_text text, ids;
    size_t shown; // bytes of the text
} generator;

// -1 if a logit is not finite.
static int32_t sample(const float *logits, int32_t count, double temperature, uint64_t key) {
    int32_t best = 0;
    for (int32_t id = 0; id < count; id++) {
        if (!isfinite(logits[id]))
            return -1;
        best = logits[id] > logits[best] ? id : best;
    }
    if (temperature == 0)
        return best;
    double total = 0;
    for (int32_t id = 0; id < count; id++)
        total += exp((logits[id] - logits[best]) / temperature);
    double left = total * ow_uniform(key);
    for (int32_t id = 0; id < count; id++) {
        left -= exp((logits[id] - logits[best]) / temperature);
        if (left < 0)
            return id;
    }
    return best;
}

static bool ends_answer(const generator *g, int32_t token) {
    const ow_model *model = &g->session->model;
    for (int i = 0; i < model->stop_token_count; i++)
        if (model->stop_tokens[i] == token)
            return true;
    return token == ow_tokenizer_special_id(g->tokenizer, "eos_token");
}

// A character may span tokens, so one that is not whole yet is held back.
static void show_new_text(generator *g) {
    size_t end = g->text.length, lead = end;
    while (lead > g->shown && end - lead < 3 && ((uint8_t)g->text.data[lead - 1] & 0xc0) == 0x80)
        lead--;
    const uint8_t first = lead > g->shown ? (uint8_t)g->text.data[lead - 1] : 0;
    if (first >= 0xc0 && end - lead < (first >= 0xf0 ? 3U : first >= 0xe0 ? 2U : 1U))
        end = lead - 1;
    ow_output(g->session->report, g->text.data + g->shown, end - g->shown);
    g->shown = end;
}

static ow_status decode(generator *g, ow_error *error) {
    const ow_session *session = g->session;
    const ow_options *options = session->options;
    const float *logits;
    OW_TRY(ow_decoder_feed(&g->decoder, g->prompt.ids, (int32_t)g->prompt.count, &logits, error));
    for (int32_t made = 0; made < g->limit; made++) {
        const uint64_t key = ow_mix(ow_mix((uint64_t)options->seed, OW_FOR_SAMPLING), (uint64_t)made);
        const int32_t token = sample(logits, session->model.vocabulary, options->temperature, key);
        if (token < 0)
            return ow_fail(error, "the model's output is not finite; check the files of the model and the adapter");
        ow_text_addf(&g->ids, "%s%d", made ? ", " : "", token);
        if (ends_answer(g, token))
            return OW_OK;
        if (!ow_tokenizer_is_special(g->tokenizer, token))
            ow_decode_token(g->tokenizer, token, made == 0, &g->text);
        if (!options->json && !g->text.failed)
            show_new_text(g);
        if (made + 1 < g->limit)
            OW_TRY(ow_decoder_feed(&g->decoder, &token, 1, &logits, error));
    }
    return OW_OK;
}

static ow_status read_prompt(generator *g, ow_error *error) {
    const ow_session *session = g->session;
    const ow_options *options = session->options;
    OW_TRY(ow_tokenizer_load(session->folder, &g->tokenizer, error));
    const char *template = options->chat_template;
    if (!template && !options->raw && session->adapter.chat_template) {
        template = session->adapter.chat_template;
        ow_note(session->report, "using the adapter's chat template, %s", template);
    }
    OW_TRY(ow_prompt_encode(g->tokenizer, session->folder, template, options->raw, options->prompt, &g->prompt, error));
    for (size_t i = 0; i < g->prompt.count; i++)
        if (g->prompt.ids[i] >= session->model.vocabulary)
            return ow_refuse(error, "--prompt has the token %d, which is past the model's vocabulary of %d",
                             g->prompt.ids[i], session->model.vocabulary);
    const int64_t room = session->model.max_positions - (int64_t)g->prompt.count;
    if (g->prompt.count == 0 || room <= 0)
        return ow_refuse(error, "--prompt has %zu tokens; the model takes from 1 to %d", g->prompt.count,
                         session->model.max_positions - 1);
    if (room < options->max_new_tokens)
        ow_note(session->report, "the model has room for only %lld tokens after this prompt", (long long)room);
    g->limit = (int32_t)OW_MIN(options->max_new_tokens, room);
    return OW_OK;
}

static ow_status show_result(generator *g, ow_error *error) {
    ow_text rest = {.failed = g->text.failed || g->ids.failed};
    if (g->session->options->json) {
        ow_text_add(&rest, "{\"text\": ");
        ow_json_append_string(&rest, g->text.data, g->text.length);
        ow_text_addf(&rest, ", \"token_ids\": [%s]}", g->ids.data);
    } else if (g->text.length > g->shown) {
        ow_text_add(&rest, "\xef\xbf\xbd"); // the limit cut a character in two
    }
    ow_text_add(&rest, "\n");
    ow_output(g->session->report, rest.data, rest.length);
    ow_status status = rest.failed ? ow_out_of_memory(error) : OW_OK;
    ow_text_free(&rest);
    return status;
}

static ow_status generate(generator *g, ow_error *error) {
    ow_session *session = g->session;
    OW_TRY(read_prompt(g, error));
    OW_TRY(ow_decoder_reserve(&g->decoder, (int32_t)g->prompt.count + g->limit, (int32_t)g->prompt.count, error));
    ow_text_add(&g->text, "");
    ow_text_add(&g->ids, "");
    if (g->text.failed || g->ids.failed)
        return ow_out_of_memory(error);
    OW_TRY(ow_session_plan(session, NULL, error));
    ow_announce_session(session);
    OW_TRY(ow_session_start(session, error));
    OW_TRY(decode(g, error));
    return show_result(g, error);
}

ow_status ow_generate(ow_session *session, ow_error *error) {
    generator g = {session, .decoder = {session}};
    ow_status status = generate(&g, error);
    ow_tokenizer_free(g.tokenizer);
    ow_decoder_free(&g.decoder);
    ow_tokens_free(&g.prompt);
    ow_text_free(&g.text);
    ow_text_free(&g.ids);
    return status;
}
