// Applies the merges to a piece of text, best first.
#include "format/tokenizer/bpe.h"

#include "base/numbers.h"
#include "format/utf8.h"

#include <string.h>

enum { WINDOW_BYTES = 2048, WINDOW_OVERLAP = 256, MERGED_AWAY = -1 };
#define NO_SYMBOL UINT32_MAX

static void add_symbol(ow_bpe_merger *merger, int32_t id, size_t end) {
    uint32_t index = (uint32_t)merger->symbol_count++;
    merger->symbols[index] = (ow_bpe_symbol){id, index - 1, index + 1, (uint32_t)end};
}

// `unit` stands for the word's bytes [start, end).
static bool add_fallback_symbols(ow_bpe_merger *merger, ow_slice unit, size_t start, size_t end) {
    const int32_t *ids = merger->bpe->fallback_ids;
    for (size_t i = 0; i < unit.length; i++)
        if (ids[(uint8_t)unit.data[i]] < 0)
            return false;
    for (size_t i = 0; i < unit.length; i++)
        add_symbol(merger, ids[(uint8_t)unit.data[i]], OW_MIN(start + i + 1, end));
    return true;
}

static ow_slice with_affixes(const ow_bpe *bpe, ow_slice word, size_t start, size_t width, char *room) {
    const size_t before = start > 0 ? bpe->inner_prefix.length : 0;
    const size_t after = start + width == word.length ? bpe->last_suffix.length : 0;
    memcpy(room, bpe->inner_prefix.data, before);
    memcpy(room + before, word.data + start, width);
    memcpy(room + before + width, bpe->last_suffix.data, after);
    return (ow_slice){room, before + width + after};
}

// A symbol for each unit: a byte in a byte-level model, else a character.
static void start_symbols(ow_bpe_merger *merger, ow_slice word) {
    const ow_bpe *bpe = merger->bpe;
    bool unknown_waits = false;
    char room[2 * OW_MAX_CONTENT_BYTES + 4];
    merger->symbol_count = 0;
    for (size_t start = 0, width; start < word.length; start += width) {
        width = bpe->byte_level ? 1 : ow_utf8_width(word.data[start]);
        const ow_slice unit = ow_bpe_has_affixes(bpe) ? with_affixes(bpe, word, start, width, room)
                                                      : (ow_slice){word.data + start, width};
        int32_t id =
            unit.length == 1 ? bpe->byte_ids[(uint8_t)unit.data[0]] : ow_vocabulary_find(&bpe->vocabulary, unit);
        if (id < 0 && add_fallback_symbols(merger, unit, start, start + width))
            continue;
        if (unknown_waits && (id >= 0 || !bpe->fuse_unknown))
            add_symbol(merger, bpe->unknown_id, start);
        unknown_waits = id < 0 && bpe->unknown_id >= 0;
        if (id >= 0)
            add_symbol(merger, id, start + width);
    }
    if (unknown_waits)
        add_symbol(merger, bpe->unknown_id, word.length);
}

// Queues the merge of a symbol with its successor, if there is one.
static inline void offer_merge(ow_bpe_merger *merger, uint32_t left) {
    if (left == NO_SYMBOL || merger->symbols[left].next == merger->symbol_count)
        return;
    const ow_bpe_symbol *first = &merger->symbols[left];
    uint32_t tag, slot = *ow_bpe_pair_slot(merger->bpe, first->id, merger->symbols[first->next].id, &tag);
    if (slot == 0)
        return;
    uint64_t entry = (uint64_t)((slot & OW_RANK_MASK) - 1) << 32 | left;
    size_t at = merger->heap_count++;
    for (; at > 0 && merger->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        merger->heap[at] = merger->heap[(at - 1) / 2];
    merger->heap[at] = entry;
}

static uint64_t take_best_merge(ow_bpe_merger *merger) {
    uint64_t *heap = merger->heap;
    size_t count = --merger->heap_count, at = 0;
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

static void merge_symbols(ow_bpe_merger *merger) {
    ow_bpe_symbol *symbols = merger->symbols;
    for (uint32_t i = 0; i < merger->symbol_count; i++)
        offer_merge(merger, i);
    while (merger->heap_count > 0) {
        uint64_t entry = take_best_merge(merger);
        const ow_merge *merge = &merger->bpe->merges[entry >> 32];
        uint32_t index = (uint32_t)entry;
        ow_bpe_symbol *left = &symbols[index];
        if (left->id != merge->left || left->next == merger->symbol_count || symbols[left->next].id != merge->right)
            continue;
        ow_bpe_symbol *right = &symbols[left->next];
        *left = (ow_bpe_symbol){merge->merged, left->previous, right->next, right->end};
        right->id = MERGED_AWAY;
        if (left->next < merger->symbol_count)
            symbols[left->next].previous = index;
        offer_merge(merger, left->previous);
        offer_merge(merger, index);
    }
}

static bool merge_whole(ow_bpe_merger *merger, ow_slice word, size_t offset, ow_tokens *tokens) {
    const ow_bpe *bpe = merger->bpe;
    const size_t most =
        word.length + (bpe->byte_fallback ? word.length * bpe->inner_prefix.length + bpe->last_suffix.length : 0);
    // Each merge takes one entry from the heap and adds at most two.
    if (most >= NO_SYMBOL || !OW_GROW(merger->symbols, merger->symbol_capacity, most) ||
        !OW_GROW(merger->heap, merger->heap_capacity, 2 * most))
        return false;
    start_symbols(merger, word);
    merge_symbols(merger);
    for (uint32_t i = 0; i < merger->symbol_count; i = merger->symbols[i].next)
        if (!ow_tokens_append(tokens, merger->symbols[i].id, offset + merger->symbols[i].end))
            return false;
    return true;
}

// Drops the tokens near a window's end, which the text after it could change. Returns where the next window starts, or
// the start of this one if no token can be kept. The first dropped token stays readable.
static size_t trim_window(const ow_bpe *bpe, ow_slice word, size_t offset, size_t start, ow_tokens *tokens,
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
bool ow_bpe_merge(ow_bpe_merger *merger, ow_slice word, size_t offset, ow_tokens *tokens) {
    const ow_bpe *bpe = merger->bpe;
    size_t before = tokens->count;
    bool windowed =
        word.length > WINDOW_BYTES && (bpe->unknown_id < 0 || bpe->covers_every_byte) && !ow_bpe_has_affixes(bpe);
    int32_t expected_id = -1;
    for (size_t start = 0; windowed;) {
        size_t end = OW_MIN(start + WINDOW_BYTES, word.length), first = tokens->count;
        while (!bpe->byte_level && end < word.length && ow_utf8_continues(word.data[end]))
            end++;
        if (!merge_whole(merger, (ow_slice){word.data + start, end - start}, offset + start, tokens))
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
    return merge_whole(merger, word, offset, tokens);
}

void ow_bpe_merger_free(ow_bpe_merger *merger) {
    ow_free(merger->symbols);
    ow_free(merger->heap);
}
