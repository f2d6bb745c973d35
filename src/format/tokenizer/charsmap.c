#include "format/tokenizer/charsmap.h"

#include "base/base64.h"
#include "format/tokenizer/stage.h"
#include "format/utf8.h"

#include <string.h>
#include <utf8proc.h>

enum { MAX_REPLACEMENT_BYTES = 64, LONGEST_CLUSTER_KEY = 5 };

static uint32_t word_at(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

// The bytes are the trie's size, the trie, and the replacements.
ow_status ow_charsmap_parse(ow_slice digits, ow_arena *arena, ow_charsmap *map, ow_error *error) {
    char *bytes = ow_arena_strndup(arena, digits.data ? digits.data : "", digits.length);
    size_t size = 0;
    if (!bytes)
        return ow_out_of_memory(error);
    bool sound = ow_decode_base64(bytes, &size) && size >= 4 && word_at((const uint8_t *)bytes) <= size - 4;
    if (sound) {
        const size_t units = word_at((const uint8_t *)bytes) / 4, start = 4 + 4 * units;
        *map = (ow_charsmap){(const uint8_t *)bytes + 4, units, {bytes + start, size - start}};
        sound = ow_utf8_valid_prefix(bytes + start, size - start) == size - start;
        for (size_t at = start; sound && at < size; at += strlen(bytes + at) + 1)
            sound = strlen(bytes + at) <= MAX_REPLACEMENT_BYTES;
    }
    return sound ? OW_OK : ow_refuse(error, "its precompiled_charsmap is damaged; download the tokenizer again");
}

// A unit holds a label in bits 0 to 7, whether a key ends there in bit 8, and its children's offset in the rest. The
// child for a NUL holds that key's value, and has bit 31 set. Past the trie's end nothing matches.
static uint32_t unit_at(const ow_charsmap *map, size_t index) {
    return index < map->unit_count ? word_at(map->units + 4 * index) : UINT32_MAX;
}

static size_t offset_of(uint32_t unit) {
    return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0);
}

// Replaces the whole range if any key starts it, as Hugging Face's does.
static bool replace(ow_rewrite *rewrite, const ow_charsmap *map, ow_span range) {
    size_t index = offset_of(unit_at(map, 0));
    for (size_t at = range.start; at < range.end && rewrite->source.data[at]; at++) {
        const uint8_t byte = (uint8_t)rewrite->source.data[at];
        const uint32_t unit = unit_at(map, index ^ byte);
        if ((unit & 0x800000ffU) != byte)
            return false;
        index ^= byte ^ offset_of(unit);
        if (!(unit & 0x100))
            continue;
        const size_t start = unit_at(map, index) & 0x7fffffffU;
        if (start >= map->replacements.length || ow_utf8_continues(map->replacements.data[start]))
            return false;
        ow_rewrite_edit(rewrite, range, ow_slice_of_string(map->replacements.data + start));
        return true;
    }
    return false;
}

static size_t cluster_end(ow_slice text, size_t start) {
    int32_t state = 0;
    size_t end = start + ow_utf8_width(text.data[start]);
    for (size_t last = start; end < text.length; last = end, end += ow_utf8_width(text.data[end]))
        if (utf8proc_grapheme_break_stateful(ow_utf8_code(text.data + last), ow_utf8_code(text.data + end), &state))
            break;
    return end;
}

// A short grapheme cluster is looked up whole, and failing that, character by character.
void ow_rewrite_by_charsmap(ow_rewrite *rewrite, const ow_charsmap *map) {
    const ow_slice text = rewrite->source;
    for (size_t start = 0, end; start < text.length; start = end) {
        end = cluster_end(text, start);
        if (end - start <= LONGEST_CLUSTER_KEY && replace(rewrite, map, (ow_span){start, end}))
            continue;
        for (size_t at = start; at < end; at += ow_utf8_width(text.data[at]))
            replace(rewrite, map, (ow_span){at, at + ow_utf8_width(text.data[at])});
    }
}
