#include "train/metrics.h"

#include "base/numbers.h"
#include "base/path.h"
#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEP_KEY "\"step\":"
#define LONGEST_LINE (64 * OW_KIB)

// Of the lines that stay.
typedef struct {
    uint64_t bytes;
    int64_t last_step;
} prefix;

// Extends the prefix by the window's whole lines; true if more may follow.
static bool keep_lines(char *window, size_t length, int64_t done, prefix *kept) {
    char *line = window;
    for (char *end; (end = memchr(line, '\n', length - (size_t)(line - window))); line = end + 1) {
        *end = '\0';
        const char *key = strstr(line, STEP_KEY);
        const int64_t step = key ? strtoll(key + strlen(STEP_KEY), NULL, 10) : kept->last_step;
        if (step > done)
            return false;
        *kept = (prefix){kept->bytes + (uint64_t)(end + 1 - line), step};
        if (step == done)
            return false;
    }
    return line > window;
}

static ow_status cut_back(ow_file *file, int64_t done, const ow_callbacks *report, ow_error *error) {
    const uint64_t size = ow_file_size(file);
    char *window = ow_alloc(LONGEST_LINE, 1);
    ow_status status = window ? OW_OK : ow_out_of_memory(error);
    prefix kept = {0};
    for (bool more = status == OW_OK; more;) {
        const size_t length = OW_MIN(size - kept.bytes, LONGEST_LINE);
        status = ow_file_read(file, kept.bytes, window, length, error);
        more = status == OW_OK && keep_lines(window, length, done, &kept);
    }
    ow_free(window);
    OW_TRY(status);
    if (kept.last_step < done)
        ow_warn(report, "%s has lost the lines of updates %lld to %lld", ow_file_path(file),
                (long long)kept.last_step + 1, (long long)done);
    return ow_file_truncate(file, kept.bytes, error);
}

ow_status ow_metrics_open(const char *folder, int64_t done, const ow_callbacks *report, ow_file **file,
                          ow_error *error) {
    *file = NULL;
    char *path = ow_format("%s/" OW_METRICS_FILE, folder);
    ow_status status = path ? OW_OK : ow_out_of_memory(error);
    if (status == OW_OK && done == 0) // an earlier run's may have other links, such as a backup's
        status = ow_path_remove(path, error);
    if (status == OW_OK)
        status = ow_file_create(path, true, file, error);
    ow_free(path);
    return status == OW_OK && done > 0 ? cut_back(*file, done, report, error) : status;
}

// Ends an update's line and writes it, in one piece.
static ow_status append_with_shares(ow_file *file, const char *start, const ow_metrics *m, ow_error *error) {
    ow_text line = {0};
    ow_text_add(&line, start);
    for (const ow_figure *figure = m->figures; figure < m->figures + m->figure_count; figure++)
        if (isfinite(figure->value))
            ow_text_addf(&line, ", \"%s\": %.9g", figure->name, figure->value);
    for (int64_t rank = 0; rank < m->ranks; rank++)
        ow_text_addf(&line, "%s%lld", rank > 0 ? ", " : ", \"rank_tokens\": [", (long long)m->rank_tokens[rank]);
    ow_text_add(&line, m->ranks > 0 ? "]}\n" : "}\n");
    const ow_status status =
        line.failed ? ow_out_of_memory(error) : ow_file_append(file, line.data, line.length, error);
    ow_text_free(&line);
    return status;
}

ow_status ow_metrics_add_update(ow_file *file, const ow_metrics *m, bool skipped, ow_error *error) {
    char outcome[96] = "\"skipped\": true", line[512];
    if (!skipped)
        snprintf(outcome, sizeof outcome, "\"loss\": %.9g, \"grad_norm\": %.9g", m->loss, m->grad_norm);
    snprintf(line, sizeof line,
             "{\"step\": %lld, %s, \"lr\": %.9g, \"records\": %lld, \"packs\": %lld, \"tokens\": %lld, "
             "\"target_tokens\": %lld, \"computed_tokens\": %lld, \"seconds\": %.6f, \"stall_seconds\": %.6f, "
             "\"bytes_in\": %llu, \"bytes_out\": %llu, \"peak_bytes\": %llu, \"version\": 1",
             (long long)m->step, outcome, m->lr, (long long)m->records, (long long)m->packs, (long long)m->tokens,
             (long long)m->target_tokens, (long long)m->computed_tokens, m->seconds, m->stall_seconds,
             (unsigned long long)m->bytes_in, (unsigned long long)m->bytes_out, (unsigned long long)m->peak_bytes);
    return append_with_shares(file, line, m, error);
}

ow_status ow_metrics_add_held_out(ow_file *file, int64_t step, double loss, int64_t target_tokens, double seconds,
                                  ow_error *error) {
    char number[32] = "null", line[256];
    if (isfinite(loss))
        snprintf(number, sizeof number, "%.9g", loss);
    snprintf(line, sizeof line,
             "{\"version\": 1, \"step\": %lld, \"eval_loss\": %s, \"eval_target_tokens\": %lld, "
             "\"eval_seconds\": %.6f}\n",
             (long long)step, number, (long long)target_tokens, seconds);
    return ow_file_append(file, line, strlen(line), error);
}
