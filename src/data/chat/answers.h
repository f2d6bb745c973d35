// Renders a conversation, and finds the bytes of it that the assistant is to learn.
#pragma once

#include "data/chat/frame.h"
#include "data/chat/marks.h"
#include "data/convert/example.h"

// A zeroed one is empty, and one may be used again and again.
typedef struct {
    ow_rendering rendering;
    ow_span *spans; // in order
    size_t count, capacity;
    ow_marks marks;
} ow_answers;

// With `train_on_all` the one span is the whole text. Notes in `example` what the template left out.
ow_status ow_find_answers(const ow_chat *chat, const ow_frame *frame, const ow_conversation *conversation,
                          bool train_on_all, ow_answers *answers, ow_example *example, ow_error *error);
void ow_answers_free(ow_answers *answers);
