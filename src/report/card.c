// What a finished run tells its user: how it did, the commands that come next, and the model card.
#include "report/summary.h"

#include "base/numbers.h"
#include "options/table.h"
#include "os/path.h"
#include "os/posix_or_windows.h"
#include "report/escape.h"

#include <stdio.h>
#include <string.h>

// The last line of a card, with a hash of all before it.
#define SEAL "<!-- oneway model card, version 1, %016llx: once edited, this file is never replaced -->\n"

enum { SEAL_BYTES = sizeof SEAL - 1 - (sizeof "%016llx" - 1) + 16 };

static void add_option(ow_text *command, const char *name, const char *value) {
    ow_text_addf(command, " --%s%c", name, value[0] == '-' ? '=' : ' ');
    OW_POSIX_OR_WINDOWS(ow_add_shell_word, ow_add_windows_word)(command, value);
}

// `result` is where the trained weights are.
static void add_command(ow_text *text, ow_command command, const ow_options *options, const char *result) {
    ow_text_addf(text, "oneway %s", ow_command_name(command));
    if (options->method == OW_METHOD_FULL) {
        add_option(text, "model", result);
        return;
    }
    add_option(text, "model", options->model_name);
    if (options->revision)
        add_option(text, "revision", options->revision);
    if (options->transformer)
        add_option(text, "transformer", options->transformer);
    if (options->text_encoder)
        add_option(text, "text-encoder", options->text_encoder);
    if (options->vae)
        add_option(text, "vae", options->vae);
    add_option(text, "adapter", result);
}

// Those that made the model fit, and that the command takes too.
static void add_limits(ow_text *text, ow_command command, const ow_run_summary *summary) {
    static const char *const names[] = {"quantize", "memory", "device", "device-memory", "scratch"};
    for (size_t i = 0; i < OW_COUNT(names); i++) {
        const char *value = json_string_value(json_object_get(summary->facts.options, names[i]));
        if (value && ow_option_given(summary->options, names[i]) && strcmp(value, "none") != 0 &&
            ow_option_is_for(ow_option_find(names[i]), command))
            add_option(text, names[i], value);
    }
}

// Without its trigger or its control image, a LoRA would seem to have learned nothing.
static void add_image_options(ow_text *text, const ow_options *options) {
    OW_SCOPED(ow_free_at) char *prompt = options->trigger ? ow_format("a photo of %s", options->trigger) : NULL;
    ow_text_addf(text, " --resolution %lld", (long long)options->resolution);
    if (options->controls.count > 0)
        ow_text_add(text, " --control before.jpg --prompt \"the edit\"");
    else if (prompt)
        add_option(text, "prompt", prompt);
    else
        ow_text_add(text, " --prompt \"a photo\"");
    ow_text_add(text, " --output image.png");
}

static void add_next_commands(ow_text *text, const ow_run_summary *summary, const char *result) {
    const ow_options *options = summary->options;
    add_command(text, OW_GENERATE, options, result);
    add_limits(text, OW_GENERATE, summary);
    if (summary->kind->makes_images) {
        add_image_options(text, options);
        ow_text_add(text, "\n");
        return;
    }
    add_option(text, "prompt", "Hello"); // a chat's longer cache may not fit the run's cap
    ow_text_add(text, "\n");

    // The file goes beside the folder, and is named after it.
    const char *name = ow_path_name(options->output);
    const bool unnamed = name[strspn(name, ".")] == '\0';
    OW_SCOPED(ow_free_at) char *absolute = unnamed ? ow_path_absolute(options->output) : NULL;
    OW_SCOPED(ow_free_at) char *file = ow_format("%s.gguf", absolute ? absolute : options->output);
    add_command(text, OW_EXPORT, options, result);
    add_limits(text, OW_EXPORT, summary);
    add_option(text, "format", "gguf");
    add_option(text, "output", file ? file : "model.gguf");
    ow_text_add(text, "\n");
}

static bool best_is_apart(const ow_run_summary *summary) {
    return summary->kept_best.taken && ow_is_better(&summary->kept_best, &summary->standings.last);
}

