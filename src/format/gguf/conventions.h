// How llama.cpp describes a tokenizer: what packing one into a GGUF file and unpacking one share.
#pragma once

#include "format/gguf/tokenizer.h"
#include "format/tokenizer/internal.h"

#define OW_GGUF_TOKENIZER "tokenizer.ggml."

// The numbers are the format's.
typedef enum {
    OW_TOKEN_NORMAL = 1,
    OW_TOKEN_UNKNOWN,
    OW_TOKEN_CONTROL,
    OW_TOKEN_USER_DEFINED,
    OW_TOKEN_UNUSED,
    OW_TOKEN_BYTE,
} ow_token_kind;

// How byte-level BPE cuts text into words. A GGUF file holds only the name.
typedef struct {
    const char *names;       // each followed by a space; the first is the one that is written
    const char *patterns[6]; // applied in turn; NULL after the last
    bool composes;           // text is first normalized to NFC
    bool ignores_merges;     // a word that is a token is taken whole
    bool adds_bos;           // unless the file says
} ow_gguf_splitter;

// NULL past the last.
const ow_gguf_splitter *ow_gguf_splitter_at(size_t index);

// The keys of one special token, in tokenizer_config.json and after OW_GGUF_TOKENIZER.
typedef struct {
    const char *key, *gguf_key;
} ow_gguf_special;

const ow_gguf_special *ow_gguf_special_at(size_t index);
// Keys for more tokens that end an answer, after OW_GGUF_TOKENIZER.
extern const char *const ow_gguf_stop_keys[2];
// Keys of the two templates of ow_gguf_vocabulary.
extern const char *const ow_gguf_template_keys[2];

// True for a model's name by which llama.cpp lets special tokens swallow the white space after them.
bool ow_gguf_name_strips(const char *name);
