// Reads a tokenizer's files: the vocabulary and the merges straight into their tables, and the settings as trees.
#include "format/tokenizer/internal.h"

#include "base/numbers.h"
#include "format/folder.h"
#include "format/json_scanner.h"

#include <stdlib.h>

#define MAX_MERGES_FILE_BYTES (64 * OW_MIB)
#define MAX_SETTINGS 1024

typedef struct {
    ow_scanner scanner;
    ow_tokenizer *tokenizer;
    ow_tokenizer_source *source;
    const char *folder;     // whose files are being read
    bool lists_tokens;      // its tokenizer_config.json has added_tokens_decoder
    ow_text joined;         // a merge's two tokens
    ow_text merged;         // what they make
    size_t prefix_length;   // of continuing_subword_prefix, which the second loses
    bool merges_came_early; // before the vocabulary, so they need a second pass
} reader;

// Reads or skips the value of the member that the scanner stands at.
typedef void member_reader(reader *in);

static void read_object(reader *in, member_reader *read_member) {
    ow_scan_enter(&in->scanner, '{');
    while (ow_scan_member(&in->scanner))
        read_member(in);
}

static ow_status read_file(reader *in, const char *name, member_reader *read_member, ow_error *error) {
    if (ow_scanner_open(&in->scanner, in->folder, name, error) == OW_OK)
        read_object(in, read_member);
    return ow_scanner_close(&in->scanner);
}

static ow_status read_optional_file(reader *in, const char *name, member_reader *read_member, ow_error *error) {
    return ow_folder_has(in->folder, name) ? read_file(in, name, read_member, error) : OW_OK;
}

static void keep_setting(reader *in, json_t *settings) {
    if (json_object_size(settings) >= MAX_SETTINGS)
        ow_scan_check(&in->scanner, ow_refuse(in->scanner.error, "there are over %d settings", MAX_SETTINGS));
    ow_scan_keep_member(&in->scanner, settings);
}

static ow_slice scanned(const reader *in) {
    return (ow_slice){in->scanner.string.data, in->scanner.string.length};
}

static void read_vocabulary_entry(reader *in) {
    ow_scanner *scanner = &in->scanner;
    int32_t id = ow_scan_index(scanner, OW_MAX_TOKEN_IDS);
    if (scanner->status == OW_OK)
        ow_scan_check(scanner, ow_vocabulary_add(&in->tokenizer->bpe.vocabulary, scanned(in), id, scanner->error));
}

static ow_status add_joined_merge(reader *in, size_t left_length, ow_error *error) {
    const ow_slice joined = ow_slice_of_text(&in->joined), left = ow_slice_part(joined, 0, left_length),
                   right = ow_slice_part(joined, left_length, joined.length);
    const ow_slice rest = ow_slice_part(right, in->prefix_length, right.length);
    ow_text_truncate(&in->merged, 0);
    ow_text_append(&in->merged, left.data, left.length);
    ow_text_append(&in->merged, rest.data, rest.length);
    if (in->joined.failed || in->merged.failed)
        return ow_out_of_memory(error);
    return ow_bpe_add_merge(&in->tokenizer->bpe, left, right, ow_slice_of_text(&in->merged), error);
}

static ow_status add_merge_line(reader *in, ow_slice line, ow_error *error) {
    if (ow_slice_starts_with(line, ow_slice_of_string("#version")))
        return OW_OK;
    const char *space = memchr(line.data, ' ', line.length);
    if (!space)
        return ow_refuse(error, "a merge must be two tokens with a space between them");
    size_t left_length = (size_t)(space - line.data);
    ow_text_truncate(&in->joined, 0);
    ow_text_append(&in->joined, line.data, left_length);
    ow_text_append(&in->joined, space + 1, line.length - left_length - 1);
    return add_joined_merge(in, left_length, error);
}

static void read_merge_pair(reader *in) {
    ow_scanner *scanner = &in->scanner;
    size_t count = 0, left_length = 0;
    ow_text_truncate(&in->joined, 0);
    ow_scan_enter(scanner, '[');
    for (; count <= 2 && ow_scan_element(scanner) && ow_scan_string(scanner); count++) {
        left_length = in->joined.length;
        ow_text_append(&in->joined, scanner->string.data, scanner->string.length);
    }
    if (scanner->status == OW_OK)
        ow_scan_check(scanner, count == 2 ? add_joined_merge(in, left_length, scanner->error)
                                          : ow_refuse(scanner->error, "a merge must be two tokens"));
}