static void say_standings(const ow_run_summary *summary) {
    const ow_callbacks *report = summary->report;
    const ow_measurement *baseline = &summary->standings.baseline, *best = ow_best_of(summary),
                         *last = &summary->standings.last;
    const char *output = summary->options->output, *name = ow_criteria[last->by].name;
    ow_note(report, "held-out %s (%s is better):", name, ow_criteria[last->by].higher_is_better ? "higher" : "lower");
    if (baseline->taken)
        ow_note(report, "  baseline  %s  before training", ow_measurement_label(baseline).text);
    if (best->taken)
        ow_note(report, "  best      %s  after update %lld, %s%s%s", ow_measurement_label(best).text,
                (long long)best->step, summary->kept_best.taken ? "in " : "not kept",
                summary->kept_best.taken ? output : "", summary->kept_best.taken ? "/" OW_BEST_FOLDER : "");
    ow_note(report, "  last      %s  after update %lld, in %s", ow_measurement_label(last).text, (long long)last->step,
            output);
    if (baseline->taken && !ow_is_better(best, baseline))
        ow_warn(report,
                "no update beat the baseline, so on the held-out records the model was better, or as good, without "
                "this training; try a lower --lr, more data, or a lower --eval-every to catch an early best");
}

void ow_say_closing_words(const ow_run_summary *summary) {
    const ow_callbacks *report = summary->report;
    const bool apart = best_is_apart(summary);
    if (summary->standings.last.taken)
        say_standings(summary);
    OW_SCOPED(ow_free_at) char *result = ow_format(apart ? "%s/" OW_BEST_FOLDER : "%s", summary->options->output);
    OW_SCOPED(ow_text_free) ow_text commands = {0};
    if (result)
        add_next_commands(&commands, summary, result);
    if (!result || commands.failed)
        return;
    ow_note(report,
            summary->kind->makes_images
                ? "to try the %s:"
                : "to try the %s (without --prompt it chats), and to convert it for llama.cpp and Ollama:",
            apart ? "best" : "result");
    for (const char *line = commands.data; *line; line += strcspn(line, "\n") + 1)
        ow_note(report, "  %.*s", (int)strcspn(line, "\n"), line);
}

static bool is_local(const char *model) {
    return ow_path_is_absolute(model) || ow_path_exists(model);
}

// The hub refuses a card whose base is not one of its names.
static void add_front_matter(ow_text *card, const ow_options *options, const ow_result_kind *kind) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
    const char *base = options->model_name;
    const size_t length = strspn(base, letters);
    const bool full = options->method == OW_METHOD_FULL;
    ow_text_add(card, "---\n");
    if (!is_local(base) && (!base[length] || base[length] == '@'))
        ow_text_addf(card, "base_model: '%.*s'\nbase_model_relation: %s\n", (int)length, base,
                     full ? "finetune" : "adapter");
    ow_text_addf(card, "library_name: %s\npipeline_tag: %s\ntags:\n%s- oneway\n---\n\n",
                 full ? "transformers" : kind->library, kind->pipeline_tag, full ? "" : "- lora\n");
}

static void add_setting(ow_text *text, const ow_option *option, const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        add_setting(text, option, json_array_get(value, i));
    if (json_is_array(value))
        return;
    ow_text_addf(text, "%s%s: %s", text->length ? "\n" : "", option->info.name,
                 json_is_true(value) ? "true" : json_string_value(value));
}

static void add_block(ow_text *card, ow_text *block) {
    ow_add_markdown_block(card, block->data ? block->data : "");
    card->failed |= block->failed;
    ow_text_truncate(block, 0);
}

