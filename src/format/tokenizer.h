// Hugging Face tokenizers: the same ids from the same files as transformers 5's AutoTokenizer, for BPE models. Which
// characters count as letters, digits and marks follows the Unicode versions of the linked PCRE2 and utf8proc.
#pragma once

#include "base/text.h"

typedef struct ow_tokenizer ow_tokenizer;

// Growing arrays; a zeroed one is empty. Token i covers bytes [ends[i - 1], ends[i]) of the encoded text, so `ends`
// never falls and the last is the text's length. A token that stands for no text, such as an added BOS, is empty.
typedef struct {
    int32_t *ids;
    uint32_t *ends;
    size_t count, capacity;
} ow_tokens;

void ow_tokens_free(ow_tokens *tokens);

// True if the folder has a tokenizer's files.
bool ow_tokenizer_exists(const char *folder);
ow_status ow_tokenizer_load(const char *folder, ow_tokenizer **tokenizer, ow_error *error);
// True if the folder says which tokens are added or special, with or without a vocabulary.
bool ow_tokenizer_has_settings(const char *folder);
// The vocabulary of `folder`, with the settings of `adapter_folder` over its own. That may be NULL, or the same folder.
// Settings that were written for another vocabulary are refused.
ow_status ow_tokenizer_load_with(const char *folder, const char *adapter_folder, ow_tokenizer **tokenizer,
                                 ow_error *error);
void ow_tokenizer_free(ow_tokenizer *tokenizer);

// One more than the highest id.
int32_t ow_tokenizer_size(const ow_tokenizer *tokenizer);
// The text of a special token by its key in tokenizer_config.json, such as "eos_token"; NULL if it has none.
const char *ow_tokenizer_special_text(const ow_tokenizer *tokenizer, const char *key);
// Its id, or -1.
int32_t ow_tokenizer_special_id(const ow_tokenizer *tokenizer, const char *key);
// True for an added token marked as special, which decoding may skip.
bool ow_tokenizer_is_special(const ow_tokenizer *tokenizer, int32_t id);

// A tokenizer is read-only once loaded. Each thread encodes with an encoder of its own, which holds a bounded cache.
typedef struct ow_encoder ow_encoder;
ow_status ow_encoder_new(const ow_tokenizer *tokenizer, ow_encoder **encoder, ow_error *error);
void ow_encoder_free(ow_encoder *encoder);
OW_RELEASE_AT(ow_encoder_free, ow_encoder *)
// Replaces `tokens` with those of UTF-8 text, which may hold NULs. `add_special` is transformers' add_special_tokens.
ow_status ow_encode(ow_encoder *encoder, const char *text, size_t length, bool add_special, ow_tokens *tokens,
                    ow_error *error);

// Appends the bytes of one token, which need not be whole UTF-8. `first` is true for a text's first token, from which
// some tokenizers strip a space. An id that the tokenizer lacks appends nothing.
void ow_decode_token(const ow_tokenizer *tokenizer, int32_t id, bool first, ow_text *text);
// Appends what ids[index] adds to the text of the ids before it, which leaves out special tokens. Unlike the above,
// this serves decoders that look at a token's neighbours.
void ow_decode_next(const ow_tokenizer *tokenizer, const int32_t *ids, size_t index, ow_text *text);
