// Writes the tokenizer of a GGUF file as Hugging Face's files, which give the ids that llama.cpp gives.
#include "format/gguf/conventions.h"

#include "base/numbers.h"
#include "base/path.h"
#include "format/tokenizer/characters.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// A longer token is the result of no merge, which bounds the search for its halves.
enum { MAX_MERGED_BYTES = 256, MOST_PENDING = 64 << 10 };

typedef struct {
    const ow_gguf *gguf;
    const char *folder;
    const ow_gguf_splitter *splitter; // NULL for SentencePiece
    ow_vocabulary vocabulary;
    uint8_t *kinds;
    int32_t count; // without the padding at the end
    ow_gguf_cursor cursor;
    ow_file *file; // being written
    ow_text pending;
    ow_status status; // of the writing
    ow_arena arena;
    ow_error *error;
} unpacker;

static const json_t *setting(const unpacker *u, const char *key) {
    char whole[64];
    snprintf(whole, sizeof whole, OW_GGUF_TOKENIZER "%s", key);
    return json_object_get(u->gguf->values, whole);
}

static bool flag(const unpacker *u, const char *key, bool otherwise) {
    return json_is_boolean(setting(u, key)) ? json_is_true(setting(u, key)) : otherwise;
}

// -1 if the file names none.
static int32_t token_id(const unpacker *u, const char *key) {
    const json_t *id = setting(u, key);
    const bool valid = json_is_integer(id) && json_integer_value(id) >= 0 && json_integer_value(id) < u->count;
    return valid ? (int32_t)json_integer_value(id) : -1;
}

static ow_span text_of(const unpacker *u, int32_t id) {
    return ow_vocabulary_text(&u->vocabulary, id);
}

static json_t *json_of(const unpacker *u, int32_t id) {
    return id < 0 ? json_null() : json_stringn(text_of(u, id).data, text_of(u, id).length);
}

static bool is_added(const unpacker *u, int32_t id) {
    return u->kinds[id] >= OW_TOKEN_UNKNOWN && u->kinds[id] <= OW_TOKEN_USER_DEFINED;
}

// ---- Reading ----

static ow_status choose_splitter(unpacker *u) {
    const char *name = ow_setting_text(u->gguf->values, OW_GGUF_TOKENIZER "pre", "");
    const char *word = ow_arena_format(&u->arena, " %s ", name);
    ow_text known = {0};
    for (size_t i = 0; (u->splitter = ow_gguf_splitter_at(i)); i++) {
        ow_text_addf(&known, "%s%s", i ? "" : " ", u->splitter->names);
        if (word && !known.failed && strstr(known.data, word))
            break;
    }
    if (!u->splitter)
        ow_error_set(u->error,
                     "%s: the pre-tokenizer \"%s\" is not supported; use the original model, or a file with:%s",
                     u->gguf->path, name, known.failed ? "" : known.data);
    ow_text_free(&known);
    return u->splitter ? OW_OK : OW_REFUSED;
}

// Enters a list that has an item for each token.
static ow_status enter_numbers(unpacker *u, const char *key, size_t tokens, const ow_gguf_list **list) {
    *list = ow_gguf_find_list(u->gguf, key);
    if (!*list)
        return OW_OK;
    if ((*list)->type == OW_GGUF_TEXT || (*list)->count < tokens)
        return ow_refuse(u->error, "%s: %s must have a number for each token", u->gguf->path, key);
    ow_gguf_enter(&u->cursor, u->gguf, *list, u->error);
    return OW_OK;
}

