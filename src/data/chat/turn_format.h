// What a chat template writes around an answer, learned by rendering a few made-up conversations.
#pragma once

#include "base/memory.h"
#include "base/slice.h"
#include "data/chat/chat.h"

enum { OW_TURN_ENDS = 3 };

// Any part is empty if the template has no such thing.
typedef struct {
    ow_slice header;             // "<|im_start|>assistant"
    ow_slice after_header;       // the rest of the generation prompt, which a turn may lack: "\n<think>\n"
    ow_slice ends[OW_TURN_ENDS]; // of the last turn, of an earlier one, and the tokenizer's EOS
    ow_slice call_end;           // of a turn that calls tools, if it has none of those
    bool closes_thought;         // the generation prompt has an empty think block, so no reasoning can follow
    bool adds_thought;           // and a finished turn lacks that block, as in Gemma 4 31B
    bool moves_system; // a prompt has the system message in its last question, and no finished turn has it there
    bool hands_over;   // an answer ends with the next header, the user's or a tool's: ends[0] or ends[1]
    json_t *variables; // that it was learned with; owned
    ow_arena storage;
} ow_turn_format;

// `variables` are a record's own, or NULL. Free the format even after a failure.
ow_status ow_turn_format_learn(const ow_chat *chat, json_t *variables, ow_turn_format *format, ow_error *error);
void ow_turn_format_free(ow_turn_format *format);

// Each returns where the thing ends in `text`, or OW_NOT_FOUND if it is not there from `start` on.
size_t ow_turn_format_find_header(const ow_turn_format *format, ow_slice text, size_t start);
size_t ow_turn_format_find_end(const ow_turn_format *format, ow_slice text, size_t start, bool calls_tools);

// Where the closing tag of the next empty think block starts, from `start` on; else OW_NOT_FOUND.
size_t ow_find_empty_thought(ow_slice text, size_t start);
// The tag, such as "<|end|>" or "[/INST]", that `text` starts with after white space. Empty if there is none.
ow_slice ow_leading_tag(ow_slice text);
