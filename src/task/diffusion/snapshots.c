#include "task/diffusion/snapshots.h"

#include "base/base64.h"
#include "os/path.h"
#include "output/kept.h"
#include "report/escape.h"

#include <stdio.h>

#define SAMPLE_NAME "sample-%d.png"
#define THUMBNAIL_PREFIX ".sample-"

enum { MOST_SHOWN = 10, LARGEST_THUMBNAIL = 64 << 10, LONGEST_PROMPT_SHOWN = 1024 };

typedef struct {
    ow_samples base;
    const ow_options *options;
    ow_diffusion_task *diffusion;
} snapshots;

// Its name has a hash of the prompt, since a resumed run may have other prompts. NULL if memory ran out.
static const char *thumbnail_path(const ow_options *options, ow_arena *arena, const char *folder, int32_t index) {
    const char *prompt = options->sample_prompts.items[index];
    return ow_arena_format(arena, "%s/" THUMBNAIL_PREFIX "%d-%016llx.jpg", folder, index + 1,
                           (unsigned long long)ow_hash(0, prompt, strlen(prompt)));
}

// The LoRA is among them for the runs of release 0.1.0, whose manifests do not list the snapshots.
static bool is_ours(const char *name) {
    for (int32_t i = 0; i < OW_MOST_SAMPLE_PROMPTS; i++) {
        char sample[32];
        snprintf(sample, sizeof sample, SAMPLE_NAME, i + 1);
        if (strcmp(name, sample) == 0)
            return true;
    }
    return strcmp(name, OW_IMAGE_ADAPTER_WEIGHTS) == 0 ||
           (ow_starts_with(name, THUMBNAIL_PREFIX) && ow_ends_with(name, ".jpg"));
}

// A folder that holds anything of the user's stays.
static ow_status remove_snapshot(ow_arena *arena, const char *folder, ow_error *error) {
    char **names;
    size_t count;
    OW_TRY(ow_folder_list(folder, arena, &names, &count, error));
    for (size_t i = 0; i < count; i++) {
        const char *path = ow_arena_format(arena, "%s/%s", folder, names[i]);
        if (is_ours(names[i]))
            OW_TRY(path ? ow_path_remove(path, error) : ow_out_of_memory(error));
    }
    ow_error ignored;
    (void)ow_path_remove(folder, &ignored);
    return OW_OK;
}

// With 0 for `done`, it removes all that oneway wrote there.
static ow_status begin(ow_samples *samples, ow_run_log *log, int64_t done, ow_error *error) {
    const ow_options *options = ((snapshots *)samples)->options;
    (void)log;
    OW_SCOPED(ow_snapshot_list_free) ow_snapshot_list list = {0};
    OW_TRY(ow_snapshot_list_read(options->output, &list, error));
    for (size_t i = 0; i < list.count; i++)
        if (done == 0 || list.items[i].update > done)
            OW_TRY(remove_snapshot(&list.arena, list.items[i].path, error));
    return OW_OK;
}

// What a resumed run finds there is what it would make.
static ow_status fill(const snapshots *self, int64_t update, ow_error *error) {
    OW_SCOPED(ow_arena_free) ow_arena arena = {0};
    const char *folder = ow_snapshot_path(self->options->output, update, &arena);
    OW_TRY(folder ? ow_folder_make(folder, error) : ow_out_of_memory(error));
    for (int32_t i = 0; i < self->diffusion->sample_count; i++) {
        const char *path = ow_arena_format(&arena, "%s/" SAMPLE_NAME, folder, i + 1),
                   *thumbnail = thumbnail_path(self->options, &arena, folder, i);
        if (!path || !thumbnail)
            return ow_out_of_memory(error);
        if (ow_path_exists(thumbnail))
            continue;
        OW_TRY(ow_sample_latents(self->diffusion, OW_FIRST_SAMPLE_PROMPT + i, error));
        OW_TRY(ow_write_sample(self->diffusion, OW_FIRST_SAMPLE_PROMPT + i, path, thumbnail, error));
    }
    return OW_OK;
}