static ow_status read_tokens(unpacker *u) {
    const ow_gguf_list *tokens = ow_gguf_find_list(u->gguf, OW_GGUF_TOKENIZER "tokens"), *kinds;
    if (!tokens || tokens->type != OW_GGUF_TEXT || tokens->count == 0 || tokens->count > OW_MAX_TOKEN_IDS)
        return ow_refuse(u->error, "%s: " OW_GGUF_TOKENIZER "tokens must be a list of 1 to %d texts", u->gguf->path,
                         OW_MAX_TOKEN_IDS);
    u->kinds = ow_arena_alloc(&u->arena, tokens->count, 1);
    if (!u->kinds)
        return ow_out_of_memory(u->error);
    OW_TRY(enter_numbers(u, OW_GGUF_TOKENIZER "token_type", tokens->count, &kinds));
    for (int32_t id = 0; id < (int32_t)tokens->count; id++) {
        const double kind = kinds ? ow_gguf_next_number(&u->cursor, kinds->type) : OW_TOKEN_NORMAL;
        u->kinds[id] = kind >= OW_TOKEN_NORMAL && kind <= OW_TOKEN_BYTE ? (uint8_t)kind : OW_TOKEN_NORMAL;
        u->count = u->kinds[id] == OW_TOKEN_UNUSED ? u->count : id + 1;
    }
    ow_gguf_enter(&u->cursor, u->gguf, tokens, u->error);
    for (int32_t id = 0; id < u->count && ow_gguf_next_text(&u->cursor); id++) {
        const ow_span text = {u->cursor.text.data, u->cursor.text.length};
        const ow_status status = text.length > OW_MAX_ADDED_TOKEN_BYTES
                                     ? ow_refuse(u->error, "token %d is over %d bytes", id, OW_MAX_ADDED_TOKEN_BYTES)
                                     : ow_vocabulary_add(&u->vocabulary, text, id, u->error);
        if (status != OW_OK) {
            ow_error_prefix(u->error, "%s: ", u->gguf->path);
            return status;
        }
    }
    return u->cursor.status;
}

// ---- Writing files ----

static void begin_file(unpacker *u, const char *name) {
    const char *path = ow_arena_format(&u->arena, "%s/%s", u->folder, name);
    if (u->status == OW_OK)
        u->status = path ? ow_file_stage(path, &u->file, u->error) : ow_out_of_memory(u->error);
}

static void flush(unpacker *u, size_t least) {
    if (u->pending.length < least)
        return;
    if (u->status == OW_OK)
        u->status = u->pending.failed ? ow_out_of_memory(u->error)
                                      : ow_file_append(u->file, u->pending.data, u->pending.length, u->error);
    ow_text_truncate(&u->pending, 0);
}

static void end_file(unpacker *u) {
    flush(u, 0);
    if (u->status == OW_OK)
        u->status = u->cursor.status == OW_OK ? ow_file_commit(u->file, u->error) : u->cursor.status;
    ow_file_close(u->file);
    u->file = NULL;
}

// Takes over the value.
static void add_json(unpacker *u, const char *before, json_t *value) {
    ow_text_add(&u->pending, before);
    flush(u, 0);
    if (u->status == OW_OK)
        u->status = ow_json_write(u->file, value, u->error);
    json_decref(value);
}

static void add_string(unpacker *u, const char *before, ow_span text) {
    flush(u, MOST_PENDING);
    ow_text_add(&u->pending, before);
    ow_json_append_string(&u->pending, text.data, text.length);
}

// ---- tokenizer.json ----

static void add_merge(unpacker *u, size_t *count, ow_span left, ow_span right) {
    add_string(u, (*count)++ ? ",\n[" : "\n[", left);
    add_string(u, ",", right);
    ow_text_add(&u->pending, "]");
}

static ow_status add_listed_merges(unpacker *u) {
    const ow_gguf_list *merges = ow_gguf_find_list(u->gguf, OW_GGUF_TOKENIZER "merges");
    if (!merges || merges->type != OW_GGUF_TEXT)
        return ow_refuse(u->error, "%s: its tokenizer has no merges; convert the model again", u->gguf->path);
    ow_gguf_enter(&u->cursor, u->gguf, merges, u->error);
    for (size_t count = 0; count < merges->count && ow_gguf_next_text(&u->cursor);) {
        const ow_text *text = &u->cursor.text;
        const char *space = text->length > 0 ? memchr(text->data + 1, ' ', text->length - 1) : NULL;
        if (!space)
            return ow_refuse(u->error, "%s: merge %zu is not two tokens with a space between", u->gguf->path, count);
        const size_t left = (size_t)(space - text->data);
        add_merge(u, &count, (ow_span){text->data, left}, (ow_span){space + 1, text->length - left - 1});
    }
    return u->cursor.status;
}