static void add_training(ow_text *card, ow_text *block, const ow_run_summary *summary) {
    const ow_history *history = &summary->history;
    ow_text_addf(card, "## Training\n\n| | |\n|---|---|\n| records | %d |\n| updates | %lld |\n| tokens | %.0f |\n",
                 summary->facts.records, (long long)history->step, history->tokens);
    if (history->series[OW_LOSS].count > 0)
        ow_text_addf(card, "| loss of the last update | %.4f |\n", history->series[OW_LOSS].latest);
    for (int measure = 0; measure < OW_MEASURE_COUNT; measure++)
        if (ow_measures[measure].figure && history->series[measure].count > 0)
            ow_text_addf(card, "| `%s` of the last update | %.4g |\n", ow_measures[measure].figure,
                         history->series[measure].latest);
    const ow_standings *standings = &summary->standings;
    const char *criterion = ow_criteria[standings->last.by].name;
    if (standings->baseline.taken)
        ow_text_addf(card, "| held-out %s before training | %s |\n", criterion,
                     ow_measurement_label(&standings->baseline).text);
    if (standings->last.taken)
        ow_text_addf(card, "| held-out %s | %s |\n", criterion, ow_measurement_label(&standings->last).text);
    if (best_is_apart(summary))
        ow_text_addf(card, "| held-out %s of `" OW_BEST_FOLDER "/`, from update %lld | %s |\n", criterion,
                     (long long)summary->kept_best.step, ow_measurement_label(&summary->kept_best).text);
    ow_text_add(card, "\nWith these options, which `run.yaml` has in full:\n\n");
    for (const ow_option *option = ow_option_table; option < ow_option_table + ow_option_count; option++) {
        const json_t *value = json_object_get(summary->facts.public_options, option->info.name);
        if (value && ow_word_index("output|scratch", option->info.name) < 0 &&
            (!option->free_to_change || ow_word_index("revision|epochs|steps", option->info.name) >= 0))
            add_setting(block, option, value);
    }
    add_block(card, block);
}

static void add_card(ow_text *card, const ow_run_summary *summary) {
    ow_options public = *summary->options;
    const bool full = public.method == OW_METHOD_FULL;
    OW_SCOPED(ow_text_free) ow_text block = {0};
    add_front_matter(card, &public, summary->kind);
    ow_text_addf(card, "# %s\n\nTrained by oneway " OW_VERSION ", from this model, whose licence applies:\n\n",
                 full ? "A fine-tuned model" : "A LoRA adapter");
    const char *name = json_string_value(json_object_get(summary->facts.public_options, "model"));
    const bool local = name && is_local(public.model_name);
    ow_add_markdown_block(card, local ? name : public.model);
    ow_text_addf(card, "## Use\n\nIn this folder%s:\n\n",
                 local && !full ? ", with the path of that model for MODEL" : "");
    public.model_name = local ? "MODEL" : public.model_name;
    public.transformer = public.transformer ? ow_path_name(public.transformer) : NULL;
    public.text_encoder = public.text_encoder ? ow_path_name(public.text_encoder) : NULL;
    public.vae = public.vae ? ow_path_name(public.vae) : NULL;
    add_command(&block, OW_GENERATE, &public, ".");
    if (summary->kind->makes_images) {
        add_image_options(&block, &public);
    } else {
        ow_text_add(&block, "\n");
        add_command(&block, OW_EXPORT, &public, ".");
        ow_text_add(&block, " --format gguf --output ../model.gguf");
    }
    add_block(card, &block);
    ow_text_add(card, full ? "transformers loads the folder with `AutoModelForCausalLM.from_pretrained(folder)`."
                           : summary->kind->loading);
    if (public.raw)
        ow_text_add(card, " It was trained with `--raw`, so prompt it with plain text.");
    if (public.system || public.template_arguments)
        ow_text_add(card, " The folder's chat template holds the system message and the variables of training.");
    ow_text_add(card, "\n\n");
    add_training(card, &block, summary);
    if (!card->failed)
        ow_text_addf(card, SEAL, (unsigned long long)ow_hash(0, card->data, card->length));
}

static bool is_unedited_card(const char *path) {
    OW_SCOPED(ow_free_at) char *text = NULL;
    char seal[SEAL_BYTES + 1];
    size_t size;
    if (ow_read_whole_file(path, 256 * OW_KIB, &text, &size, &(ow_error){""}) != OW_OK || size <= SEAL_BYTES)
        return false;
    snprintf(seal, sizeof seal, SEAL, (unsigned long long)ow_hash(0, text, size - SEAL_BYTES));
    return memcmp(text + size - SEAL_BYTES, seal, SEAL_BYTES) == 0;
}

ow_status ow_write_card(const char *path, const ow_run_summary *summary, ow_error *error) {
    if (ow_path_exists(path) && !is_unedited_card(path)) {
        ow_note(summary->report, "%s is yours, so no model card is written", path);
        return OW_OK;
    }
    OW_SCOPED(ow_text_free) ow_text card = {0};
    add_card(&card, summary);
    return card.failed ? ow_out_of_memory(error) : ow_write_whole_file(path, card.data, card.length, error);
}
