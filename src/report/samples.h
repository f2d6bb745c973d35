// What a run shows of its model as it learns. Each task takes samples in its own way.
#pragma once

#include "options/options.h"
#include "report/replay.h"
#include "tensor/pack.h"

typedef struct ow_run_log ow_run_log;
typedef struct ow_samples ow_samples;

struct ow_samples {
    size_t html_bytes; // the most that add_html appends
    // Keeps what an earlier run took up to update `done`, and drops the rest.
    ow_status (*begin)(ow_samples *self, ow_run_log *log, int64_t done, ow_error *error);
    // After each update but the last, and once more when the run has `ended` and its result is saved.
    ow_status (*take)(ow_samples *self, ow_run_log *log, int64_t step, bool ended, ow_error *error);
    void (*add_html)(const ow_samples *self, ow_text *page);
    void (*close)(ow_samples *self);
    // For a plan's time: the most that taking them once runs.
    int64_t forward_passes, decoded_tokens;
    ow_pack_bounds forward_size;
    double f32_flops; // beside the model's: the VAE's
    int64_t period;   // not 0: they are taken every so many updates, as well as by --sample-every
};

static inline bool ow_samples_are_due(const ow_options *options, int64_t step, bool ended) {
    return step == 0 || ended || (options->sample_every > 0 && step % options->sample_every == 0);
}

// For samples that are text, which the log keeps in samples.jsonl. This hands over its lines up to update `done`.
void ow_run_log_open_answers(ow_run_log *log, int64_t done, ow_line_reader *read, void *context);
// Appends the answer to --sample-prompt number `index` to that file.
void ow_run_log_write_answer(ow_run_log *log, size_t index, int64_t step, const ow_text *answer);
// Gives it to TensorBoard.
void ow_run_log_show_answer(ow_run_log *log, size_t index, int64_t step, const char *answer);
