// The parts of the text task.
#pragma once

#include "task/task.h"
#include "vision/vision.h"

// Where its images are listed; NULL for a model that takes none.
ow_record_images *ow_images_of(const ow_task *task);

// Answers --prompt, each record of --data, or each turn of a chat.
ow_status ow_generate_text(ow_task *task, ow_error *error);
// The model's answers to --sample-prompt. All go to samples.jsonl, and a few of each prompt are kept for the report.
ow_status ow_open_answers(ow_task *task, ow_error *error);
// A base model has never seen its chat markers, and a LoRA alone cannot teach it to read or write them. This looks at
// the rows that the data's markers have in a frozen embedding or head. It refuses a new run that could not learn to
// write one of them, and warns of others that look untrained.
ow_status ow_check_untrained_markers(const ow_task *task, ow_error *error);
