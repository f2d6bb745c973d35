#include "train/options/sources.h"

#include "base/numbers.h"
#include "base/path.h"
#include "base/report.h"
#include "train/options/file.h"
#include "train/options/table.h"
#include "train/output.h"

#include <string.h>

static ow_status add_entry(ow_options *options, const ow_option_file *file, const ow_option_entry *entry,
                           ow_error *error) {
    const ow_status status = ow_options_add(options, entry->name, entry->value, error);
    if (status == OW_REFUSED)
        ow_error_prefix(error, "%s:%zu: ", file->path, entry->line);
    return status;
}

// True if a flag takes the place of the file's option: its namesake, or another way to say the same.
static bool is_replaced(const ow_options *given, const char *name) {
    static const struct {
        const char *flag, *replaced;
    } rivals[] = {{"epochs", "steps"},   {"batch-size", "batch-tokens"}, {"eval-split", "eval-data"},
                  {"model", "revision"}, {"reward", "reward-command"},   {"overwrite", "resume"}};
    for (size_t i = 0; i < OW_COUNT(rivals); i++)
        if (strcmp(name, rivals[i].replaced) == 0 && ow_option_given(given, rivals[i].flag))
            return true;
    return ow_option_given(given, name);
}

// A run.yaml holds the rate that the default came to, which is ten times too high for full fine-tuning or for pairs.
static void warn_of_kept_rate(const ow_option_file *file, const ow_options *given, const ow_options *alone,
                              const ow_options *merged, const ow_callbacks *report) {
    const bool other_method = merged->method != alone->method;
    if (ow_option_given(alone, "lr") && !ow_option_given(given, "lr") &&
        (other_method || merged->objective != alone->objective))
        ow_warn(report, "%s has lr %g, which was chosen for another --%s; check that it suits this run, or give --lr",
                file->path, alone->lr, other_method ? "method" : "objective");
}

// `alone` gets the file's options, and `merged` those and the flags. The two show whether it is a flag that leaves one
// of the file's without a use, in which case the flag wins.
static ow_status merge(const ow_option_file *file, const ow_options *given, ow_options *alone, ow_options *merged,
                       ow_options *options, const ow_callbacks *report, ow_error *error) {
    const ow_option_entry *end = file->entries + file->count;
    for (const ow_option_entry *entry = file->entries; entry != end; entry++) {
        OW_TRY(add_entry(alone, file, entry, error));
        if (!is_replaced(given, entry->name))
            OW_TRY(add_entry(merged, file, entry, error));
    }
    for (const ow_option_entry *entry = file->entries; entry != end; entry++) {
        if (is_replaced(given, entry->name))
            continue;
        const char *why = ow_option_obstacle(merged, entry->name);
        if (why && ow_option_obstacle(alone, entry->name))
            return ow_refuse(error, "%s:%zu: %s cannot be used %s", file->path, entry->line, entry->name, why);
        if (why)
            ow_note(report, "%s:%zu: %s is left out, as it cannot be used %s", file->path, entry->line, entry->name,
                    why);
        else
            OW_TRY(add_entry(options, file, entry, error));
    }
    warn_of_kept_rate(file, given, alone, merged, report);
    return OW_OK;
}

static ow_status apply_config(const ow_options *given, const ow_callbacks *report, ow_options *options,
                              ow_error *error) {
    ow_option_file file;
    ow_options *alone = ow_options_new(given->command), *merged = ow_options_copy(given);
    ow_status status = ow_option_file_read(given->config, given->command, &file, error);
    if (status == OW_OK)
        status = alone && merged ? merge(&file, given, alone, merged, options, report, error) : ow_out_of_memory(error);
    ow_options_free(alone);
    ow_options_free(merged);
    ow_option_file_free(&file);
    return status;
}

static bool has_entry(const ow_option_file *file, const char *name, const char *value) {
    for (size_t i = 0; i < file->count; i++)
        if (strcmp(file->entries[i].name, name) == 0 && (!value || strcmp(file->entries[i].value, value) == 0))
            return true;
    return false;
}

// Training takes nothing over, so that its own run.yaml says all.
static void warn_of_dropped(const ow_option_file *file, const ow_callbacks *report, const ow_options *options) {
    static const char *const names[] = {"system", "template-arg", "raw"};
    for (size_t i = 0; i < OW_COUNT(names); i++)
        if (has_entry(file, names[i], NULL) && !ow_option_given(options, names[i]))
            ow_warn(report, "the earlier training had --%s (%s), and this run has not; give it again to keep it",
                    names[i], file->path);
}

static ow_status inherit_entries(const ow_option_file *file, const ow_callbacks *report, ow_options *options,
                                 ow_error *error) {
    if (!options->adapter && !has_entry(file, "method", "full"))
        return OW_OK;
    if (options->command == OW_TRAIN) {
        warn_of_dropped(file, report, options);
        return OW_OK;
    }
    const ow_options given = *options;
    // Whoever says how the template is to be used wants it used.
    if (has_entry(file, "raw", NULL) && !given.raw && !given.chat_template && !given.template_arguments &&
        !ow_option_given(&given, "system")) {
        OW_TRY(ow_options_set(options, "raw", NULL, error));
        ow_note(report, "using --raw, as in training (%s)", file->path);
    }
    for (size_t i = 0; i < file->count; i++) {
        const ow_option_entry *entry = &file->entries[i];
        if (ow_word_index("system|template-arg", entry->name) < 0 || ow_option_given(&given, entry->name) ||
            ow_option_obstacle(options, entry->name))
            continue;
        OW_TRY(add_entry(options, file, entry, error));
        ow_note(report, "using --%s '%.60s%s', as in training (%s)", entry->name, entry->value,
                strlen(entry->value) > 60 ? "..." : "", file->path);
    }
    return OW_OK;
}

// A model must be prompted as it was trained.
static ow_status inherit(const ow_callbacks *report, ow_options *options, ow_error *error) {
    const char *path =
        ow_arena_format(&options->strings, "%s/" OW_RUN_FILE, options->adapter ? options->adapter : options->model);
    if (!path)
        return ow_out_of_memory(error);
    if (!ow_path_exists(path))
        return OW_OK;
    ow_option_file file;
    ow_status status = ow_option_file_read(path, OW_TRAIN, &file, error);
    if (status == OW_OK) {
        status = inherit_entries(&file, report, options, error);
    } else if (status == OW_REFUSED) { // it may be another trainer's
        ow_warn(report, "the options of training are not taken over, since they cannot be read: %s", error->message);
        status = OW_OK;
    }
    ow_option_file_free(&file);
    return status;
}

ow_status ow_options_complete(const ow_options *given, const ow_callbacks *report, ow_options **options,
                              ow_error *error) {
    *options = ow_options_copy(given);
    if (!*options)
        return ow_out_of_memory(error);
    ow_options_warn_of_replaced(given, report);
    if (given->config)
        OW_TRY(apply_config(given, report, *options, error));
    OW_TRY(ow_options_check(*options, error));
    OW_TRY(ow_output_check_saved((*options)->model, report, error));
    OW_TRY(ow_output_check_saved((*options)->adapter, report, error));
    const ow_command command = given->command;
    return command == OW_GENERATE || command == OW_EVAL || command == OW_EXPORT || command == OW_TRAIN
               ? inherit(report, *options, error)
               : OW_OK;
}
