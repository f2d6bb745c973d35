// Counts what happened to records on their way in, so that none of it is silent.
#pragma once

#include "data/dataset.h"
#include "data/load/place.h"

typedef enum {
    // Each is a warning if it happened:
    OW_SPLIT,
    OW_CUT,
    OW_CUT_TO_NOTHING,
    OW_WITHOUT_TARGETS,
    OW_REASONING_LEFT_OUT,
    OW_MESSAGE_LEFT_OUT,
    OW_TOOLS_LEFT_OUT,
    OW_WITHOUT_END_OF_TURN,
    OW_WITHOUT_TEMPLATE,
    OW_UNKNOWN_ROLE,
    OW_EXCLUDED,
    OW_ALREADY_FORMATTED,
    OW_EMPTY_QUESTION,
    OW_EMPTY_ANSWER,
    OW_SAME_ANSWERS,
    OW_WITHOUT_PROMPT,
    OW_RECORDS_AS_TEXT,
    OW_MESSAGES_AS_TEXT,
    OW_MARK_WITHOUT_IMAGE,
    OW_EMPTY_THINKING_TRAINED,
    // Each is a note:
    OW_EMPTY_THINKING_GIVEN,
    OW_TURN_BY_TURN,
    OW_LONG,
    // Each shows that an option had something to act on:
    OW_USED_TEMPLATE,
    OW_USED_RAW,
    OW_USED_TRAIN_ON,
    OW_USED_SYSTEM,
    OW_EVENT_COUNT
} ow_record_event;

enum { OW_LINES_NAMED = 3 };

// A zeroed one is empty.
typedef struct {
    int64_t counts[OW_EVENT_COUNT];
    int64_t places[OW_EVENT_COUNT][OW_LINES_NAMED]; // of the first few
} ow_data_tally;

void ow_data_tally_add(ow_data_tally *tally, ow_record_event event, int64_t place);
// `later` counts records that come after all of `tally`'s.
void ow_data_tally_merge(ow_data_tally *tally, const ow_data_tally *later);
void ow_data_tally_report(const ow_data_tally *tally, const ow_names *files, const ow_dataset_options *options,
                          const ow_callbacks *report);
// Refuses data of which no record is left, with the cause.
ow_status ow_data_tally_refuse_empty(const ow_data_tally *tally, const ow_names *files,
                                     const ow_dataset_options *options, ow_error *error);
