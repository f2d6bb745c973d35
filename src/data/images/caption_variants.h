// From a caption as it was written to those that are trained on.
#pragma once

#include "os/folder_tree.h"

#define OW_TRIGGER_MARK "[trigger]"

typedef struct {
    const char *trigger; // takes the place of each mark; NULL to leave the marks
    bool adds_trigger;   // in front of a caption that still lacks it
    bool by_line;        // each line is a caption of its own
    int32_t orders;      // of a caption's tags, which lie between commas: its own, and random ones. 0 counts as 1
    int32_t kept_tags;   // so many stay at the front
    uint64_t key;        // of those orders
} ow_caption_rules;

// Adds at least one, each only once. The first has the tags as they were written.
ow_status ow_caption_variants(const char *caption, const ow_caption_rules *rules, ow_names *variants, ow_error *error);
// Whether the text has it, and not just within a longer word.
bool ow_has_word(const char *text, const char *word);
