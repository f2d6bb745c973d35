// The one table of options, and what the files that read it share.
#pragma once

#include "options/options.h"

// Each kind has one type of field: const char *, bool, int, int64_t, double, uint64_t and ow_option_list.
typedef enum {
    OW_OPTION_TEXT,
    OW_OPTION_FLAG,
    OW_OPTION_CHOICE, // info.value lists the words, as "a|b"
    OW_OPTION_INTEGER,
    OW_OPTION_REAL,
    OW_OPTION_SIZE,
    OW_OPTION_LIST,
} ow_option_kind;

typedef struct {
    ow_option_info info;
    unsigned commands; // bit c is set if ow_command c takes it
    ow_option_kind kind;
    size_t offset;                  // of its field in ow_options
    int64_t least, most;            // of a number
    bool above_minimum, below_most; // the bound itself is not allowed
    bool negative_if_absent;
    bool is_path;        // if it names anything on this machine
    bool free_to_change; // a run may be resumed with another value
    bool may_be_empty;   // of text: "" stands for none
    // What 0.1.0's runs on images did, where they store no value and today's default is another.
    const char *in_first_image_runs;
    unsigned only; // not 0: it applies only to a task that has this medium
} ow_option;

extern const ow_option ow_option_table[];
extern const size_t ow_option_count;

// NULL if no command takes it.
const ow_option *ow_option_find(const char *name);

static inline bool ow_option_is_for(const ow_option *option, ow_command command) {
    return option->commands >> command & 1U;
}

// The place of `word` in "a|b|c", or -1.
int ow_word_index(const char *words, const char *word);
// Reads a number such as -1.5e-3, and returns what follows it, or NULL if there is none.
const char *ow_read_real(const char *text, double *value);
// True if a flag takes the place of a file's option: its namesake, or another way to say the same.
bool ow_is_replaced_by_flag(const ow_options *given, const char *name);
// Checks `text` and stores it in the option's field, which a refusal leaves as it was. A list grows.
ow_status ow_option_parse(const ow_option *option, const char *text, ow_options *options, ow_error *error);
// Sets the fields that follow from others.
ow_status ow_options_derive(ow_options *options, ow_error *error);
// Writes why the command does not take `name`, and what may have been meant.
void ow_option_explain_unknown(ow_command command, const char *name, ow_error *error);
