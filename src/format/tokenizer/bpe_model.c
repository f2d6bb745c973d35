#include "format/tokenizer/bpe.h"

#include "base/memory.h"
#include "format/tokenizer/alphabet.h"
#include "format/utf8.h"

#include <stdio.h>
#include <string.h>

ow_status ow_bpe_add_merge(ow_bpe *bpe, ow_slice left, ow_slice right, ow_slice merged, ow_error *error) {
    ow_merge merge = {ow_vocabulary_find(&bpe->vocabulary, left), ow_vocabulary_find(&bpe->vocabulary, right),
                      ow_vocabulary_find(&bpe->vocabulary, merged)};
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0)
        return ow_refuse(error, "the merge of \"%.*s\" and \"%.*s\" needs a token that the vocabulary lacks",
                         (int)left.length, left.data, (int)right.length, right.data);
    if (bpe->merge_count >= OW_RANK_MASK)
        return ow_refuse(error, "a tokenizer may have at most %u merges", OW_RANK_MASK);
    if (!OW_GROW(bpe->merges, bpe->merge_capacity, bpe->merge_count + 1))
        return ow_out_of_memory(error);
    bpe->merges[bpe->merge_count++] = merge;
    return OW_OK;
}

static void find_byte_tokens(ow_bpe *bpe) {
    bpe->covers_every_byte = true;
    for (int byte = 0; byte < 256; byte++) {
        char text[8] = {(char)byte};
        size_t length = bpe->byte_level ? ow_alphabet_spell((uint8_t)byte, text) : 1;
        bpe->byte_ids[byte] = ow_vocabulary_find(&bpe->vocabulary, (ow_slice){text, length});
        length = (size_t)snprintf(text, sizeof text, "<0x%02X>", (unsigned)byte);
        bpe->fallback_ids[byte] =
            bpe->byte_fallback ? ow_vocabulary_find(&bpe->vocabulary, (ow_slice){text, length}) : -1;
        bpe->covers_every_byte &= bpe->byte_ids[byte] >= 0 || bpe->fallback_ids[byte] >= 0;
    }
}

bool ow_bpe_can_read_bytes(ow_bpe *bpe) {
    find_byte_tokens(bpe);
    for (int byte = 0; byte < 256; byte++)
        if (bpe->byte_ids[byte] < 0 && bpe->fallback_ids[byte] >= 0)
            return false;
    return !ow_bpe_has_affixes(bpe);
}

static void mark_joinable(ow_bpe *bpe, int before, int after) {
    bpe->joinable[before][after / 8] |= (uint8_t)(1 << after % 8);
}

// False if the bytes that meet in this merge cannot be told from its tokens' texts.
static bool mark_merge(ow_bpe *bpe, const ow_merge *merge) {
    ow_slice left = ow_vocabulary_text(&bpe->vocabulary, merge->left);
    ow_slice right = ow_vocabulary_text(&bpe->vocabulary, merge->right);
    if (merge->left == bpe->unknown_id || merge->right == bpe->unknown_id || left.length == 0 || right.length == 0 ||
        ow_fallback_byte(left.data, left.length) >= 0 || ow_fallback_byte(right.data, right.length) >= 0)
        return false;
    int before = (uint8_t)left.data[left.length - 1], after = (uint8_t)right.data[0];
    if (bpe->byte_level) {
        before = ow_alphabet_byte(ow_utf8_code(left.data + ow_utf8_previous(left.data, left.length)));
        after = ow_alphabet_byte(ow_utf8_code(right.data));
    }
    if (before >= 0 && after >= 0)
        mark_joinable(bpe, before, after);
    return true;
}

// A unit without a token is dropped or fused with its like, so its neighbours may meet.
static void mark_missing_bytes(ow_bpe *bpe) {
    for (int byte = 0; byte < 256; byte++) {
        for (int other = 0; bpe->byte_ids[byte] < 0 && other < 256; other++) {
            mark_joinable(bpe, byte, other);
            mark_joinable(bpe, other, byte);
        }
    }
}

static void find_joinable_bytes(ow_bpe *bpe) {
    if (bpe->byte_level)
        mark_missing_bytes(bpe);
    bool known = (bpe->byte_level || bpe->covers_every_byte) && !ow_bpe_has_affixes(bpe);
    for (size_t rank = 0; known && rank < bpe->merge_count; rank++)
        known = mark_merge(bpe, &bpe->merges[rank]);
    if (!known)
        memset(bpe->joinable, 0xff, sizeof bpe->joinable);
    // Unless the units are bytes, a character stays whole: 0x80 to 0xbf continue one.
    for (int before = 0; !bpe->byte_level && before < 256; before++)
        memset(&bpe->joinable[before][0x80 / 8], 0xff, 0x40 / 8);
}

ow_status ow_bpe_finish(ow_bpe *bpe, ow_error *error) {
    size_t slot_count = 16;
    while (slot_count < bpe->merge_count * 2)
        slot_count *= 2;
    bpe->pair_slots = ow_alloc(slot_count, sizeof *bpe->pair_slots);
    if (!bpe->pair_slots)
        return ow_out_of_memory(error);
    bpe->pair_mask = slot_count - 1;
    // Of a pair that is listed twice the later rank counts.
    for (uint32_t rank = 0; rank < bpe->merge_count; rank++) {
        uint32_t tag, *slot = ow_bpe_pair_slot(bpe, bpe->merges[rank].left, bpe->merges[rank].right, &tag);
        *slot = tag | (rank + 1);
    }
    find_byte_tokens(bpe);
    find_joinable_bytes(bpe);
    return OW_OK;
}

void ow_bpe_free(ow_bpe *bpe) {
    ow_vocabulary_free(&bpe->vocabulary);
    ow_free(bpe->merges);
    ow_free(bpe->pair_slots);
}
