// Ollama's Modelfile. Its TEMPLATE is a Go template, which is put together from what the Jinja template writes around
// marked messages.
#include "train/export/exporter.h"

#include <utf8proc.h>

#define SYSTEM "7310591"
#define USER "7310592"
#define ANSWER "7310593"
#define FOLLOW_UP "7310594"
#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define EXCHANGE MESSAGE("user", USER) "," MESSAGE("assistant", ANSWER) ","

// What stands between the contents of a conversation.
typedef enum {
    OPENING,        // before the first user's, where there is no system message
    SYSTEM_OPENING, // before the system message
    AFTER_SYSTEM,
    BEFORE_ANSWER, // of an earlier answer
    AFTER_ANSWER,
    CUE, // after the last user's
    GAP_COUNT
} gap;

typedef struct {
    const ow_prompting *prompting;
    const char *gaps[GAP_COUNT]; // NULL where the template gave none
    ow_rendering rendering;
    ow_arena arena;
    ow_error *error;
} prober;

static ow_status render(prober *p, const char *messages) {
    OW_TRY(ow_chat_probe(&p->prompting->chat, messages, true, &p->rendering, p->error));
    ow_text_add(&p->rendering.text, "");
    return p->rendering.text.failed ? ow_out_of_memory(p->error) : OW_OK;
}

// From after `before`, or the start, up to `after`, or the end. NULL if one is missing.
static const char *between(prober *p, const char *before, const char *after) {
    const char *start = before ? strstr(p->rendering.text.data, before) : p->rendering.text.data;
    start = start && before ? start + strlen(before) : start;
    const char *end = !start ? NULL : after ? strstr(start, after) : start + strlen(start);
    return end ? ow_arena_strndup(&p->arena, start, (size_t)(end - start)) : NULL;
}

// *faithful is false if a longer conversation is not made of the same gaps.
static ow_status find_gaps(prober *p, bool *faithful) {
    const char **gaps = p->gaps;
    OW_TRY(render(p, "[" EXCHANGE MESSAGE("user", FOLLOW_UP) "]"));
    gaps[BEFORE_ANSWER] = between(p, USER, ANSWER);
    gaps[AFTER_ANSWER] = between(p, ANSWER, FOLLOW_UP);
    OW_TRY(render(p, "[" MESSAGE("user", USER) "]"));
    gaps[OPENING] = between(p, NULL, USER);
    gaps[CUE] = between(p, USER, NULL);
    OW_TRY(render(p, "[" MESSAGE("system", SYSTEM) "," MESSAGE("user", USER) "]"));
    gaps[SYSTEM_OPENING] = between(p, NULL, SYSTEM);
    gaps[AFTER_SYSTEM] = between(p, SYSTEM, USER);
    const bool has_system = gaps[SYSTEM_OPENING] && gaps[AFTER_SYSTEM];
    if (!gaps[OPENING] || !gaps[CUE] || !gaps[BEFORE_ANSWER] || !gaps[AFTER_ANSWER]) {
        gaps[OPENING] = NULL;
        return OW_OK;
    }
    OW_TRY(render(p, has_system ? "[" MESSAGE("system", SYSTEM) "," EXCHANGE EXCHANGE MESSAGE("user", FOLLOW_UP) "]"
                                : "[" EXCHANGE EXCHANGE MESSAGE("user", FOLLOW_UP) "]"));
    const char *expected = ow_arena_format(
        &p->arena, "%s%s%s" USER "%s" ANSWER "%s" USER "%s" ANSWER "%s" FOLLOW_UP "%s",
        gaps[has_system ? SYSTEM_OPENING : OPENING], has_system ? SYSTEM : "", has_system ? gaps[AFTER_SYSTEM] : "",
        gaps[BEFORE_ANSWER], gaps[AFTER_ANSWER], gaps[BEFORE_ANSWER], gaps[AFTER_ANSWER], gaps[CUE]);
    *faithful = expected && strcmp(expected, p->rendering.text.data) == 0;
    return OW_OK;
}

// Ollama adds the BOS that the tokenizer adds.
static ow_status drop_bos(prober *p) {
    const ow_tokenizer *tokenizer = p->prompting->tokenizer;
    const char *bos = ow_tokenizer_special_text(tokenizer, "bos_token");
    ow_encoder *encoder;
    ow_tokens tokens = {0};
    OW_TRY(ow_encoder_new(tokenizer, &encoder, p->error));
    const ow_status status = ow_encode(encoder, "", 0, true, &tokens, p->error);
    const bool added = bos && tokens.count > 0 && tokens.ids[0] == ow_tokenizer_special_id(tokenizer, "bos_token");
    for (gap g = OPENING; added && g <= SYSTEM_OPENING; g++)
        if (p->gaps[g] && ow_starts_with(p->gaps[g], bos))
            p->gaps[g] += strlen(bos);
    ow_tokens_free(&tokens);
    ow_encoder_free(encoder);
    return status;
}

// ---- Text that stays text ----