typedef struct {
    float score;
    int32_t id;
} scored;

static int best_first(const void *first, const void *second) {
    const scored *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->id - b->id;
}

// SentencePiece joins the two neighbours that make the token with the best score. So every way to cut a token into two
// others is a merge, ranked by that score.
static ow_status add_derived_merges(unpacker *u) {
    const ow_gguf_list *scores;
    OW_TRY(enter_numbers(u, OW_GGUF_TOKENIZER "scores", (size_t)u->count, &scores));
    scored *order = ow_arena_alloc(&u->arena, (size_t)u->count, sizeof *order);
    if (!order)
        return ow_out_of_memory(u->error);
    for (int32_t id = 0; id < u->count; id++) {
        const double score = scores ? ow_gguf_next_number(&u->cursor, scores->type) : 0;
        order[id] = (scored){fabs(score) < 1e30 ? (float)score : -1e30F, id};
    }
    qsort(order, (size_t)u->count, sizeof *order, best_first);
    size_t count = 0;
    for (const scored *token = order; token < order + u->count; token++) {
        const ow_span text = text_of(u, token->id);
        if (u->kinds[token->id] != OW_TOKEN_NORMAL || text.length > MAX_MERGED_BYTES)
            continue;
        for (size_t cut = 1; cut < text.length; cut++) {
            const ow_span left = {text.data, cut}, right = {text.data + cut, text.length - cut};
            if (!ow_utf8_continues(text.data[cut]) && ow_vocabulary_find(&u->vocabulary, left) >= 0 &&
                ow_vocabulary_find(&u->vocabulary, right) >= 0)
                add_merge(u, &count, left, right);
        }
    }
    return u->cursor.status;
}

static json_t *byte_level_pipeline(const ow_gguf_splitter *splitter) {
    json_t *steps = json_array();
    for (const char *const *pattern = splitter->patterns; *pattern; pattern++)
        json_array_append_new(steps, json_pack("{ss s{ss} ss sb}", "type", "Split", "pattern", "Regex", *pattern,
                                               "behavior", "Isolated", "invert", false));
    json_t *bytes =
        json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", 0, "trim_offsets", 0, "use_regex", 0);
    json_array_append(steps, bytes);
    return json_pack("{so s{ss so} so}", "normalizer",
                     splitter->composes ? json_pack("{ss}", "type", "NFC") : json_null(), "pre_tokenizer", "type",
                     "Sequence", "pretokenizers", steps, "decoder", bytes);
}

static json_t *replacement(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

// As in llama.cpp, the space goes before the text and after each special token.
static json_t *sentencepiece_pipeline(bool prefix) {
    json_t *prepend = prefix ? json_pack("{ss ss}", "type", "Prepend", "prepend", OW_SENTENCEPIECE_SPACE) : NULL;
    return json_pack("{s{ss s[o*o]} sn s{ss s[o{ss}{ss}{ss ss si si}]}}", "normalizer", "type", "Sequence",
                     "normalizers", prepend, replacement(" ", OW_SENTENCEPIECE_SPACE), "pre_tokenizer", "decoder",
                     "type", "Sequence", "decoders", replacement(OW_SENTENCEPIECE_SPACE, " "), "type", "ByteFallback",
                     "type", "Fuse", "type", "Strip", "content", " ", "start", (int)prefix, "stop", 0);
}

static json_t *frame(const unpacker *u, int32_t bos, int32_t eos) {
    const int32_t ids[] = {bos, eos};
    const char *const names[] = {"bos", "eos"};
    json_t *steps = json_pack("[{s{ss si}}]", "Sequence", "id", "A", "type_id", 0), *tokens = json_object();
    for (size_t i = 0; i < OW_COUNT(ids); i++) {
        if (ids[i] < 0)
            continue;
        json_array_insert_new(steps, i == 0 ? 0 : json_array_size(steps),
                              json_pack("{s{ss si}}", "SpecialToken", "id", names[i], "type_id", 0));
        json_object_set_new(tokens, names[i],
                            json_pack("{ss s[i] s[o]}", "id", names[i], "ids", ids[i], "tokens", json_of(u, ids[i])));
    }
    json_t *pair = json_copy(steps);
    json_array_append_new(pair, json_pack("{s{ss si}}", "Sequence", "id", "B", "type_id", 1));
    return json_pack("{ss so so so}", "type", "TemplateProcessing", "single", steps, "pair", pair, "special_tokens",
                     tokens);
}

static bool is_text(ow_span text, const char *const *choices, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(text.data, choices[i]) == 0)
            return true;
    return false;
}

