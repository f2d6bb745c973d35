#include "progress.h"

#include "printable.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { NARROWEST_BAR = 8, WIDEST_BAR = 30, BAR_FRAME = 3, GAP = 2 };

typedef struct {
    char text[16];
} label;

static label size_label(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit < 6; unit++)
        bytes /= 1024;
    label size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0 && bytes < 100 ? 1 : 0, bytes, units[unit]);
    return size;
}

static void write_time_left(char *field, size_t size, double seconds) {
    int whole = seconds < 2e9 ? (int)(seconds + 0.5) : 2000000000;
    if (whole < 3600)
        snprintf(field, size, "%d:%02d left", whole / 60, whole % 60);
    else if (whole < 48 * 3600)
        snprintf(field, size, "%d:%02d:%02d left", whole / 3600, whole / 60 % 60, whole % 60);
    else
        snprintf(field, size, "%.1f days left", whole / 86400.0);
}

progress progress_of_update(const ow_metrics *metrics, progress_pace *pace) {
    const double kept = 0.95; // the pace is that of about the last 20 updates
    pace->updates = pace->updates * kept + 1;
    pace->tokens = pace->tokens * kept + (double)metrics->tokens;
    pace->seconds = pace->seconds * kept + metrics->seconds;

    progress state = {.fraction = metrics->steps > 0 ? (double)metrics->step / (double)metrics->steps : -1};
    const size_t size = sizeof state.fields[0];
    int digits = snprintf(NULL, 0, "%" PRId64, metrics->steps);
    snprintf(state.title, sizeof state.title, "update %*" PRId64 "/%" PRId64, digits, metrics->step, metrics->steps);
    snprintf(state.fields[0], size, metrics->loss < 1e4 ? "loss %.4f" : "loss %.3g", metrics->loss);
    if (metrics->figure_count > 0) // the first is the one to watch
        snprintf(state.fields[0] + strlen(state.fields[0]), size - strlen(state.fields[0]), ", %s %.3g",
                 metrics->figures[0].name, metrics->figures[0].value);
    if (pace->seconds > 0) {
        double rate = pace->tokens / pace->seconds;
        snprintf(state.fields[1], size, "%.*f tokens/s", rate < 100 ? 1 : 0, rate);
    }
    snprintf(state.fields[2], size, "%s", size_label((double)metrics->peak_bytes).text);
    if (metrics->step < metrics->steps)
        write_time_left(state.fields[3], size,
                        (double)(metrics->steps - metrics->step) * pace->seconds / pace->updates);
    return state;
}

static bool counts_bytes(const char *task) {
    static const char *const verbs[] = {"downloading", "loading", "quantizing", "saving"};
    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
        if (strncmp(task, verbs[i], strlen(verbs[i])) == 0)
            return true;
    return false;
}

progress progress_of_task(const char *task, uint64_t done, uint64_t total, double rate) {
    progress state = {.fraction = total > 0 ? (double)done / (double)total : -1};
    const size_t size = sizeof state.fields[0];
    bool bytes = counts_bytes(task);
    printable_copy(state.title, sizeof state.title, task, true);
    if (bytes && total > 0)
        snprintf(state.fields[0], size, "%s/%s", size_label((double)done).text, size_label((double)total).text);
    else if (bytes)
        snprintf(state.fields[0], size, "%s", size_label((double)done).text);
    else if (total > 0) // the unit is the task's own affair
        snprintf(state.fields[0], size, "%d%%", done < total ? (int)(100 * state.fraction) : 100);
    else
        snprintf(state.fields[0], size, "%" PRIu64, done);
    if (rate > 0 && done < total)
        write_time_left(state.fields[1], size, (double)(total - done) / rate);
    if (rate > 0 && bytes)
        snprintf(state.fields[2], size, "%s/s", size_label(rate).text);
    return state;
}

static void draw_bar(char *bar, int cells, double fraction) {
    int filled = fraction < 1 ? (int)(fraction * cells) : cells;
    *bar++ = ' ';
    *bar++ = '[';
    for (int i = 0; i < cells; i++)
        *bar++ = i < filled ? '#' : '.';
    *bar++ = ']';
    *bar = '\0';
}

void progress_render(const progress *state, int columns, char line[PROGRESS_LINE_BYTES]) {
    int room = columns > 0 ? columns : PROGRESS_LINE_BYTES - 1;
    int title = (int)strlen(state->title), first = GAP + (int)strlen(state->fields[0]);
    if (title + first > room) // the first field matters more than the end of a long title
        title = room > 2 * first ? room - first : room;

    char fields[PROGRESS_FIELDS * (GAP + sizeof state->fields[0])] = "";
    int used = 0;
    for (int i = 0; i < PROGRESS_FIELDS; i++) {
        int length = (int)strlen(state->fields[i]);
        if (length > 0 && title + used + GAP + length <= room)
            used += snprintf(fields + used, sizeof fields - (size_t)used, "%*s%s", GAP, "", state->fields[i]);
    }

    // In steps of 4 cells, so that the bar does not twitch whenever a number gains a digit.
    int cells = (room - title - used - BAR_FRAME) / 4 * 4;
    char bar[WIDEST_BAR + BAR_FRAME + 1] = "";
    if (columns > 0 && state->fraction >= 0 && cells >= NARROWEST_BAR)
        draw_bar(bar, cells < WIDEST_BAR ? cells : WIDEST_BAR, state->fraction);
    snprintf(line, PROGRESS_LINE_BYTES, "%.*s%s%s", title, state->title, bar, fields);
}