static void read_merges(reader *in) {
    ow_scanner *scanner = &in->scanner;
    in->prefix_length = json_string_length(json_object_get(in->source->model, "continuing_subword_prefix"));
    ow_scan_enter(scanner, '[');
    while (ow_scan_element(scanner)) {
        if (ow_scan_peek(scanner) == '[')
            read_merge_pair(in);
        else if (ow_scan_string(scanner))
            ow_scan_check(scanner, add_merge_line(in, scanned(in), scanner->error));
    }
}

static ow_status read_merges_text(reader *in, ow_error *error) {
    OW_SCOPED(ow_free_at) char *path = ow_format("%s/merges.txt", in->folder), *data = NULL;
    size_t size = 0;
    OW_TRY(path ? ow_read_whole_file(path, MAX_MERGES_FILE_BYTES, &data, &size, error) : ow_out_of_memory(error));
    for (size_t start = 0, number = 1; start < size; number++) {
        const char *newline = memchr(data + start, '\n', size - start);
        ow_slice line = {data + start, newline ? (size_t)(newline - data) - start : size - start};
        start += line.length + 1;
        line.length -= line.length > 0 && line.data[line.length - 1] == '\r';
        if (line.length > 0)
            OW_TRY(ow_in_context(add_merge_line(in, line, error), error, "%s:%zu: ", path, number));
    }
    return OW_OK;
}

static void read_model_member(reader *in) {
    ow_scanner *scanner = &in->scanner;
    if (ow_scan_key_is(scanner, "vocab")) {
        // A Unigram model has a list here, and is refused by name later.
        if (ow_scan_peek(scanner) == '{')
            read_object(in, read_vocabulary_entry);
        else
            ow_scan_skip(scanner);
    } else if (!ow_scan_key_is(scanner, "merges")) {
        keep_setting(in, in->source->model);
    } else if (in->tokenizer->bpe.vocabulary.count > 0) {
        read_merges(in);
    } else {
        in->merges_came_early = true;
        ow_scan_skip(scanner);
    }
}

static void read_only_merges(reader *in) {
    if (ow_scan_key_is(&in->scanner, "merges"))
        read_merges(in);
    else
        ow_scan_skip(&in->scanner);
}

static void read_only_model_merges(reader *in) {
    if (ow_scan_key_is(&in->scanner, "model"))
        read_object(in, read_only_merges);
    else
        ow_scan_skip(&in->scanner);
}

ow_status ow_added_token_parse(const json_t *value, bool special, ow_arena *arena, ow_added_token *token,
                               ow_error *error) {
    const json_t *content = json_is_object(value) ? json_object_get(value, "content") : value;
    if (!json_is_string(content))
        return ow_refuse(error, "an added or special token must be a string, or an object with \"content\"");
    size_t length = json_string_length(content);
    special = ow_setting_flag(value, "special", special);
    *token = (ow_added_token){.content = {ow_arena_strndup(arena, json_string_value(content), length), length},
                              .special = special,
                              .normalized = ow_setting_flag(value, "normalized", !special),
                              .single_word = ow_setting_flag(value, "single_word", false),
                              .lstrip = ow_setting_flag(value, "lstrip", false),
                              .rstrip = ow_setting_flag(value, "rstrip", false)};
    return token->content.data ? OW_OK : ow_out_of_memory(error);
}

static ow_status list_token(reader *in, ow_added_list *list, const json_t *value, long long id, ow_error *error) {
    if (id < 0 || id >= OW_MAX_TOKEN_IDS)
        return ow_refuse(error, "an added token needs an id from 0 to %d", OW_MAX_TOKEN_IDS - 1);
    ow_added_token token;
    OW_TRY(ow_added_token_parse(value, false, &in->tokenizer->arena, &token, error));
    token.id = (int32_t)id;
    return ow_added_list_append(list, token) ? OW_OK : ow_out_of_memory(error);
}

static void read_file_tokens(reader *in) {
    ow_scanner *scanner = &in->scanner;
    ow_scan_enter(scanner, '[');
    while (ow_scan_element(scanner)) {
        json_t *value = ow_scan_tree(scanner);
        const json_t *id = json_object_get(value, "id");
        if (value)
            ow_scan_check(scanner, list_token(in, &in->source->file_tokens, value,
                                              json_is_integer(id) ? json_integer_value(id) : -1, scanner->error));
        json_decref(value);
    }
}

