// The keys that settings.c writes and config.c reads.
#pragma once

#include "model/gguf/mapping.h"

#define WINDOW "attention.sliding_window"
#define PATTERN "attention.sliding_window_pattern"
#define INTERVAL "full_attention_interval"
#define RECURRENT "attention.recurrent_layers"
#define KV_HEADS "attention.head_count_kv"
#define FEED_FORWARD "feed_forward_length"
#define DENSE_LAYERS "leading_dense_block_count"
#define GATING "expert_gating_func"
#define NORMALIZED_GATES "expert_weights_norm"
#define QUERY_RANK "attention.q_lora_rank"
#define LATENT_KEY_SIZE "attention.key_length_mla"
#define LATENT_VALUE_SIZE "attention.value_length_mla"
#define SCORE_GROWTH "rope.scaling.yarn_log_multiplier"
#define INDEX_BLOCKS "attention.compress_ratios"
#define NGRAM_LAYERS "ple.layers"
#define NGRAM_LENGTH "ple.ngram_size"
#define NGRAM_HEADS "ple.heads_per_ngram"
#define NGRAM_TAPS "ple.conv_kernel"
#define NGRAM_END "ple.eos_token_id"
#define NGRAM_COLS "embedding_length_per_layer_input"
#define NGRAM_MULTIPLIERS "ple.layer_multipliers"
#define NGRAM_HEAD_ROWS "ple.head_vocab_sizes"
#define NGRAM_HEAD_STARTS "ple.head_offsets"
#define QUERY_SCALAR OW_GGUF_OWN "query_pre_attn_scalar"

typedef struct {
    const char *key, *config_key; // the second is NULL for a key that only llama.cpp needs
    uint32_t traits;
    size_t field; // of an ow_gguf_outline. It is not written if it is 0, unless `needed`.
    bool real, needed;
} ow_gguf_setting;

// It ends with a NULL key. Of rows with the same key, the first that fits gives config.json its value.
extern const ow_gguf_setting ow_gguf_setting_table[];
// That first row, or NULL.
const ow_gguf_setting *ow_gguf_setting_for(const ow_gguf_architecture *architecture, const char *key);

// ollama.c. It leaves any other file as it is.
ow_status ow_gguf_translate_ollama(ow_gguf *gguf, ow_error *error);
// unread_keys.c: the first key that is not read and could change what the model computes, or NULL.
const char *ow_gguf_unread_key(const ow_gguf *gguf, const ow_gguf_architecture *architecture);
