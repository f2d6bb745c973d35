// A loaded tokenizer. Text passes through: added tokens, the normalizer's stages, added tokens that are matched after
// normalizing, the pre-tokenizer's stages, and the model.
#pragma once

#include "base/memory.h"
#include "format/json.h"
#include "format/tokenizer/added.h"
#include "format/tokenizer/bpe.h"
#include "format/tokenizer/stage.h"

#include <string.h>

#define OW_TIKTOKEN_FILE "tiktoken.model"
#define OW_SPACE_MARK "\xe2\x96\x81" // SentencePiece's
#define OW_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
// Kimi's. Its classes of letters and marks leave out Han, and are written here by what else they leave out.
#define OW_KIMI_LETTERS(other_case) "[^" other_case "\\p{Han}\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}]"
#define OW_KIMI_WORD(upper_count, lower_count)                                                                    \
    "[^\\r\\n\\p{L}\\p{N}]?" OW_KIMI_LETTERS("\\p{Ll}") upper_count OW_KIMI_LETTERS("\\p{Lu}\\p{Lt}") lower_count \
        "(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
#define OW_KIMI_PATTERN                                                                                      \
    "\\p{Han}+|" OW_KIMI_WORD("*", "+") OW_KIMI_WORD("+", "*") "\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" \
                                                               "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

enum { OW_MAX_STAGES = 16, OW_MAX_AFFIX_TOKENS = 16 };

// Tokens that add_special puts on one side of the text.
typedef struct {
    int32_t ids[OW_MAX_AFFIX_TOKENS];
    size_t count;
} ow_token_affix;

typedef enum {
    OW_DECODE_BYTE_LEVEL,
    OW_DECODE_BYTE_FALLBACK,
    OW_DECODE_REPLACE,
    OW_DECODE_STRIP,
    OW_DECODE_METASPACE,
    OW_DECODE_WORD_PIECE,
    OW_DECODE_WORD_END,
    OW_DECODE_CTC,
} ow_decoder_kind;

typedef struct {
    ow_decoder_kind kind;
    bool fused;          // an earlier step has joined the tokens, so this one takes the whole text for a single token
    ow_slice mark;       // what it looks for; for CTC, the padding
    ow_slice content;    // REPLACE: the replacement. CTC: the mark between words
    ow_pattern *pattern; // REPLACE, in place of a mark
    size_t start, stop;  // STRIP: how many marks go from each end
    bool drops_first;    // METASPACE: the first token's marks
    bool cleans;         // WORD_PIECE and CTC: spaces before punctuation and contractions go
} ow_decoder_step;

typedef struct {
    ow_decoder_step steps[OW_MAX_STAGES];
    size_t count;
    bool space_between; // there is no decoder
    bool fused;         // by the steps so far
    bool minds_last;    // a text's last token reads differently
    bool skips_repeats; // of a token
} ow_decoding;

struct ow_tokenizer {
    ow_arena arena;
    ow_bpe bpe;
    ow_tokenizer_stage stages[OW_MAX_STAGES];
    size_t stage_count, normalizer_count; // the normalizer's stages come first
    ow_added_list added;
    ow_vocabulary added_indices; // text → index in `added`
    uint32_t *added_by_id;       // index + 1, or 0
    ow_added_trie raw_trie, normalized_trie;
    ow_token_affix before, after;
    ow_decoding decoding;
    json_t *special_texts; // such as "eos_token" → its text
    int32_t size;
};

// What the files say, apart from the vocabulary and the merges. It lasts only while loading.
typedef struct {
    const char *folder;
    const char *adapter_folder; // NULL, or another whose settings go over those of the first
    bool has_tokenizer_json, from_tiktoken;
    json_t *pipeline; // tokenizer.json's normalizer, pre_tokenizer, post_processor and decoder
    json_t *model;    // its model's options
    json_t *config;   // from tokenizer_config.json, and special_tokens_map.json
    ow_added_list file_tokens, config_tokens;
    bool config_lists_tokens; // it has added_tokens_decoder
    bool rebuilt;             // a transformers class replaced the file's pipeline
    bool resets_special_tokens;
} ow_tokenizer_source;

// files.c
ow_status ow_tokenizer_read_files(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error);
// From a string or an object with "content". `special` is the default of that flag.
ow_status ow_added_token_parse(const json_t *value, bool special, ow_arena *arena, ow_added_token *token,
                               ow_error *error);
// tiktoken.c. The first reads the vocabulary and derives the merges. The second, once the settings are read, supplies
// what such a model has only in its Python code.
ow_status ow_tiktoken_read(ow_bpe *bpe, const char *folder, ow_error *error);
ow_status ow_tiktoken_complete(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error);
// classes.c: changes the source as transformers' class for this tokenizer does.
ow_status ow_tokenizer_apply_class(ow_tokenizer_source *source, ow_error *error);
// Components of tokenizer.json, or NULL if memory ran out. `strip` drops the space that was put before the text.
json_t *ow_replace_component(const char *from, const char *to);
json_t *ow_mark_decoder(bool strip);
// pipeline.c: the stages, the affixes, the decoding and the model's options.
ow_status ow_tokenizer_build_pipeline(ow_tokenizer *tokenizer, const ow_tokenizer_source *source, ow_error *error);
// special.c: added and special tokens, and the tokenizer's size.
ow_status ow_tokenizer_add_tokens(ow_tokenizer *tokenizer, ow_tokenizer_source *source, ow_error *error);
// Says that the adapter's settings are for a vocabulary that it lacks.
#define OW_LACKS_VOCABULARY                                                                                      \
    "; the adapter has a tokenizer of its own, but no tokenizer.json. Load it with transformers' AutoTokenizer " \
    "and call save_pretrained, which writes that file"
// The id of an added or ordinary token, or -1.
int32_t ow_tokenizer_find(const ow_tokenizer *tokenizer, ow_slice text);
// The added token with this id, or NULL.
const ow_added_token *ow_tokenizer_added(const ow_tokenizer *tokenizer, int32_t id);

// A member that is a string, else `otherwise`.
static inline const char *ow_setting_text(const json_t *object, const char *key, const char *otherwise) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

static inline bool ow_setting_flag(const json_t *object, const char *key, bool otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

static inline bool ow_setting_is_set(const json_t *value) {
    return value && !json_is_null(value);
}