static void add_added_tokens(unpacker *u) {
    static const char *const never_strip[] = {"<unk>", "<s>", "<|endoftext|>"};
    const bool strips = ow_gguf_name_strips(ow_setting_text(u->gguf->values, "general.name", ""));
    const char *separator = "";
    ow_text_add(&u->pending, "\"added_tokens\": [");
    for (int32_t id = 0; id < u->count; id++) {
        if (!is_added(u, id))
            continue;
        ow_text_addf(&u->pending, "%s\n{\"id\":%d,", separator, id);
        add_string(u, "\"content\":", text_of(u, id));
        ow_text_addf(&u->pending,
                     ",\"single_word\":false,\"lstrip\":false,\"rstrip\":%s,\"normalized\":false,\"special\":%s}",
                     strips && !is_text(text_of(u, id), never_strip, OW_COUNT(never_strip)) ? "true" : "false",
                     u->kinds[id] == OW_TOKEN_USER_DEFINED ? "false" : "true");
        separator = ",";
    }
    ow_text_add(&u->pending, "]");
}

static void write_tokenizer(unpacker *u) {
    const ow_gguf_splitter *splitter = u->splitter;
    json_t *pipeline =
        splitter ? byte_level_pipeline(splitter) : sentencepiece_pipeline(flag(u, "add_space_prefix", true));
    begin_file(u, "tokenizer.json");
    ow_text_add(&u->pending, "{\"version\": \"1.0\", ");
    add_added_tokens(u);
    add_json(u, ",\n\"post_processor\": ",
             frame(u, flag(u, "add_bos_token", !splitter || splitter->adds_bos) ? token_id(u, "bos_token_id") : -1,
                   flag(u, "add_eos_token", false) ? token_id(u, "eos_token_id") : -1));
    const char *key;
    json_t *component;
    u->pending.failed |= !pipeline;
    json_object_foreach(pipeline, key, component) {
        ow_text_addf(&u->pending, ", \"%s\": ", key);
        if (json_is_null(component))
            ow_text_add(&u->pending, "null");
        else
            add_json(u, "", json_incref(component));
    }
    json_decref(pipeline);
    ow_text_addf(&u->pending, ", \"model\": {\"type\": \"BPE\", \"ignore_merges\": %s, %s",
                 splitter && splitter->ignores_merges ? "true" : "false",
                 splitter ? "" : "\"byte_fallback\": true, \"fuse_unk\": true, ");
    if (!splitter && token_id(u, "unknown_token_id") >= 0) {
        add_string(u, "\"unk_token\": ", text_of(u, token_id(u, "unknown_token_id")));
        ow_text_add(&u->pending, ", ");
    }
    ow_text_add(&u->pending, "\"vocab\": {");
    for (int32_t id = 0; id < u->count; id++) {
        add_string(u, id ? ",\n" : "\n", text_of(u, id));
        ow_text_addf(&u->pending, ":%d", id);
    }
    ow_text_add(&u->pending, "},\n\"merges\": [");
    const bool listed = splitter || ow_gguf_find_list(u->gguf, OW_GGUF_TOKENIZER "merges");
    const ow_status status = u->status != OW_OK ? u->status : listed ? add_listed_merges(u) : add_derived_merges(u);
    u->status = u->status == OW_OK ? status : u->status;
    ow_text_add(&u->pending, "]}}\n");
    end_file(u);
}

