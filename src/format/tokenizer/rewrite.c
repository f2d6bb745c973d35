#include "format/tokenizer/stage.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "format/utf8.h"

#include <string.h>

void ow_rewrite_edit(ow_rewrite *rewrite, ow_span range, ow_slice replacement) {
    ow_text *result = &rewrite->result;
    if (!OW_GROW(rewrite->edits, rewrite->edit_capacity, rewrite->edit_count + 1)) {
        result->failed = true;
        return;
    }
    ow_text_append(result, rewrite->source.data + rewrite->copied, range.start - rewrite->copied);
    uint32_t to_start = (uint32_t)result->length;
    ow_text_append(result, replacement.data, replacement.length);
    rewrite->edits[rewrite->edit_count++] =
        (ow_edit){(uint32_t)range.start, (uint32_t)range.end, to_start, (uint32_t)result->length};
    rewrite->copied = range.end;
}

static void prepend(ow_rewrite *rewrite, const ow_tokenizer_stage *stage, bool first) {
    ow_slice source = rewrite->source, prefix = stage->content;
    if (source.length == 0 || (stage->only_first && !first))
        return;
    if (!stage->unless_present || !ow_slice_starts_with(source, prefix))
        ow_rewrite_edit(rewrite, (ow_span){0, 0}, prefix);
}

static ow_status replace(ow_rewrite *rewrite, const ow_tokenizer_stage *stage, ow_matcher *matcher, ow_error *error) {
    for (ow_search search = {rewrite->source};;) {
        OW_TRY(ow_pattern_next(stage->pattern, matcher, &search, error));
        if (!search.found)
            return OW_OK;
        ow_rewrite_edit(rewrite, search.match, stage->content);
    }
}

static void map_characters(ow_rewrite *rewrite, ow_character_map *map) {
    const ow_slice source = rewrite->source;
    for (size_t at = 0, width; at < source.length; at += width) {
        char mapped[OW_MAX_MAPPED_BYTES];
        const size_t length = map(ow_utf8_code(source.data + at), mapped);
        width = ow_utf8_width(source.data[at]);
        if (length != width || memcmp(mapped, source.data + at, width) != 0)
            ow_rewrite_edit(rewrite, (ow_span){at, at + width}, (ow_slice){mapped, length});
    }
}

ow_status ow_rewrite_run(ow_rewrite *rewrite, const ow_tokenizer_stage *stage, ow_matcher *matcher, ow_slice piece,
                         bool first, ow_slice *result, ow_error *error) {
    rewrite->source = piece;
    rewrite->copied = rewrite->edit_count = 0;
    ow_text_truncate(&rewrite->result, 0);
    if (stage->kind == OW_STAGE_NORMAL_FORM)
        ow_rewrite_normal_form(rewrite, stage);
    else if (stage->kind == OW_STAGE_MAP)
        map_characters(rewrite, stage->map);
    else if (stage->kind == OW_STAGE_CHARSMAP)
        ow_rewrite_by_charsmap(rewrite, &stage->charsmap);
    else if (stage->kind == OW_STAGE_PREPEND)
        prepend(rewrite, stage, first);
    else
        OW_TRY(replace(rewrite, stage, matcher, error));

    *result = piece;
    if (rewrite->edit_count > 0) {
        ow_text_append(&rewrite->result, piece.data + rewrite->copied, piece.length - rewrite->copied);
        *result = (ow_slice){rewrite->result.data, rewrite->result.length};
    }
    if (rewrite->result.failed) {
        ow_text_free(&rewrite->result);
        return ow_out_of_memory(error);
    }
    return OW_OK;
}

void ow_rewrite_map_back(const ow_rewrite *rewrite, uint32_t *positions, size_t count, size_t offset) {
    size_t next = 0; // the first edit that does not end at or before the position
    for (size_t i = 0; i < count; i++) {
        uint32_t position = positions[i];
        while (next < rewrite->edit_count && rewrite->edits[next].to_end <= position)
            next++;
        if (next < rewrite->edit_count && rewrite->edits[next].to_start < position) {
            const ow_edit *edit = &rewrite->edits[next];
            position = OW_MIN(edit->from_start + (position - edit->to_start), edit->from_end);
        } else if (next > 0) {
            position = rewrite->edits[next - 1].from_end + (position - rewrite->edits[next - 1].to_end);
        }
        positions[i] = (uint32_t)offset + position;
    }
}

void ow_rewrite_free(ow_rewrite *rewrite) {
    ow_text_free(&rewrite->result);
    ow_free(rewrite->edits);
    ow_free(rewrite->codes);
    ow_free(rewrite->keys);
}