static void read_tokenizer_member(reader *in) {
    if (ow_scan_key_is(&in->scanner, "model"))
        read_object(in, read_model_member);
    else if (ow_scan_key_is(&in->scanner, "added_tokens"))
        read_file_tokens(in);
    else
        keep_setting(in, in->source->pipeline);
}

// "id": {token}
static void read_config_token(reader *in) {
    ow_scanner *scanner = &in->scanner;
    char *end;
    long long id = strtoll(scanner->string.data, &end, 10);
    bool whole = *end == '\0' && end != scanner->string.data;
    json_t *value = ow_scan_tree(scanner);
    if (value)
        ow_scan_check(scanner, list_token(in, &in->source->config_tokens, value, whole ? id : -1, scanner->error));
    json_decref(value);
}

// "text": id
static void read_legacy_token(reader *in) {
    ow_scanner *scanner = &in->scanner;
    int32_t id = ow_scan_index(scanner, OW_MAX_TOKEN_IDS);
    json_t *text = json_stringn(scanner->string.data, scanner->string.length);
    if (scanner->status == OW_OK)
        ow_scan_check(scanner, list_token(in, &in->source->config_tokens, text, id, scanner->error));
    json_decref(text);
}

static void read_config_member(reader *in) {
    ow_scanner *scanner = &in->scanner;
    const char *key = scanner->string.data;
    if (ow_scan_key_is(scanner, "added_tokens_decoder")) {
        in->source->config_lists_tokens = in->lists_tokens = true;
        in->source->config_tokens.count = 0;
        read_object(in, read_config_token);
    } else if (ow_ends_with(key, "_token") || ow_ends_with(key, "_special_tokens") ||
               ow_scan_key_is(scanner, "tokenizer_class") || ow_scan_key_is(scanner, "add_prefix_space") ||
               ow_scan_key_is(scanner, "legacy") || ow_scan_key_is(scanner, "pretokenize_regex")) {
        keep_setting(in, in->source->config);
    } else {
        ow_scan_skip(scanner);
    }
}

static void read_model_type(reader *in) {
    if (ow_scan_key_is(&in->scanner, "model_type"))
        keep_setting(in, in->source->config);
    else
        ow_scan_skip(&in->scanner);
}

// A folder's list of added tokens replaces an earlier folder's; its other settings replace those of the same name.
static ow_status read_settings(reader *in, const char *folder, ow_error *error) {
    in->folder = folder;
    in->lists_tokens = false;
    OW_TRY(read_optional_file(in, "tokenizer_config.json", read_config_member, error));
    if (in->lists_tokens)
        return OW_OK;
    // added_tokens_decoder supersedes these two.
    OW_TRY(read_optional_file(in, "special_tokens_map.json", read_config_member, error));
    if (!ow_folder_has(folder, "added_tokens.json"))
        return OW_OK;
    in->source->config_lists_tokens = false;
    in->source->config_tokens.count = 0;
    return read_file(in, "added_tokens.json", read_legacy_token, error);
}

static ow_status read_all(reader *in, ow_error *error) {
    if (in->source->has_tokenizer_json) {
        OW_TRY(read_file(in, "tokenizer.json", read_tokenizer_member, error));
        if (in->merges_came_early)
            OW_TRY(read_file(in, "tokenizer.json", read_only_model_merges, error));
    } else if (in->source->from_tiktoken) {
        OW_TRY(ow_tiktoken_read(&in->tokenizer->bpe, in->folder, error));
    } else {
        OW_TRY(read_file(in, "vocab.json", read_vocabulary_entry, error));
        OW_TRY(read_merges_text(in, error));
    }
    OW_TRY(read_optional_file(in, "config.json", read_model_type, error));
    OW_TRY(read_settings(in, in->source->folder, error));
    return in->source->adapter_folder ? read_settings(in, in->source->adapter_folder, error) : OW_OK;
}

ow_status ow_tokenizer_read_files(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error) {
    reader in = {.tokenizer = tokenizer, .source = source, .folder = source->folder};
    ow_status status = read_all(&in, error);
    ow_text_free(&in.joined);
    ow_text_free(&in.merged);
    return status;
}
