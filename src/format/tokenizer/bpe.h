// Byte-pair encoding: the model's tables (bpe_model.c), merging (bpe_merge.c), and a word's tokens (bpe_word.c).
#pragma once

#include "base/memory.h"
#include "format/tokenizer.h"
#include "format/tokenizer/vocabulary.h"

typedef struct {
    int32_t left, right, merged;
} ow_merge;

// A slot of the pair table holds rank + 1 in these bits. The others hold part of the pair's hash, so that most pairs
// without a merge are ruled out with no second load.
#define OW_RANK_MASK ((1U << 22) - 1)

// Of the short strings among a tokenizer's settings.
enum { OW_MAX_CONTENT_BYTES = 32 };

typedef struct {
    ow_vocabulary vocabulary;
    ow_merge *merges; // by rank
    size_t merge_count, merge_capacity;
    bool byte_level, byte_fallback, fuse_unknown, ignore_merges;
    ow_slice inner_prefix, last_suffix; // on each character of a word but its first, and on its last
    int32_t unknown_id;                 // or -1, and then a character without a token is dropped

    // Made by ow_bpe_finish.
    uint32_t *pair_slots;
    size_t pair_mask;
    int32_t byte_ids[256];     // the token of a one-byte unit, or -1
    int32_t fallback_ids[256]; // <0xNN>, or -1
    bool covers_every_byte;    // so that the unknown token is never needed
    // Bit (a, b) is clear if no token can span byte a followed by byte b. A word cut there gives the same tokens.
    uint8_t joinable[256][32];
} ow_bpe;

static inline bool ow_bpe_has_affixes(const ow_bpe *bpe) {
    return bpe->inner_prefix.length + bpe->last_suffix.length > 0;
}

// Appends the merge of next rank.
ow_status ow_bpe_add_merge(ow_bpe *bpe, ow_slice left, ow_slice right, ow_slice merged, ow_error *error);
// False if the model must be given text that is spelled in the byte alphabet, and cannot be `byte_level`.
bool ow_bpe_can_read_bytes(ow_bpe *bpe);
// Call once the vocabulary, the merges and the options are set.
ow_status ow_bpe_finish(ow_bpe *bpe, ow_error *error);
void ow_bpe_free(ow_bpe *bpe);

// The slot that holds the pair, or the empty one where it belongs. *tag is what the slot holds beside the rank.
static inline uint32_t *ow_bpe_pair_slot(const ow_bpe *bpe, int32_t left, int32_t right, uint32_t *tag) {
    uint64_t hash = ((uint64_t)left << 22 | (uint64_t)right) * 0x9e3779b97f4a7c15U;
    *tag = (uint32_t)hash & ~OW_RANK_MASK;
    for (uint64_t probe = hash >> 40;; probe++) {
        uint32_t *slot = &bpe->pair_slots[probe & bpe->pair_mask];
        if (*slot == 0)
            return slot;
        if ((*slot & ~OW_RANK_MASK) != *tag)
            continue;
        const ow_merge *merge = &bpe->merges[(*slot & OW_RANK_MASK) - 1];
        if (merge->left == left && merge->right == right)
            return slot;
    }
}

// A token in the making, in a doubly linked list. A merge keeps the left one.
typedef struct {
    int32_t id;
    uint32_t previous, next, end;
} ow_bpe_symbol;

// Working memory. Start with only `bpe` set.
typedef struct {
    const ow_bpe *bpe;
    ow_bpe_symbol *symbols;
    size_t symbol_count, symbol_capacity;
    uint64_t *heap; // rank << 32 | left symbol, least first; it may hold merges that no longer apply
    size_t heap_count, heap_capacity;
} ow_bpe_merger;

// As ow_bpe_encode, but by merging alone.
bool ow_bpe_merge(ow_bpe_merger *merger, ow_slice word, size_t offset, ow_tokens *tokens);
void ow_bpe_merger_free(ow_bpe_merger *merger);

// One thread's cache of words and working memory.
typedef struct ow_bpe_worker ow_bpe_worker;

// NULL if there is no memory.
ow_bpe_worker *ow_bpe_worker_new(const ow_bpe *bpe);
void ow_bpe_worker_free(ow_bpe_worker *worker);
// Appends the tokens of a word that starts at byte `offset` of its text. False if there is no memory.
bool ow_bpe_encode(ow_bpe_worker *worker, ow_slice word, size_t offset, ow_tokens *tokens);

// Both are false if there is no memory.
static inline bool ow_tokens_reserve(ow_tokens *tokens, size_t more) {
    size_t needed = tokens->count + more, capacity = tokens->capacity;
    return needed <= capacity ||
           (OW_GROW(tokens->ids, capacity, needed) && OW_GROW(tokens->ends, tokens->capacity, needed));
}

static inline bool ow_tokens_append(ow_tokens *tokens, int32_t id, size_t end) {
    if (!ow_tokens_reserve(tokens, 1))
        return false;
    tokens->ids[tokens->count] = id;
    tokens->ends[tokens->count++] = (uint32_t)end;
    return true;
}