// ---- The other files ----

static void list_stop(json_t *stops, int32_t id) {
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_integer_value(json_array_get(stops, i)) == id)
            return;
    if (id >= 0)
        json_array_append_new(stops, json_integer(id));
}

// A file names few of them, since llama.cpp knows the usual ones by their text.
static json_t *stop_tokens(const unpacker *u) {
    static const char *const usual[] = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>",    "<end_of_turn>",   "<turn|>",
                                        "<|return|>", "<|call|>",   "<|endoftext|>", "<|end_of_text|>", "<|end|>"};
    const bool harmony = ow_vocabulary_find(&u->vocabulary, ow_span_of("<|return|>")) >= 0; // <|end|> ends a thought
    json_t *stops = json_array();
    list_stop(stops, token_id(u, "eos_token_id"));
    for (size_t i = 0; i < OW_COUNT(ow_gguf_stop_keys); i++)
        list_stop(stops, token_id(u, ow_gguf_stop_keys[i]));
    for (size_t i = 0; i < OW_COUNT(usual) - harmony; i++)
        list_stop(stops, ow_vocabulary_find(&u->vocabulary, ow_span_of(usual[i])));
    return json_array_size(stops) > 0 || !stops ? stops : (json_decref(stops), json_null());
}

static void write_settings(unpacker *u) {
    json_t *config =
        json_pack("{ss sb}", "tokenizer_class", "PreTrainedTokenizerFast", "clean_up_tokenization_spaces", 0);
    const ow_gguf_special *special;
    for (size_t i = 0; (special = ow_gguf_special_at(i)); i++)
        u->pending.failed |= json_object_set_new(config, special->key, json_of(u, token_id(u, special->gguf_key))) != 0;
    begin_file(u, "tokenizer_config.json");
    add_json(u, "", config);
    end_file(u);
    begin_file(u, "generation_config.json");
    add_json(u, "", json_pack("{so}", "eos_token_id", stop_tokens(u)));
    end_file(u);
}

static void write_templates(unpacker *u) {
    static const char *const names[] = {"chat_template.jinja", "additional_chat_templates/tool_use.jinja"};
    for (size_t i = 0; i < OW_COUNT(names) && u->status == OW_OK; i++) {
        const json_t *template = json_object_get(u->gguf->values, ow_gguf_template_keys[i]);
        if (!json_is_string(template))
            continue;
        const char *folder =
            ow_arena_format(&u->arena, "%s/%.*s", u->folder, (int)(ow_path_name(names[i]) - names[i]), names[i]);
        u->status = folder ? ow_folder_make(folder, u->error) : ow_out_of_memory(u->error);
        begin_file(u, names[i]);
        ow_text_append(&u->pending, json_string_value(template), json_string_length(template));
        end_file(u);
    }
}

static ow_status unpack(unpacker *u) {
    const char *kind = ow_setting_text(u->gguf->values, OW_GGUF_TOKENIZER "model", "none");
    if (strcmp(kind, "none") == 0 || strcmp(kind, "no_vocab") == 0)
        return OW_OK;
    if (strcmp(kind, "gpt2") == 0)
        OW_TRY(choose_splitter(u));
    else if (strcmp(kind, "llama") != 0 && strcmp(kind, "gemma4") != 0)
        return ow_refuse(u->error, "%s: the tokenizer \"%s\" is not supported; gpt2, llama and gemma4 are",
                         u->gguf->path, kind);
    OW_TRY(read_tokens(u));
    write_tokenizer(u);
    write_settings(u);
    write_templates(u);
    return u->status;
}

ow_status ow_gguf_unpack_tokenizer(const ow_gguf *gguf, const char *folder, ow_error *error) {
    unpacker u = {gguf, folder, .error = error};
    const ow_status status = unpack(&u);
    ow_vocabulary_free(&u.vocabulary);
    ow_text_free(&u.cursor.text);
    ow_text_free(&u.pending);
    ow_arena_free(&u.arena);
    return status;
}
