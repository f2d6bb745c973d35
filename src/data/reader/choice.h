// What choosing a data set's files by their names (inputs.c) and by its card (card_choice.c) have in common.
#pragma once

#include "data/reader/inputs.h"

typedef enum { OW_SPLIT_UNNAMED, OW_SPLIT_TRAIN, OW_SPLIT_VALIDATION, OW_SPLIT_TEST, OW_SPLIT_COUNT } ow_split;

typedef struct {
    const char *given, *option;
    bool held_out;
    ow_folder_rule rule;
    const char *card; // the path of the data set's README.md, or NULL
} ow_input_request;

// By the last word that names one.
ow_split ow_split_in(const char *name);
// The split that is wanted, of those that some file is named for; else OW_SPLIT_UNNAMED.
ow_split ow_wanted_split(const bool present[OW_SPLIT_COUNT], bool held_out);

// `part` is CONFIG, SPLIT or CONFIG/SPLIT, or else words in files' names. Unless *chosen, the files that are left must
// still be chosen among by their names, and by what is left of the part.
ow_status ow_choose_by_card(const ow_input_request *self, const char **part, ow_names *files, bool *chosen,
                            ow_error *error);
