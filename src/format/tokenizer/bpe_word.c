#include "format/tokenizer/bpe.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "format/tokenizer/alphabet.h"
#include "format/utf8.h"

#include <string.h>

enum { CACHE_BITS = 14, CACHED_BYTES = 24, CACHED_TOKENS = 7, MERGED_AWAY = -1 };
enum { WINDOW_BYTES = 2048, WINDOW_OVERLAP = 256 };
#define NO_SYMBOL UINT32_MAX

// 64 bytes. The key and the length together identify the word.
typedef struct {
    uint64_t key[CACHED_BYTES / 8];
    int32_t ids[CACHED_TOKENS];
    uint8_t ends[CACHED_TOKENS], length, count;
} cached_word;

// A token in the making, in a doubly linked list. A merge keeps the left one.
typedef struct {
    int32_t id;
    uint32_t previous, next, end;
} symbol;

struct ow_bpe_worker {
    const ow_bpe *bpe;
    cached_word *cache;
    char *spelling; // a word in the byte alphabet, if it is no longer than the longest token
    symbol *symbols;
    size_t symbol_count, symbol_capacity;
    uint64_t *heap; // rank << 32 | left symbol, least first; it may hold merges that no longer apply
    size_t heap_count, heap_capacity;
};

ow_bpe_worker *ow_bpe_worker_new(const ow_bpe *bpe) {
    ow_bpe_worker *worker = ow_alloc(1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->bpe = bpe;
    worker->cache = ow_pages_alloc(sizeof(cached_word) << CACHE_BITS);
    worker->spelling = ow_alloc(bpe->vocabulary.longest, 2);
    if (worker->cache && worker->spelling)
        return worker;
    ow_bpe_worker_free(worker);
    return NULL;
}

void ow_bpe_worker_free(ow_bpe_worker *worker) {
    if (!worker)
        return;
    if (worker->cache)
        ow_pages_free(worker->cache, sizeof(cached_word) << CACHE_BITS);
    ow_free(worker->spelling);
    ow_free(worker->symbols);
    ow_free(worker->heap);
    ow_free(worker);
}

static inline bool reserve_tokens(ow_tokens *tokens, size_t more) {
    size_t needed = tokens->count + more, capacity = tokens->capacity;
    return needed <= capacity ||
           (OW_GROW(tokens->ids, capacity, needed) && OW_GROW(tokens->ends, tokens->capacity, needed));
}

bool ow_tokens_append(ow_tokens *tokens, int32_t id, size_t end) {
    if (!reserve_tokens(tokens, 1))
        return false;
    tokens->ids[tokens->count] = id;
    tokens->ends[tokens->count++] = (uint32_t)end;
    return true;
}

void ow_tokens_free(ow_tokens *tokens) {
    ow_free(tokens->ids);
    ow_free(tokens->ends);
    *tokens = (ow_tokens){0};
}

static void add_symbol(ow_bpe_worker *worker, int32_t id, size_t end) {
    uint32_t index = (uint32_t)worker->symbol_count++;
    worker->symbols[index] = (symbol){id, index - 1, index + 1, (uint32_t)end};
}

static bool add_fallback_symbols(ow_bpe_worker *worker, ow_bytes word, size_t start, size_t end) {
    const int32_t *ids = worker->bpe->fallback_ids;
    for (size_t i = start; i < end; i++)
        if (ids[(uint8_t)word.data[i]] < 0)
            return false;
    for (size_t i = start; i < end; i++)
        add_symbol(worker, ids[(uint8_t)word.data[i]], i + 1);
    return true;
}

// A symbol for each unit: a byte in a byte-level model, else a character.
static void start_symbols(ow_bpe_worker *worker, ow_bytes word) {
    const ow_bpe *bpe = worker->bpe;
    bool unknown_waits = false;
    worker->symbol_count = 0;
    for (size_t start = 0, width; start < word.length; start += width) {
        width = bpe->byte_level ? 1 : ow_utf8_width(word.data[start]);
        int32_t id = width == 1 ? bpe->byte_ids[(uint8_t)word.data[start]]
                                : ow_vocabulary_find(&bpe->vocabulary, (ow_bytes){word.data + start, width});
        if (id < 0 && add_fallback_symbols(worker, word, start, start + width))
            continue;
        if (unknown_waits && (id >= 0 || !bpe->fuse_unknown))
            add_symbol(worker, bpe->unknown_id, start);
        unknown_waits = id < 0 && bpe->unknown_id >= 0;
        if (id >= 0)
            add_symbol(worker, id, start + width);
    }
    if (unknown_waits)
        add_symbol(worker, bpe->unknown_id, word.length);
}

// Queues the merge of a symbol with its successor, if there is one.
static inline void offer_merge(ow_bpe_worker *worker, uint32_t left) {
    if (left == NO_SYMBOL || worker->symbols[left].next == worker->symbol_count)
        return;
    const symbol *first = &worker->symbols[left];
    uint32_t tag, slot = *ow_bpe_pair_slot(worker->bpe, first->id, worker->symbols[first->next].id, &tag);
    if (slot == 0)
        return;
    uint64_t entry = (uint64_t)((slot & OW_RANK_MASK) - 1) << 32 | left;
    size_t at = worker->heap_count++;
    for (; at > 0 && worker->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        worker->heap[at] = worker->heap[(at - 1) / 2];
    worker->heap[at] = entry;
}

static uint64_t take_best_merge(ow_bpe_worker *worker) {
    uint64_t *heap = worker->heap;
    size_t count = --worker->heap_count, at = 0;
    uint64_t best = heap[0], last = heap[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

static void merge_symbols(ow_bpe_worker *worker) {
    symbol *symbols = worker->symbols;
    for (uint32_t i = 0; i < worker->symbol_count; i++)
        offer_merge(worker, i);
    while (worker->heap_count > 0) {
        uint64_t entry = take_best_merge(worker);
        const ow_merge *merge = &worker->bpe->merges[entry >> 32];
        uint32_t index = (uint32_t)entry;
        symbol *left = &symbols[index];
        if (left->id != merge->left || left->next == worker->symbol_count || symbols[left->next].id != merge->right)
            continue;
        symbol *right = &symbols[left->next];
        *left = (symbol){merge->merged, left->previous, right->next, right->end};
        right->id = MERGED_AWAY;
        if (left->next < worker->symbol_count)
            symbols[left->next].previous = index;
        offer_merge(worker, left->previous);
        offer_merge(worker, index);
    }
}

static bool encode_by_merging(ow_bpe_worker *worker, ow_bytes word, size_t offset, ow_tokens *tokens) {
    // Each merge takes one entry from the heap and adds at most two.
    if (!OW_GROW(worker->symbols, worker->symbol_capacity, word.length) ||
        !OW_GROW(worker->heap, worker->heap_capacity, 2 * word.length))
        return false;
    start_symbols(worker, word);
    merge_symbols(worker);
    for (uint32_t i = 0; i < worker->symbol_count; i = worker->symbols[i].next)
        if (!ow_tokens_append(tokens, worker->symbols[i].id, offset + worker->symbols[i].end))
            return false;
    return true;
}

// Drops the tokens near a window's end, which the text after it could change. Returns where the next window starts, or
// the start of this one if no token can be kept. The first dropped token stays readable.
static size_t trim_window(const ow_bpe *bpe, ow_bytes word, size_t offset, size_t start, ow_tokens *tokens,
                          size_t first) {
    while (tokens->count > first + 1) {
        tokens->count--;
        size_t end = tokens->ends[tokens->count - 1] - offset;
        if (end <= start + WINDOW_BYTES - WINDOW_OVERLAP && (bpe->byte_level || !ow_utf8_continues(word.data[end])))
            return end;
    }
    return start;
}

// Merging takes some 24 bytes for each byte of a word, so a long one goes through overlapping windows. A list of tokens
// is a word's encoding exactly if each two neighbours are the encoding of their own text. Neighbours within a window
// are. So the result is exact if each window starts with the token that the one before it had in that place.
static bool encode_in_windows(ow_bpe_worker *worker, ow_bytes word, size_t offset, ow_tokens *tokens) {
    const ow_bpe *bpe = worker->bpe;
    size_t before = tokens->count;
    bool windowed = word.length > WINDOW_BYTES && (bpe->unknown_id < 0 || bpe->covers_every_byte);
    int32_t expected_id = -1;
    for (size_t start = 0; windowed;) {
        size_t end = OW_MIN(start + WINDOW_BYTES, word.length), first = tokens->count;
        while (!bpe->byte_level && end < word.length && ow_utf8_continues(word.data[end]))
            end++;
        if (!encode_by_merging(worker, (ow_bytes){word.data + start, end - start}, offset + start, tokens))
            return false;
        if (tokens->count == first || (start > 0 && tokens->ids[first] != expected_id))
            break;
        if (end == word.length)
            return true;
        size_t next = trim_window(bpe, word, offset, start, tokens, first);
        if (next == start)
            break;
        expected_id = tokens->ids[tokens->count];
        start = next;
    }
    tokens->count = before;
    return encode_by_merging(worker, word, offset, tokens);
}

// The token that is the whole word, where the model prefers that to merging; else -1.
static int32_t whole_word_id(ow_bpe_worker *worker, ow_bytes word) {
    const ow_bpe *bpe = worker->bpe;
    if (!bpe->ignore_merges || word.length > bpe->vocabulary.longest)
        return -1;
    if (!bpe->byte_level)
        return ow_vocabulary_find(&bpe->vocabulary, word);
    size_t length = 0;
    for (size_t i = 0; i < word.length; i++)
        length += ow_alphabet_spell((uint8_t)word.data[i], worker->spelling + length);
    return ow_vocabulary_find(&bpe->vocabulary, (ow_bytes){worker->spelling, length});
}

static bool encode_uncached(ow_bpe_worker *worker, ow_bytes word, size_t offset, ow_tokens *tokens) {
    int32_t id = whole_word_id(worker, word);
    return id >= 0 ? ow_tokens_append(tokens, id, offset + word.length)
                   : encode_by_merging(worker, word, offset, tokens);
}

// Up to 8 bytes as a number that is different for different bytes of one length. It reads nothing past them.
static inline uint64_t load_key_part(const char *bytes, size_t length) {
    if (length < 4)
        return (uint64_t)(uint8_t)bytes[0] << 16 | (uint64_t)(uint8_t)bytes[length / 2] << 8 |
               (uint8_t)bytes[length - 1];
    uint32_t head, tail;
    memcpy(&head, bytes, 4);
    memcpy(&tail, bytes + (length < 8 ? length : 8) - 4, 4);
    return (uint64_t)head << 32 | tail;
}

static bool encode_short(ow_bpe_worker *worker, ow_bytes word, size_t offset, ow_tokens *tokens) {
    uint64_t first = load_key_part(word.data, word.length);
    uint64_t second = word.length > 8 ? load_key_part(word.data + 8, word.length - 8) : 0;
    uint64_t third = word.length > 16 ? load_key_part(word.data + 16, word.length - 16) : 0;
    uint64_t hash = (first + word.length) * 0x9e3779b97f4a7c15U + (second ^ third * 31) * 0xbf58476d1ce4e5b9U;
    cached_word *entry = &worker->cache[hash >> (64 - CACHE_BITS)];
    size_t start = tokens->count;
    if (entry->length == word.length && entry->key[0] == first && entry->key[1] == second && entry->key[2] == third) {
        if (!reserve_tokens(tokens, CACHED_TOKENS))
            return false;
        for (size_t i = 0; i < entry->count; i++) {
            tokens->ids[start + i] = entry->ids[i];
            tokens->ends[start + i] = (uint32_t)offset + entry->ends[i];
        }
        tokens->count += entry->count;
        return true;
    }
    if (!encode_uncached(worker, word, offset, tokens))
        return false;
    size_t count = tokens->count - start;
    if (count > CACHED_TOKENS)
        return true;
    *entry = (cached_word){.key = {first, second, third}, .length = (uint8_t)word.length, .count = (uint8_t)count};
    for (size_t i = 0; i < count; i++) {
        entry->ids[i] = tokens->ids[start + i];
        entry->ends[i] = (uint8_t)(tokens->ends[start + i] - offset);
    }
    return true;
}

static inline bool joinable(const ow_bpe *bpe, char before, char after) {
    return bpe->joinable[(uint8_t)before][(uint8_t)after / 8] >> (uint8_t)after % 8 & 1;
}

// A metaspace model's "word" is the whole text. Cut where no token can span, its parts are short enough to cache.
static bool encode_in_parts(ow_bpe_worker *worker, ow_bytes word, size_t offset, ow_tokens *tokens) {
    const ow_bpe *bpe = worker->bpe;
    for (size_t start = 0, end; start < word.length; start = end) {
        end = start + 1;
        while (end < word.length && joinable(bpe, word.data[end - 1], word.data[end]))
            end++;
        ow_bytes part = {word.data + start, end - start};
        // With ignore_merges the cache answers for whole words, and a part of one may encode differently.
        bool cached = part.length <= CACHED_BYTES && !bpe->ignore_merges;
        if (!(cached ? encode_short : encode_in_windows)(worker, part, offset + start, tokens))
            return false;
    }
    return true;
}

bool ow_bpe_encode(ow_bpe_worker *worker, ow_bytes word, size_t offset, ow_tokens *tokens) {
    if (word.length <= CACHED_BYTES)
        return word.length == 0 || encode_short(worker, word, offset, tokens);
    int32_t id = whole_word_id(worker, word);
    return id >= 0 ? ow_tokens_append(tokens, id, offset + word.length) : encode_in_parts(worker, word, offset, tokens);
}