// The bytes of the first character, if a Modelfile keeps it as it is; else 0. It drops what Go cannot print.
static size_t plain_character(const char *text) {
    utf8proc_int32_t code;
    const utf8proc_ssize_t width = utf8proc_iterate((const uint8_t *)text, -1, &code);
    if (width <= 0)
        return 0;
    const utf8proc_category_t kind = utf8proc_category(code);
    const bool printable = kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_SO;
    return printable || code == ' ' || code == '\n' || code == '\t' ? (size_t)width : 0;
}

// A Modelfile has no escapes, so what could end the quotes or begin an action is written as a Go string.
static void add_literal(ow_text *out, const char *text) {
    while (*text) {
        const size_t width = *text == '"' || *text == '{' ? 0 : plain_character(text);
        if (width > 0)
            ow_text_append(out, text, width);
        else
            ow_text_addf(out, "{{ \"\\x%02x\" }}", (unsigned char)*text);
        text += OW_MAX(width, 1);
    }
}

// True if it can stand between quotes: `quotes` of them in a row would end it.
static bool can_be_quoted(const char *text, const char *quotes) {
    size_t width = 1;
    for (const char *next = text; *next && width > 0; next += width)
        width = plain_character(next);
    return width > 0 && !strstr(text, quotes) && text[0] != '"' && !ow_ends_with(text, "\"");
}

// `system` is NULL, or a default that the template itself must hold.
static void add_template(const prober *p, const char *system, ow_text *out) {
    const char *const *gaps = p->gaps;
    const bool own_place = gaps[SYSTEM_OPENING] && gaps[AFTER_SYSTEM]; // else it goes before the first user's text
    const char *before = own_place ? gaps[SYSTEM_OPENING] : gaps[OPENING],
               *after = own_place ? gaps[AFTER_SYSTEM] : "\n\n";
    const char *const steps[][2] = {
        {"TEMPLATE \"\"\"{{ if .System }}", before},
        {"{{ .System }}", after},
        {"{{ else }}", system ? before : gaps[OPENING]},
        {"", system ? system : ""},
        {"", system ? after : ""},
        {"{{ end }}{{ range $i, $message := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
         "{{ if eq .Role \"user\" }}{{ .Content }}{{ if $last }}",
         gaps[CUE]},
        {"{{ else }}", gaps[BEFORE_ANSWER]},
        {"{{ end }}{{ else if eq .Role \"assistant\" }}{{ .Content }}{{ if not $last }}", gaps[AFTER_ANSWER]},
        {"{{ end }}{{ end }}{{ end }}\"\"\"\n", ""}};
    for (size_t i = 0; i < OW_COUNT(steps); i++) {
        ow_text_add(out, steps[i][0]);
        add_literal(out, steps[i][1]);
    }
}

static void add_stops(const ow_prompting *prompting, ow_text *out) {
    ow_text token = {0};
    for (size_t i = 0; i < prompting->stop_count; i++) {
        ow_text_truncate(&token, 0);
        ow_decode_token(prompting->tokenizer, prompting->stops[i], false, &token);
        if (token.length > 0 && ow_tokenizer_is_special(prompting->tokenizer, prompting->stops[i]) &&
            can_be_quoted(token.data, "\""))
            ow_text_addf(out, "PARAMETER stop \"%s\"\n", token.data);
    }
    out->failed |= token.failed;
    ow_text_free(&token);
}

static ow_status compose(prober *p, const char *system, const ow_callbacks *report, ow_text *out) {
    bool faithful = false;
    if (p->prompting->chat.template) {
        OW_TRY(find_gaps(p, &faithful));
        OW_TRY(drop_bos(p));
        if (!faithful)
            ow_warn(report,
                    p->gaps[OPENING]
                        ? "the Modelfile's TEMPLATE matches the chat template only for the first exchange"
                        : "the chat template cannot be put as an Ollama TEMPLATE; write one into the Modelfile");
    } else {
        ow_text_add(out, "TEMPLATE \"\"\"{{ .Prompt }}\"\"\"\n");
    }
    const bool quoted = system && can_be_quoted(system, "\"\"");
    if (p->gaps[OPENING])
        add_template(p, quoted ? NULL : system, out);
    if (p->gaps[OPENING] && quoted)
        ow_text_addf(out, "SYSTEM \"\"\"%s\"\"\"\n", system);
    if (!p->gaps[OPENING] && system)
        ow_warn(report, "the Modelfile has no chat template, and so no place for the system message");
    add_stops(p->prompting, out);
    return out->failed ? ow_out_of_memory(p->error) : OW_OK;
}

ow_status ow_modelfile_text(const ow_prompting *prompting, const char *file_name, const char *system,
                            const ow_callbacks *report, ow_text *text, ow_error *error) {
    if (!can_be_quoted(file_name, "\"") || strchr(file_name, '\n'))
        return ow_refuse(error,
                         "--output: a Modelfile cannot name a file with quotes or control characters in its name");
    const char *quote = strpbrk(file_name, " \t") ? "\"" : "";
    ow_text_addf(text, "FROM %s./%s%s\n", quote, file_name, quote);
    prober p = {prompting, .error = error};
    const ow_status status = compose(&p, system && *system ? system : NULL, report, text);
    ow_rendering_free(&p.rendering);
    ow_arena_free(&p.arena);
    return status;
}
