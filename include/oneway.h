// oneway: fine-tunes models that are bigger than the memory they run in.
//
// Each command is one function. It takes options by their command-line names, reports through callbacks, and returns a
// status, with a message in the caller's ow_error. The library never prints, exits or aborts on input.
#ifndef ONEWAY_H
#define ONEWAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OW_VERSION "0.1.0"

// The values are the program's exit statuses.
typedef enum {
    OW_OK = 0,
    OW_FAILED = 1,        // something broke while running
    OW_REFUSED = 2,       // bad options or input; no output was touched
    OW_INTERRUPTED = 130, // should_stop asked for it
} ow_status;

typedef struct {
    char message[1024];
} ow_error;

// ---- Options ----

typedef enum { OW_TRAIN, OW_PLAN, OW_EVAL, OW_INSPECT, OW_GENERATE, OW_DOCTOR, OW_EXPORT, OW_COMMAND_COUNT } ow_command;

typedef struct ow_options ow_options;

typedef struct {
    const char *name;  // "batch-size"
    const char *value; // "N", or NULL for a flag that takes no value
    const char *help;
    const char *group;   // the heading that it is listed under
    const char *initial; // its default, or NULL if it has none or `help` describes it
    bool repeats;        // it holds a list, which ow_options_add extends
} ow_option_info;

// "train", "plan" and so on.
const char *ow_command_name(ow_command command);
// The command with that name. Any other name is refused, with a suggestion.
ow_status ow_command_find(const char *name, ow_command *command, ow_error *error);

// The index-th option that the command takes, or NULL past the last.
const ow_option_info *ow_option_at(ow_command command, size_t index);

// Options at their defaults, or NULL if memory ran out.
ow_options *ow_options_new(ow_command command);
// `name` has no leading dashes. `value` is NULL for a flag, and is copied. It replaces an earlier value.
ow_status ow_options_set(ow_options *options, const char *name, const char *value, ow_error *error);
// The same, except that an option that repeats keeps its earlier values too.
ow_status ow_options_add(ow_options *options, const char *name, const char *value, ow_error *error);
void ow_options_free(ow_options *options);

// ---- Reports. The library owns these structures; later versions may add fields at their ends. ----

// A measurement that only some objectives make, under its key in metrics.jsonl: "reward", "accuracy" and so on.
typedef struct {
    const char *name;
    double value;
} ow_figure;

enum { OW_MOST_FIGURES = 12 };

typedef struct {
    int64_t step, steps; // this update, from 1, and how many the run has
    double loss, grad_norm, lr;
    int64_t records, packs, tokens, target_tokens, computed_tokens;
    double seconds, stall_seconds;
    uint64_t bytes_in, bytes_out;
    uint64_t peak_bytes;        // the process's peak resident memory so far
    int64_t ranks;              // 0 unless mpirun or the like started the process
    const int64_t *rank_tokens; // each rank's part of `tokens`
    int64_t figure_count;
    ow_figure figures[OW_MOST_FIGURES];
} ow_metrics;

typedef enum { OW_NOTE, OW_WARNING } ow_level;

// Set `size` to sizeof(ow_callbacks). Any function may be NULL. All are called on the thread that called the command.
typedef struct {
    size_t size;
    void *user;
    // One line for the user, without its newline.
    void (*message)(void *user, ow_level level, const char *line);
    // A long task other than training, such as a download. `total` is 0 if unknown; the last call has done == total.
    void (*progress)(void *user, const char *task, uint64_t done, uint64_t total);
    // An update has ended.
    void (*update)(void *user, const ow_metrics *metrics);
    // The next piece of the command's result: UTF-8 text for people, or JSON under the option "json".
    void (*output)(void *user, const char *text, size_t length);
    // Polled often; true ends the command with OW_INTERRUPTED.
    bool (*should_stop)(void *user);
    // The held-out loss was measured after `step` updates.
    void (*held_out)(void *user, int64_t step, double loss);
    // For `generate` without a prompt: the user's next turn, which must last until the next call, or NULL at the end.
    const char *(*input)(void *user);
} ow_callbacks;

// Runs the command that the options were made for. `callbacks` may be NULL.
ow_status ow_run(const ow_options *options, const ow_callbacks *callbacks, ow_error *error);

#ifdef __cplusplus
}
#endif

#endif
