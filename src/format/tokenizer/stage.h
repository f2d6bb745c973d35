// Normalizers and pre-tokenizers, reduced to a few kinds of stage. A stage rewrites a piece of text or splits it.
#pragma once

#include "format/tokenizer/charsmap.h"
#include "format/tokenizer/pattern.h"

typedef enum {
    OW_STAGE_NORMAL_FORM,
    OW_STAGE_MAP,
    OW_STAGE_CHARSMAP,
    OW_STAGE_PREPEND,
    OW_STAGE_REPLACE,
    OW_STAGE_SPLIT
} ow_stage_kind;

// Writes what a character becomes, and returns how many bytes that is.
enum { OW_MAX_MAPPED_BYTES = 8 };
typedef size_t ow_character_map(int32_t code, char *to);

// What becomes of a split's matches. The order is that of the names in pre_tokenizers.c.
typedef enum {
    OW_SPLIT_ISOLATED,
    OW_SPLIT_REMOVED,
    OW_SPLIT_MERGED_WITH_PREVIOUS,
    OW_SPLIT_MERGED_WITH_NEXT,
    OW_SPLIT_CONTIGUOUS
} ow_split_behavior;

typedef struct {
    ow_stage_kind kind;
    bool compose, compatibility;     // NORMAL_FORM
    bool unless_present, only_first; // PREPEND; only_first: to the piece that starts the text
    ow_slice content;                // PREPEND, REPLACE
    ow_pattern *pattern;             // REPLACE, SPLIT
    ow_split_behavior behavior;      // SPLIT
    bool invert;
    ow_character_map *map; // MAP
    ow_charsmap charsmap;  // CHARSMAP
} ow_tokenizer_stage;

// Source bytes [from_start, from_end) became the result's bytes [to_start, to_end).
typedef struct {
    uint32_t from_start, from_end, to_start, to_end;
} ow_edit;

// A rewritten piece, and how to get back to its source. Zeroed at first, then reused.
typedef struct {
    ow_slice source;
    size_t copied; // bytes of the source that are accounted for
    ow_text result;
    ow_edit *edits;
    size_t edit_count, edit_capacity;
    // For normal forms: a cluster's code points, and their sort keys.
    int32_t *codes;
    uint64_t *keys;
    size_t code_capacity, key_capacity;
} ow_rewrite;

// Runs a stage other than a split. *result is the piece itself if nothing changed, and lasts until the next call.
ow_status ow_rewrite_run(ow_rewrite *rewrite, const ow_tokenizer_stage *stage, ow_matcher *matcher, ow_slice piece,
                         bool first, ow_slice *result, ow_error *error);
// Turns rising positions in the result into positions in the source, plus `offset`.
void ow_rewrite_map_back(const ow_rewrite *rewrite, uint32_t *positions, size_t count, size_t offset);
void ow_rewrite_free(ow_rewrite *rewrite);

// For the stages themselves. Edits come in rising order. Running out of memory sets result.failed.
void ow_rewrite_edit(ow_rewrite *rewrite, ow_span range, ow_slice replacement);
void ow_rewrite_normal_form(ow_rewrite *rewrite, const ow_tokenizer_stage *stage);
void ow_rewrite_by_charsmap(ow_rewrite *rewrite, const ow_charsmap *map);