// A snapshot that fails midway through a run is only a warning.
static ow_status take(ow_samples *samples, ow_run_log *log, int64_t update, bool ended, ow_error *error) {
    const snapshots *self = (snapshots *)samples;
    const ow_options *options = self->options;
    (void)log;
    if (self->diffusion->sample_count == 0 ||
        (update % options->keep_every != 0 && !ow_samples_are_due(options, update, ended)))
        return OW_OK;
    const ow_status status = fill(self, update, error);
    if (ended || status == OW_OK || status == OW_INTERRUPTED)
        return status;
    ow_warn(self->diffusion->session->report, "the snapshot of update %lld is not whole: %s", (long long)update,
            error->message);
    return OW_OK;
}

// ---- In the report ----

static void add_figure(ow_text *page, const ow_options *options, ow_arena *arena, const ow_snapshot *snapshot,
                       int32_t index) {
    const char *path = thumbnail_path(options, arena, snapshot->path, index);
    OW_SCOPED(ow_free_at) char *bytes = NULL;
    size_t size;
    ow_error ignored;
    if (!path || ow_read_whole_file(path, LARGEST_THUMBNAIL, &bytes, &size, &ignored) != OW_OK)
        return;
    ow_text_addf(page,
                 "<figure><a href=\"" OW_SNAPSHOTS_FOLDER "/%s/" SAMPLE_NAME
                 "\"><img alt=\"\" src=\"data:image/jpeg;base64,",
                 snapshot->name, index + 1);
    ow_add_base64(page, bytes, size);
    ow_text_add(page, "\"></a><figcaption>");
    ow_text_addf(page, snapshot->update == 0 ? "before training" : "after update %lld", (long long)snapshot->update);
    ow_text_add(page, "</figcaption></figure>\n");
}

// Of many, the first, the last and some between.
static void add_html(const ow_samples *samples, ow_text *page) {
    const snapshots *self = (const snapshots *)samples;
    const ow_options *options = self->options;
    OW_SCOPED(ow_snapshot_list_free) ow_snapshot_list list = {0};
    ow_error ignored;
    const size_t shown =
        ow_snapshot_list_read(options->output, &list, &ignored) == OW_OK ? OW_MIN(list.count, MOST_SHOWN) : 0;
    for (int32_t prompt = 0; prompt < self->diffusion->sample_count; prompt++) {
        ow_text_add(page, "<section class=\"wide\"><h3 class=\"prompt\" dir=\"auto\">");
        ow_add_html(page, options->sample_prompts.items[prompt], LONGEST_PROMPT_SHOWN);
        ow_text_add(page, "</h3>\n");
        for (size_t i = 0; i < shown; i++)
            add_figure(page, options, &list.arena, &list.items[shown > 1 ? i * (list.count - 1) / (shown - 1) : 0],
                       prompt);
        ow_text_add(page, "</section>\n");
    }
}

static void close_snapshots(ow_samples *samples) {
    ow_free(samples);
}

ow_status ow_open_snapshots(ow_task *task, ow_error *error) {
    ow_diffusion_task *diffusion = task->state;
    const size_t per_prompt = MOST_SHOWN * (LARGEST_THUMBNAIL / 3 * 4 + OW_KIB) + 8L * LONGEST_PROMPT_SHOWN;
    snapshots *self = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    *self = (snapshots){{(size_t)diffusion->sample_count * per_prompt, begin, take, add_html, close_snapshots},
                        task->options,
                        diffusion};
    self->base.period = task->options->keep_every;
    for (int32_t i = 0; i < diffusion->sample_count; i++) {
        const ow_pack_bounds size = ow_sample_bounds(diffusion, OW_FIRST_SAMPLE_PROMPT + i);
        ow_cover_bounds(&self->base.forward_size, &size);
        self->base.forward_passes += task->options->denoising_steps;
        self->base.f32_flops += ow_sampling_cost(diffusion).flops;
    }
    task->samples = &self->base;
    return OW_OK;
}
